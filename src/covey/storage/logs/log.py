"""Episodes as flat arrays on Covey's timeline, and the columns that hold them in a table."""

from dataclasses import dataclass
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from covey.config.team_names import LOG_SUFFIXES, is_log
from covey.core.errors import SettingsError, missing_extra
from covey.core.spaces import PlainSpace, Space, flat_size, leaves, one_hot_size
from covey.core.spec import TeamSpec
from covey.core.trajectories import Observation

KEYS = ("episode", "step", "agent")
INFO = "info/"
CELLS_PER_BATCH = 2**21


class Log(NamedTuple):
    """One long sequence of slots, in which each episode's last observation has a slot of its own.

    Every array's first axis is the slot. An episode of T steps takes T + 1 of them.
    """

    observation: Observation
    """`alive` is None if every agent always acts, and `action_mask` if no action is ever barred."""
    ended: np.ndarray
    """This is an episode's last observation. Its actions and rewards are zeros."""
    terminal: np.ndarray
    """It is also a true end, with no value beyond."""
    actions: np.ndarray
    """[slot, agent, ...] as `Env.step` takes them, with zeros for agents that do not act."""
    rewards: np.ndarray
    """[slot, agent] float32: what this slot's actions earned."""
    info: dict[str, np.ndarray]
    """[slot] float32: what this slot's step reported, or NaN."""

    @property
    def acted(self) -> np.ndarray:
        """[slot, agent]: who chose an action."""
        alive = self.observation.alive
        return ~self.ended[:, None] & (np.ones_like(self.rewards, bool) if alive is None else alive)

    def simplified(self, spec: TeamSpec) -> Self:
        """Without an `alive` or a mask that says nothing."""
        _, mask, alive, *_ = self.observation
        if alive is not None and (alive.all(1) | self.ended).all():
            alive = None
        if mask is not None and (mask >= spec.action_slots).all():
            mask = None
        return self._replace(observation=self.observation._replace(alive=alive, action_mask=mask))


def log_path(name: str | PathLike[str]) -> Path:
    """Refuses, before any work is done, a log that could not be read or written."""
    if not is_log(name):
        raise SettingsError(f"{name}: the name of a log must end in {' or '.join(LOG_SUFFIXES)}")
    if find_spec("pyarrow") is None:
        raise missing_extra("a log", "logs")
    return Path(name).expanduser()


def _parts(name: str, space: Space) -> dict[str, PlainSpace]:
    return {".".join([name, *map(str, path)]): leaf for path, leaf in leaves(space)}


def observation_parts(space: Space) -> dict[str, PlainSpace]:
    """Each plain space in an observation, by the name of its columns."""
    parts = _parts("observation", space)
    if list(parts) == ["observation.observation"]:  # PettingZoo's, beside an action mask
        return {"observation": parts["observation.observation"]}
    return parts


def action_parts(space: Space) -> dict[str, PlainSpace]:
    """The same for an action."""
    return _parts("action", space)


@dataclass(frozen=True)
class Columns:
    """What a table needs to hold a team's episodes."""

    widths: dict[str, int]
    """How many numbers each kind of column holds for the widest agent."""
    kinds: dict[int, list[int]]
    """The agents that have the same spaces, under the first of them."""

    @classmethod
    def of(cls, spec: TeamSpec) -> Self:
        alike: dict[tuple, list[int]] = {}
        for index, agent in enumerate(spec.agents):
            alike.setdefault((agent.observation_space, agent.action_space), []).append(index)
        widths: dict[str, int] = {}
        for observed, actions in alike:
            parts = observation_parts(observed) | action_parts(actions)
            own = {name: flat_size(leaf) for name, leaf in parts.items()}
            own["action_mask"] = one_hot_size(actions)
            widths |= {name: max(size, widths.get(name, 0)) for name, size in own.items()}
        widths["state"] = spec.state_size
        return cls(widths, {agents[0]: agents for agents in alike.values()})

    @property
    def rows_per_batch(self) -> int:
        return max(CELLS_PER_BATCH // (sum(self.widths.values()) + 8), 1)
