"""Environments that bend PettingZoo's contract, or whose optional parts are broken."""

import numpy as np
import pytest
from gymnasium import spaces
from toy_envs import Walk

import covey
from covey.core.errors import TaskError
from covey.envs.check import check_built
from covey.envs.registry import adapt


class Muddled(Walk):
    def step(self, actions):
        before = self.agents
        observations, rewards, terminated, truncated, infos = super().step(actions)
        if self.fault in ("terminated", "truncated") and self.t == 2:
            (terminated if self.fault == "terminated" else truncated)["b"] = True
        if self.fault == "stay listed":
            self.agents = before
        if self.fault == "no flags":
            truncated = dict.fromkeys(before, False)
        if self.fault == "slip away" and self.t == 2:
            self.agents = ["a"]
        if self.fault == "unseen":
            self.agents = ["a"] if self.t == 1 else ["a", "b"]
        return observations, rewards, terminated, truncated, infos


def episode(source, **env_args):
    with adapt(source, env_args, name="toy", env_workers=0).open(1) as pool:
        pool.reset([0])
        outcomes = [pool.step(np.zeros((1, 2), int))[1] for _ in range(5)]
    assert [o.terminated[0] | o.truncated[0] for o in outcomes] == [False] * 4 + [True]
    return sum(outcome.rewards[0] for outcome in outcomes).tolist()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("terminated", "step 2: agent 'b' is terminated, but is still in `agents`"),
        ("truncated", "step 2: agent 'b' is truncated, but is still in `agents`"),
        ("unseen", "step 2: agent 'b' is alive, but has no observation"),
    ],
)
def test_a_contradiction_within_an_episode_stops_play(fault, message):
    with pytest.raises(TaskError, match=message):
        episode(Muddled, fault=fault)
    assert message in covey.check(Muddled, {"fault": fault}, env_workers=0).problems[0]


@pytest.mark.parametrize(
    ("fault", "workers", "message"),
    [("stay listed", 0, "but leaves them in `agents`"), ("no flags", 1, "but marks nobody")],
)
def test_an_unclear_end_is_named(fault, workers, message, caplog):
    (problem,) = covey.check(Muddled, {"fault": fault}, env_workers=workers).problems
    assert message in problem
    assert sum(message in logged for logged in caplog.messages) == 1
    assert episode(Muddled, fault=fault) == [5, 10]


def test_rewards_count_for_an_agent_that_is_no_longer_listed():
    assert episode(Muddled, fault="slip away") == [5, 10]


def test_a_task_that_never_ends_is_sound():
    report = check_built(
        adapt(Walk, {"limit": 999}, name="toy", env_workers=0), steps=5, longest_episode=20
    )
    assert report.ok and "continuing task" in report.notices[-1]


class RockPaperScissors:
    """As in PettingZoo's tutorial: reset makes the spaces' seed, and hides the state method."""

    possible_agents = ("player_0", "player_1")

    def observation_space(self, agent):
        return spaces.Discrete(4)

    def action_space(self, agent):
        return spaces.Discrete(3, seed=self.np_random_seed)

    def reset(self, seed=None, options=None):
        self.agents, self.np_random_seed, self.moves = list(self.possible_agents), seed, 0
        self.state = dict.fromkeys(self.agents, 3)
        return self.state, {agent: {} for agent in self.agents}

    def step(self, actions):
        first, second = actions.values()
        self.moves += 1
        self.state, won = {"player_0": second, "player_1": first}, (first - second + 1) % 3 - 1
        flags = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, self.moves == 5)
        self.agents = self.agents * (self.moves < 5)
        return self.state, {"player_0": won, "player_1": -won}, *flags, {}


def test_spaces_that_need_a_reset_first():
    assert covey.check(RockPaperScissors, env_workers=0).ok


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        (lambda self: self.grid, "fails (AttributeError: "),
        (property(lambda self: 1 / 0), "fails (ZeroDivisionError: "),
        (lambda self: [0, 1][self.t // 2], "fails (IndexError: "),
        (lambda self: np.ones(1 + self.t), "it has 2 numbers, not 1"),
        ("running", "has no state()"),
    ],
)
def test_a_broken_state_or_close_is_left_out(state, reason):
    broken = type("Broken", (Walk,), {"state": state, "close": lambda self: self.window.close()})
    task = adapt(broken, {}, name="toy", env_workers=0)
    (notice,) = task.notices
    assert task.spec.state_size == 0 and reason in notice and "joined observations" in notice
    assert episode(broken) == [5, 10]


def test_a_key_outside_the_space_is_named():
    class Chatty(Walk):
        def observation_space(self, agent):
            return spaces.Dict(place=super().observation_space(agent))

        def see(self, action):
            return {"place": super().see(action), "debug": 1}

    notices = adapt(Chatty, {}, name="toy", env_workers=0).notices
    assert "observation['debug'] of 'a' is not in its space" in notices[1]
