"""QPLEX: a duelling mix that can fit any joint values (Wang et al. 2021, arXiv 2008.01062)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from covey.algorithms.state import TrainState
from covey.algorithms.value.mixers import Mixer
from covey.algorithms.value.q_learning import QLearning, next_values
from covey.algorithms.value.settings import QPLEXSettings
from covey.core.spec import TeamSpec
from covey.core.trajectories import Array, Trajectory
from covey.maths.distributions import pick
from covey.networks.inputs import join
from covey.networks.layers import Dense

SMALLEST_WEIGHT = 0.01


class DuplexMixer(Mixer):
    """A weighted sum of the agents' values, in which each one's advantage is weighted again."""

    of_state: tuple[Dense, Dense]
    """Gives each agent's weight, and a bias."""
    of_choice: tuple[Dense, Dense]
    """Gives how far each advantage is moved, from the state and the joint action."""

    def __init__(
        self, team: TeamSpec, state_size: int, settings: Any, rng: np.random.Generator
    ) -> None:
        def layers(inputs: int, outputs: int) -> tuple[Dense, Dense]:
            width = settings.hidden_dim_hyper_net
            return Dense.create(rng, inputs, width), Dense.create(rng, width, outputs, 0.1)

        self.of_state = layers(state_size, team.n_agents + 1)
        self.of_choice = layers(state_size + team.action_slots.size, team.n_agents)

    def _weights_and_bias(self, state: Array) -> tuple[Array, Array]:
        outputs = self.of_state[1](jax.nn.relu(self.of_state[0](state)))
        return jnp.abs(1 + outputs[:, 1:]), outputs[:, :1]  # it starts near the plain sum

    def __call__(self, values: Array, state: Array) -> Array:
        weights, bias = self._weights_and_bias(state)
        return (weights * values).sum(-1, keepdims=True) + bias

    def correction(self, advantages: Array, state: Array, actions: Array) -> Array:
        """[row, 1]: what the weights of the joint `actions`, one-hot, add to that sum.

        A weight is `1 + shift / advantage`. A plain factor would have to grow without bound as an
        action comes close to being the best, and learning would stall there. As in the paper, the
        agents' values get no gradient from this term.
        """
        weighted = jax.lax.stop_gradient(self._weights_and_bias(state)[0] * advantages)
        shifts = self.of_choice[1](jax.nn.relu(self.of_choice[0](join(state, actions))))
        shifts = jnp.minimum(shifts, (SMALLEST_WEIGHT - 1) * weighted)
        return jnp.where(weighted < 0, shifts, 0).sum(-1, keepdims=True)


class QPLEX(QLearning):
    Settings = QPLEXSettings
    reads_state = True
    mixer = DuplexMixer

    def create_mixer(self, state_size: int, rng: np.random.Generator) -> Mixer:
        return DuplexMixer(self.spec.team, state_size, self.settings, rng)

    def errors(self, train: TrainState, batch: Trajectory) -> tuple[Array, Array, Array]:
        """Targets need no correction, since the best actions' advantages are 0."""
        errors, values, outputs = super().errors(train, batch)
        policy, timesteps = train.policy, batch.timesteps
        mixing = jax.tree.map(lambda leaf: leaf[0], train.state.mixing)
        inputs, online = policy.inputs(timesteps), jnp.moveaxis(outputs, -1, 0)
        state = mixing.read(train.central_state(timesteps), (inputs.image, inputs.image_scaling))
        best = next_values(online, online, policy.legal(timesteps), double_q=False)
        advantages = pick(online[:, :-1], batch.actions) - best[:-1]
        actions = jax.lax.collapse(jax.nn.one_hot(batch.actions, len(online), dtype="f4"), 2)
        rows = (jax.lax.collapse(each, 0, 2) for each in (advantages, state[:-1], actions))
        correction = mixing.mixer.correction(*rows).reshape(values.shape)
        return errors + correction, values + correction, outputs
