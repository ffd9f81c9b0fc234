"""Several models' outputs on the same rows, read and checked against one another."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxreject._policy import outputs
from jaxreject.workflow._inputs import (
    align,
    answers,
    classes,
    kinds,
    listings,
    loading,
    logs,
    names,
    pairing,
    vocabulary,
)
from jaxreject.workflow._inputs.dataset import Dataset, Model
from jaxreject.workflow._inputs.labels import IGNORED
from jaxreject.workflow._inputs.options import Expected, ReadOptions, class_names
from jaxreject.workflow._inputs.read import read_all
from jaxreject.workflow._inputs.source import Source

Sources = dict[str, Source]


class Panel(NamedTuple):
    """A dataset for each stage, all with the same rows, labels and features."""

    datasets: dict[str, Dataset]
    bases: dict[str, int | None]  # what each stage's predictions were counted from
    warnings: list[str]

    @property
    def first(self) -> Dataset:
        return next(iter(self.datasets.values()))

    def inputs(self) -> dict[str, dict[str, str]]:
        shared = {role: x for role, x in self.first.inputs().items() if role != "model"}
        return {f"stage {name}": x.inputs()["model"] for name, x in self.datasets.items()} | shared


def load(stages: Mapping[str, Any], labels: Any, features: Any, options: ReadOptions) -> Panel:
    if labels is None and options.get("ignore_label") is not None:
        raise ValueError("--ignore-label needs --labels; without them, leave such rows out")
    # The checks that all commands share take the rows of the "model" for those of every input.
    keys = {name: f"stage {name}" if i else "model" for i, name in enumerate(stages)}
    sources = _read(stages, list(keys.values()), {"labels": labels, "features": features}, options)
    anchor, given = sources["model"], sources.get("labels")
    warnings = [x for source in sources.values() for x in source.warnings]
    known = _known_classes([sources[x] for x in keys.values()], options)
    numbered = answers.number(sources, known, options, padded=False)
    truth = numbered.numbers.get("labels")
    keep = np.ones(anchor.rows, bool) if truth is None else truth != IGNORED
    shared: dict[str, Any] = {
        "reference": None,
        "features": sources.get("features")
        and loading.features(sources["features"], anchor, Expected()),
        "kept": np.flatnonzero(keep),
        "labels": None if truth is None else truth[keep],
        "unsure_base": given.name if given and numbered.unsure_base else None,
        "extra": {},
        "others": {"labels": given} if given else {},
        "classes": known.classes if known else None,
        "warnings": [],
        "vocabulary": vocabulary.of(known, numbered, options),
    }
    datasets = {}
    for name, key in keys.items():
        warnings += pairing.about_lone_column(sources[key], given, options)
        model = model_of(sources[key], numbered.numbers.get(key), keep, options, warnings)
        datasets[name] = Dataset(model, **shared)
    _check_judged(datasets)
    bases = {name: (numbered.bases or {}).get(key) for name, key in keys.items()}
    warnings += numbered.warnings
    return Panel(datasets, bases, warnings)


def as_stage(source: Source, options: ReadOptions) -> Source:
    """One class or word a row, such as a person's answers, as a log; others as given."""
    if source.log or source.listing:
        return listings.as_kind(source, options.get("kind"))
    if source.width > 1:
        return source
    values = source.whole().astype(np.float64) if source.is_real else np.zeros(1)
    whole = not (values[np.isfinite(values)] % 1).any()
    if names.is_correctness(source.title) and not options.get("kind"):
        return logs.from_column(source, "correct", source.title)
    return logs.from_column(source, "prediction", source.title or None) if whole else source


def unanswered(log: Source) -> np.ndarray:
    """The rows of a log whose call failed, going by the roles that it fills."""
    assert log.log is not None
    blank = {role: outputs.is_blank(x) for role, x in log.log.values.items() if role != "price"}
    told = [x for role, x in blank.items() if role not in ("correct", "loss")]
    return np.asarray(np.any(told or list(blank.values()), 0))


def price_multiples(source: Source) -> np.ndarray | None:
    """Of the stage's price, if its log has them. A failed call that gives none is free."""
    if not source.log or "price" not in source.log.values:
        return None
    values = source.log.values["price"]
    values = np.where(np.isnan(values) & unanswered(source), 0, values)
    if not (fits := np.isfinite(values) & (values >= 0)).all():
        row = int(fits.argmin())
        found = "missing" if np.isnan(values[row]) else f"{values[row]:g}"
        raise ValueError(f"{source.place(row)}: price is {found}, but must be finite and 0 or more")
    return values


