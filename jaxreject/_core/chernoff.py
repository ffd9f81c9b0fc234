"""The skew at which the Bhattacharyya divergence is greatest.

With d = log q - log p, and g the normalised p^skew q^(1 - skew), the divergence's slope in the skew
is the mean of d under g. That mean falls at the rate of d's variance, so Newton's method applies.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxreject._core import blocks, kernel, roots, sharding
from jaxreject._core.numerics import NEAR, curvature, excess

_CLOSE = 0.5  # the sum of |q - p| below which the mean of d would cancel


def best_skew(p: Array, q: Array) -> Array:
    """For each row, with no gradient. It is 1/2 where every skew gives the same value."""
    tables = lax.stop_gradient((p, q))
    return sharding.varying_like(blocks.map_rows(_best_skew, tables, ()), lambda: tables)


def _best_skew(p: Array, q: Array, *, axis: int) -> Array:
    def total(x: Array) -> Array:
        return x.sum(axis, keepdims=True)

    at = kernel.point_of_block(p, q, axis)
    is_common = at.common & jnp.isfinite(at.d)
    d = jnp.where(is_common, at.d, 0)

    # For close distributions, the sum of g d is split into those of (g - p) d and of p d, over the
    # classes whose d is small. The second follows from sums that do not cancel, as q - p sums to 0.
    is_close = total(jnp.abs(at.prob_q - at.prob_p)) < _CLOSE
    is_split = is_close & is_common & (jnp.abs(d) < NEAR)
    rests = jnp.where(is_split, excess(at.prob_p, at.prob_q, d), at.prob_q - at.prob_p)
    under_p = jnp.where(is_close, -total(rests), 0)

    def fall(skew: Array) -> roots.Probe:
        log_g = jnp.where(is_common, skew * at.log_p + (1 - skew) * at.log_q, -jnp.inf)
        g = jnp.exp(log_g - jnp.where(is_close, 0, log_g.max(axis, keepdims=True)))
        x = (1 - skew) * d
        terms = d * jnp.where(is_split, at.prob_p * x * (1 + x * curvature(x)), g)
        mass = total(g)
        mean = (total(terms) + under_p) / mass
        variance = total(g * d * d) / mass - mean**2
        tolerance = jnp.finfo(d.dtype).eps ** 0.5 / 8 * jnp.minimum(variance, jnp.sqrt(variance))
        is_flat = (mean == 0) & (variance == 0)
        return roots.Probe(-mean, slope=jnp.where(is_flat, 1, variance), tolerance=tolerance)

    return roots.newton(fall, jnp.full_like(under_p, 0.5), 0.0, 1.0)
