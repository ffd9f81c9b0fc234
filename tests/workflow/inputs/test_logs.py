"""A confidence with a prediction, a correctness or a loss, in place of a distribution."""

import by_hand
import numpy as np
import oracles
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import jaxreject as jr
from jaxreject import workflow

LOGITS, LABELS, REFERENCE = oracles.outputs(600)
NAMES = np.array(["cat", "dog", "eel", "fox"])
CONFIDENCE, ANSWER = special.softmax(LOGITS, -1).max(-1), LOGITS.argmax(-1)
CORRECT, EXPERT = ANSWER == LABELS, REFERENCE.argmax(-1)
AURC = oracles.aurc(-CONFIDENCE, ~CORRECT)
LOG = {"confidence": CONFIDENCE, "prediction": ANSWER}
QUICK = ("--resamples", 5, "--no-learn")
R = by_hand.rejector("least_confidence", 0.3, 2, "probabilities", class_names=["cat", "dog"])


def compare(*inputs, **options):
    return workflow.compare(*inputs, **{"resamples": 5, "learn": False, **options})


@pytest.mark.parametrize(
    ("source", "labels", "accuracy", "aurc"),
    [
        ("mmlu.csv:gpt35_turbo_*", None, 0.6460, 0.14887),
        ("rafdb.csv:microsoft_*", "rafdb.csv:label", 0.7169, 0.09281),
        (
            "rafdb.csv:confidence=google_confidence,prediction=google_prediction",
            "rafdb.csv",
            0.6564,
            0.15579,
        ),
    ],
)
def test_real_logs_give_the_published_figures(data, source, labels, accuracy, aurc):
    found = compare(data / "priced" / source, labels and data / "priced" / labels)
    assert (round(found.accuracy, 4), round(found.scores["confidence"].aurc, 5)) == (accuracy, aurc)


@pytest.mark.parametrize("name", ["gpt35_turbo", "gpt4_turbo", "mixtral_8x7b"])
def test_a_real_log_gets_the_decisions_of_certify(run, data, name):
    path, frame = data / "priced/mmlu.csv", pd.read_csv(data / "priced/mmlu.csv")
    score, error = -frame[f"{name}_confidence"].to_numpy(), 1 - frame[f"{name}_correct"].to_numpy()
    risk = 0.3 if "mixtral" in name else 0.15
    found = jr.thresholds.certify(score, error, risk)
    run.json("fit", f"{path}:{name}_*", "--risk", risk, "--out", "r.json")
    run.json("apply", "r.json", path, "--out", "d.csv")  # the columns are remembered
    assert found.feasible
    assert_array_equal(
        pd.read_csv("d.csv")["rejected"], jr.rejectors.reject(score, found.threshold)
    )


def test_confidence_and_correct_need_no_roles(run, write):
    write("log.csv", "confidence,correct", ".9,1", ".8,1", ".3,0", ".1,0")
    found = run.json("compare", "log.csv", *QUICK)
    assert (found["accuracy"], list(found["scores"])) == (0.5, ["confidence"])
    assert_allclose(found["scores"]["confidence"]["aurc"], 0.208333, atol=1e-6)
    for model in ("log.csv", "log.csv:confidence"):
        assert "--labels" in run.refusal("compare", model, "--labels", "log.csv:correct")


def test_other_titles_need_roles_and_the_message_shows_them(run, write):
    write("log.csv", "true_label,pred_label,confidence", "0,0,0.9", "5,5,0.8", "2,7,0.4")
    roles, labels = (
        "confidence=confidence,prediction=pred_label",
        ("--labels", "log.csv:true_label"),
    )
    assert f"FILE:{roles}" in run.refusal("compare", "log.csv", *labels)
    found = run.json("compare", f"log.csv:{roles}", *labels, *QUICK)
    assert_allclose(found["scores"]["confidence"]["aurc"], 1 / 9, rtol=1e-6)


