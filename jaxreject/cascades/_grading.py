"""What a cascade lost on new rows, and which claims of its certificate they can test."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxreject.cascades import _cascade, _diagnostics, _judging
from jaxreject.cascades._batch import Batch
from jaxreject.cascades._cascade import Cascade, Walk
from jaxreject.cascades._judging import Judged
from jaxreject.cascades._promise import Promise
from jaxreject.monitoring import _evaluation
from jaxreject.monitoring._claims import Claim


class Graded(NamedTuple):
    """What the labels or grades say. A row that has none has a loss of 0."""

    loss: np.ndarray | None
    counted: np.ndarray  # the rows whose mean loss is the risk
    loss_name: str
    by: str | None
    claims: list[Claim]
    warnings: list[str]


def graded(
    fit: Promise, rows: Batch, walk: Walk, has_label: np.ndarray, class_names: Mapping[int, str]
) -> Graded:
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
    if rows.audited is not None and any(claim.paired for claim in claims):
        claims, untested = _on_the_audit(claims, rows, rows.audited, is_lost=walk.answered_by < 0)
    is_unmeasured = loss is None and was_fitted_on_logged_loss
    return Graded(
        loss=None if loss is None else on_all_rows(loss, 0),
        counted=on_all_rows(judged.counted, True),
        loss_name="logged" if is_unmeasured else judged.loss_name,  # then it names the fit's
        by=None if loss is None else judged.by,
        claims=claims,
        warnings=warnings + untested,
    )


def _on_the_audit(
    claims: list[Claim], rows: Batch, audited: np.ndarray, is_lost: np.ndarray
) -> tuple[list[Claim], list[str]]:
    """A gap is known only where the baseline was called at random, so only those rows count."""
    if rows.labelling is not None:
        drawn = rows.labelling.at(audited & ~is_lost)
        # Unequal chances may or may not allow for the audit, and either reading can bias the gap.
        if not drawn.labelled.all() and np.ptp(drawn.chances) > 0:
            return [], [
                "the certificate was not tested, as the audited rows had unequal chances of a "
                "label, and some have none; give only the days whose audited rows all have labels"
            ]
    return [claim._replace(counted=audited, audited=True) for claim in claims], []


def _known_loss(cascade: Cascade, walk: Walk, judged: Judged) -> np.ndarray | None:
    """Each row's, unless some row's is unknown."""
    loss = _cascade.kept_loss(cascade, walk, judged.losses)
    if (walk.wanted >= 0).any() or np.isnan(loss).any():
        return None
    return loss


def _claims(
    fit: Promise, rows: Batch, judged: Judged, loss: np.ndarray | None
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
        paired=True,
    )
    return [excess], []


def _why_untested(fit: Promise, rows: Batch, judged: Judged, loss: np.ndarray | None) -> str | None:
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


def _needs_every_row(fit: Promise, stage: int) -> str:
    name = fit.watch.names[stage]
    return (
        f"the certificate was not tested, as that needs {name}'s output on every row, and blanks "
        f"no more often than its calls failed at fit; run {name} on all of a random sample of "
        "rows, as a router does with an audit"
    )
