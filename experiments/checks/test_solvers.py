"""Sweeps of the solvers over divergences and `lam`."""

import numpy as np
import pytest
import solver_failures
from numpy.testing import assert_allclose
from oracles import grid

from jaxreject import ideal

LAMS = np.array([0.05, 0.5, 2, 100])


@pytest.mark.parametrize("alpha", [-1, 0, 0.5, 1.5, 2, 3])
@pytest.mark.optimised
def test_bisect_reaches_the_alpha_ratio(alpha, x64):
    log_p, loss = grid(256)
    divergence = ideal.alpha_divergence(alpha)
    for lam in LAMS:
        found = ideal.bisect(log_p, loss, lam, divergence=divergence)
        expected = ideal.log_ratio(log_p, loss, lam, divergence=divergence)
        assert_allclose(found.log_ratio, expected, atol=1e-6, rtol=0)
        assert found.converged


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.optimised
def test_converged_is_never_claimed_for_a_wrong_answer(dtype, x64):
    log_p, loss = (x.astype(dtype) for x in grid(64, 8.0))
    for alpha in (-1.0, 0.5, 1.0, 1.5, 3.0):
        divergence = ideal.alpha_divergence(alpha)
        for lam in LAMS:
            exact = ideal.log_ratio(np.float64(log_p), np.float64(loss), lam, divergence=divergence)
            for solve in (ideal.descend, ideal.bisect, ideal.newton):
                found = solve(log_p, loss, lam, divergence=divergence)
                if found.converged:
                    assert_allclose(
                        found.log_ratio, exact, rtol=0, atol=1e-3 if dtype == np.float32 else 1e-7
                    )


@pytest.mark.optimised
def test_no_solver_converges_on_a_wrong_answer():
    for converged, wrong, _ in solver_failures.survey(1200).values():
        assert wrong == 0 and converged > 900
