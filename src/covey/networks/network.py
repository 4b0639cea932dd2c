"""The one network behind actors, critics and Q functions: an encoder, a memory and a head."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from covey.core.spec import TeamSpec
from covey.core.trajectories import Array
from covey.networks import own
from covey.networks.architecture import Architecture
from covey.networks.gru import gru, update_gate_bias
from covey.networks.inputs import Inputs, join
from covey.networks.layers import (
    ACTIVATIONS,
    HIDDEN_GAIN,
    ImageEncoder,
    Layer,
    layer_norm,
    orthogonal,
)
from covey.networks.parts import PartWeights
from covey.networks.sharing import Sharing


class GRU(NamedTuple):
    gates: tuple[Layer, ...]
    weights: tuple[Array, ...]


class Network(eqx.Module):
    """Each array's first axis is the parameter set.

    Checkpoints hold the optimiser's moments as one vector, in the order of these fields.
    """

    layers: tuple[Layer, ...]
    memory: GRU | PartWeights | None
    head: tuple[Layer, ...] | PartWeights
    encoder: ImageEncoder | PartWeights | None
    """Its features go to `layers`, with whatever else the network reads."""
    architecture: Architecture = eqx.field(static=True)
    sharing: Sharing = eqx.field(static=True)

    @classmethod
    def create(
        cls,
        rng: np.random.Generator,
        architecture: Architecture,
        sharing: Sharing,
        team: TeamSpec,
        inputs: Inputs,
        output_gains: np.ndarray,
    ) -> Self:
        """A network for `inputs`, of which only the shapes are read, with one gain an output."""
        encoder = _create_encoder(rng, architecture, sharing, team, inputs)
        blank = cls((), None, (), encoder, architecture, sharing)
        if encoder is not None:
            inputs = jax.eval_shape(Network._encoded, blank, inputs)
        first = inputs.own.shape[-1], 0 if inputs.shared is None else inputs.shared.shape[-1]
        size = architecture.memory_size
        to_memory = (sum(first), *architecture.layers)[-1]
        part = architecture.own("memory") if size else None
        own_memory = part and own.memory(part, rng, to_memory, size)
        part = architecture.own("head")
        own_head = part and own.head(part, rng, size or to_memory, len(output_gains))

        def create() -> tuple:
            widths = first  # only the first layer reads the shared inputs

            def dense(width: int, gain: Array, side_by_side: int = 1) -> tuple[Layer, ...]:
                nonlocal widths
                made = tuple(Layer.create(rng, *widths, width, gain) for _ in range(side_by_side))
                widths = (width, 0)
                return made

            layers = tuple(dense(width, HIDDEN_GAIN)[0] for width in architecture.layers)
            gates = dense(size, 1.0, side_by_side=0 if own_memory else 3) if size else ()
            if gates:
                gates[1].dense.bias[:] = update_gate_bias(size)
            hidden = tuple(dense(width, HIDDEN_GAIN)[0] for width in architecture.head_layers)
            weights = tuple(orthogonal(rng, size, size) for _ in gates)
            memory = own_memory() if own_memory else GRU(gates, weights) if size else None
            head = own_head() if own_head else hidden + dense(len(output_gains), output_gains)
            return layers, memory, head

        return cls(*sharing.stack(create), encoder, architecture, sharing)  # type: ignore[call-arg]

    def empty_memory(self, environments: int) -> np.ndarray:
        shape = (environments, len(self.sharing.set_of_agent), self.architecture.memory_size)
        return np.zeros(shape, np.float32)

    def __call__(self, inputs: Inputs, memory: Array, ended: Array) -> tuple[Array, Array]:
        """The outputs [time, env, agent, output], and the memory that each slot leaves.

        `memory` is [env, agent, width]. It is cleared after each slot that `ended` flags.
        """
        inputs, keep = self._encoded(inputs), 1.0 - ended[:, :, None, None]

        def run(weights: tuple, per_agent: tuple[Array, ...]) -> tuple[Array, Array]:
            own_inputs, start, waiting = per_agent
            return self._run(weights, own_inputs, inputs.shared, start[0], keep, waiting)

        weights = self.layers, self.memory, self.head
        return self.sharing.apply(run, weights, (inputs.own, memory[None], inputs.waiting))

    def with_outputs_scaled(self, ratio: Array, shift: Array) -> Self:
        """Each agent's outputs times its `ratio`, plus its `shift`. It needs a dense head."""
        assert isinstance(self.head, tuple)
        one_of_each_set = np.unique(self.sharing.set_of_agent, return_index=True)[1]
        ratio, shift = ratio[one_of_each_set], shift[one_of_each_set]
        last = jax.tree.map(lambda x: x * ratio.reshape(-1, *[1] * (x.ndim - 1)), self.head[-1])
        last = replace(last, dense=replace(last.dense, bias=last.dense.bias + shift[:, None]))
        return replace(self, head=(*self.head[:-1], last))

    def _encoded(self, inputs: Inputs) -> Inputs:
        if self.encoder is None:
            return inputs
        images = inputs.image, inputs.image_scaling
        if isinstance(self.encoder, ImageEncoder):
            features = self.sharing.apply(lambda net, given: net(*given), self.encoder, images)
        else:
            vector, others = jnp.split(inputs.own, [inputs.observed], axis=-1)
            features = self.sharing.apply(
                lambda weights, given: own.encode(weights, *given), self.encoder, (vector, *images)
            )
            inputs = replace(inputs, own=others)
        return inputs.plus(
            own=features if inputs.own_image else None,
            shared=jax.lax.collapse(features, 2) if inputs.all_images else None,
        )

    def _run(
        self,
        weights: tuple,
        own_inputs: Array,
        shared: Array | None,
        start: Array,
        keep: Array,
        waiting: Array | None,
    ) -> tuple[Array, Array]:
        (layers, memory, head), slots = weights, own_inputs.shape[:3]
        time, rows = slots[0], slots[1] * slots[2]

        def through(hidden: tuple[Layer, ...], values: Array) -> Array:
            for layer in hidden:
                values = layer(values, shared)
                values = layer_norm(values) if self.architecture.layer_norm else values
                values = ACTIVATIONS[self.architecture.activation](values)
            return values

        if shared is not None and not layers and isinstance(memory or head, PartWeights):
            own_inputs = join(own_inputs, shared[:, :, None])
        values = through(layers, own_inputs.reshape(time * rows, own_inputs.shape[-1]))
        memories = jnp.zeros((*slots, 0), jnp.float32)
        if memory is not None:
            start = start.reshape(rows, -1)
            kept = jnp.broadcast_to(keep, (*slots, 1)).reshape(time, rows, 1)
            if isinstance(memory, GRU):
                remember = partial(gru, memory.weights)
                read = [gate(values, shared).reshape(time, rows, -1) for gate in memory.gates]
            else:
                remember, read = partial(own.remember, memory), values.reshape(time, rows, -1)
            if waiting is None:
                outputs = left = remember(read, start, kept)
            else:
                outputs, left = _in_turns(remember, read, start, kept, waiting.reshape(kept.shape))
            values, memories = outputs.reshape(time * rows, -1), left.reshape(*slots, -1) * keep
        if isinstance(head, PartWeights):
            values = jax.vmap(head.module)(values)
        else:
            values = head[-1](through(head[:-1], values), shared)
        return values.reshape(*slots, -1), memories