def model_of(
    source: Source,
    prediction: np.ndarray | None,
    keep: np.ndarray,
    options: ReadOptions,
    warnings: list[str],
) -> Model:
    if not source.log:
        if not source.is_real:
            raise ValueError(f"{source.name} must hold real numbers, not {source.dtype}")
        kind = options.get("kind") or kinds.find(source, keep, "--kind", warnings)
        warnings += listings.about_mass(source)
        return Model(source, kind, told=bool(options.get("kind")))
    if unanswered(source)[keep].all():
        raise ValueError(
            f"{source.name} has no row with both an answer and its score; for a stage without a "
            "confidence, give the role prediction or correct alone"
        )
    return Model(
        source, outputs.LOG, None if prediction is None else prediction[keep], *grades(source, keep)
    )


def grades(log: Source, keep: np.ndarray) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The error and the loss of the kept rows, where the log has them. A failed call needs none."""
    answered, graded = np.flatnonzero(keep & ~unanswered(log)), {}
    for role in ("correct", "loss"):
        if (found := logs.outcome(log, role, answered)) is not None:
            graded[role] = np.zeros(log.rows)
            graded[role][answered] = found
    error = 1 - graded["correct"][keep] if "correct" in graded else None
    return error, graded["loss"][keep] if "loss" in graded else None


def _read(
    stages: Mapping[str, Any], keys: list[str], others: dict[str, Any], options: ReadOptions
) -> Sources:
    given = {f"stage {name}": x for name, x in stages.items()}
    given |= {name: x for name, x in others.items() if x is not None}
    read = read_all(given, options, Expected())
    models = [as_stage(read.pop(f"stage {name}"), options) for name in stages]
    if options.get("kind") and all(x.log for x in models):
        raise ValueError("every stage is a log, which has no kind; leave out --kind")
    sources = _with_classes(dict(zip(keys, models, strict=True)), read.get("labels"), options)
    sources = align.in_one_order(read | sources, options.get("align"))
    for key in keys:
        if sources[key].rows != sources["model"].rows:
            raise ValueError(
                f"{sources[key].name} has {sources[key].rows} rows, but {sources['model'].name} "
                f"has {sources['model'].rows}; to fit a cascade, every stage needs the same rows"
            )
    return sources


def _with_classes(models: Sources, labels: Source | None, options: ReadOptions) -> Sources:
    """The stages that give every class, and one-hot labels, in the classes of the first."""
    full = sorted((x for x in models if not models[x].log), key=lambda x: models[x].width == 1)
    if not full:
        return models
    titles, base = class_names(options.get("classes")), options.get("label_base")
    first = classes.arranged(models[full[0]], titles, base, None)
    if not titles and listings.is_partial(first):
        first = listings.widened(first, loading.unlisted(first, labels, [models[x] for x in full]))
    owner, found = classes.Owner(first.name, first.titles, first.column_class), {full[0]: first}
    for key in full[1:]:
        own = models[key]
        found[key] = classes.arranged(own, titles if own.listing else None, base, owner)
        if found[key].classes != first.classes:
            raise ValueError(
                f"{own.name} has {found[key].classes} classes, but {first.name} has {first.classes}"
            )
    if labels and labels.titles and labels.width > 1:
        found["labels"] = classes.arranged(labels, None, None, owner)
    return models | found


def _known_classes(models: list[Source], options: ReadOptions) -> Source | None:
    full = sorted((x for x in models if not x.log), key=lambda x: x.width == 1)
    titles = class_names(options.get("classes"))
    return full[0] if full else answers.as_classes(models[0], titles) if titles else None


def _check_judged(datasets: dict[str, Dataset]) -> None:
    models, first = [x.model for x in datasets.values()], next(iter(datasets.values()))
    if first.labels is not None and not any(x.predicts and x.loss is None for x in models):
        raise ValueError("no stage has a prediction to set against labels; leave out --labels")
    graded = first.labels is not None or any(x.is_graded for x in models)
    for data in datasets.values():
        if graded or not data.model.predicts:
            pairing.check_log(data.model, data, graded=True)
