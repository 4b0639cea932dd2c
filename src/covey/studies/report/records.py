"""Find run folders, read them, and name them so that only true repeats share a name."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from covey.algorithms.config_keys import task_keys
from covey.core.errors import CoveyError, RunError, unknown
from covey.storage.folder import CONFIG, RECORD, RunFolder
from covey.storage.metrics import read_metrics
from covey.studies.plan.runs import (
    DONE,
    ERROR,
    MANIFEST,
    digest,
    read_manifest,
    status,
    stored_essentials,
    stored_ingredients,
)
from covey.studies.text import first_line, printable

OF_THE_TASK = ("task", "env_args", "team_reward")
FINAL_SCORES = {"return": "mean_return", "win_rate": "win_rate"}


@dataclass(frozen=True, eq=False)
class RunRecord:
    """A finished run. Its curves have one value for each row that holds the report's metric."""

    path: Path
    task: str
    arm: str
    seed: int
    settings: dict[str, Any] = field(repr=False)
    record: dict[str, Any] = field(repr=False)
    curves: dict[str, np.ndarray] = field(repr=False)
    values: np.ndarray = field(repr=False)
    final: float | None = None
    """The metric in the final evaluation, whose episodes are not those of the curve."""
    ingredients: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def score(self) -> float:
        return float(self.values[-1] if self.final is None else self.final)

    @property
    def names(self) -> dict[str, Any]:
        return {"task": self.task, "arm": self.arm, "seed": self.seed}

    def facts(self) -> dict[str, Any]:
        """Its row of runs.csv."""
        evaluation = self.record["evaluation"]
        return self.names | {
            "algo": self.settings["algo"],
            "score": self.score,
            "return": evaluation["mean_return"],
            "win_rate": evaluation.get("win_rate"),
            **{name: self.record[name] for name in ("steps", "seconds", "team_reward")},
            "path": str(self.path),
        }


@dataclass
class Found:
    runs: list[RunRecord] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def _find(root: Path, found: Found) -> Iterator[tuple[Path, str | None, str | None]]:
    if not root.is_dir():
        raise RunError(f"{root} is not a folder")
    for parent, folders, files in os.walk(root):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        if MANIFEST in files:
            runs, problems = read_manifest(Path(parent))
            found.failures += map(printable, problems)
            yield from runs
        elif CONFIG in files and not {RECORD, ERROR}.isdisjoint(files):
            yield Path(parent), None, None
        else:
            continue
        folders.clear()


def _read(path: Path, task: str | None, arm: str | None, metric: str) -> RunRecord:
    settings, record = stored_essentials(path), RunFolder(path).record()
    settings = settings | {"team_reward": record["team_reward"]}
    curves = read_metrics(path)
    column = curves.get(f"eval_{metric}", curves.get(metric, np.zeros(0)))
    known = np.flatnonzero(~np.isnan(column))
    curves = {name: values[known] for name, values in curves.items()}
    task, arm = printable(task or settings["task"]), printable(arm or settings["algo"])
    final = record["evaluation"].get(FINAL_SCORES.get(metric))
    results = record, curves, column[known], final, stored_ingredients(path)
    return RunRecord(path, task, arm, record["seed"], settings, *results)


def _flat(run: RunRecord, of_the_task: bool) -> dict[str, str]:
    values = {k: v for k, v in run.settings.items() if (k in OF_THE_TASK) == of_the_task}
    options = task_keys(values.pop("env_args", {}))
    values |= {f"env_args.{key}": value for key, value in options.items()}
    return {
        name: json.dumps(value, ensure_ascii=False, sort_keys=True)
        for name, value in values.items()
    }


def _tell_apart(
    runs: list[RunRecord], label: str, group_of: Callable[[RunRecord], Any]
) -> list[RunRecord]:
    """Where runs with one label differ in their settings, add the differences to the label."""
    flat = {run: _flat(run, of_the_task=label == "task") for run in runs}
    groups = defaultdict(list)
    for run in runs:
        groups[group_of(run)].append(run)
    renamed = {}
    for group in groups.values():
        names = dict.fromkeys(name for run in group for name in flat[run])
        differing = [name for name in names if len({flat[run].get(name) for run in group}) > 1]
        versions = {pair for run in group for pair in run.ingredients.items() if label == "arm"}
        edited = sorted(
            name for name, count in Counter(n for n, _ in versions).items() if count > 1
        )
        for run in group:
            words = [f"{name}={flat[run][name]}" for name in differing if name in flat[run]]
            words += [f"version={digest(list(map(run.ingredients.get, edited))):.6}"] * bool(edited)
            text: Any = printable(" ".join([getattr(run, label), *words]))
            renamed[run] = replace(run, **{label: text})
    return [renamed[run] for run in runs]


def collect(roots: Iterable[Path], metric: str) -> Found:
    found = Found()
    places: dict[Path, tuple[Path, str | None, str | None]] = {}
    for root in roots:
        for place in _find(root, found):
            places.setdefault(place[0].resolve(), place)
    if not places and not found.failures:
        raise RunError(f"there are no runs in {', '.join(map(str, roots))}")
    runs, unfinished = [], 0
    for path, task, arm in places.values():
        name = f"{arm} on {task}, {path.name}" if arm else str(path)
        if (state := status(path)) == "failed":
            reason = (path / ERROR).read_text("utf-8") if (path / ERROR).exists() else "it failed"
            found.failures.append(printable(f"{name}: {first_line(reason)}"))
        elif state not in DONE:
            unfinished += 1
        else:
            try:
                runs.append(_read(path, task, arm, metric))
            except (CoveyError, KeyError) as error:
                found.failures.append(printable(f"{name} cannot be read: {error}"))
    scored = [run for run in runs if len(run.values)]
    if runs and not scored:
        raise unknown("metric", metric, runs[0].curves)
    scored = _tell_apart(scored, "task", lambda run: run.task)
    scored = _tell_apart(scored, "arm", lambda run: (run.task, run.arm))
    distinct: dict[tuple[str, str, int], RunRecord] = {}
    for run in scored:
        distinct.setdefault((run.task, run.arm, run.seed), run)
    found.runs = list(distinct.values())
    counts = {
        "Runs left out because they are not finished": unfinished,
        f"Runs left out because they have no {metric}": len(runs) - len(scored),
        "Runs left out because they repeat a seed": len(scored) - len(distinct),
        "Runs that a callback stopped early, scored where they stopped": sum(
            run.record["status"] == "stopped" for run in found.runs
        ),
    }
    found.notes += [printable(f"{what}: {count:,}.") for what, count in counts.items() if count]
    return found
