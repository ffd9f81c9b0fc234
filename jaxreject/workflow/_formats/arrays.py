"""Arrays that are read a few rows at a time, and their binary files. Nothing is ever unpickled."""

import functools
import json
import math
import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxreject._core.chunks import Picked, chunk_rows, positions

MAX_LOADED_BYTES = 8 * 2**30  # for formats that cannot be read in chunks
_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError
_TENSOR_TYPES = {"BOOL": "?", "BF16": jnp.bfloat16} | {
    f"{letter.upper()}{8 * size}": f"<{letter}{size}" for letter in "fiu" for size in (1, 2, 4, 8)
}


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
        return _leading(self.shape)

    @property
    def rows(self) -> int:
        return math.prod(self.leading)

    @property
    def width(self) -> int:
        return self.shape[-1] if len(self.shape) > 1 else 1

    def whole(self) -> np.ndarray:
        return self.take(slice(0, self.rows)).reshape(self.shape)


def check_has_rows(name: str, shape: tuple[int, ...]) -> None:
    """An array without rows is sound. One without axes, or whose rows are empty, is not."""
    message = f"{name} holds no rows (its shape is {shape})"
    if 0 in _leading(shape):
        raise NoRows(message)
    if not shape:
        raise ValueError(f"{message}; give a value for each row")
    if 0 in shape:
        raise ValueError(message)


def _leading(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[:-1] if len(shape) > 1 else shape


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
        if part.shape[1:] != first.shape[1:] or _holds_text(part) != _holds_text(first):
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


def _holds_text(array: Lazy) -> bool:
    return array.dtype.kind in "US"


def _take(array: np.ndarray, picked: Picked) -> np.ndarray:
    if array.ndim == 1:
        part = array[picked, None]
    elif array.ndim == 2 or array.flags.c_contiguous:
        part = array.reshape(-1, array.shape[-1])[picked]
    else:
        part = array[np.unravel_index(positions(picked), array.shape[:-1])]
    return np.array(part, dtype=part.dtype.newbyteorder("="))


class Archive(NamedTuple):
    """A file of named arrays."""

    name: str
    keys: Sequence[str]
    read: Callable[[str], Lazy]

    def pick(self, key: str | None) -> Lazy:
        if not self.keys:
            raise ValueError(f"{self.name} holds no arrays")
        if key is None and len(self.keys) == 1:
            return self.read(self.keys[0])
        if key is None or key not in self.keys:
            problem = "holds several arrays" if key is None else f"has no array {key!r}"
            known = ", ".join(self.keys[:20])
            raise ValueError(f"{self.name} {problem}; pick one as FILE:KEY from {known}")
        return self.read(key)


def read_npy(path: Path) -> Lazy:
    with path.open("rb") as file:
        _check_header(str(path), file, path.stat().st_size)
    return mapped(str(path), lambda: np.load(path, mmap_mode="r", allow_pickle=False))


def read_npz(path: Path) -> Archive:
    def read(key: str) -> Lazy:
        name, member = f"{path}:{key}", members[key]
        check_loadable(name, member.file_size)
        try:
            with zipfile.ZipFile(path) as archive, archive.open(member) as file:
                _check_header(name, file, member.file_size)
                file.seek(0)
                return in_memory(name, np.lib.format.read_array(file, allow_pickle=False))
        except _DAMAGE as error:
            raise ValueError(f"{name} is truncated or damaged ({error})") from error

    try:
        with zipfile.ZipFile(path) as archive:
            members = {x.filename[:-4]: x for x in archive.filelist if x.filename.endswith(".npy")}
    except (*_DAMAGE, ValueError) as error:
        raise ValueError(f"{path} is truncated or is not an .npz archive ({error})") from error
    return Archive(str(path), list(members), read)


def read_safetensors(path: Path) -> Archive:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            keys = file.keys()
    except SafetensorError as error:
        raise ValueError(f"{path} is truncated or is not a safetensors file ({error})") from error
    # The library has validated the header, but keeps every page it reads resident.
    with path.open("rb") as raw:
        header_size = int.from_bytes(raw.read(8), "little")
        entries = json.loads(raw.read(header_size))
        start = raw.tell()

    def read(key: str) -> Lazy:
        name, entry = f"{path}:{key}", entries[key]
        shape, dtype = tuple(entry["shape"]), _TENSOR_TYPES.get(entry["dtype"])
        if dtype is None:
            raise ValueError(f"{name} holds {entry['dtype']}; save it as float16 or wider")
        check_has_rows(name, shape)
        offset = start + entry["data_offsets"][0]
        return mapped(name, lambda: np.memmap(path, dtype, "r", offset, shape))

    return Archive(str(path), keys, read)


def check_loadable(name: str, size: int) -> None:
    if size > MAX_LOADED_BYTES:
        raise ValueError(
            f"{name} holds {size / 2**30:.1f} GiB, over the {MAX_LOADED_BYTES >> 30} GiB limit "
            "for this format; save it as .npy, which is read in chunks"
        )


def _check_header(name: str, file: IO[bytes], size: int) -> None:
    npy = np.lib.format
    try:
        if npy.read_magic(file) == (1, 0):
            shape, _, dtype = npy.read_array_header_1_0(file)
        else:
            shape, _, dtype = npy.read_array_header_2_0(file)
    except (ValueError, SyntaxError, TokenError) as error:
        raise ValueError(f"{name} has no valid .npy header; save it with numpy.save") from error
    if dtype.hasobject:
        raise ValueError(
            f"{name} holds pickled Python objects, which are never loaded; "
            "save a rectangular array of numbers or strings"
        )
    promised = math.prod(shape) * dtype.itemsize
    held = size - file.tell()
    if promised > held:
        raise ValueError(f"{name} is truncated: its header promises {promised} bytes, not {held}")
    if promised < held:
        raise ValueError(
            f"{name} has {held - promised} bytes after its array; if several arrays were saved "
            "to it in turn, concatenate them and save once"
        )
    check_has_rows(name, shape)
