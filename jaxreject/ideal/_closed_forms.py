"""The ideal density ratios in closed form, for KL and every alpha-divergence.

A cell's ratio is exp((b - loss) / lam) under KL, and otherwise
[1 + (alpha - 1)(b - loss) / lam]_+ ^ (1 / (alpha - 1)). The normaliser b gives it mean 1.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxreject._core import roots, tilt
from jaxreject._core.numerics import expm1_over, finite_or_zero, growth, log1p_over, logsumexp
from jaxreject.ideal._anchor import Anchor
from jaxreject.ideal._divergence import Divergence


def fit(log_p: Array, loss: Array, lam: Array, divergence: Divergence) -> Anchor:
    alpha = divergence.alpha
    if alpha is None:
        least = lax.stop_gradient(finite_or_zero(loss.min()))
        rise = tilt.tilted_mean(log_p, loss - least, lam)
        return Anchor(least, rise / lam, least + rise)
    cell = loss.argmin()
    log_p, least = log_p - logsumexp(log_p), jnp.where(jnp.arange(loss.size) == cell, loss, 0).sum()
    top = logsumexp(jnp.where(loss == least, log_p, -jnp.inf))

    def log_mass(v: Array) -> Array:
        u = curve(Anchor(least, v, v, cell), loss, lam, divergence)
        rough = logsumexp(log_p + u)
        # At a huge lam every u is tiny, and only a sum of p (e^u - 1) keeps their digits.
        near = jnp.abs(rough) < 0.1
        u = jnp.where(near & (log_p > -jnp.inf), u, 0)
        return jnp.where(
            near, jnp.log1p(growth(jnp.exp(log_p), jnp.exp(log_p + u), u).sum()), rough
        )

    v = roots.increasing_root(log_mass, jnp.zeros_like(top), -jnp.ones_like(top), 1 - top)
    return Anchor(least, v, least + lam * expm1_over(jnp.asarray(alpha, v.dtype) - 1, v), cell)


def curve(anchor: Anchor, loss: Array, lam: Array, divergence: Divergence) -> Array:
    gap, alpha = anchor.gap(loss, lam), divergence.alpha
    u = anchor.log_ratio - gap if alpha is None else _power_curve(anchor.log_ratio, gap, alpha)
    return jnp.where(jnp.isfinite(loss), u, -loss)


def _power_curve(v: Array, gap: Array, alpha: Array | float) -> Array:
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
