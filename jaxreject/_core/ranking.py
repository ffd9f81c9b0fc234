"""Sorting rows by score, with tied rows grouped."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreject._core import native, sharding
from jaxreject._core.areas import Curve
from jaxreject._core.numerics import is_above, to_ordinal

_HOST_ROWS = 2**14  # below this, XLA's sort is quick enough


class Ranking(NamedTuple):
    """The rows from lowest score to highest, NaN last; position i is tied with start[i]:stop[i]."""

    order: Array
    start: Array
    stop: Array

    def reversed(self) -> "Ranking":
        rows = self.order.size
        return Ranking(self.order[::-1], rows - self.stop[::-1], rows - self.start[::-1])


def rank(score: Array, weights: Array | None = None) -> Ranking:
    """Rows of weight 0 come last of all, in a tie of their own."""
    score = lax.stop_gradient(sharding.replicated(score))
    key = to_ordinal(jnp.where(score == 0, 0, score))
    last = np.iinfo(key.dtype).max
    key = jnp.where(jnp.isnan(score), last - 1, key)
    if weights is not None:
        key = jnp.where(sharding.replicated(weights) == 0, last, key)
    return _rank(key)


def stable_order(key: Array) -> Array:
    """Of signed integers."""
    is_packed = key.dtype == np.int32  # NumPy's quick sort of any wider keys is not stable
    return (_rank(key) if is_packed else _rank_on_device(key)).order


def packed(key: np.ndarray) -> np.ndarray:
    """Each int32 key above its position, as one int64, sorted. That beats argsort."""
    both = np.left_shift(key, 32, dtype=np.int64)
    both |= np.arange(key.size, dtype=np.int32)
    both.sort()
    return both


def _rank(key: Array) -> Ranking:
    if key.dtype == np.int32 and native.is_usable(key):
        return Ranking(*native.rank(_rank_on_device, key))
    if not is_above(key.size, _HOST_ROWS - 1) or not sharding.is_local(key):
        return _rank_on_device(key)
    return lax.platform_dependent(key, cpu=_rank_by_callback, default=_rank_on_device)


def _rank_by_callback(key: Array) -> Ranking:
    """NumPy's vectorised sort is many times as fast as XLA's on the CPU."""
    # pure_callback copies its input on the thread pool that it blocks, and so can deadlock.
    try:
        from jax.experimental.buffer_callback import buffer_callback
    except ImportError:
        return _rank_on_device(key)
    shapes = (jax.ShapeDtypeStruct(key.shape, np.int32),) * 3
    arrays = buffer_callback(_rank_on_host, shapes, vmap_method="sequential")(key)
    return sharding.varying_like(Ranking(*arrays), lambda: key)


def _rank_on_host(_: object, outputs: Sequence[ArrayLike], buffer: ArrayLike) -> None:
    """As `_rank_on_device`, written into XLA's own buffers."""
    key = np.asarray(buffer)
    order, start, stop = map(np.asarray, outputs)
    start[:] = np.arange(key.size, dtype=np.int32)
    np.add(start, 1, out=stop)
    if key.dtype == np.int32:
        both = packed(key)
        order[:] = both
        key = np.right_shift(both, 32, out=both)
    else:
        order[:] = key.argsort()
        key = key[order]
    # Only positions that tie with the next need mending, and usually they are few.
    tied = np.flatnonzero(key[1:] == key[:-1])
    if tied.size:
        first = np.flatnonzero(np.diff(tied, prepend=-2) != 1)
        lengths = np.diff(first, append=tied.size)
        start[tied + 1] = np.repeat(tied[first], lengths)
        stop[tied] = np.repeat(tied[first] + lengths + 1, lengths)


def _rank_on_device(key: Array) -> Ranking:
    index = jnp.arange(key.size, dtype=np.int32)
    key, order = lax.sort((key, index), num_keys=1)
    differs, edge = key[1:] != key[:-1], jnp.ones(1, bool)
    start = lax.cummax(jnp.where(jnp.concatenate([edge, differs]), index, 0))
    stop = jnp.where(jnp.concatenate([differs, edge]), index + 1, key.size)
    return Ranking(order, start, lax.cummin(stop, reverse=True))


def _take(x: Array, index: Array) -> Array:
    return x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def in_order(ranking: Ranking, values: Array) -> Array:
    return _take(sharding.replicated(values), ranking.order)


def cumulative(ranking: Ranking, values: Array) -> Array:
    return jnp.cumsum(in_order(ranking, values))


def running_total(ranking: Ranking, loss: Array) -> Array:
    """Total loss of the first 1, 2, ..., n rows, averaged over the orders of tied rows."""
    _, start, stop = ranking
    running = jnp.concatenate([jnp.zeros(1, loss.dtype), cumulative(ranking, loss)])
    before, after = _take(running, start), _take(running, stop)
    taken = jnp.arange(1, loss.size + 1, dtype=np.int32) - start
    tied_mean = (after - before) / (stop - start).astype(loss.dtype)
    return jnp.where(jnp.isinf(after), after, before + tied_mean * taken.astype(loss.dtype))


def curve(ranking: Ranking, loss: Array, weights: Array | None) -> Curve[Array]:
    """The risk-coverage curve. The loss of an absent row must be finite."""
    if weights is None:
        step = jnp.ones(loss.size, loss.dtype)
        mass = jnp.arange(loss.size + 1, dtype=np.int32).astype(loss.dtype)
        total = running_total(ranking, loss)
    else:
        # A difference of running totals would lose a small weight to rounding.
        step = _mean_within_ties(ranking, weights)
        mass = jnp.pad(running_total(ranking, weights), (1, 0))
        total = running_total(ranking, weights * loss)
    return Curve(step=step, mass=mass, total=jnp.pad(total, (1, 0)), whole=mass[-1])


def _mean_within_ties(ranking: Ranking, values: Array) -> Array:
    _, start, stop = ranking
    ranked = in_order(ranking, values)
    sums = jnp.zeros_like(ranked).at[start].add(ranked)
    return _take(sums, start) / (stop - start).astype(values.dtype)
