"""Which columns of a table are the labels, the features, a log and so on, going by their titles."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from jaxreject.workflow._formats import table as cells
from jaxreject.workflow._formats.arrays import in_memory
from jaxreject.workflow._formats.table import (
    Table,
    classes_of,
    is_null,
    is_vector,
    is_words,
    numbers,
    texts,
)
from jaxreject.workflow._inputs import distributions, logs, names
from jaxreject.workflow._inputs.data_columns import is_titled_label
from jaxreject.workflow._inputs.distributions import NOTHING_EXPECTED, Expected
from jaxreject.workflow._inputs.page import Page, is_titled_as
from jaxreject.workflow._inputs.source import Source
from jaxreject.workflow._inputs.spec import MARKS

_NOT_OUTPUTS = ("embedding", "feature", "hidden", "token", "input", "meta", "choice", "option")


def outputs(page: Page, needs_score: bool, expected: Expected = NOTHING_EXPECTED) -> Source:
    """A model's log or distribution. If it needs no score, it may be just answers or grades."""
    titled = names.titled_roles(page.key, page.titles)
    has_fitted_classes = bool(expected.titles) and set(expected.titles) <= set(page.titles)
    if not has_fitted_classes and _is_log(page, titled, needs_score):
        return log(page, titled)
    answers = [] if needs_score else _answer_columns(page)
    if answers:
        column = _only(page, answers, "answers")
        return _one_column(page, column, classes_of(page.table, column))
    return distributions.source(page, expected)


def _is_log(page: Page, titled: dict[str, str], needs_score: bool) -> bool:
    if not needs_score and "correct" in titled:
        # Beside other numbers, correct may be one class among others, such as incorrect.
        columns = page.picked_or(page.sheet.data)
        others = [i for i in columns if page.titles[i] not in titled.values()]
        if all(is_words(page.table, i) for i in others):
            return True
    # A whole distribution says more than the log beside it.
    if not page.key and any(_may_be_distribution(page, i) for i in page.sheet.data):
        return False
    return logs.are_enough(titled)


def _may_be_distribution(page: Page, column: int) -> bool:
    title = page.titles[column].lower()
    return is_vector(page.table.columns[column]) and not any(x in title for x in _NOT_OUTPUTS)


def _answer_columns(page: Page) -> list[int]:
    """The likeliest columns of class names, if words are all that there is to read."""
    table, chosen = page.table, page.picked_or(page.free)
    if any(is_vector(table.columns[i]) or not is_words(table, i) for i in chosen):
        return []
    for is_likely in (names.is_answer, names.is_label):
        likely = [i for i in chosen if is_likely(page.titles[i])]
        if likely:
            chosen = likely
    return chosen


def log(page: Page, roles: Mapping[str, str], as_text: bool | None = None) -> Source:
    """`roles` gives the key of each role's column.

    `as_text` says whether the predictions are text, if that is known.
    """
    columns = _role_columns(page, roles)
    if not columns:
        raise ValueError(f"{page.table.name}: give the role confidence or score")
    arrays = {role: role_values(page.table, role, i, as_text) for role, i in columns.items()}
    titles = {role: page.titles[i] for role, i in columns.items()}
    source = logs.from_arrays(page.table.name, arrays, titles)
    return page.described(source, list(columns.values()), report_rest=True)


def _role_columns(page: Page, roles: Mapping[str, str]) -> dict[str, int]:
    columns = {}
    for role, key in roles.items():
        column, *more = page.sheet.pick(key)
        if more or is_vector(page.table.columns[column]):
            raise ValueError(
                f"{page.table.name}: the role {role} needs one column of single values"
            )
        columns[role] = column
    return columns


def role_values(table: Table, role: str, column: int, as_text: bool | None) -> np.ndarray:
    if role == "prediction":
        return classes_of(table, column, as_text)
    if role == "correct" and is_words(table, column):
        return classes_of(table, column)
    return _numbers(table, column)


def score(page: Page, what: str) -> Source:
    """The one column of numbers."""
    chosen = page.picked_or([i for i in page.sheet.data if not is_words(page.table, i)])
    column = _only(page, chosen, what)
    return _one_column(page, column, _numbers(page.table, column))


def labels(page: Page, as_text: bool | None = None) -> Source:
    """One column of classes, or else one-hot rows."""
    table, chosen = page.table, page.picked_or(_label_columns(page))
    if len(chosen) != 1 or is_vector(table.columns[chosen[0]]):
        return _one_hot_labels(page, chosen)
    return _one_column(page, chosen[0], classes_of(table, chosen[0], as_text))


