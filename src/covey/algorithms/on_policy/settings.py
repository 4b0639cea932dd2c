"""The settings of the on-policy actor-critic algorithms."""

import math
from typing import Annotated, Any, ClassVar, Literal

from covey.algorithms import defaults
from covey.algorithms.settings import ActionValueSettings, MinibatchSettings, ValueLossSettings
from covey.config.fields import Condition, Fraction, Layers, Lower, Positive, setting, switch
from covey.config.settings import ActorSettings, Draft
from covey.config.validation import Number
from covey.core.spec import TeamSpec
from covey.maths.schedules import geometric, lengthening


class ActorCriticSettings(ValueLossSettings, MinibatchSettings, ActorSettings):
    actor_waits: ClassVar[bool] = True
    rollout_share: ClassVar[float] = 0.5
    """With one pass over each, rollouts are smaller than PPO's, so that there are more."""

    critic_hidden_size: Layers = setting((64,), "The critic's last dense layers.")
    learning_rate_critic: Positive | None = setting(
        None, "The critic's own learning rate. Unset, it follows `learning_rate`.", traced=True
    )
    ent_coef: Number = setting(0.01, "Weight of the entropy bonus.", traced=True, ge=0)
    start_ent_coef: Number | None = setting(
        None, "Its weight at the start, from which it moves to `ent_coef`.", traced=True, ge=0
    )
    min_std: Positive | None = setting(
        None,
        "The least standard deviation of a Box action, where its bounds are -1 and 1.",
        traced=True,
    )
    start_min_std: Positive | None = setting(
        None,
        "The same at the start, from which it falls to `min_std`.",
        needs=Condition("min_std", lambda settings: settings.min_std is not None),
        traced=True,
    )
    centre_coef: Number = setting(
        0.0,
        "Draws a Box action's mean to the middle of its bounds, with this multiple of `ent_coef`.",
        traced=True,
        ge=0,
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
    use_popart: bool = setting(
        False,
        "Standardise by recent returns only, and keep the critic's values as that scale changes.",
        needs=switch("use_value_norm"),
    )
    use_value_clip: bool = setting(False, "Clip the critic's change, as PPO can.")
    value_clip_range: Positive = setting(
        0.2, "The largest change.", needs=switch("use_value_clip"), traced=True
    )

    @classmethod
    def choose_defaults(cls, draft: Draft, team: TeamSpec | None) -> None:
        defaults.choose_learning(draft, team)
        horizon = cls.rollout_share * 3 * defaults.episode_length(team) ** 0.5
        slots = cls.rollout_share * max(draft.running_steps**0.5, 256)
        least = int(16 * cls.rollout_share)
        defaults.choose_rollouts(draft, team, slots, defaults.power_of_two(horizon, least, 64))
        draft.default(learning_rate=3e-3, n_minibatch=2, use_popart=True)
        if team and team.action_kind == "box":
            defaults.scheduled(draft, "ent_coef", "start_ent_coef", 0.07, 0.0005)
        if team and team.has_boxes and not draft.init_from:
            draft.default(centre_coef=2.0)
            defaults.scheduled(draft, "min_std", "start_min_std", 0.5, 0.03)
        defaults.scheduled(draft, "ent_coef", "start_ent_coef", 0.06, 0.01)
        super().choose_defaults(draft, team)

    def scheduled(self, steps: Any) -> dict[str, Any]:
        over = self.schedule_steps
        now = {"ent_coef": geometric(self.start_ent_coef, self.ent_coef, steps, over, floor=1e-3)}
        if self.min_std is not None:
            now["min_std"] = geometric(self.start_min_std, self.min_std, steps, over, floor=0)
        return super().scheduled(steps) | now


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

    @classmethod
    def choose_defaults(cls, draft: Draft, team: TeamSpec | None) -> None:
        # A low lambda trusts the critic to foresee what an action brings. An agent's own critic
        # cannot, where that reaches the reward by way of teammates that it does not see.
        if "critic_input" in cls.model_fields:
            defaults.scheduled(draft, "gae_lambda", "start_lambda", 0.6, 0.9)
        else:  # so its first horizon is shortened by the discount alone
            defaults.choose_discount(draft, team, shortening=2.5)
        draft.default(gae_lambda=0.9)
        super().choose_defaults(draft, team)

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
    kinds: ClassVar[tuple[str, ...]] = ("actor_critic", "policy_gradient")


class CentralVSettings(CentralSettings, IACSettings):
    pass


class IPPOSettings(GAESettings):
    kinds: ClassVar[tuple[str, ...]] = ("actor_critic", "ppo")
    rollout_share: ClassVar[float] = 1.0

    clip_range: Positive = setting(0.2, "How far PPO's ratio may move from 1.", traced=True)

    @classmethod
    def choose_defaults(cls, draft: Draft, team: TeamSpec | None) -> None:
        draft.default(learning_rate=2e-3)
        draft.default(n_epochs=min(math.ceil(2 * defaults.reuse(draft, team)), 6), n_minibatch=4)
        super().choose_defaults(draft, team)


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

    @classmethod
    def choose_defaults(cls, draft: Draft, team: TeamSpec | None) -> None:
        # These advantages are the critic's opinion, with no noise from the return. Standardised,
        # they would make the policy sure of itself before the critic had tried the other actions.
        defaults.scheduled(draft, "ent_coef", "start_ent_coef", 0.6, 0.15)
        defaults.scheduled(draft, "td_lambda", "start_lambda", 0.2, 0.6)
        draft.default(learning_rate=2e-3, n_minibatch=4, sync_frequency=1)
        draft.default(start_greedy=0.1, end_greedy=0.02)
        super().choose_defaults(draft, team)


class CentralQSettings(CentralSettings, QCriticSettings):
    pass
