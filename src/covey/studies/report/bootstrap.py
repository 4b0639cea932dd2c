"""Intervals over seeds, after Agarwal et al. (2021). Scores come as one array for each task."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

RESAMPLES = 2000
LEAST_SEEDS = 5
Scores = Sequence[np.ndarray]


class Estimate(NamedTuple):
    """A value and its 95% interval, which is NaN where one seed gives none."""

    value: float
    low: float
    high: float


def _estimate(value: float, resampled: np.ndarray, scores: Scores) -> Estimate:
    if min(map(len, scores)) < 2:
        return Estimate(float(value), math.nan, math.nan)
    return Estimate(float(value), *map(float, np.percentile(resampled, [2.5, 97.5])))


def _middle_half(values: np.ndarray) -> np.ndarray:
    cut = values.shape[-1] // 4
    return np.sort(values)[..., cut : values.shape[-1] - cut].mean(-1)


def interquartile_mean(scores: Scores) -> Estimate:
    """Of all runs together. The bootstrap resamples seeds within each task."""
    rng = np.random.default_rng(0)
    resampled = np.hstack([rng.choice(task, (RESAMPLES, len(task))) for task in scores])
    return _estimate(float(_middle_half(np.hstack(scores))), _middle_half(resampled), scores)


def improvement(first: Scores, second: Scores) -> Estimate:
    """The chance that a run of `first` beats one of `second` on a random task. Ties count half."""
    rng = np.random.default_rng(0)

    def shares(count: int) -> np.ndarray:
        return rng.multinomial(count, np.full(count, 1 / count), RESAMPLES) / count

    chance, resampled = 0.0, np.zeros(RESAMPLES)
    for ours, theirs in zip(first, second, strict=True):
        wins = (np.sign(ours[:, None] - theirs) + 1) / 2
        chance += wins.mean()
        resampled += ((shares(len(ours)) @ wins) * shares(len(theirs))).sum(1)
    return _estimate(chance / len(first), resampled / len(first), [*first, *second])


def differ(first: Scores, second: Scores, chance: Estimate) -> bool:
    """Whether both the interval and a rank test at 5% rule out an even chance.

    With few seeds the bootstrap's interval alone is too narrow.
    """
    sizes = [(len(ours), len(theirs)) for ours, theirs in zip(first, second, strict=True)]
    spread = math.sqrt(sum((n + m + 1) / (12 * n * m) for n, m in sizes)) / len(sizes)
    continuity = max(1 / (2 * n * m) for n, m in sizes) / len(sizes)
    clear = chance.low > 0.5 or chance.high < 0.5
    return clear and abs(chance.value - 0.5) - continuity > 1.96 * spread
