"""What a set of runs shows. Nothing here imports JAX."""

import itertools
import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from covey.core.errors import SettingsError, unknown
from covey.core.text import printable
from covey.maths.intervals import mean_band
from covey.studies.report import bootstrap
from covey.studies.report.bootstrap import LEAST_SEEDS, Band, Estimate
from covey.studies.report.collect import Found
from covey.studies.report.records import RunRecord, evaluated

MOST_ARMS_IN_ALL_PAIRS = 12
MOST_POINTS = 101
ALL_TASKS = "all shared tasks"
Published = Mapping[str, Mapping[str, float]]
"""Scores by task, and then by a name to show."""


class Comparison(NamedTuple):
    task: str
    first: str
    second: str
    chance: Estimate
    """That a run of `first` beats a run of `second`."""
    verdict: str


class Curves(NamedTuple):
    x: np.ndarray
    values: np.ndarray
    """[seed, point]"""


class Results:
    """Runs grouped by task and arm. The runs of a group differ in nothing but their seed."""

    def __init__(self, found: Found, metric: str, published: Published) -> None:
        self.runs, self.failures, self.metric = found.runs, found.failures, metric
        self._notes = found.notes
        self.groups: dict[str, dict[str, list[RunRecord]]] = {}
        for run in self.runs:
            self.groups.setdefault(run.task, {}).setdefault(run.arm, []).append(run)
        self.tasks = list(self.groups)
        self.arms = list(dict.fromkeys(run.arm for run in self.runs))
        self.references = {task: self._baselines(task) for task in self.tasks}
        """By task: the scores of its baselines, and those that were published."""
        for name, scores in published.items():
            tasks = {r.task for r in self.runs if printable(name) in (r.task, r.settings["task"])}
            if not tasks:
                raise unknown("task with published scores:", name, self.tasks)
            for task in tasks:
                self.references[task] |= {printable(key): score for key, score in scores.items()}

    def _baselines(self, task: str) -> dict[str, float]:
        """Each baseline's mean over the runs that played it."""
        scores: dict[str, list[float]] = {}
        for run in itertools.chain(*self.groups[task].values()):
            baseline = run.record.get("references", {}).get("baseline") or {}
            if (score := evaluated(baseline, run.column.removeprefix("eval_"))) is not None:
                scores.setdefault(printable(f"baseline {baseline['name']}"), []).append(score)
        return {name: float(np.mean(each)) for name, each in scores.items()}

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
        """Every seed's curve, interpolated at the same points over the span that all cover.

        `seconds` leave out starting up and compiling. Imported runs with no times have no points.
        """
        runs = self._group(task, arm)
        axes = [run.training_seconds if x == "seconds" else run.curves[x] for run in runs]
        points = axes[0]
        if not all(np.isfinite(axis).all() for axis in axes):
            return Curves(np.zeros(0), np.zeros((len(runs), 0)))
        if not all(np.array_equal(axis, points) for axis in axes):
            end = min(axis[-1] for axis in axes)
            start = min(max(axis[0] for axis in axes), end)
            points = np.unique(np.linspace(start, end, max(map(len, axes))))
        values = [np.interp(points, axis, run.values) for axis, run in zip(axes, runs, strict=True)]
        return Curves(points, np.array(values))

    def scaled(self, task: str, arm: str) -> np.ndarray:
        """Scores from 0 to 1: the least and the most that any run of the task ever logged."""
        return self._scale(task, self.scores(task, arm))

    def _scale(self, task: str, values: np.ndarray) -> np.ndarray:
        low, high = self._limits[task]
        return (values - low) / ((high - low) or 1)

    @cached_property
    def _limits(self) -> dict[str, tuple[float, float]]:
        values = {
            task: np.hstack([[*run.values, run.score] for runs in arms.values() for run in runs])
            for task, arms in self.groups.items()
        }
        return {task: (each.min(), each.max()) for task, each in values.items()}

    def shared_tasks(self, *arms: str) -> list[str]:
        return [task for task, held in self.groups.items() if all(arm in held for arm in arms)]

    @cached_property
    def iqm(self) -> dict[str, Estimate]:
        """Each arm's interquartile mean of scaled scores, over the tasks that all arms have."""
        tasks = self.shared_tasks(*self.arms)
        return {
            arm: bootstrap.interquartile_mean([self.scaled(task, arm) for task in tasks])
            for arm in (self.arms if tasks else [])
        }

    def _aggregated(self, arm: str) -> dict[str, list[RunRecord]]:
        if not (tasks := self.shared_tasks(*self.arms)):
            raise SettingsError("there is no task with runs of every arm")
        return {task: self._group(task, arm) for task in tasks}

    def iqm_curve(self, arm: str) -> Band:
        """The interquartile mean against steps. A run that has ended keeps its last value."""
        groups = self._aggregated(arm)
        axes = [run.curves["step"] for runs in groups.values() for run in runs]
        ends = max(axis[0] for axis in axes), max(axis[-1] for axis in axes)
        steps = np.unique(np.linspace(*ends, min(max(map(len, axes)), MOST_POINTS)))
        curves = [
            self._scale(
                task, np.array([np.interp(steps, r.curves["step"], r.values) for r in runs])
            )
            for task, runs in groups.items()
        ]
        return bootstrap.iqm_curve(steps, curves)

    def profile(self, arm: str) -> Band:
        """The performance profile: for scaled scores from 0 to 1, the share of runs above each."""
        scores = [self.scaled(task, arm) for task in self._aggregated(arm)]
        return bootstrap.profile(np.linspace(0, 1, MOST_POINTS), scores)

    def compare(self, first: str, second: str, task: str | None = None) -> Comparison:
        """On one task, or over all that both arms have."""
        if not (tasks := self.shared_tasks(first, second) if task is None else [task]):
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
        return [self.compare(*pair) for pair in self._pairs(ranked) if self.shared_tasks(*pair)]

    @cached_property
    def task_comparisons(self) -> list[Comparison]:
        pairs = [(*pair, task) for task in self.tasks for pair in self._pairs(self.ranked(task))]
        return [self.compare(*pair) for pair in pairs] if len(self.tasks) > 1 else []

    @cached_property
    def notes(self) -> list[str]:
        sizes = {len(runs) for arms in self.groups.values() for runs in arms.values()}
        shared = self.shared_tasks(*self.arms)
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
