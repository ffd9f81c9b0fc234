"""The ideal density ratios in closed form, for KL and every alpha-divergence.

A cell's ratio is exp((b - loss) / lam) under KL, and otherwise
[1 + (alpha - 1)(b - loss) / lam]_+ ^ (1 / (alpha - 1)). The normaliser b gives it mean 1.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreject import scores
from jaxreject._core import blocks, checks, roots, tilt
from jaxreject._core.numerics import (
    expm1_over,
    finite_or_zero,
    growth,
    log1p_over,
    logsumexp,
    promote,
    softmax_parts,
)
from jaxreject.ideal import _divergence, _objective
from jaxreject.ideal._divergence import KL, Divergence


def log_ratio(
    log_p: ArrayLike, loss: ArrayLike, lam: ArrayLike, *, divergence: Divergence = KL
) -> Array:
    """log(Q / P) in every cell, for the Q that minimises `objective`.

    It is -inf outside the support of P and where the ratio is zero. A cell whose loss is NaN gets
    NaN and is left out of the normaliser.

    >>> ratio = jnp.exp(log_ratio([0.0, 0.0], [0.0, 1.0], 1.0))
    >>> print(f"{ratio[0]:.2f} {ratio[1]:.2f}")
    1.46 0.54
    """
    return _cells(*_objective.cells(log_p, loss), _objective.check_lam(lam), _alpha(divergence))


def marginal_log_ratio(
    reference: ArrayLike,
    loss: ArrayLike,
    lam: ArrayLike,
    *,
    log_weights: ArrayLike | None = None,
    divergence: Divergence = KL,
    normalizer: ArrayLike | None = None,
) -> Array:
    """log rho for each row, which under KL is (b - marginal score) / lam (Theorem 2.2).

    `log_weights` is P over the rows, uniform by default. Give a `normalizer` from
    `marginal_normalizer` to apply a fitted ratio to new rows. A NaN row touches no other.

    >>> reference = jnp.log(jnp.array([[1.0, 0.0], [0.5, 0.5]]))
    >>> ratio = jnp.exp(marginal_log_ratio(reference, [0.0, 1.0], 1.0))
    >>> print(f"{ratio[0]:.3f} {ratio[1]:.3f}")
    1.245 0.755
    """
    return _rows(reference, loss, lam, log_weights, divergence, normalizer, joint=False)[0]


def joint_log_ratio(
    reference: ArrayLike,
    loss: ArrayLike,
    lam: ArrayLike,
    *,
    log_weights: ArrayLike | None = None,
    divergence: Divergence = KL,
    normalizer: ArrayLike | None = None,
) -> Array:
    """log rho_j for each row, which under KL is (b - joint score) / lam (Theorem 3.1).

    It is the reference's mean of the ratio in each (row, class) cell, clipped before averaging.
    The options are those of `marginal_log_ratio`.

    >>> reference = jnp.log(jnp.array([[1.0, 0.0], [0.5, 0.5]]))
    >>> ratio = jnp.exp(joint_log_ratio(reference, [0.0, 1.0], 1.0))
    >>> print(f"{ratio[0]:.3f} {ratio[1]:.3f}")
    1.188 0.812
    """
    return _rows(reference, loss, lam, log_weights, divergence, normalizer, joint=True)[0]


def marginal_normalizer(
    reference: ArrayLike,
    loss: ArrayLike,
    lam: ArrayLike,
    *,
    log_weights: ArrayLike | None = None,
    divergence: Divergence = KL,
) -> Array:
    """The b of `marginal_log_ratio`, which under KL is -lam log Z. NaN rows are left out.

    For alpha < 1 the ratio has a pole at a loss of b - lam / (1 - alpha), and is inf below it.

    >>> print(marginal_normalizer([[0.0, 0.0]], [0.0, 1.0], 1.0))
    0.5
    """
    return _rows(reference, loss, lam, log_weights, divergence, None, joint=False)[1]


def joint_normalizer(
    reference: ArrayLike,
    loss: ArrayLike,
    lam: ArrayLike,
    *,
    log_weights: ArrayLike | None = None,
    divergence: Divergence = KL,
) -> Array:
    """The b of `joint_log_ratio`, which under KL is -lam log Z_j. NaN rows are left out.

    >>> print(f"{joint_normalizer([[0.0, 0.0]], [0.0, 1.0], 1.0):.4f}")
    0.3799
    """
    return _rows(reference, loss, lam, log_weights, divergence, None, joint=True)[1]


def _alpha(divergence: Divergence) -> Array | None:
    if _divergence.check(divergence).generator is not None:
        raise ValueError("divergence has no closed form; solve it with ideal.bisect")
    return divergence.alpha


def _rows(
    reference: ArrayLike,
    loss: ArrayLike,
    lam: ArrayLike,
    log_weights: ArrayLike | None,
    divergence: Divergence,
    normalizer: ArrayLike | None,
    joint: bool,
) -> tuple[Array, Array]:
    reference, loss = checks.tables(reference=reference, loss=loss)
    rows = checks.leading_shape(reference, loss)
    if normalizer is not None:
        normalizer = checks.scalar("normalizer", checks.finite("normalizer", normalizer))
    elif 0 in rows:
        raise ValueError("reference has no rows to fit the normaliser on")
    if log_weights is not None:
        log_weights = checks.log_masses("log_weights", log_weights)
        checks.per_row("log_weights", log_weights, rows)
    lam = _objective.check_lam(lam)
    return _row_ratios(reference, loss, lam, log_weights, _alpha(divergence), normalizer, joint)


class _Anchor(NamedTuple):
    """One point on the ratio's curve. At a tiny lam or near the pole, b alone would lose digits."""

    loss: Array
    log_ratio: Array
    normalizer: Array  # b
    cell: Array | None = None  # flat index of the cell that it is, if any


