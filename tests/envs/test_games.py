"""The small games against values worked by hand and exact enumeration."""

import itertools
import json

import jax
import numpy as np
import pytest

from covey.core.errors import SettingsError
from covey.envs.builtin.games.env import make
from covey.envs.builtin.games.options import EXAMPLES, options
from covey.envs.vector.batch import CompiledPool

LISTEN, OPEN_LEFT, OPEN_RIGHT = range(3)


def game(name, **env_args):
    return make(options(name, env_args))


def play(env, policy, episodes):
    """One episode in each environment. `policy` maps the observations so far to actions."""
    pool = CompiledPool(env, episodes)
    seen, outcomes = [pool.reset(range(episodes))], []
    for _ in range(env.spec.max_steps):
        actions = np.broadcast_to(policy(seen), (episodes, env.spec.n_agents))
        observation, outcome = pool.step(actions.astype(np.int32))
        seen.append(observation)
        outcomes.append(outcome)
    seen, outcome = (jax.tree.map(lambda *x: np.stack(x), *steps) for steps in (seen, outcomes))
    ended = outcome.terminated | outcome.truncated
    assert ended[-1].all() and not ended[:-1].any()
    assert (outcome.rewards == outcome.rewards[..., :1]).all()
    return seen, outcome._replace(rewards=outcome.rewards[..., 0])


@pytest.mark.parametrize(
    ("name", "env_args", "table", "length"),
    [
        ("climbing", {}, [[11, -30, 0], [-30, 7, 0], [0, 6, 5]], 25),
        ("penalty", {}, [[-100, 0, 10], [0, 2, 0], [10, 0, -100]], 25),
        ("penalty", {"k": -25, "max_cycles": 4}, [[-25, 0, 10], [0, 2, 0], [10, 0, -25]], 4),
        ("matrix", {"payoff": [1.5, -2], "max_cycles": 3}, [1.5, -2], 3),
        ("matrix", {"payoff": np.arange(24).reshape(2, 3, 4)}, np.arange(24).reshape(2, 3, 4), 1),
    ],
)
def test_a_matrix_game_pays_its_table(name, env_args, table, length):
    env, table = game(name, **env_args), np.array(table)
    assert tuple(agent.action_space.n for agent in env.spec.agents) == table.shape
    seen, outcome = play(env, lambda _: np.array(list(np.ndindex(table.shape))), table.size)
    np.testing.assert_array_equal(outcome.rewards, np.tile(table.ravel(), (length, 1)))
    np.testing.assert_array_equal(outcome.terminated[-1], length == 1)
    np.testing.assert_array_equal(outcome.truncated[-1], length > 1)
    np.testing.assert_array_equal(seen.vector, 1)


def test_the_stoves_pay_for_the_due_split_which_only_the_state_shows():
    rng, joint_actions = np.random.default_rng(0), []

    def toss_coins(_):
        joint_actions.append(rng.integers(2, size=(500, 2)))
        return joint_actions[-1]

    seen, outcome = play(game("two_stoves"), toss_coins, 500)
    due = seen.state.argmax(axis=-1)
    is_due = (np.array(joint_actions) == np.array([[0, 1], [1, 0]])[due[:-1]]).all(axis=-1)
    np.testing.assert_array_equal(outcome.rewards, is_due)
    np.testing.assert_array_equal(due[1:] != due[:-1], is_due)
    np.testing.assert_array_equal(seen.vector, 1)
    assert due[0].mean() == pytest.approx(0.5, abs=0.07)
    assert outcome.rewards.sum(axis=0).mean() == pytest.approx(25, abs=0.7)
    assert len(outcome.rewards) == 100 and not outcome.terminated.any()


def test_at_the_stoves_a_shared_coin_earns_half_and_fixed_roles_nothing():
    env, rng = game("two_stoves", max_cycles=40), np.random.default_rng(1)
    _, shared = play(env, lambda _: rng.integers(2, size=(500, 1)) ^ [0, 1], 500)
    _, fixed = play(env, lambda _: [0, 1], 500)
    assert shared.rewards.mean() == pytest.approx(0.5, abs=0.012)
    assert not fixed.rewards[1:].any()


@pytest.mark.parametrize(("env_args", "dishes"), [({}, 4), ({"dishes": 7}, 7)])
def test_the_blind_cook_needs_to_be_told(env_args, dishes):
    env = game("blind_cook", **env_args)
    seen, told = play(env, lambda seen: seen[0].vector[:, :1].argmax(axis=-1) * [0, 1], 4000)
    _, untold = play(env, lambda seen: seen[0].vector[:, :1].argmax(axis=-1) * [1, 0], 4000)
    assert told.rewards.all() and told.terminated.all() and len(told.rewards) == 1
    assert untold.rewards.mean() == pytest.approx(1 / dishes, abs=0.025)
    np.testing.assert_allclose(seen.vector[0, :, 0].mean(axis=0), 1 / dishes, atol=0.025)
    assert not seen.vector[:, :, 1].any()


def test_every_way_to_play_the_two_step_game():
    plans = np.array(list(np.ndindex(2, 2, 2, 2))).reshape(16, 2, 2)
    seen, outcome = play(game("two_step"), lambda seen: plans[:, len(seen) - 1], 16)
    np.testing.assert_array_equal(outcome.rewards, [[0] * 16, [7] * 8 + [0, 1, 1, 8] * 2])
    for agent in range(2):
        np.testing.assert_array_equal(seen.vector[0, :, agent], [[1, 0, 0]] * 16)
        np.testing.assert_array_equal(seen.vector[1, :, agent], [[0, 1, 0]] * 8 + [[0, 0, 1]] * 8)
    assert outcome.terminated[-1].all()


