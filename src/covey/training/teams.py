"""From a team's name to the team: a run, `random`, or `module:function`."""

import copy
import inspect
import os
from collections.abc import Callable, Mapping
from functools import reduce
from os import PathLike
from typing import Any

from covey.config.plugins import GIVEN
from covey.config.team_names import RANDOM, names_run, names_script
from covey.core.encoding import own_key
from covey.core.errors import SettingsError, unknown
from covey.core.spec import TeamSpec
from covey.envs.adapters.factory import import_module
from covey.policies.team import Team, TrainedTeam
from covey.storage.policy_file import read_policy

TeamSource = Team | str | PathLike[str] | Mapping[Any, Any] | Callable[..., Any]
"""A run folder or policy file, `random`, `module:function`, or any of those things themselves."""


def team_name(source: TeamSource) -> str:
    """What to call it in a result."""
    if isinstance(source, str | PathLike):
        return os.fspath(source)
    if isinstance(source, TrainedTeam):
        return f"{source.origin.algo} at step {source.origin.steps:,}"
    if hasattr(source, "__qualname__"):
        return f"{source.__module__}:{source.__qualname__}"
    return "the given team"


def _import_script(name: str) -> Any:
    module, _, attribute = name.partition(":")
    home = import_module(module)
    try:
        return reduce(getattr, attribute.split("."), home)
    except AttributeError:
        public = [key for key, value in vars(home).items() if callable(value) and key[0] != "_"]
        raise unknown(f"function in {module}:", attribute, public) from None


def find_team(source: TeamSource, spec: TeamSpec) -> Team:
    """The team that plays the seats of `spec`. A name from a file must be trusted first.

    A function takes every seat. A class, or an object with an `act` method, is built or copied
    for each. A dict or a `Team` gives each seat its own member.
    """
    found: Any = source
    if names_run(source):
        found = TrainedTeam(*read_policy(found))
    if names_script(source):
        found = GIVEN.get(found) or _import_script(found)
    if isinstance(found, Team):
        return found.sized_for(spec) if isinstance(found, TrainedTeam) else found
    if isinstance(found, Mapping):
        return Team(found, spec)
    if source != RANDOM and not callable(getattr(found, "act", found)):
        raise SettingsError(
            f"{source!r:.60} is not a team; give a run folder, a policy file, random, or "
            "module:function, where the function takes one agent's observation and gives its action"
        )

    def member() -> Any:
        return found() if inspect.isclass(found) else copy.deepcopy(found)

    return Team({own_key(agent): member() for agent in spec.agents}, spec)
