"""Certificates, intervals and splits for rows that depend on one another."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from jaxreject import cascades, metrics, policies, thresholds
from jaxreject._core.clusters import Clusters
from jaxreject.thresholds import _clustered, _runs
from jaxreject.thresholds._betting import Members

KEY = jax.random.key(0)


def texts(count=250, length=40, seed=0):
    rng = np.random.default_rng(seed)
    score, hardness = rng.standard_normal((count, length)), rng.standard_normal((count, 1))
    error = rng.random(score.shape) < special.expit(-2.4 + 1.4 * score + 2 * hardness)
    return np.float32(score), error, np.arange(count).repeat(length).reshape(score.shape)


SCORE, ERROR, IDS = texts()


@pytest.mark.parametrize("seed", range(20))
def test_the_threshold_is_that_of_testing_each_cut_by_brute_force(seed):
    rng = np.random.default_rng(seed)
    member = np.r_[np.arange(60), rng.integers(60, size=200)]
    score = rng.integers(25, size=260) * 1.0
    chance, loss = rng.choice([0.5, 1], 260), 1.0 * (rng.random(260) < (score / 22) ** 4)
    gain = chance * (0.3 - loss)
    starts = sorted(rng.choice(score, 3))

    def wealth(cut):
        totals = np.array([(gain * (score <= cut))[member == x].mean() for x in range(60)])
        return np.mean([np.prod(1 + x / 0.7 * totals) for x in (0.99, 0.9, 0.5)])

    level, expected = 0, -np.inf
    for cut in np.unique(score):
        level = level if level and wealth(cut) >= 1 / level else 0
        for _ in range(starts.count(cut)):
            level = level + 0.1 if wealth(cut) >= 1 / (level + 0.1) else 0
        expected = score[score > cut].min(initial=np.inf) if level else expected
    rows = _clustered.rank(score, loss, chance, Members.of(Clusters(member)))
    counts = np.searchsorted(rows.score, starts, "right")
    reach = _clustered.furthest(rows, counts, np.full(3, 0.1), 0.3, 0.3)
    assert _runs.edge(rows.score, reach.accepted) == expected


def test_the_first_axis_is_the_cluster_unless_the_rows_are_declared_independent():
    flat = thresholds.certify(SCORE.ravel(), ERROR.ravel(), 0.18, 0.1)
    default = thresholds.certify(SCORE, ERROR, 0.18, 0.1)
    assert (default.clusters, default.per, flat.clusters, flat.per) == (250, "row", None, "row")
    assert 0.6 < default.coverage < flat.coverage - 0.05 and default.bound <= 0.18
    for clusters in (False, np.arange(SCORE.size).reshape(SCORE.shape)):
        assert thresholds.certify(SCORE, ERROR, 0.18, 0.1, clusters=clusters) == flat
    for clusters in (IDS, IDS[:, 0], np.char.zfill(IDS.astype(str), 3)):
        named = thresholds.certify(SCORE, ERROR, 0.18, 0.1, clusters=clusters)
        assert named[:2] == default[:2] and named[4:] == (250, "cluster", None)


def test_neither_the_rows_order_nor_absent_rows_change_a_certificate():
    given = SCORE.ravel(), ERROR.ravel(), IDS.ravel()
    expected = thresholds.certify(*given[:2], 0.18, clusters=given[2])
    order = np.random.default_rng(0).permutation(SCORE.size + 50)
    score, error, ids, mask = (
        np.r_[x, np.full(50, y)][order]
        for x, y in zip((*given, np.ones(SCORE.size)), (-9, np.nan, np.nan, 0), strict=True)
    )
    moved = thresholds.certify(score, error, 0.18, clusters=ids, weights=mask)
    assert moved == expected._replace(bound=pytest.approx(expected.bound))


def test_copies_add_no_evidence():
    score, clean = np.arange(12.0).repeat(100), np.zeros(1200)
    assert thresholds.certify(score, clean, 0.1).feasible
    certificate = thresholds.certify(score, clean, 0.1, clusters=score)
    assert not certificate.feasible and certificate.bound > 1 - 0.05 ** (1 / 12)
    with pytest.raises(policies.UnreachableTarget, match="these 12 clusters"):
        policies.fit({"score": score, "loss": clean}, key=KEY, risk=0.1, clusters=score)
    log = {"score": score, "prediction": clean}
    with pytest.raises(policies.UnreachableTarget, match="12 clusters"):
        policies.fit(log, clean, key=KEY, miss_rate={0: 0.1}, clusters=score)
    assert not thresholds.certify(score[None], clean[None], 0.5).feasible


@pytest.mark.parametrize(
    ("clusters", "message"),
    [(IDS.T, "has shape"), (True, "has shape"), (np.where(IDS, IDS, np.nan), "no id")],
)
def test_wrong_clusters_are_refused(clusters, message):
    with pytest.raises(ValueError, match=message):
        thresholds.certify(SCORE, ERROR, 0.2, clusters=clusters)


def test_a_policy_decides_as_the_certificate_does_and_says_what_it_bounds():
    policy = policies.fit({"score": SCORE, "correct": ~ERROR}, key=KEY, risk=0.18)
    certificate = thresholds.certify(SCORE, ERROR, 0.18, key=KEY)
    assert (policy.clusters, policy.per) == (250, "row")
    assert_array_equal(jax.jit(policy.decide)(SCORE).rejected, certificate.threshold <= SCORE)


def test_a_score_cannot_learn_a_cluster_that_sets_the_threshold():
    rng = np.random.default_rng(0)
    features, error = rng.standard_normal((200, 60)), rng.random(200) < 0.3
    log = {"score": np.zeros(4000), "correct": ~error.repeat(20)}
    options = {"key": KEY, "features": features.repeat(20, 0), "cost": 0.1}
    fitted = [policies.fit(log, clusters=x, **options) for x in (False, np.arange(4000) // 20)]
    coverages = [1 - x.decide(log, features=options["features"]).rejected.mean() for x in fitted]
    assert coverages[0] > 0.6 and coverages[1] < 0.35


def mean_loss(score, loss):
    return loss.mean()


@pytest.mark.parametrize("metric", [metrics.aurc, mean_loss])
def test_an_interval_on_copies_is_that_of_the_originals(metric):
    score, error = SCORE[:, 0], ERROR[:, 0]
    alone = metrics.bootstrap(metric, {"a": score}, error, key=KEY)["a"]
    copies = {"a": score.repeat(8)}, error.repeat(8)
    widths = [
        np.ptp(metrics.bootstrap(metric, *copies, key=KEY, clusters=x)["a"][1:])
        for x in (np.arange(250).repeat(8), None)
    ]
    assert widths[0] == pytest.approx(np.ptp(alone[1:]), rel=0.2) and widths[1] < widths[0] / 2


def test_a_resample_is_made_of_whole_clusters():
    sizes = np.array([3, 1, 2, 4, 2])
    ids = np.random.default_rng(0).permutation(np.arange(5).repeat(sizes))

    def broken(score, loss):
        """How many clusters there are of which only a part was drawn."""
        return ((score[:, None] == np.arange(5)).sum(0) % sizes > 0).sum()

    interval = metrics.bootstrap(broken, {"a": ids}, 0.0 * ids, key=KEY, clusters=ids, level=0.99)
    wider = stats.t.ppf(0.995, 4) / stats.norm.ppf(0.995) * (5 / 4) ** 0.5
    assert_allclose(interval["a"], [0, 0, wider], rtol=1e-5)
    one = metrics.bootstrap(metrics.aurc, {"a": ids}, ids % 2, key=KEY, clusters=0 * ids)
    assert one["a"][1:] == (-np.inf, np.inf)


def test_a_cascade_is_tested_on_whole_clusters():
    stages = cascades.Stages(np.stack([SCORE, 0 * SCORE], -1), np.array([1.0, 10]))
    loss = np.stack([ERROR, 0 * ERROR], -1)
    by_text, by_token = (
        cascades.certify(stages, loss, 0.05, key=KEY, clusters=x) for x in (None, False)
    )
    assert (by_text.clusters, by_text.per, by_text.rows) == (250, "row", 150 * 40)
    assert by_text.feasible and by_token.clusters is None and by_token.price < by_text.price
