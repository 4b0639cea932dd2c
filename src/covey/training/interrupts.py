"""Let Ctrl-C and SIGTERM wait for a point at which the run can be saved."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# `timeout` and launchers such as `uv run` pass on a signal that the process has already had.
ECHO_SECONDS = 1.0


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields the signals received. The first is raised again on leaving; a later one, at once."""
    received: list[int] = []
    first_at = math.inf
    earlier: dict[int, Any] = {}

    def restore() -> None:
        while earlier:
            signal.signal(*earlier.popitem())

    def note(number: int, _: Any) -> None:
        nonlocal first_at
        received.append(number)
        first_at = min(first_at, time.monotonic())
        if time.monotonic() > first_at + ECHO_SECONDS:
            restore()
            signal.raise_signal(number)

    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) is not None:
                earlier[number] = signal.signal(number, note)
    try:
        yield received
    finally:
        restore()
    if received and signal.getsignal(received[0]) in (signal.SIG_DFL, signal.SIG_IGN):
        # An exception lets workers and locks be released, which the default action would not.
        raise SystemExit(128 + received[0])
    if received:
        signal.raise_signal(received[0])
