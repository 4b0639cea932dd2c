"""Play an exported team in mpe2, each agent in its own process with only onnxruntime and NumPy.

    covey train iac mpe/simple_spread_v3 --out spread
    covey export spread --out exported
    python examples/deploy_onnx.py exported

`OnnxAgent` runs any exported agent, so it can be copied as it is.
"""

import argparse
import functools
import hashlib
import importlib
import json
import multiprocessing
import operator
import pkgutil
import re
from pathlib import Path

import numpy as np
import onnxruntime


def digest(text):
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "big")


class OnnxAgent:
    def __init__(self, folder, name):
        self.name, self.team = str(name), json.loads(Path(folder, "policy.json").read_text())
        if self.team["format_version"] != 1:
            raise ValueError(f"{folder} has a format that this script does not know")
        about = self.team["agents"][self.name]
        self.ports, self.output_names = about["inputs"], list(about["outputs"])
        self.space = about["action_space"]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # small networks are quickest on one core
        model = Path(folder, about["file"])
        self.session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def reset(self, seed):
        """Start an episode. Give teammates the same seed."""
        self.seed, self.step = seed, 0
        self.random = np.random.default_rng(digest(f"private:{seed}:{self.name}"))
        self.inputs = {
            name: np.full(port["shape"], port.get("initial", 0), port["dtype"])
            for name, port in self.ports.items()
        }

    def _run(self, observation, noise, action_mask=None):
        if "action_mask" in self.inputs:
            self.inputs["action_mask"][:] = True if action_mask is None else action_mask
        for name, port in self.ports.items():
            if port["role"] == "observation":
                self.inputs[name][...] = functools.reduce(
                    operator.getitem, port["path"], observation
                )
        if noise in self.ports:
            uniform = self.ports[noise]["distribution"] == "uniform"
            draw = self.random.random if uniform else self.random.standard_normal
            draw(dtype=np.float32, out=self.inputs[noise])
        self.outputs = dict(
            zip(self.output_names, self.session.run(None, self.inputs), strict=True)
        )
        if not self.outputs.get("valid", True):
            raise ValueError(
                f"{self.name} cannot act: an input is NaN, infinite or outside its space, or no "
                "action is legal"
            )

    def send(self, observation):
        """This step's message, where the team has messages. It leaves the memory alone."""
        self._run(observation, "message_noise")
        return self.outputs["message"]

    def act(self, observation, action_mask=None, messages=None, step=None):
        """`messages` is what each living agent sent, by name. `step` is the team's step."""
        step = self.step if step is None else step
        if signal := self.team["signal"]:
            self.inputs["signal"][...] = digest(f"signal:{self.seed}:{step}") % signal["size"]
        if message := self.team["message"]:
            heard = {str(sender): bits for sender, bits in messages.items()}
            for row, sender in enumerate(message["senders"]):
                self.inputs["messages"][row] = heard.get(sender, 0)
        self._run(observation, "noise", action_mask)
        for name, port in self.ports.items():
            if port["role"] == "memory":
                self.inputs[name] = self.outputs[port["next"]]
        self.step = step + 1
        return self._action(self.space)

    def _action(self, space):
        if "parts" in space:  # a Tuple, or a Dict if it has keys
            parts = tuple(map(self._action, space["parts"]))
            return dict(zip(space["keys"], parts, strict=True)) if space["keys"] else parts
        action = self.outputs[space.get("output", "action")].astype(space.get("dtype", "int64"))
        if action.dtype == np.float64:  # bounds may be so close that no float32 lies between them
            low, high = np.array([space["low"], space["high"]], float)
            action.flat = np.fmin(np.fmax(action.ravel(), low), high)
        return action[()]


def serve(folder, name, pipe):
    """An agent's process. It sees its own observations and the messages, and nothing else."""
    agent = OnnxAgent(folder, name)
    for method, arguments in iter(pipe.recv, None):
        pipe.send(getattr(agent, method)(*arguments))


def original_env(task, options):
    """The mpe2 environment for a task's name, in whichever version is installed."""
    import mpe2

    stem = re.split("[./]", task)[-1].rpartition("_v")[0]
    for module in pkgutil.iter_modules(mpe2.__path__):
        if re.fullmatch(rf"{re.escape(stem)}_v\d+", module.name):
            return importlib.import_module(f"mpe2.{module.name}").parallel_env(**options)
    raise SystemExit(f"this team was trained on {task}, which is not in mpe2")


def play(folder, episodes):
    """The team's return in each episode."""
    team = json.loads(Path(folder, "policy.json").read_text())
    origin, context, pipes = team["origin"], multiprocessing.get_context("spawn"), {}
    env = original_env(origin["task"], origin["env_args"])
    join = np.sum if origin["team_reward"] == "sum" else np.mean
    for name in team["agents"]:
        pipes[name], far_end = context.Pipe()
        context.Process(target=serve, args=(folder, name, far_end), daemon=True).start()
        far_end.close()

    def ask(method, arguments):
        for name, own in arguments.items():
            pipes[name].send((method, own))
        try:
            return {name: pipes[name].recv() for name in arguments}
        except EOFError:
            raise SystemExit("an agent has stopped, for the reason above") from None

    returns = np.zeros(episodes)
    for episode in range(episodes):
        seen, _ = env.reset(seed=episode)
        ask("reset", dict.fromkeys(pipes, (episode,)))
        while env.agents:
            said = ask("send", {n: (seen[n],) for n in env.agents}) if team["message"] else None
            actions = ask("act", {name: (seen[name], None, said) for name in env.agents})
            seen, rewards, *_ = env.step(actions)
            returns[episode] += join(list(rewards.values()))
    for pipe in pipes.values():
        pipe.send(None)
    return returns


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="what `covey export` wrote")
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--json", action="store_true", help="print each episode's return")
    asked = parser.parse_args()
    scores = play(asked.folder, asked.episodes)
    if asked.json:
        print(json.dumps({"mean_return": scores.mean(), "returns": scores.tolist()}))
    else:
        print(f"mean return {scores.mean():.4g} over {len(scores)} episodes")
