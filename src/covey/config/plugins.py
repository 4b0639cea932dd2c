"""Users' own algorithms and parts, which settings name as `module:name`."""

import importlib
import os
import sys
from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any

from covey.config.team_names import names_script
from covey.config.trust import Code
from covey.core.errors import SettingsError, unknown

PARTS = {
    "encoder": ("dense", "conv"),
    "memory": ("gru",),
    "head": ("dense",),
    "intrinsic_reward": (),
    "extra_loss": (),
}
"""The settings that name a part, each with the built-in parts' names."""
TEAMS = ("baseline", "init_from")
"""The settings that name a team, which may be a user's function."""
GIVEN: dict[str, Any] = {}
"""What this program passed as objects, which may have no module to be found in."""


def name_of(value: Any) -> Any:
    """A class as the name by which it is stored and found again. Anything else as it is."""
    if not isinstance(value, type):
        return value
    GIVEN[name := f"{value.__module__}:{value.__qualname__}"] = value
    return name


def name_of_team(value: Any) -> Any:
    """Likewise for a scripted team, and a path as text."""
    if callable(value) and getattr(value, "__name__", "").isidentifier():
        GIVEN[name := f"{value.__module__}:{value.__qualname__}"] = value
        return name
    if not isinstance(value, str | os.PathLike):
        raise ValueError("give a run, random, module:function, or a function that has a name")
    return os.fspath(value)


def named_in(values: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each setting among `values` that names a user's code, with that name."""
    yield from ((role, values[role]) for role in TEAMS if names_script(values.get(role)))
    for role in ("algo", *PARTS):
        if isinstance(name := values.get(role), str) and ":" in name:
            yield role, name


def _code(role: str, name: str) -> Code:
    return Code(role, name, name.partition(":")[0], {})


def remember_plugins(values: Mapping[str, Any]) -> None:
    for role, name in named_in(values):
        _code(role, name).remember()


def require_plugins(file: object, values: Mapping[str, Any], trust: bool) -> None:
    """Refuse the classes that a file names, unless they are this user's own or trusted."""
    for role, name in named_in(values):
        if trust:
            _code(role, name).remember()
        elif name not in GIVEN and not _code(role, name).is_trusted():
            raise _code(role, name).refusal(file)


def _imported(role: str, name: str) -> Any:
    module, _, attribute = name.partition(":")
    if not all(part.isidentifier() for part in module.split(".")) or module.endswith(".py"):
        raise SettingsError(f"{role}={name}: for the class Own in my/file.py, write my.file:Own")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    importlib.invalidate_caches()
    try:
        home = importlib.import_module(module)
    except Exception as error:
        raise SettingsError(
            f"{role}={name}: importing {module} raised {type(error).__name__}: {error}"
        ) from error
    try:
        return reduce(getattr, attribute.split("."), home)
    except AttributeError:
        if module == "__main__" or "<locals>" in attribute:
            raise SettingsError(
                f"{role}={name} was defined in a script or a function; use it from that script, "
                "or keep the class in a module of its own"
            ) from None
        classes = [key for key, value in vars(home).items() if getattr(value, "role", 0) == role]
        raise unknown(f"{role} in {module}:", attribute, classes) from None


def load_plugin(role: str, name: Any) -> Any:
    """The class for the setting `role`. A name that came from a file must be trusted first."""
    if not isinstance(name, str) or ":" not in name:
        choices = "".join(f"{each}, " for each in PARTS.get(role, ()))
        raise SettingsError(
            f"{role}={name!r:.60}: give {choices}{'or ' * bool(choices)}your own class, itself "
            "or as module:name"
        )
    found = GIVEN.get(name) or _imported(role, name)
    if not isinstance(found, type) or getattr(found, "role", None) != role:
        base = {"algo": "Algorithm", "extra_loss": "Loss"}.get(role, role.title().replace("_", ""))
        raise SettingsError(f"{role}={name} must be a subclass of covey.{base}")
    return found


def own_parts(values: Mapping[str, Any]) -> dict[str, Any]:
    """The classes of the parts among `values` that are not built in."""
    return {
        role: load_plugin(role, values[role])
        for role, built_in in PARTS.items()
        if values.get(role) not in (None, *built_in)
    }
