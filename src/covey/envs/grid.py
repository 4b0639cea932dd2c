"""What the grid worlds share: an environment-axis-last layout, cheap random draws, sets of bits.

XLA's CPU code vectorises only along the last axis, and the agent axis is too short for that.
So every array here ends in the environment axis, which the comments on shapes leave out.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from covey.envs.base import Env
from covey.types import Array, Observation, Outcome

UNROLLED = 8
"""Reductions this long, and loops half as long, are written out. More would slow compiling."""


class GridEnv(Env):
    """A task whose rules are written once, for a batch with the environment axis last."""

    @abstractmethod
    def _reset(self, seeds: Array) -> Any: ...

    @abstractmethod
    def _step(self, state: Any, actions: Array, seeds: Array) -> tuple[Any, Outcome]: ...

    @abstractmethod
    def _observe(self, state: Any) -> Array:
        """[environment, agent, vector_size]: the one result with the environment axis first."""

    def reset_batch(self, keys: Array) -> Any:
        return _move_axis(self._reset(_seeds(keys)), -1, 0)

    def step_batch(self, states: Any, actions: Array, keys: Array) -> tuple[Any, Outcome]:
        states, actions = _move_axis((states, actions), 0, -1)
        return _move_axis(self._step(states, actions, _seeds(keys)), -1, 0)

    def observe_batch(self, states: Any) -> Observation:
        return Observation(self._observe(_move_axis(states, 0, -1)))

    def reset(self, key: Array) -> Any:
        return _alone(self.reset_batch, key)

    def step(self, state: Any, actions: Array, key: Array) -> tuple[Any, Outcome]:
        return _alone(self.step_batch, state, jnp.asarray(actions), key)

    def observe(self, state: Any) -> Observation:
        return _alone(self.observe_batch, state)


def _move_axis(tree: Any, source: int, destination: int) -> Any:
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, source, destination), tree)


def _alone(batched: Callable[..., Any], *arguments: Any) -> Any:
    result = batched(*jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], arguments))
    return jax.tree.map(lambda leaf: leaf[0], result)


def _seeds(keys: Array) -> Array:
    return jax.random.key_data(keys).T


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


def uniform(seeds: Array, stream: Array, count: int) -> Array:
    """[count] numbers in [0, 1). Each `stream` gives others from the same seeds.

    They come from hashing the key with a counter (by MurmurHash3's finaliser), since one call to
    `jax.random` costs more than a whole step, and training resets some environment in most steps.
    """
    bits = (jnp.uint32(stream << 16) + indices(count).astype(np.uint32)) * np.uint32(0x9E3779B9)
    for word in seeds:
        bits ^= word
        bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
        bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
        bits ^= bits >> 16
    return (bits >> 9).astype(jnp.int32).astype(jnp.float32) * 2.0**-23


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
