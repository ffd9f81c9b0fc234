"""Weights on rows. Their scale means nothing, and a row of weight 0 is absent."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreject._core import checks


def checked(weights: object, rows: tuple[int, ...], name: str = "weights") -> Array | None:
    """Scaled by a power of two, which keeps sums in range and those of whole numbers exact."""
    if weights is None:
        return None
    shape = checks.array(name, weights).shape
    if shape != rows:
        raise ValueError(f"{name} has shape {shape}; give one for each row, shape {rows}")
    if checks.is_readable(weights):
        host = on_host(weights, name)
        _, exponent = np.frexp(host.max())
        return checks.array(name, np.ldexp(host, -exponent))
    traced = checks.finite_non_negative(name, weights)
    traced = traced.astype(jnp.promote_types(traced.dtype, np.float32))
    _, exponent = jnp.frexp(lax.stop_gradient(traced).max())
    scale = jnp.ldexp(jnp.ones((), traced.dtype), -jnp.clip(exponent, -120, 120))
    return jnp.where(traced == 0, 0, traced * scale)


def on_host(weights: object, name: str, place: Callable[[int], str] | None = None) -> np.ndarray:
    """Checked, in float64. `place` says where a row lies, for the message."""
    host = np.asarray(weights, np.float64)
    fits = np.isfinite(host) & (host >= 0)
    checks.each_row("weight", host, fits, "finite and at least 0", place or (lambda _: name))
    if not host.any():
        raise ValueError(f"{name}: every weight is 0; give at least one row a weight")
    return host


def cleared(weights: Array | None, name: str, x: object, fill: float = 0) -> Any:
    """A number, or values for each row, with `fill` in the absent rows whatever they held."""
    if weights is None:
        return x
    values = checks.array(name, x)
    if not values.ndim:
        return x
    # NumPy's arrays are cleared on the host, where a new number of rows compiles nothing.
    xp = checks.namespace(weights, values) if isinstance(x, np.ndarray) else jnp
    dtype = values.dtype
    if math.isnan(fill):
        dtype = jnp.result_type(values, fill)
    values = checks.per_row(name, values, weights.shape)
    values = xp.broadcast_to(xp.asarray(values), weights.shape)
    absent = xp.asarray(weights) == 0
    return checks.array(name, xp.where(absent, xp.asarray(fill, dtype), values.astype(dtype)))


def with_arrays(weights: object, **named: object) -> tuple[Any, ...]:
    """Arrays of one shape, with 0 in the absent rows, and then the weights."""
    arrays = checks.same_shape(**named)
    scaled = checked(weights, arrays[0].shape)
    if scaled is None:
        return *arrays, None
    results = []
    for (name, given), array in zip(named.items(), arrays, strict=True):
        source = given if isinstance(given, np.ndarray) else array  # NumPy's is cleared on the host
        results.append(checks.array(name, cleared(scaled, name, source)))
    return *results, scaled


def masked(weights: np.ndarray | None, is_kept: np.ndarray) -> np.ndarray:
    """With the other rows absent."""
    return checks.namespace(weights, is_kept).where(is_kept, 1.0 if weights is None else weights, 0)


def like(weights: Array | None, x: Array) -> Array | None:
    """In the shape and precision of x, which weights must not widen."""
    return None if weights is None else weights.astype(x.dtype).reshape(x.shape)


def times(weights: Array | None, x: Array) -> Array:
    """The product, which is 0 in an absent row, in its value and its gradients."""
    if weights is None:
        return x
    weights = weights.astype(x.dtype)
    return weights * jnp.where(weights == 0, 0, x)


def totals(masks: Sequence[Array], weights: Array | None, dtype: np.dtype) -> list[Array]:
    """The weight of the rows in each mask."""
    if weights is not None:
        return [jnp.where(mask, weights.astype(dtype), 0).sum() for mask in masks]
    # Counted in one reduction, since XLA would first store each mask for a sum of its own.
    ones = tuple(x.astype(jnp.int32) for x in masks)
    counts = lax.reduce(ones, (np.int32(0),) * len(ones), _added, tuple(range(masks[0].ndim)))
    return [x.astype(dtype) for x in counts]


def _added(one: tuple[Array, ...], other: tuple[Array, ...]) -> tuple[Array, ...]:
    return tuple(map(jnp.add, one, other))


def is_broken(weights: Array | None) -> Array | bool:
    """Whether traced weights were wrong, or all zero."""
    return False if weights is None else ~(weights.sum() > 0)
