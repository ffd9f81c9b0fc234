"""q clipped between p / (m + price) and p / m, and the m at which that sums to 1."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreject._core import blocks, native, peaks, roots
from jaxreject._core.numerics import finite_or_zero, unmasked

_VANISHED = -100.0  # a log m below which the tokens that it bounds have as good as no mass in p


class _Sums(NamedTuple):
    """One number a row each."""

    off: Array  # the mass taken off q
    on: Array  # and that put on
    slope: Array  # of their difference, in log m
    least: Array  # of log(p / q)
    most: Array


class _Clipped(NamedTuple):
    log_target: Array  # which need not sum to 1
    is_lowered: Array  # for each token
    sums: _Sums


def _clipped(log_p: Array, log_q: Array, log_m: Array, price: Array, axis: int = -1) -> _Clipped:
    def total(x: Array) -> Array:
        return x.sum(axis, keepdims=True)

    m, p, q = jnp.exp(log_m), jnp.exp(log_p), jnp.exp(log_q)
    low, high = log_p - jnp.log(m + price), log_p - log_m
    is_raised, is_lowered = log_q < low, log_q > high
    ceiling, floor = jnp.exp(jnp.minimum(high, 0)), p / (m + price)
    slopes = jnp.where(is_lowered, ceiling, jnp.where(is_raised, floor * (m / (m + price)), 0))
    sums = _Sums(
        off=total(jnp.where(is_lowered, q - ceiling, 0)),
        on=total(jnp.where(is_raised, floor - q, 0)),
        slope=total(slopes),
        least=jnp.nanmin(log_p - log_q, axis, keepdims=True),
        most=jnp.nanmax(log_p - log_q, axis, keepdims=True),
    )
    log_target = jnp.where(is_lowered, high, jnp.where(is_raised, low, log_q))
    return _Clipped(log_target=log_target, is_lowered=is_lowered, sums=sums)


@jax.jit
def target(reference: Array, logits: Array, price: Array) -> Array:
    """Its log-probabilities."""
    reference, logits, price = blocks.align((reference, logits), (price,))
    large, small = peaks.of(reference), peaks.of(logits)
    is_valid = large.valid & small.valid & ~jnp.isnan(price)
    price = jnp.broadcast_to(price, is_valid.shape)

    def clipped(log_m: Array) -> _Clipped:
        return _clipped(large.log_probs(reference), small.log_probs(logits), log_m, price)

    def surplus(log_m: Array) -> Array:
        sums = clipped(log_m).sums
        return sums.off - sums.on

    root, is_untouched = _solved(*lax.stop_gradient((reference, logits, large, small, price)))
    is_vanished = is_valid & ~is_untouched & (root < _VANISHED)
    is_unsolved = ~is_valid | is_untouched | is_vanished
    solved = roots.implicit(surplus, jnp.where(is_unsolved, 0, root))
    log_m = jnp.where(is_vanished, root, jnp.where(is_unsolved, 0, solved))

    def log_target(has_any_vanished: bool) -> Array:
        found, log_q = clipped(log_m), small.log_probs(logits)
        bounded = found.log_target
        if has_any_vanished:
            bounded = _with_the_spare_given_back(found, log_q, is_vanished)
        return jnp.where(is_untouched, log_q, bounded)

    bounded = lax.cond(is_vanished.any(), lambda: log_target(True), lambda: log_target(False))
    return jnp.where(is_valid, peaks.of(bounded).log_probs(bounded), jnp.nan)


def _solved(
    reference: Array, logits: Array, large: peaks.Peak, small: peaks.Peak, price: Array
) -> tuple[Array, Array]:
    """log m; and whether q is within the bounds for a range of m, so that no root is needed."""
    normalisers = large.top, jnp.log1p(large.tail), small.top, jnp.log1p(small.tail)
    info = jnp.finfo(price.dtype)

    def sums_at(log_m: Array) -> _Sums:
        settings = [x[..., 0] for x in (*normalisers, log_m, price)]
        sums = native.rowwise("clipped_sums", _in_blocks, (reference, logits), settings, results=5)
        return _Sums(*(x[..., None] for x in sums))

    start = -jnp.log1p(jnp.minimum(price, 1e4) / 2)
    ratios = sums_at(start)
    is_untouched = jnp.exp(ratios.most) < jnp.exp(ratios.least) + price
    is_sought = large.valid & small.valid & ~jnp.isnan(price) & ~is_untouched

    def surplus(log_m: Array) -> roots.Probe:
        off, on, slope, *_ = sums_at(log_m)
        rounding = 8 * info.eps * (off + on + slope)
        return roots.Probe(jnp.where(is_sought, off - on, jnp.nan), slope, tolerance=rounding)

    # With a low price m is near 1. The floor keeps the search away from a division by 0.
    floor = jnp.maximum(jnp.log(jnp.maximum(1 - price, 0) / 2), info.min)
    return roots.newton(surplus, start, floor, 0.0), is_untouched


def _in_blocks(reference: Array, logits: Array, *settings: Array) -> _Sums:
    def sums(reference: Array, logits: Array, *settings: Array, axis: int) -> _Sums:
        top_p, log_sum_p, top_q, log_sum_q, log_m, price = settings
        log_p = unmasked(reference) - top_p - log_sum_p
        log_q = unmasked(logits) - top_q - log_sum_q
        return _clipped(log_p, log_q, log_m, price, axis).sums

    return blocks.map_rows(sums, (reference, logits), settings)


def _with_the_spare_given_back(clipped: _Clipped, log_q: Array, is_vanished: Array) -> Array:
    """Where m has vanished no float is the root, so more may have been taken off than is needed."""
    off, on, *_ = clipped.sums
    has_spare = is_vanished & ((off > on) | (on == 0))
    divisor = jnp.where(has_spare & (off > on), off, 1)
    is_tiny = divisor < jnp.finfo(divisor.dtype).tiny ** 0.5  # its gradient would divide by 0
    share = jnp.where(is_tiny, lax.stop_gradient(on / divisor), on / jnp.where(is_tiny, 1, divisor))
    needed = jnp.where(has_spare, share, 0)
    drop = jnp.where(clipped.is_lowered, clipped.log_target - finite_or_zero(log_q), 0)
    given_back = log_q + jnp.log1p(needed * jnp.expm1(drop))
    return jnp.where(has_spare & clipped.is_lowered, given_back, clipped.log_target)
