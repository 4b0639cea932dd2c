"""Mixers join the agents' action values into the values that are trained."""

from abc import abstractmethod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.trajectories import Array
from covey.networks.layers import Dense
from covey.networks.parts import (
    Part,
    blaming,
    example_rows,
    refuse_hidden_weights,
    require_shape,
    require_trained,
)


class Mixer(Part):
    """Its array fields are trained. Its result must never fall as an agent's value rises."""

    def __init__(
        self, n_agents: int, state_size: int, settings: Any, rng: np.random.Generator
    ) -> None:
        """Create the parameters, if there are any."""

    @abstractmethod
    def __call__(self, values: Array, state: Array) -> Array:
        """[row, agent] values and a [row, state_size] state give the team's values, [row, 1]."""


class NoMixer(Mixer):
    def __call__(self, values: Array, state: Array) -> Array:
        return values


class SumMixer(Mixer):
    def __call__(self, values: Array, state: Array) -> Array:
        return values.sum(-1, keepdims=True)


class MonotonicMixer(Mixer):
    """QMIX: a two-layer mix whose weights, made from the state, are never negative."""

    hidden: Dense
    first_weights: Dense
    second_weights: Dense
    first_bias: Dense
    second_bias: Dense

    def __init__(
        self, n_agents: int, state_size: int, settings: Any, rng: np.random.Generator
    ) -> None:
        width, hyper = settings.hidden_dim_mixing_net, settings.hidden_dim_hyper_net
        self.hidden = Dense.create(rng, state_size, 2 * hyper + width, 1.0)
        self.first_bias = Dense.create(rng, state_size, width, 0.1)
        self.second_bias = Dense.create(rng, width, 1, 0.1)
        # Start near the plain sum, at any team size.
        first, second = (Dense.create(rng, hyper, size, 0.1) for size in (n_agents * width, width))
        self.first_weights = Dense(first.weight, first.bias + width**-0.5)
        self.second_weights = Dense(second.weight, second.bias + width**-0.5)

    def __call__(self, values: Array, state: Array) -> Array:
        hyper = len(self.first_weights.weight)
        hidden = jnp.split(jax.nn.relu(self.hidden(state)), [hyper, 2 * hyper], axis=-1)
        first = jnp.abs(self.first_weights(hidden[0])).reshape(*values.shape, -1)
        mixed = jax.nn.elu((values[..., None] * first).sum(-2) + self.first_bias(state))
        second = jnp.abs(self.second_weights(hidden[1]))
        return (mixed * second).sum(-1, keepdims=True) + self.second_bias(hidden[2])


def create_mixer(
    kind: type[Mixer], n_agents: int, state_size: int, settings: Any, rng: np.random.Generator
) -> Mixer:
    """A user's own is first seen to have the right shape, and to learn."""
    with blaming(kind):
        mixer = kind(n_agents, state_size, settings, rng)
    if kind.__module__ != __name__:
        rows = [jnp.asarray(example_rows(16, width)) for width in (n_agents, state_size)]
        refuse_hidden_weights(kind.__qualname__, mixer)
        require_shape(kind, lambda: mixer(*rows), (16, 1), "a [row, 1] array")
        require_trained(mixer, lambda each: each(*rows))
    return mixer
