import numpy as np
import pytest
from probes import jit

from covey.maths.returns import lambda_returns
from covey.maths.statistics import Moments, Sums

returns_of = jit(lambda_returns)


def mixture_of_n_step_returns(rewards, next_values, bootstrap, goes_on, gamma, lambda_):
    """The forward timestep, for the first step."""
    steps = 1 + next((t for t, more in enumerate(goes_on) if not more), len(rewards) - 1)
    total = 0.0
    for n in range(1, steps + 1):
        earned = sum(gamma**t * rewards[t] for t in range(n))
        weight = lambda_ ** (n - 1) * (1 if n == steps else 1 - lambda_)
        total += weight * (earned + gamma**n * bootstrap[n - 1] * next_values[n - 1])
    return total


@pytest.mark.parametrize("lambda_", [0.0, 0.6, 1.0])
def test_lambda_returns_match_the_forward_view(lambda_):
    rng = np.random.default_rng(0)
    rewards, values = rng.standard_normal((2, 9, 13), np.float32)
    ends = rng.choice(["no", "time-out", "terminal"], (9, 13), p=[0.7, 0.15, 0.15])
    steps = (rewards, values, ends != "terminal", ends == "no")
    returns = np.asarray(returns_of(*steps, 0.9, lambda_))
    for time, env in np.ndindex(9, 13):
        truth = mixture_of_n_step_returns(*(each[time:, env] for each in steps), 0.9, lambda_)
        assert returns[time, env] == pytest.approx(truth, abs=1e-5)


@jit
def standardise(values, mask):
    return Sums.of(values, mask).standardise(values)


def test_masked_rows_stay_out_of_statistics():
    values, mask = np.array([[1], [2], [3], [1000]], "f4"), np.arange(4)[:, None] < 3
    np.testing.assert_allclose(standardise(values, mask)[:3, 0], [-1.2247, 0, 1.2247], atol=1e-4)


@pytest.mark.parametrize("constant", [0.0, 0.1, 1234.567])
def test_equal_values_standardise_to_nearly_zero(constant):
    values = np.full((4, 1), constant, "f4")
    assert np.abs(standardise(values, np.arange(4)[:, None] < 3)).max() < 1e-3


def test_running_moments_are_those_of_everything_seen():
    rng = np.random.default_rng(1)
    batches = (rng.standard_normal((6, 5, 4, 3)) * [1, 10, 0.1] + [0, 100, -1]).astype("f4")
    batches += np.arange(6, dtype="f4")[:, None, None, None]
    masks = rng.random((6, 5, 4)) < 0.7
    masks[0] = masks[3] = False
    absorb = jit(lambda moments, x, mask: moments.absorb(Sums.of(x - moments.mean, mask)))
    moments = Moments.empty(3)
    for batch in zip(batches, masks, strict=True):
        moments = absorb(moments, *batch)
    np.testing.assert_allclose(moments.mean, batches[masks].mean(0), rtol=1e-5)
    np.testing.assert_allclose(moments.variance, batches[masks].var(0), rtol=1e-3)
