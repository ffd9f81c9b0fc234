"""Sweeps of the solvers over divergences and `lam`."""

import numpy as np
import oracles
import pytest
import solver_failures
from numpy.testing import assert_allclose
from oracles import grid
from test_ideal import JENSEN_SHANNON, LAMS
from test_verify import DOMAIN, scaled

from jaxreject import ideal, verify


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


@pytest.mark.parametrize("alpha", [-1, 0, 0.5, 1, 1.5, 2, 3, "Jensen-Shannon"])
@pytest.mark.optimised
def test_every_cell_of_a_hard_grid_in_few_steps(alpha, x64):
    log_p, loss = grid()
    own = isinstance(alpha, str)
    divergence = JENSEN_SHANNON if own else ideal.alpha_divergence(alpha)
    for lam in LAMS:
        found = ideal.newton(log_p, loss, lam, divergence=divergence)
        if own:
            expected = oracles.jensen_shannon_log_ratio(log_p, loss, lam)
        else:
            expected = ideal.log_ratio(log_p, loss, lam, divergence=divergence)
        assert found.converged and found.steps <= 60
        assert_allclose(found.log_ratio, expected, atol=1e-8, rtol=0)  # zeros must be exact


@pytest.mark.optimised
@pytest.mark.parametrize(
    "divergence",
    [
        *map(ideal.alpha_divergence, (-1.0, 0.5, 2.0, 3.0)),
        JENSEN_SHANNON,
    ],
)
def test_other_divergences_pass_and_can_fail(monkeypatch, divergence):
    def passed():
        return {x.name: x.passed for x in verify.run(DOMAIN, divergence=divergence).checks}

    theorems = ["Theorem 2.2", "Theorem 2.3", "Theorem 3.1"]
    assert passed() == dict.fromkeys(theorems, True)
    for name in ("marginal_log_ratio", "joint_log_ratio"):
        monkeypatch.setattr(ideal, name, scaled(getattr(ideal, name)))
    assert passed() == dict.fromkeys(theorems, False)
    with pytest.raises(ValueError, match="other than KL"):
        verify.run(DOMAIN, names=["Theorem 4.1"], divergence=divergence)
