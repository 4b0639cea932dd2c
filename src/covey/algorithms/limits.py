"""Limits on the means of `info` keys, by a Lagrange multiplier for each.

A step's cost is the change in the key's value, so an episode's costs add up to its last value, less
a constant. Algorithms learn from the rewards less each cost times its multiplier. The multiplier's
logarithm follows a proportional-integral rule, as the integral alone makes the policy swing about
the limit (Stooke et al. 2020). Only ratios enter that rule, so it has no units.
"""

import math
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from covey.core.trajectories import Array, Trajectory
from covey.maths.shards import Shards

LEAST, FIRST, MOST = map(math.log, (2e-3, 0.03, 30.0))
"""Multipliers, relative to the one at which the costs would be as large as the rewards."""
INTEGRAL_GAIN = 40.0
"""How far the logarithm would move in a whole run in which every episode broke the limit."""
LEAST_STEP, LARGEST_STEP = 0.002, 0.4
PROPORTIONAL_GAIN = 2.0
MARGIN = 0.2
"""Training aims this share of an episode's mean distance from the limit below it. That is about two
standard errors of a usual evaluation, which would otherwise find the limit broken half the time."""
FAR, LEAST_GAIN = 0.7, 0.15
EXCESS_EPISODES, DISTANCE_EPISODES = 64, 128
"""About how many episodes the two running means remember."""


class Multipliers(NamedTuple):
    """Each array has one number a limit."""

    integral: Array
    excess: Array
    """The running mean of an episode's last value less the limit."""
    distance: Array
    """The running mean of the size of that."""
    episodes: Array
    side: Array
    """1 or -1: whether the policy was last far over the limit, or far within it."""
    swings: Array
    """How often that has changed."""
    origin: Array
    """What a value counts as until its episode reports one: the mean of the run's first reports."""
    reports: Array
    reward_sizes: Array
    cost_sizes: Array

    @classmethod
    def first(cls, count: int) -> Self:
        return cls(np.full(count, FIRST, np.float32), *np.zeros((9, count), np.float32))

    @property
    def error(self) -> Array:
        """From about -1, where no recent episode was over the limit, to 1, where all were."""
        return ((self.excess + MARGIN * self.distance) / _or_one(self.distance)).clip(-1, 1)

    @property
    def gain(self) -> Array:
        """A learner that answers late overshoots, so each swing makes the rule gentler."""
        return (2 / (1 + self.swings)).clip(LEAST_GAIN, 1)

    @property
    def values(self) -> Array:
        """In units of reward for each unit of the key. It takes NumPy arrays too."""
        relative = math.e ** (self.integral + PROPORTIONAL_GAIN * self.gain * self.error)
        return relative * self.reward_sizes * (self.cost_sizes > 0) / _or_one(self.cost_sizes)

    def with_costs(
        self, rollout: Trajectory, reported: Array, shards: Shards
    ) -> tuple[Multipliers, Trajectory]:
        """`reported` is [time + 1, env, limit]: the episode's latest value so far, or NaN."""
        played, known = rollout.played[..., :1], jnp.isfinite(reported)
        is_first = played & known[1:] & ~known[:-1]
        count, total = shards.sum((_total(1.0, is_first), _total(reported[1:], is_first)))
        origin = jnp.where(self.reports > 0, self.origin, total / jnp.maximum(count, 1))
        costs = jnp.where(played, jnp.diff(jnp.where(known, reported, origin), axis=0), 0)
        paid = jnp.abs(rollout.rewards).mean(-1, keepdims=True)
        sizes = shards.sum((_total(paid, played), _total(jnp.abs(costs), played)))
        return self._replace(
            origin=origin,
            reports=self.reports + count,
            reward_sizes=self.reward_sizes + sizes[0],
            cost_sizes=self.cost_sizes + sizes[1],
        ), rollout._replace(costs=costs)

    def adjusted(self, excess: Array, finished: Array, progress: Array, shards: Shards) -> Self:
        """After the episodes that `finished` flags in [time, env], which ended `excess` over.

        `progress` is the share of the run that has been played.
        """
        counted = finished[..., None] & jnp.isfinite(excess)
        count, total, sizes = shards.sum([_total(x, counted) for x in (1.0, excess, abs(excess))])
        episodes = self.episodes + count

        def running(mean: Array, added: Array, memory: int) -> Array:
            before = jnp.minimum(self.episodes, memory)
            return (before * mean + added) / jnp.maximum(before + count, 1)

        distance = running(self.distance, sizes, DISTANCE_EPISODES)
        # Each episode has the same say, however long it was, so the fixed point is the mean.
        share = progress * count / jnp.maximum(episodes, 1)
        step = jnp.clip(INTEGRAL_GAIN * share, LEAST_STEP, LARGEST_STEP)
        error = (total + MARGIN * count * distance) / _or_one(count * distance)
        new = self._replace(
            integral=jnp.clip(self.integral + self.gain * step * error, LEAST, MOST),
            excess=running(self.excess, total, EXCESS_EPISODES),
            distance=distance,
            episodes=episodes,
        )
        side = jnp.where(abs(new.error) > FAR, jnp.sign(new.error), self.side)
        return new._replace(side=side, swings=self.swings + (side * self.side < 0))


def _or_one(divisor: Array) -> Array:
    return divisor + (divisor == 0)


def _total(values: Array, mask: Array) -> Array:
    return jnp.where(mask, values, 0).sum((0, 1), dtype=jnp.float32)


def charged(multipliers: Multipliers | None, rollout: Trajectory, times: int = 1) -> Trajectory:
    """With its costs taken off its rewards. -1 `times` puts them back."""
    if multipliers is None:
        return rollout
    charges = (rollout.costs * multipliers.values).sum(-1, keepdims=True)
    return rollout._replace(rewards=rollout.rewards - times * charges)
