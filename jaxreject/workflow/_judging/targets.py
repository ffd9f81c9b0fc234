"""What a threshold is chosen for."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxreject import thresholds


class UnreachableTarget(Exception):
    """No threshold meets the target on these rows. `figures` says what could be reached."""

    def __init__(self, message: str, **figures: Any) -> None:
        super().__init__(message)
        self.figures = figures


class Target(NamedTuple):
    """`value` is a number, or for a miss rate one for each of some classes, by name."""

    name: str
    value: Any
    delta: float
    max_weight: float | None = None

    @property
    def is_certified(self) -> bool:
        return self.name in ("risk", "miss_rate")

    def record(self) -> dict[str, Any]:
        found = {self.name: self.value} | ({"delta": self.delta} if self.is_certified else {})
        return found | ({} if self.max_weight is None else {"max_weight": self.max_weight})


def one_of(named: dict[str, Any], delta: float | None, max_weight: float | None) -> Target:
    """`named` holds the coverage, cost, risk and miss_rate, of which just one is given."""
    given = [(name, x) for name, x in named.items() if x is not None]
    if len(given) != 1:
        raise ValueError("give exactly one of coverage, cost, risk and miss_rate")
    name = given[0][0]
    value: Any = _rates(given[0][1]) if name == "miss_rate" else float(given[0][1])
    target = Target(name, value, 0.05 if delta is None else float(delta), max_weight)
    for option, setting in (("delta", delta), ("max_weight", max_weight)):
        if setting is not None and not target.is_certified:
            raise ValueError(f"{option} goes with risk or miss_rate only")
    if target.is_certified:
        thresholds.rows_needed(0.5, target.delta)  # checks it before any file is read
    elif not 0 <= value <= (1 if name == "coverage" else np.finfo(np.float32).max):
        wanted = "between 0 and 1" if name == "coverage" else "finite and at least 0"
        raise ValueError(f"{name} must be {wanted}, not {value:g}")
    return target


def _rates(given: Any) -> dict[str, float]:
    if isinstance(given, Mapping):
        pairs = [(str(name), x) for name, x in given.items()]
    else:
        flags = given if isinstance(given, list | tuple) else [given]
        pairs = [str(x).rpartition("=")[::2] for x in flags]
    try:
        rates = {name.strip(): float(x) for name, x in pairs}
    except (TypeError, ValueError):
        rates = {}
    if not rates or len(rates) < len(pairs) or not all(x and 0 < rates[x] < 1 for x in rates):
        raise ValueError("give a miss rate once for a class, as CLASS=R with R above 0 and below 1")
    return rates
