"""Small Python environments for the adapters' tests. Workers import this, so it imports no JAX."""

import ctypes
import os
import random
import signal
import sys
import time

import numpy as np
from gymnasium import spaces

from covey.envs.adapters.xuance import RawMultiAgentEnv


class Walk:
    """A PettingZoo-style pair. Each sees its last action, the step and a seeded number."""

    possible_agents = ("a", "b")

    def __init__(self, limit=5, fault=None, fault_step=3, fault_seed=None):
        self.limit, self.fault, self.fault_step = limit, fault, fault_step
        self.fault_seed = fault_seed

    def observation_space(self, agent):
        return spaces.Box(0, 1000, (3,))

    def action_space(self, agent):
        return spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        self.seed, self.rng = seed, np.random.default_rng(seed)
        self.agents, self.t = list(self.possible_agents), 0
        return {agent: self.see(0) for agent in self.agents}, {}

    def see(self, action):
        return np.array([action, self.t, self.rng.random()], np.float32)

    def step(self, actions):
        self.t += 1
        observations = {agent: self.see(actions[agent]) for agent in self.agents}
        rewards, infos = {"b": 2.0, "a": 1.0}, {"a": {}, "b": {}}
        if self.t == self.fault_step and self.fault_seed in (None, self.seed):
            self.misbehave(observations, rewards, infos)
        over = self.t >= self.limit
        flags = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, over)
        self.agents = [] if over else self.agents
        return observations, rewards, *flags, infos

    def misbehave(self, observations, rewards, infos):
        match self.fault:
            case "raise":
                raise RuntimeError("the belt snapped")
            case "sys_exit":
                sys.exit(3)
            case "exit":
                os._exit(7)
            case "segfault":
                os.kill(os.getpid(), signal.SIGSEGV)
            case "sleep":
                time.sleep(600)
            case "spin":
                while True:
                    time.sleep(0.01)
            case "stuck_in_c":
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
                ctypes.PyDLL(None).sleep(600)  # holds the GIL
            case "nan":
                observations["b"][1] = np.nan
            case "nan_reward":
                rewards["b"] = np.nan
            case "shape":
                observations["b"] = np.zeros(1, np.float32)
            case "missing":
                del observations["b"]
            case "no_action":
                infos["b"]["action_mask"] = np.zeros(4, np.int8)
            case "stranger":
                rewards["c"] = 1.0
            case "outside":
                observations["b"][0] = -5
            case "report":
                infos["a"] |= {"success": True, "battle_won": True}
                infos["b"]["success"] = False


class Relay:
    """`early` leaves on step 2, `late` joins on step 3, and time runs out on step 4."""

    possible_agents = ("early", "steady", "late")

    def observation_space(self, agent):
        size = 2 + self.possible_agents.index(agent)
        mask = spaces.MultiBinary(self.action_space(agent).n.item())
        return spaces.Dict(observation=spaces.Box(0, 99, (size,)), action_mask=mask)

    def action_space(self, agent):
        return spaces.Discrete(5) if agent == "steady" else spaces.Discrete(3, start=1)

    def see(self, agents):
        seen = {}
        for agent in random.sample(agents, len(agents)):
            index = self.possible_agents.index(agent)
            mask = np.arange(self.action_space(agent).n) != 1
            seen[agent] = {"action_mask": mask, "observation": [10 * index + self.t] * (2 + index)}
        return seen

    def reset(self, seed=None, options=None):
        self.agents, self.t = ["steady", "early"], 0
        return self.see(self.agents), {}

    def step(self, actions):
        assert sorted(actions) == sorted(self.agents)
        self.t += 1
        named = self.agents + ["late"] * (self.t == 3)
        terminated = {agent: agent == "early" and self.t == 2 for agent in named}
        truncated = dict.fromkeys(named, self.t == 4)
        self.agents = [agent for agent in named if not (terminated[agent] or truncated[agent])]
        return self.see(named), actions, terminated, truncated, {}

    def state(self):
        return np.array([self.t, -self.t])


class Cameras:
    """A Gymnasium-style pair with images, several choices at once and one reward for the team."""

    observation_space = spaces.Tuple([spaces.Box(0, 255, (3, 8, 9), np.uint8)] * 2)
    action_space = spaces.Tuple([spaces.MultiDiscrete([3, 2])] * 2)
    picture = np.arange(216, dtype=np.uint8).reshape(3, 8, 9)

    def reset(self, seed=None):
        return (self.picture, self.picture + 1), {"action_mask": [[1, 0, 1, 0, 1], [1] * 5]}

    def step(self, actions):
        assert self.action_space.contains(actions)
        return (self.picture, self.picture), 6.0, True, False, {"first": actions[0][0]}

    def render(self):
        return self.picture.transpose(1, 2, 0)


class Depot(RawMultiAgentEnv):
    """XuanCe's style: no seed in reset, global generators, and a robot that breaks on step 1."""

    def __init__(self, config):
        super().__init__()
        self.agents, self.env_seed = ["robot", "crane"], config.env_seed
        self.observation_space = dict.fromkeys(self.agents, spaces.Box(-np.inf, np.inf, (3,)))
        self.action_space = dict.fromkeys(self.agents, spaces.Discrete(4))
        self.max_episode_steps = config.limit

    def see(self):
        return {
            a: np.array([self.env_seed, random.random(), np.random.randn()]) for a in self.agents
        }

    def reset(self):
        self.t = 0
        return self.see(), {}

    def step(self, action_dict):
        self.t += 1
        terminated = {"robot": True, "crane": False}
        return self.see(), action_dict, terminated, self.t >= self.max_episode_steps, {}

    def state(self):
        return np.full(5, self.t)

    def agent_mask(self):
        return {"robot": self.t == 0, "crane": True}

    def avail_actions(self):
        return {"robot": [self.t == 0] * 4, "crane": np.array([1, 1, 0, 1])}
