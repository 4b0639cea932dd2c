"""Hand runs to workers, and see each through to a result or a recorded failure."""

import contextlib
import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any

from covey.algorithms.config_keys import task_keys
from covey.algorithms.resolve import fit_to_task
from covey.config.plugins import remember_plugins
from covey.config.settings import Settings
from covey.config.stored import in_full
from covey.config.trust import remember_task
from covey.core.errors import SettingsError, TaskError
from covey.core.processes import can_start_workers
from covey.core.terminal import readable
from covey.core.text import first_line
from covey.storage.files import write_text
from covey.storage.folder import RunFolder, start_file
from covey.studies.execute.cluster import connected, ray_pool
from covey.studies.execute.server import Listener, Update
from covey.studies.execute.tally import Tally
from covey.studies.execute.transfer import Mirror, unpack
from covey.studies.execute.worker_setup import UserCode
from covey.studies.execute.workers import Died, InProcess, MachineLost, Pool, Request, local_pool
from covey.studies.plan.identity import digest, read_table, write_json
from covey.studies.plan.runs import DONE, ERROR, PlannedRun, as_begun, status, write_identity

MOST_LOSSES = 5
STEP_COSTS = "step_costs.json"
Judge = Callable[[Settings, Mapping[str, float]], bool]
"""Sees each row that has an evaluation, and says whether to stop the run."""


def _task_key(run: PlannedRun) -> tuple:
    return run.task, in_full(run.settings.env_args), run.settings.logged_info


class StepCosts:
    """Each task's first measured `step_cost`, so that all its runs get the same defaults."""

    def __init__(self, study: Path | None) -> None:
        self._file, self._lock = study and study / STEP_COSTS, threading.Lock()
        self._seconds = read_table(self._file, "seconds") if self._file else {}

    def first(self, run: PlannedRun, measured: float) -> float:
        key = f"{run.task} {digest(task_keys(run.settings.effective()['env_args']))}"
        with self._lock:
            if measured and key not in self._seconds:
                self._seconds[key] = measured
                if self._file:
                    write_json(self._file, seconds=self._seconds)
            return float(measured and self._seconds[key])


