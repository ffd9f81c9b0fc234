"""Fitting the scores that learn, and scoring each row by a fit that never saw it."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np

from jaxreject._policy import learned
from jaxreject._policy.batch import Settings
from jaxreject._policy.catalogue import Entry
from jaxreject._policy.policy import Policy, calibrated
from jaxreject.workflow._inputs.dataset import Dataset
from jaxreject.workflow._scoring import splits
from jaxreject.workflow._scoring.chunked import batch_rows, over_rows
from jaxreject.workflow._scoring.scored import ScoredRows, score_rows

LEAST_ROWS = 50
MOST_ROWS = 20_000
_FOLDS = 5
_describe = jax.jit(lambda batch, settings: learned.describe(calibrated(batch, settings), settings))


def examples(data: Dataset, settings: Settings, at: np.ndarray) -> learned.Examples:
    """The rows at these rising positions, as a learned score sees them."""
    inputs, distance = over_rows(
        lambda batch, _: _describe(batch, settings), data, at, batch_rows(data)
    )
    scored = score_rows(data, {}, settings, at)
    losses = scored.model.loss, scored.reference.loss, scored.disagreement
    own, other, differs = jax.tree.map(np.float32, losses)
    return learned.Examples(inputs, distance, own, other, differs, scored.weights)


def trained(
    entry: Entry, seen: learned.Examples, data: Dataset, settings: Settings, seed: int
) -> Policy:
    assert entry.fit is not None
    network = entry.fit(seen, settings, data.model.is_log, jax.random.key(seed))
    return Policy(entry.name, dataclasses.replace(settings, network=network))


def cross_fitted(
    data: Dataset, entries: Sequence[Entry], settings: Settings, seed: int
) -> tuple[ScoredRows, list[str]]:
    """Every row's scores, those that learn from the other four folds; and warnings."""
    policies = {x.name: Policy(x.name, settings) for x in entries if not x.fit}
    learners = [x for x in entries if x.fit]
    if not learners:
        return score_rows(data, policies, settings), []
    pool = splits.shuffled(data, seed)[: MOST_ROWS * _FOLDS // (_FOLDS - 1)]
    at, fold = np.sort(pool), np.argsort(pool) % _FOLDS
    seen = examples(data, settings, at)
    usable = ~np.isnan(seen.inputs).any(-1) & np.isfinite(
        0 if seen.distance is None else seen.distance
    )
    if usable.sum() < LEAST_ROWS:
        warning = f"no score was learned: that needs {LEAST_ROWS} usable rows"
        return score_rows(data, policies, settings), [warning]

    def without(held: int) -> dict[str, Policy]:
        part = jax.tree.map(lambda x: x[fold != held], seen)
        return {x.name: trained(x, part, data, settings, seed) for x in learners}

    # Rows outside the pool were seen by no fit, and take the first fold's.
    scored = score_rows(data, policies | without(0), settings)
    learned_scores = {x.name: scored.scores[x.name] for x in learners}
    for held in range(1, _FOLDS):
        unseen = at[fold == held]
        for name, score in score_rows(data, without(held), settings, unseen).scores.items():
            learned_scores[name][unseen] = score
    scored.scores.update(learned_scores)
    return scored, []
