"""Run a user's code under a time limit, and report what it raises as a TaskError."""

import ctypes
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import Any

from covey.core.errors import CoveyError, SettingsError, TaskError

EXTRA_BUILD_SECONDS = 30.0
"""Building an environment may import and load far more than a step does."""

_LATE_SECONDS = 1.0
_OWN_CODE = f"{Path(__file__).parents[2]}{os.sep}"


class _Hang(BaseException):
    """Not an Exception, so that an environment's own `except Exception` lets it through."""


def hang_message(limit: float) -> str:
    return f"no answer within env_timeout={limit:g} seconds"


def _users_traceback(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    theirs = [frame for frame in report.stack if not frame.filename.startswith(_OWN_CODE)]
    report.stack = traceback.StackSummary.from_list(theirs or report.stack)
    if isinstance(error, _Hang):
        return "It was at:\n" + "".join(report.stack.format()).rstrip()
    return "".join(report.format()).rstrip()


class Guard:
    """A reusable context. `place` says where the work stands; `restart` grants the limit anew.

    On the main thread a signal interrupts even a sleep or a lock. On other threads only running
    Python code can be interrupted.
    """

    def __init__(self, limit: float | None, place: Callable[[], str]) -> None:
        self.limit = min(limit or 0, 1e8)  # timers overflow on longer waits
        self.place = place
        self._began = 0.0
        self._disarm: Callable[[], None] = lambda: None

    def restart(self, extra_seconds: float = 0.0) -> float:
        self._began = time.monotonic() + extra_seconds
        return self._began

    def __enter__(self) -> None:
        self.restart()
        if self.limit:
            on_main = threading.current_thread() is threading.main_thread()
            use_alarm = on_main and hasattr(signal, "setitimer")
            self._disarm = self._arm_alarm() if use_alarm else self._arm_thread()

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._disarm()
        if isinstance(error, SettingsError | KeyboardInterrupt | None):
            return
        if isinstance(error, CoveyError):
            raise TaskError(f"{self.place()}: {error}") from None
        summary = traceback.format_exception_only(error)[0].strip().partition("\n")[0]
        if isinstance(error, _Hang):
            summary = hang_message(self.limit)
        raise TaskError(f"{self.place()}: {summary}\n\n{_users_traceback(error)}") from None

    def _time_left(self) -> float:
        return self._began + self.limit - time.monotonic()

    def _arm_alarm(self) -> Callable[[], None]:
        excused = False

        def ring(*_: Any) -> None:
            nonlocal excused
            if self._time_left() < -_LATE_SECONDS and not excused:
                excused = True  # so late an alarm means that the process was suspended
                self.restart()
            if (left := self._time_left()) <= 0:
                raise _Hang
            signal.setitimer(signal.ITIMER_REAL, left, self.limit)

        def disarm() -> None:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)
            if delay:  # the caller had an alarm of their own
                left = max(armed + delay - time.monotonic(), 1e-6)
                signal.setitimer(signal.ITIMER_REAL, left, interval)

        armed = self._began
        delay, interval = signal.setitimer(signal.ITIMER_REAL, self.limit, self.limit)
        handler = signal.signal(signal.SIGALRM, ring)
        return disarm

    def _arm_thread(self) -> Callable[[], None]:
        done, target = threading.Event(), ctypes.c_ulong(threading.get_ident())

        def watch() -> None:
            while not done.wait(max(self._time_left(), 0)):
                if self._time_left() <= 0:
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(target, ctypes.py_object(_Hang))
                    return

        threading.Thread(target=watch, daemon=True).start()
        return done.set
