"""The training step, as one pure function of one state, and its compiled forms."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, make_single_device_sharding

from covey.algorithms.base import Clock, Learned, Learner
from covey.algorithms.on_policy.actor_critic import ActorCritic
from covey.algorithms.value.q_learning import QLearning
from covey.config.settings import Settings
from covey.core.trajectories import Array
from covey.envs.base import Env
from covey.maths.noise import derive
from covey.maths.shards import AXIS, Shards
from covey.policies.spec import PolicySpec
from covey.training import sample
from covey.training.rollout import Collector, Cursor, Rollout, Slot

METRICS = (
    *("actor_loss", "critic_loss", "entropy", "explained_variance", "approx_kl", "clip_fraction"),
    *("actor_grad_norm", "critic_grad_norm", "td_loss", "q_value", "grad_norm", "mixer_grad_norm"),
    *("sample_age", "weight_mean", "weight_clipped", "weight_ess"),
)
Numbers = dict[str, Any]


class Faults(NamedTuple):
    """Counts from the latest rollout. Any of them stops the run."""

    rewards: Array
    observations: Array
    stuck: Array
    """[agent]: slots in which it was alive with no legal action."""
    losses: Array


class Common(NamedTuple):
    """The part of the state that every device holds whole."""

    learned: Learned
    key: Array
    steps: Array
    rollouts: Array
    fits_scaling: Array
    """For the policy and for the state: false where trained weights came with their scaling."""
    faults: Faults
    metrics: Array
    """[2, metric]: the sums of `METRICS` since the last logged row, and the updates behind them."""


class PerEnv(NamedTuple):
    """The part that is spread over the devices, by each array's first axis."""

    cursor: Cursor
    learner: Any
    observed: sample.Sample | None
    episodes: Array
    """[env, 2, column]: sums and counts over the episodes finished since the last logged row."""


class State(NamedTuple):
    """Everything that changes in training. It does not depend on the number of devices."""

    common: Common
    per_env: PerEnv


def make_learner(settings: Settings, policy_spec: PolicySpec, shards: Shards) -> Learner:
    kind = ActorCritic if settings.algorithm.actor_critic else QLearning
    return kind(settings, policy_spec, shards)


def numbers_of(settings: Settings) -> Numbers:
    """The settings that are arguments of the compiled program, so that it serves any values."""
    return {
        name: np.int32(value) if isinstance(value, int) else np.float32(value)
        for name, value in settings.with_role("number").items()
        if value is not None
    }


