"""Training speed beside JaxMARL's baselines, one after the other in one run.

    python benchmarks/training.py JAXMARL_CHECKOUT JAXMARL_PYTHON [equal | spread]

`equal` gives both the same networks, environments, rollouts and updates, in float32.
`spread` times the whole `covey train iac` command against JaxMARL's `vdn_rnn`.
"""

import argparse
import tempfile
from pathlib import Path

from commands import header, row, train
from peer import SPREAD_SCALE, Peer, add_arguments

import covey

SPREAD, ORIGINAL = "mpe/simple_spread_v3", "pettingzoo/mpe2.simple_spread_v4"
PLAIN = {"optimizer": "adam", "use_obsnorm": False, "use_layer_norm": False}
PPO = PLAIN | {"parallels": 16, "horizon_size": 128, "n_epochs": 4, "n_minibatch": 4}
PPO |= {"use_value_clip": True, "use_value_norm": False}
Q = PLAIN | {"parallels": 8, "horizon_size": 26, "use_rnn": True, "recurrent_hidden_size": 64}
Q |= {"representation_hidden_size": [64], "q_hidden_size": [], "td_lambda": 0, "replay": True}
# JaxMARL updates once for each episode of its 8 environments, which here are 25 steps long.
Q |= {"batch_size": 32, "buffer_size": 130_000, "training_frequency": 200, "start_training": 0}
Q |= {"sync_frequency": 200}
PEER_Q = {"TOTAL_TIMESTEPS": 2e5, "LEARNING_STARTS": 0, "TEST_DURING_TRAINING": False}


def layers(width):
    names = ("representation_hidden_size", "actor_hidden_size", "critic_hidden_size")
    return {name: [width] for name in names}


GRU_PPO = PPO | layers(128) | {"use_rnn": True, "recurrent_hidden_size": 128}
EQUAL_WORK = [
    (
        "ippo",
        SPREAD,
        PPO | layers(64) | {"activation": "tanh"},
        "ippo_ff_mpe",
        {"TOTAL_TIMESTEPS": 5e5},
    ),
    ("mappo", SPREAD, GRU_PPO, "mappo_rnn_mpe", {"TOTAL_TIMESTEPS": 4e4}),
    ("iql", SPREAD, Q, "iql_rnn", PEER_Q),
    (
        "qmix",
        SPREAD,
        Q | {"hidden_dim_mixing_net": 32, "hidden_dim_hyper_net": 128},
        "qmix_rnn",
        PEER_Q,
    ),
]


def equal(peer, scratch):
    header("Covey", "JaxMARL", "Covey steps/s", "JaxMARL steps/s", "Ratio")
    for algo, task, settings, baseline, changes in EQUAL_WORK:
        theirs = peer.run(baseline, **changes)
        steps = int(2.5 * theirs["steps"])
        # The only evaluation comes after the last clock reading, as the peer makes none.
        ours = train(
            scratch / baseline, algo, task, running_steps=steps, eval_interval=steps, **settings
        )
        speeds = ours.steps_per_second, theirs["steps"] / theirs["train"]
        name = f"`{algo}`{', GRU' if settings.get('use_rnn') else ''}"
        row(name, f"`{baseline}`", *(f"{s:,.0f}" for s in speeds), f"{speeds[0] / speeds[1]:.2f}x")


def spread(peer, scratch):
    theirs = peer.run("vdn_rnn", TOTAL_TIMESTEPS=2e6)
    runs = [train(scratch / f"seed{seed}", "iac", SPREAD, seed=seed) for seed in range(5)]
    header("Run", "Return", "Whole process", "Share of JaxMARL's time", "Peak memory")
    score = f"{theirs['test_return'] * SPREAD_SCALE:.2f}"
    compiled = theirs["compile"] + theirs["train"]
    row("JaxMARL `vdn_rnn`", score, f"{theirs['whole']:.1f} s ({compiled:.1f} s in JAX)", "", "")
    for seed, ours in enumerate(runs):
        score = covey.evaluate(ours.run, ORIGINAL, episodes=1000).mean_return
        share, memory = ours.seconds / theirs["whole"], f"{ours.peak_gb:.2f} GB"
        row(f"`iac`, seed {seed}", f"{score:.2f}", f"{ours.seconds:.1f} s", f"{share:.2f}", memory)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("part", nargs="?", choices=["equal", "spread"])
    arguments = parser.parse_args()
    for part in (equal, spread):
        if arguments.part in (None, part.__name__):
            with tempfile.TemporaryDirectory() as folder:
                part(Peer(arguments.jaxmarl, arguments.python), Path(folder))
