"""HAPPO: PPO whose agents are updated one after another (Kuba et al. 2022, arXiv 2109.11251)."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from covey.algorithms.on_policy.actor_critic import Batch
from covey.algorithms.on_policy.algorithms import MAPPO
from covey.algorithms.on_policy.settings import HAPPOSettings
from covey.algorithms.state import Clock, Metrics, TrainState
from covey.core.trajectories import Array, Trajectory
from covey.maths.noise import derive, words
from covey.networks.sharing import Sharing


def _of_agent[Tree](tree: Tree, agent: Array, axis: int = 2) -> Tree:
    return jax.tree.map(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, agent, 1, axis), tree)


def _own_rollout(rollout: Trajectory, agent: Array) -> Trajectory:
    """What one agent's policy reads of a rollout. It hears every agent's messages."""
    timesteps = rollout.timesteps
    seen = _of_agent(timesteps.observation._replace(state=None), agent)
    last_actions, actions, log_probs = _of_agent(
        (timesteps.last_actions, rollout.actions, rollout.log_probs), agent
    )
    return rollout._replace(
        timesteps=timesteps._replace(observation=seen, last_actions=last_actions),
        actions=actions,
        log_probs=log_probs,
        memory=_of_agent(rollout.memory, agent, axis=1),
    )


def _put[Tree](stacked: Tree, one: Any, agent: Array) -> Tree:
    leaves, structure = jax.tree.flatten(stacked)
    pairs = zip(leaves, jax.tree.leaves(one), strict=True)
    return jax.tree.unflatten(structure, [all_.at[agent].set(own[0]) for all_, own in pairs])


class HAPPO(MAPPO):
    """A turn is MAPPO's update of one agent's actor, so the work grows as the team does."""

    Settings = HAPPOSettings

    def order(self, clock: Clock) -> Array:
        return jnp.argsort(words(derive(clock.key, 2), self.spec.team.n_agents))

    def optimise(
        self, train: TrainState, rollout: Trajectory, whole: Batch, critic_memory: Any, clock: Clock
    ) -> tuple[TrainState, Metrics]:
        alone = replace(self, spec=replace(self.spec, sharing=Sharing((0,))))
        shared: dict[str, Any] = {"timesteps": None, "messages": None, "critic_inputs": ()}
        by_agent = whole._replace(**shared)

        def turn(carry: tuple, agent: Array) -> tuple[tuple, Metrics]:
            weights, of_actors, extras, log_factor = carry
            policy = replace(train.policy, weights=weights, spec=alone.spec)
            teacher = train.teacher
            teacher = teacher and replace(policy, weights=teacher).alone(agent, agent).weights
            policy = policy.alone(agent, agent)
            optimisers = _of_agent(of_actors, agent, axis=0), None
            no_critic = train.state._replace(critic=(), target=None, optimisers=optimisers)
            own = _own_rollout(rollout, agent)
            batch = _of_agent(by_agent, agent)._replace(
                timesteps=jax.tree.map(lambda leaf: leaf[:-1], own.timesteps),
                messages=whole.messages,
            )
            batch = batch._replace(advantages=batch.advantages * jnp.exp(log_factor))
            before = train._replace(policy=policy, state=no_critic, extras=extras, teacher=teacher)
            after, metrics = MAPPO.optimise(alone, before, own, batch, (), clock)
            moved = self.judge(after.policy, batch, own.memory)[0] - batch.log_probs
            return (
                _put(weights, after.policy.weights, agent),
                _put(of_actors, after.state.optimisers[0], agent),
                after.extras,
                log_factor + jnp.where(batch.actor_weights > 0, moved, 0),
            ), {name: value for name, value in metrics.items() if "critic" not in name}

        unweighted = np.zeros((*whole.advantages.shape[:2], 1), np.float32)
        start = train.policy.weights, train.state.optimisers[0], train.extras, unweighted
        (weights, of_actors, extras, _), of_turns = jax.lax.scan(turn, start, self.order(clock))
        # Only the critic's half of this is kept, so the compiler drops the other.
        after, metrics = super().optimise(train, rollout, whole, critic_memory, clock)
        state = after.state._replace(optimisers=(of_actors, after.state.optimisers[1]))
        return (
            after._replace(
                policy=replace(train.policy, weights=weights), state=state, extras=extras
            ),
            metrics | {name: values.mean() for name, values in of_turns.items()},
        )
