from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pytest
from probes import (
    PLAIN,
    Errand,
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
    seeing,
    shaken,
    with_blank_per_env,
    with_network,
    with_state,
)

from covey.core.spaces import Box
from covey.maths.statistics import Moments

ENVS = 10
EVERYTHING = {"use_rnn": True, "use_last_action": True, "use_obsnorm": True, "parallels": ENVS}


def batch_of(learner, learned, trajectory):
    return learner.prepare(learned, trajectory, *estimate(learner, learned, trajectory)[:2])[1]


def second_rollout(env, policy):
    """It starts and ends in mid-episode, with memories that are not empty."""
    played = rollouts(env, policy, horizon=7, size=ENVS)
    next(played)
    return next(played)


@cache
def kitchen_trajectory():
    return second_rollout(Kitchen(), assemble("iac", Kitchen(), **EVERYTHING)[1].policy)


def constant(value, agents=1, outputs=1):
    return answering(np.full((2, 1, agents, outputs), value, "f4"))


@pytest.mark.parametrize(("terminal", "target"), [(True, 1), (False, 1 + 0.9 * 10)])
def test_only_a_terminal_state_stops_the_target_critics_bootstrap(terminal, target):
    learner, learned = assemble("iac_q", Treadmill(), parallels=1, use_value_norm=False)
    learned = with_state(learned, critic=[constant(3, outputs=2)], target=[constant(10, outputs=2)])
    step = one_step(Treadmill().spec, reward=1, terminal=terminal)
    (q,) = jit(
        lambda: learner.estimate(learned._replace(per_env=[step.memory]), step, jax.random.key(0))[
            0
        ]
    )()
    assert (q.value.item(), q.returns.item()) == pytest.approx((3, target))


def test_value_scaling_is_undone_before_the_advantage():
    learner, learned = assemble("iac", Treadmill(), parallels=1, use_advnorm=False)
    scale = Moments(*np.array([[1e6], [100], [25]], "f4"))
    learned = with_state(learned, critic=[constant(0)], return_moments=scale)

    @jit
    def advantage_and_target(step):
        estimates, inputs, _ = learner.estimate(
            learned._replace(per_env=[step.memory]), step, jax.random.key(0)
        )
        batch = learner.prepare(learned, step, estimates, inputs)[1]
        return batch.advantages[0, 0, 0], batch.targets[0][0, 0, 0]

    for reward, truth in ((100, [0, 0]), (110, [10, 2])):
        step = one_step(Treadmill().spec, reward, terminal=True)
        np.testing.assert_allclose(advantage_and_target(step), truth, atol=1e-3)


def test_a_new_scale_of_returns_leaves_the_values_as_they_were():
    learner, learned = assemble("central_qv", Kitchen(), use_popart=True, **EVERYTHING)
    scale = Moments(*np.outer([100, 3, 4], np.ones(Kitchen().spec.n_agents)).astype("f4"))

    @jit
    def before_and_after(learned, trajectory):
        estimates, inputs, _ = estimate(learner, learned, trajectory)
        moved = learner.prepare(learned, trajectory, estimates, inputs)[0]
        return estimates, estimate(learner, moved, trajectory)[0], moved.state.return_moments

    before, after, new = before_and_after(
        with_state(learned, return_moments=scale), kitchen_trajectory()
    )
    assert np.abs(new.mean - scale.mean).min() > 0.1
    np.testing.assert_allclose(np.array(after), np.array(before), atol=1e-4)


def test_exploration_is_applied_once_in_acting_and_in_the_loss():
    learner, learned = assemble("coma", Treadmill(), parallels=1, **PLAIN)
    step, size = one_step(Treadmill().spec, reward=1, terminal=True, action=1), 1000

    def certain(inputs, memory, ended):
        logits = np.broadcast_to(np.array([50, -50], "f4"), (*ended.shape, 1, 2))
        return answering(logits)(inputs, memory, ended)

    policy = replace(with_network(learned.policy, certain), epsilon=np.float32(0.2))
    timestep = jax.tree.map(lambda leaf: np.repeat(leaf[0], size, axis=0), step.timesteps)
    evenly = (np.arange(size, dtype="f4")[:, None] + 0.5) / size
    choice = jit(lambda: policy.choose(timestep, np.zeros((size, 1, 0), "f4"), evenly, None))()
    ones = np.asarray(choice.actions) == 1
    assert ones.mean() == pytest.approx(0.1)
    np.testing.assert_allclose(np.exp(choice.log_probs)[ones], 0.1, rtol=1e-5)

    @jit
    def loss():
        batch = batch_of(learner, learned, step)._replace(advantages=np.ones((1, 1, 1), "f4"))
        return learner.actor_loss(policy, batch, step.memory)[0]

    assert loss() == pytest.approx(-np.log(0.1), rel=1e-5)


def distance(cues, actions):
    return -abs(actions).sum()


