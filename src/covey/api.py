"""Train from Python: `train`, `get_runner` and `resume`. Settings are checked before JAX loads."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from covey.algorithms.config_keys import OLD_ARGUMENTS, OWN_KEYS, SCRIPT_FLAGS
from covey.algorithms.resolve import Resolved, resolve
from covey.config.files import read_yaml
from covey.config.layers import merge
from covey.config.plugins import require_plugins
from covey.config.stored import from_stored
from covey.config.task_names import BUILT_IN_FAMILIES, CLASS_KEY, OUTSIDE_FAMILIES, REGISTRY_ENV
from covey.config.team_names import names_run
from covey.config.trust import require_task, task_code
from covey.core.errors import SettingsError, unknown
from covey.envs.adapters.factory import takes_config
from covey.envs.builtin.task import BuiltInTask
from covey.envs.registry import task_name
from covey.storage.folder import LAST_POLICY, RunFolder
from covey.storage.metrics import require_logger
from covey.storage.migrations import settings_from_1
from covey.training.job import Job, Result

if TYPE_CHECKING:
    from covey.studies.multi_seed import Seeds
    from covey.training.callbacks import Callback

PathName = str | PathLike[str]
MODES = ("train", "benchmark", "test")
FREE_ON_RESUME = (
    *("running_steps", "log_interval", "eval_interval", "test_episode", "checkpoint_seconds"),
    *("test_steps", "keep_checkpoints", "logger", "project_name", "verbose"),
    *("devices", "env_workers", "env_timeout", "baseline"),
)


class Runner:
    """Checked settings, ready to `run`."""

    def __init__(
        self, job: Job, amend: Callable[[Mapping[str, Any]], Resolved], trust: bool = False
    ) -> None:
        """`amend` resolves the settings again with some changed, so that schedules follow."""
        self.job, self.settings, self.notices = job, job.settings, job.notices
        self._amend, self._last_run, self._trust = amend, job.out, trust
        require_logger(self.settings)

    def run(self, mode: str = "train", **options: Any) -> Result:
        """`train` and `benchmark` both train, evaluate as they go and keep the best policy.

        `test` evaluates this runner's last run, or else the newest like it in `log_dir`.
        `options` are those of XuanCe's `run`, such as `test_episodes` and `model_path`.
        """
        if mode not in MODES:
            raise unknown("mode", mode, MODES)
        job, model_path = self.job, options.pop("model_path", None) if mode == "test" else None
        if options:
            from covey.compat.xuance.configs import run_changes

            # A test needs no new schedules, and so no second look at the config or its class.
            amend = partial(resolve, job.settings.given()) if mode == "test" else self._amend
            job = replace(job, settings=amend(run_changes(mode, options)).settings)
        if mode == "test":
            from covey.compat.xuance.testing import run_test

            return run_test(job, self._last_run, model_path, self._trust)
        loop = job.start()
        self._last_run = loop.folder.path
        return job.finish(loop)


def _require_trusted_config(
    path: Path, file: Mapping[str, Any], given: Mapping[str, Any], trust: bool
) -> None:
    """A config may give options to a task that the user names, unless it comes from a run."""
    require_plugins(path, {key: file[key] for key in file.keys() - given.keys()}, trust)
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
    keywords = merge(*layers, named)
    if not parsed and not _may_be_xuances(merge(file, keywords), source):
        return resolve(file, keywords)
    from covey.compat.xuance import configs

    return configs.settle(file, parsed or {}, keywords, source)


def _may_be_xuances(config: Mapping[str, Any], source: Any) -> bool:
    """Whether the config has one of XuanCe's keys, task names or classes."""
    family, _, task_id = str(config.get("task")).partition("/")
    return (
        not config.keys().isdisjoint((*OWN_KEYS, *SCRIPT_FLAGS, *OLD_ARGUMENTS))
        or family not in (*BUILT_IN_FAMILIES, *OUTSIDE_FAMILIES)
        or family in REGISTRY_ENV
        or (family == "rware" and task_id.endswith("-v1"))
        or (callable(source) and takes_config(source, config.get("env_args", {})))
    )


def _as_sequence(callbacks: Callback | Sequence[Callback]) -> tuple[Callback, ...]:
    return (callbacks,) if callable(callbacks) else tuple(callbacks)


def _trust_stored_teams(*teams: str | None) -> None:
    for run in filter(names_run, teams):
        from covey.storage.policy_file import read_policy

        read_policy(str(run), trust=True)  # which records that its classes are allowed


def runner_for(
    amend: Callable[[Mapping[str, Any]], Resolved],
    source: Any = None,
    out: PathName | None = None,
    callbacks: Sequence[Callback] = (),
    seeds: int | list[int] | None = None,
    trust: bool = False,
) -> Runner | Seeds:
    settings, notices = amend({})
    if trust:
        _trust_stored_teams(settings.init_from, settings.baseline)
    folder = None if out is None else Path(out).expanduser()
    runner = Runner(Job(settings, source, folder, _as_sequence(callbacks), notices), amend, trust)
    if seeds is None:
        return runner
    from covey.studies.multi_seed import Seeds

    return Seeds(settings, seeds, source or settings.task, folder, runner.job.callbacks, notices)


def get_runner(
    algo: str | type | None = None,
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
    if isinstance(env, BuiltInTask):
        # What `make` gave is stored by name, so that the command can resume it.
        env, settings = env.task_name, merge({"env_args": env.env_args}, settings)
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

    return runner_for(amend, source, out, callbacks, seeds, trust)


def train(algo: str | type, env: Any, /, **settings: Any) -> Any:
    """Train a team, and return the `Result`: `get_runner(algo, env, ...).run()` in one call.

    Args:
        algo: `auto`, an algorithm's name, your own class, or that class as `module:name`.
        env: A task's name, your environment's class or factory, or a compiled `Env`.
        settings: Any setting, and the keywords of `get_runner`, such as `out` and `seeds`.
    """
    return get_runner(algo, env, **settings).run()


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
    replaced = dict.fromkeys(changes.keys() & {"baseline"})
    require_plugins(folder.path, stored | replaced, trust)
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
    require_logger(resolved.settings)
    if trust:
        _trust_stored_teams(resolved.settings.baseline)
    job = Job(resolved.settings, env, None, _as_sequence(callbacks), resolved.notices)
    with folder.locked():
        return job.finish(job.start(folder))
