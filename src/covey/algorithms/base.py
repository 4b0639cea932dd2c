"""What the two learners have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from covey.config.settings import Settings
from covey.core.trajectories import Array, TimeStep, Trajectory
from covey.maths import schedules
from covey.maths.noise import words
from covey.maths.returns import lambda_returns
from covey.maths.scaling import RewardScale, Scaling
from covey.maths.shards import Shards
from covey.networks.network import join
from covey.policies.policy import Policy
from covey.policies.spec import PolicySpec

Metrics = dict[str, Array]
LARGEST_REWARD = 1000.0
"""In units of the rewards' running size, which grows where larger ones keep coming."""


class Learned(NamedTuple):
    """A learner's state, the same on every device."""

    policy: Policy
    coach: Any
    """The critic's networks or the mixer, which exist only in training."""
    target: Any
    optimiser: Any
    state_scaling: Scaling | None
    reward_scaling: RewardScale | None
    statistics: Any
    updates: Array


class Clock(NamedTuple):
    rollouts: Array
    """Rollouts finished before this one."""
    before: Array
    """Steps played before this rollout."""
    after: Array


@dataclass(frozen=True)
class Learner(ABC):
    """Turns trajectories into a better policy. Under jit, the numbers in `settings` are traced."""

    settings: Settings
    policy_spec: PolicySpec
    shards: Shards

    @abstractmethod
    def initialise(self, policy: Policy, rng: np.random.Generator) -> Learned:
        """The first state, as NumPy arrays."""

    @abstractmethod
    def local_shapes(self, learned: Learned, trajectory: Trajectory) -> Any:
        """The shapes of what is kept for each environment, which starts as zeros."""

    @abstractmethod
    def learn(
        self, learned: Learned, local: Any, trajectory: Trajectory, key: Array, clock: Clock
    ) -> tuple[Learned, Any, Metrics]:
        """Learn from one rollout. Metrics are sums over the updates made."""

    def fit_local(self, stored: Any, shapes: Any, rollouts: int) -> Any:
        """What was kept for each environment, in the `shapes` of a run that may be longer."""
        return stored

    def at_step(self, policy: Policy, steps: Array) -> Policy:
        """The policy with the exploration and fingerprint that are due after `steps`."""
        if not self.settings.algorithm.values_actions:
            return policy
        return replace(
            policy,
            epsilon=jnp.float32(schedules.epsilon(self.settings, steps)),
            progress=jnp.float32(steps / self.settings.fingerprint_steps),
        )

    def blank(self, policy: Policy) -> Learned:
        """The part of the first state that does not depend on the learner."""
        settings, spec = self.settings, self.policy_spec.team
        reads_state = (
            spec.state_size and self.policy_spec.scaled_inputs and settings.algorithm.central
        )
        state = Scaling.unknown(spec.state_size) if reads_state else None
        paid = spec.n_agents if settings.individual_rewards else 1
        rewards = RewardScale.unknown(paid) if settings.use_rewnorm else None
        return Learned(policy, (), None, None, state, rewards, None, np.int32(0))

    def central_state(self, learned: Learned, views: TimeStep) -> Array:
        """[time, env, feature]: the state, or else the joined observations, and the signal."""
        state = views.observation.state
        if state is None:
            state = jax.lax.collapse(learned.policy.observed(views), 2)
        elif learned.state_scaling is not None:
            state = learned.state_scaling(state)
        return join(state.astype(jnp.float32), learned.policy.signal(views))

    def rescale_rewards(self, learned: Learned, trajectory: Trajectory) -> Learned:
        """Take this rollout into the size of rewards, before anything is learned from it."""
        if learned.reward_scaling is None:
            return learned
        sums = self.shards.sum(RewardScale.sums(trajectory.rewards))
        if self.settings.individual_rewards:
            sums = self.policy_spec.sharing.pool(sums)
        return learned._replace(reward_scaling=learned.reward_scaling.absorb(*sums))

    @staticmethod
    def reward_unit(learned: Learned) -> Array:
        """What rewards are divided by for learning, [agent or 1]."""
        return 1.0 if learned.reward_scaling is None else learned.reward_scaling.unit

    def returns(
        self, learned: Learned, trajectory: Trajectory, values: Array, lambda_: float
    ) -> Array:
        """Lambda-returns, given `values` [time + 1, env, agent or 1] for every slot."""
        views, settings, rewards = trajectory.views, self.settings, trajectory.rewards
        if learned.reward_scaling is None:
            rewards = rewards * settings.reward_scale
        else:
            rewards = jnp.clip(rewards / self.reward_unit(learned), -LARGEST_REWARD, LARGEST_REWARD)
        return lambda_returns(
            rewards,
            values[1:],
            ~views.terminal[1:, :, None],
            ~views.ended[1:, :, None],
            settings.gamma,
            lambda_,
        )

    def value_loss(self, errors: Array) -> Array:
        if self.settings.use_huber_loss:
            return optax.huber_loss(errors, delta=self.settings.huber_delta)
        return 0.5 * jnp.square(errors)

    def count_update(self, learned: Learned, followed: Any) -> Learned:
        """Count one update, and copy `followed` to the target network when that is due."""
        updates, target = learned.updates + 1, learned.target
        if target is not None:
            due = updates % self.settings.sync_frequency == 0
            target = jax.lax.cond(due, lambda: followed, lambda: target)
        return learned._replace(updates=updates, target=target)

    def over_minibatches[Carry](
        self,
        update: Callable[[Carry, Array | None, Array], tuple[Carry, Metrics]],
        carry: Carry,
        key: Array,
    ) -> tuple[Carry, Metrics]:
        """Call `update(carry, environments, real)` for each minibatch of each epoch.

        Each block of `n_minibatch` neighbouring environments gives one to each minibatch, so the
        split is the same on any number of devices. `real` is false where the last block is short.
        """
        epochs, count = self.settings.n_epochs, self.settings.n_minibatch
        local = self.settings.parallels // self.shards.count
        if count == 1:
            if epochs == 1:
                return update(carry, None, np.ones(local, bool))
            carry, metrics = jax.lax.scan(
                lambda carry, _: update(carry, None, np.ones(local, bool)), carry, length=epochs
            )
        else:
            blocks = -(-self.settings.parallels // count)
            draws = words(key, blocks * epochs * count).reshape(blocks, epochs, count)
            order = jnp.argsort(self.shards.own(draws))
            chosen = order.reshape(len(order), -1).T + count * np.arange(len(order))
            carry, metrics = jax.lax.scan(
                lambda carry, envs: update(carry, jnp.minimum(envs, local - 1), envs < local),
                carry,
                chosen,
            )
        return carry, {name: values.sum(0) for name, values in metrics.items()}


def without_last_slot(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[:-1], tree)


def take(tree: Any, environments: Array | None, axis: int = 1) -> Any:
    """The given environments of each array; None takes them all."""
    if environments is None:
        return tree
    return jax.tree.map(lambda leaf: jnp.take(leaf, environments, axis, mode="clip"), tree)
