"""Confidence intervals. This module needs no JAX."""

import math

import numpy as np


def mean_band(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean over the first axis, and the ends of Student's 95% interval for it."""
    from scipy.special import stdtrit

    mean, count = values.mean(0), len(values)
    if count < 2:
        return mean, mean * np.nan, mean * np.nan
    half = stdtrit(count - 1, 0.975) * values.std(0, ddof=1) / math.sqrt(count)
    return mean, mean - half, mean + half