class Dispatcher:
    def __init__(
        self, pool: Pool | InProcess, tally: Tally, shares_disk: bool, costs: StepCosts
    ) -> None:
        self.pool, self.tally, self.shares_disk = pool, tally, shares_disk
        self._costs, self._facts = costs, dict[tuple, dict[str, Any]]()
        self._said: set[str] = set()

    def _request(self, make: Callable[[], Request], hear: Listener = lambda _: False) -> Any:
        for _ in range(MOST_LOSSES):
            try:
                return self.pool.request(make(), hear)
            except MachineLost as error:
                cause = str(error)
                self.tally.say("Note: a worker was lost; its run will resume on another")
        return Died(f"its worker was lost {MOST_LOSSES} times: {cause}")

    def fitted(self, run: PlannedRun) -> Settings:
        """The run's settings with every default chosen, for which a worker builds its task once."""
        if run.earlier:
            return run.earlier
        if (key := _task_key(run)) not in self._facts:
            facts = self._request(lambda: methodcaller("examine", run))
            if not isinstance(facts, dict):
                raise TaskError(facts.cause) if isinstance(facts, Died) else facts
            self._facts[key] = facts | {"step_cost": self._costs.first(run, facts["step_cost"])}
        return fit_to_task(run.settings, **self._facts[key], say=partial(self._say_once, run))

    def _say_once(self, run: PlannedRun, text: str) -> None:
        if (line := f"On {run.task}, {text}") not in self._said:
            self._said.add(line)
            self.tally.say(line)

    def check(self, runs: Iterable[PlannedRun]) -> None:
        """Build each task in a worker, and refuse the options or algorithms that do not fit it."""
        by_task: dict[tuple, dict[str, PlannedRun]] = {}
        for run in runs:
            if (start := start_file(run.settings.init_from)) and not start.is_file():
                raise SettingsError(f"{run}: init_from names no policy or log: {start}")
            by_task.setdefault(_task_key(run), {}).setdefault(run.arm, run)

        def check(alike: list[PlannedRun]) -> None:
            try:
                for run in alike:
                    self.fitted(run)
            except SettingsError as error:
                raise SettingsError(f"{run.arm} on {run.task}: {error}") from None
            except TaskError as error:  # a fault of this task's, which need not hold up the others
                cause = first_line(str(error))
                self.tally.say(f"Note: {run.task} cannot be built: {cause}", always=True)

        self.pool.run_all(partial(check, list(alike.values())) for alike in by_task.values())

    def train_all(self, runs: Sequence[PlannedRun]) -> None:
        """Neighbours mostly share a compiled program, so they go in order."""
        most = min(self.pool.side_by_side, math.ceil(len(runs) / self.pool.size))
        self.pool.run_all(
            partial(self.train, list(batch))
            for (_, _, built_in), seeds in itertools.groupby(
                as_begun(runs), lambda run: (run.task, run.arm, run.settings.built_in_task)
            )
            # Python environments gain nothing from threads, and may use global state.
            for batch in itertools.batched(seeds, most if built_in else 1, strict=False)
        )

    def train(self, runs: list[PlannedRun], judge: Judge | None = None) -> None:
        """Blocks until each run's folder holds its result or its error."""
        problem, fitted = None, runs
        try:
            fitted = [replace(run, settings=self.fitted(run)) for run in runs]
        except (SettingsError, TaskError) as refusal:
            problem = str(refusal)
        settings = fitted[0].settings

        def hear(update: Update) -> bool:
            path, row, files = update
            unpack(files, path)
            if row:
                self.tally.advance(path, row["step"] / settings.running_steps)
            return bool(judge and "eval_return" in row and judge(settings, row))

        def request() -> Request:
            if self.shares_disk:
                return methodcaller("train", fitted)
            (run,) = fitted
            file = start_file(run.settings.init_from)
            start = {file.name: file.read_bytes()} if file else {}
            return methodcaller("train_copy", run, Mirror(run.path).changes(), start)

        with contextlib.ExitStack() as locks:
            for run, complete in zip(runs, fitted, strict=True):
                folder = RunFolder(run.path)
                locks.enter_context(folder.locked())
                folder.write_settings(complete.settings)
                write_identity(run)
                # Here too, since a worker on a cluster vouches only for its own copy of the code.
                remember_task(run.settings.task, run.settings.env_args)
                remember_plugins(dict(run.settings))
                (run.path / ERROR).unlink(missing_ok=True)
            if self.shares_disk:
                locks.close()  # the worker takes them
            errors = [problem] * len(runs) if problem else self._request(request, hear)
        if isinstance(errors, Died) and len(runs) > 1:
            for run in runs:  # one at a time, to find the culprit
                self.train([run])
            return
        errors = [errors.cause] if isinstance(errors, Died) else errors
        for run, error in zip(runs, errors, strict=True):
            self._conclude(run, error)

    def _conclude(self, run: PlannedRun, error: str | None) -> None:
        if (state := status(run.path)) in DONE:
            score = RunFolder(run.path).record()["evaluation"]["mean_return"]
            text = f"{'stopped early at ' * (state == 'stopped')}return {readable(score)}"
        else:
            error = error or f"the run ended as {state}"
            write_text(run.path / ERROR, f"{error}\n")
            text = f"FAILED: {first_line(error)}"
        self.tally.finish(run.path, f"{run}: {text}", failed=state not in DONE)


@contextlib.contextmanager
def dispatching(
    runs: Sequence[PlannedRun],
    tally: Tally,
    *,
    sources: dict[str, Any],
    callbacks: Sequence[Any] = (),
    ray: str | None = None,
    workers: int | None = None,
    study: Path | None = None,
) -> Iterator[Dispatcher]:
    """Workers that have checked `runs` and can train the like. They end with the block."""
    code = UserCode(runs, sources, callbacks)
    with contextlib.ExitStack() as stack:
        pool: Pool | InProcess
        if ray is None and not can_start_workers():
            pool = InProcess(code)
        else:
            setup = code.packed(with_modules=ray is not None)
            if ray is not None:
                stack.enter_context(connected(ray))
            pool = (local_pool if ray is None else ray_pool)(setup, tally.total, workers)
            stack.callback(pool.close)
        dispatcher = Dispatcher(pool, tally, ray is None, StepCosts(study))
        dispatcher.check(runs)
        tally.say(f"{tally.total:,} run{'s' * (tally.total > 1)} on {pool.description}")
        with tally:
            yield dispatcher