def _in_turns(
    remember: Callable[..., Array], read: Any, start: Array, keep: Array, waiting: Array
) -> tuple[Array, Array]:
    """A memory's outputs, and what each slot leaves of it.

    A deployed agent runs only on its own turns. So a waiting agent's output reads the slot, for
    the sake of its value, but its memory stays as it was.
    """

    def step(before: Array, now: tuple) -> tuple[Array, tuple[Array, Array]]:
        own_read, kept, waits = jax.tree.map(lambda leaf: leaf[None], now)
        output = remember(own_read, before, kept)[0]
        left = jnp.where(waits[0], before, output)
        return left * kept[0], (output, left)

    return jax.lax.scan(step, start, (read, keep, waiting))[1]


def _create_encoder(
    rng: np.random.Generator, shape: Architecture, sharing: Sharing, team: TeamSpec, inputs: Inputs
) -> Any:
    reads_observation = inputs.own_image and (inputs.observed or inputs.image is not None)
    if (part := shape.own("encoder")) and reads_observation:
        return sharing.stack(own.encoder(part, rng, team))
    if (image := inputs.image) is None:
        return None
    return sharing.stack(lambda: ImageEncoder.create(rng, image.shape[-3:], shape.square_patches))


class Duelling(eqx.Module):
    """A value for each action: one network's value of the situation, plus another's differences.

    Actions differ by far less than situations do, and a single network spends itself on the latter.
    """

    situation: Network
    differences: Network

    def empty_memory(self, environments: int) -> np.ndarray:
        return np.tile(self.situation.empty_memory(environments), 2)

    def __call__(self, inputs: Inputs, memory: Array, ended: Array) -> tuple[Array, Array]:
        halves = jnp.split(memory, 2, axis=-1)
        value, first = self.situation(inputs, halves[0], ended)
        differences, second = self.differences(inputs, halves[1], ended)
        # Around their plain mean, they would have to make up for the rest as the policy improved.
        centred = differences - (inputs.probs * differences).sum(-1, keepdims=True)
        return value + centred, jnp.concatenate([first, second], -1)

    def with_outputs_scaled(self, ratio: Array, shift: Array) -> Self:
        situation = self.situation.with_outputs_scaled(ratio, shift)
        differences = self.differences.with_outputs_scaled(ratio, jnp.zeros_like(shift))
        return replace(self, situation=situation, differences=differences)
