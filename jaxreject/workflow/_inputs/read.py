"""The one way in: a path, FILE:KEY, an array, a frame or a tensor becomes a Source."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxreject.workflow._inputs import binary
from jaxreject.workflow._inputs.options import ReadOptions
from jaxreject.workflow._inputs.source import Source, in_memory

_ARRAYS = {
    ".npy": binary.read_npy,
    ".npz": binary.read_npz,
    ".safetensors": binary.read_safetensors,
}
_TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat", "")
_JSON = (".jsonl", ".ndjson", ".json")
_PARQUET = (".parquet", ".pq")
_PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib", ".ckpt")


def read(
    given: Any, role: str, options: ReadOptions, labels: Any, known: Sequence[str] | None
) -> list[Source]:
    """Every way to read an input, the likeliest first. `labels` may name a column of this file."""
    path, key, label_key = None, None, None
    if is_path(given):
        path, key = locate(given)
        if path.stat().st_size == 0:
            raise ValueError(f"{path} is empty")
        if path.suffix.lower() in _ARRAYS:
            return [_ARRAYS[path.suffix.lower()](path, key)]
        if is_path(labels) and path.samefile(locate(labels)[0]):
            label_key = locate(labels)[1]
        tables = _tables(path, key or label_key, options)
    elif hasattr(given, "iloc"):
        from jaxreject.workflow._inputs import records

        tables = [records.from_pandas(given, role)]
    else:
        return [in_memory(role, _array(given, role))]
    from jaxreject.workflow._inputs import columns

    found, errors = [], []
    for table in tables:
        try:
            if role == "labels":
                found.append(columns.labels(table, key, options.get("id_column")))
            else:
                found.append(
                    columns.outputs(table, key, label_key, options.get("id_column"), known)
                )
        except ValueError as error:
            errors.append(error)
    if not found:
        raise errors[0]
    return found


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


def _tables(path: Path, key: str | None, options: ReadOptions) -> list[Any]:
    from jaxreject.workflow._inputs import delimited, records

    suffix = path.suffix.lower()
    try:
        if suffix in _TEXT:
            return delimited.read(path, key, options.get("header"), options.get("decimal"))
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


def _array(given: Any, role: str) -> np.ndarray:
    if hasattr(given, "detach"):  # PyTorch; NumPy knows neither its gradients nor its bfloat16
        given = given.detach().cpu()
        given = (given.float() if "bfloat16" in str(given.dtype) else given).numpy()
    if isinstance(given, np.ma.MaskedArray):
        given = np.ma.filled(given.astype(np.float64), np.nan)
    try:
        array = np.asarray(given)
        return np.array(array.tolist()) if array.dtype == object else array
    except ValueError as error:
        raise ValueError(f"{role} is ragged; every row needs the same number of values") from error
