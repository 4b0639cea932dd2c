"""One run, from settings to result. JAX is imported only once the settings have passed."""

import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from covey.algorithms.resolve import Resolved, fit_to_task, merge, resolve
from covey.compat.xuance import configs
from covey.config.files import read_yaml
from covey.config.settings import Settings
from covey.config.stored import from_stored
from covey.config.task_names import CLASS_KEY, REGISTRY_ENV
from covey.config.task_options import task_keys
from covey.config.trust import remember_task, require_task, task_code
from covey.config.validation import validate
from covey.core.errors import RunError, SettingsError, unknown
from covey.core.garbage import collector_paused
from covey.envs.registry import Task, make_task, task_name
from covey.storage.folder import LAST_POLICY, RunFolder, require_unused, run_prefix
from covey.storage.metrics import read_metrics, require_logger
from covey.storage.migrations import settings_from_1

if TYPE_CHECKING:
    from covey.policies.team import TrainedTeam
    from covey.studies.multi_seed import Seeds
    from covey.training.callbacks import Callback
    from covey.training.loop import Run
    from covey.training.scores import Evaluation

PathName = str | PathLike[str]
SILENT_START_SECONDS = 5.0
FREE_ON_RESUME = (
    *("running_steps", "log_interval", "eval_interval", "test_episode", "checkpoint_seconds"),
    *("test_steps", "keep_checkpoints", "logger", "project_name", "verbose"),
    *("devices", "env_workers", "env_timeout"),
)


@dataclass(frozen=True)
class Result:
    run_dir: Path
    settings: Settings
    steps: int
    seconds: float
    evaluation: Evaluation
    """Of the last policy."""
    policy: TrainedTeam = field(repr=False)
    metrics: dict[str, np.ndarray] = field(repr=False)
    """The curves, by name, with NaN where a row has no value."""

    @property
    def mean_return(self) -> float:
        return self.evaluation.mean_return

    def __str__(self) -> str:
        return (
            f"Trained for {self.steps:,} steps in {self.seconds:.1f} s: {self.evaluation}\n"
            f"Results are in {self.run_dir}"
        )


