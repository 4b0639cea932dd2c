"""The report's figures, each a column wide. Bare `Figure`s leave the user's pyplot alone."""

import contextlib
import itertools
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names
from matplotlib.ticker import EngFormatter

from covey.maths.intervals import mean_band
from covey.studies.report.bootstrap import Band, Estimate
from covey.studies.report.results import Results

MOST_ROWS = 20
COLUMN_INCHES, LINE_INCHES, LINE_LETTERS = 3.25, 0.135, 46
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""Okabe and Ito's palette for colour-blind readers, without its yellow, which white hides."""
MARKERS = "os^Dv"
DASHES = ("--", ":", "-.", (0, (6, 2, 1, 2, 1, 2)))
OTHER_SCRIPTS = ("Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "Noto Sans")
Row = tuple[str, Estimate, dict[str, Any]]
"""A name, its estimate and how it looks."""
STYLE: Any = {
    "text.parse_math": False,  # a $ in a name is a dollar sign
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "svg.fonttype": "none",  # so the browser draws scripts that Matplotlib's font lacks
    "svg.hashsalt": "covey",
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.3,
    "font.size": 8,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "legend.labelspacing": 0.25,
}


@contextlib.contextmanager
def styled() -> Iterator[None]:
    fonts = [
        "DejaVu Sans",
        *sorted(set(OTHER_SCRIPTS).intersection(get_font_names())),
        "sans-serif",
    ]
    with matplotlib.rc_context(STYLE | {"font.family": fonts}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def _wrapped(name: str, width: int = LINE_LETTERS) -> str:
    return textwrap.fill(name, width, break_on_hyphens=False)


def _look(results: Results, arm: str) -> dict[str, Any]:
    """The same in every figure. Colours and markers cycle apart, so 35 arms all differ."""
    index = results.arms.index(arm)
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


def _axes(inches: float, title: str, count: int, **labels: Any) -> Any:
    """`count` is how many arms or pairs there are to show."""
    title = _wrapped(title + f" (the first {MOST_ROWS} of {count})" * (count > MOST_ROWS))
    size = COLUMN_INCHES, inches + LINE_INCHES * len(title.splitlines())
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle(title, fontsize="medium")
    return figure.add_subplot(**labels)


def _finish(axes: Any, entries: Sequence[tuple[Any, str]]) -> Figure:
    """Add the legend below the axes, where it hides nothing, and room for it."""
    figure: Figure = axes.figure
    if entries:
        handles, names = zip(*((line, _wrapped(name, 40)) for line, name in entries), strict=True)
        columns = max((LINE_LETTERS + 4) // (max(map(len, names)) + 8), 1)
        figure.legend(handles, names, loc="outside lower center", ncols=columns)
        lines = -(-sum(name.count("\n") + 1 for name in names) // columns)
        figure.set_figheight(figure.get_figheight() + 0.1 + LINE_INCHES * lines)
    return figure


def _reference_lines(draw: Any, references: Mapping[str, float]) -> list[tuple[Any, str]]:
    return [
        (draw(score, color="0.35", lw=0.9, ls=dashes), name)
        for (name, score), dashes in zip(references.items(), itertools.cycle(DASHES), strict=False)
    ]


def _bands(axes: Any, results: Results, bands: Mapping[str, Band]) -> list[tuple[Any, str]]:
    entries = []
    for order, arm in enumerate(sorted(bands, key=results.arms.index)):
        x, value, low, high = bands[arm]
        look = _look(results, arm)
        # Staggered, so that the markers of curves that coincide can all be seen.
        marks = (0.2 * order / len(bands), 0.2) if len(x) > 1 else None
        entries.append((axes.plot(x, value, markevery=marks, **look)[0], arm))
        axes.fill_between(x, low, high, color=look["color"], alpha=0.15, lw=0)
    return entries


def _in_steps(axes: Any) -> None:
    axes.set_xlabel("environment steps")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _intervals(rows: Sequence[Row], title: str, count: int, **labels: Any) -> Any:
    names = [_wrapped(name, 22) for name, _, _ in rows]
    heights = np.array([0.07 + LINE_INCHES * len(name.splitlines()) for name in names])
    middles = heights.cumsum() - heights / 2
    axes = _axes(0.55 + heights.sum(), title, count, **labels)
    for y, (_, (value, low, high), look) in zip(middles, rows, strict=True):
        axes.hlines(y, low, high, color=look["color"], lw=7, alpha=0.35)
        axes.plot(value, y, ms=5, zorder=4, **look)
    axes.set_yticks(middles, names)
    axes.set_ylim(heights.sum(), 0)
    axes.grid(False, axis="y")
    return axes


def _metric(results: Results) -> str:
    return "win rate" if results.metric == "win_rate" else results.metric


def curves(results: Results, task: str, x: Literal["step", "seconds"]) -> Figure | None:
    arms = results.ranked(task)[:MOST_ROWS]
    found = {arm: results.curves(task, arm, x) for arm in arms}
    bands = {arm: Band(at, *mean_band(values)) for arm, (at, values) in found.items() if len(at)}
    if not bands:
        return None
    labels = {"xlabel": "seconds of training", "ylabel": _wrapped(_metric(results), 26)}
    axes = _axes(2, task, len(results.groups[task]), **labels)
    if x == "step":
        _in_steps(axes)
    entries = _bands(axes, results, bands)
    return _finish(axes, entries + _reference_lines(axes.axhline, results.references[task]))


def final_scores(results: Results, task: str) -> Figure:
    arms = results.ranked(task)[:MOST_ROWS]
    rows = [(arm, results.mean(task, arm), _look(results, arm)) for arm in arms]
    label = _wrapped(f"final {_metric(results)}", 26)
    axes = _intervals(rows, task, len(results.groups[task]), xlabel=label)
    for y, arm in zip(axes.get_yticks(), arms, strict=True):
        scores = results.scores(task, arm)
        axes.plot(scores, np.full(len(scores), y), "|", color="0.2", ms=4, mew=0.7)
    return _finish(axes, _reference_lines(axes.axvline, results.references[task]))


def _best(results: Results) -> list[str]:
    return sorted(results.iqm, key=lambda arm: -results.iqm[arm].value)[:MOST_ROWS]


def _over(results: Results) -> str:
    tasks = results.shared_tasks(*results.arms)
    return tasks[0] if len(tasks) == 1 else f"{len(tasks)} tasks"


def iqm(results: Results) -> Figure:
    rows = [(arm, results.iqm[arm], _look(results, arm)) for arm in _best(results)]
    label = _wrapped(f"IQM of scaled {_metric(results)}", 26)
    return _finish(_intervals(rows, _over(results), len(results.iqm), xlabel=label), [])


def iqm_curves(results: Results) -> Figure:
    axes = _axes(
        2,
        _over(results),
        len(results.iqm),
        ylabel=_wrapped(f"IQM of scaled {_metric(results)}", 26),
    )
    _in_steps(axes)
    bands = {arm: results.iqm_curve(arm) for arm in _best(results)}
    return _finish(axes, _bands(axes, results, bands))


def profiles(results: Results) -> Figure:
    labels = {"xlabel": _wrapped(f"scaled {_metric(results)} τ"), "ylabel": "share of runs above τ"}
    axes = _axes(2, _over(results), len(results.iqm), **labels)
    bands = {arm: results.profile(arm) for arm in _best(results)}
    return _finish(axes, _bands(axes, results, bands))


def improvement(results: Results) -> Figure:
    rows = [
        (f"{pair.first} > {pair.second}", pair.chance, _look(results, pair.first))
        for pair in results.comparisons[:MOST_ROWS]
    ]
    labels = {"xlabel": "probability", "xlim": (-0.04, 1.04)}
    axes = _intervals(rows, "Probability of improvement", len(results.comparisons), **labels)
    axes.axvline(0.5, color="0.35", lw=0.9)
    return _finish(axes, [])
