import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from jaxreject._core import roots

MOST = float(np.finfo(np.float32).max)


def solved(fn, start, low=-MOST, high=MOST):
    """The root, and how many probes it took."""
    probes = []

    def probe(x):
        probes.append(x)
        return roots.Probe(*jax.jvp(fn, (x,), (jnp.ones_like(x),)), tolerance=1e-7)

    with jax.disable_jit():
        return float(roots.newton(probe, jnp.float32(start), low, high)), len(probes)


@pytest.mark.parametrize(
    ("fn", "start", "most_probes"),
    [
        (lambda x: x**3 + x - 3, 0, 12),
        (lambda x: jnp.arctan(x - 7), 0, 15),  # plain Newton diverges
        (lambda x: jnp.sign(x - 1) * jnp.sqrt(abs(x - 1)), 3, 32),  # it leaps to and fro for ever
        (lambda x: jnp.exp(x) - 2, 80, 66),  # it gains only 1 a step
        (lambda x: jnp.tanh(1e4 * (x - 0.3)), -50, 66),  # there is no slope to follow
    ],
)
def test_hard_functions_have_scipys_root_after_few_probes(fn, start, most_probes):
    root, probes = solved(fn, start)
    expected = optimize.brentq(lambda x: float(fn(x)), -60, 60, xtol=1e-9)
    assert root == pytest.approx(expected, rel=3e-7) and probes <= most_probes


def test_a_step_is_found_to_the_float():
    root, probes = solved(lambda x: jnp.where(x < 1e-20, -1.0, 1.0), 5)
    assert root == np.float32(1e-20) and probes <= 66


@pytest.mark.parametrize(("shift", "end"), [(5.0, 0), (-5.0, 1)])
def test_without_a_root_it_gives_the_nearer_end_at_once(shift, end):
    assert solved(lambda x: x + shift, 0.5, 0.0, 1.0) == (end, 2)


def test_nan_ends_the_search_and_leaves_other_entries_alone():
    targets = jnp.array([2.0, jnp.nan, 1e6])
    start, most = jnp.ones(3), jnp.float32(MOST)
    found = roots.increasing_root(lambda x: x**3 - targets, start, -most, most)
    assert_allclose(found, [2 ** (1 / 3), 1, 100], rtol=2e-7)


def test_two_implicit_derivatives():
    def cube_root(y):
        return roots.increasing_root(lambda x: x**3 - y, jnp.float32(1), 0.0, 10.0)

    assert_allclose(jax.grad(cube_root)(8.0), 1 / 12, rtol=1e-6)
    assert_allclose(jax.hessian(cube_root)(8.0), -1 / 144, rtol=1e-6)
