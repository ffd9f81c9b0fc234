"""The one kernel behind every divergence.

With d = log q - log p and phi(x) = e^x - 1 - x, both quantities are sums of non-negative terms:

    KL(p || q) = sum p phi(d)          1 - sum p^(1-s) q^s = sum p [s phi(d) - phi(s d)]

so nothing cancels, provided that d itself is accurate. Derivatives are written by hand from the
row totals: the backward pass is then elementwise, and has no 0 * inf at zeros.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreject._core import blocks, native, sharding, streaming
from jaxreject._core.numerics import (
    NEAR,
    curvature,
    excess,
    finite_or_zero,
    growth,
    split_near,
    two_difference,
    unmasked,
    unmasked_if_half,
)


class Totals(NamedTuple):
    """One number a row each. Those that the caller drops are never computed."""

    top_p: Array
    top_q: Array
    log_sum_p: Array  # log sum exp(p - top_p)
    log_sum_q: Array
    offset: Array  # log_sum_q - log_sum_p, to its own precision
    kl: Array
    bhattacharyya: Array
    renyi: Array

    def as_columns(self) -> "Totals":
        return Totals(*(x[..., None] for x in self))


def log_ratio(p: Array, q: Array, top_p: Array, top_q: Array, offset: Array) -> Array:
    """d from the difference of the logits, with the rounding of both subtractions put back.

    It is not finite where either probability is zero.
    """
    gap, gap_error = two_difference(q, p)
    shift, shift_error = two_difference(top_q, top_p)
    return (gap - shift) + (gap_error - (shift_error + offset))


def _mixture(log_p: Array, log_q: Array, skew: Array, s: Array) -> Array:
    """log(p^skew q^s), zero off the support of p, and at s = 0 its limit from above."""
    absent = (log_p == -jnp.inf) | ((log_q == -jnp.inf) & (s >= 0))
    return jnp.where(absent, -jnp.inf, skew * log_p + s * log_q)


class _Terms(NamedTuple):
    """What the sums are made of, one value a class."""

    prob_p: Array
    prob_q: Array
    d: Array


def _kl_terms(p: Array, q: Array, terms: _Terms) -> Array:
    """p phi(d): `excess` without its guards for derivatives, which are never taken here."""
    prob_p, prob_q, d = terms
    plain = jnp.where(q == -jnp.inf, jnp.inf, prob_q - prob_p - prob_p * d)
    plain = jnp.where(p == -jnp.inf, prob_q, plain)
    return jnp.where(jnp.abs(d) < NEAR, prob_p * d * d * curvature(d), plain)


def _deficit_terms(terms: _Terms, mixture: Array, skew: Array, s: Array) -> Array:
    """p [s phi(d) - phi(s d)], which sum to 1 less the coefficient. `mixture` is p^skew q^s."""
    prob_p, prob_q, d = terms
    # Expanding about the distribution with the larger exponent keeps the two phi terms apart.
    swap = s > skew
    base, other = jnp.where(swap, prob_q, prob_p), jnp.where(swap, prob_p, prob_q)
    t, x = jnp.minimum(s, skew), jnp.where(swap, -d, d)
    tx = t * x
    first = jnp.where(
        jnp.abs(x) < NEAR, base * tx * x * curvature(x), t * (other - base) - base * tx
    )
    close = first - base * tx * tx * curvature(tx)
    apart = t * (other - base) - (mixture - base)
    return jnp.where(jnp.abs(tx) < NEAR, close, apart)


def row_totals(p: Array, q: Array, skew: Array, s: Array, *, axis: int) -> Totals:
    def total(x: Array) -> Array:
        return x.sum(axis, keepdims=True)

    p, q = unmasked(p), unmasked(q)
    top_p, top_q = p.max(axis, keepdims=True), q.max(axis, keepdims=True)
    a, b = p - top_p, q - top_q
    mix = _mixture(a, b, skew, s)
    top_g = mix.max(axis, keepdims=True)
    exp_p, exp_q, exp_g = jnp.exp(a), jnp.exp(b), jnp.exp(mix - top_g)
    sum_p, sum_q, sum_g = total(exp_p), total(exp_q), total(exp_g)
    log_sum_p, log_sum_q = jnp.log(sum_p), jnp.log(sum_q)

    # An error e in the offset adds e^2 / 2 to KL, so it is taken from the summed differences.
    change = total(exp_q - exp_p) / sum_p
    offset = jnp.where(jnp.abs(change) < NEAR, jnp.log1p(change), log_sum_q - log_sum_p)
    terms = _Terms(exp_p * (1 / sum_p), exp_q * (1 / sum_q), log_ratio(p, q, top_p, top_q, offset))
    kl = total(_kl_terms(p, q, terms))

    # The log-sum-exp form is accurate unless the coefficient is near 1.
    log_coefficient = jnp.where(jnp.isinf(top_g), top_g, top_g + jnp.log(sum_g))
    far = skew * log_sum_p + s * log_sum_q - log_coefficient
    deficit = total(_deficit_terms(terms, exp_g * (jnp.exp(-far) / sum_g), skew, s))
    results = _results(kl, deficit, far, jnp.isnan(sum_p + sum_q), skew, s)
    return Totals(top_p, top_q, log_sum_p, log_sum_q, offset, *results)


def _totals_in_two_passes(
    p: Array, q: Array, skew: Array, s: Array, *, axis: int, skewed: bool = True
) -> Totals:
    """For accelerators. The second pass measures the error of the first, in place of a third."""
    p, q = unmasked(p), unmasked(q)
    _, (own, other) = streaming.in_one_pass((), (p, q), axis)
    log_sum_p, log_sum_q = jnp.log(own.total), jnp.log(other.total)
    offset = jnp.log(other.total / own.total)

    log_p, log_q = p - own.top - log_sum_p, q - other.top - log_sum_q
    terms = _Terms(jnp.exp(log_p), jnp.exp(log_q), log_ratio(p, q, own.top, other.top, offset))
    sums, mix = [_kl_terms(p, q, terms), growth(*terms)], _mixture(log_p, log_q, skew, s)
    if skewed:
        deficits = _deficit_terms(terms, jnp.exp(mix), skew, s)
        (kl, surplus, deficit), (mixed,) = streaming.in_one_pass([*sums, deficits], [mix], axis)
        far = -jnp.where(jnp.isinf(mixed.top), mixed.top, mixed.top + jnp.log(mixed.total))
    else:  # XLA cannot drop a part of a reduction that nothing uses
        (kl, surplus), _ = streaming.in_one_pass(sums, (), axis)
        deficit = far = jnp.zeros_like(kl)

    # The sum of q - p is the offset's error, which each divergence holds at second order.
    spare = surplus * surplus / 2
    kl, deficit = jnp.maximum(kl - spare, 0), deficit - s * skew * spare
    invalid = ~(jnp.isfinite(own.top) & jnp.isfinite(other.top))
    results = _results(kl, deficit, far, invalid, skew, s)
    return Totals(own.top, other.top, log_sum_p, log_sum_q, offset + surplus, *results)


def _results(
    kl: Array, deficit: Array, far: Array, invalid: Array, skew: Array, s: Array
) -> tuple[Array, Array, Array]:
    """KL, Bhattacharyya and Renyi. `far` is Bhattacharyya's log-sum-exp form."""
    distance = jnp.where(jnp.abs(far) < NEAR, -jnp.log1p(-deficit), far)
    distance = jnp.where(jnp.minimum(s, skew) >= 0, jnp.abs(distance), distance)
    kl, distance = (jnp.where(invalid, jnp.nan, x) for x in (kl, distance))
    return kl, distance, jnp.where(s == 0, kl, distance / s)


