"""Which algorithm `auto` picks for a task, and why."""

from collections.abc import Iterator

from covey.algorithms.defaults import DEAR_STEP
from covey.algorithms.registry import ALGORITHMS
from covey.core.spec import TeamSpec

FEW_STEPS, FEW_EPISODES = 500_000, 1000
WIDE = 2048
"""The most numbers that `auto` lets a central critic read, since its cost grows with them."""


def candidates(
    team: TeamSpec | None, steps: int = 0, step_cost: float = 0, reward_density: float = 0
) -> Iterator[tuple[str, str]]:
    """Algorithms with the reason for each, best first. The first that can run is taken.

    `reward_density` is the share of a random team's steps in which the reward changes.
    """
    reason = "steps are cheap, and PPO learns the most in a given time"
    if team and step_cost:
        slow = step_cost >= DEAR_STEP
        few = steps <= FEW_STEPS
        if team.action_kind == "box":  # an episode that a trial could not measure may be long
            few = steps <= FEW_EPISODES * (team.max_steps or 1000)
        scarce = f"a step takes about {step_cost * 1000:g} ms" if slow else "the budget is small"
        replays = f"{scarce}, so it learns from each step many times, by replay"
        if team.image_shape:
            reason = "learning from images takes longer than playing, so replay would not pay"
        elif (slow or few) and team.action_kind == "box":
            yield "masac", f"actions are continuous and {replays}"
            reason = "masac cannot take this task with these settings"
        elif (slow or few) and team.action_kind == "discrete" and reward_density >= 0.5:
            # A mixer that reads what no agent knows can favour actions that only it could time.
            learner = "vdn" if team.state_size else "qmix"
            yield learner, f"rewards are dense and {replays}"
            reason = f"{learner} cannot take this task with these settings"
        elif (slow or few) and team.action_kind == "discrete":
            reason = "rewards are rare, and PPO explores better than Q-learning does"
        elif slow:
            reason = "the learners that replay cannot take these actions"
    if (
        team
        and not team.image_shape
        and (team.state_size or team.n_agents * team.vector_size) <= WIDE
    ):
        yield (
            "mappo",
            f"{reason}. Its critic sees the whole team, which shows effects that come late",
        )
    yield "ippo", reason
    for name in ("mappo", "vdn", "masac", *ALGORITHMS):
        if ALGORITHMS[name].built_in:
            yield name, "it is the first choice that takes the settings that you gave"
