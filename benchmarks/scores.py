"""What every algorithm reaches with nothing set.

    python benchmarks/scores.py [spread | tiger] [--algo NAME ...]

`spread` trains each on spread. `tiger` scores each on Dec-Tiger by enumeration.
"""

import argparse
import itertools
import math
import tempfile
from pathlib import Path

import numpy as np
from commands import header, row, train, with_margin

import covey
from covey.algorithms.registry import ALGORITHMS

TIGER_OPTIMUM = 5.190812
LEFT, RIGHT, LISTEN = "left", "right", "listen"
TIGER_ACTIONS = (LISTEN, LEFT, RIGHT)


def spread(scratch, algorithms):
    header("Algorithm", "Steps", "Return", "Whole command")
    for algo in algorithms:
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


def tiger(scratch, algorithms, seeds=5):
    header("Algorithm", "Seeds at the optimum", "Exact return of each seed")
    for algo in algorithms:
        values = []
        for seed in range(seeds):
            out = scratch / f"{algo}{seed}"
            covey.get_runner(algo, "games/dec_tiger", out=out, seed=seed, verbose=False).run()
            values.append(tiger_value(covey.load_policy(out, greedy=True)))
        solved = sum(abs(value - TIGER_OPTIMUM) < 1e-4 for value in values)
        row(f"`{algo}`", f"{solved} of {seeds}", ", ".join(f"{value:.2f}" for value in values))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (spread, tiger)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts)
    parser.add_argument("--algo", nargs="+", choices=ALGORITHMS, default=ALGORITHMS)
    chosen = parser.parse_args()
    for name in [chosen.part] if chosen.part else parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), chosen.algo)
