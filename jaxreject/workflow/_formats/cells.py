"""Splitting text into cells, and knowing the line of each."""

import contextlib
import csv
import io
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

MAX_ROW_BYTES = 2**24


class Dialect(NamedTuple):
    """Without `quoted`, a quotation mark is a character like any other."""

    separator: str
    quoted: bool = True


class Record(NamedTuple):
    line: int
    cells: list[str]


class Grid(NamedTuple):
    """The records of one width as columns of text, and the `uneven` others; no blank line."""

    columns: list[Any]
    lines: np.ndarray
    uneven: list[Record]
    spanning: dict[int, str]  # the text of each record that takes several lines, by its first
    separator: str


class StrayQuote(ValueError):
    """A quotation mark opens a cell that no other closes properly."""


def records(name: str, text: str, dialect: Dialect) -> Iterator[Record]:
    """The records of any width, lazily and slowly, without blank lines."""
    taken: list[str] = []

    def lines() -> Iterator[str]:
        for match in re.finditer(".*\n", text):
            spaced = dialect.separator == " "
            taken.append(match[0].replace("\t", " ").strip() + "\n" if spaced else match[0])
            yield taken[-1]

    line, reader = 1, _reader(lines(), dialect)
    while (cells := _next(name, line, reader)) is not None:
        if len(taken) > 1 or any("\n" in x for x in cells):
            _check_quotes(name, line, "".join(taken), dialect)
        if "".join(taken).strip(" \n"):
            yield Record(line, cells)
        line += len(taken)
        taken.clear()


def grid(name: str, text: str, dialect: Dialect, width: int) -> Grid:
    has_quotes = dialect.quoted and '"' in text
    spaced = " " in text or dialect.separator == " "
    data = (_tidy(text, dialect) if spaced else text).encode()
    columns, odd = _split(name, data, dialect, width)
    if spaced:
        columns = [pc.utf8_ltrim(x, " ") for x in columns]
    # Arrow counts records, so each line break inside a cell moves all later lines down by one.
    even = np.delete(np.arange(len(columns[0]) + len(odd)), list(odd))
    breaks = np.zeros(even.size + len(odd), np.int64)
    if has_quotes:
        breaks[even] = sum(np.asarray(pc.count_substring(x, "\n")) for x in columns)
        breaks[list(odd)] = [x.count("\n") for x in odd.values()]
    lines = 1 + np.arange(breaks.size) + breaks.cumsum() - breaks

    blank = is_empty(columns)
    starts = _line_starts(data) if blank.any() or breaks.any() else np.empty(0, np.int64)
    blank[blank] = [not data[starts[x - 1] : starts[x]].strip(b" \n") for x in lines[even[blank]]]
    spanning = {
        int(first): data[starts[first - 1] : starts[min(last, starts.size - 1)]].decode()
        for first, last in zip(lines[breaks > 0], (lines + breaks)[breaks > 0], strict=True)
    }
    for line, raw in spanning.items():
        _check_quotes(name, line, raw, dialect)
    uneven = [_uneven(name, int(lines[i]), raw, dialect) for i, raw in odd.items() if raw.strip()]
    columns = [x.filter(~blank) for x in columns] if blank.any() else columns
    return Grid(columns, lines[even[~blank]], uneven, spanning, dialect.separator)


def is_empty(columns: list[Any]) -> np.ndarray:
    """Which rows hold nothing in any of these columns."""
    empty = np.ones(len(columns[0]), bool)
    for column in columns:
        if empty.any():
            empty &= np.asarray(pc.binary_length(column)) == 0
    return empty


def _reader(lines: Any, dialect: Dialect) -> Iterator[list[str]]:
    quoting: Any = csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=dialect.separator, skipinitialspace=True, quoting=quoting)


def _next(name: str, line: int, reader: Iterator[list[str]]) -> list[str] | None:
    usual = csv.field_size_limit(MAX_ROW_BYTES)
    try:
        return next(reader, None)
    except csv.Error as error:
        raise StrayQuote(f"{name}, line {line}: {error}; is a quote open?") from error
    finally:
        csv.field_size_limit(usual)


def _tidy(text: str, dialect: Dialect) -> str:
    """Without the padding that Arrow would take for cells, or for text before a quotation mark."""
    separator = re.escape(dialect.separator)
    kept = rf'((?<![^\n{separator}])"[^"]*+(?:""[^"]*+)*+")' if dialect.quoted else "((?!))"
    if dialect.separator == " ":
        text = text.replace("\t", " ")
        padded = text.startswith(" ") or any(x in text for x in ("  ", " \n", "\n "))
        return re.sub(rf"{kept}|^ +| ++$|(?<= ) +", r"\1", text, flags=re.M) if padded else text
    padded = dialect.quoted and ' "' in text
    return re.sub(rf'{kept}|(?<![^\n{separator}]) ++(?=")', r"\1", text) if padded else text


def _split(
    name: str, data: bytes, dialect: Dialect, width: int
) -> tuple[list[Any], dict[int, str]]:
    """The columns, and the text of each record of another width by its place among all."""
    titles, odd = list(map(str, range(width))), {}

    def set_aside(row: Any) -> str:
        odd[row.number - 1] = row.text
        return "skip"

    parsing = pyarrow.csv.ParseOptions(
        delimiter=dialect.separator,
        quote_char='"' if dialect.quoted else False,
        newlines_in_values=True,
        ignore_empty_lines=False,
        invalid_row_handler=set_aside,
    )
    typing = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(titles, pa.string()), check_utf8=False
    )
    # A block must hold a row. Small ones stay in cache, and are twice as fast.
    for block in (MAX_ROW_BYTES // 16, MAX_ROW_BYTES):
        # Only on one thread does Arrow number the rows that it sets aside.
        reading = pyarrow.csv.ReadOptions(use_threads=False, block_size=block, column_names=titles)
        with contextlib.suppress(pa.ArrowInvalid):
            return pyarrow.csv.read_csv(
                pa.BufferReader(data), reading, parsing, typing
            ).columns, odd
    raise StrayQuote(
        f"{name} has a row over the limit of {MAX_ROW_BYTES >> 20} MiB; is a quote open?"
    )


def _line_starts(data: bytes) -> np.ndarray:
    return np.r_[0, np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1]


def _uneven(name: str, line: int, raw: str, dialect: Dialect) -> Record:
    cells = _next(name, line, _reader(io.StringIO(raw + "\n"), dialect)) or []
    if any("\n" in x for x in cells):
        _check_quotes(name, line, raw + "\n", dialect)
    return Record(line, cells)


def _check_quotes(name: str, line: int, raw: str, dialect: Dialect) -> None:
    """Only a cell that is quoted by the rules may hold a line break; a stray mark joins rows."""
    separator = re.escape(dialect.separator)
    padding = "" if dialect.separator == " " else " *+"
    cell = rf'{padding}(?:"[^"]*+(?:""[^"]*+)*+"{padding}|(?!")[^{separator}\n]*+)'
    if not re.fullmatch(rf"{cell}(?:{separator}{cell})*+\n", raw):
        raise StrayQuote(
            f"{name}, line {line}: a quotation mark opens a cell and is not closed; quote the "
            "whole cell, and double the marks inside it"
        )
