"""AEC environments whose agents really take turns, compared with PettingZoo's own loop."""

from collections import Counter
from pathlib import Path

import numpy as np
import pettingzoo
import pytest
from PIL import Image
from random_policies import save_random_policy
from turn_envs import Auction

import covey
from covey.envs.random_play import random_actions
from covey.envs.registry import make_task

needs_registry = pytest.mark.skipif(not hasattr(pettingzoo, "make"), reason="an older pettingzoo")


def play_beside_a_plain_loop(task, plain, seeds):
    """Yields the pool's observation at each turn, and the plain environment at that turn."""
    rng, agents = np.random.default_rng(0), plain.possible_agents
    with task.open(1) as pool:
        for seed in seeds:
            plain.reset(seed=seed)
            seen, returns, expected, over = pool.reset([seed]), 0.0, Counter(), False
            cut_off = False
            for agent in plain.agent_iter():
                observation, reward, terminated, truncated, _ = plain.last()
                expected[agent] += reward
                cut_off |= truncated
                if terminated or truncated:
                    plain.step(None)
                    continue
                index = agents.index(agent)
                assert not over and np.flatnonzero(seen.alive[0]).tolist() == [index]
                assert seen.vector[0, index].tolist() == observation["observation"].ravel().tolist()
                assert seen.action_mask[0, index].tolist() == observation["action_mask"].tolist()
                yield seen, plain
                actions = random_actions(task.spec, seen, rng)
                seen, outcome = pool.step(actions)
                plain.step(int(actions[0, index]))
                returns += outcome.rewards[0]
                over = outcome.terminated[0] or outcome.truncated[0]
            assert (outcome.terminated[0], outcome.truncated[0]) == (not cut_off, cut_off)
            assert seen.alive.sum() == cut_off
            np.testing.assert_allclose(returns, [expected[agent] for agent in agents], 1e-5)
        assert not pool.contradictions


@pytest.mark.parametrize(
    ("source", "workers"), [(Auction, 0), (lambda: Auction(), 0), ("pettingzoo/turn_envs", 1)]
)
def test_returns_are_those_of_a_plain_loop_and_waiting_agents_see_the_present(source, workers):
    task = make_task(source, env_workers=workers)
    assert task.spec.turn_based
    for seen, plain in play_beside_a_plain_loop(task, Auction(), range(30)):
        present = [[1 + i, plain.t, plain.bid] for i in range(3)]
        if "c" not in plain.agents:
            present[2] = [0, 0, 0]
        assert seen.vector[0].tolist() == present


def test_an_environment_that_answers_only_on_an_agents_turn():
    task = make_task(Auction, {"secretive": True}, env_workers=0)
    for seen, _ in play_beside_a_plain_loop(task, Auction(secretive=True), range(10)):
        assert not seen.vector[~seen.alive].any()


@needs_registry
def test_hanabi_by_its_id():
    pytest.importorskip("pyspiel")
    task = make_task("pettingzoo/classic/hanabi-v5", env_workers=0)
    plain = pettingzoo.make("aec", "classic/hanabi-v5")
    assert len(list(play_beside_a_plain_loop(task, plain, range(10)))) > 50


@needs_registry
def test_check_doubts_a_game_between_opponents():
    report = covey.check("pettingzoo/classic/tictactoe-v3", env_workers=0)
    assert report.ok and "not a cooperative task" in report.possible_problems[-1]


def test_messages_are_refused(tmp_path):
    with pytest.raises(covey.SettingsError, match="take turns"):
        covey.get_runner("ippo", Auction, out=tmp_path, coordination="message").run()


def test_check():
    report = covey.check(Auction, env_workers=0)
    assert "one agent acts in each step" in str(report)
    assert str(report).endswith("No problems found.")


@pytest.mark.slow
def test_a_team_remembers_in_batches_what_it_does_in_a_plain_loop(tmp_path):
    class Repeated(Auction):
        def reset(self, seed=None, options=None):
            super().reset(7)
            self.limit = 40

    spec, env = make_task(Repeated, env_workers=0).spec, Repeated()
    path = save_random_policy(tmp_path / "policy.npz", spec, use_rnn=True, use_last_action=True)
    team, total = covey.load_policy(path, greedy=True), 0.0
    env.reset()
    for agent in env.agent_iter():
        observation, reward, terminated, truncated, _ = env.last()
        total += reward / 3
        env.step(None if terminated or truncated else team.act({agent: observation})[agent])
    assert covey.evaluate(team, Repeated, 2).mean_return == pytest.approx(total, 1e-5)
    with Image.open(covey.watch(team, tmp_path / "film.gif", task=Auction)) as film:
        assert film.n_frames > 3


@pytest.mark.slow
def test_the_signalling_games_optimum_is_learned(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    settings = {"running_steps": 20_000, "env_workers": 0, "test_episode": 8, "verbose": False}
    covey.get_runner("ippo", "pettingzoo/signalling", out=tmp_path, **settings).run()
    team = covey.load_policy(tmp_path, greedy=True)
    for card in range(3):
        team.reset()
        signal = team.act({"sender": card})["sender"]
        assert team.act({"receiver": signal}) == {"receiver": card}
