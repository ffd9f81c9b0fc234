"""Rows that depend on one another, such as the tokens of one text.

Which cluster a row is in is known on the host. Only whether the row is present can be traced.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxreject._core import checks

Per = Literal["row", "cluster"]  # what counts equally in a mean
_NO_IDS = ("", "None", "nan", "<NA>")


class Clusters(NamedTuple):
    """`member` numbers each row's cluster.

    A mean counts each cluster equally, unless each row has a `length` that no cluster passes: then
    it counts each row equally. Either way a cluster's total is bounded, as tests need.
    """

    member: np.ndarray
    length: np.ndarray | None = None
    is_longest_seen: bool = False  # whether that length is the sample's, and not set beforehand
    is_chosen: bool = False  # whether the caller said what counts equally
    longest_padded: int | None = None  # the most rows that were present, if the length is padding
    column: str | None = None  # the title of the ids
    present: np.ndarray | None = None  # a traced mask; rows that are absent on the host are dropped

    @property
    def sizes(self) -> np.ndarray:
        """How many rows each number has."""
        counted = None if self.present is None else self.present.astype(np.int32)
        return totals_by(self.member, counted, self.member.max(initial=-1) + 1)

    @property
    def count(self) -> int:  # type: ignore[override]
        return _whole((self.sizes > 0).sum())

    @property
    def per(self) -> Per:
        return "cluster" if self.length is None else "row"

    def at(self, rows: Any) -> "Clusters":
        """Numbered from 0 again, in the same order; or if `rows` is a traced mask, with that."""
        if not checks.is_readable(rows):
            return self._replace(present=rows if self.present is None else rows & self.present)
        return self._replace(
            member=np.unique(self.member[rows], return_inverse=True)[1],
            length=None if self.length is None else self.length[rows],
            present=None if self.present is None else self.present[rows],
        )

    @property
    def longest(self) -> int:
        """The most rows that any of these clusters has."""
        return _whole(self.sizes.max())

    @property
    def limit(self) -> int | None:
        """The most rows that a cluster may have, for a mean over rows to be about it."""
        return None if self.length is None else _whole(self.length.max())

    def counted(self, per: str | None) -> "Clusters":
        """With what counts equally as the caller chose it, if at all."""
        if per is None:
            return self
        if per == "cluster":
            return self._replace(length=None, is_longest_seen=False, is_chosen=True)
        if self.length is not None:
            return self._replace(is_chosen=True)
        length = checks.namespace(self.present).broadcast_to(self.longest, self.member.size)
        return self._replace(length=length, is_longest_seen=True, is_chosen=True)

    def shares(self) -> np.ndarray:
        """Each row's part in its cluster's total, which is at most 1."""
        length = self.sizes[self.member] if self.length is None else self.length
        return 1 / checks.namespace(length).maximum(length, 1)

    def share_that(self, holds: np.ndarray) -> np.ndarray:
        """For each row, the share of its cluster of which this holds."""
        sizes = self.sizes
        counted = holds if self.present is None else holds & self.present
        totals = totals_by(self.member, 1.0 * counted, sizes.size)
        return (totals / checks.namespace(sizes).maximum(sizes, 1))[self.member]

    def totals(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.member, self.shares() * values)


ClusterIds = ArrayLike | Sequence[Hashable] | Clusters | None  # as `of` takes them


def of(
    given: ClusterIds,
    shape: tuple[int, ...],
    present: np.ndarray | slice = slice(None),
    per: str | None = None,
) -> Clusters | None:
    """The clusters of the `present` rows of an array of this shape; None if they are independent.

    `given` has an id for each row, or for each position of the first axes. None takes the first
    of several axes as the cluster, and False declares the rows independent. `present` is
    their positions, or a traced mask.
    """
    if per not in (None, "row", "cluster"):
        raise ValueError(f"per must be 'row' or 'cluster', not {per!r}")
    if given is False:
        return None
    is_traced = not checks.is_readable(present)
    clusters = _known(given, shape, slice(None) if is_traced else present)
    if clusters is None:
        return None
    return (clusters.at(present) if is_traced else clusters).counted(per)


def _known(
    given: ClusterIds, shape: tuple[int, ...], present: np.ndarray | slice
) -> Clusters | None:
    if isinstance(given, Clusters):
        return given
    clusters = _on_first_axis(shape, present) if given is None else _by_id(given, shape, present)
    if clusters is None or clusters.count == clusters.member.size:
        return None
    return clusters


def _whole(number: np.ndarray) -> int:
    """As a Python integer, unless it is traced."""
    return int(number) if checks.is_readable(number) else cast(int, number)


def check_average(
    clusters: Clusters | None, what: str, plain: Any, target: Any, worded: Callable[[str], str]
) -> Any:
    """Refuse a certificate on clusters that a reader would take for the rows' `plain` mean.

    It counts each cluster equally by default, and so may hold though that mean passes the target.
    If the mean is traced, the result is whether the certificate has to be refused.
    """
    if clusters is None or clusters.is_chosen or clusters.per == "row":
        return False
    is_misleading = plain > target
    if not checks.is_readable(is_misleading) or not is_misleading:
        return is_misleading
    unit = clusters.column or "cluster"
    raise ValueError(
        f"{what} is {plain:.4g} over the rows, but can be certified to be at most {target:g} if "
        f"each {unit} counts equally, as large ones do worse; "
        + worded("give `per` row to bound the first average, or `per` cluster for the second")
    )


def about_padding(clusters: Clusters | None) -> list[str]:
    """Why a certificate may be out of reach, if it must cover longer clusters than any here."""
    if clusters is None or clusters.limit is None or clusters.longest_padded is None:
        return []
    if clusters.longest_padded == clusters.limit:
        return []
    return [
        f"the certificate must cover the padding to {clusters.limit} rows, though the longest "
        f"cluster has {clusters.longest_padded}; if no new one will be longer, pad to "
        f"{clusters.longest_padded}"
    ]


def _on_first_axis(shape: tuple[int, ...], present: np.ndarray | slice) -> Clusters | None:
    length = math.prod(shape[1:])
    if length == 1:
        return None
    member = np.arange(math.prod(shape)) // length
    clusters = Clusters(member, np.broadcast_to(length, member.size)).at(present)
    return clusters._replace(longest_padded=clusters.longest)


def _by_id(given: ClusterIds, shape: tuple[int, ...], present: np.ndarray | slice) -> Clusters:
    if not checks.is_readable(given):
        raise ValueError("clusters cannot be traced; close over them")
    # NumPy would give every id in a list of text the room of the longest.
    ids = np.asarray(given, object) if isinstance(given, list | tuple) else np.asarray(given)
    if isinstance(given, list | tuple) and not any(isinstance(x, str) for x in ids.flat):
        ids = np.asarray(given)
    check_shape(ids, shape)
    number, is_missing = _numbered(ids.ravel())
    number, is_missing = (
        x.repeat(math.prod(shape) // ids.size)[present] for x in (number, is_missing)
    )
    if is_missing.any():
        raise ValueError("clusters has a row with no id; give such a row an id of its own")
    return Clusters(np.unique(number, return_inverse=True)[1])


def _numbered(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A number for each id, which rises as the ids do; and which ids are missing."""
    if ids.dtype.kind in "biuf":
        return np.unique(ids, return_inverse=True)[1], ids != ids
    texts = [x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in ids.tolist()]
    place = {text: i for i, text in enumerate(sorted(set(texts)))}
    return np.array([place[text] for text in texts]), np.array([text in _NO_IDS for text in texts])


def check_shape(ids: Any, shape: tuple[int, ...]) -> None:
    if not ids.ndim or ids.shape != shape[: ids.ndim]:
        raise ValueError(
            f"clusters has shape {ids.shape}; give an id for each row, shape {shape}, or False "
            "for independent rows"
        )


def totals_by(member: np.ndarray, values: np.ndarray | None, size: int) -> np.ndarray:
    """The sum of the values, which may be traced, or else the count, for each number below size."""
    if checks.is_readable([member, values]):
        return np.bincount(member, values, size)
    return cast(np.ndarray, jnp.bincount(member, values, length=size))


def effective_count(rows: int, weights: np.ndarray | None, clusters: Clusters | None) -> float:
    """The number of equal, independent rows that would tell as much, if a cluster is one draw."""
    if clusters is not None:
        weights = totals_by(clusters.member, weights, clusters.member.max() + 1)
    if weights is None:
        return rows
    scaled = weights / weights.max()
    count = scaled.sum() ** 2 / (scaled**2).sum()
    return float(count) if checks.is_readable(count) else count
