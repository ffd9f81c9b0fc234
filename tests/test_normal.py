"""Divergences between normal distributions, against their definitions in mpmath."""

import jax
import mpmath as mp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose

from jaxreject import divergences


def kl(mean_p, scale_p, mean_q, scale_q):
    spread = scale_p**2 + (mean_p - mean_q) ** 2
    return mp.log(scale_q / scale_p) + spread / (2 * scale_q**2) - mp.mpf(1) / 2


def bhattacharyya(mean_p, scale_p, mean_q, scale_q, skew):
    variance = (1 - skew) * scale_p**2 + skew * scale_q**2
    geometric = scale_p ** (2 - 2 * skew) * scale_q ** (2 * skew)
    return (
        skew * (1 - skew) * (mean_p - mean_q) ** 2 / variance + mp.log(variance / geometric)
    ) / 2


def pairs():
    """Apart in the mean, the scale or both, by 1e-5 to 10, at scales from 1e-20 to 1e20."""
    rng = np.random.default_rng(0)
    scale = 10 ** rng.uniform(-20, 20, 600)
    shift, stretch = 10 ** rng.uniform(-5, 1, 600) * rng.choice([-1, 1], (2, 600))
    shift[:200], stretch[200:400] = 0, 0
    mean = scale * rng.standard_normal(600)
    return np.float32([mean, scale, mean + shift * scale, scale * np.exp(stretch)])


def test_the_oracles_are_the_integrals():
    p, q = (lambda y: mp.npdf(y, 0.25, 0.75)), (lambda y: mp.npdf(y, -1, 2))
    point, line = oracles.exact([0.25, 0.75, -1, 2, 0.125]), [-mp.inf, 0, mp.inf]
    assert abs(kl(*point[:4]) - mp.quad(lambda y: p(y) * mp.log(p(y) / q(y)), line)) < 1e-20
    coefficient = mp.quad(lambda y: p(y) ** 0.125 * q(y) ** 0.875, line)
    assert abs(bhattacharyya(*point) + mp.log(coefficient)) < 1e-20


def test_kl_in_float32():
    expected = [float(kl(*oracles.exact(x))) for x in pairs().T]
    assert min(expected) < 1e-10
    assert_allclose(divergences.normal_kl(*pairs()), expected, rtol=1e-4)


@pytest.mark.parametrize("skew", np.float32([1e-4, 0.1, 0.5, 0.9999]))
def test_bhattacharyya_in_float32(skew):
    arrays = np.c_[pairs(), np.float32([[0, 1e30, 1, 1e-30], [0, 1e-30, 1, 1e30]]).T]
    expected = [float(bhattacharyya(*oracles.exact([*x, skew]))) for x in arrays.T]
    assert_allclose(divergences.normal_bhattacharyya(*arrays, skew), expected, rtol=1e-4)


@pytest.mark.parametrize("skew", [0.0, 1.0])
def test_the_ends_of_the_skew_give_zero(skew):
    scales = np.float32([1e-30, 2, 1e30])
    assert not divergences.normal_bhattacharyya(0.0, scales, 1.0, scales[::-1], skew).any()


@pytest.mark.parametrize("fn", [divergences.normal_kl, divergences.normal_bhattacharyya])
def test_a_nan_row_touches_no_other_and_a_bad_scale_is_named(fn):
    def rows(shift):
        return fn(np.array([0, np.nan, 0]), np.array([1, 1, np.nan]), shift, 1 + shift)

    assert np.isnan(rows(0.5)).tolist() == [False, True, True]
    alone = jax.grad(lambda shift: fn(0.0, 1.0, shift, 1 + shift))(0.5)
    assert_allclose(jax.grad(lambda x: rows(x).sum())(0.5), alone, rtol=1e-6)
    assert np.isnan(jax.jit(fn)(0.0, -1.0, 0.0, -1.0))
    with pytest.raises(ValueError, match="scale_q must be positive"):
        fn(0.0, 1.0, 0.0, [1.0, 0.0])
