import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from covey.maths.scaling import RewardScale, Scaling


def scores(rows, values=None):
    return np.asarray(Scaling.fit(rows)(rows if values is None else values))


def test_a_fair_flag_by_hand():
    # The mean is 1/2, the variance 1/4, and the floor a tenth of the flag's size squared.
    flags = np.array([[0.0], [1.0]] * 50)
    np.testing.assert_allclose(scores(flags)[:2, 0], np.array([-0.5, 0.5]) / 0.35**0.5, rtol=1e-6)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.lists(st.floats(-6, 6), min_size=4, max_size=4), st.floats(-99, 99))
def test_scores_do_not_depend_on_each_features_scale_or_offset(seed, exponents, offset):
    rng, scale = np.random.default_rng(seed), 10 ** np.array(exponents)
    draws = rng.normal(size=500), rng.exponential(size=500), rng.random(500) < 0.01, np.ones(500)
    rows = np.column_stack(draws)
    np.testing.assert_allclose(scores((rows + offset) * scale), scores(rows), atol=0.02)


@pytest.mark.parametrize("share", [0.001, 0.015])
@pytest.mark.parametrize("chance", [0.5, 0.9])
def test_wild_readings_leave_the_others_scores_alone(share, chance):
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.normal(size=1000), np.arange(1000) % 10 < 10 * (1 - chance)])
    spoilt = rows.copy()
    spoilt[: round(share * 100 * (10 if chance == 0.5 else 1)) // 2 + 1] = 1e9
    np.testing.assert_allclose(scores(spoilt, rows), scores(rows), rtol=0.25, atol=0.15)
    assert scores(spoilt).max() == 10


@pytest.mark.parametrize("size", [1e-6, 1, 1e6])
@pytest.mark.parametrize("times_seen", [0, 1, 5])
def test_a_rare_flag_is_about_3_whatever_its_size_and_even_if_never_seen(size, times_seen):
    rows = size * (np.arange(2000)[:, None] < times_seen)
    assert scores(rows, np.array([[0], [size]]))[:, 0] == pytest.approx([0, 3.1], abs=0.11)


def test_agents_share_a_scale_unless_their_units_differ():
    first, second = np.random.default_rng(0).normal(size=(2, 300, 2))
    one, other = Scaling.fit_each([first, second * [1, 1e-4]])
    assert one.scale[0] == other.scale[0]
    assert other.scale[1] == pytest.approx(1e-4, rel=0.4)
    assert one.scale[1] == pytest.approx(1, rel=0.4)


def test_sampling_noise_does_not_move_a_scaling_but_a_real_change_does():
    first, second = map(Scaling.fit, np.random.default_rng(0).normal(size=(2, 2000, 3)))
    np.testing.assert_array_equal(first.towards(second), first)
    far = second._replace(scale=1000 * second.scale)
    np.testing.assert_array_equal(first.towards(far), far)


def unit_after(*rollouts):
    scale = RewardScale.unknown(1)
    for rewards in rollouts:
        scale = scale.absorb(*RewardScale.sums(np.float32(rewards).reshape(-1, 1, 1)))
    return float(scale.unit[0])


def test_the_size_of_rewards_by_hand():
    assert unit_after([0, 0]) == 1
    assert unit_after([0, 0], [0, 0, 0, 5e-4]) == pytest.approx(5e-4, rel=1e-5)
    assert unit_after([-1, 3]) == pytest.approx(10 / 4)


@pytest.mark.parametrize("when", [0, 1, 30])
def test_the_size_of_rewards_recovers_from_a_wild_one(when):
    rollouts = [[2, 2]] * 40
    rollouts[when] = [2, -1e9]
    assert 2 <= unit_after(*rollouts) < 4.2


def test_a_settled_scaling_changes_only_for_features_that_outgrow_it():
    rows = np.random.default_rng(0).standard_normal((500, 5)) * [1, 1, 1, 1, 0]
    old = Scaling.fit(rows)
    fitted = Scaling.fit(rows[:, [0, 1, 2, 3, 3]] * [0.01, 2, 10, 1, 1] + [0, 1, 0, 20, 0])
    new = old.unless_outgrown(fitted)
    for kept, before, after in zip(new, old, fitted, strict=True):
        assert kept.tolist() == [*before[:2], *after[2:]]
