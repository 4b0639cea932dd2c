"""Simulating and learning at once, beside taking turns.

    python benchmarks/overlap.py speed [--steps N]
    python benchmarks/overlap.py scores [--algo NAME ...] [--task NAME] [--seeds N] [--steps N]

`speed` needs a quiet machine. Its simulator waits 1 ms a step, in the main process, and the
updates are spaced so that learning costs about as much. The target is 1.7 times the steps/s.
`scores` trains with nothing else set, to show what the lag costs for each step.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import closing

from commands import header, row
from suite import TASKS
from suite.example import Batteries

import covey
from covey.training.trainer import Trainer

WAIT, TARGET, REPEATS = 0.001, 1.7, 3
SETTINGS = {"parallels": 16, "horizon_size": 16, "start_training": 0}
SETTINGS |= {"env_workers": 0, "devices": 1, "running_steps": 10**6}


class Waiting(Batteries):
    def step(self, actions):
        time.sleep(WAIT)
        return super().step(actions)


def seconds_a_step(steps, **settings):
    job = covey.get_runner("masac", Waiting, **SETTINGS | settings).job
    task = job.build_task()
    with closing(Trainer(job.fitted(task), task)) as trainer:
        trainer.advance(steps // 4)
        began, first = time.perf_counter(), trainer.steps
        trainer.advance(first + steps)
        return (time.perf_counter() - began) / (trainer.steps - first)


def speed(chosen):
    steps = chosen.steps or 4000
    simulating = seconds_a_step(steps, overlap=False, start_training=10**5)
    update = 4 * (seconds_a_step(steps // 2, overlap=False, training_frequency=4) - simulating)
    every = max(round(update / simulating), 1)
    print(f"A step takes {1000 * simulating:.2f} ms, and an update {1000 * update:.2f} ms.")
    print(f"There is one update for every {every} steps.")
    header("Taking turns, steps/s", "At once, steps/s", "Ratio", "Target")
    for _ in range(REPEATS):
        turns, at_once = (
            1 / seconds_a_step(steps, overlap=overlap, training_frequency=every)
            for overlap in (False, True)
        )
        row(f"{turns:,.0f}", f"{at_once:,.0f}", f"{at_once / turns:.2f}x", f"{TARGET}x")


def scores(chosen):
    task = TASKS[chosen.task]
    steps = chosen.steps or task.steps

    def score(algo, **settings):
        settings |= {"running_steps": steps, "eval_interval": steps, "env_args": task.env_args}
        with tempfile.TemporaryDirectory() as run:
            return covey.train(algo, task.task, out=run, verbose=False, **settings).mean_return

    header("Algorithm", "overlap", "Mean return", "Each seed")
    for algo in chosen.algo:
        for overlap in (False, True):
            each = [score(algo, seed=seed, overlap=overlap) for seed in range(chosen.seeds)]
            listed = ", ".join(f"{value:.4g}" for value in each)
            row(f"`{algo}`", str(overlap).lower(), f"{statistics.mean(each):.4g}", listed)


if __name__ == "__main__":
    parts = {"speed": speed, "scores": scores}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--algo", nargs="+", default=["masac", "ippo"])
    parser.add_argument("--task", choices=TASKS, default="python_batteries")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int)
    arguments = parser.parse_args()
    parts[arguments.part](arguments)
