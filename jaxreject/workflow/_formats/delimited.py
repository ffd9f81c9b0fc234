"""CSV, TSV and whitespace tables: where the table starts, and whether it has a header."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from jaxreject.workflow._formats import dialect
from jaxreject.workflow._formats.dialect import Row
from jaxreject.workflow._formats.table import MISSING, Table, looks_numeric

_HEAD_LINES = 200
_HEAD_CHARACTERS = 2**23
_BATCH_CELLS = 2**21


def read(
    path: Path, is_title: Callable[[str], bool], header: bool | None, decimal: str | None
) -> list[Table]:
    """Every way to read the file, the likeliest first; the other inputs' row counts choose."""
    name = str(path)
    with dialect.open_text(path) as file:
        lines = file.readlines(_HEAD_CHARACTERS)
        separator = dialect.separator(path, lines[:_HEAD_LINES], decimal)
        rows = dialect.rows(name, itertools.chain(lines, file), separator)
        head = list(itertools.islice(rows, _HEAD_LINES))
        filled = [row for row in head if any(map(str.strip, row[1])) and not _is_comment(row)]
        if not filled:
            raise ValueError(f"{name} holds no rows")
        width = Counter(len(cells) for _, cells in reversed(filled)).most_common(1)[0][0]
        first = _first_data_line(name, filled, width, is_title)
        above = [row for row in head if row[0] < first and any(map(str.strip, row[1]))]
        titles, notes = _header(name, above, width)
        body = [row for row in head if row[0] >= first]
        cells = [x for line, row in filled if line >= first for x in row]
        mark = dialect.decimal_mark(name, cells, separator, decimal)
        columns, numbers, empty = _collect(name, itertools.chain(body, rows), width)
    table = _trimmed(Table(name, titles, columns, numbers, mark, notes))
    readings = [table] if titles else _by_first_row(table, header)
    if not empty.any():
        return readings
    # Rows of empty cells are NaN as pandas writes them, or blank as a spreadsheet does.
    return readings + [_without(x, numbers[empty]) for x in readings]


def _is_comment(row: Row) -> bool:
    """A hash and a space; #DIV/0! and an id such as #12 are cells."""
    return (row[1][0] + " ").startswith("# ") and not _is_data(row[1][1:])


def _is_data(cells: list[str]) -> bool:
    return any(cells) and all(looks_numeric(x) or x.strip().lower() in MISSING for x in cells)


def _is_whole(cell: str) -> bool:
    return bool(re.fullmatch(r"-?\d+", cell.strip()))


