"""Following a refusal's advice gives the right answer.

Each case writes files that draw one refusal, does as its message says, and checks the result
against NumPy. A message with several cures has a case for each. The last test finds every such
message in the source, so a new one needs a case here.
"""

import ast
import json
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pytest
from following import (
    NAMES,
    ROWS,
    Problem,
    Stages,
    Step,
    Trial,
    arguments,
    give,
    halves,
    leave_out,
    records,
    retype,
    table,
    written,
)
from numpy.testing import assert_allclose

import jaxreject
from jaxreject import policies, workflow


class Case(NamedTuple):
    says: tuple[str, ...]  # words of the refusal, as they stand in the source
    steps: tuple[Step, ...]
    draw: Callable[[int], Trial]


KEY = jax.random.key(0)
CASES: dict[str, Case] = {}
FIT = "--coverage 0.5 --out r.json"
LABELLED = f"--labels y.csv {FIT}"
TWO_STAGES = "--stage small 1 <small.csv> --stage large 10 large.csv"


def case(says, *steps, problem=Problem):
    """The `steps` are all taken on the one message, and the command is then run again."""

    def add(function):
        assert function.__name__ not in CASES
        CASES[function.__name__] = Case(
            says=(says,) if isinstance(says, str) else says,
            steps=steps,
            draw=lambda seed: Trial(*function(problem(seed))),
        )

    return add


def binary(seed):
    return Problem(seed, classes=2)


def fitted(model, labels="y.csv", **options):
    workflow.fit(model, labels, coverage=0.5, out="r.json", **options)


# Text files


@case("may be a header; give", give("--header"))
def header_of_numbers(p):
    votes = p.rng.permuted(np.c_[np.arange(ROWS) + 20, np.full((ROWS, 2), 7)], axis=1)
    table("m.csv", **{"": votes})
    return f"fit m.csv {FIT}", halves(1 - votes.max(-1) / votes.sum(-1), None)


@case("may be a header; give", give("--no-header"))
def first_row_that_counts_up(p):
    votes = np.c_[np.full((ROWS, 2), 7), np.arange(ROWS) + 20]
    votes[0] = 0, 1, 2
    votes[1:, 2] += 9
    table("m.csv", header=False, v=votes)
    return f"fit m.csv {FIT}", halves(1 - votes.max(-1) / votes.sum(-1), None)


@case("may be a row without values", give("--header"))
def blank_line_above(p):
    fitted("p.csv")
    table("m.csv", header=False, p=[["", "", ""], *p.probs])
    return "apply r.json m.csv --out out.csv", p.decided


@case("may be a row without values", give("--no-header"))
def blank_first_row(p):
    fitted("p.csv")
    table("m.csv", header=False, p=[["", "", ""], *p.probs])
    p.is_rejected = np.r_[True, p.is_rejected]
    return "apply r.json m.csv --out out.csv", p.decided


@case("could be one number or two", give("--decimal comma"), problem=binary)
def one_number_a_line(p):
    thousandths = p.rng.choice(np.arange(510, 999), ROWS, replace=False)
    thousandths[::2] = 1000 - thousandths[::2]
    thousandths = np.maximum(thousandths, 100 + np.arange(ROWS))
    Path("m.csv").write_text("".join(f"0,{x}\n" for x in thousandths))
    doubt = np.minimum(thousandths, 1000 - thousandths) / 1000
    return "fit m.csv --coverage 1 --labels y.csv --out r.json", _errs(
        (thousandths > 500) != p.labels, doubt
    )


def _errs(wrong, doubt):
    """The check of a rejector that accepts every row."""

    def check(saved):
        assert saved["threshold"] == "inf" or saved["threshold"] > doubt.max()
        assert_allclose(saved["fitted"]["risk"], np.mean(wrong), atol=1e-6)

    return check


@case("could be one number or two", give("--decimal point"), problem=binary)
def two_numbers_a_line(p):
    votes = p.rng.choice(np.arange(100, 999), (ROWS, 2), replace=False)
    table("m.csv", header=False, v=votes)
    doubt = votes.min(-1) / votes.sum(-1)
    return f"fit m.csv {LABELLED}", halves(doubt, votes.argmax(-1) != p.labels)


def _marked_scores(p, mark, unit):
    score = np.r_[987, 1000 + p.rng.choice(8000, ROWS - 1, replace=False)]
    cells = ["987", *(f"{x // 1000}{mark}{x % 1000:03}" for x in score[1:])]
    lines = (f"{cell};{right}\n" for cell, right in zip(cells, p.right, strict=True))
    Path("m.csv").write_text("s;correct\n" + "".join(lines))
    doubt = np.r_[987, score[1:] / unit]
    return f"fit m.csv:score=s,correct=correct {FIT}", halves(doubt, p.wrong)


@case("may be decimal or group thousands", give("--decimal comma"))
def decimal_commas(p):
    return _marked_scores(p, ",", unit=1000)


@case("may be decimal or group thousands", give("--decimal point"))
def commas_between_thousands(p):
    return _marked_scores(p, ",", unit=1)


# Picking arrays and columns


@case("pick one as FILE:KEY", give("FILE:KEY", KEY="logits"))
def several_arrays(p):
    np.savez("m.npz", logits=p.logits, hidden=p.probs[::-1])
    return f"fit <m.npz> {LABELLED}", p.as_distribution


@case("pick the labels as", give("FILE:COLUMN", COLUMN="animal"))
def several_columns_of_labels(p):
    table("m.csv", **p.named())
    table("y.csv", animal=NAMES[p.labels], guess=NAMES[p.prediction])
    return f"fit m.csv --labels <y.csv> {FIT}", p.as_distribution


@case("no label, and not a one-hot row", give("FILE:COLUMN", COLUMN="b"))
def numbers_beside_the_labels(p):
    table("y.csv", a=p.prediction, b=p.labels, c=p.right)
    return f"fit p.csv --labels <y.csv> {FIT}", p.as_distribution


@case("no label, and not a one-hot row", retype("as --reference", "--labels", "--reference"))
def votes_as_labels(p):
    table("y.csv", p=1 + 5 * np.eye(3, dtype=int)[p.labels])
    return f"fit p.csv {LABELLED}", halves(p.doubt, 1.0 * p.wrong)


@case("; pick one column as FILE:COLUMN", give("FILE:COLUMN", COLUMN="b"))
def two_columns_of_labels(p):
    table("y.csv", a=p.prediction, b=p.labels)
    return f"fit p.csv --labels <y.csv> {FIT}", p.as_distribution


@case(": pick the {} as FILE:COLUMN", give("FILE:COLUMN", COLUMN="kept"))
def several_columns_of_weights(p):
    kept = np.arange(ROWS) >= 10
    table("w.csv", kept=1 * kept, other=1 - kept)
    return f"fit p.csv --weights <w.csv> {LABELLED}", halves(p.doubt[kept], p.wrong[kept])


def _with_a_telling_feature(s, title):
    """The confidence says nothing, but the feature says where the model is wrong."""
    table("small.csv", confidence=s.rng.random(s.ROWS), prediction=s.prediction)
    table("f.csv", **{title: s.wrong + s.rng.random(s.ROWS) / 2})

    def check(_):
        rejected = workflow.apply("r.json", "small.csv", features="f.csv").rejected
        assert rejected[s.wrong].all() and not rejected.all()

    return check


@case("has no column of features", give("FILE:A", A="loss"), problem=Stages)
def feature_titled_like_a_grade(s):
    return f"fit small.csv --features <f.csv> {LABELLED}", _with_a_telling_feature(s, "loss")


@case("; pick one as FILE:COLUMN", give("FILE:COLUMN", COLUMN="b"))
def several_vectors(p):
    pairs = zip(p.probs[::-1].tolist(), p.probs.tolist(), strict=True)
    records("m.jsonl", [{"a": a, "b": b} for a, b in pairs])
    return f"fit <m.jsonl> {LABELLED}", p.as_distribution


