"""The time to a score: whole cold commands with the shipped presets, on five seeds not tuned on.

    python benchmarks/race.py JAXMARL_CHECKOUT JAXMARL_PYTHON [--only NAME ...] [--quick]

A run that misses its target, or that `--quick` leaves out, counts as never ending. The median
seed's policy is then played in the reference package. JaxMARL runs its best baseline as shipped,
but for a shorter schedule.
"""

import argparse
import math
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

from commands import header, row, train, with_margin
from matplotlib.figure import Figure
from peer import SPREAD_SCALE, Peer, add_arguments

import covey
from covey.runs.metrics import read_metrics
from covey.studies.figures import styled

SEEDS = range(101, 106)


class Race(NamedTuple):
    task: str
    algo: str
    target: float | None = None
    steps: int | None = None
    """The schedule, where it is shorter than the preset's."""
    peer: tuple[str, float] | None = None
    seeds: range = SEEDS


RACES = {
    "spread": Race("mpe/simple_spread_v3", "ippo", -11, 750_000, ("vdn_rnn", 1.8e6)),
    "2s3z": Race("smax/2s3z", "mappo", 0.9, 400_000, ("ippo_rnn_smax", 8e5)),
    "3s5z": Race("smax/3s5z", "mappo", 0.95, 1_200_000),
    "5m_vs_6m": Race("smax/5m_vs_6m", "ippo", 0.5, 1_000_000),
    "coop": Race("lbf/Foraging-8x8-2p-2f-coop-v3", "ippo", 0.95, 1_500_000),
    "10x10": Race("lbf/Foraging-10x10-3p-3f-v3", "ippo", 0.95),
    "warehouse": Race("rware/rware-tiny-4ag-v2", "ippo", 49.4),
    "spread_end": Race("mpe/simple_spread_v3", "central_v", -8.0),
    # No preset was tuned on these.
    "reference": Race("mpe/simple_reference_v3", "ippo", seeds=SEEDS[:1]),
    "15x15": Race("lbf/Foraging-15x15-3p-4f-v3", "ippo", seeds=SEEDS[:1]),
    "3s_vs_5z": Race("smax/3s_vs_5z", "ippo", seeds=SEEDS[:1]),
}


def in_the_original(run, task):
    family, _, name = task.partition("/")
    original, episodes, env_args = {
        "mpe": (f"pettingzoo/mpe2.{name.replace('spread_v3', 'spread_v4')}", 500, {}),
        "lbf": (f"gymnasium/lbforaging:{name}", 500, {}),
        "rware": (f"gymnasium/rware:{name}", 64, {}),
        "smax": ("jaxmarl/HeuristicEnemySMAX", 256, {"map_name": name}),
    }[family]
    return covey.evaluate(run, original, episodes, env_args=env_args)


def score_of(run, task):
    evaluation = covey.evaluate(run, episodes=256 if task.startswith("rware") else 1024)
    return evaluation.mean_return if evaluation.win_rate is None else evaluation.win_rate


def run_ours(race, folder, quick):
    """The runs, and the median of their seconds to the target."""
    schedule = {"running_steps": race.steps} if race.steps else {}
    runs, scores, times = [], [], [math.inf] * len(race.seeds)
    for index, seed in enumerate(race.seeds):
        runs.append(train(folder / str(seed), race.algo, race.task, seed=seed, **schedule))
        scores.append(score_of(runs[-1].run, race.task))
        if race.target is None or scores[-1] >= race.target:
            times[index] = runs[-1].seconds
        if quick and statistics.median(times) < math.inf:
            break
    seconds = statistics.median(times)
    middle = runs[scores.index(statistics.median_low(scores))].run
    row(
        *(f"`{race.task}`", race.target or "none", f"`{race.algo}`"),
        f"{covey.load_policy(middle).origin.steps / 1e6:.3g}M",
        f"{seconds:.0f} s" if seconds < math.inf else "missed",
        ", ".join(f"{score:.3g}" for score in sorted(scores)),
        with_margin(in_the_original(middle, race.task)),
    )
    return runs, seconds


def run_theirs(race, peer):
    """The peer's report, with its curve in our units."""
    report = peer.run(race.peer[0], TOTAL_TIMESTEPS=race.peer[1])
    curve = report["win_rates"] or [report["test_return"] * SPREAD_SCALE]
    return report | {"curve": curve}


def draw(path, results):
    with styled():
        figure = Figure(figsize=(4 * len(results), 2.8), layout="constrained")
        panels = figure.subplots(1, len(results), squeeze=False)[0]
        for axes, (name, runs, _, theirs) in zip(panels, results, strict=True):
            race, measure = RACES[name], "win_rate" if theirs["win_rates"] else "return"
            for trained in runs:
                metrics = read_metrics(trained.run)
                seconds = metrics["seconds"] + trained.start_up
                (ours,) = axes.plot(seconds, metrics[measure], color="C0", lw=1)
            # Its program reads no clock, and every update does the same work.
            pace = theirs["train"] / len(theirs["curve"])
            seconds = [theirs["launch"] + pace * (n + 1) for n in range(len(theirs["curve"]))]
            (line,) = axes.plot(seconds, theirs["curve"], "o-", color="C1", markevery=[-1])
            axes.axhline(race.target, color="0.4", ls="--", lw=1)
            labels = f"Covey {race.algo}, {len(runs)} seeds", f"JaxMARL {race.peer[0]}"
            axes.legend((ours, line), labels, loc="center right")
            axes.set(title=name, xlabel="seconds from launch", ylabel=measure.replace("_", " "))
            axes.set_xlim(0)
        figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--only", nargs="+", choices=RACES, default=RACES)
    parser.add_argument("--quick", action="store_true", help="stop when three seeds are there")
    parser.add_argument("--plot", type=Path, help="where to draw the races against JaxMARL")
    chosen, results = parser.parse_args(), []
    peer = Peer(chosen.jaxmarl, chosen.python)
    header("Task", "Target", "Preset", "Steps", "Median time", "Scores", "In the original")
    with tempfile.TemporaryDirectory() as scratch:
        for name in chosen.only:
            runs, seconds = run_ours(RACES[name], Path(scratch) / name, chosen.quick)
            if RACES[name].peer:
                results.append((name, runs, seconds, run_theirs(RACES[name], peer)))
        if results:
            header("Task", "JaxMARL", "Steps", "Its score", "Its time", "Covey is sooner by")
        for name, _, seconds, theirs in results:
            race, score = RACES[name], theirs["curve"][-1]
            ratio = f"{'over ' * (score < race.target)}{theirs['whole'] / seconds:.1f}x"
            figures = f"{theirs['steps'] / 1e6:.2g}M", f"{score:.3g}", f"{theirs['whole']:.0f} s"
            row(f"`{race.task}`", f"`{race.peer[0]}`", *figures, ratio)
        if chosen.plot and results:
            draw(chosen.plot, results)


if __name__ == "__main__":
    main()
