"""marl-eval's JSON, read and written: environment, task, algorithm, run, and each evaluation."""

import itertools
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from covey.core.errors import RunError
from covey.core.text import printable
from covey.studies.report.records import RunRecord

FILE_NAME, FINAL = "marl_eval.json", "absolute_metrics"
RETURNS = ("return", "episode_return", "mean_episode_return")
"""What libraries call the team's return."""


def _lower_case(names: Iterable[str]) -> dict[str, str]:
    """marl-eval looks names up in lower case. Those that would then be alike are numbered."""
    lowered: dict[str, str] = {}
    taken: set[str] = set()
    for name in dict.fromkeys(names):
        text = name.lower()
        while text in taken:
            text = f"{text} {len(taken)}"
        taken.add(text)
        lowered[name] = text
    return lowered


def _place(run: RunRecord, task: str) -> tuple[str, str]:
    family = run.settings["task"].partition("/")[0].lower()
    return family, task.removeprefix(f"{family}/")


def _evaluations(run: RunRecord) -> dict[str, Any]:
    evaluation, logged = run.record["evaluation"], run.logged
    metrics = [name for name in ("return", "win_rate") if f"eval_{name}" in logged]
    rows = np.flatnonzero(np.isfinite(logged.get("eval_return", np.zeros(0))))
    steps = {
        f"step_{number}": {"step_count": int(logged["step"][row])}
        | {name: [float(logged[f"eval_{name}"][row])] for name in metrics}
        for number, row in enumerate(rows, 1)
    }
    last = {"return": evaluation.get("returns"), "win_rate": [evaluation.get("win_rate")]}
    return steps | {FINAL: {name: last[name] for name in metrics}}


def dump(runs: Sequence[RunRecord]) -> str:
    tasks, arms = _lower_case(run.task for run in runs), _lower_case(run.arm for run in runs)
    data: dict[str, Any] = {}
    for run in runs:
        family, task = _place(run, tasks[run.task])
        seeds = data.setdefault(family, {}).setdefault(task, {}).setdefault(arms[run.arm], {})
        seeds[f"run_{len(seeds) + 1}"] = _evaluations(run)
    return json.dumps(data) + "\n"


def _mean(values: Any) -> float:
    """Of a number, or of one for each episode."""
    numbers = np.asarray(values, float)
    return float(numbers.mean()) if numbers.size else math.nan


def _named(metrics: dict[str, Any]) -> dict[str, Any]:
    name = next((name for name in RETURNS if name in metrics), None)
    return {"return" if key == name else key: values for key, values in metrics.items()}


def _read_run(path: Path, place: list[str], seed: int, entries: dict[str, Any]) -> RunRecord:
    absolute = _named(entries.pop(FINAL, {}))
    rows = [
        {name: _mean(values) for name, values in _named(row).items()} for row in entries.values()
    ]
    if not rows or not all(math.isfinite(row.get("step_count", math.nan)) for row in rows):
        raise ValueError("it needs evaluations, each with a step_count")
    rows = sorted({row["step_count"]: row for row in rows}.values(), key=lambda r: r["step_count"])
    columns = dict.fromkeys(["step_count", "elapsed_time", *itertools.chain(*rows)])
    steps, seconds, *metrics = (np.array([r.get(name, math.nan) for r in rows]) for name in columns)
    logged = {f"eval_{name}": each for name, each in zip(list(columns)[2:], metrics, strict=True)}
    final = {name: each for name, each in absolute.items() if math.isfinite(_mean(each))}
    final = {name: each for name, each in rows[-1].items() if math.isfinite(each)} | final
    evaluation: dict[str, Any] = (
        {"mean_return": _mean(final["return"])} if "return" in final else {}
    )
    evaluation |= {"win_rate": _mean(final["win_rate"])} if "win_rate" in final else {}
    evaluation["returns"] = np.asarray(final.get("return", []), float).ravel().tolist()
    record = {"steps": int(steps[-1]), "evaluation": evaluation, "name": place[3]}
    record["seconds"] = float(seconds[-1]) if math.isfinite(seconds[-1]) else None
    task, algo = printable("/".join(place[:2])), printable(place[2])
    logged |= {"step": steps, "seconds": seconds}
    return RunRecord(path, task, algo, seed, {"task": task, "algo": algo}, record, logged)


def load(path: Path) -> list[RunRecord]:
    """The file's runs, whose seeds are numbered in its order."""

    def walk(node: Any, place: list[str]) -> Iterator[RunRecord]:
        if not isinstance(node, dict):
            raise RunError(
                f"{path} is not marl-eval JSON: {'/'.join(place) or 'it'} holds no names"
            )
        for number, (name, inner) in enumerate(node.items()):
            if len(place) < 3:
                yield from walk(inner, [*place, name])
                continue
            try:
                yield _read_run(path, [*place, name], number, inner)
            except (ValueError, TypeError, AttributeError) as error:
                where = "/".join([*place, name])
                raise RunError(f"{path} is not marl-eval JSON: in {where}, {error}") from None

    try:
        runs = list(walk(json.loads(path.read_bytes()), []))
    except (OSError, ValueError, RecursionError) as error:
        raise RunError(f"cannot read {path} as JSON: {error}") from None
    if not runs:
        raise RunError(f"{path} is not marl-eval JSON: it holds no runs")
    if any((run.logged.get("eval_win_rate", np.zeros(0)) > 1).any() for run in runs):
        for run in (run for run in runs if "eval_win_rate" in run.logged):  # they are percentages
            run.logged["eval_win_rate"] /= 100
            if "win_rate" in run.record["evaluation"]:
                run.record["evaluation"]["win_rate"] /= 100
    return runs


def beside(own: Sequence[RunRecord], imported: Sequence[RunRecord]) -> list[RunRecord]:
    """Imported runs, on Covey's tasks where the names agree, and in arms of their own.

    Files add up to one arm if they log the same metrics and name different runs.
    """
    labels: dict[str, set[str]] = {}
    for run in own:
        for name in ("/".join(_place(run, run.task.lower())), run.settings["task"].lower()):
            labels.setdefault(name, set()).add(run.task)
    own_arms = {run.arm.lower() for run in own}
    arms: dict[str, tuple[set[str], list[tuple[str, str]]]] = {}
    files: dict[tuple[Path, str], list[RunRecord]] = {}
    for run in imported:
        files.setdefault((run.path, run.arm), []).append(run)
    result = []
    for (path, algo), runs in files.items():
        metrics = {name for run in runs for name in run.logged}
        names = [(run.task, run.record["name"]) for run in runs]
        for arm in map(printable, (algo, f"{algo} ({path.stem})", f"{algo} ({path})")):
            if arm.lower() not in own_arms:
                logs, held = arms.setdefault(arm, (metrics, []))
                if logs == metrics and set(held).isdisjoint(names):
                    break
        for run, name in zip(runs, names, strict=True):
            tasks = labels.setdefault(run.task.lower(), {run.task})
            task = min(tasks) if len(tasks) == 1 else run.task
            seed = sum(other == run.task for other, _ in held)
            result.append(replace(run, task=task, arm=arm, seed=seed))
            held.append(name)
    return result
