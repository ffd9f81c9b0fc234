"""Readers for binary array files. Nothing is ever unpickled."""

import json
import math
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError
from typing import IO

import jax.numpy as jnp
import numpy as np

from jaxreject.workflow._inputs.source import Source, in_memory, lazy

MAX_LOADED_BYTES = 8 * 2**30  # for formats that cannot be read in chunks
_TENSOR_TYPES = {"BOOL": "?", "BF16": jnp.bfloat16} | {
    f"{letter.upper()}{8 * size}": f"<{letter}{size}" for letter in "fiu" for size in (1, 2, 4, 8)
}


def read_npy(path: Path, key: str | None) -> Source:
    if key is not None:
        raise ValueError(f"{path} holds a single array; leave out ':{key}'")
    with path.open("rb") as file:
        _check_header(str(path), file, path.stat().st_size)
    return lazy(str(path), lambda: np.load(path, mmap_mode="r", allow_pickle=False))


def read_npz(path: Path, key: str | None) -> Source:
    try:
        with zipfile.ZipFile(path) as archive:
            keys = [n.removesuffix(".npy") for n in archive.namelist() if n.endswith(".npy")]
            key = pick_key(path, key, keys)
            name, member = f"{path}:{key}", archive.getinfo(f"{key}.npy")
            check_loadable(name, member.file_size)
            with archive.open(member) as file:
                _check_header(name, file, member.file_size)
                file.seek(0)
                return in_memory(name, np.lib.format.read_array(file, allow_pickle=False))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"{path} is truncated or is not an .npz archive ({error})") from error


def read_safetensors(path: Path, key: str | None) -> Source:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            key = pick_key(path, key, file.keys())
    except SafetensorError as error:
        raise ValueError(f"{path} is truncated or is not a safetensors file ({error})") from error
    # The library has validated the header, but keeps every page it reads resident.
    with path.open("rb") as raw:
        entry = json.loads(raw.read(int.from_bytes(raw.read(8), "little")))[key]
        offset = raw.tell() + entry["data_offsets"][0]
    name, shape, dtype = f"{path}:{key}", tuple(entry["shape"]), _TENSOR_TYPES.get(entry["dtype"])
    if dtype is None:
        raise ValueError(f"{name} holds {entry['dtype']}; save it as float16 or wider")
    if not shape or 0 in shape:
        raise ValueError(f"{name} holds no rows (its shape is {shape})")
    return lazy(name, lambda: np.memmap(path, dtype, "r", offset, shape))


def pick_key(path: Path, key: str | None, keys: Sequence[str]) -> str:
    if not keys:
        raise ValueError(f"{path} holds no arrays")
    if key is None and len(keys) == 1:
        return keys[0]
    if key is None or key not in keys:
        problem = "holds several arrays" if key is None else f"has no array {key!r}"
        raise ValueError(f"{path} {problem}; pick one as FILE:KEY from {', '.join(keys[:20])}")
    return key


def check_loadable(name: str, size: int) -> None:
    if size > MAX_LOADED_BYTES:
        raise ValueError(
            f"{name} holds {size / 2**30:.1f} GiB, over the {MAX_LOADED_BYTES >> 30} GiB limit "
            "for this format; save it as .npy, which is read in chunks"
        )


def _check_header(name: str, file: IO[bytes], size: int) -> None:
    npy = np.lib.format
    try:
        first = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
    except (ValueError, SyntaxError, TokenError) as error:
        raise ValueError(f"{name} has no valid .npy header; save it with numpy.save") from error
    if dtype.hasobject:
        raise ValueError(
            f"{name} holds pickled Python objects, which are never loaded; "
            "save a rectangular array of numbers or strings"
        )
    promised, held = math.prod(shape) * dtype.itemsize, size - file.tell()
    if promised > held:
        raise ValueError(f"{name} is truncated: its header promises {promised} bytes, not {held}")
    if promised < held:
        raise ValueError(
            f"{name} has {held - promised} bytes after its array; if several arrays were saved "
            "to it in turn, concatenate them and save once"
        )
    if promised == 0:
        raise ValueError(f"{name} holds no rows (its shape is {shape})")
