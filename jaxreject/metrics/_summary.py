"""The few figures by which scores are compared, on the host.

The public metrics give the same areas and curves, but compile for each new number of rows, which
takes over 300 times as long as all of this does on 10,000 rows.
"""

from collections.abc import Iterator

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxreject._core import padding, ranking
from jaxreject._core.areas import Curve
from jaxreject._core.numerics import as_compared, working_dtype
from jaxreject.metrics import _worths

COVERAGES = (0.5, 0.8, 0.9)
DEFERRED = (0.1, 0.3, 0.5)
_CURVE_POINTS = 500
_STRETCH = 2**16  # rows
_MANY_ROWS = 2**20


def areas_and_risks(
    score: ArrayLike, loss: ArrayLike, *, weights: ArrayLike | None = None
) -> np.ndarray:
    """AURC, AUGRC and the selective risk at each of COVERAGES, as a metric for `bootstrap`."""
    figures, _ = abstaining(score, loss, weights)
    return figures


def abstaining(
    score: ArrayLike, loss: ArrayLike, weights: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray]:
    """Those figures, and some points of the risk-coverage curve as [2, points]."""
    weights = None if weights is None else np.asarray(weights)
    ranked = _Ranking(score, weights)
    total = _worths.running_total(ranked.losses(loss))
    mass = _worths.running_total(ranked.steps())
    rows = mass.size - 1

    aurc, augrc = np.sum([(x.aurc(), x.augrc()) for x in _stretches(mass, total)], 0)
    shares = _worths.accepted_shares(COVERAGES, rows, weights)
    figures = np.r_[aurc, augrc, _worths.risks_at(shares, mass, total)]

    shown = 1 + _thinned(rows)
    coverage, risk = mass[shown] / mass[-1], total[shown] / mass[shown]
    return figures, np.stack([coverage, risk])


def deferring(
    score: np.ndarray, loss: np.ndarray, reference_loss: np.ndarray, weights: np.ndarray | None
) -> tuple[dict[str, float], np.ndarray]:
    """A cascade's mean loss at each share of DEFERRED, and some points of its curve."""
    ranked = _Ranking(score, weights)
    # The highest scores are deferred first, and the model keeps the rest. In place, for memory.
    risk = _worths.running_total(ranked.losses(reference_loss)[::-1])
    risk += _worths.running_total(ranked.losses(loss))[::-1]
    deferred = _worths.running_total(ranked.steps()[::-1])
    risk /= deferred[-1]
    deferred /= deferred[-1]

    if weights is None:
        at = {str(share): float(risk[round(share * loss.size)]) for share in DEFERRED}
    else:
        at = {str(share): float(np.interp(share, deferred, risk)) for share in DEFERRED}
    shown = _thinned(risk.size)
    return at, np.stack([deferred[shown], risk[shown]])


@jax.jit
def _compiled_order(score: jax.Array) -> jax.Array:
    return ranking.rank(score).order


class _Ranking:
    """The rows that are present, by rising score. Ties share evenly, as in `risk_coverage`."""

    def __init__(self, score: ArrayLike, weights: np.ndarray | None) -> None:
        score = as_compared(score, working_dtype(score))
        if score.size < _MANY_ROWS:
            order = np.argsort(score)
        else:  # the compiled sort is several times as fast, and it is stable, so padding comes last
            order = np.asarray(_compiled_order(*padding.padded((score, np.nan))))[: score.size]
        if weights is not None:
            order = order[weights[order] > 0]
        self._order, self._weights = order, weights
        self._ties = _worths.Ties.of(score[order])

    def steps(self) -> np.ndarray:
        """Each rank's weight, in float64."""
        if self._weights is None:
            return np.broadcast_to(1.0, self._order.size)
        return self._ties.averaged(self._weights[self._order], np.float64)

    def losses(self, loss: ArrayLike) -> np.ndarray:
        """Each rank's weighted loss, in float64."""
        ranked = np.asarray(loss)[self._order]
        if self._weights is not None:
            ranked = np.multiply(ranked, self._weights[self._order], dtype=np.float64)
        return self._ties.averaged(ranked, np.float64)


def _stretches(mass: np.ndarray, total: np.ndarray) -> Iterator[Curve[np.ndarray]]:
    """The curve a stretch at a time, so that its areas need little more memory."""
    for start in range(0, mass.size - 1, _STRETCH):
        rows = slice(start, start + _STRETCH + 1)
        yield Curve(step=np.diff(mass[rows]), mass=mass[rows], total=total[rows], whole=mass[-1])


def _thinned(size: int) -> np.ndarray:
    return np.unique(np.linspace(0, size - 1, _CURVE_POINTS).astype(int))
