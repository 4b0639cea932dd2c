"""Search an arm's settings with Optuna, on seeds that the study does not report."""

import contextlib
import json
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from covey.config.files import dump_yaml
from covey.config.layers import merge
from covey.config.plugins import PARTS
from covey.config.settings import Settings
from covey.core.errors import SettingsError, TaskError, missing_extra
from covey.storage.files import write_text, writing
from covey.storage.folder import fresh_folder
from covey.storage.metrics import read_metrics
from covey.studies.execute.dispatch import Dispatcher
from covey.studies.plan.former import former_search
from covey.studies.plan.grid import FIRST_TUNING_SEED, Arm, Plan, Range, Tune
from covey.studies.plan.identity import digest, identity
from covey.studies.plan.ingredients import ingredients
from covey.studies.plan.runs import (
    DONE,
    PlannedRun,
    as_begun,
    changed_ingredient,
    make_room,
    numbered,
    seed_runs,
    status,
    write_ingredients,
)
from covey.studies.report.exports import write_csv

TRIALS_BEFORE_PRUNING = 4
SHARE_BEFORE_PRUNING = 1 / 3


class Bounds(NamedTuple):
    low: float
    high: float
    log: bool


def _require_optuna() -> Any:
    try:
        import optuna
    except ImportError:
        raise missing_extra("tuning", "tune") from None
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna


def _drop_torn_end(journal: Path) -> None:
    """Optuna would append to half an entry, and then never read past it."""
    with journal.open("ab+") as file:
        file.seek(0)
        whole = 0
        with contextlib.suppress(ValueError):
            while (line := file.readline()).endswith(b"\n"):
                json.loads(line)
                whole += len(line)
        file.truncate(whole)


