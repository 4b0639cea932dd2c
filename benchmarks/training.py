"""Training speed beside JaxMARL's baselines, one after the other in one run.

    python benchmarks/training.py JAXMARL_CHECKOUT JAXMARL_PYTHON [equal | launch]

`equal` gives both the same networks, environments, rollouts and updates, in float32. The
ceiling is the ratio if Covey did nothing but its matrix products, at the machine's peak.
`launch` times a new process up to the end of its first update.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

from commands import header, row, train
from matrix import matrix_peak, operations_a_step
from peer import Peer, add_arguments

from covey.algorithms.resolve import resolve
from covey.envs.registry import make_task

SPREAD = "mpe/simple_spread_v3"
PLAIN = {"optimizer": "adam", "use_obsnorm": False, "use_layer_norm": False}
PPO = PLAIN | {"parallels": 16, "horizon_size": 128, "n_epochs": 4, "n_minibatch": 4}
PPO |= {"use_value_clip": True, "use_value_norm": False}
Q = PLAIN | {"parallels": 8, "horizon_size": 26, "use_rnn": True, "recurrent_hidden_size": 64}
Q |= {"representation_hidden_size": [64], "q_hidden_size": [], "td_lambda": 0, "replay": True}
# JaxMARL updates once for every 26 steps of its 8 environments.
Q |= {"batch_size": 32, "buffer_size": 130_000, "training_frequency": 208, "start_training": 0}
Q |= {"sync_frequency": 200}
PEER_Q = {"TOTAL_TIMESTEPS": 1e5, "LEARNING_STARTS": 0, "TEST_DURING_TRAINING": False}


def layers(width):
    names = ("representation_hidden_size", "actor_hidden_size", "critic_hidden_size")
    return {name: [width] for name in names}


FEED_FORWARD_PPO = PPO | layers(64) | {"activation": "tanh"}
GRU_PPO = PPO | layers(128) | {"use_rnn": True, "recurrent_hidden_size": 128, "activation": "relu"}
MIXER = {"hidden_dim_mixing_net": 32, "hidden_dim_hyper_net": 128}
EQUAL_WORK = [
    ("ippo", SPREAD, FEED_FORWARD_PPO, "ippo_ff_mpe", {"TOTAL_TIMESTEPS": 3e5}),
    ("mappo", SPREAD, GRU_PPO, "mappo_rnn_mpe", {"TOTAL_TIMESTEPS": 2.5e4}),
    (
        "mappo",
        "smax/2s3z",
        GRU_PPO | {"parallels": 128},
        "mappo_rnn_smax",
        {"TOTAL_TIMESTEPS": 3.3e4},
    ),
    ("iql", SPREAD, Q, "iql_rnn", PEER_Q),
    ("qmix", SPREAD, Q | MIXER, "qmix_rnn", PEER_Q),
]


def equal(peer, scratch):
    peak = matrix_peak()
    print(f"The matrix peak is {peak / 1e9:.0f} GFLOP/s.")
    header("Covey", "Task", "JaxMARL", "Covey steps/s", "JaxMARL steps/s", "Ratio", "Ceiling")
    for algo, task, settings, baseline, changes in EQUAL_WORK:
        theirs = peer.run(baseline, **changes)
        steps = int(2 * theirs["steps"])
        # The only evaluation comes after the last clock reading, as the peer makes none.
        ours = train(
            scratch / baseline, algo, task, running_steps=steps, eval_interval=steps, **settings
        )
        speeds = ours.steps_per_second, theirs["steps"] / theirs["train"]
        name = f"`{algo}`{', GRU' if settings.get('use_rnn') else ''}"
        resolved = resolve({"algo": algo, "task": task}, settings).settings
        at_peak = peak / operations_a_step(resolved, make_task(task).spec)
        ratios = (f"{speed / speeds[1]:.2f}x" for speed in (speeds[0], at_peak))
        figures = *(f"{speed:,.0f}" for speed in speeds), *ratios
        row(name, task.partition("/")[2], f"`{baseline}`", *figures)


def launch(peer, scratch):
    """Of `ippo_ff_mpe`'s work. The peer's first update is in its compiled program, as ours is."""
    rollout = PPO["parallels"] * PPO["horizon_size"]
    theirs = peer.run("ippo_ff_mpe", TOTAL_TIMESTEPS=rollout)
    theirs = theirs["launch"] + theirs["train"]
    settings = FEED_FORWARD_PPO | {"running_steps": 2 * rollout, "log_interval": 1}
    header("Launch to first update", "Seconds", "Sooner than JaxMARL")
    row("JaxMARL", f"{theirs:.1f}", "")
    for through, when in itertools.product(("command", "Python"), ("cold", "repeat")):
        way = {"cache": scratch / through, "in_python": through == "Python"}
        ours = train(scratch / f"{through}-{when}", "ippo", SPREAD, **way, **settings).first_row
        row(f"Covey, {through}, {when}", f"{ours:.1f}", f"{theirs / ours:.1f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("part", nargs="?", choices=["equal", "launch"])
    arguments = parser.parse_args()
    for part in (equal, launch):
        if arguments.part in (None, part.__name__):
            with tempfile.TemporaryDirectory() as folder:
                part(Peer(arguments.jaxmarl, arguments.python), Path(folder))
