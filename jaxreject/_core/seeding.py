"""Random draws that no order of the rows can anticipate, the same on the host and traced.

A seed is a hash of the key and of the rows themselves. With the key alone, rows sorted by label
would be split much the same way in every sample, and the sides of a split would not be independent.
Everything is computed in uint32, which wraps around alike in NumPy and on every device. Rows that
are not `present` change nothing, so a mask gives the draws that dropping those rows would.
"""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxreject._core import checks, ordering
from jaxreject._core.clusters import Clusters
from jaxreject._core.logs import Values

Seed = Values  # two uint32
_BANDS = 16  # of the rows by rank, for hashing their scores


class Shuffle(NamedTuple):
    order: Values  # the rows' positions in a random order, with the absent ones last
    rank: Values  # for each row, its cluster's place in a random order; a lone row is one


def seed(key: Array | None) -> Seed:
    """Of the key alone. None is `jax.random.key(0)`."""
    words = np.zeros(2, np.uint32) if key is None else checks.on_host(jax.random.key_data(key))
    if words.ndim != 1:
        raise ValueError("key must be one key; sweep several with jax.vmap")
    return with_rows(np.array([0x243F6A88, 0x85A308D3], np.uint32), words)


def with_rows(seed: Seed, values: Values, present: Values | None = None) -> Seed:
    """With these values, `[rows, ...]`, in their order and as float32 has them."""
    xp = checks.namespace(seed, values, present)
    table = _bits(xp.asarray(values)).reshape(len(values), -1)
    columns = draws(seed[::-1], xp.arange(table.shape[1]))
    hashes = _mixed(table ^ columns).sum(-1, dtype=np.uint32)
    return _with_set(seed, hashes ^ draws(seed, _places(len(values), present)), present)


def with_ranked(seed: Seed, ranked_score: Values, loss: Values, present: Values) -> Seed:
    """With the losses in each band of the rows, which are sorted by score, the present ones first.

    So the seed does not depend on the order that they were given in, nor on the scores' last bits.
    """
    band = ordering.tie_starts(ranked_score) // (present.sum() // _BANDS + 1)
    codes = _mixed(band.astype(np.uint32)) ^ _bits(coarse(loss))
    return _with_set(seed, codes, present)


def draws(seed: Seed, places: Values) -> Values:
    """A uint32 for each of these whole numbers. No two of them get the same."""
    return _mixed(_mixed(_mixed(places.astype(np.uint32)) ^ seed[:1]) + seed[1:])


def shuffled(seed: Seed, count: int, present: Values | None = None) -> Values:
    """The positions of so many rows in a random order, with the absent ones last."""
    drawn = draws(seed, _places(count, present))
    return ordering.by(drawn) if present is None else ordering.by(~present, drawn)


def ranks(seed: Seed, count: int, present: Values | None = None) -> Values:
    """Each row's place in that order."""
    return ordering.undone(shuffled(seed, count, present), np.arange(count))


def split(
    seed: Seed, count: int, clusters: Clusters | None, present: Values | None = None
) -> Shuffle:
    """The one way to split rows: take those whose rank is below some cut."""
    order = shuffled(seed, count, present)
    if clusters is None:
        return Shuffle(order=order, rank=ordering.undone(order, np.arange(count)))
    sizes = clusters.sizes
    return Shuffle(order=order, rank=ranks(seed[::-1], sizes.size, sizes > 0)[clusters.member])


def coarse(shares: Values) -> Values:
    """Losses from 0 to 1 to be hashed, so that the rounding of another unit draws the same."""
    return checks.namespace(shares).floor(16 * shares + 0.4137) / 16


def _with_set(seed: Seed, codes: Values, present: Values | None) -> Seed:
    """A sum does not depend on the order of its terms."""
    xp = checks.namespace(seed, codes, present)
    counted = True if present is None else present
    totals = [draws(half, codes).sum(dtype=np.uint32, where=counted) for half in (seed, ~seed)]
    return _mixed(xp.stack(totals) + _mixed(seed[::-1]))


def _places(count: int, present: Values | None) -> Values:
    """Each present row's position among those."""
    return np.arange(count) if present is None else present.cumsum() - 1


def _bits(values: Values) -> Values:
    if values.dtype == np.uint32:
        return values
    xp = checks.namespace(values)
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    # The bits of a NaN, of a zero's sign and of a subnormal number differ between devices.
    is_normal = abs(narrow) >= np.finfo(np.float32).tiny
    return xp.where(is_normal, narrow, np.float32(0)).view(np.uint32)


def _mixed(x: Values) -> Values:
    """MurmurHash3's finaliser: one to one, and each bit of x flips about half of the result's."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
