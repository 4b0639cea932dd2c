"""Play exactly the episodes asked for: a policy in batches, or any team agent by agent."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.encoding import action_shape, decode_mask, encode_action
from covey.core.errors import TaskError
from covey.core.observations import decode_observation
from covey.core.trajectories import Array
from covey.envs.base import Env, EnvPool
from covey.envs.preprocessing import as_trained, read_as
from covey.envs.registry import Task, open_pool
from covey.envs.vector.batch import select, slot_keys
from covey.policies.policy import Policy
from covey.policies.spec import PolicySpec
from covey.policies.team import Team
from covey.storage.run_state import Cursor
from covey.training.rollout import Collector, PoolSteps
from covey.training.scores import CUT, LENGTH, Evaluation, episode_seeds, score, usual_steps

COMPILED_BATCH, PYTHON_BATCH = 256, 16
LONGEST_ROLLOUT, BLIND_ROLLOUT = 32, 8

Between = Callable[[int], None]
"""Is told often how many episodes are done, and may raise to give up."""
Standing = tuple[np.ndarray, np.ndarray]
"""Each episode's return, length and `won` so far, and whether it has just ended."""


def _even_share(total: int, most: int) -> int:
    """The size of the fewest equal parts, of at most `most`, that cover `total`."""
    return math.ceil(total / math.ceil(total / most))


@lru_cache(maxsize=16)
def _player(collector: Collector, env: Env | None) -> tuple[Collector, Callable]:
    """The collector comes back too, since it holds the compiled code for pools."""

    def play(policy: Policy, cursor: Cursor, seeds: Array, slots_played: Array) -> tuple:
        assert env is not None
        starts = slots_played == 0
        timestep = cursor.timestep._replace(ended=jnp.logical_or(cursor.timestep.ended, starts))
        cursor = cursor._replace(timestep=timestep, key=select(starts, seeds, cursor.key))
        keys = slot_keys(seeds[:, 0], slots_played, collector.horizon)
        cursor, rollout = collector.collect(env, policy, cursor, keys)
        return cursor, rollout.episodes, rollout.finished

    return collector, jax.jit(play)


