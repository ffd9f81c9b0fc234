"""Weights, groups, costs and miss rates in the commands."""

import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from jaxreject import metrics, thresholds, workflow
from jaxreject.metrics import _resampling
from jaxreject.workflow import Rejector

RNG = np.random.default_rng(0)
NAMES = ["ant", "bee", "cat"]
PROBS = special.softmax(3 * RNG.standard_normal((3000, 3)), -1).astype(np.float32)
LABELS = (RNG.random((3000, 1)) > PROBS.cumsum(-1)[:, :2]).sum(-1)
DOUBT, ERROR = 1 - PROBS.max(-1), PROBS.argmax(-1) != LABELS
WEIGHTS, GROUPS = RNG.integers(4, size=3000), RNG.choice(["north", "NA", "007"], 3000)
FRAME, LOG = pd.DataFrame(PROBS, columns=NAMES), {"score": DOUBT, "prediction": PROBS.argmax(-1)}
COSTS = np.array([[0.0, 1, 2], [20, 0, 5], [3, 1, 0]])
QUICK = {"learn": False, "resamples": 20}


def test_whole_weights_in_compare_are_repeated_rows():
    def compare(rows, **options):
        return workflow.compare(
            PROBS[rows],
            LABELS[rows],
            PROBS[rows] ** 2 + 0.1,
            reference_kind="counts",
            **options,
            **QUICK,
        )

    found, expected = (
        compare(slice(None), weights=WEIGHTS),
        compare(np.arange(3000).repeat(WEIGHTS)),
    )
    assert found.accuracy == pytest.approx(expected.accuracy) and found.weighted
    assert (found.rows, found.ignored_rows) == ((WEIGHTS > 0).sum(), (WEIGHTS == 0).sum())
    for name, own in found.scores.items():
        other = expected.scores[name]
        assert own.augrc == pytest.approx(other.augrc, rel=1e-4)
        assert own.risk == pytest.approx(other.risk, rel=1e-4)
        assert own.cascade_accuracy == pytest.approx(other.cascade_accuracy, abs=1 / WEIGHTS.sum())
    area = float(metrics.aurc(DOUBT, ERROR, weights=WEIGHTS))
    assert found.scores["least_confidence"].aurc == pytest.approx(area, rel=1e-4)


@pytest.mark.parametrize("most", [5000, 500])
def test_weighted_intervals_have_the_spread_of_resampled_rows(monkeypatch, most):
    monkeypatch.setattr(_resampling, "MAX_ROWS", most)
    rng = np.random.default_rng(1)
    weights, other = rng.lognormal(size=3000), DOUBT + 0.2 * rng.standard_normal(3000)
    scores = {"a": DOUBT, "b": other}
    own = np.random.default_rng(0)
    moves = _resampling.moves(scores.items(), ERROR * 1.0, weights, None, (0.8,), 500, own)
    moved = moves["b"].less(moves["a"], is_loss_shared=True).with_an_unseen_error()

    def difference(rows):
        def figures(score):
            order = rows[np.argsort(score[rows])]
            mass, total = weights[order].cumsum(), (weights * ERROR)[order].cumsum()
            areas = weights[order] @ np.c_[total / mass, total / mass[-1]] / mass[-1]
            return np.r_[areas, (total / mass)[np.searchsorted(mass, 0.8 * mass[-1])]]

        return figures(other) - figures(DOUBT)

    expected = np.std([difference(rng.integers(3000, size=3000)) for _ in range(500)], 0)
    assert_allclose(moved.std(0), expected, rtol=0.2)


@pytest.mark.parametrize("target", [{"coverage": 0.7}, {"cost": 0.3}])
def test_whole_weights_in_fit_are_repeated_rows(target):
    rows = np.arange(3000).repeat(WEIGHTS)
    found = workflow.fit(PROBS, LABELS, weights=WEIGHTS, calibrate=True, **target)
    expected = workflow.fit(PROBS[rows], LABELS[rows], calibrate=True, **target)
    assert found.temperature == pytest.approx(expected.temperature, rel=1e-4)
    assert found.threshold == pytest.approx(expected.threshold, rel=1e-4)
    for key in ("coverage", "risk", "accuracy"):
        assert found.fitted[key] == pytest.approx(expected.fitted[key])


