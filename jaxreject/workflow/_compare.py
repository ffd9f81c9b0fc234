"""Which score ranks a model's errors best."""

import json
import os
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from jaxreject import metrics
from jaxreject._core import checks
from jaxreject.workflow import _bootstrap, _diagnostics, _learned, _scoring
from jaxreject.workflow._inputs import dataset
from jaxreject.workflow._inputs.options import ReadOptions
from jaxreject.workflow._results import Comparison, ScoreFigures
from jaxreject.workflow._scoring import BASELINE, REFERENCE_SCORES
from jaxreject.workflow._write import atomic

COVERAGES = (0.5, 0.8, 0.9)
DEFERRED = (0.1, 0.3, 0.5)
_CURVE_POINTS = 500


def compare(
    model: Any,
    labels: Any,
    reference: Any = None,
    *,
    lam: float = 2.0,
    out: str | os.PathLike[str] | None = None,
    learn: bool = True,
    resamples: int = 1000,
    seed: int = 0,
    **options: Unpack[ReadOptions],
) -> Comparison:
    """Rank the model's errors by every score that applies, against least_confidence.

    Each input is a path or an array. `lam` sets the Bhattacharyya skew, and must be above 1.
    With a reference and `learn`, two learned scores join in, cross-fitted over five folds.
    `out` is a folder for comparison.json and risk_coverage.png. Bad input raises ValueError.

    >>> found = compare([[3.0, -1.0], [0.2, -0.1], [-2.0, 2.5]], [0, 1, 1])
    >>> print(f"{found.scores['least_confidence'].aurc:.4f}")
    0.1111
    """
    _scoring.check_lam(lam)
    checks.count("resamples", resamples)
    data = dataset.load(model, labels, reference, options, dataset.Expected())
    truth, names = data.true_labels(), _scoring.available(data)
    learn = learn and data.reference is not None
    rows = _scoring.score_rows(data, (*names, "features") if learn else names, lam)
    scores = {name: rows[name] for name in names}
    error = rows["prediction"] != truth
    second = rows.get("reference_prediction")
    warnings = data.warnings + _diagnostics.about_predictions(truth, rows)
    if learn and np.isfinite(rows["bhattacharyya"]).sum() < _learned.LEAST_ROWS:
        warnings.append(f"no score was learned: that needs {_learned.LEAST_ROWS} usable rows")
    elif learn:
        for name in _learned.NAMES:
            scores[name] = _learned.cross_fit(name, rows, truth, data.classes, lam, seed)
    for name, score in scores.items():
        warnings += _diagnostics.about_score(name, score)
    figures, curves = _measure(scores, error, resamples, seed)
    cascades = {}
    if second is not None:
        for name, score in scores.items():
            cascades[name], accuracy = _cascade(score, error, second != truth)
            figures[name] = figures[name]._replace(cascade_accuracy=accuracy)
    result = Comparison(
        rows=error.size,
        ignored_rows=data.keep.size - error.size,
        classes=data.classes,
        accuracy=float((~error).mean()),
        reference_accuracy=None if second is None else float((second == truth).mean()),
        lam=float(lam),
        inputs=data.inputs(),
        scores=figures,
        warnings=warnings,
        curves=curves,
        cascades=cascades,
    )
    if out is not None:
        _save(result, Path(out))
    return result


def _measure(
    scores: dict[str, np.ndarray], error: np.ndarray, resamples: int, seed: int
) -> tuple[dict[str, ScoreFigures], dict[str, np.ndarray]]:
    at = [_bootstrap.accepted_rows(coverage, error.size) - 1 for coverage in COVERAGES]
    values, curves = {}, {}
    for name, score in scores.items():
        coverage, risk = map(np.asarray, metrics.risk_coverage(score, error))
        areas = [risk.mean(dtype=np.float64), float(metrics.augrc(score, error))]
        values[name] = np.array([*areas, *risk[at]])
        curves[name] = _thinned(coverage, risk)
    moved = _bootstrap.deviations(scores, error, COVERAGES, resamples, seed)
    keys = ["aurc", "augrc", *(f"risk@{coverage}" for coverage in COVERAGES)]
    figures = {}
    for name, (aurc, augrc, *risks) in values.items():
        difference = values[name] - values[BASELINE]
        bounds = _bootstrap.interval(difference, moved[name] - moved[BASELINE])
        versus = {
            key: {"difference": float(d), "low": float(low), "high": float(high)}
            for key, d, (low, high) in zip(keys, difference, bounds, strict=True)
        }
        risk_at = {str(c): float(r) for c, r in zip(COVERAGES, risks, strict=True)}
        figures[name] = ScoreFigures(
            float(aurc), float(augrc), risk_at, versus, name in REFERENCE_SCORES, {}
        )
    return figures, curves


def _cascade(
    score: np.ndarray, error: np.ndarray, reference_error: np.ndarray
) -> tuple[np.ndarray, dict[str, float]]:
    deferred, risk = map(np.asarray, metrics.deferral_curve(score, error, reference_error))
    accuracy = {str(share): float(1 - risk[round(share * error.size)]) for share in DEFERRED}
    return _thinned(deferred, 1 - risk), accuracy


def _thinned(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    points = np.unique(np.linspace(0, x.size - 1, _CURVE_POINTS).astype(int))
    return np.stack([x[points], y[points]])


def _save(result: Comparison, folder: Path) -> None:
    from jaxreject.workflow import _plots

    with atomic(folder / "comparison.json") as file:
        file.write(json.dumps(result.to_dict(), indent=2).encode() + b"\n")
    _plots.save(_plots.comparison(result), folder / "risk_coverage.png")
