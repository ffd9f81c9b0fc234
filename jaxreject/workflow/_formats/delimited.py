"""CSV, TSV and whitespace tables. Each line is the header, a row, blank, or reported as skipped."""

import dataclasses
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxreject.workflow._formats import cells, decoding, dialect, layout, readings
from jaxreject.workflow._formats.cells import Dialect, Grid
from jaxreject.workflow._formats.layout import Layout
from jaxreject.workflow._formats.lazy import NoRows
from jaxreject.workflow._formats.table import Table, is_missing, listed_lines


class _File(NamedTuple):
    name: str
    text: str
    is_title: Callable[[str], bool]
    fitted: Collection[str]
    header: bool | None
    decimal: str | None


def read(
    path: Path,
    is_title: Callable[[str], bool],
    fitted: Collection[str],
    header: bool | None,
    decimal: str | None,
) -> list[Table]:
    """Every way to read the file, the likeliest first; the other inputs' row counts choose."""
    file = _File(str(path), decoding.read(path), is_title, fitted, header, decimal)
    named_csv = bool({".csv", ".tsv"} & {x.lower() for x in path.suffixes})
    separator = dialect.separator(file.name, file.text, named_csv, decimal)
    try:
        tables, joined = _read(file, Dialect(separator))
    except cells.StrayQuote as error:
        if not (literal := _read_literally(file, separator)):
            raise ValueError(error) from error
        return literal
    if joined is None:
        return tables
    doubt = (
        f"{file.name}, line {joined}: a quoted cell runs over lines that look like rows; if they "
        "are, quote each cell that holds a quotation mark, and if not, save it as Parquet"
    )
    return [
        dataclasses.replace(x, doubt=doubt).warning(doubt)
        for x in tables + _read_literally(file, separator)
    ]


def _read_literally(file: _File, separator: str) -> list[Table]:
    try:
        tables, _ = _read(file, Dialect(separator, quoted=False))
    except ValueError:
        return []
    note = "quotation marks read as text"
    return [
        dataclasses.replace(
            x, names=x.names and [y.strip('"') for y in x.names], notes=(*x.notes, note)
        )
        for x in tables
    ]


def _read(file: _File, written: Dialect) -> tuple[list[Table], int | None]:
    """The readings, and the line of a quoted cell that may have swallowed rows."""
    head = dialect.head(file.name, file.text, written)
    shape = layout.find(file.name, head, file.is_title, file.fitted)
    values = [
        x for line, row in head if line >= shape.first and len(row) == shape.width for x in row
    ]
    mark = dialect.decimal_mark(file.name, values, written.separator, file.decimal)
    grid = cells.grid(file.name, file.text, written, shape.width)
    found = []
    for start, warning in _starts(file.name, shape):
        table = _rows(file.name, grid, shape, start)
        table = dataclasses.replace(table, decimal=mark, warnings=(warning,) if warning else ())
        found += _readings(table, shape, file)
    joined = (x for x, raw in grid.spanning.items() if _joins_rows(raw, written.separator, shape))
    return found, next(joined, None)


def _starts(name: str, shape: Layout) -> list[tuple[int, str | None]]:
    """The lines at which the rows may begin, each with its warning."""
    even = [x for x in shape.above if len(x.cells) == shape.width]
    blank = [x.line for x in even if all(is_missing(x.cells[i]) for i in shape.numeric)]
    adjacent = [x.line for x in shape.above[-len(blank) :]] == blank
    if blank and adjacent and shape.numeric and not shape.titles:
        warning = f"{name}: {listed_lines(blank)} may be a row without values, but was skipped"
        return [(shape.first, warning), (blank[0], None)]
    full = [
        x.line
        for x in even
        if shape.width > 1 and all(x.cells) and not dialect.is_hashed(x.cells[0])
    ]
    warning = f"{name}: {listed_lines(full)} has a cell for each column, but was skipped as a title"
    return [(shape.first, warning if full else None)]


