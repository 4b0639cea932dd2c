"""Off-policy actor-critic: critics learn from replay, and actors climb them."""

import math
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from covey.algorithms import optimiser
from covey.algorithms.off_policy.critics import Critics, View
from covey.algorithms.protocol import Algorithm
from covey.algorithms.replay import Replay
from covey.algorithms.state import Clock, Metrics, TrainState
from covey.algorithms.updates import value_loss, without_last_slot
from covey.core.trajectories import Array, TimeStep, Trajectory
from covey.maths.distributions import Categorical, Distribution, pick
from covey.maths.noise import derive, uniform
from covey.maths.schedules import linear
from covey.networks.inputs import Inputs
from covey.networks.sharing import Sharing
from covey.policies.policy import Policy, Weights

LARGEST_TARGET_NOISE = 2.5
"""In standard deviations."""
SATURATED, SATURATION_WEIGHT = 3.0, 0.01
"""Past this output a tanh or a softmax has hardly any gradient, so a penalty draws it back."""
TEMPERATURE_RATE, LEVEL_RATE = 0.005, 0.1
TEMPERATURE_RANGE = (1e-5, 1e5)


Actor = tuple[Policy, dict[str, Any], Any, Array | None]
"""What the actor's step changes: the policy, the extras, its optimiser and the temperature."""


class OffPolicyState(NamedTuple):
    critics: Critics
    critic_optimisers: tuple[Any, Any]
    """Of their encoder and of their heads."""
    target: tuple[Critics, Weights | None]
    """Slowly following copies of the critics, and of a deterministic actor."""
    actor_optimiser: Any
    log_temperature: Array | None
    """[agent], where it follows an entropy target."""


def _means(sharing: Sharing, gradients: Any, counts: Array) -> Any:
    """Each parameter set's summed gradients over its count, which `counts` has for each agent."""
    by_set = jnp.maximum(counts, 1)[np.unique(sharing.set_of_agent, return_index=True)[1]]
    return jax.tree.map(lambda x: x / by_set.reshape(-1, *[1] * (x.ndim - 1)), gradients)


def _sums(values: Array, counted: Array) -> Array:
    return jnp.where(counted, values, 0.0).sum((0, 1), dtype="f4")


def _with_critics_memory(train: TrainState, rollout: Trajectory) -> tuple[Trajectory, Array]:
    """The rollout as the buffer keeps it, and the critics' memory for the next."""
    memory = train.per_env[1]
    left = train.state.critics.situation(train, rollout.timesteps, memory)[1]
    return rollout._replace(memory=jnp.concatenate([rollout.memory, memory], -1)), left[-2]


