"""How a policy does on the rows that set its thresholds, and what about them may mislead."""

import math
from typing import Any

import numpy as np
from jax import Array

from jaxreject._core.groups import Groups
from jaxreject._core.labelling import Strata
from jaxreject._core.text import listed
from jaxreject.metrics._direction import about_direction
from jaxreject.policies import _diagnostics, _versus
from jaxreject.policies._catalogue import learns
from jaxreject.policies._fitting import Fitted
from jaxreject.policies._judging import Scored

_RESAMPLES = 200


def figures(fitted: Fitted, key: Array) -> dict[str, Any]:
    setting = fitted.scored.at(fitted.remaining)
    setting.check_reference_answers(fitted.rows.judged_by)
    partly = setting.stratified(fitted.rejected, fitted.groups)
    decided = setting.decided(fitted.rejected, partly.strata)
    graded = setting.graded(partly.strata)
    classes = fitted.rows.true_classes(setting.truth)
    groups = _named_groups(fitted)

    warnings = _about_score(fitted, setting, graded, key)
    warnings += map(fitted.rows.worded, partly.warnings)
    if partly.fault is not None:
        warnings.append(fitted.rows.worded(f"the risk is left out: {partly.fault}"))
    if groups is not None:
        warnings += _about_groups(fitted, groups)
    warnings += _diagnostics.about_unequal(decided, classes, "true class")
    if fitted.rejected.all():
        warnings.append("this rejector rejects every row")
    return {
        "separate_rows": fitted.rows.count - fitted.rejected.size,
        "labelled": setting.labelled,
        "risk": decided.overall().get("risk"),
        "accuracy": None if graded is None else graded.accuracy(graded.model),
        **({} if graded is None else _with_reference(graded, fitted, partly.strata)),
        "by_class": decided.by_class(classes),
        "by_group": None if groups is None else decided.by_group(groups),
        "warnings": warnings,
    }


def _named_groups(fitted: Fitted) -> Groups | None:
    if fitted.groups is None or fitted.policy.grouped_by != "class":
        return fitted.groups
    return fitted.groups.renamed(fitted.rows.prediction_names)


def _with_reference(setting: Scored, fitted: Fitted, strata: Strata | None) -> dict[str, float]:
    """How the pair does on the labelled rows, if the reference answers those that are rejected."""
    rejected = fitted.rejected if strata is None else fitted.rejected[strata.labelling.labelled]
    model, reference = setting.model, setting.reference
    together = {}
    if model.error is not None and reference.error is not None:
        error = np.where(rejected, reference.error, model.error)
        together["reference_accuracy"] = 1 - setting.mean(reference.error)
        together["cascade_accuracy"] = 1 - setting.mean(error)
    if model.loss is not None and reference.loss is not None:
        together["cascade_loss"] = setting.mean(np.where(rejected, reference.loss, model.loss))
    return together


def _about_score(fitted: Fitted, setting: Scored, graded: Scored | None, key: Array) -> list[str]:
    """`graded` has those of the rows in `setting` that have labels."""
    rows, name = fitted.rows, fitted.policy.name
    scores = {name: setting.scores[name]}
    is_learned = learns(fitted.policy.score)
    warnings = []
    if not fitted.converged:
        warnings.append("no temperature minimises the log-loss on these rows, so none is applied")
    warnings += _diagnostics.about_predictions(fitted.scored, rows.judged_by)
    warnings += _diagnostics.about_missing(scores)
    is_computed = not (is_learned or rows.model.is_log)
    warnings += _diagnostics.about_ties(scores, can_underflow=[name] if is_computed else ())
    if graded is not None and is_learned:
        wins = _versus.learning_wins(graded, [name], _RESAMPLES, key)
        warnings += _diagnostics.about_learning(wins, graded)
    elif graded is not None and rows.model.is_log:
        own = {name: graded.scores[name]}
        warnings += about_direction(own, graded.model.loss, rows.model.frontend)
    return warnings


def _about_groups(fitted: Fitted, named: Groups) -> list[str]:
    assert fitted.groups is not None
    policy, counts = fitted.policy, named.totals()
    thresholds = policy.thresholds or {}
    # A class that was never predicted is no group. A group whose rows all went to tuning is one.
    is_group = counts[:-1] > 0 if policy.grouped_by == "class" else np.ones(len(named.names), bool)
    shut = [
        named.names[place]
        for place in np.flatnonzero(is_group)
        if thresholds.get(fitted.groups.names[place], -math.inf) == -math.inf
    ]
    warnings = []
    if shut:
        why = (
            ", with too few rows or too many errors to certify" if "delta" in policy.target else ""
        )
        count = f"{len(shut)} of {is_group.sum()}"
        warnings.append(f"{count} groups are rejected whole{why}: {listed(shut)}")
    if counts[-1]:
        warnings.append(f"{counts[-1]} rows have no group, and are rejected")
    return warnings
