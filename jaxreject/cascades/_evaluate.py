"""How a cascade does on new rows, and whether they contradict its certificate."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike

from jaxreject._core.clusters import ClusterIds
from jaxreject._core.groups import Groups
from jaxreject._core.labelling import Labelling, Strata, stratified
from jaxreject._core.outputs import PYTHON, Frontend
from jaxreject.cascades import _batch, _blanks, _cascade, _choice, _diagnostics, _judging, _watching
from jaxreject.cascades._batch import Batch
from jaxreject.cascades._blanks import Failures
from jaxreject.cascades._cascade import Cascade, Walk
from jaxreject.cascades._certify import Certificate
from jaxreject.cascades._choice import Choice
from jaxreject.cascades._judging import Judged, Standard
from jaxreject.cascades._stages import Stages
from jaxreject.cascades._watching import Watch
from jaxreject.metrics._breakdown import Decided
from jaxreject.monitoring import Evaluation, History, _counting, _evaluation
from jaxreject.monitoring._claims import Claim


class _Fitted(NamedTuple):
    """What a `Choice`, a `Certificate` or a bare `Cascade` says of new rows."""

    watch: Watch
    terms: _evaluation.Terms  # with no claims yet
    standard: Standard
    failures: Failures
    certified: bool = False
    baseline: int | None = None
    curves: Mapping[str, _evaluation.Curve] = {}


class _Graded(NamedTuple):
    """What the labels or grades say. A row that has none has a loss of 0."""

    loss: np.ndarray | None
    counted: np.ndarray  # the rows whose mean loss is the risk
    loss_name: str
    by: str | None
    claims: list[Claim]
    warnings: list[str]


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
    fit = _as_fitted(fitted)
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
    _check_finished(walk, fit.watch.names)
    if rows.audited is None:
        rows = _without_unrun_calls(fit, rows, walk)
    score = _sum_of_called(cascade, rows, walk)

    has_label = _has_label(fit, rows)
    graded = _graded(fit, rows, walk, has_label, class_names or {})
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


def _has_label(fit: _Fitted, rows: Batch) -> np.ndarray:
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
    columns = score, walk.answered_by, None if rows.groups is None else rows.groups.member
    found = stratified(labelling, ~is_lost, columns, rows.clusters)
    if found.fault is not None:
        raise ValueError(frontend.worded(found.fault.replace("accepted", "answered")))
    return found.strata


def _graded(
    fit: _Fitted, rows: Batch, walk: Walk, has_label: np.ndarray, class_names: Mapping[int, str]
) -> _Graded:
    """The labelled rows are judged by themselves, and so are those on which every call failed."""
    at = np.flatnonzero(has_label | (walk.answered_by < 0))
    if not has_label.any():
        rows, at = rows._replace(labels=None, loss=None, errors=None), np.arange(rows.rows)
    own, own_walk = rows.at(at), Walk(*(values[at] for values in walk))
    warnings = _diagnostics.about_labels(own, own_walk, class_names)

    cascade = fit.watch.cascade
    judged = _judging.afterwards(own, fit.standard)
    was_fitted_on_logged_loss = any(fit.standard.logged)
    if was_fitted_on_logged_loss and judged.loss_name == "zero_one":
        # These rows are graded right or wrong, so a row without an answer is one error, whatever
        # it lost on the fit's scale.
        cascade = cascade._replace(worst_loss=1.0)
    loss = _known_loss(cascade, own_walk, judged)
    claims, untested = _claims(fit, own, judged, loss)

    def on_all_rows(values: np.ndarray, fill: float) -> np.ndarray:
        every = np.full(rows.rows, fill, values.dtype)
        every[at] = values
        return every

    # A row without a label is still part of its cluster, and of the rows that labels stand for.
    claims = [
        claim._replace(values=on_all_rows(claim.values, 0), rows=on_all_rows(claim.rows, True))
        for claim in claims
    ]
    is_unmeasured = loss is None and was_fitted_on_logged_loss
    return _Graded(
        loss=None if loss is None else on_all_rows(loss, 0),
        counted=on_all_rows(judged.counted, True),
        loss_name="logged" if is_unmeasured else judged.loss_name,  # then it names the fit's
        by=None if loss is None else judged.by,
        claims=claims,
        warnings=warnings + untested,
    )


def _as_fitted(fitted: Certificate | Choice | Cascade) -> _Fitted:
    if isinstance(fitted, Choice):
        return _of_choice(fitted)
    if isinstance(fitted, Certificate):
        return _of_certificate(fitted)
    if not isinstance(fitted, Cascade):
        raise ValueError("fitted must be a Certificate, a Choice or a Cascade")
    count = len(fitted.fallback)
    return _Fitted(
        watch=Watch(cascade=fitted, names=_watching.numbered_names(count)),
        terms=_evaluation.Terms(target={}, claims=[]),
        standard=Standard(logged=[False] * count),
        failures=Failures(share=[0.0] * count, rows=0),
    )


def _of_choice(choice: Choice) -> _Fitted:
    curves = {}
    if choice.frontier.price.size:
        curves["fitted_frontier"] = [choice.frontier.price.tolist(), choice.frontier.loss.tolist()]
    return _Fitted(
        watch=_choice.watch_of(choice),
        terms=_terms(choice, choice.target),
        certified=choice.certified,
        baseline=choice.baseline,
        standard=Standard(
            logged=choice.logged,
            agrees_with=choice.baseline if choice.judged_by == "baseline" else None,
            abstains=choice.abstains,
        ),
        failures=Failures(share=[x["failed"] for x in choice.stages.values()], rows=choice.rows),
        curves=curves,
    )


def _of_certificate(certificate: Certificate) -> _Fitted:
    cascade = certificate.cascade
    bounded = "risk" if certificate.baseline is None else "within"
    target = {bounded: certificate.within, "delta": certificate.delta}
    if cascade.worst_loss != 1:
        target["max_loss"] = cascade.worst_loss
    watch = Watch(
        cascade=cascade,
        names=_watching.numbered_names(len(cascade.fallback)),
        profile=certificate.profile,
        watched=certificate.watched,
        measured_rows=certificate.rows,
        clusters=certificate.clusters,
    )
    return _Fitted(
        watch=watch,
        terms=_terms(certificate, target),
        certified=certificate.feasible,
        baseline=certificate.baseline,
        standard=Standard(logged=certificate.logged),
        failures=Failures(share=certificate.failed, rows=certificate.rows),
    )


def _terms(fitted: Certificate | Choice, target: dict[str, float]) -> _evaluation.Terms:
    per = None if fitted.clusters is None else fitted.per
    return _evaluation.Terms(
        target=target,
        claims=[],
        per=per,
        length=fitted.length,
        rule=fitted.cascade.to_dict,
    )


def _check_finished(walk: Walk, names: Sequence[str]) -> None:
    waiting = np.bincount(walk.wanted[walk.wanted >= 0])
    if waiting.any():
        name = names[int(waiting.argmax())]
        raise ValueError(
            f"{waiting.max()} rows still need {name}; route them to see which, and add its outputs "
            "for those"
        )


def _without_unrun_calls(fit: _Fitted, rows: Batch, walk: Walk) -> Batch:
    """With no output at hand where a blank only shows that a model was not run."""
    cascade, failures = fit.watch.cascade, fit.failures
    if fit.standard.agrees_with is not None:
        failures = _blanks.where_called(cascade, rows, walk, fit.standard.agrees_with)
    return rows._replace(known=rows.known & ~_blanks.not_run(cascade, rows, walk, failures))


def _known_loss(cascade: Cascade, walk: Walk, judged: Judged) -> np.ndarray | None:
    """Each row's, unless some row's is unknown."""
    loss = _cascade.kept_loss(cascade, walk, judged.losses)
    if (walk.wanted >= 0).any() or np.isnan(loss).any():
        return None
    return loss


def _claims(
    fit: _Fitted, rows: Batch, judged: Judged, loss: np.ndarray | None
) -> tuple[list[Claim], list[str]]:
    """What of the certificate these rows can test; and if nothing, a warning that says why."""
    fault = _why_untested(fit, rows, judged, loss)
    if fault is not None:
        return [], [fault]
    if loss is None or not fit.certified:
        return [], []
    target, cascade = fit.terms.target, fit.watch.cascade
    risk = Claim(
        what="the risk",
        values=loss,
        rows=judged.counted,
        counted=True,
        bound=target["risk"] if "risk" in target else target["within"],
        worst=cascade.worst_loss,
    )
    # A baseline never disagrees with itself.
    if fit.baseline is None or "risk" in target or judged.by == "reference":
        return [risk], []

    name = fit.watch.names[fit.baseline]
    walk = _cascade.alone(cascade, fit.baseline).walk(rows.stages, rows.known)
    floor = np.where(walk.wanted < 0, _cascade.kept_loss(cascade, walk, judged.losses), np.nan)
    is_drawn = np.ones(rows.rows, bool) if rows.audited is None else rows.audited
    if not is_drawn.any() or np.isnan(floor[is_drawn]).any():
        waiting = walk.wanted[is_drawn & (walk.wanted >= 0)]
        return [], [_needs_every_row(fit, waiting[0] if waiting.size else fit.baseline)]
    excess = risk._replace(
        what=f"the loss beyond that of {name}",
        values=np.where(is_drawn, loss - floor, 0),
        rows=judged.counted & is_drawn,
        paired=True,
    )
    return [excess], []


def _why_untested(fit: _Fitted, rows: Batch, judged: Judged, loss: np.ndarray | None) -> str | None:
    """What keeps these rows from giving the loss that was certified, if they were meant to."""
    baseline = fit.standard.agrees_with
    if fit.certified and baseline is not None and judged.by != "reference":
        if rows.labels is None:
            return _needs_every_row(fit, baseline)
        name = fit.watch.names[baseline]
        return f"the certificate is about agreement with {name}; to test it, leave out `labels`"
    if np.isnan(judged.losses).all() or judged.by is None:
        return None
    if loss is None:
        return "the risk is unknown, as some answers that were kept have no prediction or grade"
    if fit.certified and _judging.is_another_loss(judged, fit.standard):
        return _evaluation.about_another_loss()
    return None


def _needs_every_row(fit: _Fitted, stage: int) -> str:
    name = fit.watch.names[stage]
    return (
        f"the certificate was not tested, as that needs {name}'s output on every row, and blanks "
        f"no more often than its calls failed at fit; run {name} on all of a random sample of "
        "rows, as a router does with an audit"
    )


def _sum_of_called(cascade: Cascade, rows: Batch, walk: Walk) -> np.ndarray:
    """Each row's scores as one number, which only the outputs that it needed have a part in."""
    score = _cascade.as_read(cascade, rows.stages).score
    with np.errstate(invalid="ignore"):  # one stage's may be infinite and another's minus that
        return np.asarray(np.where(walk.turn > 0, score, 0).sum(-1))
