"""Each estimator against the gradient and the values that enumerating every episode gives."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from probes import (
    CRITICS,
    PLAIN,
    Fork,
    Riddle,
    answering,
    assemble,
    estimate,
    every_episode,
    flat,
    jit,
    optimised,
    settings_for,
    with_state,
)

import covey
from covey.algorithms.registry import find_algorithm
from covey.training.trainer import Trainer

FULL_HISTORIES = {"use_rnn": True, "use_last_action": True}


def lambda_of(algo, value):
    names = {"td_lambda", "gae_lambda"} & find_algorithm(algo).settings.model_fields.keys()
    return dict.fromkeys(names, value)


def per_agent(facts, agents):
    """[time, env, fact] as something that each agent knows."""
    return np.repeat(facts[:, :, None], agents, axis=2)


def with_action(known, actions):
    return np.concatenate([known, actions[..., None]], axis=-1)


def perfect_outputs(episodes, estimator, inputs):
    """What a network would give if it learned all that its inputs can tell."""
    actions, known = episodes.trajectory.actions[1:], np.asarray(inputs.own)
    if inputs.shared is not None:
        known = np.concatenate([known, per_agent(np.asarray(inputs.shared), 2)], axis=-1)
    known = known[1:]
    # The padding and the terminal slot get values that must never be used.
    outputs = np.full((4, *actions.shape[1:], 4 if estimator.kind == "q" else 1), 50, "f4")
    if estimator.kind != "q":
        outputs[1:3, ..., 0] = episodes.exact_values(known)
        return outputs
    taken = episodes.exact_values(with_action(known, actions))
    for time, env, agent in np.ndindex(actions.shape):
        alike = (known[: time + 1, :, agent] == known[: time + 1, env, None, agent]).all((0, 2))
        own = actions[time, env, agent]
        outputs[1 + time, alike, agent, own] = taken[time, env, agent]
    return outputs


def expected_gradient(algo, **given):
    """The learner's expected gradient with a perfect critic, and the true gradient."""
    given = PLAIN | FULL_HISTORIES | lambda_of(algo, 0.3) | given
    size = 2048 if given.get("coordination") == "message" else 128
    learner, learned = assemble(algo, Riddle(), parallels=size, **given)
    episodes = every_episode(Riddle(), learned.policy)
    trajectory = episodes.trajectory
    inputs = jit(lambda *both: estimate(learner, *both)[1])(learned, trajectory)
    pairs = zip(learner.critic.estimators, inputs, strict=True)
    outputs = [perfect_outputs(episodes, *pair) for pair in pairs]

    @jit
    def gradient(learned, trajectory, outputs):
        learned = with_state(learned, target=None)
        perfect = [answering(each) for each in outputs]
        memories = (trajectory.memory,) * len(outputs)
        estimates, inputs, _ = learner.estimate(
            with_state(learned, critic=perfect)._replace(per_env=memories),
            trajectory,
            jax.random.key(0),
        )
        batch = learner.prepare(learned, trajectory, estimates, inputs)[1]
        # The loss is a mean over 2 steps, 2 agents and the episodes, as if they had been sampled.
        batch = batch._replace(
            actor_weights=batch.actor_weights * 4 * size * episodes.chance[:, None]
        )

        def gain(weights):
            policy = replace(learned.policy, weights=weights)
            return -learner.actor_loss(policy, batch, trajectory.memory)[0]

        return jax.grad(gain)(learned.policy.weights)

    return gradient(learned, trajectory, outputs), episodes.gradient


@pytest.mark.parametrize("clipped", [False, True], ids=["plain", "clipped"])
@pytest.mark.parametrize("algo", CRITICS)
def test_the_expected_gradient_is_the_true_one(algo, clipped, monkeypatch):
    if clipped:  # PPO's objective, on this algorithm's critic
        ppo = SimpleNamespace(settings=SimpleNamespace(clip_range=0.2))
        objective = staticmethod(partial(covey.algorithm("ippo").objective, ppo))
        monkeypatch.setattr(covey.algorithm(algo), "objective", objective)
    estimated, true = map(flat, expected_gradient(algo))
    assert np.abs(true).max() > 0.05
    np.testing.assert_allclose(estimated, true, atol=1e-5)


@pytest.mark.parametrize("algo", ["iac", "mappo"])
def test_a_senders_expected_gradient_is_the_true_one(algo):
    estimated, true = expected_gradient(algo, coordination="message", message_bits=1)
    np.testing.assert_allclose(flat(estimated), flat(true), atol=1e-5)
    # The first output is the message's logit, so only the sender's term reaches its bias.
    assert abs(true.network.head[-1].dense.bias.ravel()[0]) > 1e-4


def true_values(episodes, algo):
    """What each of the algorithm's estimators stands for, by its definition."""
    trajectory = episodes.trajectory
    seen, actions = trajectory.timesteps.observation, trajectory.actions[1:]
    agents, before = actions.shape[2], np.stack([0 * actions[0], actions[0]])
    history = with_action(seen.vector[1:3], before)
    central = np.concatenate([history, per_agent(seen.state[1:3], agents)], axis=-1)
    joint = np.concatenate([central, per_agent(actions, agents)], axis=-1)
    known = {
        "iac": [history],
        "iac_q": [with_action(history, actions)],
        "central_v": [central],
        "central_qv": [joint, central],
        "coma": [joint],
    }
    return [episodes.exact_values(each) for each in known[algo]]


@pytest.mark.parametrize("algo", CRITICS)
@pytest.mark.parametrize(
    ("env", "networks", "lambdas"),
    [(Riddle(), FULL_HISTORIES, [1.0]), (Fork(), {}, [0.0, 0.6])],
    ids=["partly observed", "fully observed"],
)
@optimised()
@pytest.mark.slow
def test_a_critic_learns_the_values_of_a_fixed_policy(algo, env, networks, lambdas):
    given = networks | {"gamma": 1.0, "horizon_size": 5}
    given |= {"learning_rate": 1e-20, "learning_rate_critic": 0.015, "running_steps": 400_000}
    if "q_critic" in find_algorithm(algo).settings.kinds:
        given |= {"start_greedy": 0.3, "end_greedy": 0.3}
    given["parallels"] = 16 * env.chances if env.chances > 1 else 64  # one for each episode
    learner, start = assemble(algo, env, **given)
    episodes = every_episode(env, start.policy)
    values_of = jit(lambda *both: [each.value[1:] for each in estimate(learner, *both)[0]])
    for lambda_ in lambdas:
        trainer = Trainer(
            settings_for(algo, env, **given, **lambda_of(algo, lambda_)), env, start.policy
        )
        trainer.advance(given["running_steps"])
        learned = values_of(trainer.state.common.train, episodes.trajectory)
        for values, truth in zip(learned, true_values(episodes, algo), strict=True):
            error = np.sqrt(episodes.chance @ np.square(values - truth).mean((0, 2)))
            assert error < 0.03 < truth.std() / 4
