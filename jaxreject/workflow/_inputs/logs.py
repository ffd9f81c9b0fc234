"""Sources that are logs: a score for each row, and the model's answer or how it did."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np

from jaxreject._core import checks
from jaxreject._core.logs import GRADES, as_answers, check_roles, is_blank
from jaxreject.workflow._formats.arrays import in_memory
from jaxreject.workflow._formats.opening import as_array
from jaxreject.workflow._inputs import names
from jaxreject.workflow._inputs.source import ENOUGH_ROWS, Log, Source, is_real

_RIGHT, _WRONG = ("true", "yes", "1", "c"), ("false", "no", "0", "i", "n")
GRADE_OF_WORD = dict.fromkeys(_RIGHT, 1.0) | dict.fromkeys(_WRONG, 0.0) | {"p": 0.5, "": np.nan}


def are_enough(titled_roles: Collection[str]) -> bool:
    """Whether columns that are titled as these roles make a log, with no key to say so."""
    return "confidence" in titled_roles and len(titled_roles) > 1


def from_arrays(
    name: str, arrays: Mapping[str, np.ndarray], titles: Mapping[str, str | None]
) -> Source:
    """`arrays` by role, all of one shape."""
    arrays = {role: _squeezed(array) for role, array in arrays.items()}
    if len({array.shape for array in arrays.values()}) > 1:
        shapes = " and ".join(f"{role} has shape {array.shape}" for role, array in arrays.items())
        raise ValueError(f"{name}: {shapes}; give each role one value a row")
    values = {role: _typed(name, role, array.ravel()) for role, array in arrays.items()}
    first = next(iter(arrays.values()))
    return Source.of(
        in_memory(name, first[..., None]),
        log=Log(values=values, titles=dict(titles)),
        notes=(", ".join(_as_key(role, titles[role]) for role in arrays),),
    )


def _as_key(role: str, title: str | None) -> str:
    return role if title in (None, role) else f"{role}={title}"


def from_mapping(given: Mapping[str, Any], name: str, id_column: str | None = None) -> Source:
    """A dict of arrays or series by role, and of their `id` if there is one."""
    columns = {role: x for role, x in given.items() if role not in ("id", id_column)}
    columns = {role: x for role, x in columns.items() if x is not None}
    check_roles(columns, name)
    indexes = [column.index for column in given.values() if hasattr(column, "iloc")]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise ValueError(f"{name}: its series have different indexes; take them from one frame")
    arrays = {role: _as_array(column, f"{name}'s {role}") for role, column in columns.items()}
    source = from_arrays(name, arrays, dict.fromkeys(arrays))

    if indexes:
        source = dataclasses.replace(source, index=_row_names(indexes[0], source))
    ids = given.get(id_column or "id", given.get("id"))
    if ids is not None:
        listed = [ids] if np.isscalar(ids) else ids
        source = dataclasses.replace(source, ids=_row_names(listed, source))
    return source


def _row_names(given: Iterable[object], source: Source) -> np.ndarray:
    texts = np.array(list(map(str, given)), object)
    if len(texts) != source.rows:
        raise ValueError(f"{source.name} needs one id for each of its {source.rows} rows")
    return texts


def from_column(column: Source, role: str, title: str | None = None) -> Source:
    """An array of any shape, or a table's column, as a log with that one role."""
    source = from_arrays(column.name, {role: column.whole()}, {role: title})
    return dataclasses.replace(
        column, shape=source.shape, take=source.take, titles=None, log=source.log
    ).noting(role)


def as_reference(reference: Source, model: Source, ignored: int | None) -> Source:
    """A reference with one class a row, such as a person's answers, as a log; others as given."""
    if reference.log or reference.listing or not reference.is_one_a_row(model):
        return reference
    if reference.is_real and _is_distribution(reference, model, ignored):
        return reference
    return from_column(reference, "prediction")


def _is_distribution(column: Source, model: Source, ignored: int | None) -> bool:
    """Whether a column of numbers beside this model is the probability or the logit of a class."""
    values = column.whole().astype(np.float64)
    values = values[~np.isnan(values)]
    if (values != np.round(values)).any():
        return True
    class_numbers = names.numbers(model.titles) or []
    is_binary = not model.log and model.classes == 2 and class_numbers == sorted(class_numbers)
    if not is_binary or ignored in values:
        return False
    # For two classes, 0 and 1 are probabilities too, and numbers of both signs are logits.
    return bool(np.isin(values, (0, 1)).all() or values.min() < 0)


