"""Orders and draws are the same on the host and traced, and no order of the rows foresees them."""

import jax
import numpy as np
from numpy.testing import assert_array_equal
from scipy import stats

from jaxreject._core import ordering, seeding


def test_an_order_by_several_keys_is_numpys():
    rng = np.random.default_rng(0)
    keys = (
        rng.random(500) < 0.5,
        np.float32(rng.choice([-np.inf, -1, -0.0, 0, 2, np.inf], 500)),
        rng.choice(np.uint32([0, 2**31 - 1, 2**31, 2**32 - 1]), 500),
    )
    expected = np.lexsort(keys[::-1])
    assert_array_equal(ordering.by(*keys), expected)
    assert_array_equal(jax.jit(ordering.by)(*keys), expected)


def shuffled(key, values, present=None):
    seed = seeding.with_rows(seeding.seed(key), values, present)
    return seeding.shuffled(seed, len(values), present)


def test_a_traced_mask_gives_the_order_that_dropping_the_rows_would():
    rng = np.random.default_rng(0)
    values, present = rng.random((300, 3)), rng.random(300) < 0.7
    expected = np.flatnonzero(present)[shuffled(jax.random.key(1), values[present])]
    values[~present] = np.nan
    found = jax.jit(shuffled)(jax.random.key(1), values, present)
    assert_array_equal(found[: expected.size], expected)


def test_every_order_is_as_likely_over_keys_and_over_samples():
    keys = jax.random.split(jax.random.key(0), 12_000)
    by_key = jax.vmap(shuffled, (0, None))(keys, np.zeros(5))
    samples = np.arange(12_000)[:, None] * np.eye(5)[0]
    by_sample = jax.vmap(shuffled, (None, 0))(keys[0], samples)
    for orders in (by_key, by_sample):
        _, counts = np.unique(orders, axis=0, return_counts=True)
        assert counts.size == 120 and stats.chisquare(counts).pvalue > 0.01
