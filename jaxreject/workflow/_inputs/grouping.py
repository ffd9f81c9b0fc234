"""Rows in named groups."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxreject._policy.outputs import is_missing
from jaxreject.workflow._inputs import answers

MOST_GROUPS = 10_000


class Groups(NamedTuple):
    """`member` is each row's position among the `names`, or -1 for a row in no group."""

    names: tuple[str, ...]
    member: np.ndarray

    def at(self, rows: np.ndarray) -> "Groups":
        return Groups(self.names, self.member[rows])

    def renamed(self, names: Mapping[str, str]) -> "Groups":
        return Groups(tuple(names.get(x, x) for x in self.names), self.member)

    def among(self, known: Sequence[str]) -> np.ndarray:
        """Each row's position among other names, or -1."""
        position = {name: i for i, name in enumerate(known)}
        return np.array([*(position.get(x, -1) for x in self.names), -1])[self.member]


def named(values: Any) -> Groups:
    """By their text, whatever its type: 7, 7.0 and "7" are one group. A blank is none."""
    values = np.asarray(values)
    if values.dtype == object:
        values = np.array(["" if is_missing(x) else str(x) for x in values.tolist()], object)
        position: dict[str, int] = {}
        inverse = np.array([position.setdefault(x, len(position)) for x in values], int)
        return _merged(list(map(_name, position)), inverse)
    distinct, inverse = np.unique(values, return_inverse=True)
    texts = np.where(distinct != distinct, "", distinct.astype(str))
    return _merged(list(map(_name, texts.tolist())), inverse)


def _name(text: str) -> str:
    text = re.sub(r"^(-?\d+)\.0+$", r"\1", text.strip())
    return text.capitalize() if text.lower() in ("true", "false") else text


def answered(values: np.ndarray) -> Groups:
    """By answer, whatever its letter case and spacing."""
    return _merged(*answers.spellings(values))


def numbered(numbers: np.ndarray) -> Groups:
    """By the number of a class, where -1 is none."""
    distinct, inverse = np.unique(numbers, return_inverse=True)
    return _merged([str(x) if x >= 0 else "" for x in distinct.tolist()], inverse)


def _merged(texts: list[str], inverse: np.ndarray) -> Groups:
    position = {x: i for i, x in enumerate(dict.fromkeys(filter(None, texts)))}
    return Groups(tuple(position), np.array([position.get(x, -1) for x in texts], int)[inverse])
