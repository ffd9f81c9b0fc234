import itertools

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from scipy import special
from scipy.spatial import distance

from jaxreject.divergences import jensen_shannon

inf = np.inf


@pytest.mark.parametrize(("classes", "tiles"), [(2, 1), (10, 1), (10, 200), (300, 1)])
@pytest.mark.parametrize("shift", [0, 37.5])
def test_float32_agrees_with_mpmath_down_to_1e_minus_10(classes, tiles, shift):
    rng = np.random.default_rng(classes)
    grid = itertools.product((1, 3, 10), (4e-5, 1e-4, 1e-3, 1e-2, 0.1, 0.5, 1, 5, 30))
    scale, gap = np.array(list(grid) * (1 if classes > 10 else 4)).T[..., None]
    p = np.float32(scale * rng.standard_normal((len(scale), classes)))
    q = np.float32(p + shift + gap * rng.standard_normal(p.shape))
    true = np.array([float(oracles.jensen_shannon(a, b)) for a, b in zip(p, q, strict=True)])
    found = jensen_shannon(np.tile(p, (tiles, 1)), np.tile(q, (tiles, 1)))[-len(p) :]
    large = true >= 1e-10
    assert true[large].min() < 1e-9 and (found >= 0).all()
    assert_allclose(found[large], true[large], rtol=2e-5)


def test_it_is_the_square_of_scipys_distance():
    p, q = np.random.default_rng(0).normal(0, 2, (2, 50, 7))
    expected = distance.jensenshannon(special.softmax(p, -1), special.softmax(q, -1), axis=-1) ** 2
    assert_allclose(jensen_shannon(p, q), expected, rtol=1e-5)
    assert_allclose(jensen_shannon(q.T, p.T, axis=0), expected, rtol=1e-5)


def test_zeros_masks_and_rows_that_are_no_distribution():
    least = np.finfo(np.float32).min
    p = np.float32([[0, -inf, -inf], [0, 0, -inf], [1, 2, least], [0, -20, -inf], [np.nan, 0, 0]])
    q = np.float32([[-inf, 0, 0], [0, -inf, -inf], [1, 2, -inf], [0, -inf, -inf], [0, 0, 0]])
    expected = [np.log(2), 0.75 * np.log(4 / 3), 0, np.exp(-20) * np.log(2) / 2, np.nan]
    assert_allclose(jensen_shannon(p, q), expected, rtol=1e-5)
    assert jensen_shannon([0, 1, 5], [2, 3, -5], where=np.array([True, True, False])) == 0
    assert_allclose(jensen_shannon([1e38, -1e38], [-1e38, 1e38]), np.log(2))

    def total(p, q):
        return jnp.nansum(jensen_shannon(p, q))

    slopes = np.array(jax.grad(total, (0, 1))(p, q))
    assert np.isfinite(slopes).all() and not slopes[:, [0, 2, 4]].any()
    assert np.isfinite(jax.hessian(total)(p, q)).all()


@pytest.mark.parametrize("gap", [1e-3, 0.4, 8])
@pytest.mark.parametrize("zero", [False, True])
def test_two_derivatives_agree_with_mpmath(gap, zero):
    rng = np.random.default_rng(1)
    p = np.float32(rng.standard_normal(3))
    point = np.float32([*p, *(p + gap * rng.standard_normal(3))])
    moving = range(5 if zero else 6)
    if zero:
        point[5] = -inf

    def exact(*indices):
        fn = lambda x: oracles.jensen_shannon(x[:3], x[3:])  # noqa: E731
        return float(oracles.derivative(fn, point, *indices))

    def ours(x):
        return jensen_shannon(x[:3], x[3:])

    gradient = np.array([exact(i) for i in moving])
    hessian = np.array([[exact(i, j) for j in moving] for i in moving])
    count = len(moving)
    assert_allclose(jax.grad(ours)(point)[:count], gradient, atol=1e-5 * abs(gradient).max())
    found = jax.hessian(ours)(point)[:count, :count]
    assert_allclose(found, hessian, atol=1e-5 * abs(hessian).max())
