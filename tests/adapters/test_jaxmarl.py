"""JaxMARL's ends of episodes, and its tasks that stray from its own interface."""

import jax
import numpy as np
import pytest

from covey.core.errors import CoveyError, SettingsError
from covey.envs.random_play import random_actions
from covey.envs.registry import adapt
from covey.envs.vector.batch import CompiledPool

jaxmarl = pytest.importorskip("jaxmarl")
pytestmark = pytest.mark.filterwarnings("ignore:::jax", "ignore:OvercookedV2", "ignore:max_dist")
KEY = jax.random.key(0)


def built(env_id, **options):
    return adapt(f"jaxmarl/{env_id}", options, name=env_id)


@pytest.mark.parametrize(("last_move", "true_end"), [("TELL", True), ("NOTHING", False)])
def test_the_riddle_answered_on_its_last_step_is_a_true_end(last_move, true_end):
    env = built("switch_riddle")
    riddle, state, step = env.env.env, env.reset(KEY), jax.jit(env.step)
    for count in range(1, riddle.max_steps + 1):
        last = count == riddle.max_steps
        actions = np.full(3, riddle.game_actions[last_move if last else "NOTHING"], np.int32)
        state, outcome = step(state, actions, jax.random.key(count))
        assert outcome.terminated == (last and true_end)
        assert outcome.truncated == (last and not true_end)
    assert env.observe(state).alive.tolist() == [not true_end] * 3


def test_the_coin_games_last_round_is_a_time_out():
    env = built("coin_game", num_inner_steps=2, num_outer_steps=2)
    pool = CompiledPool(env, 1)
    pool.reset([0])
    outcomes = [pool.step(np.zeros((1, 2), np.int32))[1] for _ in range(4)]
    assert [outcome.truncated[0] for outcome in outcomes] == [False, False, False, True]
    assert not any(outcome.terminated[0] for outcome in outcomes)


def test_an_overcooked_layout_by_name():
    assert built("overcooked", layout="asymm_advantages").env.env.width == 9
    with pytest.raises(SettingsError, match="did you mean 'coord_ring'"):
        built("overcooked", layout="coord_rng")


def test_get_world_state_is_the_state():
    env = built("MPE_simple_facmac_3a_v1")
    state = jax.jit(env.reset)(KEY)
    expected = jax.jit(env.env.env.get_world_state)(state.inner)
    np.testing.assert_allclose(env.observe(state).state, np.hstack(jax.tree.leaves(expected)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:MABrax")
def test_mabraxs_limit_is_a_time_out_with_its_last_observation(monkeypatch):
    mjcf = pytest.importorskip("brax.io.mjcf")
    monkeypatch.setattr(mjcf, "validate_model", id)  # it reads fields that MuJoCo has dropped
    pool = CompiledPool(built("hopper_3x1", episode_length=2), 1)
    first = pool.reset([0])
    (_, before), (last, outcome) = (pool.step(np.ones((1, 3, 1), np.float32)) for _ in range(2))
    assert outcome.truncated[0] and not (outcome.terminated[0] or before.truncated[0])
    assert last.alive.all() and not np.allclose(last.vector, first.vector)


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["storm", "storm_2p", "storm_np"])
def test_storm(env_id):
    env = built(env_id, num_inner_steps=12)
    storm, step, rng = env.env.env, jax.jit(env.step), np.random.default_rng(0)
    state, (_, inner), own_step = env.reset(KEY), storm.reset(KEY), jax.jit(storm.step_env)
    assert [agent.key for agent in env.spec.agents] == storm.agents
    for count in range(1, 13):
        actions = rng.integers(storm.num_actions, size=env.spec.n_agents, dtype=np.int32)
        state, outcome = step(state, actions, KEY)
        observations, inner, rewards, dones, _ = own_step(KEY, inner, actions)
        np.testing.assert_allclose(outcome.rewards, np.ravel(rewards))
        assert outcome.truncated == dones["__all__"] == (count == 12)
        if isinstance(observations, tuple):
            observations = jax.tree.map(lambda *own: np.stack(own), *observations)
        totals = sum(
            np.reshape(part, (env.spec.n_agents, -1)).sum(1, dtype=float)
            for part in jax.tree.leaves(observations)
        )
        np.testing.assert_allclose(env.observe(state).vector.sum(1), totals, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("env_id", jaxmarl.registered_envs)
def test_every_registered_task_runs_or_says_what_it_needs(env_id):
    try:
        env = built(env_id)
    except CoveyError as error:
        reason = str(error).splitlines()[0]
        assert "which is not installed" in reason or "needs the enemy's network" in reason
        return
    pool, rng = CompiledPool(env, 2), np.random.default_rng(0)
    seen = pool.reset([0, 1])
    for _ in range(3):
        seen, outcome = pool.step(random_actions(env.spec, seen, rng))
        assert np.isfinite(seen.vector).all() and np.isfinite(outcome.rewards).all()
