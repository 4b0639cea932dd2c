"""Choose the factory for a task's name, and the adapter for what it builds."""

import re
from collections.abc import Mapping
from typing import Any

from covey.config.task_names import OUTSIDE_FAMILIES
from covey.core.errors import SettingsError, TaskError, unknown
from covey.envs.adapters import gymnasium, pettingzoo
from covey.envs.adapters.base import Adapter, descends_from
from covey.envs.adapters.factory import EnvFactory, from_callable, import_module
from covey.envs.adapters.gymnasium import GymnasiumAdapter
from covey.envs.adapters.xuance import XuanCeAdapter

_REGISTRY_ID = re.compile(r"^(?!.*\.py$)([\w.-]+/[\w.-]+|[\w.-]+-v\d+)$")
"""It has a namespace or a version, which no name in Python has."""


def find_factory(source: Any, env_args: Mapping[str, Any]) -> EnvFactory:
    options = dict(env_args)
    if not isinstance(source, str):
        return from_callable(source, options)
    family, _, task_id = source.partition("/")
    if family not in OUTSIDE_FAMILIES:
        raise unknown("task family", family, OUTSIDE_FAMILIES)
    if family == "jaxmarl":
        from covey.envs.adapters import jaxmarl  # which imports JAX

        return jaxmarl.registered_factory(task_id, options)
    module_name, colon, attribute = task_id.partition(":")
    if family == "gymnasium":
        return gymnasium.registered_factory(
            *((module_name, attribute) if colon else ("", task_id)), options
        )
    if family == "python" and not attribute:
        raise SettingsError(f"{source} names no class; write python/<module>:<class or factory>")
    if family == "pettingzoo" and _REGISTRY_ID.search(attribute or task_id):
        return pettingzoo.registered_factory(
            module_name if colon else "", attribute or task_id, options
        )
    module = import_module(module_name)
    attribute = attribute or pettingzoo.module_factory(module)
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
    return from_callable(getattr(module, attribute), options, module)


def adapter_for(env: Any) -> Adapter:
    """The adapter that fits `env`."""
    env = pettingzoo.without_checks(env)
    if descends_from(env, "AECEnv"):
        in_rounds = pettingzoo.is_parallelizable(env)
        return pettingzoo.RoundAdapter(env) if in_rounds else pettingzoo.TurnAdapter(env)
    if descends_from(env, "RawMultiAgentEnv"):
        return XuanCeAdapter(env)
    if descends_from(env, "JaxMARLWrapper"):
        raise TaskError("pass the JaxMARL environment itself, without JaxMARL's wrappers")
    if descends_from(env, "ParallelEnv") or callable(getattr(env, "action_space", None)):
        return pettingzoo.ParallelAdapter(env)
    if hasattr(env, "agents") and isinstance(getattr(env, "action_space", None), Mapping):
        return XuanCeAdapter(env)
    if hasattr(env, "action_space") and hasattr(env, "observation_space"):
        return GymnasiumAdapter(env)
    raise TaskError(
        f"it builds a {type(env).__name__}, which is not a PettingZoo, Gymnasium, JaxMARL, "
        "XuanCe-style or Covey environment"
    )
