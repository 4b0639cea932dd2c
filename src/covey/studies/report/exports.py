"""A report as files for other programs: CSV, marl-eval's JSON, Markdown and LaTeX."""

import csv
import io
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from covey.core.text import spreadsheet_text
from covey.storage.files import write_text, writing
from covey.studies.report import marl_eval, tables
from covey.studies.report.results import Results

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


def csv_tables(results: Results) -> dict[str, Callable[[], list[Row]]]:
    def curves() -> list[Row]:
        return [
            run.names | {"step": int(step), "seconds": float(seconds), "value": float(value)}
            for run in results.runs
            for step, seconds, value in zip(
                run.curves["step"], run.curves["seconds"], run.values, strict=True
            )
        ]

    def comparisons() -> list[Row]:
        return [
            {"task": task, "first": first, "second": second, "probability": chance.value}
            | {"low": chance.low, "high": chance.high, "verdict": verdict}
            for task, first, second, chance, verdict in dict.fromkeys(
                results.comparisons + results.task_comparisons
            )
        ]

    return {
        "runs": lambda: [run.facts() for run in results.runs],
        "curves": curves,
        "summary": results.summary,
        "iqm": lambda: [{"arm": arm} | value._asdict() for arm, value in results.iqm.items()],
        "comparisons": comparisons,
    }


def write_all(results: Results, folder: Path) -> None:
    for name, rows in csv_tables(results).items():
        write_csv(folder / f"{name}.csv", rows())
    write_text(folder / marl_eval.FILE_NAME, marl_eval.dump(results.runs))
    with writing(folder):
        (folder / "tables").mkdir(exist_ok=True)
    makers = {"scores": tables.scores_by_arm, "iqm": tables.iqm, "comparisons": tables.comparisons}
    for name, make in makers.items():
        write_text(folder / "tables" / f"{name}.md", (table := make(results)).markdown())
        write_text(folder / "tables" / f"{name}.tex", table.latex())
