"""Dependent rows in the commands, and checking a saved file batch after batch."""

import json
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


@pytest.fixture
def check(run):
    workflow.fit(batch(0, 3000), risk=0.2, out="r.json")
    return lambda rows, state="s.json", **more: workflow.evaluate(
        "r.json", rows, state=state, **more
    )


def test_one_files_evidence_is_the_product_of_its_bets_in_any_order(check):
    rows = batch(1, 500, 0.1)
    error = 1 - rows.correct[~workflow.apply("r.json", rows).rejected]
    expected = np.mean([np.prod(1 + x / 0.2 * (error - 0.2)) for x in (0.01, 0.03, 0.1, 0.3)])
    for given in (rows, rows.sort_values("correct")):
        assert check(given, None).evidence == pytest.approx(expected)


def test_a_state_sees_a_change_that_the_whole_file_hides(check, run):
    days = [batch(day, worse=0.3 * (day > 30)) for day in range(1, 35)]
    results = list(map(check, days))
    assert [x.contradicted for x in results[:30]] == [False] * 30 and results[-1].contradicted
    assert not check(pd.concat(days), None).contradicted
    batch(99).to_csv("a.csv", index=False)
    code, out, _ = run("evaluate", "r.json", "a.csv", "--state", "s.json", "--out", "report")
    assert code == 1 and "Contradicted: in batch 3" in out and "after batch 35" in out
    assert "The evidence over time" in Path("report/evaluation.html").read_text("utf-8")
    steps, evidence = json.loads(Path("report/evaluation.json").read_text())["curves"]["evidence"]
    assert steps == list(range(1, 36)) and evidence[:34] == [x.evidence for x in results]


@pytest.mark.parametrize("named", [False, True])
def test_no_row_is_counted_twice(check, named):
    days = [batch(x) for x in range(1, 5)]
    if named:  # and with scores too coarse to tell the rows apart
        days = [x.round(1).assign(id=range(200 * i, 200 * i + 200)) for i, x in enumerate(days)]
    expected = [check(x, "apart.json").evidence for x in days]
    for given, day in (
        (days[:1], 1),
        (days[:1], 1),
        ([days[0][::-1]], 1),
        (days[:2], 2),
        (days[1:3], 3),
        (days, 4),
        (days[2:3], 4),
    ):
        result = check(pd.concat(given))
        assert (result.batches, result.evidence) == (day, expected[day - 1])
    assert "200 of these 200 rows were counted before" in result.warnings[-1]


def test_an_overlap_that_cannot_be_taken_apart_is_refused(check):
    check(batch(1))
    before = Path("s.json").read_bytes()
    with pytest.raises(ValueError, match="overlap batch 1"):
        check(pd.concat([batch(1), batch(2)]).sample(frac=1, random_state=0))
    assert Path("s.json").read_bytes() == before


@pytest.mark.parametrize("named", [False, True])
def test_a_part_of_an_earlier_batch_is_refused(check, named):
    rows = batch(1, 1000).assign(id=range(1000)).round(1) if named else batch(1, 1000)
    check(rows)
    with pytest.raises(ValueError, match="overlap batch 1"):
        check(rows[200:400])


@pytest.mark.parametrize("rows, digits, named", [(100, 3, False), (10, 2, False), (3, 0, True)])
def test_new_rows_with_rounded_scores_all_count(check, rows, digits, named):
    for day in range(1, 41):
        given = batch(day, rows).round(digits).assign(confidence=lambda x: 0.8 + x.confidence / 5)
        result = check(given.assign(id=range(day * rows, (day + 1) * rows)) if named else given)
    assert result.batches == 40


def test_a_batch_that_may_be_a_repeat_or_a_coincidence_is_not_dropped(check):
    rows = {"confidence": [0.9, 1, 1, 0.9, 1], "correct": [1] * 5}
    check(rows)
    with pytest.raises(ValueError, match="give each row an id"):
        check(rows)


def test_rows_that_were_rounded_or_sorted_are_not_counted_again(check):
    rows = batch(1, 1000).assign(id=[f"r{i}" for i in range(1000)])
    check(rows)
    with pytest.raises(ValueError, match="overlap batch 1"):
        check(rows.round(4))
    coarse = batch(2, 1000).round(2)
    assert [check(x, "b.json").batches for x in (coarse, coarse.sort_values("correct"))] == [1, 1]


