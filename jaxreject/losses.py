"""Loss tables of shape [..., classes]: the model's loss if each label were the true one.

A row of logits that is no distribution (NaN, +inf, or all -inf) gives a row of NaN. The
prediction is the first class with the largest logit.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject._core import blocks, checks, peaks
from jaxreject._core.numerics import promote

__all__ = [
    "at_labels",
    "brier",
    "cost_sensitive",
    "log_loss",
    "relative_log_loss",
    "soft_zero_one",
    "zero_one",
]


def zero_one(logits: ArrayLike) -> Array:
    r"""0 at the predicted class and 1 elsewhere.

    $$
    \ell_y = [y \ne \hat{y}]
    $$

    Args:
        logits: The model's, `[..., classes]`.

    Returns:
        The loss table, `[..., classes]`.

    Examples:
        >>> print(zero_one([0.0, 2.0, 1.0]))
        [1. 0. 1.]
    """
    return _zero_one(*checks.tables(logits=logits))


def soft_zero_one(logits: ArrayLike) -> Array:
    r"""The chance of an error if the answer were sampled from the model: a smooth `zero_one`.

    $$
    \ell_y = 1 - \eta_y
    $$

    Args:
        logits: The model's, `[..., classes]`.

    Returns:
        The loss table, `[..., classes]`.

    Examples:
        >>> print(f"{soft_zero_one([30.0, 0.0])[0]:.2e}")
        9.36e-14
    """
    return _soft_zero_one(*checks.tables(logits=logits))


def log_loss(logits: ArrayLike) -> Array:
    r"""The log-loss (Example 1); inf at a zero.

    $$
    \ell_y = -\log \eta_y
    $$

    Args:
        logits: The model's, `[..., classes]`.

    Returns:
        The loss table, `[..., classes]`.

    Examples:
        >>> print(f"{log_loss([30.0, 0.0])[0]:.2e}")
        9.36e-14
    """
    return _log_loss(*checks.tables(logits=logits))


def brier(logits: ArrayLike) -> Array:
    r"""The squared distance from the probabilities to each one-hot label, between 0 and 2.

    $$
    \ell_y = \sum_k (\eta_k - [k = y])^2
    $$

    Args:
        logits: The model's, `[..., classes]`.

    Returns:
        The loss table, `[..., classes]`.

    Examples:
        >>> print(brier([0.0, 0.0]))
        [0.5 0.5]
    """
    return _brier(*checks.tables(logits=logits))


def cost_sensitive(logits: ArrayLike, costs: ArrayLike) -> Array:
    r"""The cost of the model's most probable class, for each true class.

    $$
    \ell_y = C_{y, \hat{y}}
    $$

    Args:
        logits: The model's, `[..., classes]`.
        costs: `[classes, classes]`, indexed as `costs[true, predicted]`.

    Returns:
        The loss table, `[..., classes]`.

    Examples:
        >>> print(cost_sensitive([2.0, 0.0], [[0.0, 1.0], [5.0, 0.0]]))
        [0. 5.]
    """
    (logits,), costs = checks.tables(logits=logits), checks.number("costs", costs)
    wanted = (logits.shape[-1],) * 2
    if costs.shape != wanted:
        raise ValueError(f"costs must have shape {wanted}, [true, predicted], not {costs.shape}")
    return _cost_sensitive(logits, costs)


def relative_log_loss(reference: ArrayLike, logits: ArrayLike) -> Array:
    r"""The model's log-loss less the reference's (Eq. 14), which may be negative.

    $$
    \ell_y = \log \eta^*_y - \log \eta_y
    $$

    It is inf at a zero of the model, -inf at a zero of the reference, and 0 where both are zero.

    Args:
        reference: Logits of the reference, `[..., classes]`.
        logits: The model's, `[..., classes]`.

    Returns:
        The loss table, `[..., classes]`.

    Examples:
        >>> print(relative_log_loss([0.0, -jnp.inf], [0.0, 0.0]).round(3))
        [0.693  -inf]
    """
    return _relative_log_loss(*checks.tables(reference=reference, logits=logits))


def at_labels(loss: ArrayLike, labels: ArrayLike) -> Array:
    r"""The loss of each row at its label.

    $$
    \ell_i = \ell_{i, y_i}
    $$

    Args:
        loss: The loss table, `[..., classes]`.
        labels: Class indices from 0, `[...]`.

    Returns:
        A loss for each row, `[...]`.

    Examples:
        >>> print(at_labels([[0.0, 1.0], [2.0, 3.0]], [1, 0]))
        [1. 2.]
    """
    (loss,) = checks.tables(loss=loss)
    return _at_labels(loss, checks.labels(labels, loss.shape[:-1], loss.shape[-1]))


@jax.jit
def _zero_one(logits: Array) -> Array:
    parts = peaks.softmax(logits)
    return parts.or_nan((~parts.is_top).astype(parts.tail.dtype))


@jax.jit
def _soft_zero_one(logits: Array) -> Array:
    parts = peaks.softmax(logits)
    return parts.or_nan(
        (parts.tail + jnp.where(parts.is_top, 0, 1 - parts.rest)) / (1 + parts.tail)
    )


@jax.jit
def _log_loss(logits: Array) -> Array:
    parts = peaks.softmax(logits)
    return parts.or_nan(jnp.log1p(parts.tail) - parts.gaps)


@jax.jit
def _brier(logits: Array) -> Array:
    parts = peaks.softmax(logits)
    top, rest = 1 / (1 + parts.tail), parts.rest / (1 + parts.tail)
    squares = (rest**2).sum(-1, keepdims=True)
    right, wrong = (parts.tail * top) ** 2, top**2 + 1 - 2 * rest
    return parts.or_nan(squares + jnp.where(parts.is_top, right, wrong))


@jax.jit
def _cost_sensitive(logits: Array, costs: Array) -> Array:
    (logits,) = promote(logits)
    peak = peaks.of(logits)
    return jnp.where(peak.valid, costs.astype(logits.dtype).T[peak.first[..., 0]], jnp.nan)


@jax.jit
def _relative_log_loss(reference: Array, logits: Array) -> Array:
    reference_loss, model_loss = map(_log_loss, blocks.align((reference, logits), ()))
    neither = jnp.isinf(reference_loss) & jnp.isinf(model_loss)
    return jnp.where(neither, 0, model_loss - reference_loss)


@jax.jit
def _at_labels(loss: Array, labels: Array) -> Array:
    (loss,) = promote(loss)
    picked = jnp.take_along_axis(loss, labels.astype(jnp.int32)[..., None], -1)[..., 0]
    return jnp.where(jnp.isnan(labels), jnp.nan, picked)
