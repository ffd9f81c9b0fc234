"""An input array, wherever it lies, that can be read a few rows at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

CHUNK = 2**20  # values held at once


@dataclass(frozen=True)
class Source:
    """`take(rows)` gives those rows as [rows, width]; all axes but the last count as rows."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    take: Callable[[slice], np.ndarray]
    # What a table knows beyond its values.
    titles: tuple[str, ...] | None = None
    ids: np.ndarray | None = None
    index: np.ndarray | None = None
    lines: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    doubt: str | None = None

    @property
    def leading(self) -> tuple[int, ...]:
        return self.shape[:-1] if len(self.shape) > 1 else self.shape

    @property
    def rows(self) -> int:
        return math.prod(self.leading)

    @property
    def width(self) -> int:
        return self.shape[-1] if len(self.shape) > 1 else 1

    @property
    def classes(self) -> int:
        """One column stands for two classes."""
        return max(self.width, 2)

    def whole(self) -> np.ndarray:
        return self.take(slice(0, self.rows)).reshape(self.shape)

    def place(self, row: int) -> str:
        if self.lines is not None:
            return f"{self.name}, line {self.lines[row]}"
        return f"{self.name}, row {row} (counted from 0)"


def chunk_rows(width: int) -> int:
    return max(1, CHUNK // max(width, 2))


def chunks(rows: int, width: int) -> Iterator[slice]:
    size = chunk_rows(width)
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))


def lazy(name: str, open_array: Callable[[], np.ndarray]) -> Source:
    """A source that opens its array anew for each read, so a mapped file never stays resident."""
    first = open_array()
    if first.ndim == 0 or first.size == 0:
        raise ValueError(f"{name} holds no rows (its shape is {first.shape})")

    def take(rows: slice) -> np.ndarray:
        array = open_array()
        if array.ndim <= 2 or array.flags.c_contiguous:
            part = array.reshape(-1, array.shape[-1] if array.ndim > 1 else 1)[rows]
        else:
            part = array[np.unravel_index(np.arange(rows.start, rows.stop), array.shape[:-1])]
        return np.array(part, dtype=part.dtype.newbyteorder("="), order="C")

    return Source(name, first.shape, first.dtype, take)


def in_memory(name: str, array: np.ndarray) -> Source:
    return lazy(name, lambda: array)
