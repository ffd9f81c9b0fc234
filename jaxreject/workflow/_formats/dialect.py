"""How a text table is written: its separator and its decimal mark."""

import itertools
import re
from collections import Counter
from typing import NamedTuple

from jaxreject.workflow._formats import cells
from jaxreject.workflow._formats.cells import Dialect, Record
from jaxreject.workflow._formats.table import looks_numeric

HEAD_RECORDS = 200
_NO_SEPARATOR = "\x1f"
_NUMBER = re.compile(r"[^.,]*(\d+([.,]\d\d\d)*)?([.,]\d*)?([eE].*|\s*%)?")


class _Trial(NamedTuple):
    """How the first records split at one separator."""

    even: int  # records of the usual width
    digits: int  # in the cells that are numbers
    share: float  # of the cells that are numbers
    separator: str


def head(name: str, text: str, dialect: Dialect) -> list[Record]:
    """The first records, however many comments stand among them."""
    found, count = [], 0
    for record in cells.records(name, text, dialect):
        found.append(record)
        count += not is_hashed(record.cells[0])
        if count == HEAD_RECORDS or len(found) == 100 * HEAD_RECORDS:
            break
    return found


def is_hashed(cell: str) -> bool:
    """A hash and a space start a comment; #DIV/0! and an id such as #12 are cells."""
    return (cell + " ").startswith("# ")


def usual_width(records: list[Record]) -> int:
    """The commonest width of the records that hold something, and of equals the latest."""
    filled = [x.cells for x in records if any(map(str.strip, x.cells))]
    plain = [x for x in filled if not is_hashed(x[0])]
    has_rows = any(looks_numeric(cell) for x in plain for cell in x) or len(plain) > 1
    widths = Counter(map(len, reversed(plain if has_rows else filled)))
    return widths.most_common(1)[0][0] if widths else 0


def separator(name: str, text: str, named_csv: bool, decimal: str | None) -> str:
    """The separator that splits the most records evenly into numbers; the earlier wins a tie."""
    best = None
    for candidate in "\t;|, ":
        trial = _try(name, text, candidate)
        # Spaces inside names are no separator, least of all in a file that names another.
        if trial is None or (candidate == " " and trial.share <= (0.5 if named_csv else 0)):
            continue
        if best and (best.share == 1 or not _is_better(trial, best)):
            continue
        if candidate == "," and not best and _is_one_column(name, text, decimal):
            break
        best = trial
    return best.separator if best else _NO_SEPARATOR


def _is_better(trial: _Trial, best: _Trial) -> bool:
    if trial.separator == " ":
        return best.separator == "," and trial.share > best.share and trial.even >= best.even
    return (trial.digits > 0, *trial[:2]) > (best.digits > 0, *best[:2])


def _try(name: str, text: str, separator: str) -> _Trial | None:
    if separator not in text and (separator != " " or "\t" not in text):
        return None
    try:
        records = head(name, text, Dialect(separator))
    except cells.StrayQuote:
        records = head(name, text, Dialect(separator, quoted=False))
    width = usual_width(records)
    filled = [
        x.cells
        for x in records
        if any(x.cells) and (len(x.cells) == width or not is_hashed(x.cells[0]))
    ]
    even = [x for x in filled if len(x) == width]
    values = [cell for x in even[-20:] for cell in x if cell]
    if width < 2 or 2 * sum(len(x) == width for x in filled[-20:]) < len(filled[-20:]):
        return None
    numbers = [x for x in values if looks_numeric(x) and _NUMBER.fullmatch(x.strip())]
    digits = sum(map(str.isdigit, "".join(numbers)))
    return _Trial(len(even), digits, len(numbers) / len(values), separator)


def decimal_mark(name: str, texts: list[str], separator: str, given: str | None) -> str:
    numeric = [x.strip() for x in texts if looks_numeric(x)]
    commas, points = ([x for x in numeric if mark in x] for mark in ",.")
    if not commas and (separator != ";" or not points):
        return "," if separator == ";" and given == "comma" else "."
    marked = commas or points
    thousands = all(re.fullmatch(r"[1-9]\d?\d?([.,]\d\d\d)+", x) for x in marked)
    if not (commas and points) and not (thousands and any(x.isdigit() for x in numeric)):
        return "," if commas else "."
    if given is None:
        raise ValueError(
            f"{name}: the mark in {marked[0]!r} may be decimal or group thousands; "
            "give --decimal comma or --decimal point"
        )
    return "," if given == "comma" else "."


def _is_one_column(name: str, text: str, decimal: str | None) -> bool:
    """Whether lines such as 0,25 are one number each, and not two."""
    every = (x[0] for x in re.finditer(".+", text))
    held = (x for x in every if x.strip(" \t,;|") and not x.lstrip().startswith("#"))
    lines = list(itertools.islice(held, HEAD_RECORDS))
    one_number = re.compile(r"([+-]?\d+)(?:,(\d+(?:e[+-]?\d+)?))?\s*%?", re.IGNORECASE)
    matches = [one_number.fullmatch(line.strip()) for line in lines]
    start = next((i for i, match in enumerate(matches) if match), len(lines))
    if start == len(lines) or not all(matches[start:]):
        return False
    if start:
        return "," not in lines[start - 1]
    parts = [(match[1], match[2]) for match in matches if match]
    if any(
        a == "-0" or (b and ((len(b) > 1 and b[0] == "0") or not b.isdigit())) for a, b in parts
    ):
        return True
    short = all(b and len(b) <= 2 for _, b in parts)
    below_one = all(a == "0" or (a, b) == ("1", "0") for a, b in parts)
    if short and not (below_one and any(b not in ("0", "1") for _, b in parts)):
        return decimal == "comma"
    if decimal is None:
        raise ValueError(
            f"{name}: {lines[0].strip()!r} could be one number or two; "
            "give --decimal comma for one, or --decimal point for two"
        )
    return decimal == "comma"