@pytest.mark.parametrize(
    ("env", "given"),
    [
        (Kitchen(), {"coordination": "message", "use_parameter_sharing": "group"}),
        (Errand((Box((3,), -0.1, 0.1), Box((2,))), distance), {"coordination": "signal"}),
    ],
    ids=["messages", "boxes"],
)
def test_ppos_ratio_is_one_before_the_first_update(env, given):
    learner, learned = assemble("mappo", env, **EVERYTHING, **given)
    trajectory = second_rollout(env, learned.policy)
    assert trajectory.timesteps.ended[1:-1].any()

    @jit
    def metrics(learned, trajectory):
        batch = batch_of(learner, learned, trajectory)
        return learner.actor_loss(learned.policy, batch, trajectory.memory)[1]

    before = metrics(learned, trajectory)
    assert abs(before["approx_kl"]) < 1e-7 and before["clip_fraction"] == 0
    moved = replace(learned.policy, weights=shaken(learned.policy.weights, seed=1))
    assert metrics(learned._replace(policy=moved), trajectory)["clip_fraction"] > 0.1


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss"), [(1.5, 2, -2.4), (0.5, 2, -1), (1.5, -2, 3), (0.5, -2, 1.6)]
)
def test_ppo_clips_only_what_flatters_the_objective(ratio, advantage, loss):
    assert clipped_loss()(np.float32(ratio), np.float32(advantage)) == pytest.approx(loss)


@pytest.mark.parametrize("repeats", [{"n_epochs": 10}, {"n_minibatch": 2}], ids=str)
def test_a_repeated_pass_gives_the_present_policys_gradient_from_older_actions(repeats):
    learner, learned = assemble("iac", Treadmill(), parallels=2, **PLAIN, **repeats)
    step, then, advantages = one_step(Treadmill().spec, reward=1), (0.9, 0.1), (1.0, 3.0)

    @jit
    def gradient(logits, action, chance, advantage):
        ones = np.ones((1, 1, 1), "f4")
        batch = batch_of(learner, learned, step)._replace(
            actions=action * ones.astype("i4"),
            log_probs=jax.numpy.log(chance) * ones,
            advantages=advantage * ones,
            actor_weights=ones,
        )

        def loss(logits):
            policy = with_network(learned.policy, answering(logits.reshape(1, 1, 1, 2)))
            return learner.actor_loss(policy, batch, step.memory)[0]

        return jax.grad(loss)(logits)

    each = (then[u] * gradient(np.zeros(2, "f4"), u, then[u], advantages[u]) for u in (0, 1))
    # At even odds, the slope of the expected advantage by the second logit is (3 - 1) / 4.
    np.testing.assert_allclose(sum(each), [0.5, -0.5], rtol=1e-5)


@cache
def clipped_loss():
    learner, learned = assemble("ippo", Treadmill(), parallels=1, clip_range=0.2, **PLAIN)
    step = one_step(Treadmill().spec, reward=1)
    even = with_network(learned.policy, answering(np.zeros((1, 1, 1, 2), "f4")))

    @jit
    def loss(ratio, advantage):
        ones = np.ones((1, 1, 1), "f4")
        batch = batch_of(learner, learned, step)
        batch = batch._replace(
            log_probs=jax.numpy.log(0.5 / ratio) * ones, advantages=advantage * ones
        )
        return learner.actor_loss(even, batch, step.memory)[0]

    return loss


def test_a_dead_agent_leaves_the_actors_loss_but_still_gets_the_teams_reward():
    given = EVERYTHING | {"use_parameter_sharing": False, "gae_lambda": 1.0}
    learner, learned = assemble("iac", Kitchen(), **given)
    trajectory = kitchen_trajectory()

    @jit
    def gradient(learned, trajectory):
        batch = batch_of(learner, learned, trajectory)

        def loss(weights):
            policy = replace(learned.policy, weights=weights)
            return learner.actor_loss(policy, batch, trajectory.memory)[0]

        return jax.tree.map(lambda leaf: leaf[1], jax.grad(loss)(learned.policy.weights))

    dead = trajectory.played & ~trajectory.acted
    last_alive = trajectory.acted & ~trajectory.timesteps.observation.alive[1:]
    assert dead[..., 1].any() and not trajectory.actions[dead].any()
    original = flat(gradient(learned, trajectory))
    assert np.isfinite(original).all()

    def changes_it(**fields):
        return not np.array_equal(flat(gradient(learned, trajectory._replace(**fields))), original)

    assert not changes_it(actions=np.where(dead, 3, trajectory.actions))
    legal = trajectory.timesteps.observation.action_mask[:-1]
    other = (legal & (np.arange(5) != trajectory.actions[..., None])).argmax(-1).astype("i4")
    assert changes_it(actions=np.where(last_alive, other, trajectory.actions))
    assert changes_it(rewards=trajectory.rewards + dead[..., 1:2])


