"""The off-policy actor-critics' targets, gradients and settings, against hand-worked values."""

from dataclasses import replace
from functools import cache, partial

import jax
import numpy as np
import pytest
from probes import (
    Errand,
    Kitchen,
    Treadmill,
    answering,
    assemble,
    flat,
    jit,
    one_step,
    rollouts,
    seeing,
    shaken,
    with_network,
    with_state,
)

from covey.algorithms.resolve import fit_to_task, resolve
from covey.core.errors import SettingsError
from covey.core.spaces import Box, Discrete, MultiDiscrete
from covey.core.spec import AgentSpec, TeamSpec

FIXED = {"use_automatic_entropy_tuning": False, "alpha": 0.5}
SLIDERS = Errand((Box((2,), -1, 1), Box((1,), 0, 5), Box((2,), -1, 1)), lambda *_: 1.0)


def worth(head, values):
    """A critic that gives these values to the actions, whatever it reads."""
    last = head.head[-1]
    bias = np.float32([[np.mean(values), *values]])
    last = jax.tree.map(np.zeros_like, last)
    last = replace(last, dense=replace(last.dense, bias=bias))
    return replace(head, head=(*head.head[:-1], last))


def target_of(algo, next_values, logits, trajectory, **given):
    """With a discount of 0.9, for one agent with two actions."""
    learner, train = assemble(algo, Treadmill(), **given)
    outputs = np.broadcast_to(np.float32(logits), (len(trajectory.rewards) + 1, 1, 1, 2))
    policy = with_network(train.policy, answering(outputs))
    critics = train.state.critics
    critics = replace(critics, heads=tuple(map(worth, critics.heads, next_values, strict=True)))
    train = with_state(train, target=(critics, None if learner.soft else policy.weights))
    train, noise = train._replace(policy=policy), np.full(trajectory.actions.shape, 0.5, "f4")
    return np.ravel(jit(lambda: learner.targets(train, trajectory, trajectory.memory, noise))())


def step(reward, **given):
    return one_step(Treadmill().spec, reward, **given)


def test_a_true_end_has_no_value_and_no_entropy_beyond_it():
    target = target_of("masac", [[10, 10]] * 2, [0, 0], step(1, terminal=True), **FIXED)
    assert target == pytest.approx(1)


def test_a_time_out_bootstraps_from_the_lesser_critic_and_the_entropy():
    cut = step(1)
    cut = cut._replace(timesteps=cut.timesteps._replace(ended=np.array([[False], [True]])))
    target = target_of("isac", [[2, 8], [4, 6]], [0, 0], cut, **FIXED)
    assert target == pytest.approx(1 + 0.9 * ((2 + 6) / 2 + 0.5 * np.log(2)))


def test_an_illegal_action_has_no_share_in_the_target():
    target = target_of("maddpg", [[100, 1]], [9, 0], step(0, next_mask=[0, 1]), target_noise=0.5)
    assert target == pytest.approx(0.9)


def test_target_noise_mixes_in_the_other_actions():
    target = target_of("matd3", [[10, 0]] * 2, [50, 0], step(0), target_noise=0.2)
    assert target == pytest.approx(0.9 * 9)


def test_a_trace_earns_the_entropy_at_each_of_its_steps():
    twice = jax.tree.map(lambda x: np.concatenate([x, x[-1:]]), step(1)._replace(memory=None))
    twice = twice._replace(memory=step(1).memory)
    targets = target_of("isac", [[10, 10]] * 2, [0, 0], twice, td_lambda=0.5, **FIXED)
    paid = 1 + 0.9 * 0.5 * np.log(2)
    assert targets == pytest.approx([paid + 0.9 * (5 + 0.5 * (paid + 9)), paid + 9])


def test_the_mean_error_is_left_to_the_level():
    learner, train = assemble("maddpg", Treadmill())
    critics, batch = train.state.critics, step(0)
    batch = batch.of_environments(np.zeros(3, int))
    critics = replace(critics, heads=(worth(critics.heads[0], [2, 2]),), level=critics.level + 100)
    targets = np.float32([99, 98, 97]).reshape(1, 3, 1)
    loss, (_, too_high, _) = jit(learner.critic_loss)(critics, train, batch, batch.memory, targets)
    assert too_high.item() == (3 + 4 + 5) / (3 + 1)
    assert loss == (0 + 1 + 4) / 2


