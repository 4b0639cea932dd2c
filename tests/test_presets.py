"""The shipped presets, on the real tasks. `benchmarks/race.py` runs them in full."""

import numpy as np
import pytest
from outside_packages import mpe2_task
from probes import optimised

import covey

pytestmark = pytest.mark.slow

SPREAD, FORAGING = "mpe/simple_spread_v3", "lbf/Foraging-6x6-2p-1f-v3"
WAREHOUSE, COMBAT = "rware/rware-tiny-2ag-easy-v2", "smax/3m"


def train(algo, task, tmp_path, **settings):
    settings = {"verbose": False, "test_episode": 8} | settings
    return covey.get_runner(algo, task, out=tmp_path / "run", **settings).run()


@pytest.mark.parametrize(
    ("algo", "task"),
    [
        ("iac_q", "mpe/simple_speaker_listener_v4"),
        ("vdn", "mpe/simple_reference_v3"),
        ("central_qv", FORAGING),
        ("central_v", WAREHOUSE),
    ],
)
def test_presets_run_on_tasks_they_were_not_tuned_on(algo, task, tmp_path):
    result = train(algo, task, tmp_path, running_steps=2000)
    assert result.metrics["updates"][-1] > 0
    assert np.isfinite(result.evaluation.returns).all()


@pytest.mark.parametrize(
    ("task", "steps", "above_random", "original", "env_args", "episodes"),
    [
        (SPREAD, 400_000, -20, "pettingzoo/mpe2.simple_spread_v4", {}, 200),
        (FORAGING, 300_000, 0.8, f"gymnasium/lbforaging:{FORAGING[4:]}", {}, 200),
        (COMBAT, 150_000, 0.7, "jaxmarl/HeuristicEnemySMAX", {"map_name": "3m"}, 256),
    ],
)
@optimised()
def test_a_trained_policy_scores_the_same_in_the_original(
    task, steps, above_random, original, env_args, episodes, tmp_path
):
    if task == SPREAD:
        mpe2_task("simple_spread_v4")
    run = train("ippo", task, tmp_path, running_steps=steps).run_dir
    here = covey.evaluate(run, episodes=1000).returns
    there = covey.evaluate(run, original, episodes, env_args=env_args).returns
    assert here.mean() > above_random
    error = np.sqrt(here.var() / len(here) + here.var() / len(there))
    assert abs(here.mean() - there.mean()) < 4 * error


@pytest.mark.parametrize(
    ("algo", "game", "settings", "least"),
    [
        ("iac", "two_stoves", {"coordination": "signal"}, 47),
        ("iac", "blind_cook", {"coordination": "message"}, 0.95),
        ("qmix", "two_step", {}, 8),
    ],
)
@optimised()
def test_the_games_presets_find_the_known_answers(algo, game, settings, least, tmp_path):
    result = train(algo, f"games/{game}", tmp_path, test_episode=128, **settings)
    assert result.mean_return >= least
