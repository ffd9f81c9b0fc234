"""Control flow for code that is written once, and run by NumPy or traced by JAX.

On the host there is nothing to compile for a new number of rows, and float64 keeps its digits.
"""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxreject._core import checks, sharding
from jaxreject._core.logs import Values

P = ParamSpec("P")
T = TypeVar("T")


def compiled_if_traced(function: Callable[P, T]) -> Callable[P, T]:
    """If one argument is traced then all are, in one compiled call that has no derivative."""
    compiled = jax.jit(function)

    @functools.wraps(function)
    def either(*arguments: P.args, **keywords: P.kwargs) -> T:
        given = arguments, keywords
        if checks.is_readable(jax.tree.leaves(given)):
            return function(*arguments, **keywords)
        held, held_keywords = jax.tree.map(_held_whole, given)
        return compiled(*held, **held_keywords)

    return either


def _held_whole(values: ArrayLike) -> ArrayLike:
    if checks.is_readable(values):
        return values
    return lax.stop_gradient(sharding.replicated(jnp.asarray(values)))


def branch(condition: ArrayLike, then: Callable[[], T], otherwise: Callable[[], T]) -> T:
    """As `lax.cond`."""
    if checks.is_readable(condition):
        return then() if condition else otherwise()

    def marked(result: Callable[[], T]) -> Callable[[], T]:
        return lambda: sharding.varying_like(result(), lambda: (condition, then(), otherwise()))

    return lax.cond(condition, marked(then), marked(otherwise))


def each(function: Callable[[T], Values], arrays: T) -> Values:
    """As `lax.map`. The arrays must be traced if the function is."""
    leaves, structure = jax.tree.flatten(arrays)
    if not checks.is_readable(leaves):
        return lax.map(function, arrays)
    rows = (jax.tree.unflatten(structure, own) for own in zip(*leaves, strict=True))
    return np.stack([function(row) for row in rows])


def repeat(times: int, step: Callable[[T], T], state: T) -> T:
    """As `lax.fori_loop`. The state must be traced if the step is."""
    if checks.is_readable(jax.tree.leaves(state)):
        for _ in range(times):
            state = step(state)
        return state
    first = sharding.varying_like(state, lambda: step(state))
    return lax.fori_loop(0, times, lambda _, last: step(last), first)
