"""New outputs for a saved cascade, read as they were fitted and matched to their rows."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxreject._policy.outputs import LOG
from jaxreject.workflow._formats.arrays import NoRows
from jaxreject.workflow._inputs import align, answers, loading, pairing, panel, roles
from jaxreject.workflow._inputs.dataset import Dataset, Model
from jaxreject.workflow._inputs.options import Expected, ReadOptions
from jaxreject.workflow._inputs.read import read_all
from jaxreject.workflow._inputs.source import Source
from jaxreject.workflow._inputs.vocabulary import Vocabulary
from jaxreject.workflow._saved import schemas
from jaxreject.workflow._scoring import stages
from jaxreject.workflow._scoring.stages import Column


class Reading(NamedTuple):
    saved: schemas.Cascade2
    features: int  # how many the cascade takes
    needs_prediction: bool
    options: ReadOptions
    graded: bool = False  # whether a log's own grades are wanted


class Arrivals(NamedTuple):
    """For every stage and row. Where a stage is not `known`, its column holds a stand-in."""

    ids: np.ndarray
    known: np.ndarray  # [rows, stages]
    columns: list[Column]
    answers: list[np.ndarray]  # as text
    features: np.ndarray | None
    inputs: dict[str, dict[str, str]]
    warnings: list[str]
    datasets: dict[str, Dataset]  # of the stages that were given, with their own rows
    places: dict[str, np.ndarray]  # where those rows stand among all
    whole: Source | None


def read(reading: Reading, given: dict[str, Any], features: Any) -> Arrivals:
    saved, how, words = reading.saved, reading.options.get("align"), dict(reading.saved.answers)
    if how == "shared":
        raise ValueError("route gives every row a line, so --align shared does not apply")
    datasets = {}
    for stage in (x for x in saved.stages if x.name in given):
        with contextlib.suppress(NoRows), _about(f"stage {stage.name}"):
            datasets[stage.name] = _dataset(reading, stage, given[stage.name], words)
    sources = [x.model.source for x in datasets.values()]
    extra = _features(reading, features, bool(sources))
    inputs = {f"stage {name}": x.inputs()["model"] for name, x in datasets.items()}
    warnings = [x for data in datasets.values() for x in data.warnings] + list(
        extra.warnings if extra else ()
    )
    if not sources and not extra:
        return Arrivals(np.empty(0, object), np.empty(0), [], [], None, {}, [], {}, {}, None)
    whole = _whole(sources, extra)
    places = {name: align.among(x.model.source, whole, how) for name, x in datasets.items()}
    spread = [
        _spread(x, datasets.get(x.name), places.get(x.name), whole, reading) for x in saved.stages
    ]
    known, columns, said = zip(*spread, strict=True)
    values = extra.take(np.argsort(align.among(extra, whole, how))) if extra else None
    ids = align.names_of_rows(whole)
    return Arrivals(
        ids,
        np.stack(known, -1),
        [*columns],
        [*said],
        values,
        inputs,
        warnings,
        datasets,
        places,
        whole,
    )


@contextlib.contextmanager
def _about(what: str) -> Iterator[None]:
    """The readers are those of `apply`, so their messages speak of a rejector."""
    try:
        yield
    except NoRows:
        raise
    except ValueError as error:
        message = str(error).replace("the rejector", "the cascade").removeprefix(f"{what}: ")
        raise ValueError(f"{what}: {message}") from error


def _dataset(reading: Reading, stage: schemas.Stage, given: Any, words: dict[str, int]) -> Dataset:
    columns: dict[str, str | None] = dict(stage.log_columns.items())
    grades = reading.saved.fitted.get("grades", {}).get(stage.name, {}) if reading.graded else None
    expected = Expected(log_columns=columns or None, words=stage.words, grades=grades)
    if stage.kind != LOG:
        expected = expected._replace(
            classes=reading.saved.classes,
            titles=stage.titles,
            kind=stage.kind,
            column_class=stage.column_class,
            columns=stage.columns,
            insisted=["model"] if stage.insisted else [],
        )
        data = loading.load({"model": given}, reading.options, expected)
        return dataclasses.replace(
            data, model=data.model._replace(source=_named(data.model.source, stage))
        )
    if columns.keys() & set(roles.SCORES):
        source = read_all({"model": given}, reading.options, expected._replace(kind=LOG))["model"]
        pairing.check_fitted(source, expected._replace(kind=LOG))
    else:
        source = _unscored(stage, given, reading.options, expected)
    source, rows = _named(source, stage), np.arange(source.rows)
    warnings = list(source.warnings)
    if stage.mean_price is not None and panel.price_multiples(source) is None:
        warnings.append(f"{stage.name} was fitted with a price for each row; its mean is used")
    graded = panel.grades(source, rows >= 0) if reading.graded else ()
    model = Model(source, LOG, _numbers(source, stage, reading, words), *graded)
    return Dataset(model, None, None, rows, None, None, {}, {}, None, warnings)


def _named(source: Source, stage: schemas.Stage) -> Source:
    """The readers call whatever is in memory the model."""
    return (
        dataclasses.replace(source, name=f"stage {stage.name}")
        if source.name == "model"
        else source
    )


def _unscored(stage: schemas.Stage, given: Any, options: ReadOptions, expected: Expected) -> Source:
    """A stage that was fitted without a confidence is given none now."""
    key = f"stage {stage.name}"
    source = panel.as_stage(read_all({key: given}, options, expected)[key], options)
    log = source.log
    values = {r: x for r, x in log.values.items() if r not in roles.SCORES} if log else {}
    if log is None or not values.keys() - {"price"}:
        raise ValueError(
            f"{source.name} must give its answers; name them as FILE:prediction=COLUMN"
        )
    return dataclasses.replace(source, log=log._replace(values=values))


def _numbers(
    log: Source, stage: schemas.Stage, reading: Reading, words: dict[str, int]
) -> np.ndarray | None:
    """A log's predictions in the fitted numbering, if it had any then."""
    if "prediction" not in stage.log_columns:
        return None
    if log.log is None or "prediction" not in log.log.values:
        if reading.needs_prediction:
            raise ValueError(
                f"the cascade learned from its predictions, which {log.name} does not give; add "
                "the role prediction"
            )
        return None
    if classes := classes_like(log, reading.saved):
        options: ReadOptions = {"label_base": stage.label_base}
        return answers.number({"model": log}, classes, options).numbers["model"]
    return answers.renumber(log, stage.label_base, words)


