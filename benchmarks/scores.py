"""What the shipped presets reach.

    python benchmarks/scores.py [spread | tiger | transfer | families]

`spread` trains each algorithm on spread. `tiger` scores each on Dec-Tiger by enumeration.
`transfer` scores one policy for each family here and in the original package. `families` gives
every algorithm a short run on every family.
"""

import argparse
import itertools
import math
import tempfile
from pathlib import Path

import numpy as np
from commands import header, row, train

import covey
from covey.config.algorithms import ALGORITHMS

TIGER_OPTIMUM = 5.190812
LEFT, RIGHT, LISTEN = "left", "right", "listen"
TIGER_ACTIONS = (LISTEN, LEFT, RIGHT)
TRANSFERS = [
    ("mpe/simple_spread_v3", "pettingzoo/mpe2.simple_spread_v4", {}, 1000),
    ("lbf/Foraging-10x10-3p-3f-v3", "gymnasium/lbforaging:Foraging-10x10-3p-3f-v3", {}, 1000),
    ("rware/rware-tiny-4ag-v2", "gymnasium/rware:rware-tiny-4ag-v2", {}, 96),
    ("smax/2s3z", "jaxmarl/HeuristicEnemySMAX", {"map_name": "2s3z"}, 1000),
]


def with_margin(evaluation):
    text = f"{evaluation.mean_return:.3g} ± {evaluation.interval[1] - evaluation.mean_return:.2g}"
    return text if evaluation.win_rate is None else f"{text}, {evaluation.win_rate:.0%} won"


def spread(scratch):
    header("Algorithm", "Steps", "Return", "Whole command")
    for algo in ALGORITHMS:
        trained = train(scratch / algo, algo, "mpe/simple_spread_v3")
        steps = covey.load_policy(trained.run).origin.steps
        score = with_margin(covey.evaluate(trained.run, episodes=2000))
        row(f"`{algo}`", f"{steps / 1e6:.0f}M", score, f"{trained.seconds:.0f} s")


def tiger_reward(tiger, actions):
    doors = [action for action in actions if action != LISTEN]
    if len(doors) < 2:
        return -2 if not doors else -101 if doors[0] == tiger else 9
    return -100 if doors[0] != doors[1] else -50 if doors[0] == tiger else 20


def tiger_value(team, horizon=3):
    """The exact return of a greedy team, over every place of the tiger and everything heard."""

    def action(name, heard):
        agent = team.agent(name)
        sights = [[0, 0], *([side == LEFT, side == RIGHT] for side in heard)]
        return TIGER_ACTIONS[[agent.act(np.float32(sight)) for sight in sights][-1]]

    def value(tiger, histories):
        actions = [action(*pair) for pair in zip(team.agents, histories, strict=True)]
        total, listened = tiger_reward(tiger, actions), actions == [LISTEN, LISTEN]
        if len(histories[0]) + 1 < horizon:
            for later, *heard in itertools.product((LEFT, RIGHT), repeat=3):
                clear = (later == tiger) * math.prod(0.85 if s == later else 0.15 for s in heard)
                if chance := clear if listened else 1 / 8:
                    longer = [(*old, new) for old, new in zip(histories, heard, strict=True)]
                    total += chance * value(later, longer)
        return total

    return (value(LEFT, [(), ()]) + value(RIGHT, [(), ()])) / 2


def tiger(scratch, seeds=5):
    header("Algorithm", "Seeds at the optimum", "Exact return of each seed")
    for algo in ALGORITHMS:
        values = []
        for seed in range(seeds):
            out = scratch / f"{algo}{seed}"
            covey.get_runner(algo, "games/dec_tiger", out=out, seed=seed, verbose=False).run()
            values.append(tiger_value(covey.load_policy(out, greedy=True)))
        solved = sum(abs(value - TIGER_OPTIMUM) < 1e-4 for value in values)
        row(f"`{algo}`", f"{solved} of {seeds}", ", ".join(f"{value:.2f}" for value in values))


def transfer(scratch):
    header("Task", "Steps", "Whole command", "Return here", "In the original")
    for index, (task, original, env_args, episodes) in enumerate(TRANSFERS):
        trained = train(scratch / str(index), "ippo", task)
        steps = covey.load_policy(trained.run).origin.steps
        here = covey.evaluate(trained.run, episodes=2000)
        there = covey.evaluate(trained.run, original, episodes, env_args=env_args)
        scores = with_margin(here), with_margin(there)
        row(f"`{task}`", f"{steps / 1e6:.0f}M", f"{trained.seconds:.0f} s", *scores)


def families(scratch, steps=300_000):
    tasks = ["mpe/simple_speaker_listener_v4", "lbf/Foraging-8x8-2p-2f-v3"]
    tasks += ["rware/rware-tiny-2ag-easy-v2", "smax/3m"]
    header("Algorithm", *(f"`{task}`" for task in tasks))
    for algo in ALGORITHMS:
        settings = {"running_steps": steps, "log_dir": scratch, "verbose": False}
        results = [covey.get_runner(algo, task, **settings).run() for task in tasks]
        row(f"`{algo}`", *(f"{result.mean_return:.3g}" for result in results))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (spread, tiger, transfer, families)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts)
    chosen = parser.parse_args().part
    for name in [chosen] if chosen else parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
