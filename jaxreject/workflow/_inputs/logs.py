"""A log's arrays, checked: a score for each row, and how the model did."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxreject._policy.outputs import with_blanks
from jaxreject.workflow._formats.arrays import in_memory
from jaxreject.workflow._formats.opening import as_array
from jaxreject.workflow._inputs import roles
from jaxreject.workflow._inputs.source import Log, Source

_NO_ANSWER = {"NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "None", "null", "NULL"}
_FLAGS = {"true": 1.0, "yes": 1.0, "1": 1.0, "false": 0.0, "no": 0.0, "0": 0.0}


def source(name: str, arrays: Mapping[str, np.ndarray], titles: Mapping[str, str | None]) -> Source:
    """`arrays` by role, all of one shape."""
    arrays = {role: _squeezed(x) for role, x in arrays.items()}
    if len({x.shape for x in arrays.values()}) > 1:
        found = " and ".join(f"{role} has shape {x.shape}" for role, x in arrays.items())
        raise ValueError(f"{name}: {found}; give each role one value a row")
    values = {role: _typed(name, role, x.ravel()) for role, x in arrays.items()}
    first = in_memory(name, next(iter(arrays.values()))[..., None])
    found_in = [
        role if titles[role] in (None, role) else f"{role}={titles[role]}" for role in arrays
    ]
    notes = (", ".join(found_in),)
    log = Log(values, {role: titles[role] for role in arrays})
    return Source.of(first, log=log, notes=notes, warnings=_about_answers(name, values))


def from_mapping(given: Mapping[str, Any], name: str) -> Source:
    """A dict of arrays by role, and of their `id` if there is one."""
    columns = {role: x for role, x in given.items() if role != "id" and x is not None}
    roles.check(columns, name)
    indexes = [x.index for x in given.values() if hasattr(x, "iloc")]
    if not all(x.equals(indexes[0]) for x in indexes):
        raise ValueError(f"{name}: its series have different indexes; take them from one frame")
    arrays = {role: _plain(x, f"{name}'s {role}") for role, x in columns.items()}
    found = source(name, arrays, dict.fromkeys(arrays))
    ids = given.get("id")
    marks = {"index": indexes[0] if indexes else None, "ids": [ids] if np.isscalar(ids) else ids}
    texts: dict[str, Any] = {
        mark: np.array(list(map(str, x)), object) for mark, x in marks.items() if x is not None
    }
    if any(len(x) != found.rows for x in texts.values()):
        raise ValueError(f"{name} needs one id for each of its {found.rows} rows")
    return dataclasses.replace(found, **texts)


def from_column(column: Source, role: str, title: str | None = None) -> Source:
    """An array of any shape, or a table's column, as a log with that one role."""
    found = source(column.name, {role: column.whole()}, {role: title})
    return dataclasses.replace(
        column, shape=found.shape, take=found.take, titles=None, log=found.log
    ).noting(role)


def outcome(log: Source, role: str, kept: np.ndarray) -> np.ndarray | None:
    """The `correct` or `loss` of the kept rows, if the log has it."""
    assert log.log is not None
    if role not in log.log.values:
        return None
    values = log.log.values[role][kept]
    fits = (values >= 0) & (values <= 1) if role == "correct" else np.isfinite(values)
    if not fits.all():
        row = int(np.argmin(fits))
        wanted = "from 0 to 1, or true or false" if role == "correct" else "a finite number"
        found = "missing" if np.isnan(values[row]) else f"{values[row]:g}"
        raise ValueError(f"{log.place(kept[row])}: {role} is {found}, but must be {wanted}")
    return values


def _about_answers(name: str, values: Mapping[str, np.ndarray]) -> tuple[str, ...]:
    """Among words, NA may be an answer like any other, or how a blank one was written."""
    answers = values.get("prediction", np.empty(0))
    found = _NO_ANSWER & set(answers.tolist()) if answers.dtype == object else None
    if not found:
        return ()
    return (f"{name}: {min(found)!r} was read as an answer; if it means none, leave it empty",)


def _squeezed(array: np.ndarray) -> np.ndarray:
    return array[..., 0] if array.ndim > 1 and array.shape[-1] == 1 else np.atleast_1d(array)


def _plain(given: Any, name: str) -> np.ndarray:
    """An array in which None, and pandas' missing values, are blank."""
    if hasattr(given, "iloc"):
        given = given.astype(object).where(given.notna(), None).to_numpy().tolist()
    if isinstance(given, list | tuple) and any(isinstance(x, str) for x in given):
        return with_blanks(np.fromiter(given, object))
    array = as_array(given, name)
    return with_blanks(array) if array.dtype == object else array


def _typed(name: str, role: str, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "biuf" or values.dtype.name == "bfloat16":
        exact = role == "prediction" and values.dtype.kind in "biu"
        values = values.astype(np.int64 if exact else np.float64)
        whole = role == "prediction" and np.isfinite(values).all() and not (values % 1).any()
        return values.astype(np.int64) if whole else values
    cells = [(x.decode() if isinstance(x, bytes) else str(x)).strip() for x in values.tolist()]
    if role == "prediction":
        return np.array(cells, object)
    odd = [x for x in cells if role != "correct" or (x and x.lower() not in _FLAGS)]
    if odd:
        raise ValueError(f"{name}: {role} must hold numbers, not {odd[0]!r:.40}")
    return np.array([_FLAGS.get(x.lower(), np.nan) for x in cells])
