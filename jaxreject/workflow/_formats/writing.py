"""Writing a file so that a failure leaves the old one whole."""

import contextlib
import csv
import io
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from jaxreject.workflow._formats.opening import locate

_CSV_ROWS = 2**16
_FORMULA = re.compile(r"(?!-?\d+$)(\s*[=+@-]|[\t\r])")


@contextlib.contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete and on disk."""
    if os.path.isdir(path):
        raise ValueError(f"{path} is a folder; name a file to write")
    if os.path.exists(path) and not os.path.isfile(path):
        # A device or a pipe, such as standard output, must be written to and never replaced.
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def check_not_an_input(out: str | os.PathLike[str] | None, *inputs: Any) -> None:
    if out is None or not os.path.isfile(out):
        return
    for given in inputs:
        if isinstance(given, str | os.PathLike) and os.path.samefile(out, locate(given)[0]):
            raise ValueError(f"{out} is also an input, and would be overwritten; change --out")


def write_json(path: str | os.PathLike[str], content: Any) -> None:
    with atomic(path) as file:
        file.write(json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")


def write_csv(path: str | os.PathLike[str], columns: dict[str, np.ndarray]) -> None:
    """Floats are written exactly, so comparing them with the threshold gives the same decisions."""
    rows = len(next(iter(columns.values())))
    with atomic(path) as file:
        file.write(",".join(columns).encode() + b"\n")
        for start in range(0, rows, _CSV_ROWS):
            text = io.StringIO()
            cells = (_cells(x[start : start + _CSV_ROWS]) for x in columns.values())
            csv.writer(text, lineterminator="\n").writerows(zip(*cells, strict=True))
            file.write(text.getvalue().encode())


def _cells(values: np.ndarray) -> list[Any]:
    if values.dtype == object:
        # A spreadsheet would run these as formulas; a leading apostrophe keeps them text.
        return ["'" + x if _FORMULA.match(x) else x for x in values]
    return list((values.astype(int) if values.dtype == bool else values).tolist())
