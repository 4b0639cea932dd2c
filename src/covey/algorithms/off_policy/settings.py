"""The settings of the off-policy actor-critic algorithms."""

import math
from typing import Any, ClassVar

from covey.algorithms.defaults import has_memory, power_of_two, scheduled
from covey.algorithms.settings import ACTION_KINDS, ReplaySettings, ValueLossSettings
from covey.config.fields import MOST_STEPS, Fraction, Layers, Positive, Steps, setting, switch
from covey.config.settings import ActorSettings, Draft
from covey.config.validation import Count, Number
from covey.core.errors import SettingsError
from covey.core.spec import TeamSpec
from covey.maths.schedules import linear

UPDATE_SECONDS = 0.002
"""About what an update takes on one core, at the usual width. Twice the width triples it."""
WIDTH = 128
UPDATES, UPDATES_IN_PYTHON, MOST_UPDATES_A_STEP = 30_000, 150_000, 8
SLOTS_IN_A_BATCH, SLOTS_IN_A_TRACE, LONGEST_ROLLOUT = 128, 4, 32
ENTROPIES = {"box": (-3, -1.0, math.log(2)), "discrete": (0, 0.3, 1)}
"""The least, the usual and the greatest `target_entropy`."""


def _updates_a_step(steps: int, step_cost: float) -> float:
    """More where steps are dear: learning may take as long as simulating does."""
    fixed = max(min(steps, UPDATES), min(steps / 2, UPDATES_IN_PYTHON) if step_cost else 0)
    return max(fixed / steps, step_cost / UPDATE_SECONDS)


