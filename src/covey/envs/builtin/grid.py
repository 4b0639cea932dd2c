"""What the grid worlds share: an environment-axis-last layout, random choices, sets of bits.

XLA's CPU code vectorises only along the last axis, and the agent axis is too short for that.
So every array here ends in the environment axis, which the comments on shapes leave out.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from covey.core.trajectories import Array, Observation, Outcome
from covey.envs.vector.batch import BatchEnv, environments_first, environments_last

UNROLLED = 8
"""Reductions this long, and loops half as long, are written out. More would slow compiling."""


class GridEnv(BatchEnv):
    """A task whose rules are written once, for a batch with the environment axis last."""

    @abstractmethod
    def _reset(self, keys: Array) -> Any: ...

    @abstractmethod
    def _step(self, state: Any, actions: Array, keys: Array) -> tuple[Any, Outcome]: ...

    @abstractmethod
    def _observe(self, state: Any) -> Array:
        """[environment, agent, vector_size]: the one result with the environment axis first."""

    def reset_batch(self, keys: Array) -> Any:
        return environments_first(self._reset(keys))

    def step_batch(self, states: Any, actions: Array, keys: Array) -> tuple[Any, Outcome]:
        states, actions = environments_last((states, actions))
        return environments_first(self._step(states, actions, keys))

    def observe_batch(self, states: Any) -> Observation:
        return Observation(self._observe(environments_last(states)))


def indices(count: int, later_axes: int = 1) -> np.ndarray:
    """0 to `count - 1` along the first of several axes."""
    return np.arange(count, dtype=np.int32).reshape(count, *(1,) * later_axes)


def fold(join: Callable[[Array, Array], Array], values: Array) -> Array:
    """Reduce the first axis by a `join` that zero leaves unchanged: add, or, max of counts."""
    if 0 < len(values) <= UNROLLED:
        return reduce(join, list(values))
    return lax.reduce(values, np.zeros((), values.dtype), join, (0,))


def total(values: Array) -> Array:
    return fold(lax.add, values.astype(jnp.int32) if values.dtype == bool else values)


def any_of(flags: Array) -> Array:
    return fold(lax.bitwise_or, flags)


def look_up(table: np.ndarray, index: Array) -> Array:
    """Entries of the flattened `table`."""
    return jnp.take(table, index, mode="clip")


def below(chance: Array, limit: Array) -> Array:
    """Turn uniform numbers into integers from 0 to `limit - 1`."""
    return (chance * limit).astype(jnp.int32)


def distinct(chance: Array, population: int) -> Array:
    """A draw without replacement from `range(population)`, one for each uniform number."""
    count = len(chance)

    def step_over(done: Array, picks: Array) -> Array:
        # Each pick counts among the values that the earlier ones left, so undo those in reverse.
        earlier = count - 2 - done
        return picks + ((indices(count) > earlier) & (picks >= picks[earlier]))

    picks = below(chance, population - indices(count))
    if count < 2:
        return picks
    return lax.fori_loop(0, count - 1, step_over, picks, unroll=count <= UNROLLED // 2)


def pack_bits(flags: np.ndarray) -> np.ndarray:
    """Booleans along the last axis as a set of bits: uint32 words, lowest bit first."""
    padded = np.pad(flags, [(0, 0)] * (flags.ndim - 1) + [(0, -flags.shape[-1] % 32)])
    return np.packbits(padded, axis=-1, bitorder="little").view("<u4")


def place_bits(words: int, positions: Array, values: Array) -> Array:
    """[words] that hold each of `values` at its bit position, and zeros elsewhere."""
    shifted = jnp.asarray(values, jnp.uint32) << (positions & 31).astype(jnp.uint32)
    return any_of(jnp.where(positions[:, None] >> 5 == indices(words), shifted[:, None], 0))


def random_bit(words: Array, chance: Array) -> Array:
    """The position of one of the set bits, each equally likely. Meaningless if there is none."""

    def count(bits: Array) -> Array:
        return lax.population_count(bits).astype(jnp.int32)

    counts = running = count(words)
    for doubling in range((len(words) - 1).bit_length()):  # jnp.cumsum is several times slower
        running += jnp.pad(running[: -(1 << doubling)], [(1 << doubling, 0), (0, 0)])
    rank = below(chance, running[-1])
    passed = running <= rank
    word = any_of(jnp.where(~passed & (running - counts <= rank), words, 0))
    rank -= total(jnp.where(passed, counts, 0))
    bit = jnp.zeros_like(word)
    for width in (16, 8, 4, 2, 1):
        bit += jnp.where(count(word << (32 - width - bit)) <= rank, np.uint32(width), 0)
    return 32 * total(passed) + bit.astype(jnp.int32)