def _label_columns(page: Page) -> list[int]:
    filled = filled_columns(page.table, page.sheet.data)
    titled = [i for i in page.sheet.data if is_titled_label(page.sheet, i)]
    if not titled:
        return filled
    # An empty column that is titled as the labels is still meant: no row has one yet.
    return [i for i in titled if i in filled] or titled[:1]


def filled_columns(table: Table, columns: list[int]) -> list[int]:
    """Those that hold anything; or all, if none does."""
    return [i for i in columns if not is_null(table.columns[i])] or columns


def _one_hot_labels(page: Page, chosen: list[int]) -> Source:
    table = page.table
    if len(chosen) > 1 and all(is_words(table, i) for i in chosen):
        flags = list(map(cells.from_true_and_false, table.columns))
        table = dataclasses.replace(table, columns=flags)
    are_several = sum(is_titled_label(page.sheet, i) for i in chosen) > 1
    is_unclear = are_several or not chosen or any(is_words(table, i) for i in chosen)
    if is_unclear and not page.key:
        listed = page.sheet.listed(page.sheet.data)
        raise ValueError(f"{table.name}: pick the labels as FILE:COLUMN from {listed}")
    return page.described(distributions.as_numbers(table, chosen), chosen)


def features(page: Page, fitted_titles: Sequence[str] = ()) -> Source:
    """Numbers and vectors, side by side."""
    table, chosen = page.table, _feature_columns(page, fitted_titles)
    if not chosen:
        raise ValueError(f"{table.name} has no column of features; pick them as FILE:A,B")
    values = page.memo.get(("features", *chosen), lambda: _side_by_side(table, chosen))
    titles = tuple(page.titles[i] for i in chosen) if table.names else None
    source = Source.of(in_memory(table.name, values), titles=titles)
    return page.described(source, chosen, report_rest=True)


def _feature_columns(page: Page, fitted_titles: Sequence[str]) -> list[int]:
    if page.key:
        return page.sheet.pick(page.key)
    if fitted_titles and all(page.titles.count(title) == 1 for title in fitted_titles):
        return [page.titles.index(title) for title in fitted_titles]
    return [i for i in page.free if _is_feature(page, i)]


def _is_feature(page: Page, index: int) -> bool:
    """Whether it holds numbers. What tells the answer is never taken unasked."""
    title, column = page.titles[index], page.table.columns[index]
    if is_titled_label(page.sheet, index) or names.is_correctness(title) or title == "loss":
        return False
    flat = getattr(column, "values", None) if is_vector(column) else column
    if flat is None or is_null(column):
        return False
    return not is_words(dataclasses.replace(page.table, columns=[flat]), 0)


def _side_by_side(table: Table, chosen: list[int]) -> np.ndarray:
    parts = []
    for index in chosen:
        if is_vector(table.columns[index]):
            parts.append(cells.vectors(table, index))
        else:
            parts.append(numbers(table, [index]))
    return np.hstack(parts, dtype=np.float32)


def marks(page: Page, name: str) -> Source:
    """The column of one of the MARKS."""
    column = _only(page, page.picked_or(_mark_columns(page, name)), name)
    if name in ("weights", "label_chance"):
        return _one_column(page, column, _numbers(page.table, column))
    return _one_column(page, column, texts(page.table.columns[column]))


def _mark_columns(page: Page, name: str) -> list[int]:
    titled = [i for i, title in enumerate(page.titles) if is_titled_as(title, name)]
    if titled:
        return titled
    # A table that titles one of the others would have titled this one too.
    if any(is_titled_as(page.titles[i], mark) for i in page.sheet.data for mark in MARKS):
        return []
    return page.sheet.data


def _only(page: Page, chosen: list[int], what: str) -> int:
    """The `chosen` column, which must be just one, of single values."""
    if len(chosen) != 1 or is_vector(page.table.columns[chosen[0]]):
        listed = page.sheet.listed(chosen or page.sheet.data)
        raise ValueError(f"{page.table.name}: pick the {what} as FILE:COLUMN from {listed}")
    return chosen[0]


def _one_column(page: Page, column: int, values: np.ndarray) -> Source:
    called = page.titles[column] if page.table.names else ""
    return page.described(Source.of(in_memory(page.table.name, values), called=called), [column])


def _numbers(table: Table, column: int) -> np.ndarray:
    return numbers(table, [column])[:, 0]
