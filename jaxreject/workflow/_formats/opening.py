"""The one way in: a path, an array, a frame or a tensor is opened by the reader that knows it."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxreject.workflow._formats import binary
from jaxreject.workflow._formats.lazy import Lazy, NoRows, in_memory, joined

# A table comes as a list of its possible readings, the likeliest first.
Opened = Lazy | binary.Archive | list[Any]

_ARRAYS: dict[str, Callable[[Path], Opened]] = {
    ".npy": binary.read_npy,
    ".npz": binary.read_npz,
    ".safetensors": binary.read_safetensors,
}
_TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat", "")
_JSON = (".jsonl", ".ndjson", ".json")
_PARQUET = (".parquet", ".pq")
_PACKED = (".gz", ".bz2", ".zst")
_PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib", ".ckpt")


class Hints(NamedTuple):
    """What settles the reading of a table: cells that are surely titles, and the user's options."""

    is_title: Callable[[str], bool]
    fitted: Collection[str]
    header: bool | None
    decimal: str | None


class Located(NamedTuple):
    """A file, or shards to be read as one, and the key that picks a part."""

    name: str
    paths: tuple[Path, ...]
    key: str | None


def is_path(given: Any) -> bool:
    """Whether this names a file or a folder, or is a list of shards."""
    if isinstance(given, list | tuple) and given:
        return all(isinstance(x, os.PathLike) or _names_shard(x) for x in given)
    return isinstance(given, str | os.PathLike)


def locate(given: Any) -> Located:
    if isinstance(given, list | tuple):
        parts = [locate(x) for x in given]
        if len({x.key for x in parts}) > 1:
            raise ValueError(f"{parts[0].name} and the other shards need one key after the colon")
        paths = tuple(path for x in parts for path in x.paths)
        more = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
        return Located(f"{paths[0]}{more}", paths, parts[0].key)
    text = os.fspath(given)
    # The longest start of the text that names a file is the file, and the rest is the key.
    for cut in (len(text), *(i for i in reversed(range(len(text))) if text[i] == ":")):
        path, key = Path(text[:cut]), text[cut + 1 :] or None
        if os.path.isfile(text[:cut]) or os.path.isdir(text[:cut]):
            return Located(str(path), _shards(path) if path.is_dir() else (path,), key)
    raise ValueError(
        f"{text} is not a regular file" if os.path.exists(text) else f"{text}: no such file"
    )


def from_files(name: str, paths: tuple[Path, ...], hints: Hints) -> Opened:
    suffixes = {x.suffix.lower() for x in paths}
    if len(paths) == 1 and not suffixes <= set(_PARQUET):
        return _from_file(paths[0], hints)
    if suffixes == {".npy"}:
        return _from_npy_shards(name, paths)
    if not suffixes <= set(_PARQUET):
        raise ValueError(f"{name}: shards must be all .npy or all Parquet files")
    from jaxreject.workflow._formats import records

    return [records.read_parquet(name, paths)]


def from_memory(given: Any, name: str, hints: Hints) -> Lazy | list[Any]:
    is_frame = any(hasattr(given, x) for x in ("iloc", "__arrow_c_stream__", "__arrow_c_array__"))
    if not is_frame and not _holds_records(given):
        return in_memory(name, as_array(given, name))
    from jaxreject.workflow._formats import records

    if is_frame:
        return [records.from_frame(given, name)]
    return [records.from_records(given, name, hints.is_title)]


def _names_shard(given: Any) -> bool:
    return isinstance(given, str) and bool(re.search(r"\.(npy|parquet|pq)(:|$)", given, re.I))


def _shards(folder: Path) -> tuple[Path, ...]:
    """Its files in the order of their names, with part-2 before part-10."""
    paths = [x for x in folder.iterdir() if not x.name.startswith((".", "_"))]
    stems = {re.sub(r"[\d_.-][\da-f_.-]*", "", x.stem.lower()) for x in paths}
    if len(stems) != 1 or not all(x.is_file() and _names_shard(x.name) for x in paths):
        raise ValueError(
            f"{folder} is a folder, but not one of numbered .npy or Parquet shards and nothing "
            "else; name a file in it"
        )

    def order(path: Path) -> list[Any]:
        return [int(x) if i % 2 else x for i, x in enumerate(re.split(r"(\d+)", path.name))]

    return tuple(sorted(paths, key=order))


def _from_npy_shards(name: str, paths: tuple[Path, ...]) -> Lazy:
    parts = []
    for path in paths:
        with contextlib.suppress(NoRows):
            parts.append(binary.read_npy(path))
    if not parts:
        raise NoRows(f"{name} holds no rows")
    return joined(name, parts)


def _from_file(path: Path, hints: Hints) -> Opened:
    packed = path.suffix.lower() in _PACKED
    suffix = (path.with_suffix("") if packed else path).suffix.lower()
    if path.stat().st_size == 0:
        raise (NoRows if suffix in _TEXT + _JSON else ValueError)(f"{path} is empty")
    if suffix in _ARRAYS and not packed:
        return _ARRAYS[suffix](path)
    if suffix not in _TEXT + _JSON:
        pickled = suffix in _PICKLES
        problem = "is a pickle, which is never loaded" if pickled else "is of no known format"
        raise ValueError(
            f"{path} {problem}; save it as {', '.join(_ARRAYS)}, .csv, .parquet or .jsonl"
        )
    from jaxreject.workflow._formats import arrow, delimited, records

    if suffix in _JSON:
        try:
            return [records.read_json(path, hints.is_title)]
        except UnicodeError as error:
            raise ValueError(f"{path} holds half of a Unicode character ({error})") from error
    tables = delimited.read(path, *hints)
    return [dataclasses.replace(x, columns=list(map(arrow.with_lists, x.columns))) for x in tables]


def as_array(given: Any, name: str) -> np.ndarray:
    if hasattr(given, "detach"):  # PyTorch; NumPy knows neither its gradients nor its bfloat16
        given = given.detach().cpu()
        given = (given.float() if "bfloat16" in str(given.dtype) else given).numpy()
    if isinstance(given, np.ma.MaskedArray):
        given = np.ma.filled(given.astype(np.float64), np.nan)
    try:
        array = np.asarray(given)
        return np.array(array.tolist()) if array.dtype.kind in "OT" else array
    except ValueError as error:
        raise ValueError(f"{name} is ragged; every row needs the same number of values") from error


def _holds_records(given: Any) -> bool:
    """Whether this is a list of dicts, or of lists of them, as a pipeline returns."""
    objects = isinstance(given, np.ndarray) and given.dtype == object and given.ndim == 1
    if not (objects or isinstance(given, list | tuple)):
        return False
    first = next((x for x in given if not isinstance(x, list | tuple) or x), None)
    return isinstance(first[0] if isinstance(first, list | tuple) else first, Mapping)
