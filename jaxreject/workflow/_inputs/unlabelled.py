"""Rows whose label or grade is blank: nobody has looked at them, and they stay among the rows."""

from collections.abc import Mapping

import numpy as np

from jaxreject._core.chunks import chunks
from jaxreject._core.logs import GRADES, is_blank
from jaxreject._core.outputs import Outputs, answers_of, judged_by
from jaxreject._core.spelling import spellings, written
from jaxreject.workflow._inputs import logs
from jaxreject.workflow._inputs.lineup import Lineup
from jaxreject.workflow._inputs.source import Source, Sources
from jaxreject.workflow._inputs.spec import ReadOptions, is_model, purpose


def marked(lineup: Lineup, options: ReadOptions, is_for_fit: bool) -> Lineup:
    """With the rows that are `labelled`, and a stand-in that can be read for each blank label."""
    sources = dict(lineup.sources)
    labelled = _graded(lineup, needs_every_grade=is_for_fit or "model" in sources)
    labels = sources.get("labels")
    if labels is not None:
        has_label = _has_label(labels, lineup.anchor)
        labelled &= has_label
        if is_for_fit and not has_label.any():
            raise ValueError(f"{labels.name}: no row has a label")
        if not has_label.any():
            sources = _without_labels(sources)
        elif not has_label.all():
            stand_in = _stand_in(labels, has_label, options.get("ignore_label"))
            sources["labels"] = labels.filled(has_label, stand_in)
    if lineup.weights is not None:
        labelled |= lineup.weights == 0
    return lineup._replace(sources=sources, labelled=None if labelled.all() else labelled)


def by_reference(lineup: Lineup, models: Mapping[str, Outputs], keep: np.ndarray) -> Lineup:
    """Where a reference stands in for the labels, a row that it did not answer has none."""
    model, reference = models.get("model"), models.get("reference")
    if model is None or reference is None:
        return lineup
    if judged_by(model, reference, has_labels="labels" in lineup.sources) != "reference":
        return lineup
    labelled = np.ones(keep.size, bool)
    labelled[keep] = answers_of(reference) >= 0
    return lineup if labelled.all() else lineup._replace(labelled=labelled)


def _without_labels(sources: Sources) -> Sources:
    """Their warnings stay, as one may say why no row has a label."""
    rest = {name: source for name, source in sources.items() if name != "labels"}
    first = next(iter(rest))
    for warning in sources["labels"].warnings:
        rest[first] = rest[first].warning(warning)
    return rest


def _has_label(labels: Source, anchor: Source) -> np.ndarray:
    if labels.is_one_a_row(anchor):
        values = labels.whole().ravel()
        if labels.is_real:
            return ~is_blank(values)
        texts, inverse = written(values)
        return np.array([bool(text.strip()) for text in texts])[inverse]
    if labels.rows == anchor.rows and labels.is_real:  # one-hot
        spans = chunks(labels.rows, labels.width)
        return np.concatenate([~is_blank(labels.take(span)).all(-1) for span in spans])
    return np.ones(anchor.rows, bool)  # whatever uses them will say what shape they need


def _stand_in(labels: Source, has_label: np.ndarray, ignored: int | None) -> int:
    """A labelled row, and if possible not one that is left out."""
    if ignored is None or labels.rows * labels.width != has_label.size:
        return int(has_label.argmax())
    words, inverse = spellings(labels.whole().ravel())
    is_used = has_label & (np.array(words) != str(ignored))[inverse]
    return int(is_used.argmax() if is_used.any() else has_label.argmax())


def _graded(lineup: Lineup, needs_every_grade: bool) -> np.ndarray:
    """To check a cascade, the grade of the answer that it kept is enough."""
    count = lineup.anchor.rows
    has_any, has_all = np.zeros(count, bool), np.ones(count, bool)
    for name, source in lineup.sources.items():
        if not (is_model(name) and source.roles.keys() & set(GRADES)):
            continue
        is_gradable = np.ones(count, bool)
        if purpose(name) == "stage":  # a call that failed, or was not made, needs no grade
            is_gradable = lineup.covered.get(name, True) & ~logs.unanswered(source)
        is_lacking = is_gradable & logs.is_ungraded(source.roles)
        has_any |= is_gradable & ~is_lacking
        has_all &= ~is_lacking
    return has_all if needs_every_grade or has_all.all() else has_any
