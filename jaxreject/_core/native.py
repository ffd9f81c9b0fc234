"""Native kernels as a JAX primitive, each standing in for its pure JAX definition.

Only when a program is lowered does it show whether it is for one CPU, so the choice is made there.
The definition is used for everything else, and for each derivative that has no native kernel.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxreject._core import library, sharding
from jaxreject._core.numerics import is_half, working_dtype

Definition = Callable[..., Sequence[Array]]
# In a derivative rule: an array, or one of the stand-ins `ad.Zero` and `ad.UndefinedPrimal`.
_Argument = Any


class Op(NamedTuple):
    """A function from arrays [..., width] to others. Leading axes have one rank, and broadcast."""

    definition: Definition
    widths: tuple[int, ...]  # of the results
    target: str | None = None
    attributes: tuple[tuple[str, str | np.int64], ...] = ()
    backward: "Op | None" = None  # the native cotangents of its first arguments, all of them
    transpose: "Op | None" = None  # if it is linear in its last arguments


def is_usable(*arrays: Array) -> bool:
    symbolic = any(jax.export.is_symbolic_dim(size) for x in arrays for size in x.shape)
    return not symbolic and sharding.is_unmeshed(*arrays) and library.choose()[0] is not None


def rowwise(
    name: str,
    definition: Definition,
    tables: Sequence[Array],
    settings: Sequence[Array] = (),
    *,
    results: int = 1,
    has_backward: bool = False,
) -> Sequence[Array]:
    """`definition(*tables, *settings)`, by the kernel `name` where that can run.

    Tables are [..., classes], and those in half precision are read as they are. Each setting and
    each result has one value a row.
    """
    if working_dtype(*tables) != np.float32 or not is_usable(*tables, *settings):
        return definition(*tables, *settings)
    arrays = [x if is_half(x) else x.astype(np.float32) for x in tables]
    arrays += [x[..., None].astype(np.float32) for x in settings]
    rank = max(x.ndim for x in arrays)
    arrays = [lax.broadcast_to_rank(x, rank) for x in arrays]
    chosen = library.INSTRUCTION_SETS.index(library.choose()[0] or "")
    op = _row_op(name, definition, len(tables), results, chosen, has_backward)
    return [x[..., 0] for x in _call.bind(*sharding.varying_like(arrays, lambda: arrays), op=op)]


def rank(definition: Definition, key: Array) -> Sequence[Array]:
    """`definition(key)`: the order of int32 keys, and where each one's tie starts and stops."""
    return _call.bind(key, op=Op(_over_leading_axes(definition), (key.size,) * 3, library.RANK))


@functools.cache
def _over_leading_axes(definition: Definition) -> Definition:
    return jnp.vectorize(lambda key: tuple(definition(key)), signature="(n)->(n),(n),(n)")


@functools.cache
def _row_op(
    name: str, definition: Definition, tables: int, results: int, chosen: int, has_backward: bool
) -> Op:
    def on_columns(*arrays: Array) -> list[Array]:
        full = _broadcast_rows(arrays)
        settings = [
            x.reshape(()) if x.size == 1 else wide[..., 0]
            for x, wide in zip(arrays[tables:], full[tables:], strict=True)
        ]
        return [x[..., None] for x in definition(*full[:tables], *settings)]

    def op(kernel: str, widths: tuple[int, ...]) -> Op:
        return Op(on_columns, widths, library.ROWS, (("name", kernel), ("set", np.int64(chosen))))

    backward = op(f"{name}_backward", (0,) * tables) if has_backward else None
    return op(name, (1,) * results)._replace(backward=backward)


def _leading_shape(arrays: Sequence[Array | ShapedArray]) -> tuple[int, ...]:
    return jnp.broadcast_shapes(*(x.shape[:-1] for x in arrays))


def _broadcast_rows(arrays: Sequence[Array]) -> list[Array]:
    return [jnp.broadcast_to(x, (*_leading_shape(arrays), x.shape[-1])) for x in arrays]


def _in_terms_of(fn: Definition, moved: Sequence[int], point: Sequence[_Argument]) -> Definition:
    """fn as a function of the arguments at the positions `moved`, with the others at `point`."""

    def restricted(*values: Array) -> list[Array]:
        given = dict(zip(moved, values, strict=True))
        return list(fn(*(given.get(i, x) for i, x in enumerate(point))))

    return restricted


def _tangents(fn: Definition, moved: Sequence[int], *arrays: Array) -> Sequence[Array]:
    """The arrays are fn's arguments, and then the tangents of those that are moved."""
    point, given = arrays[: -len(moved)], arrays[-len(moved) :]
    primals = tuple(point[i] for i in moved)
    return jax.jvp(_in_terms_of(fn, moved, point), primals, given)[1]


