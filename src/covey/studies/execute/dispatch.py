"""Hand cells to workers, and see each through to a result or a recorded failure."""

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent import futures
from functools import partial
from pathlib import Path
from typing import Any

from covey.algorithms.registry import ALGORITHMS
from covey.config.stored import in_full
from covey.config.task_names import REGISTRY_ENV
from covey.config.trust import remember_task
from covey.core.errors import RunError, SettingsError
from covey.core.processes import can_start_workers, pickle_for_workers
from covey.core.terminal import readable
from covey.storage.files import write_text
from covey.storage.folder import RunFolder, policy_path
from covey.studies.execute.in_process import InProcessPool
from covey.studies.execute.messages import Check, Died, Setup, Train, Update, UserCode
from covey.studies.execute.tally import Tally
from covey.studies.execute.transfer import Mirror, unpack, user_modules
from covey.studies.execute.workers import SECONDS_TO_SAVE, LocalPool, MachineLost, Pool
from covey.studies.plan.runs import DONE, ERROR, PlannedRun, status, write_ingredients
from covey.studies.text import first_line

MOST_LOSSES = 5
Judge = Callable[[Mapping[str, float]], bool]
"""Sees each row that has an evaluation, and says whether to stop the run."""


def _start_policy(cell: PlannedRun) -> Path | None:
    return None if cell.settings.init_from is None else policy_path(cell.settings.init_from)


