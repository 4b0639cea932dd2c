"""What Covey shows while it works: a bar on a terminal or in a notebook, else plain lines."""

import sys
import threading
import time
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from covey.core.terminal import readable, shows_bars
from covey.storage.metrics import Row

TICK_SECONDS, FIRST_LINE_SECONDS, SECONDS_BETWEEN_LINES = 0.25, 3.0, 30.0


class Display:
    """A thread does the showing, so it goes on however long a step or an update takes."""

    def __init__(self, verbose: bool, silent: bool = False) -> None:
        """`silent` leaves out even what is said `always`."""
        self.verbose, self._silent = verbose and not silent, silent
        self._bar: Progress | None = None
        self._thread: threading.Thread | None = None
        self._over = threading.Event()
        self._scores: Row = {}
        self._episodes: tuple[int, int] | None = None
        self._steps = self._total = self._tenth = 0
        self._speed = self._line_due = 0.0

    def say(self, text: str, *, always: bool = False) -> None:
        if self.verbose or (always and not self._silent):
            print(text, file=sys.stderr, flush=True)

    def start(self, steps: int = 0, total: int = 0) -> None:
        """Training from `steps` to `total`, or with neither, an evaluation alone."""
        self._steps, self._total, self._first = steps, total, (steps, time.monotonic())
        self._line_due, self._episodes = time.monotonic() + FIRST_LINE_SECONDS, None
        if not self.verbose:
            return
        if shows_bars(console := Console(stderr=True)):
            columns = BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}")
            self._bar = Progress(*columns, console=console, auto_refresh=False, transient=not total)
            self._task = self._bar.add_task("", total=total or None, completed=steps)
            self._bar.start()
        self._over.clear()
        self._thread = threading.Thread(target=self._keep_drawing, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        if self._thread is not None:
            self._over.set()
            self._thread.join()
        self._thread = self._episodes = None
        if self._bar is not None:
            self._draw()
            self._bar.stop()
            self._bar = None

    def show(self, steps: int, row: Row | None = None) -> None:
        self._steps, self._episodes = steps, None
        self._speed = (steps - self._first[0]) / max(time.monotonic() - self._first[1], 1e-6)
        if row is None:
            return
        scores: Row = {k: row[k] for k in ("return", "win_rate", "mean_reward") if k in row}
        self._scores = scores or self._scores
        if self._bar is None and (tenth := 10 * steps // self._total) > self._tenth:
            self._tenth = tenth
            self._write_line()

    def evaluating(self, episodes: int, done: int) -> None:
        if self._episodes is None:
            self._line_due = min(self._line_due, time.monotonic() + FIRST_LINE_SECONDS)
        self._episodes = done, episodes

    def _text(self) -> str:
        parts = [f"{name.replace('_', ' ')} {readable(x, 3)}" for name, x in self._scores.items()]
        if episodes := self._episodes:
            parts.append("evaluating: {:,} of {:,} episodes".format(*episodes))
        elif speed := self._speed:
            left = timedelta(seconds=round(max(self._total - self._steps, 0) / speed))
            parts += [f"{readable(speed, 2)} steps/s", f"{left} left"]
        return "  ".join(parts)

    def _write_line(self) -> None:
        self._line_due = time.monotonic() + SECONDS_BETWEEN_LINES
        place = f"step {self._steps:,} of {self._total:,}" if self._total else ""
        self.say(f"{place}  {self._text()}".strip())

    def _keep_drawing(self) -> None:
        while not self._over.wait(TICK_SECONDS):
            self._draw()

    def _draw(self) -> None:
        if self._bar is not None:
            self._bar.update(
                self._task, completed=self._steps, description=self._text(), refresh=True
            )
        elif time.monotonic() >= self._line_due:
            self._write_line()
