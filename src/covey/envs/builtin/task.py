"""A built-in task under its name."""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from covey.config.task_names import BUILT_IN_FAMILIES
from covey.config.validation import Model
from covey.core.errors import unknown
from covey.core.spec import TeamSpec
from covey.envs.base import Env
from covey.envs.catalogue import example_tasks, task_options


@lru_cache(maxsize=32)
def _rules(family: str, options: Model) -> Env:
    env: Env = importlib.import_module(f"covey.envs.builtin.{family}.env").make(options)
    return env


def _in_32_bits(method: str) -> Callable[..., Any]:
    """The rules assume 32 bits, even where the user has turned on JAX's 64-bit mode."""

    def call(task: BuiltInTask, *arguments: Any, **named: Any) -> Any:
        import jax

        with jax.enable_x64(False):
            return getattr(task.rules, method)(*arguments, **named)

    return call


@dataclass(frozen=True)
class BuiltInTask(Env):
    """Tasks with the same name and options are equal, so they share their compiled code."""

    task_name: str = field()
    options: Model
    env_args: Mapping[str, Any] = field(compare=False, repr=False)
    """The options as they were given."""

    @property
    def rules(self) -> Env:
        """The family's own environment, which is built on first use."""
        return _rules(self.task_name.partition("/")[0], self.options)

    @property
    def spec(self) -> TeamSpec:  # type: ignore[override]
        return self.rules.spec

    reset, reset_batch = _in_32_bits("reset"), _in_32_bits("reset_batch")
    step, step_batch = _in_32_bits("step"), _in_32_bits("step_batch")
    observe, observe_batch = _in_32_bits("observe"), _in_32_bits("observe_batch")

    def render(self, state: Any) -> np.ndarray:
        return self.rules.render(state)


def make(task: str, /, **env_args: Any) -> BuiltInTask:
    """The built-in task with this name and these options, as a `covey.Env`."""
    family, _, task_id = str(task).partition("/")
    if family not in BUILT_IN_FAMILIES:
        raise unknown("built-in task", task, example_tasks())
    return BuiltInTask(task, task_options(family, task_id, env_args), env_args)
