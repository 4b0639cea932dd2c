"""Masked and running statistics over [time, environment, agent, ...] arrays."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from covey.core.trajectories import Array


class Sums(NamedTuple):
    """What moments are made of. Sums add up over devices and over agents; moments do not."""

    count: Array
    total: Array
    squares: Array

    @classmethod
    def of(cls, values: Array, mask: Array) -> Self:
        """Sum `values` over time and environments, where `mask` allows."""
        mask = mask.reshape(mask.shape + (1,) * (values.ndim - mask.ndim))
        kept = jnp.where(mask, values, 0.0)
        count = jnp.broadcast_to(mask.sum((0, 1), dtype=jnp.float32), kept.shape[2:])
        return cls(count, kept.sum((0, 1)), jnp.square(kept).sum((0, 1)))

    @property
    def mean(self) -> Array:
        return self.total / jnp.maximum(self.count, 1)

    @property
    def variance(self) -> Array:
        return jnp.maximum(self.squares / jnp.maximum(self.count, 1) - jnp.square(self.mean), 0)

    def standardise(self, values: Array, centre: bool = True) -> Array:
        """Without `centre`, the values keep their signs, and get a root mean square of 1."""
        if not centre:
            return values / jnp.sqrt(self.squares / jnp.maximum(self.count, 1) + 1e-16)
        # The relative floor covers the rounding error of a variance made from float32 sums.
        floor = 1e-16 + 1e-6 * jnp.square(self.mean)
        return (values - self.mean) / jnp.sqrt(jnp.maximum(self.variance, floor))


def mean_weights(mask: Array, count: Array) -> Array:
    """Weights that turn a sum into a mean over the `count` entries that `mask` allows."""
    return mask / jnp.maximum(count, 1)


class Moments(NamedTuple):
    """The mean and variance of everything seen so far."""

    count: Array
    mean: Array
    variance: Array

    @classmethod
    def empty(cls, *shape: int) -> Self:
        return cls(*(np.full(shape, value, np.float32) for value in (0, 0, 1)))

    def absorb(self, deviations: Sums) -> Moments:
        """`deviations` sums values minus this mean, which keeps float32 accurate."""
        count = self.count + deviations.count
        share = deviations.count / jnp.maximum(count, 1)
        shift = deviations.mean
        spread = deviations.variance + (1 - share) * jnp.square(shift)
        return Moments(
            count, self.mean + share * shift, self.variance + share * (spread - self.variance)
        )

    @property
    def scale(self) -> Array:
        return jnp.sqrt(self.variance + 1e-6)

    def standardise(self, values: Array) -> Array:
        return (values - self.mean) / self.scale

    def restore(self, standardised: Array) -> Array:
        return standardised * self.scale + self.mean
