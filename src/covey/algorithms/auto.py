"""Which algorithm `auto` picks for a task, and why."""

from collections.abc import Iterator

from covey.algorithms.registry import ALGORITHMS
from covey.core.spec import TeamSpec


def candidates(team: TeamSpec | None, steps: int, step_cost: float) -> Iterator[tuple[str, str]]:
    """Algorithms with the reason for each, best first. The first that can run is taken."""
    yield "ippo", "PPO learns the most in a given time where steps are cheap"
    for name in ("mappo", "vdn", *ALGORITHMS):
        if ALGORITHMS[name].built_in:
            yield name, "it is the first choice that takes the settings that you gave"
