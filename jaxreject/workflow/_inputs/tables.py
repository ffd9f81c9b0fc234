"""A table read for one purpose: a model, reference, stage, labels, features or extra score."""

from collections.abc import Sequence

import numpy as np

from jaxreject._policy.outputs import LOG
from jaxreject.workflow._formats.table import Table, classes_of, is_null, is_vector, numbers, texts
from jaxreject.workflow._inputs import columns, logs, lookalikes, names, picking, roles
from jaxreject.workflow._inputs.options import Expected
from jaxreject.workflow._inputs.picking import Sheet
from jaxreject.workflow._inputs.source import ENOUGH_ROWS, Source

_NOT_OUTPUTS = ("embedding", "feature", "hidden", "token", "input", "meta", "choice", "option")
_UNSCORED = ("reference", "stage")  # the purposes that need no confidence


def read(
    table: Table,
    purpose: str,
    key: str | None,
    others: dict[str, str | None],
    id_column: str | None,
    expected: Expected,
) -> Source:
    """`others` holds the keys of the other inputs that are read from this same table."""
    sheet = picking.sheet(table, id_column)
    if purpose == "labels":
        return columns.labels(sheet, key, expected.masked)
    if purpose in ("weights", "groups"):
        return columns.mark(sheet, key, purpose[:-1])
    spare = set(expected.beside) - set(expected.titles or ()) - set(expected.feature_names or ())
    taken = _taken(sheet, others) + [i for i in sheet.data if sheet.titles[i] in spare]
    if purpose == "features":
        return columns.features(sheet, key, taken, expected.feature_names)
    if stated := roles.stated(key, sheet.titles, table.name):
        return _log(sheet, key, stated, expected)
    if purpose == "extra":
        return columns.score(sheet, key, "the extra score")
    if purpose == "model" and expected.kind == LOG:
        return _known_log(sheet, key, expected)
    if purpose == "stage" and expected.log_columns is not None and not key:
        return _known_answers(sheet, expected)
    titled = roles.titled(key, sheet.titles)
    if _is_log(sheet, key, titled, purpose, expected.titles):
        if not _is_class_one(sheet, titled):
            return _log(sheet, key, titled, Expected())
        return columns.outputs(sheet, key, taken, [titled["confidence"]]).warning(
            f"{table.name}: confidence was read as the probability of class 1, as the prediction "
            "changes just where it passes 0.5; for a log, give FILE:confidence=A,prediction=B"
        )
    answers = columns.answers(sheet, key, taken) if purpose in _UNSCORED else None
    return answers or columns.outputs(sheet, key, taken, expected.titles)


def _taken(sheet: Sheet, others: dict[str, str | None]) -> list[int]:
    taken: list[int] = []
    for purpose, key in others.items():
        if stated := roles.stated(key, sheet.titles, sheet.table.name):
            taken += [i for column in stated.values() for i in sheet.pick(column)]
        elif key:
            taken += sheet.pick(key)
        elif purpose == "labels":
            taken += [i for i in sheet.data if columns.is_titled_label(sheet, i)]
        elif purpose in ("weights", "groups"):
            taken += [
                i for i in sheet.data if names.folded(sheet.titles[i]) in (purpose, purpose[:-1])
            ]
    return taken


def _is_log(
    sheet: Sheet, key: str | None, titled: dict[str, str], purpose: str, known: Sequence[str] | None
) -> bool:
    if known and set(known) <= set(sheet.titles):
        return False
    if purpose in _UNSCORED and "correct" in titled and not _has_other_numbers(sheet, key, titled):
        return True
    vectors = [sheet.titles[i].lower() for i in sheet.data if is_vector(sheet.table.columns[i])]
    # A whole distribution says more than the log beside it.
    if not key and any(not any(word in x for word in _NOT_OUTPUTS) for x in vectors):
        return False
    return "confidence" in titled and len(titled) > 1


def _has_other_numbers(sheet: Sheet, key: str | None, titled: dict[str, str]) -> bool:
    """Whether correct may be one class among others, such as incorrect."""
    picked = sheet.pick(key) if key else sheet.data
    rest = [i for i in picked if sheet.titles[i] not in titled.values()]
    return any(not picking.is_words(sheet.table, i) for i in rest)


