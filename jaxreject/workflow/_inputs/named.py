"""Rows that give their values by name: in columns, mappings, or lists of a model's top few."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxreject.workflow._formats.lazy import in_memory
from jaxreject.workflow._formats.table import Table, is_text, is_vector, numbers, parse, texts
from jaxreject.workflow._inputs import listings, names
from jaxreject.workflow._inputs.picking import Sheet
from jaxreject.workflow._inputs.source import Source

_NAME = re.compile(r"(top_?k?_)?(labels?|tokens?|class(es)?|class_names?|names?|category|indices)")
_VALUE = re.compile(
    r"(top_?k?_)?((log_?)?prob(s|as?|ability|abilities)?|(score|confidence|logit|count|vote|value)s?)"
)


def from_columns(table: Table, chosen: list[int]) -> Source:
    """A column for each class. Where records leave a key out of votes or shares, it is 0."""
    values, titles = numbers(table, chosen), table.names and tuple(table.names[i] for i in chosen)
    if titles and len(set(titles)) < len(titles):
        raise ValueError(f"{table.name} has two columns of one name, so its classes are unclear")
    if titles and len(chosen) > 1 and table.absent.keys() & set(chosen):
        given = ~np.stack([table.absent.get(i, np.zeros(len(values), bool)) for i in chosen], -1)
        short = np.where(given, values, 0)[given.any(-1) & ~given.all(-1)]
        votes = ~(values < 0).any() and not (values % 1 > 0).any()
        if votes or (np.abs(short.sum(-1) - 1) < 0.01).all():
            entries = np.array(titles, object)[given.nonzero()[1]], values[given]
            return listings.source(table.name, given.sum(-1), *entries, "", order=titles)
    return Source.of(in_memory(table.name, values), titles=titles or None)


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


def parallel_lists(sheet: Sheet, key: str | None, taken: Sequence[int]) -> tuple[int, int] | None:
    """A column that lists names beside one that lists their values, if the table has them."""
    table = sheet.table
    lists = [i for i in sheet.data if hasattr(table.columns[i].type, "value_type")]
    lists = [i for i in lists if i not in taken]
    keys = [i for i in lists if _NAME.fullmatch(names.folded(sheet.titles[i]))]
    values = [i for i in (sheet.pick(key) if key else lists) if i in lists and i not in keys]
    if len(values) > 1 and not key:
        values = [i for i in values if _VALUE.fullmatch(names.folded(sheet.titles[i]))]
    if len(values) != 1:
        return None
    found = [i for i in keys if _names_entries(table.columns[i], table.columns[values[0]])]
    return (found[0], values[0]) if found else None


def from_lists(table: Table, keys: int, values: int) -> Source:
    lengths, title = _lengths(table.columns[values]), (table.names or [])[values]
    if (uneven := lengths != _lengths(table.columns[keys])).any():
        raise ValueError(f"{table.place(int(uneven.argmax()), keys)}: not one name for each value")
    flat = (pc.list_flatten(table.columns[i]) for i in (keys, values))
    return _source(table, values, lengths, next(flat), next(flat), title)


def _names_entries(keys: Any, values: Any) -> bool:
    """Whether the first lists name the second's entries, and are not text or one-hot labels."""
    flat, lengths = pc.list_flatten(keys), _lengths(keys)
    if is_vector(flat) or is_vector(pc.list_flatten(values)):
        return False
    if (lengths == _lengths(values)).mean() < 0.5:
        return False
    if is_text(flat):
        return True
    row, key = np.repeat(np.arange(lengths.size), lengths), parse(flat, ".")[0]
    if len(np.unique(np.stack([row, key], -1), axis=0)) < key.size or (key % 1 != 0).any():
        return False
    # With two classes, [1, 0] may be a one-hot label; a ranked list shows by its falling values.
    return bool(key.max() > 1 or listings.is_ranked(row, parse(pc.list_flatten(values), ".")[0]))


def _lengths(column: Any) -> np.ndarray:
    return np.asarray(pc.list_value_length(column).fill_null(0))


def _field(table: Table, index: int, entries: Any, wanted: re.Pattern[str]) -> tuple[str, Any]:
    is_map = pa.types.is_map(entries.type)
    keys = entries.keys.unique().to_pylist() if is_map else [x.name for x in entries.type]
    found = [x for x in keys if wanted.fullmatch(names.folded(x))]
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
