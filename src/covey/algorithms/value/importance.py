"""Importance weights for replay (Foerster et al. 2017)."""

import math

import jax.numpy as jnp
import numpy as np

from covey.core.trajectories import Array

SMALLEST_RATIO, LARGEST_RATIO = 0.01, 2.0
MEAN_DECAY = 0.99


def teammates_log_ratio(log_probs_now: Array, log_probs_then: Array) -> Array:
    """[..., agent]: log(p_now / p_old) of what each agent's teammates did."""
    teammates = ~np.eye(log_probs_now.shape[-1], dtype=bool)
    return jnp.where(teammates, (log_probs_now - log_probs_then)[..., None, :], 0).sum(-1)


def tempered_weights(log_ratio: Array) -> tuple[Array, Array]:
    """The ratio, clipped and then raised to 1 / (agents - 1), and where it was clipped."""
    held = jnp.clip(log_ratio, math.log(SMALLEST_RATIO), math.log(LARGEST_RATIO))
    return jnp.exp(held / max(log_ratio.shape[-1] - 1, 1)), held != log_ratio


def running_mean(previous: Array, batch_mean: Array, updates: Array) -> Array:
    """A plain mean over the first updates, and an exponential one from then on."""
    return previous + jnp.maximum(1 / (updates + 1), 1 - MEAN_DECAY) * (batch_mean - previous)
