"""A router's own log: the record of each request that it served, and reading those back.

A record has each model's score and answer as the router saw them, so reading it guesses nothing.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import numpy as np

from jaxreject._core.logs import GRADES
from jaxreject.workflow._inputs import opened
from jaxreject.workflow._inputs.answers import Answer
from jaxreject.workflow._inputs.spec import LOG, ModelSpec, ReadOptions, Spec
from jaxreject.workflow._inputs.stages import Stage

if TYPE_CHECKING:  # serving needs no Arrow
    from jaxreject.workflow._inputs.data_columns import Sheet

NOT_CALLED, FAILED, ANSWERED = "not called", "failed", "answered"
WHAT_IS_TAKEN = (
    "a cascade takes its models' outputs as --stage NAME SOURCE, or else its answers' records"
)
_LARGEST = float(np.finfo(np.float32).max)  # JSON has no infinite number

Record = dict[str, object]


class Call(NamedTuple):
    """What one model did for one request."""

    status: str = NOT_CALLED
    score: float | None = None
    prediction: Answer | None = None
    price: float | None = None


class Logged(NamedTuple):
    """A log as the inputs of a cascade's stages, each of which has every row."""

    spec: Spec  # that they are read by
    stages: list[Stage]  # whose prices they state in full
    given: dict[str, object]
    called: np.ndarray  # [rows, stages]
    audited: np.ndarray


def record(calls: Mapping[str, Call], audited: bool, features: np.ndarray | None) -> Record:
    """It is flat, and has the same keys for every request, so that it fits a table too."""
    fields: Record = {"audited": audited}
    for name, call in calls.items():
        fields[f"{name}_call"] = call.status
        fields[f"{name}_score"] = _finite(call.score)
        fields[f"{name}_prediction"] = call.prediction
        fields[f"{name}_price"] = call.price
    if features is not None:
        fields |= {f"feature_{i}": _finite(x) for i, x in enumerate(features.tolist())}
    return fields


def _finite(number: float | None) -> float | None:
    if number is None or math.isnan(number):
        return None
    return math.copysign(_LARGEST, number) if math.isinf(number) else number


def read(log: object, spec: Spec, stages: Sequence[Stage], options: ReadOptions) -> Logged:
    from jaxreject.workflow._formats import table as cells

    sheet = _sheet(log, spec, stages, options)
    given: dict[str, object] = {}
    models, called = {}, []
    for stage in stages:
        if stage.key not in spec.models:  # abstaining needs no call
            called.append(np.ones(len(sheet.table.columns[0]), bool))
            continue
        models[stage.key] = _as_logged(spec.models[stage.key], spec)
        called.append(_status(sheet, stage.name) != NOT_CALLED)
        given[stage.key] = _stage(sheet, stage.name, models[stage.key])
    if spec.features:
        columns = [_column(sheet, f"feature_{i}") for i in range(spec.features)]
        given["features"] = cells.numbers(sheet.table, columns)

    marks = np.char.lower(cells.texts(sheet.table.columns[_column(sheet, "audited")]).astype(str))
    _check_among(sheet, "audited", marks, ("true", "false", "1", "0"))
    reading = msgspec.structs.replace(spec.reading, keys=_other_keys(spec))
    return Logged(
        spec=msgspec.structs.replace(spec, models=models, feature_names=None, reading=reading),
        stages=[_in_full(stage, spec) for stage in stages],
        given=given,
        called=np.stack(called, -1),
        audited=np.isin(marks, ("true", "1")),
    )


def _sheet(log: object, spec: Spec, stages: Sequence[Stage], options: ReadOptions) -> "Sheet":
    from jaxreject.workflow._inputs.data_columns import sheet_of

    options = spec.options(options)
    entry = opened.open_inputs({"log": log}, options).by_name["log"]
    table = entry.readings[0]
    if opened.is_arrays(table) or "audited" not in (table.names or ()):
        raise ValueError(WHAT_IS_TAKEN)
    own = [title for title in table.names or () if title.startswith(_prefixes(stages))]
    return sheet_of(table, options.get("id_column"), classes=own, picked=())


def _prefixes(stages: Sequence[Stage]) -> tuple[str, ...]:
    return tuple(f"{stage.name}_" for stage in stages)


def _column(sheet: "Sheet", title: str) -> int:
    if title not in sheet.titles:
        raise ValueError(f"{sheet.table.name} has no column {title!r}; is it this cascade's log?")
    return sheet.titles.index(title)


def _status(sheet: "Sheet", name: str) -> np.ndarray:
    from jaxreject.workflow._formats.table import texts

    status = texts(sheet.table.columns[_column(sheet, f"{name}_call")])
    _check_among(sheet, f"{name}_call", status, (NOT_CALLED, FAILED, ANSWERED))
    return status


def _check_among(sheet: "Sheet", title: str, cells: np.ndarray, allowed: Sequence[str]) -> None:
    is_wrong = ~np.isin(cells, allowed)
    if is_wrong.any():
        row = int(is_wrong.argmax())
        place = sheet.table.place(row, _column(sheet, title))
        raise ValueError(f"{place}: {str(cells[row])!r:.40} is not one of {', '.join(allowed)}")


def _stage(sheet: "Sheet", name: str, model: ModelSpec) -> dict[str, np.ndarray | None]:
    """As a dict by role. The user may have added the column of a grade."""
    from jaxreject.workflow._inputs import columns

    roles = [*model.roles, *(role for role in GRADES if f"{name}_{role}" in sheet.titles)]
    as_text = model.words or None
    log = {
        role: columns.role_values(sheet.table, role, _column(sheet, f"{name}_{role}"), as_text)
        for role in roles
    }
    return {**log, "id": sheet.ids}


def _as_logged(fitted: ModelSpec, spec: Spec) -> ModelSpec:
    """A record gives a score, and an answer as the labels have it."""
    predicts = fitted.kind != LOG or "prediction" in fitted.roles
    roles = ("score", "prediction", "price") if predicts else ("score", "price")
    return ModelSpec(
        kind=LOG,
        roles=dict.fromkeys(roles),
        words=fitted.words and not spec.classes,
        label_base=spec.label_base or None,
    )


def _in_full(stage: Stage, spec: Spec) -> Stage:
    return stage._replace(price=1.0) if stage.key in spec.models else stage


def _other_keys(spec: Spec) -> dict[str, str]:
    keys = spec.reading.keys
    return {name: key for name, key in keys.items() if name not in (*spec.models, "features")}
