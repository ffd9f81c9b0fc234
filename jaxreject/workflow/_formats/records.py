"""Tables whose columns have names and types: Parquet, JSON Lines, and the frames of any library."""

import contextlib
import gc
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from jaxreject.workflow._formats import arrow, binary, decoding
from jaxreject.workflow._formats.lazy import NoRows
from jaxreject.workflow._formats.table import Table

_SPARSEST = 20  # cells for each value that records hold, beyond which rare keys are left out
_FEW_CELLS = 2**22


def read_parquet(name: str, paths: Sequence[Path]) -> Table:
    """One file, or shards one after another."""
    from pyarrow import parquet

    parts, size = [], 0
    for path in paths:
        try:
            with parquet.ParquetFile(path) as file:
                groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
                chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
                size += sum(max(8 * x.num_values, x.total_uncompressed_size) for x in chunks)
                binary.check_loadable(name, size)
                parts.append(file.read())
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{path} is truncated or is not a Parquet file ({error})") from error
    if len(parts) == 1:
        return from_arrow(parts[0], name)
    for path, part in zip(paths, parts, strict=True):
        if set(part.column_names) != set(parts[0].column_names):
            raise ValueError(f"{path} and {paths[0]} have different columns")
    try:
        return from_arrow(pa.concat_tables(parts, promote_options="permissive"), name)
    except pa.ArrowException as error:
        raise ValueError(f"{name}: its shards' columns differ in type ({error})") from error


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """Decoded JSON has no cycles, and searching it for them as it grows doubles the time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_without_collecting()
def read_json(path: Path, is_title: Callable[[str], bool]) -> Table:
    """One object or list a line; or, in a .json file, one list of them."""
    text, lines = decoding.read(path), None
    if ".json" in map(str.lower, path.suffixes) and text.lstrip().startswith("["):
        records = _decode(path, 1, text)
    else:
        numbered = [(i, line) for i, line in enumerate(text.split("\n"), 1) if line.strip()]
        records, lines = [_decode(path, *x) for x in numbered], np.array([x[0] for x in numbered])
    lone = records[0] if len(records) == 1 else None
    if isinstance(lone, dict) and len(lone) > 1 and all(isinstance(x, dict) for x in lone.values()):
        raise ValueError(f"{path} is saved by columns; save it with to_json(orient='records')")
    return from_records(records, str(path), is_title, lines)


def from_records(
    records: Sequence[Any],
    name: str,
    is_title: Callable[[str], bool],
    lines: np.ndarray | None = None,
) -> Table:
    if not len(records):
        raise NoRows(f"{name} holds no rows")
    records = [x if isinstance(x, Mapping) else {"value": x} for x in records]
    counts = Counter(key for record in records for key in record)
    keys = list(counts)
    if len(keys) * len(records) > max(_SPARSEST * counts.total(), _FEW_CELLS):
        keys = [x for x in keys if _SPARSEST * counts[x] >= len(records) or is_title(str(x))]
    columns = [arrow.from_values([x.get(key) for x in records]) for key in keys]
    absent = {
        i: np.array([key not in x for x in records])
        for i, key in enumerate(keys)
        if counts[key] < len(records)
    }
    titles, partial = list(map(str, keys)), len(keys) < len(counts)
    return Table(name, titles, columns, lines, absent=absent, partial=partial)


def from_frame(given: Any, name: str) -> Table:
    """A frame or a series of pandas, or of any library that hands over Arrow data."""
    if hasattr(given, "iloc"):
        # Column by column, since pandas allows mixed types and repeated names, and Arrow does not.
        frame = given.to_frame() if given.ndim == 1 else given
        levels = [frame.index.get_level_values(i).to_series() for i in range(frame.index.nlevels)]
        columns = [arrow.from_values(x) for x in (*levels, *(x for _, x in frame.items()))]
        return _indexed(name, list(frame.index.names), list(map(str, frame.columns)), columns)
    if isinstance(given, pa.Table | pa.RecordBatch):
        return from_arrow(given, name)
    data = pa.chunked_array(given) if hasattr(given, "__arrow_c_stream__") else pa.array(given)
    if hasattr(given, "columns") or hasattr(given, "schema"):
        return from_arrow(pa.Table.from_struct_array(data), name)
    return Table(name, [str(getattr(given, "name", None) or "0")], [arrow.plain(data)])


def from_arrow(table: Any, name: str) -> Table:
    """With the index that pandas recorded in it, if any."""
    titles, columns = list(table.column_names), [arrow.plain(x) for x in table.columns]
    levels, index = [], []
    for level in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(level, str) and level in titles:
            levels.append(None if level.startswith("__index_level_") else level)
            index.append(columns.pop(titles.index(level)))
            titles.remove(level)
        elif isinstance(level, dict):
            span = np.arange(level["start"], level["stop"], level["step"])
            if span.size == table.num_rows:  # or else the table was cut or joined since
                levels.append(level["name"])
                index.append(pa.array(span))
    return _indexed(name, levels, titles, index + columns)


def _indexed(name: str, levels: list[Any], titles: list[str], columns: list[Any]) -> Table:
    """The first columns are an index with these levels."""
    marks = ["" if x is None else str(x) for x in levels]
    return Table(name, [*marks, *titles], columns, levels=len(levels))


def _decode(path: Path, number: int, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line = number + getattr(error, "lineno", 1) - 1
        raise ValueError(f"{path}, line {line}: not valid JSON; is the file cut short?") from error
