"""SMAX's ids and options, and the rules that can be worked out by hand."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from scipy.stats import chisquare, kstest

from covey.core.errors import SettingsError
from covey.envs.builtin.smax.env import make
from covey.envs.builtin.smax.options import options
from covey.envs.builtin.smax.units import (
    EAST,
    NORTH,
    SOUTH,
    STOP,
    TICK,
    TICKS_A_STEP,
    UNIT_TYPES,
    WEST,
)
from covey.envs.vector.batch import CompiledPool, advance
from covey.maths.noise import uniform

KEY = jax.random.key(0)


def place(env, *points):
    x, y = np.float32(points).T
    return jax.device_get(jax.jit(env.reset)(KEY))._replace(x=x, y=y)


def test_any_line_up_can_be_named():
    chosen = options("2s1zg_vs_3m1z1M", {})
    assert chosen.allies == ("stalker", "stalker", "zergling")
    assert chosen.enemies == ("marine", "marine", "marine", "zealot", "marauder")
    assert options("5m", {}) == options("5m_vs_5m", {})
    assert len({options("64m", {}), options("64m", {"max_steps": 7})}) == 2


@pytest.mark.parametrize(
    ("task_id", "env_args", "message"),
    [
        ("5m_v_6m", {}, "did you mean '5m_vs_6m'"),
        ("2S3Z", {}, "did you mean '2s3z'"),
        ("0m", {}, "unknown smax task"),
        ("3m_vs_3m_vs_3m", {}, "unknown smax task"),
        ("3m_vs_60m5z", {}, "at most 64 units, but 60m5z has 65"),
        ("999999999m", {}, "at most 64 units"),
        ("smacv2_5_units", {}, "jaxmarl/HeuristicEnemySMAX with env_args.map_name=smacv2_5_units"),
        ("3m", {"wall_cause_death": False}, "did you mean 'walls_cause_death'"),
        ("3m", {"allies": ["marine"]}, "unknown task option 'allies'"),
        ("3m", {"action_type": "continuous"}, "jaxmarl/HeuristicEnemySMAX"),
        ("3m", {"num_allies": 4}, "the id gives the line-up"),
        ("3m", {"attack_mode": "weakest"}, "'closest' or 'random'"),
        ("3m", {"max_steps": 0}, "max_steps=0"),
    ],
)
def test_bad_names_are_refused(task_id, env_args, message):
    with pytest.raises(SettingsError, match=message):
        options(task_id, env_args)


def test_options_are_checked_without_jax():
    code = (
        "import sys, covey.envs.builtin.smax.options as s; s.options('3m', {}); print(*sys.modules)"
    )
    assert "jax" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_no_weapon_fires_twice_in_a_step():
    # The rules draw one cooldown for each unit and step.
    shortest = min(unit.cooldown for unit in UNIT_TYPES.values()) - TICK
    assert 1 + np.ceil(shortest / TICK) >= TICKS_A_STEP


def test_limited_sight_hides_what_is_out_of_range_from_allies_only():
    limited = make(options("1s1z_vs_2m", {"limit_sight_to_range": True}))
    state = place(limited, (10, 16), (11, 16), (15.5, 16), (17, 16))
    seen = jax.jit(limited.observe)(state)
    rows = np.asarray(seen.vector)[:, :39].reshape(2, 3, 13)
    # The stalker sees 6 units far. The zealot sees 5, though it strikes only within 2.
    np.testing.assert_allclose(rows[..., 1], [[1 / 6, 5.5 / 6, 0], [-1 / 5, 4.5 / 5, 0]], atol=1e-6)
    assert not rows[:, 2].any()
    usual = jax.jit(make(options("1s1z_vs_2m", {})).observe)(state)
    assert usual.vector[:, 26].all()
    np.testing.assert_array_equal(seen.state, usual.state)
    np.testing.assert_array_equal(seen.action_mask, usual.action_mask)

    # The far marine's goal lies east, but it still sees the allies to its west.
    state = state._replace(goal_x=np.float32([30, 30]))
    assert jax.jit(limited.step)(state, np.int32([STOP, STOP]), KEY)[0].action[3] == WEST


def test_the_dead_are_rewarded_and_their_actions_ignored():
    env = make(options("2m_vs_1m", {}))
    state = place(env, (10, 16), (10, 18), (13, 16))._replace(health=np.float32([0, 45, 9]))
    seen = jax.jit(env.observe)(state)
    assert seen.alive.tolist() == [False, True] and not seen.vector[0].any()
    assert np.flatnonzero(seen.action_mask[0]).tolist() == [STOP]
    step = jax.jit(env.step)
    after, outcome = step(state, np.int32([0, 5]), KEY)
    np.testing.assert_allclose(outcome.rewards, [9 / 45 + 1] * 2)
    assert outcome.terminated and not outcome.truncated and outcome.info["won"] == 1
    for action in (EAST, 5, 99, -3):
        jax.tree.map(
            np.testing.assert_array_equal, step(state, np.int32([action, 5]), KEY)[0], after
        )


def test_the_limit_is_a_time_out_and_a_new_episode_follows():
    env = make(options("3m_vs_2m", {"max_steps": 4}))
    pool = CompiledPool(env, 7)
    first = pool.reset(range(7))
    assert len(np.unique(first.state, axis=0)) == 7
    results = [pool.step(np.full((7, 3), STOP, np.int32)) for _ in range(6)]
    assert env.spec.max_steps == 5
    assert [outcome.truncated.sum() for _, outcome in results] == [0, 0, 0, 0, 7, 0]
    assert not any(outcome.terminated.any() or outcome.info["won"].any() for _, outcome in results)
    restarted = results[-1][0].state
    assert (restarted[:, 3] == 0).all() and (restarted[:, 1] != first.state[:, 1]).all()


def test_cooldowns_and_the_enemys_moves_are_drawn_evenly():
    env = make(options("4m_vs_2m", {}))
    # The first enemy sees three allies, all out of range. The other trades shots with the fourth.
    state = place(env, (8, 15), (15, 8), (8, 1), (28, 28), (8, 8), (28, 25))
    keys = jax.random.split(KEY, 3000)
    step = jax.jit(jax.vmap(env.step, (None, None, 0)))
    after, _ = jax.device_get(step(state, np.int32([STOP, STOP, STOP, 6]), keys))
    counts = [(after.action[:, 4] == move).sum() for move in (NORTH, EAST, SOUTH)]
    assert sum(counts) == 3000 and chisquare(counts).pvalue > 1e-3
    for shooter in (3, 5):
        jitter = after.cooldown[:, shooter] + 7 / 16 - 0.61
        assert kstest(jitter, "uniform", (-1 / 16, 3 / 16)).pvalue > 1e-3


def test_random_numbers_are_independent_even_for_consecutive_seeds():
    draws = np.asarray(uniform(jax.vmap(jax.random.key)(np.arange(20_000)), 9))
    assert draws.min() >= 0 and draws.max() < 1
    for first, second in ((draws[:-1:2], draws[1::2]), (draws[:, ::2], draws[:, 1::2])):
        cells, *_ = np.histogram2d(first.ravel(), second.ravel(), 16, [[0, 1], [0, 1]])
        assert chisquare(cells.ravel()).pvalue > 1e-3


def test_the_program_does_not_grow_with_the_units():
    def lines(task_id):
        env = make(options(task_id, {}))

        def run(keys, actions):
            return env.observe_batch(env.step_batch(env.reset_batch(keys), actions, keys)[0])

        actions = np.zeros((2, env.spec.n_agents), np.int32)
        return jax.jit(run).lower(jax.random.split(KEY), actions).as_text().count("\n")

    assert lines("27m_vs_30m") < 1.1 * lines("5m_vs_6m")


def test_a_batch_can_be_split_over_devices():
    env = make(options("5m_vs_6m", {}))

    def run(keys, actions):
        return advance(env, env.reset_batch(keys), actions[:, 0] == 0, actions, keys)[1].vector

    mesh, rows = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("device",)), jax.P("device")
    split = jax.shard_map(run, mesh=mesh, in_specs=rows, out_specs=rows)
    inputs = jax.random.split(KEY, 3), np.arange(15, dtype=np.int32).reshape(3, 5) % 4
    np.testing.assert_allclose(jax.jit(split)(*inputs), jax.jit(run)(*inputs), atol=1e-5)


def test_the_picture_shows_the_living_where_they_stand():
    env = make(options("1s_vs_2s", {}))
    state = place(env, (8, 24), (24, 8), (24, 24))._replace(health=np.float32([160, 80, 0]))
    picture = env.render(state)
    assert (picture.shape, picture.dtype) == ((512, 512, 3), np.uint8)
    ally, enemy, fallen = picture[[128, 384, 128], [135, 391, 391]].astype(int)
    assert ally[2] > ally[0] + 80 and enemy[0] > enemy[2] + 80 and fallen.min() > 150
