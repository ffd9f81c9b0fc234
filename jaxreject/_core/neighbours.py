"""Exact nearest neighbours by brute force, a block of rows against a block of known rows at a time.

Products of the rows only choose the neighbours. Their distances are then taken from differences,
so that a copy is at exactly 0, and close rows keep their digits.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreject._core import sharding
from jaxreject._core.numerics import is_above, matmul

_ROWS, _KNOWN = 1024, 8192  # in a block, whose products then fill 32 MB
_GATHERED = 2**22  # values of the neighbours that are held at once
_GROUP = 32  # known rows, of which only the closest is ranked at first


@functools.partial(jax.jit, static_argnames=("k", "by_direction"))
def squared_distances(rows: Array, known: Array, k: int, by_direction: bool = False) -> Array:
    """From each of the `[rows, width]` to its k nearest `known` rows, as `[rows, k]` and rising.

    `by_direction` first scales every row to length 1, which a row of zeros cannot be. Such a known
    row, or one that is not finite, is never a neighbour; where too few are left the distance is
    inf. Such a row of the others has NaN, and no gradient.
    """

    def usable(x: Array) -> tuple[Array, Array]:
        """Which rows are; and the rows as they are compared, with zeros for the others."""
        is_usable = jnp.isfinite(x).all(-1, keepdims=True)
        if by_direction:
            is_usable &= (x != 0).any(-1, keepdims=True)
            return is_usable, jnp.where(is_usable, direction(jnp.where(is_usable, x, 1)), 0)
        return is_usable, jnp.where(is_usable, x, 0)

    is_neighbour, held = usable(lax.stop_gradient(known))
    # Products from the middle of the known rows cancel far less than those from the origin.
    middle = held.sum(0, keepdims=True) / jnp.maximum(is_neighbour.sum(), 1).astype(held.dtype)
    held -= middle
    offset = jnp.where(is_neighbour[:, 0], (held * held).sum(-1) / 2, jnp.inf)
    held, offset = _in_blocks(held, offset, k)

    def of_block(block: Array) -> Array:
        is_usable, block = usable(block)
        closeness, nearest = _nearest(lax.stop_gradient(block) - middle, held, offset, k)
        _, neighbours = usable(known.at[nearest].get(mode="clip"))
        squares = ((block[:, None] - neighbours) ** 2).sum(-1)
        squares = jnp.sort(jnp.where(closeness > -jnp.inf, squares, jnp.inf), -1)
        return jnp.where(is_usable, squares, jnp.nan)

    size = max(1, min(_ROWS, _GATHERED // (k * known.shape[1])))
    # A loop over a sharded axis would gather the whole input onto every device.
    if not is_above(rows.shape[0], size) or not sharding.is_local(rows):
        return of_block(rows)
    return _by_block(of_block, rows, size)


def _by_block(of_block: Callable[[Array], Array], rows: Array, size: int) -> Array:
    """The last block overlaps the one before, since padding would copy all the rows."""
    count = len(rows)
    starts = jnp.minimum(jnp.arange(0, count, size), count - size)

    @jax.checkpoint
    def from_start(start: Array) -> Array:
        return of_block(lax.dynamic_slice_in_dim(rows, start, size))

    results = lax.map(from_start, starts)
    whole = results[:-1].reshape(-1, results.shape[-1])
    return jnp.concatenate([whole, results[-1, size - (count - len(whole)) :]])


def _in_blocks(known: Array, offset: Array, k: int) -> tuple[Array, Array]:
    """As `[blocks, size, ...]`, filled up with rows that are infinitely far."""
    count = known.shape[0]
    if not is_above(count, k * _GROUP):
        return known[None], offset[None]
    blocks = math.ceil(count / max(_KNOWN, k * _GROUP))
    size = _GROUP * max(k, math.ceil(count / blocks / _GROUP))
    missing = blocks * size - count
    known = jnp.pad(known, [(0, missing), (0, 0)])
    offset = jnp.pad(offset, (0, missing), constant_values=jnp.inf)
    return known.reshape(blocks, size, -1), offset.reshape(blocks, size)


def _nearest(rows: Array, known: Array, offset: Array, k: int) -> tuple[Array, Array]:
    """How close each row's k nearest are, on a scale of its own, and their positions."""
    blocks, size = offset.shape

    def in_block(number: Array | int) -> tuple[Array, Array]:
        closeness, places = _highest(matmul(rows, known[number].T) - offset[number][None], k)
        return closeness, number * size + places

    def merged(number: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        closeness, places = map(jnp.hstack, zip(best, in_block(number), strict=True))
        closeness, chosen = lax.top_k(closeness, k)
        return closeness, jnp.take_along_axis(places, chosen, -1)

    first = in_block(0)
    return first if blocks == 1 else lax.fori_loop(jnp.int32(1), jnp.int32(blocks), merged, first)


def _highest(values: Array, k: int) -> tuple[Array, Array]:
    """As `lax.top_k`, which is slow. The highest k lie in the k groups with the highest maxima."""
    rows, count = values.shape
    if not is_above(count, k * _GROUP):
        highest, places = lax.top_k(values, k)
        return highest, places
    groups = count // _GROUP
    _, best = lax.top_k(values.reshape(rows, _GROUP, groups).max(1), k)
    places = best[:, :, None] + groups * jnp.arange(_GROUP, dtype=best.dtype)[None, None]
    places = places.reshape(rows, k * _GROUP)
    highest, chosen = lax.top_k(jnp.take_along_axis(values, places, -1), k)
    return highest, jnp.take_along_axis(places, chosen, -1)


def direction(rows: Array) -> Array:
    scaled = rows / lax.stop_gradient(abs(rows).max(-1, keepdims=True))  # so no square overflows
    return scaled / jnp.sqrt((scaled * scaled).sum(-1, keepdims=True))


def root(squares: Array) -> Array:
    """With a gradient of 0 at 0, and at what is not finite."""
    is_inside = (squares > 0) & (squares < jnp.inf)
    return jnp.where(
        is_inside, jnp.sqrt(jnp.where(is_inside, squares, 1)), lax.stop_gradient(squares)
    )
