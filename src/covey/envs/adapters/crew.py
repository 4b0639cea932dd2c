"""Worker processes, as their parent sees them. All of a task's pools share one crew."""

import contextlib
import itertools
import mmap
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from importlib.util import find_spec
from multiprocessing import Pipe
from typing import Any

import numpy as np

from covey.core.cores import core_numbers, pin
from covey.core.errors import CoveyError, TaskError
from covey.envs.adapters.guard import hang_message
from covey.envs.adapters.recipe import Recipe

POLL_SECONDS = 0.25
GRACE_SECONDS = 1.0
"""How long past the limit a worker has to report a hang itself, with a better traceback."""
START_SECONDS = 120.0

# A fresh interpreter that runs this, unlike multiprocessing's, never re-runs the user's script.
_PROGRAM = (
    "import sys; numbers, sys.path[:], sys.argv[1:] = sys.argv[1:5], sys.argv[5:], []; "
    "from {} import main; main(*map(int, numbers))"
)
_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}


def can_start_workers() -> bool:
    """Whether this Python has all that starting, watching and stopping a worker needs."""
    needs = (socket, "send_fds"), (select, "poll"), (os, "killpg"), (signal, "SIGUSR1")
    return all(hasattr(*need) for need in needs) and find_spec("fcntl") is not None