FRAME = pd.DataFrame(
    {"confidence": CONFIDENCE, "prediction": NAMES[ANSWER], "label": NAMES[LABELS]}
)
FORMS = {
    "numbers": (LOG, LABELS),
    "names in any case": (FRAME, np.char.upper(NAMES[LABELS])),
    "floats against text": (LOG | {"prediction": 1.0 * ANSWER}, LABELS.astype(str)),
    "names against numbers": (FRAME, LABELS, {"classes": NAMES}),
    "labels from 1": (LOG, LABELS + 1, {"label_base": 1}),
    "correct": ({"confidence": CONFIDENCE.tolist(), "correct": CORRECT}, None),
    "yes and no": (FRAME.assign(correct=np.where(CORRECT, "Yes", "no")), None),
    "all three": (FRAME.assign(correct=CORRECT), FRAME["label"]),
    "another scale": ({"confidence": 100 * np.log(CONFIDENCE), "correct": CORRECT}, None),
    "a score": ({"score": -CONFIDENCE, "correct": CORRECT}, None),
    "a loss": ({"score": -CONFIDENCE, "loss": 1 - CORRECT}, None),
    "series": ({x: FRAME[x] for x in ("confidence", "prediction")}, FRAME["label"]),
    "records": (FRAME.to_dict("records"), NAMES[LABELS]),
    "tokens": ({k: x.reshape(20, 30) for k, x in LOG.items()}, LABELS.reshape(20, 30)),
}


@pytest.mark.parametrize("name", FORMS)
def test_forms_of_a_log(name):
    model, labels, *options = FORMS[name]
    found = compare(model, labels, **dict(*options))
    (score,) = found.scores.values()
    assert_allclose([score.aurc, found.mean_loss], [AURC, 1 - CORRECT.mean()], rtol=1e-6)
    assert found.warnings == []


def test_files_of_a_log(run):
    frame = FRAME.assign(id=[f"q{i}" for i in range(600)], correct=CORRECT, note="some text")
    frame[["id", "label"]][::-1].to_csv("y.csv", index=False)
    frame.drop(columns="correct").to_csv("a.csv", sep=";", decimal=",")
    frame.add_prefix("gpt.").to_parquet("b.parquet")
    frame.to_json("c.jsonl", orient="records", lines=True, double_precision=15)
    frame[["confidence", "correct"]].to_csv("d.csv", header=False, index=False)
    np.savez("e.npz", confidence=CONFIDENCE, correct=CORRECT, doubt=-CONFIDENCE)
    for source in (
        "a.csv --labels y.csv",
        "b.parquet:gpt.*",
        "c.jsonl",
        "c.jsonl:confidence,correct",
        "d.csv:confidence=1,correct=2",
        "e.npz",
        "e.npz:score=doubt,correct",
    ):
        (score,) = run.json("compare", *source.split(), *QUICK)["scores"].values()
        assert_allclose(score["aurc"], AURC, rtol=1e-6, err_msg=source)


def test_partial_credit_and_any_loss():
    grade = np.random.default_rng(0).random(600) * CONFIDENCE
    found = compare({"confidence": CONFIDENCE, "correct": grade})
    assert_allclose(
        [found.accuracy, found.scores["confidence"].aurc],
        [grade.mean(), oracles.aurc(-CONFIDENCE, 1 - grade)],
        rtol=1e-5,
    )
    log = {"score": -CONFIDENCE, "loss": 7 - 9 * grade}
    found = compare(log)
    assert found.accuracy is None and found.loss == "logged"
    assert_allclose(found.scores["score"].aurc, oracles.aurc(log["score"], log["loss"]), rtol=1e-5)
    with pytest.raises(ValueError, match="bounded loss"):
        workflow.fit(log, risk=0.5)


