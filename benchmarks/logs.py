"""The time and memory that it takes to read a large log.

    python benchmarks/logs.py [--rows N] [--format parquet csv]

Five agents each see 10 random numbers, in episodes of 200 steps. Every file is read in a new
process, whose peak memory includes Python and its libraries.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from commands import header, row

import covey
from covey.spaces import Box, Discrete
from covey.storage.logs.files import read_log, write_log
from covey.storage.logs.log import Log

AGENTS, FEATURES, ACTIONS, STEPS = 5, 10, 4, 200
TEAM = covey.TeamSpec(
    tuple(covey.AgentSpec(f"unit_{i}", Box((FEATURES,)), Discrete(ACTIONS)) for i in range(AGENTS))
)


def write(path, rows):
    rng, slots = np.random.default_rng(0), -(-rows // (AGENTS * (STEPS + 1))) * (STEPS + 1)
    ended = np.arange(slots) % (STEPS + 1) == STEPS
    seen = covey.Observation(rng.standard_normal((slots, AGENTS, FEATURES), np.float32))
    actions = rng.integers(ACTIONS, size=(slots, AGENTS), dtype=np.int32) * ~ended[:, None]
    rewards = rng.standard_normal((slots, AGENTS), np.float32) * ~ended[:, None]
    write_log(path, Log(seen, ended, ended, actions, rewards, {}), TEAM)
    return slots * AGENTS, float(rewards.sum(dtype=float))


def read(path):
    began, used = time.perf_counter(), time.process_time()
    log = read_log(path, TEAM)
    times = time.perf_counter() - began, time.process_time() - used
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    arrays = log.observation.vector, log.ended, log.terminal, log.actions, log.rewards
    return *times, peak, sum(array.nbytes for array in arrays), float(log.rewards.sum(dtype=float))


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--format", nargs="+", default=["parquet", "csv"])
    asked = parser.parse_args()
    header("Format", "Rows", "File", "Seconds", "CPU seconds", "Arrays", "Peak memory")
    for suffix in asked.format:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"log.{suffix}")
            rows, earned = in_new_process(write, path, asked.rows)
            wall, cpu, peak, arrays, found = in_new_process(read, path)
            assert found == earned
            file, held, most = (f"{n / 1e6:,.0f} MB" for n in (path.stat().st_size, arrays, peak))
            ratio = f"{most} ({peak / arrays:.2f} times)"
            row(suffix, f"{rows:,}", file, f"{wall:.0f}", f"{cpu:.0f}", held, ratio)


if __name__ == "__main__":
    main()
