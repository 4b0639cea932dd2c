"""What a run shows while it trains: a bar on a terminal or in a notebook, else plain lines."""

import sys
import time
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from covey.runs.metrics import Row
from covey.terminal import shows_bars

SECONDS_BETWEEN_LINES = 30


class Display:
    def __init__(self, verbose: bool) -> None:
        self.verbose = verbose
        self._bar: Progress | None = None
        self._scores: Row = {}
        self._last_line = (0, time.monotonic())

    def say(self, text: str, *, always: bool = False) -> None:
        if self.verbose or always:
            print(text, file=sys.stderr, flush=True)

    def start(self, steps: int, total: int) -> None:
        self._total, self._first = total, (steps, time.monotonic())
        console = Console(stderr=True)
        if self.verbose and shows_bars(console):
            columns = BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}")
            self._bar = Progress(*columns, console=console, refresh_per_second=4)
            self._task = self._bar.add_task("", total=total, completed=steps)
            self._bar.start()

    def show(self, steps: int, row: Row | None) -> None:
        self._scores |= {name: row[name] for name in ("return", "win_rate") if row and name in row}
        now = time.monotonic()
        speed = max((steps - self._first[0]) / max(now - self._first[1], 1e-6), 1e-3)
        left = timedelta(seconds=round(max(self._total - steps, 0) / speed))
        parts = [f"{name.replace('_', ' ')} {value:.3g}" for name, value in self._scores.items()]
        text = "  ".join([*parts, f"{speed:,.0f} steps/s", f"{left} left"])
        tenth = 10 * steps // self._total
        if self._bar is not None:
            self._bar.update(self._task, completed=steps, description=text)
        elif tenth > self._last_line[0] or now > self._last_line[1] + SECONDS_BETWEEN_LINES:
            self._last_line = (tenth, now)
            self.say(f"step {steps:,} of {self._total:,}  {text}")

    def stop(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None
