"""Runs of tests from a few starts, which rows and clusters share. docs/proofs.md has the proofs.

Test k accepts the k lowest scores. A run goes from its start to the end of one tie after another,
until a test fails. If it reaches the next start, the two go on with their levels added.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike

from jaxreject._core import checks, tracing
from jaxreject._core.logs import Values

_HALVINGS = 30


class Found(NamedTuple):
    """The least rejected score and the certified risk; or -inf and the least that can be."""

    edge: Values
    bound: Values


class Reach(NamedTuple):
    accepted: Values  # how many rows; 0 if no run got to the end of a tie
    level: Values  # of the test that passed there


def cuts(ranked: Values) -> Values:
    """Whether a threshold can accept just the first 0, 1, ..., n of these sorted scores."""
    xp = checks.namespace(ranked)
    following = xp.pad(ranked[1:], (0, 1), constant_values=np.inf)
    return xp.pad(ranked < following, (1, 0), constant_values=True)


def even_levels(starts: Values, delta: ArrayLike) -> Values:
    """Equal shares of delta for rising starts, and 0 for one that repeats the last."""
    xp = checks.namespace(starts, delta)
    is_new = xp.pad(starts[1:] > starts[:-1], (1, 0), constant_values=True)
    return xp.where(is_new, delta / is_new.sum(), 0)


def passes(log_p: Values, level: Values) -> Values:
    xp = checks.namespace(log_p, level)
    is_tested = level > 0
    return is_tested & (log_p <= xp.log(xp.where(is_tested, level, 1)))


def furthest(log_p: Values, is_cut: Values, starts: Values, levels: Values) -> Reach:
    """`log_p` has each test's p-value. The starts rise, and each brings a level of its own."""
    xp = checks.namespace(log_p, is_cut, starts, levels)
    count = xp.arange(log_p.size)
    level = 0 * levels[0]
    failure = 0 * starts[0]
    best = Reach(accepted=failure, level=level)
    for start, own_level in zip(starts, levels, strict=True):
        handed_on = xp.where(failure > start, level, 0)
        level = handed_on + own_level
        is_tested = is_cut & (count >= start)
        failure = xp.where(is_tested & ~passes(log_p, level), count, log_p.size).min()
        accepted = xp.where(is_tested & (count < failure), count, 0).max()
        is_best = accepted >= best.accepted
        best = Reach(
            accepted=xp.where(is_best, accepted, best.accepted),
            level=xp.where(is_best, level, best.level),
        )
    return best


def edge(ranked: Values, accepted: Values) -> Values:
    """The least of the sorted scores that is rejected: inf if none is, and -inf if all are."""
    xp = checks.namespace(ranked, accepted)
    following = xp.pad(ranked, (0, 1), constant_values=np.inf)[accepted]
    return xp.where(accepted > 0, following, -np.inf)


def least_risk(is_enough: Callable[[Values], Values], low: Values, high: Values) -> Values:
    """By bisection. The `high` end is taken to be enough, and only one that is can replace it."""
    xp = checks.namespace(low, high)

    def halve(ends: tuple[Values, Values]) -> tuple[Values, Values]:
        below, above = ends
        middle = (below + above) / 2
        is_above = is_enough(middle)
        return xp.where(is_above, below, middle), xp.where(is_above, middle, above)

    return tracing.repeat(_HALVINGS, halve, (low, high))[1]


def fewest_rows(risk: ArrayLike, level: ArrayLike) -> Values:
    """That can pass a test at this level, if none is an error. It is a whole float."""
    xp = checks.namespace(risk, level)
    return xp.ceil(xp.log(level) / xp.log1p(-xp.asarray(risk)))
