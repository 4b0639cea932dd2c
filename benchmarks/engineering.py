"""What starting from a rule or a log gains, and how well limits are kept, with nothing tuned.

    python benchmarks/engineering.py imitation [--tasks batteries ...] [--seeds 101 ...]
    python benchmarks/engineering.py limits
    python benchmarks/engineering.py tables

`imitation` trains `auto` on the suite's simulators from nothing, from the rule, and from a log of
it. `limits` bounds an `info` key at half of what the run from nothing reached, so it comes second.
Each adds rows to its own CSV file in `--out`, and skips the runs that are there.
"""

import argparse
import csv
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from suite import SEEDS, TASKS, records

import covey

SIMULATORS = [name for name, task in TASKS.items() if task.kind == "simulator"]
EVALUATIONS, EPISODES, LOG_EPISODES, FRESH_EPISODES = 25, 200, 200, 2000
LIMITED = {"batteries": "over_kwh", "inventory": "stockouts", "furnaces": "smoke"}
FURNACES, FURNACE_STEPS, SMOKE, BEST_UNDER_SMOKE = "python/furnaces:Furnaces", 200_000, 11.2, 23.2


def read(path):
    def parsed(cell):
        return cell if cell[:1].isalpha() else float(cell or "inf")

    rows = csv.DictReader(path.read_text().splitlines()) if path.exists() else ()
    return [{name: parsed(cell) for name, cell in row.items()} for row in rows]


def append(path, **row):
    row = {name: f"{x:.6g}" if isinstance(x, float) else x for name, x in row.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", newline="") as file:
        lines = [row.values()] if file.tell() else [row, row.values()]
        csv.writer(file, lineterminator="\n").writerows(lines)
    print(*row.values(), flush=True)


def train(task, steps, seed, out, **settings):
    settings |= {"running_steps": steps, "eval_interval": steps // EVALUATIONS, "seed": seed}
    settings |= {"test_episode": EPISODES, "devices": 1, "verbose": False}
    return covey.train("auto", task, out=out, **settings)


def curve(result):
    evaluated = ~np.isnan(result.metrics["eval_return"])
    return result.metrics["step"][evaluated], result.metrics["eval_return"][evaluated]


def imitate(task, seed, log, folder):
    """The rows of three runs. They share a seed, so they are scored on the same episodes."""
    alone = train(task.task, task.steps, seed, folder / "nothing", baseline=task.rule)
    rule, goal = alone.metrics["baseline_return"][-1], curve(alone)[1][-1]
    runs = {"nothing": (alone, 0)}
    taught = train(task.task, task.steps, seed, folder / "rule", init_from=task.rule)
    runs["rule"] = taught, taught.settings.teacher_steps
    taught = train(task.task, task.steps, seed, folder / "log", init_from=log)
    runs["log"] = taught, LOG_EPISODES * int(alone.evaluation.lengths.mean())
    for start, (result, shown) in runs.items():
        steps, scores = curve(result)
        reached, info = steps[scores >= goal], result.evaluation.info.get(LIMITED.get(task.name))
        yield {
            **{"task": task.name, "seed": seed, "start": start, "algo": result.settings.algo},
            **{"steps": task.steps, "rule": rule, "first": scores[0], "lowest": scores.min()},
            "last": scores[-1],
            "steps_to_match": int(reached[0] + shown) if len(reached) else "",
            "limited_key": "" if info is None else float(info.mean()),
        }


def run_imitation(chosen, folder):
    path = chosen.out / "imitation.csv"
    done = {(row["task"], row["seed"]) for row in read(path)}
    for task in (TASKS[name] for name in chosen.tasks or SIMULATORS):
        log = folder / f"{task.name}.parquet"
        for seed in (seed for seed in chosen.seeds if (task.name, seed) not in done):
            if not log.exists():
                covey.record(task.rule, log, LOG_EPISODES, task=task.task)
            for row in imitate(task, seed, log, folder / f"{task.name}_{seed}"):
                append(path, **row)


def run_limits(chosen, folder):
    path = chosen.out / "limits.csv"
    done = {(row["task"], row["seed"]) for row in read(path)}
    unlimited = {
        (row["task"], row["seed"]): row["limited_key"]
        for row in read(chosen.out / "imitation.csv")
        if row["start"] == "nothing"
    }
    for name in chosen.tasks or LIMITED:
        for seed in (seed for seed in chosen.seeds if (name, seed) not in done):
            task, steps, limit, key = FURNACES, FURNACE_STEPS, SMOKE, LIMITED[name]
            if name in TASKS:
                task, steps, limit = TASKS[name].task, TASKS[name].steps, unlimited[name, seed] / 2
            run = train(task, steps, seed, folder / f"{name}_{seed}", limits={key: limit}).run_dir
            for policy in ("last", "best"):
                scored = covey.evaluate(run, episodes=FRESH_EPISODES, best=policy == "best")
                value = scored.limit_scores[key].mean
                row = {"policy": policy, "limit": limit, "value": value}
                append(path, task=name, seed=seed, **row, score=scored.mean_return)


def print_table(rows, keys, columns):
    """`columns` give a row's figure, and say which of several is the worst."""
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys)].append(row)
    print("|", " | ".join([*map(str.title, keys), *columns]), "|")
    print("|---" * (len(keys) + len(columns)) + "|")
    for names, group in groups.items():
        cells = []
        for figure, worst, form in columns.values():
            figures = list(map(figure, group))
            pair = (f"{x:{form}}" for x in (statistics.median(figures), worst(figures)))
            cells.append("{} ({})".format(*pair).replace("inf%", "never"))
        print("|", " | ".join([*names, *cells]), "|")
    print()


def print_tables(chosen, _):
    def over_rule(name):
        return lambda row: (row[name] - row["rule"]) / abs(row["rule"]), min, "+.1%"

    columns = {name.title(): over_rule(name) for name in ("first", "lowest", "last")}
    columns["Steps to match"] = lambda row: row["steps_to_match"] / row["steps"], max, ".0%"
    print_table(read(chosen.out / "imitation.csv"), ("task", "start"), columns)
    columns = {
        "Limit": (lambda row: row["limit"], min, ".3g"),
        "Over the limit by": (lambda row: row["value"] / row["limit"] - 1, max, "+.1%"),
        "Return": (lambda row: row["score"], min, ",.1f"),
    }
    print_table(read(chosen.out / "limits.csv"), ("task", "policy"), columns)
    print(f"The best return of the furnaces under their limit is {BEST_UNDER_SMOKE}")


if __name__ == "__main__":
    parts = {"imitation": run_imitation, "limits": run_limits, "tables": print_tables}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--tasks", nargs="+", choices=[*SIMULATORS, "furnaces"])
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument("--out", type=Path, default=records.RESULTS, help="the results' folder")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        parts[chosen.part](chosen, Path(folder))
