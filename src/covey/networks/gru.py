"""A GRU over whole sequences, whose weight gradient is one product outside the time loop."""

import jax
import jax.numpy as jnp

from covey.types import Array


def _cell(from_input: Array, from_memory: Array, memory: Array) -> Array:
    reset_x, update_x, candidate_x = jnp.split(from_input, 3, axis=-1)
    reset_h, update_h, candidate_h = jnp.split(from_memory, 3, axis=-1)
    # The logistic function, by way of the cheaper tanh.
    reset = 0.5 + 0.5 * jnp.tanh(0.5 * (reset_x + reset_h))
    update = 0.5 + 0.5 * jnp.tanh(0.5 * (update_x + update_h))
    candidate = jnp.tanh(candidate_x + reset * candidate_h)
    return candidate + update * (memory - candidate)


def gru(weight: Array, from_inputs: Array, memory: Array, keep: Array) -> Array:
    """The outputs [time, row, width] of a GRU that starts from `memory` [row, width].

    `from_inputs` [time, row, 3 * width] is the inputs' share of the gates. `keep` [time, row, 1]
    is 0 where memory is cleared after that step, and 1 elsewhere.
    """
    if len(from_inputs) == 1:
        return _cell(from_inputs[0], memory @ weight, memory)[None]
    return _unroll(weight, from_inputs, memory, keep)


def _forward(weight: Array, from_inputs: Array, memory: Array, keep: Array) -> tuple[Array, tuple]:
    def step(memory: Array, now: tuple[Array, Array]) -> tuple[Array, tuple]:
        from_memory = memory @ weight
        output = _cell(now[0], from_memory, memory)
        return output * now[1], (output, from_memory, memory)

    outputs, from_memories, memories = jax.lax.scan(step, memory, (from_inputs, keep))[1]
    return outputs, (weight, from_inputs, from_memories, memories, keep)


def _backward(saved: tuple, output_gradients: Array) -> tuple:
    weight, from_inputs, from_memories, memories, keep = saved
    transposed = weight.T

    def step(later: Array, now: tuple) -> tuple[Array, tuple]:
        gradient, kept, *cell_inputs = now
        to_input, to_gates, to_memory = jax.vjp(_cell, *cell_inputs)[1](gradient + later * kept)
        return to_memory + to_gates @ transposed, (to_input, to_gates)

    steps = (output_gradients, keep, from_inputs, from_memories, memories)
    to_start, (to_inputs, to_gates) = jax.lax.scan(
        step, jnp.zeros_like(memories[0]), steps, reverse=True
    )
    return jnp.einsum("trh,trg->hg", memories, to_gates), to_inputs, to_start, None


@jax.custom_vjp
def _unroll(weight: Array, from_inputs: Array, memory: Array, keep: Array) -> Array:
    return _forward(weight, from_inputs, memory, keep)[0]


_unroll.defvjp(_forward, _backward)
