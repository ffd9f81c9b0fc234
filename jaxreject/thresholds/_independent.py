"""Certificates for independent rows, by binomial tests. docs/proofs.md gives the proof."""

from typing import NamedTuple

import numpy as np

from jaxreject._core import binomial, checks, ordering, seeding, sums, tracing
from jaxreject._core.logs import Values
from jaxreject._core.seeding import Seed
from jaxreject.thresholds import _runs
from jaxreject.thresholds._runs import Found

# A total of graded losses is rounded up to a whole number, and rounding errors must not decide
# which. So the losses are shrunk by more than those errors, and the risk by more than both.
_LOSS_SHRINK = 1 - 2.0**-20
_RISK_SHRINK = 1 - 2.0**-18


class Ranked(NamedTuple):
    """The rows by rising score. Those that no threshold can accept come last, and score inf."""

    score: Values
    total: Values  # the loss of the first 0, 1, ..., n rows
    acceptable: Values  # how many rows score below inf
    is_binary: Values  # whether every loss is 0 or 1


@tracing.compiled_if_traced
def search(
    score: Values, loss: Values, present: Values, risk: Values, delta: Values, seed: Seed
) -> Found:
    """No score is NaN, and the losses are from 0 to 1."""
    xp = checks.namespace(score)
    rows = rank(score, loss, present, seed)
    starts = _starts(rows.acceptable, risk, delta)
    is_cut = _runs.cuts(rows.score)
    count = xp.arange(is_cut.size)
    log_p = _log_p(rows, count, risk, is_wanted=is_cut & (count >= starts[0]))

    # A start brings its level only if the test on exactly its own number of rows passes.
    levels = _runs.even_levels(starts, delta)
    has_begun = _runs.passes(_log_p(rows, starts, risk), levels)
    reach = _runs.furthest(log_p, is_cut, starts, xp.where(has_begun, levels, 0))

    def still_passes(lower: Values) -> Values:
        return _runs.passes(_log_p(rows, reach.accepted, lower), reach.level)

    def can_start(higher: Values) -> Values:
        return _can_start(rows, higher, delta)

    bound = tracing.branch(
        reach.accepted > 0,
        lambda: _runs.least_risk(still_passes, 0 * risk, risk),
        lambda: _runs.least_risk(can_start, risk, xp.ones_like(risk)),
    )
    return Found(edge=_runs.edge(rows.score, reach.accepted), bound=bound)


def rank(score: Values, loss: Values, present: Values, seed: Seed) -> Ranked:
    """Tied rows are in a random order."""
    xp = checks.namespace(score)
    is_binary = (~present | (loss == 0) | (loss == 1)).all()
    score = xp.where(present, score, np.inf)
    loss = xp.where(score < np.inf, loss, 0)

    # Shuffling from a sorted order makes the result independent of the order given.
    order = ordering.by(score, loss)
    score, loss = score[order], loss[order]
    is_acceptable = score < np.inf
    seed = seeding.with_ranked(seed, score, loss, is_acceptable)
    within_ties = ordering.by(score, seeding.draws(seed, xp.arange(score.size)))
    return Ranked(
        score=score,
        total=sums.running(loss[within_ties]),
        acceptable=is_acceptable.sum(),
        is_binary=is_binary,
    )


def _starts(rows: Values, risk: Values, delta: Values) -> Values:
    """Three rising counts, which are one and the same if rows are few. No loss may affect them."""
    xp = checks.namespace(rows, risk, delta)

    def fewest(level: Values) -> Values:
        return xp.minimum(_runs.fewest_rows(risk, level), rows).astype(rows.dtype)

    needed = fewest(delta / 3)
    early = xp.maximum(needed, xp.minimum(rows // 10, 10 * needed))
    several = xp.stack([early, rows // 2, rows * 4 // 5])
    single = xp.maximum(fewest(delta), rows // 2)
    return xp.where(rows < 2 * needed, single, several)


def _can_start(rows: Ranked, risk: Values, delta: Values) -> Values:
    """Whether any start passes its own test, and then the one at the end of its tie."""
    xp = checks.namespace(rows.score)
    starts = _starts(rows.acceptable, risk, delta)
    tie_ends = xp.searchsorted(rows.score, rows.score[starts - 1], "right")
    log_p = _log_p(rows, xp.stack([starts, tie_ends]), risk)
    return xp.any(_runs.passes(log_p, _runs.even_levels(starts, delta)).all(0))


def _log_p(rows: Ranked, count: Values, risk: Values, is_wanted: Values | bool = True) -> Values:
    """A bound on the chance of so little loss in the first `count` rows, were their risk higher."""
    xp = checks.namespace(rows.total)
    total = rows.total[count] * xp.where(rows.is_binary, 1, _LOSS_SHRINK)
    risk = risk * xp.where(rows.is_binary, 1, _RISK_SHRINK)
    exact = binomial.log_tail(xp.ceil(total), count, risk, is_wanted)

    def hoeffding_bentkus() -> Values:
        gap = xp.maximum(count * risk - total, 0)
        hoeffding = -binomial.deviance(total, count - total, gap)
        return xp.minimum(hoeffding, 1 + exact)

    return tracing.branch(rows.is_binary, lambda: exact, hoeffding_bentkus)
