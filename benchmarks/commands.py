"""What the training benchmarks share: whole commands, cold, and Markdown tables."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from covey.runs.metrics import read_metrics


class Trained(NamedTuple):
    run: Path
    seconds: float
    peak_gb: float

    @property
    def steps_per_second(self):
        """From the first logged row on, so without start-up and compiling."""
        metrics = read_metrics(self.run)
        steps, seconds = metrics["step"], metrics["seconds"]
        return (steps[-1] - steps[0]) / (seconds[-1] - seconds[0])


def train(run, algo, task, **settings):
    """Run `covey train` in a new process, with an empty compilation cache."""
    words = [f"{name}={json.dumps(value)}" for name, value in settings.items()]
    command = [sys.executable, "-m", "covey", "train", algo, task, *words, "verbose=false"]
    with tempfile.TemporaryDirectory() as cache:
        began = time.perf_counter()
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
        process = subprocess.Popen([*command, "--out", run], env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
    if status:
        raise RuntimeError(f"{' '.join(command)} failed")
    return Trained(Path(run), seconds, usage.ru_maxrss / 2**20)


def header(*names):
    print()
    row(*names)
    print("|" + "---|" * len(names))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
