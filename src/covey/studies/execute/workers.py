"""Worker processes that are lent out for one request at a time, and replaced when they die."""

import contextlib
import os
import pickle
import queue
import tempfile
import threading
from collections.abc import Callable, Iterable
from concurrent import futures
from dataclasses import replace
from importlib import metadata
from operator import methodcaller
from typing import Any, NamedTuple

import cloudpickle

from covey.core.cores import core_numbers, usable_cores
from covey.core.errors import RunError
from covey.core.processes import Worker
from covey.studies.execute.server import Listener, Server, Update
from covey.studies.execute.worker_setup import Setup, UserCode

POLL_SECONDS = 0.1
SECONDS_TO_SAVE = 5.0
SEEDS_ON_A_GPU = 8
Request = Callable[[Server], Any]


class Died(NamedTuple):
    cause: str


class MachineLost(Exception):
    """The worker went away through no fault of its run."""


class Process:
    """A worker on this machine. It is spawned, and never runs the user's script again."""

    def __init__(self, setup: Setup, own_disk: bool = False) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="covey-") if own_disk else None
        scratch = self._scratch.name if self._scratch else None
        self._setup: Setup | None = replace(setup, scratch=scratch)
        try:
            self._worker = Worker("covey.studies.execute.server")
        except OSError as error:
            raise RunError(f"cannot start a worker: {error}") from None
        self._busy = threading.Lock()

    def ready(self) -> futures.Future | None:
        """What to wait for before the first request. A local worker takes it at once."""

    def ask(self, message: bytes) -> bytes:
        worker = self._worker
        with self._busy:
            with contextlib.suppress(EOFError, OSError):
                if self._setup is not None:
                    worker.connection.send(self._setup)
                    self._setup = None
                worker.connection.send_bytes(message)
                while worker.process.poll() is None:  # its children may hold the pipe open
                    if worker.connection.poll(1):
                        return worker.connection.recv_bytes()
            closed = worker.connection.closed
            return pickle.dumps(Died("it was stopped" if closed else worker.cause_of_death()))

    def interrupt(self) -> None:
        self._worker.process.terminate()

    def stop(self) -> None:
        self._worker.process.kill()
        with self._busy:
            if not self._worker.connection.closed:
                self._worker.stop()
        if self._scratch is not None:
            self._scratch.cleanup()


class Pool:
    """`start` makes the worker for each place from 0 on: a `Process`, or its like on a cluster."""

    def __init__(
        self, start: Callable[[int], Any], size: int, kind: str, side_by_side: int = 1
    ) -> None:
        self.size, self.side_by_side = size, side_by_side
        self.description = f"{size} {kind} worker{'s' * (size > 1)}"
        self._start, self._workers = start, dict[int, Any]()
        self._idle = queue.Queue[int]()
        self._threads = futures.ThreadPoolExecutor(size)
        self._jobs: list[futures.Future] = []
        self._closing, self._changing = False, threading.Lock()
        for place in range(size):
            self._fill(place)

    def _fill(self, place: int) -> None:
        with self._changing:
            if not self._closing:
                self._workers[place] = self._start(place)
                if starting := self._workers[place].ready():
                    starting.add_done_callback(lambda _: self._idle.put(place))
                else:
                    self._idle.put(place)

    def _borrow(self) -> int:
        while not self._closing:
            with contextlib.suppress(queue.Empty):
                return self._idle.get(timeout=POLL_SECONDS)
        raise futures.CancelledError

    def run_all(self, jobs: Iterable[Callable[[], Any]]) -> None:
        """Do jobs that make requests, in order, and as many at a time as there are workers."""
        self._jobs = [self._threads.submit(job) for job in jobs]
        for finished in futures.as_completed(self._jobs):
            finished.result()

    def request(self, request: Request, hear: Listener) -> Any:
        """The worker's last answer, or `Died`."""
        worker = self._workers[place := self._borrow()]
        healthy = False
        try:
            answer = pickle.loads(worker.ask(cloudpickle.dumps(request)))
            while isinstance(answer, Update):
                answer = pickle.loads(worker.ask(pickle.dumps(hear(answer))))
            healthy = not isinstance(answer, Died)
            return answer
        finally:
            if healthy:
                self._idle.put(place)
            else:
                worker.stop()
                self._fill(place)
            if self._closing:  # what became of the run is no fault of its own
                raise futures.CancelledError

    def close(self) -> None:
        """Give the workers time to save their runs, and end them."""
        try:
            with self._changing:
                self._closing = True
            self._threads.shutdown(wait=False, cancel_futures=True)
            for worker in self._workers.values():
                worker.interrupt()
            futures.wait([job for job in self._jobs if job.running()], SECONDS_TO_SAVE)
        finally:
            for worker in self._workers.values():
                worker.stop()
            self._threads.shutdown()


class InProcess:
    """Takes a pool's place where workers cannot be started."""

    size = side_by_side = 1
    description = "this process, as this system cannot start workers"

    def __init__(self, code: UserCode) -> None:
        self._server = Server(lambda: code, self._tell)

    def _tell(self, update: Update) -> bool:
        try:
            return self._hear(update)
        except Exception as error:
            self._own_errors.append(error)
            raise

    def run_all(self, jobs: Iterable[Callable[[], Any]]) -> None:
        for job in jobs:  # in this thread, where a signal can save the run
            job()

    def request(self, request: Request, hear: Listener) -> Any:
        self._hear, self._own_errors = hear, list[Exception]()
        answer = request(self._server)
        for error in self._own_errors:  # the study's, which must not pass for the run's
            raise error
        return answer


def local_pool(setup: Setup, jobs: int, workers: int | None) -> Pool:
    """A worker for each core, or else for each GPU, where it trains several seeds at once."""
    platform, count = _accelerators(setup)
    cores, usable, side_by_side = core_numbers(), usable_cores(), 1
    if platform == "cpu":
        size = min(workers or max(usable // setup.devices, 1), jobs)
        setups = [
            replace(
                setup,
                cores=cores[place::size] if size <= len(cores) else None,
                core_count=max(len(range(place, usable, size)), 1),
            )
            for place in range(size)
        ]
    elif platform == "gpu" and setup.devices == 1:
        setups = [replace(setup, gpu=place % count) for place in range(min(workers or count, jobs))]
        side_by_side = SEEDS_ON_A_GPU
    else:
        setups = [setup]
    return Pool(lambda place: Process(setups[place]), len(setups), platform.upper(), side_by_side)


def _accelerators(setup: Setup) -> tuple[str, int]:
    """Asked of a short-lived process, so that this one never holds a GPU."""
    plugins = metadata.entry_points(group="jax_plugins") or any(
        metadata.distributions(name="libtpu")
    )
    if not plugins or os.environ.get("JAX_PLATFORMS") == "cpu":
        return "cpu", 1
    probe = Process(setup)
    try:
        answer = pickle.loads(probe.ask(pickle.dumps(methodcaller("count_devices"))))
    finally:
        probe.stop()
    if isinstance(answer, Died):
        raise RunError(f"JAX cannot start: {answer.cause}")
    return answer
