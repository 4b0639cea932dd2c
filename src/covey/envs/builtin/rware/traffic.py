"""Which robots move when several want to. Arrays are [agent, environment]."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax

from covey.core.trajectories import Array
from covey.envs.builtin.grid import any_of, fold, indices


def who_moves(cells: Array, wanted: Array) -> Array:
    """Which robots reach the cell they want. One that stays wants its own.

    A ring of robots turns, but two cannot swap. Of the queues that lead to a free cell, only the
    longest advances. Whoever waits behind a robot that stays, stays too.
    """
    count = len(cells)
    follows = (wanted[:, None] == cells) & (wanted != cells)[:, None]  # [follower, leader]
    trying = (wanted != cells) & ~any_of(follows & follows.swapaxes(0, 1))
    follows &= trying[:, None]

    def lengthen(queue: Array) -> Array:
        return jnp.minimum(fold(lax.max, jnp.where(follows, queue[:, None] + 1, 0)), count)

    # In a ring the queue behind a robot grows to the cap, so the ring beats all who would join it.
    queue = _settle(lengthen, jnp.zeros_like(cells))

    # rware lists each robot's cell and then its wish, and a tie goes to the cell listed first.
    last_mention = 2 * (count - indices(count))
    mention = fold(lax.max, jnp.where(follows, last_mention[:, None] - 1, 0))
    claim = jnp.where(trying, queue * 4 * count + jnp.maximum(mention, last_mention), 0)
    beaten = any_of((wanted[:, None] == wanted) & (claim[:, None] > claim))

    def hold_up(moving: Array) -> Array:
        return moving & ~any_of(follows.swapaxes(0, 1) & ~moving[:, None])

    return _settle(hold_up, trying & ~beaten)


def _settle(update: Callable[[Array], Array], start: Array) -> Array:
    """Apply `update` until nothing changes, which takes as long as the longest queue."""
    return lax.while_loop(
        lambda pair: (pair[0] != pair[1]).any(),
        lambda pair: (pair[1], update(pair[1])),
        (start, update(start)),
    )[1]
