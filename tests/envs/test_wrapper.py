import pickle
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import covey
from covey.envs.registry import built_in_name, make_task, task_name
from covey.envs.vector.batch import CompiledPool
from covey.spaces import Box

PAYOFF = [[1, 2], [3, 4]]


def game(**options):
    return covey.make("games/matrix", payoff=PAYOFF, max_cycles=2, **options)


class Mirrored(covey.Wrapper):
    """Swaps the two actions, multiplies the rewards, and shows each agent its number."""

    def __init__(self, env, factor=10):
        super().__init__(env)
        self.factor = factor
        agents = (replace(agent, observation_space=Box((1,))) for agent in env.spec.agents)
        self.spec = replace(env.spec, agents=tuple(agents))

    def observation(self, observation, state):
        return observation._replace(vector=[[0.0], [1.0]])

    def action(self, actions, state):
        return 1 - actions

    def outcome(self, outcome, state, actions, next_state):
        return outcome._replace(rewards=self.factor * outcome.rewards, info={"first": actions[0]})


class PaidByTheStep(covey.Wrapper):
    def reset(self, key):
        return self.env.reset(key), 0

    def step(self, state, actions, key):
        inner, outcome = self.env.step(state[0], actions, key)
        return (inner, state[1] + 1), outcome._replace(rewards=outcome.rewards + 100 * state[1])

    def observe(self, state):
        return self.env.observe(state[0])


def test_wrappers_change_actions_observations_and_outcomes_and_keep_a_state():
    pool = CompiledPool(make_task(PaidByTheStep(Mirrored(game()))), 3)
    assert pool.reset([0, 1, 2]).vector.tolist() == [[[0], [1]]] * 3
    first, second = (pool.step(np.array([[0, 0], [0, 1], [1, 1]]))[1] for _ in range(2))
    assert first.rewards[:, 0].tolist() == [40, 30, 10]
    assert second.rewards[:, 0].tolist() == [140, 130, 110]
    assert first.info["first"].tolist() == [0, 0, 1]


def test_a_wrapper_steps_the_whole_batch_at_once(monkeypatch):
    task = covey.make("mpe/simple_spread_v4", N=2)
    env, sizes, step_batch = make_task(Mirrored(task)), [], type(task.rules).step_batch

    def counted(self, states, actions, keys):
        sizes.append(len(keys))
        return step_batch(self, states, actions, keys)

    monkeypatch.setattr(type(task.rules), "step_batch", counted)
    keys = jax.random.split(jax.random.key(0), 5)
    jax.eval_shape(lambda: env.step_batch(env.reset_batch(keys), jnp.zeros((5, 2), int), keys))
    assert sizes == [5]


def test_names():
    env = Mirrored(game())
    assert env.task_name == built_in_name(PaidByTheStep(env)) == "games/matrix"
    assert built_in_name("games/matrix") is built_in_name(Mirrored) is None
    assert task_name(env) == task_name(pickle.loads(pickle.dumps(env)))
    other = covey.make("games/matrix", payoff=PAYOFF)
    assert len({*map(task_name, [env, Mirrored(game(), 2), Mirrored(other), game(), other])}) == 5
    assert game() == make_task("games/matrix", {"payoff": PAYOFF, "max_cycles": 2}) != other


def test_mistakes_are_named():
    with pytest.raises(covey.SettingsError, match="did you mean 'smax/3m'"):
        covey.make("smac/3m")
    with pytest.raises(covey.SettingsError, match="did you mean 'max_steps'"):
        covey.make("smax/3m", max_step=3)
    with pytest.raises(covey.TaskError, match=r"takes a covey\.Env"):
        covey.Wrapper("smax/3m")


@pytest.mark.slow
def test_a_wrapped_task_trains_and_resumes_when_it_is_passed_again(tmp_path):
    settings = {"parallels": 16, "horizon_size": 6, "learning_rate": 0.01, "verbose": False}
    covey.get_runner("iac", Mirrored(game()), out=tmp_path, running_steps=1000, **settings).run()
    with pytest.raises(covey.SettingsError, match="pass it again"):
        covey.resume(tmp_path, running_steps=6000)
    result = covey.resume(tmp_path, env=Mirrored(game()), running_steps=6000)
    assert result.mean_return == pytest.approx(80, abs=4)
