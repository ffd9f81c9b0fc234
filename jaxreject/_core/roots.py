"""Roots of rising, elementwise functions, and their implicit derivatives.

`newton` is for a function that has a slope. `bracket` is for a step, such as a count.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreject._core import sharding
from jaxreject._core.numerics import from_ordinal, to_ordinal


class Probe(NamedTuple):
    """A function at a point. Within the `tolerance` of 0, one more Newton step gives the root."""

    value: Array
    slope: Array
    tolerance: Array | float = 0.0


class _Search(NamedTuple):
    x: Array  # to be probed next; or the root, once it is found
    is_found: Array
    low: Array
    high: Array
    is_low_probed: Array
    is_high_probed: Array
    least_size: Array  # of the values so far
    stretch: Array  # of the last Newton step
    steps: Array


def newton(probe: Callable[[Array], Probe], start: Array, low: ArrayLike, high: ArrayLike) -> Array:
    """The root in a finite [low, high], or else the nearer end; with no gradient.

    Newton's steps are kept inside a bracket. After as many steps as a float has bits, only halving
    is left, which ends within as many again. A NaN value ends the search where it is.
    """
    start = lax.stop_gradient(start)
    no = jnp.zeros_like(start, bool)
    first = _Search(
        x=start,
        is_found=no,
        low=jnp.zeros_like(start) + lax.stop_gradient(low),
        high=jnp.zeros_like(start) + lax.stop_gradient(high),
        is_low_probed=no,
        is_high_probed=no,
        least_size=jnp.full_like(start, jnp.inf),
        stretch=jnp.ones_like(start),
        steps=jnp.int32(0),
    )

    def step(search: _Search) -> _Search:
        return _after(search, lax.stop_gradient(probe(search.x)))

    first = sharding.varying_like(first, lambda: step(first))
    return lax.while_loop(lambda search: ~search.is_found.all(), step, first).x


def _after(search: _Search, probe: Probe) -> _Search:
    """With the bracket cut at the point that was probed, and the next point."""
    x, value, size = search.x, probe.value, jnp.abs(probe.value)
    is_above = value >= 0
    # Where steps gain little, ever longer ones get past the root, which closes the bracket on it.
    is_gaining = size < search.least_size / 2
    narrowed = search._replace(
        low=jnp.where(is_above, search.low, x),
        high=jnp.where(is_above, x, search.high),
        is_low_probed=search.is_low_probed | ~is_above,
        is_high_probed=search.is_high_probed | is_above,
        least_size=jnp.minimum(size, search.least_size),
        stretch=jnp.where(is_gaining, 1, jnp.maximum(search.stretch**2, 2)),
        steps=search.steps + 1,
    )
    low, high = narrowed.low, narrowed.high

    has_slope = (probe.slope > 0) & (probe.slope < jnp.inf)
    move = jnp.where(has_slope, -value / probe.slope, jnp.where(is_above, -jnp.inf, jnp.inf))
    is_near = has_slope & (size <= probe.tolerance)
    are_both_probed = narrowed.is_low_probed & narrowed.is_high_probed
    is_closed = (to_ordinal(low) == to_ordinal(high)) | are_both_probed & _are_neighbours(low, high)

    following = _next_point(narrowed, x + narrowed.stretch * move)
    following = jnp.where(is_closed, high, following)
    following = jnp.where(is_near, jnp.clip(x + move, low, high), following)
    is_stopped = search.is_found | jnp.isnan(value)
    return narrowed._replace(
        x=jnp.where(is_stopped, x, following), is_found=is_stopped | is_near | is_closed
    )


def _next_point(search: _Search, aim: Array) -> Array:
    """Newton's aim, if that is in the bracket; or else an end that is new, or the middle."""
    low, high = search.low, search.high
    # An aim that rounds to the point that it came from still moves, by one float.
    aim = jnp.where(aim == search.x, _beside(search.x, is_below=search.x == high), aim)
    is_patient = search.steps < 8 * aim.dtype.itemsize

    def is_inside(x: Array) -> Array:
        return is_patient & (to_ordinal(low) < to_ordinal(x)) & (to_ordinal(x) < to_ordinal(high))

    # Halving the width suits a root that is large for its bracket, and halving the count of floats
    # one that is small, so they take turns.
    mean = low / 2 + high / 2
    middle = jnp.where(is_inside(mean) & (search.steps % 2 == 1), mean, halfway(low, high))
    middle = jnp.where(search.is_low_probed, middle, low)
    middle = jnp.where(search.is_high_probed, middle, high)
    # Steps that gain little may leap from end to end for ever, so they must be short ones.
    is_trusted = (search.stretch == 1) | (jnp.abs(aim - search.x) < high / 2 - low / 2)
    return jnp.where(is_inside(aim) & is_trusted, aim, middle)


def _beside(x: Array, is_below: Array) -> Array:
    ordinal = to_ordinal(x)
    return from_ordinal(jnp.where(is_below, ordinal - 1, ordinal + 1))


def _are_neighbours(low: Array, high: Array) -> Array:
    return to_ordinal(low) + 1 >= to_ordinal(high)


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


def increasing_root(fn: Callable[[Array], Array], start: Array, low: Array, high: Array) -> Array:
    """By `newton`, with the slope by autodiff, and with derivatives."""

    def probe(x: Array) -> Probe:
        value, slope = jax.jvp(fn, (x,), (jnp.ones_like(x),))
        return Probe(value=value, slope=slope, tolerance=jnp.finfo(x.dtype).eps * abs(x * slope))

    return implicit(fn, newton(probe, start, low, high))
