"""Intrinsic rewards and extra losses, which can be added to any algorithm."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from covey.algorithms import optimiser
from covey.algorithms.state import Clock, Metrics, TrainState
from covey.config.plugins import own_parts
from covey.config.settings import Settings
from covey.core.spec import TeamSpec
from covey.core.trajectories import Array, Trajectory
from covey.maths.distributions import Distribution
from covey.maths.shards import Shards
from covey.networks.parts import Part, PartWeights, example_rows, require_shape, require_trained
from covey.policies.policy import Policy


class Transitions(NamedTuple):
    """The steps of a rollout or a batch, as [time, env, agent, ...] arrays."""

    observations: Array
    """[time, env, agent, team.vector_size], scaled as the policy reads them."""
    actions: Array
    """Whole numbers from 0, or for a Box, numbers for which -1 and 1 are its bounds."""
    next_observations: Array
    acted: Array
    """[time, env, agent]: false for dead agents and between episodes. Covey ignores those steps."""

    @classmethod
    def of(cls, policy: Policy, rollout: Trajectory) -> Transitions:
        seen = policy.observed(rollout.timesteps)
        return cls(seen[:-1], rollout.actions, seen[1:], rollout.acted)


class IntrinsicReward(Part):
    """A reward that learning adds to the task's. Returns and evaluations leave it out."""

    role = "intrinsic_reward"

    @abstractmethod
    def __init__(self, team: TeamSpec, settings: Any, key: Array) -> None:
        """Create any weights from the JAX `key`. `settings` holds all the run's."""

    @abstractmethod
    def __call__(self, steps: Transitions, settings: Any) -> Array:
        """Each step's reward, [time, env, agent]. With `use_rewnorm`, 1 is a typical reward."""

    def loss(self, steps: Transitions, settings: Any) -> Array:
        """[time, env, agent]. After each rollout its weights take a step down the mean of this."""
        return jnp.zeros(steps.acted.shape)


class Loss(Part):
    """A term that is added to the policy's loss in each update. Its own weights learn too."""

    role = "extra_loss"

    def __init__(self, team: TeamSpec, settings: Any, key: Array) -> None:
        """Create any weights from the JAX `key`. `settings` holds all the run's."""

    @abstractmethod
    def __call__(self, choices: Distribution, steps: Transitions, settings: Any) -> Array:
        """Each step's loss, [time, env, agent], given the policy's present distribution there."""


class Extra(NamedTuple):
    weights: PartWeights
    """Stacked, as one parameter set."""
    optimiser: Any


def _single(stacked: PartWeights) -> Any:
    return jax.tree.map(lambda leaf: leaf[0], stacked).module


def _choices(policy: Policy, batch: Trajectory) -> Distribution:
    """Without epsilon, so that a Q policy's is the softmax of its values, which has a gradient."""
    return policy.for_play(greedy=True).distribution(batch)


def _example(policy: Policy) -> tuple[Distribution, Transitions]:
    spec, slots = policy.spec, (4, 3, policy.spec.team.n_agents)
    timesteps = spec.blank_timestep(spec.blank_observation(slots[0] + 1, slots[1]))
    messages = np.zeros((*slots, spec.message_bits), np.int32) if spec.message_bits else None
    actions = np.abs(spec.no_actions(*slots)) * (np.arange(slots[0]) % 2 == 0).reshape(
        -1, *[1] * (2 + len(spec.action_shape))
    )
    actions = example_rows(*actions.shape) if spec.continuous else actions
    memory = policy.weights.network.empty_memory(slots[1])
    rollout = Trajectory(timesteps, actions, messages, None, None, memory)
    seen = example_rows(slots[0] + 1, *slots[1:], spec.team.vector_size)
    steps = Transitions(seen[:-1], actions, seen[1:], np.ones(slots, bool))
    return jax.jit(_choices)(policy, rollout), jax.tree.map(jnp.asarray, steps)


