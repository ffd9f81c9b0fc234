"""An array, wherever it lies, that can be read a few rows at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

CHUNK = 2**20  # values held at once
Picked = slice | np.ndarray  # some rows: a span of them, or their positions


@dataclass(frozen=True)
class Lazy:
    """`take` gives the picked rows as [rows, width]; all axes but the last count as rows."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    take: Callable[[Picked], np.ndarray]

    @property
    def leading(self) -> tuple[int, ...]:
        return self.shape[:-1] if len(self.shape) > 1 else self.shape

    @property
    def rows(self) -> int:
        return math.prod(self.leading)

    @property
    def width(self) -> int:
        return self.shape[-1] if len(self.shape) > 1 else 1

    def whole(self) -> np.ndarray:
        return self.take(slice(0, self.rows)).reshape(self.shape)


def chunk_rows(width: int) -> int:
    return max(1, CHUNK // max(width, 2))


def chunks(rows: int, width: int) -> Iterator[slice]:
    size = chunk_rows(width)
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))


def in_memory(name: str, array: np.ndarray) -> Lazy:
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"{name} holds no rows (its shape is {array.shape})")
    return Lazy(name, array.shape, array.dtype, lambda picked: _take(array, picked))


def mapped(name: str, open_array: Callable[[], np.ndarray]) -> Lazy:
    """An array that is opened anew for each read, so that a mapped file never stays resident."""
    first = in_memory(name, open_array())
    reach = 8 * chunk_rows(first.width)

    def take(picked: Picked) -> np.ndarray:
        if isinstance(picked, slice):
            return _take(open_array(), picked)
        # Scattered rows would bring in the pages around each, so they are read a stretch at a time.
        stretches = np.split(picked, np.flatnonzero(np.diff(picked // reach)) + 1)
        return np.concatenate([_take(open_array(), x) for x in stretches])

    return Lazy(name, first.shape, first.dtype, take)


def positions(picked: Picked) -> np.ndarray:
    return np.arange(picked.start, picked.stop) if isinstance(picked, slice) else picked


def _take(array: np.ndarray, picked: Picked) -> np.ndarray:
    if array.ndim == 1:
        part = array[picked, None]
    elif array.ndim == 2 or array.flags.c_contiguous:
        part = array.reshape(-1, array.shape[-1])[picked]
    else:
        part = array[np.unravel_index(positions(picked), array.shape[:-1])]
    return np.array(part, dtype=part.dtype.newbyteorder("="), order="C")
