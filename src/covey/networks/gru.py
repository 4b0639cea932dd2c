"""A GRU over whole sequences, whose weight gradient is one product outside the time loop.

The three gates stay separate arrays, as slices of a joined one often fail to vectorise on CPUs.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.trajectories import Array
from covey.networks.layers import weight_gradient

Gates = Sequence[Array]
"""One array each for the reset gate, the update gate and the candidate."""
LONGEST_MEMORY = 128


def update_gate_bias(width: int) -> np.ndarray:
    """Units start out remembering for 2 to `LONGEST_MEMORY` steps (Tallec and Ollivier 2018).

    With no bias, all halve their memory at each step, and no gradient reaches a distant cue.
    """
    return np.linspace(0, np.log(LONGEST_MEMORY - 1), width, dtype=np.float32)


def _cell(from_input: Gates, from_memory: Gates, memory: Array) -> Array:
    # The logistic function, by way of the cheaper tanh.
    reset = 0.5 + 0.5 * jnp.tanh(0.5 * (from_input[0] + from_memory[0]))
    update = 0.5 + 0.5 * jnp.tanh(0.5 * (from_input[1] + from_memory[1]))
    candidate = jnp.tanh(from_input[2] + reset * from_memory[2])
    return candidate + update * (memory - candidate)


def gru(weights: Gates, from_inputs: Gates, memory: Array, keep: Array) -> Array:
    """The outputs [time, row, width] of a GRU that starts from `memory` [row, width].

    `from_inputs` holds the inputs' share of each gate, as [time, row, width]. `keep`
    [time, row, 1] is 0 where memory is cleared after that step, and 1 elsewhere.
    """
    if len(keep) == 1:
        return _cell([x[0] for x in from_inputs], [memory @ w for w in weights], memory)[None]
    return _unroll(tuple(weights), tuple(from_inputs), memory, keep)


def _forward(weights: Gates, from_inputs: Gates, start: Array, keep: Array) -> tuple[Array, tuple]:
    def step(memory: Array, now: tuple[Gates, Array]) -> tuple[Array, tuple]:
        from_memory = tuple(memory @ weight for weight in weights)
        output = _cell(now[0], from_memory, memory)
        return output * now[1], (output, from_memory, memory)

    outputs, from_memories, memories = jax.lax.scan(step, start, (from_inputs, keep))[1]
    return outputs, (weights, keep, from_inputs, from_memories, memories)


def _backward(saved: tuple, output_gradients: Array) -> tuple:
    weights, *steps = saved
    transposed, memories = [weight.T for weight in weights], steps[-1]

    def step(later: Array, now: tuple) -> tuple[Array, tuple]:
        gradient, kept, *cell_inputs = now
        to_input, to_gates, to_memory = jax.vjp(_cell, *cell_inputs)[1](gradient + later * kept)
        return sum(map(jnp.matmul, to_gates, transposed, strict=True), to_memory), (
            to_input,
            to_gates[2],
        )

    to_start, (to_inputs, to_candidate) = jax.lax.scan(
        step, jnp.zeros_like(memories[0]), (output_gradients, *steps), reverse=True
    )
    # The first two gates add their two shares, so both shares have the same gradient.
    rows, to_gates = jax.lax.collapse(memories, 0, 2), (*to_inputs[:2], to_candidate)
    to_weights = tuple(weight_gradient(rows, gate.reshape(rows.shape)) for gate in to_gates)
    return to_weights, to_inputs, to_start, None


@jax.custom_vjp
def _unroll(weights: Gates, from_inputs: Gates, memory: Array, keep: Array) -> Array:
    return _forward(weights, from_inputs, memory, keep)[0]


_unroll.defvjp(_forward, _backward)
