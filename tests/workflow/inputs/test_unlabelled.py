"""A blank or absent label means not labelled, in every form that labels come in."""

import jax
import numpy as np
import pandas as pd
import pytest

from jaxreject import policies, workflow

ROWS = 4000
RNG = np.random.default_rng(0)
NAMES = np.array(["cat", "dog", "owl"], object)
PROBS = RNG.dirichlet([0.3] * 3, ROWS)
LABELS = RNG.multinomial(1, PROBS).argmax(-1)
IDS = np.array([f"r{i}" for i in range(ROWS)], object)
MODEL = pd.DataFrame(PROBS, columns=NAMES).assign(id=IDS)
LOG = pd.DataFrame({"id": IDS, "confidence": PROBS.max(-1), "prediction": NAMES[PROBS.argmax(-1)]})
CHANCE = np.where(PROBS.max(-1) < 0.7, 1, 0.2)
LABELLED = RNG.random(ROWS) < CHANCE
WORDS = np.where(LABELLED, NAMES[LABELS], None)
FRAME = pd.DataFrame({"id": IDS, "label": WORDS})


def saved(frame, name, **options):
    frame.to_csv(name, index=False, **options)
    return name


FORMS = {
    "blank cells": lambda: {"labels": saved(FRAME, "y.csv")},
    "one column": lambda: {"labels": saved(FRAME[["label"]], "y.csv")},
    "absent, in another order": lambda: {"labels": saved(FRAME[LABELLED][::-1], "y.csv")},
    "absent, and of other days too": lambda: {
        "labels": pd.concat([FRAME[LABELLED], FRAME[:5].assign(id=list("abcde"))]),
        "align": "shared",
    },
    "NA": lambda: {"labels": saved(FRAME, "y.csv", na_rep="NA"), "na": "blank"},
    "None in a list": lambda: {"labels": list(WORDS)},
    "a series": lambda: {"labels": FRAME.label.astype("string")},
    "null in JSON": lambda: (
        FRAME.to_json("y.jsonl", orient="records", lines=True) or {"labels": "y.jsonl"}
    ),
    "Parquet": lambda: FRAME.to_parquet("y.parquet") or {"labels": "y.parquet"},
}
BY_NUMBER = {
    "NaN": lambda: {"labels": np.where(LABELLED, LABELS, np.nan)},
    "absent numbers": lambda: {"labels": FRAME.assign(label=LABELS)[LABELLED]},
    "one-hot": lambda: {"labels": np.where(LABELLED[:, None], np.eye(3)[LABELS], np.nan)},
}


@pytest.mark.parametrize("form", [*FORMS, *BY_NUMBER])
def test_each_form_gives_the_librarys_result(run, form):
    given = (FORMS | BY_NUMBER)[form]()
    for model in (MODEL,) if form in BY_NUMBER else (MODEL, LOG):
        rejector = workflow.fit(model, **given, coverage=0.6, label_chance=CHANCE)
        assert (rejector.fitted["rows"], rejector.fitted["labelled"]) == (ROWS, LABELLED.sum())
        found = workflow.evaluate(rejector, model, **given, label_chance=CHANCE)
        assert (found.coverage, found.labelled, found.drift) == (0.6, LABELLED.sum(), False)
        accepted = PROBS.max(-1) > np.quantile(PROBS.max(-1), 0.4)
        weights = LABELLED * accepted / CHANCE
        expected = np.average(PROBS.argmax(-1) != LABELS, weights=weights)
        assert found.risk == rejector.fitted["risk"] == pytest.approx(expected)


def test_a_blank_grade_and_the_chances_in_one_file(run):
    right = np.where(LABELLED, PROBS.argmax(-1) == LABELS, np.nan)
    saved(LOG.assign(correct=right, label_chance=CHANCE), "log.csv")
    code, out, _ = run("fit", "log.csv", "--label-chance", "log.csv", "--risk", 0.2, "--out", "r")
    assert code == 0 and f"{LABELLED.sum()} of them have labels" in " ".join(out.split())
    log = {"confidence": PROBS.max(-1), "correct": right}
    key = jax.random.key(0)
    expected = policies.fit(log, key=key, risk=0.2, labelled=LABELLED, label_chance=CHANCE)
    assert workflow.Rejector.load("r").threshold == pytest.approx(float(expected.threshold))
    _, out, _ = run("evaluate", "r", "log.csv", "--label-chance", "log.csv")
    assert f"4000 rows, of which {LABELLED.sum()} have labels" in out


