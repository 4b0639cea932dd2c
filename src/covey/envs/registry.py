"""From a task's name, or the user's own class or factory, to an environment."""

import re
import sys
import zlib
from collections.abc import Mapping
from functools import partial
from typing import Any

from covey.config.stored import in_full, is_whole
from covey.config.task_names import BUILT_IN_FAMILIES, CLASS_KEY, ENV_TIMEOUT, REGISTRY_ENV
from covey.core.errors import SettingsError
from covey.envs.adapters.base import descends_from
from covey.envs.adapters.dispatch import find_factory
from covey.envs.adapters.factory import takes_config
from covey.envs.base import JOINED_INSTEAD, Env, EnvPool
from covey.envs.builtin.task import BuiltInTask, make
from covey.envs.catalogue import check_task
from covey.envs.guard import EXTRA_BUILD_SECONDS, Guard
from covey.envs.vector.probe import probe
from covey.envs.vector.task import PythonTask
from covey.envs.wrapper import Wrapper

Task = Env | PythonTask


def task_name(source: Any) -> str:
    """The name under which a class, factory or environment can be found again."""
    if isinstance(source, str):
        return source
    if isinstance(source, partial):
        return _built_name(task_name(source.func), (source.args, source.keywords))
    if isinstance(source, BuiltInTask):
        return _built_name(f"python/covey:{source.task_name.replace('/', '_')}", source.options)
    if isinstance(source, Wrapper):
        return _built_name(task_name(type(source)), vars(source) | {"env": task_name(source.env)})
    if not hasattr(source, "__qualname__"):
        return _built_name(task_name(type(source)), getattr(source, "__dict__", ""))
    if "<locals>" in source.__qualname__:  # as with the parallel_env of each PettingZoo module
        homes = [
            f"python/{name}:{attribute}"
            for name, module in sys.modules.copy().items()
            for attribute in ("parallel_env", "env")
            if name != "__main__" and getattr(module, "__dict__", {}).get(attribute) is source
        ]
        if homes:
            return min(homes, key=len)
    return f"python/{source.__module__}:{source.__qualname__}"


def _built_name(maker: str, options: Any) -> str:
    """A name that cannot be imported, since `maker` alone would build another environment."""
    described = re.sub(r" at 0x\w+", "", in_full(options))
    return f"{maker}<{zlib.crc32(described.encode()):08x}>"


def built_in_name(source: Any) -> str | None:
    """The built-in task that an environment is or wraps. Nothing is built to find it."""
    while isinstance(source, Wrapper):
        source = source.env
    return source.task_name if isinstance(source, BuiltInTask) else None


def make_task(source: Any, env_args: Mapping[str, Any] | None = None, **adapter: Any) -> Task:
    """`adapter` holds `log_info`, `env_workers` and `env_timeout`, for outside environments."""
    name, env_args = task_name(source), dict(env_args or {})
    for key, value in env_args.items():
        if not is_whole(value):
            raise SettingsError(
                f"the task option {key} was a Python object, which a run cannot store; "
                "pass it again in env_args"
            )
    if isinstance(source, str):
        check_task(name, env_args)
        family, _, task_id = name.partition("/")
        if family in BUILT_IN_FAMILIES:
            return make(name, **env_args)
        source = REGISTRY_ENV.get(family, env_args.pop(CLASS_KEY, source))
        if callable(source) and takes_config(source, env_args):
            env_args = {"env_name": family, "env_id": task_id} | env_args
    return adapt(source, env_args, name=name, **adapter)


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

    def is_compiled(env: Any) -> bool:
        return isinstance(env, Env) or descends_from(env, "MultiAgentEnv", package="jaxmarl")

    if is_compiled(source):
        if env_args:
            raise SettingsError(f"{name} is already built, so it cannot take env_args")
        env = source
    else:
        factory = find_factory(source, env_args)
        guard = Guard(env_timeout, lambda: f"{name}, while being built")
        with guard:
            guard.restart(EXTRA_BUILD_SECONDS)
            env = factory.first()
        if not is_compiled(env):
            with Guard(env_timeout, lambda: f"{name}, at its first reset (step 0)"):
                config, notices = probe(env, factory, name, tuple(log_info), env_timeout)
            return PythonTask(config, notices, env_workers)

    from covey.envs.adapters.compiled import PlainArrays, check_compiled
    from covey.envs.adapters.jaxmarl import JaxMarlEnv, check_options

    if env_workers:
        raise SettingsError(f"env_workers={env_workers}: {name} is compiled and uses no workers")
    with Guard(None, lambda: name):
        if not isinstance(env, Env):
            if isinstance(source, str) and source.startswith("jaxmarl/"):
                check_options(env, env_args)
            env = JaxMarlEnv(env, tuple(log_info))
        env = PlainArrays(env)
        check_compiled(env, log_info)
    return env


def task_notices(task: Task, name: str, reads_state: bool = True) -> tuple[str, ...]:
    """What to tell the user about a task. A missing state matters only to those who read it."""
    notices = task.notices if isinstance(task, PythonTask) else ()
    if isinstance(task, Env) and not built_in_name(task) and not task.spec.state_size:
        notices = (f"{name} has no state, {JOINED_INSTEAD}",)
    return tuple(note for note in notices if reads_state or not note.endswith(JOINED_INSTEAD))


def open_pool(task: Task, size: int, *, render: bool = False) -> EnvPool:
    if isinstance(task, PythonTask):
        return task.open(size, render=render)
    from covey.envs.vector.batch import CompiledPool

    return CompiledPool(task, size)
