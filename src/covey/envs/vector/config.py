"""All that a process needs to run copies of one Python environment."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from covey.core.encoding import action_shape
from covey.core.spec import TeamSpec
from covey.envs.adapters.factory import EnvFactory
from covey.envs.vector.info import REPORT_BYTES

STILL_LISTED, NOT_FLAGGED = range(2)
UNCLEAR_ENDS = (
    "step() marks every agent terminated or truncated, but leaves them in `agents`, so "
    "PettingZoo's own loop would go on; Covey ends the episode there",
    "step() empties `agents`, but marks nobody terminated or truncated, so a time limit cannot be "
    "told from a true end; Covey takes it for a true end",
)
"""Ends of episodes at which the flags and the agent list disagree."""


@dataclass(frozen=True)
class VectorConfig:
    name: str
    factory: EnvFactory
    spec: TeamSpec
    timeout: float
    log_info: tuple[str, ...]
    info_keys: tuple[str, ...]
    """Those, and `won` wherever it might appear."""
    has_masks: bool
    has_alive: bool
    seeds_globals: bool
    """Whether each copy gets its own `random` and `numpy.random` global state."""
    rebuilds: bool
    """Whether only a new copy is sure to repeat a seed's episodes."""
    reports_all_info: bool = False
    """Whether a step's `info` also holds whatever other numbers the environment reported."""

    def buffer_dtype(self) -> np.dtype:
        """One copy's record: its actions going in, and its results and progress coming out."""
        spec, agents = self.spec, (self.spec.n_agents,)
        slots = spec.action_slots.shape
        fields: list[Any] = [
            ("busy_since", "f8"),
            ("episode", "i8"),
            ("step", "i8"),
            ("actions", spec.action_dtype, action_shape(spec)),
            ("vector", "f4", (*agents, spec.vector_size)),
            ("rewards", "f4", agents),
            ("info", "f4", (len(self.info_keys),)),
            ("terminated", "?"),
            ("truncated", "?"),
            ("unclear_ends", "?", (len(UNCLEAR_ENDS),)),
        ]
        if self.reports_all_info:
            fields.append(("report", f"S{REPORT_BYTES}"))
        if self.has_masks:
            fields.append(("action_mask", "?", slots))
        if self.has_alive:
            fields.append(("alive", "?", agents))
        if spec.state_size:
            fields.append(("state", "f4", (spec.state_size,)))
        if spec.image_shape:
            fields.append(("image", spec.image_dtype, (*agents, *spec.image_shape)))
        return np.dtype(fields, align=True)

    def place(self, index: int, row: Any) -> str:
        """Where environment `index` stands, for error messages."""
        moment = f"step {row['step']}" if row["step"] else "reset (step 0)"
        return f"{self.name}, environment {index}, episode {row['episode']}, {moment}"
