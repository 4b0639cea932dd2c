"""A run chooses how its policy acts, and says how it stands against other teams."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import meters
import numpy as np
import pytest
from meters import Meters
from scipy import stats

import covey
from covey.cli.main import main
from covey.core.spaces import Box, Discrete
from covey.storage.folder import RunFolder
from covey.training import actors

TINY = {"parallels": 8, "horizon_size": 8, "use_rnn": False, "use_last_action": False}
TINY |= {"representation_hidden_size": [8], "verbose": False, "test_episode": 32}
IN_PYTHON = TINY | {"running_steps": 200, "env_workers": 0, "eval_interval": 200}


@dataclass(frozen=True)
class Habit(covey.Env):
    """The agent sees nothing. It is paid `bonus` for changing its action, and a little by luck."""

    bonus: int
    spec = covey.TeamSpec((covey.AgentSpec("only", Box((1,), 0, 1), Discrete(3)),), max_steps=8)

    def reset(self, key):
        return jnp.int32(0), jnp.int32(0)

    def step(self, state, actions, key):
        time, last = state
        pay = self.bonus * ((actions != last) & (time > 0)) + jax.random.uniform(key)
        return (time + 1, actions[0]), covey.Outcome(pay, time == 7, jnp.bool(False), {})

    def observe(self, state):
        return covey.Observation(jnp.ones((1, 1)))


@pytest.mark.parametrize(("algo", "bonus"), [("iac", -10), ("iql", 10)])
def test_a_saved_policy_acts_the_way_that_scores_better(algo, bonus, tmp_path, monkeypatch):
    task, greedy = Habit(bonus), bonus < 0
    traced = mock.Mock(wraps=actors.uniform_actions)
    monkeypatch.setattr(actors, "uniform_actions", traced)
    result = covey.train(algo, task, out=tmp_path / "run", running_steps=3000, **TINY)
    assert traced.call_count == 1  # one compilation plays both ways and the random team
    run = result.run_dir
    assert covey.load_policy(run).greedy is result.policy.greedy is greedy
    assert covey.load_policy(run, best=True).greedy is greedy
    assert covey.load_policy(run, greedy=not greedy).greedy is not greedy
    chosen, other = (covey.evaluate(run, task, 32, greedy=way) for way in (None, not greedy))
    assert (chosen.greedy, other.greedy) == (greedy, not greedy)
    assert chosen.mean_return > other.mean_return
    # The final score is of episodes that took no part in the choice.
    assert result.mean_return == chosen.mean_return != result.metrics["eval_return"][-1]
    assert RunFolder(run).record()["evaluation"]["greedy"] is greedy
    assert covey.resume(run, env=task).policy.greedy is greedy
    exported = covey.export(run, tmp_path / "onnx") / "policy.json"
    assert json.loads(exported.read_text())["greedy"] is greedy


def test_policies_of_format_1_act_as_they_did():
    stored = Path(__file__).parents[1] / "fixtures" / "format_1"
    assert [covey.load_policy(stored / kind).greedy for kind in ("actor_critic", "replay")] == [
        False,
        True,
    ]


@pytest.fixture(scope="module")
def against_rule(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "run"
    return covey.train("iac", Meters, out=out, baseline=meters.high, **IN_PYTHON)


def test_a_run_is_paired_with_its_baseline_and_a_random_team(against_rule):
    result, stored = against_rule, RunFolder(against_rule.run_dir).record()["references"]
    for role, team in (("baseline", "meters:high"), ("random", "random")):
        theirs = result.comparisons[role].against.returns
        assert theirs.tolist() == covey.evaluate(team, Meters, len(theirs)).returns.tolist()
        truth = stats.ttest_rel(result.evaluation.returns[: len(theirs)], theirs)
        assert stored[role]["difference_interval"] == pytest.approx(truth.confidence_interval())
        assert np.isfinite(result.metrics[f"over_{role}"][[0, -1]]).all()
    assert result.metrics["step"][0] == 0 and np.isfinite(result.metrics["eval_return"][0])
    assert result.comparisons["baseline"].comparison() in str(result)
    assert "a random team, which scores" in str(result)
    report = covey.report(result.run_dir, out=False, verbose=False)
    assert [*report.references.values()] == [
        {"baseline meters:high": stored["baseline"]["mean_return"]}
    ]


def test_a_baseline_can_be_a_run_and_can_be_changed_later(against_rule, tmp_path):
    run = shutil.copytree(against_rule.run_dir, tmp_path / "run")
    again = covey.resume(run, baseline=against_rule.run_dir)
    assert again.comparisons["baseline"].verdict == "same"


def test_a_received_run_does_not_import_its_baseline(against_rule, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("their_rule.py").write_text("open('imported', 'w').close()\ndef rule(seen): return 1\n")
    config = shutil.copytree(against_rule.run_dir, "run") / Path("config.yaml")
    config.write_text(config.read_text().replace("meters:high", "their_rule:rule"))
    again = ["train", "iac", "python/meters:Meters", "--config", str(config)]
    for words in (["resume", "run"], again):
        with pytest.raises(SystemExit):
            main(words)
        assert "baseline: their_rule:rule" in capsys.readouterr().err
    assert not Path("imported").exists()
    assert covey.resume("run", trust=True).comparisons["baseline"].verdict == "better"


@pytest.mark.parametrize(
    ("baseline", "error"),
    [("meters:hihg", "high"), ("no/such/run", "no/such/run"), (lambda _: 1, "has a name")],
)
def test_a_wrong_baseline_is_refused_before_anything_is_written(baseline, error, tmp_path):
    with pytest.raises(covey.CoveyError, match=error):
        covey.train("iac", Meters, out=tmp_path / "run", baseline=baseline, **IN_PYTHON)
    assert not (tmp_path / "run").exists()


def test_a_python_task_plays_few_episodes_of_a_random_team(tmp_path):
    settings = IN_PYTHON | {"test_episode": 48, "baseline": "meters:low"}
    result = covey.train("iac", Meters, out=tmp_path, **settings)
    played = {role: len(paired.against.returns) for role, paired in result.comparisons.items()}
    assert played == {"random": 16, "baseline": 48}
    assert "on the first 16 of these episodes" in str(result)