class Worker:
    def __init__(self, module: str = "covey.envs.adapters.worker") -> None:
        program = _PROGRAM.format(module)
        self.connection, theirs = Pipe()
        their_lifeline, self.lifeline = Pipe(duplex=False)
        self.crash_log = tempfile.TemporaryFile()  # noqa: SIM115
        shared = [file.fileno() for file in (theirs, their_lifeline, self.crash_log)]
        with theirs, their_lifeline:
            self.process = subprocess.Popen(
                [sys.executable, "-Puc", program, *map(str, [os.getpid(), *shared, *sys.path])],
                pass_fds=shared,
                stdin=subprocess.DEVNULL,
                env=_ONE_THREAD | {"PYGAME_HIDE_SUPPORT_PROMPT": "1"} | dict(os.environ),
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )
        self.poller = select.poll()
        self.poller.register(self.connection, select.POLLIN)

    def send_file(self, descriptor: int) -> None:
        """Unlike multiprocessing's `send_handle`, this does not wait for the worker to take it."""
        with socket.socket(fileno=os.dup(self.connection.fileno())) as channel:
            channel.setblocking(True)  # a default timeout would change the connection too
            socket.send_fds(channel, [b"f"], [descriptor])

    def last_words(self) -> str:
        self.crash_log.seek(0)
        text = self.crash_log.read().decode(errors="replace").strip()
        return f"\n\n{text}" if text else ""

    def awaited_words(self) -> str:
        """`last_words`, once a worker that may be waiting for a core has begun to write them."""
        deadline = time.monotonic() + GRACE_SECONDS
        while not os.fstat(self.crash_log.fileno()).st_size and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(POLL_SECONDS)
        return self.last_words()

    def cause_of_death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(GRACE_SECONDS)
        code = self.process.returncode or 0
        cause = f"signal {-code}: {signal.strsignal(-code)}" if code < 0 else f"exit code {code}"
        return f"its process died ({cause}){self.last_words()}"

    def stop(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        for file in (self.connection, self.lifeline, self.crash_log):
            file.close()


def _stop_all(workers: list[Worker], owner: int) -> None:
    while workers and os.getpid() == owner:
        workers.pop().stop()


def _schedule(pids: list[int]) -> None:
    """Keep workers from preempting the parent that wakes them, and off each other's cores."""
    cores = core_numbers()
    for index, pid in enumerate(pids):
        with contextlib.suppress(AttributeError, OSError):  # only speed depends on it
            os.sched_setscheduler(pid, os.SCHED_BATCH, os.sched_param(0))
        if len(pids) == len(cores):
            pin(pid, [cores[index]])


class Crew:
    def __init__(self) -> None:
        self.workers: list[Worker] = []
        self.open_pools: set[int] = set()
        self.numbers = itertools.count()
        weakref.finalize(self, _stop_all, self.workers, os.getpid())

    def hire(self, count: int) -> list[Worker]:
        while len(self.workers) < count:
            self.workers.append(Worker())
        _schedule([worker.process.pid for worker in self.workers])
        return self.workers[:count]

    def stop(self) -> None:
        self.open_pools.clear()
        _stop_all(self.workers, os.getpid())


class RemoteGroups:
    """One pool's environments, spread over workers that write to rows in shared memory."""

    def __init__(
        self, crew: Crew, recipe: Recipe, pickled: bytes, size: int, workers: int, render: bool
    ) -> None:
        self.crew, self.recipe, self.number = crew, recipe, next(crew.numbers)
        edges = [size * index // workers for index in range(workers + 1)]
        ranges = itertools.starmap(range, itertools.pairwise(edges))
        self.shares = list(zip(crew.hire(workers), ranges, strict=True))
        crew.open_pools.add(self.number)
        row_type = recipe.row_type()
        with tempfile.TemporaryFile() as memory:
            # Written out, so that a full disk is an error now and not a crash later.
            memory.write(bytes(size * row_type.itemsize))
            memory.flush()
            self.rows = np.frombuffer(mmap.mmap(memory.fileno(), 0), row_type)
            # No reply is awaited, so the workers start up while the caller compiles.
            for worker, indices in self.shares:
                with contextlib.suppress(ConnectionError):  # the first call reports a death
                    arguments = recipe.name, pickled, indices, render
                    worker.connection.send((self.number, "open", arguments))
                    worker.send_file(memory.fileno())

    def reset(self, seeds: list[int]) -> None:
        self._call(self.shares, "reset", seeds)

    def step(self) -> None:
        self._call(self.shares, "step")

    def render(self) -> np.ndarray:
        picture: np.ndarray = self._call(self.shares[:1], "render")[0]
        return picture

    def close(self) -> None:
        if self.number in self.crew.open_pools:
            with contextlib.suppress(CoveyError):
                self._call(self.shares, "close")
            self.crew.open_pools.discard(self.number)
            if not self.crew.open_pools:
                self.crew.stop()

    def _call(self, shares: list[tuple[Worker, range]], command: str, *arguments: Any) -> list[Any]:
        if self.number not in self.crew.open_pools:
            raise TaskError(f"{self.recipe.name}: its workers were stopped by an earlier failure")
        message = pickle.dumps((self.number, command, arguments))
        try:
            for worker, _ in shares:
                with contextlib.suppress(ConnectionError):  # waiting for it reports a death
                    worker.connection.send_bytes(message)
            replies = [self._reply(*share) for share in shares]
        except BaseException:
            self.crew.stop()  # replies are outstanding, so no worker can be used again
            raise
        for reply in replies:
            if isinstance(reply, CoveyError):
                raise reply
        return replies

    def _reply(self, worker: Worker, indices: range) -> Any:
        last_sign = time.monotonic()
        while not worker.poller.poll(1000 * POLL_SECONDS):
            if worker.process.poll() is not None:
                raise self._failure(indices, worker.cause_of_death())
            busy_since = self.rows["busy_since"][indices].max()
            last_sign = busy_since or last_sign
            allowance = self.recipe.timeout + (GRACE_SECONDS if busy_since else START_SECONDS)
            if time.monotonic() > last_sign + allowance:
                # Named first, as the signal may wake the environment and let the worker move on.
                failure = self._failure(indices, hang_message(self.recipe.timeout))
                worker.process.send_signal(signal.SIGUSR1)  # makes it write its stack
                raise TaskError(f"{failure}{worker.awaited_words()}")
        try:
            return pickle.loads(worker.connection.recv_bytes())
        except EOFError, ConnectionError:
            raise self._failure(indices, worker.cause_of_death()) from None

    def _failure(self, indices: range, reason: str) -> TaskError:
        index = indices[int(self.rows["busy_since"][indices].argmax())]
        return TaskError(f"{self.recipe.place(index, self.rows[index])}: {reason}")
