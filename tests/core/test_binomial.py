"""The traced binomial tail, and the sums that it is given, against SciPy and exact arithmetic."""

import math

import jax
import numpy as np
import pytest
from scipy import stats

from jaxreject._core import binomial, sums

log_tail = jax.jit(binomial.log_tail)


def cases(seed, count=20_000):
    """Rows, a risk and a level, and the most errors that SciPy's exact test allows there."""
    rng = np.random.default_rng(seed)
    rows = np.round(10 ** rng.uniform(0, 7, count)).astype(int)
    rows[:100] = 10**7
    risk = 10 ** rng.uniform(-4, math.log10(0.5), count)
    level = 10 ** rng.uniform(-6, -0.3, count)
    allowed = stats.binom.ppf(level, rows, risk)
    allowed -= stats.binom.cdf(allowed, rows, risk) > level
    return rows, risk, level, allowed.astype(int)


@pytest.mark.optimised
@pytest.mark.parametrize("seed", range(2))
def test_in_float32_no_test_passes_where_the_exact_one_fails_and_one_error_is_the_most_lost(seed):
    rows, risk, level, allowed = cases(seed)
    log_level = np.log(np.float32(level))
    assert not (log_tail(allowed + 1, rows, risk) <= log_level).any()
    has_two = allowed >= 1
    assert (log_tail(np.maximum(allowed - 1, 0), rows, risk) <= log_level)[has_two].all()
    assert (log_tail(np.maximum(allowed, 0), rows, risk) <= log_level)[has_two].mean() > 0.99


@pytest.mark.optimised
def test_the_traced_tail_is_never_below_the_exact_one():
    rows, risk, _, allowed = cases(2)
    mirrored = np.clip(np.round(2 * rows * risk) - allowed, 0, rows).astype(int)
    for errors in (np.maximum(allowed, 0), mirrored):
        exact = stats.binom.logcdf(errors, rows, risk)
        found = np.float64(log_tail(errors, rows, risk))
        assert (found >= exact - 1e-12).all()
        assert (found <= exact + 2e-3).all()


def test_a_long_float32_running_total_keeps_its_digits():
    values = np.random.default_rng(0).random(2_000_000, np.float32)
    exact = np.r_[0, np.cumsum(values, dtype=np.float64)]
    for found in (sums.running(values), jax.jit(sums.running)(values)):
        assert found.dtype == np.float32
        np.testing.assert_allclose(found[100:], exact[100:], rtol=2.0**-22)
