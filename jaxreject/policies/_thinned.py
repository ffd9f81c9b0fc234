"""From rows that had unequal chances of a label to weights that a certificate can take.

Keeping each labelled row with the chance `floor` over its own leaves a plain random sample of the
rows whose chances are at least that floor. docs/proofs.md gives the argument.
"""

from typing import NamedTuple

import numpy as np

from jaxreject._core import checks, ordering
from jaxreject._core.logs import Values
from jaxreject._core.outputs import Frontend
from jaxreject.policies._goal import Goal, Sample
from jaxreject.thresholds import _thinning

_FAR = 2  # times the least chance; a higher floor is worth half of delta only beyond that


class Attempt(NamedTuple):
    """A certificate to try, which may accept no score from the `cap` up."""

    goal: Goal
    sample: Sample  # of rows that all have labels; it may be empty
    cap: Values | float = np.inf


def for_risk(goal: Goal, sample: Sample) -> list[Attempt]:
    """A threshold needs only the least chance among the rows that it accepts.

    So where doubtful rows are seldom labelled, a second attempt stops short of them.
    """
    labelling = sample.labelling
    if labelling is None:
        return [Attempt(goal, sample)]
    xp = checks.namespace(labelling, sample.score, sample.weights)
    is_acceptable = (sample.score < np.inf) & (sample.mass > 0)
    score = xp.where(is_acceptable, sample.score, np.inf)
    chances = xp.asarray(labelling.chances)
    order = ordering.by(score, chances)
    least = xp.where(xp.asarray(is_acceptable)[order], xp.minimum.accumulate(chances[order]), 0)

    widest = xp.where(least > 0, least, 1).min()
    # The other floor keeps the most labels, with a second say for how many rows it reaches.
    fullest = least[(least * xp.linspace(0, 1, least.size) ** 2).argmax()]
    are_two = fullest > _FAR * widest
    floors = [widest] if xp is np and not are_two else [widest, xp.where(are_two, fullest, widest)]

    attempts = []
    for floor in floors:
        cap = xp.where(labelling.chances < floor, score, np.inf).min()
        own_goal, own = _kept(goal, sample, floor, is_left_out=is_acceptable & (score >= cap))
        attempts.append(Attempt(own_goal._replace(delta=goal.delta / (1 + are_two)), own, cap))
    return attempts


def for_miss_rates(
    goal: Goal, sample: Sample, frontend: Frontend
) -> tuple[Goal, Sample, Values | bool]:
    """A class's rejected rows count too, so all rows set the floor. And whether that is refused."""
    labelling = sample.labelling
    if labelling is None:
        return goal, sample, False
    xp = checks.namespace(labelling, sample.weights)
    floor = xp.where(sample.mass > 0, labelling.chances, 1).min()
    is_refused = floor == 0
    if checks.is_readable(is_refused) and is_refused:
        raise ValueError("a miss rate needs every row to have had some chance of a label")
    if sample.clusters is not None and sample.clusters.per == "cluster":
        is_split = labelling.splits(sample.clusters)
        if checks.is_readable(is_split) and is_split:
            message = (
                "a miss rate by cluster needs each cluster to be labelled whole or not at all; "
                "give `per` row"
            )
            raise ValueError(frontend.worded(message))
        is_refused |= is_split
    return *_kept(goal, sample, floor, is_left_out=np.zeros(sample.score.size, bool)), is_refused


def _kept(goal: Goal, sample: Sample, floor: Values, is_left_out: Values) -> tuple[Goal, Sample]:
    """With each row's chance of being kept as its weight."""
    labelling, clusters = sample.labelling, sample.clusters
    assert labelling is not None
    chance = _thinning.chances(sample.weights, goal.max_weight, sample.score.shape)
    xp = checks.namespace(labelling, chance, floor, is_left_out)
    weights = xp.minimum(floor * labelling.inverse, 1) * (1 if chance is None else chance)
    is_kept = labelling.labelled & ~is_left_out

    if clusters is not None and clusters.per == "cluster":
        # A cluster's mean is over all its rows, and not only over those that are left.
        weights = weights * clusters.share_that(is_kept)
    kept = sample._replace(weights=weights, labelling=None).where(is_kept)
    return goal._replace(max_weight=1.0), kept
