"""What a set of runs shows. Nothing here imports JAX."""

import itertools
import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from covey.core.errors import SettingsError, unknown
from covey.core.tables import format_table, screen_width, wrap
from covey.core.terminal import readable
from covey.maths.intervals import mean_band
from covey.studies.report import bootstrap
from covey.studies.report.bootstrap import LEAST_SEEDS, Estimate
from covey.studies.report.records import Found, RunRecord

MOST_ARMS_IN_ALL_PAIRS = 12
ALL_TASKS = "all shared tasks"


class Comparison(NamedTuple):
    task: str
    first: str
    second: str
    chance: Estimate
    """That a run of `first` beats a run of `second`."""
    verdict: str


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


class Curves(NamedTuple):
    x: np.ndarray
    values: np.ndarray
    """[seed, point]"""


def _cells(estimate: Estimate) -> list[str]:
    value, low, high = estimate
    return [readable(value), "none" if math.isnan(low) else f"{readable(low)} to {readable(high)}"]


class Results:
    """Runs grouped by task and arm. The runs of a group differ in nothing but their seed."""

    def __init__(self, found: Found, metric: str) -> None:
        self.runs, self.failures, self.metric = found.runs, found.failures, metric
        self._notes = found.notes
        self.groups: dict[str, dict[str, list[RunRecord]]] = {}
        for run in self.runs:
            self.groups.setdefault(run.task, {}).setdefault(run.arm, []).append(run)
        self.tasks = list(self.groups)
        self.arms = list(dict.fromkeys(run.arm for run in self.runs))

    def _group(self, task: str, arm: str) -> list[RunRecord]:
        if task not in self.groups:
            raise unknown("task", task, self.groups)
        if arm not in self.groups[task]:
            raise unknown("arm", arm, self.groups[task])
        return self.groups[task][arm]

    def scores(self, task: str, arm: str) -> np.ndarray:
        """Each seed's final value of the metric."""
        return np.array([run.score for run in self._group(task, arm)])

    def mean(self, task: str, arm: str) -> Estimate:
        return Estimate(*map(float, mean_band(self.scores(task, arm))))

    def curves(self, task: str, arm: str, x: Literal["step", "seconds"] = "step") -> Curves:
        """Every seed's curve, interpolated at the same points over the span that all cover."""
        runs = self._group(task, arm)
        axes = [run.curves[x] for run in runs]
        points = axes[0]
        if not all(np.array_equal(axis, points) for axis in axes):
            end = min(axis[-1] for axis in axes)
            start = min(max(axis[0] for axis in axes), end)
            points = np.unique(np.linspace(start, end, max(map(len, axes))))
        return Curves(points, np.array([np.interp(points, r.curves[x], r.values) for r in runs]))

    def scaled(self, task: str, arm: str) -> np.ndarray:
        """Scores from 0 to 1: the least and the most that any run of the task ever logged."""
        low, high = self._limits[task]
        return (self.scores(task, arm) - low) / ((high - low) or 1)

    @cached_property
    def _limits(self) -> dict[str, tuple[float, float]]:
        values = {
            task: np.hstack([[*run.values, run.score] for runs in arms.values() for run in runs])
            for task, arms in self.groups.items()
        }
        return {task: (each.min(), each.max()) for task, each in values.items()}

    def _shared_tasks(self, *arms: str) -> list[str]:
        return [task for task, held in self.groups.items() if all(arm in held for arm in arms)]

    @cached_property
    def iqm(self) -> dict[str, Estimate]:
        """Each arm's interquartile mean of scaled scores, over the tasks that all arms have."""
        tasks = self._shared_tasks(*self.arms)
        return {
            arm: bootstrap.interquartile_mean([self.scaled(task, arm) for task in tasks])
            for arm in (self.arms if tasks else [])
        }

    def compare(self, first: str, second: str, task: str | None = None) -> Comparison:
        """On one task, or over all that both arms have."""
        if not (tasks := self._shared_tasks(first, second) if task is None else [task]):
            raise SettingsError(f"there is no task with runs of both {first} and {second}")
        ours, theirs = ([self.scores(each, arm) for each in tasks] for arm in (first, second))
        chance = bootstrap.improvement(ours, theirs)
        if min(map(len, ours + theirs)) < LEAST_SEEDS:
            verdict = "too few seeds to tell"
        elif bootstrap.differ(ours, theirs, chance):
            verdict = f"{first if chance.value > 0.5 else second} is higher"
        else:
            verdict = "cannot tell them apart with these seeds"
        return Comparison(
            tasks[0] if len(tasks) == 1 else ALL_TASKS, first, second, chance, verdict
        )

    def ranked(self, task: str) -> list[str]:
        """The task's arms, best first."""
        return sorted(self.groups[task], key=lambda arm: -self.scores(task, arm).mean())

    def _pairs(self, ranked: list[str]) -> Iterator[tuple[str, str]]:
        if len(ranked) <= MOST_ARMS_IN_ALL_PAIRS:
            return itertools.combinations(ranked, 2)
        return ((ranked[0], other) for other in ranked[1:])

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """Pairs over all the tasks they share, or else on the one that they share."""
        ranked = sorted(self.iqm, key=lambda arm: -self.iqm[arm].value) or self.arms
        return [self.compare(*pair) for pair in self._pairs(ranked) if self._shared_tasks(*pair)]

    @cached_property
    def task_comparisons(self) -> list[Comparison]:
        pairs = [(*pair, task) for task in self.tasks for pair in self._pairs(self.ranked(task))]
        return [self.compare(*pair) for pair in pairs] if len(self.tasks) > 1 else []

    @cached_property
    def notes(self) -> list[str]:
        sizes = {len(runs) for arms in self.groups.values() for runs in arms.values()}
        shared = self._shared_tasks(*self.arms)
        notes = {
            f"An arm with fewer than {LEAST_SEEDS} seeds has too few seeds to tell it apart from "
            "another, and its intervals are rough.": min(sizes, default=math.inf) < LEAST_SEEDS,
            f"The interquartile mean covers only the tasks that every arm has: {len(shared)} of "
            f"{len(self.tasks)}.": len(shared) < len(self.tasks),
            "Seed counts differ, and a task with more seeds weighs more in the interquartile "
            "mean.": len(sizes) > 1 and len(shared) > 1,
            f"With over {MOST_ARMS_IN_ALL_PAIRS} arms, each is compared only with the best.": (
                len(self.arms) > MOST_ARMS_IN_ALL_PAIRS
            ),
        }
        return self._notes + [note for note, holds in notes.items() if holds]

    def summary(self) -> list[dict[str, Any]]:
        """One row for each task and arm."""
        rows = []
        for task, arms in self.groups.items():
            for arm, runs in arms.items():
                facts = [run.facts() for run in runs]
                row = {"task": task, "arm": arm, "seeds": len(runs), "metric": self.metric}
                row |= zip(("mean", "low", "high"), self.mean(task, arm), strict=True)
                for name in ("win_rate", "steps", "seconds"):
                    known = [each[name] for each in facts if each[name] is not None]
                    row[name] = float(np.mean(known)) if known else None
                rows.append(row | {"team_reward": facts[0]["team_reward"]})
        return rows

    def scores_table(self) -> Table:
        summary = self.summary()
        wins = self.metric != "win_rate" and any(row["win_rate"] is not None for row in summary)
        header = ["task", "arm", "seeds", self.metric, "95% interval", *["win rate"] * wins]
        rows = [
            [
                *(row["task"], row["arm"], str(row["seeds"])),
                *_cells(Estimate(row["mean"], row["low"], row["high"])),
                *["" if row["win_rate"] is None else f"{row['win_rate']:.1%}"] * wins,
                *(f"{row['steps']:,.0f}", f"{row['seconds']:,.1f}", row["team_reward"]),
            ]
            for row in summary
        ]
        return Table("Final scores", [*header, "steps", "seconds", "team reward"], rows)

    def iqm_table(self) -> Table:
        rows = [[arm, *_cells(estimate)] for arm, estimate in self.iqm.items()]
        return Table("Interquartile mean of scaled scores", ["arm", "IQM", "95% interval"], rows)

    def comparisons_table(self, task: str | None = None) -> Table:
        chosen = [c for c in self.task_comparisons if c.task == task] if task else self.comparisons
        rows = [[c.first, c.second, c.task, *_cells(c.chance), c.verdict] for c in chosen]
        header = ["A", "B", "on", "P(A > B)", "95% interval", "verdict"]
        return Table("Probability of improvement", header, rows)

    def __str__(self) -> str:
        tables = [self.scores_table()]
        if len(self.arms) > 1:
            tables += [self.iqm_table(), self.comparisons_table()]
        width, lines = screen_width(), []
        for title, header, rows in (each for each in tables if each.rows):
            lines += [title, *format_table(header, rows, width), ""]
        remarks = [f"Note: {note}" for note in self.notes]
        remarks += [f"FAILED: {failure}" for failure in self.failures]
        lines += [line for remark in remarks for line in wrap(remark, width)]
        return "\n".join(lines).rstrip()