@pytest.mark.parametrize("junk", [-100, np.nan])
def test_a_row_of_weight_zero_may_hold_anything(run, junk):
    kept = WEIGHTS > 0
    frame = FRAME.where(np.c_[kept, kept, kept]).assign(
        label=np.where(kept, LABELS, junk), weight=kept * 1
    )
    frame.to_csv("all.csv", index=False)
    found = run.json(
        "fit",
        "all.csv",
        "--labels",
        "all.csv",
        "--weights",
        "all.csv",
        "--risk",
        0.1,
        "--out",
        "r.json",
    )
    expected = workflow.fit(PROBS[kept], LABELS[kept], risk=0.1)
    assert (
        found["threshold"] == pytest.approx(expected.threshold) and not found["fitted"]["warnings"]
    )


def test_a_padded_batch_takes_its_mask_as_weights():
    mask = (WEIGHTS > 0).reshape(30, 100)
    labels = np.where(mask, LABELS.reshape(30, 100), -100)
    found = workflow.fit(PROBS.reshape(30, 100, 3), labels, weights=mask, cost=0.3)
    assert (
        found.threshold == workflow.fit(PROBS[WEIGHTS > 0], LABELS[WEIGHTS > 0], cost=0.3).threshold
    )


def test_a_weighted_certificate_needs_the_largest_weight():
    given = workflow.fit(LOG, LABELS, weights=WEIGHTS, max_weight=3, risk=0.1)
    cut = thresholds.certify(DOUBT, ERROR, 0.1, weights=WEIGHTS, max_weight=3).threshold
    assert_array_equal((given.threshold > DOUBT)[WEIGHTS == 3], (cut > DOUBT)[WEIGHTS == 3])
    assert not given.fitted["warnings"]
    with pytest.raises(ValueError, match="needs --max-weight"):
        workflow.fit(LOG, LABELS, weights=WEIGHTS, risk=0.1)


def test_each_group_is_certified_at_its_share_of_delta_and_saved(run):
    groups = np.where(np.arange(3000) < 9, "tiny", GROUPS)
    pd.DataFrame(LOG | {"label": LABELS, "group": groups}).to_csv("all.csv", index=False)
    source = "all.csv:score=score,prediction"
    code, out, err = run(
        "fit",
        source,
        "--labels",
        "all.csv",
        "--groups",
        "all.csv",
        "--risk",
        0.1,
        "--out",
        "r.json",
    )
    assert code == 0 and "in every group" in out and "1 of 4 groups" in err and "tiny" in err
    expected = np.ones(3000, bool)
    for own in (groups == x for x in set(GROUPS)):
        expected[own] = DOUBT[own] >= thresholds.certify(DOUBT[own], ERROR[own], 0.1, 0.05 / 4)[0]
    assert 0.2 < expected.mean() < 0.8
    assert_array_equal(workflow.apply("r.json", "all.csv", groups="all.csv").rejected, expected)
    rejector = Rejector.load("r.json")
    positions = np.array([list(rejector.thresholds).index(x) for x in groups])
    assert_array_equal(rejector.decide(DOUBT, group=groups)[2], expected)
    assert_array_equal(
        jax.jit(lambda x, g: rejector.decide(x, group=g))(DOUBT, positions)[2], expected
    )
    new = workflow.apply(rejector, {"score": [0, 0, 0, 0]}, groups=["NA", "7", "tiny", ""])
    assert new.rejected.tolist() == [False, True, True, True]
    assert [x.rpartition(" ")[2] for x in new.warnings[:3]] == ["7", "tiny", "group"]
    assert "needs --groups" in run.refusal("apply", "r.json", "all.csv", "--out", "d.csv")


