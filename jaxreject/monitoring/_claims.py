"""Whether new rows contradict a certificate."""

from typing import Any, NamedTuple

import numpy as np

from jaxreject._core import inference
from jaxreject._core.groups import Groups
from jaxreject._core.text import shortened

_LEVEL = 0.01  # the chance that any true claim is contradicted


class Claim(NamedTuple):
    """That the mean of `values` over some `rows` is at most `bound`, in all and in each group."""

    what: str
    values: np.ndarray
    rows: Any  # a mask, or True
    bound: float
    worst: float = 1
    paired: bool = False  # whether the values are differences, from -1 to 1


def contradictions(
    claims: list[Claim], weights: np.ndarray | None, groups: Groups | None
) -> list[str]:
    """A sentence for each claim that a one-sided test refutes."""
    refuted = []
    for claim in claims:
        splits = [Groups.one(claim.values.size), *([groups] if groups else [])]
        tail = _LEVEL / len(claims) / sum(len(x.names) for x in splits)
        for split in splits:
            mean, size, spread, _ = split.means(claim.values, claim.rows, weights)
            if claim.paired:
                size = np.maximum(size, 1)
                error = np.sqrt((spread**2 + 1 / size) / size)
                least = inference.normal_interval(mean, error, tail)[0]
            else:
                least = claim.worst * inference.binomial_interval(mean / claim.worst, size, tail)[0]
            names = shortened(split.names, 60)
            for i in np.flatnonzero(least > claim.bound):
                where = f" in group {names[split.names[i]]}" if split is groups else ""
                refuted.append(
                    f"{claim.what}{where} is {mean[i]:.4g}, but was certified to be at most "
                    f"{claim.bound:g}"
                )
    return refuted
