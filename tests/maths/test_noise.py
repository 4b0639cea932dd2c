"""Draws that should be independent are, by chi-squared tests on pairs of them."""

import jax
import numpy as np
import pytest
from probes import Kitchen, assemble, jit
from scipy import stats

from covey.maths.noise import derive, words
from covey.training.rollout import Collector


def assert_independent_and_even(first, second):
    """For numbers between 0 and 1, on a grid of 16 by 16."""
    counts = np.histogram2d(np.ravel(first), np.ravel(second), 16, [(0, 1), (0, 1)])[0]
    assert 1e-4 < stats.chisquare(counts.ravel()).pvalue < 1 - 1e-4


@pytest.mark.parametrize("shift", [0, 24], ids=["low bits", "high bits"])
def test_words_are_independent_over_counters_and_similar_keys(shift):
    keys = np.stack(np.meshgrid(np.arange(20), np.arange(30)), -1).astype(np.uint32)
    drawn = (np.asarray(jit(lambda keys: words(keys, 100))(keys)) >> shift & 255) / 256
    for axis in range(3):
        along = np.moveaxis(drawn, axis, 0)
        assert_independent_and_even(along[::2], along[1::2])


def test_derived_keys_give_independent_streams():
    streams = jax.vmap(lambda number: words(derive(np.zeros(2, np.uint32), number), 50))
    drawn = np.asarray(jit(streams)(np.arange(1000))) / 2**32
    assert_independent_and_even(drawn[::2], drawn[1::2])


def test_a_rollouts_draws_are_independent_of_each_other_and_of_the_next_rollouts():
    policy_spec = assemble("iac", Kitchen(), coordination="message")[1].policy.spec
    collector = Collector(policy_spec, 40, "mean", ())
    draw = jit(collector.draw)
    cursor, now = jax.device_get(draw(collector.start_compiled(Kitchen(), [0], 300)))
    later, own = draw(cursor)[1], now.noise[..., 0]
    others = (now.noise[..., 1], now.message_noise[..., 0, 0], now.env_keys[..., 0] / 2**32)
    for other in (*others, later.noise[..., 0]):
        assert_independent_and_even(own, other)
    assert_independent_and_even(own[::2], own[1::2])
    assert_independent_and_even(own[:, ::2], own[:, 1::2])