def test_numbered_groups_go_by_value_in_any_type():
    groups = np.where(GROUPS == "north", 20, 3)
    rejector = workflow.fit(PROBS, groups=groups, coverage=0.5)
    rejected = workflow.apply(rejector, PROBS, groups=groups.astype(float)).rejected
    assert_allclose([rejected[groups == x].mean() for x in (3, 20)], 0.5, atol=2e-3)
    decide = jax.jit(lambda x, g: rejector.decide(x, group=g)[2])
    assert_array_equal(decide(PROBS, groups), rejected)
    assert decide(PROBS, groups * 0).all()


@pytest.mark.parametrize("model", [FRAME, LOG | {"prediction": np.take(NAMES, LOG["prediction"])}])
def test_per_class_goes_by_the_predicted_class(model):
    rejector = workflow.fit(model, np.take(NAMES, LABELS), per_class=True, cost=0.3)
    expected = np.zeros(3000, bool)
    for own in (LOG["prediction"] == x for x in range(3)):
        expected[own] = DOUBT[own] >= thresholds.for_cost(DOUBT[own], ERROR[own], 0.3)
    assert_array_equal(workflow.apply(rejector, model).rejected, expected)
    decide = rejector.decide if rejector.kind == "log" else jax.jit(rejector.decide)
    assert_array_equal(decide(model if rejector.kind == "log" else PROBS)[2], expected)
    assert set(rejector.fitted["by_group"]) == set(NAMES)


def test_compare_shows_how_one_threshold_treats_each_group(capsys):
    found = workflow.compare(LOG, LABELS, groups=GROUPS, **QUICK)
    accepted = np.sort(DOUBT)[2399] >= DOUBT
    assert found.by_group["NA"]["risk"] == pytest.approx(ERROR[accepted & (GROUPS == "NA")].mean())
    workflow.print_comparison(found)
    assert "north" in capsys.readouterr().out


def rare(rows=6000):
    rng = np.random.default_rng(0)
    chance = special.expit(1.5 * rng.standard_normal(rows) - 4.3)
    return np.c_[1 - chance, chance], (rng.random(rows) < chance).astype(int)


def test_fit_reports_each_true_class_and_warns_of_a_rare_one():
    probs, labels = rare()
    rejector = workflow.fit(probs, labels, risk=0.02, classes=["fine", "fraud"])
    accepted = ~workflow.apply(rejector, probs).rejected
    missed = (accepted & (probs.argmax(-1) != labels))[labels == 1]
    assert rejector.fitted["by_class"]["fraud"]["miss_rate"] == pytest.approx(missed.mean())
    assert "far higher for true class fraud" in rejector.fitted["warnings"][-1]
    assert not workflow.fit(PROBS, LABELS, coverage=0.8).fitted["warnings"]


def test_a_miss_rate_affords_the_errors_of_the_exact_test(run):
    probs, labels = rare()
    np.savez("all.npz", p=probs, y=labels)
    files = "all.npz:p", "--labels", "all.npz:y", "--classes", "fine,fraud", "--out", "r.json"
    code, out, _ = run("fit", *files, "--miss-rate", "Fraud=0.1")
    assert code == 0 and "at most 10% of class fraud is accepted and wrong" in out
    found = workflow.apply("r.json", probs)
    missed, count = (
        (~found.rejected & (found.prediction != labels))[labels == 1].sum(),
        labels.sum(),
    )
    assert stats.binom.cdf(missed, count, 0.1) <= 0.05 < stats.binom.cdf(missed + 1, count, 0.1)
    assert run("fit", *files, "--miss-rate", "1=0.001")[0] == 1
    assert "the classes are fine, fraud" in run.refusal("fit", *files, "--miss-rate", "other=0.1")


