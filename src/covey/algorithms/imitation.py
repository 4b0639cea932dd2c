"""Improve on a teacher without first getting worse.

The run keeps the weights that imitated the teacher. The actor waits while its critic learns, then
gathers pace, and is drawn towards those weights' choices by a penalty that fades.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from covey.algorithms.state import Clock, TrainState
from covey.config.settings import Settings
from covey.core.trajectories import Array, Trajectory
from covey.maths.distributions import Categorical, Distribution, Factored, Mixed
from covey.maths.schedules import linear
from covey.maths.shards import Shards
from covey.policies.policy import Weights

METRIC = "teacher_loss"
LAST_NOISE = 0.1
"""As a share of the noise that the imitation began with."""
LEAST_LOG_STD = -4.0
"""A deterministic actor may have no noise at all, and its distance must stay finite."""


def actor_pace(settings: Settings, steps: Array) -> Array:
    """A factor on the actor's learning rate: 0 during the wait, and 1 after as long again."""
    wait: Any = settings.critic_warmup_steps
    return jnp.clip((steps - wait + 1) / (wait + 1), 0, 1) if settings.actor_waits else 1.0


def narrowed(settings: Settings, weights: Weights, teacher: Weights, steps: Array) -> Weights:
    """With ever less noise in Box actions, since the best mean under noise is not the best action.

    Left to the gradient, noise falls too slowly at the small learning rate that an imitation needs.
    """
    if weights.log_std is None:
        return weights
    ceiling = teacher.log_std + linear(0.0, math.log(LAST_NOISE), steps, settings.schedule_steps)
    return replace(weights, log_std=jnp.minimum(weights.log_std, ceiling))


def divergence(teacher: Distribution, own: Distribution) -> Array:
    """[time, env, agent]: a Kullback-Leibler divergence, in the direction that has mild gradients.

    From the teacher's choices, a softmax is drawn back however far it has gone. From its own
    draws, a normal distribution may narrow at little cost.
    """
    if isinstance(own, Mixed):
        assert isinstance(teacher, Mixed)
        return divergence(teacher.discrete, own.discrete) + divergence(teacher.box, own.box)
    if isinstance(own, Factored):
        assert isinstance(teacher, Factored)
        return divergence(teacher.parts, own.parts).sum(-1)
    if isinstance(own, Categorical):
        assert isinstance(teacher, Categorical)
        return (teacher.probs * (teacher.log_probs - own.log_probs)).sum(0)
    assert not isinstance(teacher, Categorical | Factored | Mixed)
    theirs, ours = (jnp.maximum(each.log_std, LEAST_LOG_STD) for each in (teacher, own))
    squares = (jnp.square(own.mean - teacher.mean) + jnp.exp(2 * ours)) * jnp.exp(-2 * theirs)
    return (own.mask * (0.5 * (squares - 1) + theirs - ours)).sum(-1)


def penalised(
    settings: Settings,
    shards: Shards,
    train: TrainState,
    gradients: Any,
    batch: Callable[[], Trajectory],
    clock: Clock,
) -> tuple[Any, Array]:
    """The policy's gradients with that of the penalty for leaving the teacher, and the penalty."""
    left = linear(1.0, 0.0, clock.before, settings.teacher_decay_steps)
    weight = settings.teacher_coef * left**2  # the last of it matters most, so it lingers there

    def added() -> tuple[Any, Array]:
        assert train.teacher is not None
        data, policy = batch(), train.policy.for_play(greedy=True)
        theirs = replace(policy, weights=train.teacher).distribution(data)

        def total(weights: Any) -> Array:
            ours = replace(policy, weights=weights).distribution(data)
            return jnp.where(data.acted, divergence(theirs, ours), 0).sum()

        own = data.acted.sum(dtype="f4"), jax.value_and_grad(total)(policy.weights)
        count, totals = shards.sum(own)
        loss, more = jax.tree.map(lambda x: weight * x / jnp.maximum(count, 1), totals)
        sets = policy.spec.sharing.n_sets  # each has a mean of its own in the algorithms' losses
        return jax.tree.map(lambda x, y: x + sets * y, gradients, more), loss

    return jax.lax.cond(weight > 0, added, lambda: (gradients, jnp.float32(0)))
