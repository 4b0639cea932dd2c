"""Intervals over seeds, after Agarwal et al. (2021). Scores come as one array for each task."""

import itertools
import math
from collections.abc import Callable, Sequence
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


class Band(NamedTuple):
    """A curve and its 95% interval at each point."""

    x: np.ndarray
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def _interval(resampled: np.ndarray, scores: Scores) -> tuple[float, float]:
    low, high = np.percentile(resampled, [2.5, 97.5])
    return (float(low), float(high)) if min(map(len, scores)) > 1 else (math.nan, math.nan)


def _redrawn(scores: Scores) -> np.ndarray:
    """[resample, run]: indices into all the runs, with seeds redrawn within each task."""
    rng = np.random.default_rng(0)
    starts = itertools.accumulate(map(len, scores), initial=0)
    return np.hstack(
        [
            start + rng.integers(len(task), size=(RESAMPLES, len(task)))
            for start, task in zip(starts, scores, strict=False)
        ]
    )


def _middle_half(values: np.ndarray) -> np.ndarray:
    cut = values.shape[-1] // 4
    return np.sort(values)[..., cut : values.shape[-1] - cut].mean(-1)


def _band(x: np.ndarray, curves: Scores, statistic: Callable[[np.ndarray], np.ndarray]) -> Band:
    """`curves` holds [seed, point] for each task, and `statistic` reduces the last axis."""
    redrawn, points = _redrawn(curves), np.vstack(curves).T
    low, high = np.transpose([_interval(statistic(runs[redrawn]), curves) for runs in points])
    return Band(x, statistic(points), low, high)


def interquartile_mean(scores: Scores) -> Estimate:
    """Of all runs together."""
    band = iqm_curve(np.zeros(1), [task[:, None] for task in scores])
    return Estimate(*(float(each[0]) for each in band[1:]))


def iqm_curve(x: np.ndarray, curves: Scores) -> Band:
    return _band(x, curves, _middle_half)


def profile(thresholds: np.ndarray, scores: Scores) -> Band:
    """The share of all runs that score above each threshold."""
    above = [task[:, None] > thresholds for task in scores]
    return _band(thresholds, above, lambda runs: runs.mean(-1))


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
    return Estimate(
        float(chance / len(first)), *_interval(resampled / len(first), [*first, *second])
    )


def differ(first: Scores, second: Scores, chance: Estimate) -> bool:
    """Whether both the interval and a rank test at 5% rule out an even chance.

    With few seeds the bootstrap's interval alone is too narrow.
    """
    sizes = [(len(ours), len(theirs)) for ours, theirs in zip(first, second, strict=True)]
    spread = math.sqrt(sum((n + m + 1) / (12 * n * m) for n, m in sizes)) / len(sizes)
    continuity = max(1 / (2 * n * m) for n, m in sizes) / len(sizes)
    clear = chance.low > 0.5 or chance.high < 0.5
    return clear and abs(chance.value - 0.5) - continuity > 1.96 * spread
