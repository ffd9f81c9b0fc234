"""Where a risk and miss rates put a threshold.

A target that is out of reach is raised with what would help. If it is traced, all is rejected.
"""

import math
from typing import Any

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreject import thresholds
from jaxreject._core import checks, seeding
from jaxreject._core import clusters as clustering
from jaxreject._core.clusters import Clusters
from jaxreject._core.logs import Values
from jaxreject._core.unreachable import UnreachableTarget
from jaxreject.policies import _thinned
from jaxreject.policies._goal import Context, Cut, Goal, Sample, is_concrete
from jaxreject.thresholds import _misses, _thinning
from jaxreject.thresholds._betting import Members
from jaxreject.thresholds._certify import mean


def bounded(worst_loss: ArrayLike) -> Any:
    worst = checks.as_floats(worst_loss)
    if checks.is_readable(worst) and np.isinf(worst):
        raise ValueError(
            "a risk can be certified only for a bounded loss: zero_one, brier, costs, or a logged "
            "loss; choose one of those, or fit to a coverage or a cost"
        )
    return worst


def for_risk(goal: Goal, sample: Sample, context: Context) -> Cut:
    worst = bounded(context.worst)
    certificate = _best_certificate(goal, sample, worst, context.key)
    if is_concrete(goal, sample, context) and not certificate.feasible:
        raise _out_of_reach(goal, sample, float(worst), certificate.bound, context)

    xp = checks.namespace(certificate.threshold)
    accepted = xp.where(sample.score < certificate.threshold, sample.graded_mass, 0)
    plain = mean(sample.loss, accepted)
    is_misleading = clustering.check_average(
        sample.clusters, "the risk", plain, goal.value, context.frontend.worded
    )
    return _unless(is_misleading, certificate.threshold, certificate.bound)


def for_miss_rates(goal: Goal, sample: Sample, context: Context) -> Cut:
    """The strictest of the classes' thresholds. The classes share delta evenly."""
    goal, sample, is_refused = _thinned.for_miss_rates(goal, sample, context.frontend)
    score = checks.namespace(sample.score).where(sample.score < np.inf, sample.score, np.inf)
    chance = sample.weights
    if score.size:
        chance = _thinning.chances(sample.weights, goal.max_weight, score.shape)
    sample = sample._replace(score=score, error=checks.as_floats(sample.error), weights=chance)
    classes = {name: sample.where(sample.truth == goal.classes[name]) for name in goal.value}

    edges = [_edge_of_class(goal, name, own, context) for name, own in classes.items()]
    rates = list(goal.value.values())
    xp = checks.namespace(edges, rates, goal.delta, chance)
    edge = xp.asarray(edges).min()

    for name, own in classes.items():
        plain = mean(own.error * (own.score < edge), own.mass)
        what = f"the miss rate of class {name}"
        is_refused |= clustering.check_average(
            sample.clusters, what, plain, goal.value[name], context.frontend.worded
        )
    bound = xp.asarray(rates).max()
    is_broken = xp.isnan(bound * goal.delta * sample.mass.sum())
    return _unless(is_refused, xp.where(is_broken, np.nan, edge), bound)


def about_fewer(sample: Sample) -> str:
    """The end of a message that clusters are too few, if less padding would help."""
    if _without_padding(sample) is None:
        return ""
    return _about_padding(sample.clusters, "fewer are needed")


def _unless(is_refused: Values | bool, edge: ArrayLike, bound: ArrayLike) -> Cut:
    """Where nothing can be accepted, nothing is certified."""
    xp = checks.namespace(is_refused, edge, bound)
    edge = xp.where(is_refused, -np.inf, edge)
    return Cut(threshold=edge, bound=xp.where(edge > -np.inf, bound, np.nan))


def _best_certificate(
    goal: Goal, sample: Sample, worst: ArrayLike, key: Array
) -> thresholds.Certificate:
    """Of the attempts that the labels allow. Only its threshold, bound and feasibility are kept."""
    found = []
    for own_goal, own, cap in _thinned.for_risk(goal, sample):
        has_rows = own.mass.sum() != 0
        if checks.is_readable(has_rows) and not has_rows:
            found.append((-np.inf, worst))
            continue
        certificate = _certificate(own_goal, own, worst, key)
        xp = checks.namespace(certificate.threshold, cap)
        edge = xp.where(has_rows, xp.minimum(certificate.threshold, cap), -np.inf)
        found.append((edge, certificate.bound))

    xp = checks.namespace(found)
    edges, bounds = (xp.asarray(each) for each in zip(*found, strict=True))
    is_feasible = edges.max() > -np.inf
    bound = xp.where(is_feasible, bounds[edges.argmax()], bounds.min())
    return thresholds.Certificate(edges.max(), np.nan, bound[()], is_feasible)


