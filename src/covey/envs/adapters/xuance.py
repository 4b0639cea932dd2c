"""Environments written to XuanCe's contract: their base class and their adapter."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from covey.core.errors import TaskError
from covey.envs.adapters.base import Adapter, descends_from


class RawMultiAgentEnv(ABC):
    """An environment that is built from one namespace of settings, as `cls(config)`.

    Its constructor sets `agents` (the names), `observation_space` and `action_space` (dicts of
    Gymnasium spaces by name) and `max_episode_steps`. `config.env_seed` differs for each copy.
    """

    env: Any = None
    agents: Any = None
    num_agents: Any = None
    state_space: Any = None
    observation_space: Any = None
    action_space: Any = None
    max_episode_steps: Any = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.agent_groups: list[list[str]] = []

    @abstractmethod
    def reset(self, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """The observations by name, and an info dict. It need not take a `seed`."""

    @abstractmethod
    def step(self, action_dict: dict[str, Any]) -> tuple[Any, Any, Any, bool, Any]:
        """Observations, rewards and terminated flags by name, one truncated flag, and info."""

    def state(self) -> Any:
        """The global state, for central critics and mixers."""
        raise NotImplementedError

    def agent_mask(self) -> dict[str, bool]:
        """Which agents are alive."""
        return dict.fromkeys(self.agents, True)

    def avail_actions(self) -> dict[str, np.ndarray]:
        """Which of each agent's discrete actions are legal."""
        return {name: np.ones(self.action_space[name].n, bool) for name in self.agents}

    def get_env_info(self) -> dict[str, Any]:
        keys = "state_space observation_space action_space agents num_agents max_episode_steps"
        return {key: getattr(self, key) for key in keys.split()}

    def get_groups_info(self) -> dict[str, Any]:
        groups = self.agent_groups

        def by_group(spaces: dict[str, Any]) -> list[dict[str, Any]]:
            return [{name: spaces[name] for name in group} for group in groups]

        return {
            "num_groups": len(groups),
            "agent_groups": groups,
            "observation_space_groups": by_group(self.observation_space),
            "action_space_groups": by_group(self.action_space),
            "num_agents_groups": [len(group) for group in groups],
        }

    def render(self, *args: Any, **kwargs: Any) -> Any:
        """A [height, width, 3] picture."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Release whatever the environment holds."""


class XuanCeAdapter(Adapter):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        if not getattr(env, "agents", None):
            raise TaskError("its constructor must set `agents`, the list of the agents' names")
        self.agents = list(env.agents)
        limit = getattr(env, "max_episode_steps", None)
        self.max_steps = int(limit) if limit else None
        self.steps = 0
        inherited = RawMultiAgentEnv.avail_actions
        self.has_masks = getattr(
            type(env), "avail_actions", inherited
        ) is not inherited and not any(
            descends_from(self.spaces(agent)[1], "Box") for agent in self.agents
        )

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        try:
            return self.env.observation_space[agent], self.env.action_space[agent]
        except LookupError, TypeError:
            raise TaskError(
                f"observation_space and action_space must be dicts with the key {agent!r}"
            ) from None

    def group(self, agent: Any) -> str | None:
        groups = getattr(self.env, "agent_groups", None) or ()
        return next((f"group_{i}" for i, group in enumerate(groups) if agent in group), None)

    def reset(self, seed: int) -> tuple[Mapping[Any, Any], Any]:
        self.steps = 0
        return super().reset(seed)

    def step(self, actions: Any) -> tuple[Mapping[Any, Any], Any, Any, Any, Any]:
        observations, rewards, terminated, truncated, info = super().step(actions)
        self.steps += 1
        if isinstance(terminated, Mapping) and terminated and all(terminated.values()):
            terminated = True  # even if it leaves out the dead
        return observations, rewards, terminated, self.steps == self.max_steps or truncated, info

    def present(self, observations: Mapping[Any, Any]) -> Collection[Any]:
        if not callable(getattr(self.env, "agent_mask", None)):
            return self.agents
        return self.flagged(self.env.agent_mask(), "flags of agent_mask()")

    def masks(self) -> Mapping[Any, Any] | None:
        masks = self.env.avail_actions() if self.has_masks else None
        return None if masks is None else self.by_agent(masks, "masks of avail_actions()")

    def render(self) -> Any:
        takes_mode = inspect.signature(self.env.render).parameters.keys() - {"kwargs"}
        return self.env.render("rgb_array") if takes_mode else self.env.render()
