"""Divergences between categorical distributions given as logits, and between normal ones.

`axis` holds the classes, and the other axes broadcast. Classes where `where` is false are left
out of both distributions, which are normalised over the rest. A row that is no distribution
(NaN, +inf, or all -inf) gives NaN. A NaN or infinite result has a zero gradient.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreject._core import bounded, checks, kernel, normal, roots
from jaxreject._core.chernoff import best_skew
from jaxreject._core.numerics import promote, slope, unmasked_if_half, working_dtype

__all__ = [
    "Chernoff",
    "bhattacharyya",
    "bhattacharyya_coefficient",
    "chernoff",
    "jensen_shannon",
    "kl",
    "normal_bhattacharyya",
    "normal_kl",
    "renyi",
    "total_variation",
]


class Chernoff(NamedTuple):
    """The Chernoff information, and the skew that attains it."""

    information: Array
    skew: Array


def kl(p: ArrayLike, q: ArrayLike, *, axis: int = -1, where: ArrayLike | None = None) -> Array:
    r"""The Kullback-Leibler divergence, never negative.

    $$
    \text{KL}(p \| q) = \sum_y p_y \log \frac{p_y}{q_y}
    $$

    A zero of p adds nothing; a zero of q alone makes it inf.

    Args:
        p: Logits, `[..., classes]`.
        q: Logits, `[..., classes]`.
        axis: The axis of the classes.
        where: A mask of the classes to keep, which broadcasts to the logits.

    Returns:
        A divergence for each row, `[...]`.

    Examples:
        >>> print(f"{kl([0.0, 2.0], [0.0, 2.0001]):.2e}")
        5.24e-10
    """
    return _kl(*_pair(p, q, axis, where))


def bhattacharyya(
    p: ArrayLike,
    q: ArrayLike,
    skew: ArrayLike = 0.5,
    *,
    axis: int = -1,
    where: ArrayLike | None = None,
) -> Array:
    r"""The skewed Bhattacharyya divergence (Definition 1).

    $$
    B_\beta(p \| q) = -\log \sum_y p_y^\beta \, q_y^{1 - \beta}
    $$

    The sum runs over the common support, at both ends of the skew too, so the result is inf only
    when the supports are disjoint.

    Args:
        p: Logits, `[..., classes]`.
        q: Logits, `[..., classes]`.
        skew: In [0, 1]; one number, or `[...]`.
        axis: The axis of the classes.
        where: A mask of the classes to keep, which broadcasts to the logits.

    Returns:
        A divergence for each row, `[...]`.

    Examples:
        >>> print(f"{bhattacharyya([0.0, -400.0], [-400.0, 0.0]):.3f}")
        199.307
    """
    p, q = _pair(p, q, axis, where)
    skew = checks.per_row("skew", checks.share("skew", skew), checks.leading_shape(p, q))
    return _bhattacharyya(p, q, skew)


def bhattacharyya_coefficient(
    p: ArrayLike,
    q: ArrayLike,
    skew: ArrayLike = 0.5,
    *,
    axis: int = -1,
    where: ArrayLike | None = None,
) -> Array:
    r"""The overlap (Definition 1): 1 for equal distributions, and 0 for disjoint ones.

    $$
    \sum_y p_y^\beta \, q_y^{1 - \beta}
    $$

    Args:
        p: Logits, `[..., classes]`.
        q: Logits, `[..., classes]`.
        skew: In [0, 1]; one number, or `[...]`.
        axis: The axis of the classes.
        where: A mask of the classes to keep, which broadcasts to the logits.

    Returns:
        A coefficient for each row, `[...]`.

    Examples:
        >>> print(f"{bhattacharyya_coefficient([0.0, 0.0], [0.0, -jnp.inf]):.4f}")
        0.7071
    """
    return jnp.exp(-bhattacharyya(p, q, skew, axis=axis, where=where))


def renyi(
    p: ArrayLike, q: ArrayLike, order: ArrayLike, *, axis: int = -1, where: ArrayLike | None = None
) -> Array:
    r"""The Renyi divergence.

    $$
    \frac{1}{\alpha - 1} \log \sum_y p_y^\alpha \, q_y^{1 - \alpha}
    $$

    It is smooth through order 1, where it is KL. From order 1 up, a zero of q alone makes it inf.

    Args:
        p: Logits, `[..., classes]`.
        q: Logits, `[..., classes]`.
        order: Alpha, finite and not negative; one number, or `[...]`.
        axis: The axis of the classes.
        where: A mask of the classes to keep, which broadcasts to the logits.

    Returns:
        A divergence for each row, `[...]`.

    Examples:
        >>> print(f"{renyi([0.0, 0.0], jnp.log(jnp.array([0.25, 0.75])), 1.0):.5f}")
        0.14384
    """
    p, q = _pair(p, q, axis, where)
    order = checks.finite_non_negative("order", order)
    return _renyi(p, q, checks.per_row("order", order, checks.leading_shape(p, q)))


def chernoff(
    p: ArrayLike, q: ArrayLike, *, axis: int = -1, where: ArrayLike | None = None
) -> Chernoff:
    r"""The largest Bhattacharyya divergence over all skews.

    $$
    \max_{0 \le \beta \le 1} B_\beta(p \| q)
    $$

    With unequal supports the skew can be 0 or 1. Where every skew gives the same value, it is 1/2.

    Args:
        p: Logits, `[..., classes]`.
        q: Logits, `[..., classes]`.
        axis: The axis of the classes.
        where: A mask of the classes to keep, which broadcasts to the logits.

    Returns:
        The `information` and the `skew` that attains it, each `[...]`.

    Examples:
        >>> p, q = jnp.log(jnp.array([[0.9, 0.09, 0.01], [0.2, 0.3, 0.5]]))
        >>> print(f"{chernoff(p, q).information:.4f}")
        0.4252
    """
    return _chernoff(*_pair(p, q, axis, where))


def total_variation(
    p: ArrayLike, q: ArrayLike, *, axis: int = -1, where: ArrayLike | None = None
) -> Array:
    r"""The total variation distance, from 0 to 1.

    $$
    \text{TV}(p, q) = \frac{1}{2} \sum_y |p_y - q_y|
    $$

    Args:
        p: Logits, `[..., classes]`.
        q: Logits, `[..., classes]`.
        axis: The axis of the classes.
        where: A mask of the classes to keep, which broadcasts to the logits.

    Returns:
        A distance for each row, `[...]`.

    Examples:
        >>> print(f"{total_variation([0.0, 0.0], [0.0, 4e-6]):.4e}")
        1.0000e-06
    """
    return _total_variation(*_pair(p, q, axis, where))


def jensen_shannon(
    p: ArrayLike, q: ArrayLike, *, axis: int = -1, where: ArrayLike | None = None
) -> Array:
    r"""The Jensen-Shannon divergence, from 0 to log 2.

    $$
    \text{JS}(p, q) = \frac{\text{KL}(p \| m) + \text{KL}(q \| m)}{2}, \quad m = \frac{p + q}{2}
    $$

    It is symmetric, and finite whatever the supports. SciPy's `jensenshannon` is its square root.

    Args:
        p: Logits, `[..., classes]`.
        q: Logits, `[..., classes]`.
        axis: The axis of the classes.
        where: A mask of the classes to keep, which broadcasts to the logits.

    Returns:
        A divergence for each row, `[...]`.

    Examples:
        >>> print(f"{jensen_shannon([0.0, 0.0], [0.0, 8e-5]):.4e}")
        2.0000e-10
    """
    return _jensen_shannon(*_pair(p, q, axis, where))


def normal_kl(
    mean_p: ArrayLike, scale_p: ArrayLike, mean_q: ArrayLike, scale_q: ArrayLike
) -> Array:
    r"""KL(p || q) between normal distributions.

    $$
    \log \frac{\sigma_q}{\sigma_p} + \frac{\sigma_p^2 + (\mu_p - \mu_q)^2}{2 \sigma_q^2} -
    \frac{1}{2}
    $$

    Args:
        mean_p: The mean of p, `[...]`.
        scale_p: Its standard deviation, `[...]`.
        mean_q: The mean of q, `[...]`.
        scale_q: Its standard deviation, `[...]`.

    Returns:
        A divergence for each element, `[...]`. For independent dimensions, sum over them.

    Examples:
        >>> print(f"{normal_kl(0.0, 1.0, 1e-5, 1.0):.1e}")
        5.0e-11
    """
    return normal.kl(*_normals(mean_p, scale_p, mean_q, scale_q))


def normal_bhattacharyya(
    mean_p: ArrayLike,
    scale_p: ArrayLike,
    mean_q: ArrayLike,
    scale_q: ArrayLike,
    skew: ArrayLike = 0.5,
) -> Array:
    r"""The skewed Bhattacharyya divergence between normal distributions.

    $$
    -\log \int p(y)^\beta \, q(y)^{1 - \beta} \, dy
    $$

    With the reference as p and a skew of 1 - 1/lam, it is the score of Theorem 4.1 for regression.

    Args:
        mean_p: The mean of p, `[...]`.
        scale_p: Its standard deviation, `[...]`.
        mean_q: The mean of q, `[...]`.
        scale_q: Its standard deviation, `[...]`.
        skew: In [0, 1]; one number, or `[...]`.

    Returns:
        A divergence for each element, `[...]`. For independent dimensions, sum over them.

    Examples:
        >>> print(normal_bhattacharyya(0.0, 1.0, 2.0, 1.0))
        0.5
    """
    arrays = _normals(mean_p, scale_p, mean_q, scale_q)
    rows = jnp.broadcast_shapes(*(x.shape for x in arrays))
    return normal.bhattacharyya(*arrays, checks.per_row("skew", checks.share("skew", skew), rows))


def _normals(
    mean_p: ArrayLike, scale_p: ArrayLike, mean_q: ArrayLike, scale_q: ArrayLike
) -> tuple[Array, ...]:
    def scale(name: str, x: ArrayLike) -> Array:
        return checks.values(name, x, lambda v: ~(v <= 0), "positive: a standard deviation")

    arrays = {
        "mean_p": checks.array("mean_p", mean_p),
        "scale_p": scale("scale_p", scale_p),
        "mean_q": checks.array("mean_q", mean_q),
        "scale_q": scale("scale_q", scale_q),
    }
    checks.broadcast_shape(**{name: x.shape for name, x in arrays.items()})
    return tuple(arrays.values())


def _pair(p: ArrayLike, q: ArrayLike, axis: int, where: ArrayLike | None) -> tuple[Array, Array]:
    """Both distributions with their classes last and the masked ones at -inf."""
    p, q = checks.array("p", p), checks.array("q", q)
    rank = max(p.ndim, q.ndim)
    if rank and not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is outside the {rank} axes of p and q")

    def classes_last(x: Array) -> Array:
        return x if axis == -1 else jnp.moveaxis(lax.broadcast_to_rank(x, rank), axis, -1)

    p, q = checks.tables_as_given(p=classes_last(p), q=classes_last(q))
    if where is None:
        return p, q
    mask = checks.array("where", where)
    if mask.dtype != bool or mask.ndim > rank:
        raise ValueError(f"where must be a boolean mask of at most {rank} axes")
    mask = checks.per_row("where", classes_last(mask), jnp.broadcast_shapes(p.shape, q.shape))
    return jnp.where(mask, p, -jnp.inf), jnp.where(mask, q, -jnp.inf)


def _exponents(p: Array, q: Array, skew: ArrayLike) -> tuple[Array, Array]:
    skew = jnp.asarray(skew, working_dtype(p, q))
    return skew, 1 - skew


@jax.jit
def _kl(p: Array, q: Array) -> Array:
    # KL does not depend on the skew. At 1/2, the native kernel can tell which rows are far apart.
    return kernel.divergences(p, q, *_exponents(p, q, 0.5), skewed=False)[0]


@jax.jit
def _bhattacharyya(p: Array, q: Array, skew: Array) -> Array:
    return kernel.divergences(p, q, *_exponents(p, q, skew))[1]


@jax.jit
def _total_variation(p: Array, q: Array) -> Array:
    return bounded.variation(*promote(*map(unmasked_if_half, (p, q))))


@jax.jit
def _jensen_shannon(p: Array, q: Array) -> Array:
    return bounded.jensen_shannon(*promote(*map(unmasked_if_half, (p, q))))


@jax.jit
def _renyi(p: Array, q: Array, order: Array) -> Array:
    return kernel.totals(*map(unmasked_if_half, (p, q)), *_exponents(p, q, order)).renyi


@jax.jit
def _chernoff(p: Array, q: Array) -> Chernoff:
    @jax.jit
    def fall(skew: Array) -> Array:
        return -slope(lambda x: _bhattacharyya(p, q, x), skew)

    skew = best_skew(*promote(*map(unmasked_if_half, (p, q))))
    is_at_an_end = (skew == 0) | (skew == 1)
    skew = jnp.where(is_at_an_end, skew, roots.implicit(fall, skew))
    information = _bhattacharyya(p, q, skew)
    return Chernoff(information, jnp.where(jnp.isnan(information), jnp.nan, skew))
