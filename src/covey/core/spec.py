"""The team's spec: its agents, their spaces, and what the task says about itself."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from covey.core.errors import TaskError
from covey.core.spaces import ActionSpace, Box, Discrete, Space, choices, leaves, one_hot_size


@dataclass(frozen=True)
class AgentSpec:
    name: str
    observation_space: Space
    action_space: ActionSpace
    group: str | None = None
    """Agents of one group can share parameters. By default, the name without its number."""
    key: int | tuple[int | str, ...] | None = None
    """The environment's own key for the agent, where that is not text. `name` is its text."""

    @property
    def group_name(self) -> str:
        return self.group or re.sub(r"[_-]?\d+$", "", self.name)

    @cached_property
    def vector_size(self) -> int:
        """How many numbers the observation holds outside images, with choices one-hot."""
        return sum(
            (0 if leaf.image_shape else leaf.size) if isinstance(leaf, Box) else one_hot_size(leaf)
            for _, leaf in leaves(self.observation_space)
        )

    @cached_property
    def images(self) -> tuple[Box, ...]:
        parts = leaves(self.observation_space)
        return tuple(leaf for _, leaf in parts if isinstance(leaf, Box) and leaf.image_shape)


@dataclass(frozen=True)
class TeamSpec:
    agents: tuple[AgentSpec, ...]
    state_size: int = 0
    """The length of `Observation.state`. At 0, central critics get the joined observations."""
    team_reward: Literal["mean", "sum"] = "mean"
    """How the task's convention joins the agents' rewards."""
    max_steps: int | None = None
    """The longest episode, where it is known."""
    turn_based: bool = False
    """Whether a step is one agent's turn. `Observation.alive` then says whose."""

    def __post_init__(self) -> None:
        if not self.agents:
            raise TaskError("the environment has no agents")
        kinds = {agent.action_space.kind for agent in self.agents}
        if len(kinds) > 1 or not kinds <= {"discrete", "multi_discrete", "box"}:
            raise TaskError(
                "the agents' actions must be all Discrete, all MultiDiscrete or all Box, "
                f"but they are {' and '.join(sorted(kinds))}"
            )

    def with_observation_spaces(self, spaces: Iterable[Space]) -> TeamSpec:
        """The same team, with one new observation space for each agent."""
        pairs = zip(self.agents, spaces, strict=True)
        return replace(self, agents=tuple(replace(a, observation_space=s) for a, s in pairs))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(agent.name for agent in self.agents)

    @property
    def n_agents(self) -> int:
        return len(self.agents)

    @property
    def action_kind(self) -> str:
        return self.agents[0].action_space.kind

    @cached_property
    def vector_size(self) -> int:
        return max(agent.vector_size for agent in self.agents)

    @cached_property
    def image_shape(self) -> tuple[int, int, int] | None:
        """The padded shape of an agent's images, stacked along the channels."""
        shapes = [
            np.array([image.image_shape for image in agent.images])
            for agent in self.agents
            if agent.images
        ]
        if not shapes:
            return None
        height, width, _ = np.concatenate(shapes).max(axis=0).tolist()
        return height, width, max(int(own[:, 2].sum()) for own in shapes)

    def image_channels(self) -> Iterator[tuple[int, Box, slice]]:
        """Each image, with its agent's index and its place among that agent's channels."""
        for index, agent in enumerate(self.agents):
            start = 0
            for image in agent.images:
                assert image.image_shape is not None
                end = start + image.image_shape[2]
                yield index, image, slice(start, end)
                start = end

    @cached_property
    def image_dtype(self) -> str:
        dtypes = {image.dtype for agent in self.agents for image in agent.images}
        return "uint8" if dtypes == {"uint8"} else "float32"

    @cached_property
    def action_slots(self) -> np.ndarray:
        """Which entries are real and which are padding.

        Discrete: [agent, action]. MultiDiscrete: [agent, part, action], where a padded part has
        only action 0. Box: [agent, dimension].
        """
        spaces = [agent.action_space for agent in self.agents]
        rows = [[s.size] if isinstance(s, Box) else [c.n for c in choices(s)] for s in spaces]
        parts = max(map(len, rows))
        sizes = np.array([row + [1] * (parts - len(row)) for row in rows])
        slots = np.arange(sizes.max()) < sizes[..., None]
        return slots[:, 0] if isinstance(spaces[0], Box | Discrete) else slots
