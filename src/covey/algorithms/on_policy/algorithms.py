"""The built-in on-policy algorithms. Each is a choice of critic and of objective."""

import jax.numpy as jnp

from covey.algorithms import updates
from covey.algorithms.on_policy import critics, settings
from covey.algorithms.on_policy.actor_critic import ActorCritic
from covey.algorithms.on_policy.critics import (
    Critic,
    counterfactual_advantage,
    generalised_advantage,
)
from covey.algorithms.state import Metrics, TrainState
from covey.core.trajectories import Array, Trajectory
from covey.maths.distributions import Categorical
from covey.maths.noise import uniform
from covey.policies.policy import Policy


class IAC(ActorCritic):
    Settings = settings.IACSettings
    critic = Critic((critics.OWN_V,), generalised_advantage, centre=True)


class CentralV(ActorCritic):
    Settings = settings.CentralVSettings
    reads_state = True
    critic = Critic((critics.CENTRAL_V,), generalised_advantage, centre=True)


class IPPO(ActorCritic):
    Settings = settings.IPPOSettings
    critic = IAC.critic

    def objective(self, log_probs: Array, log_ratio: Array, advantages: Array) -> Metrics:
        ratio, reach = jnp.exp(log_ratio), self.settings.clip_range
        clipped = jnp.clip(ratio, 1 - reach, 1 + reach)
        return {
            "actor_loss": -jnp.minimum(ratio * advantages, clipped * advantages),
            "approx_kl": ratio - 1 - log_ratio,
            "clip_fraction": ratio != clipped,
        }


class MAPPO(IPPO):
    Settings = settings.MAPPOSettings
    reads_state = True
    critic = CentralV.critic


class IACQ(ActorCritic):
    """A critic that values actions has a target network, and its policy a bounded softmax."""

    Settings = settings.QCriticSettings
    exploration = "bounded_softmax"
    critic = Critic((critics.OWN_Q,), counterfactual_advantage, centre=True)

    @property
    def trace_decay(self) -> Array:
        return self.settings.td_lambda

    @property
    def lags(self) -> bool:
        return bool(self.settings.sync_frequency > 1)

    def act(self, policy: Policy, steps: Array) -> Policy:
        return updates.with_epsilon(self.settings, policy, steps)

    def choices(
        self, train: TrainState, rollout: Trajectory, key: Array
    ) -> tuple[Categorical | None, Array | None]:
        policy, actions, envs = train.policy, rollout.actions, self.settings.parallels
        legal = policy.legal(rollout.timesteps)
        choices = policy.action_distribution(policy.outputs(rollout), None, legal)
        assert isinstance(choices, Categorical)
        # The last slot has not been played yet, so bootstrap from a fresh draw of the policy.
        noise = uniform(key, envs * actions.shape[2]).reshape(envs, -1)
        last = Categorical(choices.log_probs[:, -1]).sample(self.shards.own(noise))
        return choices, jnp.concatenate([actions, last[None]])


class CentralQV(IACQ):
    Settings = settings.CentralQSettings
    reads_state = True
    critic = Critic(
        (critics.CENTRAL_Q, critics.CENTRAL_V), lambda q, v: q.value - v.value, centre=True
    )


class COMA(IACQ):
    Settings = settings.CentralQSettings
    reads_state = True
    critic = Critic((critics.CENTRAL_Q,), counterfactual_advantage, centre=True)
