"""Action distributions. Each samples from noise that the caller draws, in bulk."""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.trajectories import Array

FEW_ACTIONS = 32
NEARLY_ONE, QUADRATURE_POINTS = 1 - 1e-6, 6
IMPOSSIBLE = -1e30  # finite, so that a probability of 0 times its logarithm is 0


def _choices(like: Array) -> np.ndarray:
    return np.arange(len(like), dtype=np.int32).reshape(-1, *[1] * (like.ndim - 1))


def pick(values: Array, actions: Array) -> Array:
    """`values[actions[...], ...]`, without a gather, which is slow on CPUs."""
    return jnp.where(_choices(values) == actions, values, 0).sum(0)


def best(values: Array) -> Array:
    """The first index of the largest value on the first axis."""
    last = len(values) - 1
    return jnp.where(values == values.max(0), _choices(values), last).min(0)


def legal_only(values: Array, mask: Array | None) -> Array:
    return values if mask is None else jnp.where(mask, values, IMPOSSIBLE)


class Categorical(NamedTuple):
    """The action axis comes first here, as CPUs vectorise badly over a short last axis."""

    log_probs: Array

    @classmethod
    def softmax(cls, logits: Array, mask: Array | None) -> Self:
        return cls(jax.nn.log_softmax(legal_only(logits, mask), axis=0))

    @classmethod
    def greedy(cls, values: Array, mask: Array | None) -> Self:
        return cls(jnp.where(_choices(values) == best(legal_only(values, mask)), 0.0, IMPOSSIBLE))

    def explore(self, epsilon: Array, mask: Array | None) -> "Categorical":
        """With chance `epsilon`, any legal action instead: epsilon-greedy, or bounded softmax."""
        even = 1 / len(self.log_probs) if mask is None else mask / jnp.maximum(mask.sum(0, "f4"), 1)
        probs = (1 - epsilon) * self.probs + epsilon * even
        possible = probs > 1e-30
        return Categorical(legal_only(jnp.log(jnp.where(possible, probs, 1)), possible))

    @property
    def probs(self) -> Array:
        return jnp.exp(self.log_probs)

    def sample(self, uniform: Array) -> Array:
        probs = self.probs
        if len(probs) > FEW_ACTIONS:
            starts = jnp.cumsum(probs, axis=0) - probs
        else:  # quadratic, but it fuses into one loop
            order = np.arange(len(probs))
            before = (order[:, None] < order).reshape(*order.shape * 2, *[1] * (probs.ndim - 1))
            starts = jnp.where(before, probs[:, None], 0).sum(0)
        # The last possible action whose stretch has begun, so rounding cannot pick any other.
        return jnp.where((starts <= uniform) & (probs > 0), _choices(probs), 0).max(0)

    def mode(self) -> Array:
        return best(self.log_probs)

    def log_prob(self, actions: Array) -> Array:
        return pick(self.log_probs, actions)

    def entropy(self) -> Array:
        return -(self.probs * self.log_probs).sum(0)


class Factored(NamedTuple):
    """Independent choices on the last axis: MultiDiscrete actions, or the bits of a message."""

    parts: Categorical

    def sample(self, uniform: Array) -> Array:
        return self.parts.sample(uniform)

    def mode(self) -> Array:
        return self.parts.mode()

    def log_prob(self, actions: Array) -> Array:
        return self.parts.log_prob(actions).sum(-1)

    def entropy(self) -> Array:
        return self.parts.entropy().sum(-1)


class Gaussian(NamedTuple):
    """Independent normals on the last axis. Dimensions outside `mask` are fixed at 0."""

    mean: Array
    log_std: Array
    mask: Array

    def sample(self, normal: Array) -> Array:
        return self.mask * (self.mean + jnp.exp(self.log_std) * normal)

    def mode(self) -> Array:
        return self.mask * self.mean

    def log_prob(self, actions: Array) -> Array:
        scores = (actions - self.mean) * jnp.exp(-self.log_std)
        each = -0.5 * jnp.square(scores) - self.log_std - 0.5 * math.log(2 * math.pi)
        return (self.mask * each).sum(-1)

    def entropy(self) -> Array:
        each = self.log_std + 0.5 * math.log(2 * math.pi * math.e)
        return jnp.broadcast_to(self.mask * each, self.mean.shape).sum(-1)


def _log_slope(values: Array) -> Array:
    """Of tanh, in a form that stays finite."""
    size = jnp.abs(values)
    return 2 * (math.log(2) - size - jnp.log(1 + jnp.exp(-2 * size)))


class Squashed(NamedTuple):
    """The tanh of independent normals, which lies between -1 and 1."""

    mean: Array
    log_std: Array
    mask: Array

    @classmethod
    def of(cls, mean: Array, spread: Array, mask: Array) -> Self:
        """Any `spread` gives a `log_std` from -5 to 1. Zeros give nearly even draws."""
        return cls(mean, 6 * jax.nn.sigmoid(spread + 1.5) - 5, mask)

    def sample(self, normal: Array) -> Array:
        return jnp.tanh(Gaussian(*self).sample(normal))

    def mode(self) -> Array:
        """The median, to be exact, which is what a greedy agent plays."""
        return jnp.tanh(Gaussian(*self).mode())

    def log_prob(self, actions: Array) -> Array:
        before = jnp.arctanh(jnp.clip(actions, -NEARLY_ONE, NEARLY_ONE))
        return Gaussian(*self).log_prob(before) - (self.mask * _log_slope(before)).sum(-1)

    def entropy(self) -> Array:
        """By Gauss-Hermite quadrature, which has none of a sample's noise."""
        points, weights = np.array(np.polynomial.hermite_e.hermegauss(QUADRATURE_POINTS), "f4")
        deviation, shares = jnp.exp(self.log_std), weights / weights.sum()
        pairs = zip(points, shares, strict=True)
        shrinking = sum(share * _log_slope(self.mean + deviation * at) for at, share in pairs)
        return Gaussian(*self).entropy() + (self.mask * shrinking).sum(-1)


class Mixed(NamedTuple):
    """Independent choices and normals. An action is floats: the choices, and then the rest."""

    discrete: Factored
    box: Gaussian

    def split(self, values: Array) -> tuple[Array, Array]:
        count = self.discrete.parts.log_probs.shape[-1]
        return values[..., :count], values[..., count:]

    def sample(self, normal: Array) -> Array:
        for_choices, for_box = self.split(normal)
        uniform = (1 + jax.lax.erf(for_choices / math.sqrt(2))) / 2
        parts = self.discrete.sample(uniform), self.box.sample(for_box)
        return jnp.concatenate(parts, -1, dtype=jnp.float32)

    def mode(self) -> Array:
        return jnp.concatenate([part.mode() for part in self], -1, dtype=jnp.float32)

    def log_prob(self, actions: Array) -> Array:
        chosen, numbers = self.split(actions)
        return self.discrete.log_prob(chosen.astype(jnp.int32)) + self.box.log_prob(numbers)

    def entropy(self) -> Array:
        return self.discrete.entropy() + self.box.entropy()


Distribution = Categorical | Factored | Gaussian | Squashed | Mixed
