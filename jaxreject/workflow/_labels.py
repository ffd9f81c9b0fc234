"""Labels as class indices from 0, with -1 for an ignored row."""

import numpy as np

from jaxreject.workflow._source import Source, chunks

IGNORED = -1


def class_indices(
    source: Source, model: Source, ignore: int | None, base: int | None
) -> np.ndarray:
    classes = max(model.width, 2)
    if source.shape == (*model.leading, classes):
        return _from_one_hot(source)
    values = source.whole()
    if values.shape not in (model.leading, (*model.leading, 1), (model.rows,), (model.rows, 1)):
        flipped = model.width == values.size
        raise ValueError(
            f"{source.name} has shape {source.shape}, but {model.name} has {model.rows} rows "
            f"(shape {model.shape})" + ("; is it transposed? Classes go last" if flipped else "")
        )
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{source.name} must hold class numbers, not {values.dtype}")
    values = values.ravel().astype(np.float64)
    used = np.ones(values.size, bool) if ignore is None else values != ignore
    if not used.any():
        raise ValueError(f"every label in {source.name} is the ignored label {ignore}")
    first = base or 0
    wrong = used & ~((values >= first) & (values < first + classes) & (values == np.round(values)))
    if wrong.any():
        row = int(np.argmax(wrong))
        hint = ""
        if base is None and values[used].min() >= 1 and values[used].max() == classes:
            hint = "; if classes are counted from 1, give --label-base 1"
        elif values[row] < 0:
            hint = f"; to leave such rows out, give --ignore-label {values[row]:g}"
        raise ValueError(
            f"{source.place(row)}: label {values[row]:g} is not one of the classes "
            f"{first} to {first + classes - 1}{hint}"
        )
    return np.where(used, values - first, IGNORED).astype(np.int32)


def check_base(name: str, labels: np.ndarray, prediction: np.ndarray) -> None:
    """Catch labels counted from 1 that passed the range check as the last class never occurs."""
    gain = (prediction == labels - 1).sum() - (prediction == labels).sum()
    if labels.min() >= 1 and gain > 0:
        raise ValueError(
            f"{name} has no label 0, and the model fits it better as counted from 1; "
            "give --label-base 1, or --label-base 0 if it is right as it is"
        )


def _from_one_hot(source: Source) -> np.ndarray:
    labels = []
    for rows in chunks(source.rows, source.width):
        values = source.take(rows)
        wrong = ((values == 1).sum(-1) != 1) | ((values == 0).sum(-1) != source.width - 1)
        if wrong.any():
            raise ValueError(
                f"{source.place(rows.start + int(np.argmax(wrong)))}: not a one-hot row; "
                "soft labels and votes go in --reference"
            )
        labels.append((values == 1).argmax(-1).astype(np.int32))
    return np.concatenate(labels)
