"""Columns that would pass for a distribution, and are a log or something else."""

from collections.abc import Sequence

import numpy as np

from jaxreject._policy.outputs import is_blank
from jaxreject.workflow._formats.table import classes_of, is_vector
from jaxreject.workflow._inputs import names
from jaxreject.workflow._inputs.picking import Sheet, is_discrete
from jaxreject.workflow._inputs.source import ENOUGH_ROWS, Source

_GLANCE = 1000  # rows; if so many sum to 1, no column is out of place


def check_several(sheet: Sheet, chosen: list[int]) -> None:
    """A confidence and an outcome must not be read as two classes."""
    titles = sheet.titles
    scores = [i for i in chosen if names.may_be_confidence(titles[i])]
    for role, is_titled in (("correct", names.is_correctness), ("prediction", names.is_answer)):
        outcomes = [i for i in chosen if is_titled(titles[i])]
        if role == "prediction":
            outcomes = [i for i in outcomes if is_discrete(sheet.table, i)]
        if scores and outcomes:
            raise ValueError(
                f"{sheet.table.name} looks like a log, not a value for each class; give one "
                f"model's roles: FILE:confidence={titles[scores[0]]},{role}={titles[outcomes[0]]}"
            )


def check_alike(sheet: Sheet, chosen: list[int], source: Source) -> None:
    """Labels, ids or a loss under an unknown name must not pass for one more class."""
    problem = _out_of_place(sheet, chosen, source) if len(chosen) > 1 else None
    if problem:
        raise ValueError(
            f"{sheet.table.name}: column {problem}; name the outputs as FILE:A,B or FILE:PREFIX*, "
            "all as FILE:*, or a log's roles as FILE:confidence=A,correct=B or "
            "FILE:confidence=A,prediction=B"
        )


def check_lone(
    sheet: Sheet, source: Source, others: list[int], known: Sequence[str] | None, picked: bool
) -> Source:
    """A top-1 log's confidence must not be read as the probability of class 1."""
    title, values = source.title, source.whole().ravel()
    known = names.classes(known or ())
    whole = source.is_real and not (values[np.isfinite(values)] % 1).any()
    if (picked and whole) or any(names.names_class(title, x) for x in known):
        return source
    for index in others:
        column, beside = sheet.table.columns[index], sheet.titles[index]
        if is_vector(column) or not is_discrete(sheet.table, index):
            continue
        titled = names.is_answer(beside) or names.is_label(beside)
        if not titled and names.folded(str(column[0].as_py())) not in map(names.folded, known):
            continue
        answers = classes_of(sheet.table, index)
        if _is_top_one(title, values, answers, names.is_answer(beside), known):
            key = title or sheet.titles[next(i for i in sheet.data if i not in others)]
            message = (
                f"{source.name} looks like a top-1 log, not the probability of class 1; give "
                f"FILE:confidence={key},prediction={beside}"
            )
            if picked or (title and not names.may_be_confidence(title)):
                return source.warning(f"{message} if it is one")
            raise ValueError(f"{message}, or FILE:{key} if it is that probability")
    return source


def separates(values: np.ndarray, answers: np.ndarray) -> bool:
    """Whether two answers lie on either side of some cut in the values."""
    sides = [values[(answers == x) & ~np.isnan(values)] for x in set(answers.tolist())]
    if len(sides) != 2 or not all(x.size for x in sides):
        return False
    return bool(sides[0].max() <= sides[1].min() or sides[1].max() <= sides[0].min())


def _is_top_one(
    title: str, values: np.ndarray, answers: np.ndarray, predicted: bool, known: Sequence[str]
) -> bool:
    given = ~is_blank(answers) & ~np.isnan(values)
    values, answers = values[given], answers[given]
    distinct = {names.folded(str(x)).removesuffix(".0") for x in set(answers.tolist())}
    if not distinct or any(names.names_class(title, x) for x in distinct):
        return False
    if len(distinct) > 2:
        return True
    if values.min() >= 0.5 and values.max() <= 1:
        return bool(distinct - {"1", "true", *map(names.folded, known[1:2])})
    return predicted and len(distinct) == 2 and not separates(values, answers)


def _out_of_place(sheet: Sheet, chosen: list[int], source: Source) -> str | None:
    first = source.take(slice(0, min(source.rows, _GLANCE)))
    if (np.abs(first.sum(-1) - 1) < 0.01).all():
        return None
    values = source.whole()
    finite = np.isfinite(values).all(-1)
    values = values if finite.all() else values[finite]
    total = values.sum(-1, keepdims=True)
    if len(values) and np.abs(total - 1).max() < 0.01:
        return None
    if odd := names.odd_one_out(source.titles or ()):
        return f"{odd!r} is named unlike the classes"
    if len(values) < ENOUGH_ROWS or np.ptp(total) <= 0.05:
        return None
    whole = np.array([(x == np.round(x)).all() for x in values.T])
    discrete = whole & (np.ptp(values, axis=0) > 0) & ~whole.all()
    if discrete.any():
        return (
            f"{sheet.table.title(chosen[discrete.argmax()])} holds whole numbers, unlike the rest"
        )
    surplus = np.array([(np.abs(total[:, 0] - x - 1) < 0.01).all() for x in values.T])
    if surplus.any():
        return f"{sheet.table.title(chosen[surplus.argmax()])} stands beside others that sum to 1"
    return None
