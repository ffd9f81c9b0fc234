"""What a certificate or an interval promises holds in any order of rows and any precision."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import special

import jaxreject as jr
from jaxreject import workflow
from jaxreject._core import seeding
from jaxreject.thresholds import _gaps, _independent


def test_the_order_within_a_tie_differs_from_sample_to_sample():
    # One tie, and one more error each time: a fixed shuffle would only ever add to the first half.
    seed = seeding.seed(None)
    found = [
        _independent.rank(np.zeros(400), 1.0 * (np.arange(400) < k), np.ones(400, bool), seed)
        for k in range(30, 60)
    ]
    assert (np.abs(np.diff([x.total[200] for x in found])) > 1).any()


@pytest.mark.parametrize("target", [{"risk": 0.06}, {"coverage": 0.85}, {"cost": 0.2}])
@pytest.mark.parametrize("score", ["least_confidence", "entropy", "margin"])
def test_shares_of_votes_get_the_same_decisions_in_any_precision(score, target):
    rng = np.random.default_rng(0)
    truth = rng.dirichlet([0.04] * 4, 4000)
    shares, labels = rng.multinomial(7, truth) / 7, rng.multinomial(1, truth).argmax(-1)
    for fitted, applied in ((np.float64, np.float32), (np.float32, np.float64)):
        rejector = workflow.fit(fitted(shares), labels, score=score, **target)
        found = workflow.apply(rejector, fitted(shares))
        assert_array_equal(workflow.apply(rejector, applied(shares)).rejected, found.rejected)
        assert np.abs(found.score - rejector.threshold).min() > 1e-3
        assert (~found.rejected).mean() == rejector.fitted["coverage"] > 0


@pytest.mark.parametrize(
    "score",
    [
        [1, 1 + 2**-23],
        [0, 2**-126],
        [-(2**-126), 0],
        [-np.inf, 3],
        [-np.inf, 0],
        [2, np.inf],
        [-3e38, 3e38],
    ],
)
def test_a_threshold_parts_any_two_scores(score):
    score = np.float32(score)
    threshold = _gaps.between(score, np.array([True, False]))
    assert jr.rejectors.reject(score, threshold).tolist() == [False, True]


def test_an_interval_has_width_even_where_no_error_was_seen():
    first, second = np.random.default_rng(0).random((2, 500))
    log = {"score": first, "correct": (first < 0.95) | (second < 0.95)}
    found = workflow.compare(log, extra={"other": second, "same": 2 * first}).scores
    bounds = found["other"].versus_baseline["risk@0.5"]
    assert bounds["low"] < -2 / 250 and bounds["high"] > 2 / 250  # the rule of three
    assert {x for y in found["same"].versus_baseline.values() for x in y.values()} == {0}


def test_a_guarantee_is_never_rounded_in_its_favour(run):
    np.savez("log.npz", confidence=np.arange(300_000), correct=np.ones(300_000))
    _, out, _ = run("fit", "log.npz", "--risk", 4e-5, "--delta", 1e-4, "--out", "r.json")
    assert "at most 0.004%, with 99.99% confidence" in out


def test_a_good_model_of_a_rare_class_is_not_at_chance():
    rng = np.random.default_rng(0)
    p = special.expit(rng.normal(-6.3, 1.1, 20_000))
    labels = rng.random(20_000) < p
    assert 50 < labels.sum() < 90
    assert workflow.compare(p, labels, resamples=1).warnings == []
    assert "chance level" in workflow.compare(p, labels[::-1], resamples=1).warnings[0]