@dataclass(frozen=True)
class Program:
    """Two programs are equal when one's compiled code serves the other."""

    settings: Settings = field(compare=False)
    env: Env | None
    collector: Collector
    devices: tuple[Any, ...]
    shape: tuple = field(init=False)

    def __post_init__(self) -> None:
        settings = self.settings
        shape = (settings.algorithm, *settings.with_role("shape").items(), *numbers_of(settings))
        object.__setattr__(self, "shape", shape)

    def _learn(self, state: State, rollout: Rollout, numbers: Numbers, shards: Shards) -> State:
        (common, per_env), trajectory = state, rollout.trajectory
        policy_spec = self.collector.policy_spec
        learner = make_learner(self.settings.model_copy(update=numbers), policy_spec, shards)
        played, faults = shards.sum(self._inspect(rollout))
        clock = Clock(common.rollouts, common.steps, common.steps + played.astype(jnp.int32))
        learned, kept, metrics = learner.learn(
            common.learned,
            per_env.learner,
            trajectory,
            derive(common.key, clock.rollouts),
            clock,
        )
        sample_key = derive(common.key[::-1], clock.rollouts)
        observed = per_env.observed and sample.add(
            per_env.observed, trajectory, sample_key, clock.rollouts, shards
        )
        updates = (learned.updates - common.learned.updates).astype(jnp.float32)
        sums = jnp.stack([metrics.get(name, jnp.float32(0)) for name in METRICS])
        counts = updates * np.array([name in metrics for name in METRICS], np.float32)
        known = rollout.finished[..., None] & ~jnp.isnan(rollout.episodes)
        finished = [jnp.where(known, rollout.episodes, 0).sum(0), known.sum(0, dtype=jnp.float32)]
        return State(
            Common(
                learned._replace(policy=learner.at_step(learned.policy, clock.after)),
                common.key,
                clock.after,
                common.rollouts + 1,
                common.fits_scaling,
                faults._replace(losses=(~jnp.isfinite(sums)).sum(dtype=jnp.float32)),
                common.metrics + jnp.stack([sums, counts]),
            ),
            PerEnv(per_env.cursor, kept, observed, per_env.episodes + jnp.stack(finished, axis=1)),
        )

    def _inspect(self, rollout: Rollout) -> tuple[Array, Faults]:
        """The number of steps played, and what the environments got wrong."""
        trajectory, policy_spec = rollout.trajectory, self.collector.policy_spec
        observation = trajectory.views.observation

        def not_finite(tree: Any) -> Array:
            floats = [x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.floating)]
            return sum(((~jnp.isfinite(x.sum())).astype("f4") for x in floats), jnp.float32(0))

        stuck = jnp.zeros(policy_spec.team.n_agents, jnp.float32)
        if observation.action_mask is not None and policy_spec.masks:
            open_parts = (observation.action_mask[:-1] & policy_spec.team.action_slots).any(-1)
            can_act = open_parts.all(-1) if policy_spec.action_shape else open_parts
            stuck = (trajectory.acted & ~can_act).sum((0, 1), dtype=jnp.float32)
        faults = Faults(not_finite(trajectory.rewards), not_finite(observation), stuck, 0.0)
        return trajectory.played[..., 0].sum(dtype=jnp.float32), faults

    def train(self, state: State, numbers: Numbers, until: Array, last_rollout: Array) -> State:
        """Play and learn until either count is reached, or something goes wrong."""
        assert self.env is not None
        env, shards = self.env, Shards(len(self.devices))

        def goes_on(state: State) -> Array:
            common = state.common
            healthy = sum(leaf.sum() for leaf in common.faults) == 0
            return healthy & (common.steps < until) & (common.rollouts < last_rollout)

        def iterate(state: State) -> State:
            policy = state.common.learned.policy
            cursor, rollout = self.collector.collect(env, policy, state.per_env.cursor)
            state = state._replace(per_env=state.per_env._replace(cursor=cursor))
            return self._learn(state, rollout, numbers, shards)

        return jax.lax.while_loop(goes_on, iterate, state)

    def _learn_from_slots(
        self, state: State, numbers: Numbers, memory: Array, slots: Slot
    ) -> State:
        policy, last = state.common.learned.policy, state.per_env.cursor.view
        rollout = self.collector.finish(policy, memory, slots, last)
        return self._learn(state, rollout, numbers, Shards(len(self.devices)))

    @cached_property
    def _mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), (AXIS,))

    def _placed(self, layout: Any) -> Any:
        if len(self.devices) == 1:
            return jax.tree.map(lambda _: make_single_device_sharding(self.devices[0]), layout)
        return jax.tree.map(partial(NamedSharding, self._mesh), layout)

    @property
    def placement(self) -> State:
        """Where the state's arrays live, as a prefix of its tree."""
        return self._placed(_LAYOUT)

    @property
    def played_placement(self) -> tuple[Any, Any]:
        """Likewise for the memory and the slots that Python environments played."""
        return self._placed(_PLAYED)

    @cached_property
    def function(self) -> Any:
        """`(state, numbers, until, last_rollout)` for a compiled task, which plays and learns.

        For Python environments, `(state, numbers, memory, slots)`, which only learns.
        """
        function: Any = self._learn_from_slots if self.env is None else self.train
        if len(self.devices) > 1:
            whole = PartitionSpec()
            last_two = (whole, whole) if self.env else _PLAYED
            function = jax.shard_map(
                function,
                mesh=self._mesh,
                in_specs=(_LAYOUT, whole, *last_two),
                out_specs=_LAYOUT,
                check_vma=False,
            )
        return jax.jit(function, donate_argnums=0, out_shardings=self.placement)


_LAYOUT = State(PartitionSpec(), PartitionSpec(AXIS))  # type: ignore[arg-type]
_PLAYED = PartitionSpec(AXIS), PartitionSpec(None, AXIS)
