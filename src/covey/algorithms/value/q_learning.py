"""The Q learner: a mixer, replay or the latest rollout, and the remedies for stale replay."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from covey.algorithms import optimiser
from covey.algorithms.base import Clock, Learned, Learner, Metrics, take
from covey.algorithms.replay import Replay
from covey.algorithms.value import importance
from covey.algorithms.value.mixers import MIXERS, Mixer, NoMixer
from covey.core.trajectories import Array, Trajectory
from covey.maths.distributions import best, legal_only, pick
from covey.maths.noise import derive
from covey.maths.schedules import learning_rate_factor
from covey.networks.layers import ImageEncoder
from covey.networks.network import join
from covey.networks.sharing import Sharing
from covey.policies.policy import Policy


class Mixing(eqx.Module):
    mixer: Mixer
    encoder: ImageEncoder | None
    """Reads the team's images where they stand in for the state."""

    def __call__(self, values: Array, state: Array, images: tuple[Array, Any]) -> Array:
        if self.encoder is not None:
            state = join(state, jax.lax.collapse(self.encoder(*images), 2))
        mixed = self.mixer(jax.lax.collapse(values, 0, 2), jax.lax.collapse(state, 0, 2))
        return mixed.reshape(*values.shape[:2], -1)


def next_values(online: Array, lagged: Array, legal: Array | None, double_q: bool) -> Array:
    """The lagged value of the best legal action, given [action, ...] values."""
    return pick(lagged, best(legal_only(online if double_q else lagged, legal)))


