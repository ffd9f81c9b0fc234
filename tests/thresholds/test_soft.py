import jax
import jax.numpy as jnp
import numpy as np
import optax
import oracles
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special

from jaxreject import calibration, losses, metrics, rejectors, scores, thresholds

SCORE = np.float32([0.3, np.nan, -1.2, np.inf, 0.9, -np.inf, 2.0, 0.1])


def test_soft_decisions_tend_to_hard_ones():
    hard = rejectors.reject(SCORE, 0.2)
    gaps = [abs(rejectors.soft(SCORE, 0.2, t) - hard).max() for t in (1, 0.1, 0.01, 0.001)]
    assert gaps == sorted(gaps, reverse=True) and gaps[-1] < 1e-20
    through = jax.jit(jax.vmap(rejectors.straight_through, (0, None, None)))
    assert_array_equal(through(SCORE, 0.2, 1.0), hard)
    assert_allclose(*(jax.jacobian(f, 1)(SCORE, 0.2, 1.0) for f in (through, rejectors.soft)))


@pytest.mark.parametrize("temperature", [10.0, 0.3, 1e-5])
@pytest.mark.parametrize("coverage", [0.2, 0.5, 0.7])
def test_soft_threshold_reaches_its_coverage_and_moves_with_the_scores(coverage, temperature):
    threshold, gradient = jax.value_and_grad(thresholds.soft_for_coverage)(
        SCORE, coverage, temperature
    )
    reached = np.nan_to_num(special.expit((np.float64(threshold) - SCORE) / temperature)).mean()
    assert_allclose(reached, coverage, atol=1e-6 + 1e-8 / temperature)
    assert_allclose(gradient.sum(), 1, rtol=1e-5)
    assert not gradient[~np.isfinite(SCORE)].any()


def test_a_soft_coverage_out_of_reach_is_infinite():
    for coverage, expected in ((0.0, -np.inf), (0.1, -np.inf), (0.9, np.inf)):
        value, gradient = jax.value_and_grad(thresholds.soft_for_coverage)(SCORE, coverage, 0.1)
        assert value == expected and not gradient.any()


@pytest.mark.slow
def test_gradients_reach_every_setting_past_bad_rows(x64):
    logits, labels, reference = oracles.outputs(12, 3)
    logits[0, 0], logits[1, 1], reference[2, 1:], logits[2, 0] = np.nan, *[-np.inf] * 3
    error = losses.at_labels(losses.zero_one(logits), labels)

    def risk(x):
        scaled = calibration.apply_temperature(np.float64(logits) + x[None, 3:], x[0])
        score = scores.bhattacharyya(reference, scaled, x[1])
        rejected = rejectors.soft(score, thresholds.soft_for_coverage(score, x[2], 0.1), 0.1)
        return metrics.selective_risk(rejected, error) + metrics.rejection_risk(
            rejected, error, 0.2
        )

    points = jnp.array([[1.3, 2.5, 0.6, 0.1, -0.2, 0.3], [0.7, 9.0, 0.4, 0.0, 0.0, 0.0]])
    assert (abs(jax.jit(jax.grad(risk))(points[0])) > 1e-6).all()
    check_grads(jax.jit(jax.vmap(risk)), (points,), order=1, eps=1e-6, atol=1e-7, rtol=1e-6)


def test_gradient_descent_finds_chows_threshold():
    x = jnp.linspace(-4, 4, 4001)
    posterior = jnp.stack([x, -x], -1)
    risk = scores.expected_error(posterior, posterior)
    optimizer = optax.adam(optax.cosine_decay_schedule(0.02, 400))

    def step(_, carry):
        threshold, state = carry
        gradient = jax.grad(
            lambda t: metrics.rejection_risk(rejectors.soft(risk, t, 0.005), risk, 0.2)
        )(threshold)
        update, state = optimizer.update(gradient, state)
        return threshold + update, state

    start = jnp.float32(0.45)
    assert_allclose(
        jax.lax.fori_loop(0, 400, step, (start, optimizer.init(start)))[0], 0.2, atol=1e-3
    )


def test_known_temperatures():
    found = calibration.fit_temperature([[2, 0]] * 4, [0, 0, 0, 1])
    assert found.converged
    assert_allclose(found.temperature, 1.820478, rtol=1e-6)
    assert_allclose(calibration.fit_temperature([[2, 0]], [[30, 10]])[0], 1.820478, rtol=1e-6)
    for labels in ([0, 1, 1, 1], [0, 0, 0, 0]):
        found = calibration.fit_temperature([[2, 0]] * 4, labels)
        assert found.temperature > 0 and not found.converged


def test_temperature_minimises_the_log_loss_past_zeros_and_nan():
    logits, labels, _ = oracles.outputs()
    logits[0, labels[0]], logits[1, 0], logits[2, labels[2] - 1] = -np.inf, np.nan, -np.inf
    best = optimize.minimize_scalar(
        lambda t: (
            -special.log_softmax(np.float64(logits[2:]) / t, -1)[np.arange(398), labels[2:]].sum()
        ),
        bounds=(0.1, 10),
    )
    found, gradient = jax.value_and_grad(lambda x: calibration.fit_temperature(x, labels)[0])(
        logits
    )
    assert_allclose(found, best.x, rtol=1e-4)
    assert np.isfinite(gradient).all()


def test_calibration_error_matches_a_histogram():
    logits, labels, _ = oracles.outputs()
    gap = (confidence := special.softmax(logits, -1).max(-1)) - (logits.argmax(-1) == labels)
    expected = abs(np.histogram(confidence, 10, (0, 1), weights=gap)[0]).sum() / 400
    assert_allclose(calibration.calibration_error(logits, labels, bins=10), expected, rtol=1e-5)
