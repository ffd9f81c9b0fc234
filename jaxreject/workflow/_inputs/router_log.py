"""A router's own log: the record of each request that it served, and reading those back.

A record has each model's score and answer as the router saw them, so reading it guesses nothing.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import numpy as np

from jaxreject._core.logs import GRADES
from jaxreject._core.text import folded
from jaxreject.workflow._formats.arrays import in_memory
from jaxreject.workflow._inputs import logs, opened
from jaxreject.workflow._inputs.answers import Answer
from jaxreject.workflow._inputs.source import Source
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
        status = _words(sheet, f"{stage.name}_call", (NOT_CALLED, FAILED, ANSWERED))
        called.append(status != NOT_CALLED)
        given[stage.key] = _stage(sheet, stage.name, models[stage.key])
    if spec.features:
        columns = [_column(sheet, f"feature_{i}") for i in range(spec.features)]
        given["features"] = cells.numbers(sheet.table, columns)

    marks = _words(sheet, "audited", ("true", "false", "1", "0"))
    reading = msgspec.structs.replace(spec.reading, keys=_other_keys(spec))
    return Logged(
        spec=msgspec.structs.replace(spec, models=models, feature_names=None, reading=reading),
        stages=[_in_full(stage, spec) for stage in stages],
        given=given,
        called=np.stack(called, -1),
        audited=np.isin(marks, ("true", "1")),
    )


def _sheet(log: object, spec: Spec, stages: Sequence[Stage], options: ReadOptions) -> "Sheet":
    """Where a text file has several readings, they are settled as for any other input."""
    inputs = opened.open_inputs({"log": log}, spec.options(options), spec)

    def any_column(entry: opened.Input, contents: opened.Contents) -> Source:
        sheet = _as_sheet(entry, contents, stages)
        rows = np.zeros(len(sheet.table.columns[0]))
        return sheet.describe(Source.of(in_memory(sheet.table.name, rows)), key=None)

    # A column of ids may be another input's, so it is looked for once all are open.
    dataclasses.replace(inputs, new_id_column=None).sources(any_column)
    entry = inputs.by_name["log"]
    return _as_sheet(entry, entry.readings[0], stages)


def _as_sheet(entry: opened.Input, contents: opened.Contents, stages: Sequence[Stage]) -> "Sheet":
    from jaxreject.workflow._inputs.data_columns import sheet_of

    telling = {"audited", *(folded(f"{stage.name}_call") for stage in stages)}
    if opened.is_arrays(contents) or telling.isdisjoint(map(folded, contents.names or ())):
        raise ValueError(WHAT_IS_TAKEN)
    if entry.key is not None:
        raise ValueError(f"{contents.name} is read whole, as a log; leave out ':{entry.key}'")
    prefixes = tuple(folded(f"{stage.name}_") for stage in stages)
    own = [title for title in contents.names or () if folded(title).startswith(prefixes)]
    return sheet_of(contents, entry.id_column, classes=own, picked=())


def _column(sheet: "Sheet", title: str) -> int:
    found = sheet.titled(title)
    if not found:
        raise ValueError(f"{sheet.table.name} has no column {title!r}; is it this cascade's log?")
    return found[0]


def _words(sheet: "Sheet", title: str, allowed: Sequence[str]) -> np.ndarray:
    """The column's cells as the `allowed` words, whatever their case and spacing."""
    from jaxreject.workflow._formats.table import texts

    column = _column(sheet, title)
    cells = texts(sheet.table.columns[column])
    word_of = {folded(word): word for word in allowed}
    read_as = {}
    for cell in dict.fromkeys(cells):
        if folded(cell) not in word_of:
            place = sheet.table.place(int((cells == cell).argmax()), column)
            raise ValueError(f"{place}: {cell!r:.40} is not one of {', '.join(allowed)}")
        read_as[cell] = word_of[folded(cell)]
    return np.array([read_as[cell] for cell in cells])


def _stage(sheet: "Sheet", name: str, model: ModelSpec) -> Source:
    """With the table's ids, lines and warnings. The user may have added the column of a grade."""
    from jaxreject.workflow._inputs.columns import role_values

    grades = [role for role in GRADES if sheet.titled(f"{name}_{role}")]
    columns = {role: _column(sheet, f"{name}_{role}") for role in (*model.roles, *grades)}
    as_text = model.words or None
    arrays = {role: role_values(sheet.table, role, i, as_text) for role, i in columns.items()}
    log = logs.from_arrays(sheet.table.name, arrays, titles=dict.fromkeys(columns))
    return sheet.describe(log, key=None)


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
