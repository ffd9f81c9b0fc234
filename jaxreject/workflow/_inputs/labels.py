"""Labels as class indices from 0, with -1 for an ignored row."""

import numpy as np

from jaxreject.workflow._formats.arrays import chunks
from jaxreject.workflow._inputs import classes, names
from jaxreject.workflow._inputs.source import Source

IGNORED = -1


def class_indices(
    source: Source, model: Source, ignore: int | None, base: int | None
) -> tuple[np.ndarray, bool]:
    """The indices, and whether their base is certain."""
    if source.rows == model.rows and source.width == model.classes and source.dtype.kind in "biuf":
        return _from_one_hot(source), True
    check_one_a_row(source, model)
    values = source.whole().ravel()
    if values.dtype.kind in "USO":
        values = (
            np.char.decode(values, errors="replace")
            if values.dtype.kind == "S"
            else values.astype(str)
        )
        try:
            values = values.astype(np.float64)
        except ValueError:
            return _from_names(source, model, values, ignore), True
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{source.name} must hold class numbers or names, not {values.dtype}")
    classes.check_ordered(model, f"{source.name} gives them by number")
    return _from_numbers(source, model, values.astype(np.float64), ignore, base)


def is_one_a_row(source: Source, model: Source) -> bool:
    return source.shape in (model.leading, (*model.leading, 1), (model.rows,), (model.rows, 1))


def check_one_a_row(source: Source, model: Source) -> None:
    if not is_one_a_row(source, model):
        flipped = model.width == source.rows * source.width > 1
        raise ValueError(
            f"{source.name} has shape {source.shape}, but {model.name} has {model.rows} rows "
            f"(shape {model.shape})"
            + ("; is it transposed? Classes go last" if flipped else "")
            + ("; pick one column as FILE:COLUMN" if source.titles else "")
        )


def _from_numbers(
    source: Source, model: Source, values: np.ndarray, ignore: int | None, base: int | None
) -> tuple[np.ndarray, bool]:
    used = np.ones(values.size, bool) if ignore is None else values != ignore
    if not used.any():
        raise ValueError(f"every label in {source.name} is the ignored label {ignore}")
    own = names.numbers(model.titles) if len(model.titles or ()) == model.classes else None
    by_position = list(range(model.classes))
    # Titles such as V1, V2 only count the columns, so labels that do not fit them are positions.
    counting = own == [x + 1 for x in by_position] and values[used].max() < model.classes
    if base is not None or own is None or counting:
        own = [x + (base or 0) for x in by_position]
    _check_range(source, values, used, own, base)
    order = np.argsort(own)
    indices = order[np.searchsorted(own, np.where(used, values, own[0]), sorter=order)]
    return np.where(used, indices, IGNORED).astype(np.int32), base is not None or own != by_position


def check_base(name: str, labels: np.ndarray, prediction: np.ndarray) -> None:
    """Catch labels counted from 1 that passed the range check as the last class never occurs."""
    gain = (prediction == labels - 1).sum() - (prediction == labels).sum()
    if labels.min() >= 1 and gain > 0:
        raise ValueError(
            f"{name} has no label 0, and the model fits it better as counted from 1; "
            "give --label-base 1, or --label-base 0 if it is right as it is"
        )


def _check_range(
    source: Source, values: np.ndarray, used: np.ndarray, own: list[int], base: int | None
) -> None:
    wrong = used & ~np.isin(values, own)
    if not wrong.any():
        return
    row, hint = int(np.argmax(wrong)), "; if classes have numbers of their own, give --classes"
    if base is None and values[used].min() >= 1 and values[used].max() == len(own):
        hint = "; if classes are counted from 1, give --label-base 1"
    elif len(own) == 2 and set(values[used]) == {-1, 1}:
        hint = "; if -1 is the first class, give --classes=-1,1"
    elif values[row] < 0:
        hint = f"; to leave such rows out, give --ignore-label {values[row]:g}"
    raise ValueError(
        f"{source.place(row)}: label {values[row]:g} is not one of the {len(own)} classes "
        f"{min(own)} to {max(own)}{hint}"
    )


def _from_names(
    source: Source, model: Source, values: np.ndarray, ignore: int | None
) -> np.ndarray:
    found, inverse = np.unique(np.char.strip(values), return_inverse=True)
    titles, distinct = model.titles or (), set(map(names.folded, found)) - {"", str(ignore)}
    exact: dict[str, int] = {str(ignore): IGNORED} if ignore is not None else {}
    loose = {"false": 0, "true": 1} if model.classes == 2 else {}
    if len(titles) == model.classes:
        for spelling in (names.classes(titles), titles):
            exact |= {x: i for i, x in enumerate(spelling)}
            if len(set(map(names.folded, spelling))) == len(spelling):
                loose |= {names.folded(x): i for i, x in enumerate(spelling)}
    elif titles and len(distinct) == 2:  # one column, named after its class
        positive = [x for x in distinct if names.names_class(titles[0], x)]
        if positive:
            loose = {x: int((x == positive[0]) == model.column_class) for x in distinct}
    indices = np.array([exact.get(x, loose.get(names.folded(x), -2)) for x in found])[inverse]
    if (indices == -2).any():
        numeric = np.char.isdigit(values)
        odd = (indices == -2) & ~numeric if numeric.mean() > 0.5 else indices == -2
        row = int(np.argmax(odd))
        known = f"a class of {model.name} ({', '.join(titles[:8])})" if titles else "a class number"
        raise ValueError(
            f"{source.place(row)}: label {str(values[row])!r:.40} is not {known}; "
            "--classes A,B,... names the model's columns"
        )
    return indices.astype(np.int32)


def _from_one_hot(source: Source) -> np.ndarray:
    labels = []
    for span in chunks(source.rows, source.width):
        values = source.take(span)
        wrong = ((values == 1).sum(-1) != 1) | ((values == 0).sum(-1) != source.width - 1)
        if wrong.any():
            raise ValueError(
                f"{source.place(span.start + int(np.argmax(wrong)))}: not a one-hot row; "
                "pick a column as FILE:COLUMN, or give soft labels and votes as --reference"
            )
        labels.append((values == 1).argmax(-1).astype(np.int32))
    return np.concatenate(labels)
