"""A team is a run, random or a script, wherever one is named."""

import json
import math
from functools import partial

import jax.numpy as jnp
import meters
import numpy as np
import pytest
from meters import Meters
from random_policies import CONTINUOUS, SEVERAL, save_random_policy
from scipy import stats

import covey
from covey.cli.main import main
from covey.core.spaces import Box, Discrete
from covey.envs.registry import make_task
from covey.policies.statefulness import may_remember
from covey.training.actors import uniform_actions

TASK = "python/meters:Meters"


@pytest.fixture(scope="module")
def prices():
    """The low rule makes six moves of 1, shared by two agents."""
    return covey.evaluate("meters:low", Meters, 40).returns / 3


def test_the_command_pairs_two_rules_and_reports_every_number_in_info(prices, capsys):
    words = [
        "evaluate",
        "meters:high",
        "--task",
        TASK,
        "--against",
        "meters:low",
        "--episodes",
        "40",
    ]
    main([*words, "--json"])
    printed = json.loads(capsys.readouterr().out)
    assert printed["returns"] == (8.5 * prices).tolist()
    assert printed["difference"] == pytest.approx(5.5 * prices.mean())
    truth = stats.ttest_rel(8.5 * prices, 3 * prices).confidence_interval()
    assert printed["difference_interval"] == pytest.approx(truth)
    assert printed["info"].keys() == {"used", "dear"}
    assert printed["info"]["used"] == {"mean": 17, "interval": [17, 17]}
    assert printed["info"]["dear"]["mean"] == pytest.approx(prices[prices > 50].mean())
    main(words)
    text = capsys.readouterr().out
    assert "Better than meters:low" in text
    assert "meters:low has 6, and the difference is 11" in text


def test_each_verdict(prices):
    def dear_only(observation):
        return 2 if observation[1] > 50 else 1

    def cheap_only(observation):
        return 1 if observation[1] > 80 else 2

    def verdict(team, against):
        return covey.evaluate(team, Meters, 40, against=against).verdict

    assert verdict(meters.low, meters.high) == "worse"
    assert verdict(meters.low, "meters:low") == "same"
    assert verdict(dear_only, cheap_only) == "unclear"


def test_scripts_that_remember_see_whole_episodes_in_turn(prices):
    assert covey.evaluate("meters:Counting", Meters, 40).returns.tolist() == (4 * prices).tolist()
    hours = []
    covey.evaluate({"a": lambda seen: hours.append(seen[0]) or 1, "b": "random"}, Meters, 3)
    assert hours == [0, 1, 2, 3] * 3


GAINS, TOTALS, RNG = np.ones(2), {"calls": 0}, np.random.default_rng(0)


def counts(observation):
    TOTALS["calls"] += 1


def rebinds(observation):
    global GAINS
    GAINS = observation


def test_what_counts_as_remembering():
    count = 0

    def closure(observation):
        nonlocal count
        count += 1

    def local_writes(observation, gain=2.0):
        action = np.zeros(2)
        action[0] += math.tanh(gain * observation[0])
        return np.clip(action, -1, 1)

    for pure in (meters.high, local_writes, partial(local_writes, gain=3), lambda x: GAINS @ x):
        assert not may_remember(pure)
    for stateful in (
        *(counts, rebinds, closure, meters.Counting(), meters.Counting().act),
        lambda x: counts(x),
        lambda x: RNG.random(),
        lambda x: np.add(GAINS, x, out=GAINS),
        lambda x, seen=[]: seen.append(x),
    ):
        assert may_remember(stateful)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["random"], "name a task"),
        (["meters:hihg", "--task", TASK], "did you mean 'high'"),
        (["meters.py:high", "--task", TASK], "not a module's name"),
        (["meters:np", "--task", TASK], "is not a team"),
        (["random", "--task", TASK, "--best"], "are for runs"),
    ],
)
def test_a_wrong_team_is_named(words, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["evaluate", *words])
    assert message in capsys.readouterr().err


def test_a_scripts_wrong_action_is_refused():
    with pytest.raises(covey.TaskError, match="a: the action 0 is outside its space"):
        covey.evaluate(lambda _: 0, Meters, 4)


def test_a_random_team_plays_legal_actions_evenly():
    keys = np.random.default_rng(0).integers(2**32, size=(3000, 2), dtype=np.uint32)
    mask = np.ones((3000, *SEVERAL.action_slots.shape), bool)
    mask[:, 0, 0, 1] = False
    actions = np.asarray(uniform_actions(SEVERAL, covey.Observation(None, mask), keys))
    counts = np.bincount(actions[:, 0, 0], minlength=5)
    assert counts[[1, 4]].tolist() == [0, 0]
    assert stats.chisquare(counts[[0, 2, 3]]).pvalue > 0.001
    actions = np.asarray(uniform_actions(CONTINUOUS, covey.Observation(None), keys))
    assert stats.kstest(actions[:, 0, 1], stats.uniform(-4, 6).cdf).pvalue > 0.001
    assert stats.kstest(actions[:, 0, 2], stats.norm.cdf).pvalue > 0.001


class Digits(covey.Env):
    """The return spells out each agent's last four actions, so equal returns mean equal play."""

    spec = covey.TeamSpec(
        tuple(covey.AgentSpec(name, Box((2,)), Discrete(3)) for name in "abc"), 0, "sum", 4
    )

    def reset(self, key):
        return jnp.int32(0)

    def step(self, step, actions, key):
        rewards = (actions * 3 ** (3 * step + jnp.arange(3))).astype("f4")
        return step + 1, covey.Outcome(rewards, step == 3, step < 0, {"first": actions[0]})

    def observe(self, step):
        return covey.Observation(jnp.stack([jnp.full(3, step), jnp.arange(3)], 1).astype("f4"))


DIGITS = Digits()


@pytest.mark.slow
def test_seated_agents_play_compiled_as_they_do_in_python_and_as_a_whole(tmp_path):
    settings = {"use_rnn": True, "coordination": "message", "use_last_action": True}
    one = save_random_policy(tmp_path / "1.safetensors", DIGITS.spec, **settings)
    two = save_random_policy(tmp_path / "2.safetensors", DIGITS.spec, "iql")
    whole = covey.evaluate(one, DIGITS, 50, team_reward="sum")
    seated = {name: covey.load_policy(one).agent(name) for name in "abc"}
    assert covey.evaluate(seated, DIGITS, 50).returns.tolist() == whole.returns.tolist()
    assert whole.info["first"].tolist() == (whole.returns // 3**9 % 3).tolist()

    one, two = covey.load_policy(one, greedy=True), covey.load_policy(two)
    mixed = covey.Team({"a": one.agent("a"), "b": two.agent("c"), "c": one.agent("c")})
    expected = 0
    for step in range(4):
        actions = mixed.act({name: np.float32([step, at]) for at, name in enumerate("abc")})
        expected += sum(actions[name] * 3 ** (3 * step + at) for at, name in enumerate("abc"))
    assert covey.evaluate(mixed, DIGITS, 2).returns.tolist() == [expected] * 2


def test_a_rule_takes_its_task_from_the_run_that_it_plays_against(tmp_path):
    spec = make_task("games/climbing").spec
    run = save_random_policy(tmp_path / "p.safetensors", spec, task="games/climbing")
    result = covey.evaluate(lambda _: 0, episodes=10, against=run)
    assert result.returns.tolist() == [275] * 10
    assert result.against.returns.tolist() == covey.evaluate(run, episodes=10).returns.tolist()
