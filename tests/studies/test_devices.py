"""One run over four CPU devices, which needs a process of its own."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

PROGRAM = """
import json, sys
import covey, jax, numpy as np

algo, settings, found = sys.argv[1], json.loads(sys.argv[2]), {}
for devices in (1, 4):
    runner = covey.get_runner(algo, "mpe/simple_spread_v3", devices=devices, **settings)
    with runner.job.start() as run:
        before = run.evaluation().mean_return
        run.trainer.advance(settings["running_steps"])
        leaves = jax.tree.leaves(run.trainer.state.common.train)
        copies = [[np.asarray(s.data).tobytes() for s in x.addressable_shards] for x in leaves]
        found[devices] = {
            "copies": sorted({len(each) for each in copies}),
            "in_step": all(len(set(each)) == 1 for each in copies),
            "returns": [before, run.evaluation().mean_return],
        }
print(json.dumps(found))
"""
COMMON = {
    "env_args": {"N": 1},
    "parallels": 16,
    "horizon_size": 5,
    "gamma": 0.85,
    "learning_rate": 0.004,
    "representation_hidden_size": [32],
}
SETTINGS = {
    # Rounding soon changes a sampled action, so the runs can be compared only once they level off.
    "iac": {"running_steps": 160_000, "gae_lambda": 0.9, "n_epochs": 1, "n_minibatch": 1},
    "iql": {
        "running_steps": 40_000,
        "replay": True,
        "batch_size": 64,
        "training_frequency": 40,
        "sync_frequency": 20,
        "buffer_size": 20_000,
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("algo", SETTINGS)
def test_four_devices_learn_as_well_as_one_and_stay_in_step(algo, tmp_path):
    command = [sys.executable, "-c", PROGRAM, algo, json.dumps(COMMON | SETTINGS[algo])]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "XLA_FLAGS": ""}  # as users compile
    one, four = json.loads(subprocess.check_output(command, cwd=tmp_path, env=environment)).values()
    print(one, four)
    assert (one["copies"], four["copies"]) == ([1], [4])
    assert four["in_step"]
    gains = [np.diff(each["returns"])[0] for each in (one, four)]
    assert gains[0] > 0.5 * abs(one["returns"][0])
    assert gains[1] == pytest.approx(gains[0], rel=0.1)