NAMED = pd.DataFrame(COSTS, NAMES, NAMES).iloc[[2, 0, 1], [1, 2, 0]]


@pytest.mark.parametrize(
    "given",
    [
        COSTS,
        NAMED,
        NAMED.to_dict("index"),
        NAMED.to_csv(),
        NAMED.assign(true=NAMED.index).to_csv(index=False),
        NAMED.rename_axis("true").to_csv(sep=";", decimal=","),
        NAMED.iloc[[2, 0, 1]].to_csv(index=False),
        pd.DataFrame(COSTS).to_csv(),
        pd.DataFrame(COSTS).to_csv(index=False),
        pd.DataFrame(COSTS).iloc[::-1].to_csv(),
        "0,1,2\n20,0,5\n3,1,0",
        "0 1 2\n20 0 5\n3 1 0",
    ],
    ids=lambda x: repr(x)[:20] if isinstance(x, str) else type(x).__name__,
)
def test_costs_set_the_prediction_the_score_and_the_loss(write, given):
    given = write("costs.csv", given) if isinstance(given, str) else given
    workflow.fit(FRAME, LABELS, costs=given, cost=0.5, out="r.json")
    rejector, expected = Rejector.load("r.json"), PROBS @ COSTS
    for prediction, score, rejected in (
        workflow.apply(rejector, FRAME)[:3],
        rejector.decide(PROBS),
    ):
        assert_array_equal(prediction, expected.argmin(-1))
        assert_allclose(score, expected.min(-1), rtol=1e-4, atol=1e-9)
        paid = COSTS[LABELS, expected.argmin(-1)][~np.asarray(rejected)]
        assert rejector.fitted["risk"] == pytest.approx(paid.mean())


def test_costs_in_compare_for_a_log_and_under_a_certificate():
    found = workflow.compare(PROBS, LABELS, costs=COSTS, **QUICK)
    assert next(iter(found.scores)) == "expected_cost"
    assert found.mean_loss == pytest.approx(COSTS[LABELS, (PROBS @ COSTS).argmin(-1)].mean())
    log, labels = LOG | {"prediction": np.take(NAMES, LOG["prediction"])}, np.take(NAMES, LABELS)
    rejector = workflow.fit(log, labels, costs=NAMED, risk=1.2)
    accepted = ~workflow.apply(rejector, log).rejected
    paid = COSTS[LABELS, LOG["prediction"]][accepted].mean()
    assert workflow.evaluate(rejector, log, labels).risk == pytest.approx(paid) and paid < 1.2


def test_max_rejected_keeps_the_most_doubtful_and_says_what_that_voids():
    certified, plain = (workflow.fit(LOG, LABELS, **x) for x in ({"risk": 0.05}, {"coverage": 0.5}))
    found = workflow.apply(certified, LOG, max_rejected=100)
    assert set(np.flatnonzero(found.rejected)) == set(np.argsort(-DOUBT)[:100])
    assert "voids its guarantee" in found.warnings[0]
    assert "void" not in workflow.apply(plain, LOG, max_rejected=100).warnings[0]
    assert not workflow.apply(certified, LOG, max_rejected=3000).warnings
    blank = workflow.apply(certified, {"score": [0.6, np.nan, np.nan]}, max_rejected=1)
    assert blank.rejected.tolist() == [False, True, True] and "stay rejected" in blank.warnings[-1]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"weights": -WEIGHTS}, "weight is -"),
        ({"weights": 0 * WEIGHTS}, "every weight"),
        ({"weights": WEIGHTS[1:]}, "has shape"),
        ({"weights": WEIGHTS, "max_weight": 2}, "at least every weight"),
        ({"groups": pd.DataFrame({"weight": WEIGHTS})}, "pick the groups"),
        ({"max_weight": 2}, "goes with --weights"),
        ({"groups": GROUPS, "per_class": True}, "not both"),
        ({"costs": COSTS[:2, :2]}, "has 2 classes"),
        ({"costs": COSTS[:, :2]}, "full square"),
        ({"costs": -COSTS}, "0 or more"),
        ({"costs": NAMED}, "--classes"),
        ({"costs": COSTS, "loss": "brier"}, "leave out --loss"),
        ({"miss_rate": {1: 0.1}}, "exactly one"),
        ({"risk": None, "miss_rate": "1"}, "CLASS=R"),
    ],
)
def test_bad_options_are_named(options, words):
    with pytest.raises(ValueError, match=words):
        workflow.fit(PROBS, LABELS, **{"risk": 0.1} | options)