@case("has too many rare keys", give("FILE:A,B", A="ham", B="spam"), problem=binary)
def rare_keys(p):
    probs, labels = np.tile(p.probs, (60, 1)), np.tile(p.labels, 60)
    rows = enumerate(probs.tolist())
    records("m.jsonl", [{"ham": ham, "spam": spam, f"k{i}": 1} for i, (ham, spam) in rows])
    table("y.csv", label=labels)
    return f"fit <m.jsonl> {LABELLED}", p.as_distribution


@case("holds the same model's outputs", give("FILE:COLUMN", COLUMN="renamed"))
def fitted_column_renamed(p):
    records("m.jsonl", [{"small": row} for row in p.probs.tolist()])
    fitted("m.jsonl:small")
    records("m.jsonl", [{"renamed": row} for row in p.probs.tolist()])
    return "apply r.json <m.jsonl> --out out.csv", p.decided


@case("has a column for each rater", give(r"FILE:\S+"))
def raters(p):
    table("h.csv", rater_1=p.labels, rater_2=p.prediction, rater_3=p.labels)
    return f"fit p.csv --reference <h.csv> {FIT}", halves(p.doubt, 1.0 * p.wrong)


@case("looks like a prediction log, not a value", give(r"FILE:\S+"))
def log_under_other_titles(p):
    table("m.csv", top_prob=p.confidence, is_correct=p.right)
    return f"fit <m.csv> {FIT}", p.as_log


@case("name the outputs as", give("FILE:A,B", A="ham", B="spam"), problem=binary)
def loss_beside_two_classes(p):
    table("m.csv", ham=p.probs[:, 0], spam=p.probs[:, 1], loss=p.loss)
    return f"fit <m.csv> {LABELLED}", p.as_distribution


@case("name the outputs as", give(r"FILE:PREFIX\*", PREFIX="logit_"))
def loss_beside_a_prefix(p):
    table("m.csv", logit_=p.logits, loss=p.loss)
    return f"fit <m.csv> {LABELLED}", p.as_distribution


@case("name the outputs as", give(r"FILE:\*"))
def class_called_loss(p):
    table("m.csv", win=p.logits[:, 0], draw=p.logits[:, 1], loss=p.logits[:, 2])
    return f"fit <m.csv> {LABELLED}", p.as_distribution


@case("name the outputs as", give("FILE:confidence=A,correct=B", A="sure", B="good"))
def graded_log_under_unknown_titles(p):
    table("m.csv", sure=p.confidence, good=p.right)
    return f"fit <m.csv> {FIT}", p.as_log


@case("name the outputs as", give("FILE:confidence=A,prediction=B", A="sure", B="said"))
def log_under_unknown_titles(p):
    table("m.csv", sure=p.confidence, said=p.prediction)
    return f"fit <m.csv> {LABELLED}", p.as_log


@case("may hold answers that the outputs", give(r"FILE:confidence=\S+"))
def answers_to_keep(p):
    table("m.csv", score=p.confidence, pred=NAMES[p.prediction])
    table("y.csv", label=NAMES[p.labels])
    return f"fit <m.csv> {LABELLED}", p.as_log


@case("may hold answers that the outputs", give(r"(?<=anew, )FILE:\S+"))
def answers_to_replace(p):
    table("m.csv", p=p.probs, pred=p.prediction[p.shuffled])
    return f"fit <m.csv> {LABELLED}", p.as_distribution


@case("which was fitted as a ", give(r"FILE:\S+"))
def fitted_score_renamed(p):
    table("m.csv", entropy=p.doubt)
    fitted("m.csv:score=entropy", None)
    table("m.csv", spread=p.doubt)
    return "apply r.json <m.csv> --out out.csv", p.decided


@case("does not give; name it as", give(r"FILE:\w+=COLUMN", COLUMN="confidence"))
def fitted_role_not_given(p):
    fitted("log.csv")
    return "apply r.json <log.csv:score=confidence> --out out.csv", p.decided


@case("give each extra score a name", retype("NAME=FILE:COLUMN", "e.csv", "mine=e.csv:own"))
def extra_score_without_a_name(p):
    table("e.csv", own=p.loss)
    risks = np.cumsum(p.wrong[np.argsort(p.loss)]) / np.arange(1, ROWS + 1)

    def check(result):
        assert_allclose(result["scores"]["mine"]["aurc"], risks.mean(), rtol=1e-4)

    return "compare log.csv --labels y.csv --no-learn --resamples 20 --extra e.csv", check


# Kinds


@case("has no negative value", give("--kind logits"))
def positive_logits(p):
    table("m.csv", z=p.logits + 20)
    return f"fit m.csv {LABELLED}", p.as_distribution


@case("has no negative value", give("--kind counts"))
def weighted_votes(p):
    table("m.csv", z=p.probs * p.rng.uniform(3, 9, (ROWS, 1)))
    return f"fit m.csv {LABELLED}", p.as_distribution


@case("has no negative value", give("--reference-kind counts"))
def weighted_votes_as_the_reference(p):
    table("h.csv", p=(0.1 + np.eye(3)[p.labels]) * p.rng.uniform(3, 9, (ROWS, 1)))
    return f"fit p.csv --reference h.csv {FIT}", halves(p.doubt, 1.0 * p.wrong)


@case("is one column of", give("--kind logits"), problem=binary)
def column_of_negative_logits(p):
    table("m.csv", z=np.log(p.doubt / p.confidence))
    return f"fit m.csv {LABELLED}", halves(p.doubt, p.labels == 1)


@case("is one column of", give("--kind log-probabilities"), problem=binary)
def column_of_log_probabilities(p):
    table("m.csv", z=np.log(p.probs[:, 1]))
    return f"fit m.csv {LABELLED}", p.as_distribution


@case("is one column of", give("--kind percentages"), problem=binary)
def column_of_percentages(p):
    table("m.csv", z=100 * p.probs[:, 1])
    return f"fit m.csv {LABELLED}", p.as_distribution


@case(("is one column of", "For regression or several"), give(r"FILE:\S+", A="z", B="e"))
def column_of_spreads(p):
    table("m.csv", z=5 * p.doubt + 1, e=p.loss)
    return f"fit <m.csv:z> {FIT}", halves(5 * p.doubt + 1, p.loss)


@case("the file looks like probabilities", give("--kind probabilities"))
def probabilities_that_sum_to_less(p):
    table("m.csv", p=0.8 * p.probs)
    return f"fit m.csv {LABELLED}", p.as_distribution


@case("the file looks like probabilities", give("--kind logits"))
def logits_from_0_to_1(p):
    logits = p.rng.random((ROWS, 3))
    table("m.csv", z=logits)
    doubt = 1 - np.exp(logits).max(-1) / np.exp(logits).sum(-1)
    return f"fit m.csv {LABELLED}", halves(doubt, logits.argmax(-1) != p.labels)


@case("; say which it is", give("--kind probabilities"))
def probabilities_after_logits(p):
    fitted(p.logits)
    return "apply r.json p.csv --out out.csv", p.decided


@case("; say which it is", give("--kind logits"), problem=binary)
def logits_that_look_like_probabilities(p):
    logits = p.logits[:, 1] - p.logits[:, 0]
    fitted(logits)
    small = p.rng.random(5)
    table("m.csv", z=small)
    p.is_rejected = 1 / (1 + np.exp(small)) >= p.doubt[p.is_rejected].min()
    return "apply r.json m.csv --out out.csv", p.decided


@case(
    "looks like a prediction log; give it",
    give("FILE:confidence=A,correct=B", A="s", B="passed"),
    leave_out("--labels"),
)
def confidence_with_grades(p):
    table("m.csv", s=p.confidence, passed=p.right)
    return f"fit <m.csv:s> --labels m.csv:passed {FIT}", p.as_log


@case("looks like a prediction log; give it", give(r"FILE:\S+prediction=B", A="conf", B="said"))
def confidence_without_its_answers(p):
    table("m.csv", conf=p.confidence, said=p.prediction)
    return f"fit <m.csv:conf> {LABELLED}", p.as_log