def _rows(name: str, grid: Grid, shape: Layout, start: int) -> Table:
    """The records from line `start` on, less the comments."""
    begin = int(np.searchsorted(grid.lines, start))
    table = Table(name, shape.titles, [x[begin:] for x in grid.columns], grid.lines[begin:])
    skipped, padded = [x.line for x in shape.above if x.line < start], []
    for record in (x for x in grid.uneven if x.line >= start):
        if not any(record.cells) or layout.is_comment(record.cells, shape.width, shape.numeric):
            skipped.append(record.line)
        elif len(record.cells) < shape.width or any(record.cells[shape.width :]):
            problem = f"{len(record.cells)} values, where most rows have {shape.width}"
            if any(grid.separator in x or "\n" in x for x in record.cells):
                raise cells.StrayQuote(f"{name}, line {record.line}: {problem}; is a quote stray?")
            raise ValueError(f"{name}, line {record.line}: {problem}")
        else:
            padded.append(record)
    table = dataclasses.replace(_with_rows(table, padded), skipped=tuple(skipped))
    assert table.lines is not None
    is_hashed = pc.starts_with(table.columns[0], "#")
    hashed = np.flatnonzero(is_hashed)
    if not hashed.size:
        return table
    found = zip(hashed, *(x.filter(is_hashed).to_pylist() for x in table.columns), strict=True)
    comments = [i for i, *row in found if layout.is_comment(row, shape.width, shape.numeric)]
    return readings.without(table, table.lines[comments]) if comments else table


def _with_rows(table: Table, more: list[cells.Record]) -> Table:
    """With the rows that have stray separators at their end put back in their places."""
    if not more or table.lines is None:
        return table
    lines = np.r_[table.lines, [x.line for x in more]]
    order = np.argsort(lines)
    columns = [
        pa.chunked_array([*column.chunks, pa.array([x.cells[i] for x in more], column.type)]).take(
            order
        )
        for i, column in enumerate(table.columns)
    ]
    return dataclasses.replace(table, columns=columns, lines=lines[order])


def _readings(table: Table, shape: Layout, file: _File) -> list[Table]:
    assert table.lines is not None
    if not table.lines.size:
        raise NoRows(f"{table.name} has a header but no rows")
    # A row with no value is NaN as pandas writes it, or else a spreadsheet's blank row or comment.
    hashed = np.asarray(pc.starts_with(table.columns[0], "# "))
    if shape.numeric and hashed.any():
        hashed = hashed & cells.is_empty([table.columns[i] for i in shape.numeric])
    optional = table.lines[cells.is_empty(table.columns) | hashed]
    found = [table]
    if not table.names:
        found = readings.by_first_row(table, shape.numeric, file.header, file.is_title)
    found = [y for x in found for y in readings.by_repeated_header(x)]
    if optional.size:
        found += [readings.without(x, optional) for x in found]
    return [_trimmed(x) for x in found]


def _trimmed(table: Table) -> Table:
    """Without the nameless, empty columns that stray separators leave at either side."""

    def is_used(i: int) -> bool:
        return bool(table.names and table.names[i]) or not cells.is_empty([table.columns[i]]).all()

    every = range(len(table.columns))
    first, last = (next(filter(is_used, x), 0) for x in (every, reversed(every)))
    span = slice(first, last + 1)
    return dataclasses.replace(
        table, names=table.names and table.names[span], columns=table.columns[span]
    )


def _joins_rows(raw: str, separator: str, shape: Layout) -> bool:
    """Whether the first and the last line of a record would each be a row, but for the quotes."""
    lines = raw.rstrip("\n").split("\n")
    ends = [x.split(None if separator == " " else separator) for x in (lines[0], lines[-1])]
    return all(
        len(row) == shape.width
        and all(layout.is_data([row[i]]) or not row[i].strip() for i in shape.numeric)
        for row in ends
    )