def as_stage(source: Source, told_kind: str | None) -> Source:
    """A stage with one class, word or grade a row as a log; others as given."""
    if source.log or source.listing or source.width > 1:
        return source
    if names.is_correctness(source.title) and not told_kind:
        return from_column(source, "correct", source.title)
    if source.is_real:
        values = source.whole().astype(np.float64)
        if (values[np.isfinite(values)] % 1).any():
            return source
    return from_column(source, "prediction", source.title or None)


def check_not_a_confidence(model: Source, labels: Source | None) -> None:
    """A confidence with a right-or-wrong flag is not a class's probability with its label."""
    if model.log or model.width != 1 or not model.is_real:
        return
    is_graded = labels is not None and names.may_be_correctness(labels.title)
    if is_graded or names.is_confidence(model.title) or _is_always_sure(model):
        raise ValueError(
            f"{model.name} looks like a prediction log; give it as FILE:confidence=A,correct=B "
            "with no --labels, or as FILE:confidence=A,prediction=B. If it is the probability of "
            "class 1, give --kind"
        )


def _is_always_sure(column: Source) -> bool:
    if column.rows < ENOUGH_ROWS or names.class_in(column.title):
        return False
    values = column.whole()
    return not ((values < 0.5) | (values > 1)).any()


def unanswered(source: Source) -> np.ndarray:
    """The rows of a log whose call failed, going by the roles that it fills."""
    roles = source.roles.keys() - {"price"}
    if not roles <= set(GRADES):  # a grade may come later, so it counts only where it is all
        roles -= set(GRADES)
    failed = np.zeros(source.rows, bool)
    for role in roles:
        failed |= is_blank(source.roles[role])
    return failed


def is_ungraded(log: Mapping[str, np.ndarray]) -> np.ndarray:
    """The rows whose grade is blank, if the log has such a role."""
    role = next((role for role in GRADES if role in log), None)
    return np.zeros(len(next(iter(log.values()))), bool) if role is None else is_blank(log[role])


def price_multiples(source: Source) -> np.ndarray | None:
    """Of the stage's price, if its log has them. A failed call that gives none is free."""
    if "price" not in source.roles:
        return None
    values = source.roles["price"]
    values = np.where(np.isnan(values) & unanswered(source), 0, values)
    check_prices(values, source.place)
    return values


def check_prices(values: np.ndarray, place: Callable[[int], str]) -> None:
    fits = np.isfinite(values) & (values >= 0)
    checks.each_row("price", values, fits, "finite and 0 or more", place)


def _squeezed(array: np.ndarray) -> np.ndarray:
    if array.ndim == 0:
        return array[None]
    if array.ndim > 1 and array.shape[-1] == 1:
        return array[..., 0]
    return array


def _as_array(given: Any, name: str) -> np.ndarray:
    """Of a list, an array or a series. None, and pandas' missing values, are blank."""
    if hasattr(given, "iloc"):
        given = given.astype(object).where(given.notna(), None).to_numpy().tolist()
    if isinstance(given, list | tuple) and any(isinstance(cell, str) for cell in given):
        return as_answers(np.fromiter(given, object))
    array = as_array(given, name)
    return as_answers(array) if array.dtype == object else array


def _typed(name: str, role: str, values: np.ndarray) -> np.ndarray:
    """Answers as numbers or text, and every other role in float64."""
    if is_real(values.dtype):
        return _as_answers(values) if role == "prediction" else values.astype(np.float64)
    if values.dtype.kind == "S":
        values = np.char.decode(values)
    cells = [str(cell).strip() for cell in values.tolist()]
    if role == "prediction":
        return np.array(cells, object)
    for cell in cells:
        if role != "correct" or cell.lower() not in GRADE_OF_WORD:
            raise ValueError(f"{name}: {role} must hold numbers, not {cell!r:.40}; write it as one")
    return np.array([GRADE_OF_WORD[cell.lower()] for cell in cells], float)


def _as_answers(numbers: np.ndarray) -> np.ndarray:
    if numbers.dtype.kind in "biu":
        return numbers.astype(np.int64)
    wide = numbers.astype(np.float64)
    if np.isfinite(wide).all() and not (wide % 1).any():
        return numbers.astype(np.int64)
    return numbers if numbers.dtype == np.float32 else wide  # so that 0.1 is spelled 0.1