@case("looks like a prediction log; give it", give("--kind", "probabilities"), problem=binary)
def probability_called_a_confidence(p):
    table("m.csv", conf=p.probs[:, 1])
    return f"fit m.csv {LABELLED}", p.as_distribution


@case("is a prediction log, which has no kind; leave out ", leave_out("--kind"))
def kind_of_a_log(p):
    return f"fit log.csv --kind probabilities {LABELLED}", p.as_log


# Classes and labels


@case("if classes are counted from 1", give(r"--label-base \d"))
def labels_from_1(p):
    table("y.csv", label=p.labels + 1)
    return f"fit p.csv {LABELLED}", p.as_distribution


@case("if -1 is the first class", give(r"--classes=\S+"), problem=binary)
def labels_of_either_sign(p):
    table("y.csv", label=2 * p.labels - 1)
    return f"fit p.csv {LABELLED}", p.as_distribution


def _padded(p, model):
    table("y.csv", label=np.where(np.arange(ROWS) < 10, -100, p.labels))
    return f"fit {model} {LABELLED}"


@case("to leave such rows out", give(r"--ignore-label \S+"))
def padding(p):
    return _padded(p, "p.csv"), halves(p.doubt[10:], p.wrong[10:])


@case("which the model never answers", give(r"--ignore-label \S+"))
def padding_beside_a_log(p):
    return _padded(p, "log.csv"), halves(-p.confidence[10:], p.wrong[10:])


@case("which the model never answers", give(r"--other-label=\S+"))
def negative_label_out_of_scope(p):
    return _padded(p, "log.csv"), halves(-p.confidence, p.wrong | (np.arange(ROWS) < 10))


@case("if classes have numbers of their own", give("--classes", "30,10,20"))
def labels_with_their_own_numbers(p):
    table("y.csv", label=np.array([30, 10, 20])[p.labels])
    return f"fit p.csv {LABELLED}", p.as_distribution


@case("if it is in no class", give(r"--other-label=\S+"))
def label_beyond_the_classes(p):
    is_other = np.arange(ROWS) < 10
    table("y.csv", label=np.where(is_other, 9, p.labels))
    return f"fit p.csv {LABELLED}", halves(p.doubt, p.wrong | is_other)


@case("names the model's columns", give("--classes", "cat,dog,eel"))
def labels_by_name(p):
    table("y.csv", label=NAMES[p.labels])
    return f"fit p.csv {LABELLED}", p.as_distribution


@case("names the model's columns", give("--other-label", "fox"))
def label_out_of_scope(p):
    is_fox = np.arange(ROWS) < 6
    table("m.csv", **p.named())
    table("y.csv", label=np.where(is_fox, "fox", NAMES[p.labels]))
    return f"fit m.csv {LABELLED}", halves(p.doubt, p.wrong | is_fox)


def _with_a_class_that_never_occurs(p):
    probs = np.c_[p.probs, np.zeros(ROWS)]
    table("m.csv", p=probs)
    table("y.csv", label=p.labels + 1)
    return f"fit m.csv {LABELLED}"


@case("has no label 0", give("--label-base 1"), problem=binary)
def labels_from_1_without_the_last(p):
    return _with_a_class_that_never_occurs(p), p.as_distribution


@case("has no label 0", give("--label-base 0"), problem=binary)
def labels_from_0_without_the_first(p):
    return _with_a_class_that_never_occurs(p), halves(p.doubt, p.prediction != p.labels + 1)


@case("is named after the first class", give(r"--classes \S+"), problem=binary)
def column_numbered_as_an_output(p):
    table("m.csv", pred_0=p.probs[:, 1])
    return f"fit m.csv {LABELLED}", p.as_distribution


REVERSED = ("is read as the second class", "if it is right as it is")


@case(REVERSED, give(r"--classes \S+(?= if it is class)"), problem=binary)
def column_of_the_first_class(p):
    table("m.csv", p_ham=p.probs[:, 0])
    return f"fit m.csv {LABELLED}", p.as_distribution


@case(REVERSED, give(r"--classes \S+(?= if it is class)"), problem=binary)
def column_of_the_first_class_counted_from_1(p):
    table("m.csv", p_ham=p.probs[:, 0])
    table("y.csv", label=p.labels + 1)
    return f"fit m.csv --label-base 1 {LABELLED}", p.as_distribution


@case(REVERSED, give(r"--classes \S+(?= if it is right)"), problem=binary)
def column_of_a_bad_model(p):
    table("m.csv", p_spam=p.probs[:, 0])
    return f"fit m.csv {LABELLED}", halves(p.doubt, ~p.wrong)


@case(REVERSED, give(r"--reference-classes \S+(?= if it is class)"), problem=binary)
def reference_of_the_other_class(p):
    table("m.csv", p_spam=p.probs[:, 1], human=0.9 - 0.8 * p.labels)
    command = f"fit m.csv:p_spam --reference m.csv:human --classes ham,spam {FIT}"
    return command, halves(p.doubt, 1.0 * p.wrong)


@case("share no answer", give("--classes", "cat,dog,eel"))
def names_against_numbers(p):
    table("y.csv", label=NAMES[p.labels])
    return f"fit log.csv {LABELLED}", p.as_log


def _with_na(p):
    words = np.array(["EU", "NA", "SA"])
    table("m.csv", confidence=p.confidence, prediction=words[p.prediction])
    fitted({"confidence": p.confidence}, None)
    return "apply r.json m.csv --out out.csv"


@case("may be an answer, or mean", give("--na answer"))
def na_as_an_answer(p):
    return _with_na(p), p.decided


@case("may be an answer, or mean", give("--na blank"))
def na_as_a_blank(p):
    p.is_rejected |= p.prediction == 1
    return _with_na(p), p.decided


@case("may mean that the row has no label", give("--na answer"))
def na_as_a_label(p):
    is_na = np.arange(ROWS) < 6
    table("m.csv", confidence=p.confidence, prediction=NAMES[p.prediction])
    table("y.csv", label=np.where(is_na, "NA", NAMES[p.labels]))
    return f"fit m.csv {LABELLED}", halves(-p.confidence, p.wrong | is_na)


def _reference_in_reverse(p, **titled):
    table("h.csv", header=bool(titled), **(titled or {"v": _votes(p)[:, ::-1]}))
    return halves(p.doubt, 1.0 * p.wrong)


def _votes(p):
    return 0.1 + 0.7 * np.eye(3)[p.labels]


@case("does not name its classes; give", give("--classes", "cat,dog,eel"))
def reference_named_but_not_the_model(p):
    table("m.csv", header=False, p=p.probs)
    command = f"fit m.csv --reference h.csv --reference-classes eel,dog,cat {FIT}"
    return command, _reference_in_reverse(p)


@case("does not name its classes; give", give("--reference-classes", "2,1,0"))
def reference_numbered_like_the_model(p):
    return CASES["reference_named_but_not_the_model"].draw(p.seed)


@case("differ in these class names", give("--reference-classes", "eel,dog,cat"))
def reference_in_another_language(p):
    table("m.csv", **p.named())
    chat, chien, anguille = _votes(p).T
    check = _reference_in_reverse(p, anguille=anguille, chien=chien, chat=chat)
    return f"fit m.csv --reference h.csv {FIT}", check


@case("differ in these class names", give("--classes", "chat,chien,anguille"))
def model_in_another_language(p):
    return CASES["reference_in_another_language"].draw(p.seed)


@case(
    "--reference-classes needs a reference",
    retype("needs a reference", "p.csv", "p.csv --reference h.csv"),
)
def names_for_no_reference(p):
    return f"fit p.csv --reference-classes 2,1,0 {FIT}", _reference_in_reverse(p)


# Rows that list names


def _pipeline(p):
    return [[{"label": NAMES[i], "score": x[i]} for i in np.argsort(-x)] for x in p.probs]


