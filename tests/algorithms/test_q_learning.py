from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import (
    Fork,
    Kitchen,
    Treadmill,
    answering,
    assemble,
    clock_at,
    every_episode,
    flat,
    jit,
    one_step,
    rollouts,
    settings_for,
    shaken,
    with_network,
    with_state,
)

from covey.algorithms.value import importance
from covey.algorithms.value.mixers import MonotonicMixer


def target_of(online, lagged, *, reward=0, double_q=True, **step):
    """The target of one step, given the next values. This step's values favour action 0."""
    learner, learned = assemble("iql", Treadmill(), gamma=0.9, double_q=double_q)

    def network(next_values):
        return answering(np.array([[9, -9], next_values], "f4")[:, None, None])

    learned = with_state(
        learned,
        target=(with_network(learned.policy, network(lagged)).weights, learned.state.mixing),
    )._replace(policy=with_network(learned.policy, network(online)))
    batch = one_step(Treadmill().spec, reward, **step)
    errors, values, _ = jit(lambda: learner.errors(learned, batch))()
    assert values.item() == 9
    return values.item() - errors.item()


def test_double_q_takes_its_action_from_the_next_steps_online_values():
    assert target_of([0, 1], [5, 2]) == pytest.approx(1.8, abs=1e-5)
    assert target_of([0, 1], [5, 2], double_q=False) == pytest.approx(4.5)


@pytest.mark.parametrize("double_q", [True, False])
def test_the_target_obeys_the_next_steps_mask(double_q):
    target = target_of([100, 1], [100, 1], next_mask=[0, 1], double_q=double_q)
    assert target == pytest.approx(0.9, abs=1e-5)


def test_nothing_is_bootstrapped_past_a_terminal_state():
    assert target_of([10, 10], [10, 10], reward=1, terminal=True) == 1


def test_qmix_never_falls_as_an_agents_value_rises():
    rng = np.random.default_rng(0)
    mixer = shaken(MonotonicMixer(3, 5, settings_for("qmix", Fork()), rng), size=1.0)
    values, state = (3 * rng.standard_normal((200, size), np.float32) for size in (3, 5))
    slopes = np.asarray(jit(jax.grad(lambda values: mixer(values, state).sum()))(values))
    assert slopes.min() >= 0 and slopes.std() > 1


def table_network(table):
    """A [room, agent, action] table of values, read by Fork's observations."""

    def network(inputs, memory, ended):
        outputs = jnp.einsum("tear,rak->teak", inputs.own[..., :5], table)
        return answering(outputs)(inputs, memory, ended)

    return network


def best_response_values(chances):
    """[room, agent, action] in Fork, when the teammates play by [room, agent, action] `chances`."""
    values = np.zeros((3, 3, 2))
    for room in (2, 1, 0):
        for agent, *actions in np.ndindex(3, 2, 2, 2):
            others = np.prod([chances[room, i, actions[i]] for i in range(3) if i != agent])
            later = 0 if room else values[1 + sum(actions) % 2, agent].max()
            values[room, agent, actions[agent]] += others * (Fork.pay[room, *actions] + later)
    return values


def test_the_raw_ratio_recovers_todays_values_from_stale_data_and_plain_replay_does_not():
    learner, learned = assemble("iql", Fork(), gamma=1.0, importance_sampling=True)
    stale = every_episode(Fork(), replace(learned.policy, epsilon=np.float32(0.7)))
    batch, today = stale.trajectory, shaken(np.zeros((5, 3, 2), "f4"), seed=5)
    truth = best_response_values(0.1 + 0.8 * (today == today.max(-1, keepdims=True)))

    @jit
    def evaluate(table):
        policy = replace(with_network(learned.policy, table_network(table)), epsilon=0.2)
        errors, _, outputs = learner.errors(
            with_state(learned, target=None)._replace(policy=policy), batch
        )
        return errors, learner.log_ratio(policy, batch, outputs)

    rooms = batch.timesteps.observation.vector[:-1].argmax(-1)
    cells = np.ravel_multi_index((rooms, np.arange(3), batch.actions), today.shape).ravel()

    def fitted(ratio):
        """The table at which the weighted squared TD error has no gradient."""
        weights, table = (ratio * batch.played * stale.chance[:, None]).ravel(), 0 * today
        for _ in range(2):
            errors = np.ravel(evaluate(table)[0])
            totals, counts = (
                np.bincount(cells, w, table.size) for w in (weights * errors, weights)
            )
            table = table - (totals / (counts + 1e-30)).reshape(table.shape).astype("f4")
        return table[:3]

    np.testing.assert_allclose(fitted(np.exp(evaluate(today)[1])), truth, atol=1e-5)
    assert np.abs(fitted(1.0) - truth).max() > 0.3


def test_the_weights_are_clipped_then_rooted_then_divided_by_their_running_mean():
    given = {"importance_sampling": True, "gamma": 0.0, "use_parameter_sharing": False}
    learner, learned = assemble("iql", Treadmill(agents=3), **given)
    policy = replace(
        learned.policy,
        weights=jax.tree.map(np.zeros_like, learned.policy.weights),
        epsilon=np.float32(1),
    )
    # Every action has a chance of 1/2 today, and each TD error is 2.
    then = 0.5 / np.array([[[16, 0.5, 0.001]]], "f4")
    batch = one_step(Treadmill(agents=3).spec, reward=2)._replace(log_probs=np.log(then))
    weights = np.sqrt([0.01, 0.016, 2])  # from ratios of 0.0005, 0.016 and 8
    update = jit(lambda learned: learner.update(learned, batch, np.ones(1, bool), clock_at(0)))
    learned = with_state(learned, mean_weight=np.full(3, 0.5, "f4"))._replace(policy=policy)
    for updates, mean in ((0, weights), (5000, 0.99 * 0.5 + 0.01 * weights)):
        after, metrics = update(learned._replace(updates=np.int32(updates)))
        np.testing.assert_allclose(after.state.mean_weight, mean, rtol=1e-5)
        assert metrics["td_loss"] == pytest.approx((2 * weights / mean).mean(), rel=1e-5)
        assert metrics["weight_mean"] == pytest.approx(weights.mean(), rel=1e-5)
        assert metrics["weight_clipped"] == pytest.approx(2 / 3)
        assert metrics["weight_ess"] == pytest.approx(1)


