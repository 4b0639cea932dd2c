"""Build a user's encoder, memory or head, check it, and run it over rows of agents."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.spec import TeamSpec
from covey.core.trajectories import Array
from covey.maths.scaling import Scaling
from covey.networks.architecture import OwnPart
from covey.networks.parts import PartWeights, example_rows, require_shape, require_trained

TRIAL_ROWS = 16
Maker = Callable[[], PartWeights]


def _maker(
    part: OwnPart, rng: np.random.Generator, sizes: tuple, shapes: tuple, width: int | None
) -> Maker:
    """What makes a parameter set, once one is seen to work on `shapes`."""
    kind, settings = part.load()
    trial = PartWeights.create(kind, np.random.default_rng(0), *sizes, settings)
    rows = [None if shape is None else example_rows(TRIAL_ROWS, *shape) for shape in shapes]
    one_row = jax.tree.map(lambda x: jnp.asarray(x[0]), rows)
    meaning = f"a vector of {width} numbers" if width else "a vector"
    require_shape(kind, lambda: trial.module(*one_row), (width,), meaning)
    require_trained(trial, lambda weights: jax.vmap(weights.module)(*rows))

    def make() -> PartWeights:
        # The trial's structure serves all, as functions made in a constructor never compare equal.
        arrays = jax.tree.leaves(PartWeights.create(kind, rng, *sizes, settings))
        made: PartWeights = jax.tree.unflatten(jax.tree.structure(trial), arrays)
        return made

    return make


def encoder(part: OwnPart, rng: np.random.Generator, team: TeamSpec) -> Maker:
    return _maker(part, rng, (team,), ((team.vector_size,), team.image_shape), None)


def memory(part: OwnPart, rng: np.random.Generator, inputs: int, size: int) -> Maker:
    return _maker(part, rng, (inputs, size), ((inputs,), (size,)), size)


def head(part: OwnPart, rng: np.random.Generator, inputs: int, outputs: int) -> Maker:
    return _maker(part, rng, (inputs, outputs), ((inputs,),), outputs)


def encode(weights: PartWeights, vector: Array, image: Array, scaling: Scaling | None) -> Array:
    """[time, env, agent, feature], from arrays with those three leading axes."""
    if scaling is not None:
        image = jax.tree.map(lambda leaf: leaf[..., None, None, :], scaling)(image)
    rows: Any = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 3), (vector, image))
    return jax.vmap(weights.module)(*rows).reshape(*vector.shape[:3], -1)


def remember(weights: PartWeights, features: Array, start: Array, keep: Array) -> Array:
    """The memory [time, row, size] after each step. `keep` is 0 where it is then cleared."""
    cell = jax.vmap(weights.module)
    if len(features) == 1:  # a single step has no loop, so that it exports
        return cell(features[0], start)[None]

    def step(before: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        after = cell(now[0], before)
        return after * now[1], after

    return jax.lax.scan(step, start, (features, keep))[1]
