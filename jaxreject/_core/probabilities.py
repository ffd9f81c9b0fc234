"""From probabilities or counts to logits."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreject._core import checks
from jaxreject._core.numerics import promote, working_dtype


def logits_from_probs(probs: ArrayLike) -> Array:
    r"""Logits for probabilities or vote counts.

    $$
    z_y = \log p_y
    $$

    A zero becomes -inf, with a zero gradient. NumPy input has its logarithm taken in float64, so a
    probability too small for float32 is not mistaken for zero.

    Args:
        probs: Non-negative, `[..., classes]`. Rows need not sum to 1.

    Returns:
        Logits of the same shape.

    Examples:
        >>> print(logits_from_probs([1.0, 0.0]))
        [  0. -inf]
    """
    checked = checks.values("probs", probs, lambda v: ~(v < 0), "at least 0 (are these logits?)")
    if isinstance(probs, np.ndarray):
        with np.errstate(divide="ignore"):
            return jnp.asarray(np.log(probs.astype(np.float64)), working_dtype(checked))
    return _log(checked)


@jax.jit
def _log(probs: Array) -> Array:
    (probs,) = promote(probs)
    positive = probs > 0
    otherwise = jnp.where(probs == 0, -jnp.inf, jnp.nan)
    return jnp.where(positive, jnp.log(jnp.where(positive, probs, 1)), otherwise)
