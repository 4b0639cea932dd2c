"""Four homes with solar panels use their batteries to cut a day's electricity bill.

A step is an hour, an action is the charging power in watts, and a reward is minus the home's bill
in cents. The homes share a feeder and pay for its losses. Going over the feeder's limit costs them
nothing, and is reported as `over_kwh`.
"""

import numpy as np
from gymnasium.spaces import Box
from pettingzoo import ParallelEnv

HOMES, HOURS = 4, 24
CAPACITY_WH, POWER_W, EFFICIENCY = 10_000, 4_000, 0.95
FEEDER_LIMIT_W = 9_000
FEEDER_LOSS = 2e-6  # watts lost for each squared watt that flows
EXPORT_SHARE = 0.3  # of the price, paid for energy that a home sends out

# A typical day, hour by hour.
CENTS_PER_KWH = np.repeat([20, 10, 20, 28, 48, 24], [2, 3, 2, 10, 4, 3])
LOAD_W = np.repeat([400, 1200, 700, 2000, 900], [6, 3, 8, 4, 3])
SUN_W = 3000 * np.sin(np.pi * (np.arange(HOURS) - 6) / 12).clip(0)


class Batteries(ParallelEnv):
    def __init__(self):
        self.metadata = {"name": "batteries"}
        self.possible_agents = [f"home_{home}" for home in range(HOMES)]
        self.observed = Box(-np.inf, np.inf, (6,))
        self.power = Box(-POWER_W, POWER_W, (1,))
        self.generator = np.random.default_rng()

    def observation_space(self, agent):
        return self.observed

    def action_space(self, agent):
        return self.power

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.generator = np.random.default_rng(seed)
        uniform = self.generator.uniform
        self.agents = list(self.possible_agents)
        self.hour, self.feeder_w, self.over_kwh = 0, 0.0, 0.0
        self.stored_wh = np.zeros(HOMES)
        self.sun_forecast = uniform(0, 1)
        sun_w = SUN_W * self.sun_forecast * uniform(0.7, 1.3, HOURS)
        load_w = LOAD_W[:, None] * uniform(0.6, 1.4, HOMES) * uniform(0.7, 1.3, (HOURS, HOMES))
        self.demand_w = load_w - sun_w[:, None]
        self.prices = CENTS_PER_KWH * uniform(0.75, 1.25, HOURS)
        return self.observe(), {agent: {} for agent in self.agents}

    def observe(self):
        now = self.hour % HOURS
        shared = [self.hour, self.prices[now], self.sun_forecast, self.feeder_w]
        return {
            agent: np.float32([*shared, self.demand_w[now, home], self.stored_wh[home]])
            for home, agent in enumerate(self.possible_agents)
        }

    def step(self, actions):
        agents = self.agents
        asked_w = np.clip([actions[agent][0] for agent in agents], -POWER_W, POWER_W)
        room_wh = CAPACITY_WH - self.stored_wh
        charge_w = np.clip(asked_w, -self.stored_wh * EFFICIENCY, room_wh / EFFICIENCY)
        self.stored_wh += np.where(charge_w > 0, charge_w * EFFICIENCY, charge_w / EFFICIENCY)

        meter_w = self.demand_w[self.hour] + charge_w
        self.feeder_w = meter_w.sum()
        self.over_kwh += max(abs(self.feeder_w) - FEEDER_LIMIT_W, 0) / 1000
        billed_w = np.where(meter_w > 0, meter_w, EXPORT_SHARE * meter_w)
        billed_w += FEEDER_LOSS * self.feeder_w**2 / HOMES
        cents = self.prices[self.hour] * billed_w / 1000

        self.hour += 1
        day_is_over = self.hour == HOURS
        self.agents = [] if day_is_over else agents
        return (
            self.observe(),
            dict(zip(agents, -cents, strict=True)),
            dict.fromkeys(agents, day_is_over),
            dict.fromkeys(agents, False),
            {agent: {"over_kwh": self.over_kwh} for agent in agents},
        )


def rule(observation, night_w=3500, dear_cents=30):
    """Charge in the cheap hours, store spare sun, and run the home on the battery when it pays."""
    hour, price, _, _, demand_w, _ = observation
    use_battery = (demand_w < 0) | (price > dear_cents) | (hour >= 17)
    power_w = np.where((hour >= 2) & (hour < 5), night_w, np.where(use_battery, -demand_w, 0))
    return np.float32([power_w]).clip(-POWER_W, POWER_W)