def create(settings: Settings, policy: Policy, rng: np.random.Generator) -> dict[str, Extra]:
    """The run's extras, once they are seen to have the right shapes and to learn."""

    def checked(kind: Any) -> Extra:
        weights = PartWeights.create(kind, rng, policy.spec.team, settings)
        choices, steps = _example(policy)
        calls: list[Callable[[Any], Array]] = [lambda part: part(choices, steps, settings)]
        if issubclass(kind, IntrinsicReward):
            calls = [lambda part: part(steps, settings), lambda part: part.loss(steps, settings)]
        for call in calls:
            meaning = "a [time, env, agent] array"
            require_shape(kind, partial(call, weights.module), steps.acted.shape, meaning)
        require_trained(weights, lambda each: calls[-1](each.module))
        stacked = jax.tree.map(lambda leaf: leaf[None], weights)
        return Extra(stacked, optimiser.initial_state(settings, stacked))

    named = {role: getattr(settings, role) for role in (IntrinsicReward.role, Loss.role)}
    return {role: checked(kind) for role, kind in own_parts(named).items()}


def _total(values: Array, acted: Array) -> Array:
    return jnp.where(acted, values, 0).sum()


def _descended(settings: Settings, extra: Extra, gradients: Any, clock: Clock) -> Extra:
    rate = settings.learning_rate * settings.learning_rate_factor(clock.before)
    return Extra(*optimiser.descend(settings, extra.weights, gradients, extra.optimiser, rate)[:2])


def add_bonuses(
    settings: Settings, shards: Shards, train: TrainState, rollout: Trajectory, clock: Clock
) -> tuple[TrainState, Trajectory, Metrics]:
    """Give the rollout its intrinsic rewards, and then train their source on it."""
    if (extra := train.extras.get(IntrinsicReward.role)) is None:
        return train, rollout, {}
    steps, acted = Transitions.of(train.policy, rollout), rollout.acted
    bonuses = jnp.where(acted, _single(extra.weights)(steps, settings), 0)
    loss = jax.value_and_grad(lambda weights: _total(_single(weights).loss(steps, settings), acted))
    count, *totals = shards.sum((acted.sum(dtype="f4"), bonuses.sum(), *loss(extra.weights)))
    mean, mean_loss, gradients = jax.tree.map(lambda x: x / jnp.maximum(count, 1), totals)
    if not settings.individual_rewards:
        bonuses = bonuses.sum(-1, keepdims=True) / jnp.maximum(acted.sum(-1, keepdims=True), 1)
    trained = {IntrinsicReward.role: _descended(settings, extra, gradients, clock)}
    return (
        train._replace(extras=train.extras | trained),
        rollout._replace(bonuses=bonuses.astype(jnp.float32)),
        {"intrinsic_reward": mean, "intrinsic_loss": mean_loss},
    )


def add_losses(
    settings: Settings,
    shards: Shards,
    train: TrainState,
    gradients: Any,
    batch: Callable[[], Trajectory],
    clock: Clock,
) -> tuple[TrainState, Any, Metrics]:
    """Add the extra loss's gradient to the policy's, and move the loss's own weights."""
    if (extra := train.extras.get(Loss.role)) is None:
        return train, gradients, {}
    data = batch()
    steps = Transitions.of(train.policy, data)

    def total(weights: Any, own: PartWeights) -> Array:
        choices = _choices(replace(train.policy, weights=weights), data)
        return _total(_single(own)(choices, steps, settings), steps.acted)

    totals = jax.value_and_grad(total, (0, 1))(train.policy.weights, extra.weights)
    count, totals = shards.sum((steps.acted.sum(dtype="f4"), totals))
    mean, (to_policy, to_own) = jax.tree.map(lambda x: x / jnp.maximum(count, 1), totals)
    sets = train.policy.spec.sharing.n_sets  # each has a mean of its own in the algorithms' losses
    trained = {Loss.role: _descended(settings, extra, to_own, clock)}
    return (
        train._replace(extras=train.extras | trained),
        jax.tree.map(lambda own, more: own + sets * more, gradients, to_policy),
        {"extra_loss": mean},
    )
