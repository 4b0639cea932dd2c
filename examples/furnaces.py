"""Two furnaces make as much as they can in four shifts, and report the `smoke` that they have made.

Each shift a furnace is off, low or high. With `limits.smoke=11.2` the best return is 23.2: both
burn low, but for two shifts in five in which the better furnace burns high.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import covey
from covey.spaces import Box, Discrete

SHIFTS = 4
OUTPUT = np.float32([[0, 3, 5], [0, 2, 3]])  # [furnace, action]
SMOKE = np.float32([0, 1, 3])


class Day(NamedTuple):
    shift: jax.Array
    smoke: jax.Array


@dataclass(frozen=True)
class Furnaces(covey.Env):
    spec = covey.TeamSpec(
        tuple(covey.AgentSpec(name, Box((1,)), Discrete(3)) for name in ("new", "old")),
        team_reward="sum",
        max_steps=SHIFTS,
    )

    def reset(self, key):
        return Day(jnp.int32(0), jnp.float32(0))

    def observe(self, day):
        return covey.Observation(jnp.full((2, 1), day.shift))

    def step(self, day, actions, key):
        day = Day(day.shift + 1, day.smoke + jnp.asarray(SMOKE)[actions].sum())
        output = jnp.asarray(OUTPUT)[np.arange(2), actions]
        return day, covey.Outcome(output, day.shift == SHIFTS, False, {"smoke": day.smoke})
