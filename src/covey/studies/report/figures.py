"""The report's figures. Bare `Figure`s need no display and leave the user's pyplot alone."""

import contextlib
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from covey.maths.intervals import mean_band
from covey.studies.report.bootstrap import Estimate
from covey.studies.report.results import Results

MOST_ROWS = 20
_TAB20 = matplotlib.colormaps["tab20"]
COLOURS = [_TAB20(index) for index in (*range(0, 20, 2), *range(1, 20, 2))]
STYLE: Any = {
    "text.parse_math": False,  # a $ in a name is a dollar sign
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "svg.fonttype": "none",  # so the browser draws scripts that Matplotlib's font lacks
    "svg.hashsalt": "covey",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.3,
    "font.size": 9,
}


@contextlib.contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def _fitted(name: str, width: int = 32) -> str:
    return textwrap.fill(name, width, max_lines=3, placeholder="…", break_on_hyphens=False)


def _figure(width: float, least_height: float, names: Sequence[str]) -> Figure:
    lines = max(_fitted(name).count("\n") + 1 for name in names)
    height = max(least_height, 1 + len(names) * (0.12 + 0.15 * lines))
    return Figure(figsize=(width, height), layout="constrained")


def _colours(report: Results, shown: Sequence[str]) -> list[Any]:
    """An arm keeps its colour from figure to figure, while there are enough."""
    order = report.arms if len(report.arms) <= len(COLOURS) else shown
    return [COLOURS[order.index(arm)] for arm in shown]


def _intervals(
    axes: Any, names: Sequence[str], estimates: Sequence[Estimate], colours: Any
) -> None:
    for row, ((value, low, high), colour) in enumerate(zip(estimates, colours, strict=True)):
        axes.plot([low, high], [row, row], color=colour, lw=9, alpha=0.45, solid_capstyle="butt")
        axes.plot(value, row, "|", color=colour, ms=15, mew=2.5)
    axes.set_yticks(range(len(names)), map(_fitted, names))
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(False, axis="y")


def _cut(count: int) -> str:
    return f" (the first {MOST_ROWS} of {count})" if count > MOST_ROWS else ""


def task_figure(report: Results, task: str) -> Figure:
    """Curves against steps and seconds, beside the final scores, which serve as their legend."""
    arms = report.ranked(task)[:MOST_ROWS]
    colours = _colours(report, arms)
    figure = _figure(11, 3.3, arms)
    by_steps, by_time, final = figure.subplots(1, 3, width_ratios=(4, 4, 3))
    figure.suptitle(_fitted(task, 110) + _cut(len(report.groups[task])))
    by_time.sharey(by_steps)
    for row, (arm, colour) in enumerate(zip(arms, colours, strict=True)):
        for axes, (x, values) in (
            (by_steps, report.curves(task, arm, "step")),
            (by_time, report.curves(task, arm, "seconds")),
        ):
            mean, low, high = mean_band(values)
            axes.plot(x, mean, color=colour, marker="o" if len(x) == 1 else "")
            axes.fill_between(x, low, high, color=colour, alpha=0.18, lw=0)
        scores = report.scores(task, arm)
        final.plot(scores, [row] * len(scores), ".", color="0.2", ms=3.5, zorder=3)
    _intervals(final, arms, [report.mean(task, arm) for arm in arms], colours)
    by_steps.set(xlabel="steps", ylabel=report.metric)
    by_steps.xaxis.set_major_formatter(EngFormatter(sep=""))
    by_time.set(xlabel="wall-clock seconds")
    final.set(xlabel=f"final {report.metric}")
    final.yaxis.tick_right()
    final.spines[["left", "right"]].set_visible(False)
    return figure


def iqm_figure(report: Results) -> Figure:
    arms = sorted(report.iqm, key=lambda arm: -report.iqm[arm].value)[:MOST_ROWS]
    figure = _figure(7, 1.5, arms)
    axes = figure.add_subplot(xlabel=f"IQM of scaled {report.metric}{_cut(len(report.iqm))}")
    _intervals(axes, arms, [report.iqm[arm] for arm in arms], _colours(report, arms))
    return figure


def improvement_figure(report: Results) -> Figure:
    pairs = report.comparisons[:MOST_ROWS]
    figure = _figure(7, 1.5, [name for pair in pairs for name in [max(pair[1:3], key=len)]])
    label = f"P(left is higher than right){_cut(len(report.comparisons))}"
    axes = figure.add_subplot(xlabel=label, xlim=(-0.02, 1.02))
    chances = [pair.chance for pair in pairs]
    _intervals(axes, [pair.first for pair in pairs], chances, [COLOURS[0]] * len(pairs))
    axes.axvline(0.5, color="0.3", lw=1, ls="--")
    right = axes.secondary_yaxis("right")
    right.set_yticks(range(len(pairs)), [_fitted(pair.second) for pair in pairs])
    return figure
