"""A report as CSV tables, and in the JSON layout of marl-eval."""

import csv
import io
import json
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from covey.storage.files import write_text
from covey.studies.report.records import RunRecord
from covey.studies.report.results import Results
from covey.studies.text import spreadsheet_text

Row = dict[str, Any]


def write_csv(path: Path, rows: Sequence[Row]) -> None:
    def cell(value: Any) -> Any:
        if isinstance(value, float) and math.isnan(value):
            return None
        return spreadsheet_text(value) if isinstance(value, str) else value

    columns = list(dict.fromkeys(name for row in rows for name in row))
    text = io.StringIO()
    # A semicolon ends a cell in many countries' spreadsheets, so all text is quoted.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(map(cell, columns))
    writer.writerows([cell(row.get(name)) for name in columns] for row in rows)
    write_text(path, text.getvalue())


def tables(report: Results) -> dict[str, Callable[[], list[Row]]]:
    def curves() -> list[Row]:
        return [
            run.names | {"step": int(step), "seconds": float(seconds), "value": float(value)}
            for run in report.runs
            for step, seconds, value in zip(
                run.curves["step"], run.curves["seconds"], run.values, strict=True
            )
        ]

    def comparisons() -> list[Row]:
        return [
            {"task": task, "first": first, "second": second, "probability": chance.value}
            | {"low": chance.low, "high": chance.high, "verdict": verdict}
            for task, first, second, chance, verdict in dict.fromkeys(
                report.comparisons + report.task_comparisons
            )
        ]

    return {
        "runs": lambda: [run.facts() for run in report.runs],
        "curves": curves,
        "summary": report.summary,
        "iqm": lambda: [{"arm": arm} | value._asdict() for arm, value in report.iqm.items()],
        "comparisons": comparisons,
    }


def _lower_case(names: Iterable[str]) -> dict[str, str]:
    """marl-eval looks names up in lower case. Those that would then be alike are numbered."""
    lowered: dict[str, str] = {}
    taken: set[str] = set()
    for name in names:
        text = name.lower()
        while text in taken:
            text = f"{text} {len(taken)}"
        taken.add(text)
        lowered[name] = text
    return lowered


def _marl_eval_run(run: RunRecord) -> Row:
    evaluation, curves = run.record["evaluation"], run.curves
    metrics = [name for name in ("return", "win_rate") if f"eval_{name}" in curves]
    rows = [row for row, value in enumerate(curves["eval_return"]) if not math.isnan(value)]
    steps: Row = {
        f"step_{number}": {"step_count": int(curves["step"][row])}
        | {name: [float(curves[f"eval_{name}"][row])] for name in metrics}
        for number, row in enumerate(rows, 1)
    }
    last = {"return": evaluation["returns"], "win_rate": [evaluation.get("win_rate")]}
    return steps | {"absolute_metrics": {name: last[name] for name in metrics}}


def marl_eval(report: Results) -> Row:
    """Environment, task, algorithm, run, and then each evaluation."""
    tasks, arms = _lower_case(report.tasks), _lower_case(report.arms)
    data: Row = {}
    for task, groups in report.groups.items():
        family = next(iter(groups.values()))[0].settings["task"].partition("/")[0].lower()
        data.setdefault(family, {})[tasks[task].removeprefix(f"{family}/")] = {
            arms[arm]: {f"run_{number}": _marl_eval_run(run) for number, run in enumerate(runs, 1)}
            for arm, runs in groups.items()
        }
    return data


def write_all(report: Results, folder: Path) -> None:
    for name, rows in tables(report).items():
        write_csv(folder / f"{name}.csv", rows())
    write_text(folder / "marl_eval.json", json.dumps(marl_eval(report)) + "\n")
