"""The ways to read a text table whose lines could be a header or a row, the likeliest first."""

import dataclasses
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxreject.workflow._formats.dialect import HEAD_RECORDS
from jaxreject.workflow._formats.layout import is_whole
from jaxreject.workflow._formats.table import Table, listed_lines, looks_numeric


def by_first_row(
    table: Table, numeric: list[int], header: bool | None, is_title: Callable[[str], bool]
) -> list[Table]:
    """For a table whose first row looks like the others, but may be a header."""
    assert table.lines is not None
    first, later = _head(table)
    headed = dataclasses.replace(
        table, names=first, columns=[x[1:] for x in table.columns], lines=table.lines[1:]
    )
    judged = [i for i in numeric if first[i]] or range(len(first))
    values, rest = [first[i] for i in judged], [x[i] for x in later for i in judged]
    words = [x for i, x in enumerate(first) if x and i not in judged]
    whole = all(map(is_whole, values)) and len(set(values)) == len(values)
    counted = whole and [int(x) - int(values[0]) for x in values] == list(range(len(values)))
    numbered = counted and (values[0] == "0" or (values[0] == "1" and len(values) > 1))
    stands_out = whole and bool(later) and not any(map(is_whole, rest))
    if later and first[0] == "" and len(first) > 1 and all(map(is_whole, first[1:])):
        return [headed] if header is not False else [table]  # pandas' index and numbered header
    named = any(map(is_title, words)) and (numbered or stands_out)
    unlike = numbered and len(values) > 2 and not all(map(is_whole, rest))
    if header is None and (named or unlike):
        return [headed, table]
    no_numbers = bool(later) and not any(map(looks_numeric, first + rest))
    if not (numbered or (stands_out and len(values) > 1 and not words) or no_numbers):
        return [headed, table] if header else [table]
    if header is not None:
        return [headed, table] if header else [table, headed]
    if numbered and stands_out and not words:
        note = f"line {table.lines[0]} taken as a header (--no-header if it is data)"
        return [dataclasses.replace(headed, notes=(*table.notes, note)), table]
    doubt = f"{table.name}, line {table.lines[0]} may be a header; give --header or --no-header"
    return [dataclasses.replace(x, doubt=doubt) for x in (table, headed)]


def by_repeated_header(table: Table) -> list[Table]:
    """Files that were joined end to end have their header again among the rows."""
    if table.names is None or table.lines is None:
        return [table]
    again = np.arange(table.lines.size)
    for column in table.columns:
        if not again.size:
            return [table]
        text = pc.utf8_trim(column if again.size == len(column) else column.take(again), "\ufeff #")
        again = again[np.asarray(pc.is_in(text, pa.array(table.names, column.type)))]
    rows = {int(table.lines[i]): _row(table, i) for i in again.tolist()}
    lines = np.array([x for x, row in rows.items() if row == table.names], np.int64)
    cells = [x for row in _head(table)[1] if row != table.names for x in row if looks_numeric(x)]
    # Under a header of whole numbers, the same numbers may be a row of votes.
    sure = not all(map(is_whole, filter(None, table.names))) or not any(map(is_whole, cells))
    shuffled = [
        x for x, row in rows.items() if row != table.names and sorted(row) == sorted(table.names)
    ]
    if shuffled and sure:
        raise ValueError(
            f"{table.name}, line {shuffled[0]}: the header again, in another order; join the "
            "files by their columns' names"
        )
    if not lines.size:
        return [table]
    said = f"{table.name}: the header stands again at {listed_lines(lines)}, which was"
    dropped = without(table, lines).warning(f"{said} left out")
    return [dropped, table] if sure else [table.warning(f"{said} read as a row"), dropped]


def without(table: Table, lines: np.ndarray) -> Table:
    assert table.lines is not None
    keep = ~np.isin(table.lines, lines)
    return dataclasses.replace(
        table,
        columns=[x.filter(keep) for x in table.columns],
        lines=table.lines[keep],
        skipped=(*table.skipped, *table.lines[~keep].tolist()),
    )


def _row(table: Table, index: int) -> list[str]:
    return [x[index].as_py().strip("\ufeff #") for x in table.columns]


def _head(table: Table) -> tuple[list[str], list[list[str]]]:
    """The first row, and some later ones that differ from it."""
    parts = (x[:HEAD_RECORDS].to_pylist() for x in table.columns)
    first, *later = [[x.strip("\ufeff \t") for x in row] for row in zip(*parts, strict=True)] or [
        []
    ]
    return first, [x for x in later if x != first]
