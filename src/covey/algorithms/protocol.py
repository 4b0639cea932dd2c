"""What training knows of an algorithm: create, act and learn."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from covey.algorithms import extras, imitation, optimiser
from covey.algorithms.state import Clock, Metrics, TrainState
from covey.config.fields import SettingGroup
from covey.config.settings import ActorSettings
from covey.core.spec import TeamSpec
from covey.core.trajectories import Array, Trajectory
from covey.maths.returns import lambda_returns
from covey.maths.shards import Shards
from covey.policies.policy import Policy
from covey.policies.spec import Exploration, PolicySpec

LARGEST_REWARD = 1000.0
"""In units of the rewards' running size, which grows where larger ones keep coming."""


@dataclass(frozen=True)
class Algorithm(ABC):
    """Turns rollouts into a better policy. Subclass it, and write `create` and `learn`.

    The object holds no state: all that changes is in the `TrainState`, which is what a
    checkpoint stores. `learn` and `act` are traced by JAX and compiled.
    """

    role: ClassVar[str] = "algo"
    Settings: ClassVar[type[SettingGroup]] = ActorSettings
    """Its own settings. A subclass adds to those of the classes that it extends."""
    exploration: ClassVar[Exploration] = "softmax"
    """How the policy's outputs become actions: `softmax` (a normal distribution for a Box),
    `bounded_softmax`, `epsilon_greedy` for action values, `soft` (a squashed normal for a Box), or
    `deterministic`, which explores by `epsilon`."""
    reads_state: ClassVar[bool] = False
    """Whether it reads `TrainState.central_state`, so that the task's state must be scaled."""

    settings: Any
    """All the run's settings, as attributes."""
    spec: PolicySpec
    """The policy's shape. `spec.team` is the task's `TeamSpec`."""
    shards: Shards

    @abstractmethod
    def create(self, train: TrainState, rng: np.random.Generator) -> Any:
        """The algorithm's first state, as any tree of arrays. It becomes `train.state`."""

    def act(self, policy: Policy, steps: Array) -> Policy:
        """The policy that plays once `steps` steps are done, such as with a lower `epsilon`."""
        return policy

    @abstractmethod
    def learn(
        self, train: TrainState, rollout: Trajectory, clock: Clock
    ) -> tuple[TrainState, Metrics]:
        """Learn from the latest rollout. Each metric is a scalar, the mean over its updates."""

    def per_env_shapes(self, train: TrainState, rollout: Trajectory) -> Any:
        """The shapes of `train.per_env`, given a rollout's. Its arrays start as zeros."""
        return None

    def fit_per_env(self, stored: Any, shapes: Any, rollouts: int) -> Any:
        """A stored `train.per_env`, in the `shapes` of a run that may now be longer."""
        return stored

    @property
    def replays(self) -> bool:
        """Whether it can learn from a teacher's steps, which `remember` is then given."""
        return False

    def remember(self, train: TrainState, rollout: Trajectory) -> Any:
        """`train.per_env` with one more rollout that a teacher played before the run began."""
        raise NotImplementedError

    @classmethod
    def policy_spec(cls, settings: Any, team: TeamSpec) -> PolicySpec:
        return PolicySpec.of(settings, team, cls.exploration)

    def returns(
        self, train: TrainState, rollout: Trajectory, values: Array, lambda_: Array
    ) -> Array:
        """Lambda-returns [time, env, agent] of the scaled rewards, at the discount `gamma`.

        `values` is [time + 1, env, agent]. They are bootstrapped from, except at a true end.
        """
        timesteps, rewards = rollout.timesteps, rollout.rewards
        if train.reward_scaling is None:
            rewards = rewards * self.settings.reward_scale
        else:
            rewards = jnp.clip(rewards / train.reward_unit, -LARGEST_REWARD, LARGEST_REWARD)
        return lambda_returns(
            rewards if rollout.bonuses is None else rewards + rollout.bonuses,
            values[1:],
            ~timesteps.terminal[1:, :, None],
            ~timesteps.ended[1:, :, None],
            self.settings.gamma,
            lambda_,
        )

    def create_optimiser(self, train: TrainState) -> Any:
        """The first state of the policy's optimiser, for `improve`."""
        return optimiser.initial_state(self.settings, train.policy.weights)

    def improve(
        self,
        train: TrainState,
        optimiser_state: Any,
        loss: Callable[[Policy], Array],
        rollout: Trajectory,
        clock: Clock,
    ) -> tuple[TrainState, Any, Metrics]:
        """One step of the policy down the scalar `loss(policy)`, by the run's optimiser settings.

        It returns the new train state, the optimiser's, and the metrics `loss` and `grad_norm`.
        """
        value, gradients = self.shards.sum(
            jax.value_and_grad(lambda weights: loss(replace(train.policy, weights=weights)))(
                train.policy.weights
            )
        )
        train, optimiser_state, metrics = self.descend(
            train, optimiser_state, gradients, lambda: rollout, clock
        )
        return train, optimiser_state, metrics | {"loss": value}

    def descend(
        self,
        train: TrainState,
        optimiser_state: Any,
        gradients: Any,
        batch: Callable[[], Trajectory],
        clock: Clock,
    ) -> tuple[TrainState, Any, Metrics]:
        """As `improve`, given the gradients. `batch()` is the data for the run's extra losses."""
        settings = self.settings
        train, gradients, metrics = extras.add_losses(
            settings, self.shards, train, gradients, batch, clock
        )
        rate = settings.learning_rate * settings.learning_rate_factor(clock.before)
        if train.teacher is not None:
            gradients, metrics[imitation.METRIC] = imitation.penalised(
                settings, self.shards, train, gradients, batch, clock
            )
            rate *= imitation.actor_pace(settings, clock.before)
        weights, optimiser_state, metrics["grad_norm"] = optimiser.descend(
            settings, train.policy.weights, gradients, optimiser_state, rate
        )
        if train.teacher is not None:
            weights = imitation.narrowed(settings, weights, train.teacher, clock.before)
        policy = replace(train.policy, weights=weights)
        return train._replace(policy=policy, updates=train.updates + 1), optimiser_state, metrics
