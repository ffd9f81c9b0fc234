"""Rows that give their values by name: in columns, mappings, or lists of a model's top few."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxreject._policy.outputs import ROUNDING
from jaxreject.workflow._formats.arrays import in_memory
from jaxreject.workflow._formats.records import with_word_lists
from jaxreject.workflow._formats.table import Table, is_text, is_vector, numbers, parse, texts
from jaxreject.workflow._inputs import listings, names
from jaxreject.workflow._inputs.kinds import SUM_SLACK
from jaxreject.workflow._inputs.picking import Sheet
from jaxreject.workflow._inputs.source import ENOUGH_ROWS, Source

_NAME = re.compile(r"(.*_|top_?k?)?(labels?|tokens?|class(es)?|names?|categor(y|ies)|indices)")
_VALUE = re.compile(
    r"(.*_|top_?k?)?((log_?)?prob(s|as?|ability|abilities)?"
    r"|(score|confidence|logit|count|vote|value)s?)"
)


def from_columns(table: Table, chosen: list[int]) -> Source:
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


def from_column(table: Table, index: int) -> Source | None:
    """A column of mappings, or of lists of records; None if it holds plain vectors."""
    column = table.columns[index]
    if pa.types.is_struct(column.type):
        fields = column.flatten()
        # A struct has every key in every row, so null is how it leaves one out.
        absent = {i: np.asarray(x.is_null()) for i, x in enumerate(fields) if x.null_count}
        inner = dataclasses.replace(
            table, names=[x.name for x in column.type], columns=fields, absent=absent
        )
        return from_columns(inner, list(range(len(fields))))
    if pa.types.is_map(column.type):
        ends = np.asarray(column.offsets)
        keys, items = (x[ends[0] : ends[-1]] for x in (column.keys, column.items))
        order = texts(keys.unique())
        return _source(table, index, np.diff(ends), keys, items, "", tuple(order))
    entries = pc.list_flatten(column)
    if not (pa.types.is_struct(entries.type) or pa.types.is_map(entries.type)):
        return None
    (_, keys), (title, items) = (_field(table, index, entries, x) for x in (_NAME, _VALUE))
    return _source(table, index, _lengths(column), keys, items, title)


def parallel_lists(sheet: Sheet, key: str | None, taken: Sequence[int]) -> Source | None:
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
            return _from_lists(table, index, keys, values[0])
    return None


def _from_lists(table: Table, named_by: int, keys: Any, values: int) -> Source:
    lengths, title = _lengths(table.columns[values]), (table.names or [""] * (values + 1))[values]
    if (uneven := lengths != _lengths(keys)).any():
        place = table.place(int(uneven.argmax()), named_by)
        raise ValueError(f"{place}: not one name for each value")
    items = pc.list_flatten(table.columns[values])
    return _source(table, values, lengths, pc.list_flatten(keys), items, title)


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
    found = sorted((x for x in keys if wanted.fullmatch(names.folded(x))), key=lambda x: "_" in x)
    if not found:
        raise ValueError(
            f"{table.name}, column {table.title(index)}: its entries have the keys "
            f"{', '.join(keys[:8])}; they need a label or token, and a score or logprob"
        )
    if is_map:
        return found[0], pc.map_lookup(entries, pa.scalar(found[0]), "first")
    return found[0], entries.field(found[0])


def _source(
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
