"""One pass over a dataset in chunks, keeping only per-row results."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxreject._policy import edges
from jaxreject._policy.batch import Batch
from jaxreject._policy.policy import Policy
from jaxreject.workflow._formats.arrays import chunks
from jaxreject.workflow._inputs.dataset import Dataset
from jaxreject.workflow._progress import track

BATCH = 2**15  # values
Measure = Callable[[Batch, np.ndarray], Any]


def batch_rows(data: Dataset, *policies: Policy) -> int:
    """A power of two: the rows left over from a compiled vector loop can round differently."""
    if any(policy.on_edge for policy in policies):
        return edges.batch_rows(data.width)
    return 1 << (max(1, BATCH // max(data.width, 2)).bit_length() - 1)


def over_rows(
    fn: Measure, data: Dataset, at: np.ndarray | None, size: int, empty: Any = np.empty
) -> Any:
    """`fn(batch, positions)` for the kept rows at these rising positions, or for all of them.

    It returns a pytree of arrays, made by `empty`, with one entry a row. Every batch is padded to
    `size` rows, so that `fn` compiles once and a row's score has the same bits in any file.
    """
    rows, results = data.rows if at is None else at.size, None
    for span in track(list(chunks(rows, data.width)), "Scoring"):
        positions = np.arange(span.start, span.stop) if at is None else at[span]
        parts = _in_batches(fn, data.batch(positions), positions, size)
        found = jax.tree.map(lambda *x: np.concatenate(x)[: positions.size], *parts)  # noqa: B023
        if results is None:
            results = jax.tree.map(lambda x: empty((rows, *x.shape[1:]), x.dtype), found)
        for result, part in zip(jax.tree.leaves(results), jax.tree.leaves(found), strict=True):
            result[span] = part
    return results


def _in_batches(fn: Measure, chunk: Batch, positions: np.ndarray, size: int) -> Iterator[Any]:
    for start in range(0, positions.size, size):
        batch = Batch(*(None if x is None else _padded(x[start:], size) for x in chunk))
        yield fn(jax.device_put(batch), _padded(positions[start:], size))


def _padded(values: np.ndarray, rows: int) -> np.ndarray:
    missing = rows - len(values)
    if missing <= 0:
        return values[:rows]
    return np.pad(values, [(0, missing), *[(0, 0)] * (values.ndim - 1)])
