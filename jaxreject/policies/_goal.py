"""What a threshold is chosen for, the rows that it is chosen on, and the result."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreject._core import checks, weighting
from jaxreject._core.choices import DELTA
from jaxreject._core.clusters import Clusters
from jaxreject._core.labelling import Labelling
from jaxreject._core.logs import Values
from jaxreject._core.outputs import Frontend


class Goal(NamedTuple):
    """The target that was asked for. A miss rate's `value` has a rate for each class's name."""

    name: str
    value: Any
    delta: Any  # each setting is a float, unless it is traced
    max_weight: Any = None
    max_loss: Any = None
    classes: Mapping[str, int] = {}  # the number of each of those

    @property
    def is_certified(self) -> bool:
        return _KINDS[self.name].certified

    @property
    def words(self) -> str:
        return self.name.replace("_", " ")

    @property
    def settings(self) -> dict[str, Any]:
        """By their keywords."""
        settings = {self.name: self.value}
        if self.is_certified:
            settings.update(delta=self.delta, max_weight=self.max_weight, max_loss=self.max_loss)
        return settings


class Sample(NamedTuple):
    """The rows that set a threshold."""

    score: Values
    loss: Any
    error: Any
    truth: Any
    weights: Values | None
    clusters: Clusters | None
    labelling: Labelling | None = None

    @property
    def mass(self) -> Values:
        return np.ones(self.score.size) if self.weights is None else self.weights

    @property
    def graded_mass(self) -> Values:
        """The same for a mean of the losses, which only the labelled rows have."""
        return self.mass if self.labelling is None else self.labelling.weighing(self.weights)

    def at(self, rows: np.ndarray) -> "Sample":
        part = jax.tree.map(lambda values: values[rows], self._replace(clusters=None))
        return part._replace(clusters=None if self.clusters is None else self.clusters.at(rows))

    def where(self, is_kept: Values) -> "Sample":
        """Traced rows cannot be picked out, so the others are then given a weight of 0."""
        if checks.is_readable(is_kept):
            return self.at(np.flatnonzero(is_kept))
        return self._replace(
            weights=weighting.masked(self.weights, is_kept),
            clusters=None if self.clusters is None else self.clusters.at(is_kept),
        )


class Context(NamedTuple):
    worst: Any  # the most that a loss can be
    computed: bool  # whether the scores carry rounding errors, which must not split a tie
    key: Array
    frontend: Frontend


class Cut(NamedTuple):
    """A threshold, or one for each group; and what it is certified to bound, or NaN."""

    threshold: Any
    bound: Any = math.nan


SHUT = Cut(threshold=-math.inf)  # which rejects every row


def goal(
    targets: Mapping[str, Any],
    delta: ArrayLike | None,
    max_weight: ArrayLike | None,
    max_loss: ArrayLike | None,
) -> Goal:
    """`targets` has a value for just one of them, and None for the others."""
    given = [name for name, value in targets.items() if value is not None]
    if len(given) != 1:
        raise ValueError("give exactly one of coverage, cost, risk and miss_rate")
    (name,) = given
    if not _KINDS[name].certified:
        if delta is not None and not (checks.is_readable(delta) and delta == DELTA):
            raise ValueError("delta goes with risk or miss_rate only")
        if max_weight is not None:
            raise ValueError("max_weight goes with risk or miss_rate only")
    if max_loss is not None and name != "risk":
        raise ValueError("max_loss goes with risk only")
    return Goal(
        name=name,
        value=_checked_value(name, targets[name]),
        delta=checks.setting("delta", DELTA if delta is None else delta, _is_inside, _INSIDE),
        max_weight=max_weight,
        max_loss=None if max_loss is None else checks.max_loss(max_loss),
    )


def _checked_value(name: str, value: ArrayLike | Mapping[object, ArrayLike]) -> Any:
    kind = _KINDS[name]
    if name != "miss_rate":
        return checks.setting(name, value, kind.holds, kind.wanted)
    if not isinstance(value, Mapping) or not value:
        raise ValueError("miss_rate must be a dict, as {class: rate}")
    return {
        str(label): checks.setting(name, rate, kind.holds, kind.wanted)
        for label, rate in value.items()
    }


def is_concrete(goal: Goal, sample: Sample, context: Context) -> bool:
    """Whether a target that cannot be met can be raised."""
    held = goal, sample, context.worst, jax.random.key_data(context.key)
    return checks.is_readable(jax.tree.leaves(held))


class _Kind(NamedTuple):
    certified: bool  # whether it gives a guarantee
    holds: Callable[[Any], Any]  # of its value
    wanted: str  # that, in words


def _is_inside(value: Values) -> Values:
    return (value > 0) & (value < 1)


_INSIDE = "above 0 and below 1"
_KINDS = {
    "coverage": _Kind(False, lambda v: (v >= 0) & (v <= 1), "between 0 and 1"),
    "cost": _Kind(False, lambda v: (v >= 0) & (v < 3.4e38), "finite and at least 0"),
    "risk": _Kind(True, lambda v: v > 0, "above 0"),
    "miss_rate": _Kind(True, _is_inside, _INSIDE),
}
