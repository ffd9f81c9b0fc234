"""Where each target puts a threshold, for all the rows or for each group.

A new target is a function in `_EDGES`, an entry in `_goal._KINDS`, a field of `_guarantee.Target`
and a keyword of `policies.fit`. For the commands it is also a keyword of `fit` with its flag in
cli/_flags.py, and a field of the saved `records.Target`. A certified one needs its `Claim` in
`_evaluate.py`.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreject import thresholds
from jaxreject._core import checks, logs, padding
from jaxreject._core.groups import Groups
from jaxreject._core.logs import Values
from jaxreject._core.unreachable import UnreachableTarget
from jaxreject.policies import _certified
from jaxreject.policies._goal import SHUT, Context, Cut, Goal, Sample, is_concrete
from jaxreject.thresholds import _empirical, _gaps


def cut(goal: Goal, sample: Sample, context: Context) -> Cut:
    """Its threshold lies inside a gap between scores."""
    score = sample.score
    if sample.weights is not None:
        score = checks.namespace(score, sample.weights).where(sample.weights == 0, np.nan, score)
    # The target is met on stand-ins, which keep the order of float64 and ignore rounding errors.
    even = _gaps.without_rounding(score) if context.computed else logs.ranks(score)
    edge, bound = _EDGES[goal.name](goal, sample._replace(score=even), context)

    edge = checks.on_host(edge)
    xp = checks.namespace(edge, score)
    edge = xp.asarray(edge, score.dtype)
    threshold = xp.where(xp.isfinite(edge), _gaps.between(score, even < edge), edge)
    return Cut(threshold=threshold, bound=bound)


def cut_by_group(goal: Goal, sample: Sample, groups: Groups, context: Context) -> Cut:
    """A group's threshold is -inf if it has no rows, or cannot be certified."""
    if not (is_concrete(goal, sample, context) and checks.is_readable(groups.member)):
        return _traced_by_group(goal, sample, groups, context)
    members = groups.rows_of_each()
    present = sum(rows.size > 0 for rows in members)
    # One guarantee covers all the groups, so each has an equal part of delta.
    share = goal._replace(delta=goal.delta / present)
    cuts = [
        _cut_in_group(name, share, sample.at(rows), context) if rows.size else SHUT
        for name, rows in zip(groups.names, members, strict=True)
    ]
    each = [own.threshold for own in cuts]
    if goal.is_certified and max(each) == -math.inf:
        unit = "clusters" if sample.clusters else "rows"
        raise UnreachableTarget(
            f"the {goal.words} cannot be certified in any of the {present} groups, the largest "
            f"of which has {max(map(len, members))} rows; give more {unit}, fewer groups or a "
            f"higher target{_certified.about_fewer(sample)}"
        )
    return Cut(
        threshold=checks.namespace(*each).asarray(each, sample.score.dtype),
        bound=np.array([own.bound for own in cuts]),
    )


def _cut_in_group(name: str, goal: Goal, sample: Sample, context: Context) -> Cut:
    try:
        return cut(goal, sample, context)
    except UnreachableTarget as error:
        if goal.is_certified:
            return SHUT
        raise UnreachableTarget(f"in group {name}, {error}", **error.figures) from error


def _traced_by_group(goal: Goal, sample: Sample, groups: Groups, context: Context) -> Cut:
    """One compiled loop, which looks at all the rows for each group."""
    has_rows = jnp.asarray(groups.totals(sample.weights)[:-1] != 0)
    share = goal._replace(delta=goal.delta / has_rows.sum())

    def of_group(number: Array) -> Cut:
        return cut(share, sample.where(groups.member == number), context)

    each = lax.map(of_group, jnp.arange(has_rows.size))
    return Cut(
        threshold=jnp.where(has_rows, each.threshold, -jnp.inf),
        bound=jnp.where(has_rows, each.bound, jnp.nan),
    )


def _for_coverage(goal: Goal, sample: Sample, _: Context) -> Cut:
    if not checks.is_readable([*sample, goal.value]):
        return Cut(thresholds.for_coverage(sample.score, goal.value, weights=sample.weights))
    most = float(np.average(sample.score < np.inf, weights=sample.weights))
    if most < goal.value - 1e-12:
        raise UnreachableTarget(
            f"coverage {goal.value:g} cannot be reached: only {most:.2%} of the scores are "
            "finite, and the others are always rejected",
            most_coverage=most,
        )
    return Cut(edge_for_coverage(sample.score, goal.value, sample.weights))


def edge_for_coverage(score: np.ndarray, coverage: float, weights: np.ndarray | None) -> Array:
    """As `thresholds.for_coverage`, with nothing to compile for a new number of rows."""
    longer, weights = padding.padded((score, np.nan), (weights, 0))
    if weights is None:  # the rows that were added must not count
        coverage = float(_empirical.rows_for(coverage, score.size)) / longer.size
    return thresholds.for_coverage(longer, coverage, weights=weights)


def _for_cost(goal: Goal, sample: Sample, _: Context) -> Cut:
    if sample.labelling is None:
        return _cheapest(goal, sample, sample.weights)
    could_be_accepted = (sample.score < np.inf) & (sample.mass > 0)
    is_refused = (could_be_accepted & (sample.labelling.chances == 0)).any()
    if checks.is_readable(is_refused) and is_refused:
        raise ValueError("a cost needs every row to have had some chance of a label")
    edge = _cheapest(goal, sample, sample.graded_mass).threshold
    return Cut(checks.namespace(is_refused, edge).where(is_refused, np.nan, edge))


def _cheapest(goal: Goal, sample: Sample, weights: Values | None) -> Cut:
    if weights is not None and checks.is_readable(weights) and not weights.any():
        return SHUT  # a group without labels
    score, loss, weights = padding.padded((sample.score, np.nan), (sample.loss, 0), (weights, 0))
    return Cut(thresholds.for_cost(score, loss, goal.value, weights=weights))


# Each gives the least score that is rejected.
_EDGES = {
    "coverage": _for_coverage,
    "cost": _for_cost,
    "risk": _certified.for_risk,
    "miss_rate": _certified.for_miss_rates,
}
