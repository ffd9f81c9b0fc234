"""The exponentially tilted mean of a loss table, -lam log E exp(-loss / lam)."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxreject._core import blocks
from jaxreject._core.numerics import excess, finite_or_zero, growth, logsumexp, softmax_parts


def _tilted_mean(logits: Array, loss: Array, lam: Array, *, axis: int) -> Array:
    parts = softmax_parts(logits, axis)
    log_p = parts.log_probs
    loss = jnp.where(log_p == -jnp.inf, jnp.inf, loss)
    least = loss.min(axis, keepdims=True)
    rough = least - lam * logsumexp(log_p - (loss - least) / lam, axis, keepdims=True)
    # The rough value is off by lam times the rounding error. Summing p expm1(u) about it removes
    # that, so a huge lam loses nothing.
    u = (rough - loss) / lam
    miss = growth(jnp.exp(log_p), jnp.exp(log_p + u), u).sum(axis, keepdims=True)
    refined = jnp.where(jnp.abs(miss) < 0.5, rough - lam * jnp.log1p(miss), rough)
    # A minimum on the CPU may pass over NaN; a sum never does.
    missing = jnp.isnan(jnp.abs(loss).sum(axis, keepdims=True))
    return parts.or_nan(jnp.where(missing, jnp.nan, jnp.where(jnp.isinf(least), least, refined)))


@jax.custom_jvp
def tilted_mean(logits: Array, loss: Array, lam: Array) -> Array:
    return blocks.map_rows(_tilted_mean, (logits, loss), (lam,))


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
    u = jnp.where(live, finite_or_zero(result)[..., None] - finite_or_zero(loss), 0) / lam
    u = jnp.where(live, u, -jnp.inf)
    p, tilted = jnp.where(keep, jnp.exp(log_p), 0), jnp.exp(log_p + u)
    # The slope in lam is KL(tilted || p), which autodiff would form from two near-equal numbers.
    by_lam = excess(tilted, p, -u)
    tangent = tilted * dloss - lam * growth(p, tilted, u) * dlogits + by_lam * dlam
    return result, tangent.sum(-1)
