"""A saved cascade's routes for new rows, as far as the outputs at hand allow."""

import os
from typing import Any, Unpack

import numpy as np

from jaxreject.cascades._cascade import (
    feature_width,
    first_unknown,
    needs_prediction,
    walk_in_chunks,
)
from jaxreject.workflow import _arrivals as arrivals
from jaxreject.workflow._arrivals import Arrivals
from jaxreject.workflow._formats.writing import check_file, write_csv
from jaxreject.workflow._inputs import offers
from jaxreject.workflow._inputs.options import ReadOptions
from jaxreject.workflow._judging import diagnostics
from jaxreject.workflow._results import Routes
from jaxreject.workflow._router import Router, schema_of
from jaxreject.workflow._scoring import stages


def route(
    router: Router | str | os.PathLike[str],
    stage: Any = (),
    *,
    out: str | os.PathLike[str] | None = None,
    features: Any = None,
    **options: Unpack[ReadOptions],
) -> Routes:
    """Route each row as far as the outputs allow, and write the CSV file `out` if given.

    `stage` lists (name, source), or maps names to sources, for the models that have been run. The
    longest input sets the rows; a shorter one is matched by id, or by row number if the longest has
    no ids. A blank output is a failed call. `next` names the model that a row still needs.
    Give `features` if the router learned from some.
    """
    saved = router if isinstance(router, Router) else Router.load(router)
    schema, width = schema_of(saved), feature_width(saved.cascade)
    given = offers.named(stage, [x.name for x in schema.stages if x.kind != "abstain"])
    offers.check_options(options)
    check_file(out, router, features, *given.values())
    if width and features is None:
        raise ValueError("this cascade learned from features; give --features")
    if not given and not width:
        first = saved.names[int(np.asarray(saved.cascade.rule[0])[0])]
        raise ValueError(f"give at least one model's outputs, as in --stage {first} FILE")
    reading = arrivals.Reading(schema, width, needs_prediction(saved.cascade), options)
    found = arrivals.read(reading, given, features if width else None)
    routes = _routes(saved, found) if found.ids.size else _no_routes()
    if features is not None and not width:
        routes.warnings.append("--features was not read: the cascade does not use it")
    if out is not None:
        write_csv(out, dict(zip(Routes._fields[:6], routes[:6], strict=True)))
    return routes


def _routes(router: Router, found: Arrivals) -> Routes:
    given = stages.side_by_side(found.columns, found.features)
    answered_by, turn = walk_in_chunks(router.cascade, given)
    wanted, rows = np.asarray(first_unknown(turn, found.known)), np.arange(found.ids.size)
    waiting = wanted >= 0
    # What follows an output that is not at hand is only a guess.
    turn = np.where(waiting[:, None] & (turn >= turn[rows, wanted, None]), 0, turn)
    answered_by = np.where(waiting, -1, answered_by)
    names = np.array([*router.names, ""], object)
    price = sum(np.where(x > 0, y.price, 0) for x, y in zip(turn.T, found.columns, strict=True))
    prediction = np.full(rows.size, "", object)
    for i, said in enumerate(found.answers):
        prediction[answered_by == i] = said[answered_by == i]
    warnings = found.warnings + _about_routes(router, found, turn, (answered_by < 0) & ~waiting)
    columns = names[answered_by], prediction, _joined(turn, names), np.asarray(price), names[wanted]
    return Routes(found.ids, *columns, found.inputs, warnings)


def _no_routes() -> Routes:
    text = np.empty(0, object)
    return Routes(text, text, text, text, np.empty(0), text, {}, [])


def _joined(turn: np.ndarray, names: np.ndarray) -> np.ndarray:
    """The names of the stages called, in the order of the calls."""
    joined = np.full(len(turn), "", object)
    for k in range(1, turn.max() + 1):
        rows, stage = np.nonzero(turn == k)
        joined[rows] += ("+" + names if k > 1 else names)[stage]
    return joined


def _about_routes(router: Router, found: Arrivals, turn: np.ndarray, lost: np.ndarray) -> list[str]:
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
