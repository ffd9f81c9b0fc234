"""The two bounded divergences, total variation and Jensen-Shannon, from the kernel's log-ratios."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreject._core import blocks, kernel, sharding
from jaxreject._core.numerics import excess, growth, softmax_parts

_LOG_2 = math.log(2)


def _differences(p: Array, q: Array, *, axis: int) -> Array:
    """Each class's probability under q less that under p, to its own precision."""
    at = kernel.point_of_block(p, q, axis)
    change = growth(at.prob_p, at.prob_q, at.d)
    # They sum to 0 but for the offset's rounding, which matters here at first order.
    return change - at.prob_q * change.sum(axis, keepdims=True)


@jax.custom_jvp
def variation(p: Array, q: Array) -> Array:
    """Total variation."""

    def of_rows(p: Array, q: Array, *, axis: int) -> Array:
        return jnp.minimum(jnp.abs(_differences(p, q, axis=axis)).sum(axis, keepdims=True) / 2, 1)

    return sharding.varying_like(blocks.map_rows(of_rows, (p, q), ()), lambda: (p, q))


@variation.defjvp
def _variation_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    sides = jnp.nan_to_num(
        jnp.sign(_differences(*blocks.align(lax.stop_gradient(primals), ()), axis=-1))
    )

    def signed(*tables: Array) -> Array:
        p, q = (jnp.exp(softmax_parts(x).log_probs) for x in blocks.align(tables, ()))
        return (sides * (q - p)).sum(-1) / 2

    return variation(*primals), jax.jvp(signed, primals, tangents)[1]


class _Half(NamedTuple):
    """One distribution beside the mean m of the two."""

    prob: Array
    log_ratio: Array  # log(m / prob), and finite
    kl: Array  # from it to m, with the axis kept


def _halves(at: kernel.Point, axis: int) -> tuple[_Half, _Half]:
    mean = (at.prob_p + at.prob_q) / 2
    is_common = at.common & jnp.isfinite(at.d)
    d = jnp.where(is_common, at.d, 0)

    # m is the larger side times e^drop. The smaller side's log-ratio follows with no cancelling.
    is_q_larger = d > 0
    distance = jnp.where(is_q_larger, d, -d)
    drop = jnp.log1p(jnp.expm1(-distance) / 2)

    def half(prob: Array, is_larger: Array) -> _Half:
        log_ratio = jnp.where(is_larger, drop, drop + distance)
        # Off the common support, either the other distribution is 0, or this one's term is.
        log_ratio = jnp.where(is_common, log_ratio, -_LOG_2)
        kl = excess(prob, mean, log_ratio).sum(axis, keepdims=True)
        return _Half(prob=prob, log_ratio=log_ratio, kl=kl)

    return half(at.prob_p, ~is_q_larger), half(at.prob_q, is_q_larger)


@jax.custom_jvp
def jensen_shannon(p: Array, q: Array) -> Array:
    def of_rows(p: Array, q: Array, *, axis: int) -> Array:
        own, other = _halves(kernel.point_of_block(p, q, axis), axis)
        divergence = (own.kl + other.kl) / 2
        return jnp.where(divergence > _LOG_2, _LOG_2, divergence)

    return sharding.varying_like(blocks.map_rows(of_rows, (p, q), ()), lambda: (p, q))


@jensen_shannon.defjvp
def _jensen_shannon_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    p, q = blocks.align(primals, ())
    totals = kernel.totals(p, q, jnp.ones((), p.dtype), jnp.zeros((), p.dtype), False)
    halves = _halves(kernel.point(p, q, totals.as_columns()), axis=-1)
    # A row that is no distribution was made two equal ones, whose slopes are 0.
    slopes = [-half.prob * (half.log_ratio + half.kl) / 2 for half in halves]
    dp, dq = blocks.align(tangents, ())
    return jensen_shannon(*primals), (slopes[0] * dp + slopes[1] * dq).sum(-1)
