"""The settings of the on-policy actor-critic algorithms."""

from typing import Annotated, Any, ClassVar, Literal

from covey.algorithms.settings import ActionValueSettings, MinibatchSettings, ValueLossSettings
from covey.config.fields import Condition, Fraction, Layers, Lower, Positive, setting, switch
from covey.config.settings import ActorSettings
from covey.config.validation import Number
from covey.maths.schedules import geometric, lengthening


class ActorCriticSettings(ValueLossSettings, MinibatchSettings, ActorSettings):
    actor_waits: ClassVar[bool] = True

    critic_hidden_size: Layers = setting((64,), "The critic's last dense layers.")
    learning_rate_critic: Positive | None = setting(
        None, "The critic's own learning rate. Unset, it follows `learning_rate`.", traced=True
    )
    ent_coef: Number = setting(0.01, "Weight of the entropy bonus.", traced=True, ge=0)
    start_ent_coef: Number | None = setting(
        None, "Its weight at the start, from which it moves to `ent_coef`.", traced=True, ge=0
    )
    vf_coef: Positive = setting(
        0.5,
        "Weight of the critic's loss. The critic has its own optimiser, so this matters only "
        "against clipping and weight decay; `learning_rate_critic` sets its pace.",
        traced=True,
    )
    use_advnorm: bool = setting(True, "Standardise each rollout's advantages.")
    optimism: Fraction = setting(
        0.0,
        "The share of each negative advantage that is dropped, so that a teammate's exploring "
        "does not condemn a good action.",
        traced=True,
    )
    use_value_norm: bool = setting(True, "Standardise the critic's targets.")
    use_value_clip: bool = setting(False, "Clip the critic's change, as PPO can.")
    value_clip_range: Positive = setting(
        0.2, "The largest change.", needs=switch("use_value_clip"), traced=True
    )

    def scheduled(self, steps: Any) -> dict[str, Any]:
        now = geometric(self.start_ent_coef, self.ent_coef, steps, self.schedule_steps, floor=1e-3)
        return super().scheduled(steps) | {"ent_coef": now}


class GAESettings(ActorCriticSettings):
    gae_lambda: Fraction = setting(
        0.9,
        "Lambda of the advantages and of the critic's targets; 0 gives the TD error.",
        traced=True,
    )
    start_lambda: Fraction | None = setting(
        None,
        "Lambda at the start, from which it moves to `gae_lambda` or `td_lambda`.",
        traced=True,
    )

    def scheduled(self, steps: Any) -> dict[str, Any]:
        now = lengthening(self.start_lambda, self.gae_lambda, steps, self.schedule_steps)
        return super().scheduled(steps) | {"gae_lambda": now}


class PolicyGradientSettings(ActorCriticSettings):
    use_importance_weights: bool = setting(
        True,
        "Weight a rollout's later updates by the policy's change since, as PPO always does.",
        needs=Condition(
            "n_epochs or n_minibatch above 1", lambda s: s.n_epochs * s.n_minibatch > 1
        ),
    )


class CentralSettings(ActorCriticSettings):
    critic_input: Annotated[Literal["history_and_state", "state"], Lower] = setting(
        "history_and_state",
        "What a central critic reads: `history_and_state`, or `state`, which risks bias.",
    )


class IACSettings(PolicyGradientSettings, GAESettings):
    kinds: ClassVar[tuple[str, ...]] = ("actor_critic", "v_critic")


class CentralVSettings(CentralSettings, IACSettings):
    pass


class IPPOSettings(GAESettings):
    kinds: ClassVar[tuple[str, ...]] = ("actor_critic", "v_critic", "ppo")

    clip_range: Positive = setting(0.2, "How far PPO's ratio may move from 1.", traced=True)


class MAPPOSettings(CentralSettings, IPPOSettings):
    pass


class HAPPOSettings(MAPPOSettings):
    kinds: ClassVar[tuple[str, ...]] = (*MAPPOSettings.kinds, "mappo")

    def completed(self) -> dict[str, Any]:
        return super().completed() | {"use_parameter_sharing": False}

    def conflicts(self, new_run: bool) -> dict[str, bool]:
        return super().conflicts(new_run) | {
            f"{self.algo} updates one agent at a time, so it needs use_parameter_sharing=false; "
            "use mappo to share": bool(self.use_parameter_sharing),
            f"{self.algo} improves the team's return, so it cannot use individual_rewards; use "
            "mappo": self.individual_rewards,
        }


class QCriticSettings(ActionValueSettings, PolicyGradientSettings):
    kinds: ClassVar[tuple[str, ...]] = ("actor_critic", "q_critic")


class CentralQSettings(CentralSettings, QCriticSettings):
    pass
