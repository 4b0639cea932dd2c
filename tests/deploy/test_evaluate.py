import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from outside_packages import mpe2_task
from random_policies import save_random_policy
from scipy import stats

import covey
from covey.cli.main import main
from covey.core.spaces import Box, Discrete
from covey.envs.registry import make_task
from covey.training.scores import Evaluation


class ShortOrLong(covey.Env):
    """An episode lasts 1 or 20 steps, by a coin. Each step pays the action."""

    spec = covey.TeamSpec((covey.AgentSpec("only", Box((1,)), Discrete(3)),), max_steps=20)

    def reset(self, key):
        return jnp.where(jax.random.bernoulli(key), 1, 20)

    def step(self, left, actions, key):
        return left - 1, covey.Outcome(actions.astype("f4"), left == 1, left < 0, {})

    def observe(self, left):
        return covey.Observation(jnp.ones((1, 1)))


COIN = ShortOrLong()


def test_exactly_the_episodes_asked_for_with_no_bias_to_short_ones(tmp_path):
    path = save_random_policy(tmp_path / "p.safetensors", COIN.spec)
    first, again, other = (covey.evaluate(path, COIN, 601, seed=seed) for seed in (0, 0, 1))
    assert len(first.returns) == 601
    assert (first.lengths == 20).mean() == pytest.approx(0.5, abs=0.06)
    assert first.returns.tolist() == again.returns.tolist() != other.returns.tolist()
    assert first.interval == pytest.approx(
        stats.ttest_1samp(first.returns, 0).confidence_interval()
    )


@pytest.mark.parametrize(
    ("algo", "greedy", "samples"),
    [("iac", None, True), ("iac", True, False), ("iql", None, False), ("iql", False, True)],
)
def test_actors_sample_and_q_policies_are_greedy_unless_told(algo, greedy, samples, tmp_path):
    path = save_random_policy(tmp_path / "p.safetensors", COIN.spec, algo)
    evaluation = covey.evaluate(path, COIN, 601, greedy=greedy)
    assert (len(set(evaluation.returns / evaluation.lengths)) > 1) == samples


def test_the_command_scores_on_the_original_package(tmp_path, capsys):
    mpe2_task("simple_spread_v4")
    options = {"N": 2, "max_cycles": 7}
    spec = make_task("mpe/simple_spread_v3", options).spec
    path = save_random_policy(tmp_path / "p.safetensors", spec, env_args=options)
    words = ["evaluate", str(path), "--json", "--task", "pettingzoo/mpe2.simple_spread_v4"]
    with pytest.raises(SystemExit, match="2"):
        main(words)
    assert "agent_0 was trained with 12 numbers" in capsys.readouterr().err
    main([*words, "--episodes", "37", "env_args.N=2", "env_args.max_cycles=7"])
    printed = json.loads(capsys.readouterr().out)
    assert (len(printed["returns"]), printed["mean_length"]) == (37, 7)
    assert printed["mean_return"] == pytest.approx(np.mean(printed["returns"]))
    ours = covey.evaluate(path, episodes=256)
    assert stats.ttest_ind(ours.returns, printed["returns"]).pvalue > 0.001


def test_large_returns_are_printed_in_full():
    text = str(Evaluation(np.array([-27_110.0, -27_112.0]), np.ones(2), None, "mean"))
    assert text.startswith("mean return -27,111 (95% interval -27,124 to -27,098) over 2 episodes")
