"""What a run says of itself: warnings as it trains, and at its end a curve and a record."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from covey.config.settings import Settings
from covey.config.team_names import RANDOM
from covey.core.spaces import Box, leaves
from covey.core.spec import TeamSpec
from covey.core.text import printable
from covey.storage.curve import draw_curve
from covey.storage.folder import CURVE
from covey.storage.metrics import Row
from covey.training.diagnosis import diagnose
from covey.training.progress import Display
from covey.training.scoreboard import Standing, columns

LOOKS = 100
"""How often a run's history is read, besides at evaluations, so that many rows cost no more."""


class Verdicts:
    def __init__(self, settings: Settings, team: TeamSpec, display: Display) -> None:
        self._settings, self._display = settings, display
        parts = (part for agent in team.agents for _, part in leaves(agent.action_space))
        self._box_size = sum(p.size for p in parts if isinstance(p, Box)) / team.n_agents
        self._said: set[str] = set()
        self._looked_at = 0.0
        self.warnings: dict[str, str] = {}
        """Those that held when the run last ended."""

    def warn(self, rows: Sequence[Row]) -> None:
        """Say each trouble once. What holds at the very end goes into the result instead."""
        progress = rows[-1]["step"] / self._settings.running_steps
        if progress < 1 and ("eval_return" in rows[-1] or progress > self._looked_at + 1 / LOOKS):
            self._looked_at = progress
            for name, text in diagnose(rows, progress, self._box_size).items():
                if name not in self._said:
                    self._said.add(name)
                    self._display.say(f"Warning: {text}")

    def conclude(self, run: Path, rows: Sequence[Row], final: Standing) -> dict[str, Any]:
        """Draw the curve, and return what run.json holds of the run's end."""
        scored, title = final[RANDOM], f"{self._settings.algo} on {self._settings.task}"
        lines = _reference_lines(final, rows[-1])
        draw_curve(run / CURVE, rows, title, scored.team_reward, scored.step_limit, lines)
        # The final comparisons count, so that no warning contradicts the verdict printed above it.
        compared = {name: x for name, x in columns(final).items() if name.startswith("over_")}
        self.warnings = diagnose([*rows[:-1], rows[-1] | compared], 1, self._box_size)
        return {"references": _references(final), "warnings": self.warnings}


def _references(standing: Standing) -> dict[str, dict]:
    summaries = {role: paired.summary() for role, paired in standing.items()}
    compared = "difference", "difference_interval", "verdict"
    return {role: s["against"] | {key: s[key] for key in compared} for role, s in summaries.items()}


def _reference_lines(standing: Standing, last: Row) -> dict[str, float]:
    """Each team's line lies the paired difference below the `last` evaluation."""
    return {
        "random" if role == RANDOM else f"baseline {printable(paired.against_name)}": (
            last["eval_return"] - last[f"over_{role}"]
            if f"over_{role}" in last
            else paired.against.mean_return
        )
        for role, paired in standing.items()
        if paired.against
    }
