"""Score a policy on exactly the episodes asked for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from covey.encoding import action_shape, decode_mask, encode_action
from covey.envs.base import Env, EnvPool
from covey.envs.registry import Task
from covey.errors import TaskError
from covey.maths.intervals import mean_band
from covey.observations import decode_observation
from covey.policies.design import Design
from covey.policies.policy import Policy
from covey.policies.team import Team
from covey.training.rollout import Collector, Cursor, PoolSteps
from covey.types import Outcome, TeamSpec

LONGEST_EPISODE = 100_000
COMPILED_BATCH, PYTHON_BATCH = 256, 16


@dataclass(frozen=True)
class Evaluation:
    returns: np.ndarray
    """The team's return in each episode."""
    lengths: np.ndarray
    win_rate: float | None
    team_reward: str
    """How the agents' rewards were joined: `mean` or `sum`."""

    @classmethod
    def of(cls, episodes: np.ndarray, team_reward: str) -> "Evaluation":
        """From one row an episode: its return, its length, and whether it was won or NaN."""
        returns, lengths, won = episodes.astype(float).T
        if not np.isfinite(returns).all():
            raise TaskError("the task gave a NaN or infinite reward in an evaluation")
        win_rate = None if np.isnan(won).all() else float(np.nan_to_num(won).mean())
        return cls(returns, lengths.astype(int), win_rate, team_reward)

    @property
    def mean_return(self) -> float:
        return float(self.returns.mean())

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's 95% interval for the mean. One episode has none."""
        _, low, high = mean_band(self.returns)
        return (float(low), float(high)) if len(self.returns) > 1 else None

    def summary(self) -> dict[str, Any]:
        return {
            "mean_return": self.mean_return,
            "interval": self.interval,
            **({} if self.win_rate is None else {"win_rate": self.win_rate}),
            "mean_length": float(self.lengths.mean()),
            "team_reward": self.team_reward,
            "episodes": len(self.returns),
            "returns": self.returns.tolist(),
        }

    def __str__(self) -> str:
        text, count = f"mean return {self.mean_return:.4g}", len(self.returns)
        if self.interval:
            text += " (95% interval {:.4g} to {:.4g})".format(*self.interval)
        if self.win_rate is not None:
            text += f", win rate {self.win_rate:.1%}"
        episodes = f"{count:,} episode{'s' * (count != 1)}"
        return f"{text} over {episodes}; team reward: the {self.team_reward} over agents"


def _longest(spec: TeamSpec) -> int:
    return max(LONGEST_EPISODE, spec.max_steps or 0)


def _endless() -> TaskError:
    return TaskError(f"an episode passed {LONGEST_EPISODE:,} steps; give the task a time limit")


@lru_cache(maxsize=16)
def _player(collector: Collector, env: Env | None) -> tuple[Collector, Callable]:
    """The collector comes back too, since it holds the compiled code for pools."""

    def play(policy: Policy, cursor: Cursor) -> tuple:
        assert env is not None
        cursor, rollout = collector.collect(env, policy, cursor)
        return cursor, rollout.episodes, rollout.finished

    return collector, jax.jit(play)


class Evaluator:
    """Plays whole teams in batches. It keeps its environments open until it is closed."""

    def __init__(
        self, task: Task, design: Design, episodes: int, team_reward: str, greedy: bool
    ) -> None:
        self.task, self.episodes = task, episodes
        env = task if isinstance(task, Env) else None
        self.size = min(episodes, COMPILED_BATCH if env else PYTHON_BATCH)
        horizon = min((task.spec.max_steps or 31) + 1, 32) if env else 4
        collector = Collector(design, horizon, team_reward, ("won",), greedy=greedy)
        self.collector, self._play = _player(collector, env)
        self._pool: EnvPool | None = None

    def _rollouts(self, policy: Policy, seed: Sequence[int]) -> Iterator[tuple]:
        """For each rollout, each slot's episode so far and whether it has just finished."""
        if isinstance(self.task, Env):
            cursor = self.collector.start_compiled(self.task, seed, self.size)
            while True:
                cursor, episodes, finished = self._play(policy, cursor)
                yield np.asarray(episodes), np.asarray(finished)
        self._pool = self._pool or self.task.open(self.size)
        steps = PoolSteps(self._pool, [*seed, 1])
        cursor = self.collector.start(seed, None, steps.first)
        while True:
            cursor, slots = self.collector.collect_slots(steps, policy, cursor)
            yield slots.episode, np.vstack([slots.view.ended[1:], cursor.view.ended])

    def __call__(
        self, policy: Policy, seed: Sequence[int], between: Callable[[], None] = lambda: None
    ) -> Evaluation:
        """`between` is called after each rollout but the last, and may raise to give up."""
        # Each environment owes a fixed share of the episodes, so short ones are not favoured.
        results = np.zeros((self.episodes, 3))
        next_episode = np.arange(self.size)
        policy = jax.device_put(policy.for_play(self.collector.greedy))
        for episodes, finished in self._rollouts(policy, seed):
            for time, env in zip(*np.nonzero(finished), strict=True):
                if next_episode[env] < self.episodes:
                    results[next_episode[env]] = episodes[time, env]
                    next_episode[env] += self.size
            if next_episode.min() >= self.episodes:
                break
            if episodes[-1, :, 1].max() > _longest(self.task.spec):
                raise _endless()
            between()
        return Evaluation.of(results, self.collector.team_reward)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
            self._pool = None


def play_episode(team: Team, pool: EnvPool, seed: Sequence[int]) -> Iterator[Outcome | None]:
    """Play any team, agent by agent, in a pool of one. Yields None, then each step's outcome."""
    spec = pool.spec
    env_seed, team_seed = np.random.default_rng(seed).integers(2**31, size=2).tolist()
    seen = pool.reset([env_seed])
    team.reset(team_seed)
    yield None
    continuous = spec.action_kind == "box"
    shape = (1, *action_shape(spec))
    for _ in range(_longest(spec)):
        observations, masks = {}, {}
        for index, name in enumerate(spec.names):
            if seen.alive is None or seen.alive[0, index]:
                image = None if seen.image is None else seen.image[0, index]
                observations[name] = decode_observation(spec, index, seen.vector[0, index], image)
                if seen.action_mask is not None and not continuous:
                    masks[name] = decode_mask(spec, index, seen.action_mask[0, index])
        actions = np.zeros(shape, np.float32 if continuous else np.int32)
        for name, action in team.act(observations, masks).items():
            try:
                actions[0, spec.names.index(name)] = encode_action(
                    spec, spec.names.index(name), action
                )
            except ValueError as error:
                raise TaskError(f"{name}: {error}") from None
        seen, outcome = pool.step(actions)
        yield outcome
        if outcome.terminated[0] or outcome.truncated[0]:
            return
    raise _endless()


def evaluate_team(
    team: Team, pool: EnvPool, episodes: int, team_reward: str, seed: Sequence[int]
) -> Evaluation:
    join = np.sum if team_reward == "sum" else np.mean
    results = np.zeros((episodes, 3))
    for episode, result in enumerate(results):
        result[2] = np.nan
        for outcome in filter(None, play_episode(team, pool, [*seed, episode])):
            result[:2] += [float(join(outcome.rewards)), 1.0]
            if "won" in outcome.info and not np.isnan(outcome.info["won"][0]):
                result[2] = outcome.info["won"][0]
    return Evaluation.of(results, team_reward)
