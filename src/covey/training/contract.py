"""Call an algorithm, and say plainly where a user's own breaks the protocol."""

import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from covey.algorithms import imitation
from covey.algorithms.protocol import Algorithm
from covey.algorithms.state import Clock, Metrics, TrainState
from covey.core.errors import SettingsError
from covey.core.trajectories import Array, Trajectory
from covey.networks.parts import blaming
from covey.policies.policy import Policy
from covey.storage.metrics import METRIC_NAME, RESERVED_NAMES
from covey.storage.names import named_arrays

METRIC_SLOTS = 48
MOST_METRICS = 32


def _refuse(algorithm: Algorithm, problem: str) -> SettingsError:
    return SettingsError(f"{type(algorithm).__qualname__}.{problem}")


def create(algorithm: Algorithm, train: TrainState, rng: np.random.Generator) -> TrainState:
    def as_array(leaf: Any) -> np.ndarray:
        array = np.asarray(leaf)
        if array.dtype.kind not in "biuf":
            raise _refuse(
                algorithm,
                f"create must return arrays alone, but holds a {type(leaf).__name__}; split an "
                "Equinox module with equinox.partition",
            )
        return array.astype({"f": np.float32, "i": np.int32}.get(array.dtype.kind, array.dtype))

    with blaming(type(algorithm)):
        return train._replace(state=jax.tree.map(as_array, algorithm.create(train, rng)))


def act(algorithm: Algorithm, policy: Policy, steps: Array) -> Policy:
    with blaming(type(algorithm)):
        return _like(algorithm, "act", policy, algorithm.act(policy, steps))


def _in_dtype(value: Any, dtype: Any) -> Array:
    """Plain numbers stay off the device, where converting them would compile something."""
    return value.astype(dtype) if isinstance(value, jax.Array) else np.asarray(value, dtype)


def _like[Tree](algorithm: Algorithm, method: str, given: Tree, returned: Any) -> Tree:
    """`returned` in the dtypes of `given`, whose structure and shapes it must have."""
    before, after = (
        {k: np.shape(x) for k, x in named_arrays(t).items()} for t in (given, returned)
    )
    for name in before | after:
        if before.get(name) != after.get(name):
            old, new = (side.get(name, "absent") for side in (before, after))
            raise _refuse(
                algorithm,
                f"{method} must keep each array's shape, but {name} went from {old} to {new}",
            )
    leaves = zip(jax.tree.leaves(returned), jax.tree.leaves(given), strict=True)
    arrays = [new if new is old else _in_dtype(new, old.dtype) for new, old in leaves]
    same: Tree = jax.tree.unflatten(jax.tree.structure(given), arrays)
    return same


def learn(
    algorithm: Algorithm, train: TrainState, rollout: Trajectory, clock: Clock
) -> tuple[TrainState, Metrics]:
    with blaming(type(algorithm)):
        result = algorithm.learn(train, rollout, clock)
    if not (type(result) is tuple and list(map(type, result)) == [TrainState, dict]):
        raise _refuse(algorithm, "learn must return the train state and a dict of metrics")
    after, metrics = _like(algorithm, "learn", train, result[0]), result[1]
    weights = (jax.tree.leaves(each.policy.weights) for each in (train, after))
    if all(old is new for old, new in zip(*weights, strict=True)):
        raise _refuse(
            algorithm,
            "learn returns the policy's weights untouched, so they would never be trained",
        )
    if algorithm.settings.extra_loss and "extra_loss" not in metrics:
        raise _refuse(
            algorithm,
            "learn must call self.improve and return its metrics, to apply extra_loss",
        )
    if train.teacher is not None and imitation.METRIC not in metrics:
        raise _refuse(
            algorithm,
            "learn must call self.improve and return its metrics, to start from a teacher: that "
            "is where the policy is kept near it",
        )
    for name, value in metrics.items():
        if np.shape(value):
            raise _refuse(
                algorithm,
                f"learn must give a scalar for the metric {name}, not the shape {np.shape(value)}",
            )
        if not re.fullmatch(METRIC_NAME, name) or name in RESERVED_NAMES:
            fault = "Covey logs itself" if name in RESERVED_NAMES else "is not a plain name"
            raise _refuse(algorithm, f"learn gives a metric named {name!r}, which {fault}")
    if len(metrics) > MOST_METRICS:
        raise _refuse(
            algorithm, f"learn gives {len(metrics)} metrics, and the most is {MOST_METRICS}"
        )
    if after.updates is train.updates:  # it keeps no count of its own
        after = after._replace(updates=train.updates + 1)
    return after, {name: jnp.asarray(value, jnp.float32) for name, value in metrics.items()}
