"""Play exactly the episodes that some seeds stand for, with any team, in batches."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.encoding import action_shape
from covey.core.trajectories import Array, Observation, Outcome
from covey.envs.base import Env, EnvPool
from covey.envs.random_play import random_actions
from covey.envs.registry import Task, open_pool
from covey.envs.vector.batch import advance, as_keys, select, slot_keys
from covey.envs.vector.task import PythonTask
from covey.training.actors import Actor
from covey.training.rollout import zeros
from covey.training.seating import Seating, python_seats

COMPILED_BATCH, PYTHON_BATCH = 256, 16
LONGEST_ROLLOUT, BLIND_ROLLOUT = 32, 8


class Steps(NamedTuple):
    """Some moments of some episodes, along the first axis. Each episode's come in order."""

    episode: np.ndarray
    step: np.ndarray
    """How many steps have been played. At 0, `outcome` and `actions` mean nothing."""
    last: np.ndarray
    """The episode has ended, or has reached the limit."""
    outcome: Outcome
    actions: np.ndarray
    """Those that led here."""
    observation: Any = None
    """Kept only on request."""


def _even_share(total: int, most: int) -> int:
    """The size of the fewest equal parts, of at most `most`, that cover `total`."""
    return math.ceil(total / math.ceil(total / most))


def batch_size(task: Task, episodes: int) -> int:
    return _even_share(episodes, COMPILED_BATCH if isinstance(task, Env) else PYTHON_BATCH)


@lru_cache(maxsize=16)
def _compiled_rollout(env: Env, horizon: int, keep_all: bool) -> Callable:
    def rollout(actor: Actor, carry: tuple, seeds: Array, slots_played: Array) -> tuple:
        def slot(carry: tuple, keys: tuple[Array, Array]) -> tuple:
            states, seen, history, ended = carry
            history, actions = actor.act(history, seen, keys[1])
            states, seen, outcome = advance(env, states, ended, actions, as_keys(keys[0]))
            history = select(ended, actor.blank_history(1), history)
            carry = states, seen, history, outcome.terminated | outcome.truncated
            return carry, (outcome, actions, seen if keep_all else None)

        keys = tuple(slot_keys(seeds[:, column], slots_played, horizon) for column in (0, 1))
        return jax.lax.scan(slot, (*carry[:3], carry[3] | (slots_played == 0)), keys)

    return jax.jit(rollout)


@jax.jit
def _act(actor: Actor, history: Any, seen: Observation, seeds: Array, slot: Array) -> tuple:
    return actor.act(history, seen, slot_keys(seeds, slot, 1)[0])


def _with_all_info(task: Task) -> Task:
    if isinstance(task, PythonTask):
        task = copy.copy(task)
        task.config = replace(task.config, reports_all_info=True)
    return task


