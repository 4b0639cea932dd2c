"""Shared by the tests that compare the grid worlds with their originals."""

import jax
import numpy as np
from scipy import stats


def keys(count, seed=0):
    words = np.random.default_rng(seed).integers(2**32, size=(count, 2), dtype=np.uint32)
    return jax.random.wrap_key_data(words)


def stack(states):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *states)


def pick(tree, index):
    return jax.tree.map(lambda leaf: leaf[index], tree)


def starts(env, count):
    """From the keys of seeds 0, 1, 2, ..., whose few set bits are the hardest to hash well."""
    seeded = jax.jit(lambda seeds: env.reset_batch(jax.vmap(jax.random.key)(seeds)))
    return jax.device_get(seeded(np.arange(count)))


def replay(env, before, actions, after):
    """Our step from each state `before`, and our timestep of each state `after`."""

    def both(before, actions, after, keys):
        return *env.step_batch(before, actions, keys), env.observe_batch(after).vector

    actions = np.array(actions, np.int32)
    return jax.device_get(jax.jit(both)(stack(before), actions, stack(after), keys(len(actions))))


def assert_same_distribution(ours, theirs):
    values, codes = np.unique(np.concatenate([ours, theirs]), axis=0, return_inverse=True)
    counts = [np.bincount(side, minlength=len(values)) for side in np.split(codes, [len(ours)])]
    assert stats.chi2_contingency(counts).pvalue > 1e-4


def assert_uniform(samples, kinds):
    counts = np.unique(samples, axis=0, return_counts=True)[1]
    assert len(counts) == kinds
    assert stats.chisquare(counts).pvalue > 1e-4
