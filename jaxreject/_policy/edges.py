"""Scores for a threshold that is itself a score, where another last bit would move a whole tie.

Such thresholds were fitted with the pure kernel, on batches of one size.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreject._core import checks, library
from jaxreject._policy.batch import Batch


def batch_rows(classes: int) -> int:
    return max(1, 2**20 // max(classes, 2))


def as_fitted(score: Callable[[Batch], Array], batch: Batch) -> Array:
    """Traced rows are not padded: under `vmap`, each one would be."""
    with library.override(library.PURE):
        if batch.logits is None or not checks.is_readable(jax.tree.leaves(batch)):
            return score(batch)
        lead, classes = checks.leading_shape(*jax.tree.leaves(batch)), batch.logits.shape[-1]
        rows, size = math.prod(lead), batch_rows(classes)

        def padded(x: Array, start: int) -> np.ndarray:
            part = np.broadcast_to(x, (*lead, x.shape[-1])).reshape(rows, x.shape[-1])[start:][
                :size
            ]
            return np.pad(part, ((0, size - len(part)), (0, 0)))

        starts = range(0, max(rows, 1), size)
        parts = [score(jax.tree.map(lambda x, at=at: padded(x, at), batch)) for at in starts]
        return jnp.concatenate(parts)[:rows].reshape(lead)
