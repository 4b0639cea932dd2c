"""The off-policy actor-critics on small games whose answers are known."""

from dataclasses import dataclass
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import Errand, Kitchen, rollouts, score, train
from scipy import optimize
from small_runs import assert_same_run, stop_at
from units import InUnits

import covey
from covey import AgentSpec, Env, Observation, Outcome, TeamSpec
from covey.core.spaces import Box

pytestmark = pytest.mark.slow

# The peak of a critic that is not smooth lies at one of its corners.
SMOOTH = {"activation": "elu", "training_frequency": 8, "learning_rate_critic": 0.02}


@dataclass(frozen=True)
class Quadratic(Env):
    """Each step shows a new cue, and pays noise less a cost that is 0 only at `best(cue)`."""

    spec = TeamSpec(
        (
            AgentSpec("arm", Box((1,)), Box((2,), -1, 1)),
            AgentSpec("leg", Box((1,)), Box((1,), -1, 3)),
        ),
        max_steps=50,
    )

    @staticmethod
    def best(cue):
        return 0.5 * cue, -0.25, 1 - 0.5 * cue

    def reset(self, key):
        return jax.random.uniform(key, minval=-1), jnp.int32(0)

    def observe(self, state):
        return Observation(jnp.full((2, 1), state[0]))

    def step(self, state, actions, key):
        (cue, steps), (x, y), z = state, actions[0], actions[1, 0]
        cost = (x + z - 1) ** 2 + (x - z + 1 - cue) ** 2 + 2 * (y + 0.25) ** 2
        reward = 0.3 * jax.random.normal(jax.random.fold_in(key, 1)) - cost
        outcome = Outcome(jnp.full(2, reward), steps < 0, steps == 49, {})
        return (self.reset(key)[0], steps + 1), outcome


@cache
def quadratic_run(algo):
    noise = {"start_noise": 0.3, "end_noise": 0.3, "target_noise": 0.0}
    given = {"gamma": 0.5, "buffer_size": 20_000, "use_parameter_sharing": False}
    trainer = train(algo, Quadratic(), 20_000, **noise, **given, **SMOOTH)
    played = next(rollouts(Quadratic(), trainer.policy, 6, 16))
    return trainer, played, jnp.tanh(trainer.policy.outputs(played))


@pytest.mark.parametrize("algo", ["maddpg", "matd3"])
def test_deterministic_actors_find_the_optimum_of_a_quadratic_game(algo):
    trainer, played, chosen = quadratic_run(algo)
    actions = trainer.policy.to_environment(chosen).reshape(-1, 4).T
    cues = played.timesteps.observation.vector[:, :, 0].ravel()
    for found, best in zip(actions[:3], Quadratic.best(cues), strict=True):
        assert np.abs(found - best).mean() < 0.06


def test_the_lesser_of_two_critics_does_not_overestimate_noisy_rewards():
    trainer, played, chosen = quadratic_run("matd3")
    learned = trainer.state.common.train
    critics = learned.state.critics
    situation = critics.situation(learned, played.timesteps, played.memory)[0]
    # No policy is worth more than 0, and a step's noise is 0.3.
    assert -0.2 < critics(situation, chosen, learned.policy).min(0).mean() < 0.02


def near_a_half(cues, actions):
    return -2 * (actions[0, 0] - 0.5) ** 2


def test_at_a_fixed_temperature_the_policy_is_the_best_squashed_normal():
    env, temperature = Errand((Box((1,), -1, 1),), near_a_half), 0.4
    fixed = {"use_automatic_entropy_tuning": False, "alpha": temperature}
    policy = train("masac", env, 20_000, **fixed, **SMOOTH).policy
    normal = np.linspace(-7, 7, 2001)
    shares = np.exp(-(normal**2) / 2) / np.exp(-(normal**2) / 2).sum()

    def loss(parameters):
        before = parameters[0] + parameters[1] * normal
        entropy = np.log(parameters[1]) - 2 * np.log(np.cosh(before))
        return -shares @ (-2 * (np.tanh(before) - 0.5) ** 2 + temperature * entropy)

    best = optimize.minimize(loss, [0, 1], bounds=[(-2, 2), (0.01, 3)]).x
    found = policy.distribution(next(rollouts(env, policy, 6, 4)))
    np.testing.assert_allclose(found.mean, best[0], atol=0.05)
    np.testing.assert_allclose(np.exp(found.log_std), best[1], atol=0.05)


def test_memory_masks_deaths_and_unequal_spaces_are_learned():
    given = {"use_rnn": True, "use_parameter_sharing": "group", "gamma": 0.3, "td_lambda": 0.5}
    trainer = train(
        "masac", Kitchen(), 8000, **given, training_frequency=16, tau=0.05, batch_size=16
    )
    scores = score(trainer)
    assert scores.returns.sum() > 0.97 * Kitchen.best_returns(scores.lengths).sum()


def test_a_run_resumes_exactly_and_other_units_give_the_same_run(tmp_path):
    def run(name, env, **given):
        small = {"running_steps": 600, "test_episode": 2, "verbose": False, "log_interval": 100}
        small |= {"actor_hidden_size": [7], "critic_hidden_size": [9], "training_frequency": 8}
        return covey.get_runner("masac", env, out=tmp_path / name, **small, **given).run()

    env = InUnits(Quadratic())
    whole = run("whole", env)
    run("cut", env, callbacks=stop_at(300))
    covey.resume(tmp_path / "cut", env=env)
    assert_same_run(whole.run_dir, tmp_path / "cut")

    odd = run("odd", InUnits(Quadratic(), scale=1e6, offset=1e7, reward_scale=1e-4)).metrics
    assert whole.metrics["updates"][-1] > 50
    for name, unit in (("entropy", 1), ("critic_loss", 1), ("q_value", 1e-4)):
        assert odd[name][-1] / unit == pytest.approx(whole.metrics[name][-1], rel=0.02), name
