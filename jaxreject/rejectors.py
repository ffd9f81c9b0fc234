"""Decisions. `True` means reject, and a NaN score is always rejected."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject import divergences, scores
from jaxreject._core import checks
from jaxreject._core.numerics import finite_or_zero, promote, softmax_parts

__all__ = [
    "bhattacharyya",
    "chow",
    "density_ratio",
    "kl",
    "predict",
    "reject",
    "soft",
    "straight_through",
]


def reject(score: ArrayLike, threshold: ArrayLike) -> Array:
    """score >= threshold, or the score is NaN. The threshold is one number or one a row.

    >>> print(reject([0.1, 0.5, jnp.nan], 0.5))
    [False  True  True]
    """
    return _at_least(checks.array("score", score), "threshold", threshold)


def chow(reference: ArrayLike, loss: ArrayLike, cost: ArrayLike) -> Array:
    """Chow's rule (Theorem 2.1): reject where the conditional risk is at least `cost`.

    >>> print(chow([[0.0, 0.0], [5.0, 0.0]], [0.0, 1.0], 0.25))
    [ True False]
    """
    return _at_least(scores.marginal(reference, loss), "cost", cost)


def density_ratio(log_ratio: ArrayLike, tau: ArrayLike) -> Array:
    """Reject where the ratio is at most `tau` (Eqs. 4 and 8). `tau` is a ratio, not its log.

    >>> print(density_ratio(jnp.log(jnp.array([0.5, 1.5])), 1.0))
    [ True False]
    """
    (log_ratio,) = promote(checks.array("log_ratio", log_ratio))
    tau = checks.non_negative("tau", tau).astype(log_ratio.dtype)
    return _at_least(-log_ratio, "tau", -jnp.log(tau))


def kl(reference: ArrayLike, logits: ArrayLike, kappa: ArrayLike) -> Array:
    """Reject where KL(reference || model) >= kappa (Corollary 1).

    >>> print(kl([0.0, 0.0], [[0.0, 0.1], [0.0, 3.0]], 0.5))
    [False  True]
    """
    reference, logits = checks.tables(reference=reference, logits=logits)
    return _at_least(divergences.kl(reference, logits), "kappa", kappa)


def bhattacharyya(
    reference: ArrayLike, logits: ArrayLike, lam: ArrayLike, kappa: ArrayLike
) -> Array:
    """Reject where B(reference || model) at skew 1 - 1/lam is at least kappa (Theorem 4.1).

    >>> print(bhattacharyya([0.0, 0.0], [[0.0, 0.1], [0.0, 3.0]], 2.0, 0.1))
    [False  True]
    """
    return _at_least(scores.bhattacharyya(reference, logits, lam), "kappa", kappa)


def predict(logits: ArrayLike, rejected: ArrayLike) -> Array:
    """The most probable class, or -1 where rejected or the row is no distribution (Eq. 1).

    >>> print(predict([[0.0, 1.0], [0.0, 1.0]], [False, True]))
    [ 1 -1]
    """
    (logits,) = checks.tables(logits=logits)
    rejected = checks.values("rejected", rejected, lambda v: (v == 0) | (v == 1), "0 or 1")
    return _predict(logits, checks.per_row("rejected", rejected, logits.shape[:-1]))


def soft(score: ArrayLike, threshold: ArrayLike, temperature: ArrayLike) -> Array:
    """sigmoid((score - threshold) / temperature), which tends to `reject` as the temperature falls.

    Where the score or the threshold is NaN or infinite, it is the hard decision, with no gradient.

    >>> print(soft([0.5, jnp.nan, -jnp.inf], 0.5, 0.1))
    [0.5 1.  0. ]
    """
    score = checks.array("score", score)
    return _soft(
        score,
        checks.per_row("threshold", checks.number("threshold", threshold), score.shape),
        checks.per_row("temperature", checks.positive("temperature", temperature), score.shape),
    )


def straight_through(score: ArrayLike, threshold: ArrayLike, temperature: ArrayLike) -> Array:
    """The hard decision as 0.0 or 1.0, with the gradient of `soft`.

    >>> print(*jax.value_and_grad(straight_through)(0.5, 0.5, 1.0))
    1.0 0.25
    """
    relaxed = soft(score, threshold, temperature)
    hard = reject(score, threshold).astype(relaxed.dtype)
    return hard + (relaxed - jax.lax.stop_gradient(relaxed))


@jax.jit
def _soft(score: Array, threshold: Array, temperature: Array) -> Array:
    (score,) = promote(score)
    threshold, temperature = (
        jnp.broadcast_to(x.astype(score.dtype), score.shape) for x in (threshold, temperature)
    )
    relaxed = jax.nn.sigmoid((finite_or_zero(score) - finite_or_zero(threshold)) / temperature)
    hard = _reject(score, threshold).astype(score.dtype)
    return jnp.where(jnp.isfinite(score) & jnp.isfinite(threshold), relaxed, hard)


def _at_least(score: Array, name: str, threshold: ArrayLike) -> Array:
    return _reject(score, checks.per_row(name, checks.number(name, threshold), score.shape))


@jax.jit
def _reject(score: Array, threshold: Array) -> Array:
    score, threshold = jnp.broadcast_arrays(*promote(score, threshold))
    return ~(score < threshold)


@jax.jit
def _predict(logits: Array, rejected: Array) -> Array:
    valid = softmax_parts(logits).valid[..., 0]
    keep = valid & jnp.broadcast_to(~rejected.astype(bool), valid.shape)
    return jnp.where(keep, logits.argmax(-1), -1)
