"""Checks that a model, its reference and its labels belong together, and what they need to."""

import numpy as np

from jaxreject._policy.outputs import LOG
from jaxreject.workflow._inputs import labels, logs, names
from jaxreject.workflow._inputs.dataset import Dataset, Model
from jaxreject.workflow._inputs.kinds import SUM_SLACK
from jaxreject.workflow._inputs.options import Expected, ReadOptions
from jaxreject.workflow._inputs.source import ENOUGH_ROWS, Source


def as_answers(reference: Source, model: Source, options: ReadOptions) -> Source:
    """A reference with one class a row, such as a person's answers, as a log; others as given."""
    if reference.log or reference.listing or options.get("reference_kind"):
        return reference
    if not labels.is_one_a_row(reference, model):
        return reference
    if reference.is_real:
        values = reference.whole().astype(np.float64)
        values = values[~np.isnan(values)]
        padded, own = options.get("ignore_label") in values, names.numbers(model.titles) or []
        binary = not model.log and model.classes == 2 and own == sorted(own) and not padded
        # For two classes, 0 and 1 are probabilities too, and numbers of both signs are logits.
        readable = binary and (np.isin(values, (0, 1)).all() or values.min() < 0)
        if readable or (values != np.round(values)).any():
            return reference
    return logs.from_column(reference, "prediction")


def check_fitted(model: Source, expected: Expected) -> None:
    if expected.kind is None:
        return
    if expected.kind == LOG:
        role = next(x for x in expected.log_columns or () if x != "prediction")
        if not model.log or role not in model.log.values:
            raise ValueError(
                f"the rejector was fitted on a log's {role}, which {model.name} does not give; "
                f"name it as FILE:{role}=COLUMN"
            )
    elif model.log:
        raise ValueError(
            f"{model.name} is a log, but the rejector was fitted on {expected.kind} for every "
            "class; give those, or fit a rejector on the log"
        )
    elif expected.classes != model.classes:
        raise ValueError(
            f"{model.name} has {model.classes} classes (shape {model.shape}), but the rejector "
            f"was fitted on {expected.classes}; outputs are [rows, classes], even for one row"
        )
    elif model.shape == (2,) and expected.columns != 1 and _may_be_one_row(model, expected):
        raise ValueError(
            f"{model.name} may be one row of two classes, or two rows of one column; give it the "
            "shape [1, 2] or [2, 1]"
        )


def _may_be_one_row(model: Source, expected: Expected) -> bool:
    """Where the rejector does not record its columns, the values may still rule that out."""
    if (
        expected.columns
        or expected.kind not in ("probabilities", "percentages")
        or not model.is_real
    ):
        return len(expected.titles or ()) != 1
    unit = 100 if expected.kind == "percentages" else 1
    return len(expected.titles or ()) != 1 and abs(model.whole().sum() / unit - 1) <= SUM_SLACK


def check_reference_classes(reference: Source | None, options: ReadOptions) -> None:
    if options.get("reference_classes") is None:
        return
    if reference is None or reference.log:
        raise ValueError("--reference-classes needs a reference with a column for each class")


def check_pair(model: Source, reference: Source) -> None:
    flat = 1 in (len(model.leading), len(reference.leading))
    same_rows = model.rows == reference.rows if flat else model.leading == reference.leading
    if not same_rows or not (model.log or reference.log or model.classes == reference.classes):
        flipped = model.shape == reference.shape[::-1]
        raise ValueError(
            f"{reference.name} has shape {reference.shape}, but {model.name} has {model.shape}; "
            + ("one of them is transposed" if flipped else "they need the same rows and classes")
        )


def about_lone_column(model: Source, given: Source | None, options: ReadOptions) -> list[str]:
    """A confidence with a right-or-wrong flag is not a class's probability with its label."""
    if model.log or model.width != 1 or options.get("kind"):
        return []
    advice = "give it as FILE:confidence=A,correct=B or FILE:confidence=A,prediction=B"
    graded = given.title if given else ""
    plain = not model.title or names.may_be_confidence(model.title)
    if given and names.is_correctness(graded) and plain and not names.is_correctness(model.title):
        raise ValueError(
            f"{given.name} says whether the model was right, so {model.name} looks like a "
            f"log; {advice}, with no --labels. For a probability of class 1, give --kind"
        )
    titled = any(map(names.may_be_correctness, (graded, model.title)))
    if not titled and not names.is_confidence(model.title):
        values = model.whole()
        if model.rows < ENOUGH_ROWS or not model.is_real or ((values < 0.5) | (values > 1)).any():
            return []
    return [f"{model.name} was read as class 1's column; if it is a top-1 log, {advice}"]


def check_judged(data: Dataset) -> None:
    """Every label must have a use, and every log a way to be judged."""
    model, reference = data.model, data.reference
    if model.is_log and model.score_role is None:
        raise ValueError(f"{model.source.name} needs the role confidence or score")
    models = [x for x in (model, reference) if x]
    if data.labels is not None and not any(x.predicts and x.loss is None for x in models):
        cure = "leave out --labels" if model.is_graded else "add the role prediction or correct"
        raise ValueError(f"{model.source.name} has no prediction to set against labels; {cure}")
    for one in models:
        check_log(one, data, graded=data.judged_by in ("log", "labels"))
    if reference and data.judged_by is None and "two predictions" not in data.at_hand:
        raise ValueError(
            f"{model.source.name} and {reference.source.name} cannot be compared; give both a "
            "prediction, or give --labels or the role correct"
        )


def check_log(one: Model, data: Dataset, graded: bool) -> None:
    """If the models are `graded`, this one must be too, and in one way only."""
    judged = one.is_graded or (one.predicts and data.labels is not None)
    if graded and not judged:
        cure = "give --labels" if one.predicts else "add the role prediction, correct or loss"
        raise ValueError(f"nothing says when {one.source.name} is right; {cure}")
    if data.labels is None or one.error is None or one.prediction is None:
        return
    differs = (one.prediction != data.labels) != one.error
    if differs.any():
        raise ValueError(
            f"{one.source.place(data.kept[differs.argmax()])}: its correct disagrees with its "
            "prediction and the label; leave out --labels, or the role correct"
        )
