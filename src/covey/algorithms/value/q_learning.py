"""Q-learning: a mixer, replay or the latest rollout, and the remedies for stale replay."""

from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from covey.algorithms import optimiser, updates
from covey.algorithms.protocol import Algorithm
from covey.algorithms.replay import Replay
from covey.algorithms.state import Clock, Metrics, TrainState
from covey.algorithms.value import importance
from covey.algorithms.value.mixers import Mixer, NoMixer, SumMixer, create_mixer
from covey.algorithms.value.settings import QLearningSettings
from covey.core.spec import TeamSpec
from covey.core.trajectories import Array, Trajectory
from covey.maths.distributions import best, legal_only, pick
from covey.networks.inputs import join
from covey.networks.layers import ImageEncoder
from covey.networks.sharing import Sharing
from covey.policies.policy import Policy, Weights
from covey.policies.spec import PolicySpec

OFFSET_RATE = 0.1


class Mixing(eqx.Module):
    mixer: Mixer
    encoder: ImageEncoder | None
    """Reads the team's images where they stand in for the state."""

    def read(self, state: Array, images: tuple[Array, Any]) -> Array:
        if self.encoder is None:
            return state
        return join(state, jax.lax.collapse(self.encoder(*images), 2))

    def __call__(self, values: Array, state: Array, images: tuple[Array, Any]) -> Array:
        state = self.read(state, images)
        mixed = self.mixer(jax.lax.collapse(values, 0, 2), jax.lax.collapse(state, 0, 2))
        return mixed.reshape(*values.shape[:2], -1)


def next_values(online: Array, lagged: Array, legal: Array | None, double_q: bool) -> Array:
    """The lagged value of the best legal action, given [action, ...] values."""
    return pick(lagged, best(legal_only(online if double_q else lagged, legal)))


class QLearningState(NamedTuple):
    mixing: Mixing
    target: tuple[Weights, Mixing] | None
    optimisers: tuple[Any, Any]
    """Of the Q network and of the mixer."""
    mean_weight: Array | None
    """[agent]: the running mean of the importance weights."""
    offset: Array | None
    """[agent or 1]: added to every value. The discount makes their mean far larger than their
    differences, and a network that must follow it learns the differences slowly."""


