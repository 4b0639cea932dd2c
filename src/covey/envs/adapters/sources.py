"""From a task's name, class or factory to something that builds copies of the environment."""

import argparse
import contextlib
import copy
import importlib
import inspect
import io
import os
import pkgutil
import re
import sys
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

from covey.config.files import parse_value
from covey.config.tasks import OUTSIDE_FAMILIES
from covey.core.errors import SettingsError, unknown
from covey.envs.adapters.guard import Guard

_CONFIG_NAMES = {"config", "configs", "env_config", "cfg", "args"}
_REGISTRY_ID = re.compile(r"^(?!.*\.py$)([\w.-]+/[\w.-]+|[\w.-]+-v\d+)$")
"""It has a namespace or a version, which no name in Python has."""
_MABRAX = "ant_4x2", "halfcheetah_6x1", "hopper_3x1", "humanoid_9|8", "walker2d_2x3"
_IN_EVERY_CONFIG = {
    "render_mode": "rgb_array",
    "render": False,
    "fps": 50,
    "device": "cpu",
    "seed": 0,
}
"""Environments that are built from one config may count on these."""


@dataclass(frozen=True)
class Builder:
    factory: Callable[..., Any]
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
            return self.factory(argparse.Namespace(**_IN_EVERY_CONFIG | options))
        if render:
            try:
                return self.factory(**options | {"render_mode": "rgb_array"})
            except TypeError as error:
                if not refuses(error, "render_mode"):
                    raise
        return self.factory(**options)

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
            for required in [] if self.takes_config else _required(self.factory):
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


def _like_defaults(options: dict[str, Any], *functions: Any) -> dict[str, Any]:
    """Read "3", "false" and 1e2 as the number, flag or count that the option's own default is."""
    defaults = {p.name: p.default for function in functions for p in _parameters(function)}

    def read(value: Any, kind: type) -> Any:
        if isinstance(value, str) and kind in (bool, int, float):
            parsed = parse_value(value)
            value = parsed if isinstance(parsed, int | float) else value
        return int(value) if kind is int and type(value) is float and value.is_integer() else value

    return {key: read(value, type(defaults.get(key))) for key, value in options.items()}


def find_builder(source: Any, env_args: Mapping[str, Any]) -> Builder:
    options = dict(env_args)
    if not isinstance(source, str):
        return _from_callable(source, options)
    family, _, task_id = source.partition("/")
    if family not in OUTSIDE_FAMILIES:
        raise unknown("task family", family, OUTSIDE_FAMILIES)
    if family == "jaxmarl":
        return _from_jaxmarl(task_id, options)
    module_name, colon, attribute = task_id.partition(":")
    if family == "gymnasium":
        return _from_gymnasium(*((module_name, attribute) if colon else ("", task_id)), options)
    if family == "python" and not attribute:
        raise SettingsError(f"{source} names no class; write python/<module>:<class or factory>")
    if family == "pettingzoo" and _REGISTRY_ID.search(attribute or task_id):
        return _from_pettingzoo(module_name if colon else "", attribute or task_id, options)
    module = _import(module_name)
    if not attribute:
        attribute = next((n for n in ("parallel_env", "env") if hasattr(module, n)), "")
    if not attribute:
        raise SettingsError(
            f"the module {module_name} has no parallel_env or env; "
            f"name its class or factory, as in pettingzoo/{module_name}:MyEnv"
        )
    if not hasattr(module, attribute):
        if module_name == "__main__" or "<" in attribute:
            raise SettingsError(
                f"{attribute} was made in a script or a function, so it cannot be imported; "
                "pass it again, as in covey.evaluate(run, MyEnv) or covey.resume(run, env=MyEnv)"
            )
        public = [n for n, value in vars(module).items() if callable(value) and n[0] != "_"]
        raise unknown(f"class or factory in {module_name}:", attribute, public)
    return _from_callable(getattr(module, attribute), options, module)


def _from_callable(factory: Any, options: dict[str, Any], module: Any = None) -> Builder:
    if not callable(factory):
        raise SettingsError(
            f"got an instance of {type(factory).__name__}; pass its class, or a function that "
            "builds it, since training needs several copies"
        )
    takers = factory, getattr(module, "raw_env", None)
    package = getattr(module, "__name__", "").partition(".")[0]
    one_config = takes_config(factory, options)
    return Builder(
        factory, _like_defaults(options, *takers), option_names(*takers), one_config, package
    )


def takes_config(factory: Any, options: Mapping[str, Any]) -> bool:
    """Whether it is called with one namespace, as XuanCe does, and not with keywords."""
    unfilled = [name for name in _required(factory) if name not in options]
    if any(base.__name__ == "RawMultiAgentEnv" for base in getattr(factory, "__mro__", ())):
        return len(unfilled) == 1 or not _CONFIG_NAMES.isdisjoint(option_names(factory)[:1])
    return len(unfilled) == 1 and unfilled[0] in _CONFIG_NAMES


