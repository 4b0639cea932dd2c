"""A stored run, a result and compiled code must all mean the environment that was trained on."""

import math
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from outside_packages import mpe2_task
from rware.warehouse import RewardType

import covey
from covey.algorithms.resolve import resolve
from covey.config.files import dump_yaml, read_yaml
from covey.core.spaces import Box, Discrete
from covey.envs.registry import make_task, task_name
from covey.studies.execute.server import Server
from covey.studies.plan.runs import PlannedRun

pytestmark = pytest.mark.slow

TINY = {"running_steps": 40, "parallels": 2, "horizon_size": 3, "test_episode": 2, "verbose": False}
LONG_TABLES = np.zeros((40, 40)), np.pad(np.ones((2, 2)), 19)  # which NumPy prints alike


@dataclass
class Wage(covey.Env):
    """One step, which pays `pay` whatever is played."""

    pay: float = 1.0
    spec = covey.TeamSpec((covey.AgentSpec("solo", Box((1,)), Discrete(2)),))

    def reset(self, key):
        return jnp.zeros((1, 1), "f4")

    def observe(self, state):
        return covey.Observation(state)

    def step(self, state, actions, key):
        return state, covey.Outcome(
            jnp.full(1, self.pay, "f4"), jnp.bool(True), jnp.bool(False), {}
        )


def test_an_instance_is_never_taken_for_its_class_or_for_its_earlier_self(tmp_path):
    env = Wage(pay=3.0)
    first = covey.get_runner("iac", env, out=tmp_path, **TINY).run()
    assert first.mean_return == 3
    with pytest.raises(covey.SettingsError, match="pass it again"):
        covey.evaluate(tmp_path)
    env.pay = 5.0
    assert covey.evaluate(tmp_path, env, episodes=2).mean_return == 5


def test_different_factories_have_different_names():
    simple_reference_v3, simple_spread_v4 = map(
        mpe2_task, ("simple_reference_v3", "simple_spread_v4")
    )
    assert task_name(simple_spread_v4.parallel_env) == "python/mpe2.simple_spread_v4:parallel_env"
    sources = [
        simple_reference_v3.parallel_env,
        simple_spread_v4.parallel_env,
        Wage,
        Wage(1),
        Wage(2),
    ]
    sources += [partial(Wage, pay=3), partial(Wage, pay=4)]
    sources += [partial(Wage, pay=table) for table in (*LONG_TABLES, np.array([1e-12 + 1]))]
    sources += [partial(Wage, pay=np.ones(1))]
    assert len(set(map(task_name, sources))) == len(sources)


def test_a_worker_tells_long_tables_apart(tmp_path):
    worker, tasks = Server(lambda: SimpleNamespace(sources={}), tell=None), []
    for table in LONG_TABLES:
        job = {"algo": "iac", "task": "games/matrix", "env_args": {"payoff": table}}
        tasks.append(
            worker.task(PlannedRun("games/matrix", "iac", tmp_path, resolve(job).settings))
        )
    assert tasks[0] is not tasks[1]


def stored_and_read(tmp_path, task, env_args):
    settings = resolve({"algo": "iac", "task": task, "env_args": env_args}).settings
    (tmp_path / "config.yaml").write_text(dump_yaml(settings.effective()))
    return resolve(read_yaml(tmp_path / "config.yaml")).settings.env_args


def test_task_options_come_back_as_they_were_given(tmp_path):
    given = {"start": (0, [1, (2,)]), "prizes": {0: 1.5, (1, 2): "yes"}, "radius": math.inf}
    assert stored_and_read(tmp_path, "python/mine:Env", given) == given
    table = stored_and_read(
        tmp_path, "games/matrix", {"payoff": np.eye(2), "max_cycles": np.int64(3)}
    )
    assert table == {"payoff": [[1, 0], [0, 1]], "max_cycles": 3}
    rewards = stored_and_read(
        tmp_path, "rware/rware-tiny-2ag-v2", {"reward_type": RewardType.TWO_STAGE}
    )
    assert rewards == {"reward_type": "two_stage"}


@pytest.mark.parametrize("value", [{1, 2}, np.eye(2), [len], {"deep": (object(),)}])
def test_an_option_that_cannot_be_stored_is_asked_for_again(value, tmp_path):
    options = stored_and_read(tmp_path, "python/mine:Env", {"walls": value})
    with pytest.raises(covey.SettingsError, match=r"walls .* pass it again"):
        make_task("python/mine:Env", options)


def test_schedules_follow_a_length_given_to_run_and_a_result_stays_as_it_was(tmp_path):
    runner = covey.get_runner("iql", "games/climbing", out=tmp_path, verbose=False, test_episode=2)
    first = runner.run("benchmark", running_steps=5000)
    longer = covey.resume(tmp_path, running_steps=9000)
    assert first.metrics["epsilon"][-1] == pytest.approx(first.settings.end_greedy)
    assert first.policy.origin.steps == first.metrics["step"][-1] == first.steps < longer.steps


def test_a_new_runner_tests_the_run_with_its_own_options_and_its_own_team_reward(tmp_path):
    def runner(**given):
        return covey.get_runner("iac", "games/climbing", log_dir=tmp_path, **TINY, **given)

    plain, longer = runner().run(), runner(env_args={"max_cycles": 40}).run()
    assert runner().run("test").run_dir == plain.run_dir
    assert runner(env_args={"max_cycles": 7}).run("test").run_dir == longer.run_dir
    mean, total = (runner(team_reward=way).run("test").mean_return for way in ("mean", "sum"))
    assert total == 2 * mean != 0


def test_a_presets_values_follow_the_users():
    def settle(algo, task="mpe/simple_spread_v3", **given):
        return resolve({"algo": algo, "task": task}, given).settings

    assert settle("qmix", start_greedy=0.01).end_greedy == 0.01
    assert settle("coma", end_greedy=0.9).start_greedy == 0.9
    assert settle("coma", learning_rate=1e-5).learning_rate_critic is None  # so it follows
    plain, weighted = settle("iql", "smax/3m"), settle("iql", "smax/3m", importance_sampling=True)
    assert weighted.td_lambda == 0 < plain.td_lambda
    slots = {each.batch_size * each.sequence_length for each in (plain, weighted)}
    assert len(slots) == 1  # so that the two can be compared


class Stateful(gymnasium.Env):
    observation_space = gymnasium.spaces.Tuple([gymnasium.spaces.Discrete(2)] * 2)
    action_space = observation_space

    def reset(self, seed=None, options=None):
        return (0, 1), {}

    def step(self, actions):
        return (0, 1), [0.0, 0.0], True, False, {}

    def state(self):
        return np.arange(5.0)


def test_a_state_is_found_behind_gymnasiums_wrappers():
    task = make_task(lambda: gymnasium.wrappers.OrderEnforcing(Stateful()), env_workers=0)
    with task.open(1) as pool:
        assert pool.reset([0]).state.tolist() == [[0, 1, 2, 3, 4]]


X64 = """
import covey
for algo, task in [("qmix", "smax/3m"), ("coma", "lbf/Foraging-6x6-2p-1f-v3")]:
    settings = {"running_steps": 600, "parallels": 4, "test_episode": 2, "use_rnn": True}
    print(covey.get_runner(algo, task, verbose=False, **settings).run().metrics["updates"][-1] > 0)
"""


def test_training_works_where_the_user_has_turned_on_64_bit_numbers(tmp_path):
    environment = os.environ | {"JAX_ENABLE_X64": "1"}
    done = subprocess.run(
        [sys.executable, "-c", X64], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.stdout.split() == ["True", "True"], done.stderr
