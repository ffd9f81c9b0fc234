"""The few figures by which scores are compared, on the host."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxreject._core import inference
from jaxreject._core.ranking import Curve
from jaxreject.metrics import _resampling, _risks

COVERAGES = (0.5, 0.8, 0.9)
DEFERRED = (0.1, 0.3, 0.5)
_CURVE_POINTS = 500
_ALIKE_ROWS = 20_000
_ALIKE_RANKS = 0.995  # Spearman's correlation
_ALIKE_AREAS = 0.01  # relative


def areas_and_risks(score: Any, loss: Any, *, weights: Any = None) -> np.ndarray:
    """AURC, AUGRC and the selective risk at each of COVERAGES, as a metric for `bootstrap`."""
    return abstaining(score, loss, weights)[0]


def abstaining(score: Any, loss: Any, weights: Any) -> tuple[np.ndarray, np.ndarray]:
    """Those figures, and some points of the risk-coverage curve as [2, points]."""
    coverage, risk = map(np.asarray, _risks.risk_coverage(score, loss, weights=weights))
    if weights is None:
        at = [_resampling.accepted_rows(x, risk.size) - 1 for x in COVERAGES]
        augrc = ((coverage * risk).sum(dtype=np.float64) - float(risk[-1]) / 2) / risk.size
        figures = [risk.mean(dtype=np.float64), augrc, *risk[at]]
    else:
        mass = coverage.astype(np.float64)
        shares = _resampling.accepted_mass(COVERAGES, risk.size, np.asarray(weights))
        figures = _resampling.of_curve(Curve(np.diff(mass, prepend=0), mass, mass * risk), shares)
    return np.array(figures), _thinned(coverage, risk)


def deferring(
    score: np.ndarray, loss: np.ndarray, reference_loss: np.ndarray, weights: np.ndarray | None
) -> tuple[dict[str, float], np.ndarray]:
    """A cascade's mean loss at each share of DEFERRED, and some points of its curve."""
    curve = _risks.deferral_curve(score, loss, reference_loss, weights=weights)
    deferred, risk = map(np.asarray, curve)
    if weights is None:
        at = {str(share): float(risk[round(share * loss.size)]) for share in DEFERRED}
    else:
        at = {str(share): float(np.interp(share, deferred, risk)) for share in DEFERRED}
    return at, _thinned(deferred, risk)


def alike(scores: Mapping[str, np.ndarray], aurc: Mapping[str, float]) -> dict[str, str]:
    """For each score that ranks the rows much as an earlier one does, that one's name."""
    ranks = {
        name: inference.centred_ranks(x[:: max(1, x.size // _ALIKE_ROWS)])
        for name, x in scores.items()
    }

    def are_alike(one: str, other: str) -> bool:
        spread = np.linalg.norm(ranks[one]) * np.linalg.norm(ranks[other])
        together = ranks[one] @ ranks[other] > _ALIKE_RANKS * spread
        equal = np.array_equal(ranks[one], ranks[other])
        close = abs(aurc[one] - aurc[other]) <= _ALIKE_AREAS * abs(aurc[other])
        return bool((together or equal) and close)

    twins: dict[str, str] = {}
    distinct: list[str] = []
    for name in ranks:
        twin = next((x for x in distinct if are_alike(name, x)), None)
        if twin is None:
            distinct.append(name)
        else:
            twins[name] = twin
    return twins


def _thinned(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    points = np.unique(np.linspace(0, x.size - 1, _CURVE_POINTS).astype(int))
    return np.stack([x[points], y[points]])
