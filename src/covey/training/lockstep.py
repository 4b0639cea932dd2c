"""Vectorise several seeds, each of which is an ordinary run in a thread of its own.

Small networks leave a GPU mostly idle, so one call for all the seeds costs little more than one
seed's. The threads meet here for each chunk of training, and do everything else on their own.
"""

import threading
from concurrent.futures import Future
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from covey.storage.run_state import RunState
from covey.training import memory
from covey.training.step import TrainStep
from covey.training.trainer import Trainer

COPIES = 4  # of each seed's state: before and after the call, apart and stacked


@lru_cache(maxsize=4)
def _vectorised(step: TrainStep) -> Any:
    def train(*each: tuple) -> list[RunState]:
        stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *each)
        states = jax.vmap(step.train)(*stacked)
        return [jax.tree.map(lambda leaf, at=at: leaf[at], states) for at in range(len(each))]

    return jax.jit(train)


class Lockstep:
    """Each of `size` threads may `join` once, and must `leave` whatever happens."""

    def __init__(self, size: int) -> None:
        self._size = self._present = size
        self._calls: list[tuple[tuple, Future]] = []
        self._lock = threading.Lock()
        self._step: TrainStep | None = None

    def join(self, trainer: Trainer) -> None:
        """From now on, the trainer's chunks wait for the other seeds'."""
        needed = COPIES * self._size * memory.size_in_bytes(trainer.state)
        with self._lock:
            self._step = self._step or trainer.step
        # One that cannot take part still trains, on its own.
        if trainer.step == self._step and needed < memory.available_bytes(trainer.devices):
            trainer.execute = self._call

    def leave(self) -> None:
        with self._lock:
            self._present -= 1
            self._run_if_all_wait()

    def _call(self, *arguments: Any) -> RunState:
        result: Future[RunState] = Future()
        with self._lock:
            self._calls.append((arguments, result))
            self._run_if_all_wait()
        return result.result()

    def _run_if_all_wait(self) -> None:
        if not self._calls or len(self._calls) < self._present:
            return
        (each, results), self._calls = zip(*self._calls, strict=True), []
        # The places of seeds that have left get no steps to play, so the compiled size stays.
        idle = (*each[0][:2], np.int32(0), np.int32(0))
        try:
            states = _vectorised(self._step)(*each, *[idle] * (self._size - len(each)))
        except Exception as error:
            for result in results:
                result.set_exception(error)
        else:
            for result, state in zip(results, states, strict=False):
                result.set_result(state)
