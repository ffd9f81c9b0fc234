"""The mean and the variance of a row's logits under its softmax at some temperature."""

import jax.numpy as jnp
from jax import Array

from jaxreject._core import blocks, native
from jaxreject._core.numerics import softmax_parts

LEAST_GAP = -1e30  # a logit further below the top is a mask, and means probability zero


def moments(logits: Array, temperature: Array) -> tuple[Array, Array]:
    """The mean is less the top logit. Both are NaN for a row that is no distribution."""
    mean, variance = native.rowwise(
        "softened_moments", _moments, (logits,), (temperature,), results=2
    )
    return mean, variance


def _moments(logits: Array, temperature: Array) -> tuple[Array, Array]:
    mean, variance = _moments_in_blocks(logits, settings=(temperature,))
    return mean, variance


@blocks.rowwise
def _moments_in_blocks(logits: Array, temperature: Array, axis: int) -> tuple[Array, Array]:
    parts = softmax_parts(logits, axis)
    is_possible = parts.gaps > LEAST_GAP
    gaps = jnp.where(is_possible, parts.gaps, 0)
    weights = jnp.where(is_possible, jnp.exp(gaps / temperature), 0)
    total = weights.sum(axis, keepdims=True)
    mean = (weights * gaps).sum(axis, keepdims=True) / total
    variance = (weights * gaps * gaps).sum(axis, keepdims=True) / total - mean**2
    return parts.or_nan(mean), parts.or_nan(variance)
