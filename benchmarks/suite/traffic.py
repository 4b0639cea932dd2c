"""Four signals along a main road, each with a side street, keep queues short for 15 minutes.

A step is ten seconds, and an action gives green to the main road (0) or the side street (1). A
change of signal loses most of a step. Cars on the main road reach the next signal two steps after
they leave one. A reward is minus the seconds that cars waited at the agent's own signal.

The rule is not optimal: it sees platoons only one step ahead, and makes no green wave.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import covey
from covey.spaces import Box, Discrete

SIGNALS, STEPS, STEP_SECONDS = 4, 90, 10
MAIN, SIDE = 0, 1
GREEN_FOR = np.array([[MAIN], [MAIN], [SIDE]])  # the lanes: eastbound, westbound, side street
CARS_PER_GREEN, CARS_AFTER_CHANGE = 5, 2
MAIN_ARRIVALS, SIDE_ARRIVALS = (1.0, 2.4), (0.4, 1.4)  # the range of an episode's cars a step
MOST_ARRIVALS = 6

RULE_GRID = {"gap": range(7), "lead": range(-4, 9)}


class Road(NamedTuple):
    rates: jax.Array
    """Cars a step that enter eastbound, westbound, and at each side street."""
    green: jax.Array
    queues: jax.Array
    """[lane, signal], as are the next two."""
    near: jax.Array
    far: jax.Array
    step: jax.Array = 0


class Traffic(covey.Env):
    spec = covey.TeamSpec(
        tuple(covey.AgentSpec(f"signal_{i}", Box((10,)), Discrete(2)) for i in range(SIGNALS)),
        max_steps=STEPS,
    )

    def reset(self, key):
        low, high = np.transpose([MAIN_ARRIVALS] * 2 + [SIDE_ARRIVALS] * SIGNALS)
        rates = jax.random.uniform(key, low.shape, minval=low, maxval=high)
        empty = jnp.zeros((3, SIGNALS), int)
        return Road(rates, jnp.full(SIGNALS, MAIN, int), empty, empty, empty)

    def observe(self, road):
        return covey.Observation(jnp.vstack([road.green, road.queues, road.near, road.far]).T)

    def step(self, road, green, key):
        capacity = jnp.where(green == road.green, CARS_PER_GREEN, CARS_AFTER_CHANGE)
        present = road.queues + road.near
        passed = jnp.minimum(present, capacity * (green == GREEN_FOR))
        chances = road.rates / MOST_ARRIVALS
        new = jax.random.bernoulli(key, chances, (MOST_ARRIVALS, len(chances))).sum(0)
        far = [jnp.append(new[0], passed[0, :-1]), jnp.append(passed[1, 1:], new[1]), new[2:]]
        road = Road(road.rates, green, present - passed, road.far, jnp.stack(far), road.step + 1)
        waited = STEP_SECONDS * road.queues.sum(0).astype(jnp.float32)
        return road, covey.Outcome(-waited, False, road.step == STEPS, {})


def rule(observation, gap=2, lead=0):
    """Change once the green road has nearly emptied, and at least as many cars wait at the red."""
    green = observation[0]
    east, west, side = observation[1:4] + observation[4:7]
    moving = np.where(green == MAIN, east + west, side)
    held = np.where(green == MAIN, side, east + west)
    lanes = np.where(green == MAIN, 2, 1)
    change = (moving <= gap * lanes) & (held >= moving + lead)
    return np.where(change, 1 - green, green).astype(int)[()]
