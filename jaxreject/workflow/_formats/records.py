"""Tables whose columns have names and types: Parquet, JSON Lines and pandas objects."""

import itertools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from jaxreject.workflow._formats import binary, dialect
from jaxreject.workflow._formats.table import Table


def read_parquet(path: Path) -> Table:
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
            parts = [group.column(i) for group in groups for i in range(group.num_columns)]
            size = sum(max(8 * x.num_values, x.total_uncompressed_size) for x in parts)
            binary.check_loadable(str(path), size)
            table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path} is truncated or is not a Parquet file ({error})") from error
    return Table(str(path), table.column_names, [_plain(x.combine_chunks()) for x in table.columns])


def read_json(path: Path) -> Table:
    """One object or list a line; or, in a .json file, one list of them."""
    with dialect.open_text(path) as file:
        numbered = [(number, line) for number, line in enumerate(file, 1) if line.strip()]
    records, lines = None, None
    if path.suffix.lower() == ".json" and numbered and numbered[0][1].lstrip().startswith("["):
        records = _decode(path, 1, "".join(line for _, line in numbered))
    else:
        records, lines = [_decode(path, *x) for x in numbered], np.array([x[0] for x in numbered])
    if (
        len(records) == 1
        and isinstance(records[0], dict)
        and len(records[0]) > 1
        and all(isinstance(x, dict) for x in records[0].values())
    ):
        raise ValueError(f"{path} is saved by columns; save it with to_json(orient='records')")
    return from_records(records, str(path), lines)


def from_records(records: Sequence[Any], name: str, lines: np.ndarray | None = None) -> Table:
    records = [x if isinstance(x, Mapping) else {"value": x} for x in records]
    keys = list(dict.fromkeys(key for record in records for key in record))
    binary.check_loadable(f"{name}, with {len(keys)} fields,", 8 * len(keys) * len(records))
    columns = [_array([x.get(key) for x in records]) for key in keys]
    absent = {
        i: np.array([key not in x for x in records])
        for i, key in enumerate(keys)
        if columns[i].null_count
    }
    return Table(name, list(map(str, keys)), columns, lines, absent=absent)


def from_pandas(given: Any, name: str) -> Table:
    frame = given.to_frame() if given.ndim == 1 else given
    names, columns = list(map(str, frame.columns)), [_array(x) for _, x in frame.items()]
    if frame.index.nlevels == 1:
        # The index is marked as pandas marks it in a file, so that it is never taken for data.
        names.insert(0, "" if frame.index.name is None else f"__index__{frame.index.name}")
        columns.insert(0, _array(frame.index.to_series()))
    return Table(name, names, columns)


def _decode(path: Path, number: int, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line = number + max(getattr(error, "lineno", 1) - 2, 0)
        raise ValueError(f"{path}, line {line}: not valid JSON; is the file cut short?") from error


def _array(values: Any) -> Any:
    """Python values as a column. Dicts become maps, whose size is that of what the rows list."""
    cells = values if getattr(values, "dtype", object) == object else ()  # noqa: E721
    kinds = set(map(type, cells)) - {type(None)}
    if any(issubclass(x, Mapping) for x in kinds) and all(map(_is_mapping_or_missing, cells)):
        return _nested([x if isinstance(x, Mapping) else None for x in cells], True)
    if kinds and kinds <= {list, tuple}:
        return _nested(list(cells), False)
    if not any(issubclass(x, Mapping | list | tuple) for x in kinds):
        try:
            return _plain(pa.array(values))
        except (pa.ArrowException, OverflowError):
            pass
    elif any(issubclass(x, list | tuple | np.ndarray) for x in kinds) and str not in kinds:
        return _nested(
            [x if isinstance(x, list | tuple | np.ndarray) else None for x in cells], False
        )
    # Mixed types become text, so that the cell at fault is named if the column is used.
    return pa.array([None if x is None else str(x) for x in values], pa.large_string())


def _is_mapping_or_missing(cell: Any) -> bool:
    return cell is None or isinstance(cell, Mapping) or (isinstance(cell, float) and cell != cell)


def _nested(cells: list[Any], keyed: bool) -> Any:
    present = [x for x in cells if x is not None]
    ends = np.cumsum([0, *(0 if x is None else len(x) for x in cells)])
    offsets = pa.array(ends, pa.int32(), mask=np.array([*(x is None for x in cells), False]))
    if not keyed:
        return pa.ListArray.from_arrays(offsets, _array([*itertools.chain.from_iterable(present)]))
    keys = pa.array([str(key) for x in present for key in x], pa.string())
    return pa.MapArray.from_arrays(offsets, keys, _array([y for x in present for y in x.values()]))


def _plain(column: Any) -> Any:
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
