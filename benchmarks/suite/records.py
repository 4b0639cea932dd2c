"""Results as CSV files with a row for each run, so that a benchmark can go on after a stop."""

import csv
import os
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

RESULTS = Path(__file__).parents[1] / "results"


class Row(NamedTuple):
    algo: str
    task: str
    steps: int
    seed: int
    score: float
    """The mean test return. That of a disguised task is in the original's units."""
    standard_error: float
    win_rate: float | None = None
    wall_seconds: float | None = None
    cpu_seconds: float | None = None

    @property
    def key(self):
        return self.algo, self.task, self.steps, self.seed


def read(folder, source):
    if not (path := Path(folder, f"{source}.csv")).exists():
        return []
    with path.open(newline="") as file:
        _, *lines = csv.reader(file)
    return [
        Row(algo, task, int(steps), int(seed), *(float(x) if x else None for x in figures))
        for algo, task, steps, seed, *figures in lines
    ]


def append(folder, source, row):
    Path(folder).mkdir(parents=True, exist_ok=True)
    cells = [f"{cell:.6g}" if isinstance(cell, float) else cell for cell in row]
    with Path(folder, f"{source}.csv").open("a", newline="") as file:
        lines = [cells] if file.tell() else [Row._fields, cells]
        csv.writer(file, lineterminator="\n").writerows(lines)
    print(source, *cells, flush=True)


def mean_and_error(returns):
    return float(returns.mean()), float(returns.std(ddof=1) / len(returns) ** 0.5)


@contextmanager
def timed():
    """Yields a dict that gains the block's times, with those of workers that ended inside it."""

    def cpu():
        used = os.times()
        return time.process_time() + used.children_user + used.children_system

    times, wall_before, cpu_before = {}, time.perf_counter(), cpu()
    yield times
    times.update(wall_seconds=time.perf_counter() - wall_before, cpu_seconds=cpu() - cpu_before)
