"""What the solvers share: the problem in u = log(Q / P), its residual, and its derivatives."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreject._core.numerics import finite_or_zero, logsumexp, promote, slope
from jaxreject.ideal import _objective
from jaxreject.ideal._divergence import Divergence, penalty_gradient


class Solution(NamedTuple):
    """A solver's answer.

    `log_ratio` is log(Q / P) in each cell, and -inf outside the support of P. `residual` estimates
    its largest error in any cell, however little mass that cell has, beyond the rounding of the
    value itself, and is no less than the error in Q's log-mass. Derivatives are those of the exact
    optimum, and hold only when `converged`.
    """

    log_ratio: Array
    objective: Array
    residual: Array
    steps: Array
    converged: Array


class Problem(NamedTuple):
    """Flat cells, with P normalised and the least loss subtracted.

    A cell that Q cannot use becomes a massless copy of the `best` one, so no step needs a mask.
    """

    log_p: Array
    loss: Array
    lam: Array
    divergence: Divergence
    live: Array
    best: Array

    def gradient(self, u: Array) -> Array:
        """The objective's gradient in Q, which is the same in every cell at the optimum."""
        return self.loss + self.lam * penalty_gradient(self.divergence, u)

    def stiffness(self, u: Array) -> Array:
        """The gradient's slope in u, kept above zero so that it can divide."""
        return jnp.maximum(slope(self.gradient, u), _least_stiffness(u.dtype))

    def log_mass(self, u: Array) -> Array:
        return logsumexp(self.log_p + u)

    def with_loss(self, loss: Array) -> "Problem":
        best = jnp.where(self.live, loss, jnp.inf).argmin()
        shifted = jnp.where(self.live & (jnp.arange(loss.size) != best), loss - loss[best], 0)
        return self._replace(loss=shifted, best=best)


def pose(log_p: Array, loss: Array, lam: Array, divergence: Divergence) -> Problem:
    log_p, loss = (x.ravel() for x in promote(log_p, loss))
    live = (log_p != -jnp.inf) & (loss != jnp.inf)
    log_p = jnp.where(live, log_p - logsumexp(log_p), -jnp.inf)
    problem = Problem(log_p, loss, lam.astype(loss.dtype), divergence, live, jnp.int32(0))
    problem = problem.with_loss(loss)
    return problem._replace(log_p=jnp.where(jnp.isfinite(loss[problem.best]), log_p, jnp.nan))


def reach(divergence: Divergence, dtype: np.dtype) -> Array:
    """The largest |u| that is tried. A generator needs the ratio itself to be a float."""
    info = jnp.finfo(dtype)
    most = math.sqrt(info.max) if divergence.generator is None else -math.log(info.tiny) - 2
    return jnp.asarray(most, dtype)


def levels_off(divergence: Divergence, dtype: np.dtype) -> Array:
    """Whether the gradient has a limit at a ratio of zero, which KL's has not.

    Only then can a cell of finite loss be at zero.
    """
    low = -reach(divergence, dtype)
    least, halfway, at_one = (penalty_gradient(divergence, x * low) for x in (1, 0.5, 0))
    return jnp.isfinite(least) & (halfway - least <= 1e-6 * (at_one - least))


def residual(problem: Problem, u: Array, q: Array, gradient: Array) -> Array:
    """The longest Newton correction to a finite entry of u that keeps the mass at 1."""
    eps, held = jnp.finfo(u.dtype).eps, u != -jnp.inf
    stiffness = problem.stiffness(jnp.where(held, u, 0))
    weight = q / stiffness
    gap = jnp.where(held, gradient - gradient[problem.best], 0)
    level = (weight * gap).sum() / weight.sum()
    # Where the gradient is nearly flat in u, its rounding alone hides a large error.
    noise = jnp.where(held & (problem.loss > 0), eps * (problem.loss + jnp.abs(gradient)), 0)
    # Far below zero the gradient may have levelled off. Then u's rounding excuses nothing, unless
    # the gradient lies above the others', so that the cell belongs at zero.
    responds = (stiffness > _least_stiffness(u.dtype)) | (gap - level > noise)
    rounding = jnp.where(responds, 8 * eps * jnp.abs(u), 0)
    error = jnp.where(held, (jnp.abs(gap - level) + noise) / stiffness - rounding, 0)
    return jnp.where(jnp.isnan(level + error.sum()), jnp.nan, jnp.maximum(error.max(), 0))


def _least_stiffness(dtype: np.dtype) -> float:
    return float(jnp.finfo(dtype).tiny) ** 0.5


def default_tol(dtype: np.dtype, wide: float, narrow: float) -> float:
    return wide if dtype == np.float64 else narrow


def solution(
    problem: Problem, log_p: Array, loss: Array, u: Array, error: Array, steps: Array, tol: Array
) -> Solution:
    u, error = lax.stop_gradient((u, error))
    error = jnp.maximum(error, excess_mass(lax.stop_gradient(problem), u))
    u = optimum(problem, u)
    u = jnp.where(problem.live, u, -jnp.inf)
    value = _objective.evaluate(problem.log_p + u, log_p, loss, problem.lam, problem.divergence)
    return Solution(u.reshape(log_p.shape), value, error, steps, error <= tol)


def excess_mass(problem: Problem, u: Array) -> Array:
    """How far Q is from a distribution, beyond the rounding of its cells."""
    log_q = problem.log_p + u
    size = jnp.where(jnp.isfinite(log_q), jnp.exp(log_q) * (1 + jnp.abs(u)), 0).sum()
    return jnp.abs(problem.log_mass(u)) - 8 * jnp.finfo(u.dtype).eps * size


@jax.custom_jvp
def optimum(problem: Problem, u: Array) -> Array:
    """u, differentiated as the solution of gradient(u) = constant with mass 1.

    That system is diagonal but for one constraint, so no iterate is kept and no matrix is formed.
    """
    # JAX cannot batch a derivative whose value is not batched, so the value must read the loss too.
    return jnp.where(jnp.isnan(problem.loss), jnp.nan, u)


@optimum.defjvp
def _optimum_jvp(
    primals: tuple[Problem, Array], tangents: tuple[Problem, Array]
) -> tuple[Array, Array]:
    problem, moved = primals[0], tangents[0]
    u = optimum(*primals)
    held, at = jnp.isfinite(u) & problem.live, finite_or_zero(u)
    _, push = jax.jvp(lambda x: x.gradient(at), (problem,), (moved,))
    give = jnp.where(held, 1 / problem.stiffness(at), 0)
    q = jnp.where(held, jnp.exp(problem.log_p + at), 0)
    # The best cell can be almost free, and must not divide one rounding error by another.
    push = jnp.where(jnp.arange(u.size) == problem.best, 0, push - push[problem.best])
    level = (q * (give * push - moved.log_p)).sum() / (q * give).sum()
    return u, give * (level - push)
