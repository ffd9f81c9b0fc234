"""From how far resamples move some figures, to an interval about each."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxreject._core import checks, inference

_Figures = np.ndarray | Array  # on the host where the resamples were


class Interval(NamedTuple):
    """A figure on the rows as they are, and the ends of its interval."""

    value: Array
    low: Array
    high: Array


class _Spread(NamedTuple):
    """Three quantiles of a figure's deviations."""

    low: _Figures
    median: _Figures
    high: _Figures

    def stretched(self, factor: _Figures) -> "_Spread":
        low = self.median + factor * (self.low - self.median)
        high = self.median + factor * (self.high - self.median)
        return _Spread(low=low, median=self.median, high=high)


def intervals(
    values: Mapping[str, Array],
    deviations: Mapping[str, _Figures],
    level: float,
    simultaneous: bool,
    clusters: int | None,
) -> dict[str, Interval]:
    """The `deviations` have the resamples on their first axis, in the same order for every name."""
    spreads = {name: _spread(x, level) for name, x in deviations.items()}
    figures = 1
    if simultaneous:
        factor = _common_factor(deviations, spreads, level)
        spreads = {name: x.stretched(factor) for name, x in spreads.items()}
        figures = sum(math.prod(x.shape[1:]) for x in deviations.values())

    found = {}
    for name, spread in spreads.items():
        if clusters is not None:
            spread = _widened(spread, clusters, tail=(1 - level) / 2 / figures)
        value = values[name]
        found[name] = Interval(value=value, low=value + spread.low, high=value + spread.high)
    return found


def _spread(deviations: _Figures, level: float) -> _Spread:
    xp = deviations.__array_namespace__()
    shares = xp.asarray([(1 - level) / 2, 0.5, (1 + level) / 2], deviations.dtype)
    return _Spread(*xp.nanquantile(deviations, shares, axis=0))


def _common_factor(
    deviations: Mapping[str, _Figures], spreads: Mapping[str, _Spread], level: float
) -> _Figures:
    """The stretch at which a share `level` of the resamples lie inside every interval at once."""
    xp = checks.namespace(list(deviations.values()))
    needed = []
    for name, spread in spreads.items():
        from_median = deviations[name] - spread.median
        arm = xp.where(from_median > 0, spread.high, spread.low) - spread.median
        # An arm of length 0 cannot be stretched, and a NaN was left out of its interval.
        is_usable = (abs(arm) > 0) & xp.isfinite(from_median)
        in_arms = xp.where(is_usable, from_median, 0) / xp.where(is_usable, arm, 1)
        needed.append(in_arms.reshape(len(in_arms), -1).max(-1))
    by_resample = xp.stack(needed).max(0)
    factor: _Figures = xp.maximum(xp.quantile(by_resample, level), 1).astype(by_resample.dtype)
    return factor


def _widened(spread: _Spread, clusters: int, tail: float) -> _Spread:
    """Resamples of few clusters vary too little, and their spread is itself unsure."""
    if clusters == 1:
        endless = spread.high.__array_namespace__().full_like(spread.high, np.inf)
        return spread._replace(low=-endless, high=endless)
    student = float(inference.widening(clusters, tail))
    factor = student * (clusters / (clusters - 1)) ** 0.5
    return spread._replace(low=factor * spread.low, high=factor * spread.high)
