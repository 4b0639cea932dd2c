"""A report's tables: as text, and in Markdown and LaTeX for a paper."""

import math
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from covey.studies.report.bootstrap import Estimate
from covey.studies.report.results import Results

SIGNIFICANT_DIGITS, SHARE_DECIMALS = 3, 2
LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row, these two would be read as part of the line break
    "*": "{*}",
    "±": r"$\pm$",
}


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]

    def markdown(self) -> str:
        def line(cells: Iterable[str]) -> str:
            escaped = (re.sub(r"[\\`*_\[\]<>|&~$:@]", r"\\\g<0>", cell) for cell in cells)
            return f"| {' | '.join(escaped)} |\n"

        return "".join(map(line, [self.header, ["---"] * len(self.header), *self.rows]))

    def latex(self) -> str:
        """A `tabular` with the rules of the booktabs package."""

        def cell(text: str) -> str:
            text = text.translate(str.maketrans(LATEX))
            return re.sub(r"-(?=-)", "-{}", re.sub(r"(?<!\S)-(?=\d)", "$-$", text))

        header, *rows = (" & ".join(map(cell, row)) + r" \\" for row in (self.header, *self.rows))
        begin = rf"\begin{{tabular}}{{{'l' * len(self.header)}}}"
        lines = [begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
        return "\n".join(lines) + "\n"


def _share(value: float) -> str:
    return f"{value:z.{SHARE_DECIMALS}f}"


def _even(results: Results, task: str) -> Callable[[float], str]:
    """Writes all of a task's scores with the same number of decimals."""
    means = [results.mean(task, arm) for arm in results.groups[task]]
    largest = max(abs(mean.value) for mean in means) or 1
    decimals = SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(largest))
    # One more if an interval would otherwise seem to have no width.
    decimals += any(0 < mean.high - mean.value < 10**-decimals for mean in means)
    return lambda value: f"{value:z,.{max(decimals, 0)}f}"


def _cells(estimate: Estimate, number: Callable[[float], str] = _share) -> list[str]:
    value, low, high = estimate
    return [number(value), "none" if math.isnan(low) else f"{number(low)} to {number(high)}"]


def scores(results: Results) -> Table:
    summary = results.summary()
    numbers = {task: _even(results, task) for task in results.tasks}
    wins = results.metric != "win_rate" and any(row["win_rate"] is not None for row in summary)
    formats = {"win_rate": ".1%"} if wins else {}
    formats |= {"steps": ",.0f", "seconds": ",.1f", "team_reward": ""}
    header = ["task", "arm", "seeds", results.metric, "95% interval"]
    rows = [
        [
            *(row["task"], row["arm"], str(row["seeds"])),
            *_cells(Estimate(row["mean"], row["low"], row["high"]), numbers[row["task"]]),
            *("" if row[name] is None else format(row[name], f) for name, f in formats.items()),
        ]
        for row in summary
    ]
    return Table("Final scores", header + [name.replace("_", " ") for name in formats], rows)


def scores_by_arm(results: Results) -> Table:
    """A row for each task, and a column for each arm and reference."""
    references = dict.fromkeys(name for task in results.tasks for name in results.references[task])
    rows = []
    for task, arms in results.groups.items():
        number, given = _even(results, task), results.references[task]
        means = {arm: results.mean(task, arm) for arm in arms}
        cells = {
            arm: number(mean) + ("" if math.isnan(high) else f" ± {number(high - mean)}")
            for arm, (mean, _, high) in means.items()
        }
        rows.append([task, *(cells.get(arm, "") for arm in results.arms)])
        rows[-1] += [number(given[name]) if name in given else "" for name in references]
    return Table("Final scores", ["task", *results.arms, *references], rows)


def references(results: Results) -> Table:
    rows = [
        [task, name, _even(results, task)(score)]
        for task in results.tasks
        for name, score in results.references[task].items()
    ]
    return Table("References", ["task", "reference", results.metric], rows)


def iqm(results: Results) -> Table:
    rows = [[arm, *_cells(estimate)] for arm, estimate in results.iqm.items()]
    return Table("Interquartile mean of scaled scores", ["arm", "IQM", "95% interval"], rows)


def comparisons(results: Results, task: str | None = None) -> Table:
    pairs = [c for c in results.task_comparisons if c.task == task] if task else results.comparisons
    rows = [[c.first, c.second, c.task, *_cells(c.chance), c.verdict] for c in pairs]
    header = ["A", "B", "on", "P(A > B)", "95% interval", "verdict"]
    return Table("Probability of improvement", header, rows)