class QLearning(Learner):
    """`Learned.coach` holds the mixer, and `statistics` the mean importance weight."""

    @cached_property
    def replay(self) -> Replay:
        return Replay(self.settings, self.shards)

    @property
    def loss_sharing(self) -> Sharing:
        """Whose TD errors are averaged together. A mixer leaves one error for the team."""
        return Sharing((0,)) if self.settings.algorithm.central else self.policy_spec.sharing

    def initialise(self, policy: Policy, rng: np.random.Generator) -> Learned:
        settings, policy_spec, spec = self.settings, self.policy_spec, self.policy_spec.team
        learned = self.blank(policy)
        views = policy_spec.blank_view(policy_spec.blank_observation(1, 1))
        state_size = jax.eval_shape(self.central_state, learned, views).shape[-1]
        mixer, encoder = MIXERS.get(settings.algorithm.part, settings.algorithm.part), None
        if spec.image_shape and not spec.state_size and mixer not in (NoMixer, MIXERS["sum"]):
            encoder = ImageEncoder.create(
                rng, spec.image_shape, policy_spec.architecture.square_patches
            )
            state_size += spec.n_agents * ImageEncoder.FEATURES
        mixing = Mixing(mixer(spec.n_agents, state_size, settings, rng), encoder)
        coach = Sharing((0,)).stack(lambda: mixing)
        trained = (policy.weights, coach) if jax.tree.leaves(coach) else (policy.weights,)
        return learned._replace(
            coach=coach,
            target=(policy.weights, coach) if settings.sync_frequency > 1 else None,
            optimiser=tuple(optimiser.initial_state(settings, part) for part in trained),
            statistics=np.ones(spec.n_agents, np.float32) if settings.importance_sampling else None,
        )

    def local_shapes(self, learned: Learned, trajectory: Trajectory) -> Any:
        """The replay buffer."""
        return self.replay.shapes(trajectory) if self.settings.replay else None

    def fit_local(self, stored: Any, shapes: Any, rollouts: int) -> Any:
        return stored and self.replay.resized(stored, shapes, rollouts)

    def errors(self, learned: Learned, batch: Trajectory) -> tuple[Array, Array, Array]:
        """The TD errors and values, [time, env, agent or 1], and the Q network's outputs."""
        policy, views = learned.policy, batch.views
        inputs, state = policy.inputs(views), self.central_state(learned, views)

        def mix(coach: Mixing, values: Array) -> Array:
            mixing = jax.tree.map(lambda leaf: leaf[0], coach)
            images = jax.tree.map(lambda x: x[: len(values)], (inputs.image, inputs.image_scaling))
            return mixing(values, state[: len(values)], images)

        outputs = lagged = policy.weights.network(inputs, batch.memory, views.ended)[0]
        lagged_coach = learned.coach
        if learned.target is not None:
            weights, lagged_coach = learned.target
            lagged = weights.network(inputs, batch.memory, views.ended)[0]
        online, lagged = jnp.moveaxis(outputs, -1, 0), jnp.moveaxis(lagged, -1, 0)
        greedy = next_values(online, lagged, policy.legal(views), self.settings.double_q)
        bootstrap = jax.lax.stop_gradient(mix(lagged_coach, greedy))
        values = mix(learned.coach, pick(online[:, :-1], batch.actions))
        targets = self.returns(learned, batch, bootstrap, self.settings.td_lambda)
        return values - targets, values, outputs

    def log_ratio(self, policy: Policy, batch: Trajectory, outputs: Array) -> Array:
        """[time, env, agent]: the raw log importance ratio, given the Q network's `outputs`."""
        if self.policy_spec.fingerprint:
            today = policy.inputs(policy.with_own_fingerprint(batch.views))
            outputs = policy.weights.network(today, batch.memory, batch.views.ended)[0]
        choices = policy.action_distribution(outputs, None, policy.legal(batch.views))
        now = jax.tree.map(lambda leaf: leaf[:, :-1], choices).log_prob(batch.actions)
        return jax.lax.stop_gradient(importance.teammates_log_ratio(now, batch.log_probs))

    def _gradients(
        self, learned: Learned, batch: Trajectory, real: Array, ages: Array | None
    ) -> tuple[Any, Any, Metrics]:
        """The gradients of the mean loss, the new mean importance weight, and the metrics."""
        sharing, policy, mean_weight = self.loss_sharing, learned.policy, learned.statistics
        played = (batch.played & real[:, None])[..., : len(sharing.set_of_agent)]

        def total_loss(weights: Any, coach: Any) -> tuple[Array, Metrics]:
            trained = learned._replace(policy=replace(policy, weights=weights), coach=coach)
            errors, values, outputs = self.errors(trained, batch)
            terms = {"count": 1.0, "td_loss": self.value_loss(errors)}
            terms["q_value"] = values * self.reward_unit(learned)
            if ages is not None:
                terms["sample_age"] = ages[:, None].astype(jnp.float32)
            if self.settings.importance_sampling:
                ratio, clipped = importance.tempered_weights(self.log_ratio(policy, batch, outputs))
                terms |= {"td_loss": terms["td_loss"] * ratio, "squares": jnp.square(ratio)}
                terms |= {"weight_mean": ratio, "weight_clipped": clipped}
            sums = {k: jnp.where(played, x, 0.0).sum((0, 1), dtype="f4") for k, x in terms.items()}
            return sums["td_loss"].sum(), sums

        # Sums are divided only after the devices have added them, which saves an exchange.
        gradients, sums = self.shards.sum(
            jax.grad(total_loss, (0, 1), has_aux=True)(policy.weights, learned.coach)
        )
        sums = sharing.pool(sums)
        count = sums.pop("count")
        divisor = jnp.maximum(count, 1)
        means = {name: total / divisor for name, total in sums.items()}
        if self.settings.importance_sampling:
            batch_mean = jnp.where(count > 0, means["weight_mean"], mean_weight)
            mean_weight = importance.running_mean(mean_weight, batch_mean, learned.updates)
            divisor, means["td_loss"] = divisor * mean_weight, means["td_loss"] / mean_weight
            means["weight_ess"] = jnp.square(means["weight_mean"]) / (means.pop("squares") + 1e-30)
        by_set = divisor[np.unique(sharing.set_of_agent, return_index=True)[1]]
        gradients = jax.tree.map(lambda x: x / by_set.reshape(-1, *[1] * (x.ndim - 1)), gradients)
        return gradients, mean_weight, {name: mean.mean() for name, mean in means.items()}

    def update(
        self, learned: Learned, batch: Trajectory, real: Array, steps: Array, ages: Array = None
    ) -> tuple[Learned, Metrics]:
        settings = self.settings
        gradients, mean_weight, metrics = self._gradients(learned, batch, real, ages)
        rate = settings.learning_rate * learning_rate_factor(settings, steps)
        parts, states = [learned.policy.weights, learned.coach], list(learned.optimiser)
        for index, name in enumerate(("grad_norm", "mixer_grad_norm")[: len(states)]):
            parts[index], states[index], metrics[name] = optimiser.descend(
                settings, parts[index], gradients[index], states[index], rate
            )
        learned = learned._replace(
            policy=replace(learned.policy, weights=parts[0]),
            coach=parts[1],
            optimiser=tuple(states),
            statistics=mean_weight,
        )
        return self.count_update(learned, tuple(parts)), metrics

    def learn(
        self, learned: Learned, local: Any, trajectory: Trajectory, key: Array, clock: Clock
    ) -> tuple[Learned, Any, Metrics]:
        learned = self.rescale_rewards(learned, trajectory)
        if self.settings.replay:
            local = self.replay.add(local, trajectory, clock.rollouts, clock.before)
            learned, metrics = self._learn_from_replay(learned, local, key, clock)
        else:

            def update(learned: Learned, envs: Array, real: Array) -> tuple[Learned, Metrics]:
                part = take(trajectory._replace(memory=None), envs)
                part = part._replace(memory=take(trajectory.memory, envs, axis=0))
                return self.update(learned, part, real, clock.before)

            learned, metrics = self.over_minibatches(update, learned, key)
        return learned, local, metrics

    def _learn_from_replay(
        self, learned: Learned, buffer: Any, key: Array, clock: Clock
    ) -> tuple[Learned, Metrics]:
        settings, rollouts = self.settings, clock.rollouts + 1

        @jax.jit  # traced once, for the metrics' names and for the loop
        def update(learned: Learned) -> tuple[Learned, Metrics]:
            sample_key = derive(key, learned.updates)
            batch, played_at = self.replay.sample(buffer, sample_key, rollouts)
            real = np.ones(len(played_at), bool)
            return self.update(learned, batch, real, clock.before, clock.before - played_at)

        def add_update(carry: tuple[Learned, Metrics]) -> tuple[Learned, Metrics]:
            learned, metrics = update(carry[0])
            return learned, jax.tree.map(jnp.add, carry[1], metrics)

        # Counted from the steps played, so the rate does not depend on `parallels`.
        due = (clock.after - settings.start_training) // settings.training_frequency
        due = jnp.where(self.replay.ready(buffer, rollouts), due, 0)
        nothing = jax.tree.map(jnp.zeros_like, update.eval_shape(learned)[1])
        return jax.lax.while_loop(lambda c: c[0].updates < due, add_update, (learned, nothing))