def test_a_tiny_batch_is_not_mistaken_for_the_start_of_later_ones(check):
    check({"confidence": [1.0], "correct": [1]})
    days = [
        batch(x, 2000).round().assign(correct=lambda x: x.correct | (x.index < 1)) for x in range(6)
    ]
    days = [x.assign(confidence=x.confidence.where(x.index > 0, 1)) for x in days]
    assert [check(x).batches for x in days] == [2, 3, 4, 5, 6, 7]
    assert check(pd.concat(days)).batches == 7


def test_new_rows_of_counted_clusters_are_not_dropped(check):
    old, new = (batch(x).assign(id=np.arange(200) // 4) for x in (1, 2))
    check(old[:-2])
    assert check(pd.concat([old, new.assign(id=new.id + 50)])).batches == 2
    check(old, "other.json")
    with pytest.raises(ValueError, match="50 clusters that were counted have new rows"):
        check(pd.concat([old, new]), "other.json")


def test_how_far_a_batch_is_padded_does_not_change_its_evidence(run):
    def tokens(seed, texts, length, padded):
        rows = batch(seed, texts * length)
        log = {
            x: np.pad(rows[x].to_numpy().reshape(texts, -1), [(0, 0), (0, padded)]) for x in rows
        }
        return log, np.arange(length + padded) < np.full((texts, 1), length)

    rejector = workflow.fit(tokens(0, 300, 20, 0)[0], risk=0.2)
    short, long = (
        workflow.evaluate(rejector, log, weights=mask, state=f"{padded}.json").evidence
        for padded in (0, 15)
        for log, mask in [tokens(1, 50, 5, padded)]
    )
    assert short == pytest.approx(long) and short < 1


def test_a_report_does_not_replace_the_state(check):
    with pytest.raises(ValueError, match="overwritten by the report"):
        check(batch(1), "o/evaluation.json", out="o")


def test_ids_that_start_again_each_day_are_new_rows(check):
    assert [check(batch(x).round(1).assign(id=range(200))).batches for x in (1, 2)] == [1, 2]


def test_a_state_belongs_to_one_certificate_and_replaces_no_other_file(check):
    check(batch(1))
    workflow.Rejector.load("r.json").save("copy.json")
    assert workflow.evaluate("copy.json", batch(2), state="s.json").batches == 2
    for saved, state, message in (
        (workflow.fit(batch(5, 3000), risk=0.2), "s.json", "monitors another"),
        (workflow.fit(batch(5), coverage=0.5), "new.json", "a certificate to monitor"),
        ("r.json", "r.json", "would be overwritten"),
        ("r.json", "copy.json", "is a rejector, not a monitor"),
        ("s.json", None, "is a monitor"),
    ):
        with pytest.raises(ValueError, match=message):
            workflow.evaluate(saved, batch(3), state=state)


@pytest.mark.parametrize(
    "damage", [{"evidence": "x"}, {"evidence": []}, {"log_wealth": {"a": [1]}}, {"batches": [{}]}]
)
def test_a_damaged_state_is_refused(check, damage):
    check(batch(1))
    content = json.loads(Path("s.json").read_text())
    Path("s.json").write_text(json.dumps(content | {"history": content["history"] | damage}))
    with pytest.raises(ValueError, match="is damaged"):
        check(batch(2))


def test_a_router_is_fitted_and_monitored_by_cluster(run):
    def stages(seed, worse=0.0):
        small = copies(seed, 400).assign(correct=batch(seed, 400, worse).correct.repeat(10).array)
        return {"small": small, "large": {"correct": np.ones(4000)}}

    priced = [("small", 1, stages(0)["small"]), ("large", 9, stages(0)["large"])]
    router = workflow.cascade(priced, within=0.1, report="report")
    assert (router.fitted["clusters"], router.fitted["measured_rows"]) == (400, 2400)
    assert "rests on 400 clusters" in Path("report/cascade.html").read_text("utf-8")
    results = [
        workflow.evaluate(router, stage=stages(*x), state="s.json") for x in ([1], [1], [2, 0.8])
    ]
    assert [(x.batches, x.contradicted) for x in results] == [(1, False), (1, False), (2, True)]
