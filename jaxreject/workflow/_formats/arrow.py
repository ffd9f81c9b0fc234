"""Columns of any Arrow type, or of Python values, in the few types that the rest reads."""

import ast
import functools
import itertools
import json
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxreject.workflow._formats import binary
from jaxreject.workflow._formats.table import is_text, replaced

_DEEPEST = 4
_LISTS = list | tuple | np.ndarray
_SPARK_VECTOR = ["type", "size", "indices", "values"]
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


def plain(column: Any) -> Any:
    """One chunk, without dictionaries, views or extensions, and with text as text."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        return _tensors(plain(column.storage), getattr(kind, "shape", ()))
    if pa.types.is_dictionary(kind):
        return plain(plain(column.dictionary).take(column.indices))
    if pa.types.is_struct(kind) and [x.name for x in kind] == _SPARK_VECTOR:
        return _spark_vectors(column)
    if pa.types.is_float16(kind):
        return pa.array(column.to_numpy(zero_copy_only=False).astype(np.float32))
    if re.search(r"(string|binary|list)_view|dictionary<", str(kind)):  # few kernels take these
        return from_values(column.to_pylist())
    if (
        pa.types.is_binary(kind)
        or pa.types.is_large_binary(kind)
        or pa.types.is_fixed_size_binary(kind)
    ):
        try:
            return column.cast(pa.large_binary()).cast(pa.large_string())
        except pa.ArrowInvalid:
            return column
    return column


def from_values(values: Any, depth: int = 0) -> Any:
    """Python values as a column. Dicts become maps, whose size is that of what the rows list."""
    cells = values if getattr(values, "dtype", np.dtype(object)) == np.dtype(object) else ()
    kinds = set(map(type, cells))
    nested = any(issubclass(x, Mapping | _LISTS) for x in kinds)
    if not nested:
        try:
            return plain(pa.array(values))
        except (pa.ArrowException, OverflowError):
            pass
    elif depth < _DEEPEST:
        held = [None if isinstance(x, float) and x != x else x for x in cells]
        for kind in (Mapping, _LISTS):
            if all(x is None or isinstance(x, kind) for x in held):
                return _nested(held, kind is Mapping, depth + 1)
    # Mixed types become text, so that the cell at fault is named if the column is used.
    return pa.array([None if x is None else str(x) for x in values], pa.large_string())


def with_lists(column: Any) -> Any:
    """A text column whose cells are lists of numbers, as pandas writes them, as those lists."""
    if not is_text(column):
        return column
    first = next(filter(None, column[:100].to_pylist()), "")
    if not re.fullmatch(
        r"\[[\s\d.,e+\-naif]*\d[\s\d.,e+\-naif]*\]|\[\s*\{.*\}\s*\]|\{.*\}", first, re.S
    ):
        return column
    if "{" in first:
        try:
            return from_values([json.loads(x) if x else None for x in column.to_pylist()])
        except (ValueError, RecursionError):
            return column
    if not pc.all(pc.match_substring_regex(column, r"(?s)^(\[.*\])?$")).as_py():
        return column
    # NumPy writes spaces and no commas.
    inner = pc.utf8_trim(pc.replace_substring(column, ",", " "), "[] \n")
    return plain(pc.utf8_split_whitespace(replaced(inner, pc.equal(inner, ""), None)))


def with_word_lists(column: Any) -> Any:
    """A text column whose cells list quoted words, as JSON, Python or NumPy do, as those lists."""
    if not is_text(column):
        return column
    if not pc.all(pc.match_substring_regex(column, r"""(?s)^(\[(.*['"].*)?\])?$""")).as_py():
        return column
    word = functools.cache(lambda x: json.loads(x) if x[0] == '"' else ast.literal_eval(x))
    try:
        return from_values([list(map(word, _QUOTED.findall(x or ""))) for x in column.to_pylist()])
    except (ValueError, SyntaxError):
        return column


def _nested(cells: list[Any], keyed: bool, depth: int) -> Any:
    present = [x for x in cells if x is not None]
    ends = np.cumsum([0, *(0 if x is None else len(x) for x in cells)])
    offsets = pa.array(ends, pa.int32(), mask=np.array([*(x is None for x in cells), False]))
    if keyed:
        keys = pa.array([str(key) for x in present for key in x], pa.string())
        items = from_values([y for x in present for y in x.values()], depth)
        return pa.MapArray.from_arrays(offsets, keys, items)
    if all(isinstance(x, np.ndarray) and x.ndim == 1 and x.dtype.kind in "biuf" for x in present):
        return pa.ListArray.from_arrays(offsets, plain(pa.array(np.concatenate(present))))
    return pa.ListArray.from_arrays(offsets, from_values([*itertools.chain(*present)], depth))


def _tensors(column: Any, shape: Any) -> Any:
    """A tensor of several axes stays nested, so that it is not mistaken for one vector."""
    if sum(x > 1 for x in shape) < 2 or column.null_count:
        return column
    inner = pa.FixedSizeListArray.from_arrays(column.flatten(), shape[-1])
    return pa.FixedSizeListArray.from_arrays(inner, math.prod(shape[:-1]))


def _spark_vectors(column: Any) -> Any:
    """Spark stores a dense vector as its values, and a sparse one with its size and indices."""
    _, size, indices, values = column.flatten()
    if size.null_count == len(size):
        return values
    lengths, sparse = (
        np.asarray(pc.list_value_length(values).fill_null(0)),
        np.asarray(size.is_valid()),
    )
    ends = np.cumsum([0, *np.where(sparse, np.asarray(size.fill_null(0)), lengths)])
    binary.check_loadable("a column of sparse vectors", 8 * int(ends[-1]))
    row = np.repeat(np.arange(len(size)), lengths)
    place = np.arange(row.size) - (lengths.cumsum() - lengths)[row]
    place[sparse[row]] = np.asarray(pc.list_flatten(indices.filter(sparse)))
    dense = np.zeros(ends[-1])
    dense[ends[row] + place] = np.asarray(pc.list_flatten(values))
    return pa.LargeListArray.from_arrays(ends, dense)
