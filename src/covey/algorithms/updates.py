"""What the built-in algorithms' updates have in common."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from covey.algorithms.settings import ActionValueSettings, MinibatchSettings, ValueLossSettings
from covey.algorithms.state import Metrics
from covey.core.trajectories import Array
from covey.maths.noise import words
from covey.maths.schedules import linear
from covey.maths.shards import Shards
from covey.policies.policy import Policy


def value_loss(settings: ValueLossSettings, errors: Array) -> Array:
    if settings.use_huber_loss:
        return optax.huber_loss(errors, delta=settings.huber_delta)
    return 0.5 * jnp.square(errors)


def with_epsilon(settings: ActionValueSettings, policy: Policy, steps: Array) -> Policy:
    epsilon = linear(settings.start_greedy, settings.end_greedy, steps, settings.decay_step_greedy)
    return replace(policy, epsilon=epsilon)


def synchronised(settings: ActionValueSettings, target: Any, online: Any, updates: Array) -> Any:
    """The target network after `updates` updates: a copy of `online` where one is due."""
    if target is None:
        return None
    return jax.lax.cond(updates % settings.sync_frequency == 0, lambda: online, lambda: target)


def over_minibatches[Carry](
    settings: MinibatchSettings,
    shards: Shards,
    update: Callable[[Carry, Array | None, Array], tuple[Carry, Metrics]],
    carry: Carry,
    key: Array,
) -> tuple[Carry, Metrics]:
    """Call `update(carry, environments, real)` for each minibatch of each epoch.

    Each block of `n_minibatch` neighbouring environments gives one to each minibatch, so the
    split is the same on any number of devices. `real` is false where the last block is short.
    """
    epochs, count = settings.n_epochs, settings.n_minibatch
    local = settings.parallels // shards.count
    if count == 1:
        if epochs == 1:
            return update(carry, None, np.ones(local, bool))
        carry, metrics = jax.lax.scan(
            lambda carry, _: update(carry, None, np.ones(local, bool)), carry, length=epochs
        )
    else:
        blocks = -(-settings.parallels // count)
        draws = words(key, blocks * epochs * count).reshape(blocks, epochs, count)
        order = jnp.argsort(shards.own(draws))
        chosen = order.reshape(len(order), -1).T + count * np.arange(len(order))
        carry, metrics = jax.lax.scan(
            lambda carry, envs: update(carry, jnp.minimum(envs, local - 1), envs < local),
            carry,
            chosen,
        )
    return carry, {name: values.mean(0) for name, values in metrics.items()}


def without_last_slot(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[:-1], tree)


def take(tree: Any, environments: Array | None, axis: int = 1) -> Any:
    """The given environments of each array; None takes them all."""
    if environments is None:
        return tree
    return jax.tree.map(lambda leaf: jnp.take(leaf, environments, axis, mode="clip"), tree)
