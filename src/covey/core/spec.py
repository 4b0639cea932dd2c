"""The team's spec: its agents, their spaces, and what the task says about itself."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from covey.core.errors import TaskError
from covey.core.spaces import (
    Box,
    Discrete,
    PlainSpace,
    Space,
    boxes,
    choices,
    flat_size,
    leaves,
    one_hot_size,
)


@dataclass(frozen=True)
class AgentSpec:
    name: str
    observation_space: Space
    action_space: Space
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
        return tuple(box for box in boxes(self.observation_space) if box.image_shape)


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
        for agent in self.agents:
            if not list(leaves(agent.action_space)):
                raise TaskError(f"agent {agent.name!r} has an action space with no parts")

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

    @cached_property
    def action_kind(self) -> Literal["discrete", "multi_discrete", "box", "mixed"]:
        """What the team's actions hold, however Dicts and Tuples arrange it."""
        if all(isinstance(agent.action_space, Discrete) for agent in self.agents):
            return "discrete"
        return "multi_discrete" if not self.has_boxes else "mixed" if self.n_choices else "box"

    @cached_property
    def n_choices(self) -> int:
        """The most discrete choices in one agent's action."""
        return max(len(choices(agent.action_space)) for agent in self.agents)

    @cached_property
    def has_boxes(self) -> bool:
        return any(boxes(agent.action_space) for agent in self.agents)

    @property
    def action_dtype(self) -> str:
        return "float32" if self.has_boxes else "int32"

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

    @property
    def row_shapes(self) -> tuple:
        """What decides the size of an agent's padded observation and action."""
        actions = self.action_slots.shape[1:], self.box_slots.shape[1:]
        return self.vector_size, self.image_shape, self.image_dtype, *actions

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

        Discrete: [agent, action]. MultiDiscrete and mixed: [agent, choice, action], where a padded
        choice has only action 0. Box: [agent, dimension].
        """
        if self.action_kind == "box":
            return self.box_slots
        rows = [[choice.n for choice in choices(agent.action_space)] for agent in self.agents]
        sizes = np.array([row + [1] * (self.n_choices - len(row)) for row in rows])
        slots = np.arange(sizes.max()) < sizes[..., None]
        return slots[:, 0] if self.action_kind == "discrete" else slots

    @cached_property
    def box_slots(self) -> np.ndarray:
        """[agent, dimension]: the same for the numbers of the Boxes in each agent's action."""
        sizes = np.array([sum(box.size for box in boxes(a.action_space)) for a in self.agents])
        return np.arange(sizes.max()) < sizes[:, None]

    @cached_property
    def action_parts(self) -> tuple[tuple[tuple[PlainSpace, slice], ...], ...]:
        """For each agent, the plain spaces in its action, each with its place in the agent's row.

        A row holds `n_choices` choices, and then the numbers of the Boxes.
        """

        def placed(space: Space) -> Iterator[tuple[PlainSpace, slice]]:
            used = [0, self.n_choices]
            for _, leaf in leaves(space):
                start = used[is_box := isinstance(leaf, Box)]
                used[is_box] += flat_size(leaf)
                yield leaf, slice(start, used[is_box])

        return tuple(tuple(placed(agent.action_space)) for agent in self.agents)

    def action_boxes(self) -> Iterator[tuple[int, Box, slice]]:
        """Each Box among those, with its agent's index."""
        for index, parts in enumerate(self.action_parts):
            yield from ((index, leaf, place) for leaf, place in parts if isinstance(leaf, Box))
