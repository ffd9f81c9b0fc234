"""From a command's arguments to a dataset."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxreject._policy import outputs
from jaxreject.workflow._inputs import (
    align,
    answers,
    classes,
    costs,
    kinds,
    labels,
    listings,
    logs,
    marks,
    pairing,
    vocabulary,
)
from jaxreject.workflow._inputs.dataset import Dataset, Model
from jaxreject.workflow._inputs.options import Expected, ReadOptions, check, class_names
from jaxreject.workflow._inputs.read import read_all
from jaxreject.workflow._inputs.source import Source

Sources = dict[str, Source]
_NOTHING = Expected()


def load(given: Mapping[str, Any], options: ReadOptions, expected: Expected = _NOTHING) -> Dataset:
    """`given` holds the "model", and any other input by its flag's name, or as "extra NAME"."""
    check(options)
    matrix = None if given.get("costs") is None else costs.read(given["costs"], options)
    sources, weights, warnings = _sources(given, options, expected)
    model, known = sources["model"], _known_classes(sources, options, matrix)
    numbered = answers.number(sources, known, options)
    truth, keep = numbered.numbers.get("labels"), answers.kept(sources, numbered, options)
    if weights is not None and not (keep := keep & (weights > 0)).any():
        raise ValueError("every row has weight 0 or the ignored label")
    warnings += numbered.warnings
    models = _models(sources, numbered.numbers, keep, options, expected, warnings)
    data = Dataset(
        model=models["model"],
        reference=models.get("reference"),
        features=features(sources["features"], model, expected) if "features" in sources else None,
        kept=np.flatnonzero(keep),
        labels=None if truth is None else truth[keep],
        unsure_base=sources["labels"].name if truth is not None and numbered.unsure_base else None,
        extra={x[6:]: _extra(sources[x], model)[keep] for x in sources if x.startswith("extra ")},
        others={name: x for name, x in sources.items() if name not in (*models, "features")},
        classes=known.classes if known else None,
        warnings=warnings,
        vocabulary=vocabulary.of(known, numbered, options),
        weights=None if weights is None else weights[keep],
        groups=marks.groups(sources["groups"], model).at(keep) if "groups" in sources else None,
        costs=costs.arranged(matrix, known, options) if matrix and known else None,
    )
    pairing.check_judged(data)
    return data


def _sources(
    given: Mapping[str, Any], options: ReadOptions, expected: Expected
) -> tuple[Sources, np.ndarray | None, list[str]]:
    """The inputs that have a row for each of the model's, in its order; the weights; warnings."""
    present = {name: x for name, x in given.items() if x is not None or name == "model"}
    present.pop("costs", None)
    sources = read_all(present, options, expected._replace(masked="weights" in present))
    sources = align.in_one_order(_with_classes(sources, options, expected), options.get("align"))
    model, weights = sources["model"], None
    if "reference" in sources:
        pairing.check_pair(model, sources["reference"])
    if "weights" in sources:
        weights = marks.weights(sources["weights"], model)
        answering = [name for name, x in sources.items() if name == "labels" or x.log]
        sources |= {name: marks.filled(sources[name], weights > 0) for name in answering}
    warnings = [x for source in sources.values() for x in source.warnings]
    if expected.kind is None:
        warnings += pairing.about_lone_column(model, sources.get("labels"), options)
    return sources, weights, warnings


def _with_classes(sources: Sources, options: ReadOptions, expected: Expected) -> Sources:
    """The model's classes named and in the fitted order, and the others' in the model's."""
    model, others = _model_with_classes(sources, options, expected), {}
    pairing.check_fitted(model, expected)
    pairing.check_reference_classes(sources.get("reference"), options)
    owner = None if model.log else classes.Owner(model.name, model.titles, model.column_class)
    if reference := sources.get("reference"):
        reference = pairing.as_answers(reference, model, options)
        if not reference.log:
            reference = listings.as_kind(reference, options.get("reference_kind"))
            titles = class_names(options.get("reference_classes"))
            if titles is None and (model.log or reference.listing):
                titles = class_names(options.get("classes"))
            if owner and not owner.titles and options.get("reference_classes") is not None:
                owner = classes.numbered(model, titles or ())
            reference = classes.arranged(reference, titles, options.get("label_base"), owner)
        others["reference"] = reference
    if (one_hot := sources.get("labels")) and one_hot.titles and one_hot.width > 1:
        others["labels"] = classes.arranged(one_hot, None, None, owner)
    return sources | {"model": model} | others


def _model_with_classes(sources: Sources, options: ReadOptions, expected: Expected) -> Source:
    model, titles = (
        listings.as_kind(sources["model"], options.get("kind")),
        class_names(options.get("classes")),
    )
    if model.log:
        return model
    if (expected.classes or 0) > 2 and model.width == 1:
        model = _if_blank(model, expected.classes or 0)
    fitted = classes.Owner(classes.REJECTOR, expected.titles, expected.column_class)
    owner = None if expected.kind in (None, outputs.LOG) else fitted
    model = classes.arranged(model, titles, options.get("label_base"), owner)
    if owner and expected.grades is not None:
        return classes.as_fitted(model, expected.titles)
    if owner or titles or not listings.is_partial(model):
        return model
    return listings.widened(
        model, unlisted(model, sources.get("labels"), [sources.get("reference")])
    )


