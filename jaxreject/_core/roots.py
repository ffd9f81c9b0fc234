"""The one scalar root finder: bisection over the floats, differentiated implicitly."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxreject._core import sharding
from jaxreject._core.numerics import from_ordinal, to_ordinal


def bracket(reached: Callable[[Array], Array], low: Array, high: Array) -> tuple[Array, Array]:
    """Neighbouring floats in [low, high] between which `reached` turns true, elementwise.

    Halving the count of floats, not the width, takes one step a bit whatever the range, so the
    ends may be infinite. `reached` is taken to be false at low and true at high.
    """

    def step(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        below, above = ends
        middle = _middle(below, above)
        there = reached(from_ordinal(middle))
        return jnp.where(there, below, middle), jnp.where(there, middle, above)

    ends = to_ordinal(lax.stop_gradient(low)), to_ordinal(lax.stop_gradient(high))
    ends = sharding.varying_like(ends, lambda: step(jnp.int32(0), ends))
    below, above = lax.fori_loop(0, 8 * low.dtype.itemsize, step, ends)
    return from_ordinal(below), from_ordinal(above)


def halfway(low: Array, high: Array) -> Array:
    """The float with as many floats between it and `low` as between it and `high`."""
    return from_ordinal(_middle(to_ordinal(low), to_ordinal(high)))


def _middle(below: Array, above: Array) -> Array:
    return (below & above) + ((below ^ above) >> 1)  # their sum could overflow


def implicit(fn: Callable[[Array], Array], root: Array) -> Array:
    """A known root of an elementwise `fn`, with derivatives by the implicit function theorem.

    Where `fn` is flat the derivative is taken as zero.
    """

    def divide(linear: Callable[[Array], Array], y: Array) -> Array:
        slope = linear(jnp.ones_like(y))
        usable = jnp.isfinite(slope) & (slope != 0)
        return jnp.where(usable, y / jnp.where(usable, slope, 1), 0)

    return lax.custom_root(fn, lax.stop_gradient(root), lambda _, known: known, divide)


def increasing_root(fn: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """The root in [low, high] of an increasing, elementwise `fn`."""
    _, root = bracket(lambda x: lax.stop_gradient(fn(x)) >= 0, low, high)
    return implicit(fn, root)
