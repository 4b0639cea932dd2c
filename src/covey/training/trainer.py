"""Holds a run's state on the devices and moves it forward. It knows nothing of files."""

import importlib
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np

from covey.algorithms.registry import find_algorithm
from covey.config.settings import Settings
from covey.core.errors import RunError, SettingsError
from covey.core.garbage import collector_paused
from covey.core.trajectories import Array
from covey.envs.adapters.compiled import check_compiled
from covey.envs.base import Env
from covey.envs.preprocessing import as_configured, as_trained, read_as
from covey.envs.registry import Task
from covey.maths.shards import Shards
from covey.networks.parts import blaming
from covey.policies.policy import Policy
from covey.policies.resizing import resized
from covey.policies.spec import PolicySpec
from covey.storage.run_state import Common, Cursor, Faults, PerEnv, RunState
from covey.training import limits, memory, sample
from covey.training.devices import choose_devices, compile_for, start_jax
from covey.training.first_state import first_common, trajectory_shapes
from covey.training.rollout import Collector, PoolSteps, Slot, zeros
from covey.training.step import TrainStep, numbers_of

# Separate random streams from one seed.
NETWORKS, ENVIRONMENTS, POOL, EVALUATION, TEST, TEACHER = range(1, 7)
WORK_PER_PIXEL = 50
SPREADING_COST = 8
"""Python environments' rollouts must be sent to each device, which takes more work to repay."""
NEEDED_LATER = ("tensorboardX", "scipy.special", "matplotlib", "matplotlib.figure")


@lru_cache(maxsize=8)
def _executable(step: TrainStep, structure: Any, shapes: tuple) -> tuple[Any, tuple[str, ...]]:
    with collector_paused():
        lowered = step.function.lower(*structure.unflatten(shapes))
        # Compiling lets go of Python, and for much of its time of a core.
        with ThreadPoolExecutor(1) as thread:
            compiling = thread.submit(compile_for, step.devices, lowered)
            for module in NEEDED_LATER:
                if not compiling.done():
                    importlib.import_module(module)
        return compiling.result(), tuple(step.metric_names)


def _shapes(tree: Any, sharding: Any = None) -> Any:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), tree)


