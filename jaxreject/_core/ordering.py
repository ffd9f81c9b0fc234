"""Stable orders of rows, which are the same on the host and traced."""

from typing import cast

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreject._core import checks, ranking
from jaxreject._core.logs import Values
from jaxreject._core.numerics import to_ordinal


def by(*keys: Values) -> Values:
    """The rows' positions by the first key, with ties by the next, and so on. No key is NaN."""
    xp = checks.namespace(*keys)
    *earlier, last = map(xp.asarray, keys)
    order = _by_one(last)
    for key in reversed(earlier):
        order = order[_by_one(key[order])]
    return order


def undone(order: Values, ranked: Values) -> Values:
    """Values that are in this order, back at their own rows."""
    if checks.is_readable([order, ranked]):
        values = np.empty_like(ranked)
        values[order] = ranked
        return values
    placed = jnp.zeros_like(ranked).at[order].set(ranked, unique_indices=True)
    return cast(Values, placed)


def tie_starts(ranked: Values) -> Values:
    """For each of some sorted values, the position of the first that equals it."""
    xp = checks.namespace(ranked)
    is_first = xp.pad(ranked[1:] != ranked[:-1], (1, 0))
    firsts = xp.where(is_first, xp.arange(ranked.size), 0)
    if xp is np:
        return np.maximum.accumulate(firsts)
    return cast(Values, lax.cummax(firsts))


def _by_one(key: Values) -> Values:
    if not checks.is_readable(key):
        return cast(Values, ranking.stable_order(jnp.asarray(_as_integers(key))))
    if key.dtype == np.float64:
        return np.argsort(key, kind="stable")
    return ranking.packed(_as_integers(key)).astype(np.int32)


def _as_integers(key: Values) -> Values:
    """Signed ones in the same order."""
    if key.dtype == np.uint32:
        return (key ^ np.uint32(2**31)).view(np.int32)
    if key.dtype.kind != "f":
        return key.astype(np.int32)  # masks and positions
    return to_ordinal(key)
