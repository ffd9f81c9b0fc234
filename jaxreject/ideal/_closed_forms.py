"""The ideal density ratios in closed form."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject import _checks, scores


def _normalizer(score: Array, lam: ArrayLike, log_weights: ArrayLike | None) -> Array:
    weights = jnp.zeros_like(score) if log_weights is None else log_weights
    score, weights = _checks.same_shape(rows=score, log_weights=weights)
    lam = _checks.scalar("lam", _checks.positive("lam", lam))
    return scores.joint(jnp.where(jnp.isnan(score), -jnp.inf, weights).ravel(), score.ravel(), lam)


def log_ratio(log_p: ArrayLike, loss: ArrayLike, lam: ArrayLike) -> Array:
    """log(Q / P) = (b - loss) / lam in every cell."""
    log_p, loss = _checks.same_shape(log_p=log_p, loss=loss)
    return (_normalizer(loss, lam, log_p) - loss) / lam


def marginal_normalizer(
    reference: ArrayLike, loss: ArrayLike, lam: ArrayLike, *, log_weights: ArrayLike | None = None
) -> Array:
    """b = -lam log Z of Theorem 2.2."""
    return _normalizer(scores.marginal(reference, loss), lam, log_weights)


def joint_normalizer(
    reference: ArrayLike, loss: ArrayLike, lam: ArrayLike, *, log_weights: ArrayLike | None = None
) -> Array:
    """b = -lam log Z_j of Theorem 3.1."""
    return _normalizer(scores.joint(reference, loss, lam), lam, log_weights)


def marginal_log_ratio(
    reference: ArrayLike,
    loss: ArrayLike,
    lam: ArrayLike,
    *,
    log_weights: ArrayLike | None = None,
    normalizer: ArrayLike | None = None,
) -> Array:
    """log rho = (b - marginal score) / lam (Theorem 2.2)."""
    score = scores.marginal(reference, loss)
    return (
        (_normalizer(score, lam, log_weights) if normalizer is None else normalizer) - score
    ) / lam


def joint_log_ratio(
    reference: ArrayLike,
    loss: ArrayLike,
    lam: ArrayLike,
    *,
    log_weights: ArrayLike | None = None,
    normalizer: ArrayLike | None = None,
) -> Array:
    """log rho_j = (b - joint score) / lam (Theorem 3.1)."""
    score = scores.joint(reference, loss, lam)
    return (
        (_normalizer(score, lam, log_weights) if normalizer is None else normalizer) - score
    ) / lam
