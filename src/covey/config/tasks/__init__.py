"""The task catalogue: which names exist and which options they take, without importing JAX.

A built-in family `x` is two modules. `covey.config.tasks.x` has `EXAMPLES`, the ids to list, and
`options(task_id, env_args)`, which returns checked, hashable options or raises a SettingsError.
`covey.envs.x` has `make(options)`, which builds the compiled environment.
"""

import importlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from covey.config.validation import Model

BUILT_IN_FAMILIES = ("mpe", "lbf", "rware", "smax", "games")


def family_module(family: str) -> ModuleType:
    return importlib.import_module(f"covey.config.tasks.{family}")


def example_tasks() -> list[str]:
    return [f"{name}/{id_}" for name in BUILT_IN_FAMILIES for id_ in family_module(name).EXAMPLES]


def task_options(family: str, task_id: str, env_args: Mapping[str, Any]) -> Model:
    options: Model = family_module(family).options(task_id, env_args)
    return options