def _from_gymnasium(module_name: str, env_id: str, options: dict[str, Any]) -> Builder:
    import gymnasium
    from gymnasium.envs.registration import load_env_creator

    if module_name:
        _import(module_name)
    if env_id not in gymnasium.registry:
        raise unknown("Gymnasium id", env_id, gymnasium.registry)
    spec = gymnasium.registry[env_id]
    entry = spec.entry_point
    creator = load_env_creator(entry) if isinstance(entry, str) else entry
    # Gymnasium's own checker expects a single agent. The spec travels to workers, so an id that
    # the running script registered works there too.
    factory = partial(gymnasium.make, spec, disable_env_checker=True)
    package = str(getattr(creator, "__module__", "")).partition(".")[0]
    known = (*option_names(creator), "max_episode_steps")
    return Builder(factory, _like_defaults(options, creator), known, package=package)


def _from_pettingzoo(module_name: str, env_id: str, options: dict[str, Any]) -> Builder:
    pettingzoo = _import("pettingzoo")
    if not hasattr(pettingzoo, "parallel_registry"):
        raise SettingsError(
            f"{env_id} is an id in PettingZoo's registry, which pettingzoo "
            f"{pettingzoo.__version__} does not have; install 1.28 or newer (on Python 3.14 if "
            "yours has no build of it), or name the module, as in pettingzoo/package.my_env_v0"
        )
    from pettingzoo.env_registry.exceptions import PettingZooRegistryError

    if module_name or env_id.startswith(("mpe/", "mpe2/")):
        _import(module_name or "mpe2")  # which registers its ids
    for kind in ("parallel", "aec"):
        with contextlib.suppress(PettingZooRegistryError):
            spec = pettingzoo.spec(kind, env_id)
            break
    else:
        raise unknown(
            "PettingZoo id", env_id, pettingzoo.aec_registry | pettingzoo.parallel_registry
        )
    creator = spec.entry_point
    if isinstance(creator, str):
        home = _import(creator.partition(":")[0])
        creator = getattr(home, creator.partition(":")[2], None)
    else:  # the module that offers a factory knows its options
        modules = [m for m in sys.modules.copy().values() if inspect.ismodule(m)]
        home = next((m for m in modules if vars(m).get("parallel_env", m) is creator), None)
    # As with Gymnasium, the spec travels to workers.
    return replace(
        _from_callable(creator, options, home),
        factory=partial(pettingzoo.make, kind, spec),
        takes_config=False,
    )


def _from_jaxmarl(env_id: str, options: dict[str, Any]) -> Builder:
    from unittest import mock

    # Its import prints, and sets sys.stdout and sys.stderr to the interpreter's original streams.
    sink = io.StringIO()
    with mock.patch.multiple(sys, stdout=sink, __stdout__=sink, stderr=sys.stderr):
        jaxmarl = _import("jaxmarl")
    if env_id not in jaxmarl.registered_envs:
        raise unknown("JaxMARL id", env_id, jaxmarl.registered_envs)
    known: tuple[str, ...] = ()
    if env_id == "LearnedPolicyEnemySMAX" and not options.keys() >= {"policy", "params"}:
        raise SettingsError(
            f"{env_id} needs the enemy's network: from Python, pass `policy` and `params` in "
            "env_args, or use HeuristicEnemySMAX"
        )
    if "SMAX" in env_id:
        smax = _import("jaxmarl.environments.smax.smax_env")
        known, options = (*option_names(smax.SMAX), "map_name"), _like_defaults(options, smax.SMAX)
        if (map_name := options.pop("map_name", None)) is not None:
            if map_name not in smax.MAP_NAME_TO_SCENARIO:
                raise unknown("SMAX map", map_name, smax.MAP_NAME_TO_SCENARIO)
            if clash := options.keys() & {"scenario", "num_allies", "num_enemies"}:
                raise SettingsError(f"map_name cannot be combined with {min(clash)}")
            options["scenario"] = smax.map_name_to_scenario(map_name)
    if env_id in _MABRAX:  # or an episode's last observation would be the next one's first
        options = {"auto_reset": False} | options
    if env_id == "overcooked" and isinstance(layout := options.get("layout"), str):
        layouts = _import("jaxmarl.environments.overcooked").overcooked_layouts
        if layout not in layouts:
            raise unknown("Overcooked layout", layout, layouts)
        options["layout"] = layouts[layout]
    return Builder(partial(jaxmarl.make, env_id), options, known)


def _import(name: str) -> Any:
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
