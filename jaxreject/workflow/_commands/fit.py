"""From a model's outputs to a rejector."""

import os
from typing import Any, Unpack

import numpy as np

from jaxreject._policy import batch, catalogue
from jaxreject._policy.policy import Policy
from jaxreject.workflow import _deciding
from jaxreject.workflow._formats.writing import check_file
from jaxreject.workflow._inputs import loading
from jaxreject.workflow._inputs.dataset import Dataset
from jaxreject.workflow._inputs.grouping import Groups
from jaxreject.workflow._inputs.options import ReadOptions
from jaxreject.workflow._judging import (
    advice,
    diagnostics,
    drift,
    placing,
    records,
    tallies,
    targets,
    tuning,
)
from jaxreject.workflow._judging.targets import Target
from jaxreject.workflow._rejector import Rejector
from jaxreject.workflow._saved import networks
from jaxreject.workflow._scoring.scored import ScoredRows, loss_name, score_rows, with_loss, worst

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
    weights: Any = None,
    max_weight: float | None = None,
    groups: Any = None,
    per_class: bool = False,
    costs: Any = None,
    miss_rate: Any = None,
    **options: Unpack[ReadOptions],
) -> Rejector:
    """Choose a threshold for one of `coverage`, `cost`, `risk` and `miss_rate`.

    Raises UnreachableTarget if the target cannot be met.

    Args:
        model: Its outputs, `[..., classes]`, or its log, as a path, an array, a frame or a dict by
            role.
        labels: The true classes, `[...]`. A coverage needs none.
        reference: A stronger model's outputs or people's votes, `[..., classes]`, or their log.
        score: By default "learned" with `features`, "bhattacharyya" with labels and a reference's
            distribution, and else the model's confidence. "auto" takes the lowest AURC. A learned
            score is trained on a separate half of the rows, and needs no reference once fitted.
        coverage: The share of rows to accept.
        cost: Of rejecting a row, in units of the loss.
        risk: Certify a mean loss of at most this among accepted rows.
        delta: The chance that the certificate is wrong; by default 0.05.
        calibrate: Whether to fit a temperature first. Before a certificate, this and "auto" use a
            separate 30% of the rows.
        lam: Sets the Bhattacharyya skew; above 1.
        seed: For splitting the rows.
        out: A file for the rejector.
        loss: "zero_one", "log_loss" or "brier".
        features: To learn a score from, `[..., width]`.
        weights: `[...]`. A certificate with weights is for the shifted rows.
        max_weight: The most that any row could weigh, which such a certificate needs.
        groups: Each row's, `[...]`. Each group gets its own threshold, under one guarantee.
        per_class: Whether to group the rows by their predicted class.
        costs: `[classes, classes]`, as `costs[true, predicted]`. They set the prediction, the
            baseline score and the loss.
        miss_rate: As {class: rate}. Certify the share of a true class that is accepted and wrong.
        **options: Any of `ReadOptions`.

    Returns:
        The `Rejector`. Warnings are in its `fitted["warnings"]`.

    Examples:
        >>> fit([[3.0, -1.0], [0.2, -0.1]], [0, 1], coverage=0.5).fitted["risk"]
        0.0
    """
    named = {"coverage": coverage, "cost": cost, "risk": risk, "miss_rate": miss_rate}
    target = targets.one_of(named, delta, max_weight)
    if per_class and (groups is not None or miss_rate is not None):
        raise ValueError("--per-class goes with neither --groups nor --miss-rate")
    if max_weight is not None and weights is None:
        raise ValueError("--max-weight goes with --weights")
    settings = batch.checked(lam, loss)
    given = {"model": model, "labels": labels, "reference": reference, "features": features}
    given |= {"weights": weights, "groups": groups, "costs": costs}
    check_file(out, *given.values())
    data = loading.load(given, options)
    plan = tuning.Plan(score, with_loss(data, settings), calibrate, target.is_certified, seed)
    rejector = _fit(data, plan, target, per_class)
    if out is not None:
        rejector.save(out)
    return rejector


def _fit(data: Dataset, plan: tuning.Plan, target: Target, per_class: bool) -> Rejector:
    target, assumed = placing.checked(data, target, float(worst(plan.settings)))
    policy, remaining, trained, warnings = tuning.tune(data, plan)
    baseline = Policy(catalogue.available(data.at_hand)[0].name, policy.settings)
    every = score_rows(data, {baseline.name: baseline, policy.name: policy}, policy.settings)
    scored, predicted = every.at(remaining), data.predicted(every.model.prediction)
    if per_class and predicted is None:
        raise ValueError("--per-class needs the log's predictions; add the role prediction")
    predicted, groups = (
        x and x.at(remaining) for x in (predicted, predicted if per_class else data.groups)
    )
    score = scored.scores[policy.name]
    policy, each, accepted = placing.cut(policy, data, scored, groups, target, plan.seed)

    wins = advice.learning_wins(scored, [policy.name] if trained else [], _RESAMPLES, plan.seed)
    names = _deciding.class_names(data) if per_class else {}
    parts, unequal = _breakdown(data, scored, accepted, groups, names)
    warnings = [
        *data.warnings,
        *assumed,
        *warnings,
        *diagnostics.about_predictions(every, data.judged_by),
        *_about_score(data, policy.name, scored, trained),
        *advice.about_learning(wins, scored),
        *placing.about_groups(each, groups, names, target),
        *unequal,
        *([] if accepted.any() else ["this rejector rejects every row"]),
    ]
    record = _record(data, scored, target, policy) | records.figures(scored, accepted) | parts
    record |= {"warnings": warnings, "profile": drift.profile(score, predicted, scored.weights)}
    return _rejector(policy, data, record, each, per_class)


def _record(data: Dataset, scored: ScoredRows, target: Target, policy: Policy) -> dict[str, Any]:
    score = scored.scores[policy.name]
    record = {
        "target": target.record(),
        "rows": score.size,
        "separate_rows": data.rows - score.size,
        "loss": loss_name(data, policy.settings),
        "judged_by": data.judged_by,
        "weighted": data.weights is not None,
    }
    if target.name == "miss_rate" and not data.model.is_log:
        record["missed"] = {name: data.vocabulary.number(name) for name in target.value}
    return record | records.about_inputs(data, score)


def _breakdown(
    data: Dataset,
    scored: ScoredRows,
    accepted: np.ndarray,
    groups: Groups | None,
    names: dict[str, str],
) -> tuple[dict[str, Any], list[str]]:
    rows, classes = records.decided(scored, accepted), records.true_classes(data, scored)
    named = groups and groups.renamed(names)
    parts = {
        "by_class": tallies.by_class(rows, classes),
        "by_group": named and tallies.by_group(rows, named),
    }
    return parts, tallies.about_unequal(rows, classes, "true class")


def _about_score(data: Dataset, name: str, scored: ScoredRows, trained: bool) -> list[str]:
    own, computed = {name: scored.scores[name]}, not data.model.is_log
    return [
        *diagnostics.about_missing(own),
        *diagnostics.about_ties(own, own if computed and not trained else ()),
        *diagnostics.about_direction({} if computed or trained else own, scored.model.loss),
    ]


def _rejector(
    policy: Policy,
    data: Dataset,
    record: dict[str, Any],
    each: dict[str, float] | None,
    per_class: bool,
) -> Rejector:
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
        grouped_by=("class" if per_class else "group") if each else None,
        thresholds=each,
        costs=None if data.costs is None else data.costs.tolist(),
    )