@case("lists its classes in no fixed order", give("--classes", "cat,dog,eel"))
def ranked_names_against_numbers(p):
    records("m.jsonl", _pipeline(p))
    return f"fit m.jsonl {LABELLED}", p.as_distribution


@case(
    "lists one class a row",
    retype("save the name and the value as columns", "m.jsonl", "m.csv"),
    give(r"FILE:\S+", **{"prediction=COLUMN": "prediction=label", "COLUMN": "score"}),
)
def top_class_alone(p):
    records("m.jsonl", [row[:1] for row in _pipeline(p)])
    table("m.csv", label=NAMES[p.prediction], score=p.confidence)
    table("y.csv", label=NAMES[p.labels])
    return f"fit <m.jsonl> {LABELLED}", p.as_log


@case("to keep only some names", give("--classes", "cat,dog,eel"))
def names_unknown_to_the_fit(p):
    table("m.csv", **p.named())
    fitted("m.csv")
    records("m.jsonl", [[*row, {"label": "fox", "score": 0.0}] for row in _pipeline(p)])
    return "apply r.json m.jsonl --out out.csv", p.decided


@case("is no label; list the classes", give(r"--classes \S+"))
def likeliest_token_no_label(p):
    rows = p.tokens()
    rows[0] = p.tokens(np.c_[0.3 * p.probs, np.full(ROWS, 0.7)], [*NAMES, "Sorry"])[0]
    p.doubt[0] = 1 - (0.3 * p.confidence[0] + 0.7 / 3)
    records("m.jsonl", rows)
    table("y.csv", label=NAMES[p.labels])
    return f"fit m.jsonl {LABELLED}", halves(p.doubt, p.wrong)


@case("so they are not one answer's alternatives", give("--kind", "logits"))
def logits_titled_as_log_probabilities(p):
    records("m.jsonl", p.tokens(3 * p.probs))
    table("y.csv", label=NAMES[p.labels])
    return f"fit m.jsonl {LABELLED}", p.as_distribution


@case("pick a model as", give("FILE:COLUMN", COLUMN="large"))
def two_completions_a_row(p):
    def completion(top):
        return {"choices": [{"logprobs": {"content": [top[0] | {"top_logprobs": top}]}}]}

    pairs = zip(p.tokens()[::-1], p.tokens(), strict=True)
    records("m.jsonl", [{"small": completion(a), "large": completion(b)} for a, b in pairs])
    table("y.csv", label=NAMES[p.labels])
    return f"fit <m.jsonl> {LABELLED}", p.as_distribution


@case("most answers start with a token", give(r"FILE:\S+", **{"3": "1"}))
def answer_in_the_second_token(p):
    opening = [{"token": "Answer", "logprob": -0.1}, {"token": "It", "logprob": -3.0}]
    contents = [[x[0] | {"top_logprobs": x} for x in (opening, top)] for top in p.tokens()]
    records("m.jsonl", [{"choices": [{"logprobs": {"content": x}}]} for x in contents])
    table("y.csv", label=NAMES[p.labels])
    return f"fit <m.jsonl> {LABELLED}", p.as_distribution


@case("names the values of", give(r"FILE:\S+"))
def names_under_an_unknown_title(p):
    orders = np.argsort(-p.probs)
    pairs = zip(
        NAMES[orders].tolist(), np.take_along_axis(p.probs, orders, 1).tolist(), strict=True
    )
    records("m.jsonl", [{"beasts": beasts, "scores": scores} for beasts, scores in pairs])
    table("y.csv", label=NAMES[p.labels])
    return f"fit <m.jsonl> {LABELLED}", p.as_distribution


# Matching rows


def _labels_shuffled(p):
    table("m.csv", p=p.probs, photo=p.ids)
    table("y.csv", label=p.labels[p.shuffled], photo=p.ids[p.shuffled])
    return f"fit m.csv {LABELLED}", p.as_distribution


@case("name the same rows in different orders; give --align id", give("--align id"))
def indexes_to_match(p):
    table("m.csv", **{"": np.arange(ROWS)}, p=p.probs)
    table("y.csv", **{"": p.shuffled}, label=p.labels[p.shuffled])
    return f"fit m.csv {LABELLED}", p.as_distribution


@case("name the same rows in different orders; give --align id", give("--align position"))
def indexes_to_ignore(p):
    table("m.csv", **{"": np.arange(ROWS)}, p=p.probs)
    table("y.csv", **{"": p.shuffled}, label=p.labels)
    return f"fit m.csv {LABELLED}", p.as_distribution


def _with_tickets(p, labels):
    table("m.csv", p=p.probs, ticket=100 + np.arange(ROWS))
    table("y.csv", label=labels, ticket=100 + p.shuffled)
    return f"fit m.csv:p* --labels y.csv:label {FIT}", p.as_distribution


@case("give that column one title", give("--id-column", "ticket"))
def ids_under_another_title(p):
    return _with_tickets(p, p.labels[p.shuffled])


@case("give that column one title", give("--align position"))
def serial_numbers_to_ignore(p):
    return _with_tickets(p, p.labels)


@case("fix the ids, or give", give("--id-column", "photo"))
def ids_that_differ_beside_ones_that_match(p):
    table("m.csv", id=np.arange(ROWS), photo=p.ids, p=p.probs)
    table("y.csv", id=np.arange(ROWS) + 7, photo=p.ids[p.shuffled], label=p.labels[p.shuffled])
    return f"fit m.csv {LABELLED}", p.as_distribution


@case("fix the ids, or give", give("--align position"))
def ids_that_differ(p):
    table("m.csv", id=np.arange(ROWS), p=p.probs)
    table("y.csv", id=np.arange(ROWS) + 7, label=p.labels)
    return f"fit m.csv {LABELLED}", p.as_distribution


@case("to leave out such rows", give("--align shared"))
def labels_for_other_rows_too(p):
    some = p.shuffled[:30]
    table("m.csv", id=p.ids[some], p=p.probs[some])
    table("y.csv", id=p.ids, label=p.labels)
    return f"fit m.csv {LABELLED}", halves(p.doubt[some], p.wrong[some])


@case("to match its rows by their index", give("--align id"))
def some_labels_under_an_index(p):
    fitted("p.csv")
    some = np.sort(p.shuffled[:30])
    table("m.csv", **{"": np.arange(ROWS)}, p=p.probs)
    table("y.csv", **{"": some}, label=p.labels[some])

    def check(result):
        assert_allclose(result["risk"], p.wrong[some][~p.is_rejected[some]].mean())

    return "evaluate r.json m.csv --labels y.csv", check


@case(
    "seems to grade the answers",
    give(r"FILE:\S+", A="confidence", B="correct"),
    retype("in the model's log", " --labels m.csv:correct", ""),
    problem=binary,
)
def grades_as_labels(p):
    table("m.csv", confidence=p.confidence, prediction=p.prediction, correct=~p.wrong)
    return (
        f"fit <m.csv:confidence=confidence,prediction=prediction> --labels m.csv:correct {FIT}",
        p.as_log,
    )


@case("cannot be both padding and out of scope", leave_out("--ignore-label"))
def a_label_in_two_roles(p):
    table("y.csv", label=np.where(p.wrong, 7, p.labels))
    return f"fit p.csv --other-label 7 --ignore-label 7 {LABELLED}", p.as_distribution


@case("--align shared needs ids", retype("ids for the model", "p.csv", "m.csv"))
def shared_rows_without_ids(p):
    command, check = CASES["labels_for_other_rows_too"].draw(p.seed)
    return command.replace("m.csv", "p.csv --align shared"), check


@case("has none to match them to", give("--align position"))
def ids_beside_a_model_without(p):
    table("y.csv", id=p.ids, label=p.labels)
    table("w.csv", id=p.ids[p.shuffled], weight=np.ones(ROWS))
    return f"fit p.csv --weights w.csv {LABELLED}", p.as_distribution


