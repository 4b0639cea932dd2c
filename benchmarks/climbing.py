"""How often the climbing game's best return, 275, is found with nothing else set.

python benchmarks/climbing.py [--seeds N] [--steps N] ["ALGO SETTING=VALUE ..." ...]
"""

import argparse
import tempfile

from commands import header, row

import covey
from covey.config.layers import parse_assignments

TASK, BEST = "games/climbing", 275
ARMS = ("ippo", "happo", "qmix", "qplex", "ippo optimism=1")


def greedy_return(arm, **settings):
    algo, *words = arm.split()
    with tempfile.TemporaryDirectory() as run:
        covey.train(algo, TASK, out=run, verbose=False, **settings | parse_assignments(words))
        return covey.evaluate(covey.load_policy(run, greedy=True), episodes=1).mean_return


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arms", nargs="*", default=ARMS)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--steps", type=int, default=300_000)
    chosen = parser.parse_args()
    header("Algorithm", f"Seeds at {BEST}", "Greedy return of each seed")
    for arm in chosen.arms:
        seeds = range(chosen.seeds)
        returns = [greedy_return(arm, seed=seed, running_steps=chosen.steps) for seed in seeds]
        each = ", ".join(f"{value:.0f}" for value in returns)
        row(f"`{arm}`", f"{returns.count(BEST)} of {len(returns)}", each)
