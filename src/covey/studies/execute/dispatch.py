"""Hand runs to workers, and see each through to a result or a recorded failure."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from operator import methodcaller
from typing import Any

from covey.config.stored import in_full
from covey.config.trust import remember_task
from covey.core.errors import SettingsError
from covey.core.processes import can_start_workers
from covey.core.terminal import readable
from covey.core.text import first_line
from covey.storage.files import write_text
from covey.storage.folder import RunFolder, policy_path
from covey.studies.execute.cluster import connected, ray_pool
from covey.studies.execute.server import Listener, Update
from covey.studies.execute.tally import Tally
from covey.studies.execute.transfer import Mirror, unpack
from covey.studies.execute.worker_setup import UserCode
from covey.studies.execute.workers import Died, InProcess, MachineLost, Pool, Request, local_pool
from covey.studies.plan.runs import DONE, ERROR, PlannedRun, status, write_ingredients

MOST_LOSSES = 5
Judge = Callable[[Mapping[str, float]], bool]
"""Sees each row that has an evaluation, and says whether to stop the run."""


class Dispatcher:
    def __init__(self, pool: Pool | InProcess, tally: Tally, shares_disk: bool) -> None:
        self.pool, self.tally, self.shares_disk = pool, tally, shares_disk

    def _request(self, make: Callable[[], Request], hear: Listener = lambda _: False) -> Any:
        for _ in range(MOST_LOSSES):
            try:
                return self.pool.request(make(), hear)
            except MachineLost as error:
                cause = str(error)
                self.tally.say("Note: a worker was lost; its run will resume on another")
        return Died(f"its worker was lost {MOST_LOSSES} times: {cause}")

    def check(self, runs: Iterable[PlannedRun]) -> None:
        """Build each task in a worker, and refuse the options or algorithms that do not fit it."""
        by_task: dict[Any, dict[str, PlannedRun]] = {}
        for run in runs:
            if (start := run.settings.init_from) and not policy_path(start).is_file():
                raise SettingsError(f"{run}: init_from names no policy: {policy_path(start)}")
            key = run.task, in_full(run.settings.env_args), run.settings.log_info
            by_task.setdefault(key, {}).setdefault(run.settings.algo, run)

        def check(alike: list[PlannedRun]) -> None:
            problem = self._request(lambda: methodcaller("check", alike))
            if isinstance(problem, SettingsError):
                raise problem
            if problem is not None:  # a fault of this task's, which need not hold up the others
                cause = first_line(problem.cause if isinstance(problem, Died) else str(problem))
                self.tally.say(f"Note: {alike[0].task} cannot be built: {cause}", always=True)

        self.pool.run_all(partial(check, list(alike.values())) for alike in by_task.values())

    def train_all(self, runs: Sequence[PlannedRun]) -> None:
        """Neighbours mostly share a compiled program, so they go in order."""
        most = min(self.pool.side_by_side, math.ceil(len(runs) / self.pool.size))
        self.pool.run_all(
            partial(self.train, list(batch))
            for (_, _, built_in), seeds in itertools.groupby(
                runs, lambda run: (run.task, run.arm, run.settings.built_in_task)
            )
            # Python environments gain nothing from threads, and may use global state.
            for batch in itertools.batched(seeds, most if built_in else 1, strict=False)
        )

    def train(self, runs: list[PlannedRun], judge: Judge | None = None) -> None:
        """Blocks until each run's folder holds its result or its error."""

        def hear(update: Update) -> bool:
            path, row, files = update
            unpack(files, path)
            if row:
                self.tally.advance(path, row["step"] / runs[0].settings.running_steps)
            return bool(judge and "eval_return" in row and judge(row))

        def request() -> Request:
            if self.shares_disk:
                return methodcaller("train", runs)
            (run,) = runs
            start = run.settings.init_from and policy_path(run.settings.init_from).read_bytes()
            return methodcaller("train_copy", run, Mirror(run.path).changes(), start)

        with contextlib.ExitStack() as locks:
            for run in runs:
                folder = RunFolder(run.path)
                locks.enter_context(folder.locked())
                folder.write_settings(run.settings)
                write_ingredients(run.path, run.ingredients)
                # Here too, since a worker on a cluster vouches only for its own copy of the code.
                remember_task(run.settings.task, run.settings.env_args)
                (run.path / ERROR).unlink(missing_ok=True)
            if self.shares_disk:
                locks.close()  # the worker takes them
            errors = self._request(request, hear)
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
        dispatcher = Dispatcher(pool, tally, shares_disk=ray is None)
        dispatcher.check(runs)
        tally.say(f"{tally.total:,} run{'s' * (tally.total > 1)} on {pool.description}")
        with tally:
            yield dispatcher