def _curve(anchor: _Anchor, loss: Array, lam: Array, alpha: Array | None) -> Array:
    finite = jnp.isfinite(loss)
    gap = (finite_or_zero(loss) - anchor.loss) / lam
    if anchor.cell is not None:
        # Its gap is identically 0; as a difference, two huge gradients would have to cancel.
        gap = jnp.where(jnp.arange(gap.size).reshape(gap.shape) == anchor.cell, 0, gap)
    u = anchor.log_ratio - gap if alpha is None else _power_curve(anchor.log_ratio, gap, alpha)
    return jnp.where(finite, u, -loss)


def _power_curve(v: Array, gap: Array, alpha: Array) -> Array:
    """log [e^(rate v) - rate gap]_+ / rate, with rate = alpha - 1."""
    rate = jnp.asarray(alpha, gap.dtype) - 1
    steep = rate * v < -1  # e^(-rate v) could overflow
    scaled = gap * jnp.exp(jnp.where(steep, 0, -rate * v))
    base = jnp.exp(jnp.where(steep, rate * v, 0)) - rate * gap
    outside = jnp.where(steep, base <= 0, rate * scaled >= 1)
    gentle = v + log1p_over(rate, jnp.where(outside | steep, 0, -scaled))
    sharp = jnp.log(jnp.where(outside | ~steep, 1, base)) / jnp.where(steep, rate, 1)
    beyond = jnp.where(gap == 0, v, jnp.where(rate > 0, -jnp.inf, jnp.inf))
    return jnp.where(outside, beyond, jnp.where(steep, sharp, gentle))


def _fit(log_p: Array, loss: Array, lam: Array, alpha: Array | None) -> _Anchor:
    log_p = jnp.where(jnp.isnan(loss), -jnp.inf, log_p).ravel()
    loss = jnp.where(log_p == -jnp.inf, jnp.inf, loss.ravel())
    if alpha is None:
        least = lax.stop_gradient(finite_or_zero(loss.min()))
        rise = tilt.tilted_mean(log_p, loss - least, lam)
        return _Anchor(least, rise / lam, least + rise)
    cell = loss.argmin()
    log_p, least = log_p - logsumexp(log_p), jnp.where(jnp.arange(loss.size) == cell, loss, 0).sum()
    top = logsumexp(jnp.where(loss == least, log_p, -jnp.inf))

    def log_mass(v: Array) -> Array:
        u = _curve(_Anchor(least, v, v, cell), loss, lam, alpha)
        rough = logsumexp(log_p + u)
        # At a huge lam every u is tiny, and only a sum of p (e^u - 1) keeps their digits.
        near = jnp.abs(rough) < 0.1
        u = jnp.where(near & (log_p > -jnp.inf), u, 0)
        return jnp.where(
            near, jnp.log1p(growth(jnp.exp(log_p), jnp.exp(log_p + u), u).sum()), rough
        )

    v = roots.increasing_root(log_mass, -jnp.ones_like(top), 1 - top)
    return _Anchor(least, v, least + lam * expm1_over(jnp.asarray(alpha, v.dtype) - 1, v), cell)


def _level(reference: Array, loss: Array, log_p: Array) -> Array:
    """The least loss that has mass. Taken off first, it leaves a joint score its last digits."""
    held = (softmax_parts(reference).log_probs + log_p[..., None] > -jnp.inf) & jnp.isfinite(loss)
    return lax.stop_gradient(finite_or_zero(jnp.where(held, loss, jnp.inf).min(initial=jnp.inf)))


@jax.jit
def _cells(log_p: Array, loss: Array, lam: Array, alpha: Array | None) -> Array:
    log_p, loss = promote(log_p, loss)
    lam = lam.astype(loss.dtype)
    u = _curve(_fit(log_p, loss, lam, alpha), loss, lam, alpha)
    return jnp.where(log_p == -jnp.inf, -jnp.inf, u)


@functools.partial(jax.jit, static_argnames="joint")
def _row_ratios(
    reference: Array,
    loss: Array,
    lam: Array,
    log_weights: Array | None,
    alpha: Array | None,
    normalizer: Array | None,
    joint: bool,
) -> tuple[Array, Array]:
    """Each row's log-ratio, and b."""
    reference, loss, lam = blocks.align((reference, loss), (lam,))
    log_p = jnp.zeros_like(loss[..., 0])
    if log_weights is not None:
        log_p += jnp.broadcast_to(log_weights.astype(loss.dtype), log_p.shape)
    level = jnp.zeros_like(lam)
    if joint:
        level = (
            _level(reference, loss, log_p) if normalizer is None else normalizer.astype(lam.dtype)
        )
    loss -= level
    score = scores.joint(reference, loss, lam) if joint else scores.marginal(reference, loss)
    by_class = joint and alpha is not None
    if by_class:
        log_eta = softmax_parts(reference).log_probs
        log_p = jnp.where(jnp.isnan(score), -jnp.inf, log_p)[..., None] + log_eta
        loss = jnp.where(jnp.isnan(score)[..., None] | (log_eta == -jnp.inf), jnp.inf, loss)
    else:
        loss = score
    if normalizer is None:
        anchor = _fit(log_p, loss, lam, alpha)
    else:
        given = normalizer.astype(lam.dtype) - level
        anchor = _Anchor(given, jnp.zeros_like(lam), given)
    u = _curve(anchor, loss, lam, alpha)
    if by_class:
        u = jnp.where(jnp.isnan(score), jnp.nan, logsumexp(log_eta + u, -1))
    return u, anchor.normalizer + level
