"""Certificates on the share of one class's rows that are accepted and wrong.

That share only rises with the threshold, so there is one run of tests, from the lowest. Each
function gives the least score of an error that cannot be afforded: inf if all can be, and -inf if
the rows are too few even with none. No score is NaN.
"""

import numpy as np

from jaxreject._core import binomial, checks, ordering, tracing
from jaxreject._core.logs import Values
from jaxreject.thresholds import _betting, _runs
from jaxreject.thresholds._betting import Members


@tracing.compiled_if_traced
def by_row(score: Values, error: Values, present: Values, rate: Values, delta: Values) -> Values:
    """By an exact binomial test."""
    xp = checks.namespace(score)
    missed = xp.where(present & (error > 0), score, np.inf)
    ranked = missed[ordering.by(missed)]
    misses = xp.arange(score.size + 1)
    is_possible = misses <= (missed < np.inf).sum()
    log_p = binomial.log_tail(misses, present.sum(), rate, is_possible)
    return _first_too_many(ranked, _runs.passes(log_p, delta))


@tracing.compiled_if_traced
def by_cluster(
    score: Values, error: Values, chance: Values, members: Members, rate: Values, delta: Values
) -> Values:
    """By betting. Each error that is accepted lowers its cluster's total."""
    xp = checks.namespace(score)
    mass = chance * members.share
    totals = _betting.gain(rate, 0.0) * members.totals(mass[ordering.by(members.member)])
    missed = xp.where((chance > 0) & (error > 0), score, np.inf)
    steps = xp.where(missed < np.inf, _betting.gain(0 * rate, mass * error), 0)
    order = ordering.by(missed)
    level = members.level(rate, delta)
    log_p = _betting.log_p_by_step(totals, steps[order], members.at(order), rate, level)
    return _first_too_many(missed[order], _runs.passes(log_p, level))


def _first_too_many(missed: Values, passes: Values) -> Values:
    """`passes` is for accepting the first 0, 1, ..., n of these sorted scores."""
    xp = checks.namespace(missed)
    first = xp.where(passes[1:], np.inf, missed).min()
    return xp.where(passes[0], first, -np.inf)
