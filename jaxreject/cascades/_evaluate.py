"""How a cascade does on new rows, and whether they contradict its certificate."""

from collections.abc import Mapping, Sequence

import numpy as np
from jax.typing import ArrayLike

from jaxreject._core.clusters import ClusterIds
from jaxreject._core.groups import Groups
from jaxreject._core.labelling import Labelling, Strata, stratified
from jaxreject._core.outputs import PYTHON, Frontend
from jaxreject.cascades import (
    _batch,
    _blanks,
    _cascade,
    _grading,
    _promise,
    _watching,
)
from jaxreject.cascades._batch import Batch
from jaxreject.cascades._cascade import Cascade, Walk
from jaxreject.cascades._certify import Certificate
from jaxreject.cascades._choice import Choice
from jaxreject.cascades._promise import Promise
from jaxreject.cascades._stages import Stages
from jaxreject.metrics._breakdown import Decided
from jaxreject.monitoring import Evaluation, History, _counting, _evaluation


def evaluate(
    fitted: Certificate | Choice | Cascade,
    stages: Stages,
    loss: ArrayLike | None = None,
    *,
    errors: ArrayLike | None = None,
    known: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    groups: ArrayLike | Groups | None = None,
    clusters: ClusterIds = None,
    max_weight: float | None = None,
    history: History | None = None,
    ids: ArrayLike | None = None,
    answers: Mapping[str, ArrayLike] | None = None,
    class_names: Mapping[int, str] | None = None,
    frontend: Frontend = PYTHON,
    labelled: ArrayLike | None = None,
    label_chance: ArrayLike | None = None,
    audited: ArrayLike | None = None,
    new_rows: bool = False,
    replace: int | None = None,
) -> Evaluation:
    """All that `jaxreject evaluate` computes for a router: its risk and price, and two tests.

    It says whether the rows have drifted from those at fit, and whether they contradict the
    certificate. Each alarm is false at most 1% of the time. What was not tested is None, as both
    are for a bare `Cascade`. It runs on the host.

    Args:
        fitted: From `certify`, `choose`, `for_budget` or `fit`.
        stages: The models' outputs on new rows, with scores of shape `[rows, stages]`.
        loss: Each stage's, `[rows, stages]`, or NaN where it is unknown or the labels tell. A row
            on which every call fails loses the cascade's `worst_loss`, as it did at fit. A
            certificate is tested only on the kind of loss that it was fitted with.
        errors: 1 where a stage was wrong, `[rows, stages]`, for when neither `loss` nor the labels
            tell. Without labels, a fit on agreement is judged by the baseline before either.
        known: Whose outputs are at hand, `[rows, stages]`; by default all. The figures need those
            that were called. A certificate against a baseline needs that on every row, or every
            `audited` one. A stage that is blank where it was not called, more often than it failed
            at fit, is not at hand there.
        labels: Numbered as the predictions are, `[rows]`.
        weights: Not negative, `[rows]`.
        groups: Each row's, `[rows]`, for the figures of each group.
        clusters: As for `certify`. If the fit had some and these rows show none, give their ids, or
            False if they are independent.
        max_weight: The most that any row could weigh. Without it, unequal weights test no
            certificate.
        history: A `monitoring.History`, to which this batch's evidence is added.
        ids: Each row's, `[rows]`, by which a history knows the rows that it has counted.
        answers: As for `choose`.
        class_names: By the number of a label or a prediction.
        frontend: How messages name the options. The commands give their own.
        labelled: A mask of the rows that have a label or a grade, `[rows]`.
        label_chance: Each row's chance of getting one, `[rows]`. Without it they must have fallen
            at random, and are refused if the routes or the scores show otherwise.
        audited: A mask of the rows that were drawn at random for a call to the baseline, `[rows]`.
            A certificate against the baseline is then tested on those, and `known` is exact.
        new_rows: In place of `ids`, it declares that the history has counted none of these rows.
        replace: The number of a batch of the history, whose place these corrected rows take.

    Returns:
        The `monitoring.Evaluation`.

    Examples:
        >>> import jax
        >>> from jaxreject.cascades import certify
        >>> score = np.c_[np.linspace(0, 1, 2000), np.zeros(2000)]
        >>> stages = Stages(score, [1, 10])
        >>> certificate = certify(stages, score > 0.8, 0.02, key=jax.random.key(0))
        >>> [evaluate(certificate, stages, score > x).contradicted for x in (0.8, 0.6)]
        [False, True]
    """
    fit = _promise.of(fitted)
    rows = _batch.batch(
        stages,
        loss,
        errors=errors,
        known=known,
        labels=labels,
        weights=weights,
        ids=ids,
        answers=answers,
        groups=groups,
        clusters=clusters,
        labelled=labelled,
        label_chance=label_chance,
        audited=audited,
    )
    if fit.watch.clusters is not None and clusters is None and rows.clusters is None:
        message = (
            "the cascade was fitted with clusters; give `clusters`, or `no_clusters` if these rows "
            "are independent"
        )
        raise ValueError(frontend.worded(message))
    cascade = fit.watch.cascade
    walk, drifts, warnings = _watching.follow(fit.watch, rows, class_names, lacks_clusters=False)
    _check_finished(walk, fit.watch.names, is_own_log=rows.audited is not None)
    if rows.audited is None:
        rows = _without_unrun_calls(fit, rows, walk)
    else:
        warnings += _blanks.about_failures(cascade, rows, walk, fit.failures, fit.watch.names)
    score = _sum_of_called(cascade, rows, walk)

    has_label = _has_label(fit, rows)
    graded = _grading.graded(fit, rows, walk, has_label, class_names or {})
    strata = None if graded.loss is None else _strata(rows, walk, has_label, score, frontend)
    has_answer = walk.answered_by >= 0
    if fit.standard.abstains:
        has_answer &= walk.answered_by < len(fit.watch.names) - 1
    decided = Decided(
        accepted=has_answer,
        counted=graded.counted,
        loss=graded.loss,
        error=graded.loss if graded.loss_name == "zero_one" else None,
        weights=rows.weights,
        clusters=rows.clusters,
        strata=strata,
    )
    outcomes = _evaluation.Outcomes(
        decided=decided,
        score=score,
        labelled=0 if graded.loss is None else int(has_label.sum()),
        exposed=np.ones(rows.rows, bool) if strata is None else strata.accepted,
        loss_name=graded.loss_name,
        judged_by=graded.by,
        classes=None if rows.labels is None else Groups.of_classes(rows.labels, class_names or {}),
        groups=rows.groups,
        drifts=drifts,
        warnings=warnings + [frontend.worded(warning) for warning in graded.warnings],
        curves=dict(fit.curves),
        price=walk.total(rows.stages.price),
    )
    watch = _counting.Watch(history=history, ids=rows.ids, new_rows=new_rows, replace=replace)
    terms = fit.terms._replace(claims=graded.claims)
    return _evaluation.evaluation(
        outcomes, terms, max_weight=max_weight, watch=watch, frontend=frontend
    )


