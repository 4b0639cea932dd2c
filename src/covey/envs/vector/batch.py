"""Step a batch of compiled environments, starting a new episode wherever one has ended."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.trajectories import Array, Observation, Outcome
from covey.envs.base import Env, EnvPool
from covey.maths.noise import words


class BatchEnv(Env):
    """A task whose rules are written once, for a whole batch."""

    @abstractmethod
    def reset_batch(self, keys: Array) -> Any: ...

    @abstractmethod
    def step_batch(self, states: Any, actions: Array, keys: Array) -> tuple[Any, Outcome]: ...

    @abstractmethod
    def observe_batch(self, states: Any) -> Observation: ...

    def reset(self, key: Array) -> Any:
        return _alone(self.reset_batch, key)

    def step(self, state: Any, actions: Array, key: Array) -> tuple[Any, Outcome]:
        return _alone(self.step_batch, state, jnp.asarray(actions), key)

    def observe(self, state: Any) -> Observation:
        return _alone(self.observe_batch, state)


def _alone(batched: Callable[..., Any], *arguments: Any) -> Any:
    result = batched(*jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], arguments))
    return jax.tree.map(lambda leaf: leaf[0], result)


def environments_last(tree: Any) -> Any:
    """The layout in which CPUs vectorise well, as the agent axis is too short for that."""
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), tree)


def environments_first(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0), tree)


def select(flags: Array, where_true: Any, where_false: Any) -> Any:
    """Choose between two pytrees by flags on their leading axes."""

    def choose(first: Array, second: Array) -> Array:
        extra_axes = (1,) * (second.ndim - flags.ndim)
        return jnp.where(flags.reshape(flags.shape + extra_axes), first, second)

    return jax.tree.map(choose, where_true, where_false)


def advance(
    env: Env, states: Any, ended: Array, actions: Array, keys: Array
) -> tuple[Any, Observation, Outcome]:
    """One slot of the timeline: reset the environments flagged `ended` and step the others."""
    stepped, outcome = env.step_batch(states, actions, keys)
    states = jax.lax.cond(
        ended.any(), lambda: select(ended, env.reset_batch(keys), stepped), lambda: stepped
    )
    outcome = select(ended, jax.tree.map(jnp.zeros_like, outcome), outcome)
    return states, env.observe_batch(states), outcome


def slot_keys(seeds: Array, first: Array, count: int) -> Array:
    """[slot, env, 2]: key data for `count` slots of the episodes that `seeds` stand for.

    Slot 0 is the reset. Whatever plays a seed takes its keys from here, and so meets one episode.
    """
    drawn = words(jnp.stack([seeds, seeds], axis=1), 2 * count, 2 * first)
    return jnp.moveaxis(drawn.reshape(count, 2, -1), 1, 2)


def as_keys(data: Array) -> Array:
    return jax.random.wrap_key_data(data, impl="threefry2x32")


@lru_cache(maxsize=16)
def _compile(env: Env) -> tuple[Any, Any]:
    def reset(seeds: Array) -> tuple[Any, Observation]:
        states = env.reset_batch(as_keys(slot_keys(seeds, 0, 1)[0]))
        return (states, jnp.zeros(len(seeds), bool), seeds, jnp.int32(1)), env.observe_batch(states)

    def step(carry: Any, actions: Array) -> tuple[Any, tuple[Observation, Outcome]]:
        states, ended, seeds, slot = carry
        keys = as_keys(slot_keys(seeds, slot, 1)[0])
        states, observation, outcome = advance(env, states, ended, actions, keys)
        ended = outcome.terminated | outcome.truncated
        return (states, ended, seeds, slot + 1), (observation, outcome)

    return jax.jit(reset), jax.jit(step)


class CompiledPool(EnvPool):
    """A compiled environment stepped from Python, for scripted agents, pictures and wrappers."""

    def __init__(self, env: Env, size: int) -> None:
        self.env, self.spec, self.size = env, env.spec, size
        self._reset, self._step = _compile(env)

    def reset(self, seeds: Sequence[int]) -> Observation:
        self._carry, observation = self._reset(np.array([s % 2**32 for s in seeds], np.uint32))
        return jax.tree.map(np.array, observation)

    def step(self, actions: np.ndarray) -> tuple[Observation, Outcome]:
        self._carry, result = self._step(self._carry, actions)
        return jax.tree.map(np.array, result)

    def render(self) -> np.ndarray:
        return self.env.render(jax.device_get(jax.tree.map(lambda x: x[0], self._carry[0])))
