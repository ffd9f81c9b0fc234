"""`evaluate`, for a rejector."""

import dataclasses
from typing import Any, cast

import numpy as np

from jaxreject._core.choices import LOSSES
from jaxreject._policy.batch import COSTS, Settings
from jaxreject.workflow import _deciding
from jaxreject.workflow._inputs import costs, loading
from jaxreject.workflow._inputs.dataset import Dataset
from jaxreject.workflow._inputs.options import ReadOptions
from jaxreject.workflow._judging import claims, diagnostics, figures, records, tallies
from jaxreject.workflow._judging.claims import Claim
from jaxreject.workflow._rejector import Rejector, policy_of
from jaxreject.workflow._results import Evaluation, listed
from jaxreject.workflow._scoring.scored import ScoredRows, loss_name, score_rows, worst


def evaluated(rejector: Rejector, given: dict[str, Any], options: ReadOptions) -> Evaluation:
    data, unread = _load(rejector, given, options)
    policy = policy_of(rejector)
    settings = _with_fitted_loss(policy.settings, rejector, data)
    scored = score_rows(data, {policy.name: policy}, settings)
    found = _deciding.verdicts(rejector, data, scored.model.prediction, scored.scores[policy.name])
    rows, classes = records.decided(scored, ~found.rejected), records.true_classes(data, scored)
    bounded = found.groups and found.groups.renamed(
        _deciding.class_names(data) if rejector.grouped_by == "class" else {}
    )
    tested, untested = _claims(rejector, data, scored, rows.accepted, settings)
    refuted = claims.contradictions(tested or [], rows.weights, bounded)
    groups, whole = data.groups or bounded, tallies.overall(rows)
    warnings = [*data.warnings, *unread, *found.warnings, *untested]
    warnings += diagnostics.about_predictions(scored, data.judged_by)
    warnings += tallies.about_unequal(rows, classes, "true class")
    return Evaluation(
        **whole,
        price=None,
        price_interval=None,
        loss=loss_name(data, settings),
        judged_by=data.judged_by,
        target=rejector.fitted.get("target") or {},
        drift=bool(found.drifts),
        drifts=found.drifts,
        contradicted=None if tested is None else bool(refuted),
        contradictions=refuted,
        by_class=tallies.by_class(rows, classes),
        by_group=tallies.by_group(rows, groups) if groups else None,
        inputs=data.inputs(),
        warnings=warnings + tallies.about_unequal(rows, data.groups, "group"),
        curves=_curves(scored, policy.name),
    )


def _curves(scored: ScoredRows, name: str) -> dict[str, Any]:
    if scored.model.loss is None:
        return {}
    curve = figures.areas_and_risks(scored.scores[name], scored.model.loss, scored.weights)[1]
    return {"risk_coverage": listed(curve)}


def _load(
    rejector: Rejector, given: dict[str, Any], options: ReadOptions
) -> tuple[Dataset, list[str]]:
    """A reference and groups are of use here even where the rejector needs none."""
    _deciding.used(rejector, {x: given[x] for x in ("reference", "groups")})
    features, unread = _deciding.used(rejector, {"features": given["features"]})
    given = given | {"features": features.get("features")}
    fitted: ReadOptions = {}
    if given["labels"] is not None or given["reference"] is not None:
        titles, base = rejector.fitted.get("classes"), rejector.fitted.get("label_base")
        fitted = {"classes": titles, "label_base": base or None}
        if rejector.costs:
            given["costs"] = costs.Matrix("the costs", np.array(rejector.costs), titles)
    options = fitted | cast(ReadOptions, {name: x for name, x in options.items() if x is not None})
    expected = _deciding.expected(rejector)._replace(grades=rejector.fitted.get("grades") or {})
    data = loading.load(given, options, expected)
    _deciding.check_score(rejector, data)
    return data, unread


def _with_fitted_loss(settings: Settings, rejector: Rejector, data: Dataset) -> Settings:
    if data.costs is not None and not data.model.is_graded:
        return dataclasses.replace(settings, loss=COSTS, costs=data.costs)
    name = rejector.fitted.get("loss")
    return dataclasses.replace(settings, loss=name if name in LOSSES else "zero_one")


def _claims(
    rejector: Rejector, data: Dataset, scored: ScoredRows, accepted: np.ndarray, settings: Settings
) -> tuple[list[Claim] | None, list[str]]:
    """None if these rows cannot test them, with the reason if that is not plain."""
    fitted, loss, error = rejector.fitted, scored.model.loss, scored.model.error
    target, truth = fitted.get("target") or {}, records.truth(data, scored)
    if loss is None:
        return None, []
    if "risk" not in target and "miss_rate" not in target:
        return [], []
    before = fitted.get("loss", "zero_one"), fitted.get("judged_by") == "reference"
    if before != (loss_name(data, settings), data.judged_by == "reference"):
        cure = (
            "give --reference and no labels"
            if before[1]
            else "give the labels or grades that it was fitted with"
        )
        return None, [f"the certificate is about another loss, so it was not tested; {cure}"]
    if "risk" in target:
        return [Claim("the risk", loss, accepted, target["risk"], float(worst(settings)))], []
    if truth is None or error is None:
        return None, ["the miss rate was not tested, as that needs --labels"]
    found, untested = [], []
    for name, rate in target["miss_rate"].items():
        own = truth == fitted.get("missed", {}).get(name, data.vocabulary.number(name))
        if np.any(own):
            found.append(Claim(f"the miss rate of class {name}", error * accepted, own, rate))
        else:
            untested.append(f"the miss rate of class {name} was not tested: no label is that class")
    return found or None, untested
