"""Splitting rows at random, in a way that no order of the file can anticipate."""

import hashlib

import numpy as np

from jaxreject.workflow._formats.arrays import chunk_rows
from jaxreject.workflow._inputs.dataset import Dataset, Model

_GLANCE = 1024  # rows of each model


def shuffled(data: Dataset, seed: int) -> np.ndarray:
    """The kept rows' positions in an order that is seeded by `seed` and by the rows themselves.

    With the seed alone, a file sorted by label would put much the same labels on each side of a
    split in every sample, and the two sides would not be independent.
    """
    digest = hashlib.sha256(str(seed).encode())
    for values in (data.labels, *_contents(data.model, data), *_contents(data.reference, data)):
        if values is not None:
            digest.update(values.tobytes())
    return np.random.default_rng(int.from_bytes(digest.digest())).permutation(data.rows)


def _contents(model: Model | None, data: Dataset) -> list[np.ndarray | None]:
    if model is None:
        return []
    count = min(_GLANCE, chunk_rows(model.source.width), data.rows)
    spread = data.kept[np.linspace(0, data.rows - 1, count).astype(int)]
    with np.errstate(over="ignore"):
        values = model.logged(spread) if model.is_log else model.source.take(spread).astype("f4")
    return [values, model.prediction, model.error, model.loss]
