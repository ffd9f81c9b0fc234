"""Weights: against no weights, repeated rows, deleted rows and brute force."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special

from jaxreject import calibration, deferral, metrics, thresholds

KEY = jax.random.key(0)


def logits_of(score):
    return jnp.stack([score, jnp.zeros_like(score), -score], -1)


# Each takes a score, a loss and a label for each row.
REPEATABLE = {
    "augrc": lambda s, x, y, **w: metrics.augrc(s, x, **w),
    "selective_risk": lambda s, x, y, **w: metrics.selective_risk(0.5 + s / 4, x, **w),
    "rejection_risk": lambda s, x, y, **w: metrics.rejection_risk(s > 0, x, 0.3 + 0 * x, **w),
    "soft_risk": lambda s, x, y, **w: metrics.soft_selective_risk(s, x, 0.2, 0.5, **w),
    "for_coverage": lambda s, x, y, **w: thresholds.for_coverage(s, 0.6, **w),
    "full_coverage": lambda s, x, y, **w: thresholds.for_coverage(s, 1, **w),
    "for_cost": lambda s, x, y, **w: thresholds.for_cost(s, x, 0.5, **w),
    "soft_for_coverage": lambda s, x, y, **w: thresholds.soft_for_coverage(s, 0.6, 0.3, **w),
    "temperature": lambda s, x, y, **w: calibration.fit_temperature(logits_of(s), y, **w)[0],
    "calibration": lambda s, x, y, **w: calibration.calibration_error(logits_of(s), y, **w),
}
CALLS = REPEATABLE | {
    "aurc": lambda s, x, y, **w: metrics.aurc(s, x, **w),
    "excess_aurc": lambda s, x, y, **w: metrics.excess_aurc(s, x, **w),
}


def sample(seed=0, rows=40):
    rng = np.random.default_rng(seed)
    score = rng.integers(-6, 7, rows) / 4
    loss = special.expit(score + rng.standard_normal(rows))
    return (
        score,
        loss,
        np.where(rng.random(rows) < 0.3, 1, 2 * (score < 0)),
        rng.integers(4, size=rows),
    )


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("scale", [1, 1e-60, 1e30])
def test_equal_weights_change_nothing(name, scale):
    *rows, _ = sample()
    assert_allclose(CALLS[name](*rows, weights=np.full(40, scale)), CALLS[name](*rows), rtol=1e-5)


@pytest.mark.parametrize("name", REPEATABLE)
def test_whole_weights_are_repeated_rows(name, x64):
    *rows, weights = sample()
    expected = CALLS[name](*(x.repeat(weights) for x in rows))
    assert_allclose(CALLS[name](*rows, weights=weights), expected, rtol=1e-10)


@pytest.mark.parametrize("name", CALLS)
def test_a_masked_row_is_absent_in_values_and_gradients_under_jit(name, x64):
    score, loss, labels, weights = sample()
    kept = weights > 0

    @jax.jit
    def derived(score, loss, weights, labels):
        def value(s, x, w):
            return CALLS[name](s, x, labels, weights=w)

        return jax.value_and_grad(value, (0, 1, 2))(score, loss, weights * 1.0)

    expected, slopes = derived(score[kept], loss[kept], weights[kept], labels[kept])
    for junk in (np.nan, np.inf, -np.inf, 0.25):
        padded = np.where(kept, score, junk), np.where(kept, loss, junk)
        found, gradients = derived(*padded, weights, np.where(kept, labels, -100))
        assert_allclose(found, expected, rtol=1e-12)
        assert_allclose(np.array(gradients)[:, kept], slopes, rtol=1e-9, atol=1e-14)
        assert not np.array(gradients)[:, ~kept].any()
    plain = CALLS[name](*padded, np.where(kept, labels, -100), weights=weights)
    assert_allclose(plain, expected, rtol=1e-12)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("rows", [40, 17_000])
def test_weighted_aurc_by_brute_force_under_ties(seed, rows):
    score, loss, _, weights = sample(seed, rows)
    score[:3], weights = np.nan, weights * np.random.default_rng(seed).lognormal(size=rows)
    mass = total = area = 0
    for value in np.unique(np.nan_to_num(score, nan=99)):
        tie = (np.nan_to_num(score, nan=99) == value) & (weights > 0)
        if tie.any():
            step, mean = weights[tie].mean(), np.average(loss[tie], weights=weights[tie])
        for _ in range(tie.sum()):
            mass, total = mass + step, total + step * mean
            area += step * total / mass
    assert_allclose(metrics.aurc(score, loss, weights=weights), area / mass, rtol=1e-5)


def test_weighted_curves_pass_through_those_of_repeated_rows(x64):
    score, loss, _, weights = sample()
    other, padded = loss[::-1], np.where(weights > 0, loss, np.nan)
    repeated = [x.repeat(weights) for x in (score, loss, other)]
    deferred, risk = metrics.deferral_curve(score, padded, other, weights=weights)
    assert_allclose(risk, np.interp(deferred, *metrics.deferral_curve(*repeated)), rtol=1e-12)
    coverage, risk = metrics.risk_coverage(score, padded, weights=weights)
    whole, own = metrics.risk_coverage(*repeated[:2])
    assert_allclose(coverage * risk, np.interp(coverage, whole, whole * own), rtol=1e-12)
    assert (deferred[0], deferred[-1], coverage[-1]) == (0, 1, 1)


def test_the_soft_threshold_solves_its_weighted_equation():
    score, _, _, weights = sample()
    root = optimize.brentq(lambda t: weights @ (special.expit((t - score) / 0.3) - 0.6), -9, 9)
    assert_allclose(thresholds.soft_for_coverage(score, 0.6, 0.3, weights=weights), root, rtol=1e-5)


def test_full_coverage_reaches_the_lightest_row_and_none_is_lost_to_rounding():
    assert thresholds.for_coverage([1.0, 2.0], 1, weights=[1, 1e-20]) > 2
    assert thresholds.for_coverage([1.0, np.nan], 0.9, weights=[1, 1]) == np.inf
    assert thresholds.for_coverage([1.0, 2.0], 0, weights=[1, 1]) == -np.inf
    score = np.arange(100.0)
    for count in range(1, 100):
        found = thresholds.for_coverage(score, count / 100, weights=np.full(100, 3))
        assert (score < np.float64(found)).sum() == count


@pytest.mark.parametrize("name", CALLS)
def test_wrong_weights_raise_or_give_nan(name):
    *rows, weights = sample()
    for wrong in (0 * weights, weights - 1, weights + np.inf):
        with pytest.raises(ValueError, match="weights"):
            CALLS[name](*rows, weights=wrong)
    with pytest.raises(ValueError, match="weights has shape"):
        CALLS[name](*rows, weights=weights[:, None])
    traced = jax.jit(lambda w: CALLS[name](*rows, weights=w))
    assert np.isnan([traced(0 * weights), traced(weights - 1)]).all()


@pytest.mark.slow
def test_a_learned_rejector_follows_the_weights_and_ignores_masked_rows():
    x, loss = np.tile([[0.0], [1.0]], (20, 1)), np.tile([0.0, 1, 1, 0], 10)
    weights = np.tile([3.0, 3, 1, 1], 10)

    def fit(x, loss, weights):
        found = deferral.fit_to_expert(
            x, loss, 1 - loss, 1.0, key=KEY, weights=weights, model="linear"
        )
        return found.score(np.array([0.0, 1.0]))

    odds = np.log((3 + np.exp(-1)) / (3 * np.exp(-1) + 1))
    assert_allclose(fit(x, loss, weights), [-odds, odds], atol=1e-3)
    padded = np.r_[x, [[np.nan], [1e30]]], np.r_[loss, 0, np.nan], np.r_[weights, 0, 0]
    assert_array_equal(fit(*padded), fit(x, loss, weights))
    assert_allclose(jax.jit(fit)(*padded), [-odds, odds], atol=1e-3)


def test_a_certificate_takes_a_mask_as_it_is_and_other_weights_with_their_maximum():
    rng = np.random.default_rng(0)
    score, mask = rng.random(3000), rng.random(3000) < 0.7
    loss = np.where(mask, rng.random(3000) < 0.3 * score, np.nan)
    expected = thresholds.certify(score[mask], loss[mask], 0.1, key=KEY)
    assert thresholds.certify(score, loss, 0.1, key=KEY, weights=mask) == pytest.approx(expected)
    weights, order = mask * (1 + score), rng.permutation(3000)
    found = thresholds.certify(score, loss, 0.1, weights=weights, max_weight=2)
    again = thresholds.certify(score[order], loss[order], 0.1, weights=weights[order], max_weight=2)
    assert found == pytest.approx(again) and found.feasible
    assert found.coverage == pytest.approx(weights[score < found.threshold].sum() / weights.sum())
    for options in (
        {"weights": weights},
        {"weights": weights, "max_weight": 1.5},
        {"max_weight": 2},
    ):
        with pytest.raises(ValueError, match="max_weight"):
            thresholds.certify(score[:], np.nan_to_num(loss), 0.1, **options)
    assert not thresholds.certify(score, loss, 0.1, weights=mask, max_weight=1e9).feasible
