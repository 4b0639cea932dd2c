"""Turn-based play: a signalling game with a known optimum, and two-player Hanabi.

    python benchmarks/turns.py signalling [--algo NAME ...] [--seeds N] [--steps N]
    python benchmarks/turns.py hanabi [--algo NAME ...] [--seeds N] [--steps N]

Hanabi is PettingZoo's, which needs `pip install shimmy open_spiel`.
"""

import argparse
import itertools
import sys
import tempfile
import time
from pathlib import Path

from commands import header, row, with_margin

import covey

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import signalling

HANABI, HANABI_EPISODES = "pettingzoo/classic/hanabi-v5", 500


def train(algo, task, seed, steps, **settings):
    """The last policy, played greedily, and the seconds and core-seconds that it took."""
    began, used = time.perf_counter(), time.process_time()
    settings |= {"running_steps": steps, "eval_interval": steps, "test_episode": 16}
    with tempfile.TemporaryDirectory() as run:
        covey.get_runner(
            algo, task, out=run, seed=seed, env_workers=0, verbose=False, **settings
        ).run()
        team = covey.load_policy(run, greedy=True)
    return team, time.perf_counter() - began, time.process_time() - used


def exact_return(team):
    right = 0
    for card in range(signalling.CARDS):
        team.reset()
        signal = team.act({"sender": card})["sender"]
        right += team.act({"receiver": signal})["receiver"] == card
    return right / signalling.CARDS


def play_signalling(algos, seeds, steps):
    print("The optimum is 1. Without signals it is 1/3.")
    header("Algorithm", "Exact return of each seed", "Seconds a run")
    for algo in algos or ("ippo", "mappo", "iql", "vdn", "qmix"):
        runs = [train(algo, signalling.env, seed, steps or 30_000) for seed in range(seeds)]
        returns = ", ".join(f"{exact_return(team):.2f}" for team, *_ in runs)
        row(f"`{algo}`", returns, f"{sum(run[1] for run in runs) / seeds:.1f}")


def play_hanabi(algos, seeds, steps):
    steps = steps or 300_000
    header("Team", "Steps", "Score of 25", "Seconds", "Core-seconds")
    random = covey.Team({f"player_{index}": "random" for index in range(2)})
    row("Random", 0, with_margin(covey.evaluate(random, HANABI, HANABI_EPISODES)), 0, 0)
    for algo, seed in itertools.product(algos or ("ippo",), range(seeds)):
        team, seconds, used = train(algo, HANABI, seed, steps)
        score = with_margin(covey.evaluate(team, HANABI, HANABI_EPISODES))
        row(f"`{algo}`, seed {seed}", f"{steps:,}", score, f"{seconds:.0f}", f"{used:.0f}")


def main():
    games = {"signalling": play_signalling, "hanabi": play_hanabi}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("game", choices=games)
    parser.add_argument("--algo", nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int)
    chosen = parser.parse_args()
    games[chosen.game](chosen.algo, chosen.seeds, chosen.steps)


if __name__ == "__main__":
    main()
