"""Time many seeds against JaxMARL, a study of tiny cells, and a report over many runs.

python benchmarks/studies.py [JAXMARL_CHECKOUT ITS_PYTHON] [--only seeds|cells|report]
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from commands import as_words
from peer import Peer
from training import FEED_FORWARD_PPO

import covey

EQUAL_WORK = as_words(FEED_FORWARD_PPO | {"verbose": False})
TINY = {"running_steps": 2000, "parallels": 8, "horizon_size": 5, "test_episode": 8}


def time_command(*words):
    began = time.perf_counter()
    command = [sys.executable, "-m", "covey", *map(str, words)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def seeds(options, scratch):
    """Whole processes, each with a cold compilation cache. Only Covey evaluates and saves."""
    steps = options.steps // 2048 * 2048
    job = ["train", "ippo", "mpe/simple_spread_v3", *EQUAL_WORK, f"running_steps={steps}"]
    ours = time_command(*job, "--seeds", 8, "--out", scratch / "runs")
    del os.environ["JAX_COMPILATION_CACHE_DIR"]
    peer = Peer(options.jaxmarl, options.python).run("ippo_ff_mpe", 8, TOTAL_TIMESTEPS=steps)
    print(
        f"8 seeds of {steps:,} steps: Covey {ours:.1f} s, JaxMARL {peer['whole']:.1f} s "
        f"({peer['compile']:.1f} s compiling); {peer['whole'] / ours:.2f}x sooner (target 3x)"
    )


def take_readings(progress):
    import psutil

    from covey.training.trainer import _executable

    if progress.step >= TINY["running_steps"]:
        memory, compiled = psutil.Process().memory_info().rss / 2**20, _executable.cache_info()
        readings = [os.getpid(), time.time(), memory, compiled.misses]
        (progress.run_dir / "readings.json").write_text(json.dumps(readings))


def cells(options, scratch):
    """The cells differ in their seed and learning rate, so one program serves them all."""
    rates = np.geomspace(1e-4, 1e-2, options.cells // 10).tolist()
    began = time.perf_counter()
    result = covey.study(
        algorithms=["iac"],
        tasks=["games/climbing"],
        variants={f"{rate:.3g}": {"learning_rate": rate} for rate in rates},
        seeds=10,
        settings=TINY,
        out=scratch / "study",
        callbacks=take_readings,
        verbose=False,
    )
    seconds = time.perf_counter() - began
    print(f"{len(result.run_dirs)} tiny cells, with their report: {seconds:.1f} s")
    readings = sorted(json.loads((run / "readings.json").read_text()) for run in result.run_dirs)
    for worker in sorted({row[0] for row in readings}):
        _, ended, memory, compiled = zip(*(r for r in readings if r[0] == worker), strict=True)
        quarters = " ".join(f"{max(part):.0f}" for part in np.array_split(memory, 4))
        print(
            f"  a worker: {len(ended)} cells, {statistics.median(np.diff(ended)):.2f} s each, "
            f"{compiled[-1]} compiled; most MB in each quarter: {quarters}"
        )


def report(options, scratch):
    """Copies of one real run, relabelled as 10 tasks x 10 arms x seeds, with random scores."""
    original = scratch / "original"
    settings = [f"{key}={value}" for key, value in TINY.items()]
    time_command("train", "iac", "mpe/simple_spread_v3", *settings, "verbose=no", "--out", original)
    rng, record = np.random.default_rng(0), json.loads((original / "run.json").read_text())
    config = (original / "config.yaml").read_text()
    header, *rows = (line.split(",") for line in (original / "metrics.csv").read_text().split())
    column = header.index("eval_return")
    for number in range(options.runs):
        task, arm, seed = number % 10, number // 10 % 10, number // 100
        run = scratch / "runs" / str(number)
        run.mkdir(parents=True)
        shutil.copy(original / "timing.csv", run)
        changes = {"env_args": f"{{N: {task + 2}}}", "gamma": 0.9 + arm / 100, "seed": seed}
        for key, value in changes.items():
            config = re.sub(rf"(?m)^{key}: .*$", f"{key}: {value}", config)
        (run / "config.yaml").write_text(config)
        (run / "run.json").write_text(json.dumps(record | {"seed": seed}))
        for row in rows:
            row[column] = row[column] and f"{rng.normal(arm * int(row[0]) / 4000):.5g}"
        (run / "metrics.csv").write_text("".join(",".join(row) + "\n" for row in [header, *rows]))
    seconds = time_command("report", scratch / "runs")
    counted = len((scratch / "runs/report/runs.csv").read_text().splitlines()) - 1
    print(f"A report over {counted:,} runs: {seconds:.1f} s (target: 1,000 runs in under 30 s)")


def main():
    parts = {part.__name__: part for part in (seeds, cells, report)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jaxmarl", type=Path, nargs="?", help="a checkout of JaxMARL")
    parser.add_argument("python", nargs="?", help="a Python that has jaxmarl[algs]==0.2.0")
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--steps", type=int, default=1_500_000, help="for each of the 8 seeds")
    parser.add_argument("--cells", type=int, default=200)
    parser.add_argument("--runs", type=int, default=1000)
    options = parser.parse_args()
    if options.only in (None, "seeds") and options.python is None:
        parser.error("the seeds part needs JaxMARL's checkout and its Python")
    for name in [options.only] if options.only else parts:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{scratch}/compiled"
            parts[name](options, Path(scratch))


if __name__ == "__main__":
    main()