@case("could name its rows", give(r"--id-column \S+"))
def two_columns_of_ids(p):
    table("m.csv", user_id=np.arange(ROWS) // 2, request_id=p.ids, p=p.probs)
    table("y.csv", request_id=p.ids[p.shuffled], label=p.labels[p.shuffled])
    return f"fit m.csv {LABELLED}", p.as_distribution


@case("fix --id-column, or leave it out", leave_out("--id-column"))
def id_column_that_no_file_has(p):
    return f"fit p.csv --id-column photo {LABELLED}", p.as_distribution


@case("fix --id-column, or leave it out", give("--id-column", "photo"))
def id_column_misspelt(p):
    command, check = _labels_shuffled(p)
    return f"{command} --id-column foto", check


# Scores, losses and targets


def _accepts_all_with(risk):
    def check(saved):
        assert saved["fitted"]["coverage"] == 1
        assert_allclose(saved["fitted"]["risk"], risk, atol=1e-5)

    return check


CHEAP_ERRORS = "--cost 100 --out r.json"


@case("to know when the model is wrong", give("--labels", "y.csv"))
def cost_without_labels(p):
    return f"fit p.csv {CHEAP_ERRORS}", _accepts_all_with(p.wrong.mean())


@case("to know when the model is wrong", give("--reference", "y.csv"))
def cost_without_a_reference(p):
    return f"fit p.csv {CHEAP_ERRORS}", _accepts_all_with(p.wrong.mean())


@case("to know when the model is wrong", give(r"FILE:\S+", A="s", B="good"))
def cost_without_grades(p):
    table("m.csv", s=p.confidence, good=p.right)
    return f"fit <m.csv:confidence=s> {CHEAP_ERRORS}", _accepts_all_with(p.wrong.mean())


@case("a prediction log with a confidence", give(r"FILE:\S+", COLUMN="p0"))
def confidence_of_no_log(p):
    return f"fit <p.csv> --score confidence {FIT}", halves(-p.probs[:, 0], None)


@case("a prediction log with a score", give(r"FILE:\S+", COLUMN="p0"))
def score_of_no_log(p):
    return f"fit <p.csv> --score score {FIT}", halves(p.probs[:, 0], None)


@case("a reference with a value for every class; give", give("--reference", "h.csv"))
def divergence_without_a_reference(p):
    table("h.csv", p=_votes(p))
    divergence = (_votes(p) * np.log(_votes(p) / p.probs)).sum(-1)
    return f"fit p.csv --score kl {LABELLED}", halves(divergence, p.wrong)


def _costs(p):
    costs = p.rng.uniform(1, 5, (3, 3)) * (1 - np.eye(3))
    table("c.csv", header=False, c=costs)
    return costs


def _least_costs(p):
    costs = _costs(p)
    expected = p.probs @ costs
    return halves(expected.min(-1), costs[p.labels, expected.argmin(-1)])


@case("a matrix of costs; give", give("--costs", "c.csv"))
def expected_cost_without_costs(p):
    return f"fit p.csv --score expected_cost {LABELLED}", _least_costs(p)


@case("sets the loss; leave out", leave_out("--loss"))
def costs_and_a_loss(p):
    return f"fit p.csv --costs c.csv --loss brier {LABELLED}", _least_costs(p)


@case(
    "and no grades of its own",
    retype("a log's prediction", "correct=good", "prediction=said"),
    give("--labels", "y.csv"),
)
def costs_of_a_graded_log(p):
    table("m.csv", s=p.confidence, good=p.right, said=p.prediction)
    check = halves(-p.confidence, _costs(p)[p.labels, p.prediction])
    return f"fit m.csv:confidence=s,correct=good --costs c.csv --classes 0,1,2 {FIT}", check


@case("give the log its own as", give(r"FILE:\S+", A="s", B="brier"), leave_out("--loss"))
def loss_that_a_log_lacks(p):
    table("m.csv", s=p.confidence, good=p.right, brier=p.loss)
    command = f"fit <m.csv:confidence=s,correct=good> --loss brier {FIT}"
    return command, halves(-p.confidence, p.loss)


@case("fix such rows, or give", give("--loss brier"))
def infinite_log_loss(p):
    p.probs[0] = np.eye(3)[(p.labels[0] + 1) % 3]
    table("p.csv", p=p.probs)
    brier = np.square(p.probs - np.eye(3)[p.labels]).sum(-1)
    return f"fit p.csv --loss log_loss {LABELLED}", halves(1 - p.probs.max(-1), brier)


@case("give both a prediction, or give", give("--labels", "y.csv"))
def reference_that_is_only_graded(p):
    table("h.csv", correct=np.ones(ROWS, int))
    return f"fit p.csv --reference h.csv {FIT}", p.as_distribution


@case("a reference or features; give", give("--features", "f.csv"), problem=Stages)
def learning_from_nothing(s):
    return f"fit small.csv --score learned {LABELLED}", _with_a_telling_feature(s, "hardness")


def _learning_from_a_reference(s, command):
    def check(_):
        rejected = workflow.apply("r.json", "small.csv").rejected
        assert rejected[s.wrong].all() and not rejected.all()

    return f"{command} --coverage 0.5 --out r.json", check


@case("a reference or features; give", give("--reference", "large.csv"), problem=Stages)
def learning_without_a_reference(s):
    return _learning_from_a_reference(s, "fit small.csv --score learned --labels y.csv")


@case("and the prediction of each model", give("--reference", "large.csv"), problem=Stages)
def learning_to_agree_without_a_reference(s):
    return _learning_from_a_reference(s, "fit small.csv --score learned_reference")


def _aurc_of_confidence(p):
    risks = np.cumsum(p.wrong[np.argsort(p.doubt)]) / np.arange(1, ROWS + 1)

    def check(result):
        assert_allclose(result["scores"]["confidence"]["aurc"], risks.mean(), rtol=1e-4)

    return check


@case("only a learned score uses features", leave_out("--features"))
def features_without_learning(p):
    table("f.csv", a=p.loss)
    command = "compare log.csv --labels y.csv --features f.csv --no-learn --resamples 20"
    return command, _aurc_of_confidence(p)


def _misses_at_most(p, rate):
    def check(saved):
        accepted = p.doubt < float(saved["threshold"])
        assert list(saved["fitted"]["target"]["miss_rate"].values()) == [rate]
        assert accepted.any() and (accepted & p.wrong)[p.labels == 1].mean() <= rate

    return check


@case("give a miss rate once for a class", retype("CLASS=R", " 0.8", " 1=0.8"))
def miss_rate_without_a_class(p):
    return "fit p.csv --labels y.csv --miss-rate 0.8 --out r.json", _misses_at_most(p, 0.8)


@case("is not a class; the classes are", retype("0, 1, 2", "dog=", "1="))
def miss_rate_of_an_unknown_class(p):
    return "fit p.csv --labels y.csv --miss-rate dog=0.8 --out r.json", _misses_at_most(p, 0.8)


@case("a miss rate needs each row's true class", give("--labels", "y.csv"))
def miss_rate_without_labels(p):
    table("m.csv", confidence=p.confidence, prediction=p.prediction, correct=p.right)
    p.doubt = -p.confidence
    return "fit m.csv --miss-rate 1=0.8 --out r.json", _misses_at_most(p, 0.8)


@case("does not go with", leave_out("--per-class"))
def miss_rate_for_each_prediction(p):
    command = "fit p.csv --labels y.csv --miss-rate 1=0.8 --per-class --out r.json"
    return command, _misses_at_most(p, 0.8)


@case("`per` goes with `risk`", leave_out("--per"))
def average_of_no_certificate(p):
    return f"fit p.csv --per row {LABELLED}", p.as_distribution


@case("`max_weight` goes with `weights`", leave_out("--max-weight"))
def bound_of_no_weights(p):
    command = "fit p.csv --labels y.csv --risk 0.9 --max-weight 2 --out r.json"
    return command, _accepts_all_with(p.wrong.mean())


@case("the most that any row could weigh", give("--max-weight", "2"))
def weights_without_a_bound(p):
    weights = p.rng.uniform(1.5, 2, ROWS)
    table("w.csv", weight=weights)
    command = "fit p.csv --labels y.csv --weights w.csv --risk 0.9 --out r.json"
    return command, _accepts_all_with(np.average(p.wrong, weights=weights))


@case("`max_loss` bounds a column of losses", give(r"FILE:\S+", A="s", B="e"))
def bound_of_no_losses(p):
    table("m.csv", s=p.doubt, e=p.loss, good=p.right)
    command = "fit <m.csv:score=s,correct=good> --risk 2.9 --max-loss 3 --out r.json"
    return command, _accepts_all_with(p.loss.mean())


@case("a bounded loss needs its", give("--max-loss", "3"))
def losses_without_a_bound(p):
    loss = np.where(np.arange(ROWS) == 0, 1.5, p.loss / 100)
    table("m.csv", s=p.doubt, e=loss)
    return "fit m.csv:score=s,loss=e --risk 0.95 --out r.json", _accepts_all_with(loss.mean())


def _accepts_all_by_class(p):
    def check(saved):
        assert len(saved["thresholds"]) == 3
        _accepts_all_with(p.wrong.mean())(saved)

    return check


@case("needs a log's prediction; add that role", retype("add that role", "=s,", "=s,prediction=a,"))
def classes_of_a_log_without_answers(p):
    table("m.csv", s=p.confidence, a=p.prediction, good=p.right)
    command = f"fit m.csv:confidence=s,correct=good --per-class {CHEAP_ERRORS}"
    return command, _accepts_all_by_class(p)


@case("different answers", leave_out("--per-class"))
def more_answers_than_groups(p):
    confidence = p.rng.permutation(10_002) / 10_002
    table("m.csv", confidence=confidence, prediction=np.arange(confidence.size))
    return f"fit m.csv --per-class {FIT}", halves(-confidence, None)


@case("has no prediction to set against labels", leave_out("--labels"))
def labels_beside_grades(p):
    table("m.csv", confidence=p.confidence, correct=p.right)
    return f"fit m.csv {LABELLED}", p.as_log


def _grades_that_disagree(p, labels, right):
    table("m.csv", s=p.confidence, a=p.prediction, good=right)
    table("y.csv", label=labels)
    return f"fit m.csv:confidence=s,prediction=a,correct=good {LABELLED}", p.as_log


@case("its column correct disagrees", leave_out("--labels"))
def grades_to_believe(p):
    return _grades_that_disagree(p, p.prediction, p.right)


@case("its column correct disagrees", retype("or the role correct", ",correct=good", ""))
def labels_to_believe(p):
    return _grades_that_disagree(p, p.labels, np.ones(ROWS, int))


# Clusters


def _heavy_users(p):
    """A few users have many rows, which are wrong where the model is unsure."""
    user = np.r_[np.repeat(np.arange(300), 2), np.repeat(np.arange(300, 330), 10)]
    wrong = (user >= 300) & (p.rng.random(user.size) < 0.9)
    confidence = np.where(wrong, 0.4, 0.9) + p.rng.uniform(0, 0.05, user.size)
    table("m.csv", user_id=user, confidence=confidence, correct=1 - wrong)
    return "fit m.csv --risk 0.2 --out r.json", user, wrong, -confidence


@case("to bound the first average", give("--per row"))
def average_over_rows(p):
    command, _, wrong, doubt = _heavy_users(p)

    def check(saved):
        is_accepted = doubt < float(saved["threshold"])
        assert is_accepted[~wrong].all() and wrong[is_accepted].mean() <= 0.2

    return command, check


@case("to bound the first average", give("--per cluster"))
def average_over_clusters(p):
    command, user, wrong, doubt = _heavy_users(p)

    def check(saved):
        is_accepted = doubt < float(saved["threshold"])
        share = 1 / np.bincount(user)[user]
        assert is_accepted.all() and np.average(wrong, weights=share) <= 0.2

    return command, check


def _copies(s):
    # With only a hundred clusters left to test, 2% of the samples would certify nothing.
    original = np.arange(1200) // 2
    s.wrong = (s.rng.random(600) < 0.3)[original]
    table("m.csv", confidence=s.rng.random(600)[original], correct=1 - s.wrong)
    features = s.rng.random((600, 2))[original] / 2 + s.wrong[:, None]
    table("f.csv", f=features)
    table("k.csv", cluster=original)

    def check(_):
        is_accepted = ~workflow.apply("r.json", "m.csv", features="f.csv").rejected
        assert is_accepted.mean() > 0.5 and s.wrong[is_accepted].mean() <= 0.2

    return "fit m.csv --features f.csv --risk 0.2 --out r.json", check


@case("for each set of copies", give("--clusters", "k.csv"), problem=Stages)
def copies_of_rows(s):
    return _copies(s)


@case("for each set of copies", give("--no-clusters"), problem=Stages)
def independent_rows_that_are_equal(s):
    return _copies(s)


# Saved files and outputs


@case("'s {} needs --", give(r"--\w+", "g.csv"))
def groups_not_given_again(p):
    table("g.csv", group=["north"] * ROWS)
    fitted("p.csv", groups="g.csv")
    return "apply r.json p.csv --out out.csv", p.decided


def _fitted_with_clusters(p):
    table("c.csv", cluster=np.arange(ROWS) // 2)
    fitted("p.csv", clusters="c.csv")
    return "evaluate r.json p.csv --labels y.csv", p.evaluated


@case("if these rows are independent", give("--clusters", "c.csv"))
def clusters_not_given_again(p):
    return _fitted_with_clusters(p)


@case("if these rows are independent", give("--no-clusters"))
def independent_rows_after_clusters(p):
    return _fitted_with_clusters(p)


@case("a rejector takes one model's outputs", retype("no --stage", "--stage small ", ""))
def stage_for_a_rejector(p):
    fitted("p.csv")
    return "evaluate r.json --stage small p.csv --labels y.csv", p.evaluated


@case("is also an input", give("--out", "out.csv"))
def output_over_an_input(p):
    fitted("p.csv")
    return "apply r.json p.csv --out p.csv", p.decided


@case("is not a folder", give("--json"), retype("--json", "--out -", ""))
def report_to_standard_output(p):
    fitted("p.csv")
    return "evaluate r.json p.csv --labels y.csv --out -", p.evaluated


def _monitored(p, options):
    """The certificate is so loose that every row is accepted."""
    workflow.fit("p.csv", "y.csv", risk=0.9, out="r.json")

    def check(result):
        assert (result["batches"], result["contradicted"]) == (1, False)
        assert_allclose(result["risk"], p.wrong.mean(), atol=1e-6)

    return f"evaluate r.json p.csv --labels y.csv --new-rows {options}", check


@case("--state needs a file's name", give("--state", "s.json"))
def state_to_standard_output(p):
    return _monitored(p, "--state -")


@case("would be overwritten by the report", give("--state", "s.json"))
def state_under_the_report(p):
    return _monitored(p, "--out . --state evaluation.json")


@case("needs a certificate to monitor", leave_out("--state"))
def state_without_a_certificate(p):
    fitted("p.csv")
    return "evaluate r.json p.csv --labels y.csv --state s.json", p.evaluated


@case(" a new one", give("--state", "new.json"))
def state_of_another_rejector(p):
    workflow.evaluate(
        workflow.fit("p.csv", "y.csv", risk=0.8), "p.csv", "y.csv", state="s.json", new_rows=True
    )
    return _monitored(p, "--state s.json")


@case("monitors another rejector or cascade; give --state a new file", give("--state", "new.json"))
def earlier_state_of_another_rejector(p):
    shutil.copy(Path(__file__).parents[1] / "fixtures" / "log_risk_v3.state", "s.json")
    return _monitored(p, "--state s.json")


@case("is a monitor, not a", retype("--state", "s.json p.csv", "r.json p.csv --state s.json"))
def state_in_place_of_the_rejector(p):
    _, check = _monitored(p, "")
    workflow.evaluate("r.json", "p.csv", "y.csv", state="s.json", new_rows=True)
    return "evaluate s.json p.csv --new-rows --labels y.csv", check


@case("these rows have no ids, so they could be counted twice", give("--new-rows"))
def state_without_ids(p):
    command, check = _monitored(p, "--state s.json")
    return command.replace(" --new-rows", ""), check


@case("a row has a blank id", give("--new-rows"))
def state_with_a_blank_id(p):
    command, check = _monitored(p, "--state s.json")
    table("m.csv", id=["", *p.ids[1:]], p=p.probs)
    return command.replace(" --new-rows", "").replace("p.csv", "m.csv"), check


@case("ids were counted before with other scores", give("--replace", "1"))
def state_with_a_batch_of_wrong_scores(p):
    command, check = _monitored(p, "--state s.json")
    table("m.csv", id=p.ids, p=p.probs[p.shuffled])
    workflow.evaluate("r.json", "m.csv", p.labels[p.shuffled], state="s.json")
    table("m.csv", id=p.ids, p=p.probs)
    return command.replace(" --new-rows", "").replace("p.csv", "m.csv"), check


def _replacing_batch_one(p):
    """The rows of batch 2, after a batch 1 of other ids."""
    command, _ = _monitored(p, "--state s.json --replace 1")
    for ids in ([f"old{i}" for i in range(ROWS)], p.ids):
        table("m.csv", id=ids, p=p.probs)
        workflow.evaluate("r.json", "m.csv", p.labels, state="s.json")

    def check(result):
        assert (result["batches"], result["labelled"]) == (2, ROWS)

    return command.replace(" --new-rows", "").replace("p.csv", "m.csv"), check


@case("these rows hold only", retype("correct --replace", "--replace 1", "--replace 2"))
def another_batchs_number(p):
    return _replacing_batch_one(p)


@case("these rows hold only", give("--new-rows"))
def a_batch_that_had_the_wrong_ids(p):
    return _replacing_batch_one(p)


@case("for a history to count", give("--state", "s.json"))
def new_rows_without_a_state(p):
    return _monitored(p, "")


# Labels on only some rows


def _audited(p, chances=None):
    """Of 3,000 rows, the sure half has few labels. It gives the check of the weighted risk."""
    doubt = p.rng.random(3000) / 2
    wrong, chance = p.rng.random(3000) < doubt, np.where(doubt < 0.25, 0.2, 1)
    labelled = p.rng.random(3000) < chance
    table("m.csv", confidence=1 - doubt, correct=np.where(labelled, 1 - wrong, np.nan))
    table("c.csv", label_chance=chance)
    table("wrong.csv", label_chance=np.full(3000, chances or 1))

    def check(saved):
        assert_allclose(saved["fitted"]["risk"], np.average(wrong, weights=labelled / chance))

    return check


@case("the labels did not fall at random among", give("--label-chance", "c.csv"))
def labels_mostly_on_doubtful_rows(p):
    return "fit m.csv --cost 5 --out r.json", _audited(p)


@case("did not fall by their chances", retype("--label-chance", "wrong.csv", "c.csv"))
def chances_that_are_too_even(p):
    return "fit m.csv --cost 5 --label-chance wrong.csv --out r.json", _audited(p, 0.6)


@case("far more rows have labels", retype("--label-chance", "wrong.csv", "c.csv"))
def chances_that_are_too_small(p):
    return "fit m.csv --cost 5 --label-chance wrong.csv --out r.json", _audited(p, 0.1)


@case("a miss rate by cluster needs each cluster", give("--per row"))
def clusters_with_some_labels(p):
    rows = np.arange(4000)
    labels = np.where(p.rng.random(4000) < 0.7, rows % 2, np.nan)
    table("m.csv", id=rows // 2, confidence=p.rng.random(4000), prediction=rows % 2, label=labels)

    def check(saved):
        assert (saved["threshold"], saved["fitted"]["per"]) == ("inf", "row")

    return "fit m.csv --labels m.csv --miss-rate 1=0.1 --out r.json", check


# Cascades

CASCADE = "--budget 8 --out c.json"


def _keeps_only_right_answers(s, but_for=0.0):
    def check(_):
        is_kept = workflow.route("c.json", {"small": "small.csv"}).answered_by == "small"
        assert is_kept.sum() > s.ROWS / 4 and (is_kept & s.wrong).mean() <= but_for

    return check


def _cascade(**options):
    stages = {"small": (1, "small.csv"), "large": (10, "large.csv")}
    workflow.cascade(stages, "y.csv", budget=8, out="c.json", **options)


@case("--ignore-label needs --labels", give("--labels", "y.csv"), problem=Stages)
def padding_without_labels(s):
    return f"cascade {TWO_STAGES} --ignore-label -100 {CASCADE}", _keeps_only_right_answers(s)


@case("no stage can be named", retype("rename it", " abstain 10", " large 10"), problem=Stages)
def stage_called_abstain(s):
    stages = TWO_STAGES.replace("large 10", "abstain 10")
    return f"cascade {stages} --labels y.csv --abstain 20 {CASCADE}", _keeps_only_right_answers(s)


def _one_stage(s):
    command = f"cascade --stage small 1 small.csv --labels y.csv {CASCADE}"
    return command, _keeps_only_right_answers(s)


@case("a cascade needs two stages", give("--stage", "large 10 large.csv"), problem=Stages)
def one_stage_of_two(s):
    return _one_stage(s)


@case("a cascade needs two stages", give("--abstain", "10"), problem=Stages)
def one_stage_that_may_abstain(s):
    return _one_stage(s)


@case("every stage is a prediction log", leave_out("--kind"), problem=Stages)
def kind_of_stages_that_are_logs(s):
    command = f"cascade {TWO_STAGES} --labels y.csv --kind logits {CASCADE}"
    return command, _keeps_only_right_answers(s)


@case("not with a budget", leave_out("--per"), problem=Stages)
def average_of_a_budget(s):
    return f"cascade {TWO_STAGES} --labels y.csv --per row {CASCADE}", _keeps_only_right_answers(s)


def _with_losses(s, small, target):
    table("small.csv", s=-s.confidence, e=3.0 * s.wrong, good=1 - s.wrong)
    table("large.csv", e=np.zeros(s.ROWS), good=np.ones(s.ROWS, int))
    stages = f"--stage small 1 <small.csv:{small}> --stage large 10 large.csv:correct=good"
    return f"cascade {stages} {target} --out c.json", _keeps_only_right_answers(s, 0.3 / 3)


@case(
    "--max-loss bounds a column",
    give(r"FILE:\S+", A="s", B="e"),
    retype("loss=B", "correct=good", "loss=e"),
    problem=Stages,
)
def bound_of_no_stages_losses(s):
    return _with_losses(s, "score=s,correct=good", "--within 0.3 --max-loss 3")


def _unbounded(s):
    command, check = _with_losses(s, "score=s,loss=e", "--within 0.3")
    return command.replace("correct=good", "loss=e"), check


@case("a guarantee needs losses", give("--max-loss", "3"), problem=Stages)
def stages_losses_without_a_bound(s):
    return _unbounded(s)


@case(
    "a guarantee needs losses",
    retype("--budget", "--within 0.3", "--budget 8"),
    problem=Stages,
)
def stages_losses_that_have_no_bound(s):
    return _unbounded(s)


def _out_of_reach(s):
    table("large.csv", prediction=s.prediction)
    return f"cascade {TWO_STAGES} --labels y.csv --risk 0.05 --out c.json"


@case("rows kept for testing", give("--risk", "0.6"), problem=Stages)
def risk_too_low(s):
    def check(_):
        routes = workflow.route("c.json", {"small": "small.csv"})
        assert routes.prediction.tolist() == s.prediction.tolist()

    return _out_of_reach(s), check


@case("rows kept for testing", give("--abstain", "5"), problem=Stages)
def risk_too_low_without_abstaining(s):
    def check(_):
        routes = workflow.route("c.json", {"small": "small.csv", "large": "large.csv"})
        is_answered = routes.answered_by != "abstain"
        assert is_answered[~s.wrong].all() and (is_answered & s.wrong).mean() <= 0.05

    return _out_of_reach(s), check


BOTH = "--stage small small.csv --stage large <large.csv>"


@case(
    "give at least one model's outputs", give(r"--stage \S+ FILE", FILE="small.csv"), problem=Stages
)
def routing_nothing(s):
    def check(_):
        assert (written("next")[s.wrong] == "large").all()
        assert (written("answered_by") == "small").sum() > s.ROWS / 4

    _cascade()
    return "route c.json --out out.csv", check


@case("this cascade learned from features", give("--features", "f.csv"), problem=Stages)
def features_not_given_again(s):
    table("small.csv", confidence=s.rng.random(s.ROWS), prediction=s.prediction)
    table("f.csv", hardness=1.0 * s.wrong)
    _cascade(features="f.csv")
    return f"route c.json {BOTH} --out out.csv", s.routed


@case("route gives every row a line", leave_out("--align"), problem=Stages)
def routing_shared_rows(s):
    _cascade()
    return f"route c.json {BOTH} --align shared --out out.csv", s.routed


def _some_rows(s, title):
    _cascade()
    asked = np.flatnonzero(workflow.route("c.json", {"small": "small.csv"}).next == "large")
    table("large.csv", **{title: asked}, prediction=s.labels[asked])
    return f"route c.json {BOTH} --out out.csv", s.routed


@case("and no ids to say which", give("--id-column", "ticket"), problem=Stages)
def some_rows_under_another_title(s):
    return _some_rows(s, "ticket")


@case("and no ids to say which", give("--align id"), problem=Stages)
def some_rows_by_their_index(s):
    return _some_rows(s, "")


@case("pick the answers as", give("FILE:COLUMN", COLUMN="final"), problem=Stages)
def several_columns_of_answers(s):
    _cascade()
    table("large.csv", draft=s.prediction, final=s.labels)
    return f"route c.json {BOTH} --out out.csv", s.routed


@case("must give its answers", give(r"FILE:\S+", COLUMN="final"), problem=Stages)
def score_in_place_of_answers(s):
    _cascade()
    table("large.csv", sure=s.confidence, final=s.labels)
    return f"route c.json {BOTH.replace('e.csv', 'e.csv:sure')} --out out.csv", s.routed


@case(
    "a cascade takes its models' outputs",
    retype("--stage NAME SOURCE", "c.json small.csv", f"c.json {BOTH}"),
    problem=Stages,
)
def model_for_a_cascade(s):
    _cascade()
    return "evaluate c.json small.csv --labels y.csv", s.errs_on_none


@case("this cascade has no list of classes", leave_out("--label-base"), problem=Stages)
def labels_renumbered(s):
    _cascade()
    return f"evaluate c.json {BOTH} --labels y.csv --label-base 1", s.errs_on_none


@case("the cascade was fitted with clusters", give("--clusters", "k.csv"), problem=Stages)
def cascades_clusters_not_given_again(s):
    table("k.csv", cluster=s.ids // 2)
    _cascade(clusters="k.csv")
    return f"evaluate c.json {BOTH} --labels y.csv", s.errs_on_none


@case("the cascade was fitted with clusters", give("--no-clusters"), problem=Stages)
def independent_rows_after_a_cascades_clusters(s):
    return CASES["cascades_clusters_not_given_again"].draw(s.seed)


def _as_pattern(words):
    """A message spells each option between backticks as its flag, and fills each {}."""
    flags = re.sub(r"`(\w+)`", lambda found: "--" + found[1].replace("_", "-"), words)
    return ".+".join(map(re.escape, flags.split("{}")))


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CASES)
def test_following_the_advice_gives_the_right_answer(run, name, seed):
    says, steps, draw = CASES[name]
    command, check = draw(seed)
    code, _, message = run(*arguments(command))
    assert code != 0
    for words in says:
        assert re.search(_as_pattern(words), message), message

    for step in steps:
        command = step(command, message)
    code, printed, complaint = run(*arguments(command), "--json")
    assert code == 0, f"{message}{command}\n{complaint}"
    check(json.loads(printed))


# Only Python can draw these.
IN_PYTHON = (
    "give a prediction log, dict(score=A, loss=B)",
    ", not both",
    "some rows are marked as labelled",
)


@pytest.mark.parametrize("labels", [np.ones((ROWS, 3)), np.linspace(0, 1, ROWS)])
def test_labels_that_are_no_classes_lead_to_a_log_of_losses(run, labels):
    p = Problem(0)
    with pytest.raises(ValueError, match=re.escape(IN_PYTHON[0])):
        policies.fit(p.logits, labels, key=KEY, cost=1.0)
    policy = policies.fit({"score": p.doubt, "loss": p.loss}, key=KEY, coverage=0.5)
    assert policy.decide({"score": p.doubt}).rejected.tolist() == p.is_rejected.tolist()


def test_rows_that_are_marked_as_labelled_need_their_labels(run):
    p = Problem(0)
    marks = {"key": KEY, "coverage": 1, "labelled": np.arange(ROWS) % 2}
    with pytest.raises(ValueError, match=f"{IN_PYTHON[2]}; give labels"):
        policies.fit(p.logits, **marks)
    _, figures = policies.fit_and_report(p.logits, p.labels, **marks)
    assert figures["risk"] == pytest.approx(p.wrong[1::2].mean())


def test_groups_or_classes_may_each_be_given_alone(run):
    p = Problem(0)
    both = {"groups": p.prediction, "per_class": True}
    with pytest.raises(ValueError, match=f"give --groups or --per-class{IN_PYTHON[1]}"):
        workflow.fit(p.logits, p.labels, cost=100, **both)
    for name, value in both.items():
        rejector = workflow.fit(p.logits, p.labels, cost=100, **{name: value})
        _accepts_all_by_class(p)(rejector.to_dict())


# Words of the texts that name an option, but refuse nothing.
NO_REFUSALS = (
    "was not read: the",
    "taken as a header (--no-header",
    "--classes names others",
    "the miss rate was not tested",
    "`reference` and no labels",
    "to test it, leave out `labels`",
    "of 0 for padding, and 1 for the rest",
    "the certificate was not tested",
    "were not counted again; if their",
    "have other labels than when they were counted",
)
OFFER = re.compile(r"--[a-z{]|FILE[: ]|`\w[\w=,]*`|\{flag\}|dict\(\w+=")


def _texts(node):
    """Every string in this code but its docstrings, with {} for what an f-string fills in."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return
    if isinstance(node, ast.JoinedStr):
        yield "".join(map(_part, node.values))
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    else:
        for child in ast.iter_child_nodes(node):
            yield from _texts(child)


def _part(node):
    if isinstance(node, ast.Constant):
        return node.value
    return "{flag}" if re.search(r"flag|option\(", ast.unparse(node.value)) else "{}"


def test_every_refusal_that_offers_an_option_has_a_case():
    package = Path(jaxreject.__file__).parent
    offers = []
    for folder in ("workflow", "policies", "cascades", "monitoring", "_core"):
        for path in sorted((package / folder).rglob("*.py")):
            if "_reports" not in path.parts:
                texts = _texts(ast.parse(path.read_text("utf-8")))
                offers += [text for text in texts if " " in text and OFFER.search(text)]
    assert len(offers) > 80

    refusals = {text for text in offers if not any(words in text for words in NO_REFUSALS)}
    covered = set()
    for words in {*IN_PYTHON, *(words for x in CASES.values() for words in x.says)}:
        # Words that several messages share stand for just one of them.
        covered.add(min((text for text in refusals if words in text), key=len, default=None))
    missing = sorted(refusals - covered)
    assert not missing, f"these need a case, or if they refuse nothing, NO_REFUSALS: {missing}"