@functools.partial(jax.custom_jvp, nondiff_argnums=(4,))
def totals(p: Array, q: Array, skew: Array, s: Array, skewed: bool = True) -> Totals:
    """Divergences of logits q from logits p. s is 1 - skew, given apart as either may be tiny.

    If only KL is wanted, `skewed` may be false, and the other two then mean nothing.
    """
    streamed = functools.partial(_totals_in_two_passes, skewed=skewed)
    # Inside shard_map, a total of one table alone must vary as its tangent does.
    return sharding.varying_like(
        blocks.map_rows(row_totals, (p, q), (skew, s), streamed), lambda: (p, q, skew, s)
    )


def divergences(p: Array, q: Array, skew: Array, s: Array, skewed: bool = True) -> Sequence[Array]:
    """KL and Bhattacharyya as `totals` defines them, by the native kernel where that can run."""
    defined = _defined(skewed)
    return native.rowwise("divergences", defined, (p, q), (skew, s), results=2, has_backward=True)


@functools.cache
def _defined(skewed: bool) -> native.Definition:
    def definition(p: Array, q: Array, skew: Array, s: Array) -> tuple[Array, Array]:
        sums = totals(unmasked_if_half(p), unmasked_if_half(q), skew, s, skewed)
        return sums.kl, sums.bhattacharyya

    return definition


class Point(NamedTuple):
    """Where derivatives are taken. `row` holds the totals, as columns."""

    row: Totals
    log_p: Array
    log_q: Array
    prob_p: Array
    prob_q: Array
    own_p: Array  # prob_p again
    common: Array  # the classes that both support
    d: Array

    def on_common(self, x: Array) -> Array:
        return jnp.where(self.common, x, jnp.inf)


class _Slopes(NamedTuple):
    """A total's derivatives in each logit, and each class's part of its derivative in s."""

    by_p: Array
    by_q: Array
    by_s: Array | None = None


