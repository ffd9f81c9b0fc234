"""One point on the curve from a cell's loss to its ratio, which fixes all the others."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreject._core.numerics import finite_or_zero


class Anchor(NamedTuple):
    """At a tiny lam or near a pole, the normaliser alone would lose digits."""

    loss: Array
    log_ratio: Array
    normalizer: Array  # b
    cell: Array | None = None  # flat index of the cell that it is, if any

    def is_own(self, cells: Array) -> Array:
        if self.cell is None:
            return jnp.zeros(cells.shape, bool)
        return jnp.arange(cells.size).reshape(cells.shape) == self.cell

    def gap(self, loss: Array, lam: Array) -> Array:
        # Its own gap is identically 0; as a difference, two huge gradients would have to cancel.
        return jnp.where(self.is_own(loss), 0, (finite_or_zero(loss) - self.loss) / lam)
