"""Least-squares importance fitting in closed form."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject._core import checks
from jaxreject._core.numerics import matmul
from jaxreject.ratio import _samples


class LinearEstimate(NamedTuple):
    """A ratio that is linear in the features."""

    scaler: _samples.Scaler
    coefficients: Array  # of the standardised features, then the intercept

    def ratio(self, x: ArrayLike) -> Array:
        """The linear value, which can be negative; rank by this one.

        Args:
            x: Rows like those that were fitted, `[..., width]`.

        Returns:
            One for each row, `[...]`.
        """
        return matmul(_with_intercept(self.scaler(x)), self.coefficients)

    def log_ratio(self, x: ArrayLike) -> Array:
        """The logarithm of `ratio`.

        Args:
            x: Rows like those that were fitted, `[..., width]`.

        Returns:
            One for each row, `[...]`; -inf where the ratio is not positive.
        """
        return jnp.log(jnp.maximum(self.ratio(x), 0))


def linear_lsif(
    numerator: ArrayLike, denominator: ArrayLike, *, ridge: ArrayLike = 1e-4
) -> LinearEstimate:
    r"""The least-squares linear ratio, on standardised features with a free intercept.

    $$
    (E_q[x x^\top] + \text{ridge} \cdot I) \, w = E_p[x]
    $$

    Args:
        numerator: Rows drawn from p, `[n, width]`, or `[n]` for one feature.
        denominator: Rows drawn from q, `[m, width]`, or `[m]`.
        ridge: One number, not negative.

    Returns:
        A `LinearEstimate`.

    Examples:
        >>> print(f"{linear_lsif([0.0, 1.0, 1.0, 1.0], [0.0, 1.0]).ratio(1.0):.2f}")
        1.50
    """
    scaler, p, q = _samples.prepare(numerator, denominator, trim=False)
    return LinearEstimate(scaler, _fit(p, q, check_ridge(ridge)))


def check_ridge(ridge: ArrayLike) -> Array:
    return checks.scalar("ridge", checks.finite_non_negative("ridge", ridge))


def solve_symmetric(matrix: Array, target: Array) -> Array:
    """The least-norm solution, so that a singular matrix still gives a finite answer."""
    cutoff = 4 * float(jnp.finfo(matrix.dtype).eps)
    return matmul(jnp.linalg.pinv(matrix, rtol=cutoff, hermitian=True), target)


def _with_intercept(x: Array) -> Array:
    return jnp.concatenate([x, jnp.ones_like(x[..., :1])], -1)


@jax.jit
def _fit(p: Array, q: Array, ridge: Array) -> Array:
    p, q = _with_intercept(p), _with_intercept(q)
    penalty = jnp.diag(jnp.full(p.shape[1], ridge, p.dtype).at[-1].set(0))
    return solve_symmetric(matmul(q.T, q) / q.shape[0] + penalty, p.mean(0))
