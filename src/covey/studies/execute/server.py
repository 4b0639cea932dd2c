"""The program of a study's worker process. It keeps its compiled code from cell to cell."""

import contextlib
import math
import os
import pickle
import shutil
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from covey.algorithms.registry import ALGORITHMS
from covey.algorithms.resolve import check_actions, fit_to_task
from covey.config.stored import in_full
from covey.config.task_names import REGISTRY_ENV
from covey.core.cores import keep_to, pin
from covey.core.errors import CoveyError, SettingsError, TaskError
from covey.core.processes import attach
from covey.envs.registry import Task, make_task
from covey.storage.folder import LAST_POLICY, RunFolder
from covey.studies.execute.messages import Check, CountDevices, Setup, Train, Update, UserCode
from covey.studies.execute.transfer import Mirror, unpack
from covey.studies.plan.runs import PlannedRun

SECONDS_BETWEEN_UPDATES = 0.5


def _describe(error: Exception) -> str:
    if isinstance(error, CoveyError):
        return "\n".join([str(error), *getattr(error, "__notes__", ())])
    return f"{type(error).__name__}: {error}\n\n{''.join(traceback.format_exception(error))}"


def _prepare(setup: Setup) -> None:
    if setup.cores:
        pin(0, setup.cores)
    if setup.core_count:
        keep_to(setup.core_count)
    # With one XLA thread for each device, sums are added in the same order on any machine.
    os.environ["PJRT_NPROC"] = os.environ["JAX_NUM_CPU_DEVICES"] = str(setup.devices)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # a notebook may hold some
    if setup.scratch is not None:
        modules = Path(setup.scratch, "modules")
        modules.mkdir()
        unpack(setup.modules, modules)
        os.chdir(modules)
        sys.path.insert(0, str(modules))
    if setup.gpu is not None:
        import jax

        for vendor in ("cuda", "rocm"):
            jax.config.update(f"jax_{vendor}_visible_devices", str(setup.gpu))


class Server:
    def __init__(self, connection: Any, setup: Setup) -> None:
        self.connection, self.setup = connection, setup
        self._talking, self._starting = threading.Lock(), threading.Lock()
        self._built: tuple[Any, Task] | None = None

    @cached_property
    def code(self) -> UserCode:
        from covey.training.devices import start_jax

        start_jax()  # before the user's modules can
        code: UserCode = pickle.loads(self.setup.user_code)
        REGISTRY_ENV.update(code.families)
        ALGORITHMS.update(code.algorithms)
        if code.gymnasium_ids:
            import gymnasium

            gymnasium.registry.update(code.gymnasium_ids)
        return code

    def answer(self, request: CountDevices | Check | Train) -> Any:
        if isinstance(request, CountDevices):
            import jax

            return jax.default_backend(), jax.local_device_count()
        if isinstance(request, Check):
            return self._check(request.cells)
        if len(request.cells) == 1:  # in the main thread, where a signal can save the run
            return [self._attempt(request, 0)]
        from covey.training.lockstep import Lockstep

        together = Lockstep(len(request.cells))

        def attempt(index: int) -> str | None:
            try:
                return self._attempt(request, index, together)
            finally:
                together.leave()

        with ThreadPoolExecutor(len(request.cells)) as threads:
            return list(threads.map(attempt, range(len(request.cells))))

    def _task(self, cell: PlannedRun) -> Task:
        """The same object while the task is the same, so that its compiled code is found again."""
        given = cell.settings
        key = cell.task, in_full(given.env_args), given.adapter()
        if self._built is None or self._built[0] != key:
            source = self.code.sources.get(cell.task, given.task)
            self._built = key, make_task(source, given.env_args, **given.adapter())
        return self._built[1]

    def _check(self, cells: list[PlannedRun]) -> CoveyError | None:
        cell = cells[0]
        try:
            spec = self._task(cell).spec
            for cell in cells:
                check_actions(cell.settings, spec)
        except SettingsError as error:
            return SettingsError(f"{cell.arm} on {cell.task}: {error}")
        except Exception as error:
            return TaskError(_describe(error))
        return None

    def _attempt(self, request: Train, index: int, together: Any = None) -> str | None:
        try:
            with self._on_this_disk(request, index) as (cell, mirror):
                self._train(cell, index, mirror, together)
        except Exception as error:
            self._built = None
            return _describe(error)
        return None

    @contextlib.contextmanager
    def _on_this_disk(
        self, request: Train, index: int
    ) -> Iterator[tuple[PlannedRun, Mirror | None]]:
        cell = request.cells[index]
        if request.files is None:
            yield cell, None
            return
        place = Path(tempfile.mkdtemp(dir=self.setup.scratch))
        mirror, settings = Mirror(place / "run"), cell.settings
        unpack(request.files[index], mirror.folder)
        mirror.changes()
        if request.start_policy is not None:
            unpack({LAST_POLICY: request.start_policy}, place)
            settings = settings.model_copy(update={"init_from": str(place)})
        try:
            yield replace(cell, path=mirror.folder, settings=settings), mirror
        finally:
            self._tell(Update(index, {}, mirror.changes()))
            shutil.rmtree(place)

    def _tell(self, update: Update) -> bool:
        with self._talking:
            self.connection.send(update)
            return bool(self.connection.recv())

    def _train(self, cell: PlannedRun, index: int, mirror: Mirror | None, together: Any) -> None:
        from covey.training.loop import Run

        folder = RunFolder(cell.path)
        told_at, sent = -math.inf, folder.checkpoints()

        def report(progress: Any) -> None:
            nonlocal told_at, sent
            files = {}
            if mirror is not None and sent != (kept := folder.checkpoints()):
                files, sent = mirror.changes(), kept
            due = time.monotonic() > told_at + SECONDS_BETWEEN_UPDATES
            if files or due or "eval_return" in progress.metrics:
                told_at = time.monotonic()
                if self._tell(Update(index, progress.metrics, files)):
                    progress.stop()

        with folder.locked():
            folder.write_settings(cell.settings)  # a machine of a cluster has not been sent them
            with self._starting:  # the first of several threads compiles for all
                task = self._task(cell)
                quiet = {"verbose": False, "devices": cell.settings.devices or 1}
                settings = fit_to_task(cell.settings.model_copy(update=quiet), task.spec)
                run = Run(settings, task, folder, (*self.code.callbacks, report))
            # The study says how to go on, and the run's own advice may name a scratch folder.
            run.display.say = lambda *_, **__: None  # type: ignore[method-assign]
            with run:
                if together is not None:
                    together.join(run.trainer)
                folder.write_settings(cell.settings)  # as given, not quietened
                run.train(cell.settings.running_steps)


def main(*handles: int) -> None:
    connection = attach(*handles)
    with contextlib.suppress(EOFError, ConnectionError):
        setup = connection.recv()
        _prepare(setup)
        server = Server(connection, setup)
        import covey.training.loop  # noqa: F401 (loaded while the study is still getting ready)

        while True:
            request = connection.recv_bytes()
            with contextlib.suppress(Exception):  # each cell will report it
                server.code  # noqa: B018 (a request may name the user's classes)
            connection.send(server.answer(pickle.loads(request)))
