"""The one network behind actors, critics and Q functions."""

from dataclasses import dataclass, replace
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from covey.core.trajectories import Array
from covey.maths.scaling import Scaling
from covey.networks.gru import gru
from covey.networks.layers import (
    ACTIVATIONS,
    HIDDEN_GAIN,
    Dense,
    ImageEncoder,
    layer_norm,
    orthogonal,
    product,
)
from covey.networks.sharing import Sharing


@dataclass(frozen=True)
class Architecture:
    """Dense layers, a GRU and more dense layers. Feed-forward is a memory of size 0."""

    before: tuple[int, ...]
    memory_size: int
    after: tuple[int, ...]
    activation: str
    layer_norm: bool
    square_patches: bool = True
    """Whether an image's longer side sets the first stride of both, or each side its own."""


def join(*parts: Array | None) -> Array:
    """Join features on the last axis, broadcasting the other axes. None parts are left out."""
    given = [part for part in parts if part is not None]
    leading = np.broadcast_shapes(*(part.shape[:-1] for part in given))
    return jnp.concatenate([jnp.broadcast_to(p, (*leading, p.shape[-1])) for p in given], -1)


class Inputs(eqx.Module):
    own: Array
    """[time, env, agent, feature]"""
    shared: Array | None = None
    """[time, env, feature], read by every agent but multiplied only once."""
    image: Array | None = None
    """[time, env, agent, height, width, channel], in the task's units and type, to save memory."""
    image_scaling: Scaling | None = None
    """[time, env, agent, channel]"""
    own_image: bool = eqx.field(static=True, default=True)
    all_images: bool = eqx.field(static=True, default=False)

    def plus(self, own: Array | None = None, shared: Array | None = None) -> Self:
        """These inputs with more features."""
        shared = self.shared if shared is None else join(self.shared, shared)
        return replace(self, own=join(self.own, own), shared=shared)


class _Layer(eqx.Module):
    """A dense layer, or the share of one GRU gate that comes from the inputs."""

    dense: Dense
    shared_weight: Array | None

    @classmethod
    def create(
        cls, rng: np.random.Generator, own: int, shared: int, outputs: int, gain: Array
    ) -> Self:
        both = Dense.create(rng, own + shared, outputs, gain)
        return cls(Dense(both.weight[:own], both.bias), both.weight[own:] if shared else None)

    def __call__(self, rows: Array, shared: Array | None) -> Array:
        values = self.dense(rows)
        if self.shared_weight is None:
            return values
        assert shared is not None
        from_shared = product(jax.lax.collapse(shared, 0, 2), self.shared_weight)
        by_slot = values.reshape(len(from_shared), -1, values.shape[1])
        return (by_slot + from_shared[:, None]).reshape(values.shape)


class _Layers(eqx.Module):
    """One parameter set. The last of `after` gives the outputs."""

    before: tuple[_Layer, ...]
    gates: tuple[_Layer, ...]
    memory_weights: tuple[Array, ...]
    after: tuple[_Layer, ...]


class Network(eqx.Module):
    layers: _Layers
    encoder: ImageEncoder | None
    architecture: Architecture = eqx.field(static=True)
    sharing: Sharing = eqx.field(static=True)

    @classmethod
    def create(
        cls,
        rng: np.random.Generator,
        architecture: Architecture,
        sharing: Sharing,
        inputs: Inputs,
        output_gains: np.ndarray,
    ) -> Self:
        """A network for `inputs`, of which only the shapes are read, with one gain an output."""
        own = inputs.own.shape[-1]
        shared = 0 if inputs.shared is None else inputs.shared.shape[-1]
        encoder = None
        if (image := inputs.image) is not None:
            square = architecture.square_patches
            encoder = sharing.stack(lambda: ImageEncoder.create(rng, image.shape[-3:], square))
            own += inputs.own_image * ImageEncoder.FEATURES
            shared += inputs.all_images * ImageEncoder.FEATURES * len(sharing.set_of_agent)
        memory = architecture.memory_size

        def create() -> _Layers:
            widths = (own, shared)  # only the first layer reads the shared inputs

            def layers(size: int, gain: Array, side_by_side: int = 1) -> tuple[_Layer, ...]:
                nonlocal widths
                made = tuple(_Layer.create(rng, *widths, size, gain) for _ in range(side_by_side))
                widths = (size, 0)
                return made

            before = tuple(layers(size, HIDDEN_GAIN)[0] for size in architecture.before)
            gates = layers(memory, 1.0, side_by_side=3) if memory else ()
            after = tuple(layers(size, HIDDEN_GAIN)[0] for size in architecture.after)
            memory_weights = tuple(orthogonal(rng, memory, memory) for _ in gates)
            output = layers(len(output_gains), output_gains)
            return _Layers(before, gates, memory_weights, after + output)

        return cls(sharing.stack(create), encoder, architecture, sharing)

    def empty_memory(self, environments: int) -> np.ndarray:
        shape = (environments, len(self.sharing.set_of_agent), self.architecture.memory_size)
        return np.zeros(shape, np.float32)

    def __call__(self, inputs: Inputs, memory: Array, ended: Array) -> tuple[Array, Array]:
        """The outputs [time, env, agent, output], and the memory that each slot leaves.

        `memory` is [env, agent, width]. It is cleared after each slot that `ended` flags.
        """
        if self.encoder is not None:
            features = self.sharing.apply(
                lambda encoder, given: encoder(*given),
                self.encoder,
                (inputs.image, inputs.image_scaling),
            )
            inputs = inputs.plus(
                own=features if inputs.own_image else None,
                shared=features.reshape(*ended.shape, -1) if inputs.all_images else None,
            )
        keep = 1.0 - ended[:, :, None, None]

        def run(layers: _Layers, per_agent: tuple[Array, Array]) -> tuple[Array, Array]:
            return self._run(layers, per_agent[0], inputs.shared, per_agent[1][0], keep)

        return self.sharing.apply(run, self.layers, (inputs.own, memory[None]))

    def _run(
        self, layers: _Layers, own: Array, shared: Array | None, memory: Array, keep: Array
    ) -> tuple[Array, Array]:
        slots = own.shape[:3]
        time, rows = slots[0], slots[1] * slots[2]

        def through(hidden: tuple[_Layer, ...], values: Array) -> Array:
            for layer in hidden:
                values = layer(values, shared)
                values = layer_norm(values) if self.architecture.layer_norm else values
                values = ACTIVATIONS[self.architecture.activation](values)
            return values

        values = through(layers.before, own.reshape(time * rows, own.shape[-1]))
        memories = jnp.zeros((*slots, 0), jnp.float32)
        if layers.gates:
            outputs = gru(
                layers.memory_weights,
                [gate(values, shared).reshape(time, rows, -1) for gate in layers.gates],
                memory.reshape(rows, -1),
                jnp.broadcast_to(keep, (*slots, 1)).reshape(time, rows, 1),
            )
            values, memories = outputs.reshape(time * rows, -1), outputs.reshape(*slots, -1) * keep
        values = layers.after[-1](through(layers.after[:-1], values), shared)
        return values.reshape(*slots, -1), memories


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
        centred = differences - differences.mean(-1, keepdims=True)
        return value + centred, jnp.concatenate([first, second], -1)
