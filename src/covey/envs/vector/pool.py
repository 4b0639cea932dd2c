"""A pool of Python environments, wherever they run."""

import logging
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from covey.core.errors import TaskError
from covey.core.trajectories import Observation, Outcome
from covey.envs.base import EnvPool
from covey.envs.random_play import faults
from covey.envs.vector.config import UNCLEAR_ENDS, VectorConfig
from covey.envs.vector.info import read_reports


@cache
def _warn_once(task: str, message: str) -> None:
    logging.getLogger("covey").warning("%s: %s", task, message)


class PythonPool(EnvPool):
    """`envs` runs the environments, in this process or in workers, and fills `buffer`."""

    def __init__(
        self,
        config: VectorConfig,
        envs: Any,
        buffer: np.ndarray,
        on_close: Callable[[set[str]], None],
    ) -> None:
        self.config, self.spec, self.size = config, config.spec, len(buffer)
        self._envs, self._buffer, self._on_close = envs, buffer, on_close
        self._columns = {name: buffer[name] for name in buffer.dtype.names or ()}
        self._observed = [self._columns.get(name) for name in Observation._fields]
        self.info_keys = config.info_keys
        self._unseen_keys = set(config.info_keys)
        self._has_result = np.zeros(self.size, bool)
        self._started = self._stepped = self._closed = False

    def reset(self, seeds: Sequence[int]) -> Observation:
        if len(seeds) != self.size:
            raise ValueError(f"{self.size} environments need as many seeds, not {len(seeds)}")
        self._started, self._has_result = True, np.zeros(self.size, bool)
        return self._run(self._envs.reset, [int(seed) % 2**32 for seed in seeds])[0]

    def step(self, actions: np.ndarray) -> tuple[Observation, Outcome]:
        if not self._started:
            raise ValueError("reset the pool before stepping it")
        target = self._columns["actions"]
        if np.shape(actions) != target.shape:
            raise ValueError(f"the actions have shape {np.shape(actions)}, not {target.shape}")
        target[...] = actions
        observation, outcome = self._run(self._envs.step)
        self._stepped = True
        if outcome.info:
            self._follow_info(outcome)
        if self.config.reports_all_info:
            outcome = outcome._replace(info=read_reports(self._columns["report"]) | outcome.info)
        return observation, outcome

    def _follow_info(self, outcome: Outcome) -> None:
        stepped = self._columns["step"] > 0
        for key in list(self._unseen_keys):
            if not np.isnan(outcome.info[key][stepped]).all():
                self._unseen_keys.remove(key)
        if "won" in outcome.info and "won" not in self._unseen_keys:
            # Where only wins are reported, an episode that ends with no report was lost.
            won = outcome.info["won"]
            self._has_result = stepped & (self._has_result | ~np.isnan(won))
            won[(outcome.terminated | outcome.truncated) & ~self._has_result] = 0

    def _run(self, work: Callable[..., None], *arguments: Any) -> tuple[Observation, Outcome]:
        if self._closed:
            raise TaskError(f"{self.config.name}: the pool is closed")
        try:
            work(*arguments)
            columns = self._columns
            observation = Observation(*(None if c is None else c.copy() for c in self._observed))
            outcome = Outcome(
                columns["rewards"].copy(),
                columns["terminated"].copy(),
                columns["truncated"].copy(),
                {key: columns["info"][:, i].copy() for i, key in enumerate(self.config.info_keys)},
            )
            for index, fault in faults(self.spec, observation, outcome):
                raise TaskError(f"{self.config.place(index, self._buffer[index])}: {fault}")
        except TaskError:
            self._stepped = False
            self.close()
            raise
        return observation, outcome

    def render(self) -> np.ndarray:
        if not self._started or self._closed:
            raise ValueError("only a pool that is reset and still open can be drawn")
        picture: np.ndarray = self._envs.render()
        return picture

    @property
    def contradictions(self) -> list[str]:
        """Where flags and agent lists have disagreed so far, without stopping play."""
        return [UNCLEAR_ENDS[i] for i in np.flatnonzero(self._columns["unclear_ends"].any(axis=0))]

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._envs.close()
            for message in self.contradictions:
                _warn_once(self.config.name, message)
            if self._stepped:
                self._on_close(set(self.config.info_keys) - self._unseen_keys)
