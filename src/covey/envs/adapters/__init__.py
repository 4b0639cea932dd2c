"""Outside environments as Covey tasks. Worker processes import this, so it imports no JAX."""

from collections.abc import Mapping
from typing import Any

from covey.config.settings import ENV_TIMEOUT
from covey.core.errors import SettingsError
from covey.envs.adapters.raw import RawMultiAgentEnv
from covey.envs.base import Env, PythonTask

__all__ = ["JOINED_INSTEAD", "RawMultiAgentEnv", "adapt"]

JOINED_INSTEAD = "so central critics and mixers get the joined observations"


def adapt(
    source: Any,
    env_args: Mapping[str, Any],
    *,
    name: str,
    log_info: tuple[str, ...] = (),
    env_workers: int | None = None,
    env_timeout: float = ENV_TIMEOUT,
) -> Env | PythonTask:
    """The task for `source`: an outside task's name, a class or factory, or a compiled environment.

    `env_workers` is the number of worker processes: 0 for none, or None to choose by measuring.
    `env_timeout` is the longest, in seconds, that one reset or step may take.
    """
    from covey.envs.adapters.dialects import descends_from
    from covey.envs.adapters.guard import EXTRA_BUILD_SECONDS, Guard
    from covey.envs.adapters.sources import find_builder
    from covey.envs.adapters.survey import survey, without_broken_state
    from covey.envs.adapters.task import AdaptedTask

    def is_compiled(env: Any) -> bool:
        return isinstance(env, Env) or descends_from(env, "MultiAgentEnv", package="jaxmarl")

    if is_compiled(source):
        if env_args:
            raise SettingsError(f"{name} is already built, so it cannot take env_args")
        env = source
    else:
        builder = find_builder(source, env_args)
        guard = Guard(env_timeout, lambda: f"{name}, while being built")
        with guard:
            guard.restart(EXTRA_BUILD_SECONDS)
            env = builder.first()
        if not is_compiled(env):
            with Guard(env_timeout, lambda: f"{name}, at its first reset (step 0)"):
                recipe, notices = survey(env, builder, name, tuple(log_info), env_timeout)
            task = AdaptedTask(recipe, notices, env_workers)
            if stateless := without_broken_state(recipe, task.notices):
                return AdaptedTask(stateless[0], [stateless[1], *notices], env_workers)
            return task

    from covey.envs.adapters.compiled import check_compiled, with_plain_arrays
    from covey.envs.adapters.jaxmarl_env import JaxMarlEnv, check_options

    if env_workers:
        raise SettingsError(f"env_workers={env_workers}: {name} is compiled and uses no workers")
    with Guard(None, lambda: name):
        if not isinstance(env, Env):
            if isinstance(source, str) and source.startswith("jaxmarl/"):
                check_options(env, env_args)
            env = JaxMarlEnv(env, tuple(log_info))
        env = with_plain_arrays(env)
        check_compiled(env, log_info)
    return env
