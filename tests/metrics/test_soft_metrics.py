import jax
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

from jaxreject import losses, metrics

RNG = np.random.default_rng(0)
SCORE, LOSS, EXPERT, WEIGHTS = RNG.standard_normal(40), *RNG.random((3, 40))
WEIGHTS[::7] = 0
ODD = np.r_[SCORE[:30].round(), [np.inf] * 3, [-np.inf] * 3, [np.nan] * 4]
SOFT = {
    "aurc": lambda x, t, **more: metrics.soft_aurc(x, LOSS, t, **more),
    "deferral": lambda x, t, **more: metrics.soft_deferral_risk(x, LOSS, EXPERT, 0.65, t, **more),
}
each = pytest.mark.parametrize("name", SOFT)


def test_soft_zero_one_keeps_its_digits_and_its_zeros():
    logits = np.float32([[1, -2, 0.5], [40, 0, -np.inf], [np.nan, 0, 0]])
    expected = [1 - special.softmax([1, -2, 0.5]), [special.expit(-40), 1, 1], [np.nan] * 3]
    assert_allclose(losses.soft_zero_one(logits), expected, rtol=1e-6)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("score", [SCORE, ODD, 0 * SCORE])
def test_they_tend_to_the_hard_metrics(score, weights, x64):
    curve = metrics.deferral_curve(score, LOSS, EXPERT, weights=weights)
    hard = {
        "aurc": metrics.aurc(score, LOSS, weights=weights),
        "deferral": np.interp(0.35, curve.deferred, curve.risk),
    }
    for name, soft in SOFT.items():
        gaps = [abs(soft(score, t, weights=weights) - hard[name]) for t in (1, 1e-5)]
        assert gaps[1] < 1e-9 and (gaps[0] > 1e-4 or not score.any())


def test_the_deferral_risk_is_that_of_a_threshold_solved_by_scipy(x64):
    mean = np.average(SCORE, weights=WEIGHTS)
    z = (SCORE - mean) / np.average((SCORE - mean) ** 2, weights=WEIGHTS) ** 0.5

    def deferred(threshold):
        return special.expit((z - threshold) / 0.3)

    root = optimize.brentq(lambda t: np.average(deferred(t), weights=WEIGHTS) - 0.35, -5, 5)
    expected = np.average(LOSS + deferred(root) * (EXPERT - LOSS), weights=WEIGHTS)
    assert_allclose(SOFT["deferral"](SCORE, 0.3, weights=WEIGHTS), expected, rtol=1e-10)


def test_the_aurc_is_that_of_comparing_every_pair(x64):
    gap = (SCORE[:, None] - SCORE) / SCORE.std() / 0.3
    tied = np.exp(-abs(gap))
    before = (1 - tied) * (gap > 0)
    count, place, mean = tied.sum(-1), before.sum(-1), tied @ LOSS / tied.sum(-1)
    harmonic = special.digamma(place + count + 1) - special.digamma(place + 1)
    expected = mean + (before @ LOSS - mean * place) * harmonic / count
    assert_allclose(SOFT["aurc"](SCORE, 0.3), expected.mean(), rtol=1e-9)


@each
def test_gradients_match_finite_differences_and_ignore_the_scores_scale(name, x64):
    soft = jax.jit(lambda x: SOFT[name](x, 0.2, weights=WEIGHTS))
    steps = 1e-6 * np.eye(40)
    numeric = [(soft(SCORE + x) - soft(SCORE - x)) / 2e-6 for x in steps]
    assert_allclose(jax.grad(soft)(SCORE), numeric, atol=1e-8)
    assert np.abs(numeric).max() > 1e-3


@each
@pytest.mark.parametrize(("scale", "shift"), [(1e-25, 0), (1e30, 0), (4, 100)])
def test_rescaling_the_score_changes_neither_the_value_nor_the_gradient(name, scale, shift):
    plain = jax.value_and_grad(SOFT[name])(np.float32(SCORE), 0.2)
    moved = jax.value_and_grad(lambda x: SOFT[name](scale * x + shift, 0.2))(np.float32(SCORE))
    assert_allclose(moved[0], plain[0], rtol=1e-5)
    assert_allclose(moved[1], plain[1], atol=1e-6)


@each
@pytest.mark.parametrize("score", [ODD, 0 * SCORE, np.where(WEIGHTS, SCORE, np.nan)])
def test_odd_scores_and_absent_rows_leave_the_gradient_finite(name, score):
    slope = jax.grad(lambda x: SOFT[name](x, 0.2, weights=WEIGHTS))(score)
    assert np.isfinite(slope).all() and not slope[(WEIGHTS == 0) | ~np.isfinite(score)].any()


def test_the_aurc_of_many_rows_in_float32():
    score = np.float32(RNG.random(200_000))
    error = RNG.random(score.size) < score / 4
    assert_allclose(metrics.soft_aurc(score, error, 1e-4), oracles.aurc(score, error), rtol=2e-4)


@pytest.mark.parametrize(("rows", "temperature"), [(8, 0.625), (16, 0.3125), (512, 0.05)])
def test_the_default_temperature_follows_the_rows_that_are_present(rows, temperature):
    score, loss, expert = np.random.default_rng(0).random((3, 600))
    present = np.arange(600) < rows
    for metric, more in (metrics.soft_deferral_risk, (expert, 0.7)), (metrics.soft_aurc, ()):
        expected = metric(score, loss, *more, temperature, weights=present)
        assert jax.jit(metric)(score, loss, *more, weights=present) == pytest.approx(
            float(expected)
        )


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("temperature", [1e-3, 0.05, 3.0])
def test_many_sorted_and_skewed_rows_give_scipys_risk_and_its_gradient(is_weighted, temperature):
    rng = np.random.default_rng(0)
    score = np.float32(np.sort(rng.lognormal(size=30_001)))
    loss, expert = np.float32(rng.random((2, 30_001))) * [[1], [0.3]]
    weights = np.float32(rng.integers(3, size=30_001) if is_weighted else np.ones(30_001))

    def exact(score):
        mean = np.average(score, weights=weights)
        scaled = (score - mean) / np.average((score - mean) ** 2, weights=weights) ** 0.5

        def deferred(cut):
            return special.expit((scaled - cut) / temperature)

        cut = optimize.brentq(lambda x: np.average(deferred(x), weights=weights) - 0.3, -50, 50)
        return np.average(loss + deferred(cut) * (expert - loss), weights=weights)

    def ours(score):
        given = weights if is_weighted else None
        return metrics.soft_deferral_risk(score, loss, expert, 0.7, temperature, weights=given)

    value, gradient = jax.value_and_grad(ours)(score)
    step = 1e-6 * np.sign(np.float64(gradient))
    assert value == pytest.approx(exact(np.float64(score)), rel=1e-5)
    slope = (exact(score + step) - exact(score - step)) / 2
    assert np.float64(gradient) @ step == pytest.approx(slope, rel=1e-3)
