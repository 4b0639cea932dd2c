"""One seed means the same episodes for every team, and a score says how long they were played."""

import json
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from lotteries import Lottery
from PIL import Image
from random_policies import save_random_policy

import covey
from covey.cli.main import main
from covey.core.spaces import Box, Discrete
from covey.envs.registry import make_task
from covey.storage.folder import RunFolder

SPEC = covey.TeamSpec((covey.AgentSpec("only", Box((1,), 0, 1), Discrete(3)),))
TINY = {"parallels": 2, "horizon_size": 4, "verbose": False, "use_rnn": False}
RANDOM = covey.Team({"only": "random"})


@dataclass(frozen=True)
class CompiledLottery(covey.Env):
    """As `Lottery`, plus `wage` times the action. Its picture holds the return so far."""

    length: int = 0
    pay: int = 0
    wage: int = 0
    spec = SPEC

    def reset(self, key):
        return jnp.int32(self.length or jax.random.randint(key, (), 1, 41)), jnp.float32(0)

    def step(self, state, actions, key):
        left, total = state
        luck = self.pay or jax.random.randint(key, (1,), 0, 10_000)
        pay = (luck + self.wage * actions).astype("f4")
        return (left - 1, total + pay[0]), covey.Outcome(pay, left == 1, jnp.bool(False), {})

    def observe(self, state):
        return covey.Observation(jnp.ones((1, 1)))

    def render(self, state):
        return np.full((2, 2, 3), list(int(state[1]).to_bytes(3)), np.uint8)


LUCK, ENDLESS = CompiledLottery(), CompiledLottery(length=-1, pay=2)


@pytest.fixture
def policy(tmp_path):
    spec = make_task(Lottery, env_workers=0).spec
    return save_random_policy(tmp_path / "policy.safetensors", spec)


def episodes_of(*arguments, **options):
    evaluation = covey.evaluate(*arguments, **options)
    return list(zip(evaluation.returns.tolist(), evaluation.lengths.tolist(), strict=True))


@pytest.mark.parametrize(("task", "many"), [(LUCK, 300), (Lottery, 35)])
def test_every_team_meets_the_same_episodes_however_many(task, many, policy):
    expected = episodes_of(covey.Team({"only": lambda _: 0}), task, many, seed=3)
    assert len(set(expected)) == many
    assert len({length for _, length in expected}) > 15
    seated = covey.Team({"only": covey.load_policy(policy).agent("only")})
    for team, count in ((policy, many), (policy, 1), (policy, 7), (seated, 7), (RANDOM, 7)):
        assert episodes_of(team, task, count, seed=3) == expected[:count]
    assert not set(episodes_of(policy, task, 7, seed=4)) & set(expected)


def test_workers_do_not_change_the_episodes(policy):
    def played(workers):
        team = covey.load_policy(policy)
        task = "python/lotteries:Lottery"
        team.origin = type(team.origin)("iac", task, {}, "mean", 0, workers)
        return episodes_of(team, task, 20)

    assert played(0) == played(2)


def test_a_policy_with_memory_samples_alike_in_any_batch_and_on_film(tmp_path):
    policy = save_random_policy(tmp_path / "policy.safetensors", SPEC, use_rnn=True)
    task = CompiledLottery(wage=20_000)
    expected = episodes_of(policy, task, 300)
    assert episodes_of(policy, task, 200) == expected[:200]
    with Image.open(covey.watch(policy, tmp_path / "a.gif", 2, task=task)) as gif:
        gif.seek(gif.n_frames - 1)
        assert int.from_bytes(gif.convert("RGB").getpixel((0, 0))) == expected[1][0]


@pytest.mark.parametrize("task", [LUCK, Lottery])
@pytest.mark.slow
def test_training_chooses_on_fixed_episodes_and_scores_on_others(task, tmp_path):
    settings = TINY | {"running_steps": 100, "eval_interval": 30, "test_episode": 7, "seed": 5}
    result = covey.get_runner("iac", task, out=tmp_path, env_workers=0, **settings).run()
    during = result.metrics["eval_return"][~np.isnan(result.metrics["eval_return"])]
    assert len(during) == 5
    assert len(set(during)) == 1
    assert result.mean_return != during[0]
    assert result.mean_return == covey.evaluate(RANDOM, task, 7, seed=5).mean_return


