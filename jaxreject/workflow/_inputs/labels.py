"""Labels as positions among a distribution's classes, from numbers, names or one-hot rows."""

import textwrap
from typing import NamedTuple

import numpy as np

from jaxreject._core.chunks import chunks
from jaxreject.workflow._inputs import names
from jaxreject.workflow._inputs.classes import check_ordered
from jaxreject.workflow._inputs.source import AS_A_LOG, Source

IGNORED, OTHER = -1, -2  # the indices of an ignored label, and of one that is out of scope
_UNKNOWN = -3


class Indices(NamedTuple):
    values: np.ndarray
    unsure_base: bool = False  # whether nothing says that they count from 0


def indices(labels: Source, model: Source, ignore: int | None, base: int | None) -> Indices:
    is_table = labels.rows == model.rows and labels.width == model.classes
    if is_table and labels.dtype.kind in "biuf":
        return Indices(_from_one_hot(labels))
    labels.check_one_a_row(model)
    values = labels.whole().ravel()
    if values.dtype.kind in "USO":
        texts = _as_text(values)
        try:
            values = texts.astype(np.float64)
        except ValueError:
            return Indices(_from_names(labels, model, texts, ignore))
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{labels.name} must hold class numbers or names, not {values.dtype}")
    check_ordered(model, f"{labels.name} gives them by number")
    return _from_numbers(labels, model, values.astype(np.float64), ignore, base)


def words(labels: Source | None) -> list[str]:
    """The distinct labels, if they are text."""
    if labels is None or labels.is_real:
        return []
    return sorted({str(label).strip() for label in set(labels.whole().ravel().tolist())} - {""})


def _as_text(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "S":
        return np.char.decode(values, errors="replace")
    return values.astype(str)


def _from_numbers(
    labels: Source, model: Source, values: np.ndarray, ignore: int | None, base: int | None
) -> Indices:
    used = np.ones(values.size, bool) if ignore is None else values != ignore
    if not used.any():
        raise ValueError(f"every label in {labels.name} is the ignored label {ignore}")
    numbers = _class_numbers(model, base, values[used].max())
    wrong = used & ~np.isin(values, numbers)
    if wrong.any():
        row = int(wrong.argmax())
        cure = _cure(values[row], values[used], len(numbers), base)
        if model.width == 1 or (values % 1 > 0).any():
            cure += f". {AS_A_LOG}"
        raise ValueError(
            f"{labels.place(row)}: label {values[row]:g} is not one of the {len(numbers)} classes "
            f"{_listed(numbers)}; {cure}"
        )
    order = np.argsort(numbers)
    found = np.full(values.size, IGNORED, np.int32)
    found[used] = order[np.searchsorted(numbers, values[used], sorter=order)]
    return Indices(found, unsure_base=base is None and numbers == list(range(model.classes)))


def _class_numbers(model: Source, base: int | None, largest_label: float) -> list[int]:
    """The label of each class: from the `base`, or else as its column is titled, or else from 0."""
    if base is not None:
        return list(range(base, base + model.classes))
    titled = names.numbers(model.titles)
    if titled is None or len(titled) != model.classes:
        return list(range(model.classes))
    # Titles such as V1, V2 only count the columns, so labels that do not fit them are positions.
    if titled == list(range(1, model.classes + 1)) and largest_label < model.classes:
        return list(range(model.classes))
    return titled


def _cure(wrong: float, values: np.ndarray, classes: int, base: int | None) -> str:
    if base is None and values.min() >= 1 and values.max() == classes:
        return "if classes are counted from 1, give --label-base 1"
    if classes == 2 and set(values) == {-1, 1}:
        return "if -1 is the first class, give --classes=-1,1"
    if wrong < 0:
        return f"to leave such rows out, give --ignore-label {wrong:g}"
    return (
        "if classes have numbers of their own, give --classes; "
        f"if it is in no class, give --other-label={wrong:g}"
    )


def _listed(numbers: list[int]) -> str:
    if max(numbers) - min(numbers) < len(numbers):
        return f"{min(numbers)} to {max(numbers)}"
    return textwrap.shorten(", ".join(map(str, sorted(numbers))), 60, placeholder=" ...")


def _from_names(labels: Source, model: Source, texts: np.ndarray, ignore: int | None) -> np.ndarray:
    distinct, inverse = np.unique(np.char.strip(texts), return_inverse=True)
    titles = model.titles or ()
    found = names.find(distinct, titles if len(titles) == model.classes else ())
    others = _other_names(model, set(map(names.folded, distinct)) - {"", str(ignore)})
    for i in np.flatnonzero(found < 0):
        found[i] = others.get(names.folded(distinct[i]), _UNKNOWN)
    if ignore is not None:
        found[distinct == str(ignore)] = IGNORED
    if (found == _UNKNOWN).any():
        raise _unknown_name(labels, model, texts, found[inverse] == _UNKNOWN)
    return found[inverse].astype(np.int32)


def _other_names(model: Source, distinct: set[str]) -> dict[str, int]:
    """What two classes may be called besides their titles."""
    if model.classes != 2:
        return {}
    if model.titles and len(model.titles) == 1:
        pair = sorted(distinct)
        own = names.which_of(pair, model.titles[0])
        if own is not None:
            return {pair[own]: model.column_class, pair[1 - own]: 1 - model.column_class}
    return {"false": 0, "true": 1}


def _unknown_name(
    labels: Source, model: Source, texts: np.ndarray, unknown: np.ndarray
) -> ValueError:
    is_number = np.char.isdigit(texts)
    if is_number.mean() > 0.5:  # then the stray word is at fault, and not the numbers
        unknown = unknown & ~is_number
    row = int(unknown.argmax())
    wanted = "a class number"
    if model.titles:
        wanted = f"a class of {model.name} ({', '.join(model.titles[:8])})"
    return ValueError(
        f"{labels.place(row)}: label {str(texts[row])!r:.40} is not {wanted}; "
        "--classes A,B,... names the model's columns, and --other-label marks one out of scope"
    )


def _from_one_hot(labels: Source) -> np.ndarray:
    parts = []
    for span in chunks(labels.rows, labels.width):
        values = labels.take(span)
        wrong = ((values == 1).sum(-1) != 1) | ((values == 0).sum(-1) != labels.width - 1)
        if wrong.any():
            raise ValueError(
                f"{labels.place(span.start + int(wrong.argmax()))}: no label, and not a one-hot "
                "row; pick a column as FILE:COLUMN, or give soft labels and votes as --reference. "
                + AS_A_LOG
            )
        parts.append((values == 1).argmax(-1).astype(np.int32))
    return np.concatenate(parts)
