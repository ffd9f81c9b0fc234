"""The record that is saved with a rejector: how it does on the rows that set its threshold."""

from typing import Any

import numpy as np

from jaxreject.workflow._inputs import grouping
from jaxreject.workflow._inputs.dataset import Dataset
from jaxreject.workflow._inputs.grouping import Groups
from jaxreject.workflow._judging import tallies
from jaxreject.workflow._scoring.scored import ScoredRows


def decided(scored: ScoredRows, accepted: np.ndarray) -> tallies.Decided:
    return tallies.Decided(
        accepted, accepted, scored.model.loss, scored.model.error, scored.weights
    )


def truth(data: Dataset, scored: ScoredRows) -> np.ndarray | None:
    """Each row's true class, by number, if it is known."""
    return scored.reference.prediction if data.judged_by == "reference" else scored.labels


def true_classes(data: Dataset, scored: ScoredRows) -> Groups | None:
    if (numbers := truth(data, scored)) is None:
        return None
    found, names = grouping.numbered(numbers), data.vocabulary.names()
    return found._replace(names=tuple(names.get(int(x), x) for x in found.names))


def figures(scored: ScoredRows, accepted: np.ndarray) -> dict[str, Any]:
    model, reference = scored.model, scored.reference
    whole = tallies.overall(decided(scored, accepted))
    record = {
        "coverage": whole["coverage"],
        "risk": whole.get("risk"),
        "accuracy": scored.accuracy(model),
    }
    if model.error is not None and reference.error is not None:
        record["reference_accuracy"] = scored.accuracy(reference)
        record["cascade_accuracy"] = 1 - scored.mean(
            np.where(accepted, model.error, reference.error)
        )
    if model.loss is not None and reference.loss is not None:
        record["cascade_loss"] = scored.mean(np.where(accepted, model.loss, reference.loss))
    return record


def about_inputs(data: Dataset, score: np.ndarray) -> dict[str, Any]:
    """What new rows are checked against. The files' names are no business of whoever gets it."""
    about: dict[str, Any] = {
        "inputs": {role: x | {"name": role} for role, x in data.inputs().items()}
    }
    beside = [x.title for name, x in data.others.items() if name in ("weights", "groups")]
    about |= {"label_base": data.vocabulary.base, "beside": list(filter(None, beside))}
    finite, log = score[np.isfinite(score)], data.model.source.log
    if not log:
        return about | {"columns": data.model.source.width, "insisted": data.insisted()}
    if finite.size:
        about["score_range"] = [float(finite.min()), float(finite.max())]
    if data.vocabulary.titles:
        about["classes"] = list(data.vocabulary.titles)
    return about | {"grades": grades(data), "insisted": data.insisted()}


def grades(data: Dataset) -> dict[str, str | None]:
    """The title of the column that says how a log's model did."""
    log = data.model.source.log
    return {r: x for r, x in log.titles.items() if r in ("correct", "loss")} if log else {}
