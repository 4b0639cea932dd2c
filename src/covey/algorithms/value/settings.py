"""The settings of the Q-learning algorithms."""

from typing import Any, ClassVar

from covey.algorithms import defaults
from covey.algorithms.settings import (
    ActionValueSettings,
    MinibatchSettings,
    ReplaySettings,
    ValueLossSettings,
)
from covey.config.fields import Layers, Steps, Width, setting, switch
from covey.config.settings import DENSE_HEAD, Draft
from covey.core.spec import TeamSpec

SLOTS_IN_A_BATCH = 256


class QLearningSettings(ReplaySettings, ActionValueSettings, ValueLossSettings, MinibatchSettings):
    kinds: ClassVar[tuple[str, ...]] = ("q_learning",)

    q_hidden_size: Layers = setting((64,), "The Q network's last dense layers.", needs=DENSE_HEAD)
    double_q: bool = setting(True, "Let the online network choose the next action.")
    use_value_centring: bool = setting(
        False, "Follow the values' mean with one number, so that the network learns the rest."
    )
    replay: bool = setting(True, "Learn from a buffer, not the latest rollout alone.")
    importance_sampling: bool = setting(
        False, "Weight old steps by how likely the teammates' actions are now. Mixers refuse it."
    )
    fingerprint: bool = setting(False, "Add epsilon and the step count to inputs.")
    fingerprint_steps: Steps | None = setting(
        None,
        "Divides the step count. Unset, `running_steps` when the run is created.",
        needs=switch("fingerprint"),
        traced=True,
    )

    @classmethod
    def choose_defaults(cls, draft: Draft, team: TeamSpec | None) -> None:
        if team and team.turn_based:  # a waiting agent's value must depend on the move it made
            draft.default(use_last_action=True)
        defaults.choose_learning(draft, team)
        steps, one_step = draft.running_steps, draft.importance_sampling
        one_step = one_step or draft.sequence_length == 1 or draft.values.get("td_lambda") == 0
        draft.default(td_lambda=0.0 if one_step else 0.3, use_value_centring=True)
        draft.default(learning_rate=1.5e-3, grad_clip_norm=10.0, sync_frequency=20)
        if draft.sequence_length:
            draft.default(horizon_size=min(draft.sequence_length, 8))
        defaults.choose_rollouts(draft, team, max(steps**0.5, 256) / 2, 8)
        if not defaults.has_memory(draft):
            draft.default(sequence_length=1 if one_step else 4)
        length = draft.sequence_length or draft.horizon_size
        draft.default(batch_size=defaults.power_of_two(SLOTS_IN_A_BATCH / length, 8, 256))
        slots = max(draft.batch_size * length / 2, SLOTS_IN_A_BATCH)
        between = slots / 2 / defaults.reuse(draft, team) ** 2
        draft.default(training_frequency=defaults.power_of_two(between, 4, 512))
        super().choose_defaults(draft, team)

    @property
    def head_sizes(self) -> tuple[int, ...]:
        return self.q_hidden_size

    @property
    def uses_replay(self) -> bool:
        return self.replay

    @property
    def needs_sequences(self) -> bool:
        return self.use_rnn or self.td_lambda > 0

    def completed(self) -> dict[str, Any]:
        values = super().completed()
        values["fingerprint_steps"] = self.fingerprint_steps or self.running_steps
        values["overlap"] &= not self.fingerprint
        if self.importance_sampling:
            values["replay"] = True
        if self.importance_sampling or (self.replay and self.sequence_length == 1):
            values["td_lambda"] = 0.0
        return values

    def conflicts(self, new_run: bool) -> dict[str, bool]:
        return super().conflicts(new_run) | {
            "importance_sampling corrects old data, so it needs replay=true": (
                self.importance_sampling and not self.replay
            ),
            "importance_sampling corrects one step at a time, so it needs td_lambda=0": (
                self.importance_sampling and self.td_lambda > 0
            ),
            "a fingerprint must be that of the policy that played, so it needs overlap=false": (
                self.fingerprint and self.overlap
            ),
            "td_lambda needs sequences of more than one step; raise sequence_length": (
                self.replay and self.td_lambda > 0 and self.length == 1
            ),
        }


class MixingSettings(QLearningSettings):
    def conflicts(self, new_run: bool) -> dict[str, bool]:
        return {
            f"{self.algo} mixes the agents' values into one for the team, so it cannot use "
            "individual_rewards; use iql": self.individual_rewards,
            f"importance_sampling weights each agent's own TD error, which {self.algo} does not "
            "have; use iql": self.importance_sampling,
        } | super().conflicts(new_run)


class QPLEXSettings(MixingSettings):
    hidden_dim_hyper_net: Width = setting(64, "Width of the networks that make a mixer's weights.")


class QMIXSettings(QPLEXSettings):
    hidden_dim_mixing_net: Width = setting(32, "Width of QMIX's mixing layer.")
