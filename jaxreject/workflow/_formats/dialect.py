"""How a text file is written: its encoding, its separator and its decimal mark."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

from jaxreject.workflow._formats.table import looks_numeric

MAX_TEXT_BYTES = 2 * 2**30
Row = tuple[int, list[str]]  # a line number and its cells

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NO_SEPARATOR = "\x1f"


def open_text(path: Path) -> TextIO:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise ValueError(
            f"{path} is over the {MAX_TEXT_BYTES >> 30} GiB limit for text; save it as .npy, "
            "which is read in chunks"
        )
    return path.open(encoding=_encoding(path))


def rows(name: str, lines: Iterable[str], separator: str) -> Iterator[Row]:
    """Every row that is not a blank line."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if cells:
                yield reader.line_num, cells
    except csv.Error as error:
        raise ValueError(f"{name}, line {reader.line_num}: {error}; is a quote open?") from error


def separator(path: Path, head: list[str], decimal: str | None) -> str:
    """The separator that splits the last of these lines evenly, into the most numbers."""
    lines = [x for x in head if x.strip(" \t\n,;|") and not x.lstrip().startswith("#")]
    best, best_share = _NO_SEPARATOR, -1.0
    for candidate in "\t;|, ":
        try:
            split = [cells for _, cells in rows(path.name, lines[-20:], candidate)]
        except ValueError:
            continue
        width, count = Counter(map(len, reversed(split))).most_common(1)[0] if split else (0, 0)
        cells = [x for row in split if len(row) == width for x in row if x]
        if width < 2 or 2 * count < len(split) or not cells:
            continue
        share = sum(map(looks_numeric, cells)) / len(cells)
        # Spaces inside names are no separator, least of all in a file that names another.
        if candidate == " " and share <= (0.5 if path.suffix.lower() in (".csv", ".tsv") else 0):
            continue
        if candidate == "," and _is_one_column(path, lines, decimal):
            return best
        if share > best_share and (best == _NO_SEPARATOR or (candidate, best) == (" ", ",")):
            best, best_share = candidate, share
    return best


def decimal_mark(name: str, cells: list[str], separator: str, given: str | None) -> str:
    numeric = [x.strip() for x in cells if looks_numeric(x)]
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


def _is_one_column(path: Path, lines: list[str], decimal: str | None) -> bool:
    """Whether lines such as 0,25 are one number each, and not two."""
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
            f"{path}: {lines[0].strip()!r} could be one number or two; "
            "give --decimal comma for one, or --decimal point for two"
        )
    return decimal == "comma"


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        block = file.read(2**20)
        for mark, encoding in _MARKS:
            if block.startswith(mark):
                return encoding
        if block[1::2].count(0) > len(block) / 3 and not block[::2].count(0):
            return "utf-16-le"
        if b"\0" in block or block.startswith((b"\x80", b"\x93NUMPY")):
            raise ValueError(f"{path} is binary, not text; does it have the right extension?")
        decoder = codecs.getincrementaldecoder("utf-8")()
        try:
            while block:
                decoder.decode(block)
                block = file.read(2**20)
            decoder.decode(b"", final=True)
        except UnicodeDecodeError:
            return "cp1252"
    return "utf-8-sig"
