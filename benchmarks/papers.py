"""Run the studies in papers/, then print their scores and the comparisons that test each claim.

    python benchmarks/papers.py FOLDER [--only NAME ...] [--plots FOLDER]

Each is an ordinary study file, so finished runs in FOLDER are not repeated.
"""

import argparse
from pathlib import Path

from commands import header, row
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

import covey
from covey.maths.intervals import mean_band
from covey.studies.report.figures import styled

REPLAY_CLAIMS = [
    ("replay", "no replay"),
    ("importance sampling", "replay"),
    ("fingerprint", "replay"),
    ("both", "fingerprint"),
]
NETWORKS = ("feed-forward", "recurrent")
AGAINST_IAC = [("central_v", "iac"), ("coma", "iac")]
STUDIES = {
    "critics": (
        "win_rate",
        [*AGAINST_IAC, ("coma", "iac_q"), ("coma", "central_v"), ("coma", "central_qv")],
    ),
    "replay": (
        "win_rate",
        [(f"{net} {a}", f"{net} {b}") for net in NETWORKS for a, b in REPLAY_CLAIMS],
    ),
    "teams": ("return", AGAINST_IAC),
    "climbing": ("return", AGAINST_IAC),
}


def tabulate(report, pairs):
    def score(task, arm):
        if arm not in report.groups[task]:
            return ""
        mean, _, high = report.mean(task, arm)
        return f"{mean:.3g} ± {high - mean:.2g}"

    def verdict(task, pair):
        if pair[0] not in report.groups[task]:
            return ""
        comparison = report.compare(*pair, task)
        return f"{comparison.chance.value:.2f}: {comparison.verdict}"

    header(report.metric, *report.tasks)
    for arm in report.arms:
        row(arm, *(score(task, arm) for task in report.tasks))
    header("Chance that the first is higher", *report.tasks)
    for pair in pairs:
        row(" against ".join(pair), *(verdict(task, pair) for task in report.tasks))


def draw(path, report):
    """One panel for each task, and for each kind of network."""
    panels = {}
    for task, arms in report.groups.items():
        for arm in arms:
            network = next((net for net in NETWORKS if arm.startswith(net)), "")
            panels.setdefault((task, network), []).append(arm)
    with styled():
        figure = Figure(figsize=(3.4 * len(panels), 2.7), layout="constrained")
        grid = figure.subplots(1, len(panels), squeeze=False)[0]
        for axes, ((task, network), arms) in zip(grid, panels.items(), strict=True):
            for arm in arms:
                steps, values = report.curves(task, arm)
                mean, low, high = mean_band(values)
                (line,) = axes.plot(steps, mean, label=arm.removeprefix(network).strip())
                axes.fill_between(steps, low, high, color=line.get_color(), alpha=0.12, lw=0)
            axes.set(title=f"{task} {network}", xlabel="steps")
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        grid[0].set_ylabel(report.metric.replace("_", " "))
        grid[0].legend(fontsize=7)
        figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=STUDIES)
    parser.add_argument("--plots", type=Path, help="where to draw the curves")
    chosen = parser.parse_args()
    for name in chosen.only:
        metric, pairs = STUDIES[name]
        file = Path(__file__).with_name("papers") / f"{name}.yaml"
        result = covey.study(file, out=chosen.folder / name, verbose=False)
        if result.failures:
            raise SystemExit("\n".join(result.failures))
        report = covey.report(result.folder, metric=metric, out=False, verbose=False)
        tabulate(report, pairs)
        if chosen.plots:
            draw(chosen.plots / f"{name}.png", report)


if __name__ == "__main__":
    main()
