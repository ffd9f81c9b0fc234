"""`evaluate`, for a cascade."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from jaxreject.workflow import _arrivals, _following
from jaxreject.workflow._arrivals import Arrivals
from jaxreject.workflow._following import Progress
from jaxreject.workflow._inputs import align, answers, classes, grouping, labels, marks
from jaxreject.workflow._inputs.grouping import Groups
from jaxreject.workflow._inputs.options import Expected, ReadOptions
from jaxreject.workflow._inputs.read import read_all
from jaxreject.workflow._inputs.source import Source
from jaxreject.workflow._judging import claims, diagnostics, drift, tallies
from jaxreject.workflow._judging.claims import Claim
from jaxreject.workflow._results import Evaluation
from jaxreject.workflow._router import Router, schema_of


class _Marks(NamedTuple):
    """`keep` picks the rows that count, and the rest are for those rows."""

    keep: np.ndarray
    truth: Groups | None
    weights: np.ndarray | None
    groups: Groups | None
    warnings: list[str]


def evaluated(
    router: Router, stage: Any, given: dict[str, Any], options: ReadOptions
) -> Evaluation:
    found = _following.read(
        router, _following.named(router, stage), given["features"], options, True
    )
    progress = _finished(router, found)
    marked = _marks(router, found, given, options)
    keep, weights, answered_by = marked.keep, marked.weights, progress.answered_by[marked.keep]
    losses, judged_by = _losses(router, found, marked)
    loss = _of_answers(losses, answered_by)
    kinds = np.array([*(x.kind for x in schema_of(router).stages), "abstain"])
    error = loss if router.fitted.get("loss_name") == "zero_one" else None
    rows = tallies.Decided(kinds[answered_by] != "abstain", keep[keep], loss, error, weights)
    tested, untested = _claims(router, losses, loss, judged_by)
    refuted = claims.contradictions(tested or [], weights, None)
    every = np.zeros(keep.size)
    every[keep] = 1 if weights is None else weights
    drifts = _following.drifts(router, found, progress, every)
    price = tallies.means(progress.price[keep], True, weights, tallies.everyone(keep.sum()))
    warnings = [*found.warnings, *marked.warnings, *_following.about_calls(router, found, progress)]
    return Evaluation(
        **tallies.overall(rows),
        price=price.listed()[0],
        price_interval=price._replace(binary=False).intervals()[0],
        loss=router.fitted.get("loss_name", "zero_one"),
        judged_by=None if loss is None else judged_by,
        target=router.fitted.get("target") or {},
        drift=bool(drifts),
        drifts=drifts,
        contradicted=None if tested is None else bool(refuted),
        contradictions=refuted,
        by_class=tallies.by_class(rows, marked.truth),
        by_group=tallies.by_group(rows, marked.groups) if marked.groups else None,
        inputs=found.inputs,
        warnings=[*warnings, *drift.warning(drifts), *untested, *_about_labels(progress, marked)],
        curves=_curves(router),
    )


def _curves(router: Router) -> dict[str, Any]:
    points = router.fitted.get("frontier") or ()
    curve = [[x[key] for x in points] for key in ("price", "loss")]
    return {"fitted_frontier": curve} if points else {}


def _about_labels(progress: Progress, marked: _Marks) -> list[str]:
    """Labels that have nothing in common with the answers would count every one as wrong."""
    if marked.truth is None:
        return []
    said, truth = grouping.answered(progress.prediction[marked.keep]), marked.truth
    if not said.names:
        return ["the stages give no predictions, so the labels only name each row's class"]
    own = said.among(truth.names)
    if (own < 0).all() and said.names[0].isdecimal() != truth.names[0].isdecimal():
        raise ValueError(
            f"the labels and the answers have nothing in common ({truth.names[0]!r:.30} and "
            f"{said.names[0]!r:.30}); give both by name, or both by number"
        )
    if len(truth.names) > 1 and diagnostics.by_chance(own, truth.member, np.zeros(own.size)):
        return ["the answers match the labels only at chance level; are the rows in order?"]
    return []


def _finished(router: Router, found: Arrivals) -> Progress:
    if not found.ids.size:
        raise ValueError("the stages hold no rows")
    progress = _following.follow(router, found)
    if waiting := Counter(progress.wanted[progress.wanted >= 0].tolist()):
        stage, count = waiting.most_common(1)[0]
        raise ValueError(
            f"{count} rows still need {router.names[stage]}; jaxreject route says which, and "
            "--stage takes its outputs"
        )
    return progress


def _marks(router: Router, found: Arrivals, given: dict[str, Any], options: ReadOptions) -> _Marks:
    assert found.whole is not None
    whole, expected = found.whole, Expected(masked=given["weights"] is not None)
    read = {
        name: _in_order(read_all({name: x}, options, expected)[name], whole, options)
        for name, x in given.items()
        if x is not None and name != "features"
    }
    weights = marks.weights(read["weights"], whole) if "weights" in read else None
    keep, truth = np.ones(whole.rows, bool) if weights is None else weights > 0, None
    if "labels" in read:
        truth = _truth(router, marks.filled(read["labels"], keep), whole, options)
        keep &= truth.member >= 0
    if not keep.any():
        raise ValueError("every row has weight 0 or the ignored label")
    groups = marks.groups(read["groups"], whole).at(keep) if "groups" in read else None
    warnings = [x for source in read.values() for x in source.warnings]
    return _Marks(
        keep, truth and truth.at(keep), None if weights is None else weights[keep], groups, warnings
    )


def _in_order(source: Source, whole: Source, options: ReadOptions) -> Source:
    if source.rows != whole.rows:
        labels.check_one_a_row(source, whole)
        return source
    return source.at(np.argsort(align.among(source, whole, options.get("align"))))


def _truth(router: Router, given: Source, whole: Source, options: ReadOptions) -> Groups:
    """By the labels' names, spelled as the stages' answers are; an ignored row is in none."""
    saved = schema_of(router)
    if known := _arrivals.classes_like(whole, saved):
        if given.titles and given.width > 1:
            given = classes.arranged(given, None, None, classes.Owner("the cascade", known.titles))
        base = options.get("label_base")
        base = saved.label_base or None if base is None else base
        numbers = labels.class_indices(given, known, options.get("ignore_label"), base)[0]
        return grouping.answered(_arrivals.vocabulary(saved).as_text(numbers))
    if options.get("classes") is not None or options.get("label_base") not in (
        None,
        saved.label_base,
    ):
        raise ValueError(
            "this cascade has no list of classes, so give the labels as route gives its "
            "predictions, without --classes or --label-base"
        )
    labels.check_one_a_row(given, whole)
    found = grouping.answered(given.whole().ravel())
    if (found.member < 0).any():
        raise ValueError(f"{given.place(int(found.member.argmin()))}: no label")
    ignored = answers.spelling(str(options.get("ignore_label")))
    names = [x for x in found.names if x != ignored or options.get("ignore_label") is None]
    return Groups(tuple(names), found.among(names))


def _losses(router: Router, found: Arrivals, marked: _Marks) -> tuple[np.ndarray, str]:
    """[kept rows, stages], with NaN where it is unknown; and what they were judged by."""
    keep, truth, judged_by = marked.keep, marked.truth, "labels"
    if truth is None and router.fitted.get("judged_by") == "baseline":
        baseline = router.names.index(router.fitted["baseline"])
        truth = (
            grouping.answered(found.answers[baseline][keep])
            if found.known[:, baseline].all()
            else None
        )
        judged_by = "reference"
    losses = np.full(found.known[keep].shape, np.nan)
    for i, (stage, column) in enumerate(zip(schema_of(router).stages, found.columns, strict=True)):
        said = found.answers[i][keep]
        if stage.kind == "abstain":
            losses[:, i] = 0
        elif (
            truth
            and (column.loss is None or router.fitted.get("loss_name") == "zero_one")
            and any(said)
        ):
            wrong = grouping.answered(said).among(truth.names) != truth.member
            losses[:, i] = np.where(found.known[keep, i], wrong & (truth.member >= 0), np.nan)
        elif column.loss is not None:
            losses[:, i], judged_by = column.loss[keep], "labels" if marked.truth else "log"
    return losses, judged_by


def _of_answers(losses: np.ndarray, answered_by: np.ndarray) -> np.ndarray | None:
    """A row on which every call failed is an error."""
    loss = np.where(answered_by < 0, 1, losses[np.arange(answered_by.size), answered_by])
    return None if np.isnan(loss).any() else loss


def _claims(
    router: Router, losses: np.ndarray, loss: np.ndarray | None, judged_by: str
) -> tuple[list[Claim] | None, list[str]]:
    """None if these rows cannot test them, with the reason if that is not plain."""
    fitted = router.fitted
    if loss is None:
        unknown = "the risk is unknown, as some answers that were kept have no prediction or grade"
        return None, [unknown] if judged_by == "labels" and not np.isnan(losses).all() else []
    if not fitted.get("certified"):
        return [], []
    target, name = fitted["target"], fitted["baseline"]
    if (fitted["judged_by"] == "baseline") != (judged_by == "reference"):
        return None, [
            f"the certificate is about agreement with {name}; to test it, leave out --labels"
        ]
    if "risk" in target or judged_by == "reference":
        return [Claim("the risk", loss, True, target.get("risk", target.get("within")))], []
    floor = losses[:, router.names.index(name)]
    if np.isnan(floor).any():
        return None, [f"the certificate was not tested, as that needs {name}'s output on every row"]
    return [
        Claim(f"the loss beyond that of {name}", loss - floor, True, target["within"], paired=True)
    ], []