def test_a_stand_in_is_neither_ignored_nor_out_of_scope():
    labels = np.r_[-100, 7, np.where(np.arange(ROWS - 2) % 2, LABELS[2:], np.nan)]
    fitted = workflow.fit(PROBS, labels, coverage=0.5, ignore_label=-100, other_label=7).fitted
    assert (fitted["rows"], fitted["labelled"]) == (ROWS - 1, ROWS // 2)


@pytest.mark.parametrize("labels", [FRAME.assign(label=None), FRAME[:0]])
def test_before_any_label_has_come(run, labels):
    rejector = workflow.fit(MODEL, NAMES[LABELS], risk=0.2)
    found = workflow.evaluate(rejector, MODEL, saved(labels, "y.csv"), state="s")
    assert (found.labelled, found.risk, found.contradicted, found.drift) == (0, None, None, False)


def test_compare_and_cascade_use_the_labelled_rows_if_those_stand_for_all():
    found = workflow.compare(MODEL, FRAME, label_chance=CHANCE, resamples=5)
    expected = workflow.compare(PROBS, LABELS, weights=LABELLED / CHANCE, resamples=5)
    assert found.scores["entropy"].aurc == pytest.approx(expected.scores["entropy"].aurc)
    assert f"{LABELLED.sum()} of the 4000 rows have labels" in found.warnings[0]

    stages = [("small", 1, LOG), ("large", 9, LOG[["id"]].assign(prediction=NAMES[LABELS]))]
    with pytest.raises(ValueError, match="did not fall at random"):
        workflow.cascade(stages, FRAME, within=0.1)
    router = workflow.cascade(stages, FRAME.assign(label=NAMES[LABELS])[::2], within=0.1)
    assert router.fitted["rows"] == ROWS // 2


@pytest.mark.parametrize("as_floats", ["model", "labels", "half of the labels"])
def test_ids_match_whichever_file_a_merge_turned_into_floats(run, as_floats):
    whole = np.arange(ROWS).astype(str).astype(object)
    ids = {"model": whole, "labels": whole}
    if as_floats in ids:
        ids[as_floats] = whole + ".0"
    else:
        ids["labels"] = np.where(np.arange(ROWS) < ROWS // 2, whole, whole + ".0")
    model = saved(MODEL.assign(id=ids["model"]), "m.csv")
    labels = saved(pd.DataFrame({"id": ids["labels"], "label": NAMES[LABELS]})[::-5], "y.csv")
    found = workflow.evaluate(workflow.fit(MODEL, coverage=1), model, labels)
    assert found.risk == pytest.approx((PROBS.argmax(-1) != LABELS)[::-5].mean())


def test_labels_that_are_all_of_other_days_leave_these_rows_without(run):
    others = saved(FRAME[LABELLED].assign(id=IDS[LABELLED] + "x"), "y.csv")
    rejector = workflow.fit(MODEL, NAMES[LABELS], risk=0.2)
    found = workflow.evaluate(rejector, MODEL, others, align="shared")
    assert (found.rows, found.labelled, found.contradicted) == (ROWS, 0, None)
    assert f"{LABELLED.sum()} of its {LABELLED.sum()} rows left out" in found.warnings[0]


def test_a_labels_file_with_too_little_or_too_much_is_refused_by_its_cause(run):
    rejector, some = workflow.fit(MODEL, coverage=1), FRAME.assign(chance=CHANCE)[LABELLED]
    with pytest.raises(ValueError, match="occurs 2 times; give each row one label"):
        workflow.evaluate(rejector, MODEL, pd.concat([some, some[:1]]))
    with pytest.raises(ValueError, match="give every row's chance of a label"):
        workflow.evaluate(rejector, MODEL, saved(some, "y.csv"), label_chance="y.csv:chance")


@pytest.mark.parametrize("words", [(False, True), (0, 1)])
def test_grades_are_no_labels_but_a_verifiers_classes_may_be_titled_so(run, words):
    is_right = PROBS.argmax(-1) == LABELS
    grades = pd.DataFrame({"id": IDS, "is_correct": np.array(words)[1 * is_right]})
    log = LOG.assign(prediction=PROBS.argmax(-1))
    with pytest.raises(ValueError, match="seems to grade the answers"):
        workflow.evaluate(workflow.fit(log, coverage=1), log, grades[::2])

    says_right = PROBS.max(-1) > 0.55
    verifier = LOG.assign(prediction=np.array(words)[1 * says_right])
    rejector = workflow.fit(verifier, grades, coverage=1, out="r.json")
    assert rejector.fitted["risk"] == pytest.approx((says_right != is_right).mean())
    worse = workflow.evaluate(
        "r.json", LOG.assign(prediction=np.array(words)[1 * ~says_right]), grades
    )
    assert worse.risk == pytest.approx((says_right == is_right).mean())


@pytest.mark.parametrize("form", ["answers", "probabilities"])
def test_a_blank_reference_that_stands_in_for_the_labels_is_not_labelled(form):
    reference = pd.DataFrame({"id": IDS, "prediction": WORDS})
    if form == "probabilities":
        reference = np.where(LABELLED[:, None], 0.1 + 0.7 * np.eye(3)[LABELS], np.nan)
    given = {"reference": reference, "label_chance": CHANCE}
    is_wrong = PROBS.argmax(-1) != LABELS

    rejector = workflow.fit(MODEL, **given, risk=0.2)
    accepted = ~workflow.apply(rejector, MODEL).rejected
    found = workflow.evaluate(rejector, MODEL, **given)
    assert (found.labelled, found.contradicted) == (LABELLED.sum(), False)
    assert found.risk == pytest.approx(np.average(is_wrong, weights=LABELLED * accepted / CHANCE))
    compared = workflow.compare(MODEL, **given, resamples=5, learn=False)
    assert 1 - compared.accuracy == pytest.approx(np.average(is_wrong, weights=LABELLED / CHANCE))


def test_labels_that_follow_the_references_doubt_are_no_random_sample():
    reference = np.random.default_rng(1).dirichlet([0.3] * 3, ROWS)
    labels = np.where(reference.max(-1) < 0.7, LABELS, np.nan)
    with pytest.raises(ValueError, match="did not fall at random"):
        workflow.compare(PROBS, labels, reference, resamples=5, learn=False)
