"""What an algorithm learns, and where in the run it stands."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from covey.algorithms.limits import Multipliers
from covey.core.trajectories import Array, TimeStep
from covey.maths.scaling import RewardScale, Scaling
from covey.networks.inputs import join
from covey.policies.policy import Policy, Weights

Metrics = dict[str, Array]


class TrainState(NamedTuple):
    """All that is learned. It is immutable: `_replace` gives a changed copy."""

    policy: Policy
    state: Any
    """The algorithm's own, as its `create` made it."""
    extras: dict[str, Any]
    """The weights and optimisers of an intrinsic reward and of extra losses."""
    state_scaling: Scaling | None
    reward_scaling: RewardScale | None
    updates: Array
    """The gradient steps taken so far."""
    per_env: Any = None
    """What the algorithm keeps for each environment, such as a replay buffer."""
    multipliers: Multipliers | None = None
    """Those of the run's `limits`, in the order of their keys."""
    teacher: Weights | None = None
    """The policy's weights as they were once they had imitated the run's teacher."""

    @property
    def reward_unit(self) -> Array:
        """What rewards are divided by for learning, [agent or 1]."""
        return 1.0 if self.reward_scaling is None else self.reward_scaling.unit

    def central_state(self, timesteps: TimeStep) -> Array:
        """[time, env, feature]: the state, or else the joined observations, and the signal."""
        state = timesteps.observation.state
        if state is None:
            state = jax.lax.collapse(self.policy.observed(timesteps), 2)
        elif self.state_scaling is not None:
            state = self.state_scaling(state)
        return join(state.astype(jnp.float32), self.policy.signal(timesteps))


class Clock(NamedTuple):
    """Where the latest rollout lies in the run."""

    rollouts: Array
    """Rollouts finished before this one."""
    before: Array
    """Steps played before this rollout."""
    after: Array
    """Steps played, this rollout included."""
    key: Array
    """A JAX random key, which follows from the seed and is new for each rollout."""
