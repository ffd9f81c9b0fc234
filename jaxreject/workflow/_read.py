"""The one way in: a path, FILE:KEY or an array becomes a Source."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from jaxreject.workflow import _binary
from jaxreject.workflow._source import Source, in_memory

_READERS = {
    ".npy": _binary.read_npy,
    ".npz": _binary.read_npz,
    ".safetensors": _binary.read_safetensors,
}


def read(given: Any, role: str) -> Source:
    if not isinstance(given, str | os.PathLike):
        return in_memory(role, np.asarray(given))
    path, key = locate(given)
    if path.stat().st_size == 0:
        raise ValueError(f"{path} is empty")
    if path.suffix.lower() not in _READERS:
        raise ValueError(f"{path} is of no known format; use {', '.join(_READERS)}")
    return _READERS[path.suffix.lower()](path, key)


def locate(given: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """The longest start of the text that names a file, and the key after its colon."""
    text = os.fspath(given)
    cuts = [len(text), *(i for i in reversed(range(len(text))) if text[i] == ":")]
    for cut in cuts:
        if os.path.isfile(text[:cut]):
            return Path(text[:cut]), text[cut + 1 :] or None
    raise ValueError(
        f"{text} is a folder, not a file" if os.path.isdir(text) else f"{text}: no such file"
    )
