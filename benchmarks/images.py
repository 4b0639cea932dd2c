"""Training on 84x84x3 frames from a cheap Python environment, beside Stable-Baselines3.

    python benchmarks/images.py [loops] [--sb3 PYTHON]

loops   equal work in one update, two minibatches, two epochs and replay (target: about the same)
--sb3   `ippo` beside PPO's CnnPolicy, in a Python that has stable-baselines3 (target: 2x)

Both sides take the rollouts, epochs and minibatches of RL Zoo's Atari settings. Speeds leave out
start-up, compiling and evaluation. This file is also the script that the other Python runs.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time

import gymnasium
import numpy as np

FRAME, ACTIONS, EPISODE = (84, 84, 3), 4, 200
ENVS, HORIZON, EPOCHS, MINIBATCHES = 8, 128, 4, 4
ROLLOUT = ENVS * HORIZON
HIDDEN = 64
SECONDS = 6.0
# Each row's settings, and how often it trains on a frame in each of two networks. A replayed step
# is two frames in one network, so one for each step played is the same work as one epoch.
REPLAY = {"batch_size": ROLLOUT // 2, "training_frequency": ROLLOUT // 2, "start_training": 0}
LOOPS = {
    "1 minibatch": ("ippo", {"n_epochs": 1, "n_minibatch": 1}, 1),
    "2 minibatches": ("ippo", {"n_epochs": 1, "n_minibatch": 2}, 1),
    "2 epochs": ("ippo", {"n_epochs": 2, "n_minibatch": 1}, 2),
    "replay": ("iql", REPLAY | {"buffer_size": 4 * ROLLOUT}, 1),
}


class Slides(gymnasium.Env):
    """Name the slide that is shown. The slides are ready-made, so a step costs almost nothing."""

    observation_space = gymnasium.spaces.Box(0, 255, FRAME, np.uint8)
    action_space = gymnasium.spaces.Discrete(ACTIONS)
    slides = np.random.default_rng(0).integers(256, size=(ACTIONS, *FRAME), dtype=np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.coming = self.np_random.integers(ACTIONS, size=EPISODE + 1).tolist()
        return self.slides[self.coming[-1]], {}

    def step(self, action):
        reward = float(action == self.coming.pop())
        return self.slides[self.coming[-1]], reward, len(self.coming) == 1, False, {}


def team_of_one():
    from pettingzoo import ParallelEnv

    class Viewer(ParallelEnv):
        def __init__(self):
            self.metadata, self.possible_agents, self.env = {}, ["viewer"], Slides()

        def observation_space(self, agent):
            return self.env.observation_space

        def action_space(self, agent):
            return self.env.action_space

        def reset(self, seed=None, options=None):
            self.agents = ["viewer"]
            return tuple({"viewer": each} for each in self.env.reset(seed=seed))

        def step(self, actions):
            results = self.env.step(actions["viewer"])
            self.agents = [] if results[2] else self.agents
            return tuple({"viewer": each} for each in results)

    return Viewer()


def steps_a_second(train):
    """`train()` plays and learns from one rollout, and gives the steps so far."""
    first, began = train(), time.perf_counter()
    while time.perf_counter() - began < SECONDS:
        last = train()
    return (last - first) / (time.perf_counter() - began)


def in_covey(algo, **settings):
    import covey

    settings |= {"parallels": ENVS, "horizon_size": HORIZON, "running_steps": 10**8}
    settings |= {"use_rnn": False, "representation_hidden_size": [HIDDEN], "verbose": False}
    for part in ("q",) if algo == "iql" else ("actor", "critic"):
        settings[f"{part}_hidden_size"] = [HIDDEN]
    with (
        tempfile.TemporaryDirectory() as folder,
        covey.get_runner(algo, team_of_one, log_dir=folder, **settings).job.start() as run,
    ):

        def train():
            run.trainer.advance(10**8, 1)
            return run.trainer.steps

        return steps_a_second(train)


def coveys_convolutions():
    """The arguments of each `torch.nn.Conv2d`, its padding, and the shape of the dense layer."""
    from covey.networks.layers import ImageEncoder

    encoder, side, layers = ImageEncoder.create(np.random.default_rng(0), FRAME), FRAME[0], []
    for kernel, (stride, _) in zip(encoder.kernels, encoder.strides, strict=True):
        window, _, inputs, outputs = kernel.shape
        steps = -(-side // stride)
        layers.append([inputs, outputs, window, stride, (steps - 1) * stride + window - side])
        side = steps
    return layers, encoder.output.weight.shape


def _in_sb3(layers, dense):
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
    from torch import nn

    class SameShapes(BaseFeaturesExtractor):
        def __init__(self, space):
            super().__init__(space, dense[1])
            self.layers = nn.Sequential()
            for *shape, margin in layers:
                if margin % 2:  # Conv2d's own padding is quicker, but only ever even
                    self.layers.append(nn.ZeroPad2d((0, 1, 0, 1)))
                self.layers.extend([nn.Conv2d(*shape, padding=margin // 2), nn.ReLU()])
            self.layers.extend([nn.Flatten(), nn.Linear(*dense), nn.ReLU()])

        def forward(self, frames):
            return self.layers(frames)

    def speed(**policy):
        sizes = {"n_steps": HORIZON, "n_epochs": EPOCHS, "batch_size": ROLLOUT // MINIBATCHES}
        # In one process, which its docs advise for cheap environments.
        envs = make_vec_env(Slides, ENVS)
        model = PPO("CnnPolicy", envs, policy_kwargs=policy, device="cpu", **sizes)
        return steps_a_second(lambda: model.learn(1, reset_num_timesteps=False).num_timesteps)

    equal = speed(
        features_extractor_class=SameShapes,
        share_features_extractor=False,
        net_arch=[HIDDEN, HIDDEN],
        activation_fn=nn.ReLU,
    )
    print(json.dumps([equal, speed()]))


def beside_sb3(python):
    command = [os.path.abspath(python), __file__, "--as-sb3", json.dumps(coveys_convolutions())]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    theirs = json.loads(done.stdout.splitlines()[-1])
    ours = in_covey("ippo", n_epochs=EPOCHS, n_minibatch=MINIBATCHES)
    print(f"ippo, {EPOCHS} epochs of {MINIBATCHES} minibatches: {ours:,.0f} steps/s")
    labels = ("the same networks (equal work)", "its stock NatureCNN (unequal work)")
    for label, figure in zip(labels, theirs, strict=True):
        print(f"  SB3 with {label}: {figure:,.0f} steps/s (Covey is {ours / figure:.2f}x)")


def loops():
    costs = []
    for label, (algo, settings, passes) in LOOPS.items():
        speed = in_covey(algo, **settings)
        costs.append(1e6 / speed / passes)
        cost = f"{costs[-1]:.0f} us a step and pass ({costs[-1] / costs[0]:.2f}x the first)"
        print(f"{algo}, {label}: {speed:,.0f} steps/s, {cost}", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", nargs="?", choices=["loops"], help="the default, without --sb3")
    parser.add_argument("--sb3", metavar="PYTHON")
    asked = parser.parse_args()
    if asked.sb3:
        beside_sb3(asked.sb3)
    if asked.part or not asked.sb3:
        loops()


if __name__ == "__main__":
    if sys.argv[1:2] == ["--as-sb3"]:
        _in_sb3(*json.loads(sys.argv[2]))
    else:
        main()