class OffPolicySettings(ReplaySettings, ValueLossSettings, ActorSettings):
    kinds: ClassVar[tuple[str, ...]] = ("off_policy",)
    actor_waits: ClassVar[bool] = True

    critic_hidden_size: Layers = setting((64,), "The critic's last dense layers.")
    learning_rate_critic: Positive | None = setting(
        None, "The critic's own learning rate. Unset, it follows `learning_rate`.", traced=True
    )
    td_lambda: Fraction = setting(
        0.0, "Lambda of the targets; 0 gives one-step targets.", traced=True
    )
    tau: Positive = setting(
        0.01, "The share of the way that target networks move in an update.", traced=True, le=1
    )
    gradient_steps: Count = setting(
        1, "Updates for every `training_frequency` steps.", traced=True, ge=1, le=1000
    )
    actor_update_delay: Steps = setting(2, "Updates of the critics for each one of the actor.")

    @classmethod
    def choose_defaults(cls, draft: Draft, team: TeamSpec | None) -> None:
        steps, cost = draft.running_steps, draft.step_cost or 0.0
        episode = (team and team.max_steps) or 1000
        draft.default(use_layer_norm=True)
        if team and team.turn_based:  # a waiting agent's value must depend on the move it made
            draft.default(use_last_action=True)
        if "training_frequency" not in draft.values:
            rate = _updates_a_step(steps, cost)
            draft.default(
                training_frequency=power_of_two(1 / rate, 1, 2**16),
                gradient_steps=power_of_two(rate, 1, MOST_UPDATES_A_STEP),
            )
        # Each environment plays some episodes, and a rollout is a small part of the run.
        most = 8 if cost else 64
        draft.default(parallels=power_of_two(steps / max(20 * episode, 10_000), 1, most))
        is_large = team and team.n_agents * team.vector_size + team.action_slots.size > 2 * WIDTH
        width = 2 * WIDTH if is_large or cost > 3 * UPDATE_SECONDS else WIDTH
        draft.default(actor_hidden_size=(WIDTH,) * 2, critic_hidden_size=(width,) * 2)
        draft.default(optimizer="adam", learning_rate=1e-3)
        # A team that turns greedy while its critics are young keeps the first habit that paid.
        draft.default(start_training=min(steps // 20, 5000), schedule_steps=max(steps // 4, 1))
        draft.default(critic_warmup_steps=draft.start_training + steps // 40)
        scheduled(draft, "gamma", "start_gamma", min(max(1 - 10 / episode, 0.95), 0.99), 0.99)
        draft.default(td_lambda=0.0 if draft.sequence_length == 1 else 0.7)
        if has_memory(draft):
            horizon = min(episode + 1, draft.sequence_length or LONGEST_ROLLOUT)
            draft.default(horizon_size=horizon)
            length = draft.sequence_length or draft.horizon_size
            draft.default(batch_size=max(SLOTS_IN_A_BATCH // length, 16))
        else:
            draft.default(horizon_size=8, representation_hidden_size=())
            draft.default(sequence_length=SLOTS_IN_A_TRACE if draft.td_lambda else 1)
            draft.default(batch_size=max(SLOTS_IN_A_BATCH // (draft.sequence_length or 1), 16))
        super().choose_defaults(draft, team)

    @property
    def needs_sequences(self) -> bool:
        return self.use_rnn or self.td_lambda > 0

    @property
    def usual_buffer(self) -> int:
        return min(max(self.running_steps // 3, super().usual_buffer), 1_000_000)

    def updates_due(self, steps: Any) -> Any:
        return super().updates_due(steps) * self.gradient_steps

    def conflicts(self, new_run: bool) -> dict[str, bool]:
        return super().conflicts(new_run) | {
            f"{self.algo} cannot learn messages, as replay does not keep them; use iac, "
            "central_v, ippo or mappo, or coordination=signal": self.coordination == "message",
            "td_lambda needs sequences of more than one step; raise sequence_length": (
                self.td_lambda > 0 and self.length == 1
            ),
            f"gradient_steps={self.gradient_steps} would make over {MOST_STEPS:,} updates": (
                self.updates_due(self.running_steps) > MOST_STEPS
            ),
        }

    def check_task(self, team: TeamSpec) -> None:
        super().check_task(team)
        others = "use iac, central_v, ippo or mappo"
        if team.action_kind not in ("box", "discrete"):
            raise SettingsError(
                f"{self.algo} needs Box or Discrete actions, but {self.task} has "
                f"{ACTION_KINDS[team.action_kind]} ones; {others}"
            )
        for index, box, _ in team.action_boxes():
            if not box.bounded.all():
                raise SettingsError(
                    f"{self.algo} squashes actions between their bounds, but "
                    f"{team.names[index]}'s in {self.task} lack one; give its Box a low and a "
                    f"high, or {others}"
                )


class MADDPGSettings(OffPolicySettings):
    start_noise: Fraction = setting(
        0.5,
        "Exploration at the start: the standard deviation of the noise on a Box action whose "
        "bounds are -1 and 1, or epsilon for a Discrete one.",
        traced=True,
    )
    end_noise: Fraction = setting(0.1, "The same after `schedule_steps`.", traced=True)
    target_noise: Fraction = setting(0.0, "The same for the target's actions.", traced=True)
    actor_update_delay: Steps = setting(1, "Updates of the critics for each one of the actor.")


class MATD3Settings(MADDPGSettings):
    target_noise: Fraction = setting(0.1, "The same for the target's actions.", traced=True)
    actor_update_delay: Steps = setting(2, "Updates of the critics for each one of the actor.")


class SACSettings(OffPolicySettings):
    alpha: Positive = setting(
        0.1, "The temperature, which weights the entropy, or where it starts.", traced=True
    )
    use_automatic_entropy_tuning: bool = setting(
        True, "Move the temperature so that the entropy follows `target_entropy`."
    )
    target_entropy: Number | None = setting(
        None,
        "For Box actions, nats for each dimension; unset, -1. For Discrete ones, a share of the "
        "most that the legal actions allow; unset, 0.3.",
        needs=switch("use_automatic_entropy_tuning"),
        traced=True,
    )
    extra_entropy: Fraction = setting(
        0.0,
        "The target starts this share of the way up to the entropy of even draws, and falls to "
        "`target_entropy` over `schedule_steps`.",
        needs=switch("use_automatic_entropy_tuning"),
        traced=True,
    )

    @classmethod
    def choose_defaults(cls, draft: Draft, team: TeamSpec | None) -> None:
        draft.default(extra_entropy=0.8)
        super().choose_defaults(draft, team)

    def scheduled(self, steps: Any) -> dict[str, Any]:
        now = linear(self.extra_entropy, 0.0, steps, self.schedule_steps)
        return super().scheduled(steps) | {"extra_entropy": now}

    def _last_entropy(self, team: TeamSpec) -> float:
        usual = ENTROPIES[team.action_kind][1]
        return usual if self.target_entropy is None else self.target_entropy

    def entropy_target(self, team: TeamSpec) -> float:
        last, most = self._last_entropy(team), ENTROPIES[team.action_kind][2]
        return last + self.extra_entropy * (most - last)

    def check_task(self, team: TeamSpec) -> None:
        super().check_task(team)
        low, _, high = ENTROPIES[team.action_kind]
        if self.use_automatic_entropy_tuning and not low < self._last_entropy(team) < high:
            raise SettingsError(
                f"no policy could keep to target_entropy={self.target_entropy} with the actions "
                f"of {self.task}; it must lie between {low} and {high:.2f}"
            )
