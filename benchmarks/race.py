"""The time to a score: whole cold commands with the shipped presets, on five seeds not tuned on.

    python benchmarks/race.py JAXMARL_CHECKOUT JAXMARL_PYTHON [--only NAME ...] [--plot FILE]

A run that misses its target counts as never ending. The lowest and the median seed's policies are
then played in the reference package. JaxMARL runs its baselines as shipped, but for a shorter
schedule.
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
from covey.storage.metrics import read_metrics
from covey.studies.report.figures import styled

SEEDS = range(101, 106)
COMBAT_PEERS = ("ippo_rnn_smax", 4e5), ("mappo_rnn_smax", 4e5)


class Race(NamedTuple):
    task: str
    algo: str
    target: float | None = None
    steps: int | None = None
    """The schedule, where it is shorter than the preset's."""
    peers: tuple[tuple[str, float], ...] = ()
    """JaxMARL's baselines, each with its schedule."""
    seeds: range = SEEDS


RACES = {
    "spread": Race("mpe/simple_spread_v3", "ippo", -11, 750_000, (("vdn_rnn", 2e6),)),
    "spread_iac": Race("mpe/simple_spread_v3", "iac", -9.5),
    "2s3z": Race("smax/2s3z", "mappo", 0.9, 400_000, COMBAT_PEERS),
    "3s5z": Race("smax/3s5z", "mappo", 0.95, 1_200_000),
    "5m_vs_6m": Race("smax/5m_vs_6m", "ippo", 0.5, 1_000_000),
    "coop": Race("lbf/Foraging-8x8-2p-2f-coop-v3", "ippo", 0.95, 1_500_000),
    "10x10": Race("lbf/Foraging-10x10-3p-3f-v3", "ippo", 0.95),
    "warehouse": Race("rware/rware-tiny-4ag-v2", "mappo", 49.4),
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


def run_ours(race, folder):
    """The runs, and the median of their seconds to the target."""
    schedule = {"running_steps": race.steps} if race.steps else {}
    runs = [
        train(folder / str(seed), race.algo, race.task, seed=seed, **schedule)
        for seed in race.seeds
    ]
    scores = {trained.run: score_of(trained.run, race.task) for trained in runs}
    seconds = statistics.median(
        trained.seconds if race.target is None or scores[trained.run] >= race.target else math.inf
        for trained in runs
    )
    ranked = sorted(scores, key=scores.get)
    confirmed = dict.fromkeys((ranked[0], ranked[len(ranked) // 2]))
    row(
        *(f"`{race.task}`", race.target or "none", f"`{race.algo}`"),
        f"{covey.load_policy(ranked[0]).origin.steps / 1e6:.3g}M",
        f"{seconds:.0f} s" if seconds < math.inf else "missed",
        f"{max(trained.peak_gb for trained in runs):.2f}",
        ", ".join(f"{scores[run]:.3g}" for run in ranked),
        "; ".join(with_margin(in_the_original(run, race.task)) for run in confirmed),
    )
    return runs, seconds


def run_theirs(peer, baseline, steps):
    """The peer's report, with its curve in our units."""
    report = peer.run(baseline, TOTAL_TIMESTEPS=steps)
    curve = report["win_rates"] or [report["test_return"] * SPREAD_SCALE]
    return report | {"baseline": baseline, "curve": curve}


def compare(race, seconds, theirs):
    score = theirs["curve"][-1]
    ratio = f"{'over ' * (score < race.target)}{theirs['whole'] / seconds:.1f}x"
    figures = f"{theirs['steps'] / 1e6:.2g}M", f"{score:.3g}", f"{theirs['whole']:.0f} s"
    row(f"`{race.task}`", f"`{theirs['baseline']}`", *figures, ratio)


def draw(path, results):
    with styled():
        figure = Figure(figsize=(4 * len(results), 2.8), layout="constrained")
        panels = figure.subplots(1, len(results), squeeze=False)[0]
        for axes, (name, runs, _, reports) in zip(panels, results, strict=True):
            race, measure = RACES[name], "win_rate" if reports[0]["win_rates"] else "return"
            for trained in runs:
                metrics = read_metrics(trained.run)
                seconds = metrics["seconds"] + trained.start_up
                (ours,) = axes.plot(seconds, metrics[measure], color="C0", lw=1)
            ours.set_label(f"Covey {race.algo}, {len(runs)} seeds")
            for index, theirs in enumerate(reports, 1):
                # Its program reads no clock, and every update does the same work.
                curve, label = theirs["curve"], f"JaxMARL {theirs['baseline']}"
                pace = theirs["train"] / len(curve)
                seconds = [theirs["launch"] + pace * (n + 1) for n in range(len(curve))]
                axes.plot(seconds, curve, "o-", color=f"C{index}", markevery=[-1], label=label)
            axes.axhline(race.target, color="0.4", ls="--", lw=1)
            axes.legend()
            axes.set(title=name, xlabel="seconds from launch", ylabel=measure.replace("_", " "))
            axes.set_xlim(0)
        figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--only", nargs="+", choices=RACES, default=RACES)
    parser.add_argument("--plot", type=Path, help="where to draw the races against JaxMARL")
    chosen, results = parser.parse_args(), []
    peer = Peer(chosen.jaxmarl, chosen.python)
    header("Task", "Target", "Preset", "Steps", "Time", "Peak GB", "Scores", "In the original")
    with tempfile.TemporaryDirectory() as scratch:
        for name in chosen.only:
            runs, seconds = run_ours(RACES[name], Path(scratch) / name)
            if reports := [run_theirs(peer, *each) for each in RACES[name].peers]:
                results.append((name, runs, seconds, reports))
        if results:
            header("Task", "JaxMARL", "Steps", "Its score", "Its time", "Covey is sooner by")
        for name, _, seconds, reports in results:
            for theirs in reports:
                compare(RACES[name], seconds, theirs)
        if chosen.plot and results:
            draw(chosen.plot, results)


if __name__ == "__main__":
    main()
