"""Rows in named groups."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxreject._policy.outputs import with_blanks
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
    values = with_blanks(values) if values.dtype == object else values
    distinct, inverse = np.unique(
        values.astype(str) if values.dtype.kind in "OS" else values, return_inverse=True
    )
    texts = ["" if x != x else str(x).strip() for x in distinct.tolist()]
    return _merged([re.sub(r"^(-?\d+)\.0+$", r"\1", x) for x in texts], inverse)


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
