"""Each score's figures against the baseline, which is the first of the scored rows' scores."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np

from jaxreject import metrics
from jaxreject._core.ranking import Curve
from jaxreject.metrics._bootstrap import Spread
from jaxreject.workflow._judging import resampling

COVERAGES = (0.5, 0.8, 0.9)
DEFERRED = (0.1, 0.3, 0.5)
_KEYS = ("aurc", "augrc", *(f"risk@{coverage}" for coverage in COVERAGES))
_CURVE_POINTS = 500
_ALIKE_ROWS = 20_000
_ALIKE_RANKS = 0.995  # Spearman's correlation
_ALIKE_AREAS = 0.01  # relative


class Abstaining(NamedTuple):
    aurc: float
    augrc: float
    risk: dict[str, float]
    versus_baseline: dict[str, dict[str, float]]
    curve: np.ndarray


class _Figures(NamedTuple):
    """The metric that `metrics.bootstrap` is given: each score's figures, in the order of _KEYS."""

    values: dict[str, np.ndarray]

    def spreads(
        self,
        scores: Mapping[str, np.ndarray],
        loss: np.ndarray,
        weights: np.ndarray | None,
        baseline: str | None,
        resamples: int,
        key: jax.Array,
    ) -> dict[str, Spread]:
        assert baseline is not None
        rng = np.random.default_rng(np.asarray(jax.random.key_data(key))[::-1])
        moved = resampling.deviations(scores, loss, baseline, COVERAGES, resamples, rng, weights)
        return {x: Spread(self.values[x] - self.values[baseline], moved[x]) for x in scores}


def verdict(interval: dict[str, float]) -> str:
    return "better" if interval["high"] < 0 else "worse" if interval["low"] > 0 else "unclear"


def abstaining(
    scores: Mapping[str, np.ndarray],
    loss: np.ndarray,
    resamples: int,
    seed: int,
    weights: np.ndarray | None,
) -> dict[str, Abstaining]:
    values, curves, loss = {}, {}, loss.astype(np.float32, copy=False)
    for name, score in scores.items():
        values[name], curves[name] = areas_and_risks(score, loss, weights)
    metric, baseline, figures = _Figures(values), next(iter(scores)), {}
    intervals = metrics.bootstrap(
        metric,
        scores,
        loss,
        key=jax.random.key(seed),
        baseline=baseline,
        resamples=resamples,
        weights=weights,
    )
    for name, (aurc, augrc, *risks) in values.items():
        versus = {
            key: {"difference": float(d), "low": float(low), "high": float(high)}
            for key, d, low, high in zip(_KEYS, *intervals[name], strict=True)
        }
        risk_at = {str(c): float(r) for c, r in zip(COVERAGES, risks, strict=True)}
        figures[name] = Abstaining(float(aurc), float(augrc), risk_at, versus, curves[name])
    return figures


def deferring(
    score: np.ndarray, loss: np.ndarray, reference_loss: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, dict[str, float]]:
    """The cascade's mean loss: as a curve over the share deferred, and at each of DEFERRED."""
    deferred, risk = map(
        np.asarray, metrics.deferral_curve(score, loss, reference_loss, weights=weights)
    )
    if weights is None:
        at = {str(share): float(risk[round(share * loss.size)]) for share in DEFERRED}
    else:
        at = {str(share): float(np.interp(share, deferred, risk)) for share in DEFERRED}
    return _thinned(deferred, risk), at


def alike(scores: Mapping[str, np.ndarray], aurc: dict[str, float]) -> dict[str, str]:
    """For each score that ranks the rows much as an earlier one does, that one's name."""
    step = max(1, next(iter(scores.values())).size // _ALIKE_ROWS)
    ranks = {name: _centred_ranks(x[::step]) for name, x in scores.items()}

    def is_alike(one: str, other: str) -> bool:
        spread = np.linalg.norm(ranks[one]) * np.linalg.norm(ranks[other])
        together = ranks[one] @ ranks[other] > _ALIKE_RANKS * spread
        equal = np.array_equal(ranks[one], ranks[other])
        close = abs(aurc[one] - aurc[other]) <= _ALIKE_AREAS * abs(aurc[other])
        return bool((together or equal) and close)

    found: dict[str, str] = {}
    shown: list[str] = []
    for name in scores:
        twin = next((x for x in shown if is_alike(name, x)), None)
        if twin is None:
            shown.append(name)
        else:
            found[name] = twin
    return found


def _centred_ranks(score: np.ndarray) -> np.ndarray:
    _, tie, counts = np.unique(score, return_inverse=True, return_counts=True)
    return np.asarray(counts.cumsum() - counts / 2 - score.size / 2)[tie]


def areas_and_risks(
    score: np.ndarray, loss: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    coverage, risk = map(np.asarray, metrics.risk_coverage(score, loss, weights=weights))
    if weights is None:
        at = [resampling.accepted_rows(x, loss.size) - 1 for x in COVERAGES]
        augrc = ((coverage * risk).sum(dtype=np.float64) - float(risk[-1]) / 2) / loss.size
        found = [risk.mean(dtype=np.float64), augrc, *risk[at]]
    else:
        mass = coverage.astype(np.float64)
        curve = Curve(np.diff(mass, prepend=0), mass, mass * risk)
        found = resampling.of_curve(curve, resampling.accepted_mass(COVERAGES, loss.size, weights))
    return np.array(found), _thinned(coverage, risk)


def _thinned(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    points = np.unique(np.linspace(0, x.size - 1, _CURVE_POINTS).astype(int))
    return np.stack([x[points], y[points]])
