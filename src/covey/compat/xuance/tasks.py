"""XuanCe's environments as Covey's tasks, and the config that a user's own class is built from."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from covey.config.settings import ADAPTER_SETTINGS, Settings
from covey.config.task_names import BUILT_IN_FAMILIES, CLASS_KEY, OUTSIDE_FAMILIES, REGISTRY_ENV
from covey.config.validation import validate
from covey.core.errors import SettingsError
from covey.envs.adapters.dispatch import find_factory
from covey.envs.adapters.factory import takes_config
from covey.envs.catalogue import task_options
from covey.envs.registry import make_task, task_name

FAMILIES = {"roboticwarehouse": "rware", "robotic_warehouse": "rware"}
STARCRAFT = ("starcraft2", "sc2", "smacv2")


@dataclass
class Target:
    """The task that a config is for."""

    name: str
    factory: Any = None
    """The user's class or factory, if it is built from the config."""
    env_args: dict[str, Any] = field(default_factory=dict)
    adapter: dict[str, Any] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)
    remarks: list[str] = field(default_factory=list)
    replaces_missing: bool = False
    """Whether the config was written for an environment that Covey does not have."""

    def episode_limit(self) -> int | None:
        family, _, task_id = self.name.partition("/")
        if family in ("mpe", "rware"):  # known without starting JAX
            options = dict(task_options(family, task_id, self.env_args))
            limit: int | None = options.get("max_cycles", options.get("max_steps"))
            return limit
        from covey.training.devices import start_jax

        start_jax()
        in_process = self.adapter | {"env_workers": 0}
        return make_task(self.factory or self.name, self.env_args, **in_process).spec.max_steps

    def reads(self, key: str) -> bool:
        """Whether the user's code names `key`."""
        owners = getattr(self.factory, "__mro__", ())
        functions = [self.factory, *(value for owner in owners for value in vars(owner).values())]
        return any(key in _words(f.__code__) for f in functions if hasattr(f, "__code__"))


def _words(code: CodeType) -> Iterator[Any]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _words(constant) if isinstance(constant, CodeType) else [constant]


def config_taker(task: Any, env_args: Mapping[str, Any]) -> Any:
    """The user's class or factory behind `task`, if it is built from one config."""
    factory = REGISTRY_ENV.get(task.partition("/")[0]) if isinstance(task, str) else task
    return factory if callable(factory) and takes_config(factory, env_args) else None


def covey_name(task: str) -> str:
    family, slash, task_id = task.partition("/")
    if family in REGISTRY_ENV:
        return task
    if family.lower() in STARCRAFT:
        try:
            task_options("smax", task_id, {})
        except SettingsError:
            task_id = "3m"
        raise SettingsError(
            "Covey does not run StarCraft II. Its smax tasks are compiled battles like its "
            f"maps: name one as the task, as in: covey train qmix smax/{task_id}"
        )
    family = FAMILIES.get(family.lower(), family)
    if family == "rware" and task_id.endswith("-v1"):  # rware renamed its ids for Gymnasium
        task_id = task_id.removesuffix("1") + "2"
    return family + slash + task_id


def find_target(config: Mapping[str, Any], source: Any) -> Target:
    """The task that the call names, or else the config's. `source` is the user's own object."""
    name, env_args = config.get("task"), config.get("env_args", {})
    own, known = None, (*BUILT_IN_FAMILIES, *REGISTRY_ENV, *OUTSIDE_FAMILIES)
    if family := config.get("env_name"):
        own = f"{family}/{config.get('env_id') or str(name or '/default').partition('/')[2]}"
        # XuanCe's `env` argument only finds the file, so it need not be a family.
        if not name or (family in REGISTRY_ENV and name.partition("/")[0] not in known):
            name = own
        if str(family).lower() not in STARCRAFT:
            own = covey_name(own)
    if not name:
        raise SettingsError("no task was given; name one, or set env_name and env_id")
    if source is None and str(name).startswith("python/"):
        source = find_factory(name, {}).function
    target = Target(covey_name(str(name)), config_taker(source or name, env_args))
    target.replaces_missing = own is not None and own.partition("/")[0] not in known
    is_for_it = target.name.partition("/")[0].lower() == str(family).lower()
    if is_for_it and target.replaces_missing and CLASS_KEY not in env_args:
        raise SettingsError(
            f"this config is for the environment {family}, which Covey does not have; set "
            f"covey.REGISTRY_MULTI_AGENT_ENV[{family!r}] to its class, or name another task "
            "(see covey list tasks)"
        )
    given = {key: config[key] for key in ADAPTER_SETTINGS if config.get(key) is not None}
    target.adapter = validate(Settings, given | {"algo": "", "task": ""}, "setting").adapter()
    if own in (None, target.name) or target.factory:
        target.used |= {"env_name", "env_id"}
    if str(config.get("env_id", name)).endswith("-v1") and target.name.startswith("rware/"):
        target.remarks.append(f"the task is {target.name}, since rware's -v1 ids are now -v2")
    if target.factory:
        target.env_args = _whole_config(config, target)
        target.used |= {"env_seed", "continuous_action", "max_episode_steps", "render_mode"}
    else:
        _task_options(config, target)
    target.env_args |= env_args
    return target


def _task_options(config: Mapping[str, Any], target: Target) -> None:
    if target.name.startswith(("mpe/", "pettingzoo/mpe2.")) and "continuous_action" in config:
        target.env_args["continuous_actions"] = config["continuous_action"]
        target.used.add("continuous_action")
    if target.name.startswith(("rware/", "gymnasium/rware:")) and "max_episode_steps" in config:
        target.env_args["max_steps"] = config["max_episode_steps"]
        target.used.add("max_episode_steps")
        target.remarks.append(
            f"max_episode_steps ends episodes after {config['max_episode_steps']} steps, "
            "although XuanCe 1.4.4 plays the warehouse's own 500"
        )


def _whole_config(config: Mapping[str, Any], target: Target) -> dict[str, Any]:
    """Kept as task options, so that a stored run can build its environment again."""
    family, _, task_id = target.name.partition("/")
    values = {"env_name": family, "env_id": task_id} | dict(config)
    if family in REGISTRY_ENV:
        values |= {"env_name": family, "env_id": task_id}
        module, _, attribute = task_name(target.factory).removeprefix("python/").partition(":")
        found = getattr(sys.modules.get(module), attribute, None)
        if module != "__main__" and found is target.factory:
            values[CLASS_KEY] = task_name(target.factory)
    # A script's --config flag would be taken for the constructor's own argument.
    return {
        key: value for key, value in values.items() if key not in ("task", "env_args", "config")
    }
