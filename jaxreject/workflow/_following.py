"""A saved cascade on new outputs: how far each row gets, and whether the rows have drifted."""

from typing import Any, NamedTuple

import numpy as np

from jaxreject.cascades._cascade import (
    feature_width,
    first_unknown,
    needs_prediction,
    walk_in_chunks,
)
from jaxreject.workflow import _arrivals
from jaxreject.workflow._arrivals import Arrivals
from jaxreject.workflow._inputs import grouping, offers
from jaxreject.workflow._inputs.options import ReadOptions
from jaxreject.workflow._judging import diagnostics, drift
from jaxreject.workflow._router import Router, schema_of
from jaxreject.workflow._scoring import stages


class Progress(NamedTuple):
    """For each row. A stage is given by its position, and none by -1."""

    answered_by: np.ndarray
    wanted: np.ndarray
    turn: np.ndarray  # [rows, stages]: 1 for the first call, and so on
    price: np.ndarray
    prediction: np.ndarray  # as text


def named(router: Router, stage: Any) -> dict[str, Any]:
    return offers.named(stage, [x.name for x in schema_of(router).stages if x.kind != "abstain"])


def read(
    router: Router, given: dict[str, Any], features: Any, options: ReadOptions, graded: bool
) -> Arrivals:
    offers.check_options(options)
    width = feature_width(router.cascade)
    if width and features is None:
        raise ValueError("this cascade learned from features; give --features")
    if not given and not width:
        first = router.names[int(np.asarray(router.cascade.rule[0])[0])]
        first = next(
            (name for name, x in router.fitted.get("stages", {}).items() if x["first"]), first
        )
        raise ValueError(f"give at least one model's outputs, as in --stage {first} FILE")
    reading = _arrivals.Reading(
        schema_of(router), width, needs_prediction(router.cascade), options, graded
    )
    found = _arrivals.read(reading, given, features if width else None)
    if features is not None and not width:
        found.warnings.append("--features was not read: the cascade does not use it")
    return found


def follow(router: Router, found: Arrivals) -> Progress:
    given = stages.side_by_side(found.columns, found.features)
    answered_by, turn = walk_in_chunks(router.cascade, given)
    wanted, rows = np.asarray(first_unknown(turn, found.known)), np.arange(found.ids.size)
    waiting = wanted >= 0
    # What follows an output that is not at hand is only a guess.
    turn = np.where(waiting[:, None] & (turn >= turn[rows, wanted, None]), 0, turn)
    answered_by = np.where(waiting, -1, answered_by)
    price = sum(np.where(x > 0, y.price, 0) for x, y in zip(turn.T, found.columns, strict=True))
    prediction = np.full(rows.size, "", object)
    for i, said in enumerate(found.answers):
        prediction[answered_by == i] = said[answered_by == i]
    return Progress(answered_by, wanted, turn, np.asarray(price), prediction)


def drifts(router: Router, found: Arrivals, progress: Progress, weights: Any = None) -> list[str]:
    """In the first stage's outputs; and, once every row is finished, in where rows are sent."""
    fitted, shares = router.fitted, []
    profile, known = fitted.get("profile"), _arrivals.vocabulary(schema_of(router))
    if profile and found.known[:, first := router.names.index(profile["stage"])].all():
        data, column = found.datasets[profile["stage"]], found.columns[first]
        if data.model.is_log:
            predicted = (own := data.predicted(None)) and own.at(
                np.argsort(found.places[profile["stage"]])
            )
        else:
            predicted = grouping.numbered(np.asarray(column.prediction))
        names = {} if data.model.is_log else {str(i): x for i, x in known.names().items()}
        shares += drift.against(profile, column.score, predicted, weights, names)
    if (progress.wanted < 0).all():
        called = np.average(progress.turn > 0, 0, weights)
        shares += [
            drift.Share("calls", f"sent to {name}", x["called"], float(now))
            for (name, x), now in zip(fitted.get("stages", {}).items(), called, strict=False)
        ]
    return drift.changes(
        shares, fitted.get("measured_rows", 0), drift.size(found.ids.size, weights)
    )


def about_calls(router: Router, found: Arrivals, progress: Progress) -> list[str]:
    turn, lost = progress.turn, (progress.answered_by < 0) & (progress.wanted < 0)
    warnings, ranges = [], router.fitted.get("score_ranges") or {}
    for i, (name, column) in enumerate(zip(router.names, found.columns, strict=True)):
        score = column.score[found.known[:, i]]
        far = diagnostics.about_range(score, ranges.get(name)) if score.size else []
        warnings += [f"{name}: {x}" for x in far]
        if failed := int((np.isnan(column.score) & (turn[:, i] > 0)).sum()):
            warnings.append(
                f"{name} is blank or NaN in {failed} rows that reached it, which were sent on as "
                "failed calls; leave out any row that it has not been run on yet"
            )
    return [*warnings, *([f"every model failed on {lost.sum()} rows"] if lost.any() else [])]
