"""Take the units out of a network's inputs and out of rewards, unmoved by wild values."""

import math
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from covey.core.trajectories import Array

LARGEST_SCORE = 10.0
FLAG_SCORE = 3.0
"""About what a rare flag is scaled to. A feature that has never varied gets it when it does."""
WILD_SHARE = 0.02
OUTGROWN = 4.0
UNLIKE = 30.0
"""Agents that share parameters share a feature's scale too, unless theirs differ by this factor."""


class Scaling(NamedTuple):
    """Each feature's map from the task's units to a network's."""

    centre: Array
    scale: Array
    limit: Array

    @classmethod
    def unknown(cls, *shape: int) -> Self:
        """Before any data it gives zeros, so that not even the first rollout depends on units."""
        return cls(*(np.full(shape, value, np.float32) for value in (0, 1, 0)))

    def __call__(self, values: Array) -> Array:
        scores = (values.astype(jnp.float32) - self.centre) / self.scale
        return jnp.clip(scores, -self.limit, self.limit)

    @classmethod
    def fit(cls, rows: np.ndarray) -> Self:
        """To [row, feature] values, of which `WILD_SHARE` may be arbitrarily wrong."""
        values = np.sort(np.ascontiguousarray(rows.T, np.float32))
        median = values[:, len(rows) // 2]
        deviations = values - median[:, None]
        sizes = np.sort(np.abs(deviations))
        # Only values that differ from the median count, so a flag's reach is 1 however rare it is.
        spared = np.ceil(WILD_SHARE * np.maximum((sizes > 0).sum(1) - 1, 0)).astype(int)
        reach = sizes[np.arange(len(sizes)), -1 - spared]
        varied = reach > 0
        bound = 3 * reach[:, None]
        tamed = deviations.clip(-bound, bound) / np.where(varied, reach, 1)[:, None]
        # The floor keeps a rare flag from being magnified until it drowns out every other input.
        scale = reach * np.sqrt(tamed.var(1) + 0.1)
        rounding = np.maximum(1e-5 * np.abs(median), 1e-12)
        return cls(
            median + reach * tamed.mean(1),
            np.where(varied, scale, rounding),
            np.where(varied, LARGEST_SCORE, FLAG_SCORE).astype(np.float32),
        )

    @classmethod
    def fit_each(cls, rows: list[np.ndarray]) -> list[Scaling]:
        """For agents that share parameters, given the rows of each."""
        shared = cls.fit(np.concatenate(rows))

        def for_agent(own_rows: np.ndarray) -> Scaling:
            if len(rows) == 1 or not len(own_rows):
                return shared
            own = cls.fit(own_rows)
            unlike = np.abs(np.log(own.scale) - np.log(shared.scale)) > math.log(UNLIKE)
            return cls(*np.where(unlike & (own.limit == LARGEST_SCORE), own, shared))

        return list(map(for_agent, rows))

    def towards(self, fitted: Scaling) -> Scaling:
        """This, moved only until it is near `fitted`, so that sampling noise moves nothing."""
        slack = 0.2 * fitted.scale
        near = Scaling(
            np.clip(self.centre, fitted.centre - slack, fitted.centre + slack),
            np.clip(self.scale, fitted.scale - slack, fitted.scale + slack),
            fitted.limit,
        )
        # One that is far off was no estimate of the same thing, and is simply replaced.
        comparable = (self.limit == LARGEST_SCORE) & (fitted.limit == LARGEST_SCORE)
        close = (np.abs(self.centre - near.centre) < slack) & (
            np.abs(self.scale - near.scale) < slack
        )
        return Scaling(*np.where(comparable & close, near, fitted))

    def unless_outgrown(self, fitted: Scaling) -> Scaling:
        """This, except for features that have begun to vary, or have left its range."""
        moved = np.maximum(np.abs(fitted.centre - self.centre), fitted.scale)
        holds = (self.limit >= fitted.limit) & (moved < OUTGROWN * self.scale)
        return Scaling(*np.where(holds, self, fitted))


class RewardScale(NamedTuple):
    """The size of the rewards that matter, as a running mean of its logarithm over rollouts.

    A rollout's size is sum(r^2) / sum(|r|): about the mean size of dense rewards, and the size
    of a sparse one however rare it is.
    """

    rollouts: Array
    log_size: Array
    unit: Array
    """What rewards are divided by. It moves only to stay within a factor of 2 of the size."""

    @classmethod
    def unknown(cls, *shape: int) -> Self:
        return cls(*(np.full(shape, value, np.float32) for value in (0, 0, 1)))

    @staticmethod
    def sums(rewards: Array) -> tuple[Array, Array]:
        """What `absorb` takes, from [time, env, agent or 1] rewards."""
        sizes = jnp.minimum(jnp.abs(rewards), 1e15)  # its square must stay finite
        return sizes.sum((0, 1)), jnp.square(sizes).sum((0, 1))

    def absorb(self, sizes: Array, squares: Array) -> RewardScale:
        paid, first = squares > 0, self.rollouts == 0
        rollouts = self.rollouts + paid
        change = jnp.log(jnp.where(paid, squares / sizes, 1)) - self.log_size
        # One wild reward raises it little, and is soon forgotten even if it came first.
        step = jnp.maximum(2 / (rollouts + 1), 0.02) * jnp.minimum(change, 2)
        log_size = self.log_size + paid * jnp.where(first, change, step)
        size = jnp.exp(log_size)
        unit = jnp.where(first, size, jnp.clip(self.unit, size / 2, size * 2))
        return RewardScale(rollouts, log_size, unit)
