"""Several seeds of one run, side by side."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from covey.api import Runner
from covey.core.errors import RunError, SettingsError
from covey.storage.folder import CONFIG, fresh_folder, require_unused, run_prefix
from covey.studies.cells import (
    DONE,
    INGREDIENTS,
    OTHER_SETTINGS,
    difference,
    seed_cells,
    status,
    write_ingredients,
)
from covey.studies.dispatch import dispatching
from covey.studies.ingredients import ingredients
from covey.studies.plan import read_seeds
from covey.studies.progress import Tally
from covey.studies.report import Report, read_report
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

    def __init__(self, runner: Runner, seeds: int | list[int]) -> None:
        self.runner, self.settings = runner, runner.settings
        self.seeds = read_seeds(seeds, first=runner.settings.seed)

    def _folder(self) -> Path:
        if (out := self.runner.out) is None:
            return fresh_folder(self.settings.log_dir, f"{run_prefix(self.settings)}s").absolute()
        if not any(out.glob(f"seed*/{CONFIG}")):
            require_unused(out)
        return out.absolute()

    def run(self, mode: str = "train") -> SeedsResult:
        """Train the seeds that are not finished. If one fails, the rest are trained first."""
        if mode not in ("train", "benchmark"):
            raise SettingsError(f"with seeds, the mode is train or benchmark, not {mode!r}")
        runner, settings, folder = self.runner, self.settings, self._folder()
        parts = ingredients(settings, runner.source)
        cells = seed_cells(settings.task, settings.algo, folder, settings, self.seeds, parts)
        for cell in cells:
            if reason := difference(cell):
                keep = f", or delete each seed's {INGREDIENTS} if the change does not matter"
                raise RunError(
                    f"{cell.path} holds a run with {reason}; choose another folder"
                    + keep * (OTHER_SETTINGS not in reason)
                )
            if cell.path.exists():
                write_ingredients(cell.path, parts)
        missing = [cell for cell in cells if status(cell.path) not in DONE]
        tally = Tally(len(missing), settings.verbose)
        for notice in runner.notices:
            tally.say(f"Note: {notice}", always=True)
        if missing:
            sources = {} if isinstance(runner.source, str) else {settings.task: runner.source}
            workers = dispatching(missing, tally, sources=sources, callbacks=runner.callbacks)
            with resumable(folder), workers as dispatcher:
                dispatcher.train_all(missing)
        result = SeedsResult(folder, [cell.path for cell in cells])
        if settings.verbose:
            print(f"{result.report}\nResults are in {folder}")
        require_success(result.report.failures)
        return result
