import json
import math
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from small_runs import COMMON, assert_same_run, stop_at

import covey
from covey.algorithms.limits import Multipliers, charged
from covey.algorithms.resolve import resolve
from covey.core.trajectories import TimeStep, Trajectory
from covey.maths.shards import Shards
from covey.training.limits import rank
from covey.training.scores import Evaluation

sys.path.append(str(Path(__file__).parents[2] / "examples"))
FURNACES, NAN = "python/furnaces:Furnaces", math.nan


def rollout(ended, rewards):
    ended, rewards = np.array(ended, bool)[:, None], np.float32(rewards)[:, None, None]
    return Trajectory(TimeStep(None, ended, ended), None, None, rewards, rewards, None)


@jax.jit
def after(multipliers, played, reported, limit):
    multipliers, played = multipliers.with_costs(played, reported, Shards())
    finished = played.timesteps.ended[1:]
    return multipliers.adjusted(reported[1:] - limit, finished, 0.005, Shards()), played


def two_episodes(limit, unit=1.0, zero=0.0, money=1.0):
    """They report 2, 5, 6, and then nothing, 4."""
    played = rollout([0, 0, 0, 1, 0, 0, 1], money * np.array([3, 3, 3, 0, 3, 3]))
    reported = zero + unit * np.float32([NAN, 2, 5, 6, NAN, NAN, 4])[:, None, None]
    return after(Multipliers.first(1), played, reported, zero + unit * limit)


def test_an_episodes_costs_add_up_to_its_last_value_less_one_constant():
    multipliers, played = two_episodes(limit=4.5)
    assert played.costs.ravel().tolist() == [-1, 3, 1, 0, 0, 1]  # the first reports' mean is 3
    # Excesses of 1.5 and -0.5 are an error of 0.5, and the margin adds 0.2.
    # Rewards come to 15, and costs to 6.
    expected = 0.03 * math.exp(40 * 0.005 * 0.7 + 2 * 0.7) * 15 / 6
    assert multipliers.values == pytest.approx([expected], rel=1e-5)
    net = charged(multipliers, played)
    assert net.rewards.ravel()[:2] == pytest.approx([3 + expected, 3 - 3 * expected], rel=1e-5)
    assert charged(multipliers, net, times=-1).rewards == pytest.approx(played.rewards)


def test_a_multiplier_rests_just_within_the_limit_and_falls_further_in():
    at, within = two_episodes(limit=5.2)[0], two_episodes(limit=7)[0]
    assert at.values == pytest.approx([0.03 * 15 / 6])
    assert within.values < at.values


def test_charges_do_not_depend_on_units():
    plain = charged(*two_episodes(4.5)).rewards
    other = charged(*two_episodes(4.5, unit=1e-3, zero=0.25, money=1e4)).rewards
    assert other / 1e4 == pytest.approx(np.asarray(plain), rel=1e-3)


def scored(mean_return, limits, **info):
    info = {key: np.array(values, float) for key, values in info.items()}
    return Evaluation(np.full(4, mean_return), np.ones(4), None, "sum", info=info, limits=limits)


def test_results_give_each_limits_value_interval_and_share_over():
    evaluation = scored(1.0, {"heat": 2}, heat=[1, 2, 6, NAN])
    half = 4.302653 * math.sqrt(7 / 3)  # Student's t, and a variance of 7
    assert evaluation.summary()["limits"]["heat"] == {
        **{"limit": 2, "mean": 3, "share_over": pytest.approx(1 / 3), "kept": False},
        "interval": pytest.approx((3 - half, 3 + half)),
    }
    assert "limit of 2 is broken, but only by what could be chance; 33%" in str(evaluation)
    assert scored(1.0, {"heat": 0.1}, heat=np.float32([0.1] * 4)).limit_scores["heat"].kept


def test_the_best_policy_keeps_its_limits_or_comes_nearest():
    cases = [(9, 5, 5), (9, 8, 0), (1, 3, 0), (2, 0, 0), (3, 1, 1)]
    ranks = [rank(scored(r, {"a": 1, "b": 1}, a=[a] * 4, b=[b] * 4)) for r, a, b in cases]
    assert ranks == sorted(set(ranks))


def test_limits_merge_key_by_key_and_must_be_numbers():
    job = {"algo": "iac", "task": FURNACES}
    settings = resolve(job, {"limits": {"a": 1, "b": 2}}, {"limits.b": 3}).settings
    assert settings.limits == {"a": 1, "b": 3}
    for bad in ({"limits.a": "low"}, {"limits": 3}, {"limits.a": math.inf}):
        with pytest.raises(covey.SettingsError, match="limits"):
            resolve(job, bad)
    with pytest.raises(covey.SettingsError, match=r"'smok'; did you mean 'smoke'"):
        covey.train("iac", FURNACES, limits={"smok": 1})


def test_a_run_resumes_exactly_and_says_that_no_policy_kept_its_limit(tmp_path, capsys):
    settings = COMMON | {"limits": {"smoke": -1}, "buffer_size": 480, "batch_size": 6}
    whole = covey.train("vdn", FURNACES, out=tmp_path / "whole", **settings)
    assert "no policy kept its limits" in capsys.readouterr().err
    record = json.loads((whole.run_dir / "run.json").read_text())
    assert not record["best_keeps_limits"]
    assert record["evaluation"]["limits"]["smoke"]["share_over"] == 1
    assert whole.metrics["multiplier/smoke"][-1] > whole.metrics["multiplier/smoke"][1]
    assert "limit of -1 is BROKEN" in str(covey.evaluate(whole.run_dir, episodes=5))

    covey.train("vdn", FURNACES, out=tmp_path / "parts", callbacks=stop_at(1200), **settings)
    covey.resume(tmp_path / "parts")
    assert_same_run(whole.run_dir, tmp_path / "parts")


@pytest.mark.slow
def test_the_exact_constrained_optimum_is_found(tmp_path):
    settings = {"running_steps": 150_000, "test_episode": 256, "verbose": False, "devices": 2}
    result = covey.train("iac", FURNACES, limits={"smoke": 11.2}, out=tmp_path, **settings)
    assert result.mean_return == pytest.approx(23.2, rel=0.05)
    assert result.evaluation.limit_scores["smoke"].mean == pytest.approx(11.2, rel=0.05)
    # At the optimum, one more unit of smoke buys one more of output.
    assert np.median(result.metrics["multiplier/smoke"][30:]) == pytest.approx(1, rel=0.3)
