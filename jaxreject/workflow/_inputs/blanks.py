"""Words such as NA and None, which may be answers like any other, or how a blank was written."""

import dataclasses
from collections.abc import Collection, Sequence

import numpy as np

from jaxreject._core.logs import is_blank, score_role
from jaxreject.workflow._formats.arrays import in_memory
from jaxreject.workflow._inputs import names
from jaxreject.workflow._inputs.answers import raw_answers
from jaxreject.workflow._inputs.lineup import Lineup
from jaxreject.workflow._inputs.source import Log, Source
from jaxreject.workflow._inputs.spec import ReadOptions, is_model, listed

_WORDS = frozenset({"NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "None", "null", "NULL"})


def shown_to_be_answers(lineup: Lineup) -> list[str]:
    """Those words that a model gave where the label says the same. A failed call shows nothing."""
    labels = lineup.sources.get("labels")
    if labels is None or labels.is_real:
        return []
    truth = raw_answers(labels)
    shown = set()
    for log in _logs(lineup).values():
        said = raw_answers(log)
        if said.shape == truth.shape and _WORDS.intersection(said.tolist()):
            shown.update(said[(said == truth) & _is_scored(log)].tolist())
    return sorted(_WORDS & shown)


def settled(
    lineup: Lineup,
    options: ReadOptions,
    fitted_classes: Sequence[str] = (),
    shown_at_fit: Sequence[str] = (),
) -> Lineup:
    """With a blank for each such word that means none. If that is in doubt, it raises."""
    told = options.get("na")
    if told == "answer":
        return lineup
    # A word that names a class, or a label out of scope, is never a blank.
    meant = [*names.classes(fitted_classes), *listed(options.get("other_label"))]
    if lineup.classes:
        meant += names.classes(lineup.classes.titles or ())
    if told is None:
        meant += [*shown_at_fit, *shown_to_be_answers(lineup)]
    unsure = other_than(meant)

    sources = dict(lineup.sources)
    for name, log in _logs(lineup).items():
        is_unsure = _is_among(raw_answers(log), unsure)
        if not is_unsure.any():
            continue
        if told is None:
            _check_unscored(log, is_unsure)
        sources[name] = _blanked(log, is_unsure)
    if "labels" in sources:
        sources["labels"] = _settled_labels(sources["labels"], unsure, is_told=told is not None)
    return lineup._replace(sources=sources)


def other_than(answers: Collection[str]) -> frozenset[str]:
    """The words that may stand for a blank, less these."""
    folded = set(map(names.folded, answers))
    return frozenset(word for word in _WORDS if names.folded(word) not in folded)


def _logs(lineup: Lineup) -> dict[str, Source]:
    """Those that give answers as text."""
    found = {}
    for name, source in lineup.sources.items():
        said = source.roles.get("prediction")
        if is_model(name) and said is not None and said.dtype == object:
            found[name] = source
    return found


def _is_among(texts: np.ndarray, words: frozenset[str]) -> np.ndarray:
    cells = texts.tolist()
    if words.isdisjoint(cells):
        return np.zeros(len(cells), bool)
    return np.array([cell in words for cell in cells])


def _is_scored(log: Source) -> np.ndarray:
    """The rows that have a score; all, if the log has no such role."""
    role = score_role(log.roles)
    if role is None:
        return np.ones(log.rows, bool)
    return ~is_blank(log.roles[role])


def _check_unscored(log: Source, is_unsure: np.ndarray) -> None:
    """Beside a blank score, the word is surely a blank too."""
    in_doubt = is_unsure & _is_scored(log)
    if in_doubt.any():
        row = int(in_doubt.argmax())
        raise ValueError(
            f"{log.place(row)}: {raw_answers(log)[row]!r} may be an answer, or mean that there is "
            "none; give --na answer or --na blank"
        )


def _settled_labels(labels: Source, unsure: frozenset[str], is_told: bool) -> Source:
    if labels.is_real or labels.width > 1:
        return labels
    truth = raw_answers(labels)
    is_unsure = _is_among(truth, unsure)
    if not is_unsure.any():
        return labels
    if not is_told:
        row = int(is_unsure.argmax())
        raise ValueError(
            f"{labels.place(row)}: {str(truth[row])!r} may mean that the row has no label; if so, "
            "give --na blank, and if it is a class, give --na answer"
        )
    blanked = in_memory(labels.name, np.where(is_unsure, "", truth).reshape(labels.shape))
    return dataclasses.replace(labels, take=blanked.take)


def _blanked(log: Source, rows: np.ndarray) -> Source:
    assert log.log is not None
    values = log.roles | {"prediction": np.where(rows, "", raw_answers(log))}
    return dataclasses.replace(log, log=Log(values=values, titles=log.log.titles))
