"""A script in XuanCe's style, with its own environment. Only the import line is Covey's.

python xuance_style.py            # trains, and saves a model
python xuance_style.py --test 1   # loads the newest model, and scores it
"""

import argparse
from pathlib import Path

import numpy as np
from gymnasium import spaces

from covey import (
    REGISTRY_MULTI_AGENT_ENV,
    IPPO_Agents,
    RawMultiAgentEnv,
    load_yaml,
    make_envs,
    recursive_dict_update,
)


class Generators(RawMultiAgentEnv):
    """Each generator picks an output level. Together they must meet a changing demand."""

    def __init__(self, config):
        super().__init__()
        self.agents = [f"generator_{index}" for index in range(config.generators)]
        self.num_agents, self.max_episode_steps = len(self.agents), config.max_episode_steps
        self.state_space = spaces.Box(0, 1, (1,))
        self.observation_space = dict.fromkeys(self.agents, self.state_space)
        self.action_space = dict.fromkeys(self.agents, spaces.Discrete(3))
        self.rng = np.random.default_rng(config.env_seed)

    def _next_demand(self):
        self.demand = self.rng.integers(2 * self.num_agents + 1)
        return dict.fromkeys(self.agents, self.state())

    def state(self):
        return np.array([self.demand / (2 * self.num_agents)], np.float32)

    def reset(self):
        self.hour = 0
        return self._next_demand(), {}

    def step(self, action_dict):
        self.hour += 1
        rewards = dict.fromkeys(self.agents, -abs(sum(action_dict.values()) - self.demand))
        terminated = dict.fromkeys(self.agents, False)
        return self._next_demand(), rewards, terminated, self.hour >= self.max_episode_steps, {}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--test", type=int, default=0)
    values = load_yaml(file_dir=Path(__file__).with_suffix(".yaml"))
    configs = argparse.Namespace(**recursive_dict_update(values, vars(parser.parse_args())))

    REGISTRY_MULTI_AGENT_ENV[configs.env_name] = Generators
    agents = IPPO_Agents(config=configs, envs=make_envs(configs))
    if configs.test:
        agents.load_model(path=agents.model_dir_load)
    else:
        agents.train(configs.running_steps // configs.parallels)
        agents.save_model("final_train_model.pth")
    print(f"Mean score: {np.mean(agents.test(configs.test_episode)):.2f}")
    agents.finish()
