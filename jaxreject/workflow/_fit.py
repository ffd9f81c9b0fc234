"""From labelled outputs to a rejector."""

import math
import os
from typing import Any, NamedTuple, Unpack

import numpy as np

from jaxreject import calibration, metrics, rejectors, thresholds
from jaxreject.workflow import _diagnostics, _learned, _rejector, _scoring
from jaxreject.workflow._inputs import dataset
from jaxreject.workflow._inputs.dataset import Dataset
from jaxreject.workflow._inputs.options import ReadOptions
from jaxreject.workflow._rejector import Rejector
from jaxreject.workflow._scoring import BASELINE, REFERENCE_SCORES
from jaxreject.workflow._write import check_not_an_input

SCORES = (*_rejector.SCORES, "auto")
_TUNING_SHARE = 0.3
_LEARNING_SHARE = 0.5
_MAX_CALIBRATION_VALUES = 2**24


class UnreachableTarget(Exception):
    """No threshold meets the target on these rows. `figures` says what could be reached."""

    def __init__(self, message: str, **figures: Any) -> None:
        super().__init__(message)
        self.figures = figures


class _Target(NamedTuple):
    name: str
    value: float
    delta: float


def fit(
    model: Any,
    labels: Any,
    reference: Any = None,
    *,
    score: str | None = None,
    coverage: float | None = None,
    cost: float | None = None,
    risk: float | None = None,
    delta: float | None = None,
    calibrate: bool = False,
    lam: float = 2.0,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    **options: Unpack[ReadOptions],
) -> Rejector:
    """Choose a threshold for one target, and save the rejector to `out` if given.

    The target is a `coverage`, the `cost` of rejecting where an error costs 1, or a `risk`
    certified with probability 1 - `delta` (0.05). `score` defaults to "bhattacharyya" with a
    reference and "least_confidence" without; "auto" takes the lowest AURC. `calibrate` fits a
    temperature first. Before a certificate, those choices use a separate 30% of the rows.
    A learned score is always trained on a separate half, and needs no reference once fitted.
    Raises UnreachableTarget if the target cannot be met. Warnings are in `fitted["warnings"]`.

    >>> fit([[3.0, -1.0], [0.2, -0.1]], [0, 1], coverage=0.5).fitted["risk"]
    0.0
    """
    target = _target(coverage, cost, risk, delta)
    _scoring.check_lam(lam)
    score = score or (BASELINE if reference is None else "bhattacharyya")
    if score not in SCORES:
        raise ValueError(f"score must be one of {', '.join(SCORES)}, not {score!r}")
    if score in REFERENCE_SCORES + _learned.NAMES and reference is None:
        raise ValueError(f"the {score} score needs a reference; give --reference")
    check_not_an_input(out, model, labels, reference)
    data = dataset.load(model, labels, reference, options, dataset.Expected())
    truth, warnings = data.true_labels(), list(data.warnings)
    apart = target.name == "risk" and (calibrate or score == "auto")
    share = _LEARNING_SHARE if score in _learned.NAMES else _TUNING_SHARE if apart else 0
    tuning, choosing = _split(truth.size, share, seed)
    if score in _learned.NAMES and truth.size < _learned.LEAST_ROWS:
        raise ValueError(f"a learned score needs {_learned.LEAST_ROWS} rows, not {truth.size}")

    temperature = _temperature(data, tuning, warnings) if calibrate else 1.0
    names = _scoring.available(data) if score == "auto" else (score,)
    names = _learned.needs(score) if score in _learned.NAMES else names
    rows = _scoring.score_rows(data, names, lam, temperature)
    error = rows["prediction"] != truth
    network = None
    if score == "auto":
        score = min(names, key=lambda name: float(metrics.aurc(rows[name][tuning], error[tuning])))
    elif score in _learned.NAMES:
        learned = _learned.train(score, rows, truth, data.classes, tuning, lam, seed)
        rows[score] = _learned.score(learned, rows, data.classes, np.arange(truth.size))
        network = _learned.to_plain(learned)
    values, error = rows[score][choosing], error[choosing]
    warnings += _diagnostics.about_predictions(truth, rows) + _diagnostics.about_score(
        score, values
    )

    threshold, notes = _choose(values, error, target)
    kept = ~np.asarray(rejectors.reject(values, threshold))
    if not kept.any():
        warnings.append("this rejector rejects every row")
    rejector = Rejector(
        score=score,
        threshold=threshold,
        classes=data.classes,
        kind=data.model.kind,
        reference_kind=data.reference.kind if data.reference else None,
        lam=float(lam),
        temperature=temperature,
        network=network,
        class_names=list(data.model.source.titles or ()) or None,
        fitted={
            "target": {target.name: target.value, **notes},
            "rows": int(choosing.size),
            "separate_rows": int(truth.size - choosing.size),
            "coverage": float(kept.mean()),
            "risk": float(error[kept].mean()) if kept.any() else None,
            "warnings": warnings,
        },
    )
    if out is not None:
        rejector.save(out)
    return rejector


