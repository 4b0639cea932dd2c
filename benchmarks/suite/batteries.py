"""`examples/batteries.py` as a compiled task.

The rule is not optimal: it ignores the sun forecast, and which of the cheap hours is cheapest.
"""

from typing import NamedTuple

import batteries as example
import jax
import jax.numpy as jnp
from batteries import CAPACITY_WH, EFFICIENCY, HOMES, HOURS, POWER_W, rule

import covey
from covey.spaces import Box

__all__ = ["Batteries", "Day", "rule"]

RULE_GRID = {"night_w": range(1500, 4001, 250), "dear_cents": range(10, 41, 2)}


class Day(NamedTuple):
    sun_forecast: jax.Array
    demand_w: jax.Array
    prices: jax.Array
    stored_wh: jax.Array
    hour: jax.Array = 0
    feeder_w: jax.Array = 0.0
    over_kwh: jax.Array = 0.0


class Batteries(covey.Env):
    spec = covey.TeamSpec(
        tuple(
            covey.AgentSpec(f"home_{home}", Box((6,)), Box((1,), -POWER_W, POWER_W))
            for home in range(HOMES)
        ),
        max_steps=HOURS,
    )

    def reset(self, key):
        draws = jax.random.uniform(key, (HOURS + 1, HOMES + 2))
        forecast, size = draws[0, -1], 0.6 + 0.8 * draws[0, :HOMES]
        hourly = draws[1:]
        sun_w = example.SUN_W * forecast * (0.7 + 0.6 * hourly[:, -1])
        load_w = example.LOAD_W[:, None] * size * (0.7 + 0.6 * hourly[:, :HOMES])
        prices = example.CENTS_PER_KWH * (0.75 + 0.5 * hourly[:, -2])
        return Day(forecast, load_w - sun_w[:, None], prices, jnp.zeros(HOMES))

    def observe(self, day):
        now = day.hour % HOURS
        shared = (day.hour, day.prices[now], day.sun_forecast, day.feeder_w)
        columns = jnp.broadcast_arrays(*shared, day.demand_w[now], day.stored_wh)
        return covey.Observation(jnp.stack(columns, axis=1))

    def step(self, day, actions, key):
        asked_w = jnp.clip(actions[:, 0], -POWER_W, POWER_W)
        room_wh = CAPACITY_WH - day.stored_wh
        charge_w = jnp.clip(asked_w, -day.stored_wh * EFFICIENCY, room_wh / EFFICIENCY)
        gained_wh = jnp.where(charge_w > 0, charge_w * EFFICIENCY, charge_w / EFFICIENCY)

        meter_w = day.demand_w[day.hour] + charge_w
        feeder_w = meter_w.sum()
        over_kwh = day.over_kwh + jnp.maximum(abs(feeder_w) - example.FEEDER_LIMIT_W, 0) / 1000
        billed_w = jnp.where(meter_w > 0, meter_w, example.EXPORT_SHARE * meter_w)
        billed_w += example.FEEDER_LOSS * feeder_w**2 / HOMES
        cents = day.prices[day.hour] * billed_w / 1000

        day = day._replace(
            hour=day.hour + 1,
            stored_wh=day.stored_wh + gained_wh,
            feeder_w=feeder_w,
            over_kwh=over_kwh,
        )
        return day, covey.Outcome(-cents, day.hour == HOURS, False, {"over_kwh": over_kwh})
