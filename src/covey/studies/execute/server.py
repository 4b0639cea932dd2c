"""The program of a study's worker process. It keeps its compiled code from run to run.

A request is a call of one of `Server`'s methods. Before its answer, the worker may send any number
of `Update`s, and waits after each to hear whether to stop that run.
"""

import contextlib
import math
import pickle
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from covey.config.stored import in_full
from covey.core.errors import CoveyError, SettingsError, TaskError
from covey.core.processes import attach
from covey.envs.registry import Task, make_task
from covey.storage.folder import RunFolder
from covey.studies.execute.transfer import Files, Mirror, unpack
from covey.studies.execute.worker_setup import UserCode
from covey.studies.plan.runs import PlannedRun
from covey.training.job import Job, task_facts

SECONDS_BETWEEN_UPDATES = 0.5


class Update(NamedTuple):
    path: Path
    """The run's folder in the study."""
    row: dict[str, float]
    files: Files


Listener = Callable[[Update], bool]


def _describe(error: Exception) -> str:
    if isinstance(error, CoveyError):
        return "\n".join([str(error), *getattr(error, "__notes__", ())])
    return f"{type(error).__name__}: {error}\n\n{''.join(traceback.format_exception(error))}"


class Server:
    def __init__(
        self, code: Callable[[], UserCode], tell: Listener, scratch: str | None = None
    ) -> None:
        self.code, self.tell, self.scratch = code, tell, scratch
        self._starting = threading.Lock()
        self._built: tuple[Any, Task] | None = None

    def count_devices(self) -> tuple[str, int]:
        import jax

        return jax.default_backend(), jax.local_device_count()

    def task(self, run: PlannedRun) -> Task:
        """The same object while the task is the same, so that its compiled code is found again."""
        settings = run.settings
        key = run.task, in_full(settings.env_args), settings.adapter()
        if self._built is None or self._built[0] != key:
            source = self.code().sources.get(run.task, settings.task)
            self._built = key, make_task(source, settings.env_args, **settings.adapter())
        return self._built[1]

    def examine(self, run: PlannedRun) -> dict[str, Any] | CoveyError:
        """Build the run's task. Returns what its defaults depend on, or else the error."""
        try:
            return task_facts(self.task(run), self.code().sources.get(run.task))
        except SettingsError as error:
            return SettingsError(_describe(error))
        except Exception as error:
            return TaskError(_describe(error))

    def train(self, runs: list[PlannedRun]) -> list[str | None]:
        """Train side by side, in the study's own folders. Returns each run's error or None."""
        if len(runs) == 1:  # in the main thread, where a signal can save the run
            return [self._attempt(runs[0], runs[0].path)]
        from covey.training.lockstep import Lockstep

        together = Lockstep(len(runs))

        def attempt(run: PlannedRun) -> str | None:
            try:
                return self._attempt(run, run.path, together=together)
            finally:
                together.leave()

        with ThreadPoolExecutor(len(runs)) as threads:
            return list(threads.map(attempt, runs))

    def train_copy(self, run: PlannedRun, files: Files, start: Files) -> list[str | None]:
        """Train where the study's disk is out of reach, from the run's files and `init_from`."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as place:
            mirror = Mirror(Path(place, "run"))
            unpack(files, mirror.folder)
            mirror.changes()
            unpack(start, Path(place, "start"))
            for name in start:
                copy = {"init_from": str(Path(place, "start", name))}
                run = replace(run, settings=run.settings.model_copy(update=copy))
            try:
                return [self._attempt(run, mirror.folder, mirror)]
            finally:
                self.tell(Update(run.path, {}, mirror.changes()))

    def _attempt(
        self, run: PlannedRun, path: Path, mirror: Mirror | None = None, together: Any = None
    ) -> str | None:
        folder = RunFolder(path)
        told_at, sent = -math.inf, folder.checkpoints()

        def report(progress: Any) -> None:
            nonlocal told_at, sent
            files = {}
            if mirror is not None and sent != (kept := folder.checkpoints()):
                files, sent = mirror.changes(), kept
            due = time.monotonic() > told_at + SECONDS_BETWEEN_UPDATES
            if files or due or "eval_return" in progress.metrics:
                told_at = time.monotonic()
                if self.tell(Update(run.path, progress.metrics, files)):
                    progress.stop()

        try:
            with folder.locked():
                folder.write_settings(run.settings)  # a machine of a cluster has not been sent them
                with self._starting:  # the first of several threads compiles for all
                    task = self.task(run)
                    quiet = {"verbose": False, "devices": run.settings.devices or 1}
                    settings, source = (
                        run.settings.model_copy(update=quiet),
                        self.code().sources.get(run.task),
                    )
                    callbacks = (*self.code().callbacks, report)
                    # The study says how to go on, and a run's own advice may name a scratch folder.
                    job = Job(settings, source, callbacks=callbacks, silent=True).start(
                        folder, task
                    )
                with job:
                    if together is not None:
                        together.join(job.trainer)
                    folder.write_settings(run.settings)  # as given, not quietened
                    job.train(run.settings.running_steps)
        except Exception as error:
            self._built = None
            return _describe(error)
        return None


def main(*handles: int) -> None:
    connection, talking = attach(*handles), threading.Lock()

    def tell(update: Update) -> bool:
        with talking:
            connection.send(update)
            return bool(connection.recv())

    @cache
    def load_code() -> UserCode:
        from covey.training.devices import start_jax

        start_jax()  # before the user's modules can
        code: UserCode = pickle.loads(setup.user_code)
        code.register()
        return code

    with contextlib.suppress(EOFError, ConnectionError):
        setup = connection.recv()
        setup.apply()
        server = Server(load_code, tell, setup.scratch)
        import covey.training.loop  # noqa: F401 (loaded while the study is still getting ready)

        while True:
            request = connection.recv_bytes()
            with contextlib.suppress(Exception):  # each run will report it
                load_code()  # a request may name the user's classes
            connection.send(pickle.loads(request)(server))
