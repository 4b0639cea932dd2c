"""Cheap random numbers. On a CPU, `jax.random.uniform` costs more than a small battle's step."""

import jax
import jax.numpy as jnp
import numpy as np

from covey.types import Array

_GOLDEN_RATIO = np.uint32(0x9E3779B9)


def uniform(keys: Array, count: int) -> Array:
    """[count, key] numbers in [0, 1): a hash of each key and a counter."""
    first, second = jax.random.key_data(keys).T[:2]
    counter = np.arange(count, dtype=np.uint32)[:, None] * _GOLDEN_RATIO
    words = _mix(_mix(_mix(second) + counter) ^ first)
    return (words >> 9).astype(jnp.int32).astype(jnp.float32) / 2**23


def _mix(word: Array) -> Array:
    """MurmurHash3's finaliser: each bit of the input flips half of the output's."""
    word = (word ^ (word >> 16)) * np.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * np.uint32(0xC2B2AE35)
    return word ^ (word >> 16)
