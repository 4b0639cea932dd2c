"""Ways of writing loops that XLA's CPU backend vectorises."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from covey.core.trajectories import Array

_LONGEST_UNROLLED_SUM = 10


def stored(build: Callable[[], Any], source: Array) -> Any:
    """The result of `build`, kept in memory, so that XLA cannot fuse it into what reads it.

    On a CPU an optimization barrier does not prevent that, but a branch does. This one is always
    taken: `source` is any traced array that has no negative entry.
    """

    def blank(part: Array) -> Array:
        return jnp.zeros_like(source, part.dtype, shape=part.shape)

    always = source.ravel()[0] >= 0
    return jax.lax.cond(always, build, lambda: jax.tree.map(blank, jax.eval_shape(build)))


def total(terms: tuple[Array, ...]) -> tuple[Array, ...]:
    """Sum several arrays of one shape over their first axis, in one loop that shares their work."""
    zeros = (jnp.float32(0),) * len(terms)
    return jax.lax.reduce(terms, zeros, lambda a, b: tuple(map(jnp.add, a, b, strict=True)), (0,))


def pad_to_groups(rows: Array) -> Array:
    """Add rows of zeros until `total_over_rows` can split them evenly."""
    return jnp.pad(rows, ((0, -len(rows) % _groups(rows)), (0, 0)))


def total_over_rows(terms: Callable[..., tuple[Array, ...]], *tables: Array) -> tuple[Array, ...]:
    """Sum what `terms` returns for each row of the padded [row, batch] `tables`.

    A sum is vectorised only if it is short enough to unroll, so a long one goes in two rounds.
    """
    grouped = (rows.reshape(-1, _groups(rows), 1, rows.shape[1]) for rows in tables)
    return total(total(terms(*grouped)))


def _groups(rows: Array) -> int:
    return math.ceil(len(rows) / _LONGEST_UNROLLED_SUM)
