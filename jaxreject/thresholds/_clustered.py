"""Certificates for clustered rows. docs/proofs.md gives the proof."""

from typing import NamedTuple

import numpy as np

from jaxreject._core import checks, ordering, seeding, tracing
from jaxreject._core.logs import Values
from jaxreject._core.seeding import Seed
from jaxreject.thresholds import _betting, _runs
from jaxreject.thresholds._betting import Members
from jaxreject.thresholds._runs import Found

_FORGIVING = 1 - 2.0**-20  # so that a share of the rows that is a whole number is not rounded up


class Ranked(NamedTuple):
    """The rows by rising score. Those that are not tested come last, and score inf."""

    score: Values
    mass: Values  # each one's weight times its share of its cluster; 0 if it scores inf
    loss: Values
    members: Members


@tracing.compiled_if_traced
def search(
    score: Values,
    loss: Values,
    chance: Values,
    members: Members,
    risk: Values,
    delta: Values,
    seed: Seed,
) -> Found:
    """No score is NaN, the losses and chances are from 0 to 1, and a chance of 0 is no row."""
    xp = checks.namespace(score)
    score = xp.where(chance > 0, score, np.inf)
    is_aside = _set_aside(score, loss, members, seed)
    members = members._replace(is_tested=members.is_tested & ~is_aside)
    pilot = xp.where(is_aside[members.member], score, np.inf)
    pilot = pilot[ordering.by(pilot)]
    rows = rank(xp.where(is_aside[members.member], np.inf, score), loss, chance, members)

    starts, shares = _starts(pilot, rows, risk, delta)
    level = members.level(risk, delta)
    reach = furthest(rows, starts, shares * level, risk, level)

    by_cluster = ordering.by(rows.members.member)
    mass, lost = rows.mass[by_cluster], (rows.mass * rows.loss)[by_cluster]

    def accepting(count: Values) -> tuple[Values, Values]:
        """Each cluster's mass and its loss, among so many of the lowest scores."""
        is_accepted = by_cluster < count
        return members.totals(mass * is_accepted), members.totals(lost * is_accepted)

    def passes(accepted: tuple[Values, Values], other_risk: Values, share: Values) -> Values:
        own_mass, own_loss = accepted
        totals = _betting.gain(own_mass * other_risk, own_loss)
        whole = members.level(other_risk, delta)
        return _runs.passes(_betting.log_p(totals, members, other_risk, whole), share * whole)

    def certified() -> Values:
        accepted = accepting(reach.accepted)
        share = reach.level / level
        return _runs.least_risk(lambda lower: passes(accepted, lower, share), 0 * risk, risk)

    def can_start(higher: Values) -> Values:
        def from_start(start_and_share: tuple[Values, Values]) -> Values:
            start, share = start_and_share
            return passes(accepting(start), higher, share)

        return xp.any(tracing.each(from_start, _starts(pilot, rows, higher, delta)))

    bound = tracing.branch(
        reach.accepted > 0, certified, lambda: _runs.least_risk(can_start, risk, xp.ones_like(risk))
    )
    return Found(edge=_runs.edge(rows.score, reach.accepted), bound=bound)


def rank(score: Values, loss: Values, chance: Values, members: Members) -> Ranked:
    order = ordering.by(score)
    mass = checks.namespace(score).where(score < np.inf, chance * members.share, 0)
    return Ranked(score=score[order], mass=mass[order], loss=loss[order], members=members.at(order))


def furthest(
    rows: Ranked, starts: Values, levels: Values, risk: Values, level: Values
) -> _runs.Reach:
    """The starts are counts of rows that split no tie. Their `levels` add up to the `level`."""
    xp = checks.namespace(rows.score)
    steps = rows.mass * _betting.gain(risk, rows.loss)
    nothing = xp.zeros(rows.members.stops.size, steps.dtype)
    log_p = _betting.log_p_by_step(nothing, steps, rows.members, risk, level)
    return _runs.furthest(log_p, _runs.cuts(rows.score), starts, levels)


def _set_aside(score: Values, loss: Values, members: Members, seed: Seed) -> Values:
    """Which clusters say where the tests start: a tenth, or the root of their number if less."""
    order = ordering.by(score)
    seed = seeding.with_ranked(seed, score[order], loss[order], score[order] < np.inf)
    place = seeding.ranks(seed, members.stops.size, members.is_tested)
    count = members.is_tested.sum()
    return (10 * place < count) & (place < checks.namespace(count).sqrt(count))


def _starts(pilot: Values, rows: Ranked, risk: Values, delta: Values) -> tuple[Values, Values]:
    """How many rows three of the sorted `pilot` scores accept, and each one's share of delta."""
    xp = checks.namespace(pilot)
    tested = xp.maximum(rows.members.is_tested.sum(), 1)
    least = _runs.fewest_rows(risk, delta / 3) / tested  # the share that could pass with no errors
    wanted = xp.minimum(xp.asarray([0.2, 0.4, 0.7]), xp.stack([20 * least, 1, 1]))
    coverages = xp.minimum(xp.maximum(wanted, least), 1)

    size = (pilot < np.inf).sum()
    places = xp.ceil(coverages * size * _FORGIVING).astype(np.int32)
    counts = xp.searchsorted(rows.score, pilot[places - 1], "right")
    # With no pilot score there is no start.
    return counts, xp.where(size > 0, _runs.even_levels(places, 1.0), 0)
