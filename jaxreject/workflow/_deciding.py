"""A saved rejector on a dataset of new rows: how they are read, rejected and checked for drift."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxreject._policy.catalogue import CATALOGUE
from jaxreject.workflow._inputs.dataset import Dataset
from jaxreject.workflow._inputs.grouping import Groups
from jaxreject.workflow._inputs.options import Expected
from jaxreject.workflow._judging import diagnostics, drift, tallies
from jaxreject.workflow._rejector import Rejector, log_role, policy_of


class Verdicts(NamedTuple):
    rejected: np.ndarray
    groups: Groups | None  # by which the thresholds were chosen
    drifts: list[str]
    warnings: list[str]


def expected(rejector: Rejector) -> Expected:
    role = log_role(rejector)
    return Expected(
        classes=rejector.classes,
        titles=rejector.class_names,
        kind=rejector.kind,
        reference_kind=rejector.reference_kind,
        column_class=rejector.column_class,
        log_columns=rejector.log_columns or ({role: None} if role else None),
        features=rejector.features,
        feature_names=rejector.feature_names,
        columns=rejector.fitted.get("columns"),
        insisted=rejector.fitted.get("insisted") or (),
        beside=rejector.fitted.get("beside") or (),
    )


def used(rejector: Rejector, others: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Those of the `others` that the rejector uses, and a warning for each of the rest."""
    needed = {
        "reference": rejector.needs_reference,
        "features": rejector.features is not None,
        "groups": rejector.grouped_by == "group",
    }
    owners = dict.fromkeys(needed, f"{rejector.score} score") | {"groups": "threshold"}
    for name, given in others.items():
        if needed[name] and given is None:
            raise ValueError(f"this rejector's {owners[name]} needs --{name}")
    unread = [name for name, given in others.items() if given is not None and not needed[name]]
    return {name: x for name, x in others.items() if needed[name]}, [
        f"--{name} was not read: the {owners[name]} does not use it" for name in unread
    ]


def check_score(rejector: Rejector, data: Dataset) -> None:
    if reason := CATALOGUE[rejector.score].lacks(data.at_hand | {"costs"}, fitting=False):
        raise ValueError(reason)


def verdicts(rejector: Rejector, data: Dataset, prediction: Any, score: np.ndarray) -> Verdicts:
    predicted, groups, member = data.predicted(prediction), None, None
    warnings = diagnostics.about_missing({rejector.score: score})
    if data.model.is_log:
        warnings += diagnostics.about_range(score, rejector.fitted.get("score_range"))
    if rejector.thresholds:
        groups = data.groups if rejector.grouped_by == "group" else predicted
        if groups is None:
            raise ValueError(
                "this rejector has a threshold for each class; give the role prediction"
            )
        member = groups.among(list(rejector.thresholds))
        warnings += _about_groups(
            rejector, groups, class_names(data) if groups is predicted else {}
        )
    rejected = np.asarray(policy_of(rejector).rejects(score, member))
    drifts = _drifts(rejector.fitted, data, score, predicted, rejected)
    return Verdicts(rejected, groups, drifts, warnings + drift.warning(drifts))


def class_names(data: Dataset) -> dict[str, str]:
    """The user's names for the groups of `Dataset.predicted`, where those are others."""
    return {} if data.model.is_log else {str(i): x for i, x in data.vocabulary.names().items()}


def _about_groups(rejector: Rejector, groups: Groups, names: dict[str, str]) -> Iterator[str]:
    known, kind = rejector.thresholds or {}, rejector.grouped_by
    counts = np.bincount(groups.member + 1, minlength=len(groups.names) + 1)
    present = {x: count for x, count in zip(groups.names, counts[1:], strict=True) if count}
    for why, own in (
        ("was not seen at fit", [x for x in present if x not in known]),
        ("accepts no row", [x for x in present if known.get(x) == -math.inf]),
    ):
        if own:
            rows, named = (
                sum(present[x] for x in own),
                tallies.listed([names.get(x, x) for x in own]),
            )
            yield f"{rows} rows are rejected as their {kind} {why}: {named}"
    if counts[0] and kind == "group":
        yield f"{counts[0]} rows are rejected as they have no group"


def _drifts(
    fitted: dict[str, Any], data: Dataset, score: np.ndarray, predicted: Any, rejected: np.ndarray
) -> list[str]:
    """A record without a profile may still hold the coverage."""
    profile, shares = fitted.get("profile"), []
    if fitted.get("coverage") is None or not fitted.get("rows"):
        return []
    coverage = float(np.average(~rejected, weights=data.weights))
    shares.append(drift.Share("coverage", "accepted", fitted["coverage"], coverage))
    if profile:
        shares += drift.against(profile, score, predicted, data.weights, class_names(data))
    found = drift.changes(shares, (profile or fitted)["rows"], drift.size(score.size, data.weights))
    return [f"{x} of the weighted rows" for x in found] if fitted.get("weighted") else found