def _has_label(fit: Promise, rows: Batch) -> np.ndarray:
    """Where the loss is disagreement with the baseline, an audit's call to it is the label."""
    has_label = np.ones(rows.rows, bool) if rows.labelling is None else rows.labelling.labelled
    is_by_agreement = fit.standard.agrees_with is not None and rows.labels is None
    if is_by_agreement and rows.audited is not None:
        return has_label & rows.audited
    return has_label


def _strata(
    rows: Batch, walk: Walk, has_label: np.ndarray, score: np.ndarray, frontend: Frontend
) -> Strata | None:
    """A row on which every call failed has a known loss, whether or not anyone looked at it."""
    if has_label.all() and rows.labelling is None:
        return None
    is_lost = walk.answered_by < 0
    chance = None if rows.labelling is None else rows.labelling.chance
    if chance is not None:
        chance = np.where(is_lost, 1, chance)
    labelling = Labelling(labelled=has_label | is_lost, chance=chance)
    group = None if rows.groups is None else rows.groups.member
    columns = score, walk.answered_by, group, rows.weights
    found = stratified(labelling, ~is_lost, columns, rows.clusters)
    if found.fault is not None:
        raise ValueError(frontend.worded(found.fault.replace("accepted", "answered")))
    return found.strata


def _check_finished(walk: Walk, names: Sequence[str], is_own_log: bool) -> None:
    waiting = np.bincount(walk.wanted[walk.wanted >= 0])
    if not waiting.any():
        return
    cure = "route them to see which, and add its outputs for those"
    if is_own_log:
        cure = "the log has no such calls, so is it this cascade's?"
    raise ValueError(f"{waiting.max()} rows still need {names[int(waiting.argmax())]}; {cure}")


def _without_unrun_calls(fit: Promise, rows: Batch, walk: Walk) -> Batch:
    """With no output at hand where a blank only shows that a model was not run."""
    cascade, failures = fit.watch.cascade, fit.failures
    if fit.standard.agrees_with is not None:
        failures = _blanks.where_called(cascade, rows, walk, fit.standard.agrees_with)
    return rows._replace(known=rows.known & ~_blanks.not_run(cascade, rows, walk, failures))


def _sum_of_called(cascade: Cascade, rows: Batch, walk: Walk) -> np.ndarray:
    """Each row's scores as one number, which only the outputs that it needed have a part in."""
    score = _cascade.as_read(cascade, rows.stages).score
    with np.errstate(invalid="ignore"):  # one stage's may be infinite and another's minus that
        return np.asarray(np.where(walk.turn > 0, score, 0).sum(-1))
