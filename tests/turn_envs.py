"""Turn-based PettingZoo environments. Workers import this, so it imports no JAX."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv
from pettingzoo.utils.conversions import parallel_wrapper_fn


class Auction(AECEnv):
    """Turns come in any order, every move pays everyone, and `c` may drop out midway."""

    metadata = {"name": "auction"}  # noqa: RUF012

    def __init__(self, secretive=False, render_mode=None):
        self.possible_agents, self.secretive = ["a", "b", "c"], secretive
        self.render_mode, self.actions = render_mode, spaces.Discrete(3)

    def observation_space(self, agent):
        return spaces.Dict(observation=spaces.Box(0, 99, (3,)), action_mask=spaces.MultiBinary(3))

    def action_space(self, agent):
        return self.actions

    def reset(self, seed=None, options=None):
        self.rng, self.t, self.bid = np.random.default_rng(seed), 0, 0
        self.limit, self.c_leaves = self.rng.integers(3, 12, size=2)
        self.agents = list(self.possible_agents)
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, start) for start in (0.0, 0.0, False, False)
        )
        self.infos = {agent: {} for agent in self.agents}
        self.agent_selection = str(self.rng.choice(self.agents))

    def observe(self, agent):
        its_turn = agent == self.agent_selection
        assert its_turn or not self.secretive
        seen = np.array([1 + "abc".index(agent), self.t, self.bid], np.float32)
        mask = (np.arange(3) != self.t % 3) & its_turn
        return {"observation": seen, "action_mask": mask.astype(np.int8)}

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            self._was_dead_step(action)
            return
        assert action != self.t % 3, "an illegal action"
        self._cumulative_rewards[agent] = 0.0
        self.t, self.bid = self.t + 1, action
        self.rewards = {each: action + self.rng.random() for each in self.agents}
        if self.t == self.c_leaves:
            self.terminations["c"] = True
        staying = [each for each in self.agents if not self.terminations[each]]
        if self.t == self.limit:
            flags = self.truncations if self.limit % 2 else self.terminations
            flags.update(dict.fromkeys(staying, True))
        self.agent_selection = str(self.rng.choice(staying))
        self._accumulate_rewards()
        if self.t < self.limit:
            self._deads_step_first()

    def render(self):
        return np.full((8, 8, 3), 20 * self.t, np.uint8)


env = raw_env = Auction
parallel_env = parallel_wrapper_fn(env)  # as many modules have, though it cannot work
