"""Which average a certificate on clusters bounds, and rows that only look independent."""

import re
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jaxreject import policies, thresholds, workflow

KEY = jax.random.key(0)


def users(count, seed=0, heavy_error=0.5):
    """3% of them have 100 rows that often err, and the rest have 2 that seldom do."""
    rng = np.random.default_rng(seed)
    is_heavy = rng.random(count) < 0.03
    user = np.arange(count).repeat(np.where(is_heavy, 100, 2))
    error = rng.random(user.size) < np.where(is_heavy[user], heavy_error, 0.02)
    return user, rng.random(user.size), error


def test_the_command_asks_which_average_and_names_it(run):
    user, score, error = users(2000)
    log = pd.DataFrame({"user_id": user, "confidence": 1 - score, "correct": ~error})
    log.to_csv("log.csv", index=False)
    fit = "fit", "log.csv", "--out", "r.json", "--risk"
    refusal = run.refusal(*fit, 0.1)
    assert f"{error.mean():.2f}"[:3] in refusal and "--per row" in refusal and "user_id" in refusal

    code, out, _ = run(*fit, 0.1, "--per", "cluster")
    assert code == 0 and "so that each user_id counts equally" in " ".join(out.split())
    assert run(*fit, 0.1, "--per", "row")[0] == 1  # the rows' error is 31% at any threshold
    code, out, _ = run(*fit, 0.5, "--per", "row")
    assert code == 0 and "over rows, for each user_id of up to 100 rows" in " ".join(out.split())
    certificate = workflow.Rejector.load("r.json").policy.certificate
    assert (certificate.per, certificate.length) == ("row", 100)


def test_every_certificate_on_arrays_asks_too():
    user, score, error = users(2000)
    log, labels = {"score": score, "prediction": 1 * error}, np.zeros(user.size, int)
    for call in (
        lambda **per: thresholds.certify(score, error, 0.1, clusters=user, **per).per,
        lambda **per: (
            policies.fit(log, labels, key=KEY, miss_rate={0: 0.1}, clusters=user, **per).per
        ),
        lambda **per: (
            policies.fit(log, labels, key=KEY, risk=0.1, clusters=user, groups=user % 2, **per).per
        ),
    ):
        with pytest.raises(ValueError, match="give per row"):
            call()
        assert call(per="cluster") == "cluster"
    with pytest.raises(ValueError, match="per must be"):
        thresholds.certify(score, error, 0.1, clusters=user, per="user")
    with pytest.raises(ValueError, match="per goes with"):
        policies.fit(log, key=KEY, coverage=0.5, clusters=user, per="row")


def test_padded_clusters_may_count_equally_as_ids_do():
    rng = np.random.default_rng(0)
    score, mask = rng.random((400, 20)), np.arange(20) < rng.integers(2, 21, (400, 1))
    error = rng.random(score.shape) < score / 3
    padded = thresholds.certify(score, error, 0.15, weights=mask, per="cluster")
    assert padded == thresholds.certify(score[mask], error[mask], 0.15, clusters=mask.nonzero()[0])


@pytest.mark.slow
def test_a_certificate_per_row_holds_at_its_boundary():
    """Clusters of 1 row never err, and those of 4 err whole, so that the rows' risk is 0.301."""
    rng, broken = np.random.default_rng(0), {"row": 0, "cluster": 0}
    for _ in range(200):
        size = np.where(rng.random(300) < 0.5, 4, 1)
        errs = (size == 4) & (rng.random(300) < 0.301 * 5 / 4)
        member = np.arange(300).repeat(size)
        for per in broken:
            options = {"clusters": member, "per": per}
            found = thresholds.certify(np.zeros(member.size), errs[member], 0.3, 0.1, **options)
            broken[per] += found.feasible
    assert broken["row"] <= stats.binom.ppf(0.99, 200, 0.1)
    assert broken["cluster"] > 150  # which bounds another average


@pytest.mark.parametrize("length", [128, 512])
def test_a_risk_out_of_reach_names_the_padding_and_what_would_be_had_without(length):
    rng = np.random.default_rng(0)
    size = np.r_[39, rng.integers(5, 40, 399)]
    score, correct = rng.random((400, 39)), rng.random((400, 39)) > 0.02

    def fit(length, risk):
        extra = (0, 0), (0, length - 39)
        log = {"score": np.pad(score, extra), "correct": np.pad(correct, extra)}
        return policies.fit(log, key=KEY, risk=risk, weights=np.arange(length) < size[:, None])

    with pytest.raises(policies.UnreachableTarget, match=f"padding to {length} rows") as raised:
        fit(length, 0.02)
    advice = re.search(r"pad to (\d+), and a risk of ([\d.]+)", str(raised.value))
    assert int(advice[1]) == 39 and float(advice[2]) < raised.value.figures["least_risk"]
    assert fit(39, float(advice[2])).certificate.feasible


@pytest.mark.parametrize("form", ["measured", "whole numbers"])
def test_copies_of_rows_are_refused_for_a_learned_certificate(form):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(400, 5)) if form == "measured" else rng.integers(99, size=(400, 5))
    order = rng.permutation(np.arange(400).repeat(3))
    # Several samples of one prompt share its features, but not their scores.
    score = rng.random(1200) if form == "measured" else rng.random(400)[order]
    log = {"score": score, "correct": (rng.random(400) > 0.05)[order]}
    for fit in (lambda **x: policies.fit(key=KEY, **x), workflow.fit):
        with pytest.raises(ValueError, match=r"800 of the 1200 rows repeat.*clusters"):
            fit(model=log, features=features[order], risk=0.2)
        for clusters in order, False:
            fit(model=log, features=features[order], risk=0.2, clusters=clusters)


def test_independent_rows_may_share_a_date_and_a_price():
    rng = np.random.default_rng(0)
    day = rng.integers(200, size=1200)
    log = {"score": rng.random(1200), "correct": rng.random(1200) > 0.05}
    policy = policies.fit(log, key=KEY, features=np.c_[day, day / 7], risk=0.2)
    assert policy.certificate.feasible


@pytest.mark.parametrize("container", [list, lambda ids: np.array(ids, object), pd.Series])
def test_one_long_id_takes_no_more_memory_than_its_text(container):
    ids = container(["x" * 4000] + [f"u{i // 2}" for i in range(19_999)])
    score = np.linspace(0, 1, 20_000)
    thresholds.certify(score, score > 0.9, 0.1, clusters=np.arange(20_000) // 2)  # imports SciPy
    tracemalloc.start()
    certificate = thresholds.certify(score, score > 0.9, 0.1, clusters=ids)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert certificate.clusters == 10_001 and peak < 30e6  # the padded text alone is 320 MB
