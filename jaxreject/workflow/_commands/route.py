"""A saved cascade's routes for new rows, as far as the outputs at hand allow."""

import os
from collections.abc import Sequence
from typing import NamedTuple, Unpack

import numpy as np

from jaxreject import cascades
from jaxreject.workflow._commands import arguments
from jaxreject.workflow._formats.arrays import NoRows
from jaxreject.workflow._formats.writing import check_file, write_csv
from jaxreject.workflow._inputs import alignment, answers, loading, stages
from jaxreject.workflow._inputs.dataset import Dataset
from jaxreject.workflow._inputs.spec import ReadOptions, Spec
from jaxreject.workflow._inputs.stages import Column, Stage
from jaxreject.workflow._results import Routes
from jaxreject.workflow._saved import choices
from jaxreject.workflow._saved.router import Router

_WRITTEN = ("id", "answered_by", "prediction", "called", "price", "next")


class NewRows(NamedTuple):
    """What a router's stages said on some rows."""

    columns: list[Column]
    outputs: cascades.Stages
    known: np.ndarray  # [rows, stages]: whose output is at hand
    warnings: list[str]


def route(
    router: Router | str | os.PathLike[str],
    stage: stages.Entries = (),
    *,
    out: str | os.PathLike[str] | None = None,
    features: object = None,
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
    given, unread = inputs(saved, stage, features)
    check_file(out, router, features, *given.values())
    try:
        data = loading.read_by(saved._spec, given, options)
    except NoRows:  # an empty batch is no fault
        routes = _no_routes()
    else:
        routes = _routes(saved, data, unread)
    if out is not None:
        write_csv(out, {name: getattr(routes, name) for name in _WRITTEN})
    return routes


def inputs(
    router: Router, stage: stages.Entries, features: object
) -> tuple[dict[str, object], list[str]]:
    """The stages that were given, and the features if the router takes any; and a warning."""
    sources = _sources(router, stage)
    if router._spec.features:
        if features is None:
            raise ValueError("this cascade learned from features; give --features")
        return sources | {"features": features}, []
    if not sources:
        firsts = [name for name, figures in router._record.stages.items() if figures.first]
        example = [*firsts, *router._models][0]
        raise ValueError(f"give at least one model's outputs, as in --stage {example} FILE")
    if features is not None:
        return sources, ["--features was not read: the cascade does not use it"]
    return sources, []


def new_rows(router: Router, data: Dataset, priced: Sequence[Stage] | None = None) -> NewRows:
    """The stages are `priced` otherwise if the rows come from the router's own log."""
    columns = [stages.column(data, stage) for stage in priced or router._stages]
    known = np.stack([column.known for column in columns], -1)
    if router._abstains:  # which needs no call
        known[:, -1] = True
    warnings = []
    for stage, column in zip(router._stages, columns, strict=True):
        warnings += _about_stage(stage, column, data)
        _check_predicts(router, stage, column, data)
    outputs = stages.side_by_side(data, columns)
    if router.cascade.needs_prediction and outputs.prediction is None:  # no call was made yet
        outputs = outputs._replace(prediction=np.full(known.shape, np.nan))
    return NewRows(columns=columns, outputs=outputs, known=known, warnings=warnings)


def _kept_answers(
    router: Router, data: Dataset, columns: list[Column], answered_by: np.ndarray
) -> np.ndarray:
    """Named or numbered as the classes are, or else as the log gave them; None for no answer."""
    kept = np.full(data.kept.size, None)
    for position, (stage, column) in enumerate(zip(router._stages, columns, strict=True)):
        rows = answered_by == position
        if router._spec.classes and column.prediction is not None:
            names = np.array([*data.vocabulary.typed_names().values(), None], object)
            kept[rows] = names[column.prediction[rows]]
        elif "prediction" in _roles(stage, data):
            kept[rows] = _as_logged(router._spec, stage, data)[data.kept[rows]]
    return kept


def _sources(router: Router, stage: stages.Entries) -> dict[str, object]:
    """By their inputs' names, in the router's order."""
    entries = stages.entries(stage, "NAME SOURCE")
    named = {name: source for name, (source,) in entries.items() if source is not None}
    for name in named:
        if name not in router._models:
            has = ", ".join(router._models)
            raise ValueError(f"the cascade has no model {name!r}; it has {has}")
    return {stages.key(name): named[name] for name in router._models if name in named}


def _routes(router: Router, data: Dataset, unread: list[str]) -> Routes:
    rows = new_rows(router, data)
    walk, _, warnings = router._choice.follow(
        rows.outputs,
        rows.known,
        clusters=arguments.clusters(data),
        answers=stages.written_answers(data, router._stages),
        class_names=data.vocabulary.names(),
    )
    names = np.array([*router.names, ""], object)  # the last is for -1
    kept = _kept_answers(router, data, rows.columns, walk.answered_by)
    return Routes(
        id=alignment.names_of_rows(data.anchor),
        answered_by=names[walk.answered_by],
        prediction=_typed(kept, router._spec),
        called=_joined_calls(walk.turn, names),
        price=walk.total(rows.outputs.price),
        next=names[walk.wanted],
        inputs=data.inputs(),
        warnings=data.warnings + unread + rows.warnings + warnings,
    )


def _no_routes() -> Routes:
    text = np.empty(0, object)
    return Routes(
        id=text,
        answered_by=text,
        prediction=text,
        called=text,
        price=np.empty(0),
        next=text,
        inputs={},
        warnings=[],
    )


def _joined_calls(turn: np.ndarray, names: np.ndarray) -> np.ndarray:
    """For each row, the names of the stages that it called, in order and joined by "+"."""
    called = np.full(len(turn), "", object)
    for number in range(1, turn.max() + 1):
        rows, stage = np.nonzero(turn == number)
        joiner = "" if number == 1 else "+"
        called[rows] += (joiner + names)[stage]
    return called


def _roles(stage: Stage, data: Dataset) -> set[str]:
    """Those of the log that was given for a stage, if one was."""
    source = data.sources.get(stage.key)
    return set() if source is None or source.log is None else set(source.log.values)


def _about_stage(stage: Stage, column: Column, data: Dataset) -> list[str]:
    warnings = []
    is_log = stage.key in data.models and data.models[stage.key].is_log
    if is_log and stage.mean_price is not None and "price" not in _roles(stage, data):
        warnings.append(f"{stage.name} was fitted with a price for each row; its mean is used")
    if column.too_sure:
        warnings.append(
            f"{stage.name}: {column.too_sure} of {column.known.sum()} scores lie far outside the "
            "fitted range, on its sure side, and are taken as NaN; are they on the same scale?"
        )
    return warnings


def _check_predicts(router: Router, stage: Stage, column: Column, data: Dataset) -> None:
    if not router.cascade.needs_prediction or stage.key not in data.models:
        return
    if column.prediction is None and choices.predicts(router._spec.models[stage.key]):
        raise ValueError(
            f"{stage.key}: the cascade learned from its predictions, which "
            f"{data.sources[stage.key].name} does not give; add the role prediction"
        )


def _as_logged(spec: Spec, stage: Stage, data: Dataset) -> np.ndarray:
    """A log's answers on all its rows. Numbers that were fitted are counted as the labels were."""
    source, fitted = data.sources[stage.key], spec.models[stage.key]
    if "prediction" not in fitted.roles:
        return answers.as_given(source, 0, False)
    step = spec.label_base - (fitted.label_base or 0)
    return answers.as_given(source, step, not fitted.words)


def _typed(kept: np.ndarray, spec: Spec) -> np.ndarray:
    """Numbers as an array of numbers, unless some are missing. Among words, none is blank."""
    kinds = set(map(type, kept))
    if kinds <= {int, float}:
        return np.array(kept.tolist())
    has_numbers = bool(kinds & {int, float}) or _was_numbered(spec)
    if has_numbers and str not in kinds:
        return kept
    return np.array(["" if answer is None else answer for answer in kept], object)


def _was_numbered(spec: Spec) -> bool:
    """Whether the fitted answers were numbers."""
    if spec.classes:
        classes = answers.Vocabulary(spec.classes, spec.class_names or ()).typed_names()
        return all(isinstance(name, int) for name in classes.values())
    predicting = [model for model in spec.models.values() if "prediction" in model.roles]
    return bool(predicting) and not any(model.words for model in predicting)
