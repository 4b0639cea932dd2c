"""Random numbers from a hash of a key and a counter.

On a CPU one call to `jax.random` costs more than a step of most tasks, and compiles slowly. These
are a few integer operations, which fuse with whatever uses them. A key is two uint32 words on
the last axis, or a JAX key. Results put the count first and the keys' own axes after it.
"""

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.trajectories import Array

_GOLDEN_RATIO = np.uint32(0x9E3779B9)
_STREAM_SHIFT = 16


def _mix(word: Array) -> Array:
    """MurmurHash3's finaliser: each bit of the input flips half of the output's."""
    word = (word ^ word >> 16) * np.uint32(0x85EBCA6B)
    word = (word ^ word >> 13) * np.uint32(0xC2B2AE35)
    return word ^ word >> 16


def words(keys: Array, count: int, start: Array = 0) -> Array:
    """The keys' random uint32 words number `start` to `start + count - 1`."""
    data = keys if keys.dtype == np.uint32 else jax.random.key_data(keys)
    counter = jax.lax.broadcasted_iota(np.uint32, (count,) + (1,) * (data.ndim - 1), 0)
    counter = (counter + jnp.asarray(start).astype(np.uint32)) * _GOLDEN_RATIO
    return _mix(_mix(counter ^ data[..., 0]) ^ data[..., 1])


def derive(key: Array, number: Array) -> Array:
    """Another key for each `number`. Draw nothing else from a key that is used for this."""
    return words(key, 2, 2 * jnp.asarray(number).astype(np.uint32))


def as_uniform(random_words: Array) -> Array:
    """Floats strictly between 0 and 1."""
    return ((random_words >> 9).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-23


def uniform(keys: Array, count: int, stream: Array = 0) -> Array:
    """Up to 65,536 numbers for each `stream`, or any count where there is only one stream."""
    return as_uniform(words(keys, count, stream << _STREAM_SHIFT))