@pytest.mark.parametrize(
    ("model", "labels", "message"),
    [
        (LOG, None, "give --labels"),
        (LOG, LABELS + 1, "--label-base 1"),
        (FRAME, LABELS, "share no answer"),
        (LOG | {"correct": ~CORRECT}, LABELS, "correct disagrees"),
        (LOG | {"score": CONFIDENCE}, LABELS, "not both"),
        ({"conf": CONFIDENCE}, LABELS, "'conf' is not a role"),
        ({"prediction": ANSWER}, LABELS, "needs the role confidence or score"),
        ({"confidence": CONFIDENCE}, LABELS, "add the role prediction"),
        ({"confidence": CONFIDENCE, "correct": CORRECT[1:]}, None, "one value a row"),
        ({"confidence": CONFIDENCE, "correct": 100 * CORRECT}, None, "correct is 100"),
        ({"confidence": [1, 2], "correct": [None, None]}, None, "no row has a label"),
        ({"confidence": ["high", "low"], "correct": [1, 0]}, None, "must hold numbers"),
        (LOG, np.where(CORRECT, LABELS, -100), "--ignore-label -100"),
    ],
)
def test_a_bad_log_is_refused(model, labels, message):
    with pytest.raises(ValueError, match=message):
        compare(model, labels)


def test_a_log_the_wrong_way_up_draws_a_warning():
    assert "worse than chance" in compare({"score": CONFIDENCE, "correct": CORRECT}).warnings[0]


def test_a_blank_answer_or_confidence_is_rejected_and_answers_come_back(write):
    rejector = workflow.fit(FRAME, FRAME["label"], coverage=0.8)
    write(
        "new.csv", "id,prediction,confidence,correct", "a,=cow,1,", "b,,1,", "c,dog,,", "d,dog,0,"
    )
    found = workflow.apply(rejector, "new.csv", out="d.csv")
    assert found.rejected.tolist() == [False, True, True, True]
    assert found.prediction.tolist() == ["=cow", "", "dog", "dog"]
    assert pd.read_csv("d.csv")["prediction"][0] == "'=cow"
    assert workflow.apply(rejector, [1.0, 0.0]).rejected.tolist() == [False, True]
    with pytest.raises(ValueError, match="FILE:confidence=COLUMN"):
        workflow.apply(rejector, {"score": [1.0]})
    with pytest.raises(ValueError, match="FILE:confidence=COLUMN"):
        workflow.apply(rejector, LOGITS)
    with pytest.raises(ValueError, match="is a prediction log"):
        workflow.apply(R, FRAME)


@pytest.mark.parametrize(
    "lines",
    [
        [{"label": "cat", "score": 0.99}, {"label": "dog", "score": 0.95}],
        [{"label": "cat", "score": 0.99}],
        [{"sentiment": "CAT", "score": 0.99}, {"sentiment": "DOG", "score": 0.95}],
        [{"animal": "cat", "probability": 0.99}, {"animal": "dog", "probability": 0.95}],
        [{"pred": 0, "conf": 0.2}, {"pred": 1, "conf": 0.3}, {"pred": 0, "conf": 0.9}],
        [[{"label": "cat", "score": 0.6}], [{"label": "dog", "score": 0.95}]],
    ],
)
def test_a_top_1_log_is_never_the_probability_of_class_1(write, lines):
    with pytest.raises(ValueError, match=r"prediction log.*confidence="):
        workflow.apply(R, write("new.jsonl", *lines))


def test_a_log_in_two_files_or_in_arrays_is_noticed(run):
    np.save("confidence.npy", CONFIDENCE), np.save("is_correct.npy", CORRECT)
    line = run.refusal("compare", "confidence.npy", "--labels", "is_correct.npy")
    assert "looks like a prediction log" in line
    with pytest.raises(ValueError, match="looks like a prediction log"):
        compare(0.5 + CONFIDENCE / 2, CORRECT)