class QLearning(Algorithm):
    Settings = QLearningSettings
    exploration = "epsilon_greedy"
    mixer: ClassVar[type[Mixer]]
    settings: QLearningSettings

    @classmethod
    def policy_spec(cls, settings: Any, team: TeamSpec) -> PolicySpec:
        return replace(super().policy_spec(settings, team), fingerprint=settings.fingerprint)

    @cached_property
    def replay(self) -> Replay:
        return Replay(self.settings, self.shards)

    @property
    def loss_sharing(self) -> Sharing:
        """Whose TD errors are averaged together. A mixer leaves one error for the team."""
        return self.spec.sharing if self.mixer is NoMixer else Sharing((0,))

    def create_mixer(self, state_size: int, rng: np.random.Generator) -> Mixer:
        return create_mixer(self.mixer, self.spec.team.n_agents, state_size, self.settings, rng)

    def create(self, train: TrainState, rng: np.random.Generator) -> QLearningState:
        settings, spec, team = self.settings, self.spec, self.spec.team
        timesteps = spec.blank_timestep(spec.blank_observation(1, 1))
        state_size = jax.eval_shape(TrainState.central_state, train, timesteps).shape[-1]
        encoder = None
        if team.image_shape and not team.state_size and self.mixer not in (NoMixer, SumMixer):
            encoder = ImageEncoder.create(rng, team.image_shape, spec.architecture.square_patches)
            state_size += team.n_agents * ImageEncoder.FEATURES
        mixer = self.create_mixer(state_size, rng)
        mixing = Sharing((0,)).stack(lambda: Mixing(mixer, encoder))
        trained = len(self.loss_sharing.set_of_agent)
        return QLearningState(
            mixing,
            (train.policy.weights, mixing) if settings.sync_frequency > 1 else None,
            (self.create_optimiser(train), optimiser.initial_state(settings, mixing)),
            np.ones(team.n_agents, np.float32) if settings.importance_sampling else None,
            np.zeros(trained, np.float32) if settings.use_value_centring else None,
        )

    def act(self, policy: Policy, steps: Array) -> Policy:
        policy = updates.with_epsilon(self.settings, policy, steps)
        return replace(policy, progress=steps / self.settings.fingerprint_steps)

    def per_env_shapes(self, train: TrainState, rollout: Trajectory) -> Any:
        return self.replay.shapes(rollout) if self.settings.replay else None

    def fit_per_env(self, stored: Any, shapes: Any, rollouts: int) -> Any:
        return stored and self.replay.resized(stored, shapes, rollouts)

    @property
    def replays(self) -> bool:
        return self.settings.replay

    def remember(self, train: TrainState, rollout: Trajectory) -> Any:
        return self.replay.remember(train.per_env, rollout)

    def errors(self, train: TrainState, batch: Trajectory) -> tuple[Array, Array, Array]:
        """The TD errors and values, [time, env, agent or 1], and the Q network's outputs."""
        policy, timesteps = train.policy, batch.timesteps
        inputs, state = policy.inputs(timesteps), train.central_state(timesteps)

        def mix(stacked: Mixing, values: Array) -> Array:
            mixing = jax.tree.map(lambda leaf: leaf[0], stacked)
            images = jax.tree.map(lambda x: x[: len(values)], (inputs.image, inputs.image_scaling))
            return mixing(values, state[: len(values)], images)

        outputs = lagged = policy.weights.network(inputs, batch.memory, timesteps.ended)[0]
        lagged_mixing = train.state.mixing
        if train.state.target is not None:
            weights, lagged_mixing = train.state.target
            lagged = weights.network(inputs, batch.memory, timesteps.ended)[0]
        online, lagged = jnp.moveaxis(outputs, -1, 0), jnp.moveaxis(lagged, -1, 0)
        greedy = next_values(online, lagged, policy.legal(timesteps), self.settings.double_q)
        bootstrap = jax.lax.stop_gradient(mix(lagged_mixing, greedy))
        values = mix(train.state.mixing, pick(online[:, :-1], batch.actions))
        if (offset := train.state.offset) is not None:
            bootstrap, values = bootstrap + offset, values + offset
        targets = self.returns(train, batch, bootstrap, self.settings.td_lambda)
        return values - targets, values, outputs

    def log_ratio(self, policy: Policy, batch: Trajectory, outputs: Array) -> Array:
        """[time, env, agent]: the raw log importance ratio, given the Q network's `outputs`."""
        if self.spec.fingerprint:
            today = policy.inputs(policy.with_own_fingerprint(batch.timesteps))
            outputs = policy.weights.network(today, batch.memory, batch.timesteps.ended)[0]
        choices = policy.action_distribution(outputs, None, policy.legal(batch.timesteps))
        now = jax.tree.map(lambda leaf: leaf[:, :-1], choices).log_prob(batch.actions)
        return jax.lax.stop_gradient(importance.teammates_log_ratio(now, batch.log_probs))

    def _gradients(
        self, train: TrainState, batch: Trajectory, real: Array, ages: Array | None
    ) -> tuple[Any, QLearningState, Metrics]:
        """The gradients of the mean loss, the state with its new means, and the metrics."""
        sharing, policy, mean_weight = self.loss_sharing, train.policy, train.state.mean_weight
        played = (batch.played & real[:, None])[..., : len(sharing.set_of_agent)]

        def total_loss(weights: Any, mixing: Mixing) -> tuple[Array, Metrics]:
            trained = train._replace(
                policy=replace(policy, weights=weights), state=train.state._replace(mixing=mixing)
            )
            errors, values, outputs = self.errors(trained, batch)
            terms = {"count": 1.0, "td_loss": updates.value_loss(self.settings, errors)}
            terms["error"] = errors
            terms["q_value"] = values * train.reward_unit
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
            jax.grad(total_loss, (0, 1), has_aux=True)(policy.weights, train.state.mixing)
        )
        sums = sharing.pool(sums)
        count = sums.pop("count")
        divisor = jnp.maximum(count, 1)
        means = {name: total / divisor for name, total in sums.items()}
        if self.settings.importance_sampling:
            batch_mean = jnp.where(count > 0, means["weight_mean"], mean_weight)
            mean_weight = importance.running_mean(mean_weight, batch_mean, train.updates)
            divisor, means["td_loss"] = divisor * mean_weight, means["td_loss"] / mean_weight
            means["weight_ess"] = jnp.square(means["weight_mean"]) / (means.pop("squares") + 1e-30)
        error, offset = means.pop("error"), train.state.offset
        state = train.state._replace(
            mean_weight=mean_weight,
            offset=None if offset is None else offset - OFFSET_RATE * error,
        )
        by_set = divisor[np.unique(sharing.set_of_agent, return_index=True)[1]]
        gradients = jax.tree.map(lambda x: x / by_set.reshape(-1, *[1] * (x.ndim - 1)), gradients)
        return gradients, state, {name: mean.mean() for name, mean in means.items()}

    def update(
        self, train: TrainState, batch: Trajectory, real: Array, clock: Clock, ages: Array = None
    ) -> tuple[TrainState, Metrics]:
        gradients, state, metrics = self._gradients(train, batch, real, ages)
        settings, (mixing, target, (of_network, of_mixer), *_) = self.settings, state
        train, of_network, more = self.descend(
            train, of_network, gradients[0], lambda: batch, clock
        )
        if of_mixer is not None:
            rate = settings.learning_rate * settings.learning_rate_factor(clock.before)
            mixing, of_mixer, metrics["mixer_grad_norm"] = optimiser.descend(
                settings, mixing, gradients[1], of_mixer, rate
            )
        online = train.policy.weights, mixing
        target = updates.synchronised(settings, target, online, train.updates)
        state = state._replace(mixing=mixing, target=target, optimisers=(of_network, of_mixer))
        return train._replace(state=state), metrics | more

    def learn(
        self, train: TrainState, rollout: Trajectory, clock: Clock
    ) -> tuple[TrainState, Metrics]:
        def from_replay(train: TrainState, batch: Trajectory, ages: Array) -> tuple:
            return self.update(train, batch, np.ones(len(ages), bool), clock, ages)

        def from_rollout(train: TrainState, envs: Array, real: Array) -> tuple:
            return self.update(train, rollout.of_environments(envs), real, clock)

        if self.settings.replay:
            return self.replay.learn(from_replay, train, rollout, clock)
        return updates.over_minibatches(self.settings, self.shards, from_rollout, train, clock.key)
