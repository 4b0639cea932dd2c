"""A study's overall progress: a bar on a terminal or in a notebook, else a line for each run."""

import sys
import threading
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from covey.core.terminal import shows_bars
from covey.core.text import printable


class Tally:
    """Counts runs. Any thread may call it."""

    def __init__(self, total: int, verbose: bool) -> None:
        self.total, self.verbose = total, verbose
        self._done, self._shares = 0, dict[object, float]()
        self._lock = threading.RLock()
        console = Console(stderr=True)
        self._live = verbose and shows_bars(console)
        columns = BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}")
        self._bar = Progress(*columns, TimeRemainingColumn(), console=console, refresh_per_second=4)
        self._task = self._bar.add_task("", total=total)

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bar.stop()

    def say(self, text: str, *, always: bool = False) -> None:
        if self.verbose or always:
            sys.stderr.write(f"{printable(text)}\n")
            sys.stderr.flush()

    def _show(self) -> None:
        completed = self._done + sum(self._shares.values())
        text = f"{self._done:,} of {self.total:,} runs"
        self._bar.update(self._task, completed=completed, description=text)

    def advance(self, run: object, share: float) -> None:
        with self._lock:
            self._shares[run] = min(share, 1)
            self._show()

    def skip(self, count: int) -> None:
        with self._lock:
            self._done += count
            self._show()

    def leave(self, count: int) -> None:
        """Only `count` runs are left to do."""
        self.skip(self.total - self._done - count)

    def finish(self, run: object, text: str, failed: bool) -> None:
        with self._lock:
            self._shares.pop(run, None)
            self.skip(1)
            if failed or not self._live:
                self.say(f"[{self._done:,}/{self.total:,}] {text}", always=failed)
