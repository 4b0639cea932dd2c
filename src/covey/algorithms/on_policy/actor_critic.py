"""On-policy actor-critic: a policy, a critic, and an objective."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from covey.algorithms import optimiser, updates
from covey.algorithms.on_policy.critics import Critic, Estimate
from covey.algorithms.on_policy.estimates import (
    CriticNetworks,
    create_networks,
    critic_inputs,
    rescaled,
    value_taken,
)
from covey.algorithms.protocol import Algorithm
from covey.algorithms.state import Clock, Metrics, TrainState
from covey.algorithms.updates import take, without_last_slot
from covey.core.errors import SettingsError
from covey.core.trajectories import Array, TimeStep, Trajectory
from covey.maths.distributions import Categorical
from covey.maths.noise import derive
from covey.maths.statistics import Moments, Sums, mean_weights
from covey.networks.inputs import Inputs
from covey.networks.parts import require_shape
from covey.policies.policy import Policy

OVERSHOOT_WEIGHT = 0.1
ROLLOUTS_REMEMBERED = 30
LARGEST_LOG_RATIO = math.log(10)


class Batch(NamedTuple):
    """What the losses read, as [time, env, ...] arrays. Tuples have one item an estimator."""

    timesteps: TimeStep
    history: Inputs
    actions: Array
    messages: Array | None
    log_probs: Array
    advantages: Array
    actor_weights: Array
    critic_inputs: tuple[Inputs, ...]
    old_values: tuple[Array, ...]
    targets: tuple[Array, ...]
    critic_weights: Array


class ActorCriticState(NamedTuple):
    critic: CriticNetworks
    """One network for each estimator."""
    target: CriticNetworks | None
    optimisers: tuple[Any, Any]
    """Of the actor and of the critic."""
    return_moments: Moments | None


class ActorCritic(Algorithm):
    critic: ClassVar[Critic]

    @property
    def trace_decay(self) -> Array:
        """Lambda of the critic's returns."""
        return self.settings.gae_lambda

    @property
    def lags(self) -> bool:
        """Whether the critic bootstraps from a target network."""
        return False

    @property
    def _state_alone(self) -> bool:
        return self.reads_state and self.settings.critic_input == "state"

    def choices(
        self, train: TrainState, rollout: Trajectory, key: Array
    ) -> tuple[Categorical | None, Array | None]:
        """For critics that value actions: the policy's distribution and action in every slot."""
        return None, None

    def objective(self, log_probs: Array, log_ratio: Array, advantages: Array) -> Metrics:
        """Each step's `actor_loss`, and any other values whose means are to be logged."""
        loss = -log_probs * advantages
        if self.settings.applies("use_importance_weights") and self.settings.use_importance_weights:
            # After the first update, the actions were drawn by another policy than this one.
            loss *= jnp.exp(jnp.minimum(jax.lax.stop_gradient(log_ratio), LARGEST_LOG_RATIO))
        return {"actor_loss": loss}

    def create(self, train: TrainState, rng: np.random.Generator) -> ActorCriticState:
        settings, values_actions = self.settings, self.exploration == "bounded_softmax"
        if any(each.kind != "v" for each in self.critic.estimators) and not values_actions:
            raise SettingsError(
                f"{settings.algo}'s critic values actions, so register it like iac_q, "
                "central_qv or coma"
            )
        layers = settings.critic_hidden_size
        critic = create_networks(self.critic, self._state_alone, values_actions, layers, train, rng)
        slots, rule = (2, 3, self.spec.team.n_agents), self.critic.advantage

        def advantages() -> Array:
            return rule(*[Estimate(*jnp.zeros((3, *slots)))] * len(critic))

        require_shape(rule, advantages, slots, "a [time, env, agent] array")
        return ActorCriticState(
            critic,
            critic if self.lags else None,
            (self.create_optimiser(train), optimiser.initial_state(settings, critic)),
            Moments.empty(self.spec.team.n_agents) if settings.use_value_norm else None,
        )

    def per_env_shapes(self, train: TrainState, rollout: Trajectory) -> Any:
        """The critic's memory."""
        return tuple(network.empty_memory(len(rollout.memory)) for network in train.state.critic)

    def estimate(
        self, train: TrainState, rollout: Trajectory, key: Array
    ) -> tuple[tuple[Estimate, ...], tuple[Inputs, ...], tuple[Array, ...]]:
        """Each estimator's estimates, its inputs, and its memory for the next rollout."""
        (networks, target, _, moments), timesteps = train.state, rollout.timesteps
        choices, actions = self.choices(train, rollout, key)

        def restore(values: Array) -> Array:
            return values if moments is None else moments.restore(values)

        all_inputs = critic_inputs(self.critic, self._state_alone, train, timesteps, actions)
        if choices is not None:
            probs = jnp.moveaxis(choices.probs, 0, -1)
            all_inputs = tuple(replace(inputs, probs=probs) for inputs in all_inputs)
        estimates, next_memories = [], []
        for index, estimator in enumerate(self.critic.estimators):
            arguments = (all_inputs[index], train.per_env[index], timesteps.ended)
            outputs, left = networks[index](*arguments)
            lagged = outputs if target is None else target[index](*arguments)[0]
            value = expected = value_taken(estimator, outputs, actions)
            if estimator.kind == "q":
                expected = (probs * outputs).sum(-1)
            bootstrap = restore(value_taken(estimator, lagged, actions))
            returns = self.returns(train, rollout, bootstrap, self.trace_decay)
            estimates.append(Estimate(restore(value[:-1]), restore(expected[:-1]), returns))
            next_memories.append(left[-2])
        return (
            tuple(estimates),
            without_last_slot(all_inputs),
            tuple(next_memories),
        )

    def prepare(
        self,
        train: TrainState,
        rollout: Trajectory,
        estimates: tuple[Estimate, ...],
        inputs: tuple[Inputs, ...],
    ) -> tuple[TrainState, Batch, Array]:
        """The new scale of returns, the batch for the losses, and the explained variance."""
        played, acted, first = rollout.played, rollout.acted, estimates[0]
        old_scale, unit = train.state.return_moments, train.reward_unit
        advantages = self.critic.advantage(*jax.tree.map(lambda x: x * unit, estimates)) / unit
        deviations = first.returns - (0 if old_scale is None else old_scale.mean)
        if old_scale is not None and train.reward_scaling is not None:
            # The scale is slow to forget, so one wild reward must not stretch it.
            reach = jnp.where(old_scale.count > 0, 10 * jnp.maximum(old_scale.scale, 1), jnp.inf)
            deviations = jnp.clip(deviations, -reach, reach)
        sums = (
            Sums.of(advantages, acted),
            Sums.of(deviations, played),
            Sums.of(first.returns - first.value, played),
        )
        of_advantages, of_returns, of_errors = self.spec.sharing.pool(self.shards.sum(sums))
        if self.settings.use_advnorm:
            advantages = of_advantages.standardise(advantages, self.critic.centre)
        advantages -= self.settings.optimism * jnp.minimum(advantages, 0)
        state, scale = train.state, old_scale and old_scale.absorb(of_returns)
        if old_scale is not None and self.settings.use_popart:
            # Returns move as the policy improves and the discount grows.
            most = ROLLOUTS_REMEMBERED * jnp.maximum(of_returns.count, 1)
            scale = old_scale._replace(count=jnp.minimum(old_scale.count, most)).absorb(of_returns)
            critic, target = (n and rescaled(n, old_scale, scale) for n in state[:2])
            state = state._replace(critic=critic, target=target)
            old_scale = scale

        def standardised(by: Moments | None, values: Array) -> Array:
            return values if by is None else by.standardise(values)

        timesteps, parts = without_last_slot(rollout.timesteps), self.settings.n_minibatch
        batch = Batch(
            timesteps=timesteps,
            history=train.policy.inputs(timesteps),
            actions=rollout.actions,
            messages=rollout.messages,
            log_probs=rollout.log_probs,
            advantages=advantages,
            actor_weights=mean_weights(acted, of_advantages.count) * parts,
            critic_inputs=inputs,
            old_values=tuple(standardised(old_scale, each.value) for each in estimates),
            targets=tuple(standardised(scale, each.returns) for each in estimates),
            critic_weights=mean_weights(played, of_returns.count) * parts,
        )
        spread = of_returns.variance
        explained = jnp.where(spread > 1e-12, 1 - of_errors.variance / spread, 0).mean()
        return train._replace(state=state._replace(return_moments=scale)), batch, explained

    def judge(self, policy: Policy, batch: Batch, memory: Array) -> tuple[Array, Array, Any]:
        """The log-probability and entropy of action and message, and the action's distribution."""
        outputs, _ = policy.weights.network(batch.history, memory, batch.timesteps.ended)
        choices = policy.action_distribution(outputs, batch.messages, policy.legal(batch.timesteps))
        log_probs, entropy = choices.log_prob(batch.actions), choices.entropy()
        if batch.messages is not None:
            speech = policy.message_distribution(outputs)
            log_probs = log_probs + speech.log_prob(policy.sent(batch.messages))
            entropy = entropy + speech.entropy()
        return log_probs, entropy, choices

    def without_lag(self, policy: Policy, batch: Batch, memory: Array) -> Batch:
        """A batch that an older policy played, weighted as if `policy` had.

        PPO then clips its ratio around `policy`, so the lag does not use up the range (Hilton et
        al. 2022, arXiv 2110.00641).
        """
        log_probs = self.judge(policy, batch, memory)[0]
        moved = jnp.where(batch.actor_weights > 0, log_probs - batch.log_probs, 0)
        weights = jnp.exp(jnp.minimum(moved, LARGEST_LOG_RATIO))
        return batch._replace(log_probs=log_probs, advantages=weights * batch.advantages)

    def actor_loss(self, policy: Policy, batch: Batch, memory: Array) -> tuple[Array, Metrics]:
        settings, (log_probs, entropy, choices) = self.settings, self.judge(policy, batch, memory)
        counted = batch.actor_weights > 0
        log_probs = jnp.where(counted, log_probs, 0)
        log_ratio = jnp.where(counted, log_probs - batch.log_probs, 0)
        terms = self.objective(log_probs, log_ratio, batch.advantages) | {"entropy": entropy}
        means = {name: (batch.actor_weights * term).sum() for name, term in terms.items()}
        loss = means["actor_loss"] - settings.ent_coef * means["entropy"]
        if self.spec.team.has_boxes:
            # Far past a bound all samples are clipped alike, so no reward could bring it back.
            penalty = OVERSHOOT_WEIGHT * policy.overshoot(choices.mode())
            # At a bound half the samples are still clipped, so exploring means keeping away.
            penalty += settings.ent_coef * settings.centre_coef * policy.off_centre(choices.mode())
            loss += (batch.actor_weights * penalty).sum()
        return loss, means

    def critic_loss(
        self, networks: CriticNetworks, batch: Batch, memories: tuple[Array, ...]
    ) -> Array:
        total = jnp.float32(0)
        for index, estimator in enumerate(self.critic.estimators[: len(networks)]):
            outputs, _ = networks[index](
                batch.critic_inputs[index], memories[index], batch.timesteps.ended
            )
            values, targets = value_taken(estimator, outputs, batch.actions), batch.targets[index]
            losses = updates.value_loss(self.settings, values - targets)
            if self.settings.use_value_clip:
                old, limit = batch.old_values[index], self.settings.value_clip_range
                held = jnp.clip(values, old - limit, old + limit)
                losses = jnp.maximum(losses, updates.value_loss(self.settings, held - targets))
            total += (batch.critic_weights * losses).sum()
        return total

    def learn(
        self, train: TrainState, rollout: Trajectory, clock: Clock
    ) -> tuple[TrainState, Metrics]:
        critic_memory = train.per_env
        estimates, inputs, next_memory = self.estimate(train, rollout, derive(clock.key, 0))
        train, whole, explained = self.prepare(
            train._replace(per_env=None), rollout, estimates, inputs
        )
        if self.settings.overlap:
            whole = self.without_lag(train.policy, whole, rollout.memory)
        train, metrics = self.optimise(train, rollout, whole, critic_memory, clock)
        train = train._replace(policy=self._still_exploring(train.policy), per_env=next_memory)
        return train, metrics | {"explained_variance": explained}

    def optimise(
        self, train: TrainState, rollout: Trajectory, whole: Batch, critic_memory: Any, clock: Clock
    ) -> tuple[TrainState, Metrics]:
        """The rollout's updates of the actor and the critic."""
        settings = self.settings
        factor, critic_rate = (
            settings.learning_rate_factor(clock.before),
            settings.learning_rate_critic,
        )
        critic_rate = settings.learning_rate if critic_rate is None else critic_rate

        def update(train: TrainState, envs: Array, real: Array) -> tuple[TrainState, Metrics]:
            policy, (critic, target, (of_actor, of_critic), moments) = train.policy, train.state
            batch: Batch = take(whole, envs)
            batch = batch._replace(
                actor_weights=batch.actor_weights * real[:, None],
                critic_weights=batch.critic_weights * real[:, None],
            )
            memories = take((rollout.memory, critic_memory), envs, axis=0)

            def loss(weights: Any, critic: CriticNetworks) -> tuple[Array, Metrics]:
                actor, means = self.actor_loss(replace(policy, weights=weights), batch, memories[0])
                means["critic_loss"] = self.critic_loss(critic, batch, memories[1])
                return actor + settings.vf_coef * means["critic_loss"], means

            gradients, sums = self.shards.sum(
                jax.grad(loss, (0, 1), has_aux=True)(policy.weights, critic)
            )
            metrics = {name: total / self.spec.sharing.n_sets for name, total in sums.items()}
            data = partial(rollout.of_environments, envs)
            train, of_actor, more = self.descend(train, of_actor, gradients[0], data, clock)
            metrics["actor_grad_norm"] = more.pop("grad_norm")
            critic, of_critic, metrics["critic_grad_norm"] = optimiser.descend(
                settings, critic, gradients[1], of_critic, factor * critic_rate
            )
            target = updates.synchronised(settings, target, critic, train.updates)
            state = ActorCriticState(critic, target, (of_actor, of_critic), moments)
            return train._replace(state=state), metrics | more

        order_key = derive(clock.key, 1)
        return updates.over_minibatches(settings, self.shards, update, train, order_key)

    def _still_exploring(self, policy: Policy) -> Policy:
        """Noise costs reward at once, so it would be gone before late rewards were found."""
        weights, least = policy.weights, self.settings.min_std
        if weights.log_std is None or least is None:
            return policy
        log_std = jnp.maximum(weights.log_std, jnp.log(least))
        return replace(policy, weights=replace(weights, log_std=log_std))