def tiger_chances(actions):
    """[tiger, next tiger, heard by one, heard by the other], from the game's definition."""
    if actions != (LISTEN, LISTEN):
        return np.full((2, 2, 2, 2), 1 / 8)
    hearing = np.array([[0.85, 0.15], [0.15, 0.85]])
    return np.einsum("st,ti,tj->stij", np.eye(2), hearing, hearing)


def test_the_tiger_moves_and_is_heard_with_the_defined_chances():
    joint_actions, repeats = list(np.ndindex(3, 3)), 8000
    chosen = np.repeat(joint_actions, repeats, axis=0)
    seen, _ = play(game("dec_tiger", horizon=1), lambda _: chosen, len(chosen))
    tiger, heard = seen.state[..., :2].argmax(axis=-1), seen.vector[1].argmax(axis=-1)
    shares = np.zeros((3, 3, 2, 2, 2, 2))
    np.add.at(shares, (*chosen.T, *tiger, *heard.T), 1 / repeats)
    for actions in joint_actions:
        np.testing.assert_allclose(shares[actions], tiger_chances(actions) / 2, atol=0.015)
    assert not seen.vector[0].any()


@pytest.mark.parametrize(("horizon", "optimum"), [(2, -4), (3, 5.190812)])
def test_the_best_of_all_tiger_policies_has_the_published_value(horizon, optimum):
    env = game("dec_tiger")
    payoffs = np.array(env.payoff(*np.indices((2, 3, 3))), float)
    chances = np.array([[tiger_chances((a, b)) for b in range(3)] for a in range(3)])
    # values[tiger, p, q] for every pair of policy trees. A tree is an action and two subtrees.
    values = payoffs
    for _ in range(horizon - 1):
        trees = np.array(list(itertools.product(range(len(values[0])), repeat=2)))
        subtrees = values[:, trees[:, :, None, None], trees]
        later = np.einsum("abstij,tpiqj->sapbq", chances, subtrees, optimize=True)
        values = (payoffs[:, :, None, :, None] + later).reshape(2, 3 * len(trees), -1)
    assert values.mean(axis=0).max() == pytest.approx(optimum, abs=1e-6)


def test_the_optimal_tiger_policy_earns_its_value_in_play():
    def listen_twice_and_open_if_sure(seen):
        times_heard = sum(observation.vector for observation in seen)
        sure = [times_heard[..., 0] == 2, times_heard[..., 1] == 2]
        return np.select(sure, [OPEN_RIGHT, OPEN_LEFT], LISTEN)

    seen, outcome = play(game("dec_tiger"), listen_twice_and_open_if_sure, 100_000)
    returns = outcome.rewards.sum(axis=0, dtype=float)
    assert returns.mean() == pytest.approx(5.190812, abs=3 * returns.std() / len(returns) ** 0.5)
    assert outcome.terminated[-1].all() and not outcome.truncated.any()
    np.testing.assert_array_equal(seen.state[:, 0, 2:], np.eye(4, 3))


def endless_table():
    table = []
    table.append(table)
    return table


@pytest.mark.parametrize(
    ("payoff", "message"),
    [
        ([[1, 2], [3]], "ragged"),
        ([[1, 2], 3], "ragged"),
        ([[1, [2]], [3, 4]], "ragged"),
        ([[], []], "agent_1 has no actions"),
        ([[1, float("nan")]], "finite"),
        ([[1, float("inf")]], "finite"),
        ([[1, 10**400]], "finite"),
        ([[1, "2"]], "must be a number"),
        ([[1, None]], "must be a number"),
        ([[1, True]], "must be a number"),
        (3, "nested lists"),
        ([[0] * 400] * 400, "at most 100,000"),
        (endless_table(), "16 axes"),
    ],
)
def test_a_bad_table_is_refused_with_the_reason(payoff, message):
    with pytest.raises(SettingsError, match=message):
        options("matrix", {"payoff": payoff})


@pytest.mark.parametrize(
    ("name", "env_args", "message"),
    [
        ("matrix", {}, "payoff is required"),
        ("dec_tigre", {}, "did you mean 'dec_tiger'"),
        ("dec_tiger", {"horizons": 3}, "did you mean 'horizon'"),
        ("blind_cook", {"dishes": 1}, "dishes=1"),
        ("climbing", {"payoff": [[1]]}, "unknown task option 'payoff'"),
        ("two_step", {"max_cycles": 3}, "there are none"),
    ],
)
def test_bad_options_are_refused_with_the_reason(name, env_args, message):
    with pytest.raises(SettingsError, match=message):
        options(name, env_args)


def test_a_table_can_be_hashed_and_stored():
    checked = options("matrix", {"payoff": [[1, 2, 3], [4, 5, 6]]})
    assert hash(options("matrix", json.loads(checked.model_dump_json()))) == hash(checked)


@pytest.mark.parametrize(
    ("name", "env_args"),
    [(name, {}) for name in EXAMPLES]
    + [("matrix", {"payoff": np.ones(shape)}) for shape in [(2,), (9, 12, 3)]],
)
def test_a_frame_shows_what_was_played(name, env_args):
    env = game(name, **env_args)
    pool, frames = CompiledPool(env, 1), []
    for actions in ([0] * env.spec.n_agents, [a.action_space.n - 1 for a in env.spec.agents]):
        pool.reset([0])
        frames.append(pool.render())
        pool.step(np.int32([actions]))
        frames.append(pool.render())
    assert {(frame.shape, frame.dtype.name) for frame in frames} == {((320, 400, 3), "uint8")}
    assert len({frame.tobytes() for frame in frames}) == 3
