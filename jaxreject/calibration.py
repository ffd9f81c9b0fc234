"""Temperature scaling, and a measure of calibration.

`labels` are class indices, or soft labels with the shape of the logits: probabilities or votes.
With `weights`, one for each row, a row of weight 0 is absent whatever its logits and label hold.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreject._core import blocks, checks, peaks, roots, softening, weighting
from jaxreject._core.numerics import finite_or_zero, promote, unmasked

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


class _Votes(NamedTuple):
    """The labels of each row: all the classes if they are soft, and otherwise the one."""

    classes: Array
    gaps: Array  # their logits less the top one
    weights: Array  # which sum to the row's; 0 in a row without votes, or that is no distribution


def _votes(logits: Array, labels: Array, weights: Array | None, peak: peaks.Peak) -> _Votes:
    dtype = peak.top.dtype
    if labels.shape == logits.shape:
        classes = lax.broadcasted_iota(jnp.int32, logits.shape, logits.ndim - 1)
        total = labels.astype(dtype).sum(-1, keepdims=True)
        shares = labels.astype(dtype) / jnp.where(total == 0, 1, total)
    else:
        classes = jnp.nan_to_num(labels).astype(jnp.int32)[..., None]
        logits = jnp.take_along_axis(logits, classes, -1)
        shares = jnp.where(jnp.isnan(labels), jnp.nan, 1).astype(dtype)[..., None]
    if weights is not None:
        shares *= weights.astype(dtype)[..., None]
    return _Votes(
        classes=classes, gaps=peak.gaps(logits), weights=shares * peak.valid.astype(dtype)
    )


@jax.jit
def _apply(logits: Array, temperature: Array) -> Array:
    logits, temperature = blocks.align((logits,), (temperature,))
    logits = unmasked(logits)
    return jnp.where(jnp.isfinite(logits), finite_or_zero(logits) / temperature, logits)


@jax.jit
def _fit(logits: Array, labels: Array, weights: Array | None) -> Temperature:
    (logits,) = promote(logits)
    votes = _votes(logits, labels, weights, peaks.of(logits))
    is_possible = votes.gaps > softening.LEAST_GAP
    counted = votes.weights * is_possible.astype(logits.dtype)
    mass = counted.sum(-1)
    at_labels = (counted * jnp.where(is_possible, votes.gaps, 0)).sum(-1)

    def descent(temperature: Array) -> roots.Probe:
        """Minus the log-loss's slope in 1 / temperature; and its own slope in the log of that."""
        mean, variance = map(finite_or_zero, softening.moments(logits, temperature))
        slope = (mass * variance).sum() / temperature
        tolerance = jnp.finfo(slope.dtype).eps ** 0.5 / 8 * slope
        return roots.Probe((at_labels - mass * mean).sum(), slope=slope, tolerance=tolerance)

    low, high = jnp.asarray(1 / _LIMIT, logits.dtype), jnp.asarray(_LIMIT, logits.dtype)
    is_colder, is_hotter = descent(low).value >= 0, descent(high).value <= 0
    is_outside = is_colder | is_hotter

    def probe(log_temperature: Array) -> roots.Probe:
        found = descent(jnp.exp(log_temperature))
        return found._replace(value=jnp.where(is_outside, jnp.nan, found.value))

    root = jnp.exp(roots.newton(probe, jnp.zeros_like(low), jnp.log(low), jnp.log(high)))
    root = roots.implicit(lambda temperature: descent(temperature).value, root)
    root = jnp.where(is_colder, jnp.where(is_hotter, 1, low), jnp.where(is_hotter, high, root))
    is_broken = jnp.isnan(mass.sum()) | weighting.is_broken(weights)
    return Temperature(jnp.where(is_broken, jnp.nan, root), ~(is_outside | is_broken))


@functools.partial(jax.jit, static_argnames="bins")
def _error(logits: Array, labels: Array, weights: Array | None, bins: int) -> Array:
    peak = peaks.of(logits)
    votes = _votes(logits, labels, weights, peak)
    confidence, weight = 1 / (1 + peak.tail[..., 0]), votes.weights.sum(-1)
    gap = weight * confidence - jnp.where(votes.classes == peak.first, votes.weights, 0).sum(-1)
    index = jnp.clip(jnp.ceil(confidence * bins) - 1, 0, bins - 1).astype(int).ravel()
    by_bin = jax.vmap(lambda b: jnp.where(index == b, gap.ravel(), 0).sum())(jnp.arange(bins))
    return jnp.abs(by_bin).sum() / weight.sum()
