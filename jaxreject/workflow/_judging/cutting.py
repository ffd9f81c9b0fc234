"""Where a target puts the threshold, or each group's."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreject import thresholds
from jaxreject.thresholds._certify import chances, thinned
from jaxreject.workflow._inputs.grouping import Groups
from jaxreject.workflow._judging import gaps
from jaxreject.workflow._judging.targets import Target, UnreachableTarget


class Sample(NamedTuple):
    """The rows that set a threshold."""

    score: np.ndarray
    loss: Any
    error: Any
    labels: Any
    weights: Any


class Context(NamedTuple):
    worst: float  # the most that a loss can be
    computed: bool  # whether the scores carry rounding errors, which must not split a tie
    seed: int
    classes: dict[str, int]  # the number of each class that has a miss rate


def threshold(target: Target, rows: Sample, context: Context, padded: bool = False) -> float:
    """A threshold inside a gap between scores."""
    even = rows._replace(score=gaps.without_rounding(rows.score)) if context.computed else rows
    if target.name == "risk":
        edge = _for_risk(target, even, context)
    elif target.name == "miss_rate":
        edge = min(_for_miss_rate(target, name, even, context) for name in target.value)
    else:
        edge = _empirical(target, _padded(even) if padded else even)
    return edge if math.isinf(edge) else gaps.between(rows.score, even.score < np.float32(edge))


def by_group(target: Target, rows: Sample, groups: Groups, context: Context) -> dict[str, float]:
    """One guarantee covers all the groups, so each has an equal part of delta."""
    order = np.argsort(groups.member, kind="stable")
    ends = np.searchsorted(groups.member[order], np.arange(len(groups.names) + 1))
    members = {
        x: order[a:b] for x, a, b in zip(groups.names, ends, ends[1:], strict=False) if b > a
    }
    if not members:
        raise ValueError("no row has a group")
    part, found = target._replace(delta=target.delta / len(members)), {}
    for name, own in members.items():
        try:
            found[name] = threshold(
                part, jax.tree.map(lambda x, at=own: x[at], rows), context, True
            )
        except UnreachableTarget as error:
            if not target.is_certified:
                raise UnreachableTarget(f"in group {name}, {error}", **error.figures) from error
            found[name] = -math.inf
    if target.is_certified and max(found.values()) == -math.inf:
        raise UnreachableTarget(
            f"the {target.name.replace('_', ' ')} cannot be certified in any of the {len(found)} "
            f"groups, the largest of which has {max(map(len, members.values()))} rows; give more "
            "rows, fewer groups or a higher target"
        )
    return found


def _padded(rows: Sample) -> Sample:
    """With absent rows up to a power of two, so that groups of many sizes compile few times."""
    size = rows.score.size
    rows = rows._replace(weights=np.ones(size) if rows.weights is None else rows.weights)
    return jax.tree.map(lambda x: np.pad(x, (0, max(256, 1 << size.bit_length()) - size)), rows)


def _empirical(target: Target, rows: Sample) -> float:
    if target.name == "cost":
        return float(thresholds.for_cost(rows.score, rows.loss, target.value, weights=rows.weights))
    most = float(np.average(rows.score < np.inf, weights=rows.weights))
    if most < target.value - 1e-12:
        raise UnreachableTarget(
            f"coverage {target.value:g} cannot be reached: only {most:.2%} of the scores are "
            "finite, and the others are always rejected",
            most_coverage=most,
        )
    return float(thresholds.for_coverage(rows.score, target.value, weights=rows.weights))


def _for_risk(target: Target, rows: Sample, context: Context) -> float:
    worst, loss, size = context.worst, rows.loss, rows.score.size
    if math.isinf(worst) or loss.min() < 0 or loss.max() > worst:
        raise ValueError(
            "a risk can be certified only for a bounded loss: zero_one, brier, costs, or a log's "
            "loss from 0 to 1; choose one of those, or give --coverage or --cost"
        )
    risk, key = target.value / worst, jax.random.key(context.seed)
    found = thresholds.certify(
        rows.score,
        loss / worst,
        risk,
        target.delta,
        key=key,
        weights=rows.weights,
        max_weight=target.max_weight,
    )
    if found.feasible:
        return found.threshold
    needed = thresholds.rows_needed(risk, target.delta)
    few = f", and even with no errors {needed} rows are needed" if needed > size else ""
    least = math.ceil(found.bound * worst * 1e5) / 1e5
    raise UnreachableTarget(
        f"risk {target.value:g} cannot be certified at delta {target.delta:g}: the least risk "
        f"that these {size} rows can certify is {least:g}{few}",
        least_risk=found.bound * worst,
        rows_needed=needed,
    )


def _for_miss_rate(target: Target, name: str, rows: Sample, context: Context) -> float:
    """The score of the first of the class's errors that an exact binomial test cannot afford."""
    from scipy import special

    rate, delta = target.value[name], target.delta / len(target.value)
    own = np.flatnonzero(rows.labels == context.classes[name])
    if rows.weights is not None and own.size:
        chance = chances(rows.weights[own], target.max_weight, own.shape)
        assert chance is not None
        own = own[thinned(chance, (rows.score[own], rows.error[own]), jax.random.key(context.seed))]
    counts = np.arange(own.size)
    afforded = int((special.betaincc(counts + 1, own.size - counts, rate) <= delta).sum()) - 1
    if afforded < 0:
        needed = thresholds.rows_needed(rate, delta)
        raise UnreachableTarget(
            f"miss rate {rate:g} cannot be certified for class {name} at delta {target.delta:g}: "
            f"that needs {needed} rows of the class, and there are {own.size}",
            rows_needed=needed,
        )
    missed = np.sort(rows.score[own][(rows.error[own] > 0) & (rows.score[own] < np.inf)])
    return float(missed[afforded]) if afforded < missed.size else math.inf
