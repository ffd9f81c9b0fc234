"""`evaluate`: how a policy does on new rows, and whether they contradict its certificate."""

import dataclasses

import numpy as np
from jax.typing import ArrayLike

from jaxreject._core import logs
from jaxreject._core.choices import LOSSES
from jaxreject._core.chunks import LazyRows
from jaxreject._core.clusters import ClusterIds
from jaxreject._core.outputs import Model, Outputs
from jaxreject._core.text import as_lists
from jaxreject.metrics import _summary
from jaxreject.monitoring import Evaluation, History, _evaluation
from jaxreject.monitoring._claims import Claim
from jaxreject.monitoring._counting import Watch
from jaxreject.policies import _apply, _arrays, _diagnostics, _judging, _scoring
from jaxreject.policies._arrays import ClassNames
from jaxreject.policies._grouping import GroupIds
from jaxreject.policies._guarantee import Guarantee, MissRate
from jaxreject.policies._judging import Scored
from jaxreject.policies._numbering import Labels, OtherLabels
from jaxreject.policies._policy import Policy
from jaxreject.policies._rows import Rows
from jaxreject.policies._scoring import COSTS, LOGGED, Loss


def evaluate(
    policy: Policy,
    model: Model,
    labels: Labels | None = None,
    reference: Model | None = None,
    *,
    features: ArrayLike | LazyRows | None = None,
    weights: ArrayLike | None = None,
    max_weight: float | None = None,
    groups: GroupIds | None = None,
    clusters: ClusterIds = None,
    history: History | None = None,
    ids: ArrayLike | None = None,
    class_names: ClassNames | None = None,
    labelled: ArrayLike | None = None,
    label_chance: ArrayLike | None = None,
    new_rows: bool = False,
    replace: int | None = None,
    other_label: OtherLabels = None,
) -> Evaluation:
    """Check a policy on new rows. It runs on the host, so not under `jit`, `vmap` or `grad`.

    It says whether the rows have drifted from those at fit. With labels, or a log's own grades, it
    gives the risk, by true class too, and says whether the rows contradict the certificate. The
    chance of ever being contradicted falsely is at most 1%, however often a sample that grows is
    checked, or however many batches share a `history`. Drift is false at most 1% of the time.

    Args:
        policy: From `fit`.
        model: Logits, `[..., classes]`, or a log as a dict by role.
        labels: The true classes, `[...]`.
        reference: Logits of a stronger model or of people's votes, `[..., classes]`, or their log.
        features: `[..., width]`, if the policy was fitted with them.
        weights: Not negative, `[...]`. Give padding 0.
        max_weight: The most that any row could weigh; by default the fit's. Without it, unequal
            weights test no certificate.
        groups: Each row's, `[...]`, for the figures of each group, and for its threshold.
        clusters: As for `fit`. If the policy was fitted with clusters, give these rows' too, or
            False if they are independent.
        history: A `monitoring.History`, to which this batch's evidence is added.
        ids: Each row's, `[...]`. The history counts a row once, when its label first arrives.
        class_names: For the figures by class.
        labelled: A mask of the rows that have a label or a grade, `[...]`. Coverage and drift use
            all the rows.
        label_chance: Each row's chance of getting a label, `[...]`. Without it, the labels must
            have fallen at random among the accepted rows, and are refused if the scores show
            otherwise.
        new_rows: In place of `ids`, it declares that the history has counted none of these rows.
        replace: The number of a batch of the history, whose place these corrected rows take.
        other_label: As for `fit`; by default the fit's.

    Returns:
        The `monitoring.Evaluation`.

    Examples:
        >>> policy = Policy("least_confidence", threshold=0.2)
        >>> result = evaluate(policy, np.array([[3.0, -1.0], [0.2, -0.1]]), [0, 1])
        >>> result.coverage, result.risk
        (0.5, 0.0)
    """
    is_judged = labels is not None or reference is not None
    if other_label is None and labels is not None:
        other_label = policy.other_label or None
    given = _arrays.Arguments(
        model=model,
        labels=labels,
        reference=reference,
        features=features,
        weights=weights,
        costs=policy.costs if is_judged else None,
        groups=groups,
        clusters=clusters,
        class_names=class_names,
        labelled=labelled,
        label_chance=label_chance,
        other_label=other_label,
    )
    rows, layout = _arrays.on_host("evaluate", given, policy)
    if policy.clusters is not None and rows.lacks_clusters:
        message = "give `clusters`, or `no_clusters` if these rows are independent"
        raise ValueError(f"the rejector was fitted with clusters; {rows.worded(message)}")

    decision, bounded, drifts, warnings = _apply.decide_and_inspect(policy, rows)
    judge = dataclasses.replace(policy, loss=_loss(policy, rows.model, is_judged))
    if judge.loss == policy.loss:
        rows = dataclasses.replace(rows, max_loss=policy.target.get("max_loss"))
    scores = {policy.name: decision.score}
    scored = _judging.judged(_arrays.in_parts(rows), judge, scores, decision.prediction)
    scored.check_reference_answers(rows.judged_by)
    partly = scored.stratified(decision.rejected, rows.groups)
    if partly.fault is not None:
        raise ValueError(rows.worded(partly.fault))
    claims, notes = _claims(policy, judge, rows, scored, decision.rejected)
    notes += map(rows.worded, partly.warnings)

    outcomes = _evaluation.Outcomes(
        decided=scored.decided(decision.rejected, partly.strata),
        score=decision.score,
        labelled=scored.labelled,
        exposed=~decision.rejected,
        loss_name=_scoring.loss_name(judge.loss),
        judged_by=rows.judged_by,
        classes=rows.true_classes(scored.truth),
        groups=bounded if rows.groups is None else rows.groups,
        drifts=drifts,
        warnings=warnings + notes + _diagnostics.about_predictions(scored, rows.judged_by),
        curves=_curves(scored.graded(partly.strata)),
    )
    terms = _terms(policy, claims)._replace(groups=bounded)
    watch = Watch(
        history=history,
        ids=None if ids is None else layout.flat("ids", np.asarray(ids)),
        new_rows=new_rows,
        replace=replace,
    )
    result = _evaluation.evaluation(
        outcomes, terms, max_weight=max_weight, watch=watch, frontend=rows.model.frontend
    )
    unequal = _diagnostics.about_unequal(outcomes.decided, outcomes.classes, "true class")
    unequal += _diagnostics.about_unequal(outcomes.decided, rows.groups, "group")
    return result._replace(warnings=result.warnings + unequal)