def _certificate(
    goal: Goal, sample: Sample, worst: ArrayLike, key: Array
) -> thresholds.Certificate:
    return thresholds.certify(
        sample.score,
        sample.loss,
        goal.value,
        goal.delta,
        key=key,
        weights=sample.weights,
        max_weight=goal.max_weight,
        clusters=sample.clusters,
        max_loss=worst,
        per=None if sample.clusters is None else sample.clusters.per,
    )


def _out_of_reach(
    goal: Goal, sample: Sample, worst: float, least: float, context: Context
) -> UnreachableTarget:
    size, unit = sample.score.size, "rows"
    if sample.labelling is not None:
        size, unit = int(sample.labelling.labelled.sum()), "labelled rows"
    elif sample.clusters:
        size, unit = sample.clusters.count, "clusters"
    message = (
        f"risk {goal.value:g} cannot be certified at delta {goal.delta:g}: the least risk that "
        f"these {size} {unit} can certify is {_rounded_up(least):g}"
    )
    needed = thresholds.rows_needed(goal.value / worst, goal.delta)
    if needed > size:
        message += f", and even with no errors {needed} {unit} are needed"
    unpadded = _without_padding(sample)
    if unpadded is not None:
        certificate = _best_certificate(goal, unpadded, worst, context.key)
        reach = goal.value if certificate.feasible else _rounded_up(certificate.bound)
        message += _about_padding(sample.clusters, f"a risk of {reach:g} can be certified")
    return UnreachableTarget(message, least_risk=float(least), rows_needed=needed)


def _rounded_up(risk: float) -> float:
    """So that asking for it works."""
    return math.ceil(risk * 1e5) / 1e5


def _without_padding(sample: Sample) -> Sample | None:
    """As if the arrays ended with their longest cluster; None if they do."""
    clusters = sample.clusters
    if clusters is None or clusters.longest_padded is None:
        return None
    if clusters.limit in (None, clusters.longest_padded):
        return None
    length = np.broadcast_to(clusters.longest_padded, clusters.member.size)
    return sample._replace(clusters=clusters._replace(length=length))


def _about_padding(clusters: Clusters | None, gain: str) -> str:
    assert clusters is not None
    return (
        f". That is with padding to {clusters.limit} rows, which the certificate must cover, "
        f"though the longest cluster has {clusters.longest_padded}; if no new one will be longer, "
        f"pad to {clusters.longest_padded}, and {gain}"
    )


def _edge_of_class(goal: Goal, name: str, own: Sample, context: Context) -> Values | float:
    """The least score of an error that the test on this class's rows cannot afford."""
    rate = checks.as_floats(goal.value[name])
    delta = checks.as_floats(goal.delta / len(goal.value))
    can_raise = is_concrete(goal, own, context)
    if not own.score.size:
        if can_raise:
            raise _too_few_rows(goal, name, 0)
        return -math.inf

    if own.clusters is not None:
        members = Members.of(own.clusters)
        edge = _misses.by_cluster(own.score, own.error, own.mass, members, rate, delta)
        if can_raise and edge == -math.inf:
            raise _too_few_clusters(goal, name, own)
        return edge

    kept = _thinning.kept(own.weights, own.score, own.error, seeding.seed(context.key))
    edge = _misses.by_row(own.score, own.error, kept, rate, delta)
    if can_raise and edge == -math.inf:
        raise _too_few_rows(goal, name, int(kept.sum()))
    return edge


def _too_few_rows(goal: Goal, name: str, count: int) -> UnreachableTarget:
    rate = goal.value[name]
    needed = thresholds.rows_needed(rate, goal.delta / len(goal.value))
    return UnreachableTarget(
        f"miss rate {rate:g} cannot be certified for class {name} at delta {goal.delta:g}: "
        f"that needs {needed} rows of the class, and there are {count}",
        rows_needed=needed,
    )


def _too_few_clusters(goal: Goal, name: str, own: Sample) -> UnreachableTarget:
    assert own.clusters is not None
    rate, delta = goal.value[name], goal.delta / len(goal.value)
    return UnreachableTarget(
        f"miss rate {rate:g} cannot be certified for class {name} at delta {delta:g}: even with no "
        f"misses, the {own.clusters.count} clusters that hold it are too few{about_fewer(own)}",
        rows_needed=thresholds.rows_needed(rate, delta),
    )
