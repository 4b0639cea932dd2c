"""The actor-critic learner: a policy, a critic, and the plain or the clipped objective."""

import math
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from covey.algorithms import optimiser
from covey.algorithms.base import Clock, Learned, Learner, Metrics, take, without_last_slot
from covey.algorithms.on_policy.critics import (
    BACKGROUND,
    CRITICS,
    Context,
    Critic,
    Estimate,
    Estimator,
)
from covey.core.errors import SettingsError
from covey.core.trajectories import Array, TimeStep, Trajectory
from covey.maths.distributions import Categorical, pick
from covey.maths.noise import derive, uniform
from covey.maths.schedules import learning_rate_factor
from covey.maths.statistics import Moments, Sums, mean_weights
from covey.networks.network import Duelling, Inputs, Network, join
from covey.policies.policy import Policy

OVERSHOOT_WEIGHT = 0.1
LARGEST_LOG_RATIO = math.log(10)


class Batch(NamedTuple):
    """What the losses read, as [time, env, ...] arrays. Tuples have one item an estimator."""

    views: TimeStep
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


class ActorCritic(Learner):
    """`Learned.coach` holds each estimator's network, and `statistics` the scale of returns."""

    @cached_property
    def critic(self) -> Critic:
        algorithm = self.settings.algorithm
        critic: Critic = CRITICS.get(algorithm.part, algorithm.part)
        if any(each.kind != "v" for each in critic.estimators) and not algorithm.q_critic:
            raise SettingsError(
                f"{algorithm.name}'s critic values actions, so register it like iac_q, "
                "central_qv or coma"
            )
        return critic

    def initialise(self, policy: Policy, rng: np.random.Generator) -> Learned:
        settings, policy_spec = self.settings, self.policy_spec
        learned = self.blank(policy)
        views = policy_spec.blank_view(policy_spec.blank_observation(1, 1))
        actions = np.zeros((1, 1, policy_spec.team.n_agents), np.int32)
        all_inputs = jax.eval_shape(self._critic_inputs, learned, views, actions)
        shape = replace(policy_spec.architecture, after=settings.critic_hidden_size)
        if settings.critic_input == "state":
            shape = replace(shape, memory_size=0)
        networks: list[Network | Duelling] = []
        for estimator, inputs in zip(self.critic.estimators, all_inputs, strict=True):
            create = partial(Network.create, rng, shape, policy_spec.sharing, inputs)
            # Values start at 0. Until a reward comes, random ones would be taken for advantages,
            # and standardising would magnify them until the policy stopped exploring.
            value = create(np.zeros(1))
            if estimator.kind == "q":
                differences = create(np.zeros(policy_spec.team.action_slots.shape[1]))
                networks.append(Duelling(value, differences))
            else:
                networks.append(value)
        coach = tuple(networks)
        lagging = settings.algorithm.q_critic and settings.sync_frequency > 1
        return learned._replace(
            coach=coach,
            target=coach if lagging else None,
            optimiser=tuple(optimiser.initial_state(settings, x) for x in (policy.weights, coach)),
            statistics=Moments.empty(policy_spec.team.n_agents)
            if settings.use_value_norm
            else None,
        )

    def local_shapes(self, learned: Learned, trajectory: Trajectory) -> Any:
        """The critic's memory."""
        return tuple(network.empty_memory(len(trajectory.memory)) for network in learned.coach)

    def _critic_inputs(
        self, learned: Learned, views: TimeStep, actions: Array
    ) -> tuple[Inputs, ...]:
        history = learned.policy.inputs(views)
        joined = views.observation.state is None
        state = self.central_state(learned, views)
        central = replace(history, shared=BACKGROUND * state, all_images=joined)
        if self.settings.critic_input == "state":
            central = replace(
                central,
                own=join(history.own[..., :0], learned.policy.identities()),
                shared=state,
                image=history.image if joined else None,
                own_image=False,
            )
        one_hot = None
        if self.settings.algorithm.q_critic:
            width = self.policy_spec.team.action_slots.shape[1]
            one_hot = jax.nn.one_hot(actions, width, dtype=jnp.float32)
        context = Context(history, central, one_hot)
        return tuple(estimator.inputs(context) for estimator in self.critic.estimators)

    @staticmethod
    def _value(estimator: Estimator, outputs: Array, actions: Array) -> Array:
        if estimator.kind == "q":
            return pick(jnp.moveaxis(outputs, -1, 0), actions)
        return outputs[..., 0]

    def estimate(
        self, learned: Learned, memories: tuple[Array, ...], trajectory: Trajectory, key: Array
    ) -> tuple[tuple[Estimate, ...], tuple[Inputs, ...], tuple[Array, ...]]:
        """Each estimator's estimates, its inputs, and its memory for the next rollout."""
        settings, policy, views = self.settings, learned.policy, trajectory.views
        actions, choices, lambda_ = trajectory.actions, None, settings.gae_lambda
        if settings.algorithm.q_critic:
            outputs, _ = policy.weights.network(
                policy.inputs(views), trajectory.memory, views.ended
            )
            choices = policy.action_distribution(outputs, None, policy.legal(views))
            assert isinstance(choices, Categorical)
            # The last slot has not been played yet, so bootstrap from a fresh draw of the policy.
            noise = uniform(key, settings.parallels * actions.shape[2]).reshape(
                settings.parallels, -1
            )
            last = Categorical(choices.log_probs[:, -1]).sample(self.shards.own(noise))
            actions, lambda_ = jnp.concatenate([actions, last[None]]), settings.td_lambda

        def restore(values: Array) -> Array:
            return values if learned.statistics is None else learned.statistics.restore(values)

        all_inputs = self._critic_inputs(learned, views, actions)
        estimates, next_memories = [], []
        for index, estimator in enumerate(self.critic.estimators):
            arguments = (all_inputs[index], memories[index], views.ended)
            outputs, left = learned.coach[index](*arguments)
            lagged = outputs if learned.target is None else learned.target[index](*arguments)[0]
            value = expected = self._value(estimator, outputs, actions)
            if estimator.kind == "q":
                assert isinstance(choices, Categorical)
                expected = (choices.probs * jnp.moveaxis(outputs, -1, 0)).sum(0)
            bootstrap = restore(self._value(estimator, lagged, actions))
            returns = self.returns(learned, trajectory, bootstrap, lambda_)
            estimates.append(Estimate(restore(value[:-1]), restore(expected[:-1]), returns))
            next_memories.append(left[-2])
        return tuple(estimates), without_last_slot(all_inputs), tuple(next_memories)

    def prepare(
        self,
        learned: Learned,
        trajectory: Trajectory,
        estimates: tuple[Estimate, ...],
        critic_inputs: tuple[Inputs, ...],
    ) -> tuple[Learned, Batch, Array]:
        """The new scale of returns, the batch for the losses, and the explained variance."""
        played, acted, first = trajectory.played, trajectory.acted, estimates[0]
        old_scale, unit = learned.statistics, self.reward_unit(learned)
        advantages = self.critic.advantage(*jax.tree.map(lambda x: x * unit, estimates)) / unit
        deviations = first.returns - (0 if old_scale is None else old_scale.mean)
        if old_scale is not None and learned.reward_scaling is not None:
            # The scale is never forgotten, so one wild reward must not stretch it.
            reach = jnp.where(old_scale.count > 0, 10 * jnp.maximum(old_scale.scale, 1), jnp.inf)
            deviations = jnp.clip(deviations, -reach, reach)
        sums = (
            Sums.of(advantages, acted),
            Sums.of(deviations, played),
            Sums.of(first.returns - first.value, played),
        )
        of_advantages, of_returns, of_errors = self.policy_spec.sharing.pool(self.shards.sum(sums))
        if self.settings.use_advnorm:
            advantages = of_advantages.standardise(advantages)
        scale = old_scale and old_scale.absorb(of_returns)

        def standardised(by: Moments | None, values: Array) -> Array:
            return values if by is None else by.standardise(values)

        views, parts = without_last_slot(trajectory.views), self.settings.n_minibatch
        batch = Batch(
            views=views,
            history=learned.policy.inputs(views),
            actions=trajectory.actions,
            messages=trajectory.messages,
            log_probs=trajectory.log_probs,
            advantages=advantages,
            actor_weights=mean_weights(acted, of_advantages.count) * parts,
            critic_inputs=critic_inputs,
            old_values=tuple(standardised(old_scale, each.value) for each in estimates),
            targets=tuple(standardised(scale, each.returns) for each in estimates),
            critic_weights=mean_weights(played, of_returns.count) * parts,
        )
        spread = of_returns.variance
        explained = jnp.where(spread > 1e-12, 1 - of_errors.variance / spread, 0).mean()
        return learned._replace(statistics=scale), batch, explained

    def actor_loss(self, policy: Policy, batch: Batch, memory: Array) -> tuple[Array, Metrics]:
        settings = self.settings
        outputs, _ = policy.weights.network(batch.history, memory, batch.views.ended)
        choices = policy.action_distribution(outputs, batch.messages, policy.legal(batch.views))
        log_probs, entropy = choices.log_prob(batch.actions), choices.entropy()
        if batch.messages is not None:
            speech = policy.message_distribution(outputs)
            log_probs = log_probs + speech.log_prob(batch.messages)
            entropy = entropy + speech.entropy()
        counted = batch.actor_weights > 0
        log_probs = jnp.where(counted, log_probs, 0)
        terms = {"entropy": entropy, "actor_loss": -log_probs * batch.advantages}
        log_ratio = jnp.where(counted, log_probs - batch.log_probs, 0)
        if settings.algorithm.clipped:
            ratio = jnp.exp(log_ratio)
            clipped = jnp.clip(ratio, 1 - settings.clip_range, 1 + settings.clip_range)
            terms["actor_loss"] = -jnp.minimum(ratio * batch.advantages, clipped * batch.advantages)
            terms["approx_kl"] = ratio - 1 - log_ratio
            terms["clip_fraction"] = ratio != clipped
        elif settings.applies("use_importance_weights") and settings.use_importance_weights:
            # After the first update, the actions were drawn by another policy than this one.
            weight = jnp.exp(jnp.minimum(jax.lax.stop_gradient(log_ratio), LARGEST_LOG_RATIO))
            terms["actor_loss"] *= weight
        means = {name: (batch.actor_weights * term).sum() for name, term in terms.items()}
        loss = means["actor_loss"] - settings.ent_coef * means["entropy"]
        if self.policy_spec.continuous:
            # Far past a bound all samples are clipped alike, so no reward could bring it back.
            overshoot = policy.overshoot(choices.mode())
            loss += OVERSHOOT_WEIGHT * (batch.actor_weights * overshoot).sum()
        return loss, means

    def critic_loss(
        self, coach: tuple[Network | Duelling, ...], batch: Batch, memories: tuple[Array, ...]
    ) -> Array:
        total = jnp.float32(0)
        for index, estimator in enumerate(self.critic.estimators):
            outputs, _ = coach[index](
                batch.critic_inputs[index], memories[index], batch.views.ended
            )
            values, targets = self._value(estimator, outputs, batch.actions), batch.targets[index]
            losses = self.value_loss(values - targets)
            if self.settings.use_value_clip:
                old, limit = batch.old_values[index], self.settings.value_clip_range
                held = jnp.clip(values, old - limit, old + limit)
                losses = jnp.maximum(losses, self.value_loss(held - targets))
            total += (batch.critic_weights * losses).sum()
        return total

    def _update(
        self, learned: Learned, batch: Batch, memories: tuple[Array, Any], steps: Array
    ) -> tuple[Learned, Metrics]:
        settings, policy = self.settings, learned.policy

        def loss(weights: Any, coach: Any) -> tuple[Array, Metrics]:
            actor, metrics = self.actor_loss(replace(policy, weights=weights), batch, memories[0])
            critic = self.critic_loss(coach, batch, memories[1])
            return actor + settings.vf_coef * critic, metrics | {"critic_loss": critic}

        gradients, metrics = self.shards.sum(
            jax.grad(loss, (0, 1), has_aux=True)(policy.weights, learned.coach)
        )
        metrics = {name: total / self.policy_spec.sharing.n_sets for name, total in metrics.items()}
        factor, critic_rate = learning_rate_factor(settings, steps), settings.learning_rate_critic
        critic_rate = settings.learning_rate if critic_rate is None else critic_rate
        weights, of_actor, metrics["actor_grad_norm"] = optimiser.descend(
            settings, policy.weights, gradients[0], learned.optimiser[0],
            factor * settings.learning_rate,
        )  # fmt: skip
        coach, of_critic, metrics["critic_grad_norm"] = optimiser.descend(
            settings, learned.coach, gradients[1], learned.optimiser[1], factor * critic_rate
        )
        learned = learned._replace(
            policy=replace(policy, weights=weights), coach=coach, optimiser=(of_actor, of_critic)
        )
        return self.count_update(learned, coach), metrics

    def learn(
        self, learned: Learned, local: Any, trajectory: Trajectory, key: Array, clock: Clock
    ) -> tuple[Learned, Any, Metrics]:
        learned = self.rescale_rewards(learned, trajectory)
        draw_key, order_key = derive(key, 0), derive(key, 1)
        estimates, critic_inputs, next_local = self.estimate(learned, local, trajectory, draw_key)
        learned, batch, explained = self.prepare(learned, trajectory, estimates, critic_inputs)

        def update(learned: Learned, envs: Array | None, real: Array) -> tuple[Learned, Metrics]:
            part: Batch = take(batch, envs)
            part = part._replace(
                actor_weights=part.actor_weights * real[:, None],
                critic_weights=part.critic_weights * real[:, None],
            )
            memories = take((trajectory.memory, local), envs, axis=0)
            learned, metrics = self._update(learned, part, memories, clock.before)
            return learned, metrics | {"explained_variance": explained}

        learned, metrics = self.over_minibatches(update, learned, order_key)
        return learned, next_local, metrics
