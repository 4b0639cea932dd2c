"""A turn-based PettingZoo environment: one player sees a card, and the other must name it.

    covey train mappo pettingzoo/signalling running_steps=100000

The sender picks one of three signals, and then the receiver guesses. A right guess pays 1. The
signals mean nothing at first, so the two must agree on a code.
"""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

CARDS = 3
NOTHING = CARDS


class Signalling(AECEnv):
    def __init__(self):
        self.metadata, self.render_mode = {"name": "signalling"}, None
        self.possible_agents = ["sender", "receiver"]
        self.observation_spaces = {
            agent: spaces.Discrete(CARDS + 1) for agent in self.possible_agents
        }
        self.action_spaces = {agent: spaces.Discrete(CARDS) for agent in self.possible_agents}

    def observation_space(self, agent):
        return self.observation_spaces[agent]

    def action_space(self, agent):
        return self.action_spaces[agent]

    def reset(self, seed=None, options=None):
        self.card, self.signal = np.random.default_rng(seed).integers(CARDS), NOTHING
        self.agents, self.agent_selection = list(self.possible_agents), "sender"
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return np.int64(self.card if agent == "sender" else self.signal)

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent]:
            self._was_dead_step(action)
            return
        self._cumulative_rewards[agent] = 0.0
        if agent == "sender":
            self.signal, self.agent_selection = action, "receiver"
        else:
            self.rewards = dict.fromkeys(self.agents, float(action == self.card))
            self.terminations = dict.fromkeys(self.agents, True)
        self._accumulate_rewards()


env = Signalling
