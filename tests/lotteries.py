"""Tasks whose returns and lengths are the environment's luck alone. They import no JAX."""

import random

import numpy as np
from gymnasium import spaces


class Lottery:
    """Each step pays a random amount, or `pay`. An episode lasts `length` steps, or 1 to 40."""

    possible_agents = ("only",)

    def __init__(self, length=None, pay=None):
        self.length, self.pay = length, pay

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.rng = ["only"], np.random.default_rng(seed)
        self.left = self.length or self.rng.integers(1, 41)
        return {"only": np.ones(1, "f4")}, {}

    def step(self, actions):
        self.left -= 1
        self.agents = self.agents * bool(self.left)
        pay = self.pay or self.rng.integers(100) + 100 * random.randrange(100)
        flags = {"only": not self.left}, {"only": False}
        return {"only": np.ones(1, "f4")}, {"only": float(pay)}, *flags, {}
