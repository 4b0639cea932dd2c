"""Each adapter, step by step against the package it adapts."""

import gymnasium
import jax
import numpy as np
import pytest
from outside_packages import mpe2_task

from covey.core.errors import SettingsError
from covey.envs.random_play import random_actions
from covey.envs.registry import adapt
from covey.envs.vector.batch import CompiledPool


@pytest.mark.parametrize(
    ("source", "options", "workers"),
    [
        ("simple_spread_v4", {}, 1),
        ("simple_spread_v4:raw_env", {"N": 1}, 0),
        ("simple_speaker_listener_v4:env", {}, 0),
        ("simple_speaker_listener_v4", {"continuous_actions": True}, 0),
    ],
)
def test_mpe2(source, options, workers):
    module = mpe2_task(source.partition(":")[0])
    options = options | {"max_cycles": 7}
    task = adapt(f"pettingzoo/mpe2.{source}", options, name="mpe", env_workers=0)
    task.env_workers = workers
    assert (task.spec.state_size, task.spec.max_steps, task.notices) == (0, 7, ())
    original, rng = module.parallel_env(**options), np.random.default_rng(0)
    original.reset(seed=5)
    with task.open(2, render=not workers) as pool:
        seen = pool.reset([4, 5])
        for step in range(1, 8):
            actions = random_actions(task.spec, seen, rng)
            seen, outcome = pool.step(actions)
            own = {
                name: action[: original.action_space(name).shape[0]] if action.ndim else action
                for name, action in zip(task.spec.names, actions[1], strict=True)
            }
            observations, rewards, *_ = original.step(own)
            for index, name in enumerate(task.spec.names):
                padding = task.spec.vector_size - len(observations[name])
                assert seen.vector[1, index].tolist() == [*observations[name], *[0] * padding]
                assert outcome.rewards[1, index] == np.float32(rewards[name])
            assert (outcome.truncated[1], outcome.terminated[1]) == (step == 7, False)
        assert seen.action_mask is seen.alive is None
        assert workers or pool.render().std() > 0


@pytest.mark.parametrize(
    ("env_id", "options", "limit"),
    [
        ("lbforaging:Foraging-5x5-2p-1f-v3", {}, 50),
        ("rware:rware-tiny-2ag-v2", {"max_steps": 9}, 9),
    ],
)
def test_gymnasium_tuples(env_id, options, limit):
    task = adapt(f"gymnasium/{env_id}", options, name="gym", env_workers=0)
    assert (task.spec.team_reward, task.spec.max_steps) == ("sum", limit)
    rng, ends = np.random.default_rng(0), set()
    with task.open(1) as pool:
        for seed in range(8):
            original = gymnasium.make(env_id, disable_env_checker=True, **options)
            seen, done, steps = pool.reset([seed]), False, 0
            np.testing.assert_array_equal(seen.vector[0], original.reset(seed=seed)[0])
            while not done:
                actions = random_actions(task.spec, seen, rng)
                seen, outcome = pool.step(actions)
                observations, rewards, done, *_ = original.step(actions[0].tolist())
                steps += 1
                np.testing.assert_array_equal(seen.vector[0], observations)
                np.testing.assert_allclose(outcome.rewards[0], rewards)
                assert outcome.terminated[0] | outcome.truncated[0] == done
            assert outcome.truncated[0] == (steps == limit and not any(rewards))
            ends.add(bool(outcome.truncated[0]))
    assert ends == ({True, False} if "lbforaging" in env_id else {True})


@pytest.mark.slow
def test_jaxmarl_mpe(capfd):
    env = adapt("jaxmarl/MPE_simple_speaker_listener_v4", {"max_steps": 2}, name="jaxmarl")
    assert capfd.readouterr().out == ""
    key, actions, step = jax.random.key(0), np.array([2, 4]), jax.jit(env.step)
    state, (_, inner) = jax.jit(env.reset)(key), env.env.env.reset(key)
    for count in range(1, env.spec.max_steps + 1):
        state, outcome = step(state, actions, key)
        own = dict(zip(env.spec.names, actions, strict=True))
        observations, inner, rewards, dones, _ = jax.jit(env.env.env.step_env)(key, inner, own)
        for index, name in enumerate(env.spec.names):
            row = env.observe(state).vector[index, : len(observations[name])]
            np.testing.assert_allclose(row, observations[name], atol=1e-6)
            np.testing.assert_allclose(outcome.rewards[index], rewards[name], atol=1e-6)
        assert outcome.truncated == dones["__all__"] == (count == 3)
        assert not outcome.terminated


@pytest.mark.slow
def test_jaxmarl_smax():
    env = adapt("jaxmarl/HeuristicEnemySMAX", {"map_name": "3m"}, name="smax")
    assert (env.spec.n_agents, env.spec.state_size) == (3, env.env.env.state_size)
    pool, rng = CompiledPool(env, 4), np.random.default_rng(0)
    seen, deaths, defeats = pool.reset(range(4)), 0, 0
    assert seen.action_mask[0, 0].tolist() == [True] * 5 + [False] * 3  # nobody is in range
    for _ in range(60):
        seen, outcome = pool.step(random_actions(env.spec, seen, rng))
        assert not seen.vector[~seen.alive].any() and seen.action_mask.any(axis=-1).all()
        lost = ~seen.alive.any(axis=1)
        assert outcome.terminated[lost].all() and not outcome.info["won"][lost].any()
        deaths, defeats = deaths + (~seen.alive[~lost]).sum(), defeats + lost.sum()
    assert deaths and defeats
    # With the enemies all but gone, the same step is a victory.
    state = jax.tree.map(lambda leaf: leaf[0], pool._reset(np.arange(4, dtype=np.uint32))[0][0])
    units = state.inner.state
    units = units.replace(unit_health=units.unit_health.at[3:].set(0))
    states = jax.tree.map(
        lambda leaf: np.stack([leaf] * 4), state._replace(inner=state.inner.replace(state=units))
    )
    pool._carry = (states, np.zeros(4, bool), *pool._carry[2:])
    _, outcome = pool.step(np.zeros((4, 3), np.int32))
    assert outcome.info["won"].all() and outcome.terminated.all()


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("MPE_simple_sprad_v3", {}, "did you mean 'MPE_simple_spread_v3'"),
        ("MPE_simple_spread_v3", {"max_step": 3}, "did you mean 'max_steps'"),
        ("HeuristicEnemySMAX", {"map_name": "2s3x"}, "did you mean '2s3z'"),
    ],
)
def test_wrong_jaxmarl_names(source, options, message):
    with pytest.raises(SettingsError, match=message):
        adapt(f"jaxmarl/{source}", options, name="jaxmarl")


def test_a_factory_loses_its_checking_wrappers_but_actions_are_still_clipped():
    simple_spread_v4 = mpe2_task("simple_spread_v4")

    def factory():
        return simple_spread_v4.parallel_env(continuous_actions=True)

    original, actions = factory(), np.array([[[0, 9, 0, 0, -4]] * 3], np.float32)
    original.reset(seed=5)
    expected = original.step(dict(zip(original.agents, actions[0], strict=True)))[0]
    with adapt(factory, {}, name="spread", env_workers=0).open(1) as pool:
        pool.reset([5])
        np.testing.assert_array_equal(pool.step(actions)[0].vector[0], list(expected.values()))
