"""Refusals of rows that were read without a fault, but that other inputs show to be misread."""

from collections.abc import Iterable

import numpy as np

from jaxreject._core.outputs import answers_of
from jaxreject._core.spelling import spellings
from jaxreject.workflow._inputs import names
from jaxreject.workflow._inputs.dataset import Dataset
from jaxreject.workflow._inputs.logs import GRADE_OF_WORD
from jaxreject.workflow._inputs.source import ENOUGH_ROWS, Source
from jaxreject.workflow._inputs.spec import purpose

_BEYOND_CHANCE = 3  # standard errors


def check_label_base(data: Dataset) -> None:
    """Labels that count from 1 pass the check of their range if the last class never occurs."""
    if not data.unsure_base:
        return
    for name, labels in _labels_by_model(data).items():
        if not labels.size or labels.min() < 1:
            continue
        prediction = _labelled_prediction(data, name)
        if (prediction == labels - 1).sum() > (prediction == labels).sum():
            raise ValueError(
                f"{data.sources['labels'].name} has no label 0, and the model fits it better as "
                "counted from 1; give --label-base 1, or --label-base 0 if it is right as it is"
            )


def check_not_grades(data: Dataset, fitted_title: str | None = None) -> None:
    """A column such as `correct` may say whether each answer was right, and not what is."""
    source = data.sources.get("labels")
    if data.labels is None or source is None or not names.is_correctness(source.title):
        return
    if source.title == fitted_title:
        return
    words, inverse = spellings(source.whole().ravel())
    if source.rows * source.width != data.anchor.rows or set(words) - GRADE_OF_WORD.keys():
        return
    grades = np.array([GRADE_OF_WORD[word] for word in words])[inverse][data.kept]
    for name, labels in _labels_by_model(data).items():
        right_as_classes = (_labelled_prediction(data, name) == labels).sum()
        right_as_grades = grades[data.known[name] & (data.labels != -1)].sum()
        if right_as_grades > right_as_classes:
            raise ValueError(
                f"{source.name}: {source.title!r} seems to grade the answers, but labels are true "
                "classes; give it in the model's log, as FILE:confidence=A,correct=B, or if it "
                "does hold classes, title it label"
            )


def check_lone_columns(data: Dataset) -> None:
    """A title such as pred_0 may number a network's one output, and not name a class."""
    for name, labels in _labels_by_model(data).items():
        source = data.sources[name]
        if source.width > 1 or source.column_class == 1 or labels.size < ENOUGH_ROWS:
            continue
        if (_labelled_prediction(data, name) == 1 - labels).mean() > 0.5:
            raise ValueError(
                f"{source.name} is named after the first class, but fits the labels as the "
                "second; give --classes 0,1 if it is class 1, or a column for each class"
            )


def check_not_reversed(data: Dataset, models: Iterable[str]) -> None:
    """A single column that names no class is taken as the second's, but may be the first's.

    It is set against the labels, or without them against the first model.
    """
    if not data.models:  # a router may be given features alone
        return
    leader = next(iter(data.models))
    for name in models:
        source = data.sources[name]
        if not _is_of_unsaid_class(source, data):
            continue
        if data.labels is not None:
            witness, answers = "labels", data.labels
        elif name != leader and data.models[leader].predicts:
            witness, answers = leader, answers_of(data.models[leader])
        else:
            continue
        if _are_opposed(answers_of(data.models[name]), answers):
            raise ValueError(
                f"{source.name} is read as the second class, but mostly contradicts "
                f"{data.sources[witness].name}; {_how_to_name_class(name, data)}"
            )


def _is_of_unsaid_class(source: Source, data: Dataset) -> bool:
    if source.log or source.width > 1 or source.column_class == 0:
        return False
    if len(source.titles or ()) == 2:  # the user named both classes
        return False
    pair = list(data.vocabulary.names().values())
    return len(pair) == 2 and names.which_of(pair, source.title) is None


def _are_opposed(answers: np.ndarray, others: np.ndarray) -> bool:
    """Whether two sides' answers, each 0 or 1, mostly differ, and are further apart than chance."""
    both = np.isin(answers, (0, 1)) & np.isin(others, (0, 1))
    answers, others = answers[both], others[both]
    if answers.size < ENOUGH_ROWS or np.ptp(answers) == 0 or np.ptp(others) == 0:
        return False
    standard_errors = np.corrcoef(answers, others)[0, 1] * np.sqrt(answers.size)
    return bool((answers != others).mean() > 0.5 and standard_errors < -_BEYOND_CHANCE)


def _how_to_name_class(name: str, data: Dataset) -> str:
    first, second = data.vocabulary.names().values()
    if purpose(name) == "stage":
        return f"title its column after its class, as p_{first}, or give a column for each class"
    flag = "--reference-classes" if name == "reference" else "--classes"
    return (
        f"give {flag} {second},{first} if it is class {first}, or {flag} {first},{second} if it is "
        "right as it is"
    )


def _labels_by_model(data: Dataset) -> dict[str, np.ndarray]:
    """The labels of the rows that each model or stage predicts, if they have one."""
    if data.labels is None:
        return {}
    return {
        name: data.labels[data.known[name] & (data.labels != -1)]
        for name, model in data.models.items()
        if name != "reference" and model.predicts
    }


def _labelled_prediction(data: Dataset, name: str) -> np.ndarray:
    assert data.labels is not None
    return np.asarray(answers_of(data.models[name])[data.labels[data.known[name]] != -1])
