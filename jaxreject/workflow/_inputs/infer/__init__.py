"""From opened inputs and the user's options to a `Spec`: what each input is taken to be."""

from typing import Any, Literal

import numpy as np

from jaxreject.workflow._inputs import answers, archives, blanks, listings, logs, names, unlabelled
from jaxreject.workflow._inputs.infer import class_names, models, numbering
from jaxreject.workflow._inputs.infer.numbering import Numbering
from jaxreject.workflow._inputs.lineup import Lineup, line_up
from jaxreject.workflow._inputs.opened import Contents, Input, Inputs, is_arrays
from jaxreject.workflow._inputs.options import check_have_a_use
from jaxreject.workflow._inputs.source import Source, Sources, about
from jaxreject.workflow._inputs.spec import (
    MARKS,
    ModelSpec,
    Reading,
    ReadOptions,
    Spec,
    is_model,
    listed,
    purpose,
    told_kind,
)


def spec(inputs: Inputs, options: ReadOptions) -> Spec:
    """Settle in turn the columns, the classes, how answers are numbered, and each model's kind."""
    sources = inputs.sources(_columns)
    for name in filter(_is_stage, sources):
        sources[name] = logs.as_stage(sources[name], options.get("kind"))
    check_have_a_use(options, sources)
    sources, classes = class_names.settle(sources, options, inputs.costs)

    lineup = line_up(sources, classes, options.get("align"))
    lineup = blanks.settled(lineup, options)
    na_answers = blanks.shown_to_be_answers(lineup)
    lineup = unlabelled.marked(lineup, options, is_for_fit=True)
    _check_lone_columns(lineup.sources, options)
    sides = answers.sides_of(lineup.sources, lineup.anchor, options)
    counting = numbering.settle(sides, lineup, options.get("label_base"))
    # Padding says nothing of the kind, so the rows that are left out must be known first.
    keep = lineup.keep(answers.not_ignored(sides, counting.numbered, lineup.anchor))

    specs = {}
    for name in filter(is_model, lineup.sources):
        entry, source = inputs.by_name[name], lineup.sources[name]
        with about(name):
            if source.log:
                specs[name] = models.of_log(name, source, keep, counting.numbered.bases.get(name))
            else:
                specs[name] = models.of_distribution(entry, source, keep, told_kind(name, options))

    vocabulary = counting.numbered.vocabulary
    width, feature_names = _features(lineup)
    marks = [source for name, source in lineup.sources.items() if name in MARKS]
    return Spec(
        models=specs,
        classes=vocabulary.classes,
        class_names=list(vocabulary.titles) or None,
        label_base=vocabulary.base,
        answers=vocabulary.words or {},
        features=width,
        feature_names=feature_names,
        beside=[source.title for source in marks if source.title],
        reading=_reading(inputs, options, lineup, keep, specs, counting, na_answers),
    )


def _is_stage(name: str) -> bool:
    return purpose(name) == "stage"


def _columns(entry: Input, contents: Contents) -> Source:
    if is_arrays(contents):
        return archives.source(entry, contents)
    from jaxreject.workflow._inputs.infer import tables  # arrays need no Arrow

    return tables.source(entry, contents)


def _check_lone_columns(sources: Sources, options: ReadOptions) -> None:
    for name, source in sources.items():
        if purpose(name) in ("model", "stage") and not options.get("kind"):
            logs.check_not_a_confidence(source, sources.get("labels"))


def _features(lineup: Lineup) -> tuple[int | None, list[str] | None]:
    """How many there are in a row, and their titles."""
    features = lineup.sources.get("features")
    if features is None:
        return None, None
    return features.width, list(features.titles or ()) or None


def _reading(
    inputs: Inputs,
    options: ReadOptions,
    lineup: Lineup,
    keep: np.ndarray,
    specs: dict[str, ModelSpec],
    counting: Numbering,
    na_answers: list[str],
) -> Reading:
    sources = lineup.sources
    top_few = _top_few(sources, specs, are_named=bool(listed(options.get("classes"))))
    return Reading(
        label_base=_plain(options.get("label_base")),
        ignore_label=_plain(options.get("ignore_label")),
        other_label=list(listed(options.get("other_label"))) or None,
        na=_plain(options.get("na")),
        na_answers=na_answers,
        header=_plain(options.get("header")),
        decimal=_plain(options.get("decimal")),
        id_column=_plain(options.get("id_column")),
        align=_plain(options.get("align")),
        clusters=_clusters(inputs, lineup, keep),
        keys=_keys(inputs, sources),
        aliases={name: source.aliases for name, source in sources.items() if source.aliases},
        top_few=top_few,
        complete=[name for name in top_few if listings.is_complete(sources[name])],
        bases=counting.bases,
        words=counting.texts,
        pair=class_names.pair(sources, lineup.classes),
        reference_class=class_names.of_lone_reference(sources),
        label_title=_title_like_a_grade(sources.get("labels")),
        lone_titles={name: x.lone_title for name, x in sources.items() if x.lone_title},
    )


def _title_like_a_grade(labels: Source | None) -> str | None:
    return labels.title if labels is not None and names.is_correctness(labels.title) else None


def _plain(option: object) -> Any:
    """A NumPy scalar cannot be saved."""
    return np.asarray(option).tolist()


def _clusters(
    inputs: Inputs, lineup: Lineup, keep: np.ndarray
) -> Literal["given", "shown", "none"] | None:
    if inputs.independent:
        return "none"
    if "clusters" in lineup.sources:
        return "given"
    return "shown" if lineup.clusters(np.flatnonzero(keep)) else None


def _keys(inputs: Inputs, sources: Sources) -> dict[str, str]:
    """What followed each colon. A model's or a stage's log has its columns among its roles."""
    keys = {name: entry.key for name, entry in inputs.by_name.items() if entry.key}
    return {name: key for name, key in keys.items() if name == "reference" or not sources[name].log}


def _top_few(sources: Sources, specs: dict[str, ModelSpec], are_named: bool) -> list[str]:
    return [
        name
        for name, model in specs.items()
        if listings.is_top_few(sources[name], model.kind or "", are_named)
    ]
