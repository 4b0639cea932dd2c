"""Rules by which defaults follow from the task and the budget. `docs/defaults.md` lists them."""

import math
from typing import Any

from covey.config.settings import Draft, Settings
from covey.config.team_names import names_teacher
from covey.core.spec import TeamSpec

USUAL_EPISODE = 100
"""Stands in for an episode's length where that is not known."""
LONGEST_SEQUENCE, SHORT_EPISODE = 128, 32
DEAR_STEP = 2e-3
MOST_IMAGES, FEWEST_ENVIRONMENTS = 4096, 8


def power_of_two(value: float, least: int, most: int) -> int:
    """The nearest one within the bounds."""
    return min(max(int(2 ** round(math.log2(max(value, 1)))), least), most)


def episode_length(team: TeamSpec | None) -> int:
    return (team and team.max_steps) or USUAL_EPISODE


def has_memory(draft: Draft) -> bool:
    return bool(draft.use_rnn or draft.memory != "gru")


def scheduled(draft: Draft, name: str, start_name: str, start: float, end: float) -> None:
    """A value that moves from `start` to `end`, unless it was given, and so stays as it is.

    A policy that is good already would only be harmed by the early values.
    """
    if name not in draft.values and not draft.init_from:
        draft.default(**{start_name: round(start, 4)})
    draft.default(**{name: round(end, 4)})


def skilled_start(kind: type[Settings], given: dict, team: TeamSpec | None) -> dict[str, Any]:
    """What `init_from` changes besides the schedules. Wide exploration would undo its skill."""
    if not (start := given.get("init_from")):
        return {}
    values = {"start_greedy": 0.05, "start_noise": 0.1, "alpha": 0.01, "extra_entropy": 0.0}
    if names_teacher(start) and team and team.has_boxes and "gae_lambda" in kind.model_fields:
        # An imitation's noise is narrow, so usual steps would jolt it, and a critic's bias lead it.
        values |= {"gamma": 0.995, "gae_lambda": 0.92}
        if (length := episode_length(team)) <= SHORT_EPISODE:  # then returns need no critic
            values |= {"gamma": 1.0, "gae_lambda": 1.0, "horizon_size": 2 * (length + 1)}
        if "learning_rate" not in given:
            values |= {"learning_rate": 5e-4, "learning_rate_critic": 3e-3}
    return {name: value for name, value in values.items() if name in kind.model_fields}


def choose_discount(draft: Draft, team: TeamSpec | None, shortening: float = 1.0) -> None:
    """Quick effects are learned first, with little noise, and then those that take an episode."""
    length = episode_length(team)
    start = 1 - shortening * min(max(length**-0.5, 0.05), 0.2)
    if team and team.has_boxes:  # short sight drives such actions to a bound, where they stick
        start = 0.95
    scheduled(draft, "gamma", "start_gamma", start, min(max(1 - 0.6 / length, 0.975), 0.995))


def choose_learning(draft: Draft, team: TeamSpec | None) -> None:
    """What suits on-policy actor-critics and Q-learning alike."""
    choose_discount(draft, team)
    draft.default(schedule_steps=max(draft.running_steps * 4 // 5, 1))
    draft.default(optimizer="muon", use_layer_norm=True)


def choose_rollouts(draft: Draft, team: TeamSpec | None, slots: float, horizon: int) -> None:
    """Rollouts of about `slots` slots in all, and of `horizon` slots for each environment."""
    if has_memory(draft):
        # Gradients stop at a rollout's start, so a rollout holds whole episodes where it can.
        whole = team.max_steps + 1 if team and team.max_steps else LONGEST_SEQUENCE
        horizon = min(whole * max(horizon // whole, 1), LONGEST_SEQUENCE)
    elif team and team.image_shape:
        horizon = min(horizon, 16)
    draft.default(horizon_size=horizon)
    most = 1024
    if team and team.image_shape:
        fitting = MOST_IMAGES // (draft.horizon_size * team.n_agents)
        most = max(2 ** fitting.bit_length() // 2, FEWEST_ENVIRONMENTS)
    draft.default(parallels=power_of_two(slots / draft.horizon_size, FEWEST_ENVIRONMENTS, most))


def reuse(draft: Draft, team: TeamSpec | None) -> float:
    """How much learning each step is worth, where 1 suits a million cheap steps.

    It rises as the budget falls, and where a step takes longer to simulate than to learn from.
    """
    if team and team.image_shape:  # learning from images costs more than simulating them
        return 1.0
    cheap = (1e6 / draft.running_steps) ** 0.5
    if not draft.step_cost:
        return cheap
    # One threshold, so that noise in the timing seldom changes a run.
    return max(2**0.5 * cheap, 4.0 if draft.step_cost >= DEAR_STEP else 2.0)
