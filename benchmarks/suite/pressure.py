"""Three pumps hold three joined vessels at 1 MPa while consumers draw from them.

A step is a second, and an action is a pump's speed in revolutions a minute. Flows are in cubic
metres a second, so observations lie near 1e6 and 1e-4. A pump takes a few seconds to follow its
speed, and consumers announce each change of demand. A reward is minus the vessel's error in
kilopascals, less a charge for wear on the pump.

The rule is not optimal: it ignores the neighbours and the wear, and looks only a second ahead.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import covey
from covey.spaces import Box

PUMPS, SECONDS = 3, 100
TARGET_PA, AIR_PA, RELIEF_PA = 1e6, 1e5, 1.6e6
TOP_RPM, FLOW_PER_RPM = 3000, 4e-4 / 3000
STALL_PA = 3e6  # a pump's flow falls with pressure, to nothing here
PUMP_RESPONSE = 0.3  # the share of the way to its steady flow that a pump goes in a second
PA_PER_CUBIC_METRE = 2e8
PIPE_FLOW_PER_PA = 5e-10
LEAST_DEMAND, MOST_DEMAND, DEMAND_NOISE = 0.5e-4, 3.3e-4, 0.05
WEAR_PER_RPM = 0.002

RULE_GRID = {"pressure_gain": np.arange(0, 0.061, 0.004), "flow_gain": np.arange(0, 3.1, 0.25)}


class Plant(NamedTuple):
    pressure: jax.Array
    flow: jax.Array
    rpm: jax.Array
    demand: jax.Array
    next_demand: jax.Array
    seconds_to_change: jax.Array
    second: jax.Array = 0


def _demand(draw):
    return LEAST_DEMAND + (MOST_DEMAND - LEAST_DEMAND) * draw


def _duration(draw):
    return jnp.floor(6 + 15 * draw)


def _neighbours(pressure):
    """The vessels stand in a row, so one at an end stands in for the neighbour that it lacks."""
    padded = jnp.pad(pressure, 1, mode="edge")
    return padded[:-2], padded[2:]


class Pressure(covey.Env):
    spec = covey.TeamSpec(
        tuple(
            covey.AgentSpec(f"pump_{pump}", Box((8,)), Box((1,), 0, TOP_RPM))
            for pump in range(PUMPS)
        ),
        max_steps=SECONDS,
    )

    def reset(self, key):
        error, first, second, wait = jax.random.uniform(key, (4, PUMPS))
        pressure, flow = TARGET_PA * (0.95 + 0.1 * error), _demand(first)
        return Plant(pressure, flow, flow / FLOW_PER_RPM, flow, _demand(second), _duration(wait))

    def observe(self, plant):
        own = (plant.pressure, plant.flow, plant.rpm)
        consumer = (plant.demand, plant.next_demand, plant.seconds_to_change)
        return covey.Observation(jnp.stack([*own, *consumer, *_neighbours(plant.pressure)], 1))

    def step(self, plant, actions, key):
        noise, later, wait = jax.random.uniform(key, (3, PUMPS))
        rpm = jnp.clip(actions[:, 0], 0, TOP_RPM)
        steady = rpm * FLOW_PER_RPM * (STALL_PA - plant.pressure) / (STALL_PA - TARGET_PA)
        flow = plant.flow + PUMP_RESPONSE * (steady - plant.flow)
        drawn = plant.demand * jnp.sqrt(plant.pressure / TARGET_PA)
        drawn *= 1 + DEMAND_NOISE * (2 * noise - 1)
        piped = PIPE_FLOW_PER_PA * (sum(_neighbours(plant.pressure)) - 2 * plant.pressure)
        pressure = plant.pressure + PA_PER_CUBIC_METRE * (flow + piped - drawn)
        pressure = jnp.clip(pressure, AIR_PA, RELIEF_PA)
        cost = abs(pressure - TARGET_PA) / 1000 + WEAR_PER_RPM * abs(rpm - plant.rpm)

        changes = plant.seconds_to_change <= 1
        plant = Plant(
            pressure,
            flow,
            rpm,
            jnp.where(changes, plant.next_demand, plant.demand),
            jnp.where(changes, _demand(later), plant.next_demand),
            jnp.where(changes, _duration(wait), plant.seconds_to_change - 1),
            plant.second + 1,
        )
        return plant, covey.Outcome(-cost, False, plant.second == SECONDS, {})


def rule(observation, pressure_gain=0.044, flow_gain=1.25):
    """Pump what is about to be drawn, and correct for the errors in pressure and in flow."""
    pressure, flow, _, demand, next_demand, seconds_to_change, _, _ = observation
    wanted = np.where(seconds_to_change <= 1, next_demand, demand)
    rpm = (wanted + flow_gain * (wanted - flow)) / FLOW_PER_RPM
    rpm += pressure_gain * (TARGET_PA - pressure)
    return np.float32([rpm]).clip(0, TOP_RPM)
