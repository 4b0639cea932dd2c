"""Run a study: check it, tune it, train what is missing, and report."""

import contextlib
import itertools
import signal
import sys
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any

from covey.config.files import read_yaml
from covey.core.errors import RunError, SettingsError
from covey.core.text import printable
from covey.storage.folder import RunFolder, file_name, require_unused
from covey.studies.execute.dispatch import dispatching
from covey.studies.execute.tally import Tally
from covey.studies.plan.former import KEPT_DEFAULTS, former_study
from covey.studies.plan.grid import Arm, Plan, make_plan
from covey.studies.plan.identity import digest, identity
from covey.studies.plan.ingredients import ingredients
from covey.studies.plan.runs import (
    DONE,
    MANIFEST,
    SUPERSEDED,
    PlannedRun,
    earlier_run,
    first_format,
    make_room,
    seed_runs,
    status,
    write_manifest,
)
from covey.studies.report.report import Report, read_report
from covey.studies.tuning import Search, plan_searches


@dataclass(frozen=True)
class StudyResult:
    folder: Path
    run_dirs: list[Path]
    failures: list[str]
    """One line for each run that failed."""
    best: dict[tuple[str, str], dict[str, Any]]
    """The tuned settings, by task and arm."""

    @cached_property
    def report(self) -> Report:
        return read_report(self.folder)


@contextlib.contextmanager
def resumable(folder: Path) -> Iterator[None]:
    """Let SIGTERM unwind as Ctrl-C does, so that the workers get their time to save."""
    ours = threading.current_thread() is threading.main_thread()
    if ours := ours and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except KeyboardInterrupt, SystemExit:
        print(f"Stopped. Run it again with the folder {folder} to go on.", file=sys.stderr)
        raise
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def check_workers(workers: int | None) -> None:
    if workers is not None and (not isinstance(workers, int) or not 1 <= workers <= 4096):
        raise SettingsError(f"workers must be a whole number from 1 to 4096, not {workers!r}")


def _folder_named_after(plan: Plan) -> Path:
    path = Path("studies", f"study-{digest([identity(arm.settle()[0]) for arm in plan.arms])}")
    return path if path.exists() else former_study(plan, path.parent) or path


def study(
    description: str | PathLike[str] | Mapping[str, Any] | None = None,
    /,
    *,
    out: str | PathLike[str] | None = None,
    ray: str | None = None,
    workers: int | None = None,
    callbacks: Sequence[Any] = (),
    verbose: bool = True,
    **keys: Any,
) -> StudyResult:
    """Train algorithms x tasks x variants x seeds, and write the report.

    `description` is a study file or its contents, and keywords replace its keys. Called again
    with the same `out`, it trains only what is missing or has changed.
    """
    check_workers(workers)
    if isinstance(description, Mapping | None):
        plan = make_plan({**(description or {}), **keys})
        out = _folder_named_after(plan) if out is None else out
    else:
        plan = make_plan(read_yaml(description) | keys)
        out = Path("studies", file_name(Path(description).stem)) if out is None else out
    folder = RunFolder(out)
    searches = plan_searches(plan, folder.path)
    if not (folder.path / MANIFEST).exists():
        require_unused(folder.path)
    for notice in plan.notices + [KEPT_DEFAULTS] * (first_format(folder.path) == 1):
        print(f"Note: {printable(notice)}", file=sys.stderr)
    callbacks = (callbacks,) if callable(callbacks) else callbacks
    engine = {"sources": plan.sources, "callbacks": callbacks, "ray": ray, "workers": workers}
    with folder.locked():
        with resumable(folder.path):
            runs, best = _carry_out(plan, searches, folder.path, verbose, engine)
        report = read_report(folder.path)
        page = report.write(folder.path / "report")
    if verbose:
        print(f"{report}\nThe report is {page}")
    return StudyResult(folder.path, [run.path for run in runs], report.failures, best)


def _carry_out(
    plan: Plan, searches: list[Search], folder: Path, verbose: bool, engine: dict[str, Any]
) -> tuple[list[PlannedRun], dict[tuple[str, str], dict[str, Any]]]:
    def runs_of(arm: Arm, *tuned: Mapping[str, Any]) -> list[PlannedRun]:
        settings = arm.settle(*tuned)[0]
        return seed_runs(
            arm.task, arm.name, folder / arm.folder, settings, plan.seeds, parts[arm.folder]
        )

    def is_done(run: PlannedRun) -> bool:
        path = earlier_run(run, folder)
        return path is not None and status(path) in DONE

    engine = engine | {"study": folder}
    if searches and not (folder / MANIFEST).exists():
        write_manifest(folder, [])
    # Read first, so that an edit made while the study runs is not taken for its input.
    parts = {
        arm.folder: ingredients(arm.settle()[0], plan.sources.get(arm.task)) for arm in plan.arms
    }
    trials_left = [search.open() for search in searches]
    best: dict[tuple[str, str], dict[str, Any]] = {}
    problems = []
    with contextlib.ExitStack() as stack:
        dispatcher = None
        if any(trials_left):
            assert plan.tune is not None
            total = sum(trials_left) * plan.tune.seeds + len(plan.arms) * len(plan.seeds)
            samples = [run for search in searches for run in search.samples]
            dispatcher = stack.enter_context(dispatching(samples, Tally(total, verbose), **engine))
            # In turns, so that trials at the same time are mostly of different searches.
            turns = itertools.zip_longest(
                *([search] * left for search, left in zip(searches, trials_left, strict=True))
            )
            order = filter(None, itertools.chain.from_iterable(turns))
            dispatcher.pool.run_all(partial(search.run_trial, dispatcher) for search in order)
        runs = [] if searches else [run for arm in plan.arms for run in runs_of(arm)]
        for search in searches:
            if (values := search.conclude()) is None:
                problems.append(f"{search.arm}: no tuning trial finished; see {search.folder}")
            else:
                best[search.arm.task, search.arm.name] = values
                runs += runs_of(search.arm, values)

        missing = [run for run in runs if not is_done(run)]
        tally = dispatcher.tally if dispatcher else Tally(len(missing), verbose)
        if missing and dispatcher is None:
            dispatcher = stack.enter_context(dispatching(missing, tally, **engine))
        moved = Counter(filter(None, (make_room(run, folder) for run in runs)))
        write_manifest(folder, runs, problems)
        for reason, count in moved.items():
            some = f"{count:,} run{'s' * (count > 1)}"
            tally.say(f"Note: moved {some} with {reason} to {folder / SUPERSEDED}")
        if len(missing) < len(runs):
            tally.say(f"{len(runs) - len(missing):,} of {len(runs):,} runs are already finished")
        if searches:
            tally.say(f"The best settings are in {folder / 'best'}")
        if dispatcher is not None:
            tally.leave(len(missing))
            dispatcher.train_all(missing)
    return runs, best


def require_success(failures: Sequence[str]) -> None:
    if failures:
        more = f" (and {len(failures) - 1:,} more)" if len(failures) > 1 else ""
        raise RunError(f"not every run finished: {failures[0]}{more}")
