"""Which columns of a table are the outputs, the labels, the features or a person's answers."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxreject._policy.outputs import is_blank
from jaxreject.workflow._formats.arrays import in_memory
from jaxreject.workflow._formats.table import (
    Table,
    classes_of,
    from_true_and_false,
    is_null,
    is_vector,
    numbers,
    texts,
    vectors,
)
from jaxreject.workflow._inputs import lookalikes, named, names
from jaxreject.workflow._inputs.picking import Sheet, is_discrete, is_words
from jaxreject.workflow._inputs.source import Source


def outputs(
    sheet: Sheet, key: str | None, taken: Sequence[int], known: Sequence[str] | None
) -> Source:
    """`taken` are columns that another input reads; `known` are the titles that were fitted."""
    table = sheet.table
    if listed := named.parallel_lists(sheet, key, taken):
        return sheet.describe(listed, key)
    candidates = sheet.data if key else _without_strays(sheet, known)
    chosen = _pick_outputs(sheet, key) if key else _guess_outputs(sheet, candidates, taken, known)
    lookalikes.check_several(sheet, chosen)
    source = _as_numbers(table, chosen)
    if not key and not source.listing:
        lookalikes.check_alike(sheet, chosen, source)
    unused = sorted(set(sheet.pick(key) if key else sheet.data) - set(chosen))
    source = sheet.describe(source, key, unused)
    if source.width == 1 and not source.listing and list(source.titles or "?") != known:
        others = [i for i in sheet.data if i not in chosen and i not in taken]
        return lookalikes.check_lone(sheet, source, others, known, picked=key is not None)
    return source


def labels(sheet: Sheet, key: str | None, masked: bool) -> Source:
    table = sheet.table
    chosen = label_columns(sheet, key)
    if len(chosen) == 1 and not is_vector(table.columns[chosen[0]]):
        values = classes_of(table, chosen[0])
        if not masked and (blank := is_blank(values)).any():
            raise ValueError(f"{table.place(int(blank.argmax()), chosen[0])}: no label")
        return sheet.beside(chosen).describe(_column(sheet, values, chosen[0]), key)
    if len(chosen) > 1 and all(is_words(table, i) for i in chosen):
        table = dataclasses.replace(table, columns=list(map(from_true_and_false, table.columns)))
    several = sum(is_titled_label(sheet, i) for i in chosen) > 1
    if not key and (several or any(is_words(table, i) for i in chosen) or not chosen):
        raise ValueError(
            f"{table.name}: pick the labels as FILE:COLUMN from {sheet.listed(sheet.data)}"
        )
    return sheet.describe(_as_numbers(table, chosen), key)


def label_columns(sheet: Sheet, key: str | None) -> list[int]:
    if key:
        return sheet.pick(key)
    held = [i for i in sheet.data if not is_null(sheet.table.columns[i])] or sheet.data
    return [i for i in held if is_titled_label(sheet, i)] or held


def answers(sheet: Sheet, key: str | None, taken: Sequence[int]) -> Source | None:
    """A column of class names, if that is all there is to read."""
    table = sheet.table
    chosen = sheet.pick(key) if key else [i for i in sheet.data if i not in taken]
    if not chosen or any(is_vector(table.columns[i]) or not is_words(table, i) for i in chosen):
        return None
    for is_likely in (names.is_answer, names.is_label):
        chosen = [i for i in chosen if is_likely(sheet.titles[i])] or chosen
    if len(chosen) > 1:
        raise ValueError(
            f"{table.name}: pick the answers as FILE:COLUMN from {sheet.listed(chosen)}"
        )
    sheet = sheet.beside(chosen)
    unused = [] if key else [i for i in sheet.data if i != chosen[0]]
    return sheet.describe(_column(sheet, classes_of(table, chosen[0]), chosen[0]), key, unused)


def features(
    sheet: Sheet, key: str | None, taken: Sequence[int], known: Sequence[str] | None
) -> Source:
    """Numbers and vectors, side by side. What tells the answer is never taken unasked."""
    table, titles = sheet.table, sheet.titles

    def is_usable(i: int) -> bool:
        tells = is_titled_label(sheet, i) or names.is_correctness(titles[i]) or titles[i] == "loss"
        return (
            not tells and i not in taken and _is_numeric(table, i) and not is_null(table.columns[i])
        )

    if key:
        chosen = sheet.pick(key)
    elif known and set(known) <= set(titles):
        chosen = [titles.index(x) for x in known]
    else:
        chosen = [i for i in sheet.data if is_usable(i)]
    if not chosen:
        raise ValueError(f"{table.name} has no column of features; pick them as FILE:A,B")
    parts = [
        (vectors(table, i) if is_vector(table.columns[i]) else numbers(table, [i])) for i in chosen
    ]
    source = Source.of(
        in_memory(table.name, np.hstack(parts, dtype=np.float32)),
        titles=tuple(titles[i] for i in chosen) if table.names else None,
    )
    return sheet.describe(source, key, [] if key else sorted(set(sheet.data) - set(chosen)))


def score(sheet: Sheet, key: str | None, what: str) -> Source:
    """One column of numbers."""
    table = sheet.table
    chosen = sheet.pick(key) if key else [i for i in sheet.data if not is_words(table, i)]
    if len(chosen) != 1:
        known = sheet.listed(chosen or sheet.data)
        raise ValueError(f"{table.name}: pick {what} as FILE:COLUMN from {known}")
    return sheet.describe(_column(sheet, numbers(table, chosen)[:, 0], chosen[0]), key)


def mark(sheet: Sheet, key: str | None, word: str) -> Source:
    """The column of each row's "weight" or "group"."""
    table = sheet.table
    titled = [i for i, x in enumerate(sheet.titles) if names.folded(x).removesuffix("s") == word]
    chosen = sheet.pick(key) if key else titled or sheet.data
    other = {names.folded(sheet.titles[i]).removesuffix("s") for i in chosen} & {"weight", "group"}
    if (other - {word} and not key) or len(chosen) != 1 or is_vector(table.columns[chosen[0]]):
        raise ValueError(
            f"{table.name}: pick the {word}s as FILE:COLUMN from {sheet.listed(chosen)}"
        )
    values = numbers(table, chosen)[:, 0] if word == "weight" else texts(table.columns[chosen[0]])
    return sheet.beside(chosen).describe(_column(sheet, values, chosen[0]), key)


