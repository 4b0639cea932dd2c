"""The off-policy actor-critics on Python simulators, beside other libraries.

    python benchmarks/control.py covey [--tasks half_cheetah ...] [--steps N] [--algo masac]
    python benchmarks/control.py sb3 --python INTERPRETER
    python benchmarks/control.py speed --python INTERPRETER
    python benchmarks/control.py tables

`covey` sets only the budget. `sb3` runs `sb3_peer.py`: PPO on the tasks that were not tuned on, and
SAC on HalfCheetah. `speed` runs XuanCe's own MASAC config for spread in both libraries, so its
interpreter must have `xuance[torch]`. Each adds rows to a CSV file in `--out`, and skips those that
are there. `control_curves.csv` has the mean training return in each tenth of Covey's runs.
"""

import argparse
import subprocess
import tempfile
from argparse import Namespace
from pathlib import Path
from statistics import median

import numpy as np
import untuned
from commands import header, row
from suite import PYTHON_TASKS, SEEDS, records
from suite.tables import summary, verdict

import covey

STEPS, SAC_STEPS, SPEED_STEPS = 300_000, 100_000, 48_000
NOT_TUNED_ON = ("hopper", "walker")
COVEY_RUNS = (
    *((name, STEPS) for name in ("half_cheetah", *NOT_TUNED_ON, "mpe2_spread")),
    ("half_cheetah", SAC_STEPS),
)
SB3_RUNS = (*(("ppo", name, STEPS) for name in NOT_TUNED_ON), ("sac", "half_cheetah", SAC_STEPS))
XUANCE_CONFIG = "configs/masac/mpe/simple_spread_v3.yaml"
XUANCE_RUN = """
import argparse, sys, time, xuance
given = argparse.Namespace(seed=int(sys.argv[1]), device="cpu")
runner = xuance.get_runner("masac", "mpe", "simple_spread_v3", parser_args=given)
runner.agent.train(int(sys.argv[2]) // 10 // runner.n_envs)
wall, cpu = time.perf_counter(), time.process_time()
runner.agent.train(int(sys.argv[2]) // runner.n_envs)
print(xuance.__path__[0], time.perf_counter() - wall, time.process_time() - cpu, sep="\\n")
"""


def missing_seeds(chosen, source, *cell):
    done = {found.key for found in records.read(chosen.out, source)}
    return [seed for seed in chosen.seeds if (*cell, seed) not in done]


def save_curve(folder, name, result):
    steps, returns = result.metrics["step"], result.metrics["return"]
    settings = result.settings
    for end in range(tenth := settings.running_steps // 10, settings.running_steps + 1, tenth):
        if len(part := returns[(end - tenth < steps) & (steps <= end) & ~np.isnan(returns)]):
            cell = settings.algo, f"{name}/{settings.running_steps}", end, settings.seed
            records.append(folder, "control_curves", records.Row(*cell, part.mean(), None))


def run_covey(chosen):
    for name, steps in dict.fromkeys((name, chosen.steps or n) for name, n in COVEY_RUNS):
        if name not in chosen.tasks:
            continue
        for seed in missing_seeds(chosen, "control", chosen.algo, name, steps):
            found, result = untuned.train("covey", chosen.algo, PYTHON_TASKS[name], steps, seed)
            save_curve(chosen.out, name, result)
            records.append(chosen.out, "control", found)


def run_sb3(chosen):
    for algo, name, steps in (run for run in SB3_RUNS if run[1] in chosen.tasks):
        for seed in missing_seeds(chosen, "sb3", algo, name, steps := chosen.steps or steps):
            command = [chosen.python, untuned.HERE / "sb3_peer.py", name, "--algo", algo]
            command += ["--steps", steps, "--seed", seed, "--out", chosen.out]
            subprocess.run(list(map(str, command)), check=True)


def run_speed(chosen):
    """Both first train for a tenth as long, untimed. Covey's task is its own port of spread."""
    steps = chosen.steps or SPEED_STEPS
    for seed in missing_seeds(chosen, "control_speed", "covey", "spread", steps):
        with tempfile.TemporaryDirectory() as folder:
            command = [chosen.python, "-c", XUANCE_RUN, str(seed), str(steps)]
            *_, package, wall, cpu = subprocess.check_output(
                command, cwd=folder, text=True
            ).splitlines()
            config = covey.load_yaml(Path(package, XUANCE_CONFIG))
            config |= {"seed": seed, "log_dir": folder, "verbose": False, "devices": 1}
            agents = covey.MASAC_Agents(Namespace(**config))
            agents.train(steps // 10 // agents.n_envs)
            with records.timed() as ours:
                agents.train(steps // agents.n_envs)
            agents.finish()
        theirs = {"wall_seconds": float(wall), "cpu_seconds": float(cpu)}
        for library, times in (("xuance", theirs), ("covey", ours)):
            found = records.Row(library, "spread", steps, seed, None, None, **times)
            records.append(chosen.out, "control_speed", found)


def print_tables(chosen):
    def of(source, algo, name, steps, field="score"):
        rows = records.read(chosen.out, source)
        return [getattr(found, field) for found in rows if found.key[:3] == (algo, name, steps)]

    def ours(*cell):
        return of("control", chosen.algo, *cell)

    def line(what, figures, goals, factor=1.0, more_is_better=True):
        goals = [factor * goal for goal in goals]
        met = verdict(figures, goals, lambda: (median(figures) > median(goals)) == more_is_better)
        row(what, summary(figures), summary(goals), met)

    header("Work", "Covey", "Target", "Verdict")
    line("half_cheetah, score", ours("half_cheetah", STEPS), [5000])
    line("half_cheetah, seconds", ours("half_cheetah", STEPS, "wall_seconds"), [900], 1, False)
    line("mpe2_spread, score", ours("mpe2_spread", STEPS), [-11])
    for name in NOT_TUNED_ON:
        line(f"{name}, twice PPO's score", ours(name, STEPS), of("sb3", "ppo", name, STEPS), 2)
    cell = "half_cheetah", SAC_STEPS
    line("SAC's score", ours(*cell), of("sb3", "sac", *cell))
    cell += ("wall_seconds",)
    line("A fifth of SAC's seconds", ours(*cell), of("sb3", "sac", *cell), 0.2, False)
    cell = "spread", SPEED_STEPS, "wall_seconds"
    seconds = (of("control_speed", library, *cell) for library in ("covey", "xuance"))
    line("A fifth of XuanCe's seconds", *seconds, 0.2, False)


if __name__ == "__main__":
    jobs = {"covey": run_covey, "sb3": run_sb3, "speed": run_speed, "tables": print_tables}
    names = list(dict.fromkeys(name for name, _ in COVEY_RUNS))
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--algo", default="masac")
    parser.add_argument("--tasks", nargs="+", choices=names, default=names, metavar="TASK")
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument("--steps", type=int, help="in place of the targets' budgets")
    parser.add_argument("--out", type=Path, default=records.RESULTS, help="the results' folder")
    parser.add_argument("--python", help="an interpreter that has the other library")
    chosen = parser.parse_args()
    if chosen.job in ("sb3", "speed") and not chosen.python:
        parser.error(f"{chosen.job} needs --python")
    jobs[chosen.job](chosen)