class OffPolicyActorCritic(Algorithm):
    """`exploration` is `deterministic` or `soft`, and `reads_state` makes the critics central."""

    n_critics: ClassVar[int]
    """The least of their values is the one that counts."""

    @cached_property
    def replay(self) -> Replay:
        return Replay(self.settings, self.shards)

    @property
    def replays(self) -> bool:
        return True

    @property
    def soft(self) -> bool:
        return self.exploration == "soft"

    @property
    def tunes_temperature(self) -> bool:
        return self.soft and self.settings.use_automatic_entropy_tuning

    @property
    def view(self) -> View:
        if not self.reads_state:
            return "own"
        # One value's gradient then serves every actor.
        return (
            "team" if self.spec.continuous and not self.settings.individual_rewards else "central"
        )

    def create(self, train: TrainState, rng: np.random.Generator) -> OffPolicyState:
        settings, agents = self.settings, self.spec.team.n_agents
        critics = Critics.create(train, self.view, self.n_critics, settings.critic_hidden_size, rng)
        return OffPolicyState(
            critics,
            tuple(optimiser.initial_state(settings, x) for x in (critics.encoder, critics.heads)),
            (critics, None if self.soft else train.policy.weights),
            self.create_optimiser(train),
            np.full(agents, np.log(settings.alpha)) if self.tunes_temperature else None,
        )

    def act(self, policy: Policy, steps: Array) -> Policy:
        if self.soft:
            return policy
        settings = self.settings
        noise = linear(settings.start_noise, settings.end_noise, steps, settings.schedule_steps)
        return replace(policy, epsilon=noise)

    def per_env_shapes(self, train: TrainState, rollout: Trajectory) -> Any:
        """The buffer, which keeps the critics' memory after the policy's, and that memory now."""
        memory = rollout.memory
        both = jax.ShapeDtypeStruct((*memory.shape[:2], 2 * memory.shape[2]), memory.dtype)
        return self.replay.shapes(rollout._replace(memory=both)), memory

    def fit_per_env(self, stored: Any, shapes: Any, rollouts: int) -> Any:
        return self.replay.resized(stored[0], shapes[0], rollouts), stored[1]

    def temperature(self, train: TrainState) -> Array:
        if self.tunes_temperature:
            return jnp.exp(train.state.log_temperature)
        return self.settings.alpha

    def spare_entropy(self, policy: Policy, choices: Distribution, timesteps: TimeStep) -> Array:
        """[time, env, agent]: by how much a living agent's entropy passes its target, if any."""
        spare, alive = choices.entropy(), timesteps.observation.alive
        if self.tunes_temperature:
            size = self.spec.team.action_slots.sum(-1, dtype="f4")
            if not self.spec.continuous:
                legal = policy.legal(timesteps)
                size = jnp.log(size if legal is None else jnp.maximum(legal.sum(0, "f4"), 1))
            spare -= self.settings.entropy_target(self.spec.team) * size
        return spare if alive is None else spare * alive

    def value(
        self,
        critics: Critics,
        situation: Inputs,
        policy: Policy,
        outputs: Array,
        timesteps: TimeStep,
        noise: Array,
    ) -> tuple[Array, Distribution]:
        """[time, env, agent or 1]: the value of the choices that `outputs` stand for."""
        choices = policy.action_distribution(outputs, None, policy.legal(timesteps))
        actions, alive = choices.sample(noise), timesteps.observation.alive
        if self.spec.continuous and alive is not None:
            actions = actions * alive[..., None]
        values = critics(situation, actions, policy).min(0)
        if isinstance(choices, Categorical):
            values = (choices.probs * values).sum(0)
        return values, choices

    def targets(self, train: TrainState, batch: Trajectory, memory: Array, noise: Array) -> Array:
        """[time, env, agent or 1]: the lambda-returns that the critics learn."""
        (critics, lagged), policy = train.state.target, train.policy
        if lagged is not None:
            policy = replace(policy, weights=lagged, epsilon=self.settings.target_noise)
            noise = jnp.clip(noise, -LARGEST_TARGET_NOISE, LARGEST_TARGET_NOISE)
        whole = critics.situation(train, batch.timesteps, memory)[0], policy.outputs(batch)
        situation, outputs, timesteps = jax.tree.map(lambda x: x[1:], (*whole, batch.timesteps))
        values, choices = self.value(critics, situation, policy, outputs, timesteps, noise)
        if self.soft:
            # Paid with the reward before it, so that it counts at every step of a trace.
            spare = self.spare_entropy(policy, choices, timesteps)
            bonuses = self.temperature(train) * spare * ~timesteps.terminal[..., None]
            bonuses = bonuses.sum(-1, keepdims=True) if self.view == "team" else bonuses
            given = 0.0 if batch.bonuses is None else batch.bonuses
            batch = batch._replace(bonuses=given + self.settings.gamma * bonuses)
        values = jnp.concatenate([values[:1], values])  # the first slot's is never read
        return self.returns(train, batch, values, self.settings.td_lambda)

    def actor_loss(
        self, weights: Weights, train: TrainState, batch: Trajectory, memory: Array, noise: Array
    ) -> tuple[Array, Metrics]:
        """The sum over the batch, and each agent's sums. All choose afresh, without exploring."""
        policy, critics = replace(train.policy, weights=weights, epsilon=0.0), train.state.critics
        timesteps, acted = without_last_slot(batch.timesteps), batch.acted
        outputs = policy.outputs(batch._replace(timesteps=timesteps))
        situation = critics.situation(train, timesteps, memory)[0]
        values, choices = self.value(critics, situation, policy, outputs, timesteps, noise)
        sums = {"count": _sums(1.0, acted)}
        if self.soft:
            sums["entropy"] = _sums(choices.entropy(), acted)
            sums["spare"] = _sums(self.spare_entropy(policy, choices, timesteps), acted)
            costs = -self.temperature(train) * sums["entropy"]
        else:
            beyond = jnp.maximum(jnp.abs(outputs) - SATURATED, 0)
            costs = SATURATION_WEIGHT * _sums(jnp.square(beyond).sum(-1), acted)
        valued = acted.any(-1, keepdims=True) if self.view == "team" else acted
        return costs.sum() - _sums(values, valued).sum(), sums

    def critic_loss(
        self, critics: Critics, train: TrainState, batch: Trajectory, memory: Array, targets: Array
    ) -> tuple[Array, tuple[Metrics, Array, Array]]:
        """The sum over the batch, with the metrics' sums, the mean errors and the count of steps.

        The mean error is left to the critics' `level`. Values can be a hundred times a reward, and
        weights that were large enough to make that would magnify every change in the features.
        """
        situation = critics.situation(train, without_last_slot(batch.timesteps), memory)[0]
        values = critics(situation, batch.actions, train.policy)
        if not self.spec.continuous:
            values = jax.vmap(pick, (0, None))(values, batch.actions)
        errors, played = values - targets, batch.played[..., :1]
        each = jax.vmap(_sums, (0, None))(jax.lax.stop_gradient(errors), played)
        total, count = self.shards.sum((each, played.sum(dtype="f4")))
        too_high = total / (count + 1)  # so that a batch of one still teaches the heads
        terms = {
            "critic_loss": value_loss(self.settings, errors - too_high[:, None, None]).mean(0),
            "q_value": values.mean(0) * train.reward_unit,
        }
        sums = {name: _sums(term, played) for name, term in terms.items()}
        return sums["critic_loss"].sum(), (sums, too_high, count)

    def _move_actor(
        self, train: TrainState, batch: Trajectory, memory: Array, noise: Array, clock: Clock
    ) -> tuple[Actor, Metrics]:
        """One step of the actor and of the temperature."""
        sharing, log_temperature = self.spec.sharing, train.state.log_temperature
        with_gradients = jax.value_and_grad(self.actor_loss, has_aux=True)
        (loss, sums), gradients = self.shards.sum(
            with_gradients(train.policy.weights, train, batch, memory, noise)
        )
        steps, counts = jnp.maximum(sums["count"].sum(), 1), sharing.pool(sums["count"])
        gradients = _means(sharing, gradients, counts)
        moved, of_actor, metrics = self.descend(
            train, train.state.actor_optimiser, gradients, lambda: batch, clock
        )
        metrics["actor_grad_norm"] = metrics.pop("grad_norm")
        metrics["actor_loss"] = loss / steps
        if self.soft:
            metrics["entropy"] = sums["entropy"].sum() / steps
            metrics["temperature"] = jnp.mean(self.temperature(train))
        if self.tunes_temperature:
            spare = sharing.pool(sums["spare"]) / jnp.maximum(counts, 1)
            log_temperature -= TEMPERATURE_RATE * jnp.clip(spare, -1, 1)
            log_temperature = jnp.clip(log_temperature, *np.log(TEMPERATURE_RANGE))
        return (moved.policy, moved.extras, of_actor, log_temperature), metrics

    def _move_critics(
        self, train: TrainState, batch: Trajectory, memory: Array, noise: Array, clock: Clock
    ) -> tuple[Critics, tuple[Any, Any], Metrics]:
        """One step of the critics. It gives them, their optimisers and the metrics."""
        settings = self.settings
        critics, (of_encoder, of_heads) = train.state[:2]
        targets = self.targets(train, batch, memory, noise)
        gradients, (sums, too_high, count) = jax.grad(self.critic_loss, has_aux=True)(
            critics, train, batch, memory, targets
        )
        gradients, sums = self.shards.sum((gradients, sums))
        rate = settings.learning_rate_critic
        rate = settings.learning_rate if rate is None else rate
        rate *= settings.learning_rate_factor(clock.before)

        def step(part: Any, summed: Any, state: Any, sharing: Sharing) -> tuple[Any, Any, Array]:
            counts = sharing.pool(jnp.full(len(sharing.set_of_agent), count))
            return optimiser.descend(settings, part, _means(sharing, summed, counts), state, rate)

        encoder, of_encoder, _ = step(
            critics.encoder, gradients.encoder, of_encoder, self.spec.sharing
        )
        heads, of_heads, norm = step(
            critics.heads, gradients.heads, of_heads, critics.heads[0].sharing
        )
        metrics = {name: total.mean() / jnp.maximum(count, 1) for name, total in sums.items()}
        metrics["critic_grad_norm"] = norm
        level = critics.level - LEVEL_RATE * too_high
        critics = replace(critics, encoder=encoder, heads=heads, level=level)
        return critics, (of_encoder, of_heads), metrics

    def _noise(self, key: Array, slots: int) -> Array:
        """[slot, env, agent, ...], the same on any number of devices."""
        shape = (self.settings.batch_size, slots, self.spec.team.n_agents, *self.spec.action_shape)
        noise = self.shards.own(uniform(key, math.prod(shape)).reshape(shape)).swapaxes(0, 1)
        return jax.scipy.special.ndtri(noise) if self.spec.continuous else noise

    def update(
        self, train: TrainState, batch: Trajectory, ages: Array, clock: Clock
    ) -> tuple[TrainState, Metrics]:
        settings, state, delay = self.settings, train.state, self.settings.actor_update_delay
        of_policy, memory = jnp.split(batch.memory, 2, axis=-1)
        batch = batch._replace(memory=of_policy)
        noise = self._noise(derive(clock.key[::-1], train.updates), len(batch.rewards) + 1)
        # Traced once, for the metrics' names and for the step.
        move = jax.jit(lambda: self._move_actor(train, batch, memory, noise[:-1], clock))

        def stay() -> tuple[Actor, Metrics]:
            same = train.policy, train.extras, state.actor_optimiser, state.log_temperature
            return same, jax.tree.map(jnp.zeros_like, move.eval_shape()[1])

        actor, of_actor = jax.lax.cond(train.updates % delay == 0, move, stay)
        policy, extras, actor_optimiser, log_temperature = actor
        critics, optimisers, metrics = self._move_critics(train, batch, memory, noise[1:], clock)
        online = critics, None if self.soft else policy.weights
        target = optax.incremental_update(online, state.target, settings.tau)
        # Metrics are averaged over all updates, those in which the actor stays too.
        metrics |= {name: delay * value for name, value in of_actor.items()}
        metrics["sample_age"] = self.shards.sum(ages.sum(dtype="f4")) / settings.batch_size
        state = OffPolicyState(critics, optimisers, target, actor_optimiser, log_temperature)
        train = train._replace(policy=policy, extras=extras, state=state)
        return train._replace(updates=train.updates + 1), metrics

    def learn(
        self, train: TrainState, rollout: Trajectory, clock: Clock
    ) -> tuple[TrainState, Metrics]:
        rollout, memory = _with_critics_memory(train, rollout)
        train = train._replace(per_env=train.per_env[0])
        train, metrics = self.replay.learn(partial(self.update, clock=clock), train, rollout, clock)
        return train._replace(per_env=(train.per_env, memory)), metrics

    def remember(self, train: TrainState, rollout: Trajectory) -> Any:
        rollout, memory = _with_critics_memory(train, rollout)
        return self.replay.remember(train.per_env[0], rollout), memory
