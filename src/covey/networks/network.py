"""The one network behind actors, critics and Q functions."""

from dataclasses import dataclass, replace
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from covey.networks.gru import gru
from covey.networks.layers import (
    ACTIVATIONS,
    HIDDEN_GAIN,
    Dense,
    ImageEncoder,
    layer_norm,
    orthogonal,
)
from covey.networks.sharing import Sharing
from covey.types import Array


@dataclass(frozen=True)
class Architecture:
    """Dense layers, a GRU and more dense layers. Feed-forward is a memory of size 0."""

    before: tuple[int, ...]
    memory_size: int
    after: tuple[int, ...]
    activation: str
    layer_norm: bool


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
    """[time, env, agent, height, width, channel]"""
    own_image: bool = eqx.field(static=True, default=True)
    all_images: bool = eqx.field(static=True, default=False)

    def plus(self, own: Array | None = None, shared: Array | None = None) -> Self:
        """These inputs with more features."""
        shared = self.shared if shared is None else join(self.shared, shared)
        return replace(self, own=join(self.own, own), shared=shared)


class _Layers(eqx.Module):
    """One parameter set."""

    dense: tuple[Dense, ...]
    shared_weight: Array | None
    memory_weight: Array | None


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
            encoder = sharing.stack(lambda: ImageEncoder.create(rng, image.shape[-3:]))
            own += inputs.own_image * ImageEncoder.FEATURES
            shared += inputs.all_images * ImageEncoder.FEATURES * len(sharing.set_of_agent)
        memory = architecture.memory_size

        def create() -> _Layers:
            dense, width = [], own + shared
            for index, size in enumerate([*architecture.before, *architecture.after, None]):
                if memory and index == len(architecture.before):
                    dense.append(Dense.create(rng, width, 3 * memory, 1.0))
                    width = memory
                gain = output_gains if size is None else HIDDEN_GAIN
                dense.append(Dense.create(rng, width, size or len(output_gains), gain))
                width = size
            first = dense[0]
            dense[0] = Dense(first.weight[:own], first.bias)
            gates = [orthogonal(rng, memory, memory) for _ in range(3)]
            shared_weight = first.weight[own:] if shared else None
            return _Layers(tuple(dense), shared_weight, np.hstack(gates) if memory else None)

        return cls(sharing.stack(create), encoder, architecture, sharing)

    def empty_memory(self, environments: int) -> np.ndarray:
        shape = (environments, len(self.sharing.set_of_agent), self.architecture.memory_size)
        return np.zeros(shape, np.float32)

    def __call__(self, inputs: Inputs, memory: Array, ended: Array) -> tuple[Array, Array]:
        """The outputs [time, env, agent, output], and the memory that each slot leaves.

        `memory` is [env, agent, width]. It is cleared after each slot that `ended` flags.
        """
        if self.encoder is not None:
            features = self.sharing.apply(ImageEncoder.__call__, self.encoder, inputs.image)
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
        architecture, slots = self.architecture, own.shape[:3]
        rows = slots[1] * slots[2]
        memories = jnp.zeros((*slots, 0), jnp.float32)
        values = layers.dense[0](own.reshape(slots[0] * rows, own.shape[-1]))
        if shared is not None:
            from_shared = (shared @ layers.shared_weight)[:, :, None]
            values = (values.reshape(*slots, -1) + from_shared).reshape(values.shape)
        for index, dense in enumerate(layers.dense[1:]):
            if layers.memory_weight is not None and index == len(architecture.before):
                outputs = gru(
                    layers.memory_weight,
                    values.reshape(slots[0], rows, -1),
                    memory.reshape(rows, -1),
                    jnp.broadcast_to(keep, (*slots, 1)).reshape(slots[0], rows, 1),
                )
                memories = outputs.reshape(*slots, -1) * keep
                values = outputs.reshape(slots[0] * rows, -1)
            else:
                values = layer_norm(values) if architecture.layer_norm else values
                values = ACTIVATIONS[architecture.activation](values)
            values = dense(values)
        return values.reshape(*slots, -1), memories
