"""Choosing a threshold. A row is rejected when `score >= threshold`, or its score is NaN."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreject import _checks, _root
from jaxreject._numerics import finite_or_zero, promote

__all__ = ["for_coverage"]


def for_coverage(score: ArrayLike, coverage: ArrayLike) -> Array:
    """The least threshold that accepts at least the share `coverage` of the rows.

    Tied rows are accepted together, so the coverage reached can be higher. NaN and +inf scores
    are never accepted; if the coverage needs them, the threshold is inf and falls short.

    >>> score = jnp.arange(100.0)
    >>> print((score < for_coverage(score, 0.07)).sum())
    7
    """
    (score,) = _checks.same_shape(score=score)
    checked = _checks.scalar("coverage", _checks.share("coverage", coverage))
    return _least_accepting(
        score, _rows_for(checked if _checks.is_traced(coverage) else coverage, score.size)
    )


def _rows_for(coverage: ArrayLike, rows: int) -> ArrayLike:
    """ceil(coverage * rows), forgiving the rounding in coverage; -1 for NaN."""
    xp = jnp if _checks.is_traced(coverage) else np
    coverage = xp.asarray(coverage) * 1.0
    slack = 2 * float(jnp.finfo(coverage.dtype).eps)
    exact = coverage.astype(np.float64 if xp is np else promote(coverage)[0].dtype) * rows
    nearest = xp.round(exact)
    count = xp.where(abs(exact - nearest) <= slack * exact, nearest, xp.ceil(exact))
    count = xp.where(xp.isnan(count), -1, count).astype(np.int32)
    return xp.where(coverage >= 1, rows, xp.minimum(count, rows))


@jax.jit
def _least_accepting(score: Array, count: Array) -> Array:
    """The least threshold with `count` scores below it, found by counting: there is no sort."""
    (score,) = promote(score)
    fixed, top = lax.stop_gradient(score), jnp.asarray(math.inf, score.dtype)
    count = count.astype(np.int32)
    _, threshold = _root.bracket(lambda t: (fixed < t).sum(dtype=np.int32) >= count, -top, top)
    # The threshold moves with the last accepted score.
    last = finite_or_zero(jnp.where(fixed < threshold, score, -top).max())
    threshold += last - lax.stop_gradient(last)
    return jnp.where(count < 0, jnp.nan, jnp.where(count == 0, -top, threshold))
