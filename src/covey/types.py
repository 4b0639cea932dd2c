"""The team's spec, and the arrays that pass between environments and learners.

Arrays carry an agent axis, padded with zeros to the widest agent. A batch of environments adds
a leading axis to each shape given here.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from covey.errors import TaskError
from covey.spaces import ActionSpace, Box, Discrete, Space, choices, leaves, one_hot_size

Array = Any  # a JAX or NumPy array; naming JAX's class here would import it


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

    def __post_init__(self) -> None:
        if not self.agents:
            raise TaskError("the environment has no agents")
        kinds = {agent.action_space.kind for agent in self.agents}
        if len(kinds) > 1 or not kinds <= {"discrete", "multi_discrete", "box"}:
            raise TaskError(
                "the agents' actions must be all Discrete, all MultiDiscrete or all Box, "
                f"but they are {' and '.join(sorted(kinds))}"
            )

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


class Observation(NamedTuple):
    """What the team sees at one moment. A field that a task does not need stays None."""

    vector: Array
    """[agent, vector_size], of any numeric type; networks convert it to float32."""
    action_mask: Array | None = None
    """Booleans in the shape of `TeamSpec.action_slots`. None allows every real action."""
    alive: Array | None = None
    """[agent] booleans: who acts now. The environment ignores the others' actions."""
    state: Array | None = None
    """[state_size], for central critics and mixers only."""
    image: Array | None = None
    """[agent, *image_shape]"""


class Outcome(NamedTuple):
    """What one joint action brought."""

    rewards: Array
    """[agent] float32, dead agents included."""
    terminated: Array
    """The team's episode reached a true end: no value lies beyond it."""
    truncated: Array
    """The episode was cut off, so learners bootstrap from its last observation."""
    info: dict[str, Array]
    """Scalars to report. An episode's value is that of its last step; `won` gives the win rate."""


class View(NamedTuple):
    """Everything that is known in one slot of the timeline, before the agents choose."""

    observation: Observation
    ended: Array
    """This is an episode's last observation. Nothing is played from it, so losses skip it."""
    terminal: Array
    """It is also a true end, with no value beyond."""
    last_actions: Array | None = None
    """Each agent's previous action; -1, or zeros for Box, where there is none."""
    last_messages: Array | None = None
    """[agent * bit]: what every agent sent in the previous step."""
    signal: Array | None = None
    fingerprint: Array | None = None
    """Epsilon and the scaled step count, as they were when the slot was played."""


class Trajectory(NamedTuple):
    """A stretch of the timeline, as [time, env, ...] arrays. `views` has one slot more."""

    views: View
    actions: Array
    messages: Array | None
    log_probs: Array
    """[time, env, agent]: of each agent's action and message together, when they were drawn."""
    rewards: Array
    """[time, env, agent] for individual rewards, or [time, env, 1] for the team's."""
    memory: Array
    """[env, agent, width]: the policy's memory before the first slot."""

    @property
    def played(self) -> Array:
        """[time, env, agent]: false for the padding between episodes."""
        return ~self.views.ended[:-1, :, None] & np.ones(self.log_probs.shape[-1], bool)

    @property
    def acted(self) -> Array:
        """[time, env, agent]: as `played`, and false for dead agents too."""
        alive = self.views.observation.alive
        return self.played if alive is None else self.played & alive[:-1]