@pytest.mark.parametrize(("chosen", "count"), [({}, 3), ({"eval_interval": 400}, 5)])
def test_default_evaluations_take_few_of_a_python_runs_steps(chosen, count, tmp_path):
    settings = TINY | {"running_steps": 1600, "env_args": {"length": 2}, "env_workers": 0}
    result = covey.get_runner("iac", Lottery, out=tmp_path, **settings, **chosen).run()
    assert np.isfinite(result.metrics["eval_return"]).sum() == count
    assert len(result.evaluation.returns) == 128


@pytest.mark.slow
def test_a_task_that_never_ends_trains_and_says_how_it_was_scored(tmp_path, capsys):
    settings = TINY | {"running_steps": 200, "test_episode": 2}
    result = covey.get_runner("iac", ENDLESS, out=tmp_path, **settings).run()
    assert result.metrics["mean_reward"][1:] == pytest.approx(2)
    assert result.evaluation.returns.tolist() == [2000, 2000]
    notice = "2 of 2 episodes had not ended, and were scored over 1,000 steps"
    assert notice in str(result)
    assert capsys.readouterr().err.count(notice) == 1
    stored = RunFolder(tmp_path).record()["evaluation"]
    assert (stored["cut_episodes"], stored["step_limit"]) == (2, 1000)
    assert covey.evaluate(RANDOM, ENDLESS, 1).returns.tolist() == [2000]
    covey.watch(RANDOM, tmp_path / "a.gif", task=ENDLESS)
    assert "had not ended after the 1,000 steps filmed" in capsys.readouterr().err


class Ramp(Lottery):
    """It never ends, and its nth step pays n."""

    def step(self, actions):
        self.pay = -self.left
        return super().step(actions)


def test_the_mean_reward_is_that_since_the_last_row_and_test_steps_sets_the_score(tmp_path, capsys):
    settings = TINY | {"running_steps": 30, "log_interval": 1, "test_episode": 2, "test_steps": 10}
    options = {"env_args": {"length": -1}, "env_workers": 0}
    result = covey.get_runner("iac", Ramp, out=tmp_path, **settings, **options).run()
    # The first slot is the reset, so each copy plays steps 1-3, 4-7, 8-11 and 12-15.
    assert result.metrics["mean_reward"][1:].tolist() == [2, 5.5, 9.5, 13.5]
    longer = covey.resume(tmp_path, running_steps=44)
    assert longer.metrics["mean_reward"][5:].tolist() == [2, 5.5]
    assert longer.mean_return == 55
    for words, expected in (([], 55), (["--steps", "4"], 10)):
        main(["evaluate", str(tmp_path), "--json", "--episodes", "2", *words])
        assert json.loads(capsys.readouterr().out)["mean_return"] == expected


@pytest.mark.parametrize("compiled", [True, False])
def test_long_episodes_that_end_are_played_to_their_end(compiled, policy):
    options = {"length": 1200, "pay": 1}
    task = CompiledLottery(**options) if compiled else lambda: Lottery(**options)
    for team in (policy, RANDOM):
        evaluation = covey.evaluate(team, task, 2)
        assert evaluation.returns.tolist() == [1200, 1200]
        assert "step_limit" not in evaluation.summary()
    assert covey.evaluate(RANDOM, task, 1, steps=1200).cut_episodes == 0
    assert covey.evaluate(RANDOM, task, 1, steps=1199).cut_episodes == 1


def test_the_best_policy_is_chosen_fairly_after_the_way_of_scoring_changes(tmp_path):
    settings = TINY | {"running_steps": 200, "test_episode": 2, "test_steps": 10}
    covey.get_runner("iac", ENDLESS, out=tmp_path, **settings).run()
    longer = covey.resume(tmp_path, env=ENDLESS, running_steps=240, test_steps=5)
    assert longer.metrics["eval_return"][-1] == 10 < np.nanmax(longer.metrics["eval_return"])
    # Every policy earns the same, and the latest of equals is kept.
    assert covey.load_policy(tmp_path, best=True).origin.steps == longer.steps