@functools.cache
def _derivative(op: Op, moved: tuple[int, ...], classes: int) -> Op:
    """The linear map from some tables' tangents to the results', with a native transpose."""
    assert op.backward is not None
    tables, results = range(len(op.backward.widths)), len(op.widths)

    def push(*arrays: Array) -> Sequence[Array]:
        return _tangents(op.definition, moved, *_broadcast_rows(arrays))

    def pull(*arrays: Array) -> list[Array]:
        full = _broadcast_rows(arrays)
        point, given = full[:-results], full[-results:]
        _, back = jax.vjp(_in_terms_of(op.definition, moved, point), *(point[i] for i in moved))
        gradients = dict(zip(moved, back(given), strict=True))
        return [gradients.get(i, point[i][..., :0]).astype(np.float32) for i in tables]

    widths = tuple(classes if i in moved else 0 for i in tables)
    return Op(push, op.widths, transpose=op.backward._replace(definition=pull, widths=widths))


def _shapes(*arrays: ShapedArray, op: Op) -> list[ShapedArray]:
    lead = _leading_shape(arrays)
    dtype = np.float32 if is_half(arrays[0]) else arrays[0].dtype
    return [
        arrays[0].update(shape=(*lead, width), dtype=np.dtype(dtype), weak_type=False)
        for width in op.widths
    ]


def _lower(
    ctx: mlir.LoweringRuleContext, *operands: mlir.ir.Value, op: Op
) -> Sequence[mlir.ir.Value | Sequence[mlir.ir.Value]]:
    is_empty = not math.prod(_leading_shape(cast(Sequence[ShapedArray], ctx.avals_in)))
    exported = ctx.module_context.lowering_parameters.for_export
    if op.target and not is_empty and not exported and sharding.lowers_for_one_cpu(ctx):
        return jax.ffi.ffi_lowering(op.target)(ctx, *operands, **dict(op.attributes))
    return mlir.lower_fun(op.definition, multiple_results=True)(ctx, *operands)


def _batch(
    arrays: Sequence[Array], axes: Sequence[int | None], *, op: Op
) -> tuple[Sequence[Array], list[int]]:
    # A sweep over a setting must not copy the tables, so the kernels broadcast by themselves.
    moved = [
        x[None] if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in zip(arrays, axes, strict=True)
    ]
    return _call.bind(*moved, op=op), [0] * len(op.widths)


def _jvp(
    primals: Sequence[Array], tangents: Sequence[_Argument], *, op: Op
) -> tuple[Sequence[Array], Sequence[Array]]:
    moved = tuple(i for i, x in enumerate(tangents) if not isinstance(x, ad.Zero))
    arrays = *primals, *(tangents[i] for i in moved)
    results = _call.bind(*primals, op=op)
    if op.backward and max(moved) < len(op.backward.widths):
        return results, _call.bind(*arrays, op=_derivative(op, moved, primals[0].shape[-1]))
    return results, _tangents(op.definition, moved, *arrays)


def _transpose(cotangents: Sequence[_Argument], *arrays: _Argument, op: Op) -> list[Array | None]:
    """The cotangent of each argument in which `op` is linear, and None for the others."""
    cotangents = [ad.instantiate_zeros(x) for x in cotangents]
    unknown = [i for i, x in enumerate(arrays) if ad.is_undefined_primal(x)]
    if op.transpose is None:
        zeros = [ad.instantiate_zeros(ad.Zero(arrays[i].aval)) for i in unknown]
        _, back = jax.vjp(_in_terms_of(op.definition, unknown, arrays), *zeros)
        gradients = dict(zip(unknown, back(cotangents), strict=True))
    else:
        # The tangents are the last arguments. A table that was not moved gets a result of width 0.
        first = len(arrays) - np.count_nonzero(op.transpose.widths)
        results = _call.bind(*arrays[:first], *cotangents, op=op.transpose)
        pulled = [x for x in results if x.shape[-1]]
        gradients = {i: _summed_to(pulled[i - first], arrays[i].aval) for i in unknown}
    return [gradients.get(i) for i in range(len(arrays))]


def _summed_to(x: Array, like: ShapedArray) -> Array:
    axes = tuple(axis for axis, size in enumerate(like.shape) if size != x.shape[axis])
    total = x.sum(axes, keepdims=True) if axes else x
    return total.astype(like.dtype)


@functools.partial(jax.jit, static_argnames="op")
def _compiled(*arrays: Array, op: Op) -> Sequence[Array]:
    return _call.bind(*arrays, op=op)


def _run(*arrays: Array, op: Op) -> Sequence[Array]:
    with jax.disable_jit(False):
        return _compiled(*arrays, op=op)


_call = Primitive("jaxreject_native")
_call.multiple_results = True
_call.def_impl(_run)
_call.def_abstract_eval(_shapes)
mlir.register_lowering(_call, _lower)
batching.primitive_batchers[_call] = _batch
ad.primitive_jvps[_call] = _jvp
ad.primitive_transposes[_call] = _transpose