def _curves(graded: Scored | None) -> dict[str, _evaluation.Curve]:
    if graded is None or graded.model.loss is None:
        return {}
    (score,) = graded.scores.values()
    _, curve = _summary.abstaining(logs.ranks(score), graded.model.loss, graded.weights)
    return {"risk_coverage": as_lists(curve)}


def _loss(policy: Policy, model: Outputs, is_judged: bool) -> Loss:
    """The fitted loss, as far as these rows allow it. A log's own grades come first."""
    if model.loss is not None:
        return LOGGED
    if policy.costs is not None and is_judged and not model.is_graded:
        return COSTS
    is_of_logits = callable(policy.loss) or policy.loss in LOSSES
    return policy.loss if is_of_logits else "zero_one"


def _terms(policy: Policy, claims: list[Claim]) -> _evaluation.Terms:
    target = policy.target
    # Each claim is tested over all the rows, and in each group.
    tests = max(len(target.get("miss_rate", ())), 1) * (1 + len(policy.thresholds or ()))
    length = 1 if policy.guarantee is None else int(np.asarray(policy.guarantee.length))
    per = None if policy.clusters is None else policy.per
    return _evaluation.Terms(
        target=target, claims=claims, tests=tests, per=per, length=length, rule=policy.to_dict
    )


def _claims(
    policy: Policy, judge: Policy, rows: Rows, scored: Scored, rejected: np.ndarray
) -> tuple[list[Claim], list[str]]:
    """What the certificate claims of these rows, and a warning for what they cannot test."""
    target, guarantee = policy.target, policy.guarantee
    is_certified = "risk" in target or "miss_rate" in target
    if guarantee is None or not is_certified or scored.model.loss is None:
        return [], []

    was_by_reference = guarantee.judged_by == "reference"
    if judge.loss != policy.loss or was_by_reference != (rows.judged_by == "reference"):
        if was_by_reference:
            return [], [_evaluation.about_another_loss(rows.worded("`reference` and no labels"))]
        return [], [_evaluation.about_another_loss()]
    if "miss_rate" in target:
        if _splits_clusters(policy, rows):
            return [], [
                "a miss rate by cluster was not tested, as that needs clusters labelled whole"
            ]
        return _miss_claims(guarantee, rows, scored, rejected)
    worst = _scoring.worst_loss(judge.loss, judge.costs, rows.max_loss)
    claim = Claim(
        what="the risk",
        values=scored.model.loss,
        rows=True,
        counted=~rejected,
        bound=target["risk"],
        worst=float(np.asarray(worst)),
    )
    return [claim], []


def _splits_clusters(policy: Policy, rows: Rows) -> bool:
    """Whether each cluster counts equally, and some has a share of a class that is not known."""
    if rows.clusters is None or rows.labelling is None:
        return False
    per = rows.clusters.per if policy.clusters is None else policy.per
    return per == "cluster" and bool(rows.labelling.splits(rows.clusters))


def _miss_claims(
    guarantee: Guarantee, rows: Rows, scored: Scored, rejected: np.ndarray
) -> tuple[list[Claim], list[str]]:
    if scored.truth is None or scored.model.error is None:
        return [], [rows.worded("the miss rate was not tested, as that needs `labels`")]
    missed = scored.model.error * ~rejected
    claims, warnings = [], []
    for miss in guarantee.target.by_class:
        what = f"the miss rate of class {miss.name}"
        in_class = scored.truth == _class_number(miss, rows)
        if np.any(in_class):
            claims.append(
                Claim(what=what, values=missed, rows=in_class, counted=True, bound=miss.rate)
            )
        else:
            warnings.append(f"{what} was not tested: no label is that class")
    return claims, warnings


def _class_number(miss: MissRate, rows: Rows) -> int | None:
    """A log's answers are numbered anew in each batch, so their names decide where they can."""
    if not rows.model.is_log and miss.number is not None:
        return miss.number
    by_name = rows.class_number(miss.name)
    are_words = not any(name.isdecimal() for name in rows.class_names.values())
    if by_name is None and are_words and miss.name.isdecimal():
        return miss.number
    return by_name
