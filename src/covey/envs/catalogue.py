"""The task catalogue: which names exist and which options they take, without importing JAX."""

import importlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from covey.config.task_names import BUILT_IN_FAMILIES, CLASS_KEY, OUTSIDE_FAMILIES, REGISTRY_ENV
from covey.config.validation import Model
from covey.core.errors import SettingsError, unknown


def family_module(family: str) -> ModuleType:
    return importlib.import_module(f"covey.envs.builtin.{family}.options")


def example_tasks() -> list[str]:
    return [f"{name}/{id_}" for name in BUILT_IN_FAMILIES for id_ in family_module(name).EXAMPLES]


def task_options(family: str, task_id: str, env_args: Mapping[str, Any]) -> Model:
    options: Model = family_module(family).options(task_id, env_args)
    return options


def unquoted(task: str, env_args: Mapping[str, Any]) -> dict[str, Any]:
    """A built-in task's options with "4" as 4, so that equal tasks are stored alike."""
    family, _, task_id = task.partition("/")
    read = dict(task_options(family, task_id, env_args)) if family in BUILT_IN_FAMILIES else {}
    return {
        key: read[key]
        if isinstance(value, str) and isinstance(read.get(key), int | float)
        else value
        for key, value in env_args.items()
    }


def check_task(task: str, env_args: Mapping[str, Any]) -> None:
    """Refuse a name or option that can be seen to be wrong without building the environment."""
    family, _, task_id = task.partition("/")
    if family in BUILT_IN_FAMILIES:
        task_options(family, task_id, env_args)
    elif CLASS_KEY in env_args:
        if family in OUTSIDE_FAMILIES and family not in REGISTRY_ENV:
            raise SettingsError(
                f"the task is {task!r}, but env_args.{CLASS_KEY} names "
                f"{env_args[CLASS_KEY]!r}; remove that option, or name its class as the task"
            )
    elif family not in REGISTRY_ENV and env_args.get("env_name") == family != "python":
        raise SettingsError(
            f"{family} was defined in a script. Set covey.REGISTRY_ENV[{family!r}] again, then "
            "call covey.evaluate or covey.resume; or keep the class in a module of its own"
        )
    elif family not in (*OUTSIDE_FAMILIES, *REGISTRY_ENV) or not task_id:
        outside = [f"{name}/{task_id or '<id>'}" for name in (*OUTSIDE_FAMILIES, *REGISTRY_ENV)]
        raise unknown("task", task, [*example_tasks(), *outside])
