"""Newton's method, its constraints, and the ratios that rest on it."""

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from oracles import grid
from scipy import special

from jaxreject import ideal

LAMS = [0.05, 0.5, 2.0, 100.0]
JENSEN_SHANNON = ideal.f_divergence(lambda t: t * jnp.log(t) - (1 + t) * jnp.log((1 + t) / 2))
CHI_SQUARE = ideal.alpha_divergence(2.0)
BY_CLASS = np.eye(10)[None]
pytestmark = pytest.mark.usefixtures("x64")


def power(t, params):
    alpha = params["alpha"]
    return (t**alpha - 1 - alpha * (t - 1)) / (alpha * (alpha - 1))


def test_a_short_run_is_not_converged():
    assert not ideal.newton(*grid(16), 0.05, max_steps=2).converged


@pytest.mark.parametrize("lam", LAMS)
def test_a_fixed_label_marginal_under_kl_tilts_each_class(lam):
    log_p, loss = grid(256)
    marginal = np.arange(1, 11) / 55
    found = ideal.newton(log_p, loss, lam, constraints=(BY_CLASS, marginal))
    expected = np.log(marginal) - loss / lam - special.logsumexp(log_p - loss / lam, 0)
    assert found.converged
    assert_allclose(
        found.log_ratio, np.where(log_p > -np.inf, expected, -np.inf), atol=1e-8, rtol=0
    )


@pytest.mark.parametrize("lam", [0.5, 2.0, 100.0])
def test_a_fixed_label_marginal_under_chi_square_agrees_with_cvxpy(lam):
    cp = pytest.importorskip("cvxpy")
    log_p, loss = grid(8, 1.0)
    p, t = np.exp(log_p), cp.Variable(loss.shape, nonneg=True)
    cost = cp.sum(cp.multiply(p, cp.multiply(t, loss) + lam * cp.square(t - 1) / 2))
    held = [cp.sum(cp.multiply(p, t), 0) == p.sum(0)]
    tight = dict.fromkeys(["tol_gap_abs", "tol_gap_rel", "tol_feas"], 1e-12)
    best = cp.Problem(cp.Minimize(cost), held).solve(cp.CLARABEL, **tight)
    found = ideal.newton(log_p, loss, lam, divergence=CHI_SQUARE, constraints=(BY_CLASS, p.sum(0)))
    assert found.converged
    assert_allclose(found.objective, best, rtol=1e-9)
    assert_allclose(np.exp(log_p + found.log_ratio), p * t.value, atol=1e-7)
    assert (found.log_ratio[p > 0] == -np.inf).any() == (lam < 100)


@pytest.mark.parametrize("divergence", [ideal.KL, CHI_SQUARE, JENSEN_SHANNON])
def test_constraints_that_cannot_be_met(divergence):
    log_p, loss = grid(8, 1.0)

    def converged(targets, log_p=log_p):
        held = BY_CLASS, targets
        return ideal.newton(log_p, loss, 2.0, divergence=divergence, constraints=held).converged

    even = np.full(10, 0.1)
    assert converged(even)
    assert not converged(1.01 * even)
    assert not converged(np.r_[-0.1, 0.3, even[2:]])
    assert not converged(even, np.where(np.arange(10) == 3, -np.inf, log_p))


@pytest.mark.parametrize("constrained", [False, True])
@pytest.mark.slow
def test_gradients_match_finite_differences(constrained):
    log_p, loss = grid(6, 1.0)
    rng = np.random.default_rng(0)
    weights, features = rng.standard_normal(loss.shape), rng.standard_normal((*loss.shape, 2))
    point = {"log_p": log_p, "loss": loss, "lam": 1.5}
    point |= {"features": features, "targets": np.array([0.2, -0.1])} if constrained else {}

    def summary(x):
        found = ideal.newton(
            x["log_p"],
            x["loss"],
            x["lam"],
            divergence=ideal.f_divergence(power, {"alpha": x["alpha"]}),
            constraints=(x["features"], x["targets"]) if constrained else None,
        )
        return (jnp.exp(found.log_ratio) * weights).sum() + found.objective, found.converged

    derive = jax.jit(jax.value_and_grad(summary, has_aux=True))
    for alpha in (0.5, 2.5):
        point["alpha"] = alpha
        (_, converged), gradients = derive(point)
        assert converged
        for name, gradient in gradients.items():
            step = 1e-6 * rng.standard_normal(gradient.shape)
            up, down = (derive(point | {name: point[name] + s})[0][0] for s in (step, -step))
            assert_allclose((gradient * step).sum(), (up - down) / 2, rtol=1e-5, err_msg=name)


@pytest.mark.slow
def test_the_gradient_in_a_marginal_whose_constraints_repeat_the_mass():
    log_p, loss = grid(6, 1.0)

    def value(logits):
        held = BY_CLASS, jax.nn.softmax(logits)
        return ideal.newton(log_p, loss, 2.0, constraints=held).objective

    def closed_form(logits):
        log_z = special.logsumexp(log_p - loss / 2, 0)
        return 2 * jax.nn.softmax(logits) @ (jax.nn.log_softmax(logits) - log_z)

    logits = np.linspace(0, 1, 10)
    assert_allclose(jax.jit(jax.grad(value))(logits), jax.grad(closed_form)(logits), atol=1e-9)
    batch = np.stack([logits, -logits])
    found, exact = (jax.jit(jax.vmap(jax.hessian(f)))(batch) for f in (value, closed_form))
    assert_allclose(found, exact, atol=1e-9)


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        (np.eye(10), "a pair"),
        ((np.eye(10), np.ones(10) / 10), "features of that shape"),
        ((BY_CLASS, np.ones(9)), "m targets"),
        ((BY_CLASS, np.full(10, np.nan)), "finite"),
    ],
)
def test_bad_constraints_are_named(constraints, message):
    with pytest.raises(ValueError, match=message):
        ideal.newton(*grid(10), 2.0, constraints=constraints)


@pytest.mark.parametrize("kind", ["marginal", "joint"])
def test_ratios_under_a_generator_match_the_closed_form(kind):
    loss, _, reference = map(np.float64, oracles.outputs(20, 3))
    reference[2, 0], loss[5, 1], loss[7, 0] = -np.inf, np.nan, np.inf
    log_weights = np.r_[-np.inf, np.linspace(-30, 0, 19)]
    ratio, normalizer = (getattr(ideal, f"{kind}_{x}") for x in ("log_ratio", "normalizer"))

    def results(divergence):
        options = {"log_weights": log_weights, "divergence": divergence}
        b = normalizer(reference, loss, 2.0, **options)
        moved = ratio(reference, loss - 1, 2.0, divergence=divergence, normalizer=b)
        return jnp.r_[b, ratio(reference, loss, 2.0, **options), moved]

    for alpha in (-1.0, 0.5, 1.5, 3.0):
        expected = results(ideal.alpha_divergence(alpha))
        assert_allclose(results(ideal.f_divergence(power, {"alpha": alpha})), expected, atol=1e-9)


def test_a_ratio_that_the_solver_cannot_reach_is_nan():
    # The best cell must hold nearly all of Q, at a ratio beyond the largest float.
    found = ideal.log_ratio([-800.0, 0.0], [0.0, 5.0], 0.1, divergence=JENSEN_SHANNON)
    assert np.isnan(found).all()
