"""Worker processes that are lent out for one request at a time, and replaced when they die."""

import contextlib
import os
import pickle
import queue
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from importlib import metadata
from typing import Any, Protocol

import cloudpickle

from covey.core.cores import core_numbers, usable_cores
from covey.core.errors import RunError
from covey.core.processes import Worker
from covey.studies.execute.messages import CountDevices, Died, Setup, Update

POLL_SECONDS = 0.1
SECONDS_TO_SAVE = 5.0
SEEDS_ON_A_GPU = 8


class MachineLost(Exception):
    """The worker went away through no fault of its cell."""


class Closing(Exception):
    """The study is ending."""


class Link(Protocol):
    def ask(self, message: bytes) -> bytes: ...
    def interrupt(self) -> None: ...
    def stop(self) -> None: ...


class Process:
    """A worker on this machine. It is spawned, and never runs the user's script again."""

    def __init__(self, setup: Setup, own_disk: bool = False) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="covey-") if own_disk else None
        scratch = self._scratch.name if self._scratch else None
        self._setup: Setup | None = replace(setup, scratch=scratch)
        self._worker = Worker("covey.studies.execute.server")
        self._busy = threading.Lock()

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


class Pool(ABC):
    shares_disk = True
    in_process = False

    def __init__(self, size: int, description: str, side_by_side: int = 1) -> None:
        self.size, self.description, self.side_by_side = size, description, side_by_side
        self.closing = threading.Event()
        self._idle: queue.Queue[tuple[int, Link | Exception]] = queue.Queue()
        self._links: dict[int, Link] = {}
        self._changing = threading.Lock()
        self._hirers: list[threading.Thread] = []
        for place in range(size):
            self._fill(place)

    @abstractmethod
    def hire(self, place: int) -> Link:
        """Wait for a new worker, or raise `Closing`."""

    def _fill(self, place: int) -> None:
        def fill() -> None:
            try:
                self._links[place] = link = self.hire(place)
                self._idle.put((place, link))
            except Exception as error:
                self._idle.put((place, error))

        with self._changing:
            if not self.closing.is_set():
                self._hirers.append(threading.Thread(target=fill, daemon=True))
                self._hirers[-1].start()

    def _borrow(self) -> tuple[int, Link]:
        while not self.closing.is_set():
            with contextlib.suppress(queue.Empty):
                place, link = self._idle.get(timeout=POLL_SECONDS)
                if isinstance(link, Exception):
                    self._idle.put((place, link))
                    raise RunError(f"cannot start a worker: {link}")
                return place, link
        raise Closing

    def request(self, message: Any, hear: Callable[[Update], bool] = lambda _: False) -> Any:
        """The worker's last answer, or `Died`. It blocks, so call it from several threads."""
        place, link = self._borrow()
        healthy = False
        try:
            answer = pickle.loads(link.ask(cloudpickle.dumps(message)))
            while isinstance(answer, Update):
                answer = pickle.loads(link.ask(pickle.dumps(hear(answer))))
            healthy = not isinstance(answer, Died)
        finally:
            if healthy:
                self._idle.put((place, link))
            else:
                link.stop()
                self._fill(place)
        if self.closing.is_set():
            raise Closing
        return answer

    def interrupt(self) -> None:
        """Ask the workers to save their runs and end."""
        with self._changing:
            self.closing.set()
        for hirer in self._hirers:
            hirer.join()
        for link in self._links.values():
            link.interrupt()

    def close(self) -> None:
        for link in self._links.values():
            link.stop()


class LocalPool(Pool):
    """A worker for each core, or else for each GPU, where it trains several seeds at once."""

    def __init__(self, setup: Setup, jobs: int, workers: int | None) -> None:
        platform, count = _accelerators(setup)
        cores, usable = core_numbers(), usable_cores()
        if platform == "cpu":
            size = min(workers or max(usable // setup.devices, 1), jobs)
            self._setups = [
                replace(
                    setup,
                    cores=cores[place::size] if size <= len(cores) else None,
                    core_count=max(len(range(place, usable, size)), 1),
                )
                for place in range(size)
            ]
        elif platform == "gpu" and setup.devices == 1:
            size = min(workers or count, jobs)
            self._setups = [replace(setup, gpu=place % count) for place in range(size)]
        else:
            size, self._setups = 1, [setup]
        side_by_side = SEEDS_ON_A_GPU if platform == "gpu" and setup.devices == 1 else 1
        description = f"{size} {platform.upper()} worker{'s' * (size > 1)}"
        super().__init__(size, description, side_by_side)

    def hire(self, place: int) -> Link:
        return Process(self._setups[place])


def _accelerators(setup: Setup) -> tuple[str, int]:
    """Asked of a short-lived process, so that this one never holds a GPU."""
    plugins = metadata.entry_points(group="jax_plugins") or any(
        metadata.distributions(name="libtpu")
    )
    if not plugins or os.environ.get("JAX_PLATFORMS") == "cpu":
        return "cpu", 1
    probe = Process(setup)
    try:
        answer = pickle.loads(probe.ask(pickle.dumps(CountDevices())))
    finally:
        probe.stop()
    if isinstance(answer, Died):
        raise RunError(f"JAX cannot start: {answer.cause}")
    return answer
