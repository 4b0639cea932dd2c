"""The CPU time in which mixed teams of trained agents are scored, beside a whole team's.

    python benchmarks/crossplay.py [--episodes N]

The policies have their algorithm's default networks and untrained weights. Compiling is left out.
"""

import argparse
import time
from contextlib import closing

import numpy as np
from commands import header, row

import covey
from covey.algorithms.registry import find_algorithm
from covey.algorithms.resolve import resolve
from covey.policies.team import TrainedTeam
from covey.training.evaluation import Scorer

TASKS = ("mpe/simple_spread_v3", "smax/3s5z")
REPEATS = 3


def untrained(algo, task, seed, **settings):
    chosen = resolve({"algo": algo, "task": task}, settings).settings
    spec = find_algorithm(algo).load().policy_spec(chosen, covey.make(task).spec)
    return TrainedTeam(covey.Policy.create(spec, np.random.default_rng(seed)), None, greedy=False)


def mixed(first, second):
    half = len(first.names) // 2
    pairs = enumerate(first.names)
    return covey.Team({name: (first if at < half else second).agent(name) for at, name in pairs})


def microseconds_a_step(scorer, team):
    costs = []
    for _ in range(REPEATS + 1):  # the first compiles
        used = time.process_time()
        steps = scorer.score_team(team, [0]).lengths.sum()
        costs.append(1e6 * (time.process_time() - used) / steps)
    return float(np.median(costs[1:]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=1024)
    episodes = parser.parse_args().episodes
    header("Task", "Memory", "Whole team, µs a step", "Two `ippo` runs", "`ippo` with `qmix`")
    for task, use_rnn in zip(TASKS, (False, True), strict=True):
        first, second, other = (
            untrained(algo, task, seed, use_rnn=use_rnn)
            for seed, algo in enumerate(("ippo", "ippo", "qmix"))
        )
        with closing(Scorer(covey.make(task), episodes, "mean", None)) as scorer:
            teams = first, mixed(first, second), mixed(first, other)
            whole, *mixes = (microseconds_a_step(scorer, team) for team in teams)
        row(task, use_rnn, f"{whole:.2g}", *(f"{cost / whole:.2f} times" for cost in mixes))


if __name__ == "__main__":
    main()
