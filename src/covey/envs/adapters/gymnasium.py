"""Gymnasium environments whose spaces are tuples, with one entry for each agent."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from covey.core.errors import TaskError, unknown
from covey.envs.adapters.base import Adapter, descends_from
from covey.envs.adapters.factory import EnvFactory, import_module, like_defaults, option_names


class GymnasiumAdapter(Adapter):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        spaces = env.observation_space, env.action_space
        tuples = all(isinstance(s, tuple | list) or descends_from(s, "Tuple") for s in spaces)
        if not tuples or len(spaces[0]) != len(spaces[1]):
            raise TaskError(
                "its observation and action spaces must be tuples with one space for each agent, "
                f"but they are {spaces[0]!r:.60} and {spaces[1]!r:.60}"
            )
        self.agents = [f"agent_{index}" for index in range(len(spaces[0]))]
        limits = [getattr(getattr(env, "spec", None), "max_episode_steps", None)]
        if own_limit := {"lbforaging": "_max_episode_steps", "rware": "max_steps"}.get(
            self.package
        ):
            self.team_reward = "sum"
            limits.append(getattr(self.core, own_limit))
        self.max_steps = min((int(limit) for limit in limits if limit), default=None)

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        index = self.agents.index(agent)
        return self.env.observation_space[index], self.env.action_space[index]

    def step(self, actions: Any) -> tuple[Mapping[Any, Any], Any, Any, Any, Any]:
        observations, rewards, terminated, truncated, info = super().step(tuple(actions.values()))
        # These two packages report their time limits as true ends.
        if self.package == "rware" or (self.package == "lbforaging" and self.core.field.any()):
            terminated, truncated = False, bool(np.all(terminated) or np.all(truncated))
        return observations, rewards, terminated, truncated, info

    def render(self) -> Any:
        if self.package in ("lbforaging", "rware"):
            return self.core.render(mode="rgb_array")
        return super().render()


def registered_factory(module_name: str, env_id: str, options: dict[str, Any]) -> EnvFactory:
    import gymnasium
    from gymnasium.envs.registration import load_env_creator

    if module_name:
        import_module(module_name)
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
    return EnvFactory(factory, like_defaults(options, creator), known, package=package)