def _target(
    coverage: float | None, cost: float | None, risk: float | None, delta: float | None
) -> _Target:
    named = {"coverage": coverage, "cost": cost, "risk": risk}
    given = [(name, float(x)) for name, x in named.items() if x is not None]
    if len(given) != 1:
        raise ValueError("give exactly one of coverage, cost and risk")
    if delta is not None and risk is None:
        raise ValueError("delta goes with risk only")
    target = _Target(*given[0], 0.05 if delta is None else float(delta))
    if target.name == "risk":
        thresholds.rows_needed(target.value, target.delta)  # checks both before any file is read
    elif not 0 <= target.value <= (1 if target.name == "coverage" else np.finfo(np.float32).max):
        wanted = "between 0 and 1" if target.name == "coverage" else "finite and at least 0"
        raise ValueError(f"{target.name} must be {wanted}, not {target.value:g}")
    return target


def _split(rows: int, share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Shuffled rows for tuning and for the threshold; with no share, both get all of them."""
    order = np.random.default_rng(seed).permutation(rows)
    if not share:
        return order, order
    if rows < 2:
        raise ValueError("one row cannot be split between tuning and the threshold; give more")
    cut = math.ceil(share * rows)
    return order[:cut], order[cut:]


def _temperature(data: Dataset, rows: np.ndarray, warnings: list[str]) -> float:
    rows = np.sort(rows[: max(1, _MAX_CALIBRATION_VALUES // data.classes)])
    found = calibration.fit_temperature(_scoring.gather(data, rows), data.true_labels()[rows])
    if not found.converged:
        warnings.append("no temperature minimises the log-loss on these rows, so none is applied")
    return float(found.temperature) if found.converged else 1.0


def _choose(score: np.ndarray, error: np.ndarray, target: _Target) -> tuple[float, dict[str, Any]]:
    if target.name == "cost":
        return float(thresholds.for_cost(score, error, target.value)), {}
    if target.name == "coverage":
        most = float((score < np.inf).mean())
        if most < target.value - 1e-12:
            raise UnreachableTarget(
                f"coverage {target.value:g} cannot be reached: only {most:.2%} of the scores are "
                "finite, and the others are always rejected",
                most_coverage=most,
            )
        return float(thresholds.for_coverage(score, target.value)), {}
    found = thresholds.certify(score, error, target.value, target.delta)
    if not found.feasible:
        needed = thresholds.rows_needed(target.value, target.delta)
        least = math.ceil(found.bound * 1e5) / 1e5
        raise UnreachableTarget(
            f"risk {target.value:g} cannot be certified at delta {target.delta:g}: the least risk "
            f"that these {score.size} rows can certify is {least:g}"
            + (
                f", and even with no errors {needed} rows are needed" if needed > score.size else ""
            ),
            least_risk=found.bound,
            rows_needed=needed,
        )
    return found.threshold, {"delta": target.delta}
