import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toy_envs import Cameras, Depot, Relay, Walk

from covey.core.errors import SettingsError, TaskError
from covey.core.spaces import Box, Discrete
from covey.core.spec import AgentSpec, TeamSpec
from covey.core.trajectories import Observation, Outcome
from covey.envs.base import Env
from covey.envs.check import check_built
from covey.envs.random_play import random_actions
from covey.envs.registry import adapt


def checked(source, **env_args):
    task = adapt(source, env_args, name="toy", env_workers=0)
    return check_built(task, environments=3, steps=12, longest_episode=40)


class Counter(Env):
    spec = TeamSpec(tuple(AgentSpec(name, Box((3,), 0, 9), Discrete(4)) for name in "ab"))

    def __init__(self, flaw=None):
        self.flaw = flaw

    def reset(self, key):
        return {"t": jnp.int32(0), "luck": jax.random.uniform(key)}

    def step(self, state, actions, key):
        state = state | {"t": state["t"] + (1.0 if self.flaw == "dtype" else 1)}
        rewards = jnp.ones(()) if self.flaw == "rewards" else jnp.ones(2)
        if self.flaw == "branch" and state["t"] > 2:
            rewards = -rewards
        if self.flaw == "values":
            rewards = rewards.at[1].set(jnp.where(state["t"] == 2, jnp.nan, 1))
        return state, Outcome(rewards, jnp.bool(False), state["t"] == 4, {"t": state["t"]})

    def observe(self, state):
        shift = 8 * state["t"] * (self.flaw == "values")
        return Observation(jnp.full((2, 5 if self.flaw == "vector" else 3), state["luck"] + shift))


@pytest.mark.parametrize(("source", "env_args"), [(Walk, {}), (Depot, {"limit": 3}), (Counter, {})])
def test_sound_environments_pass(source, env_args):
    report = checked(source, **env_args)
    assert report.ok and report.episodes >= 6 and report.steps_per_second > 0
    assert "observations Box[3], actions Discrete(4)" in str(report)
    assert str(report).endswith("No problems found.")


@pytest.mark.parametrize("source", [Relay, Cameras])
def test_a_fixed_start_is_only_a_possible_problem(source):
    report = checked(source)
    assert report.ok
    assert "Possible problem: different seeds give the same episodes" in str(report)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_the_largest_float_is_no_bound_on_random_actions(kind):
    largest = float(np.finfo(kind).max)
    spec = TeamSpec((AgentSpec("solo", Box((1,)), Box((2,), -largest, largest)),))
    actions = random_actions(spec, Observation(np.zeros((50, 1, 1))), np.random.default_rng(0))
    assert 0.5 < np.abs(actions).max() <= 1


def test_several_problems_are_listed_together():
    class Careless(Walk):
        def reset(self, seed=None, options=None):
            return super().reset()

        def step(self, actions):
            observations, _, *rest = super().step(actions)
            return observations, 0, *rest

    report = checked(Careless, limit=1000, fault="outside")
    outside, repeat = report.problems
    assert "step 3: agent 'b': entry 0 of the observation is -5, outside its space" in outside
    assert "do not repeat" in repeat
    assert "no episode ended in 40 steps" in report.notices[-1]
    assert "every reward was zero" in report.possible_problems[0]


def test_an_exception_is_a_problem_and_not_a_crash():
    (problem,) = checked(Walk, fault="raise").problems
    assert "step 3: RuntimeError: the belt snapped" in problem


def test_a_compiled_environments_values():
    text = "\n".join(checked(Counter, flaw="values").problems)
    assert "step 2: agent 'b': the reward holds NaN" in text
    assert "step 2: agent 'a': entry 0 of the observation is 16" in text


@pytest.mark.parametrize(
    ("flaw", "message"),
    [
        ("vector", r"Observation.vector has shape \(2, 5\), but .* \(2, 3\)"),
        ("rewards", r"Outcome.rewards has shape \(\), but .* \(2,\)"),
        ("dtype", r"state\['t'\] is int32\[\] after reset, but float32\[\] after step"),
        ("branch", r"(?s)TracerBoolConversionError.*test_check.py"),
    ],
)
def test_a_compiled_environments_shapes(flaw, message):
    with pytest.raises(TaskError, match=message):
        adapt(Counter, {"flaw": flaw}, name="counter")


def test_a_ready_compiled_environment_is_used_as_it_is():
    env = Counter()
    assert adapt(env, {}, name="counter", log_info=("t",)).env is env
    with pytest.raises(SettingsError, match="unknown log_info key 'tt'"):
        adapt(env, {}, name="counter", log_info=("tt",))
    with pytest.raises(SettingsError, match="already built"):
        adapt(env, {"flaw": np.nan}, name="counter")