def _is_class_one(sheet: Sheet, titled: dict[str, str]) -> bool:
    """Whether confidence is the probability of class 1, and the prediction follows from it."""
    if "correct" in titled or len(sheet.table.columns[0]) < ENOUGH_ROWS:
        return False
    values = numbers(sheet.table, sheet.pick(titled["confidence"]))[:, 0]
    answers = classes_of(sheet.table, sheet.pick(titled["prediction"])[0])
    straddles = (values < 0.5).any() and (values > 0.5).any()
    return bool(straddles and lookalikes.separates(values, answers))


def _known_log(sheet: Sheet, key: str | None, expected: Expected) -> Source:
    """A log for a saved rejector, which remembers its columns and needs only the score."""
    fitted = expected.log_columns or {}
    role = next(x for x in roles.SCORES if x in fitted)
    found = roles.titled(key, sheet.titles)
    if key is None:
        found |= {role: role} if role in sheet.titles else {}
        found |= _remembered(sheet, fitted)
    if role in found:
        used = {x: found[x] for x in (role, "prediction", "price") if x in found}
        return _log(sheet, key, used | _grades(sheet, key, expected), expected)
    lone = columns.score(sheet, key, f"the {role}")
    alike = role == "confidence" and names.is_confidence(lone.title)
    if key is None and lone.title not in ("", "0") and not alike:  # pandas titles a series 0
        raise ValueError(
            f"{lone.name} has no column {fitted[role] or role!r}, which the rejector was fitted "
            f"on; if {lone.title!r} holds the same, give FILE:{role}={lone.title}"
        )
    return logs.from_column(lone, role)


def _known_answers(sheet: Sheet, expected: Expected) -> Source:
    """For a stage that was fitted without a score. Among several columns, none is guessed."""
    sheet, fitted = sheet.beside([]), expected.log_columns or {}
    filled = [i for i in sheet.data if not is_null(sheet.table.columns[i])] or sheet.data
    found = _remembered(sheet, {role: x or role for role, x in fitted.items()})
    found = {role: x for role, x in found.items() if sheet.titles.index(x) in filled}
    if not found.keys() - {"price"}:
        if len(filled) != 1:
            known = sheet.listed(filled)
            raise ValueError(f"{sheet.table.name}: pick the answers as FILE:COLUMN from {known}")
        title = sheet.titles[filled[0]]
        found = {"correct" if names.is_correctness(title) else "prediction": title}
    return _log(sheet, None, _grades(sheet, None, expected) | found, expected)


def _grades(sheet: Sheet, key: str | None, expected: Expected) -> dict[str, str]:
    """The column that says how the model did, if that is wanted and it holds anything."""
    if expected.grades is None:
        return {}
    found = {} if key else _remembered(sheet, {r: x or r for r, x in expected.grades.items()})
    found = found or {r: x for r, x in roles.titled(key, sheet.titles).items() if r == "correct"}
    return {
        r: x for r, x in found.items() if not is_null(sheet.table.columns[sheet.titles.index(x)])
    }


def _remembered(sheet: Sheet, fitted: dict[str, str | None]) -> dict[str, str]:
    return {role: x for role, x in fitted.items() if x is not None and x in sheet.titles}


def _log(sheet: Sheet, key: str | None, found: dict[str, str], expected: Expected) -> Source:
    """To decide by a saved score, outcomes are not read: new rows may not have them yet."""
    table, arrays, titles = sheet.table, dict[str, np.ndarray](), dict[str, str | None]()
    for role, column in found.items():
        index, *more = sheet.pick(column)
        if more or is_vector(table.columns[index]):
            raise ValueError(f"{table.name}: the role {role} needs one column of single values")
        if expected.kind and expected.grades is None and role in ("correct", "loss"):
            continue
        words = role == "prediction" or (role == "correct" and picking.is_words(table, index))
        arrays[role] = classes_of(table, index) if words else numbers(table, [index])[:, 0]
        if role == "prediction" and expected.words and table.decimal == ".":
            arrays[role] = texts(table.columns[index])  # even if these few look like numbers
        titles[role] = sheet.titles[index]
    if not arrays:
        raise ValueError(f"{table.name}: give the role confidence or score")
    sheet = sheet.beside([i for column in found.values() for i in sheet.pick(column)])
    unused = [] if key else [i for i in sheet.data if sheet.titles[i] not in titles.values()]
    return sheet.describe(logs.source(table.name, arrays, titles), key, unused)
