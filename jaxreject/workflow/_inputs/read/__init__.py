"""From opened inputs and a `Spec` to a `Dataset`.

What the `Spec` records is never guessed again: values that contradict it lead to a refusal. Only a
reference is still judged by its values: whether it holds answers or a distribution, and, if the fit
never saw one, of which kind.

The options are the `Spec`'s own, or what the user says of these rows in their place.
"""

import functools
from typing import NamedTuple

import numpy as np

from jaxreject._core import outputs
from jaxreject._core.chunks import LazyRows, Picked
from jaxreject._core.logs import ranks
from jaxreject._core.outputs import Outputs
from jaxreject.workflow._inputs import answers, blanks, costs, logs, unlabelled
from jaxreject.workflow._inputs.answers import Numbered
from jaxreject.workflow._inputs.dataset import Dataset
from jaxreject.workflow._inputs.kinds import Judgement
from jaxreject.workflow._inputs.lineup import Lineup, line_up
from jaxreject.workflow._inputs.opened import Contents, Input, Inputs
from jaxreject.workflow._inputs.options import check_have_a_use
from jaxreject.workflow._inputs.read import class_order, numbering, picking
from jaxreject.workflow._inputs.read.models import ModelReader
from jaxreject.workflow._inputs.source import Source, Sources, about
from jaxreject.workflow._inputs.spec import ReadOptions, Spec, is_model, purpose


class _Model(NamedTuple):
    """One model, as it was read."""

    outputs: Outputs
    judgement: Judgement
    rows: np.ndarray  # marks those that the outputs are for


def dataset(
    inputs: Inputs,
    spec: Spec,
    options: ReadOptions,
    *,
    graded: bool,
    partial: bool,
    only_labelled: bool = False,
) -> Dataset:
    """A log's own grades are read only if `graded`. A `partial` model may hold only some rows."""
    readers = {name: ModelReader(spec, name, options) for name in filter(is_model, inputs.by_name)}
    lineup = _lineup(inputs, readers, spec, options, graded, partial)

    sides = answers.sides_of(lineup.sources, lineup.anchor, options)
    numbered = numbering.number(sides, lineup.classes, lineup.anchor, spec, options, graded)
    keep = lineup.keep(answers.not_ignored(sides, numbered, lineup.anchor))
    truth = answers.true_labels(sides, numbered)
    if truth is not None and lineup.labelled is not None:
        truth = np.where(lineup.labelled, truth, -1)

    models = _models(inputs, readers, lineup, keep, numbered)
    if graded:
        read = {name: model.outputs for name, model in models.items()}
        lineup = unlabelled.by_reference(lineup, read, keep)
    if only_labelled and lineup.labelled is not None:
        keep = keep & lineup.labelled
        models = _models(inputs, readers, lineup, keep, numbered)
    kept = np.flatnonzero(keep)

    independent = _is_independent(inputs, spec)
    return Dataset(
        spec=spec,
        sources=_with_notes(lineup.sources, spec),
        anchor=lineup.anchor,
        kept=kept,
        models={name: model.outputs for name, model in models.items()},
        known={name: model.rows[keep] for name, model in models.items()},
        kinds={name: model.judgement.read_as for name, model in models.items()},
        vocabulary=numbered.vocabulary,
        labels=_at(truth, keep),
        labelled=_at(lineup.labelled, keep),
        label_chance=lineup.label_chance(keep),
        unsure_base=numbered.unsure_base,
        weights=_at(lineup.weights, keep),
        groups=lineup.groups(keep),
        clusters=None if independent else lineup.clusters(kept),
        independent=independent,
        costs=_costs(inputs.costs, lineup.classes, options),
        features=_features(lineup.sources.get("features"), kept, spec),
        extra=_extra_scores(lineup.sources, lineup.anchor, keep),
        warnings=_warnings(lineup.sources),
    )


