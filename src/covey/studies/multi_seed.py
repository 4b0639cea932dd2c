"""Several seeds of one run, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from covey.config.settings import Settings
from covey.core.errors import RunError, SettingsError
from covey.storage.folder import CONFIG, fresh_folder, require_unused, run_prefix
from covey.studies.execute.dispatch import dispatching
from covey.studies.execute.tally import Tally
from covey.studies.plan.grid import read_seeds
from covey.studies.plan.ingredients import ingredients
from covey.studies.plan.runs import (
    DONE,
    INGREDIENTS,
    OTHER_SETTINGS,
    difference,
    seed_runs,
    status,
    write_identity,
)
from covey.studies.report.report import Report, read_report
from covey.studies.study import require_success, resumable


@dataclass(frozen=True)
class SeedsResult:
    folder: Path
    run_dirs: list[Path]

    @cached_property
    def report(self) -> Report:
        return read_report(*self.run_dirs)

    @property
    def returns(self) -> np.ndarray:
        """Each seed's final score."""
        return np.array([run.score for run in self.report.runs])

    @property
    def mean_return(self) -> float:
        return float(self.returns.mean())


class Seeds:
    """A runner for several seeds. Its folder holds an ordinary run folder for each."""

    def __init__(
        self,
        settings: Settings,
        seeds: int | list[int],
        source: Any,
        out: Path | None,
        callbacks: Sequence[Any],
        notices: Sequence[str],
    ) -> None:
        self.settings, self.seeds = settings, read_seeds(seeds, first=settings.seed)
        self.source, self.out, self.callbacks, self.notices = source, out, callbacks, notices

    def _folder(self) -> Path:
        if (out := self.out) is None:
            return fresh_folder(self.settings.log_dir, f"{run_prefix(self.settings)}s").absolute()
        if not any(out.glob(f"seed*/{CONFIG}")):
            require_unused(out)
        return out.absolute()

    def run(self, mode: str = "train") -> SeedsResult:
        """Train the seeds that are not finished. If one fails, the rest are trained first."""
        if mode not in ("train", "benchmark"):
            raise SettingsError(f"with seeds, the mode is train or benchmark, not {mode!r}")
        settings, folder = self.settings, self._folder()
        parts = ingredients(settings, self.source)
        runs = seed_runs(settings.task, settings.algo, folder, settings, self.seeds, parts)
        for run in runs:
            if reason := difference(run):
                keep = f", or delete each seed's {INGREDIENTS} if the change does not matter"
                raise RunError(
                    f"{run.path} holds a run with {reason}; choose another folder"
                    + keep * (OTHER_SETTINGS not in reason)
                )
            if run.path.exists():
                write_identity(run)
        missing = [run for run in runs if status(run.path) not in DONE]
        tally = Tally(len(missing), settings.verbose)
        for notice in self.notices:
            tally.say(f"Note: {notice}", always=True)
        if missing:
            sources = {} if isinstance(self.source, str) else {settings.task: self.source}
            workers = dispatching(missing, tally, sources=sources, callbacks=self.callbacks)
            with resumable(folder), workers as dispatcher:
                dispatcher.train_all(missing)
        result = SeedsResult(folder, [run.path for run in runs])
        if settings.verbose:
            print(f"{result.report}\nResults are in {folder}")
        require_success(result.report.failures)
        return result
