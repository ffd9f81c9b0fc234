"""When two answers, or two groups' names, are the same."""

import decimal
import re
from typing import Any

import numpy as np

from jaxreject._core.groups import Groups
from jaxreject._core.logs import is_missing
from jaxreject._core.text import folded


def written(values: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Each distinct value as text, and each row's place among them."""
    if values.dtype.kind in "biuf":
        distinct, inverse = np.unique(values, return_inverse=True)
        return np.where(distinct != distinct, "", distinct.astype(str)).tolist(), inverse
    position: dict[Any, int] = {}
    held = np.char.decode(values) if values.dtype.kind == "S" else values
    cells = held.tolist()
    if set(map(type, cells)) != {str}:
        cells = ["" if is_missing(cell) else str(cell) for cell in cells]
    inverse = np.array([position.setdefault(x, len(position)) for x in cells], int)
    return list(position), inverse


def spellings(values: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The same in a standard spelling, in which numbers go by value."""
    texts, inverse = written(values)
    return list(map(spelling, texts)), inverse


def spelling(text: str) -> str:
    word = folded(text)
    if re.fullmatch(r"-?[1-9]\d?\d?(,\d\d\d)+(\.\d+)?", word):
        text = word.replace(",", "")
    try:
        value = decimal.Decimal({"false": "0", "true": "1"}.get(word, text))
    except decimal.InvalidOperation:
        return word
    if not value.is_finite() or abs(value.adjusted()) > 100 or "_" in word:
        return word
    digits = f"{value:f}" if value else "0"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def groups_by_text(values: Any) -> Groups:
    """By their text, whatever its type: 7, 7.0 and "7" are one group. A blank is none."""
    texts, inverse = written(np.asarray(values))
    return Groups.of(list(map(_group_name, texts)), inverse)


def without_point(name: str) -> str:
    """7 for 7.0, which is what a blank or a merge in pandas makes of an id or a group."""
    if "." not in name:  # as in most ids, of which there may be millions
        return name
    whole, _, decimals = name.partition(".")
    is_whole = set(decimals) == {"0"} and whole.removeprefix("-").isdecimal()
    return whole if is_whole else name


def _group_name(text: str) -> str:
    text = without_point(text.strip())
    return text.capitalize() if text.lower() in ("true", "false") else text


def groups_by_answer(values: np.ndarray) -> Groups:
    """By answer, whatever its letter case and spacing."""
    return Groups.of(*spellings(values))
