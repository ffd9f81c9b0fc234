"""A table's columns as a model's distribution: a column a class, vectors, mappings or top lists.

Columns that only look like one, and are a log or something else, are refused here too.
"""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxreject._core.probabilities import ROUNDING
from jaxreject.policies._logs import is_blank
from jaxreject.workflow._formats.arrays import in_memory
from jaxreject.workflow._formats.records import with_word_lists
from jaxreject.workflow._formats.table import (
    Table,
    classes_of,
    is_null,
    is_text,
    is_vector,
    numbers,
    parse,
    texts,
    vectors,
)
from jaxreject.workflow._inputs import listings, names
from jaxreject.workflow._inputs.kinds import SUM_SLACK
from jaxreject.workflow._inputs.sheet import Sheet, is_discrete, is_titled_label, is_words
from jaxreject.workflow._inputs.source import ENOUGH_ROWS, Source

_GLANCE = 1000  # rows; if so many sum to 1, no column is out of place
_NAME = re.compile(r"(.*_|top_?k?)?(labels?|tokens?|class(es)?|names?|categor(y|ies)|indices)")
_VALUE = re.compile(
    r"(.*_|top_?k?)?((log_?)?prob(s|as?|ability|abilities)?"
    r"|(score|confidence|logit|count|vote|value)s?)"
)


def read(
    sheet: Sheet, key: str | None, taken: Sequence[int], known: Sequence[str] | None
) -> Source:
    """`taken` are columns that another input reads; `known` are the titles that were fitted."""
    table = sheet.table
    if listed := _parallel_lists(sheet, key, taken):
        return sheet.describe(listed, key)
    candidates = sheet.data if key else _without_strays(sheet, known)
    chosen = _pick_outputs(sheet, key) if key else _guess_outputs(sheet, candidates, taken, known)
    # A confidence and an outcome must not be read as two classes.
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
    source = as_numbers(table, chosen)
    # Labels, ids or a loss under an unknown name must not pass for one more class.
    guessed = not key and not source.listing and len(chosen) > 1
    if guessed and (problem := _out_of_place(sheet, chosen, source)):
        raise ValueError(
            f"{table.name}: column {problem}; name the outputs as FILE:A,B or FILE:PREFIX*, "
            "all as FILE:*, or a log's roles as FILE:confidence=A,correct=B or "
            "FILE:confidence=A,prediction=B"
        )
    unused = sorted(set(sheet.pick(key) if key else sheet.data) - set(chosen))
    source = sheet.describe(source, key, unused)
    if source.width == 1 and not source.listing and list(source.titles or "?") != known:
        others = [i for i in sheet.data if i not in chosen and i not in taken]
        return _check_lone(sheet, source, others, known, picked=key is not None)
    return source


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


def as_numbers(table: Table, chosen: list[int]) -> Source:
    if len(chosen) == 1 and is_vector(table.columns[chosen[0]]):
        listed = _from_column(table, chosen[0])
        return listed or Source.of(in_memory(table.name, vectors(table, chosen[0])))
    return _from_columns(table, chosen)