@cache
def gradients_of(algo, env, **given):
    """A trajectory, and a function from one to the gradients of the actor and of the critics."""
    learner, train = assemble(algo, env, parallels=4, use_parameter_sharing=False, **given)
    critics = shaken(train.state.critics)
    train = with_state(train, critics=critics, target=(critics, train.state.target[1]))
    played = next(rollouts(env, train.policy, 6, 4))
    noise = np.full(played.actions.shape, 0.3, "f4")

    @jit
    def gradients(train, batch):
        read, critics = (train, batch, batch.memory), train.state.critics
        actor = jax.grad(learner.actor_loss, has_aux=True)(train.policy.weights, *read, noise)
        targets = learner.targets(*read, noise)
        critic = jax.grad(learner.critic_loss, has_aux=True)(critics, *read, targets)
        return actor[0], (critic[0].encoder, critic[0].heads)

    return played, partial(gradients, train)


def of_agent(gradients, agent):
    return flat(jax.tree.map(lambda leaf: leaf[agent], gradients))


def test_an_independent_learner_reads_nothing_of_its_teammates_or_the_state():
    played, gradients = gradients_of("isac", Kitchen(), use_rnn=True)
    seen, others = played.timesteps.observation, np.arange(3) != 0
    vector = np.where(others[:, None], shaken(seen.vector), seen.vector)
    changed = seeing(played, state=shaken(seen.state), vector=vector)
    changed = changed._replace(actions=np.where(others, 2, played.actions))
    before, after = gradients(played), gradients(changed)
    np.testing.assert_array_equal(of_agent(before, 0), of_agent(after, 0))
    assert not np.allclose(of_agent(before, 2), of_agent(after, 2))


def test_a_central_critic_reads_the_state_and_the_teammates_actions():
    played, gradients = gradients_of("maddpg", Kitchen())
    state = shaken(played.timesteps.observation.state)
    actions = np.where(np.arange(3) == 2, (played.actions + 1) % 3, played.actions)
    for changed in (seeing(played, state=state), played._replace(actions=actions)):
        assert not np.allclose(*(of_agent(gradients(x)[1], 0) for x in (played, changed)))


@pytest.mark.parametrize("own_rewards", [False, True])
def test_a_dead_agent_and_a_padded_action_get_no_gradient(own_rewards):
    played, gradients = gradients_of("masac", SLIDERS, individual_rewards=own_rewards)
    alive = np.broadcast_to(np.arange(3) != 0, played.timesteps.observation.vector.shape[:3])
    actor = gradients(seeing(played, alive=alive))[0]
    assert not of_agent(actor, 0).any()
    # The outputs are two means and then two deviations.
    moved = np.asarray(actor.network.head[-1].dense.bias) != 0
    assert moved[1:].tolist() == [[True, False, True, False], [True] * 4]


def team_with(actions, max_steps=100):
    return TeamSpec((AgentSpec("one", Box((3,)), actions),), max_steps=max_steps)


def settled(algo, team, step_cost=0.0, **given):
    settings = resolve({"algo": algo, "task": "python/probes:Errand"}, given).settings
    return fit_to_task(settings, team, step_cost)


@pytest.mark.parametrize(
    ("actions", "given", "message"),
    [
        (Box((2,)), {}, "give its Box a low and a high"),
        (MultiDiscrete((Discrete(2), Discrete(3)), (2,)), {}, "has MultiDiscrete"),
        (Discrete(3), {"coordination": "message"}, "cannot learn messages"),
        (Discrete(3), {"target_entropy": -1}, "between 0 and 1"),
        (Box((2,), -1, 1), {"target_entropy": 0.8}, "between -3 and 0.69"),
        (Discrete(3), {"td_lambda": 0.5, "sequence_length": 1}, "raise sequence_length"),
        (
            Discrete(3),
            {"running_steps": 10**9, "gradient_steps": 9, "training_frequency": 1},
            "over",
        ),
    ],
)
def test_what_cannot_work_is_refused(actions, given, message):
    with pytest.raises(SettingsError, match=message):
        settled("masac", team_with(actions), **given)


def test_dearer_steps_get_more_updates():
    team, steps = team_with(Box((2,), -1, 1)), 1_000_000
    chosen = [settled("masac", team, cost, running_steps=steps) for cost in (0, 1e-4, 3e-3, 0.1)]
    updates = [settings.updates_due(steps) for settings in chosen]
    assert updates == sorted(set(updates)) and updates[-1] > steps


@pytest.mark.parametrize(
    ("actions", "halfway"), [(Box((2,), -1, 1), (np.log(2) - 1) / 2), (Discrete(3), 0.65)]
)
def test_the_entropy_target_falls_from_that_of_even_draws(actions, halfway):
    team = team_with(actions)
    settings = settled("isac", team, extra_entropy=1, schedule_steps=1000)
    now, last = (settings.replacing(settings.scheduled(steps)) for steps in (500, 2000))
    assert now.entropy_target(team) == pytest.approx(halfway)
    assert last.entropy_target(team) == (-1 if isinstance(actions, Box) else 0.3)
