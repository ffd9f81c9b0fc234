"""The ratio's objective, and derivatives through a fit."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from jaxreject import deferral, ratio

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
P, Q = RNG.normal(0.4, 1, (60, 2)), RNG.normal(0, 1.2, (90, 2))
LOSSES = [ratio.LOGISTIC, ratio.EXPONENTIAL, ratio.SQUARE, ratio.KLIEP, ratio.LSIF]


@pytest.mark.parametrize("loss", LOSSES, ids=lambda x: x.name)
def test_the_objective_is_least_at_the_log_ratio(loss, x64):
    p, q = np.repeat([0, 1, 2], [1, 2, 5]), np.repeat([0, 1, 2], [9, 6, 5])
    fn = jax.jit(jax.value_and_grad(lambda z: ratio.objective(loss, z[p], z[q])))
    found = optimize.minimize(fn, np.zeros(3), jac=True, tol=1e-12).x
    assert_allclose(np.exp(found), np.bincount(p) / 8 / (np.bincount(q) / 20), rtol=1e-6)


def test_the_objectives_weights_repeat_and_mask_rows():
    def weighted(z):
        return ratio.objective(ratio.LOGISTIC, z, Q[:, 0], numerator_weights=[2, 0, 1])

    value, gradient = jax.value_and_grad(weighted)(jnp.array([0.5, jnp.nan, -1.0]))
    expected = np.logaddexp(0, [-0.5, -0.5, 1]).mean() + np.logaddexp(0, Q[:, 0]).mean()
    assert_allclose(value, expected, rtol=1e-6)
    assert gradient[1] == 0 and np.isfinite(gradient).all()


def assert_gradients_match(summary, point):
    derive = jax.jit(jax.value_and_grad(summary))
    for name, gradient in derive(point)[1].items():
        step = 1e-3 * RNG.standard_normal(gradient.shape) * point[name]
        up, down = (derive(point | {name: point[name] + s})[0] for s in (step, -step))
        assert np.isfinite(gradient).all()
        assert_allclose((gradient * step).sum(), (up - down) / 2, rtol=1e-3, err_msg=name)


@pytest.mark.parametrize("loss", [ratio.LOGISTIC, ratio.KLIEP], ids=lambda x: x.name)
@pytest.mark.slow
def test_a_linear_fit_has_gradients_in_its_data_weights_and_ridge(loss, x64):
    def summary(x):
        p, q = (jnp.c_[x[name], jnp.ones(len(x[name]))] for name in "pq")  # a constant column
        weights = {"numerator_weights": x["on_p"], "denominator_weights": x["on_q"]}
        found = ratio.fit(p, q, key=KEY, loss=loss, ridge=x["ridge"], **weights)
        return found.log_ratio(jnp.array([1.0, -2.0, 1.0]))

    weights = {"on_p": RNG.random(60), "on_q": RNG.random(90)}
    assert_gradients_match(summary, {"p": P, "q": Q, "ridge": 0.1} | weights)


@pytest.mark.slow
def test_a_linear_rejector_has_gradients_with_masked_rows(x64):
    def summary(x):
        options = {"key": KEY, "model": "linear", "weights": x["weights"]}
        return deferral.fit_to_expert(P, x["loss"], abs(P[:, 1]), x["lam"], **options).score(Q[0])

    weights = RNG.random(60) * (np.arange(60) % 4 > 0)
    assert_gradients_match(summary, {"loss": abs(P[:, 0]), "lam": 2.0, "weights": weights})


def test_ulsif_has_gradients_in_its_data(x64):
    def summary(x):
        return ratio.ulsif(x["p"], x["q"], key=KEY, sigma=1.0, ridge=0.5).log_ratio(P[0])

    assert_gradients_match(summary, {"p": P, "q": Q})


@pytest.mark.parametrize(
    "fit",
    [
        lambda p: ratio.fit(p, Q, key=KEY, model="mlp", max_steps=20),
        lambda p: ratio.fit(p, Q, key=KEY, batch_size=8, max_steps=20),
        lambda p: ratio.kliep(p, Q, key=KEY, sigma=1.0),
    ],
)
@pytest.mark.slow
def test_a_fit_without_a_gradient_says_so_only_when_it_is_needed(fit):
    def value(shift):
        return fit(P + shift).log_ratio(P[0])

    for derive in (jax.grad(value), jax.jit(jax.grad(value)), jax.jacfwd(value)):
        with pytest.raises(ValueError, match="stop_gradient"):
            derive(0.0)
    held = jax.grad(lambda x: x * jax.lax.stop_gradient(value(x)))
    assert_allclose([held(0.0), jax.jit(held)(0.0)], value(0.0), rtol=1e-3)