def _check_lone(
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


def _from_columns(table: Table, chosen: list[int]) -> Source:
    """A column for each class. Where records leave a key out of votes or shares, it is 0."""
    values, titles = numbers(table, chosen), table.names and tuple(table.names[i] for i in chosen)
    if titles and len(set(titles)) < len(titles):
        raise ValueError(f"{table.name} has two columns of one name, so its classes are unclear")
    if titles and len(chosen) > 1 and table.absent.keys() & set(chosen):
        given = ~np.stack([table.absent.get(i, np.zeros(len(values), bool)) for i in chosen], -1)
        if _leaves_out_zeros(values, given):
            entries = np.array(titles, object)[given.nonzero()[1]], values[given]
            return listings.source(table.name, given.sum(-1), *entries, "", order=titles)
    return Source.of(in_memory(table.name, values), titles=titles or None)


def _leaves_out_zeros(values: np.ndarray, given: np.ndarray) -> bool:
    """Whether the rows are votes or a model's top few, and not outputs with some values lost."""
    if not (values < 0).any() and not (values % 1 > 0).any():
        return True
    shares = np.exp(np.minimum(values, 1)) if (values < -ROUNDING).any() else values
    mass, short = np.where(given, shares, 0).sum(-1), given.any(-1) & ~given.all(-1)
    complete = (np.abs(mass[short] - 1) <= SUM_SLACK).all()
    return bool(complete or (short.mean() > 0.5 and not (mass > 1 + SUM_SLACK).any()))


def _from_column(table: Table, index: int) -> Source | None:
    """A column of mappings, or of lists of records; None if it holds plain vectors."""
    column = table.columns[index]
    if pa.types.is_struct(column.type):
        fields = column.flatten()
        # A struct has every key in every row, so null is how it leaves one out.
        absent = {i: np.asarray(x.is_null()) for i, x in enumerate(fields) if x.null_count}
        inner = dataclasses.replace(
            table, names=[x.name for x in column.type], columns=fields, absent=absent
        )
        return _from_columns(inner, list(range(len(fields))))
    if pa.types.is_map(column.type):
        ends = np.asarray(column.offsets)
        keys, items = (x[ends[0] : ends[-1]] for x in (column.keys, column.items))
        order = texts(keys.unique())
        return _listed(table, index, np.diff(ends), keys, items, "", tuple(order))
    entries = pc.list_flatten(column)
    if not (pa.types.is_struct(entries.type) or pa.types.is_map(entries.type)):
        return None
    (_, keys), (title, items) = (_field(table, index, entries, x) for x in (_NAME, _VALUE))
    return _listed(table, index, _lengths(column), keys, items, title)


def _parallel_lists(sheet: Sheet, key: str | None, taken: Sequence[int]) -> Source | None:
    """A column that lists values, read by one that lists their names, if the table has them."""
    table, titles = sheet.table, list(map(names.folded, sheet.titles))
    free = [i for i in sheet.data if i not in taken]
    picked = [i for i in (sheet.pick(key) if key else free) if i in free]
    values = [i for i in picked if _is_list(table.columns[i]) and not _NAME.fullmatch(titles[i])]
    if len(values) > 1 and not key:
        values = [i for i in values if _VALUE.fullmatch(titles[i])]
    if len(values) != 1:
        return None
    for index in sorted(set(free) - set(values), key=lambda i: not _NAME.fullmatch(titles[i])):
        keys = with_word_lists(table.columns[index])
        if _is_list(keys) and _names_entries(titles[index], keys, table.columns[values[0]]):
            column, title = table.columns[values[0]], table.names[values[0]] if table.names else ""
            if (uneven := _lengths(column) != _lengths(keys)).any():
                place = table.place(int(uneven.argmax()), index)
                raise ValueError(f"{place}: not one name for each value")
            entries = pc.list_flatten(keys), pc.list_flatten(column)
            return _listed(table, values[0], _lengths(column), *entries, title)
    return None


def _names_entries(title: str, keys: Any, values: Any) -> bool:
    """Whether the first lists name the second's entries, and are not text or one-hot labels."""
    flat, items, lengths = pc.list_flatten(keys), pc.list_flatten(values), _lengths(keys)
    if is_vector(flat) or is_vector(items) or not len(flat):
        return False
    if (lengths == _lengths(values)).mean() < 0.5:
        return False
    row, titled = np.repeat(np.arange(lengths.size), lengths), bool(_NAME.fullmatch(title))
    own_row = np.repeat(np.arange(lengths.size), _lengths(values))
    ranked = listings.is_ranked(own_row, parse(items, ".")[0])
    if is_text(flat):
        return _are_classes(
            title, np.asarray(flat.fill_null("").dictionary_encode().indices), row, ranked
        )
    key = parse(flat, ".")[0]
    repeated = len(np.unique(np.stack([row, key], -1), axis=0)) < key.size
    if repeated or (key % 1 != 0).any() or not titled:
        return False
    # With two classes, [1, 0] may be a one-hot label; a ranked list shows by its falling values.
    return bool(ranked or (key.max() > 1 and "token" not in title))


def _are_classes(title: str, word: np.ndarray, row: np.ndarray, ranked: bool) -> bool:
    """Whether numbered words are classes, unlike an input's tokens or a question's choices."""
    place = np.arange(row.size) - np.searchsorted(row, row)
    words, longest = word.max() + 1, place.max() + 1
    moves = np.unique(word * longest + place).size > words
    if not _NAME.fullmatch(title):
        return bool(ranked and moves and (words == longest or row[-1] + 1 >= ENOUGH_ROWS))
    return bool(ranked or words == longest or (moves and "token" not in title))


def _is_list(column: Any) -> bool:
    return hasattr(column.type, "value_type")


def _lengths(column: Any) -> np.ndarray:
    return np.asarray(pc.list_value_length(column).fill_null(0))


def _field(table: Table, index: int, entries: Any, wanted: re.Pattern[str]) -> tuple[str, Any]:
    is_map = pa.types.is_map(entries.type)
    keys = entries.keys.unique().to_pylist() if is_map else [x.name for x in entries.type]
    matching = sorted(
        (x for x in keys if wanted.fullmatch(names.folded(x))), key=lambda x: "_" in x
    )
    if not matching:
        raise ValueError(
            f"{table.name}, column {table.title(index)}: its entries have the keys "
            f"{', '.join(keys[:8])}; they need a label or token, and a score or logprob"
        )
    if is_map:
        return matching[0], pc.map_lookup(entries, pa.scalar(matching[0]), "first")
    return matching[0], entries.field(matching[0])


def _listed(
    table: Table,
    index: int,
    lengths: np.ndarray,
    keys: Any,
    items: Any,
    title: str,
    order: tuple[str, ...] | None = None,
) -> Source:
    values, wrong = parse(items, ".")
    for faulty, problem in (
        (wrong, "is not a number"),
        (np.asarray(keys.is_null()), "has no name"),
    ):
        if faulty.any():
            entry = int(faulty.argmax())
            row = int(np.searchsorted(lengths.cumsum(), entry, "right"))
            raise ValueError(f"{table.place(row, index)}: {items[entry].as_py()!r:.40} {problem}")
    return listings.source(table.name, lengths, texts(keys), values, title, order)
