"""Count how often a team's Box actions lie at their bounds."""

import numpy as np

from covey.policies.spec import PolicySpec

EDGE = 0.95
"""From where, between the centre at 0 and a bound at 1, an action counts as at that bound."""
ALWAYS = 0.98


class Saturation:
    def __init__(self, spec: PolicySpec) -> None:
        has_boxes = spec.no_actions().dtype.kind == "f"
        centre, radius, low, high = spec.action_ranges if has_boxes else np.zeros((4, 0))
        self._bounded = (radius > 0) & np.isclose(high / 2 - low / 2, radius)
        self._edges = centre - EDGE * radius, centre + EDGE * radius
        self._at_ends, self._steps = np.zeros((2, *centre.shape)), 0

    def add(self, actions: np.ndarray) -> None:
        """`actions` is [step, agent, dimension], as the environment takes them."""
        if self._bounded.any():
            self._at_ends += (actions <= self._edges[0]).sum(0), (actions >= self._edges[1]).sum(0)
            self._steps += len(actions)

    @property
    def stuck(self) -> float | None:
        """The share of the bounded dimensions that were nearly always at the same end."""
        if not self._steps:
            return None
        return float((self._at_ends.max(0)[self._bounded] >= ALWAYS * self._steps).mean())
