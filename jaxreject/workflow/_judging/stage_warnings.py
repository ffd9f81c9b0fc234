"""Warnings about stages on which a cascade would mislead."""

from collections.abc import Mapping

import numpy as np

from jaxreject.workflow._judging import diagnostics
from jaxreject.workflow._scoring.stages import Column

_ENOUGH_ROWS = 200  # to see that two models' errors are unrelated
_LEAST_CORRELATION = 0.15


def about_failures(columns: Mapping[str, Column]) -> list[str]:
    counts = {name: int(np.isnan(x.score).sum()) for name, x in columns.items()}
    return [
        f"{name} is blank or NaN in {count} of {columns[name].score.size} rows, which are taken as "
        "failed calls: paid for, and sent on"
        for name, count in counts.items()
        if count
    ]


def about_baseline(name: str, answered: np.ndarray) -> list[str]:
    if answered.all():
        return []
    return [
        f"{name} has no answer to agree with in {(~answered).sum()} of {answered.size} rows, which "
        "are left out; the figures and the guarantee are for rows that it answers"
    ]


def about_alignment(columns: Mapping[str, Column], labels: np.ndarray | None) -> list[str]:
    odd = [name for name in columns if _is_unrelated(name, columns, labels)]
    if not odd:
        return []
    verb = "looks" if len(odd) == 1 else "look"
    return [
        f"{' and '.join(odd)} {verb} misaligned, matching the other inputs only at chance level; "
        "are the rows in the same order? A model that only guesses looks the same"
    ]


def about_direction(columns: Mapping[str, Column]) -> list[str]:
    found = []
    for name, x in columns.items():
        answered = ~np.isnan(x.score)
        loss = None if x.loss is None else x.loss[answered]
        found += diagnostics.about_direction({name: x.score[answered]}, loss)
    return found


def _is_unrelated(name: str, columns: Mapping[str, Column], labels: np.ndarray | None) -> bool:
    own, others = columns[name], [x for other, x in columns.items() if other != name]
    rows = ~np.isnan(own.score)
    truths = [x.prediction for x in others if x.prediction is not None]
    truths = truths if labels is None else [labels]
    if own.prediction is not None and truths:
        said, score = own.prediction[rows], own.score[rows]
        varied = [x[rows] for x in truths if np.ptp(x[rows]) and np.ptp(said)]
        return bool(varied) and all(diagnostics.by_chance(said, x, score) for x in varied)
    losses = [x.loss for x in others if x.loss is not None]
    if own.loss is None or not losses or rows.sum() < _ENOUGH_ROWS:
        return False
    one, rest = own.loss[rows].astype(float), np.mean(losses, 0)[rows]
    if np.ptp(one) == 0 or np.ptp(rest) == 0:
        return False
    correlation, error = np.corrcoef(one, rest)[0, 1], one.size**-0.5
    return bool(abs(correlation) < min(3 * error, _LEAST_CORRELATION - 2 * error))
