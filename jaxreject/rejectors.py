"""Decisions. `True` means reject, and a NaN score is always rejected."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreject import divergences, scores
from jaxreject._core import checks, peaks, relaxing
from jaxreject._core.numerics import promote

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
    r"""Reject where the score reaches the threshold, or is NaN.

    $$
    r = [s \ge t]
    $$

    If both are NumPy's or Python's float64, they are compared as that, even if JAX's is float32.

    Args:
        score: One for each row, `[...]`.
        threshold: One number, or `[...]`.

    Returns:
        True for each row that is rejected, `[...]`.

    Examples:
        >>> print(reject([0.1, 0.5, jnp.nan], 0.5))
        [False  True  True]
    """
    rejected = _at_least(checks.array("score", score), "threshold", threshold)
    if _is_wide(score) and _is_wide(threshold):
        return checks.array("score", ~(np.asarray(score) < np.asarray(threshold)))
    return rejected


def chow(reference: ArrayLike, loss: ArrayLike, cost: ArrayLike) -> Array:
    r"""Chow's rule (Theorem 2.1): reject where the conditional risk is at least the cost.

    $$
    r = \left[ \sum_y \eta^*_y \, \ell_y \ge c \right]
    $$

    Args:
        reference: Logits of the reference, `[..., classes]`.
        loss: The loss table, `[..., classes]`.
        cost: Of rejecting; one number, or `[...]`.

    Returns:
        True for each row that is rejected, `[...]`.

    Examples:
        >>> print(chow([[0.0, 0.0], [5.0, 0.0]], [0.0, 1.0], 0.25))
        [ True False]
    """
    return _at_least(scores.marginal(reference, loss), "cost", cost)


def density_ratio(log_ratio: ArrayLike, tau: ArrayLike) -> Array:
    r"""Reject where the ratio is low (Eqs. 4 and 8).

    $$
    r = [\rho \le \tau]
    $$

    Args:
        log_ratio: The logarithm of each row's ratio, `[...]`.
        tau: A ratio, and not its logarithm; one number, or `[...]`.

    Returns:
        True for each row that is rejected, `[...]`.

    Examples:
        >>> print(density_ratio(jnp.log(jnp.array([0.5, 1.5])), 1.0))
        [ True False]
    """
    (log_ratio,) = promote(checks.array("log_ratio", log_ratio))
    tau = checks.non_negative("tau", tau).astype(log_ratio.dtype)
    return _at_least(-log_ratio, "tau", -jnp.log(tau))


def kl(reference: ArrayLike, logits: ArrayLike, kappa: ArrayLike) -> Array:
    r"""The marginal rejector of the relative log-loss (Corollary 1).

    $$
    r = [\text{KL}(\eta^* \| \eta) \ge \kappa]
    $$

    Args:
        reference: Logits of the reference, `[..., classes]`.
        logits: The model's, `[..., classes]`.
        kappa: The threshold; one number, or `[...]`.

    Returns:
        True for each row that is rejected, `[...]`.

    Examples:
        >>> print(kl([0.0, 0.0], [[0.0, 0.1], [0.0, 3.0]], 0.5))
        [False  True]
    """
    reference, logits = checks.tables(reference=reference, logits=logits)
    return _at_least(divergences.kl(reference, logits), "kappa", kappa)


def bhattacharyya(
    reference: ArrayLike, logits: ArrayLike, lam: ArrayLike, kappa: ArrayLike
) -> Array:
    r"""The joint rejector of the relative log-loss (Theorem 4.1).

    $$
    r = [B_{1 - 1/\lambda}(\eta^* \| \eta) \ge \kappa]
    $$

    Args:
        reference: Logits of the reference, `[..., classes]`.
        logits: The model's, `[..., classes]`.
        lam: Positive; one number, or `[...]`.
        kappa: The threshold; one number, or `[...]`.

    Returns:
        True for each row that is rejected, `[...]`.

    Examples:
        >>> print(bhattacharyya([0.0, 0.0], [[0.0, 0.1], [0.0, 3.0]], 2.0, 0.1))
        [False  True]
    """
    return _at_least(scores.bhattacharyya(reference, logits, lam), "kappa", kappa)


def predict(logits: ArrayLike, rejected: ArrayLike) -> Array:
    r"""The model's answer, where it gives one (Eq. 1).

    $$
    \hat{y} = \text{argmax}_y z_y
    $$

    Args:
        logits: The model's, `[..., classes]`.
        rejected: True or false, `[...]`.

    Returns:
        The class of each row, `[...]`; -1 where it is rejected or is no distribution.

    Examples:
        >>> print(predict([[0.0, 1.0], [0.0, 1.0]], [False, True]))
        [ 1 -1]
    """
    (logits,) = checks.tables(logits=logits)
    rejected = checks.values("rejected", rejected, lambda v: (v == 0) | (v == 1), "0 or 1")
    return _predict(logits, checks.per_row("rejected", rejected, logits.shape[:-1]))


def soft(score: ArrayLike, threshold: ArrayLike, temperature: ArrayLike) -> Array:
    r"""A smooth decision, which tends to `reject` as the temperature falls.

    $$
    r = \sigma\left( \frac{s - t}{T} \right)
    $$

    Where the score or the threshold is NaN or infinite, it is the hard decision, with no gradient.

    Args:
        score: One for each row, `[...]`.
        threshold: One number, or `[...]`.
        temperature: Positive; one number, or `[...]`.

    Returns:
        The share of each row that is rejected, `[...]`.

    Examples:
        >>> print(soft([0.5, jnp.nan, -jnp.inf], 0.5, 0.1))
        [0.5 1.  0. ]
    """
    score = checks.array("score", score)
    return relaxing.rejected(
        score,
        checks.per_row("threshold", checks.number("threshold", threshold), score.shape),
        checks.per_row("temperature", checks.positive("temperature", temperature), score.shape),
    )


def straight_through(score: ArrayLike, threshold: ArrayLike, temperature: ArrayLike) -> Array:
    r"""The hard decision, with the gradient of `soft`.

    $$
    r = [s \ge t], \quad \nabla r = \nabla \sigma\left( \frac{s - t}{T} \right)
    $$

    Args:
        score: One for each row, `[...]`.
        threshold: One number, or `[...]`.
        temperature: Positive; one number, or `[...]`.

    Returns:
        1.0 for each row that is rejected and otherwise 0.0, `[...]`.

    Examples:
        >>> print(*jax.value_and_grad(straight_through)(0.5, 0.5, 1.0))
        1.0 0.25
    """
    relaxed = soft(score, threshold, temperature)
    hard = reject(score, threshold).astype(relaxed.dtype)
    return hard + (relaxed - jax.lax.stop_gradient(relaxed))


def _is_wide(x: ArrayLike) -> bool:
    """Whether it is on the host in 64 bits, which JAX might round."""
    is_on_host = checks.is_readable(x) and not isinstance(x, Array)
    return is_on_host and np.asarray(x).dtype.itemsize == 8


def _at_least(score: Array, name: str, threshold: ArrayLike) -> Array:
    return _reject(score, checks.per_row(name, checks.number(name, threshold), score.shape))


@jax.jit
def _reject(score: Array, threshold: Array) -> Array:
    score, threshold = jnp.broadcast_arrays(*promote(score, threshold))
    return ~(score < threshold)


@jax.jit
def _predict(logits: Array, rejected: Array) -> Array:
    peak = peaks.of(logits)
    valid = peak.valid[..., 0]
    keep = valid & jnp.broadcast_to(~rejected.astype(bool), valid.shape)
    return jnp.where(keep, peak.first[..., 0], -1).astype(int)
