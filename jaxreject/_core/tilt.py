"""The exponentially tilted mean of a loss table, -lam log E exp(-loss / lam)."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxreject._core import blocks, native
from jaxreject._core.numerics import (
    curvature,
    excess,
    finite_or_zero,
    log1p_over,
    logsumexp,
    softmax_parts,
    split_near,
)


def _scaled_growth(log_p: Array, gap: Array, lam: Array) -> Array:
    """lam p (e^(gap / lam) - 1), which must not underflow on its way to p gap as lam grows."""
    near, small = split_near(_over(gap, lam))
    p = jnp.exp(log_p)
    series = p * jnp.where(near, gap, 0) * (1 + small * curvature(small))
    return jnp.where(near, series, lam * (jnp.exp(log_p + _over(gap, lam)) - p))


def _over(gap: Array, lam: Array) -> Array:
    """gap / lam. XLA multiplies by 1 / lam, which can be flushed to zero, and 0 * inf is NaN."""
    return jnp.where(jnp.isinf(gap), gap, finite_or_zero(gap) / lam)


def _tilted_mean(logits: Array, loss: Array, lam: Array, *, axis: int) -> Array:
    parts = softmax_parts(logits, axis)
    log_p = parts.log_probs
    mean = jnp.where(log_p == -jnp.inf, 0, jnp.exp(log_p) * loss).sum(axis, keepdims=True)
    loss = jnp.where(log_p == -jnp.inf, jnp.inf, loss)
    least = loss.min(axis, keepdims=True)
    rough = least - lam * logsumexp(log_p - _over(loss - least, lam), axis, keepdims=True)
    # The rough value is off by lam times the rounding error. Held between the least loss and the
    # mean, and refined by a sum about itself, it loses nothing to a huge lam.
    rough = jnp.maximum(jnp.where(rough > mean, mean, rough), least)
    miss = _scaled_growth(log_p, rough - loss, lam).sum(axis, keepdims=True)
    close = jnp.abs(miss) < 0.5 * lam
    refined = rough - log1p_over(1 / lam, jnp.where(close, miss, 0))
    # A minimum on the CPU may pass over NaN; a sum never does.
    missing = jnp.isnan(jnp.abs(loss).sum(axis, keepdims=True))
    return parts.or_nan(jnp.where(missing, jnp.nan, jnp.where(jnp.isinf(least), least, refined)))


def _definition(logits: Array, loss: Array, lam: Array) -> tuple[Array]:
    return (blocks.map_rows(_tilted_mean, (logits, loss), (lam,)),)


@jax.custom_jvp
def tilted_mean(logits: Array, loss: Array, lam: Array) -> Array:
    return native.rowwise("tilted_mean", _definition, (logits, loss), (lam,))[0]


@tilted_mean.defjvp
def _tilted_mean_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    result = tilted_mean(*primals)
    logits, loss, lam = blocks.align(primals[:2], primals[2:])
    dlogits, dloss, dlam = blocks.align(tangents[:2], tangents[2:])
    keep = jnp.isfinite(result)[..., None]
    log_p = softmax_parts(logits).log_probs
    live = keep & (log_p > -jnp.inf) & jnp.isfinite(loss)
    gap = jnp.where(live, finite_or_zero(result)[..., None] - finite_or_zero(loss), -jnp.inf)
    u = _over(gap, lam)
    p, tilted = jnp.where(keep, jnp.exp(log_p), 0), jnp.exp(log_p + u)
    # The slope in lam is KL(tilted || p), which autodiff would form from two near-equal numbers.
    by_lam = excess(tilted, p, -u)
    by_logits = jnp.where(keep, -_scaled_growth(log_p, gap, lam), 0)
    tangent = tilted * dloss + by_logits * dlogits + by_lam * dlam
    return result, tangent.sum(-1)