class Player:
    """Plays teams that read `task` as it is. It keeps its environments open until it is closed."""

    def __init__(self, task: Task, episodes: int, *, keep_all: bool = False) -> None:
        """The batch is sized for that many `episodes`. `keep_all` fills every field of `Steps`."""
        self.task, self.keep_all = _with_all_info(task), keep_all
        self.size = batch_size(task, episodes)
        # Episodes start only where rollouts do, so little of the last one should be left over.
        longest = task.spec.max_steps
        self.horizon = _even_share(longest + 1, LONGEST_ROLLOUT) if longest else BLIND_ROLLOUT
        self._pools: dict[int, EnvPool] = {}

    def play(self, seating: Seating, seeds: np.ndarray, limit: int) -> Iterator[Steps]:
        """Each row of `seeds` is an episode, of which at most `limit` steps are played."""
        compiled = isinstance(self.task, Env)
        if compiled and seating.actor is not None and not seating.in_python:
            yield from self._play_compiled(seating.actor, seeds, limit)
            return
        size = 1 if seating.one_at_a_time or (len(seeds) == 1 and not compiled) else self.size
        if size not in self._pools:
            self._pools[size] = open_pool(self.task, size)
        for first in range(0, len(seeds), size):
            batch = seeds[first : first + size]
            for steps in play_pool(seating, self._pools[size], batch, limit, self.keep_all):
                yield steps._replace(episode=first + steps.episode)

    @cached_property
    def _blank_environments(self) -> tuple[Any, Observation]:
        """Kept, since finding their shapes traces the task."""

        def first(keys: Array) -> tuple[Any, Observation]:
            assert isinstance(self.task, Env)
            states = self.task.reset_batch(as_keys(keys))
            return states, self.task.observe_batch(states)

        return zeros(jax.eval_shape(first, jax.ShapeDtypeStruct((self.size, 2), jnp.uint32)))

    def _play_compiled(self, actor: Actor, seeds: np.ndarray, limit: int) -> Iterator[Steps]:
        """An environment takes the next episode once it is free."""
        size, started = self.size, 0
        rollout = _compiled_rollout(self.task, self.horizon, self.keep_all)
        carry = *self._blank_environments, actor.blank_history(size), np.ones(size, bool)
        episode, busy = np.zeros(size, int), np.zeros(size, bool)
        slots_played = np.zeros(size, np.uint32)
        while started < len(seeds) or busy.any():
            free = np.flatnonzero(~busy)[: len(seeds) - started]
            episode[free] = started + np.arange(len(free))
            busy[free], slots_played[free], started = True, 0, started + len(free)
            carry, played = rollout(actor, carry, seeds[episode], slots_played)
            played = jax.tree.map(np.asarray, played)
            step = slots_played + np.arange(self.horizon)[:, None]
            last = played[0].terminated | played[0].truncated | (step >= limit)
            real = busy & (last.cumsum(0) == last)  # up to the first that is last
            steps = Steps(np.broadcast_to(episode, step.shape), step, last, *played)
            yield _only(real, steps)
            busy, slots_played = busy & ~last.any(0), slots_played + np.uint32(self.horizon)

    def close(self) -> None:
        while self._pools:
            self._pools.popitem()[1].close()


def _only(wanted: np.ndarray, steps: Steps) -> Steps:
    if wanted.ndim == 1 and wanted.all():
        return steps
    return jax.tree.map(lambda leaf: leaf[wanted], steps)


def play_pool(
    seating: Seating, pool: EnvPool, seeds: np.ndarray, limit: int, keep_all: bool = False
) -> Iterator[Steps]:
    """One episode for each seed, side by side. It yields after the reset and after each step."""
    spec, size, actor = pool.spec, pool.size, seating.actor
    episode, filled = np.arange(size), np.resize(seeds, (size, 2))
    playing, never = episode < len(seeds), np.zeros(size, bool)
    seen = pool.reset(filled[:, 0].tolist())
    outcome = Outcome(np.zeros((size, spec.n_agents), np.float32), never, never, {})
    actions = np.zeros((size, *action_shape(spec)), spec.action_dtype)
    history = None if actor is None else actor.blank_history(size)
    scripts = seating.in_python and python_seats(seating.in_python, spec, seeds[:, 1])
    rng = np.random.default_rng(0)
    for step in range(limit + 1):
        last = outcome.terminated | outcome.truncated | (step == limit)
        kept = actions, seen if keep_all else None
        yield _only(playing, Steps(episode, np.full(size, step), last, outcome, *kept))
        if not (playing := playing & ~last).any():
            return
        if actor is not None:
            history, chosen = _act(actor, history, seen, filled[:, 1], np.uint32(step + 1))
            actions = np.array(chosen)
        else:  # a pool steps all its environments, so those that are done need legal actions
            actions = np.zeros_like(actions) if playing.all() else random_actions(spec, seen, rng)
        if scripts:
            scripts(seen, playing, actions)
        seen, outcome = pool.step(actions)