def _first_data_line(
    name: str, filled: list[Row], width: int, is_title: Callable[[str], bool]
) -> int:
    even = [row for row in filled if len(row[1]) == width]
    tail = [cells for _, cells in even[len(even) // 2 :][-10:]]
    numeric = [i for i in range(width) if 2 * sum(looks_numeric(x[i]) for x in tail) > len(tail)]
    for index, (line, cells) in enumerate(even):
        if numeric and _is_data([cells[i] for i in numeric]):
            return line
        named = any(map(is_title, cells))
        if not numeric and named and index < min(10, len(even) - 1):
            return line + 1
    if numeric or (len(filled) == 1 and width > 1):
        raise ValueError(f"{name} has no row of numbers")
    return next((line for line, cells in even if all(cells[1:])), even[0][0])


def _header(name: str, above: list[Row], width: int) -> tuple[list[str] | None, tuple[str, ...]]:
    """The header among the lines above the data, and a note of the titles skipped."""
    for line, cells in above:
        fractional = any(looks_numeric(x) and not _is_whole(x) for x in cells)
        if not _is_comment((line, cells)) and (
            _is_data(cells) or (fractional and len(cells) >= width - 1)
        ):
            raise ValueError(
                f"{name}, line {line}: neither a header nor a row of {width} values like the rest"
            )
    titles = None
    if above:
        cells = [x.strip() for x in above[-1][1]]
        commented = cells[0].startswith("#") and cells[0] != "#"
        if commented or (cells[0] == "#" and len(cells) == width + 1):  # numpy.savetxt's header
            cells = [x for x in (cells[0][1:].strip(), *cells[1:]) if x]
        if len(cells) == width - 1 > 1 and not commented:  # R leaves out the row names' cell
            cells = ["", *cells]
        while len(cells) > width and not cells[-1]:
            cells.pop()
        if len(cells) == width and (width == 1 or any(cells[1:])):
            titles = cells
    skipped = len(above) - (titles is not None)
    return titles, (f"{skipped} title lines skipped",) * (skipped > 0)


def _collect(
    name: str, rows: Iterable[Row], width: int
) -> tuple[list[Any], np.ndarray, np.ndarray]:
    """String columns, each row's line, and which rows have only empty cells."""
    blocks, batch, lines, empty = [], [], [], []
    for line, cells in rows:
        blank = not any(cells)
        if _is_comment((line, cells)) or (blank and len(cells) != width):
            continue
        if len(cells) < width or any(cells[width:]):
            raise ValueError(
                f"{name}, line {line}: {len(cells)} values, where most rows have {width}"
            )
        batch += cells[:width]
        lines.append(line)
        empty.append(blank)
        if len(batch) > _BATCH_CELLS:
            blocks.append(pa.array(batch, pa.large_string()))
            batch = []
    flat = pa.concat_arrays([*blocks, pa.array(batch, pa.large_string())])
    if len(flat) == 0:
        raise ValueError(f"{name} has a header but no rows")
    columns = [flat.take(np.arange(i, len(flat), width)) for i in range(width)]
    return columns, np.array(lines), np.array(empty)


def _trimmed(table: Table) -> Table:
    """Without the nameless, empty columns that stray separators leave at either side."""

    def used(i: int) -> bool:
        return bool((table.names and table.names[i]) or table.columns[i].buffers()[2].size)

    kept = [i for i in range(len(table.columns)) if used(i)]
    span = slice(kept[0], kept[-1] + 1)
    return dataclasses.replace(
        table, names=table.names and table.names[span], columns=table.columns[span]
    )


def _by_first_row(table: Table, header: bool | None) -> list[Table]:
    """Readings of a table whose first row looks like the others, but may be a header."""
    assert table.lines is not None
    if len(table.lines) < 2:
        return [table]
    first = [column[0].as_py().strip() for column in table.columns]
    headed = dataclasses.replace(_without(table, table.lines[:1]), names=first)
    rest = [x for column in table.columns for x in column[1:_HEAD_LINES].to_pylist()]
    if first[0] == "" and len(first) > 1 and all(map(_is_whole, first[1:])):
        return [headed]  # pandas' index and numbered header
    whole = all(map(_is_whole, first)) and len(set(first)) == len(first)
    counted = whole and [int(x) - int(first[0]) for x in first] == list(range(len(first)))
    numbered = counted and (first[0] == "0" or (first[0] == "1" and len(first) > 1))
    stands_out = whole and not any(map(_is_whole, rest))
    if numbered and len(first) > 2 and not all(map(_is_whole, rest)) and header is None:
        return [headed, table]
    if not (
        numbered or (stands_out and len(first) > 1) or not any(map(looks_numeric, first + rest))
    ):
        return [headed, table] if header else [table]
    if header is not None:
        return [headed, table] if header else [table, headed]
    if numbered and stands_out:
        note = f"line {table.lines[0]} taken as a header (--no-header if it is data)"
        return [dataclasses.replace(headed, notes=(*table.notes, note)), table]
    doubt = f"{table.name}, line {table.lines[0]} may be a header; give --header or --no-header"
    return [dataclasses.replace(x, doubt=doubt) for x in (table, headed)]


def _without(table: Table, lines: np.ndarray) -> Table:
    assert table.lines is not None
    keep = ~np.isin(table.lines, lines)
    return dataclasses.replace(
        table, columns=[x.filter(keep) for x in table.columns], lines=table.lines[keep]
    )
