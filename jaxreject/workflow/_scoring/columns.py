"""A value for each row, for more rows and scores than should be held at once."""

import tempfile
import weakref
from collections import UserDict
from collections.abc import Iterable
from typing import Any

import numpy as np

MOST_HELD = 2**24  # scores; past this, they wait in temporary files


class OnDisk:
    """As `np.empty(shape, dtype)` for one axis, if it is written in spans and read whole."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape, self.dtype = shape, dtype
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def __setitem__(self, span: slice, values: np.ndarray) -> None:
        self.file.seek(span.start * self.dtype.itemsize)
        self.file.write(values.tobytes())

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        self.file.seek(0)
        return np.fromfile(self.file, self.dtype).reshape(self.shape)


class Columns(UserDict[str, Any]):
    """Arrays by name. One that is on disk is read each time that it is asked for."""

    def __getitem__(self, name: str) -> np.ndarray:
        return np.asarray(self.data[name])

    def only(self, names: Iterable[str]) -> "Columns":
        return Columns({name: self.data[name] for name in names})
