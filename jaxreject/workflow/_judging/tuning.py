"""What is settled before the threshold: the temperature, the score, and what that score learns."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from jaxreject import calibration, metrics
from jaxreject._policy import catalogue
from jaxreject._policy.batch import Settings
from jaxreject._policy.catalogue import CATALOGUE, Entry, score_names
from jaxreject._policy.policy import Policy
from jaxreject.workflow._inputs.dataset import Dataset
from jaxreject.workflow._judging import figures
from jaxreject.workflow._scoring import splits, training
from jaxreject.workflow._scoring.scored import score_rows

_TUNING_SHARE = 0.3
_LEARNING_SHARE = 0.5
_MAX_CALIBRATION_VALUES = 2**24


class Plan(NamedTuple):
    """With `apart`, the rows that set the threshold must have no part in any choice."""

    score: str | None
    settings: Settings
    calibrate: bool
    apart: bool
    seed: int


class Tuned(NamedTuple):
    """A policy without its threshold, and the positions of the rows that may set it."""

    policy: Policy
    remaining: np.ndarray
    trained: bool
    warnings: list[str]


def tune(data: Dataset, plan: Plan) -> Tuned:
    candidates = _candidates(data, plan.score)
    trained = candidates[0].fit is not None
    if trained and data.rows < training.LEAST_ROWS:
        raise ValueError(f"a learned score needs {training.LEAST_ROWS} rows, not {data.rows}")
    apart = plan.apart and (plan.calibrate or len(candidates) > 1)
    share = _LEARNING_SHARE if trained else _TUNING_SHARE if apart else 0
    tuning, remaining = _split(data, share, plan.seed)
    settings, warnings = (
        _calibrated(data, plan.settings, tuning) if plan.calibrate else (plan.settings, [])
    )
    if trained:
        seen = training.examples(data, settings, np.sort(tuning[: training.MOST_ROWS]))
        policy = training.trained(candidates[0], seen, data, settings, plan.seed)
    else:
        policy = Policy(_best(data, candidates, settings, np.sort(tuning)), settings)
    return Tuned(policy, np.sort(remaining), trained, warnings)


def _candidates(data: Dataset, score: str | None) -> list[Entry]:
    if score not in (None, *score_names()):
        raise ValueError(f"score must be one of {', '.join(score_names())}, not {score!r}")
    if score == "auto":
        if data.judged_by is None:
            raise ValueError(f"the auto score needs {catalogue.NEEDS['losses']}")
        # Where the reference's answer is the truth, a score that reads it has the answer.
        hidden = data.judged_by == "reference"
        found = [x for x in catalogue.available(data.at_hand) if not x.fit]
        found = [x for x in found if not (hidden and x.uses_reference("reference" in data.at_hand))]
    else:
        found = [CATALOGUE[score or _default(data)]]
    if reason := found[0].lacks(data.at_hand):
        raise ValueError(reason)
    if data.features and not found[0].fit:
        raise ValueError(f"only a learned score uses features, and {score} is not one")
    return found


def _default(data: Dataset) -> str:
    if data.features:
        return "learned"
    if (
        {"logits", "reference"} <= data.at_hand
        and data.judged_by == "labels"
        and data.costs is None
    ):
        return "bhattacharyya"
    return catalogue.available(data.at_hand)[0].name


def _split(data: Dataset, share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Shuffled rows for tuning and for the threshold; with no share, both get all of them."""
    order = splits.shuffled(data, seed)
    if not share:
        return order, order
    if data.rows < 2:
        raise ValueError("one row cannot be split between tuning and the threshold; give more")
    cut = math.ceil(share * data.rows)
    return order[:cut], order[cut:]


def _calibrated(
    data: Dataset, settings: Settings, tuning: np.ndarray
) -> tuple[Settings, list[str]]:
    if data.model.is_log or data.judged_by is None:
        need = catalogue.NEEDS["logits" if data.model.is_log else "losses"]
        raise ValueError(f"a temperature needs {need}")
    at = np.sort(tuning[: max(1, _MAX_CALIBRATION_VALUES // data.width)])
    if data.labels is None:
        truth = score_rows(data, {}, Settings(), at).reference.prediction
    else:
        truth = data.labels[at]
    assert truth is not None
    logits = data.model.logits(data.kept[at])
    assert logits is not None
    logits[truth < 0] = np.nan
    weights = None if data.weights is None else data.weights[at]
    found = calibration.fit_temperature(logits, np.maximum(truth, 0), weights=weights)
    if not found.converged:
        return settings, ["no temperature minimises the log-loss on these rows, so none is applied"]
    return dataclasses.replace(settings, temperature=float(found.temperature)), []


def _best(data: Dataset, candidates: list[Entry], settings: Settings, at: np.ndarray) -> str:
    """The lowest AURC. Of scores that rank alike only the first stands, so rounding picks none."""
    if len(candidates) == 1:
        return candidates[0].name
    scored = score_rows(data, {x.name: Policy(x.name, settings) for x in candidates}, settings, at)
    assert scored.model.loss is not None
    aurc = {
        name: float(metrics.aurc(x, scored.model.loss, weights=scored.weights))
        for name, x in scored.scores.items()
    }
    twins = figures.alike(scored.scores, aurc)
    return min((name for name in aurc if name not in twins), key=aurc.__getitem__)
