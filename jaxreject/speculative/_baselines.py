"""Targets that choose between the two models, or mix them."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreject import divergences, scores
from jaxreject._core import blocks, checks, peaks
from jaxreject._core.numerics import finite_or_zero, promote


def diff(reference: ArrayLike, logits: ArrayLike) -> Array:
    r"""The large model's lead in confidence: the score of the Diff rule of Narasimhan and others.

    $$
    s = \max p - \max q
    $$

    Args:
        reference: The large model's logits, `[..., V]`.
        logits: The small model's, `[..., V]`.

    Returns:
        A score for each token, `[...]`, for `defer`.

    Examples:
        >>> print(f"{diff([0.0, -jnp.inf], [0.0, 0.0]):.1f}")
        0.5
    """
    reference, logits = checks.tables(reference=reference, logits=logits)
    own, other = promote(scores.least_confidence(logits), scores.least_confidence(reference))
    return jnp.subtract(*jnp.broadcast_arrays(own, other))


def opt(reference: ArrayLike, logits: ArrayLike) -> Array:
    r"""That gain for each rejection that it costs: the score of their OPT rule.

    $$
    s = \frac{\max p - \max q}{\text{TV}(p, q)}
    $$

    It lies in [-1, 1], and is 0 where the two models are equal.

    Args:
        reference: The large model's logits, `[..., V]`.
        logits: The small model's, `[..., V]`.

    Returns:
        A score for each token, `[...]`, for `defer`.

    Examples:
        >>> print(f"{opt([0.0, -jnp.inf], [0.0, 0.0]):.1f}")
        1.0
    """
    gain, distance = diff(reference, logits), divergences.total_variation(reference, logits)
    ratio = jnp.where(distance == 0, 0, gain / jnp.where(distance == 0, 1, distance))
    return ratio + lax.stop_gradient(ratio.clip(-1, 1) - ratio)  # rounding can pass either end


def defer(reference: ArrayLike, logits: ArrayLike, score: ArrayLike, threshold: ArrayLike) -> Array:
    r"""The target that is the large model where a score reaches a threshold, and else the small.

    $$
    \pi = [s \ge t] \, p + [s < t] \, q
    $$

    Args:
        reference: The large model's logits, `[..., V]`.
        logits: The small model's, `[..., V]`.
        score: Any, for each token, `[...]`. NaN defers.
        threshold: One number, or `[...]`.

    Returns:
        The target's log-probabilities, `[..., V]`.

    Examples:
        >>> print(jnp.exp(defer([0.0, -jnp.inf], [0.0, 0.0], score=0.7, threshold=0.5)))
        [1. 0.]
    """
    reference, logits = checks.tables(reference=reference, logits=logits)
    rows = checks.leading_shape(reference, logits)
    score = checks.per_row("score", checks.array("score", score), rows)
    threshold = checks.per_row("threshold", checks.number("threshold", threshold), rows)
    return _defer(reference, logits, *promote(score, threshold))


def mixture(reference: ArrayLike, logits: ArrayLike, share: ArrayLike) -> Array:
    r"""The linear mixture, which rejects that share of the drafts that the reference would.

    $$
    \pi = \text{share} \cdot p + (1 - \text{share}) \, q
    $$

    Args:
        reference: The large model's logits, `[..., V]`.
        logits: The small model's, `[..., V]`.
        share: The large model's, from 0 to 1; one number, or `[...]`.

    Returns:
        The target's log-probabilities, `[..., V]`.

    Examples:
        >>> print(*(f"{x:.2f}" for x in jnp.exp(mixture([0.0, -jnp.inf], [0.0, 0.0], 0.5))))
        0.75 0.25
    """
    reference, logits = checks.tables(reference=reference, logits=logits)
    rows = checks.leading_shape(reference, logits)
    return _mixture(reference, logits, checks.per_row("share", checks.share("share", share), rows))


@jax.jit
def _defer(reference: Array, logits: Array, score: Array, threshold: Array) -> Array:
    reference, logits = blocks.align((reference, logits), ())
    kept = jnp.less(*(jnp.broadcast_to(x, logits.shape[:-1]) for x in (score, threshold)))
    chosen = peaks.softmax(jnp.where(kept[..., None], logits, reference))
    return chosen.or_nan(chosen.log_probs)


@jax.jit
def _mixture(reference: Array, logits: Array, share: Array) -> Array:
    reference, logits, share = blocks.align((reference, logits), (share,))
    large, small = peaks.softmax(reference), peaks.softmax(logits)
    parts = (large.log_probs, share), (small.log_probs, 1 - share)
    top = lax.stop_gradient(jnp.maximum(*(jnp.where(w > 0, x, -jnp.inf) for x, w in parts)))
    # A side with no share may be far the larger, and must not overflow.
    total = sum(w * jnp.exp(jnp.minimum(x - finite_or_zero(top), 80)) for x, w in parts)
    mixed = jnp.where(top == -jnp.inf, top, top + jnp.log(jnp.where(top == -jnp.inf, 1, total)))
    return jnp.where(large.valid & small.valid & ~jnp.isnan(share), mixed, jnp.nan)
