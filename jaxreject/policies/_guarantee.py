"""What a policy was fitted for, and what was certified, as a pytree of floats."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxreject._core import checks
from jaxreject._core.logs import Values
from jaxreject._core.outputs import JudgedBy
from jaxreject.policies._catalogue import Score
from jaxreject.policies._scoring import Loss, Parameters

_NUMBERS = ("coverage", "cost", "risk", "delta", "max_weight", "max_loss")
_STATIC = {"static": True}


class MissRate(NamedTuple):
    name: str
    number: int | None  # of the class; None for a log's answer, which is known by its name alone
    rate: float


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Target:
    """One of the first four, and the settings of its certificate.

    All else is NaN, and not None, so that the policies of different targets can be stacked.
    """

    coverage: ArrayLike
    cost: ArrayLike
    risk: ArrayLike
    miss_rates: Values
    miss_classes: Values  # the number of each one's class
    delta: ArrayLike
    max_weight: ArrayLike
    max_loss: ArrayLike
    miss_names: tuple[str, ...] = dataclasses.field(metadata=_STATIC)  # unless those are numbers

    @classmethod
    def of(cls, settings: Mapping[str, Any], classes: Mapping[str, int]) -> "Target":
        """From what `to_dict` gives, and the numbers of whichever miss rates' classes have one."""
        rates = settings.get("miss_rate") or {}
        are_named = any(str(classes.get(name)) != name for name in rates)
        numbers = {name: settings.get(name) for name in _NUMBERS}
        return cls(
            **{name: math.nan if value is None else value for name, value in numbers.items()},
            miss_rates=checks.namespace(*rates.values()).asarray([*rates.values()] or [math.nan]),
            miss_classes=np.array(
                [classes.get(name, math.nan) for name in rates] or [math.nan], float
            ),
            miss_names=tuple(rates) if are_named else (),
        )

    @property
    def by_class(self) -> list[MissRate]:
        rates = []
        for place, rate in enumerate(np.asarray(self.miss_rates)):
            if np.isnan(rate):
                continue
            number = float(self.miss_classes[place])
            whole = None if math.isnan(number) else int(number)
            name = self.miss_names[place] if self.miss_names else str(whole)
            rates.append(MissRate(name=name, number=whole, rate=as_written(rate)))
        return rates

    def to_dict(self) -> dict[str, Any]:
        """The settings that were given, by their keywords."""
        numbers = {name: as_written(getattr(self, name)) for name in _NUMBERS}
        settings: dict[str, Any] = {name: x for name, x in numbers.items() if not math.isnan(x)}
        if self.by_class:
            settings = {"miss_rate": {each.name: each.rate for each in self.by_class}, **settings}
        return settings


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Guarantee:
    """The `target` of a fit, and how its rows met it. Each array is shaped as the threshold is."""

    target: Target
    bound: Values  # on the risk or the miss rate; NaN if nothing was certified
    coverage: Values  # of the rows that set the threshold
    length: ArrayLike  # the most rows of a cluster that a certificate per row is for
    judged_by: JudgedBy | None = dataclasses.field(metadata=_STATIC)
    # What the policy was when it was fitted. One that differs from that has no certificate.
    threshold: ArrayLike | None = None
    parameters: Parameters | None = None
    score: Score | None = dataclasses.field(default=None, metadata=_STATIC)
    loss: Loss | None = dataclasses.field(default=None, metadata=_STATIC)


def as_written(number: ArrayLike) -> float:
    """By its shortest digits, so that 0.1 is still 0.1 after a pass through float32."""
    return float(str(np.asarray(number)[()]))
