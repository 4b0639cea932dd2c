"""What is to be trained, and what came of it. JAX is imported only once the job starts."""

import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from covey.algorithms.resolve import fit_to_task
from covey.config.plugins import remember_plugins
from covey.config.settings import Settings
from covey.config.trust import remember_task
from covey.core.garbage import collector_paused
from covey.envs.registry import Task, built_in_name, make_task, task_name
from covey.storage.folder import RunFolder, require_unused
from covey.storage.metrics import read_metrics

if TYPE_CHECKING:
    from covey.policies.team import TrainedTeam
    from covey.training.callbacks import Callback
    from covey.training.loop import TrainingLoop
    from covey.training.scores import Evaluation

SILENT_START_SECONDS = 5.0


@dataclass(frozen=True)
class Result:
    """A finished run."""

    run_dir: Path
    settings: Settings
    steps: int
    seconds: float
    evaluation: Evaluation
    """Of the last policy."""
    policy: TrainedTeam = field(repr=False)
    metrics: dict[str, np.ndarray] = field(repr=False)
    """The curves, by name, with NaN where a row has no value."""
    comparisons: dict[str, Evaluation] = field(default_factory=dict, repr=False)
    """`evaluation`, paired with the score of `random` and of any `baseline`."""
    warnings: dict[str, str] = field(default_factory=dict, repr=False)
    """What seems to be wrong at the run's end, by the name of each trouble."""

    @property
    def mean_return(self) -> float:
        return self.evaluation.mean_return

    def __str__(self) -> str:
        from covey.training.scoreboard import distinct

        lines = [f"Trained for {self.steps:,} steps in {self.seconds:.1f} s: {self.evaluation}"]
        lines += [paired.comparison() for paired in distinct(self.comparisons)]
        lines += [f"Warning: {text}" for text in self.warnings.values()]
        return "\n".join([*lines, f"Results are in {self.run_dir}"])


def task_facts(task: Task, source: Any) -> dict[str, Any]:
    """What `fit_to_task` is told of a task. A study's workers send it to the study."""
    # To one digit, so that a machine's noise seldom changes a choice.
    cost = float(f"{getattr(task, 'step_seconds', 0):.0e}")
    team = replace(task.spec, max_steps=task.spec.max_steps or getattr(task, "episode_steps", None))
    measured = {"step_cost": cost, "reward_density": getattr(task, "reward_density", 0.0)}
    return {"team": team, "preset_of": built_in_name(source)} | measured


@dataclass(frozen=True)
class Job:
    settings: Settings
    source: Any = None
    """The user's own environment, where the task's name does not lead to it."""
    out: Path | None = None
    callbacks: Sequence[Callback] = ()
    notices: tuple[str, ...] = ()
    silent: bool = False
    """Whether to print nothing at all, not even notes."""

    def build_task(self) -> Task:
        from covey.training.devices import start_jax

        start_jax()  # before the user's module can, with one device
        source = self.settings.task if self.source is None else self.source
        return make_task(source, self.settings.env_args, **self.settings.adapter())

    def fitted(self, task: Task) -> Settings:
        """The settings, with every default that depends on the task chosen."""
        reasons: list[str] = []
        settings = fit_to_task(self.settings, **task_facts(task, self.source), say=reasons.append)
        if reasons and settings.verbose and not self.silent:
            print(*reasons, file=sys.stderr)
        return settings

    def start(self, folder: RunFolder | None = None, task: Task | None = None) -> TrainingLoop:
        """Build and compile the run, to be trained and closed by the caller."""
        settings = self.settings
        if folder is None and self.out is not None:
            require_unused(self.out)
        for notice in self.notices:
            print(f"Note: {notice}", file=sys.stderr)
        remember_plugins(dict(settings))
        # A resumed run may be given another task.
        if self.source is None or task_name(self.source) == settings.task:
            remember_task(settings.task, settings.env_args)
        say = partial(print, "Building the task and compiling...", file=sys.stderr, flush=True)
        if_slow = threading.Timer(SILENT_START_SECONDS, say)
        if settings.verbose and not self.silent:
            if_slow.start()
        try:
            with collector_paused():
                from covey.training.loop import TrainingLoop
            task = self.build_task() if task is None else task
            where = folder or self.out
            return TrainingLoop(self.fitted(task), task, where, self.callbacks, self.silent)
        finally:
            if_slow.cancel()

    def finish(self, loop: TrainingLoop) -> Result:
        """Train a started run to its end, and close it."""
        with loop:
            loop.train(loop.settings.running_steps)
            path, scored = loop.folder.path, loop.evaluation()
            result = Result(
                path,
                loop.settings,
                loop.steps,
                loop.seconds,
                scored,
                loop.team(),
                read_metrics(path),
                loop.standing(),
                loop.verdicts.warnings,
            )
        if self.settings.verbose:
            print(result)
        return result
