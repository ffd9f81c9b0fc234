"""The one way in: a path, an array, a frame or a tensor is opened by the reader that knows it."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxreject.workflow._formats import binary
from jaxreject.workflow._formats.lazy import Lazy, in_memory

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
_PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib", ".ckpt")


class Hints(NamedTuple):
    """What settles the reading of a text table. `is_title` knows the cells of a header."""

    is_title: Callable[[str], bool]
    header: bool | None
    decimal: str | None


def is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def locate(given: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """The longest start of the text that names a file, and the key after its colon."""
    text = os.fspath(given)
    for cut in (len(text), *(i for i in reversed(range(len(text))) if text[i] == ":")):
        if os.path.isfile(text[:cut]):
            return Path(text[:cut]), text[cut + 1 :] or None
    raise ValueError(
        f"{text} is not a regular file" if os.path.exists(text) else f"{text}: no such file"
    )


def from_file(path: Path, hints: Hints) -> Opened:
    suffix = path.suffix.lower()
    if path.stat().st_size == 0:
        raise ValueError(f"{path} is empty")
    if suffix in _ARRAYS:
        return _ARRAYS[suffix](path)
    from jaxreject.workflow._formats import delimited, records

    try:
        if suffix in _TEXT:
            return delimited.read(path, *hints)
        if suffix in _JSON + _PARQUET:
            return [(records.read_json if suffix in _JSON else records.read_parquet)(path)]
    except UnicodeError as error:
        raise ValueError(
            f"{path} is cut short or in an unknown encoding; save it as UTF-8"
        ) from error
    problem = (
        "is a pickle, which is never loaded" if suffix in _PICKLES else "is of no known format"
    )
    raise ValueError(f"{path} {problem}; save it as {', '.join(_ARRAYS)}, .csv, .parquet or .jsonl")


def from_memory(given: Any, name: str) -> Lazy | list[Any]:
    if not hasattr(given, "iloc") and not _holds_records(given):
        return in_memory(name, as_array(given, name))
    from jaxreject.workflow._formats import records

    return [(records.from_pandas if hasattr(given, "iloc") else records.from_records)(given, name)]


def as_array(given: Any, name: str) -> np.ndarray:
    if hasattr(given, "detach"):  # PyTorch; NumPy knows neither its gradients nor its bfloat16
        given = given.detach().cpu()
        given = (given.float() if "bfloat16" in str(given.dtype) else given).numpy()
    if isinstance(given, np.ma.MaskedArray):
        given = np.ma.filled(given.astype(np.float64), np.nan)
    try:
        array = np.asarray(given)
        return np.array(array.tolist()) if array.dtype == object else array
    except ValueError as error:
        raise ValueError(f"{name} is ragged; every row needs the same number of values") from error


def _holds_records(given: Any) -> bool:
    """Whether this is a list of dicts, or of lists of them, as a pipeline returns."""
    if not isinstance(given, list | tuple):
        return False
    first = next((x for x in given if not isinstance(x, list | tuple) or x), None)
    return isinstance(first[0] if isinstance(first, list | tuple) else first, Mapping)
