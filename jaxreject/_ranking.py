"""Sorting rows by score, with tied rows grouped."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreject._numerics import to_ordinal


class Ranking(NamedTuple):
    """The rows from lowest score to highest, NaN last; position i is tied with start[i]:stop[i]."""

    order: Array
    start: Array
    stop: Array

    def reversed(self) -> "Ranking":
        rows = self.order.size
        return Ranking(self.order[::-1], rows - self.stop[::-1], rows - self.start[::-1])


def rank(score: Array) -> Ranking:
    score = lax.stop_gradient(score)
    key = to_ordinal(jnp.where(score == 0, 0, score))
    return _rank_on_device(jnp.where(jnp.isnan(score), np.iinfo(key.dtype).max, key))


def _rank_on_device(key: Array) -> Ranking:
    index = jnp.arange(key.size, dtype=np.int32)
    key, order = lax.sort((key, index), num_keys=1)
    differs, edge = key[1:] != key[:-1], jnp.ones(1, bool)
    start = lax.cummax(jnp.where(jnp.concatenate([edge, differs]), index, 0))
    stop = jnp.where(jnp.concatenate([differs, edge]), index + 1, key.size)
    return Ranking(order, start, lax.cummin(stop, reverse=True))


def running_total(ranking: Ranking, loss: Array) -> Array:
    """Total loss of the first 1, 2, ..., n rows, averaged over the orders of tied rows."""
    order, start, stop = ranking
    running = jnp.concatenate([jnp.zeros(1, loss.dtype), jnp.cumsum(loss[order])])
    before, after = running[start], running[stop]
    taken = jnp.arange(1, loss.size + 1, dtype=np.int32) - start
    tied_mean = (after - before) / (stop - start).astype(loss.dtype)
    return jnp.where(jnp.isinf(after), after, before + tied_mean * taken.astype(loss.dtype))
