"""What a threshold is chosen for, and where that puts it."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreject import thresholds
from jaxreject.workflow._judging import gaps


class UnreachableTarget(Exception):
    """No threshold meets the target on these rows. `figures` says what could be reached."""

    def __init__(self, message: str, **figures: Any) -> None:
        super().__init__(message)
        self.figures = figures


class Target(NamedTuple):
    name: str
    value: float
    delta: float

    def record(self) -> dict[str, float]:
        return {self.name: self.value} | ({"delta": self.delta} if self.name == "risk" else {})


def one_of(
    coverage: float | None, cost: float | None, risk: float | None, delta: float | None
) -> Target:
    named = {"coverage": coverage, "cost": cost, "risk": risk}
    given = [(name, float(x)) for name, x in named.items() if x is not None]
    if len(given) != 1:
        raise ValueError("give exactly one of coverage, cost and risk")
    if delta is not None and risk is None:
        raise ValueError("delta goes with risk only")
    target = Target(*given[0], 0.05 if delta is None else float(delta))
    if target.name == "risk":
        thresholds.rows_needed(target.value, target.delta)  # checks both before any file is read
    elif not 0 <= target.value <= (1 if target.name == "coverage" else np.finfo(np.float32).max):
        wanted = "between 0 and 1" if target.name == "coverage" else "finite and at least 0"
        raise ValueError(f"{target.name} must be {wanted}, not {target.value:g}")
    return target


def threshold(
    target: Target,
    score: np.ndarray,
    loss: np.ndarray | None,
    worst: float,
    computed: bool,
    seed: int,
) -> float:
    """A threshold inside a gap between scores. No loss is above `worst`.

    Scores that were `computed`, and not logged, carry rounding errors that must not split a tie.
    """
    even = gaps.without_rounding(score) if computed else score
    if target.name == "coverage":
        edge = _for_coverage(target, even)
    else:
        assert loss is not None
        if target.name == "cost":
            edge = float(thresholds.for_cost(even, loss, target.value))
        else:
            edge = _certified(target, even, loss, worst, seed)
    return edge if math.isinf(edge) else gaps.between(score, even < np.float32(edge))


def _for_coverage(target: Target, score: np.ndarray) -> float:
    most = float((score < np.inf).mean())
    if most < target.value - 1e-12:
        raise UnreachableTarget(
            f"coverage {target.value:g} cannot be reached: only {most:.2%} of the scores are "
            "finite, and the others are always rejected",
            most_coverage=most,
        )
    return float(thresholds.for_coverage(score, target.value))


def _certified(
    target: Target, score: np.ndarray, loss: np.ndarray, worst: float, seed: int
) -> float:
    if math.isinf(worst) or loss.min() < 0 or loss.max() > worst:
        raise ValueError(
            "a risk can be certified only for a bounded loss: zero_one, brier, or a log's loss "
            "from 0 to 1; choose one of those, or give --coverage or --cost"
        )
    risk = target.value / worst
    found = thresholds.certify(score, loss / worst, risk, target.delta, key=jax.random.key(seed))
    if found.feasible:
        return found.threshold
    needed = thresholds.rows_needed(risk, target.delta)
    few = f", and even with no errors {needed} rows are needed" if needed > score.size else ""
    least = math.ceil(found.bound * worst * 1e5) / 1e5
    raise UnreachableTarget(
        f"risk {target.value:g} cannot be certified at delta {target.delta:g}: the least risk "
        f"that these {score.size} rows can certify is {least:g}{few}",
        least_risk=found.bound * worst,
        rows_needed=needed,
    )
