"""A saved cascade's routes for new rows, as far as the outputs at hand allow."""

import os
from typing import Any, Unpack

import numpy as np

from jaxreject.workflow import _following
from jaxreject.workflow._arrivals import Arrivals
from jaxreject.workflow._formats.writing import check_file, write_csv
from jaxreject.workflow._inputs.options import ReadOptions
from jaxreject.workflow._judging import drift
from jaxreject.workflow._results import Routes
from jaxreject.workflow._router import Router


def route(
    router: Router | str | os.PathLike[str],
    stage: Any = (),
    *,
    out: str | os.PathLike[str] | None = None,
    features: Any = None,
    **options: Unpack[ReadOptions],
) -> Routes:
    """Route each row as far as the outputs allow.

    The longest input sets the rows; a shorter one is matched by id, or by row number if the longest
    has no ids. A blank output is a failed call.

    Args:
        router: A `Router`, or the path of its file.
        stage: A list of (name, source), or a dict of sources by name, for the models that have been
            run.
        out: A CSV file for the routes.
        features: `[rows, width]`, if the router learned from some.
        **options: Any of `ReadOptions`.

    Returns:
        The `Routes`, whose `next` names the model that a row still needs.
    """
    saved = router if isinstance(router, Router) else Router.load(router)
    given = _following.named(saved, stage)
    check_file(out, router, features, *given.values())
    found = _following.read(saved, given, features, options, graded=False)
    routes = _routes(saved, found) if found.ids.size else _no_routes()
    if out is not None:
        write_csv(out, dict(zip(Routes._fields[:6], routes[:6], strict=True)))
    return routes


def _routes(router: Router, found: Arrivals) -> Routes:
    progress, names = _following.follow(router, found), np.array([*router.names, ""], object)
    return Routes(
        id=found.ids,
        answered_by=names[progress.answered_by],
        prediction=progress.prediction,
        called=_joined(progress.turn, names),
        price=progress.price,
        next=names[progress.wanted],
        inputs=found.inputs,
        warnings=[
            *found.warnings,
            *_following.about_calls(router, found, progress),
            *drift.warning(_following.drifts(router, found, progress)),
        ],
    )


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
