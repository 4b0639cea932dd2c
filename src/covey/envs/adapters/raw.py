"""The base class for environments written to XuanCe's contract."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np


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
