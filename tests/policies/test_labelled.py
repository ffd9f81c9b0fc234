"""Labels on only some rows, in the library."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from jaxreject import monitoring, policies

KEY, ROWS = jax.random.key(0), 20_000
RNG = np.random.default_rng(0)
LOGITS = np.float32(3 * RNG.standard_normal((ROWS, 3)))
LABELS = (LOGITS + RNG.gumbel(size=LOGITS.shape)).argmax(-1)
DOUBT, ERROR = 1 - special.softmax(LOGITS, -1).max(-1), LOGITS.argmax(-1) != LABELS
POLICY = policies.fit(LOGITS, LABELS, key=KEY, risk=0.1)
REJECTED = np.asarray(POLICY.decide(LOGITS).rejected)
CHANCE = np.where(REJECTED, 1, 0.1)
LABELLED = RNG.random(ROWS) < CHANCE
AUDIT = {"labelled": LABELLED, "label_chance": CHANCE}
SOME = np.where(LABELLED, LABELS, np.nan)


def fit(labels=SOME, **options):
    return policies.fit(LOGITS, labels, key=KEY, **options)


@pytest.mark.parametrize("chance", [CHANCE, None])
def test_the_figures_are_those_of_the_weighted_labels(chance):
    found = policies.evaluate(POLICY, LOGITS, SOME, labelled=LABELLED, label_chance=chance)
    assert (found.rows, found.labelled) == (ROWS, LABELLED.sum())
    assert found.coverage == (~REJECTED).mean() and found.drift is False
    audited = ERROR[LABELLED & ~REJECTED]
    assert found.risk == pytest.approx(audited.mean())
    exact = stats.binomtest(int(audited.sum()), audited.size).proportion_ci()
    assert found.risk_interval == pytest.approx(list(exact))
    stakes = np.array([[0.01], [0.03], [0.1], [0.3]]) / 0.1
    assert found.evidence == pytest.approx((1 + stakes * (audited - 0.1)).prod(-1).mean())

    weight = np.where(REJECTED, 1, (~REJECTED).sum() / audited.size) * (SOME == 1)
    figures = found.by_class["1"]
    assert figures["miss_rate"] == pytest.approx(np.average(ERROR & ~REJECTED, weights=weight))
    assert figures["coverage"] == pytest.approx(np.average(~REJECTED, weights=weight))
    assert found.curves["risk_coverage"][1][-1] == pytest.approx(ERROR.mean(), abs=0.015)


def test_what_an_unlabelled_row_holds_is_never_read():
    words = np.array(["a", "b", "c"], object)
    log = {"score": DOUBT, "prediction": words[LOGITS.argmax(-1)]}
    graded = {"score": DOUBT, "correct": np.where(LABELLED, ~ERROR, np.nan)}
    found = [
        fit(np.where(LABELLED, LABELS, 99), risk=0.1, **AUDIT),
        policies.fit(log, np.where(LABELLED, words[LABELS], None), key=KEY, risk=0.1, **AUDIT),
        policies.fit(graded, key=KEY, risk=0.1, **AUDIT),
    ]
    expected = fit(risk=0.1, **AUDIT).certificate.coverage
    assert [x.certificate.coverage for x in found] == pytest.approx([expected] * 3)
    assert 0.5 < expected < 1 - REJECTED.mean() + 0.05


def test_a_coverage_and_the_profile_use_all_rows():
    expected = fit(None, coverage=0.6)
    policy, figures = policies.fit_and_report(
        LOGITS, SOME, key=KEY, coverage=0.6, labelled=LABELLED
    )
    assert policy.threshold == expected.threshold
    assert_array_equal(policy.profile.below, expected.profile.below)
    assert figures["labelled"] == LABELLED.sum()
    _, biased = policies.fit_and_report(LOGITS, SOME, key=KEY, coverage=0.9, labelled=LABELLED)
    assert biased["risk"] is None and "label_chance" in biased["warnings"][0]


def test_a_cost_and_a_temperature_weigh_each_label_by_its_chance():
    policy = fit(cost=0.25, calibrate=True, **AUDIT)
    weighted = fit(LABELS, cost=0.25, calibrate=True, weights=LABELLED / CHANCE)
    assert_allclose(policy.temperature, weighted.temperature, rtol=1e-5)
    assert_allclose(policy.threshold, weighted.threshold, rtol=1e-2)


def test_rejected_rows_that_are_seldom_labelled_cost_the_certificate_little():
    for rare in (0.0, 0.002):
        chance = np.where(np.quantile(DOUBT, 0.6) < DOUBT, rare, 0.5)
        labelled = np.random.default_rng(1).random(ROWS) < chance
        policy = fit(LABELS, risk=0.1, labelled=labelled, label_chance=chance)
        assert policy.certificate.coverage == pytest.approx(0.6, abs=0.001)


@pytest.mark.parametrize(
    "options",
    [
        {"risk": 0.12, "calibrate": True, "score": "auto"},
        {"risk": 0.15, "groups": np.arange(ROWS) % 2},
        {"risk": 0.2, "clusters": np.arange(ROWS) // 2, "per": "cluster"},
        {"miss_rate": {0: 0.1}},
        {"cost": 0.3},
    ],
)
@pytest.mark.slow
def test_traced_labels_and_chances_give_the_plain_fit(options):
    fitting = functools.partial(fit, **options)
    expected, found = fitting(SOME, **AUDIT), jax.jit(fitting)(SOME, **AUDIT)
    assert_allclose(found.threshold, expected.threshold, rtol=1e-4)
    assert (expected.certificate.coverage > 0.3).all()


def test_labels_that_did_not_fall_as_said_are_refused():
    doubtful = RNG.random(ROWS) < DOUBT
    for marks, message in [
        ({"labelled": doubtful}, "did not fall at random.*label_chance"),
        ({"labelled": doubtful, "label_chance": 0.5}, "did not fall by their chances"),
        ({"labelled": np.ones(ROWS), "label_chance": CHANCE}, "far more rows have labels"),
        ({"labelled": LABELLED, "label_chance": 0.0}, "above 0"),
        ({"label_chance": CHANCE}, "goes with labelled"),
        ({"labelled": LABELS}, "true or false"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(LABELS, risk=0.1, **marks)
        with pytest.raises(ValueError, match=message):
            policies.evaluate(POLICY, LOGITS, LABELS, **marks)
    traced = jax.jit(functools.partial(fit, risk=0.1))(LABELS, labelled=doubtful)
    assert not traced.certificate.feasible


def test_labels_that_did_fall_as_said_are_not_refused():
    """Whole clusters of copies, rare heavy rows, and labels that are still on their way."""
    doubt, cluster = DOUBT[:500].repeat(8), np.arange(500).repeat(8)
    log = {"score": doubt, "correct": ~ERROR[:500].repeat(8)}
    policy = policies.Policy("score", threshold=0.3, role="score")
    chance = np.clip(2 * doubt, 0.002, 1)
    for seed in range(40):
        rng = np.random.default_rng(seed)
        whole = (rng.random(500) < 0.2).repeat(8)
        assert policies.evaluate(policy, log, labelled=whole, clusters=cluster).risk >= 0
        late = rng.random(doubt.size) < chance / 2
        assert policies.evaluate(policy, log, labelled=late, label_chance=chance).by_class is None


def test_without_usable_labels_on_rejected_rows_only_the_risk_is_known():
    misses = fit(LABELS, miss_rate={0: 0.05})
    for policy, is_tested in ((POLICY, True), (misses, False)):
        rejected = np.asarray(policy.decide(LOGITS).rejected)
        for on_rejected in (False, DOUBT > 0.5):
            labelled = np.where(rejected, on_rejected, np.arange(ROWS) % 10 == 0)
            found = policies.evaluate(policy, LOGITS, LABELS, labelled=labelled)
            assert found.risk == pytest.approx(ERROR[labelled & ~rejected].mean())
            assert found.by_class is None and "risk_coverage" not in found.curves
            assert found.contradicted is (False if is_tested else None)


def test_a_day_without_any_label_has_its_coverage():
    found = policies.evaluate(POLICY, LOGITS, SOME, labelled=np.zeros(ROWS, bool))
    assert (found.labelled, found.risk, found.contradicted, found.drift) == (0, None, None, False)


def test_the_monitor_bets_on_each_label_by_the_least_chance_among_accepted_rows():
    chance = np.array([0.1, 0.2, 0.4, 0.001, 0.2])
    given = [1, 0, np.nan, np.nan, 1], [0, 0, 0, 1, 0]
    marks = {"labelled": [True, True, False, False, True], "label_chance": chance}
    excess = np.array([0.8, -0.2 / 2, 0.8 / 2])
    expected = np.mean([(1 + x / 0.2 * excess).prod() for x in (0.01, 0.03, 0.1, 0.3)]) / 2 + 1 / 2
    for update in (monitoring.update, jax.jit(monitoring.update)):
        arrays = jax.tree.map(np.asarray, marks, is_leaf=lambda x: isinstance(x, list))
        state = update(monitoring.start(0.2), *map(np.array, given), **arrays)
        assert_allclose(state.evidence, expected, rtol=1e-5)


@pytest.mark.parametrize("target", [{"risk": 0.3}, {"miss_rate": {1: 0.3}}, {"coverage": 0.5}])
@pytest.mark.parametrize("traced", [None, "model", "labels", "labelled", "label_chance", "weights"])
def test_any_array_may_be_traced_while_the_others_are_constants(target, traced):
    logits = np.float32(np.random.default_rng(0).normal(size=(200, 3)))
    arrays = {
        "model": logits,
        "labels": np.where(np.arange(200) % 20, logits.argmax(-1), -1),
        "labelled": np.arange(200) % 4 > 0,
        "label_chance": np.full(200, 0.75),
        "weights": np.arange(200) < 190,
    }

    def fitted(given):
        return policies.fit(**arrays | given, key=jax.random.key(0), other_label=-1, **target)

    given = {traced: arrays[traced]} if traced else {}
    assert jax.eval_shape(fitted, given).threshold.shape == ()
    if traced:
        stacked = {traced: arrays[traced][None]}
        assert jax.eval_shape(jax.vmap(fitted), stacked).threshold.shape == (1,)


def uneven_clusters(rng, count, large=20, share=0.3):
    """Each row's cluster, that cluster's size, and a log in which large clusters err more."""
    sizes = np.where(rng.random(count) < share, large, 2)
    member, size = np.arange(count).repeat(sizes), sizes.repeat(sizes)
    score = rng.random(member.size)
    correct = rng.random(member.size) > np.where(size > 2, 0.6, 0.2) * score
    return member, size, {"score": score, "correct": correct}


@pytest.mark.parametrize("share", [0.3, 0.05])
def test_one_label_for_each_cluster_is_no_random_sample_of_the_rows(share):
    member, size, log = uneven_clusters(np.random.default_rng(0), 1500, share=share)
    given = {"clusters": member, "labelled": np.diff(member, prepend=-1) > 0}
    policy = policies.fit(log, key=KEY, risk=0.1, clusters=member, per="cluster")
    with pytest.raises(ValueError, match="did not fall at random"):
        policies.fit(log, key=KEY, risk=0.1, per="cluster", **given)
    with pytest.raises(ValueError, match="did not fall at random"):
        policies.evaluate(policy, log, **given)
    assert policies.evaluate(policy, log, label_chance=1 / size, **given).contradicted is False


@pytest.mark.parametrize(("count", "large", "share"), [(30, 300, 0.3), (500, 100, 0.01)])
def test_whole_clusters_or_rows_that_were_drawn_at_random_are_not_refused(count, large, share):
    policy = policies.fit({"score": np.linspace(0, 1, 100)}, key=KEY, coverage=0.7)
    for seed in range(40):
        rng = np.random.default_rng(seed)
        member, size, log = uneven_clusters(rng, count, large, share)
        for luck in (rng.random(count)[member], rng.random(member.size)):
            labelled = luck < 0.2
            found = policies.evaluate(
                policy, log, clusters=member, labelled=labelled, weights=1 / size
            )
            assert found.labelled == labelled.sum()


def test_labels_that_follow_the_weights_need_their_chances():
    weights = np.where(np.arange(ROWS) % 10, 1.0, 3.0)
    chance = np.where(weights > 1, 1, 0.1)
    given = {"weights": weights, "labelled": np.random.default_rng(2).random(ROWS) < chance}
    with pytest.raises(ValueError, match="did not fall at random"):
        fit(LABELS, risk=0.1, max_weight=3, **given)
    with pytest.raises(ValueError, match="did not fall at random"):
        policies.evaluate(POLICY, LOGITS, LABELS, **given)
    found = policies.evaluate(POLICY, LOGITS, LABELS, label_chance=chance, **given)
    stands_for = weights * given["labelled"] / chance * ~REJECTED
    assert found.risk == pytest.approx(np.average(ERROR, weights=stands_for))


def test_a_cost_cannot_be_weighed_where_rows_had_no_chance_of_a_label():
    def for_chance(chance):
        return fit(LABELS, cost=0.02, labelled=REJECTED, label_chance=chance).threshold

    with pytest.raises(ValueError, match="a cost needs every row"):
        for_chance(1.0 * REJECTED)
    assert np.isnan(jax.jit(for_chance)(1.0 * REJECTED))


def test_a_reference_without_an_answer_makes_no_row_wrong():
    reference = {"prediction": SOME}
    for call in (
        lambda: policies.fit(LOGITS, None, reference, key=KEY, risk=0.2),
        lambda: policies.fit_and_report(LOGITS, None, reference, key=KEY, coverage=0.5),
        lambda: policies.audit(LOGITS, None, np.ones(ROWS), reference=reference, risk=0.2, key=KEY),
        lambda: policies.evaluate(POLICY, LOGITS, None, reference),
        lambda: policies.compare(LOGITS, None, reference, key=KEY, learn=False),
    ):
        with pytest.raises(ValueError, match=f"no answer in {(~LABELLED).sum()} rows"):
            call()
    traced = jax.jit(lambda x: policies.fit(LOGITS, None, x, key=KEY, risk=0.2))(reference)
    assert np.isnan(traced.threshold)
    marked = policies.evaluate(POLICY, LOGITS, None, reference, **AUDIT)
    assert marked.risk == pytest.approx(ERROR[LABELLED & ~REJECTED].mean())
    weighted = policies.evaluate(POLICY, LOGITS, None, reference, weights=1 * LABELLED)
    assert weighted.risk == pytest.approx(marked.risk)
