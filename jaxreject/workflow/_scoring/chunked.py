"""One pass over a dataset in chunks, keeping only per-row results."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxreject._policy.batch import Batch
from jaxreject.workflow._formats.lazy import chunk_rows, chunks
from jaxreject.workflow._inputs.dataset import Dataset
from jaxreject.workflow._progress import track


def over_rows(fn: Callable[[Batch, np.ndarray], Any], data: Dataset, at: np.ndarray | None) -> Any:
    """`fn(batch, positions)` for the kept rows at these rising positions, or for all of them.

    It returns a pytree of arrays with one entry a row. Every batch is padded to one shape, so that
    `fn` compiles once and a row's score has the same bits whichever file it arrives in.
    """
    rows, size = data.rows if at is None else at.size, chunk_rows(data.width)
    results: list[np.ndarray] = []
    structure = None
    for span in track(list(chunks(rows, data.width)), "Scoring"):
        positions = np.arange(span.start, span.stop) if at is None else at[span]
        batch = jax.tree.map(lambda x: _padded(x, size), data.batch(positions))
        found, structure = jax.tree.flatten(fn(jax.device_put(batch), _padded(positions, size)))
        results = results or [np.empty((rows, *x.shape[1:]), x.dtype) for x in found]
        for result, part in zip(results, found, strict=True):
            result[span] = np.asarray(part)[: positions.size]
    assert structure is not None
    return jax.tree.unflatten(structure, results)


def _padded(values: np.ndarray, rows: int) -> np.ndarray:
    missing = rows - len(values)
    return np.pad(values, [(0, missing), *[(0, 0)] * (values.ndim - 1)]) if missing else values
