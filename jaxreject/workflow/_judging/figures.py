"""Each score's figures against the baseline, which is the first of the scored rows' scores."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np

from jaxreject import metrics
from jaxreject.metrics import _summary
from jaxreject.metrics._summary import COVERAGES

_KEYS = ("aurc", "augrc", *(f"risk@{coverage}" for coverage in COVERAGES))


class Abstaining(NamedTuple):
    aurc: float
    augrc: float
    risk: dict[str, float]
    versus_baseline: dict[str, dict[str, float]]
    curve: np.ndarray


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
    metric, baseline, figures = _summary.areas_and_risks, next(iter(scores)), {}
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
    at, curve = _summary.deferring(score, loss, reference_loss, weights)
    return curve, at


alike, areas_and_risks = _summary.alike, _summary.abstaining