class Runner:
    """Checked settings, ready to run. `source` is the user's own environment, if it has no name."""

    def __init__(
        self,
        resolved: Resolved,
        source: Any = None,
        out: PathName | None = None,
        callbacks: Sequence[Callback] = (),
        amend: Callable[[Mapping[str, Any]], Resolved] | None = None,
        trust: bool = False,
    ) -> None:
        """`amend` resolves the settings again with some changed, so that schedules follow."""
        self.settings, self.notices = resolved
        self._amend = amend or partial(resolve, self.settings.effective())
        self.source = self.settings.task if source is None else source
        self.out = None if out is None else Path(out).expanduser()
        self.callbacks = (callbacks,) if callable(callbacks) else tuple(callbacks)
        self._last_run, self._trust = self.out, trust
        require_logger(self.settings)

    def with_seeds(self, seeds: int | list[int]) -> Seeds:
        """A runner for that many seeds from `seed` on, or for those listed."""
        from covey.studies.multi_seed import Seeds

        return Seeds(self.settings, seeds, self.source, self.out, self.callbacks, self.notices)

    def build_task(self) -> Task:
        from covey.training.devices import start_jax

        start_jax()  # before the user's module can, with one device
        return make_task(self.source, self.settings.env_args, **self.settings.adapter())

    def start(self, folder: RunFolder | None = None, task: Task | None = None) -> Run:
        """Build and compile the run, to be trained and closed by the caller."""
        if folder is None and self.out is not None:
            require_unused(self.out)
        for notice in self.notices:
            print(f"Note: {notice}", file=sys.stderr)
        if task_name(self.source) == self.settings.task:  # a resumed run may be given another
            remember_task(self.settings.task, self.settings.env_args)
        say = partial(print, "Building the task and compiling...", file=sys.stderr, flush=True)
        if_slow = threading.Timer(SILENT_START_SECONDS, say)
        if self.settings.verbose:
            if_slow.start()
        try:
            with collector_paused():
                from covey.training.loop import Run
            task = self.build_task() if task is None else task
            return Run(
                fit_to_task(self.settings, task.spec), task, folder or self.out, self.callbacks
            )
        finally:
            if_slow.cancel()

    def run(self, mode: str = "train", **options: Any) -> Result:
        """`train` and `benchmark` both train, evaluate as they go and keep the best policy.

        `test` evaluates this runner's last run, or else the newest like it in `log_dir`.
        `options` are those of XuanCe's `run`, such as `test_episodes` and `model_path`.
        """
        if mode not in configs.RUN_OPTIONS:
            raise unknown("mode", mode, configs.RUN_OPTIONS)
        model_path = options.pop("model_path", None) if mode == "test" else None
        kept, changes = self.settings, configs.run_changes(mode, options)
        if "running_steps" in changes:
            self.settings = self._amend(changes).settings
        elif changes:
            self.settings = validate(Settings, dict(kept) | changes, "setting")
        try:
            return self._test(model_path) if mode == "test" else self._train(None)
        finally:
            self.settings = kept

    def _train(self, folder: RunFolder | None) -> Result:
        with self.start(folder) as run:
            self._last_run = run.folder.path
            run.train(self.settings.running_steps)
            path, scored = run.folder.path, run.evaluation()
            result = Result(
                path, run.settings, run.steps, run.seconds, scored, run.team(), read_metrics(path)
            )
        if self.settings.verbose:
            print(result)
        return result

    def _newest_alike(self) -> Path | None:
        """The newest run of this algorithm and task, with these task options if any has them."""
        settings = self.settings
        options = task_keys(settings.effective()["env_args"])

        def has_options(run: Path) -> bool:
            return task_keys(RunFolder(run).stored_settings()["env_args"]) == options

        alike = Path(settings.log_dir).expanduser().glob(f"{run_prefix(settings)}*/{LAST_POLICY}")
        runs = [path.parent for path in sorted(alike, key=lambda path: -path.stat().st_mtime)]
        return next(filter(has_options, runs), runs[0] if runs else None)

    def _test(self, model_path: PathName | None) -> Result:
        from covey.deploy.evaluating import evaluate, load_policy

        settings = self.settings
        given = configs.find_model(Path(model_path)) if model_path else None
        if not (path := given or self._last_run or self._newest_alike()):
            raise RunError(f"{settings.log_dir} has no run of {settings.algo} on {settings.task}")
        team = load_policy(path)
        for name in ("team_reward", "env_workers", "env_timeout"):
            if (value := getattr(settings, name)) != Settings.model_fields[name].default:
                team.origin = replace(team.origin, **{name: value})
        evaluation = evaluate(
            team,
            self.source,
            settings.test_episode,
            seed=settings.seed,
            env_args=settings.env_args,
            steps=settings.test_steps,
            trust=self._trust,
            verbose=settings.verbose,
        )
        if settings.verbose:
            print(f"{path}: {evaluation}")
        if given:
            return Result(path.parent, settings, team.origin.steps, 0.0, evaluation, team, {})
        seconds, metrics = RunFolder(path).record()["seconds"], read_metrics(path)
        return Result(path, settings, team.origin.steps, seconds, evaluation, team, metrics)


def _require_trusted_config(
    path: Path, file: Mapping[str, Any], given: Mapping[str, Any], trust: bool
) -> None:
    """A config may give options to a task that the user names, unless it comes from a run."""
    config, typed = merge(file, given), given.get("env_args", {})
    options = dict(from_stored(file.get("env_args", {})))
    if CLASS_KEY in file:  # XuanCe's keys become options of a class that is built from a config
        options.setdefault(CLASS_KEY, file[CLASS_KEY])
    task = str(config.get("task") or f"{config.get('env_name')}/{config.get('env_id')}")
    naming = {"task"} if config.get("task") else {"env_name", "env_id"}
    named = naming & config.keys() <= given.keys() or task.partition("/")[0] in REGISTRY_ENV
    from_run = "format_version" in file or path.with_name(LAST_POLICY).exists()
    if from_run or not named or CLASS_KEY in options:
        own = task_code(str(file.get("task")), options)
        if not (named and own and own.is_trusted()):  # the user's own run, for another task
            require_task(path, task, options, trust=trust, named=named, given=typed, flag="")