def _column(sheet: Sheet, values: np.ndarray, index: int) -> Source:
    called = sheet.titles[index] if sheet.table.names else ""
    return Source.of(in_memory(sheet.table.name, values), called=called)


def _is_numeric(table: Table, index: int) -> bool:
    column = table.columns[index]
    if not is_vector(column):
        return not is_words(table, index)
    inner = getattr(column, "values", None)
    return inner is not None and not is_words(dataclasses.replace(table, columns=[inner]), 0)


def is_titled_label(sheet: Sheet, index: int) -> bool:
    """Beside a column x, y is a class like any other and not the labels."""
    return names.is_label(sheet.titles[index]) and "x" not in sheet.titles


def _without_strays(sheet: Sheet, known: Sequence[str] | None) -> list[int]:
    """Beside the fitted columns, whole numbers are labels or the like. A further class stays."""
    table, titles = sheet.table, sheet.titles
    if not known or not table.names or not set(known) <= set(titles):
        return sheet.data
    if all(is_discrete(table, i) for i in sheet.data if titles[i] in known):
        return sheet.data

    def is_stray(i: int) -> bool:
        column = table.columns[i]
        spare = titles[i] not in known and not is_vector(column)
        return spare and is_discrete(table, i) and len(column.unique()) > 1

    return [i for i in sheet.data if not is_stray(i)]


def _pick_outputs(sheet: Sheet, key: str) -> list[int]:
    """A pattern such as .pred_* passes over text, and over the predicted class."""
    table, picked, titles = sheet.table, sheet.pick(key), sheet.titles
    stated = {names.folded(x) for x in (key, *key.split(","))}

    def is_aside(i: int) -> bool:
        if names.folded(titles[i]) in stated or is_vector(table.columns[i]):
            return False
        return is_words(table, i) or (titles[i].endswith("pred_class") and is_discrete(table, i))

    return [i for i in picked if not is_aside(i)] or picked


def _guess_outputs(
    sheet: Sheet, candidates: list[int], taken: Sequence[int], known: Sequence[str] | None
) -> list[int]:
    table = sheet.table
    if table.partial:
        raise ValueError(
            f"{table.name} has too many rare keys to tell which are classes; pick them as "
            "FILE:A,B, or put them in one field of each record"
        )

    def is_aside(i: int) -> bool:
        if is_vector(table.columns[i]):
            return names.is_label(sheet.titles[i])
        titled = is_titled_label(sheet, i) or names.is_prediction(sheet.titles[i])
        return is_words(table, i) or (titled and len(candidates) > 1 and is_discrete(table, i))

    chosen = [i for i in candidates if i not in taken and not is_aside(i)]
    # Without a header, an empty column still stands for the class in its place.
    empty = [i for i in chosen if table.names and sheet.titles[i] not in (known or ())]
    chosen = [i for i in chosen if i not in empty or not is_null(table.columns[i])] or chosen
    lists = [i for i in chosen if is_vector(table.columns[i])]
    if len(lists) > 1 or not chosen:
        problem = "has several vectors" if lists else "has no column of numbers"
        known = sheet.listed(lists or candidates)
        raise ValueError(f"{table.name} {problem}; pick one as FILE:COLUMN from {known}")
    return lists or chosen


def _as_numbers(table: Table, chosen: list[int]) -> Source:
    if len(chosen) == 1 and is_vector(table.columns[chosen[0]]):
        listed = named.from_column(table, chosen[0])
        return listed or Source.of(in_memory(table.name, vectors(table, chosen[0])))
    return named.from_columns(table, chosen)
