"""Kill runs at random moments, resume them, and compare them with runs that were never stopped.

    python benchmarks/kills.py [--kills 30] [--seed 0]

The kills are split between a recurrent actor-critic run and a replay run. Both save as often as
they can, so many kills land in a write; every fifth lands while the process is starting.
"""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import covey
from covey.storage.files import load_arrays
from covey.storage.folder import RunFolder

STEPS_FOR_EACH_KILL = 4000
SHARED = {
    **{"env": "mpe/simple_spread_v3", "parallels": 8, "horizon_size": 8, "devices": 1},
    **{"log_interval": 500, "eval_interval": 2000, "test_episode": 8, "verbose": False},
}
RUNS = {
    "mappo": {"use_rnn": True, "use_obsnorm": True, "n_epochs": 1, "n_minibatch": 2},
    "qmix": {"buffer_size": 4000, "batch_size": 32, "training_frequency": 32, "fingerprint": True},
}


def saved_steps(run):
    names = (path.stem for path in RunFolder(run).checkpoints())
    return max((int(name.removeprefix("step_")) for name in names), default=0)


def kill_once(run, after_step, delay):
    """Resume `run`, and kill it `delay` seconds after it has saved `after_step`."""
    command = [sys.executable, "-m", "covey", "resume", run, "checkpoint_seconds=0"]
    with subprocess.Popen(command) as job:
        while job.poll() is None and saved_steps(run) < after_step:
            time.sleep(0.002)
        time.sleep(delay)
        job.kill()
    if job.returncode != -signal.SIGKILL:
        sys.exit(f"a resume ended by itself, with status {job.returncode}")
    if checkpoints := RunFolder(run).checkpoints():
        load_arrays(checkpoints[0], "checkpoint")
        covey.load_policy(run)


def contents(run):
    files = ("metrics.csv", "policy.safetensors", "best_policy.safetensors")
    state = load_arrays(RunFolder(run).checkpoints()[0], "checkpoint")[0]
    del state["rows"]  # they hold clock readings
    return {n: (run / n).read_bytes() for n in files} | {n: x.tobytes() for n, x in state.items()}


def trial(algo, kills, moments, scratch):
    whole, broken, last = scratch / "whole", scratch / "broken", STEPS_FOR_EACH_KILL * kills
    settings = SHARED | RUNS[algo] | {"running_steps": last + 2 * STEPS_FOR_EACH_KILL}
    covey.get_runner(algo, out=whole, **settings).run()
    covey.get_runner(algo, out=broken, **settings).job.start().close()
    in_a_write = 0
    for number, step in enumerate(sorted(moments.sample(range(1, last), kills))):
        if number % 5 == 4:
            kill_once(broken, 0, moments.uniform(0, 2))
        else:
            kill_once(broken, max(step, saved_steps(broken) + 1), moments.uniform(0, 0.02))
            in_a_write += any(broken.rglob("*.partial"))
    covey.resume(broken)
    expected, found = contents(whole), contents(broken)
    differing = [name for name in expected | found if expected.get(name) != found.get(name)]
    verdict = f"DIFFERS in {', '.join(differing)}" if differing else "identical to the unbroken run"
    print(f"{algo}: {kills} kills ({in_a_write} in the middle of a write), {verdict}", flush=True)
    return not differing


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--algos", nargs="+", choices=RUNS, default=list(RUNS))
    asked = parser.parse_args()
    moments, same = random.Random(asked.seed), []
    for algo in asked.algos:
        with tempfile.TemporaryDirectory() as scratch:
            same.append(trial(algo, -(-asked.kills // len(asked.algos)), moments, Path(scratch)))
    sys.exit(0 if all(same) else 1)


if __name__ == "__main__":
    main()
