"""The test of a claim about clustered rows, by betting on each cluster.

Each row has a gain: what it may lose, less what it does. A cluster's total is the sum of its rows'
gains times their shares, and the claim is that those totals average above 0.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxreject._core import betting, checks, ordering, sums, tracing
from jaxreject._core.clusters import Clusters
from jaxreject._core.logs import Values

_STAKES = (0.99, 0.9, 0.5)  # of all that is held, which a cluster of errors loses
# Relative, and more than float32 can round by. The host leaves the same, so that the two agree.
_SLACK = 2.0**-19


class Members(NamedTuple):
    """All that the tests need of `Clusters`, as arrays."""

    member: Values  # [rows]: the number of each one's cluster
    share: Values  # [rows]: its part in that cluster's total
    stops: Values  # [clusters]: where each would end, if the rows were in order of cluster
    is_tested: Values  # [clusters]: false for one whose rows are all absent, or set aside
    is_longest_seen: Values

    @classmethod
    def of(cls, clusters: Clusters) -> "Members":
        return cls(
            member=clusters.member,
            share=clusters.shares(),
            stops=np.bincount(clusters.member).cumsum(),
            is_tested=clusters.sizes > 0,
            is_longest_seen=np.asarray(clusters.is_longest_seen),
        )

    def at(self, order: Values) -> "Members":
        """With the rows in another order."""
        return self._replace(member=self.member[order], share=self.share[order])

    @property
    def firsts(self) -> Values:
        return checks.namespace(self.stops).pad(self.stops[:-1], (1, 0))

    def totals(self, by_cluster: Values) -> Values:
        """Of values that are in order of cluster."""
        return sums.between(by_cluster, self.firsts, self.stops)

    def level(self, target: Values, delta: Values) -> Values:
        """What the bets are tested at. No cluster multiplies their wealth by 1 / (1 - target)."""
        return betting.level(delta, self.is_longest_seen, largest_factor=1 / (1 - target))


def gain(allowed: Values, lost: Values | float) -> Values:
    """Their difference, rounded against the claim."""
    return allowed * (1 - _SLACK) - lost * (1 + _SLACK)


def log_p(totals: Values, members: Members, target: Values, level: Values) -> Values:
    """The log of a p-value for the claim, from the clusters' totals, each at least target - 1."""
    xp = checks.namespace(totals)
    bets, is_placed = _bets(members, target, level)
    log_wealth = tracing.each(sums.total, betting.log_factors(bets, totals, xp))
    return _of_wealth(log_wealth, is_placed)


def log_p_by_step(
    totals: Values, steps: Values, members: Members, target: Values, level: Values
) -> Values:
    """The same at first, and after each row in turn has added its step to its cluster's total."""
    xp = checks.namespace(totals)
    before, after = _own_totals(totals, steps, members)
    bets, is_placed = _bets(members, target, level)

    def log_wealth(bet: Values) -> Values:
        # A step changes only its own cluster's factor, so the old one is swapped for the new.
        changes = betting.log_factors(bet, after, xp) - betting.log_factors(bet, before, xp)
        terms = xp.concatenate([betting.log_factors(bet, totals, xp), changes])
        return sums.running(terms)[totals.size :]

    return _of_wealth(tracing.each(log_wealth, bets).T, is_placed)


def _own_totals(totals: Values, steps: Values, members: Members) -> tuple[Values, Values]:
    """For each row, its cluster's total before its step and after."""
    xp = checks.namespace(totals)
    order = ordering.by(members.member)
    member = members.member[order]
    first = members.firsts[member]
    place = xp.arange(order.size)
    after = totals[member] + sums.between(steps[order], first, place + 1)
    # It is the very number that the cluster's last step left, so that their factors cancel.
    before = xp.where(place == first, totals[member], xp.roll(after, 1))
    return ordering.undone(order, before), ordering.undone(order, after)


def _bets(members: Members, target: Values, level: Values) -> tuple[Values, Values]:
    """As many as any count of these clusters could need, and which of those are placed.

    The last stake is halved down to the bet that suits clusters that vary as much as any can.
    """
    xp = checks.namespace(target, members.is_tested)
    count = xp.maximum(members.is_tested.sum(), 1)
    halvings = np.arange(1, int(math.log(members.stops.size, 4)) + 2)
    stakes = np.r_[_STAKES, _STAKES[-1] / 2.0**halvings]
    bets = betting.bet_staking(xp.asarray(stakes), worst_loss=-gain(target, 1.0))

    smallest = betting.bet_suiting(count, xp.sqrt(target * (1 - target)), level, xp)
    is_needed = (bets[len(_STAKES) :] > smallest) & (4.0**halvings <= count)
    is_placed = xp.pad(is_needed, (len(_STAKES), 0), constant_values=True)
    if xp is np:  # the others would only cost time
        return bets[is_placed], is_placed[is_placed]
    return bets, is_placed


def _of_wealth(log_wealth: Values, is_placed: Values) -> Values:
    """The p-value is one over the mean wealth of the bets, which are on the last axis."""
    xp = checks.namespace(log_wealth)
    log_evidence = betting.log_evidence(log_wealth, xp, is_placed)
    return _SLACK - log_evidence * (1 - _SLACK)
