"""The binomial tail that certificates test by: SciPy's on the host, and a close bound if traced.

JAX's own `betainc` can be 16% too low in float32, which would make a certificate false. So a traced
tail is integrated here, from a density in Loader's form, in which no large terms cancel.
"""

import math
from typing import TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreject._core import checks, inference, sharding
from jaxreject._core.logs import Values

Counts = TypeVar("Counts", np.ndarray, Array)

MOST_IN_FLOAT32 = 2**24  # rows; past this, float32 cannot count them

_ROUNDING = 2.0**-24  # relative, of one operation in float32
_MARGIN = 16 * _ROUNDING  # times 1 + |log tail|; the tests find less than half of it used
_NODES = 20
_REACH = 19.0  # the integral stops where the density has fallen by this many powers of e
_TABLED = 16  # Stirling's series needs only two terms from here on
_STIRLING = np.array([0.0, *(math.lgamma(k + 1) + k - k * math.log(k) for k in range(1, _TABLED))])


def log_tail(
    errors: Values, count: Values, rate: ArrayLike, is_wanted: Values | bool = True
) -> Values:
    """The log of the chance of at most so many errors in `count` rows that each err at this rate.

    Traced, it is never too low. Where it is not wanted it is 0, which passes no test.
    """
    if not checks.is_readable([errors, count, rate, is_wanted]):
        traced_errors, traced_count = jnp.broadcast_arrays(errors, count)
        bound = _bound(traced_errors, traced_count, jnp.asarray(rate))
        return checks.namespace(bound).where(is_wanted, bound, 0)
    errors, count, is_wanted = np.broadcast_arrays(errors, count, is_wanted)
    tail = np.ones(errors.shape)
    tail[is_wanted] = inference.binomial_tail(
        errors[is_wanted], count[is_wanted], float(np.asarray(rate))
    )
    with np.errstate(divide="ignore"):
        return np.log(tail)


def deviance(one: Counts, other: Counts, gap: Counts) -> Counts:
    """n KL(observed, expected) for counts of two outcomes, if `gap` more of `one` were expected."""
    return _own_deviance(one, gap) + _own_deviance(other, -gap)


def _own_deviance(count: Counts, gap: Counts) -> Counts:
    """gap - count log(1 + gap / count), which is the gap itself for a count of 0."""
    xp = checks.namespace(count, gap)
    divisor = xp.where(count > 0, count, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        direct = gap - count * xp.log1p(xp.maximum(gap / divisor, -1))
        # Those two terms cancel for a small gap. The series of atanh has no such terms.
        v = gap / (2 * divisor + gap)
        series = 0 * v
        for power in range(15, 1, -2):
            series = (series + 1 / power) * v * v
        near = v * (gap - 2 * count * series)
    return xp.where(count > 0, xp.where(abs(v) < 1 / 3, near, direct), gap)


def _bound(errors: Array, count: Array, rate: Array) -> Array:
    """The tail is the chance that a Beta(errors + 1, count - errors) variable passes the rate."""
    wrong = errors.astype(rate.dtype)
    trials = jnp.maximum(count - 1, 1).astype(rate.dtype)
    right = jnp.maximum(trials - wrong, 0)
    gap = _least_gap(wrong, trials, rate)

    # The side away from the mode is integrated. Mirrored, the lower side is an upper one too.
    is_upper = gap >= 0
    one = jnp.where(is_upper, wrong, right)
    other = jnp.where(is_upper, right, wrong)
    log_side = _log_upper_side(one, other, abs(gap))
    from_upper = log_side * (1 - _MARGIN) + _MARGIN
    from_lower = jnp.log1p(-jnp.exp(log_side * (1 + _MARGIN) - _MARGIN))
    bound = jnp.where(is_upper, from_upper, from_lower)

    # For a single row the beta is uniform, and has no mode.
    bound = jnp.where(count == 1, jnp.log1p(-rate * (1 - _MARGIN)), bound)
    return jnp.where(errors < count, jnp.minimum(bound, 0), 0)


def _least_gap(errors: Array, trials: Array, rate: Array) -> Array:
    """trials * rate - errors, rounded down, and for the least rate that rounds to this one."""

    def halves(x: Array) -> tuple[Array, Array]:
        high = lax.reduce_precision(x, exponent_bits=8, mantissa_bits=11)
        return high, x - high

    # Products of twelve bits are exact, so the large terms cancel before anything is rounded.
    trials_high, trials_low = halves(trials)
    rate_high, rate_low = halves(rate)
    gap = trials_high * rate_high - errors
    gap += trials_high * rate_low
    gap += trials_low * rate_high
    gap += trials_low * rate_low
    half_step = (rate - jnp.nextafter(rate, 0)) / 2
    return gap - trials * half_step - 4 * _ROUNDING * abs(gap)


def _log_upper_side(one: Array, other: Array, gap: Array) -> Array:
    """The log of the beta's mass from `gap` past its mode, where it runs from -one to other."""
    at_start = deviance(one, other, gap)
    width = _width(one, other, gap)

    def add_node(total: Array, node: Array) -> tuple[Array, None]:
        place, weight = node
        fall = deviance(one, other, gap + width * place) - at_start
        return total + weight * jnp.exp(-fall), None

    places, weights = np.polynomial.legendre.leggauss(_NODES)
    nodes = jnp.asarray(np.c_[(places + 1) / 2, weights / 2], gap.dtype)
    nothing = sharding.varying_like(jnp.zeros_like(gap), lambda: (one, other, gap))
    mean_density, _ = lax.scan(add_node, nothing, nodes)

    trials = one + other
    at_mode = _stirling(trials) / (_stirling(one) * _stirling(other)) * (1 + 1 / trials)
    log_side = jnp.log(at_mode * width * mean_density) - at_start
    return jnp.where(gap < other, log_side, -jnp.inf)


def _width(one: Array, other: Array, gap: Array) -> Array:
    """From `gap` to a point by which the deviance has risen by `_REACH`, or else to the end."""
    # Each outcome's own deviance gets there by itself, as Bernstein's inequality has it.
    by_one = _REACH + jnp.sqrt(_REACH**2 + 2 * _REACH * one)
    by_other = jnp.sqrt(2 * _REACH * other)
    far = jnp.minimum(gap + jnp.minimum(by_one, by_other), other)
    # The deviance is convex, so its tangent at the start gets there no sooner than it does.
    slope = gap / (one + gap) + gap / (other - gap)
    return jnp.fmin(far - gap, _REACH / slope)


def _stirling(k: Array) -> Array:
    """k! e^k / k^k, which is about the square root of 2 pi k."""
    tabled = jnp.asarray(np.exp(_STIRLING), k.dtype)[jnp.minimum(k, _TABLED - 1).astype(int)]
    series = jnp.sqrt(2 * math.pi * k) * jnp.exp(1 / (12 * k) - 1 / (360 * k**3))
    return jnp.where(k < _TABLED, tabled, series)
