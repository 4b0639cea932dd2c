"""Compiled environments through PettingZoo's interface."""

import importlib

import jax
import jax.numpy as jnp
import numpy as np
import pettingzoo
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

from covey.config.task_names import BUILT_IN_FAMILIES
from covey.core.errors import SettingsError, TaskError
from covey.core.spaces import Box, Composite, Discrete, MultiDiscrete
from covey.core.spec import AgentSpec, TeamSpec
from covey.core.trajectories import Observation, Outcome
from covey.envs.base import Env
from covey.envs.catalogue import task_options
from covey.envs.parallel import CompiledParallelEnv

TASKS = [
    ("mpe/simple_spread_v3", {}),
    ("mpe/simple_speaker_listener_v4", {}),
    ("mpe/simple_reference_v3", {"continuous_actions": True}),
    ("lbf/Foraging-8x8-2p-2f-coop-v3", {}),
    ("rware/rware-tiny-2ag-v2", {}),
    ("smax/3m", {}),
    ("games/dec_tiger", {}),
    ("games/matrix", {"payoff": [[1, 2, 3], [4, 5, 6]]}),
]


def compiled(task, **env_args):
    family, task_id = task.split("/")
    options = task_options(family, task_id, env_args)
    return importlib.import_module(f"covey.envs.builtin.{family}.env").make(options)


class Relay(Env):
    """`early` dies on the first step, and time runs out on the third. Actions are the rewards."""

    spec = TeamSpec(
        (
            AgentSpec("early", Composite((Discrete(4),), ("clock",)), Discrete(2)),
            AgentSpec("late", Box((1,)), Discrete(3, start=5)),
        ),
        state_size=1,
    )

    def reset(self, key):
        return jnp.int32(0)

    def step(self, state, actions, key):
        info = {"won": state == 2}
        return state + 1, Outcome(actions.astype(float), jnp.bool(False), state == 2, info)

    def observe(self, state):
        return Observation(
            jnp.stack([jax.nn.one_hot(state, 4), jnp.array([10.0 * state, 0, 0, 0])]),
            action_mask=jnp.array([[True, state == 0, False], [True, False, True]]),
            alive=jnp.array([state == 0, True]),
            state=-state[None],
        )


@pytest.fixture(scope="module")
def relay():
    return CompiledParallelEnv(Relay())


def test_every_family_is_tested():
    assert {task.split("/")[0] for task, _ in TASKS} == set(BUILT_IN_FAMILIES)


@pytest.mark.filterwarnings("error::UserWarning:pettingzoo")
@pytest.mark.parametrize(("task", "env_args"), TASKS, ids=[task for task, _ in TASKS])
def test_a_task_passes_pettingzoos_own_tests(task, env_args):
    env = compiled(task, **env_args)
    parallel_api_test(CompiledParallelEnv(env), num_cycles=600)
    parallel_seed_test(lambda: CompiledParallelEnv(env), num_cycles=30)

    parallel = CompiledParallelEnv(env, render_mode="rgb_array")
    parallel.reset(seed=0)
    for name in parallel.agents:
        parallel.action_space(name).seed(0)
    actions = {name: parallel.action_space(name).sample() for name in parallel.agents}
    for name, observation in parallel.step(actions)[0].items():
        assert parallel.observation_space(name).contains(observation)
    assert parallel.state_space.contains(parallel.state())
    frame = parallel.render()
    assert frame.dtype == np.uint8 and frame.shape[2] == 3 and frame.std() > 0