class Trainer:
    def __init__(
        self,
        settings: Settings,
        task: Task,
        start_from: Policy | None = None,
        so_far: PolicySpec | None = None,
    ) -> None:
        """A resumed run gives its design `so_far`, to read the task as it did."""
        start_jax()
        settings.check_task(task.spec)
        start_from = start_from and resized(start_from, task.spec, settings.use_agent_id)
        earlier = so_far or (start_from.spec if start_from else None)
        spec = (
            as_trained(task.spec, earlier.team)
            if earlier
            else as_configured(
                task.spec, settings.image_layout, settings.image_size, settings.use_obsnorm
            )
        )
        if settings.encoder == "conv" and not spec.image_shape:
            raise SettingsError(
                f"encoder=conv needs images, but no observation of {settings.task} is read as one; "
                "leave it out, or name an image's axes with image_layout"
            )
        if so_far and not so_far.team.state_size:
            spec = replace(spec, state_size=0)
        task = read_as(task, spec)
        self.settings, self.task = settings, task
        kind = find_algorithm(settings.algo).load()
        self.policy_spec = kind.policy_spec(settings, spec)
        if earlier and not earlier.architecture.square_patches:
            shape = replace(self.policy_spec.architecture, square_patches=False)
            self.policy_spec = replace(self.policy_spec, architecture=shape)
        memory.require_memory(
            settings, jax.local_devices(), memory.least_bytes(settings, self.policy_spec)
        )
        with blaming(kind):
            self.algorithm = kind(settings, self.policy_spec, Shards())
        self._pool: PoolSteps | None = None
        self.collector = Collector(
            self.policy_spec,
            settings.horizon_size,
            settings.team_reward or task.spec.team_reward,
            settings.info_keys,
            settings.individual_rewards,
        )
        common = first_common(self.algorithm, start_from, [settings.seed, NETWORKS])
        compiled = task if isinstance(task, Env) else None
        # A critic or a target network about doubles the policy's own work.
        parameters = 2 * sum(x[0].size for x in jax.tree.leaves(common.train.policy.weights))
        work = (parameters + WORK_PER_PIXEL * math.prod(spec.image_shape or [0])) * spec.n_agents
        self.devices = choose_devices(settings, work if compiled else work // SPREADING_COST)
        self.step = TrainStep(settings, kind, compiled, self.collector, self.devices)
        slots = settings.parallels * (settings.horizon_size + 1)
        self._require(slots * memory.size_in_bytes(self.policy_spec.blank_observation()))
        try:
            self._start(common)
        except BaseException:
            self.close()
            raise

    def _require(self, needed: int) -> None:
        memory.require_memory(self.settings, self.devices, needed)

    def _start(self, common: Common) -> None:
        settings, seed = self.settings, [self.settings.seed, ENVIRONMENTS]
        if isinstance(self.task, Env):
            cursor = self.collector.start_compiled(self.task, seed, settings.parallels)
            if settings.logged_info:
                check_compiled(self.task, settings.logged_info)
        else:
            self._pool = PoolSteps(self.task.open(settings.parallels), [settings.seed, POOL])
            cursor = self.collector.start(seed, None, self._pool.first)
        trajectory = trajectory_shapes(self.algorithm, cursor)
        kept = self.algorithm.per_env_shapes(common.train, trajectory)
        episodes = np.zeros((settings.parallels, 2, cursor.episode.shape[1]), np.float32)
        observed = sample.empty_sample(settings, self.policy_spec, common.train)
        reported = zeros(trajectory.costs)[0] if settings.limits else None
        state = RunState(common, PerEnv(cursor, kept, observed, episodes, reported))
        # Saving a checkpoint holds a second copy of the state.
        needed = 2 * memory.size_in_bytes(state)
        self._require(needed + memory.size_in_bytes(trajectory))
        placement = self.step.placement
        arguments: tuple = (
            RunState(*map(_shapes, state, placement, strict=True)),
            _shapes(numbers_of(settings)),
        )
        if self._pool is None:
            arguments += _shapes((np.int32(0), np.int32(0)))
        else:
            played = trajectory.memory, self.collector.slot_shapes(trajectory)
            arguments += tuple(map(_shapes, played, self.step.played_placement, strict=True))
        shapes, structure = jax.tree.flatten(arguments)
        self.execute, self.metric_names = _executable(self.step, structure, tuple(shapes))
        self._require(
            needed + self.execute.memory_analysis().temp_size_in_bytes * len(self.devices)
        )
        self._place(RunState(common, state.per_env._replace(algorithm=zeros(kept))))

    def _place(self, state: RunState) -> None:
        # Copied, because training reuses the state's memory and some arrays start out shared.
        self.state = jax.device_put(state, self.step.placement, may_alias=False)
        self.steps, self._rollouts = int(state.common.steps), int(state.common.rollouts)
        self._fits_scaling = np.array(state.common.fits_scaling)
        # With overlap, the rollout that has been played and not yet learned from.
        self._ahead: tuple[Cursor, Array, Slot] | None = None

    def restore(self, state: RunState, metric_names: tuple[str, ...] | None = None) -> None:
        """Go on from a stored state. Python environments start new episodes."""
        if metric_names is not None:
            sums = np.zeros_like(state.common.metrics)
            for name in set(metric_names) & set(self.metric_names):
                sums[:, self.metric_names.index(name)] = state.common.metrics[
                    :, metric_names.index(name)
                ]
            state = state._replace(common=state.common._replace(metrics=sums))
        stored, shapes = state.per_env.algorithm, self.state.per_env.algorithm
        kept = self.algorithm.fit_per_env(stored, shapes, int(state.common.rollouts))
        state = state._replace(per_env=state.per_env._replace(algorithm=kept))
        if self._pool is not None:
            seed = [self.settings.seed, POOL, int(state.common.rollouts)]
            self._pool = PoolSteps(self._pool.pool, seed)
            cursor = state.per_env.cursor
            # The episodes that were under way count as cut off.
            timestep = cursor.timestep._replace(ended=np.ones_like(cursor.timestep.ended))
            state = state._replace(
                per_env=state.per_env._replace(cursor=cursor._replace(timestep=timestep))
            )
        self._place(state)

    @property
    def policy(self) -> Policy:
        return jax.tree.map(np.array, self.state.common.train.policy)

    def advance(
        self, until: int, most_rollouts: int = 2**30, between: Callable[[], None] = lambda: None
    ) -> int:
        """Train to `until` steps, or for `most_rollouts`, and return the number of rollouts.

        `between` is called after each slot of Python environments, and may raise to give up.
        """
        numbers, first = numbers_of(self.settings), self._rollouts
        last = min(first + most_rollouts, 2**31 - 1)
        while self.steps < until and self._rollouts < last:
            if self._pool is None:
                stop = np.int32(min(last, self._next_fit))
                self._move_to(self.execute(self.state, numbers, np.int32(until), stop))
            else:
                self._learn_from_pool(self._pool, numbers, between)
        return self._rollouts - first

    @property
    def _next_fit(self) -> float:
        return sample.next_fit(self._rollouts) if self._fits_scaling.any() else math.inf

    def _move_to(self, state: RunState) -> None:
        self.state, common, fit_at = state, state.common, self._next_fit
        self._check(Faults(*map(np.asarray, common.faults)), int(common.steps))
        self.steps, self._rollouts = int(common.steps), int(common.rollouts)
        if self._rollouts == fit_at:
            self._fit_scaling()

    def _fit_scaling(self) -> None:
        common, per_env = self.state
        assert per_env.observed is not None
        (of_policy, of_state), steps = self._fits_scaling, self.settings.running_steps
        fitted = sample.with_fitted_scaling(
            common.train, per_env.observed, of_policy, of_state, settled=self.steps > steps / 4
        )
        train = jax.tree.map(
            lambda new, old: old if new is old else jax.device_put(new, old.sharding),
            fitted,
            common.train,
        )
        self.state = RunState(common._replace(train=train), per_env)

    def _learn_from_pool(self, pool: PoolSteps, numbers: Any, between: Callable[[], None]) -> None:
        common, per_env = self.state
        # One device plays, as each call of the policy is too small to share. All of them learn.
        policy = jax.tree.map(lambda leaf: leaf.addressable_data(0), common.train.policy)

        def play(policy: Policy, start: Cursor) -> tuple[Cursor, Array, Slot]:
            start = jax.tree.map(np.array, start)
            cursor, slots = self.collector.collect_slots(pool, policy, start, between=between)
            return cursor, start.memory, slots

        (cursor, *played), self._ahead = self._ahead or play(policy, per_env.cursor), None
        steps = self.steps + (~played[1].timestep.ended).sum()
        placed = jax.device_put(cursor, self.step.placement.per_env, may_alias=False)
        learn = partial(
            self.execute,
            RunState(common, per_env._replace(cursor=placed)),
            numbers,
            *jax.device_put(tuple(played), self.step.played_placement),
        )
        is_last = self.steps < self.settings.running_steps <= steps
        if is_last or not self.settings.overlap:
            self._move_to(learn())
            return
        policy = jax.device_put(policy, may_alias=False)  # learning overwrites the state's
        with ThreadPoolExecutor(1) as thread:  # JAX runs the calls of one thread in order
            learning = thread.submit(learn)
            try:
                self._ahead = play(policy, cursor)
            finally:  # what is learned is kept, even if playing is given up
                self._move_to(learning.result())

    def _check(self, faults: Faults, steps: int) -> None:
        where = f"in the rollout that ended at step {steps:,}"
        task = self.settings.task
        if faults.stuck.any():
            agent = self.policy_spec.team.names[faults.stuck.argmax()]
            raise RunError(f"{task}: {agent} was alive but had no legal action {where}")
        for count, what in ((faults.rewards, "reward"), (faults.observations, "observation")):
            if count:
                raise RunError(f"{task} gave a NaN or infinite {what} {where}")
        if faults.losses:
            raise RunError(
                f"the loss became NaN or infinite {where}. The task's numbers were finite, so "
                f"learning_rate={self.settings.learning_rate} is probably too high, or the "
                "rewards or observations too large (see use_rewnorm, reward_scale and "
                "use_obsnorm)"
            )

    def require_finite(self) -> None:
        """The last update can spoil the weights before any loss shows it."""
        learned = jax.tree.leaves(self.state.common.train)
        if not all(np.isfinite(np.asarray(leaf)).all() for leaf in learned):
            raise RunError(
                f"the networks or their optimiser became NaN or infinite by step {self.steps:,}; "
                f"learning_rate={self.settings.learning_rate} is probably too high, or the "
                "rewards too large (see use_rewnorm and reward_scale)"
            )

    def take_metrics(self) -> dict[str, float]:
        """The means since this was last called."""
        common, per_env = self.state
        names = ["return", "episode_length", "win_rate"]
        names += [f"info/{key}" for key in self.collector.info_keys[1:]]
        episodes = np.asarray(per_env.episodes).sum(0, dtype=float)
        sums, counts = np.hstack([episodes, np.asarray(common.metrics)]).tolist()
        row = {"episodes": int(episodes[1, 0]), "updates": int(common.train.updates)}
        means = zip([*names, *self.metric_names], sums, counts, strict=False)
        metrics = row | {name: total / count for name, total, count in means if count}
        metrics |= limits.multiplier_metrics(self.settings.limits, common.train)
        if self.algorithm.exploration in ("bounded_softmax", "epsilon_greedy"):
            metrics["epsilon"] = float(common.train.policy.epsilon)

        def cleared(array: Any) -> Any:
            return jax.device_put(np.zeros(array.shape, array.dtype), array.sharding)

        self.state = RunState(
            common._replace(metrics=cleared(common.metrics)),
            per_env._replace(episodes=cleared(per_env.episodes)),
        )
        return metrics

    def close(self) -> None:
        if self._pool is not None:
            self._pool.pool.close()
