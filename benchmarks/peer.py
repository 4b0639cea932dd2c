"""Run JaxMARL's own baseline scripts, with their shipped settings, in a process of their own.

The benchmarks call `add_arguments` and `Peer`. This file is also the script that the peer's
Python runs, so it imports nothing from Covey.
"""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

BASELINES = {
    "ippo_ff_mpe": ("IPPO", "ippo_ff_mpe.yaml"),
    "ippo_rnn_mpe": ("IPPO", "ippo_rnn_mpe.yaml"),
    "ippo_rnn_smax": ("IPPO", "ippo_rnn_smax.yaml"),
    "mappo_rnn_mpe": ("MAPPO", "mappo_homogenous_rnn_mpe.yaml"),
    "mappo_rnn_smax": ("MAPPO", "mappo_homogenous_rnn_smax.yaml"),
    "vdn_ff": ("QLearning", "alg/vdn_ff_mpe.yaml"),
    "pqn_vdn_ff": ("QLearning", "alg/pqn_vdn_ff_mpe.yaml"),
    "iql_rnn": ("QLearning", "alg/ql_rnn_mpe.yaml"),
    "vdn_rnn": ("QLearning", "alg/ql_rnn_mpe.yaml"),
    "qmix_rnn": ("QLearning", "alg/ql_rnn_mpe.yaml"),
}
# JaxMARL logs spread's return summed over 3 agents and 26 steps; mpe2's is one agent's over 25.
SPREAD_SCALE = 25 / 78


def add_arguments(parser):
    parser.add_argument("jaxmarl", type=Path, help="a checkout of JaxMARL, for its baselines/")
    parser.add_argument("python", help="a Python that has jaxmarl[algs]==0.2.0")


@dataclass
class Peer:
    checkout: Path
    python: str

    def run(self, baseline, seeds=1, **changes):
        """Seconds for the whole process, for compiling and for training, and what it logged."""
        job = json.dumps([str(self.checkout.absolute()), baseline, seeds, changes])
        began, launched = time.perf_counter(), time.time()
        with tempfile.TemporaryDirectory() as scratch:
            command = [os.path.abspath(self.python), Path(__file__).absolute(), job]
            done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{baseline} failed:\n{done.stderr[-3000:]}")
        report = json.loads(done.stdout.splitlines()[-1])
        return report | {"whole": time.perf_counter() - began, "launch": report["ready"] - launched}


def _train(checkout, baseline, seeds, changes):
    import jax
    import wandb
    from omegaconf import OmegaConf

    folder, config_name = BASELINES[baseline]
    home = Path(checkout) / "baselines" / folder
    spec = importlib.util.spec_from_file_location(baseline, home / f"{baseline}.py")
    script = sys.modules[baseline] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(script)
    config = OmegaConf.to_container(OmegaConf.load(home / "config" / config_name))
    config = {"SEED": 0, "WANDB_MODE": "disabled"} | config | changes
    config["TOTAL_TIMESTEPS"] = float(config["TOTAL_TIMESTEPS"])
    logged = []
    wandb.log = lambda metrics, **_: logged.append(metrics)  # nothing leaves the machine
    arguments = (script.env_from_config(config)[0],) if folder == "QLearning" else ()
    train, key = script.make_train(config, *arguments), jax.random.PRNGKey(config["SEED"])
    if seeds > 1:
        train, key = jax.vmap(train), jax.random.split(key, seeds)
    began = time.perf_counter()
    compiled = jax.jit(train).lower(key).compile()
    ready, ready_at = time.perf_counter(), time.time()
    result = jax.block_until_ready(compiled(key))
    ended = time.perf_counter()
    steps = config["NUM_UPDATES"] * config["NUM_STEPS"] * config["NUM_ENVS"]
    report = {"compile": ready - began, "train": ended - ready, "steps": steps, "ready": ready_at}
    report["win_rates"] = [float(each["win_rate"]) for each in logged if "win_rate" in each]
    if folder == "QLearning" and config["TEST_DURING_TRAINING"]:
        tested = result["runner_state"][-2]
        returns = [x for name, x in tested.items() if name.startswith("returned_episode_returns")]
        report["test_return"] = float(sum(x.mean() for x in returns) / len(returns))
    print(json.dumps(report))


if __name__ == "__main__":
    _train(*json.loads(sys.argv[1]))
