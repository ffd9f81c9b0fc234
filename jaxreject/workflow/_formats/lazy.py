"""An array, wherever it lies, that can be read a few rows at a time."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

CHUNK = 2**20  # values held at once
Picked = slice | np.ndarray  # some rows: a span of them, or their positions


class NoRows(ValueError):
    """An input is sound, but empty."""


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


def check_has_rows(name: str, shape: tuple[int, ...]) -> None:
    if not shape or 0 in shape:
        empty = 0 in (shape[:-1] or shape)
        raise (NoRows if empty else ValueError)(f"{name} holds no rows (its shape is {shape})")


def in_memory(name: str, array: np.ndarray) -> Lazy:
    check_has_rows(name, array.shape)
    if array.dtype == "V2":  # how numpy.save writes bfloat16, for which it has no name
        array = array.view(jnp.bfloat16)
    return Lazy(name, array.shape, array.dtype, lambda picked: _take(array, picked))


def mapped(name: str, open_array: Callable[[], np.ndarray]) -> Lazy:
    """An array that is opened anew for each read, so that a mapped file never stays resident."""
    first = in_memory(name, open_array())
    reach = 8 * chunk_rows(first.width)

    def take(picked: Picked) -> np.ndarray:
        if isinstance(picked, slice):
            return in_memory(name, open_array()).take(picked)
        # Scattered rows would bring in the pages around each, so they are read a stretch at a time.
        stretches = np.split(picked, np.flatnonzero(np.diff(picked // reach)) + 1)
        return np.concatenate([in_memory(name, open_array()).take(x) for x in stretches])

    return Lazy(name, first.shape, first.dtype, take)


def joined(name: str, parts: Sequence[Lazy]) -> Lazy:
    """Arrays one after another along their first axis."""
    first = parts[0]
    for part in parts:
        if part.shape[1:] != first.shape[1:] or (part.dtype.kind in "US") != (
            first.dtype.kind in "US"
        ):
            raise ValueError(
                f"{part.name} holds {part.dtype} of shape {part.shape}, unlike {first.name} with "
                f"{first.dtype} of shape {first.shape}; shards must differ in length alone"
            )
    starts = np.cumsum([0, *(x.rows for x in parts)])
    dtype = functools.reduce(np.promote_types, (x.dtype.newbyteorder("=") for x in parts))

    def take(picked: Picked) -> np.ndarray:
        at = positions(picked)
        shard = np.searchsorted(starts, at, "right") - 1
        values = np.empty((at.size, first.width), dtype)
        for i in np.unique(shard):
            values[shard == i] = parts[i].take(at[shard == i] - starts[i])
        return values

    return Lazy(name, (sum(x.shape[0] for x in parts), *first.shape[1:]), dtype, take)


def positions(picked: Picked) -> np.ndarray:
    return np.arange(picked.start, picked.stop) if isinstance(picked, slice) else picked


def _take(array: np.ndarray, picked: Picked) -> np.ndarray:
    if array.ndim == 1:
        part = array[picked, None]
    elif array.ndim == 2 or array.flags.c_contiguous:
        part = array.reshape(-1, array.shape[-1])[picked]
    else:
        part = array[np.unravel_index(positions(picked), array.shape[:-1])]
    return np.array(part, dtype=part.dtype.newbyteorder("="))
