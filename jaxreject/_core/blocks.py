"""Runs a per-row computation over blocks of rows, so that its temporaries stay in cache."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreject._core import library, sharding
from jaxreject._core.aliases import PyTree
from jaxreject._core.numerics import is_above, working_dtype

BLOCK = 2**19  # elements
# With fewer classes than SHORT, a block is turned into tiles of [classes, TILE rows]: vector
# lanes then run along rows, where a short last axis would leave them idle.
SHORT = 48
TILE = 128

RowFunction = Callable[..., PyTree]  # of (*tables, *settings, axis)


def map_rows(
    fn: RowFunction,
    tables: Sequence[Array],
    settings: Sequence[Array],
    streamed: RowFunction | None = None,
) -> PyTree:
    """`fn(*tables, *settings, axis=...)` for every row, as a pytree of arrays of leading shape.

    Tables are [..., classes]; a setting is a scalar or has one value a row. `fn` reduces over
    `axis` and keeps it. Differentiate `whole_rows` instead: the loop transposes badly.
    An accelerator runs `streamed`, the same function in fewer passes; a CPU is slower at that.
    """
    if streamed is None:
        return _in_blocks(fn, tables, settings)
    if library.asked() == library.STREAMED:
        return whole_rows(streamed, tables, settings)

    def marked(result: PyTree) -> PyTree:
        """Inside `shard_map`, both branches must vary over the same mesh axes."""
        return sharding.varying_like(result, lambda: (tables, settings))

    return lax.platform_dependent(
        cpu=lambda: marked(_in_blocks(fn, tables, settings)),
        default=lambda: marked(whole_rows(streamed, tables, settings)),
    )


def _in_blocks(fn: RowFunction, tables: Sequence[Array], settings: Sequence[Array]) -> PyTree:
    lead = jnp.broadcast_shapes(*(x.shape[:-1] for x in tables))
    rows, classes = math.prod(lead), tables[0].shape[-1]
    if not is_above(rows * classes, BLOCK // 16):
        return whole_rows(fn, tables, settings)

    def blocked() -> PyTree:
        flat = [_flatten(x, lead) for x in (*tables, *map(_as_column, settings))]
        result = _loop(fn, flat, working_dtype(*tables))
        return jax.tree.map(lambda x: x.reshape(lead), result)

    # A loop over a sharded axis would gather the whole input onto every device.
    return sharding.on_one_cpu(tuple(tables), blocked, lambda: whole_rows(fn, tables, settings))


def whole_rows(fn: RowFunction, tables: Sequence[Array], settings: Sequence[Array]) -> PyTree:
    """As `map_rows`, in one piece."""
    result = fn(*align(tables, settings), axis=-1)
    return jax.tree.map(lambda x: x[..., 0], result)


def align(tables: Sequence[Array], settings: Sequence[Array]) -> list[Array]:
    """Tables of one shape and working dtype, then settings that broadcast against them."""
    dtype = working_dtype(*tables)
    full = jnp.broadcast_arrays(*(x.astype(dtype) for x in tables))
    columns = [_as_column(x).astype(dtype) for x in settings]
    return [*full, *(lax.broadcast_to_rank(x, full[0].ndim) if x.ndim else x for x in columns)]


def rowwise(fn: RowFunction, streamed: RowFunction | None = None) -> RowFunction:
    """`fn(*tables, *settings, axis)` as a compiled, blocked and differentiable function."""

    @jax.custom_jvp
    def mapped(tables: tuple[Array, ...], settings: tuple[Array, ...]) -> PyTree:
        return map_rows(fn, tables, settings, streamed)

    mapped.defjvp(lambda x, dx: jax.jvp(functools.partial(whole_rows, fn), x, dx))
    return jax.jit(lambda *tables, settings=(): mapped(tables, settings))


def _as_column(setting: Array) -> Array:
    return setting[..., None] if setting.ndim else setting


def _flatten(x: Array, lead: tuple[int, ...]) -> Array:
    return jnp.broadcast_to(x, (*lead, x.shape[-1])).reshape(-1, x.shape[-1]) if x.ndim else x


def _loop(fn: RowFunction, arrays: Sequence[Array], dtype: np.dtype) -> PyTree:
    rows, classes = arrays[0].shape
    tiled = classes < SHORT and rows >= TILE
    if tiled:
        size = min(rows, max(1, BLOCK // 4 // classes))
        size -= size % TILE
    else:
        size = min(rows, max(1, BLOCK // classes))

    def block(x: Array, start: Array) -> Array:
        if x.ndim == 0:
            return x.astype(dtype)
        x = lax.dynamic_slice_in_dim(x, start, size).astype(dtype)
        return x.reshape(-1, TILE, x.shape[-1]).swapaxes(1, 2) if tiled else x

    @jax.jit
    def compute(start: Array) -> PyTree:
        result = fn(*(block(x, start) for x in arrays), axis=1)
        return jax.tree.map(lambda x: x.reshape(size), result)

    def step(index: Array, done: PyTree) -> PyTree:
        # The last block overlaps the one before: padding, or slicing off a remainder, would
        # copy the whole input.
        start = jnp.minimum(index * size, rows - size)
        write = functools.partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return jax.tree.map(write, done, compute(start))

    # Made like a result, so that under shard_map it varies over the same mesh axes.
    empty = jax.tree.map(lambda x: jnp.zeros_like(x, shape=rows), compute(jnp.int32(0)))
    return lax.fori_loop(jnp.int32(0), jnp.int32(-(-rows // size)), step, empty)