@pytest.mark.parametrize("title", ["score", "probability"])
def test_a_probability_of_class_1_beside_its_prediction_keeps_its_meaning(run, title):
    p, labels = special.expit(LOGITS[:, 1] - LOGITS[:, 0]), REFERENCE[:, 1] > REFERENCE[:, 0]
    pd.DataFrame({"prediction": 1 * (p > 0.5), title: p, "label": 1 * labels}).to_csv("m.csv")
    found = run.json("compare", "m.csv", "--labels", "m.csv:label", *QUICK)
    assert found["scores"] == compare(p.astype(str).astype(float), labels).to_dict()["scores"]


@pytest.mark.parametrize(
    "reference",
    [
        EXPERT,
        NAMES[EXPERT],
        pd.DataFrame({"answer": NAMES[EXPERT], "comment": "fine"}),
        {"prediction": EXPERT, "confidence": CONFIDENCE},
        {"correct": EXPERT == LABELS},
    ],
)
@pytest.mark.parametrize("model", [LOGITS, LOG])
def test_a_reference_may_be_a_log_or_a_persons_answers(model, reference):
    found = compare(model, LABELS, reference, classes=NAMES)
    handed = np.argsort(np.argsort(CONFIDENCE)) < 180
    expected = np.where(handed, EXPERT == LABELS, CORRECT).mean()
    assert_allclose(next(iter(found.scores.values())).cascade_accuracy["0.3"], expected, rtol=1e-6)
    assert not any(x.needs_reference for x in found.scores.values())
    rejector = workflow.fit(model, LABELS, reference, classes=NAMES, coverage=0.7)
    assert_allclose(rejector.fitted["cascade_accuracy"], expected)
    assert not rejector.needs_reference


@pytest.mark.parametrize("reference", [REFERENCE, EXPERT])
@pytest.mark.parametrize("model", [LOGITS, LOG])
def test_without_labels_the_loss_is_disagreement(model, reference, capsys):
    found = compare(model, None, reference)
    aurc = oracles.aurc(-np.float64(CONFIDENCE), ANSWER != EXPERT)
    assert_allclose(next(iter(found.scores.values())).aurc, aurc, rtol=1e-4)
    workflow.print_comparison(found)
    assert "disagreement with the reference" in capsys.readouterr().out
    rejector = workflow.fit(model, None, reference, risk=0.15)
    kept = ~workflow.apply(rejector, model).rejected
    assert_allclose(rejector.fitted["risk"], (ANSWER != EXPERT)[kept].mean())


def test_a_coverage_needs_no_labels(run):
    np.save("m.npy", LOGITS)
    code, out, _ = run("fit", "m.npy", "--coverage", 0.75, "--out", "r.json")
    assert code == 0 and "the loss is unknown" in out
    assert run.json("apply", "r.json", "m.npy", "--out", "d.csv")["coverage"] == 0.75
    for flags in (
        "--risk 0.1",
        "--cost 0.1",
        "--coverage 0.5 --calibrate",
        "--coverage 0.5 --score auto",
    ):
        assert "give --labels" in run.refusal("fit", "m.npy", *flags.split(), "--out", "r.json")


@pytest.mark.parametrize(
    "titles",
    ["prob,is_right", "p,exact_match", "p,graded", "p,passed", "p,em", "p_correct,correct"],
)
def test_labels_that_may_grade_the_model_are_refused(write, titles):
    write("m.csv", titles, *(f"{p},{int(y)}" for p, y in zip(CONFIDENCE, CORRECT, strict=True)))
    inputs = [f"m.csv:{x}" for x in titles.split(",")]
    with pytest.raises(ValueError, match=r"looks like a prediction log.*--kind"):
        workflow.fit(*inputs, coverage=0.5)
    assert workflow.fit(*inputs, coverage=0.5, kind="probabilities").classes == 2


@pytest.mark.parametrize(
    ("answer", "confidence"), [("50%", "0.9"), ("1,200", "0.9"), ("1,5", "0,9"), ("1.200", "0,9")]
)
@pytest.mark.parametrize("last", ["7;unsure", "unsure;7"])
def test_an_answer_matches_itself_whatever_else_its_column_holds(write, answer, confidence, last):
    rows = (f"{confidence};{answer};{answer}", f"{confidence};3;3", f"{confidence};{last}")
    write("m.csv", "confidence;prediction;label", *rows)
    decimal = "comma" if "," in confidence else "point"
    assert_allclose(compare("m.csv", "m.csv:label", decimal=decimal).accuracy, 2 / 3)


