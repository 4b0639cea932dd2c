"""How well Covey learns the tasks of `benchmarks/suite` with nothing tuned.

    python benchmarks/untuned.py references
    python benchmarks/untuned.py presets --release CHECKOUT
    python benchmarks/untuned.py sb3 --python INTERPRETER
    python benchmarks/untuned.py covey [--algos auto ...] [--tasks spread ...] [--half tuning]
    python benchmarks/untuned.py covey --algos coma central_qv iac_q --tasks spread \\
        --steps 3000000 --seeds 101 102 103 104 105
    python benchmarks/untuned.py tables

`references` scores a random team and each rule. `presets` trains the undisguised tasks with another
checkout's code. `sb3` runs `sb3_peer.py` with an interpreter that has Stable-Baselines3. `covey`
sets only the budget, which for a Python task is half of SB3's. Each adds rows to its own CSV file
in `--out`, and skips those that are there, so remove `covey.csv` after a change to Covey.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from pkgutil import resolve_name

from suite import ALGORITHMS, FOR_EVERY_ALGORITHM, HALVES, SEEDS, TASKS, records

import covey

HERE = Path(__file__).resolve().parent
MOST_EPISODES_IN_TRAINING = 128


def name_and_factor(source, task):
    """Presets are for the originals; everything else meets the disguise."""
    return (task.original, 1.0) if source == "presets" else (task.task, task.reward_factor)


def score(team, source, task):
    """On the same episodes for every team."""
    name, factor = name_and_factor(source, task)
    played = covey.evaluate(team, name, task.episodes, env_args=task.env_args)
    return *records.mean_and_error(played.returns / factor), played.win_rate


def play_reference(algo, task):
    names = covey.check(task.task, task.env_args).spec.names
    script = resolve_name(task.rule) if algo == "rule" else "random"
    team = covey.Team(dict.fromkeys(names, script))
    return records.Row(algo, task.name, 0, 0, *score(team, "references", task))


def train(source, algo, task, steps, seed):
    with tempfile.TemporaryDirectory() as folder:
        with records.timed() as times:
            result = covey.get_runner(
                algo,
                name_and_factor(source, task)[0],
                env_args=task.env_args,
                running_steps=steps,
                seed=seed,
                eval_interval=steps,
                test_episode=min(task.episodes, MOST_EPISODES_IN_TRAINING),
                devices=1,
                verbose=False,
                out=Path(folder, "run"),
            ).run()
        scored = score(result.run_dir, source, task)
    return records.Row(algo, task.name, steps, seed, *scored, **times), result


def cells(chosen):
    """Each algorithm, task and budget that was asked for, with its seeds."""
    tasks = [TASKS[name] for name in chosen.tasks if chosen.half in (None, TASKS[name].half)]
    match chosen.source:
        case "references":
            for task in tasks:
                for algo in chosen.algos or ("random", "rule"):
                    if algo == "random" or task.rule:
                        yield algo, task, 0, [0]
        case "presets":
            for algo in chosen.algos or ALGORITHMS:
                for task in tasks:
                    is_wanted = algo in ALGORITHMS[:3] or task.name in FOR_EVERY_ALGORITHM
                    if task.original and (is_wanted or chosen.algos):
                        yield algo, task, chosen.steps or task.steps, chosen.seeds
        case "covey":
            for algo in chosen.algos or ["auto"]:
                for task in tasks:
                    yield algo, task, chosen.steps or task.covey_steps, chosen.seeds
        case "sb3":  # a first seed for every task comes first, as each takes minutes
            for seed in chosen.seeds:
                for task in tasks:
                    if task.kind == "python":
                        yield "ppo", task, chosen.steps or task.steps, [seed]


def missing_cells(chosen):
    for algo, task, steps, seeds in cells(chosen):
        done = {row.key for row in records.read(chosen.out, chosen.source)}
        if left := [seed for seed in seeds if (algo, task.name, steps, seed) not in done]:
            yield algo, task, steps, left


def run_here(chosen):
    for algo, task, steps, seeds in missing_cells(chosen):
        for seed in seeds:
            if chosen.source == "references":
                row = play_reference(algo, task)
            else:
                row, _ = train(chosen.source, algo, task, steps, seed)
            records.append(chosen.out, chosen.source, row)


def run_apart(chosen):
    """A process for each cell, so that its seeds share a compile and a failure stops no other."""
    environment, failed = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}, []
    if chosen.release:
        environment["PYTHONPATH"] = str(chosen.release.resolve() / "src")
    for algo, task, steps, seeds in missing_cells(chosen):
        if chosen.source == "sb3":
            command = [chosen.python, HERE / "sb3_peer.py", task.name, "--seed", *seeds]
        else:
            command = [sys.executable, __file__, chosen.source, "--here", "--algos", algo]
            command += ["--tasks", task.name, "--seeds", *seeds]
        command += ["--steps", steps, "--out", chosen.out]
        if subprocess.run(list(map(str, command)), env=environment).returncode:
            failed.append(f"{algo} on {task.name}")
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("source", choices=("references", "presets", "sb3", "covey", "tables"))
    parser.add_argument("--algos", nargs="+")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS, metavar="TASK")
    parser.add_argument("--half", choices=HALVES)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument("--steps", type=int, help="in place of the suite's budgets")
    parser.add_argument("--out", type=Path, default=records.RESULTS, help="the results' folder")
    parser.add_argument("--release", type=Path, help="a checkout whose code is run instead")
    parser.add_argument("--python", help="an interpreter that has Stable-Baselines3")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    chosen = parser.parse_args()
    if chosen.release and not (chosen.release / "src/covey").is_dir():
        parser.error(f"{chosen.release} is not a checkout of Covey")
    needed = {"presets": "release", "sb3": "python"}.get(chosen.source)
    if chosen.source == "tables":
        from suite.tables import print_tables  # which does not import under another release

        print_tables(chosen.out)
    elif chosen.here:
        run_here(chosen)
    elif needed and not getattr(chosen, needed):
        parser.error(f"{chosen.source} needs --{needed}")
    else:
        run_apart(chosen)
