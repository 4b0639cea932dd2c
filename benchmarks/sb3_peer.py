"""Stable-Baselines3's PPO or SAC on a Python task of the suite, set up as its docs advise.

    python benchmarks/sb3_peer.py TASK [--algo sac] [--seed N] [--steps N] [--out FOLDER]

It needs stable-baselines3, supersuit, mpe2, gymnasium-robotics, pygame-ce and scipy, and not Covey.
Each keeps its default settings, and runs on one thread. SuperSuit shares one network among the
agents, `VecNormalize` scales observations and rewards, and Box actions are scaled to -1..1. A step
is one of the whole team, as in Covey, and the test is greedy. The times are those of training.
"""

import argparse
from pkgutil import resolve_name

import numpy as np
import pettingzoo
import supersuit
import torch
from gymnasium.spaces import Box
from pettingzoo.utils import BaseParallelWrapper
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import VecEnvWrapper, VecNormalize
from suite import PYTHON_TASKS, SEEDS, records

FIRST_TEST_SEED = 1_000_000
LEARNERS = {"ppo": PPO, "sac": SAC}


class UnitActions(BaseParallelWrapper):
    def action_space(self, agent):
        return Box(-1, 1, self.env.action_space(agent).shape)

    def step(self, actions):
        def in_own_units(agent):
            space = self.env.action_space(agent)
            return space.low + (actions[agent] + 1) / 2 * (space.high - space.low)

        *results, infos = self.env.step({agent: in_own_units(agent) for agent in actions})
        # MaMuJoCo's agents share one info, in which SuperSuit puts each one's last observation.
        return *results, {agent: dict(info) for agent, info in infos.items()}


class Seeded(VecEnvWrapper):
    """Adds what PPO expects and SuperSuit lacks: `seed`, and the mark of a time limit."""

    def __init__(self, venv, seed):
        super().__init__(venv)
        self._seed = seed

    def seed(self, seed=None):
        self._seed = seed

    def reset(self):
        return self.venv.venv.reset(seed=self._seed)[0]

    def step_wait(self):
        observations, rewards, terminated, truncated, infos = self.venv.venv.step_wait()
        infos = [
            {**info, "TimeLimit.truncated": bool(cut and not over)}
            for info, over, cut in zip(infos, terminated, truncated, strict=True)
        ]
        return observations, rewards, np.logical_or(terminated, truncated), infos


def make(task):
    family, _, name = task.task.partition("/")
    if "/" in name:
        env = pettingzoo.make("parallel", name, **task.env_args)
    else:
        factory = name.replace(":", ".") if family == "python" else f"{name}.parallel_env"
        env = resolve_name(factory)(**task.env_args)
    env.render_mode = None  # SuperSuit reads it
    if isinstance(env.action_space(env.possible_agents[0]), Box):
        env = UnitActions(env)
    if len({env.observation_space(agent).shape for agent in env.possible_agents}) > 1:
        env = supersuit.pad_observations_v0(env)
    return env


def train(learner, task, steps, seed):
    env = make(task)
    copies = supersuit.concat_vec_envs_v1(
        supersuit.pettingzoo_env_to_vec_env_v1(env), 1, base_class="stable_baselines3"
    )
    model = learner("MlpPolicy", VecNormalize(Seeded(copies, seed)), seed=seed, device="cpu")
    return model.learn(steps * len(env.possible_agents))


def play(model, env, seed):
    """One episode's return, with the agents' rewards averaged."""
    observations, _ = env.reset(seed=seed)
    total = 0.0
    while agents := list(env.agents):
        seen = np.stack([observations[agent] for agent in agents])
        actions, _ = model.predict(model.env.normalize_obs(seen), deterministic=True)
        observations, rewards, *_ = env.step(dict(zip(agents, actions, strict=True)))
        total += np.mean(list(rewards.values()))
    return total


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=PYTHON_TASKS)
    parser.add_argument("--algo", choices=LEARNERS, default="ppo")
    parser.add_argument("--seed", type=int, default=SEEDS[0])
    parser.add_argument("--steps", type=int)
    parser.add_argument("--out", default=records.RESULTS)
    chosen = parser.parse_args()
    task = PYTHON_TASKS[chosen.task]
    steps = chosen.steps or task.steps
    torch.set_num_threads(1)
    with records.timed() as times:
        model = train(LEARNERS[chosen.algo], task, steps, chosen.seed)
    env = make(task)
    returns = np.array([play(model, env, FIRST_TEST_SEED + i) for i in range(task.episodes)])
    scored = records.mean_and_error(returns)
    row = records.Row(chosen.algo, task.name, steps, chosen.seed, *scored, **times)
    records.append(chosen.out, "sb3", row)
