"""PettingZoo's pistonball from pixels, with default settings, for a limited time.

    python benchmarks/pistonball.py [--minutes 20] [--seed 0]

It needs pymunk. The run is stopped by SIGTERM, and its policy is then scored beside a random team
on the same episodes.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from commands import header, row, with_margin

import covey
from covey.storage.metrics import read_metrics

TASK = "pettingzoo/butterfly/pistonball-v6"
EPISODES = 16


def resident_gb(process):
    """With its workers."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for each in (process, *process.children(recursive=True)):
            total += each.memory_info().rss
    return total / 2**30


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=0)
    asked, peak = parser.parse_args(), 0.0
    with tempfile.TemporaryDirectory() as scratch:
        run, deadline = Path(scratch) / "run", time.monotonic() + 60 * asked.minutes
        words = ["train", "ippo", TASK, f"seed={asked.seed}", "--out", str(run)]
        process = psutil.Popen([sys.executable, "-m", "covey", *words], stdout=subprocess.DEVNULL)
        while time.monotonic() < deadline and process.poll() is None:
            peak = max(peak, resident_gb(process))
            time.sleep(0.5)
        process.terminate()
        signalled = time.monotonic()
        process.wait()
        stopping, team = time.monotonic() - signalled, covey.load_policy(run)
        print("Training returns:", read_metrics(run).get("return"))
        random = covey.Team(dict.fromkeys(team.agents, "random"))
        scores = (with_margin(covey.evaluate(each, TASK, EPISODES)) for each in (team, random))
        header("Minutes", "Steps", "Peak GB", "Seconds to stop", "Return", "Random")
        row(asked.minutes, f"{team.origin.steps:,}", f"{peak:.1f}", f"{stopping:.1f}", *scores)


if __name__ == "__main__":
    main()
