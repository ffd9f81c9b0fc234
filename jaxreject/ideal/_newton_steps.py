"""Newton's method in every cell at once, with Q kept at mass 1."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreject._core import roots, sharding
from jaxreject.ideal import _problem
from jaxreject.ideal._divergence import penalty_gradient
from jaxreject.ideal._problem import Problem

_LEAST_RADIUS = 0.25


class Floor(NamedTuple):
    """The least u that a cell may take, and whether a cell that rests there is an exact zero."""

    u: Array
    is_zero: Array


class Iterate(NamedTuple):
    """`u` is -inf at an exact zero."""

    u: Array
    error: Array
    steps: Array


class _State(NamedTuple):
    u: Array
    gradient: Array
    stiffness: Array
    radius: Array
    move: Array  # the last one
    error: Array
    last_error: Array
    steps: Array


def find_floor(problem: Problem) -> Floor:
    """Where the divergence's gradient has levelled off to within rounding, if it ever does."""
    dtype = problem.loss.dtype
    low, zero = -_problem.reach(problem.divergence, dtype), jnp.zeros((), dtype)
    least, at_one = (penalty_gradient(problem.divergence, x) for x in (low, zero))
    rounding = 4 * jnp.finfo(dtype).eps * (jnp.abs(least) + jnp.abs(at_one))
    level_until, _ = roots.bracket(
        lambda u: penalty_gradient(problem.divergence, u) > least + rounding, low, zero
    )
    is_zero = _problem.levels_off(problem.divergence, dtype)
    return Floor(jnp.where(is_zero, level_until, low), is_zero)


def solve(problem: Problem, floor: Floor, start: Array, max_steps: Array, tol: Array) -> Iterate:
    """From any `start` near mass 1. One more step follows the first that is within `tol`."""

    def unfinished(now: _State) -> Array:
        settled = (now.error <= tol) & (now.last_error <= tol)
        return ~settled & ~jnp.isnan(now.u[problem.best]) & (now.steps < max_steps)

    def arrive(u: Array, radius: Array, move: Array, last_error: Array, steps: Array) -> _State:
        gradient = problem.gradient(u)
        cleared = _with_zeros(problem, floor, u, gradient)
        error = _problem.residual(problem, cleared, jnp.exp(problem.log_p + cleared), gradient)
        error = jnp.maximum(error, _problem.excess_mass(problem, cleared))
        return _State(u, gradient, problem.stiffness(u), radius, move, error, last_error, steps)

    def step(now: _State) -> _State:
        u = _next_cells(problem, floor, now)
        move = u - now.u
        return arrive(u, _next_radius(now, move), move, now.error, now.steps + 1)

    u = jnp.maximum(jnp.where(problem.live, start, start[problem.best]), floor.u)
    u = jnp.where(jnp.isnan(problem.log_p.sum() + problem.loss.sum()), jnp.nan, u)
    unknown = jnp.asarray(jnp.inf, u.dtype)
    first = arrive(u, jnp.ones_like(u), jnp.zeros_like(u), unknown, jnp.zeros((), jnp.int32))
    first = sharding.varying_like(first, lambda: (first, tol, max_steps))
    end = lax.while_loop(unfinished, step, first)
    return Iterate(_with_zeros(problem, floor, end.u, end.gradient), end.error, end.steps)


def _with_zeros(problem: Problem, floor: Floor, u: Array, gradient: Array) -> Array:
    pressed_down = (u <= floor.u) & (gradient >= gradient[problem.best])
    return jnp.where(floor.is_zero & pressed_down, -jnp.inf, u)


def _next_radius(now: _State, move: Array) -> Array:
    turned, bound = move * now.move < 0, jnp.abs(move) >= 0.99 * now.radius
    halved = jnp.maximum(now.radius / 2, _LEAST_RADIUS)
    return jnp.where(turned, halved, jnp.where(bound, 2 * now.radius, now.radius))


def _next_cells(problem: Problem, floor: Floor, now: _State) -> Array:
    """Each cell's Newton step towards the common gradient that gives mass 1, within its radius.

    The unknown is the best cell's step, and not that gradient: near a pole, the gradient's last
    digit would decide whether the cell holds all of Q or none.
    """
    ceiling = _problem.reach(problem.divergence, now.u.dtype)
    low, high = jnp.maximum(now.u - now.radius, floor.u), jnp.minimum(now.u + now.radius, ceiling)
    usable = jnp.isfinite(now.gradient) & jnp.isfinite(now.stiffness)
    shortfall = now.gradient[problem.best] - now.gradient
    stiffness = now.stiffness[problem.best]

    def cells(best_step: Array) -> Array:
        move = (shortfall + stiffness * best_step) / now.stiffness
        # Where the gradient has overflowed, the cell is too far from a ratio of 1.
        return jnp.clip(now.u + jnp.where(usable, move, -now.u / 2), low, high)

    size = (jnp.exp(problem.log_p + now.u) * (1 + jnp.abs(now.u))).sum()
    info = jnp.finfo(size.dtype)

    def log_mass(best_step: Array) -> roots.Probe:
        u = cells(best_step)
        q = jnp.where(floor.is_zero & (u <= floor.u), 0, jnp.exp(problem.log_p + u))
        response = jnp.where(usable & (low < u) & (u < high), stiffness / now.stiffness, 0)
        slope = (q * response).sum() / q.sum()
        return roots.Probe(value=jnp.log(q.sum()), slope=slope, tolerance=2 * info.eps * size)

    return cells(roots.newton(log_mass, jnp.zeros_like(size), info.min, info.max))
