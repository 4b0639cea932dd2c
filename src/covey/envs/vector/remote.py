"""Worker processes, as their parent sees them. All of a task's pools share one worker_set."""

import contextlib
import itertools
import mmap
import os
import pickle
import signal
import tempfile
import time
import weakref
from typing import Any

import numpy as np

from covey.core.cores import core_numbers, pin
from covey.core.errors import CoveyError, TaskError
from covey.core.processes import GRACE_SECONDS, POLL_SECONDS, Worker
from covey.envs.guard import hang_message
from covey.envs.vector.config import VectorConfig

START_SECONDS = 120.0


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


class WorkerSet:
    def __init__(self) -> None:
        self.workers: list[Worker] = []
        self.open_pools: set[int] = set()
        self.numbers = itertools.count()
        weakref.finalize(self, _stop_all, self.workers, os.getpid())

    def start(self, count: int) -> list[Worker]:
        while len(self.workers) < count:
            self.workers.append(Worker("covey.envs.vector.worker"))
        _schedule([worker.process.pid for worker in self.workers])
        return self.workers[:count]

    def stop(self) -> None:
        self.open_pools.clear()
        _stop_all(self.workers, os.getpid())


class RemoteEnvs:
    """One pool's environments, spread over workers that write to a buffer in shared memory."""

    def __init__(
        self,
        worker_set: WorkerSet,
        config: VectorConfig,
        pickled: bytes,
        size: int,
        workers: int,
        render: bool,
    ) -> None:
        self.worker_set, self.config, self.number = worker_set, config, next(worker_set.numbers)
        edges = [size * index // workers for index in range(workers + 1)]
        ranges = itertools.starmap(range, itertools.pairwise(edges))
        self.shares = list(zip(worker_set.start(workers), ranges, strict=True))
        worker_set.open_pools.add(self.number)
        buffer_dtype = config.buffer_dtype()
        with tempfile.TemporaryFile() as memory:
            # Written out, so that a full disk is an error now and not a crash later.
            memory.write(bytes(size * buffer_dtype.itemsize))
            memory.flush()
            self.buffer = np.frombuffer(mmap.mmap(memory.fileno(), 0), buffer_dtype)
            # No reply is awaited, so the workers start up while the caller compiles.
            for worker, indices in self.shares:
                with contextlib.suppress(ConnectionError):  # the first call reports a death
                    arguments = config.name, pickled, indices, render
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
        if self.number in self.worker_set.open_pools:
            with contextlib.suppress(CoveyError):
                self._call(self.shares, "close")
            self.worker_set.open_pools.discard(self.number)
            if not self.worker_set.open_pools:
                self.worker_set.stop()

    def _call(self, shares: list[tuple[Worker, range]], command: str, *arguments: Any) -> list[Any]:
        if self.number not in self.worker_set.open_pools:
            raise TaskError(f"{self.config.name}: its workers were stopped by an earlier failure")
        message = pickle.dumps((self.number, command, arguments))
        try:
            for worker, _ in shares:
                with contextlib.suppress(ConnectionError):  # waiting for it reports a death
                    worker.connection.send_bytes(message)
            replies = [self._reply(*share) for share in shares]
        except BaseException:
            self.worker_set.stop()  # replies are outstanding, so no worker can be used again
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
            busy_since = self.buffer["busy_since"][indices].max()
            last_sign = busy_since or last_sign
            allowance = self.config.timeout + (GRACE_SECONDS if busy_since else START_SECONDS)
            if time.monotonic() > last_sign + allowance:
                # Named first, as the signal may wake the environment and let the worker move on.
                failure = self._failure(indices, hang_message(self.config.timeout))
                worker.process.send_signal(signal.SIGUSR1)  # makes it write its stack
                raise TaskError(f"{failure}{worker.awaited_words()}")
        try:
            return pickle.loads(worker.connection.recv_bytes())
        except EOFError, ConnectionError:
            raise self._failure(indices, worker.cause_of_death()) from None

    def _failure(self, indices: range, reason: str) -> TaskError:
        index = indices[int(self.buffer["busy_since"][indices].argmax())]
        return TaskError(f"{self.config.place(index, self.buffer[index])}: {reason}")