def test_a_dead_agent_is_terminated_once_and_leaves(relay):
    observations, infos = relay.reset()
    assert observations == {"early": {"clock": 0}, "late": [0]}
    assert infos["early"]["action_mask"].tolist() == [1, 1]
    assert infos["late"]["action_mask"].tolist() == [1, 0, 1]

    observations, rewards, terminated, truncated, _ = relay.step({"late": 7, "early": 1})
    assert observations == {"early": {"clock": 1}, "late": [10]}
    assert rewards == {"early": 1, "late": 2}
    assert terminated == {"early": True, "late": False}
    assert not any(truncated.values())
    assert relay.agents == ["late"] and relay.state().tolist() == [-1]

    assert relay.step({"late": 5, "early": None})[1] == {"late": 0}
    observations, _, terminated, truncated, infos = relay.step({"late": 5})
    assert (observations, terminated, truncated) == (
        {"late": [30]},
        {"late": False},
        {"late": True},
    )
    assert infos["late"]["won"] is True and relay.agents == []
    with pytest.raises(TaskError, match="call reset"):
        relay.step({})


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ({"early": 0}, "late has no action"),
        ({"early": 0, "late": 0}, r"late: .*outside.*Discrete\(3, start=5\)"),
        ({"early": 0.5, "late": 5}, "early: .*outside"),
        ({"early": "left", "late": 5}, "early: .*number"),
        ({"early": 0, "latte": 5}, "did you mean 'late'"),
        ([0, 5], "dict by agent name"),
    ],
)
def test_an_invalid_action_is_refused_and_takes_no_step(relay, actions, message):
    relay.reset()
    with pytest.raises(SettingsError, match=message):
        relay.step(actions)
    assert relay.state().tolist() == [0]


def test_calls_that_cannot_work_say_why():
    with pytest.raises(SettingsError, match="rgb_array"):
        CompiledParallelEnv(Relay(), render_mode="human")
    with pytest.raises(SettingsError, match="rgb_array"):
        CompiledParallelEnv(Relay()).render()
    with pytest.raises(TaskError, match="call reset"):
        CompiledParallelEnv(Relay()).state()


@pytest.fixture(scope="module")
def speaker_listener():
    return CompiledParallelEnv(compiled("mpe/simple_speaker_listener_v4", continuous_actions=True))


def test_later_episodes_differ_and_follow_from_the_seed(speaker_listener):
    def starts(seed):
        return [tuple(speaker_listener.reset(s)[0]["listener_0"]) for s in (seed, None, None)]

    assert starts(0) == starts(0)
    assert len({*starts(0), *starts(1)}) == 6


def test_continuous_actions_are_clipped_and_the_state_joins_the_observations(speaker_listener):
    speaker_listener.reset(seed=0)
    seen, *_ = speaker_listener.step({"speaker_0": [-1, 0.5, 9], "listener_0": [0, 0, 3, 0, 0]})
    np.testing.assert_allclose(seen["listener_0"][[0, 1, 8, 9, 10]], [0.5, 0, 0, 0.5, 1])
    np.testing.assert_array_equal(speaker_listener.state(), np.concatenate(list(seen.values())))


@pytest.mark.filterwarnings("error::UserWarning:pettingzoo")
@pytest.mark.parametrize("shape", [(4,), (2, 2)])
def test_several_choices_have_gymnasiums_masks_and_agents_keep_their_keys(shape):
    class Dials(Env):
        dials = MultiDiscrete(tuple(map(Discrete, (3, 2, 1, 2))), shape, "int32")
        spec = TeamSpec((AgentSpec("7", Box((1,)), dials, key=7),))

        def reset(self, key):
            return jnp.int32(0)

        def step(self, state, actions, key):
            return state + 1, Outcome(jnp.ones(1), jnp.bool(False), state == 3, {})

        def observe(self, state):
            legal = jnp.array([[[0, 0, 1], [0, 1, 0], [1, 0, 0], [1, 0, 0]]], bool)
            return Observation(jnp.zeros((1, 1)), legal)

    env = CompiledParallelEnv(Dials())
    if hasattr(pettingzoo, "make"):  # older releases' test knows only Discrete masks
        parallel_api_test(env, num_cycles=10)
    action = env.action_space(7).sample(env.reset()[1][7]["action_mask"])
    assert action.ravel().tolist() == [2, 1, 0, 0]
