"""From a task's name, class or factory to something that builds copies of the environment."""

import argparse
import contextlib
import copy
import importlib
import inspect
import os
import pkgutil
import re
import sys
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

from covey.config.files import parse_value
from covey.core.errors import SettingsError, unknown
from covey.envs.guard import Guard

_CONFIG_NAMES = {"config", "configs", "env_config", "cfg", "args"}
_IN_EVERY_CONFIG = {
    "render_mode": "rgb_array",
    "render": False,
    "fps": 50,
    "device": "cpu",
    "seed": 0,
}
"""Environments that are built from one config may count on these."""


@dataclass(frozen=True)
class EnvFactory:
    function: Callable[..., Any]
    env_args: dict[str, Any]
    options: tuple[str, ...] = ()
    """The options it is known to take, for suggestions."""
    takes_config: bool = False
    """Whether it is called with one namespace, as XuanCe does."""
    package: str = ""
    """The package named in the task, where no code of the user's stands in between."""

    def __call__(self, seed: int, render: bool = False) -> Any:
        options = copy.deepcopy(self.env_args) if _is_plain(self.env_args) else dict(self.env_args)
        if self.takes_config:
            options["env_seed"] = (int(options.get("env_seed") or 0) + seed) % 2**32
            return self.function(argparse.Namespace(**_IN_EVERY_CONFIG | options))
        if render:
            try:
                return self.function(**options | {"render_mode": "rgb_array"})
            except TypeError as error:
                if not refuses(error, "render_mode"):
                    raise
        return self.function(**options)

    def first(self) -> Any:
        """One copy, with a wrong or missing option reported as a wrong setting."""
        try:
            return self(0)
        except TypeError as error:
            for key in self.env_args:
                if refuses(error, key) and not self.takes_config:
                    # Python knows the keywords of whatever a factory passes its own on to.
                    nearest = re.findall(r"Did you mean '(\w+)'", str(error))
                    raise unknown("task option", key, nearest or self.options) from None
            for required in [] if self.takes_config else _required(self.function):
                if required not in self.env_args:
                    raise SettingsError(f"the task option {required} is required") from None
            raise


def _is_plain(value: Any) -> bool:
    """Plain data is copied for each environment, so that none sees another's changes to it."""
    if isinstance(value, dict | list | tuple):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str | int | float | None)


def refuses(error: TypeError, keyword: str) -> bool:
    """Whether a call failed because it does not take `keyword`."""
    text = str(error)
    return f"unexpected keyword argument {keyword!r}" in text or "() takes no arguments" in text


def _parameters(function: Any) -> list[inspect.Parameter]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except TypeError, ValueError:
        return []
    return [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]


def _required(function: Any) -> list[str]:
    return [p.name for p in _parameters(function) if p.default is p.empty]


def option_names(*functions: Any) -> tuple[str, ...]:
    return tuple(p.name for function in functions for p in _parameters(function))


def like_defaults(options: dict[str, Any], *functions: Any) -> dict[str, Any]:
    """Read "3", "false" and 1e2 as the number, flag or count that the option's own default is."""
    defaults = {p.name: p.default for function in functions for p in _parameters(function)}

    def read(value: Any, kind: type) -> Any:
        if isinstance(value, str) and kind in (bool, int, float):
            parsed = parse_value(value)
            value = parsed if isinstance(parsed, int | float) else value
        return int(value) if kind is int and type(value) is float and value.is_integer() else value

    return {key: read(value, type(defaults.get(key))) for key, value in options.items()}


def from_callable(factory: Any, options: dict[str, Any], module: Any = None) -> EnvFactory:
    if not callable(factory):
        raise SettingsError(
            f"got an instance of {type(factory).__name__}; pass its class, or a function that "
            "builds it, since training needs several copies"
        )
    takers = factory, getattr(module, "raw_env", None)
    package = getattr(module, "__name__", "").partition(".")[0]
    one_config = takes_config(factory, options)
    return EnvFactory(
        factory, like_defaults(options, *takers), option_names(*takers), one_config, package
    )


def takes_config(factory: Any, options: Mapping[str, Any]) -> bool:
    """Whether it is called with one namespace, as XuanCe does, and not with keywords."""
    unfilled = [name for name in _required(factory) if name not in options]
    if any(base.__name__ == "RawMultiAgentEnv" for base in getattr(factory, "__mro__", ())):
        return len(unfilled) == 1 or not _CONFIG_NAMES.isdisjoint(option_names(factory)[:1])
    return len(unfilled) == 1 and unfilled[0] in _CONFIG_NAMES


def import_module(name: str) -> Any:
    """The module `package.name`, or whatever else `from package import name` finds."""
    if not all(part.isidentifier() for part in name.split(".")) or name.endswith(".py"):
        raise SettingsError(f"{name!r} is not a module's name; for envs/my_env.py, use envs.my_env")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    importlib.invalidate_caches()
    with Guard(None, lambda: f"importing {name}"), warnings.catch_warnings():
        # PettingZoo's advice to use its registry is for whoever writes the import.
        warnings.filterwarnings("ignore", "The old environment creation API", DeprecationWarning)
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            missing = error.name or ""
            if not f"{name}.".startswith(f"{missing}."):
                raise
        if parent := missing.rpartition(".")[0]:
            with contextlib.suppress(AttributeError):
                attributes = name.removeprefix(f"{parent}.").split(".")
                return reduce(getattr, attributes, sys.modules[parent])
    if parent:
        siblings = pkgutil.iter_modules(getattr(sys.modules[parent], "__path__", []), f"{parent}.")
        inside = [
            f"{parent}.{n}" for n, v in vars(sys.modules[parent]).items() if inspect.ismodule(v)
        ]
        raise unknown("module", missing, [*(sibling.name for sibling in siblings), *inside])
    raise SettingsError(f"the module {missing!r} is neither installed nor in the current folder")
