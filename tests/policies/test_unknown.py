"""Rows of no known class: their labels, and a score that looks for them."""

import json

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxreject import metrics, policies, scores, workflow
from jaxreject.policies import _novelty, _novelty_fit

KEY, WIDTH = jax.random.key(0), 12
CENTRES = 1.2 * np.random.default_rng(0).standard_normal((7, WIDTH))


def drawn(seed, rows, classes=7):
    """The model knows five classes, and is as sure of the other two as of those."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=rows)
    features = np.float32(CENTRES[labels] + 0.7 * rng.standard_normal((rows, WIDTH)))
    said = np.where(labels < 5, labels, rng.integers(5, size=rows))
    logits = np.float32(3 * np.eye(5)[said] + rng.standard_normal((rows, 5)))
    return logits, np.where(labels < 5, labels, -1), features


KNOWN = drawn(1, 1000, classes=5)[2]
LOGITS, LABELS, FEATURES = drawn(2, 1200)
NEW_LOGITS, NEW_LABELS, NEW_FEATURES = drawn(3, 2000)
NEW_ERROR = NEW_LOGITS.argmax(-1) != NEW_LABELS
LABELLED = np.arange(1200) < 400


def fit(model=LOGITS, labels=LABELS, **options):
    given = {"features": FEATURES, "known": KNOWN, "other_label": -1, "labelled": LABELLED}
    return policies.fit(model, labels, key=KEY, **given | options)


@pytest.fixture(scope="module")
def policy():
    return fit(risk=0.2)


@pytest.mark.slow
def test_every_answer_to_another_label_is_an_error():
    error = LOGITS.argmax(-1) != LABELS
    expected = policies.fit(
        {"score": scores.least_confidence(LOGITS), "correct": ~error}, key=KEY, risk=0.4
    )
    words = np.array(["a", "b", "c", "d", "e", "oos"])
    log = {"score": scores.least_confidence(LOGITS), "prediction": words[LOGITS.argmax(-1)]}
    traced = jax.jit(lambda y: policies.fit(LOGITS, y, key=KEY, risk=0.4, other_label=[-1, 9]))
    for found in (
        policies.fit(LOGITS, LABELS, key=KEY, risk=0.4, other_label=-1),
        policies.fit(log, words[LABELS], key=KEY, risk=0.4, other_label="oos"),
        traced(np.where(LABELS == -1, 9, LABELS)),
    ):
        assert found.certificate.coverage == pytest.approx(expected.certificate.coverage)
    assert expected.certificate.coverage > 0
    assert policies.compare(
        LOGITS, LABELS, key=KEY, other_label=-1, resamples=5
    ).accuracy == pytest.approx(1 - error.mean())


def test_the_distances_find_the_unknown_classes(policy):
    score = policy.decide(NEW_LOGITS, features=NEW_FEATURES).score
    confidence = scores.least_confidence(NEW_LOGITS)
    told = confidence + (NEW_LABELS < 0)
    plain, ours, best = (metrics.aurc(x, NEW_ERROR) for x in (confidence, score, told))
    assert ours < best + (plain - best) / 4
    found = policies.evaluate(policy, NEW_LOGITS, NEW_LABELS, features=NEW_FEATURES)
    assert (found.drift, found.contradicted) == (False, False) and found.coverage > 0.5


@pytest.mark.parametrize(
    "target",
    [{"coverage": 0.6}, {"cost": 0.3, "costs": 1 - np.eye(5)}, {"miss_rate": {0: 0.2}}],
)
def test_every_target_takes_it(target):
    decision = fit(**target).decide(NEW_LOGITS, features=NEW_FEATURES)
    assert metrics.failure_auroc(decision.score, NEW_LABELS < 0) > 0.9
    assert decision.rejected.mean() < 0.6


def test_a_log_on_any_scale_takes_it():
    def log(logits):
        return {"confidence": 100 * jax.nn.softmax(logits).max(-1), "prediction": logits.argmax(-1)}

    score = fit(log(LOGITS), coverage=0.6).decide(log(NEW_LOGITS), features=NEW_FEATURES).score
    assert metrics.failure_auroc(score, NEW_LABELS < 0) > 0.9


def test_no_row_that_tests_the_certificate_is_kept():
    cluster = np.arange(1200) % 600  # so each labelled row has one beside it that has no label
    policy, figures = policies.fit_and_report(
        LOGITS,
        LABELS,
        key=KEY,
        risk=0.3,
        features=FEATURES,
        known=KNOWN,
        other_label=-1,
        labelled=LABELLED,
        clusters=cluster,
        per="row",
    )
    centre, _, fitted = map(np.asarray, policy.learned.landmarks)
    kept = {row.tobytes() for row in fitted + 0}
    is_kept = np.array([row.tobytes() in kept for row in _novelty.in_steps(FEATURES - centre) + 0])
    assert (~is_kept & LABELLED).sum() == figures["labelled"] > 150
    assert_array_equal(is_kept[:600], is_kept[600:])
    assert is_kept[400:600].all()


def test_a_kept_row_is_not_its_own_neighbour(policy):
    landmarks = jax.tree.map(np.asarray, policy.learned.landmarks)
    row = FEATURES[-1:]
    is_itself = (landmarks.fitted == _novelty.in_steps(row - landmarks.centre)).all(-1)
    without = landmarks._replace(fitted=landmarks.fitted[~is_itself])
    assert is_itself.sum() == 1
    assert_allclose(_novelty.distances(row, landmarks), _novelty.distances(row, without))


def test_where_nothing_is_unknown_it_is_the_plain_score_and_keeps_no_row():
    logits, labels, features = drawn(4, 1200, classes=5)
    policy = fit(logits, labels, features=features, coverage=0.8)
    assert "novelty" not in policy.to_dict()
    assert_array_equal(
        policy.decide(logits, features=features).score, scores.least_confidence(logits)
    )


def test_it_decides_under_jit_is_saved_and_is_applied(policy, run):
    features = NEW_FEATURES.copy()
    features[0], features[1] = np.nan, policy.learned.landmarks.centre
    expected = policy.decide(NEW_LOGITS, features=features)
    assert expected.rejected[:2].all() and np.isnan(expected.score[:2]).all()
    compiled = jax.jit(lambda own, x, y: own.decide(x, features=y))(policy, NEW_LOGITS, features)
    assert_array_equal(compiled.rejected, expected.rejected)

    workflow.Rejector.from_policy(policy).save("r.json")
    for name, values in {"m": NEW_LOGITS, "f": features, "y": NEW_LABELS}.items():
        np.save(f"{name}.npy", values)
    assert run("apply", "r.json", "m.npy", "--features", "f.npy", "--out", "d.csv")[0] == 0
    written = np.genfromtxt("d.csv", delimiter=",", names=True)
    assert_array_equal(written["rejected"], expected.rejected)
    assert_allclose(written["score"], expected.score, rtol=1e-4, atol=1e-5)
    found = run.json("evaluate", "r.json", "m.npy", "--features", "f.npy", "--labels", "y.npy")
    assert found["risk"] == pytest.approx(NEW_ERROR[~np.asarray(expected.rejected)].mean())
    assert workflow.Rejector.load("r.json").policy.to_dict() == policy.to_dict()

    with open("r.json") as file:
        content = json.load(file)
    content["novelty"]["known"] = content["novelty"]["known"][:-4]
    with open("r.json", "w") as file:
        json.dump(content, file)
    assert "novelty cannot be" in run.refusal("apply", "r.json", "m.npy", "--out", "d.csv")


def test_it_keeps_a_bounded_number_of_rows(monkeypatch):
    monkeypatch.setattr(_novelty_fit, "_MOST_ROWS", 300)
    _, known, fitted = fit(coverage=0.6).learned.landmarks
    assert known.shape == fitted.shape == (300, WIDTH)


def test_what_does_not_go_together():
    for options, message in [
        ({"features": None}, "known goes with features"),
        ({"known": KNOWN[:, :3]}, r"give numbers, \[rows, 12\]"),
        ({"known": KNOWN[:5]}, "known needs over 5 rows"),
        ({"score": "entropy"}, "only a learned score"),
        ({"other_label": 3}, "one of the 5 classes"),
        ({"other_label": None}, "as other_label"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(coverage=0.5, **options)


def test_fits_of_like_size_have_arrays_of_one_shape_and_so_share_compiled_code():
    def shapes(seed):
        logits, labels, features = drawn(seed, 1200)
        return jax.tree.map(np.shape, fit(logits, labels, features=features, risk=0.3).learned[:2])

    assert shapes(4) == shapes(5) == shapes(6)


@pytest.mark.parametrize("dtype", [str, object])
def test_a_word_may_be_the_other_label_among_class_numbers(dtype):
    labels = np.array([x if x >= 0 else "oos" for x in LABELS.tolist()], dtype)
    by_word = policies.fit(LOGITS, labels, key=KEY, risk=0.4, other_label="oos")
    by_number = policies.fit(LOGITS, LABELS, key=KEY, risk=0.4, other_label=-1)
    assert by_word.threshold == by_number.threshold
