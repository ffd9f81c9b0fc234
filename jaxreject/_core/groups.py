"""Rows in named groups, and the mean of each group, on the host."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from jaxreject._core import checks, inference
from jaxreject._core.aliases import Selection
from jaxreject._core.clusters import Clusters, totals_by

MOST_GROUPS = 10_000


def are_small_numbers(names: Sequence[str]) -> bool:
    """Whether each is a whole number below MOST_GROUPS, and so can stand for a position."""
    return all(re.fullmatch(r"0|[1-9][0-9]{0,3}", name) for name in names)


class Groups(NamedTuple):
    """`member` is each row's position among the `names`, or -1 for a row in no group."""

    names: tuple[str, ...]
    member: np.ndarray

    @classmethod
    def one(cls, rows: int) -> "Groups":
        return cls(("all",), np.zeros(rows, np.int8))

    @classmethod
    def of(cls, texts: Sequence[str], inverse: np.ndarray) -> "Groups":
        """Row i is named `texts[inverse[i]]`. Equal texts are one group, and a blank is none."""
        names = tuple(dict.fromkeys(text for text in texts if text))
        position = {name: i for i, name in enumerate(names)}
        positions = np.array([position.get(text, -1) for text in texts], int)
        return cls(names=names, member=positions[inverse])

    @classmethod
    def numbered(cls, numbers: np.ndarray) -> "Groups":
        """By the number of a class, where -1 is none."""
        distinct, inverse = np.unique(numbers, return_inverse=True)
        return cls.of([str(x) if x >= 0 else "" for x in distinct.tolist()], inverse)

    @classmethod
    def of_classes(cls, numbers: np.ndarray, names: Mapping[int, str]) -> "Groups":
        """As `numbered`, under the user's names where there are some."""
        return cls.numbered(numbers).renamed({str(number): x for number, x in names.items()})

    def at(self, rows: Selection) -> "Groups":
        return Groups(self.names, self.member[rows])

    def renamed(self, names: Mapping[str, str]) -> "Groups":
        return Groups(tuple(names.get(x, x) for x in self.names), self.member)

    def among(self, known: Sequence[str]) -> np.ndarray:
        """Each row's position among other names, or -1."""
        position = {name: i for i, name in enumerate(known)}
        positions = [position.get(name, -1) for name in self.names]
        return np.array([*positions, -1])[self.member]  # a member of -1 takes the last

    def totals(self, weights: np.ndarray | None = None) -> np.ndarray:
        """The rows, or their weight, in each group; and last, in none."""
        totals = totals_by(self.member + 1, weights, len(self.names) + 1)
        return checks.namespace(totals).roll(totals, -1)

    def rows_of_each(self) -> list[np.ndarray]:
        """The rising positions of each group's rows."""
        order = np.argsort(self.member, kind="stable")
        starts = np.searchsorted(self.member[order], np.arange(len(self.names) + 1))
        return np.split(order, starts)[1:-1]

    def present(self) -> "Groups":
        """Without the names that no row has."""
        counts = self.totals()[:-1]
        names = tuple(name for name, count in zip(self.names, counts, strict=True) if count)
        return Groups(names, self.among(names))

    def by_number(self) -> "Groups":
        """With each group at the position that its name says, for names that are small numbers."""
        count = max(map(int, self.names), default=-1) + 1
        names = tuple(map(str, range(count)))
        return Groups(names, self.among(names))

    def means(
        self,
        values: np.ndarray,
        rows: np.ndarray | bool,
        weights: np.ndarray | None,
        clusters: Clusters | None = None,
        worth: np.ndarray | None = None,
    ) -> "Means":
        """Over the `rows` that a mask picks, or all of them if it is True.

        If only some have a value, their `worth` from 0 to 1 says how many others each stands for.
        """
        picked = (self.member >= 0) & rows & (worth is None or worth > 0)
        member = self.member[picked]
        values = values[picked].astype(np.float64)
        heaviest = np.ones(member.size) if weights is None else weights[picked] / weights.max()
        scaled = heaviest if worth is None else heaviest * worth[picked]

        def total(x: np.ndarray) -> np.ndarray:
            return np.bincount(member, x, len(self.names))

        with np.errstate(invalid="ignore", divide="ignore"):  # a group may have no rows
            mass = total(scaled)
            mean = total(scaled * values) / mass
            deviation = values - mean[member]
            means = Means(
                mean=mean,
                # Kish's, but as if the rare values all lay in the rows that are worth most. They
                # do: a miss is an accepted row, and few of those get labels.
                size=np.nan_to_num(mass**2 / total(scaled * heaviest)),
                spread=np.sqrt(total(scaled * deviation**2) / mass),
                binary=bool(((values == 0) | (values == 1)).all()),
            )
            if clusters is None:
                return means
            size = _clustered_size(means, member, clusters.member[picked], scaled, deviation)
        return means._replace(size=size)


class Figures(TypedDict, total=False):
    """Of one group or class. A miss is a row that is accepted and wrong."""

    rows: int
    coverage: float
    coverage_interval: list[float] | None
    error: float | None
    error_interval: list[float] | None
    miss_rate: float
    miss_rate_interval: list[float] | None
    risk: float | None
    risk_interval: list[float] | None


class Means(NamedTuple):
    """For each group. `size` is the number of equally weighted rows that would tell as much."""

    mean: np.ndarray  # NaN without rows
    size: np.ndarray
    spread: np.ndarray
    binary: bool

    def listed(self) -> list[float | None]:
        return [None if math.isnan(x) else x for x in self.mean.tolist()]

    def intervals(self) -> list[list[float] | None]:
        """Of 95%: exact for values of 0 and 1, and otherwise normal."""
        if self.binary:
            known = self.size > 0
            ends = inference.binomial_interval(self.mean, self.size)
        else:
            known = self.size > 1  # one row shows no spread
            standard_error = self.spread / np.sqrt(np.maximum(self.size - 1, 1))
            ends = inference.normal_interval(self.mean, standard_error)
        intervals = np.transpose(ends).tolist()
        return [x if is_known else None for x, is_known in zip(intervals, known, strict=True)]


def _clustered_size(
    means: Means, group: np.ndarray, cluster: np.ndarray, weights: np.ndarray, deviation: np.ndarray
) -> np.ndarray:
    """Korn and Graubard's: as many independent rows as would give the clusters' standard error.

    The arrays have an entry for each row. `deviation` is its value less its group's mean.
    """
    groups = means.mean.size
    # A cell is the rows that one cluster has in one group.
    cells, cell = np.unique(cluster * groups + group, return_inverse=True)
    cell_mass = np.bincount(cell, weights)
    cell_deviation = np.bincount(cell, weights * deviation)

    def total(of_cells: np.ndarray) -> np.ndarray:
        return np.bincount(cells % groups, of_cells, groups)

    mass = total(cell_mass)
    draws = mass**2 / total(cell_mass**2)  # the effective number of clusters
    variance_of_mean = total(cell_deviation**2) / mass**2 / (1 - 1 / draws)

    # Equal values do not show how alike a cluster's rows are, so it counts as one row.
    values_vary = means.spread**2 > 1e-12 * means.mean**2
    size = np.where(values_vary, means.spread**2 / variance_of_mean, draws)
    size = np.fmin(size, means.size) / inference.widening(draws) ** 2
    is_one_cluster = ~(draws > 1 + 1e-9)
    return np.nan_to_num(np.where(is_one_cluster, np.minimum(means.size, 1), size))
