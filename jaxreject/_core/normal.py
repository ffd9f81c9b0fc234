"""Divergences between normal distributions, as sums of terms that are never negative."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreject._core.numerics import excess, promote

_FAR = 80  # e^x is still a float32


@jax.jit
def kl(mean_p: Array, scale_p: Array, mean_q: Array, scale_q: Array) -> Array:
    return _where_finite(_kl, *promote(mean_p, scale_p, mean_q, scale_q))


@jax.jit
def bhattacharyya(
    mean_p: Array, scale_p: Array, mean_q: Array, scale_q: Array, skew: Array
) -> Array:
    arrays = promote(mean_p, scale_p, mean_q, scale_q)
    return _where_finite(_bhattacharyya, *arrays, skew.astype(arrays[0].dtype))


def _where_finite(fn: Callable[..., Array], *arrays: Array) -> Array:
    """fn of the broadcast arrays, with a zero gradient where it is NaN or infinite."""
    whole = jnp.broadcast_arrays(*arrays)
    value = fn(*lax.stop_gradient(whole))
    finite = jnp.isfinite(value)
    return jnp.where(finite, fn(*(jnp.where(finite, x, 1) for x in whole)), value)


def _kl(mean_p: Array, scale_p: Array, mean_q: Array, scale_q: Array) -> Array:
    return (((mean_p - mean_q) / scale_q) ** 2 + _phi(_log_variance_ratio(scale_p, scale_q))) / 2


def _bhattacharyya(
    mean_p: Array, scale_p: Array, mean_q: Array, scale_q: Array, skew: Array
) -> Array:
    unit, rest = lax.stop_gradient(jnp.maximum(scale_p, scale_q)), 1 - skew
    variance = rest * (scale_p / unit) ** 2 + skew * (scale_q / unit) ** 2
    shift = skew * rest * ((mean_p - mean_q) / unit) ** 2 / jnp.where(variance == 0, 1, variance)
    return (shift + _log_mean_variance(_log_variance_ratio(scale_p, scale_q), skew)) / 2


def _log_mean_variance(x: Array, skew: Array) -> Array:
    """The log of the variances' arithmetic mean over their geometric mean; x is their log-ratio."""
    exponents, shares = jnp.stack([skew * x, (skew - 1) * x]), jnp.stack([1 - skew, skew])
    far = exponents.max(0) > _FAR
    near = jnp.log1p((shares * _phi(jnp.where(far[None], 0, exponents))).sum(0))
    return jnp.where(far, jax.nn.logsumexp(exponents, 0, shares), near)


def _log_variance_ratio(scale_p: Array, scale_q: Array) -> Array:
    near = jnp.abs(scale_p - scale_q) < scale_q / 2
    rise = jnp.where(near, scale_p - scale_q, 0) / scale_q
    return 2 * jnp.where(near, jnp.log1p(rise), jnp.log(scale_p) - jnp.log(scale_q))


def _phi(x: Array) -> Array:
    """e^x - 1 - x."""
    return excess(jnp.ones_like(x), jnp.exp(x), x)
