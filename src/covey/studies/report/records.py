"""A finished run, as a report sees it."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np


def evaluated(evaluation: dict[str, Any], metric: str) -> float | None:
    """What an evaluation's summary holds of the metric, if anything."""
    if metric.startswith("info/"):
        return evaluation.get("info", {}).get(metric.removeprefix("info/"), {}).get("mean")
    return evaluation.get({"return": "mean_return", "win_rate": "win_rate"}.get(metric, ""))


@dataclass(frozen=True, eq=False)
class RunRecord:
    path: Path
    task: str
    arm: str
    seed: int
    settings: dict[str, Any] = field(repr=False)
    record: dict[str, Any] = field(repr=False)
    """Its run.json."""
    logged: dict[str, np.ndarray] = field(repr=False)
    """Every row of its metrics, by column."""
    ingredients: dict[str, str] = field(default_factory=dict, repr=False)
    column: str = ""
    """The one that holds the report's metric."""
    final: float | None = None
    """The metric in the final evaluation, whose episodes are not those of the curve."""

    @cached_property
    def _rows(self) -> np.ndarray:
        return np.flatnonzero(np.isfinite(self.logged.get(self.column, np.zeros(0))))

    @cached_property
    def curves(self) -> dict[str, np.ndarray]:
        """The rows that hold the report's metric."""
        return {name: values[self._rows] for name, values in self.logged.items()}

    @property
    def values(self) -> np.ndarray:
        return self.curves.get(self.column, np.zeros(0))

    @property
    def score(self) -> float:
        return float(self.values[-1] if self.final is None else self.final)

    @cached_property
    def training_seconds(self) -> np.ndarray:
        """The time of each point of the curve, had the run not had to start up and compile.

        All is compiled by the row after the first evaluation. Up to there, the later pace counts.
        """
        steps, seconds = self.logged["step"], self.logged["seconds"]
        warm = int(np.isfinite(self.logged.get("eval_return", steps)).argmax()) + 1
        if warm < len(steps) - 1:
            pace = (seconds[-1] - seconds[warm]) / (steps[-1] - steps[warm])
            seconds = pace * np.minimum(steps, steps[warm]) + np.maximum(seconds - seconds[warm], 0)
        return seconds[self._rows]

    @property
    def names(self) -> dict[str, Any]:
        return {"task": self.task, "arm": self.arm, "seed": self.seed}

    def facts(self) -> dict[str, Any]:
        """Its row of runs.csv."""
        evaluation = self.record["evaluation"]
        return self.names | {
            "algo": self.settings["algo"],
            "score": self.score,
            "return": evaluation.get("mean_return"),
            "win_rate": evaluation.get("win_rate"),
            **{name: self.record.get(name) for name in ("steps", "seconds", "team_reward")},
            "path": str(self.path),
        }
