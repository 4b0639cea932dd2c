"""A Python environment as a task, which decides where each of its pools runs."""

import copy
import logging
import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from covey.core.cores import usable_cores
from covey.core.errors import SettingsError, TaskError
from covey.core.observations import agent_observation, with_near_origins
from covey.core.processes import can_start_workers, pickle_for_workers
from covey.core.spec import TeamSpec
from covey.core.trajectories import Observation
from covey.envs.base import JOINED_INSTEAD, EnvPool
from covey.envs.random_play import random_actions
from covey.envs.vector.buffer import BROKEN_STATE
from covey.envs.vector.config import VectorConfig
from covey.envs.vector.local import LocalEnvs
from covey.envs.vector.pool import PythonPool
from covey.envs.vector.probe import PLAIN_PACKAGES
from covey.envs.vector.remote import RemoteEnvs, WorkerSet

LEAST_TRIAL_STEPS, TRIAL_STEPS, TRIAL_EPISODES = 10, 200, 3
TRIAL_SECONDS = 2.0
SECONDS_PER_WORKER = 100e-6
"""Roughly what it costs, on each step, to wake one worker and collect its answer."""


def best_worker_count(size: int, step_seconds: float, cores: int) -> int:
    """How many workers step `size` environments soonest; 0 stands for the main process."""

    def seconds(workers: int) -> float:
        waking = SECONDS_PER_WORKER * math.sqrt(workers)  # their wake-ups partly overlap
        return math.ceil(size / max(workers, 1)) * step_seconds + waking

    return min(range(min(size, cores) + 1), key=seconds)


class PythonTask:
    """An ordinary Python environment, from which pools of any size can be opened."""

    def __init__(self, config: VectorConfig, notices: list[str], env_workers: int | None) -> None:
        self.config, self.env_workers = config, env_workers
        self.notices = tuple(notices)
        """What a run should tell the user, such as that the environment has no state."""
        self._worker_set = WorkerSet()
        if env_workers != 0:
            self._require_workers_can_run()
        self._try_out()

    @property
    def spec(self) -> TeamSpec:
        return self.config.spec

    def with_spec(self, spec: TeamSpec) -> PythonTask:
        """The same task and workers, giving observations as `spec` reads them."""
        task = copy.copy(self)
        task.config = replace(self.config, spec=spec)
        return task

    def _require_workers_can_run(self) -> None:
        try:
            if not can_start_workers():
                raise OSError("this system lacks the Unix sockets and signals that they need")
            _pickle(self.config)
        except Exception as error:  # pickling raises whatever the object likes
            reason = f"{self.config.name} cannot be sent to worker processes ({error})"
            if self.env_workers:
                raise SettingsError(f"{reason}; set env_workers=0") from None
            self.notices += (f"{reason}, so it runs in the main process",)
            self.env_workers = 0

    def _try_out(self) -> None:
        """Play briefly, to time a step and to see which values `info` reports."""
        config, wanted = self.config, self.config.log_info
        times: list[float] = []
        seen: set[str] = set()
        played: list[Observation] = []
        ends: list[int] = []
        rewards: list[float] = []
        rng = np.random.default_rng(0)
        brief = config.factory.package in PLAIN_PACKAGES
        try:
            with self._open(1, min(self.env_workers or 0, 1), False, seen.update) as pool:
                observation = pool.reset([0])
                for _ in range(20 if brief else TRIAL_STEPS):
                    actions, began = random_actions(self.spec, observation, rng), time.monotonic()
                    observation, outcome = pool.step(actions)
                    times.append(time.monotonic() - began)
                    played += [observation] * (len(played) < LEAST_TRIAL_STEPS)
                    rewards.append(float(outcome.rewards.sum()))
                    ends += [len(times)] * bool(outcome.terminated[0] or outcome.truncated[0])
                    enough = len(ends) >= TRIAL_EPISODES and len(times) >= LEAST_TRIAL_STEPS
                    if enough or sum(times) > TRIAL_SECONDS:
                        break
        except TaskError as error:
            failure = str(error).splitlines()[0]
            if BROKEN_STATE in failure and self.spec.state_size:
                lack = failure[failure.index(BROKEN_STATE) :]
                self.notices = (f"{config.name} {lack}, {JOINED_INSTEAD}", *self.notices)
                self.config = replace(config, spec=replace(self.spec, state_size=0))
                return self._try_out()
            # Training or `check` meets the fault again, and reports it in full.
            self.notices += (f"a trial episode failed: {failure}",)
        else:
            self.notices += tuple(
                f"log_info: {key!r} was not in the info of a trial episode of {config.name}"
                for key in wanted
                if key not in seen
            )
        self.step_seconds = float(np.median(times)) if times else 1.0
        # Starting an episode takes a slot. Lengths that vary say little about a trained team's.
        lengths = set(np.diff([-1, *ends]).tolist())
        self.episode_steps = lengths.pop() - 1 if len(lengths) == 1 < len(ends) else None
        self.reward_density = np.count_nonzero(np.diff(rewards)) / max(len(rewards), 1)
        self._missing_keys = set(wanted) - seen
        self._check_origins(played)

    def _check_origins(self, played: list[Observation]) -> None:
        def examples(index: int) -> list[Any]:
            acting = (seen for seen in played if seen.alive is None or seen.alive[0, index])
            return [agent_observation(self.spec, index, seen, 0) for seen in acting]

        spec = self.spec.with_observation_spaces(
            with_near_origins(agent.observation_space, partial(examples, index))
            for index, agent in enumerate(self.spec.agents)
        )
        self.config = replace(self.config, spec=spec)

    def worker_count(self, size: int) -> int:
        """How many workers a pool of `size` gets."""
        if self.env_workers is not None:
            return min(self.env_workers, size)
        return best_worker_count(size, self.step_seconds, usable_cores())

    def open(self, size: int, *, render: bool = False) -> EnvPool:
        """A new pool, which the caller closes."""
        if size < 1:
            raise ValueError(f"a pool needs at least one environment, not {size}")
        return self._open(size, self.worker_count(size), render, self._warn_of_missing_keys)

    def _open(
        self, size: int, workers: int, render: bool, on_close: Callable[[set[str]], None]
    ) -> PythonPool:
        config = self.config
        if workers:
            remote = RemoteEnvs(self._worker_set, config, _pickle(config), size, workers, render)
            return PythonPool(config, remote, remote.buffer, on_close)
        buffer = np.zeros(size, config.buffer_dtype())
        return PythonPool(config, LocalEnvs(config, buffer, range(size), render), buffer, on_close)

    def _warn_of_missing_keys(self, seen: set[str]) -> None:
        for key in sorted(self._missing_keys - seen):
            message = "log_info: %r has not appeared in the info of %s"
            logging.getLogger("covey").warning(message, key, self.config.name)
        self._missing_keys = set()


def _pickle(config: VectorConfig) -> bytes:
    return pickle_for_workers(config, [config.factory.function])
