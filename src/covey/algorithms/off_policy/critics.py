"""Critics that can value any action in a replayed situation, not only the one taken."""

from dataclasses import replace
from typing import Literal, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from covey.algorithms.on_policy.critics import BACKGROUND
from covey.algorithms.state import TrainState
from covey.core.trajectories import Array, TimeStep
from covey.networks.inputs import Inputs, join
from covey.networks.layers import ImageEncoder, layer_norm
from covey.networks.network import Network
from covey.networks.sharing import Sharing
from covey.policies.policy import Policy

View = Literal["own", "central", "team"]
"""`own` gives each agent a value of its own history and action, and `central` one that also reads
the state and the teammates. `team` reads the same and gives one value for all, in one pass."""


def _history(policy: Policy, timesteps: TimeStep) -> Inputs:
    return replace(policy.inputs(timesteps), waiting=None)  # a critic remembers every slot


class Critics(eqx.Module):
    """Actions enter after the memory, so that trying another one leaves the history as it was."""

    encoder: Network | None
    """Sums up each agent's history for all the heads, where there are images or a memory."""
    heads: tuple[Network, ...]
    level: Array
    """[critic, agent or 1]: added to every value. The heads learn only how values differ."""
    view: View = eqx.field(static=True)

    @classmethod
    def create(
        cls,
        train: TrainState,
        view: View,
        count: int,
        layers: tuple[int, ...],
        rng: np.random.Generator,
    ) -> Self:
        spec, encoder = train.policy.spec, None
        team, shape = spec.team, spec.architecture.for_critic(())
        timesteps = spec.blank_timestep(spec.blank_observation(1, 1))
        if shape.memory_size or shape.own_parts or team.image_shape:
            history = jax.eval_shape(_history, train.policy, timesteps)
            gains = np.ones(shape.memory_size or ImageEncoder.FEATURES)
            encoder = Network.create(rng, shape, spec.sharing, team, history, gains)
            shape = replace(shape, layers=(), memory_size=0, own_parts=())

        def read(blank: Critics, train: TrainState) -> Inputs:
            situation = blank.situation(
                train, timesteps, train.policy.weights.network.empty_memory(1)
            )
            return blank._with_actions(
                situation[0], spec.no_actions(1, 1, team.n_agents), train.policy
            )

        sharing = Sharing((0,)) if view == "team" else spec.sharing
        level = np.zeros((count, len(sharing.set_of_agent)), np.float32)
        inputs = jax.eval_shape(read, cls(encoder, (), level, view), train)
        gains = np.zeros(1 if spec.continuous else 1 + team.action_slots.shape[1])
        shape = replace(shape, head_layers=layers)
        heads = (Network.create(rng, shape, sharing, team, inputs, gains) for _ in range(count))
        return cls(encoder, tuple(heads), level, view)

    def situation(
        self, train: TrainState, timesteps: TimeStep, memory: Array
    ) -> tuple[Inputs, Array]:
        """All that the heads read besides actions, and the memory that each slot leaves."""
        history = _history(train.policy, timesteps)
        features, left = history.own, history.own[..., :0]
        if self.encoder is not None:
            summary, left = self.encoder(history, memory, timesteps.ended)
            features = join(features, layer_norm(summary))
        if self.view == "own":
            return Inputs(features), left
        state = None if timesteps.observation.state is None else train.central_state(timesteps)
        everything = join(jax.lax.collapse(features, 2), state)
        if self.view == "team":
            return Inputs(everything[:, :, None]), left
        return Inputs(features, BACKGROUND * everything), left

    def _with_actions(self, situation: Inputs, actions: Array, policy: Policy) -> Inputs:
        agents, width = policy.spec.team.action_slots.shape
        if policy.spec.continuous:
            actions = own = jnp.clip(actions, -1, 1)
        else:  # the agent's own action picks an output
            actions, own = jax.nn.one_hot(actions, width, dtype=jnp.float32), None
        joint = jax.lax.collapse(actions, 2)[:, :, None]
        if self.view == "team":
            return situation.plus(own=joint)
        if self.view == "central":
            # An agent climbs its own value, and must not move its teammates to raise it.
            teammates = np.repeat(1 - np.eye(agents, dtype=np.float32), width, axis=1)
            own = join(own, jax.lax.stop_gradient(joint) * teammates)
        return situation.plus(own=own)

    def __call__(self, situation: Inputs, actions: Array, policy: Policy) -> Array:
        """[critic, time, env, agent or 1] values.

        For Discrete actions, [critic, action, time, env, agent]: the value of each of the
        agent's own, given its teammates' `actions`.
        """
        inputs = self._with_actions(situation, actions, policy)
        never = np.zeros(actions.shape[:2], bool)
        each = [head(inputs, head.empty_memory(never.shape[1]), never)[0] for head in self.heads]
        outputs = jnp.moveaxis(jnp.stack(each), -1, 1)
        common = outputs[:, 0] + self.level[:, None, None]
        if policy.spec.continuous:
            return common
        # Actions differ by far less than situations do, so the first output is common to all.
        return common[:, None] + outputs[:, 1:] - outputs[:, 1:].mean(1, keepdims=True)
