import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from jaxreject import metrics, rejectors, thresholds


@pytest.mark.parametrize("seed", range(5))
def test_for_cost_beats_every_threshold(seed):
    rng = np.random.default_rng(seed)
    score = rng.choice([0, 1, 2, 3, 4, 5, np.inf, np.nan, -np.inf], 40)
    loss, cost = rng.random(40) * np.clip(np.nan_to_num(score), 1, 5) / 3, 0.2 + seed / 8
    best = min(np.where(score < t, loss, cost).mean() for t in [-np.inf, *range(7)])
    rejected = rejectors.reject(score, thresholds.for_cost(score, loss, cost))
    assert_allclose(metrics.rejection_risk(rejected, loss, cost), best, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_tie_is_never_cut(dtype):
    score = np.repeat([0.1, 0.2], 1000).astype(dtype)
    found = thresholds.certify(score, np.arange(2000) >= 1600, 0.05)
    assert found.feasible and found.coverage == 0.5
    assert (
        (score >= found.threshold).sum() == rejectors.reject(score, found.threshold).sum() == 1000
    )


def test_too_few_rows():
    found = thresholds.certify(np.arange(20.0), np.zeros(20), 0.01, 0.05)
    assert found[:2] == (-np.inf, 0) and not found.feasible
    assert_allclose(found.bound, 1 - 0.05 ** (1 / 20), rtol=1e-6)
    assert thresholds.certify(np.arange(20.0), np.zeros(20), found.bound, 0.05).feasible
    assert thresholds.rows_needed(0.01, 0.05) == 299
    assert [thresholds.certify(np.arange(n), np.zeros(n), 0.01).feasible for n in (298, 299)] == [
        False,
        True,
    ]
    assert thresholds.certify([np.nan, np.inf], [0, 0], 0.5)[:4] == (-np.inf, 0, 1, False)


def test_errors_are_counted_as_integers():
    loss = np.arange(22) < 15
    found = thresholds.certify(np.zeros(22), loss, 0.999, 0.05)
    exact = [stats.beta.ppf(1 - level, 16, 7) for level in 0.05 * np.array([1, 2 / 3, 1 / 3])]
    assert found.feasible and np.isclose(found.bound, exact).any()


def test_row_order_does_not_matter():
    rng = np.random.default_rng(0)
    score = rng.integers(8, size=900)
    loss, order = rng.random(900) < score / 40, rng.permutation(900)
    assert thresholds.certify(score, loss, 0.08) == thresholds.certify(
        score[order], loss[order], 0.08
    )


def test_bad_arguments():
    for arguments, message in [
        (([0], [2], 0.1), "loss must be between 0 and 1"),
        (([0], [np.nan], 0.1), "loss must be between 0 and 1"),
        (([0], [0], 5), "risk"),
        (([0], [0], 0.1, 0), "delta"),
    ]:
        with pytest.raises(ValueError, match=message):
            thresholds.certify(*arguments)
    with pytest.raises(ValueError, match="loss is NaN"):
        thresholds.for_cost([0, 1], [np.nan, 0], 0.5)


def by_brute_force(errors, risk, delta, hand_on):
    """How many of the sorted rows are accepted, by the procedure as docs/proofs.md words it."""
    rows = errors.size
    needed = int(np.ceil(np.log(delta / 3) / np.log(1 - risk)))
    starts = {max(needed, min(rows // 10, 10 * needed)), rows // 2, rows * 4 // 5}
    share = delta / len(starts)
    level, accepted = 0, 0
    for count in range(1, rows + 1):
        p = stats.binom.cdf(errors[:count].sum(), count, risk)
        if count in starts and p <= share:
            level = level + share if hand_on else share
        level = level if p <= level else 0
        accepted = count if level else accepted
    return accepted


def test_a_start_hands_its_level_on():
    gains = []
    for seed in range(12):
        errors = np.random.default_rng(seed).random(600) < np.linspace(0, 0.6, 600) ** 3 + 0.02
        found = thresholds.certify(np.arange(600), errors, 0.06, 0.1)
        expected = by_brute_force(errors, 0.06, 0.1, hand_on=True)
        assert round(600 * found.coverage) == expected
        gains.append(expected - by_brute_force(errors, 0.06, 0.1, hand_on=False))
    assert min(gains) == 0 < max(gains)


def test_float64_scores_keep_their_order():
    score = 1 + np.arange(1000) * 1e-12
    found = thresholds.certify(score, np.arange(1000) >= 900, 0.05)
    assert found.coverage == thresholds.certify(np.arange(1000), np.arange(1000) >= 900, 0.05)[1]
    assert rejectors.reject(score, found.threshold).sum() == round(1000 * (1 - found.coverage)) > 0