class Dispatcher:
    def __init__(self, pool: Pool, tally: Tally) -> None:
        self.pool, self.tally = pool, tally
        self._threads = futures.ThreadPoolExecutor(pool.size)
        self._pending: list[futures.Future] = []

    def run_all(self, jobs: Iterable[Callable[[], Any]]) -> None:
        """Do the jobs in order, as many at a time as there are workers."""
        if self.pool.in_process:  # in this thread, where a signal can save the run
            for job in jobs:
                job()
            return
        self._pending = [self._threads.submit(job) for job in jobs]
        for finished in futures.as_completed(self._pending):
            finished.result()

    def close(self) -> None:
        try:
            self._threads.shutdown(wait=False, cancel_futures=True)
            self.pool.interrupt()
            futures.wait([job for job in self._pending if job.running()], SECONDS_TO_SAVE)
        finally:
            self.pool.close()
            self._threads.shutdown()

    def _request(self, make: Callable[[], Any], *hear: Any) -> Any:
        for _ in range(MOST_LOSSES):
            try:
                return self.pool.request(make(), *hear)
            except MachineLost as error:
                cause = str(error)
                if not self.pool.closing.is_set():
                    self.tally.say("Note: a worker was lost; its run will resume on another")
        return Died(f"its worker was lost {MOST_LOSSES} times: {cause}")

    def check(self, cells: Iterable[PlannedRun]) -> None:
        """Build each task in a worker, and refuse the options or algorithms that do not fit it."""
        by_task: dict[Any, dict[str, PlannedRun]] = {}
        for cell in cells:
            if (policy := _start_policy(cell)) and not policy.is_file():
                raise SettingsError(f"{cell}: init_from names no policy: {policy}")
            key = cell.task, in_full(cell.settings.env_args), cell.settings.log_info
            by_task.setdefault(key, {}).setdefault(cell.settings.algo, cell)

        def check(alike: list[PlannedRun]) -> None:
            problem = self._request(lambda: Check(alike))
            if isinstance(problem, SettingsError):
                raise problem
            if problem is not None:  # a fault of this task's, which need not hold up the others
                cause = first_line(problem.cause if isinstance(problem, Died) else str(problem))
                self.tally.say(f"Note: {alike[0].task} cannot be built: {cause}", always=True)

        self.run_all(partial(check, list(alike.values())) for alike in by_task.values())

    def train_all(self, cells: Sequence[PlannedRun]) -> None:
        """Neighbours mostly share a compiled program, so they go in order."""
        batches = []
        for _, group in itertools.groupby(cells, lambda cell: (cell.task, cell.arm)):
            seeds = list(group)
            fair_share = -(-len(cells) // self.pool.size)
            # Python environments gain nothing from threads, and may use global state.
            size = min(self.pool.side_by_side, fair_share) if seeds[0].settings.built_in_task else 1
            batches += [seeds[first : first + size] for first in range(0, len(seeds), size)]
        self.run_all(partial(self.train, batch) for batch in batches)

    def train(self, cells: list[PlannedRun], judge: Judge | None = None) -> None:
        """Blocks until each cell's folder holds its result or its error."""

        def hear(update: Update) -> bool:
            cell, row = cells[update.index], update.row
            unpack(update.files, cell.path)
            if row:
                self.tally.advance(cell.path, row["step"] / cell.settings.running_steps)
            return bool(judge and "eval_return" in row and judge(row))

        def order() -> Train:
            if self.pool.shares_disk:
                return Train(cells, None, None)
            policy = _start_policy(cells[0])
            files = [Mirror(cell.path).changes() for cell in cells]
            return Train(cells, files, policy.read_bytes() if policy else None)

        with contextlib.ExitStack() as locks:
            for cell in cells:
                folder = RunFolder(cell.path)
                locks.enter_context(folder.locked())
                folder.write_settings(cell.settings)
                write_ingredients(cell.path, cell.ingredients)
                # Here too, since a worker on a cluster vouches only for its own copy of the code.
                remember_task(cell.settings.task, cell.settings.env_args)
                (cell.path / ERROR).unlink(missing_ok=True)
            if self.pool.shares_disk:
                locks.close()  # the worker takes them
            errors = self._request(order, hear)
        if isinstance(errors, Died) and len(cells) > 1:
            for cell in cells:  # one at a time, to find the culprit
                self.train([cell])
            return
        errors = [errors.cause] if isinstance(errors, Died) else errors
        for cell, error in zip(cells, errors, strict=True):
            self._conclude(cell, error)

    def _conclude(self, cell: PlannedRun, error: str | None) -> None:
        if (state := status(cell.path)) in DONE:
            score = RunFolder(cell.path).record()["evaluation"]["mean_return"]
            text = f"{'stopped early at ' * (state == 'stopped')}return {readable(score)}"
        else:
            error = error or f"the run ended as {state}"
            write_text(cell.path / ERROR, f"{error}\n")
            text = f"FAILED: {first_line(error)}"
        self.tally.finish(cell.path, f"{cell}: {text}", failed=state not in DONE)


def _user_code(
    cells: Sequence[PlannedRun], sources: dict[str, Any], callbacks: Sequence[Any]
) -> UserCode:
    """Only what these cells use, since the rest may not pickle."""
    tasks = [cell.settings.task.partition("/") for cell in cells]
    ids = getattr(sys.modules.get("gymnasium"), "registry", {})
    return UserCode(
        sources,
        {family: REGISTRY_ENV[family] for family, _, _ in tasks if family in REGISTRY_ENV},
        {c.settings.algo: ALGORITHMS[c.settings.algo] for c in cells if c.settings.algorithm.like},
        {id_: ids[id_] for family, _, id_ in tasks if family == "gymnasium" and id_ in ids},
        tuple(callbacks),
    )


def _setup(cells: Sequence[PlannedRun], code: UserCode, send_modules: bool) -> Setup:
    parts = [*code.sources.values(), *code.families.values(), *code.callbacks]
    parts += [algorithm.part for algorithm in code.algorithms.values()]
    parts += [spec.entry_point for spec in code.gymnasium_ids.values()]
    try:
        pickled = pickle_for_workers(code, parts)
    except Exception as error:
        raise RunError(
            f"your environment, algorithm or callback cannot be pickled: {error}"
        ) from None
    outside = {cell.settings.task for cell in cells if not cell.settings.built_in_task}
    named = [task.partition("/")[2].partition(":")[0] for task in outside]
    modules = user_modules(named) if send_modules and (parts or outside) else {}
    return Setup(max(cell.settings.devices or 1 for cell in cells), pickled, modules=modules)


@contextlib.contextmanager
def dispatching(
    cells: Sequence[PlannedRun],
    tally: Tally,
    *,
    sources: dict[str, Any],
    callbacks: Sequence[Any] = (),
    ray: str | None = None,
    workers: int | None = None,
) -> Iterator[Dispatcher]:
    """Workers that have checked `cells` and can run the like. They end with the block."""
    code = _user_code(cells, sources, callbacks)
    with contextlib.ExitStack() as stack:
        pool: Pool
        if ray is not None:
            from covey.studies.execute.cluster import RayPool, connected

            setup = _setup(cells, code, send_modules=True)
            stack.enter_context(connected(ray))
            pool = RayPool(setup, tally.total, workers)
        elif can_start_workers():
            pool = LocalPool(_setup(cells, code, send_modules=False), tally.total, workers)
        else:
            pool = InProcessPool(code)
        dispatcher = Dispatcher(pool, tally)
        stack.callback(dispatcher.close)
        dispatcher.check(cells)
        tally.say(f"{tally.total:,} run{'s' * (tally.total > 1)} on {dispatcher.pool.description}")
        with tally:
            yield dispatcher
