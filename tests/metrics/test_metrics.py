import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from jaxreject import metrics, rejectors, thresholds


def test_known_areas():
    assert_allclose(metrics.aurc([1, 2, 3, 4], [0, 1, 0, 1]), 1 / 3, rtol=1e-6)
    assert metrics.augrc([1, 2, 3, 4], [0, 1, 0, 1]) == 0.1875
    for loss in set(itertools.permutations([0, 0, 1, 1])):
        assert (metrics.aurc([7] * 4, loss), metrics.augrc([7] * 4, loss)) == (0.5, 0.25)


def test_ties_are_averaged_over_every_order():
    score = np.array([0.0, np.nan, -0.0, np.inf, -1.0, np.nan, 0.0])
    loss, expert = np.random.default_rng(0).random((2, 7))
    key = np.nan_to_num(score, nan=9, posinf=8)
    orders = [
        list(o) for o in itertools.permutations(range(7)) if (np.diff(key[list(o)]) >= 0).all()
    ]
    risk = np.mean([np.cumsum(loss[o]) / np.arange(1, 8) for o in orders], 0)
    assert_allclose(metrics.risk_coverage(score, loss).risk, risk, rtol=1e-6)
    cascade = [
        [loss[o[: 7 - k]].sum() + expert[o[7 - k :]].sum() for k in range(8)] for o in orders
    ]
    assert_allclose(
        metrics.deferral_curve(score, loss, expert).risk, np.mean(cascade, 0) / 7, rtol=1e-6
    )


@pytest.mark.parametrize(("rows", "dtype"), [(300, np.float32), (100_000, np.float16)])
def test_augrc_follows_from_auroc(rows, dtype):
    rng = np.random.default_rng(0)
    loss = (rng.random(rows) < 0.3).astype(dtype)
    score = (loss + rng.standard_normal(rows)).round(2).astype(dtype)
    e = loss.mean(dtype=np.float64)
    expected = (1 - roc_auc_score(loss > 0, np.float64(score))) * e * (1 - e) + e**2 / 2
    assert_allclose(metrics.augrc(score, loss), expected, rtol=1e-5)


def test_a_perfect_ranking_has_no_excess():
    loss = np.sort(np.random.default_rng(0).random(5000) < 0.3)
    assert metrics.excess_aurc(np.arange(5000.0), loss) == 0
    assert metrics.excess_aurc(-np.arange(5000.0), loss) > 0.5


@pytest.mark.optimised
def test_sums_over_thirty_million_rows_do_not_stall():
    rows = 30_000_000
    score, loss = np.zeros(rows, np.float32), np.ones(rows, np.float32)
    score[-rows // 4 :] = 1
    loss[::10] = 0
    assert_allclose(metrics.aurc(score, loss), 0.9, rtol=1e-5)
    assert_allclose(metrics.selective_risk(score > 0, loss), 0.9, rtol=1e-5)


def test_a_column_never_meets_a_vector():
    with pytest.raises(ValueError, match="same shape"):
        metrics.aurc(np.zeros(4), np.zeros((4, 1)))
    with pytest.raises(ValueError, match="same shape"):
        metrics.selective_risk(np.zeros(4, bool), np.zeros((4, 1)))
    with pytest.raises(ValueError, match="vmap"):
        rejectors.reject(np.zeros(4), np.zeros((4, 1)))
    with pytest.raises(ValueError, match="empty"):
        metrics.aurc([], [])


@pytest.mark.parametrize("choose", [thresholds.for_coverage, jax.jit(thresholds.for_coverage)])
def test_for_coverage_counts_exactly(choose):
    score = np.random.default_rng(0).permutation(100).astype(np.float32) - 50
    for percent in range(101):
        assert (score < np.asarray(choose(score, percent / 100))).sum() == percent
    assert choose(score, 0.071) == np.nextafter(np.float32(-43), np.float32(0))
    assert (~rejectors.reject([0, 0, 0, 1], choose(np.float32([0, 0, 0, 1]), 0.5))).sum() == 3
    assert choose(np.float32([1, np.nan, np.inf, 0]), 0.75) == np.inf


@pytest.mark.parametrize("rows", [50, 40_000])
def test_failure_auroc_agrees_with_scikit_learn(rows):
    rng = np.random.default_rng(0)
    score, chance, weights = rng.integers(20, size=rows), rng.random(rows), rng.random(rows)
    error = chance < score / 30
    assert_allclose(metrics.failure_auroc(score, error), roc_auc_score(error, score), rtol=1e-6)
    weights[::3] = 0
    shares = np.r_[weights * chance, weights * (1 - chance)]
    expected = roc_auc_score(np.repeat([1, 0], rows), np.tile(score, 2), sample_weight=shares)
    found = metrics.failure_auroc(score, np.where(weights, chance, np.nan), weights=weights)
    assert_allclose(found, expected, rtol=1e-5)
    assert metrics.failure_auroc([np.nan, np.inf], [1, 0]) == 1
    assert np.isnan(metrics.failure_auroc(score, 0 * score))