def classes_like(source: Source, saved: schemas.Cascade2) -> Source | None:
    """A stand-in distribution over the fitted classes, with the source's rows."""
    if saved.classes is None:
        return None
    titles = tuple(saved.class_names or ()) or None
    return dataclasses.replace(source, shape=(source.rows, saved.classes), titles=titles)


def vocabulary(saved: schemas.Cascade2) -> Vocabulary:
    return Vocabulary(saved.classes, saved.class_names or (), saved.answers, saved.label_base)


def _features(reading: Reading, given: Any, has_rows: bool) -> Source | None:
    if given is None:
        return None
    expected = Expected(features=reading.features, feature_names=reading.saved.feature_names)
    try:
        with _about("features"):
            source = read_all({"features": given}, reading.options, expected)["features"]
            return loading.features(source, source, expected)
    except NoRows:
        if has_rows:
            raise
        return None


def _whole(sources: list[Source], features: Source | None) -> Source:
    """The input that has every row, and ids if any such input does."""
    every = [*sources, *([features] if features else [])]
    whole = max(every, key=lambda x: (x.rows, x.ids is not None))
    if features and features.rows < whole.rows:
        raise ValueError(
            f"{features.name} has {features.rows} rows, but {whole.name} has {whole.rows}"
        )
    return whole


def _spread(
    stage: schemas.Stage, data: Dataset | None, at: Any, whole: Source, reading: Reading
) -> tuple[np.ndarray, Column, np.ndarray]:
    known, said = np.full(whole.rows, stage.kind == "abstain"), np.full(whole.rows, "", object)
    price = np.full(whole.rows, stage.price if stage.mean_price is None else stage.mean_price)
    column = Column(np.zeros(whole.rows, np.float32), np.full(whole.rows, -1), price, None)
    if data is None:
        return known, column, said
    source, own = data.model.source, stages.column(data, stage.price)
    known[at], column.score[at] = True, own.score
    if source.log and "price" in source.log.values:
        price[at] = own.price
    if own.loss is not None:
        column = column._replace(loss=np.full(whole.rows, np.nan))
        np.put(np.asarray(column.loss), at, own.loss)
    if own.prediction is not None and column.prediction is not None:
        column.prediction[at] = own.prediction
    if own.prediction is not None and reading.saved.classes:
        said[at] = vocabulary(reading.saved).as_text(own.prediction)
    elif source.log and "prediction" in source.log.values:
        step = reading.saved.label_base - (stage.label_base or 0)
        said[at] = answers.as_text(source, step if "prediction" in stage.log_columns else 0)
    return known, column, said
