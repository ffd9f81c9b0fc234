"""The definitions of the scores that are sums over one softmax. Each has a native kernel too."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxreject._core import blocks, native, streaming
from jaxreject._core.numerics import finite_or_zero, logsumexp, softmax_parts, unmasked_if_half
from jaxreject._core.streaming import Rest


def _compiled(name: str, blocked: Callable[..., Array]) -> Callable[..., Array]:
    """The native kernel of this name, and its definition wherever that cannot run."""

    def definition(*tables: Array) -> tuple[Array]:
        return (blocked(*tables),)

    return lambda *tables: native.rowwise(name, definition, tables)[0]


def _also_native(fn: Callable[..., Array]) -> Callable[..., Array]:
    return jax.jit(_compiled(fn.__name__, blocks.rowwise(fn)))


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


def _rest(logits: Array, axis: int) -> Rest:
    """As `streaming.rest`, in passes that a CPU vectorises and that can be differentiated."""
    parts, total = softmax_parts(logits, axis), functools.partial(jnp.sum, axis=axis, keepdims=True)
    return Rest(
        parts.valid,
        total(jnp.where(parts.is_top, logits, 0)),
        parts.tail,
        logsumexp(jnp.where(parts.is_top, -jnp.inf, parts.gaps), axis, True),
        parts.rest.max(axis, keepdims=True),
        total(parts.rest**2),
        -total(parts.rest * finite_or_zero(parts.gaps)),
    )


def _confidence(formula: Callable[[Rest], Array]) -> Callable[[Array], Array]:
    """A score of the model's own logits, from a formula in their sums."""

    def score(summed: Callable[[Array, int], Rest], logits: Array, axis: int) -> Array:
        rest = summed(logits, axis)
        return jnp.where(rest.valid, formula(rest), jnp.nan)

    return _of_logits(
        formula.__name__, *(functools.partial(score, x) for x in (_rest, streaming.rest))
    )


def _of_logits(name: str, *forms: Callable[..., Array]) -> Callable[[Array], Array]:
    blocked = blocks.rowwise(*forms)
    return jax.jit(_compiled(name, lambda logits: blocked(unmasked_if_half(logits))))


@_confidence
def least_confidence(rest: Rest) -> Array:
    return rest.tail / (1 + rest.tail)


@_confidence
def error_log_odds(rest: Rest) -> Array:
    return rest.log_tail


@_confidence
def gini(rest: Rest) -> Array:
    return (2 * rest.tail + (rest.tail**2 - rest.squares)) / (1 + rest.tail) ** 2


@_confidence
def energy(rest: Rest) -> Array:
    return -rest.top - jnp.log1p(rest.tail)


@_confidence
def entropy(rest: Rest) -> Array:
    return jnp.log1p(rest.tail) + rest.surprise / (1 + rest.tail)


@_confidence
def margin(rest: Rest) -> Array:
    return (rest.tail + rest.second) / (1 + rest.tail)


@functools.partial(_of_logits, "logit_margin")
def logit_margin(logits: Array, axis: int) -> Array:
    parts = softmax_parts(logits, axis)
    return parts.or_nan(jnp.where(parts.is_top, -jnp.inf, parts.gaps).max(axis, keepdims=True))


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
