"""How well a score tells errors from right answers."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject._core import checks, ranking, weighting
from jaxreject._core.numerics import promote


def failure_auroc(score: ArrayLike, error: ArrayLike, *, weights: ArrayLike | None = None) -> Array:
    r"""The chance that an error scores above a right answer. Unlike the risks, higher is better.

    $$
    P(s_{\text{error}} > s_{\text{right}}) + \frac{1}{2} P(s_{\text{error}} = s_{\text{right}})
    $$

    Args:
        score: One for each row, `[...]`.
        error: `[...]`. A value between 0 and 1 is that share of an error.
        weights: Not negative, `[...]`.

    Returns:
        One number, which is NaN unless there are both errors and right answers.

    Examples:
        >>> print(failure_auroc([1, 2, 3, 4], [0, 1, 0, 1]))
        0.75
    """
    score, cleared, weights = weighting.with_arrays(weights, score=score, error=error)
    if cleared.dtype != bool:
        cleared = checks.share("error", error if weights is None else cleared)
    return _failure_auroc(score, cleared, weights)


@jax.jit
def _failure_auroc(score: Array, error: Array, weights: Array | None) -> Array:
    score, error = (x.ravel() for x in promote(score, error))
    weights = weighting.like(weights, error)
    ranked = ranking.rank(score, weights)
    wrong, right = weighting.times(weights, error), weighting.times(weights, 1 - error)
    passed = jnp.pad(ranking.cumulative(ranked, right), (1, 0))
    below = (passed[ranked.start] + passed[ranked.stop]) / 2
    outscored = jnp.cumsum(ranking.in_order(ranked, wrong) * below)[-1]
    pairs = ranking.cumulative(ranked, wrong)[-1] * passed[-1]
    return jnp.where(pairs == 0, jnp.nan, outscored / jnp.where(pairs == 0, 1, pairs))
