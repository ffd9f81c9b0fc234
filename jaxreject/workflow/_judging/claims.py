"""Whether rows contradict a certificate."""

import statistics
from typing import NamedTuple

import numpy as np

from jaxreject._core.text import shortened
from jaxreject.workflow._inputs.grouping import Groups
from jaxreject.workflow._judging import tallies

_LEVEL = 0.01  # the chance that any true claim is contradicted


class Claim(NamedTuple):
    """That the mean of `values` over some `rows` is at most `bound`, in all and in each group."""

    what: str
    values: np.ndarray
    rows: np.ndarray | bool
    bound: float
    worst: float = 1
    paired: bool = False  # whether the values are differences, from -1 to 1


def contradictions(
    claims: list[Claim], weights: np.ndarray | None, groups: Groups | None
) -> list[str]:
    found = []
    for claim in claims:
        splits = [tallies.everyone(claim.values.size), *([groups] if groups else [])]
        tail = _LEVEL / len(claims) / sum(len(x.names) for x in splits)
        for split in splits:
            own = tallies.means(claim.values, claim.rows, weights, split)
            names = shortened(split.names, 60)
            for i in np.flatnonzero(_least(own, claim, tail) > claim.bound):
                where = f" in group {names[split.names[i]]}" if split is groups else ""
                found.append(
                    f"{claim.what}{where} is {own.mean[i]:.4g}, but was certified to be at most "
                    f"{claim.bound:g}"
                )
    return found


def _least(own: tallies.Means, claim: Claim, tail: float) -> np.ndarray:
    if not claim.paired:
        return own.bounds(tail, claim.worst)[0]
    size = np.maximum(own.size, 1)
    error = np.sqrt((own.spread**2 + 1 / size) / size)
    return np.asarray(own.mean - statistics.NormalDist().inv_cdf(1 - tail) * error)