def settle(
    config_path: PathName | None,
    *layers: Mapping[str, Any],
    named: Mapping[str, Any],
    parsed: Mapping[str, Any] | None = None,
    source: Any = None,
    trust: bool = False,
) -> Resolved:
    """Settings from a file and later `layers`, for the algorithm and task that the call `named`."""
    for name in named.keys() & merge(*layers[-1:]).keys():
        raise SettingsError(f"{name} is given twice")
    file = {} if config_path is None else read_yaml(config_path)
    if file.get("format_version") == 1:
        file = settings_from_1(file)
    if config_path is not None:  # first, since reading XuanCe's keys may build the task
        flags = {key: value for key, value in (parsed or {}).items() if value is not None}
        given = merge(flags, *layers, named)
        _require_trusted_config(Path(config_path).expanduser(), merge(file), given, trust)
    return configs.settle(file, parsed or {}, merge(*layers, named), source)


def get_runner(
    algo: str | None = None,
    env: Any = None,
    env_id: str | None = None,
    config_path: PathName | None = None,
    parser_args: Any = None,
    *,
    out: PathName | None = None,
    callbacks: Sequence[Callback] = (),
    seeds: int | list[int] | None = None,
    trust: bool = False,
    **settings: Any,
) -> Runner | Seeds:
    """A runner for `algo` on a task. Later layers win: preset, file, `parser_args`, keywords.

    `env` is a family with `env_id`, a whole task name, or a class or factory. `out` is the run
    folder itself; without it, each run gets a new folder under `log_dir`. With `seeds`, it holds a
    run folder for each. `trust` allows code that only the file, or a tested run, names.
    """
    named: dict[str, Any] = {} if algo is None else {"algo": algo}
    if isinstance(env, str):
        named["task"] = env if env_id is None else f"{env}/{env_id}"
    elif env_id is not None:
        raise SettingsError("env_id goes with a family's name in env, such as env='mpe'")
    elif env is not None:
        named["task"] = task_name(env)
    parsed = parser_args if isinstance(parser_args, Mapping | None) else vars(parser_args)
    source = None if isinstance(env, str) else env

    def amend(changes: Mapping[str, Any]) -> Resolved:
        layer = {**settings, **changes}
        return settle(config_path, layer, named=named, parsed=parsed, source=source, trust=trust)

    runner = Runner(amend({}), source, out, callbacks, amend, trust)
    return runner if seeds is None else runner.with_seeds(seeds)


def resume(
    run_dir: PathName,
    *,
    env: Any = None,
    callbacks: Sequence[Callback] = (),
    trust: bool = False,
    **changes: Any,
) -> Result:
    """Go on from a run's last checkpoint. A larger `running_steps` extends a finished run.

    Pass `env` again if it was defined in a script or notebook. `trust` allows the code that
    someone else's run names.
    """
    folder = RunFolder(run_dir)
    stored = folder.stored_settings()
    # A later release's presets must not reach into a run that is under way.
    resolved = resolve(stored, changes, tuned=False)
    before, after = resolve(stored, tuned=False).settings.effective(), resolved.settings.effective()
    changes = merge(changes)
    if isinstance(env, str):
        changes["task"] = after["task"] = env
    for name in changes:
        if name not in FREE_ON_RESUME and after.get(name) != before.get(name):
            raise SettingsError(
                f"{name} cannot change in a resumed run; start a new one with init_from={run_dir}"
            )
    task, options = resolved.settings.task, resolved.settings.env_args
    named, given = env is not None, changes.get("env_args")
    require_task(folder.path, task, options, trust=trust, named=named, given=given)
    runner = Runner(resolved, env, callbacks=callbacks)
    with folder.locked():
        return runner._train(folder)
