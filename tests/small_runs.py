"""Runs small enough for tests. Tests share these shapes, so that each compiles once."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import covey
from covey.storage.files import load_arrays
from covey.storage.folder import RunFolder

COMMON = {
    **{"running_steps": 2400, "parallels": 6, "horizon_size": 4, "learning_rate": 0.003},
    **{"log_interval": 200, "eval_interval": 600, "test_episode": 5, "verbose": False},
    **{"representation_hidden_size": [8], "devices": 1, "use_linear_lr_decay": True},
}
KINDS = {
    "actor_critic": {
        **{"algo": "mappo", "task": "mpe/simple_spread_v3", "env_args": {"N": 2, "max_cycles": 7}},
        **{"use_rnn": True, "recurrent_hidden_size": 5, "use_obsnorm": True},
        **{"actor_hidden_size": [7], "critic_hidden_size": [9], "n_epochs": 2, "n_minibatch": 1},
    },
    "replay": {
        **{"algo": "qmix", "task": "games/dec_tiger", "use_rnn": False, "q_hidden_size": [7]},
        **{"replay": True, "buffer_size": 240, "batch_size": 10, "training_frequency": 8},
        **{"start_training": 50, "sync_frequency": 7, "fingerprint": True, "td_lambda": 0.0},
        **{"hidden_dim_mixing_net": 3, "hidden_dim_hyper_net": 5},
    },
}


def train(kind, out, **changes):
    settings = COMMON | KINDS[kind] | changes
    return covey.get_runner(env=settings.pop("task"), out=out, **settings).run()


def stop_at(step):
    return lambda progress: progress.step >= step and progress.stop()


def failing_at(step, error):
    def callback(progress):
        if progress.step >= step:
            raise error

    return callback


def last_state(run):
    return load_arrays(RunFolder(run).checkpoints()[0], "checkpoint")[0]


def assert_same_run(first, second):
    """The same bytes in the metrics and policies, and the same bits in the whole state."""
    for name in ("metrics.csv", "policy.safetensors", "best_policy.safetensors"):
        assert (Path(first) / name).read_bytes() == (Path(second) / name).read_bytes(), name
    ours, theirs = last_state(first), last_state(second)
    assert ours.keys() == theirs.keys()
    for name in ours.keys() - {"rows"}:  # the rows hold clock readings too
        assert np.asarray(ours[name]).tobytes() == np.asarray(theirs[name]).tobytes(), name


def command(*words, **options):
    line = [sys.executable, "-m", "covey", *map(str, words)]
    return subprocess.Popen(line, stderr=subprocess.PIPE, text=True, **options)


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
