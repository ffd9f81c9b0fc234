"""Tables whose columns have names and types: Parquet, JSON Lines and pandas objects."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from jaxreject.workflow._inputs import binary, dialect
from jaxreject.workflow._inputs.table import Table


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
    records = [x if isinstance(x, dict) else {"value": x} for x in records]
    names = list(dict.fromkeys(key for record in records for key in record))
    return Table(
        str(path), names, [_array([x.get(name) for x in records]) for name in names], lines
    )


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
    try:
        return _plain(pa.array(values))
    except (pa.ArrowException, OverflowError):
        pass

    # Mixed types become text, so that the cell at fault is named if the column is used.
    def text(x: Any) -> str | None:
        return None if x is None else str(x)

    if any(isinstance(x, list) for x in values):
        return pa.array([list(map(text, x)) if isinstance(x, list) else None for x in values])
    return pa.array(list(map(text, values)), pa.string())


def _plain(column: Any) -> Any:
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
