"""The softmax of a whole table, from three numbers a row that one fast read gives.

`numerics.softmax_parts` is for a block that lies in cache. On a whole table, each of its reductions
would be a pass over memory, whereas all that follows from a `Peak` is elementwise, and fuses.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreject._core import blocks, native
from jaxreject._core.numerics import Softmax, softmax_parts, unmasked, unmasked_if_half


class Peak(NamedTuple):
    """Each is [..., 1]. A row that is not `valid`, being no distribution, is taken as uniform."""

    valid: Array
    top: Array  # the largest logit
    first: Array  # the first class that has it
    tail: Array  # the sum of exp(logit - top) over the other classes

    def gaps(self, logits: Array) -> Array:
        """Of some of each row's logits, or of all."""
        logits = unmasked(unmasked_if_half(logits).astype(self.top.dtype))
        return jnp.where(self.valid, logits, 0) - self.top

    def log_probs(self, logits: Array) -> Array:
        return self.gaps(logits) - jnp.log1p(self.tail)


def of(logits: Array) -> Peak:
    tail, top, first = (x[..., None] for x in native.rowwise("peak", _peak, (logits,), results=3))
    valid = ~jnp.isnan(tail)
    return Peak(
        valid=valid,
        top=jnp.where(valid, top, 0),
        first=jnp.where(valid, first, 0).astype(jnp.int32),
        tail=jnp.where(valid, tail, jnp.asarray(logits.shape[-1] - 1, tail.dtype)),
    )


def softmax(logits: Array) -> Softmax:
    peak = of(logits)
    gaps = peak.gaps(logits)
    is_top = lax.broadcasted_iota(jnp.int32, gaps.shape, gaps.ndim - 1) == peak.first
    rest = jnp.where(is_top, 0, jnp.exp(gaps))
    return Softmax(valid=peak.valid, is_top=is_top, gaps=gaps, rest=rest, tail=peak.tail)


def _peak(logits: Array) -> tuple[Array, Array, Array]:
    tail, top, first = _peak_in_blocks(unmasked_if_half(logits))
    return tail, top, first


@blocks.rowwise
def _peak_in_blocks(logits: Array, axis: int) -> tuple[Array, Array, Array]:
    parts = softmax_parts(logits, axis)
    classes = lax.broadcasted_iota(logits.dtype, logits.shape, axis % logits.ndim)
    top, first = (jnp.where(parts.is_top, x, 0).sum(axis, keepdims=True) for x in (logits, classes))
    return parts.or_nan(parts.tail), top, first
