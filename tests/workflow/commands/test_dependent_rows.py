"""Dependent rows in the commands."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from jaxreject import workflow


def batch(seed, rows=200, worse=0.0):
    rng = np.random.default_rng(seed)
    sure = rng.random(rows)
    return pd.DataFrame({"confidence": sure, "correct": 1 * (rng.random(rows) < sure - worse)})


def copies(seed, rows=600):
    frame = batch(seed, rows).assign(id=[f"r{i}" for i in range(rows)])
    return frame.loc[frame.index.repeat(10)].reset_index(drop=True)


def test_a_repeated_id_is_a_cluster_unless_the_rows_are_declared_independent(run):
    copies(0).to_csv("a.csv", index=False)
    given = "fit", "a.csv", "--risk", 0.2, "--out", "r.json"
    printed = " ".join(run(*given)[1].split())
    assert "counts equally" in printed and "rests on 600 clusters" in printed
    clustered, result = workflow.Rejector.load("r.json"), run.json("evaluate", "r.json", "a.csv")
    assert result["clusters"] == 600
    accepted = batch(0, 600)[~workflow.apply(clustered, batch(0, 600)).rejected]
    with pytest.raises(ValueError, match="give --clusters"):
        workflow.evaluate(clustered, copies(1).drop(columns="id"))
    exact = stats.binomtest((1 - accepted.correct).sum(), len(accepted)).proportion_ci()
    assert result["risk_interval"] == pytest.approx(list(exact), abs=0.003)

    apart = run.json(*given, "--no-clusters")["fitted"]
    assert "clusters" not in apart and apart["coverage"] > clustered.fitted["coverage"] + 0.03
    assert run.json("evaluate", "r.json", "a.csv")["clusters"] is None


def test_distinct_or_blank_ids_keep_the_exact_test():
    frame = batch(0, 600)
    for ids in (range(600), ["a", *[""] * 599]):
        fitted = workflow.fit(frame.assign(id=ids), risk=0.2)
        assert fitted.threshold == workflow.fit(frame, risk=0.2).threshold


def test_a_column_of_clusters_is_no_class_and_is_asked_for_again(run):
    frame = copies(0).rename(columns={"confidence": "p", "correct": "label"}).drop(columns="id")
    frame.assign(ward=np.arange(6000) // 10).to_csv("a.csv", index=False)
    given = "a.csv", "--labels", "a.csv", "--clusters", "a.csv:ward"
    assert run.json("fit", *given, "--risk", 0.2, "--out", "r.json")["fitted"]["clusters"] == 600
    assert run.json("apply", "r.json", "a.csv", "--out", "d.csv")["rows"] == 6000
    assert "give --clusters" in run.refusal("evaluate", "r.json", *given[:3])
    assert run.json("evaluate", "r.json", *given)["contradicted"] is False
    assert run.json("compare", *given, "--resamples", 5)["clusters"] == 600
    frame.assign(ward=[None, *range(5999)]).to_csv("a.csv", index=False)
    assert "line 2: the row has no cluster" in run.refusal("compare", *given)


def test_the_first_axis_of_padded_tokens_is_the_cluster():
    rng = np.random.default_rng(0)
    logits = 3 * rng.standard_normal((300, 20, 3))
    labels = (rng.random((300, 20, 1)) > special.softmax(logits, -1).cumsum(-1)[..., :2]).sum(-1)
    labels[np.arange(20) >= rng.integers(10, 21, (300, 1))] = -100
    fitted = workflow.fit(logits, labels, risk=0.2, ignore_label=-100).fitted
    assert (fitted["clusters"], fitted["per"]) == (300, "row") and fitted["coverage"] > 0.5
    pairs = workflow.fit(logits, labels, risk=0.2, ignore_label=-100, clusters=np.arange(300) // 2)
    assert (pairs.fitted["clusters"], pairs.fitted["per"]) == (150, "cluster")
    alone = workflow.compare(logits[:1], labels[:1], ignore_label=-100, resamples=5)
    interval = alone.scores["energy"].versus_baseline["aurc"]
    assert (interval["low"], interval["high"]) == (-1, 1)


def test_cross_fitting_keeps_copies_together():
    frame = copies(0, 200).assign(confidence=0.5)
    features = np.random.default_rng(0).standard_normal((200, 60)).repeat(10, 0)
    leaky, whole = (
        workflow.compare(frame, features=features, clusters=x, resamples=20) for x in (False, None)
    )
    assert leaky.scores["learned"].aurc < 0.3 and whole.scores["learned"].aurc > 0.4
    assert whole.recommended == "confidence"


def test_a_certificate_with_unequal_weights_needs_their_maximum():
    frame, weights = batch(0, 2000), np.arange(2000) % 2
    with pytest.raises(ValueError, match="needs --max-weight"):
        workflow.fit(frame, risk=0.2, weights=1 + weights)
    assert not workflow.fit(frame, risk=0.2, weights=weights).fitted["warnings"]
    rejector, worse = workflow.fit(frame, risk=0.2), batch(1, 2000, 0.3)
    untested = workflow.evaluate(rejector, worse, weights=1 + weights)
    assert untested.contradicted is None and "--max-weight" in untested.warnings[0]
    assert workflow.evaluate(rejector, worse, weights=1 + weights, max_weight=2).contradicted


def test_a_router_is_fitted_and_monitored_by_cluster(run):
    def stages(seed, worse=0.0):
        small = copies(seed, 400).assign(correct=batch(seed, 400, worse).correct.repeat(10).array)
        small["id"] += f" of day {seed}"
        return {"small": small, "large": {"correct": np.ones(4000)}}

    priced = [("small", 1, stages(0)["small"]), ("large", 9, stages(0)["large"])]
    router = workflow.cascade(priced, within=0.1, report="report")
    assert (router.fitted["clusters"], router.fitted["measured_rows"]) == (400, 2400)
    assert "rests on 400 clusters" in Path("report/cascade.html").read_text("utf-8")
    results = [
        workflow.evaluate(router, stage=stages(*x), state="s.json") for x in ([1], [1], [2, 0.8])
    ]
    assert [(x.batches, x.contradicted) for x in results] == [(1, False), (1, False), (2, True)]