def _lineup(
    inputs: Inputs,
    readers: dict[str, ModelReader],
    spec: Spec,
    options: ReadOptions,
    graded: bool,
    partial: bool,
) -> Lineup:
    """The fitted columns of every input, with classes in the fitted order and rows in one order."""

    def pick(entry: Input, contents: Contents) -> Source:
        return picking.source(entry, contents, spec, graded, options.get("kind"))

    sources = inputs.sources(pick, partial, may_lack_labels=True)
    check_have_a_use(options, sources)
    sources, classes = class_order.as_fitted(sources, readers, spec, options, graded, inputs.costs)
    for name in filter(is_model, sources):
        readers[name].check_not_a_confidence(sources[name], sources.get("labels"))
    lineup = line_up(sources, classes, options.get("align"), partial)
    lineup = blanks.settled(lineup, options, spec.class_names or (), spec.reading.na_answers)
    return unlabelled.marked(lineup, options, is_for_fit=spec.is_cascade and not partial)


def _models(
    inputs: Inputs,
    readers: dict[str, ModelReader],
    lineup: Lineup,
    keep: np.ndarray,
    numbered: Numbered,
) -> dict[str, _Model]:
    """Each that has any of the rows to `keep`."""
    models = {}
    for name in filter(is_model, lineup.sources):
        reader, source = readers[name], lineup.sources[name]
        rows = keep & lineup.covered.get(name, True)
        if not rows.any():
            continue
        summarise = functools.partial(inputs.by_name[name].summary, source, rows)
        with about(name):
            judgement = reader.judge(source, summarise)
            prediction = numbered.numbers.get(name)
            read = reader.outputs(source, judgement.read_as, rows, prediction, lineup.labelled)
        models[name] = _Model(outputs=read, judgement=judgement, rows=rows)
    return models


def _is_independent(inputs: Inputs, spec: Spec) -> bool:
    """Whether the user says so, or said so at fit and gives no clusters for these rows."""
    if "clusters" in inputs.by_name:
        return False
    return inputs.independent or spec.reading.clusters == "none"


def _with_notes(sources: Sources, spec: Spec) -> Sources:
    """Only a cascade has a use for prices."""
    noted = dict(sources)
    for name in filter(is_model, sources):
        if "price" in sources[name].roles and not spec.is_cascade:
            noted[name] = sources[name].noting("price not used")
    return noted


def _warnings(sources: Sources) -> list[str]:
    """Each once, though several inputs may come from one file."""
    return list(dict.fromkeys(line for source in sources.values() for line in source.warnings))


def _at(values: np.ndarray | None, keep: np.ndarray) -> np.ndarray | None:
    return None if values is None else values[keep]


def _costs(
    matrix: costs.Matrix | None, classes: Source | None, options: ReadOptions
) -> np.ndarray | None:
    if matrix is None or classes is None:
        return None
    return costs.arranged(matrix, classes, options.get("label_base"))


def _features(source: Source | None, kept: np.ndarray, spec: Spec) -> LazyRows | None:
    """In float32, and in the fitted order."""
    if source is None:
        return None
    if spec.features != source.width:
        raise ValueError(
            f"{source.name} has {source.width} features a row, but {spec.owner} was fitted on "
            f"{spec.features}"
        )
    order = _feature_order(source, spec)

    def read(picked: Picked) -> np.ndarray:
        with np.errstate(over="ignore"):
            return source.take(picked)[:, order].astype(np.float32, copy=False)

    return LazyRows(read=read, kept=kept, width=source.width)


def _feature_order(source: Source, spec: Spec) -> slice | list[int]:
    own, fitted = list(source.titles or ()), spec.feature_names
    if not own or not fitted or own == fitted:
        return slice(None)
    if sorted(own) != sorted(fitted) or len(own) != source.width:
        raise ValueError(
            f"{source.name} has the columns {', '.join(own[:6])}, but {spec.owner}'s features are "
            f"{', '.join(fitted[:6])}; give those, in that order"
        )
    return [own.index(title) for title in fitted]


def _extra_scores(sources: Sources, anchor: Source, keep: np.ndarray) -> dict[str, np.ndarray]:
    """The user's own, as ranks."""
    scores = {}
    for name, source in sources.items():
        if purpose(name) != "extra":
            continue
        source.check_one_a_row(anchor)
        log = source if source.log else logs.from_column(source, "score")
        score = outputs.from_log(log.name, log.roles, excused=True).score
        if score is None:
            raise ValueError(f"{source.name} needs the role confidence or score")
        scores[name.removeprefix("extra ")] = ranks(score)[keep]
    return scores
