"""From a model's outputs to a rejector."""

import dataclasses
import os
from typing import Any, Unpack

import numpy as np

from jaxreject._policy import batch, catalogue
from jaxreject._policy.policy import Policy
from jaxreject.workflow._formats.writing import check_file
from jaxreject.workflow._inputs import loading
from jaxreject.workflow._inputs.dataset import Dataset
from jaxreject.workflow._inputs.options import ReadOptions
from jaxreject.workflow._judging import advice, diagnostics, targets, tuning
from jaxreject.workflow._judging.targets import Target
from jaxreject.workflow._rejector import Rejector
from jaxreject.workflow._saved import networks
from jaxreject.workflow._scoring.scored import WORST, ScoredRows, check_loss, loss_name, score_rows

_RESAMPLES = 200


def fit(
    model: Any,
    labels: Any = None,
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
    loss: str = "zero_one",
    features: Any = None,
    **options: Unpack[ReadOptions],
) -> Rejector:
    """Choose a threshold for one target, and save the rejector to `out` if given.

    The target is a `coverage`, the `cost` of rejecting in units of the `loss`, or a `risk`
    certified with probability 1 - `delta` (0.05). Inputs are as for `compare`; a coverage needs no
    labels. `score` defaults to "learned" with `features`, "bhattacharyya" with labels and a
    reference's distribution, and else to the model's confidence; "auto" takes the lowest AURC.
    `calibrate` fits a temperature first. Before a certificate, those choices use a separate 30% of
    the rows. A learned score is trained on a separate half, and needs no reference once fitted.
    Raises UnreachableTarget if the target cannot be met. Warnings are in `fitted["warnings"]`.

    >>> fit([[3.0, -1.0], [0.2, -0.1]], [0, 1], coverage=0.5).fitted["risk"]
    0.0
    """
    target = targets.one_of(coverage, cost, risk, delta)
    plan = tuning.Plan(score, batch.checked(lam, loss), calibrate, target.name == "risk", seed)
    given = {"model": model, "labels": labels, "reference": reference, "features": features}
    check_file(out, *given.values())
    rejector = _fit(loading.load(given, options), plan, target)
    if out is not None:
        rejector.save(out)
    return rejector


def _fit(data: Dataset, plan: tuning.Plan, target: Target) -> Rejector:
    check_loss(data, plan.settings.loss)
    if target.name != "coverage" and data.judged_by is None:
        raise ValueError(f"a {target.name} needs {catalogue.NEEDS['losses']}")
    policy, remaining, trained, warnings = tuning.tune(data, plan)
    baseline = Policy(catalogue.available(data.at_hand)[0].name, policy.settings)
    every = score_rows(data, {baseline.name: baseline, policy.name: policy}, policy.settings)
    scored = every.at(remaining)
    own = {policy.name: scored.scores[policy.name]}
    worst, computed = WORST[plan.settings.loss], not data.model.is_log
    cut = targets.threshold(target, own[policy.name], scored.model.loss, worst, computed, plan.seed)
    policy = dataclasses.replace(policy, threshold=cut)

    wins = advice.learning_wins(scored, [policy.name] if trained else [], _RESAMPLES, plan.seed)
    warnings = [
        *data.warnings,
        *warnings,
        *diagnostics.about_predictions(every, data.judged_by),
        *diagnostics.about_missing(own),
        *diagnostics.about_ties(own, own if computed and not trained else ()),
        *diagnostics.about_direction({} if computed or trained else own, scored.model.loss),
        *advice.about_learning(wins, scored),
    ]
    return _rejector(policy, data, _record(policy, data, scored, target, warnings))


def _record(
    policy: Policy, data: Dataset, scored: ScoredRows, target: Target, warnings: list[str]
) -> dict[str, Any]:
    """How the rejector does on the rows that set its threshold."""
    kept = ~np.asarray(policy.rejects(scored.scores[policy.name]))
    model, reference = scored.model, scored.reference
    accepted = np.empty(0) if model.loss is None else model.loss[kept]
    record = {
        "target": target.record(),
        "rows": kept.size,
        "separate_rows": data.rows - kept.size,
        "coverage": float(kept.mean()),
        "risk": float(accepted.mean(dtype=float)) if accepted.size else None,
        "warnings": warnings + ([] if kept.any() else ["this rejector rejects every row"]),
        "loss": loss_name(data, policy.settings),
        "judged_by": data.judged_by,
        "accuracy": model.accuracy,
    }
    record |= _about_inputs(data, scored.scores[policy.name])
    if model.error is not None and reference.error is not None:
        together = np.where(kept, model.error, reference.error).mean(dtype=float)
        record |= {
            "reference_accuracy": reference.accuracy,
            "cascade_accuracy": float(1 - together),
        }
    if model.loss is not None and reference.loss is not None:
        record["cascade_loss"] = float(np.where(kept, model.loss, reference.loss).mean(dtype=float))
    return record


def _about_inputs(data: Dataset, score: np.ndarray) -> dict[str, Any]:
    """What new rows are checked against. The files' names are no business of whoever gets it."""
    about: dict[str, Any] = {
        "inputs": {role: x | {"name": role} for role, x in data.inputs().items()}
    }
    finite = score[np.isfinite(score)]
    if not data.model.is_log:
        about |= {"columns": data.model.source.width}
    elif finite.size:
        about |= {"score_range": [float(finite.min()), float(finite.max())]}
    return about | {"insisted": data.insisted()}


def _rejector(policy: Policy, data: Dataset, record: dict[str, Any]) -> Rejector:
    source, reference, settings = data.model.source, data.reference, policy.settings
    read = ("confidence", "score", "prediction")
    return Rejector(
        score=policy.name,
        threshold=policy.threshold,
        classes=None if source.log else source.classes,
        kind=data.model.kind,
        reference_kind=reference.kind if reference and not reference.is_log else None,
        lam=settings.lam,
        temperature=settings.temperature or 1.0,
        fitted=record,
        network=networks.to_plain(settings.network) if settings.network else None,
        class_names=list(source.titles or ()) or None,
        loss=settings.loss if catalogue.CATALOGUE[policy.name].uses_loss else "zero_one",
        column_class=source.column_class,
        log_columns={r: x for r, x in source.log.titles.items() if r in read}
        if source.log
        else None,
        features=data.features.width if data.features else None,
        feature_names=list(data.features.titles or ()) or None if data.features else None,
    )