def _if_blank(column: Source, width: int) -> Source:
    """A batch in which every call failed shows no classes."""
    if not column.is_real or not np.isnan(column.whole().astype(float)).all():
        return column
    return dataclasses.replace(
        column,
        shape=(column.rows, width),
        take=lambda picked: np.repeat(column.take(picked), width, -1),
        titles=None,
    )


def unlisted(model: Source, given: Source | None, others: Sequence[Source | None]) -> list[str]:
    """Names that a model's top few may never reach: the `given` labels', and other models'."""
    wide = [x for x in others if x and x.width > 1]
    found = list(dict.fromkeys(title for x in wide for title in x.titles or ()))
    if given and not given.is_real:
        words = sorted({str(x).strip() for x in given.whole().ravel().tolist()})
        if (listings.find(words, model.titles or ()) >= 0).any():
            found += [x for x in words if x not in found]
    return found


def _known_classes(
    sources: Sources, options: ReadOptions, matrix: costs.Matrix | None
) -> Source | None:
    """The distribution whose classes number the answers, if any input has a list of them."""
    found = [sources[x] for x in ("model", "reference") if x in sources and not sources[x].log]
    titles = class_names(options.get("classes"))
    if matrix and not titles:
        titles = class_names(matrix.titles or range(len(matrix.values)))
    return found[0] if found else answers.as_classes(sources["model"], titles) if titles else None


def _models(
    sources: Sources,
    numbers: dict[str, np.ndarray],
    keep: np.ndarray,
    options: ReadOptions,
    expected: Expected,
    warnings: list[str],
) -> dict[str, Model]:
    found = {}
    for name, given, before, flag in (
        ("reference", options.get("reference_kind"), expected.reference_kind, "--reference-kind"),
        ("model", options.get("kind"), expected.kind, "--kind"),
    ):
        if (source := sources.get(name)) is None:
            continue
        if source.log and given:
            raise ValueError(f"{source.name} is a log, which has no kind; leave out {flag}")
        if source.log:
            source = source.noting("price not used") if "price" in source.log.values else source
            found[name] = _logged_model(source, numbers.get(name), np.flatnonzero(keep))
            continue
        if not source.is_real:
            raise ValueError(f"{source.name} must hold real numbers, not {source.dtype}")
        if given or (name in expected.insisted and not (source.listing and source.listing.kind)):
            kind = given or before or ""
        elif before:
            kind = kinds.confirm(source, keep, before, flag, warnings)
        else:
            kind = kinds.find(source, keep, flag, warnings)
        found[name] = Model(source, kind, told=bool(given))
        warnings += listings.about_mass(source)
    return found


def _logged_model(source: Source, prediction: np.ndarray | None, kept: np.ndarray) -> Model:
    correct, loss = (logs.outcome(source, role, kept) for role in ("correct", "loss"))
    error = None if correct is None else 1 - correct
    return Model(source, outputs.LOG, None if prediction is None else prediction[kept], error, loss)


def features(source: Source, model: Source, expected: Expected) -> Source:
    if source.width > 1 and source.shape == model.leading:
        source = logs.from_column(source, "score")
    if source.rows != model.rows or not source.is_real:
        raise ValueError(
            f"{source.name} holds {source.dtype} of shape {source.shape}; features must be "
            f"numbers, [rows, width], for the {model.rows} rows of {model.name}"
        )
    if expected.features not in (None, source.width):
        raise ValueError(
            f"{source.name} has {source.width} features a row, but the rejector was fitted on "
            f"{expected.features}"
        )
    own, fitted = list(source.titles or ()), list(expected.feature_names or ())
    if not own or not fitted or own == fitted:
        return source
    if sorted(own) != sorted(fitted) or len(own) != source.width:
        raise ValueError(
            f"{source.name} has the columns {', '.join(own[:6])}, but the rejector's features are "
            f"{', '.join(fitted[:6])}; give those, in that order"
        )
    order = [own.index(x) for x in fitted]
    return dataclasses.replace(source, take=lambda picked: source.take(picked)[:, order])


def _extra(source: Source, model: Source) -> np.ndarray:
    """A user's score as ranks, which keep every digit of its order in float32."""
    labels.check_one_a_row(source, model)
    log = source.log or logs.from_column(source, "score").log
    assert log is not None
    if not log.values.keys() & {"confidence", "score"}:
        raise ValueError(f"{source.name} needs the role confidence or score")
    values = -log.values["confidence"] if "confidence" in log.values else log.values["score"]
    ranks = np.unique(values, return_inverse=True)[1]
    return np.where(np.isfinite(values), ranks, values).astype(np.float32)
