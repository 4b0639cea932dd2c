"""HAPPO, QPLEX and optimistic advantages, against known answers."""

import itertools

import jax
import numpy as np
import pytest
from probes import (
    PLAIN,
    Fork,
    Kitchen,
    Treadmill,
    answering,
    assemble,
    clock_at,
    estimate,
    flat,
    jit,
    one_step,
    rollouts,
    score,
    shaken,
    train,
    with_blank_per_env,
    with_network,
    with_state,
)
from small_runs import COMMON, assert_same_run, stop_at

import covey
from covey.envs.registry import make_task

UNSHARED = {"use_parameter_sharing": False, "parallels": 4, "optimizer": "rmsprop"}
TRAP = [[8, -12, -12], [-12, 0, 0], [-12, 0, 0]]


def test_with_one_agent_happo_is_mappo():
    given = UNSHARED | {"n_epochs": 2, "n_minibatch": 2}
    (happo, start), (mappo, _) = (assemble(a, Treadmill(), **given) for a in ("happo", "mappo"))
    rollout = next(rollouts(Treadmill(), start.policy, 6, 4))
    start = with_blank_per_env(happo, start, rollout)
    ours, theirs = jit(lambda: [a.learn(start, rollout, clock_at(0)) for a in (happo, mappo)])()
    assert not np.allclose(flat(ours[0].policy), flat(start.policy), atol=1e-3)
    np.testing.assert_allclose(flat(ours), flat(theirs), atol=1e-5)  # the metrics too


def test_each_happo_agents_advantage_is_weighted_by_the_ratios_of_those_before_it():
    given = UNSHARED | {"n_epochs": 1, "n_minibatch": 1, "use_last_action": True}
    (happo, start), (mappo, _) = (assemble(a, Kitchen(), **given) for a in ("happo", "mappo"))
    rollout, clock = next(rollouts(Kitchen(), start.policy, 6, 4)), clock_at(0)
    start, rollout = jax.device_put((with_blank_per_env(happo, start, rollout), rollout))

    @jit
    def mappo_weighted_by(factor):
        prepared, batch, _ = mappo.prepare(start, rollout, *estimate(mappo, start, rollout)[:2])
        batch = batch._replace(advantages=batch.advantages * factor)
        policy = mappo.optimise(prepared, rollout, batch, start.per_env, clock)[0].policy
        return policy.weights, policy.distribution(rollout).log_prob(rollout.actions)

    learned = jit(lambda: happo.learn(start, rollout, clock)[0].policy.weights)()
    factor = np.ones((6, 4, 1), "f4")
    for agent in happo.order(clock).tolist():
        weights, log_probs = jax.device_get(mappo_weighted_by(factor))
        ours, truth = jax.tree.map(lambda x, at=agent: x[at], (learned, weights))
        np.testing.assert_allclose(flat(ours), flat(truth), atol=1e-4)
        ratio = np.where(rollout.acted, np.exp(log_probs - rollout.log_probs), 1)
        factor = factor * ratio[..., [agent]]
    assert np.abs(factor - 1).max() > 0.1


def test_happo_takes_its_agents_in_every_order():
    happo = assemble("happo", Fork())[0]
    keys = np.random.default_rng(0).integers(2**32, size=(100, 2), dtype=np.uint32)
    orders = jit(jax.vmap(lambda key: happo.order(clock_at(0)._replace(key=key))))(keys)
    assert set(map(tuple, orders.tolist())) == set(itertools.permutations(range(3)))


@pytest.mark.parametrize(("optimism", "truth"), [(0, [-4, 2]), (0.75, [-1, 2]), (1, [0, 2])])
def test_optimism_shrinks_negative_advantages_alone(optimism, truth):
    given = PLAIN | {"parallels": 1, "n_minibatch": 1, "optimism": optimism}
    learner, start = assemble("ippo", Treadmill(), **given)
    start = with_state(start, critic=[answering(np.full((2, 1, 1, 1), 5, "f4"))])

    @jit
    def advantage(step):
        at = start._replace(per_env=[step.memory])
        return learner.prepare(start, step, *learner.estimate(at, step, None)[:2])[1].advantages

    steps = (one_step(Treadmill().spec, reward, terminal=True) for reward in (1, 7))
    assert [advantage(step).item() for step in steps] == truth


def test_whatever_its_weights_qplex_values_the_agents_own_best_actions_highest():
    learner, start = assemble("qplex", Fork(), parallels=8, batch_size=8)
    rollout = next(rollouts(Fork(), start.policy, 2, 1))
    rollout = rollout.of_environments(np.zeros(8, int))
    joint = np.array(list(itertools.product((0, 1), repeat=3)), "i4")
    rollout = rollout._replace(actions=np.broadcast_to(joint, (2, 8, 3)))

    @jit
    def team_values(own, mixing):
        policy = with_network(start.policy, answering(jax.numpy.broadcast_to(own, (3, 8, 3, 2))))
        changed = with_state(start, mixing=mixing, target=None)._replace(policy=policy)
        return learner.errors(changed, rollout)[1][1, :, 0]

    for seed in range(20):
        own = np.random.default_rng(seed).standard_normal((3, 2), np.float32)
        values = team_values(own, shaken(start.state.mixing, seed, size=1.0))
        assert joint[np.argmax(values)].tolist() == own.argmax(1).tolist()


@pytest.mark.slow
def test_qplex_learns_a_table_that_no_monotonic_mix_can_hold():
    given = {"end_greedy": 1.0, "training_frequency": 8, "batch_size": 64, "use_rewnorm": False}
    env = make_task("games/matrix", {"payoff": TRAP})
    trainer = train("qplex", env, 8000, **given)
    assert score(trainer, episodes=1).returns.tolist() == [8]
    rollout = next(rollouts(env, trainer.policy, 2, 9))
    joint = np.array(list(np.ndindex(3, 3)), "i4")
    rollout = rollout._replace(actions=np.broadcast_to(joint, (2, 9, 2)))
    values = jit(trainer.algorithm.errors)(trainer.state.common.train, rollout)[1]
    np.testing.assert_allclose(values[1].reshape(3, 3), TRAP, atol=1)


@pytest.mark.slow
@pytest.mark.parametrize(("optimism", "is_found"), [(0, False), (1, True)])
def test_optimism_finds_the_top_of_the_climbing_game(optimism, is_found):
    given = {"optimism": optimism, "gae_lambda": 0.0, "use_advnorm": True, "n_epochs": 1}
    trainer = train("ippo", make_task("games/climbing"), 19_000, n_minibatch=1, **given)
    assert (score(trainer, episodes=1, greedy=True).mean_return == 275) == is_found


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "given"),
    [("happo", {"optimism": 0.5, "coordination": "message"}), ("qplex", {"batch_size": 10})],
)
def test_a_stopped_run_resumes_to_the_same_bits(algo, given, tmp_path):
    settings = COMMON | given | {"running_steps": 1200}
    covey.train(algo, "games/blind_cook", out=tmp_path / "whole", **settings)
    covey.train(
        algo, "games/blind_cook", out=tmp_path / "cut", callbacks=[stop_at(500)], **settings
    )
    assert covey.load_policy(tmp_path / "cut").origin.steps < 1200
    covey.resume(tmp_path / "cut")
    assert_same_run(tmp_path / "cut", tmp_path / "whole")
