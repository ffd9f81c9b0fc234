"""Temperature scaling, and a measure of calibration.

`labels` are class indices, or soft labels with the shape of the logits: probabilities or votes.
With `weights`, one for each row, a row of weight 0 is absent whatever its logits and label hold.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject._core import blocks, checks, roots, weighting
from jaxreject._core.numerics import finite_or_zero, softmax_parts, unmasked

__all__ = ["Temperature", "apply_temperature", "calibration_error", "fit_temperature"]

_LIMIT = 1e4


class Temperature(NamedTuple):
    """A positive temperature, and whether it is a true minimum of the log-loss."""

    temperature: Array
    converged: Array


def fit_temperature(
    logits: ArrayLike, labels: ArrayLike, *, weights: ArrayLike | None = None
) -> Temperature:
    r"""The temperature in [1e-4, 1e4] that minimises the log-loss, with implicit gradients.

    $$
    \text{argmin}_T \; -\sum_i \log \text{softmax}(z_i / T)_{y_i}
    $$

    NaN rows, and labels that the model gives probability zero, are left out, since no temperature
    changes their loss.

    Args:
        logits: The model's, `[..., classes]`.
        labels: Class indices, `[...]`; or probabilities or votes, `[..., classes]`.
        weights: One for each row, `[...]`.

    Returns:
        The `temperature`, and whether it `converged`. With no minimum inside the range, as when the
        model is always right or worse than chance, it is an end of the range and did not.

    Examples:
        >>> print(f"{fit_temperature([[2.0, 0.0]] * 4, [0, 0, 0, 1]).temperature:.4f}")
        1.8205
    """
    return _fit(*_with_labels(logits, labels, weights))


def apply_temperature(logits: ArrayLike, temperature: ArrayLike) -> Array:
    """Scale logits, so that -inf and NaN entries do not spoil the temperature's gradient.

    $$
    z / T
    $$

    Args:
        logits: The model's, `[..., classes]`.
        temperature: Positive; one number, or `[...]`.

    Returns:
        Logits of the same shape.

    Examples:
        >>> print(apply_temperature([1.0, -jnp.inf], 2.0))
        [ 0.5 -inf]
    """
    (logits,) = checks.tables(logits=logits)
    temperature = checks.positive("temperature", temperature)
    return _apply(logits, checks.per_row("temperature", temperature, logits.shape[:-1]))


def calibration_error(
    logits: ArrayLike, labels: ArrayLike, *, bins: int = 15, weights: ArrayLike | None = None
) -> Array:
    r"""The mean gap between confidence and accuracy over bins of confidence (ECE).

    $$
    \sum_b \frac{n_b}{n} \, | \text{accuracy}_b - \text{confidence}_b |
    $$

    Args:
        logits: The model's, `[..., classes]`.
        labels: Class indices, `[...]`; or probabilities or votes, `[..., classes]`.
        bins: How many, of equal width. It is static under `jit`.
        weights: One for each row, `[...]`.

    Returns:
        One number. NaN rows are left out.

    Examples:
        >>> print(f"{calibration_error([[2.0, 0.0]] * 4, [0, 0, 0, 1]):.4f}")
        0.1308
    """
    return _error(*_with_labels(logits, labels, weights), checks.count("bins", bins))


def _with_labels(
    logits: ArrayLike, labels: ArrayLike, weights: ArrayLike | None
) -> tuple[Array, Array, Array | None]:
    (logits,) = checks.tables(logits=logits)
    checks.same_shape(logits=logits)
    rows, shape = logits.shape[:-1], checks.array("labels", labels).shape
    if (scaled := weighting.checked(weights, rows)) is not None:
        logits = _cleared(logits, scaled)
        labels = (
            _cleared(checks.array("labels", labels), scaled)
            if shape[: len(rows)] == rows
            else labels
        )
    if shape == logits.shape:
        wanted = "probabilities or votes when soft, not logits"
        return logits, checks.finite_non_negative("labels", labels, wanted), scaled
    return logits, checks.labels(labels, rows, logits.shape[-1]), scaled


def _cleared(x: Array, weights: Array) -> Array:
    absent = (weights == 0).reshape(weights.shape + (1,) * (x.ndim - weights.ndim))
    return jnp.where(absent, jnp.zeros_like(x), x)


def _weighted(labels: Array, like: Array, weights: Array | None) -> Array:
    target = _targets(labels, like)
    return target if weights is None else target * weights.astype(like.dtype)[..., None]


def _targets(labels: Array, like: Array) -> Array:
    """Each row's label as a distribution; all zero for a row without votes."""
    if labels.shape == like.shape:
        total = labels.astype(like.dtype).sum(-1, keepdims=True)
        return labels.astype(like.dtype) / jnp.where(total == 0, 1, total)
    one_hot = jax.nn.one_hot(labels.astype(jnp.int32), like.shape[-1], dtype=like.dtype)
    return jnp.where(jnp.isnan(labels)[..., None], jnp.nan, one_hot)


@jax.jit
def _apply(logits: Array, temperature: Array) -> Array:
    logits, temperature = blocks.align((logits,), (temperature,))
    logits = unmasked(logits)
    return jnp.where(jnp.isfinite(logits), finite_or_zero(logits) / temperature, logits)


@jax.jit
def _fit(logits: Array, labels: Array, weights: Array | None) -> Temperature:
    parts = softmax_parts(logits)
    gaps = finite_or_zero(parts.gaps)
    # A logit near the least float is a mask, and means probability zero.
    possible = parts.valid & (parts.gaps > -1e30)
    target = _weighted(labels, gaps, weights) * possible.astype(gaps.dtype)
    gaps = jnp.where(possible, gaps, 0)

    def descent(temperature: Array) -> Array:
        """Minus the log-loss's slope in 1 / temperature, which rises with the temperature."""
        weight = jnp.where(possible | ~parts.valid, jnp.exp(gaps / temperature), 0)
        return (target.sum(-1) * -(weight * gaps).sum(-1) / weight.sum(-1)).sum() + (
            target * gaps
        ).sum()

    low, high = jnp.asarray(1 / _LIMIT, gaps.dtype), jnp.asarray(_LIMIT, gaps.dtype)
    colder, hotter = descent(low) >= 0, descent(high) <= 0
    root = roots.increasing_root(descent, low, high)
    root = jnp.where(colder, jnp.where(hotter, 1, low), jnp.where(hotter, high, root))
    broken = jnp.isnan(target.sum()) | weighting.is_broken(weights)
    return Temperature(jnp.where(broken, jnp.nan, root), ~(colder | hotter | broken))


@functools.partial(jax.jit, static_argnames="bins")
def _error(logits: Array, labels: Array, weights: Array | None, bins: int) -> Array:
    parts = softmax_parts(logits)
    target = _weighted(labels, parts.gaps, weights) * parts.valid.astype(parts.gaps.dtype)
    confidence, weight = 1 / (1 + parts.tail[..., 0]), target.sum(-1)
    gap = weight * confidence - jnp.where(parts.is_top, target, 0).sum(-1)
    index = jnp.clip(jnp.ceil(confidence * bins) - 1, 0, bins - 1).astype(int).ravel()
    by_bin = jax.vmap(lambda b: jnp.where(index == b, gap.ravel(), 0).sum())(jnp.arange(bins))
    return jnp.abs(by_bin).sum() / weight.sum()
