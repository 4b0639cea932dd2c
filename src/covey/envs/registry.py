"""From a task's name, or the user's own class or factory, to an environment."""

import importlib
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from covey.config.settings import NOT_STORED
from covey.config.tasks import BUILT_IN_FAMILIES, CLASS_KEY, REGISTRY_ENV, check_task, task_options
from covey.config.validation import Model
from covey.envs.adapters import JOINED_INSTEAD, adapt
from covey.envs.adapters.sources import takes_config
from covey.envs.base import Env, EnvPool, PythonTask
from covey.errors import SettingsError

Task = Env | PythonTask


def task_name(source: Any) -> str:
    """The name under which a class, factory or environment can be found again."""
    if isinstance(source, str):
        return source
    named = source if hasattr(source, "__qualname__") else type(source)
    return f"python/{named.__module__}:{named.__qualname__}"


@lru_cache(maxsize=32)  # the same object each time, so that its compiled code is found again
def _built_in(family: str, options: Model) -> Env:
    env: Env = importlib.import_module(f"covey.envs.{family}").make(options)
    return env


def make_task(source: Any, env_args: Mapping[str, Any] | None = None, **adapter: Any) -> Task:
    """`adapter` holds `log_info`, `env_workers` and `env_timeout`, for outside environments."""
    name, env_args = task_name(source), dict(env_args or {})
    for key, value in env_args.items():
        if isinstance(value, Mapping) and NOT_STORED in value:
            raise SettingsError(
                f"the task option {key} was a Python object, which a run cannot store; "
                "pass it again in env_args"
            )
    if isinstance(source, str):
        check_task(name, env_args)
        family, _, task_id = name.partition("/")
        if family in BUILT_IN_FAMILIES:
            return _built_in(family, task_options(family, task_id, env_args))
        source = REGISTRY_ENV.get(family, env_args.pop(CLASS_KEY, source))
        if callable(source) and takes_config(source, env_args):
            env_args = {"env_name": family, "env_id": task_id} | env_args
    return adapt(source, env_args, name=name, **adapter)


def task_notices(task: Task, name: str, reads_state: bool = True) -> tuple[str, ...]:
    """What to tell the user about a task. A missing state matters only to those who read it."""
    notices = task.notices if isinstance(task, PythonTask) else ()
    outside = name.partition("/")[0] not in BUILT_IN_FAMILIES
    if isinstance(task, Env) and outside and not task.spec.state_size:
        notices = (f"{name} has no state, {JOINED_INSTEAD}",)
    return tuple(note for note in notices if reads_state or not note.endswith(JOINED_INSTEAD))


def open_pool(task: Task, size: int, *, render: bool = False) -> EnvPool:
    if isinstance(task, PythonTask):
        return task.open(size, render=render)
    from covey.envs.batch import CompiledPool

    return CompiledPool(task, size)
