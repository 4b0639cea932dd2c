"""Find runs, read them, and name them so that only true repeats share a name."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from covey.algorithms.config_keys import task_keys
from covey.core.errors import CoveyError, RunError, unknown
from covey.core.text import first_line, printable
from covey.storage.folder import CONFIG, RECORD, RunFolder
from covey.storage.metrics import read_metrics
from covey.studies.plan.identity import digest, stored_essentials
from covey.studies.plan.runs import (
    DONE,
    ERROR,
    INGREDIENTS,
    MANIFEST,
    read_manifest,
    status,
    stored_ingredients,
)
from covey.studies.report import marl_eval
from covey.studies.report.records import RunRecord, evaluated

OF_THE_TASK = ("task", "env_args", "team_reward")
PAGE = "report.html"
Place = tuple[Path, str | None, str | None]
"""A run's folder, with the labels of its task and arm if it is in a study."""


@dataclass
class Found:
    runs: list[RunRecord] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def _find(root: Path, found: Found, files: dict[Path, list[RunRecord]]) -> Iterator[Place]:
    """The run folders under `root`. What is in marl-eval's layout goes into `files`."""
    if root.is_file():
        files[root.resolve()] = marl_eval.load(root)
    elif not root.is_dir():
        raise RunError(f"there is no folder or file {root}")
    labels: dict[Path, list[str]] = {}
    for study in root.resolve().parents[:3]:  # a part of a study keeps its labels
        if (study / MANIFEST).is_file():
            labels |= {path: names for path, *names in read_manifest(study)[0]}
    for parent, folders, names in root.walk():
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        if CONFIG in names and not {RECORD, ERROR}.isdisjoint(names):
            task, arm = labels.get(parent.resolve(), (None, None))
            yield parent, task, arm
            folders.clear()
            continue
        if MANIFEST in names:
            runs, problems = read_manifest(parent)
            found.failures += map(printable, problems)
            yield from runs
            folders.clear()
        own = {MANIFEST, INGREDIENTS, *[marl_eval.FILE_NAME] * (PAGE in names)}
        for name in sorted(set(names) - own):
            if name.lower().endswith(".json") and not name.startswith("."):
                try:
                    files[(parent / name).resolve()] = marl_eval.load(parent / name)
                except RunError as error:
                    found.notes.append(printable(f"Left out: {error}."))


def _read(path: Path, task: str | None, arm: str | None) -> RunRecord:
    settings, record = stored_essentials(path), RunFolder(path).record()
    settings = settings | {"team_reward": record["team_reward"]}
    settings.pop("step_cost", None)  # it is measured, and what follows from it is compared
    task, arm = printable(task or settings["task"]), printable(arm or settings["algo"])
    if "evaluation" not in record:
        raise RunError(f"{RECORD} has no evaluation")
    results = record, read_metrics(path), stored_ingredients(path)
    return RunRecord(path, task, arm, record["seed"], settings, *results)


def _scored(runs: list[RunRecord], metric: str, column: str) -> list[RunRecord]:
    """The runs that have the metric."""

    def scored(run: RunRecord) -> RunRecord:
        final = evaluated(run.record["evaluation"], metric) if column != metric else None
        return replace(run, column=column, final=final)

    return [run for run in map(scored, runs) if len(run.values)]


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


def collect(roots: Sequence[Path], metric: str) -> Found:
    found = Found()
    places: dict[Path, Place] = {}
    files: dict[Path, list[RunRecord]] = {}
    for root in roots:
        for place in _find(root, found, files):
            places.setdefault(place[0].resolve(), place)
    if not places and not files and not found.failures:
        raise RunError(
            " ".join([f"there are no runs in {', '.join(map(str, roots))}.", *found.notes])
        )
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
                runs.append(_read(path, task, arm))
            except (CoveyError, KeyError) as error:
                found.failures.append(printable(f"{name} cannot be read: {error}"))
    imported = [run for file in files.values() for run in file]
    # Evaluations if any run has them, so that they are never mixed with training episodes.
    columns = {name for run in runs + imported for name in run.logged}
    column = f"eval_{metric}" if f"eval_{metric}" in columns else metric
    scored = _tell_apart(_scored(runs, metric, column), "task", lambda run: run.task)
    scored = _tell_apart(scored, "arm", lambda run: (run.task, run.arm))
    theirs = _scored(marl_eval.beside(scored, imported), metric, column)
    if columns and not scored + theirs:
        raise unknown("metric", metric, {name.removeprefix("eval_") for name in columns})
    distinct: dict[tuple[str, str, int], RunRecord] = {}
    for run in scored:
        distinct.setdefault((run.task, run.arm, run.seed), run)
    found.runs = [*distinct.values(), *theirs]
    lacking = len(runs + imported) - len(scored + theirs)
    counts = {
        "Runs left out because they are not finished": unfinished,
        f"Runs left out because they have no {metric}": lacking,
        "Runs left out because they repeat a seed": len(scored) - len(distinct),
        "Runs that a callback stopped early, scored where they stopped": sum(
            run.record.get("status") == "stopped" for run in found.runs
        ),
        f"Runs scored on training episodes, as none has evaluated {metric}": (
            len(distinct) * (column == metric and metric.startswith("info/"))
        ),
        "Runs read from marl-eval JSON, whose tasks and scoring Covey cannot check": len(theirs),
    }
    found.notes += [printable(f"{what}: {count:,}.") for what, count in counts.items() if count]
    return found
