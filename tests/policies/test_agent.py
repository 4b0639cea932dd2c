"""Agents that were saved, loaded and now act alone."""

import json
import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest
from probes import Errand, Kitchen, assemble, blind_cook_run, rollouts, shaken, stoves_run, team_of

import covey
from covey.core.errors import SettingsError, TaskError
from covey.core.spaces import Box, Discrete, MultiDiscrete
from covey.maths.scaling import Scaling
from covey.policies.seeds import shared_signal
from covey.storage.policy_file import save_policy

ONE = np.ones(1, "f4")


def saved(policy, folder):
    save_policy(folder / "policy.safetensors", policy, team_of(policy).origin)
    return folder / "policy.safetensors"


@pytest.mark.parametrize(
    ("algo", "given"),
    [
        ("mappo", {"coordination": "message", "use_parameter_sharing": "group"}),
        ("iql", {"coordination": "signal", "signal_size": 3, "fingerprint": True}),
        ("coma", {"use_parameter_sharing": False}),
    ],
)
def test_loaded_agents_have_the_training_policys_probabilities(algo, given, tmp_path):
    common = {"use_rnn": True, "use_last_action": True, "use_obsnorm": True}
    policy = assemble(algo, Kitchen(), **common, **given)[1].policy
    scaling = Scaling(*np.abs(shaken(np.full((3, 3, 11), 0.5, "f4"))))
    policy = replace(policy, scaling=scaling, progress=np.float32(2))
    team = covey.load_policy(saved(policy, tmp_path), greedy=False)
    # The bounded softmax only explores, so a loaded agent plays without it.
    policy = replace(policy, epsilon=np.float32(0)) if algo == "coma" else policy
    played = next(rollouts(Kitchen(), policy, horizon=40, size=1))
    timesteps, seen = played.timesteps, played.timesteps.observation
    step_with = {shared_signal(0, step, 3): step for step in range(20)}
    for index, seat in enumerate(Kitchen.spec.agents):
        agent, ours, truth = team.agent(seat.name), [], []
        for time in range(40):
            at, n_actions = (time, 0, index), seat.action_space.n
            if timesteps.ended[time, 0]:
                agent.reset(seed=0)
            if not played.acted[at]:
                continue
            observation, action = seen.vector[at][: seat.vector_size], played.actions[at]
            signal = 0 if timesteps.signal is None else timesteps.signal[time, 0]
            messages, chance = None, 1.0
            if played.messages is not None:
                messages, ones = (
                    list(played.messages[time, 0]),
                    agent.message_probabilities(observation),
                )
                chance = np.where(messages[index], ones, 1 - ones).prod()
            mask = seen.action_mask[at][:n_actions]
            ours.append(
                chance * agent.action_probabilities(observation, mask, messages, signal)[action]
            )
            truth.append(np.exp(played.log_probs[at]))
            # Leave it only the recorded action, so that its history stays the recorded one.
            only = np.arange(n_actions) == action
            assert agent.act(observation, only, messages, step_with[signal]) == action
        assert len(truth) > 10
        np.testing.assert_allclose(ours, truth, rtol=1e-4)


@pytest.mark.parametrize(
    "spaces",
    [
        (Box((2,), 0.0, 4.0), Box((1,), -0.1, 0.1)),
        (
            MultiDiscrete((Discrete(3, start=1), Discrete(2)), (2,)),
            MultiDiscrete((Discrete(4),), (1,)),
        ),
    ],
    ids=["box", "parts"],
)
def test_agents_one_by_one_score_what_the_batched_team_does(spaces):
    env = Errand(spaces, lambda cues, actions: (actions * np.array([[1, 10], [100, 1000]])).sum())
    team = team_of(assemble("ippo", env, use_last_action=True)[1].policy, greedy=True)
    apart = covey.Team({name: team.agent(name) for name in team.agents})
    together, alone = (covey.evaluate(each, env, episodes=32).returns for each in (team, apart))
    np.testing.assert_allclose(np.unique(alone), np.unique(together), rtol=1e-4)


ALONE = """
import json, sys
import covey
actions = []
for path in sys.argv[2:]:
    cook = covey.load_policy(path).agent(sys.argv[1])
    cook.reset(seed=11)
    actions.append([cook.act([1.0]) for _ in range(400)])
print(json.dumps(actions))
"""


@pytest.mark.slow
def test_agents_in_separate_processes_share_the_signal_and_nothing_else(tmp_path):
    trained = stoves_run("iac", "signal").policy
    coins = replace(trained, weights=jax.tree.map(np.zeros_like, trained.weights))
    (tmp_path / "coins").mkdir()
    paths = [saved(trained, tmp_path), saved(coins, tmp_path / "coins")]
    first, second = (
        np.array(json.loads(subprocess.check_output([sys.executable, "-c", ALONE, name, *paths])))
        for name in ("agent_0", "agent_1")
    )
    same_stove = (first == second).mean(1)
    assert same_stove[0] < 0.03 and same_stove[1] == pytest.approx(0.5, abs=0.08)
    np.testing.assert_allclose(first.mean(1), 0.5, atol=0.08)
    team = covey.load_policy(paths[1])
    team.reset(seed=11)
    together = [list(team.act({"agent_0": ONE, "agent_1": ONE}).values()) for _ in range(400)]
    np.testing.assert_array_equal(together, np.stack([first[1], second[1]], axis=1))


def test_an_agent_that_sits_steps_out_is_told_the_step():
    team = team_of(stoves_run("iac", "signal").policy, greedy=True)
    busy, idle = map(team.agent, team.agents)
    with pytest.raises(TaskError, match=r"reset\(seed\)"):
        busy.act(ONE)
    busy.reset(seed=3)
    idle.reset(seed=3)
    stoves = [busy.act(ONE) for _ in range(40)]
    assert [1 - idle.act(ONE, step=step) for step in range(0, 40, 3)] == stoves[::3]
    with pytest.raises(TaskError, match="from 0 to 1"):
        busy.action_probabilities(ONE, signal=2)


def test_the_blind_cook_acts_on_what_was_sent():
    team = team_of(blind_cook_run("iac", "message").policy, greedy=True)
    waiter, cook = map(team.agent, team.agents)
    nothing = np.zeros(4)
    for dish, order in enumerate(np.eye(4)):
        messages = {"agent_0": waiter.send(order), "agent_1": cook.send(nothing)}
        assert cook.act(nothing, messages=messages) == dish
        assert cook.act(nothing, messages=list(messages.values())) == dish
    for wrong in (None, [messages["agent_0"]], [np.full(4, 2)] * 2):
        with pytest.raises(TaskError, match="needs `messages`"):
            cook.act(nothing, messages=wrong)
    with pytest.raises(SettingsError, match="did you mean 'agent_0'"):
        cook.act(nothing, messages={"agent0": messages["agent_0"]})


def test_an_agent_refuses_what_it_cannot_use():
    agent = team_of(stoves_run("iac", "none").policy).agent("agent_0")
    refusals = {
        "without messages": lambda: agent.send(ONE),
        "trained without": lambda: agent.message_probabilities(ONE),
        "takes none": lambda: agent.act(ONE, messages=[[0], [1]]),
        "has shape": lambda: agent.act(np.ones(3)),
        "NaN": lambda: agent.act(ONE * np.nan),
        "no legal action": lambda: agent.act(ONE, [0, 0]),
    }
    for reason, call in refusals.items():
        with pytest.raises(TaskError, match=reason):
            call()
    assert {agent.act({"observation": ONE, "action_mask": [0, 1]}) for _ in range(20)} == {1}
