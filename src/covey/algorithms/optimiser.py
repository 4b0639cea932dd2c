"""Gradient steps, taken for each parameter set on its own."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from covey.config.settings import Settings
from covey.core.trajectories import Array
from covey.networks.parts import without_frozen

MOMENTUM = 0.9
# Muon leaves narrower matrices, such as most output layers, to Adam.
NARROWEST_MATRIX = 16
MATRIX_STEP = 0.8


def _flatten(stacked: Any) -> Array:
    """[set, parameter]. One long vector costs far fewer operations than many short ones."""
    return jnp.concatenate([x.reshape(len(x), -1) for x in jax.tree.leaves(stacked)], axis=1)


def _unflatten(flat: Array, like: Any) -> Any:
    leaves, structure = jax.tree.flatten(like)
    pieces = jnp.split(flat, np.cumsum([leaf[0].size for leaf in leaves])[:-1], axis=1)
    return jax.tree.unflatten(
        structure, map(jnp.reshape, pieces, map(jnp.shape, leaves), strict=True)
    )


def _transformation(settings: Settings) -> optax.GradientTransformation:
    if settings.optimizer == "rmsprop":
        return optax.scale_by_rms(decay=0.99, eps=1e-5, eps_in_sqrt=False)
    return optax.scale_by_adam(b1=MOMENTUM, eps=1e-8)


def orthogonalised(matrices: Array) -> Array:
    """[set, row, column], with singular values moved towards 1 by three Newton-Schulz steps."""
    # It keeps no momentum of its own, as Adam's serves both.
    muon = optax.contrib.scale_by_muon(ns_steps=3, beta=0.0, eps=1e-12, nesterov=False)
    return jax.vmap(lambda matrix: muon.update(matrix, muon.init(matrix))[0])(matrices)


def _muon(adam_direction: Array, momentum: Array) -> Array:
    """A wide matrix moves about equally along every direction of its momentum."""
    if momentum.ndim != 3 or min(momentum.shape[1:]) < NARROWEST_MATRIX:
        return adam_direction
    return MATRIX_STEP * max(momentum.shape[1:]) ** 0.5 * orthogonalised(momentum)


def initial_state(settings: Settings, stacked: Any) -> Any:
    if not jax.tree.leaves(stacked):
        return None
    start = jax.vmap(_transformation(settings).init)
    shapes = jax.eval_shape(lambda weights: start(_flatten(weights)), stacked)
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)


def descend(
    settings: Settings, stacked: Any, gradients: Any, state: Any, learning_rate: Array
) -> tuple[Any, Any, Array]:
    """The new parameters, the new optimiser state and the mean gradient norm before clipping."""
    if state is None:
        return stacked, None, jnp.float32(0)
    gradients = _flatten(without_frozen(gradients))
    norms = jnp.linalg.norm(gradients, axis=1)
    if settings.use_grad_clip:
        clip = optax.clip_by_global_norm(settings.grad_clip_norm)
        gradients, _ = jax.vmap(clip.update)(gradients, optax.EmptyState())
    gradients = gradients + settings.weight_decay * _flatten(without_frozen(stacked))
    directions, state = jax.vmap(_transformation(settings).update)(gradients, state)
    steps = _unflatten(directions, stacked)
    if settings.optimizer == "muon":
        nesterov = MOMENTUM * state.mu + (1 - MOMENTUM) * gradients
        steps = jax.tree.map(_muon, steps, _unflatten(nesterov, stacked))
    moved = jax.tree.map(lambda old, step: old - learning_rate * step, stacked, steps)
    return moved, state, norms.mean()
