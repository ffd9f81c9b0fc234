"""One model's outputs as rows. Arrays, files and single replies all become `Outputs` here."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from jax.typing import ArrayLike

from jaxreject._core import checks, chunks, logs
from jaxreject._core.logs import Values

Place = Callable[[int], str]  # where a row came from, for messages
JudgedBy = Literal["labels", "log", "reference"]  # what says whether a model is right


def _as_keyword(name: str) -> str:
    """An argument, or a log's roles such as score=A,loss=B, as a Python caller gives it."""
    if "=" in name:
        return f"dict({name.replace(',', ', ')})"
    if name.startswith("no_"):
        return f"{name.removeprefix('no_')}=False"
    return name


class Frontend(NamedTuple):
    """What a caller lends the library, which itself knows no flags, screen or disk."""

    option: Callable[[str], str] = _as_keyword  # an option's name as that caller gives it
    track: chunks.Track = chunks.untracked
    spill: chunks.Empty = np.empty  # room for results that are too many to hold at once

    def worded(self, message: str) -> str:
        """With each option that stands between backticks as the caller would give it."""
        return re.sub("`(.+?)`", lambda match: self.option(match[1]), message)


PYTHON = Frontend()


class Outputs(NamedTuple):
    """One model on some rows: its `logits`, or else whatever its log says."""

    name: str
    place: Place
    frontend: Frontend
    logits: chunks.Table | None = None  # [rows, classes]
    raw: bool = False  # whether those are the model's own logits, and not made from probabilities
    role: str | None = None  # of the log's own score
    score: Values | None = None  # the log's score or minus its confidence, with all its digits
    answer: Values | None = None  # the log's prediction, as it was written
    prediction: Values | None = None  # that, numbered from 0 as the labels are; -1 for none
    error: Values | None = None
    loss: Values | None = None
    shape: tuple[int, ...] = ()  # that the rows were given in, with any that were then left out

    @property
    def is_log(self) -> bool:
        return self.logits is None

    @property
    def count(self) -> int:  # type: ignore[override]
        """Of its rows."""
        held = self.logits, self.score, self.answer, self.error, self.loss
        return next(values.shape[0] for values in held if values is not None)

    @property
    def classes(self) -> int | None:
        """A log does not say."""
        return None if self.logits is None else self.logits.shape[-1]

    @property
    def predicts(self) -> bool:
        return not self.is_log or self.prediction is not None

    @property
    def is_graded(self) -> bool:
        """Whether the log itself says how the model did."""
        return self.error is not None or self.loss is not None


# What the library takes as a model: logits, a log's arrays by role, or a reader's `Outputs`.
Model = ArrayLike | Mapping[str, Any] | Outputs


def numbered_row(row: int) -> str:
    return f"row {row} (counted from 0)"


def from_logits(
    name: str,
    logits: chunks.Table,
    *,
    raw: bool = True,
    place: Place = numbered_row,
    frontend: Frontend = PYTHON,
) -> Outputs:
    return Outputs(name=name, place=place, frontend=frontend, logits=logits, raw=raw)


def from_log(
    name: str,
    log: Mapping[str, Values],
    *,
    prediction: Values | None = None,
    excused: Values | bool = False,
    place: Place = numbered_row,
    frontend: Frontend = PYTHON,
) -> Outputs:
    """`log` has an array for each role, and `prediction` numbers its answers.

    The `excused` rows, such as failed calls, need no grade.
    """
    role = logs.score_role(log)
    score = error = loss = None
    if role is not None:
        score = _score(log[role], role, log.get("prediction"))
    if "correct" in log:
        error = 1 - _grades(log["correct"], "correct", excused, place)
    if "loss" in log:
        loss = _grades(log["loss"], "loss", excused, place)
    return Outputs(
        name=name,
        place=place,
        frontend=frontend,
        role=role,
        score=score,
        answer=log.get("prediction"),
        prediction=prediction,
        error=error,
        loss=loss,
    )


def both_predict(model: Outputs, reference: Outputs | None) -> bool:
    return reference is not None and reference.predicts and model.predicts


def judged_by(model: Outputs, reference: Outputs | None, has_labels: bool) -> JudgedBy | None:
    """A reference stands in for the labels only where nothing else can judge the model."""
    if model.is_graded:
        return "log"
    if has_labels:
        return "labels"
    return "reference" if both_predict(model, reference) else None


def check_judged(models: Sequence[Outputs], labels: Values | None, graded: bool) -> None:
    """Labels must have a use. If the models are `graded`, each must be, in one way only."""
    first = models[0]
    option = first.frontend.option("labels")
    if labels is not None and not any(model.predicts and model.loss is None for model in models):
        cure = f"leave out {option}" if first.is_graded else "add the role prediction or correct"
        raise ValueError(f"{first.name} has no prediction to set against labels; {cure}")
    for model in models:
        is_judged = model.is_graded or (model.predicts and labels is not None)
        if graded and not is_judged:
            cure = "add the role prediction, correct or loss"
            if model.predicts:
                cure = f"give {option}"
            raise ValueError(f"nothing says when {model.name} is right; {cure}")
        _check_grades_agree(model, labels)


def _check_grades_agree(model: Outputs, labels: Values | None) -> None:
    if labels is None or model.error is None or model.prediction is None:
        return
    differs = (labels != -1) & ((model.prediction != labels) != model.error)
    if checks.is_readable(differs) and differs.any():
        raise ValueError(
            f"{model.place(int(differs.argmax()))}: its column correct disagrees with its "
            f"prediction and the label; leave out {model.frontend.option('labels')}, or the role "
            "correct"
        )


def _score(values: Values, role: str, answer: Values | None) -> Values:
    """Higher where the model is less sure, and NaN where it gave no answer."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "iu":
        values = values.astype(np.float64)  # float32 would tie large ones
    elif values.dtype != np.float64:
        values = logs.narrowed(values)
    if role == "confidence":
        values = 0 - values  # which, unlike negating, leaves a zero without a sign
    if answer is None:
        return values
    blank = logs.is_blank(answer)
    return checks.namespace(values, blank).where(blank, np.nan, values)


def _grades(given: Values, role: str, excused: Values | bool, place: Place) -> Values:
    """A wrong value raises an error, or if it is traced becomes NaN."""
    xp = checks.namespace(given, excused)
    values = xp.where(excused, 0.0, given)
    if role == "correct":
        fits = (values >= 0) & (values <= 1)
        wanted = "from 0 to 1, or true or false"
    else:
        fits = xp.isfinite(values)
        wanted = "a finite number"
    if xp is np:
        checks.each_row(role, values, fits, wanted, place)
    return xp.where(fits, values, np.nan)


def answers_of(model: Outputs) -> np.ndarray:
    """On the host: the logged answer or the most probable class, and -1 for none."""
    if model.logits is None:
        return np.asarray(model.prediction)
    parts = []
    for span in chunks.chunks(*model.logits.shape):
        logits = model.logits[span]
        parts.append(np.where(logits.max(-1) > -np.inf, logits.argmax(-1), -1))
    return np.concatenate(parts)
