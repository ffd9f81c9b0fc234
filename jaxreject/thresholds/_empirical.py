"""Thresholds that are exact on the rows given."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreject._core import checks, ranking, roots
from jaxreject._core.numerics import finite_or_zero, promote


def for_coverage(score: ArrayLike, coverage: ArrayLike) -> Array:
    """The least threshold that accepts at least the share `coverage` of the rows.

    Tied rows are accepted together, so the coverage reached can be higher. NaN and +inf scores
    are never accepted; if the coverage needs them, the threshold is inf and falls short.

    >>> score = jnp.arange(100.0)
    >>> print((score < for_coverage(score, 0.07)).sum())
    7
    """
    (score,) = checks.same_shape(score=score)
    checked = checks.scalar("coverage", checks.share("coverage", coverage))
    return _least_accepting(
        score, _rows_for(checked if checks.is_traced(coverage) else coverage, score.size)
    )


def for_cost(score: ArrayLike, loss: ArrayLike, cost: ArrayLike) -> Array:
    """The least threshold that minimises the rejection risk (Eq. 2) on these rows, exactly.

    No tie is split. If rejecting every row is best, it is -inf.

    >>> print(f"{for_cost([1.0, 2.0, 3.0], [0.0, 0.0, 1.0], 0.5):.3f}")
    2.000
    """
    score, loss = checks.same_shape(score=score, loss=loss)
    cost = checks.per_row("cost", checks.finite("cost", cost), score.shape)
    threshold = _cheapest(score, loss, cost)
    if checks.is_readable(threshold) and jnp.isnan(threshold):
        raise ValueError("loss is NaN in a row that could be accepted; drop the row, or mend it")
    return threshold


@jax.jit
def _cheapest(score: Array, loss: Array, cost: Array) -> Array:
    cost = jnp.broadcast_to(cost, score.shape).ravel()
    score, loss = (x.ravel() for x in promote(score, loss))
    ranked = ranking.rank(score)
    extra = jnp.where(score < jnp.inf, loss - cost.astype(loss.dtype), jnp.inf)
    change = jnp.pad(ranking.cumulative(ranked, extra)[ranked.stop - 1], (1, 0))
    # Every row of a tie holds the tie's total, and accepting its first row accepts them all.
    return _least_accepting(score, jnp.where(jnp.isnan(extra).any(), -1, change.argmin()))


def _rows_for(coverage: ArrayLike, rows: int) -> ArrayLike:
    """ceil(coverage * rows), forgiving the rounding in coverage; -1 for NaN."""
    xp = jnp if checks.is_traced(coverage) or jax.export.is_symbolic_dim(rows) else np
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
    _, threshold = roots.bracket(lambda t: (fixed < t).sum(dtype=np.int32) >= count, -top, top)
    # The threshold moves with the last accepted score.
    last = finite_or_zero(jnp.where(fixed < threshold, score, -top).max())
    threshold += last - lax.stop_gradient(last)
    return jnp.where(count < 0, jnp.nan, jnp.where(count == 0, -top, threshold))