@pytest.mark.parametrize(
    "change",
    [{"costs": [[0, 1], [1, 0]]}, {"costs": None}, {"grouped_by": None}, {"threshold": 0.5}],
)
def test_a_damaged_file_is_refused(run, change):
    content = json.loads((Path(__file__).parents[2] / "fixtures/grouped_costs_v2.json").read_text())
    assert (
        Rejector.load(Path(__file__).parents[2] / "fixtures/grouped_costs_v2.json").decide(
            [0.9, 0.1, 0], group="NA"
        )[0]
        == 1
    )
    Path("r.json").write_text(json.dumps(content | change))
    with pytest.raises(ValueError, match="is damaged"):
        Rejector.load("r.json")


def test_numbered_costs_follow_the_model_s_numbers_and_a_default_index_follows_the_names():
    matrix = [[0, 5], [50, 0]]
    probs, labels = rare(200)
    turned = workflow.fit(
        probs[:, ::-1], labels, classes=[1, 0], costs=pd.DataFrame(matrix), cost=1
    )
    assert turned.costs == [[0, 50], [5, 0]]
    for frame in (
        pd.DataFrame([[0, 50], [5, 0]], columns=["fraud", "fine"]),
        pd.DataFrame({"true": ["fraud", "fine"], "fine": [50, 0], "fraud": [0, 5]}),
    ):
        assert (
            workflow.fit(probs, labels, classes="fine,fraud", costs=frame, cost=1).costs == matrix
        )
    with pytest.raises(ValueError, match="transpose"):
        workflow.fit(FRAME, LABELS, costs=NAMED.rename_axis("predicted"), cost=1)


def test_the_column_of_weights_is_no_class_at_apply(run):
    logit = np.log(PROBS[:, 1] / PROBS[:, 0])
    pd.DataFrame({"logit": logit, "w": DOUBT}).to_csv("f.csv", index=False)
    rejector = workflow.fit("f.csv", weights="f.csv:w", coverage=0.8)
    assert_array_equal(workflow.apply(rejector, "f.csv").prediction, logit > 0)


@pytest.mark.parametrize("pair", [(1000000001, 1000000002), (0.5, 1.5), (False, True)])
def test_decide_and_apply_agree_on_groups_of_any_type(pair):
    groups = np.take(pair, WEIGHTS % 2)
    rejector = workflow.fit(LOG, groups=groups, coverage=0.8)
    expected = workflow.apply(rejector, LOG, groups=[None, *groups[1:].tolist()]).rejected
    assert expected[0] and expected.mean() == pytest.approx(0.2, abs=2e-3)
    for decide in (rejector.decide, jax.jit(rejector.decide)):
        assert_array_equal(decide(DOUBT, group=groups)[2][1:], expected[1:])


def test_bins_of_pandas_are_groups():
    bins = pd.cut(pd.Series(DOUBT), [-1, 0.2, 1])
    assert set(workflow.fit(LOG, groups=bins, coverage=0.8).thresholds) == set(bins.astype(str))


def test_costs_are_paid_against_a_reference_that_stands_for_the_labels():
    rejector = workflow.fit(PROBS, reference=LABELS, costs=COSTS, coverage=1.0)
    paid = COSTS[LABELS, (PROBS @ COSTS).argmin(-1)]
    assert rejector.fitted["risk"] == pytest.approx(paid.mean())
