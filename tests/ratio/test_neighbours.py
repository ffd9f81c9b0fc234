"""`scores.nearest` against scikit-learn, and `ratio.neighbours` against a ratio that is known."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import NearestNeighbors

from jaxreject import ratio, scores


@pytest.mark.optimised
@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize(("rows", "known", "k"), [(7, 5, 5), (1100, 333, 1), (1030, 17_001, 9)])
def test_nearest_is_the_brute_force_search(metric, rows, known, k):
    rng = np.random.default_rng(0)
    x, y = (np.float32(rng.standard_normal((count, 6)) + 3) for count in (rows, known))
    search = NearestNeighbors(n_neighbors=k, algorithm="brute", metric=metric).fit(np.float64(y))
    expected = search.kneighbors(np.float64(x))[0].mean(-1)
    assert_allclose(scores.nearest(x, y, k, metric=metric), expected, rtol=2e-5)


def test_copies_zeros_nan_and_huge_rows():
    known = np.float32([[1, 0], [1, 0], [0, 0], [np.nan, 1], [0, 1e30]])
    rows = np.float32([[1, 0], [0, 0], [np.nan, 0], [np.inf, 0], [0, 1e-30]])
    assert_array_equal(scores.nearest(rows, known, 2), [0, np.nan, np.nan, np.nan, 0.5])
    assert scores.nearest(rows[0], known, 4) == np.inf
    plain = scores.nearest(rows[:3], known[:4], 2, metric="euclidean")
    assert_array_equal(plain, [0, 0.5, np.nan])
    for metric in ("cosine", "euclidean"):

        def total(x, y, metric=metric):
            return jax.numpy.nansum(scores.nearest(x, y, 2, metric=metric))

        assert np.isfinite(np.vstack(jax.grad(total, (0, 1))(rows[:4], known[:4]))).all()


def test_close_rows_far_from_the_origin_keep_their_order():
    known = np.float32(1000 + np.arange(500)[:, None] / 64 * np.ones(3))
    found = scores.nearest(known + np.float32(1 / 256), known, 1, metric="euclidean")
    assert_allclose(found, 3**0.5 / 256, rtol=1e-6)


@pytest.mark.optimised
@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_scratch_memory_is_about_one_copy_of_the_known_rows(metric):
    rows = jax.ShapeDtypeStruct((100_000, 384), np.float32)
    search = jax.jit(lambda x, y: scores.nearest(x, y, metric=metric))
    assert search.lower(rows, rows).compile().memory_analysis().temp_size_in_bytes < 500e6


@pytest.mark.optimised
@pytest.mark.parametrize("width", [1, 2, 20])
@pytest.mark.slow
def test_the_ratio_of_two_normals_is_approached(width):
    """In 20 dimensions, the rows lie in a plane."""
    rng, dimension, errors = np.random.default_rng(0), min(width, 2), []
    turn = np.linalg.qr(rng.standard_normal((width, dimension)))[0].T
    x = rng.standard_normal((500, dimension))
    for rows, k in ((200, 10), (2000, 40), (20_000, 160)):
        p, q = rng.normal(0.5, 1, (rows, dimension)), rng.normal(0, 1, (2 * rows, dimension))
        found = ratio.neighbours(p @ turn, q @ turn, k=k).log_ratio(x @ turn)
        errors.append(np.abs(found - (x / 2 - 1 / 8).sum(-1)).mean())
    assert errors[0] > 1.3 * errors[1] > 1.3**2 * errors[2]
    assert errors[2] < 1.5 * np.sqrt(2 / k)  # the noise that the docstring states
    # With the default k the noise stays, but it is about the true line.
    found = ratio.neighbours(p @ turn, q @ turn).log_ratio(q[:5000] @ turn)
    line = np.polyfit((q[:5000] / 2 - 1 / 8).sum(-1), found, 1)
    assert_allclose(line, [1, 0], atol=0.1)


def test_a_row_is_not_its_own_neighbour_and_a_bad_row_is_none():
    p, q = np.random.default_rng(0).standard_normal((2, 50, 1))
    expected = ratio.neighbours(p, q[1:]).log_ratio(q[:1])
    assert_allclose(ratio.neighbours(p, q).log_ratio(q[:1]), expected, rtol=1e-5)
    assert_allclose(ratio.neighbours(np.r_[p, [[np.nan]]], q).log_ratio(q[:1]), expected, rtol=1e-5)


def test_many_copies_zeros_and_nan():
    p, q = np.r_[[0.0] * 3, [1.0] * 3, 5, 6, 7], np.r_[[0.0] * 3, [2.0] * 3, 5, 6, 7]
    found = ratio.neighbours(p, q, k=2).ratio(np.array([0, 1, 2, 6, np.nan]))
    assert_array_equal(found, [np.nan, np.inf, 0, 1, np.nan])
    with pytest.raises(ValueError, match="needs more than k"):
        ratio.neighbours(p, q, k=9)
