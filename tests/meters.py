"""A small Python task whose every number can be worked out by hand, and rules for it."""

import numpy as np
from gymnasium import spaces


class Meters:
    """Each agent sees the hour and a price, and is paid the price times its action of 1 to 3.

    `b` leaves after two steps, and cannot play 3 in the first. `a` is cut off after four.
    """

    possible_agents = ("a", "b")

    def observation_space(self, agent):
        return spaces.Box(0, 100, (2,))

    def action_space(self, agent):
        return spaces.Discrete(3, start=1)

    def reset(self, seed=None, options=None):
        self.agents, self.hour, self.used = ["a", "b"], 0, 0
        self.price = int(np.random.default_rng(seed).integers(1, 100))
        return self._seen(self.agents), {"b": {"action_mask": np.int8([1, 1, 0])}}

    def _seen(self, agents):
        return {agent: np.float32([self.hour, self.price]) for agent in agents}

    def state(self):
        return np.float32([self.used])

    def step(self, actions):
        self.hour, self.used = self.hour + 1, self.used + sum(actions.values())
        rewards = {agent: float(self.price * action) for agent, action in actions.items()}
        terminated = {agent: agent == "b" and self.hour == 2 for agent in actions}
        truncated = dict.fromkeys(actions, self.hour == 4)
        self.agents = [a for a in actions if not (terminated[a] or truncated[a])]
        info = {"a": {"used": self.used, "label": "text", "table": np.ones(3)}}
        if self.hour == 3 and self.price > 50:
            info["a"]["dear"] = np.float32(self.price)
        return self._seen(actions), rewards, terminated, truncated, info


def low(observation):
    return 1


def high(observation, action_mask):
    return 1 + np.flatnonzero(action_mask)[-1]


class Counting:
    """Plays 2 at an episode's first step, and then 1."""

    def reset(self):
        self.calls = 0

    def act(self, observation):
        self.calls += 1
        return 2 if self.calls == 1 else 1
