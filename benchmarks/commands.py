"""What the training benchmarks share: whole commands, cold, and Markdown tables."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from covey.storage.folder import RECORD, RunFolder
from covey.storage.metrics import read_metrics

IN_PYTHON = "import covey, json, sys; covey.get_runner(**json.loads(sys.argv[1])).run()"
# A process's peak memory starts at its parent's, so the parent must be small.
PRINTING_PEAK = """import os, resource, sys
failed = os.spawnv(os.P_WAIT, sys.argv[1], sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(failed)"""


class Trained(NamedTuple):
    run: Path
    seconds: float
    peak_gb: float
    launched_at: float

    @property
    def steps_per_second(self):
        """From the first row of training on, so without start-up and compiling."""
        metrics = read_metrics(self.run)
        steps, seconds = metrics["step"], metrics["seconds"]
        return (steps[-1] - steps[1]) / (seconds[-1] - seconds[1])

    @property
    def start_up(self):
        """Seconds of imports and checks, after which the run's own clock starts."""
        recorded_at = (self.run / RECORD).stat().st_mtime
        return recorded_at - RunFolder(self.run).record()["seconds"] - self.launched_at

    @property
    def first_row(self):
        """Seconds from the launch to the first row of training."""
        return self.start_up + read_metrics(self.run)["seconds"][1]

    @property
    def compiling(self):
        """Seconds spent building, tracing and compiling the training program."""
        return read_metrics(self.run)["seconds"][0]


def as_words(settings):
    return [f"{name}={json.dumps(value)}" for name, value in settings.items()]


def train(run, algo, task, *, cache=None, in_python=False, **settings):
    """Train in a new process. Its compilation cache is empty, unless `cache` names a folder."""
    settings |= {"verbose": False}
    if in_python:
        job = {"algo": algo, "env": task, "out": str(run), **settings}
        command = [sys.executable, "-c", IN_PYTHON, json.dumps(job)]
    else:
        words = as_words(settings)
        command = [sys.executable, "-m", "covey", "train", algo, task, *words, "--out", str(run)]
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"XDG_CACHE_HOME": str(cache or empty)}
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        began, launched_at = time.perf_counter(), time.time()
        measured = [sys.executable, "-S", "-c", PRINTING_PEAK, *command]
        peak_kb = subprocess.check_output(measured, env=environment).split()[-1]
        seconds = time.perf_counter() - began
    return Trained(Path(run), seconds, int(peak_kb) / 2**20, launched_at)


def with_margin(evaluation):
    text = f"{evaluation.mean_return:.3g} ± {evaluation.interval[1] - evaluation.mean_return:.2g}"
    return text if evaluation.win_rate is None else f"{text}, {evaluation.win_rate:.0%} won"


def header(*names):
    print()
    row(*names)
    print("|" + "---|" * len(names))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