def test_unshared_iac_learns_nothing_from_a_teammates_observations():
    given = {"use_parameter_sharing": False, "use_value_clip": True, "grad_clip_norm": 0.01}
    learner, start = assemble("iac", Kitchen(), n_epochs=2, n_minibatch=3, **EVERYTHING, **given)
    trajectory, clock = kitchen_trajectory(), clock_at(0)
    learn = jit(lambda *both: learner.learn(*both, clock)[0])

    def after_two_rollouts(trajectory):
        learned = with_blank_per_env(learner, start, trajectory)
        for _ in range(2):  # the second reads the statistics of the first
            learned = learn(learned, trajectory)
        parts = (
            learned.policy.weights,
            learned.policy.scaling,
            learned.state.critic,
            learned.state.return_moments,
        )
        leaves = jax.device_get(jax.tree.leaves(parts))
        return [flat([leaf[agent] for leaf in leaves]) for agent in range(3)]

    vector = trajectory.timesteps.observation.vector.copy()
    vector[:, :, 1] = 100 * shaken(vector[:, :, 1])
    plain, changed = map(after_two_rollouts, (trajectory, seeing(trajectory, vector=vector)))
    assert [np.array_equal(*pair) for pair in zip(plain, changed, strict=True)] == [
        True,
        False,
        True,
    ]


@cache
def coma_estimates():
    """COMA's estimates for one set of states, as a function of the joint actions."""
    given = {"parallels": 4, "td_lambda": 0.0, "sync_frequency": 1, **PLAIN}
    learner, learned = assemble("coma", Fork(), **given)
    trajectory = next(rollouts(Fork(), learned.policy, horizon=6, size=4))

    @jit
    def estimates(actions):
        changed = trajectory._replace(actions=actions)
        return estimate(learner, learned, changed)[0][0], batch_of(
            learner, learned, changed
        ).advantages

    return trajectory, lambda actions: jax.device_get(estimates(actions))


def flipped(actions, agent):
    return actions ^ (np.arange(3) == agent)


def test_comas_advantages_weighted_by_the_policy_sum_to_zero():
    trajectory, estimates = coma_estimates()
    chance = np.exp(trajectory.log_probs[..., 0])
    taken, other = (
        estimates(a)[1][..., 0] for a in (trajectory.actions, flipped(trajectory.actions, 0))
    )
    assert np.abs(taken).max() > 0.01
    np.testing.assert_allclose(chance * taken + (1 - chance) * other, 0, atol=1e-5)


def test_comas_q_vector_ignores_its_own_action_and_responds_to_a_teammates():
    trajectory, estimates = coma_estimates()
    before, after = (estimates(a)[0] for a in (trajectory.actions, flipped(trajectory.actions, 1)))
    np.testing.assert_array_equal(before.expected[..., 1], after.expected[..., 1])
    assert (before.expected[..., ::2] != after.expected[..., ::2]).all()


def test_comas_target_uses_the_next_steps_joint_action():
    trajectory, estimates = coma_estimates()
    actions = trajectory.actions.copy()
    actions[2] = flipped(actions[2], 1)
    before, after = estimates(trajectory.actions)[0], estimates(actions)[0]
    for q in (before, after):
        np.testing.assert_allclose(q.returns[1], trajectory.rewards[1] + q.value[2], atol=1e-6)
    assert (before.returns[1] != after.returns[1]).all()


@pytest.mark.parametrize(
    ("algo", "critic_input"), [("central_v", "state"), ("coma", "history_and_state")]
)
def test_every_critic_row_belongs_to_its_own_environment_and_time(algo, critic_input):
    learner, learned = assemble(
        algo,
        Kitchen(),
        **EVERYTHING | {"use_obsnorm": False, "gamma": 0.0},
        critic_input=critic_input,
    )
    trajectory = kitchen_trajectory()
    label = (100 * np.arange(8)[:, None] + np.arange(ENVS)).astype("f4")[..., None]
    trajectory = seeing(trajectory, state=np.repeat(label, 19, -1))._replace(rewards=label[:-1])
    batch = jit(lambda: estimate(learner, learned, trajectory))()
    ((q,), (inputs,), _) = batch
    scale = 1.0 if critic_input == "state" else 0.2
    np.testing.assert_allclose(inputs.shared[..., :1], scale * label[:-1], rtol=1e-6)
    np.testing.assert_array_equal(q.returns, np.repeat(label[:-1], 3, -1))


def test_the_critics_memory_carries_over_between_rollouts():
    learner, learned = assemble("central_v", Kitchen(), **EVERYTHING)
    whole = kitchen_trajectory()

    def part(start, stop):
        timesteps = jax.tree.map(lambda leaf: leaf[start : stop + 1], whole.timesteps)
        return whole._replace(
            timesteps=timesteps,
            actions=whole.actions[start:stop],
            rewards=whole.rewards[start:stop],
        )

    @jit
    def values():
        (at_once,), _, _ = estimate(learner, learned, whole)
        memory = estimate(learner, learned, part(0, 3))[2]
        (later,), _, _ = learner.estimate(
            learned._replace(per_env=memory), part(3, 7), jax.random.key(0)
        )
        return at_once.value[3:], later.value

    np.testing.assert_allclose(*values(), atol=1e-5)
