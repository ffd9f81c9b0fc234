"""The definitions of the scores that are sums over one softmax. Each has a native kernel too."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxreject._core import blocks, native
from jaxreject._core.numerics import finite_or_zero, logsumexp, softmax_parts


def _also_native(fn: Callable[..., Array]) -> Callable[..., Array]:
    """As `blocks.rowwise`, for the definition of a native kernel of the same name."""
    blocked, name = blocks.rowwise(fn), fn.__name__

    def definition(*tables: Array) -> tuple[Array]:
        return (blocked(*tables),)

    return jax.jit(lambda *tables: native.rowwise(name, definition, tables)[0])


def _mean_loss(reference: Array, loss: Array, axis: int) -> Array:
    parts = softmax_parts(reference, axis)
    loss = jnp.where(parts.gaps == -jnp.inf, 0, loss)
    # An infinite loss counts even where its probability underflows.
    terms = jnp.where(jnp.isfinite(loss), jnp.exp(parts.log_probs) * finite_or_zero(loss), loss)
    mean = terms.sum(axis, keepdims=True)
    return parts.or_nan(jnp.where(jnp.isfinite(mean), mean, jax.lax.stop_gradient(mean)))


@_also_native
def marginal(reference: Array, loss: Array, axis: int) -> Array:
    return _mean_loss(reference, loss, axis)


@_also_native
def expected_error(reference: Array, logits: Array, axis: int) -> Array:
    parts = softmax_parts(logits, axis)
    return parts.or_nan(_mean_loss(reference, (~parts.is_top).astype(logits.dtype), axis))


@_also_native
def least_confidence(logits: Array, axis: int) -> Array:
    parts = softmax_parts(logits, axis)
    return parts.or_nan(parts.tail / (1 + parts.tail))


@_also_native
def error_log_odds(logits: Array, axis: int) -> Array:
    parts = softmax_parts(logits, axis)
    return parts.or_nan(logsumexp(jnp.where(parts.is_top, -jnp.inf, parts.gaps), axis, True))


@_also_native
def gini(logits: Array, axis: int) -> Array:
    parts = softmax_parts(logits, axis)
    pairs = parts.tail**2 - (parts.rest**2).sum(axis, keepdims=True)
    return parts.or_nan((2 * parts.tail + pairs) / (1 + parts.tail) ** 2)


@_also_native
def energy(logits: Array, axis: int) -> Array:
    parts = softmax_parts(logits, axis)
    top = jnp.where(parts.is_top, logits, 0).sum(axis, keepdims=True)
    return parts.or_nan(-top - jnp.log1p(parts.tail))


@_also_native
def entropy(logits: Array, axis: int) -> Array:
    parts = softmax_parts(logits, axis)
    surprise = -(parts.rest * finite_or_zero(parts.gaps)).sum(axis, keepdims=True)
    return parts.or_nan(jnp.log1p(parts.tail) + surprise / (1 + parts.tail))


@_also_native
def margin(logits: Array, axis: int) -> Array:
    parts = softmax_parts(logits, axis)
    return parts.or_nan((parts.tail + parts.rest.max(axis, keepdims=True)) / (1 + parts.tail))


@jax.jit
def max_logit_pnorm(logits: Array, p: Array) -> Array:
    return native.rowwise("max_logit_pnorm", _normalised_top, (logits,), (p,))[0]


def _normalised_top(logits: Array, p: Array) -> tuple[Array]:
    parts = softmax_parts(logits)
    present, gaps = parts.gaps > -jnp.inf, finite_or_zero(parts.gaps)
    count = present.sum(-1, keepdims=True, dtype=gaps.dtype)
    p = blocks.align((logits,), (p,))[1]
    top = -gaps.sum(-1, keepdims=True) / count
    size = jnp.where(present, jnp.abs(gaps + top), 0)
    # Dividing by the largest entry keeps a high power from overflowing.
    scale = jnp.where(top > 0, size.max(-1, keepdims=True), 1)
    powers = jnp.where(size > 0, (jnp.where(size > 0, size, 1) / scale) ** p, 0)
    norm = jnp.where(top > 0, powers.sum(-1, keepdims=True), 1) ** (1 / p)
    score = jnp.where(count == 1, -1, -top / (scale * norm))
    return (parts.or_nan(jnp.where(jnp.isnan(p), jnp.nan, score))[..., 0],)
