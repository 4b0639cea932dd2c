"""Whole runs on users' own environments."""

import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest
from toy_envs import Relay, Walk

import covey
from covey.algorithms.registry import ALGORITHMS
from covey.cli.main import main
from covey.core.errors import TaskError
from covey.core.spaces import Box, Discrete
from covey.envs.registry import make_task
from covey.storage.folder import RunFolder

pytestmark = pytest.mark.slow

TESTS = Path(__file__).parents[1]
SMALL = {
    **{"parallels": 3, "horizon_size": 7, "running_steps": 120, "test_episode": 2, "n_epochs": 1},
    **{"n_minibatch": 1, "representation_hidden_size": 8, "eval_interval": 1000, "verbose": False},
}
REPLAY = {"replay": True, "batch_size": 5, "training_frequency": 10, "start_training": 0}


def train(algo, env, out, **settings):
    known = ALGORITHMS[algo].settings.model_fields
    own = {name: value for name, value in (SMALL | REPLAY).items() if name in known}
    return covey.get_runner(algo, env, out=out, **own | settings).run()


class StrictRelay(Relay):
    def step(self, actions):
        for agent, action in actions.items():
            space = self.action_space(agent)
            assert space.contains(action) and action - space.start != 1, "an illegal action"
        return super().step(actions)


# One of each kind of learner. Their variants meet such agents in a compiled task.
@pytest.mark.parametrize("algo", ["coma", "mappo", "qmix", "masac", "matd3"])
def test_unequal_masked_and_leaving_agents(algo, tmp_path):
    metrics = train(algo, StrictRelay, tmp_path, env_workers=0).metrics
    loss = metrics["td_loss" if algo == "qmix" else "actor_loss"]
    assert metrics["updates"][-1] >= 5 and np.isfinite(loss[-1])
    assert np.nanmin(metrics["episode_length"]) == np.nanmax(metrics["episode_length"]) == 4


SCRIPT = """
import random, sys
import covey
from toy_envs import Walk

class Lucky(Walk):
    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, {{"a": actions["a"] + random.random(), "b": self.rng.random()}}, *rest

print("started")
factory = Lucky if sys.argv[1] == "0" else lambda: Lucky()
covey.get_runner("central_v", factory, out=sys.argv[1], env_workers=sys.argv[1], **{}).run()
"""


def test_a_script_with_no_guard_repeats_in_another_process_and_in_workers(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"import sys; sys.path.append({str(TESTS)!r})" + SCRIPT.format(SMALL))
    for workers in "02":
        done = subprocess.run(
            [sys.executable, script, workers], cwd=tmp_path, capture_output=True, text=True
        )
        assert (done.returncode, done.stdout) == (0, "started\n"), done.stderr
        assert "has no state(), so central critics" in done.stderr
    first, second = ((tmp_path / run / "metrics.csv").read_text() for run in "02")
    assert first == second and first.count("\n") > 5


def test_log_info_and_its_notice(tmp_path, capsys):
    options = {"env_args": {"fault": "report", "fault_step": 2}, "env_workers": 0}
    result = train("iac", Walk, tmp_path, log_info=["success", "sucess"], **options)
    assert np.nanmean(result.metrics["info/success"]) == 0.5
    said = capsys.readouterr().err
    assert "'sucess' was not in the info" in said and "state()" not in said


def test_wins_count_although_the_trial_had_none_and_losses_go_unreported():
    class Lottery(Walk):
        def step(self, actions):
            *rest, infos = super().step(actions)
            return *rest, {"won": True} if self.seed == 7 and self.t == 2 else infos

    with make_task(Lottery, {"limit": 3}, env_workers=0).open(2) as pool:
        pool.reset([7, 8])
        won = [pool.step(np.zeros((2, 2), int))[1].info["won"] for _ in range(3)]
    np.testing.assert_array_equal(won, [[np.nan, np.nan], [1, np.nan], [np.nan, 0]])


def test_a_failure_keeps_what_was_learned_and_leaves_no_worker(tmp_path):
    class Wears(Walk):
        used = 0

        def step(self, actions):
            self.used += 1
            assert self.used < 25, "worn out"
            return super().step(actions)

    before = psutil.Process().children()
    with pytest.raises(TaskError, match=r"(?s)environment 0, episode 5, step 5.*worn out"):
        train("iac", Wears, tmp_path, env_workers=2, log_info=["success", "sucess"])
    assert set(psutil.Process().children()) <= set(before)
    assert RunFolder(tmp_path).record()["status"] == "failed"
    assert covey.load_policy(tmp_path).origin.steps >= 50 and RunFolder(tmp_path).checkpoints()


class Guess(covey.Env):
    """Name the number shown. It keeps a typed key, and uses Python numbers wherever it can."""

    spec = covey.TeamSpec(tuple(covey.AgentSpec(n, Box((3,)), Discrete(3)) for n in "ab"))

    def reset(self, key):
        return {"key": key, "score": 0, "fresh": True}

    def shown(self, state):
        return jax.random.randint(state["key"], (2,), 0, 3)

    def step(self, state, actions, key):
        right = actions == self.shown(state)
        state = {"key": key, "score": state["score"] + right.mean(), "fresh": False}
        return state, covey.Outcome([right[0], right[1]], True, 0, {"score": state["score"]})

    def observe(self, state):
        return covey.Observation(jax.nn.one_hot(self.shown(state), 3), alive=[True, True])


def test_a_compiled_environment_with_a_key_and_python_numbers_learns(tmp_path, capsys):
    settings = {"running_steps": 6000, "learning_rate": 0.02, "test_episode": 50}
    result = train("central_v", Guess, tmp_path, log_info="score", log_interval=3000, **settings)
    assert result.mean_return > 0.9  # chance is a third
    assert result.metrics["info/score"][-1] == pytest.approx(result.metrics["return"][-1])
    assert "has no state, so central critics" in capsys.readouterr().err
    assert covey.resume(tmp_path, env=Guess, running_steps=6100).steps >= 6100


def test_a_fraction_is_never_cast_to_a_whole_number():
    class Halves(Guess):
        def reset(self, key):
            return super().reset(key) | {"score": jnp.int32(0)}

    with pytest.raises(TaskError, match=r"state\['score'\] is int32"):
        make_task(Halves)


def test_the_check_command(monkeypatch, capsys):
    monkeypatch.syspath_prepend(TESTS.parent / "examples")
    main(["check", "pettingzoo/cleaners", "env_args.robots=3", "env_workers=0"])
    report = capsys.readouterr().out
    assert "robot_2" in report and "steps/s" in report and "No problems found." in report
    with pytest.raises(SystemExit) as stop:
        main(["check", "python/toy_envs:Walk", "env_args.fault=nan", "env_workers=0"])
    assert stop.value.code == 1
    assert "step 3: agent 'b': the observation holds NaN" in capsys.readouterr().out
