"""Coverage and risk with their intervals: over all rows, by true class and by group."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxreject._core.text import shortened
from jaxreject.workflow._inputs.grouping import Groups

_TAIL = 0.025
_MOST_CLASSES = 100
_LEAST_CLASS_ROWS = 10  # where there are more classes than that
_FAR = 2  # times the overall error
_MOST_NAMED = 6

Figures = dict[str, Any]


class Decided(NamedTuple):
    """`counted` marks the rows whose mean loss is the risk; for a rejector, the accepted ones."""

    accepted: np.ndarray
    counted: np.ndarray
    loss: np.ndarray | None
    error: np.ndarray | None
    weights: np.ndarray | None


class Means(NamedTuple):
    """For each group. `size` is the number of equally weighted rows that would tell as much."""

    mean: np.ndarray  # NaN without rows
    size: np.ndarray
    spread: np.ndarray
    binary: bool

    def bounds(self, tail: float, worst: float = 1) -> tuple[np.ndarray, np.ndarray]:
        """Clopper and Pearson's, which are cautious for other values from 0 to `worst`."""
        from scipy import special

        total = np.clip(self.mean / worst, 0, 1) * self.size
        low = special.betaincinv(total, self.size - total + 1, tail)
        high = special.betaincinv(total + 1, self.size - total, 1 - tail)
        return worst * np.where(total > 0, low, 0), worst * np.where(total < self.size, high, 1)

    def intervals(self) -> list[list[float] | None]:
        """Of 95%: exact for 0 and 1, and otherwise normal."""
        reach = 1.96 * self.spread / np.sqrt(np.maximum(self.size - 1, 1))
        ends = self.bounds(_TAIL) if self.binary else (self.mean - reach, self.mean + reach)
        known = self.size > (0 if self.binary else 1)
        return [x if y else None for x, y in zip(np.transpose(ends).tolist(), known, strict=True)]

    def listed(self) -> list[float | None]:
        return [x if x == x else None for x in self.mean.tolist()]


def everyone(rows: int) -> Groups:
    return Groups(("all",), np.zeros(rows, np.int8))


def means(values: np.ndarray, rows: Any, weights: np.ndarray | None, groups: Groups) -> Means:
    """Over the `rows` that a mask picks, or all of them if it is True."""
    picked = (groups.member >= 0) & rows
    member, values = groups.member[picked], values[picked].astype(np.float64)
    own = np.ones(member.size) if weights is None else weights[picked] / weights.max()

    def total(x: np.ndarray) -> np.ndarray:
        return np.bincount(member, own * x, len(groups.names))

    with np.errstate(invalid="ignore", divide="ignore"):
        mass = total(np.ones(1))
        mean, size = total(values) / mass, np.nan_to_num(mass**2 / total(own))
        spread = np.sqrt(total((values - mean[member]) ** 2) / mass)
    return Means(mean, size, spread, bool(((values == 0) | (values == 1)).all()))


def by_group(rows: Decided, groups: Groups) -> dict[str, Figures]:
    """Groups without rows are left out."""
    parts = {"coverage": means(rows.accepted, True, rows.weights, groups)}
    if rows.loss is not None:
        parts["risk"] = means(rows.loss, rows.counted, rows.weights, groups)
    return _figures(parts, groups)


def overall(rows: Decided) -> Figures:
    found = by_group(rows, everyone(rows.accepted.size))["all"]
    return found | {key: found.get(key) for key in ("risk", "risk_interval")}


def by_class(rows: Decided, classes: Groups | None) -> dict[str, Figures] | None:
    """For the commonest classes. A miss is a row that is accepted and wrong."""
    if classes is None or rows.error is None:
        return None
    parts = {
        "coverage": means(rows.accepted, True, rows.weights, classes),
        "error": means(rows.error, rows.accepted, rows.weights, classes),
        "miss_rate": means(rows.error * rows.accepted, True, rows.weights, classes),
    }
    if rows.loss is not None:
        parts["risk"] = means(rows.loss, rows.counted, rows.weights, classes)
    found = _figures(parts, classes)
    if len(found) <= _MOST_CLASSES:
        return found
    common = sorted(found, key=lambda x: -found[x]["rows"])[:_MOST_CLASSES]
    return {x: found[x] for x in common if found[x]["rows"] >= _LEAST_CLASS_ROWS}


def about_unequal(rows: Decided, groups: Groups | None, kind: str) -> list[str]:
    """A warning for each class or group whose error is surely above the overall one, and far."""
    if groups is None or rows.error is None or not rows.accepted.any() or not groups.names:
        return []
    whole = means(rows.error, rows.accepted, rows.weights, everyone(rows.error.size)).mean[0]
    own = means(rows.error, rows.accepted, rows.weights, groups)
    sure = own.bounds(0.05 / len(groups.names))[0] > whole
    far = np.flatnonzero(sure & (own.mean > _FAR * whole))
    if not far.size:
        return []
    named = [f"{groups.names[i]} ({own.mean[i]:.1%})" for i in far[np.argsort(-own.mean[far])]]
    return [
        f"the error among accepted rows is {whole:.1%} overall, but far higher for {kind} "
        f"{listed(named)}"
    ]


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(shortened(names[:_MOST_NAMED], 60).values()) + more


def _figures(parts: dict[str, Means], groups: Groups) -> dict[str, Figures]:
    columns: dict[str, Any] = {
        "rows": np.bincount(groups.member[groups.member >= 0], minlength=len(groups.names)).tolist()
    }
    for key, part in parts.items():
        columns |= {key: part.listed(), f"{key}_interval": part.intervals()}
    return {
        name: {key: x[i] for key, x in columns.items()}
        for i, name in enumerate(groups.names)
        if columns["rows"][i]
    }