class Search:
    """One arm's trials. A search with the same settings, ranges and code goes on where it was."""

    def __init__(self, arm: Arm, tune: Tune, study: Path, source: Any = None) -> None:
        self.optuna, self.arm, self.tune = _require_optuna(), arm, tune
        self.base: Settings = arm.settle(tune.settings)[0]
        self.space = {
            name: self._checked(name, values)
            for name, values in tune.ranges.items()
            if name not in arm.own and self._can_apply(name)
        }
        if not self.space:
            raise SettingsError(f"{arm}: none of the ranges applies, so it would go untuned")
        ranges = {name: repr(tune.ranges[name]) for name in self.space}
        search = [ranges, tune.seeds, tune.metric, tune.score, tune.prune]
        first = study / "tuning" / arm.folder / digest([identity(self.base), *search])
        first = former_search(arm, study, self.base, search) or first
        parts = [{role: each} for role in ranges if role in PARTS for each in tune.ranges[role]]
        self.samples = [
            PlannedRun(arm.task, arm.name, first, arm.settle(tune.settings, part)[0])
            for part in ({}, *parts)
        ]
        """Between them, these runs name all the user's code that a trial can."""
        self.ingredients = {
            name: version
            for run in self.samples
            for name, version in ingredients(run.settings, source).items()
        }
        self.folder = next(
            path for path in numbered(first) if not changed_ingredient(path, self.ingredients)
        )
        self.best_file = study / "best" / arm.folder.with_name(f"{arm.folder.name}.yaml")
        self._root, self._lock = study, threading.Lock()

    def _can_apply(self, name: str) -> bool:
        """Whether it has an effect here, or can have one through a tuned switch."""
        switches = [
            {switch: choice}
            for switch, values in self.tune.ranges.items()
            if switch not in self.arm.own and not isinstance(values, Range)
            for choice in values
        ]
        return any(self.base.model_copy(update=each).applies(name) for each in [{}, *switches])

    def _checked(self, name: str, values: Any) -> Bounds | list[str]:
        ends = (values.low, values.high) if isinstance(values, Range) else values
        checked = [getattr(self.arm.settle(self.tune.settings, {name: v})[0], name) for v in ends]
        if isinstance(values, Range):
            return Bounds(checked[0], checked[1], values.log)
        return list(dict.fromkeys(map(json.dumps, checked)))  # as text, since one may be a list

    def open(self) -> int:
        """Load the earlier trials, and return how many are left to do."""
        optuna, journal = self.optuna, self.optuna.storages.journal
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            _drop_torn_end(path := self.folder / "journal.log")
        write_ingredients(self.folder, self.ingredients)
        # The study's own lock keeps other processes out. Optuna's is a file that outlives a kill.
        backend = journal.JournalFileBackend(str(path), lock_obj=threading.Lock())
        storage = journal.JournalStorage(backend)
        self._study = optuna.create_study(
            storage=storage,
            study_name="covey",
            load_if_exists=True,
            direction="maximize",
            pruner=optuna.pruners.MedianPruner(TRIALS_BEFORE_PRUNING),
        )
        trials = self._study.trials
        if trials and all(trial.state.name == "FAIL" for trial in trials):
            with writing(self.folder):  # their cause may have been mended since
                self.folder.replace(fresh_folder(self.folder.parent, "failed") / self.folder.name)
            return self.open()
        # Seeded afresh when it goes on, or it would repeat its first random trials.
        self._study.sampler = optuna.samplers.TPESampler(seed=len(trials), constant_liar=True)
        trial_id = storage.get_trial_id_from_study_id_trial_number
        self._unfinished = [
            optuna.Trial(
                self._study, trial_id(storage.get_study_id_from_name("covey"), each.number)
            )
            for each in trials
            if each.state.name == "RUNNING"
        ]
        self._is_new = not trials
        return max(self.tune.trials - sum(trial.state.is_finished() for trial in trials), 0)

    def _untuned(self, dispatcher: Dispatcher) -> dict[str, Any]:
        """The first trial: the settings as they stand, so far as the ranges hold them."""
        first, base = {}, self.base
        with contextlib.suppress(TaskError):  # each trial will report it
            base = dispatcher.fitted(self.samples[0])
        for name, kind in self.space.items():
            value = getattr(base, name, None)
            if isinstance(kind, list):
                if json.dumps(value) in kind:
                    first[name] = json.dumps(value)
            elif value is not None and kind.low <= value <= kind.high:
                first[name] = value
        return first

    @staticmethod
    def _values(params: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: json.loads(value) if isinstance(value, str) else _rounded(value)
            for name, value in params.items()
        }

    def _next_trial(self, dispatcher: Dispatcher) -> Any:
        with self._lock:
            if self._is_new:
                self._study.enqueue_trial(self._untuned(dispatcher))
                self._is_new = False
            trial = self._unfinished.pop(0) if self._unfinished else self._study.ask()
            for name, kind in self.space.items():  # what was drawn before a kill is kept
                if isinstance(kind, list):
                    trial.suggest_categorical(name, kind)
                else:
                    suggest = trial.suggest_int if type(kind.low) is int else trial.suggest_float
                    suggest(name, kind.low, kind.high, log=kind.log)
            return trial

    def run_trial(self, dispatcher: Dispatcher) -> None:
        trial, states = self._next_trial(dispatcher), self.optuna.trial.TrialState
        name, tally = f"{self.arm.name} trial {trial.number}", dispatcher.tally
        try:
            settings = self.arm.settle(self.tune.settings, self._values(trial.params))[0]
        except SettingsError as error:
            tally.say(f"Note: trial {trial.number} cannot run: {error}", always=True)
            tally.skip(self.tune.seeds)
            self._study.tell(trial, state=states.FAIL)
            return
        column = f"eval_{self.tune.metric}"

        def judge(settings: Settings, row: Mapping[str, float]) -> bool:
            if column not in row:
                raise SettingsError(f"{self.arm.task} cannot be won; tune it with metric: return")
            share = row["step"] / settings.running_steps
            if not self.tune.prune or not SHARE_BEFORE_PRUNING <= share < 1:
                return False
            # Counted in evaluations, since trials' rollouts end on different steps.
            moment = int(row["step"]) // (settings.eval_interval or 1)
            if moment not in reported:
                trial.report(row[column], moment)
            trial.set_user_attr("pruned", bool(trial.should_prune()))
            return bool(trial.user_attrs["pruned"])

        reported = set(self._study.get_trials(deepcopy=False)[trial.number].intermediate_values)
        seeds = [FIRST_TUNING_SEED + number for number in range(self.tune.seeds)]
        folder = self.folder / f"trial{trial.number}"
        scores: list[float] = []
        runs = seed_runs(self.arm.task, name, folder, settings, seeds, self.ingredients)
        for run in runs:
            make_room(run, self._root)  # the journal may have lost the trial that was here
        for run in as_begun(runs):
            if status(run.path) in DONE:
                tally.skip(1)
            else:
                dispatcher.train([run], None if scores else judge)
            # A run that the user's own callback stopped is scored where it stopped.
            if (state := status(run.path)) not in DONE or trial.user_attrs.get("pruned"):
                tally.skip(len(seeds) - len(scores) - 1)
                self._study.tell(trial, state=states.PRUNED if state in DONE else states.FAIL)
                return
            curve = read_metrics(run.path)[column]
            scores.append(curve[-1] if self.tune.score == "final" else np.nanmean(curve))
        self._study.tell(trial, float(np.mean(scores)))

    def conclude(self) -> dict[str, Any] | None:
        """Write out the trials and the best settings, and return those if any trial finished."""
        trials = [trial for trial in self._study.trials if trial.state.is_finished()]
        trials = trials[: self.tune.trials]  # an earlier, larger budget gives no arm an edge
        rows = [
            {"trial": trial.number, "state": trial.state.name.lower(), "score": trial.value}
            | self._values(trial.params)
            for trial in trials
        ]
        write_csv(self.folder / "trials.csv", rows)
        complete = [trial for trial in trials if trial.state.name == "COMPLETE"]
        if not complete:
            self.best_file.unlink(missing_ok=True)
            return None
        best = max(complete, key=lambda trial: trial.value)
        values = self._values(best.params)
        settings = self.arm.settle(values)[0]
        values = {name: value for name, value in values.items() if settings.applies(name)}
        stored = settings.effective()
        given = {k: stored[k] for k in merge(self.arm.common, self.arm.own, values) if k in stored}
        with writing(self.best_file):
            self.best_file.parent.mkdir(parents=True, exist_ok=True)
        heading = f"# Trial {best.number}, the best of {len(trials)}. Tuned: {', '.join(values)}\n"
        write_text(self.best_file, heading + dump_yaml(given))
        return values


def _rounded(value: float) -> float:
    """Four digits, in the trial as in the file that people read."""
    return value if isinstance(value, int) else float(f"{value:.4g}")


def plan_searches(plan: Plan, study: Path) -> list[Search]:
    if plan.tune is None:
        return []
    searches = [Search(arm, plan.tune, study, plan.sources.get(arm.task)) for arm in plan.arms]
    for name in plan.tune.ranges.keys() - {name for each in searches for name in each.space}:
        raise SettingsError(f"{name} has a range, but every arm either fixes it or does not use it")
    return searches
