"""The training step, as one pure function of one state, and its compiled forms."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, make_single_device_sharding

from covey.algorithms import extras
from covey.algorithms.protocol import Algorithm
from covey.algorithms.state import Clock, Metrics, TrainState
from covey.config.settings import Settings
from covey.core.trajectories import Array, Trajectory
from covey.envs.base import Env
from covey.maths.noise import derive
from covey.maths.scaling import RewardScale
from covey.maths.shards import AXIS, Shards
from covey.storage.run_state import Common, Faults, PerEnv, RunState
from covey.training import contract, limits, sample
from covey.training.rollout import Collector, Rollout, Slot

Numbers = dict[str, Any]


def numbers_of(settings: Settings) -> Numbers:
    """The settings that are arguments of the compiled program, so that it serves any values."""
    return {
        name: np.int32(value) if isinstance(value, int) else np.float32(value)
        for name, value in settings
        if settings.scope(name).traced and value is not None
    }


@dataclass(frozen=True)
class TrainStep:
    """Two are equal when one's compiled code serves the other."""

    settings: Settings = field(compare=False)
    algorithm: type[Algorithm]
    env: Env | None
    collector: Collector
    devices: tuple[Any, ...]
    metric_names: list[str] = field(default_factory=list, compare=False)
    """Known once the step has been traced."""
    shape: tuple = field(init=False)

    def __post_init__(self) -> None:
        settings, numbers = self.settings, numbers_of(self.settings)
        fixed = [(k, repr(v)) for k, v in settings if not (settings.scope(k).host or k in numbers)]
        object.__setattr__(self, "shape", (*fixed, *numbers))

    def _with_reward_scale(self, train: TrainState, rewards: Array, shards: Shards) -> TrainState:
        """Take this rollout into the size of rewards, before anything is learned from it."""
        if train.reward_scaling is None:
            return train
        sums = shards.sum(RewardScale.sums(rewards))
        if self.settings.individual_rewards:
            sums = train.policy.spec.sharing.pool(sums)
        return train._replace(reward_scaling=train.reward_scaling.absorb(*sums))

    def _update(
        self, algorithm: Algorithm, train: TrainState, trajectory: Trajectory, clock: Clock
    ) -> tuple[TrainState, Array]:
        """The new train state, and [2, metric]: each metric's sum over updates, and their count."""
        settings, shards = algorithm.settings, algorithm.shards
        train, trajectory, of_bonus = extras.add_bonuses(settings, shards, train, trajectory, clock)
        after, metrics = contract.learn(algorithm, train, trajectory, clock)
        updates = (after.updates - train.updates).astype(jnp.float32)
        weighted: Metrics = {k: jnp.stack([x * updates, updates]) for k, x in metrics.items()}
        weighted |= {name: jnp.stack([mean, 1.0]) for name, mean in of_bonus.items()}
        self.metric_names[:] = sorted(weighted)
        spare = jnp.zeros((2, contract.METRIC_SLOTS - len(weighted)), jnp.float32)
        return after, jnp.column_stack([*(weighted[name] for name in self.metric_names), spare])

    def _learn(
        self, state: RunState, rollout: Rollout, numbers: Numbers, shards: Shards
    ) -> RunState:
        (common, per_env), trajectory = state, rollout.trajectory
        played, faults = shards.sum(self._inspect(rollout))
        steps, key = common.steps + played.astype(jnp.int32), derive(common.key, common.rollouts)
        clock = Clock(common.rollouts, common.steps, steps, key)
        settings = self.settings.replacing(numbers)
        settings = settings.replacing(settings.scheduled(common.steps))
        algorithm = self.algorithm(settings, self.collector.policy_spec, shards)
        train = common.train._replace(per_env=per_env.algorithm)
        train = self._with_reward_scale(train, trajectory.rewards, shards)
        train, trajectory, reported = limits.charge(
            settings, shards, train, rollout, per_env.reported, clock
        )
        train, metrics = self._update(algorithm, train, trajectory, clock)
        sample_key = derive(common.key[::-1], clock.rollouts)
        observed = per_env.observed and sample.add(
            per_env.observed, trajectory, sample_key, clock.rollouts, shards
        )
        known = rollout.finished[..., None] & ~jnp.isnan(rollout.episodes)
        finished = [jnp.where(known, rollout.episodes, 0).sum(0), known.sum(0, dtype=jnp.float32)]
        episodes = per_env.episodes + jnp.stack(finished, axis=1)
        return RunState(
            Common(
                train._replace(policy=contract.act(algorithm, train.policy, steps), per_env=None),
                common.key,
                steps,
                common.rollouts + 1,
                common.fits_scaling,
                faults._replace(losses=(~jnp.isfinite(metrics)).sum(dtype=jnp.float32)),
                common.metrics + metrics,
            ),
            PerEnv(per_env.cursor, train.per_env, observed, episodes, reported),
        )

    def _inspect(self, rollout: Rollout) -> tuple[Array, Faults]:
        """The number of steps played, and what the environments got wrong."""
        trajectory, policy_spec = rollout.trajectory, self.collector.policy_spec
        observation = trajectory.timesteps.observation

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

    def train(
        self, state: RunState, numbers: Numbers, until: Array, last_rollout: Array
    ) -> RunState:
        """Play and learn until either count is reached, or something goes wrong."""
        assert self.env is not None
        env, shards = self.env, Shards(len(self.devices))

        def goes_on(state: RunState) -> Array:
            common = state.common
            healthy = sum(leaf.sum() for leaf in common.faults) == 0
            return healthy & (common.steps < until) & (common.rollouts < last_rollout)

        def iterate(state: RunState) -> RunState:
            policy = state.common.train.policy
            cursor, rollout = self.collector.collect(env, policy, state.per_env.cursor)
            state = state._replace(per_env=state.per_env._replace(cursor=cursor))
            return self._learn(state, rollout, numbers, shards)

        return jax.lax.while_loop(goes_on, iterate, state)

    def _learn_from_slots(
        self, state: RunState, numbers: Numbers, memory: Array, slots: Slot
    ) -> RunState:
        policy, last = state.common.train.policy, state.per_env.cursor.timestep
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
    def placement(self) -> RunState:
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


_LAYOUT = RunState(PartitionSpec(), PartitionSpec(AXIS))  # type: ignore[arg-type]
_PLAYED = PartitionSpec(AXIS), PartitionSpec(None, AXIS)