def test_answers_come_back_as_written(write):
    rejector = workflow.fit(LOG, coverage=0.5)
    write("new.csv", "prediction,confidence", "02134,1", "007,1", "NA,1", "1.10,1")
    assert workflow.apply(rejector, "new.csv").prediction.tolist() == ["02134", "007", "", "1.10"]
    write("new.csv", "prediction,confidence", "EU,1", "NA,1")
    assert workflow.apply(rejector, "new.csv", na="answer").prediction.tolist() == ["EU", "NA"]


@pytest.mark.parametrize("blank", [None, pd.NA, np.nan])
@pytest.mark.parametrize("answer", ["cat", 3])
def test_a_missing_answer_is_rejected_in_python(answer, blank):
    rejector = workflow.fit(LOG, coverage=0.5)
    log = {"confidence": [1.0, 1.0], "prediction": [answer, blank]}
    assert workflow.apply(rejector, log).rejected.tolist() == [False, True]
    assert rejector.decide(log)[2].tolist() == [False, True]
    assert rejector.decide({"confidence": 1.0, "prediction": blank})[2]
    assert not workflow.apply(rejector, {"id": 7, "confidence": 1.0}).rejected.any()


@pytest.mark.parametrize("title", ["uncertainty", "score", "loss"])
def test_another_column_is_not_taken_for_the_fitted_confidence(write, title):
    rejector = workflow.fit(LOG, coverage=0.5)
    write("new.csv", title, "0.999", "0.01")
    with pytest.raises(ValueError, match=f"FILE:confidence={title}"):
        workflow.apply(rejector, "new.csv")
    assert workflow.apply(rejector, f"new.csv:confidence={title}").rejected.tolist() == [0, 1]


@pytest.mark.parametrize("role", ["labels", "reference"])
def test_padding_in_the_truth_is_not_counted_in_silence(role):
    real = np.arange(600) % 4 > 0
    truth = {"labels": None, role: np.where(real, LABELS, -1)}.values()
    with pytest.raises(ValueError, match="--ignore-label -1"):
        compare(LOG, *truth)
    for model in (LOG, LOGITS):
        found = compare(model, *truth, ignore_label=-1)
        assert_allclose([found.rows, found.accuracy], [450, CORRECT[real].mean()])


def test_a_persons_answers_follow_the_labels_numbering():
    right = (EXPERT == LABELS).mean()
    assert_allclose(compare(LOG, LABELS + 1, EXPERT + 1, label_base=1).reference_accuracy, right)
    swapped = pd.DataFrame({"1": CONFIDENCE, "0": 1 - CONFIDENCE})
    found = compare(swapped, 1 * (LABELS > 1), 1 * (EXPERT > 1))
    assert_allclose(found.reference_accuracy, ((LABELS > 1) == (EXPERT > 1)).mean())


def test_a_log_without_roles_is_told_how_to_name_them(run, write):
    write("log.csv", "p,graded", "0.9,True", "0.4,False")
    for command in (("fit", "log.csv", "--risk", 0.2, "--out", "r.json"), ("compare", "log.csv")):
        assert "FILE:confidence=A,correct=B" in run.refusal(*command)


def test_a_log_under_unknown_titles_is_told_both_ways_to_name_them(run, write):
    rows = (f"{0.5 + i / 100},{i % 3 > 0},{100 + 7 * i}" for i in range(40))
    write("log.csv", "model_conf,was_right,latency_ms", *rows)
    refusal = run.refusal("fit", "log.csv", "--risk", 0.1, "--out", "r.json")
    assert "confidence=A,correct=B" in refusal and "confidence=A,prediction=B" in refusal
