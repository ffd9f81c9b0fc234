"""Where a text table starts, and whether it has a header."""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from jaxreject.workflow._formats import dialect
from jaxreject.workflow._formats.cells import Record
from jaxreject.workflow._formats.dialect import is_hashed
from jaxreject.workflow._formats.lazy import NoRows
from jaxreject.workflow._formats.table import is_missing, looks_numeric


class Layout(NamedTuple):
    width: int
    numeric: list[int]  # the columns of numbers
    first: int  # the line at which the rows begin
    titles: list[str] | None
    above: list[Record]  # what stands before the rows, but for the header and blank lines


def find(
    name: str, head: list[Record], is_title: Callable[[str], bool], fitted: Collection[str]
) -> Layout:
    """`is_title` knows some cells of a header, and `fitted` are titles that are expected."""
    width = dialect.usual_width(head)
    if not width:
        raise NoRows(f"{name} holds no rows")
    even = [x for x in head if len(x.cells) == width and any(map(str.strip, x.cells))]
    numeric = _numeric_columns([x.cells for x in even], width)

    def known(record: Record) -> int:
        return sum(is_title(x.strip()) or x.strip() in fitted for x in record.cells)

    first = (
        _first_numbers(name, even, numeric)
        if numeric
        else _first_words(name, even, is_title, fitted)
    )
    above = [x for x in head if x.line < first]
    header = _header(above, width, numeric, known)
    if header:
        first = header.line + 1
    above = [x for x in above if x.line < first and x is not header]
    _check_no_data(name, [*above, *([header] if header else [])], width)
    return Layout(width, numeric, first, header and _titles(header.cells, width), above)


def is_whole(cell: str) -> bool:
    return bool(re.fullmatch(r"-?\d+", cell.strip()))


def is_data(cells: list[str]) -> bool:
    return any(map(str.strip, cells)) and all(looks_numeric(x) or is_missing(x) for x in cells)


def is_comment(cells: list[str], width: int, numeric: list[int]) -> bool:
    """A line that starts with a hash is still a row if it has a number where the rows have one."""
    if not is_hashed(cells[0]):
        return False
    if len(cells) != width or 0 in numeric:
        return True
    values = [cells[i] for i in numeric if not is_missing(cells[i])]
    return bool(values) and not any(map(looks_numeric, values))


def _numeric_columns(rows: list[list[str]], width: int) -> list[int]:
    """By the later rows, which are surely no titles."""
    rows = [x for x in rows if not is_hashed(x[0]) or any(map(looks_numeric, x[1:]))]

    def is_numeric(i: int) -> bool:
        held = [x[i] for x in rows[len(rows) > 1 :] if not is_missing(x[i]) and not is_hashed(x[i])]
        later = held[len(held) // 2 :][-10:]
        return 2 * sum(map(looks_numeric, later)) > len(later)

    return [i for i in range(width) if is_numeric(i)]


def _first_numbers(name: str, even: list[Record], numeric: list[int]) -> int:
    for line, cells in even:
        if is_data([cells[i] for i in numeric]):
            return line
    raise ValueError(f"{name} has no row of numbers")


def _first_words(
    name: str, even: list[Record], is_title: Callable[[str], bool], fitted: Collection[str]
) -> int:
    """In a table without numbers, only a known title shows the header."""
    plain = [x for x in even if not is_hashed(x.cells[0])] or even
    alone = len(even) == 1
    for line, cells in plain[: min(10, len(even) - 1) or 1]:
        titles = [x.strip() for x in cells]
        if any(map(is_title, titles)) or (fitted and set(fitted) <= set(titles)):
            return line + 1
    if alone and len(even[0].cells) > 1:
        raise NoRows(f"{name} has no row of numbers")
    return next((line for line, cells in plain if all(cells[1:])), plain[0].line)


def _header(
    above: list[Record], width: int, numeric: list[int], known: Callable[[Record], int]
) -> Record | None:
    """The last line that could be one, unless an earlier line has more of the known titles."""

    def has_titles(record: Record) -> bool:
        titles = _titles(record.cells, width)
        return titles is not None and not (numeric and all(is_missing(titles[i]) for i in numeric))

    able = [x for x in above if has_titles(x)]
    if numeric == [0]:  # it may be pandas' index, which has no title
        able += [x for x in above[-1:] if _is_indexed(x, width) and (known(x) or not able)]
    able = [x for x in able if not is_hashed(x.cells[0]) or known(x)] or able
    if not able:
        return None
    best = max(reversed(able), key=known)
    # What follows an unknown header must be rows or comments, or else it was a title.
    later = [x.cells for x in above if x.line > best.line and any(map(str.strip, x.cells))]
    fits = all(len(x) == width or is_hashed(x[0]) for x in later)
    return best if known(best) or (fits and not (later and is_hashed(best.cells[0]))) else None


def _is_indexed(record: Record, width: int) -> bool:
    return len(record.cells) == width > 1 and not record.cells[0] and all(record.cells[1:])


def _titles(cells: list[str], width: int) -> list[str] | None:
    cells = [x.strip() for x in cells]
    commented = cells[0].startswith("#") and cells[0] != "#"
    if commented or (cells[0] == "#" and len(cells) == width + 1):  # numpy.savetxt's header
        cells = [x for x in (cells[0][1:].strip(), *cells[1:]) if x]
    if len(cells) == width - 1 > 1 and not commented:  # R leaves out the row names' cell
        cells = ["", *cells]
    while len(cells) > width and not cells[-1]:
        cells.pop()
    return cells if len(cells) == width and any(cells[width > 1 :]) else None


def _check_no_data(name: str, above: list[Record], width: int) -> None:
    for line, cells in above:
        fractional = any(looks_numeric(x) and not is_whole(x) for x in cells)
        if not is_hashed(cells[0]) and (is_data(cells) or (fractional and len(cells) >= width - 1)):
            raise ValueError(
                f"{name}, line {line}: neither a header nor a row of {width} values like the rest"
            )