class Evaluator:
    """Plays whole teams in batches. It keeps its environments open until it is closed."""

    def __init__(
        self,
        task: Task,
        policy_spec: PolicySpec,
        episodes: int,
        team_reward: str,
        greedy: bool,
        steps: int | None = None,
    ) -> None:
        """`steps` is the most that are scored in an episode."""
        task = read_as(task, as_trained(task.spec, policy_spec.team))
        self.task, self.episodes, self.steps = task, episodes, steps
        env = task if isinstance(task, Env) else None
        self.size = _even_share(episodes, COMPILED_BATCH if env else PYTHON_BATCH)
        # Episodes start only where rollouts do, so little of the last one should be left over.
        longest = task.spec.max_steps
        horizon = _even_share(longest + 1, LONGEST_ROLLOUT) if longest else BLIND_ROLLOUT
        collector = Collector(policy_spec, horizon, team_reward, ("won",), greedy=greedy)
        self.collector, self._play = _player(collector, env)
        self._pools: dict[int, EnvPool] = {}

    def __call__(
        self, policy: Policy, seed: Sequence[int], between: Between = lambda _: None
    ) -> Evaluation:
        play = partial(self._rollouts, self.prepared(policy), between)
        seeds, spec = episode_seeds(seed, self.episodes), self.task.spec
        evaluation = score(play, seeds, spec, self.steps, self.collector.team_reward)
        never_ends = evaluation.cut_episodes == self.episodes
        if never_ends and evaluation.step_limit == usual_steps(spec) and self._pools:
            self.steps = evaluation.step_limit  # in Python, finding that out again is slow
        return evaluation

    def prepared(self, policy: Policy) -> Policy:
        return jax.device_put(policy.for_play(self.collector.greedy))

    @cached_property
    def _blank_cursor(self) -> Cursor:
        """Kept, since finding its shapes traces the task."""
        assert isinstance(self.task, Env)
        return self.collector.start_compiled(self.task, [0], self.size)

    def _rollouts(
        self, policy: Policy, between: Between, seeds: np.ndarray, limit: int
    ) -> np.ndarray:
        """An environment takes the next episode once it is free. A pool must reset all at once."""
        compiled = isinstance(self.task, Env)
        size = self.size if compiled or len(seeds) > 1 else 1
        rows, started, done = np.zeros((len(seeds), 4)), 0, 0
        episode, busy = np.zeros(size, int), np.zeros(size, bool)
        slots_played = np.zeros(size, np.uint32)
        if compiled:
            cursor = self._blank_cursor
        elif size not in self._pools:
            self._pools[size] = open_pool(self.task, size)
        while done < len(seeds):
            between(done)
            if compiled or not busy.any():
                free = np.flatnonzero(~busy)[: len(seeds) - started]
                episode[free] = started + np.arange(len(free))
                busy[free], slots_played[free], started = True, 0, started + len(free)
                if not compiled:
                    standings = self.play_pool(policy, self._pools[size], seeds[episode])
            if compiled:
                cursor, *played = self._play(policy, cursor, seeds[episode], slots_played)
                so_far, ended = map(np.asarray, played)
                slots_played = slots_played + self.collector.horizon
            else:
                so_far, ended = (array[None] for array in next(standings))
            over = (ended | (so_far[..., LENGTH] >= limit)) & busy
            which = np.flatnonzero(over.any(0))
            when = over.argmax(0)[which]
            rows[episode[which]] = np.column_stack([so_far[when, which], ~ended[when, which]])
            busy[which], done = False, done + len(which)
        return rows

    def play_pool(self, policy: Policy, pool: EnvPool, seeds: np.ndarray) -> Iterator[Standing]:
        """Start an episode in each environment, and yield after the reset and each step."""
        steps = PoolSteps(pool, seeds=seeds[:, 0])
        start = self.collector.start([0], None, steps.first)._replace(key=seeds)
        for cursor, _ in self.collector.play_slots(steps, policy, start):
            yield np.asarray(cursor.episode), np.asarray(cursor.timestep.ended)

    def close(self) -> None:
        while self._pools:
            self._pools.popitem()[1].close()


def play_team(team: Team, team_reward: str, pool: EnvPool, seeds: np.ndarray) -> Iterator[Standing]:
    """As `Evaluator.play_pool`, for any team, in a pool of one."""
    spec, shares = pool.spec, 1 if team_reward == "sum" else pool.spec.n_agents
    env_seed, team_seed = seeds[0].tolist()
    seen = pool.reset([env_seed])
    team.reset(team_seed)
    total, won = 0.0, np.nan
    yield np.array([[total, 0, won]]), np.zeros(1, bool)
    continuous = spec.action_kind == "box"
    shape = (1, *action_shape(spec))
    for length in itertools.count(1):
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
        total += float(outcome.rewards.sum() / shares)
        if "won" in outcome.info and not np.isnan(outcome.info["won"][0]):
            won = outcome.info["won"][0]
        yield np.array([[total, length, won]]), outcome.terminated | outcome.truncated


def one_episode(standings: Iterator[Standing], limit: int) -> Iterator[Standing]:
    """A pool of one, until its episode ends or has had `limit` steps."""
    for so_far, ended in standings:
        yield so_far, ended
        if ended[0] or so_far[0, LENGTH] >= limit:
            return


def evaluate_team(
    team: Team,
    task: Task,
    seeds: np.ndarray,
    team_reward: str,
    steps: int | None,
    between: Between,
) -> Evaluation:
    def play(seeds: np.ndarray, limit: int) -> np.ndarray:
        rows = np.zeros((len(seeds), 4))
        for done, row in enumerate(rows):
            standings = play_team(team, team_reward, pool, seeds[done, None])
            for so_far, ended in one_episode(standings, limit):
                row[:CUT], row[CUT] = so_far[0], not ended[0]
                between(done)
        return rows

    with open_pool(task, 1) as pool:
        return score(play, seeds, task.spec, steps, team_reward)
