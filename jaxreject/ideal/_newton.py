"""Newton's method on the objective, for any f-divergence and with linear constraints."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreject._core import checks
from jaxreject._core.numerics import promote
from jaxreject.ideal import _constraints, _divergence, _newton_steps, _objective, _problem
from jaxreject.ideal._constraints import Constraints
from jaxreject.ideal._divergence import KL, Divergence
from jaxreject.ideal._problem import Problem, Solution

_STEPS, _CONSTRAINED_STEPS = 200, 3000


def newton(
    log_p: ArrayLike,
    loss: ArrayLike,
    lam: ArrayLike,
    *,
    divergence: Divergence = KL,
    constraints: tuple[ArrayLike, ArrayLike] | None = None,
    max_steps: ArrayLike | None = None,
    tol: ArrayLike | None = None,
) -> Solution:
    r"""Minimise `objective` under any divergence, from autodiff's gradient and curvature alone.

    $$
    \min_Q \; E_Q[\ell] + \lambda D(Q \| P) \quad \text{subject to} \quad E_Q[\text{features}] =
    \text{targets}
    $$

    Gradients are implicit, and reach every array argument and the divergence's own.

    Args:
        log_p: The logarithm of P in each cell, in any shape. It need not be normalised.
        loss: The loss in each cell, in that shape.
        lam: One positive number.
        divergence: `KL`, or one from `alpha_divergence` or `f_divergence`.
        constraints: (features, targets), as `[..., m]` and `[m]`. The features have the cells'
            axes, of which any may have size 1, and may repeat each other.
        max_steps: By default 200, or 3000 with constraints.
        tol: A bound on the residual; by default 1e-8 in float64 and 1e-3 in float32.

    Returns:
        A `Solution`, whose `log_ratio` has the cells' shape. A cell that the divergence clips gets
        -inf. If no Q meets the constraints, `converged` is false.

    Examples:
        >>> held_at_two_fifths = [[0.0], [0.0], [1.0]], [0.4]
        >>> solution = newton([0.0, 0.0, 0.0], [0.0, 1.0, 2.0], 1.0, constraints=held_at_two_fifths)
        >>> print(*(f"{x / 3:.2f}" for x in jnp.exp(solution.log_ratio)), solution.converged)
        0.44 0.16 0.40 True
    """
    log_p, loss = _objective.cells(log_p, loss)
    if max_steps is None:
        max_steps = _STEPS if constraints is None else _CONSTRAINED_STEPS
    return _newton(
        log_p,
        loss,
        _objective.check_lam(lam),
        _divergence.check(divergence),
        None if constraints is None else _constraints.checked(constraints, loss.shape),
        checks.scalar("max_steps", checks.non_negative("max_steps", max_steps)),
        None if tol is None else checks.scalar("tol", checks.non_negative("tol", tol)),
    )


@jax.jit
def _newton(
    log_p: Array,
    loss: Array,
    lam: Array,
    divergence: Divergence,
    constraints: tuple[Array, Array] | None,
    max_steps: Array,
    tol: Array | None,
) -> Solution:
    log_p, loss = promote(log_p, loss)
    problem = _problem.pose(log_p, loss, lam, divergence)
    fixed = lax.stop_gradient(problem)
    floor = _newton_steps.find_floor(fixed)
    limit = jnp.asarray(_problem.default_tol(loss.dtype, 1e-8, 1e-3) if tol is None else tol)
    if constraints is None:
        iterate = _newton_steps.solve(fixed, floor, jnp.zeros_like(fixed.loss), max_steps, limit)
        return _problem.solution(problem, log_p, loss, *iterate, limit)

    def solve(tilted: Problem, start: Array, steps_left: Array) -> _newton_steps.Iterate:
        steps = jnp.minimum(steps_left, _STEPS // 2)
        return _newton_steps.solve(tilted, floor, start, steps, limit)

    features, targets = (x.astype(loss.dtype) for x in constraints)
    wanted = Constraints(features.reshape(loss.size, targets.size), targets)
    problem, iterate = _constrained(problem, wanted, solve, max_steps, limit)
    return _problem.solution(problem, log_p, loss, *iterate, limit)


def _constrained(
    problem: Problem, wanted: Constraints, solve: _constraints.Solve, max_steps: Array, tol: Array
) -> tuple[Problem, _newton_steps.Iterate]:
    """The problem whose plain optimum meets the constraints, and that optimum."""
    fixed, held = lax.stop_gradient((problem, wanted))
    multipliers, iterate = _constraints.search(held, fixed, solve, max_steps, tol)

    def surplus(multipliers: Array) -> Array:
        tilted = wanted.tilted(problem, multipliers)
        return wanted.surplus(jnp.exp(tilted.log_p + _problem.optimum(tilted, iterate.u)))

    return wanted.tilted(problem, _constraints.implicit(surplus, multipliers)), iterate
