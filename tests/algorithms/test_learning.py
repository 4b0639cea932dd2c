"""Whole training runs, on tasks whose best scores are known."""

import jax.numpy as jnp
import numpy as np
import pytest
from probes import (
    ALGORITHMS,
    Errand,
    Kitchen,
    blind_cook_run,
    kitchen_run,
    optimised,
    score,
    settings_for,
    stoves_run,
    train,
)

from covey.core.spaces import Box, Discrete, MultiDiscrete
from covey.envs.registry import make_task
from covey.training.trainer import Trainer

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_each_algorithm_learns_with_memory_masks_deaths_and_unequal_spaces(algo):
    # An illegal or padded action pays NaN, which would have stopped the run.
    evaluation = score(kitchen_run(algo), greedy=True)
    assert evaluation.returns.sum() > 0.95 * Kitchen.best_returns(evaluation.lengths).sum()


@pytest.mark.parametrize("algo", ["iac", "ippo"])
def test_cooks_with_a_signal_split_up(algo):
    assert score(stoves_run(algo, "signal")).mean_return >= 47


def test_private_cooks_earn_no_more_than_two_coins_do():
    lowest, highest = score(stoves_run("iac", "none")).interval
    assert highest > 20 and lowest <= 25


@pytest.mark.parametrize("algo", ["iac", "central_v", "ippo", "mappo"])
def test_the_blind_cook_learns_from_messages(algo):
    assert score(blind_cook_run(algo, "message")).mean_return >= 0.95


def test_without_messages_the_blind_cook_guesses():
    evaluation = score(blind_cook_run("mappo", "signal"), episodes=4096)
    assert evaluation.mean_return == pytest.approx(0.25, abs=0.025)


@pytest.mark.parametrize(("algo", "best"), [("qmix", 8), ("vdn", 7)])
def test_the_two_step_game_needs_more_than_a_sum(algo, best):
    given = {"gamma": 0.99, "end_greedy": 1.0, "training_frequency": 8, "batch_size": 64}
    trainer = train(algo, make_task("games/two_step"), 16_000, **given)
    assert score(trainer, episodes=1).returns.tolist() == [best]


def near_the_targets(cues, actions):
    """The first agent has two dimensions within [0, 4]; the second has one, within [-1, 1]."""
    distance = jnp.abs(actions[0] - 2 - cues[0] * np.array([1, -1.5])).sum()
    outside = (
        (actions[0] < 0).any()
        | (actions[0] > 4).any()
        | (jnp.abs(actions[1]) > np.array([1, 0])).any()
    )
    return jnp.where(outside, jnp.nan, -distance - jnp.abs(actions[1, 0] - cues[1] / 2))


def share_of_right_parts(cues, actions):
    """The first agent's parts have 3 and 2 choices; the second has one part, with 4."""
    wanted = jnp.where(cues[:, None] > 0, np.array([[2, 0], [3, 0]]), np.array([[0, 1], [1, 0]]))
    padded = (actions >= np.array([[3, 2], [4, 1]])).any()
    return jnp.where(padded, jnp.nan, ((actions == wanted).sum() - 1) / 3)


BOXES = Errand((Box((2,), 0.0, 4.0), Box((1,), -1.0, 1.0)), near_the_targets)
PARTS = Errand(
    (MultiDiscrete((Discrete(3), Discrete(2)), (2,)), MultiDiscrete((Discrete(4),), (1,))),
    share_of_right_parts,
)


@pytest.mark.parametrize(
    ("algo", "env", "sharing", "least"),
    [
        ("iac", BOXES, True, -0.2),
        ("mappo", BOXES, False, -0.2),
        ("central_v", PARTS, True, 0.99),
        ("ippo", PARTS, False, 0.99),
    ],
    ids=["iac-box", "mappo-box", "central_v-parts", "ippo-parts"],
)
def test_box_and_multi_discrete_actions_of_unequal_sizes_are_learned(algo, env, sharing, least):
    trainer = train(algo, env, 150_000, use_parameter_sharing=sharing, use_last_action=True)
    assert score(trainer, greedy=True).mean_return > least


def test_a_mean_far_past_its_bound_comes_back():
    start = train("iac", BOXES, 1).policy
    output = start.weights.network.head[-1].dense
    output.bias[:] = 6
    start.weights.log_std[:] = -2
    trainer = Trainer(settings_for("iac", BOXES, running_steps=150_000), BOXES, start)
    trainer.advance(150_000)
    assert score(trainer, greedy=True).mean_return > -0.2


def named_the_lit_side(cues, actions):
    return (actions == (cues > 0)).mean()


@optimised()
def test_agents_learn_from_images():
    env = Errand((Discrete(2),) * 3, named_the_lit_side, pictures=True)
    trainer = train("mappo", env, 1500, parallels=16, horizon_size=2, learning_rate=0.003)
    assert score(trainer, episodes=32, greedy=True).mean_return == 1
