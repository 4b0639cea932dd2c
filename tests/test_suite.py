"""The tasks on which the defaults are judged."""

import sys
from pathlib import Path
from pkgutil import resolve_name

import jax
import numpy as np
import pytest

import covey

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))

from suite import TASKS, batteries, disguised, example

WITH_RULES = [name for name, task in TASKS.items() if task.rule]


def everyone(task, script):
    env = resolve_name(task.task.removeprefix("python/"))()
    names = env.spec.names if isinstance(env, covey.Env) else env.possible_agents
    return covey.Team(dict.fromkeys(names, script))


@pytest.mark.parametrize("name", WITH_RULES)
def test_a_simulator_is_sound_and_its_rule_beats_random_play(name):
    task = TASKS[name]
    assert not covey.check(task.task).problems
    ruled, random = (
        covey.evaluate(everyone(task, script), task.task, 4).returns
        for script in (resolve_name(task.rule), "random")
    )
    assert (ruled > random).all()


def test_the_compiled_batteries_step_like_the_example():
    plain, compiled = example.Batteries(), batteries.Batteries()
    seen, _ = plain.reset(seed=3)
    day = batteries.Day(plain.sun_forecast, plain.demand_w, plain.prices, np.zeros(4))
    step, observe = jax.jit(compiled.step), jax.jit(compiled.observe)
    for actions in np.random.default_rng(0).uniform(-3000, 5000, (24, 4, 1)):
        seen, rewards, ended, _, info = plain.step(dict(zip(seen, actions, strict=True)))
        day, outcome = step(day, actions, None)
        np.testing.assert_allclose(observe(day).vector, list(seen.values()), rtol=1e-4, atol=0.02)
        np.testing.assert_allclose(outcome.rewards, list(rewards.values()), atol=1e-3)
        assert outcome.terminated == ended["home_0"]
    assert not plain.agents
    assert 0 < outcome.info["over_kwh"].item() == pytest.approx(info["home_0"]["over_kwh"], 1e-4)


def test_the_compiled_batteries_draw_days_like_the_example():
    count, plain, drawn = 3000, example.Batteries(), []
    for seed in range(count):
        plain.reset(seed)
        drawn.append([*plain.demand_w.ravel(), *plain.prices, plain.sun_forecast])
    days = jax.jit(batteries.Batteries().reset_batch)(jax.random.split(jax.random.key(0), count))
    compiled = np.column_stack([days.demand_w.reshape(count, -1), days.prices, days.sun_forecast])
    standard = (compiled - np.mean(drawn, 0)) / np.std(drawn, 0)
    np.testing.assert_allclose(standard.mean(0), 0, atol=0.11)
    np.testing.assert_allclose(standard.std(0), 1, atol=0.07)


def test_a_disguise_changes_the_units_and_nothing_else():
    task = TASKS["speaker"]
    env = disguised.speaker()
    original = covey.parallel_env(task.original).possible_agents
    assert not set(original) & set(env.spec.names)
    hidden, plain = (
        covey.evaluate(covey.Team(dict.fromkeys(names, lambda _: 1)), source, 3).returns
        for names, source in ((env.spec.names, task.task), (original, task.original))
    )
    np.testing.assert_allclose(hidden / task.reward_factor, plain, rtol=1e-4)
