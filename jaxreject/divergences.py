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

from jaxreject._core import checks, kernel, normal, roots
from jaxreject._core.numerics import slope, working_dtype

__all__ = [
    "Chernoff",
    "bhattacharyya",
    "bhattacharyya_coefficient",
    "chernoff",
    "kl",
    "normal_bhattacharyya",
    "normal_kl",
    "renyi",
]


class Chernoff(NamedTuple):
    """The Chernoff information, and the skew that attains it."""

    information: Array
    skew: Array


def kl(p: ArrayLike, q: ArrayLike, *, axis: int = -1, where: ArrayLike | None = None) -> Array:
    """KL(p || q) = sum p log(p / q), never negative.

    A zero of p adds nothing; a zero of q alone makes it inf.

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
    """The skewed Bhattacharyya divergence -log sum p^skew q^(1 - skew) (Definition 1).

    The skew lies in [0, 1]. The sum runs over the common support, at both ends too, so the
    result is inf only when the supports are disjoint.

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
    """sum p^skew q^(1 - skew) (Definition 1): 1 for equal distributions, 0 for disjoint ones.

    >>> print(f"{bhattacharyya_coefficient([0.0, 0.0], [0.0, -jnp.inf]):.4f}")
    0.7071
    """
    return jnp.exp(-bhattacharyya(p, q, skew, axis=axis, where=where))


def renyi(
    p: ArrayLike, q: ArrayLike, order: ArrayLike, *, axis: int = -1, where: ArrayLike | None = None
) -> Array:
    """The Renyi divergence log(sum p^order q^(1 - order)) / (order - 1), for a finite order >= 0.

    It is smooth through order 1, where it is KL. From order 1 up, a zero of q alone makes it inf.

    >>> print(f"{renyi([0.0, 0.0], jnp.log(jnp.array([0.25, 0.75])), 1.0):.5f}")
    0.14384
    """
    p, q = _pair(p, q, axis, where)
    order = checks.finite_non_negative("order", order)
    return _renyi(p, q, checks.per_row("order", order, checks.leading_shape(p, q)))


def chernoff(
    p: ArrayLike, q: ArrayLike, *, axis: int = -1, where: ArrayLike | None = None
) -> Chernoff:
    """The largest Bhattacharyya divergence over skews in [0, 1], and that skew.

    With unequal supports the skew can be 0 or 1. Where every skew gives the same value, it is 1/2.

    >>> p, q = jnp.log(jnp.array([[0.9, 0.09, 0.01], [0.2, 0.3, 0.5]]))
    >>> print(f"{chernoff(p, q).information:.4f}")
    0.4252
    """
    return _chernoff(*_pair(p, q, axis, where))


def normal_kl(
    mean_p: ArrayLike, scale_p: ArrayLike, mean_q: ArrayLike, scale_q: ArrayLike
) -> Array:
    """KL(p || q) between normal distributions, elementwise; a scale is a standard deviation.

    For independent dimensions, sum it over them.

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
    """-log of the integral of p^skew q^(1 - skew) between normal distributions, elementwise.

    The skew lies in [0, 1]. With the reference as p and a skew of 1 - 1/lam, it is the score of
    Theorem 4.1 for regression. For independent dimensions, sum it over them.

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

    p, q = checks.tables(p=classes_last(p), q=classes_last(q))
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
    return kernel.divergences(p, q, *_exponents(p, q, 1.0))[0]


@jax.jit
def _bhattacharyya(p: Array, q: Array, skew: Array) -> Array:
    return kernel.divergences(p, q, *_exponents(p, q, skew))[1]


@jax.jit
def _renyi(p: Array, q: Array, order: Array) -> Array:
    return kernel.totals(p, q, *_exponents(p, q, order)).renyi


@jax.jit
def _chernoff(p: Array, q: Array) -> Chernoff:
    @jax.jit
    def fall(skew: Array) -> Array:
        return -slope(lambda x: _bhattacharyya(p, q, x), skew)

    zero = jnp.zeros(checks.leading_shape(p, q), working_dtype(p, q))
    at_zero, at_one = fall(zero) >= 0, fall(zero + 1) <= 0
    inner = roots.increasing_root(fall, zero, zero + 1)
    skew = jnp.where(at_zero, jnp.where(at_one, 0.5, zero), jnp.where(at_one, 1, inner))
    information = _bhattacharyya(p, q, skew)
    return Chernoff(information, jnp.where(jnp.isnan(information), jnp.nan, skew))