def point(p: Array, q: Array, result: Totals) -> Point:
    """The totals have kept the axis of the classes."""
    # Rows with a NaN or infinite answer get a zero derivative, from inputs made harmless, so that
    # they cannot spoil the gradient of a parameter that all rows share.
    valid = ~jnp.isnan(result.kl)
    row = Totals(*(jnp.where(valid, finite_or_zero(x), 0) for x in result))
    p, q = jnp.where(valid, unmasked(p), 0), jnp.where(valid, unmasked(q), 0)
    log_p, log_q = p - row.top_p - row.log_sum_p, q - row.top_q - row.log_sum_q
    common = (p > -jnp.inf) & (q > -jnp.inf)
    p, q = jnp.where(common, p, 0), jnp.where(common, q, 0)
    d = log_ratio(p, q, row.top_p, row.top_q, row.offset)
    # XLA stores an exponential that two outputs share, which costs more than computing it twice.
    # A cap that never binds makes the gradient in p use copies of its own.
    own_p = jnp.exp(jnp.minimum(log_p, 2))
    return Point(row, log_p, log_q, jnp.exp(log_p), jnp.exp(log_q), own_p, common, d)


def point_of_block(p: Array, q: Array, axis: int) -> Point:
    """For a function of `blocks.map_rows` that needs the log-ratios, and no derivative of them."""
    p, q = unmasked(p), unmasked(q)
    row = row_totals(p, q, jnp.ones((), p.dtype), jnp.zeros((), p.dtype), axis=axis)
    log_p, log_q = p - row.top_p - row.log_sum_p, q - row.top_q - row.log_sum_q
    prob_p = jnp.exp(log_p)
    return Point(
        row=row,
        log_p=log_p,
        log_q=log_q,
        prob_p=prob_p,
        prob_q=jnp.exp(log_q),
        own_p=prob_p,
        common=(p > -jnp.inf) & (q > -jnp.inf),
        d=log_ratio(p, q, row.top_p, row.top_q, row.offset),
    )


def _kl_slopes(at: Point) -> _Slopes:
    return _Slopes(-at.own_p * (at.d + at.row.kl), growth(at.prob_p, at.prob_q, at.on_common(at.d)))


def _skewed_slopes(at: Point, skew: Array, s: Array) -> tuple[_Slopes, _Slopes]:
    """Those of the Bhattacharyya divergence, then of Renyi's."""
    # g is the normalised geometric mixture; u = log(g / p) and v = log(q / g).
    distance, common = at.row.bhattacharyya, at.common
    log_g = skew * jnp.where(common, at.log_p, 0) + s * jnp.where(common, at.log_q, 0) + distance
    g, own_g = (jnp.where(common, jnp.exp(jnp.minimum(log_g, cap)), 0) for cap in (1, 2))
    u, v = at.on_common(s * at.d + distance), at.on_common(skew * at.d - distance)
    q_minus_g, toward_p = growth(g, at.prob_q, v), excess(g, at.prob_p, -u)
    # d/ds = KL(g || q) - KL(g || p), less what p and q hold outside their common support.
    by_s = jnp.where(common, excess(g, at.prob_q, v) - toward_p, at.prob_q - at.prob_p)
    bhattacharyya = _Slopes(-skew * growth(at.own_p, own_g, u), s * q_minus_g, by_s)

    # Renyi's derivatives are those above over s; the division is done inside the series.
    near, small = split_near(u)
    slope, divisor = jnp.where(near, at.d + at.row.renyi, 0), jnp.where(s == 0, 1, s)
    series = at.prob_p * slope * (1 + small * curvature(small))
    gain = jnp.where(near, series, (g - at.prob_p) / divisor)
    spread = jnp.where(near, g * slope * slope * curvature(-small), toward_p / divisor**2)
    return bhattacharyya, _Slopes(-skew * gain, q_minus_g, -spread)


def _tangent(value: Array, slopes: _Slopes, dp: Array, dq: Array, ds: Array) -> Array:
    keep = jnp.isfinite(value)[..., None]
    tangent = (jnp.where(keep, slopes.by_p, 0) * dp + jnp.where(keep, slopes.by_q, 0) * dq).sum(-1)
    if slopes.by_s is None:
        return tangent
    return tangent + (jnp.where(keep, slopes.by_s, 0).sum(-1, keepdims=True) * ds)[..., 0]


@totals.defjvp
def _totals_jvp(
    skewed: bool, primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Totals, Totals]:
    result = totals(*primals, skewed)
    p, q, skew, s = blocks.align(primals[:2], primals[2:])
    dp, dq, ds = blocks.align(tangents[:2], tangents[3:])
    at = point(p, q, result.as_columns())
    values = result.kl, result.bhattacharyya, result.renyi
    slopes = _kl_slopes(at), *_skewed_slopes(at, skew, s)
    moved = [_tangent(x, slope, dp, dq, ds) for x, slope in zip(values, slopes, strict=True)]
    dsum_p, dsum_q = (at.prob_p * dp).sum(-1), (at.prob_q * dq).sum(-1)
    zero = jnp.zeros_like(result.kl)
    return result, Totals(zero, zero, dsum_p, dsum_q, dsum_q - dsum_p, *moved)
