"""The threshold at which soft decisions reach a coverage."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreject._core import checks, roots, weighting
from jaxreject._core.numerics import finite_or_zero, promote


def soft_for_coverage(
    score: ArrayLike,
    coverage: ArrayLike,
    temperature: ArrayLike,
    *,
    weights: ArrayLike | None = None,
) -> Array:
    r"""The threshold at which `rejectors.soft` accepts a given share of the rows.

    $$
    \frac{1}{n} \sum_i \sigma\left( \frac{t - s_i}{T} \right) = \text{coverage}
    $$

    It is found without sorting and differentiated implicitly. NaN and infinite scores count towards
    the coverage but get no gradient.

    Args:
        score: One for each row, `[...]`.
        coverage: The share of the rows, or of their weight, to accept; one number.
        temperature: One positive number.
        weights: Not negative, `[...]`. A row of weight 0, such as padding, is absent.

    Returns:
        One threshold, which is infinite if such scores put the coverage out of reach.

    Examples:
        >>> print(f"{soft_for_coverage([1.0, 2.0], 0.5, 0.1):.3f}")
        1.500
    """
    (score,) = checks.same_shape(score=score)
    weights = weighting.checked(weights, score.shape)
    return _solve(
        weighting.cleared(weights, "score", score, jnp.nan),
        checks.scalar("coverage", checks.share("coverage", coverage)),
        checks.scalar("temperature", checks.positive("temperature", temperature)),
        weights,
    )


@jax.jit
def _solve(score: Array, coverage: Array, temperature: Array, weights: Array | None) -> Array:
    (score,) = promote(score)
    dtype, finite = score.dtype, jnp.isfinite(score)

    def mass(rows: Array) -> Array:
        if weights is None:
            return rows.sum(dtype=jnp.int32).astype(dtype)
        return jnp.where(rows, weights.astype(dtype), 0).sum()

    wanted = coverage.astype(dtype) * mass(jnp.ones_like(finite)) - mass(score == -jnp.inf)
    temperature, values = temperature.astype(dtype), finite_or_zero(score)

    def surplus(threshold: Array) -> Array:
        # Whole rows and sigmoid tails are summed apart, and scaled by the nearest row's tail, so
        # the root and its gradient survive in a gap where every sigmoid has rounded to 0 or 1.
        below = values < threshold
        sign = jnp.where(below, -1, 1).astype(dtype)
        distance = jnp.minimum(sign * (values - threshold) / temperature, 1e30)
        nearest = lax.stop_gradient(jnp.where(finite, distance, 1e30).min())
        tails = jnp.exp(jnp.where(finite, nearest - distance, -jnp.inf)) * jax.nn.sigmoid(distance)
        whole = mass(below & finite) - wanted
        return (
            whole * jnp.exp(jnp.minimum(nearest, 30)) + weighting.times(weights, sign * tails).sum()
        )

    top = jnp.asarray(jnp.finfo(dtype).max)
    none, every = wanted <= 0, wanted >= mass(finite)
    _, root = roots.bracket(lambda t: lax.stop_gradient(surplus(t)) >= 0, -top, top)
    root = roots.implicit(surplus, jnp.where(none | every, 0, root))
    root = jnp.where(none, -jnp.inf, jnp.where(every, jnp.inf, root))
    return jnp.where(jnp.isnan(wanted + temperature) | weighting.is_broken(weights), jnp.nan, root)
