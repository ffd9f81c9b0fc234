"""Nested bisection on the objective's optimality conditions, for any f-divergence."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreject._core import checks, roots
from jaxreject.ideal import _divergence, _objective, _problem
from jaxreject.ideal._divergence import KL, Divergence
from jaxreject.ideal._problem import Problem, Solution


def bisect(
    log_p: ArrayLike,
    loss: ArrayLike,
    lam: ArrayLike,
    *,
    divergence: Divergence = KL,
    tol: ArrayLike | None = None,
) -> Solution:
    r"""Minimise `objective` (Eq. 7) by finding the common gradient at which Q has mass 1.

    $$
    \ell + \lambda f'(Q / P) = b, \quad \sum Q = 1
    $$

    It always takes one step for each bit of a float.

    Args:
        log_p: The logarithm of P in each cell, in any shape. It need not be normalised.
        loss: The loss in each cell, in that shape.
        lam: One positive number.
        divergence: `KL`, or one from `alpha_divergence` or `f_divergence`.
        tol: It only decides `converged`; by default 1e-7 in float64 and 1e-3 in float32.

    Returns:
        A `Solution`, whose `log_ratio` has the cells' shape. A cell that the divergence clips gets
        -inf.

    Examples:
        >>> solution = bisect([0.0, 0.0], [0.0, 1.0], 1.0)
        >>> ratio = jnp.exp(solution.log_ratio)
        >>> print(f"{ratio[0]:.2f} {ratio[1]:.2f}", solution.converged)
        1.46 0.54 True
    """
    return _bisect(
        *_objective.cells(log_p, loss),
        _objective.check_lam(lam),
        _divergence.check(divergence),
        None if tol is None else checks.scalar("tol", checks.non_negative("tol", tol)),
    )


@jax.jit
def _bisect(
    log_p: Array, loss: Array, lam: Array, divergence: Divergence, tol: Array | None
) -> Solution:
    problem = _problem.pose(log_p, loss, lam, divergence)
    fixed = lax.stop_gradient(problem)
    dtype = fixed.loss.dtype
    low, high = _range(fixed)
    floor = fixed.gradient(low)
    levels_off = _problem.levels_off(fixed.divergence, dtype)

    def cells_at(level: Array) -> Array:
        def reached(u: Array) -> Array:
            gradient = fixed.gradient(u)
            return jnp.where(jnp.isfinite(gradient), gradient >= level, u > 0)

        return jnp.where(
            levels_off & (floor >= level), -jnp.inf, roots.bracket(reached, low, high)[1]
        )

    widest = jnp.asarray(jnp.inf, dtype)
    levels = roots.bracket(lambda x: fixed.log_mass(cells_at(x)) >= 0, -widest, widest)
    u = _mix(fixed, *lax.map(cells_at, jnp.stack(levels)))
    q = jnp.exp(fixed.log_p + u)
    error = _problem.residual(fixed, u, q, fixed.gradient(u))
    limit = jnp.asarray(_problem.default_tol(dtype, 1e-7, 1e-3) if tol is None else tol)
    return _problem.solution(problem, log_p, loss, u, error, jnp.int32(8 * dtype.itemsize), limit)


def _range(problem: Problem) -> tuple[Array, Array]:
    """Bounds on u. The best cell has the largest ratio, and cannot hold more than all of Q."""
    reach = _problem.reach(problem.divergence, problem.loss.dtype)
    ones = jnp.ones_like(problem.loss)
    return -reach * ones, jnp.minimum(1 - problem.log_p[problem.best], reach) * ones


def _mix(problem: Problem, lighter: Array, heavier: Array) -> Array:
    """The mixture of two brackets that has mass 1; near a pole, neither is close to it."""
    below, above = problem.log_mass(lighter), problem.log_mass(heavier)
    log_share = jnp.log(-jnp.expm1(below)) - above - jnp.log(-jnp.expm1(below - above))
    log_share = jnp.where(log_share < 0, log_share, 0)
    return jnp.logaddexp(jnp.log(-jnp.expm1(log_share)) + lighter, log_share + heavier)
