import jax
import numpy as np
import pytest
from probes import jit
from scipy import stats

from covey.maths.distributions import Categorical, Factored, Gaussian, Squashed
from covey.maths.noise import as_uniform

EXTREME_BITS = np.array([0, 2**32 - 1], np.uint32)


def column(*values, dtype="f4"):
    return np.array(values, dtype)[:, None]


@jit
def draw(logits, mask, epsilon, bits):
    choices = Categorical.softmax(logits, mask).explore(epsilon, mask)
    return choices.sample(as_uniform(bits))


@pytest.mark.parametrize("epsilon", [0.0, 0.5])
@pytest.mark.parametrize("illegal", [0, 1, 2])
def test_an_illegal_action_is_never_drawn(epsilon, illegal):
    bits = np.random.default_rng(0).integers(2**32, size=10**6, dtype=np.uint32)
    logits, mask = column(1e4, -1e4, -1e4), column(0, 1, 1, dtype=bool)
    arguments = (np.roll(logits, illegal), np.roll(mask, illegal), np.float32(epsilon))
    counts = np.bincount(draw(*arguments, np.append(bits, EXTREME_BITS)), minlength=3)
    assert counts[illegal] == 0
    np.testing.assert_allclose(np.delete(counts, illegal) / 10**6, 0.5, atol=0.003)


def test_draws_follow_the_bounded_softmax_over_legal_actions():
    evenly = (np.arange(2**12, dtype=np.uint32) << 20) + 2**19
    logits, mask = np.log(column(0.1, 5, 0.2, 0.7)), column(1, 0, 1, 1, dtype=bool)
    shares = np.bincount(draw(logits, mask, np.float32(0.3), evenly)) / len(evenly)
    np.testing.assert_allclose(shares, [0.17, 0, 0.24, 0.59], atol=1e-3)


def test_uniform_noise_never_reaches_its_ends():
    lowest, highest = as_uniform(EXTREME_BITS)
    assert 0 < lowest < 1e-6 and 1 - 1e-6 < highest < 1


@pytest.mark.parametrize("mask", [(0, 0, 0), (0, 1, 0)])
def test_an_empty_or_single_mask_gives_finite_numbers_and_gradients(mask):
    def everything(logits, mask):
        plain = Categorical.softmax(logits, mask)
        each = (plain, plain.explore(0.0, mask), plain.explore(0.2, mask))
        return sum(choices.entropy() + choices.log_prob(np.array([1])) for choices in each)[0]

    value, gradient = jit(jax.value_and_grad(everything))(
        column(3, -2, 1), column(*mask, dtype=bool)
    )
    assert np.isfinite(value) and np.isfinite(gradient).all()


def test_epsilon_greedy_takes_the_first_best_legal_action():
    mask = column(0, 1, 1, 1, dtype=bool)
    probs = jit(lambda values: Categorical.greedy(values, mask).explore(0.3, mask).probs)
    np.testing.assert_allclose(probs(column(9, 1, 4, 4))[:, 0], [0, 0.1, 0.8, 0.1], atol=1e-6)


def test_factored_choices_multiply():
    parts = Factored(Categorical(np.log(np.array([[0.25, 0.1], [0.75, 0.9]], "f4"))))
    log_prob, entropy = jit(lambda: (parts.log_prob(np.array([1, 0])), parts.entropy()))()
    assert log_prob == pytest.approx(np.log(0.75 * 0.1))
    assert entropy == pytest.approx(stats.entropy([0.25, 0.75]) + stats.entropy([0.1, 0.9]))


def test_a_gaussian_matches_scipy_and_skips_padding():
    mean, std = np.array([0.5, -1, 7], "f4"), np.array([2, 0.1, 3], "f4")
    normal = Gaussian(mean, np.log(std), np.array([True, True, False]))
    action = jit(normal.sample)(np.array([1, -2, 3], "f4"))
    np.testing.assert_allclose(action, [2.5, -1.2, 0], rtol=1e-6)
    truth = stats.norm(mean[:2], std[:2])
    assert jit(normal.log_prob)(action) == pytest.approx(truth.logpdf(action[:2]).sum(), rel=1e-5)
    assert jit(normal.entropy)() == pytest.approx(truth.entropy().sum(), rel=1e-5)


def test_sampling_among_many_actions_inverts_the_distribution():
    legal = np.arange(1000) % 250 == 7
    choices = Categorical.softmax(np.zeros((1000, 1), "f4"), legal[:, None])
    drawn = choices.sample(np.float32([0.0, 0.24, 0.26, 0.6, 0.9999999]))
    assert drawn.tolist() == [7, 7, 257, 507, 757]


def test_a_squashed_normal_has_the_density_and_the_entropy_of_its_draws():
    mean, deviation = 0.4, 0.7
    # The second dimension is padding.
    squashed = Squashed(np.float32([mean, 9]), np.log(np.float32([deviation, 3])), np.arange(2) < 1)
    edges = np.linspace(-1, 1, 2001)[1:-1]
    middles = (edges[1:] + edges[:-1]) / 2
    density = np.diff(stats.norm.cdf(np.arctanh(edges), mean, deviation)) / np.diff(edges)
    actions = np.float32(np.stack([middles, 0 * middles], -1))
    np.testing.assert_allclose(np.exp(jit(squashed.log_prob)(actions)), density, atol=2e-3)
    entropy = -(density * np.log(density)) @ np.diff(edges)
    assert jit(squashed.entropy)() == pytest.approx(entropy, abs=2e-3)
    np.testing.assert_allclose(squashed.sample(np.ones(2, "f4")), [np.tanh(1.1), 0], rtol=1e-5)