@pytest.mark.parametrize(("algo", "sharing"), [("iql", "group"), ("qmix", False)])
def test_the_gradient_is_that_of_each_parameter_sets_mean_loss(algo, sharing):
    weighted = algo == "iql"
    given = {"use_parameter_sharing": sharing, "importance_sampling": weighted}
    learner, learned = assemble(algo, Kitchen(), **given)
    batch = next(rollouts(Kitchen(), replace(learned.policy, epsilon=np.float32(0.8)), 6, 8))
    real = np.arange(8) < 7
    counted = batch.played & real[:, None]

    @jit
    def both(learned):
        def loss(weights):
            policy = replace(learned.policy, weights=weights)
            errors, _, outputs = learner.errors(learned._replace(policy=policy), batch)
            if not weighted:
                return jnp.mean(errors**2 / 2, where=counted[..., :1])
            ratio = jnp.exp(learner.log_ratio(learned.policy, batch, outputs))
            shares = counted * jnp.sqrt(jnp.clip(ratio, 0.01, 2))
            groups = (np.s_[..., :2], np.s_[..., 2])
            return sum(jnp.average(errors[at] ** 2 / 2, weights=shares[at]) for at in groups)

        squares = jax.tree.leaves(jax.tree.map(jnp.square, jax.grad(loss)(learned.policy.weights)))
        norms = jnp.sqrt(sum(leaf.reshape(len(leaf), -1).sum(1) for leaf in squares))
        return learner.update(learned, batch, real, clock_at(0))[1]["grad_norm"], norms.mean()

    np.testing.assert_allclose(*both(learned), rtol=1e-4)


def test_one_agent_has_weight_one():
    now, then = np.log(np.array([[[0.9]], [[0.1]]], "f4"))
    weights, clipped = jit(
        lambda: importance.tempered_weights(importance.teammates_log_ratio(now, then))
    )()
    assert weights.item() == 1 and not clipped.item()


@pytest.fixture(scope="module")
def fingerprinted():
    given = {"importance_sampling": True, "fingerprint": True, "use_rnn": True}
    learner, learned = assemble("iql", Kitchen(), **given)
    learned = learned._replace(policy=replace(learned.policy, progress=np.float32(0.1)))

    @jit
    def judge(policy, batch):
        errors, _, outputs = learner.errors(learned._replace(policy=policy), batch)
        return errors, learner.log_ratio(policy, batch, outputs)

    played = rollouts(Kitchen(), learned.policy, 6, 8)
    next(played)
    return learned.policy, next(played), lambda *both: jax.device_get(judge(*both))


def test_the_ratio_is_one_on_fresh_data(fingerprinted):
    policy, batch, judge = fingerprinted
    np.testing.assert_allclose(judge(policy, batch)[1][batch.played], 0, atol=1e-5)


def test_a_dead_teammate_is_a_factor_of_one(fingerprinted):
    policy, batch, judge = fingerprinted
    log_ratio = judge(replace(policy, epsilon=np.float32(1)), batch)[1]
    alone = batch.played[..., 0] & ~batch.acted[..., 1]
    # cook_0's only living teammate is the waiter, who now picks evenly from two legal actions.
    assert alone.any()
    truth = np.log(0.5) - batch.log_probs[alone, 2]
    np.testing.assert_allclose(log_ratio[alone, 0], truth, atol=1e-5)


def test_the_loss_reads_stored_fingerprints_and_the_ratio_todays(fingerprinted):
    policy, batch, judge = fingerprinted
    later = replace(policy, progress=np.float32(30))
    restamped = batch._replace(
        timesteps=batch.timesteps._replace(fingerprint=batch.timesteps.fingerprint + 30)
    )
    (errors, ratio), by_today, by_stored = (
        judge(policy, batch),
        judge(later, batch),
        judge(policy, restamped),
    )
    assert np.array_equal(by_today[0], errors) and not np.array_equal(by_today[1], ratio)
    assert np.array_equal(by_stored[1], ratio) and not np.array_equal(by_stored[0], errors)


def test_the_target_network_is_copied_on_schedule_and_padding_teaches_nothing():
    learner, learned = assemble("qmix", Treadmill(agents=3), sync_frequency=3)
    update = jit(lambda *both: learner.update(*both, np.ones(1, bool), clock_at(0))[0])
    batch, start = one_step(Treadmill(agents=3).spec, reward=2), flat(learned.state.target)
    padding = batch._replace(timesteps=batch.timesteps._replace(ended=~batch.timesteps.ended))
    np.testing.assert_array_equal(
        flat(update(learned, padding).policy.weights), flat(learned.policy.weights)
    )
    for _ in range(3):
        np.testing.assert_array_equal(flat(learned.state.target), start)
        learned = update(learned, batch)
    np.testing.assert_array_equal(
        flat(learned.state.target), flat((learned.policy.weights, learned.state.mixing))
    )
    assert not np.array_equal(flat(learned.state.target), start)
