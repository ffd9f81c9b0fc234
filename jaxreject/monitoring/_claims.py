"""Whether new rows contradict a certificate: in one file that may grow, or batch after batch."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxreject._core import betting
from jaxreject._core.clusters import Clusters
from jaxreject._core.groups import Groups
from jaxreject._core.labelling import Labelling, Strata
from jaxreject._core.text import shortened
from jaxreject.monitoring import _monitor
from jaxreject.monitoring._standing import LEVEL, MOST, Gains, shown

_SLACK = 1 + 1e-6  # for losses in float32
_POINTS = 50  # on the curve of one file's evidence


class Claim(NamedTuple):
    """That among some `rows`, the mean of the `counted` ones' `values` is at most `bound`."""

    what: str
    values: np.ndarray
    rows: Any  # a mask, or True
    counted: Any
    bound: float
    worst: float = 1
    paired: bool = False  # whether the values are differences, from -1 to 1
    audited: bool = False  # whether the counted rows are a random draw of the `rows`

    def worth(self, strata: Strata | None) -> np.ndarray | float | None:
        """How much each row's label counts; or None if the labels cannot stand for the rest."""
        if strata is None:
            return 1.0
        # Rows are often labelled because they were audited, and a chance over all rows hides that.
        return strata.worth_within(self.counted) if self.audited else strata.worth(self.counted)


class Sample(NamedTuple):
    """How the rows count. The claims hold in each of the `groups` too."""

    chance: np.ndarray | None  # each row's weight, as a share of the most that any could have
    groups: Groups | None
    clusters: Clusters | None
    tests: int  # that any rows could ever be put to, and which share the level
    strata: Strata | None = None  # if only some rows have labels


class Verdict(NamedTuple):
    """`evidence` is the strongest against any claim, after so many rows or batches (`steps`).

    A claim is contradicted when it reaches 1 / LEVEL.
    """

    contradictions: list[str]
    steps: list[Any]
    evidence: list[Any]


def counted_as(clusters: Clusters | None, per: str | None, length: int) -> Clusters | None:
    """New clusters, which count `per` the unit of a certificate on clusters, or else their own.

    Rows count equally only if every batch has one `length`, the longest so far. A batch of
    short texts would otherwise count for as much as one of long texts.
    """
    if clusters is None:
        return None
    if (per or clusters.per) == "cluster":
        return clusters.counted("cluster")
    own = np.bincount(clusters.member) if clusters.length is None else clusters.length
    length = max(length, int(own.max()))
    return Clusters(clusters.member, np.broadcast_to(length, clusters.member.size))


class _Test(NamedTuple):
    sentence: str
    gains: np.ndarray  # [stretches of the rows, bets]: the logs of the bets' factors


def on_one_file(claims: list[Claim], sample: Sample) -> Verdict:
    """By the product of the bets, which depends neither on the rows' order nor on earlier looks."""
    size = claims[0].values.size
    points = min(_POINTS, size)
    tests = _tests(claims, sample, np.arange(size) * points // size, points)
    paths = {name: betting.log_evidence(x.gains.cumsum(0)) for name, x in tests.items()}
    needed = betting.log_needed(LEVEL / sample.tests)
    return Verdict(
        [tests[name].sentence for name, path in paths.items() if path[-1] >= needed],
        [math.ceil(size * (i + 1) / points) for i in range(points)],
        [shown(x, sample.tests) for x in np.max([*paths.values(), np.full(points, -MOST)], 0)],
    )


def on_new_rows(
    claims: list[Claim], sample: Sample, accepted: np.ndarray, is_old: np.ndarray
) -> dict[str, Gains]:
    """What the labels that were not counted before do to each test."""
    if is_old.any():
        strata = sample.strata or Strata(Labelling(np.ones(is_old.size, bool)), accepted)
        # Rejected rows only ever speak for a claim, and their labels often come first. So those at
        # hand are set against each new part of the accepted rows, in proportion to it.
        sample = sample._replace(strata=strata.without(is_old & accepted))
    tests = _tests(claims, sample, np.zeros(is_old.size, int), 1)
    return {name: Gains(x.sentence, x.gains[0].tolist()) for name, x in tests.items()}


def _tests(
    claims: list[Claim], sample: Sample, stretch: np.ndarray, stretches: int
) -> dict[str, _Test]:
    """Each claim overall and in each group, by name, where any row counts.

    `stretch` numbers the part of the rows that each one is in, for the curve of the evidence.
    """
    counts_clusters = sample.clusters is not None and sample.clusters.per == "cluster"
    averaged = ""
    if sample.clusters is not None and counts_clusters:
        averaged = f" with each {sample.clusters.column or 'cluster'} counting equally"

    tests = {}
    for claim in claims:
        # Where each cluster counts equally within each group, the groups imply no overall claim.
        if sample.groups is None or not counts_clusters:
            everyone = Groups.one(stretch.size)
            for _, mean, gains in _bets_by_group(claim, sample, everyone, stretch, stretches):
                tests[claim.what] = _Test(_sentence(claim, averaged, mean), gains)
        if sample.groups is None:
            continue
        short = shortened(sample.groups.names, 60)
        for name, mean, gains in _bets_by_group(claim, sample, sample.groups, stretch, stretches):
            sentence = _sentence(claim, f" in group {short[name]}{averaged}", mean)
            tests[f"{claim.what} in group {name}"] = _Test(sentence, gains)
    return tests


def _sentence(claim: Claim, where: str, mean: float) -> str:
    return f"{claim.what}{where} is {mean:.4g}, but was certified to be at most {claim.bound:g}"


def _bets_by_group(
    claim: Claim, sample: Sample, groups: Groups, stretch: np.ndarray, stretches: int
) -> Iterator[tuple[str, float, np.ndarray]]:
    """For each group in which a row counts: its name, its mean value, and the bets' gains."""
    chance = np.ones(stretch.size) if sample.chance is None else sample.chance
    # A row without a label stays, as part of its cluster's size, but weighs nothing.
    rows = np.flatnonzero((groups.member >= 0) & claim.rows & (chance > 0))
    worth = claim.worth(sample.strata)
    if worth is None:
        return
    group, count = groups.member[rows].astype(int), len(groups.names)
    mass = (chance * worth * claim.counted)[rows]
    values = _as_shares(claim, np.where(mass > 0, claim.values[rows], 0))

    # One bet is placed on each draw: a row, or else a cluster's rows in one group.
    draw = first_row = np.arange(rows.size)
    if sample.clusters is not None:
        own = sample.clusters.at(rows)
        pairs = own.member * count + group
        _, first_row, draw = np.unique(pairs, return_index=True, return_inverse=True)
        draws = own._replace(member=draw)
        if claim.audited and draws.per == "cluster":
            mass = mass * _audited_shares(draws, claim.counted[rows])
        else:
            mass = mass * draws.shares()
    bound = claim.bound / claim.worst
    excess = np.bincount(draw, mass * (values - bound))
    log_factors = betting.log_factors(_monitor.bets(bound + claim.paired, np), excess)

    cell = group[first_row] * stretches + stretch[rows[first_row]]
    by_bet = [np.bincount(cell, factors, count * stretches) for factors in log_factors]
    gains = np.stack(by_bet, -1).reshape(count, stretches, -1)
    total = np.bincount(group, mass * values, count)
    weight = np.bincount(group, mass, count)
    for place in np.flatnonzero(weight):
        yield groups.names[place], claim.worst * total[place] / weight[place], gains[place]


def _audited_shares(clusters: Clusters, audited: np.ndarray) -> np.ndarray:
    """Each audited row's part in its cluster's mean, which is taken over those rows alone.

    A large cluster is likelier to have any, so it is scaled down to count as the smallest does.
    """
    if not audited.any():
        return np.zeros(audited.size)
    drawn = np.bincount(clusters.member, audited)
    chance_of_any = 1 - (1 - audited.mean()) ** clusters.sizes
    return np.asarray(chance_of_any.min() / chance_of_any / np.maximum(drawn, 1))[clusters.member]


def _as_shares(claim: Claim, values: np.ndarray) -> np.ndarray:
    """Of the worst loss. A bet on values beyond that would prove nothing."""
    shares = values / claim.worst
    least = -_SLACK if claim.paired else 0
    if ((shares < least) | (shares > _SLACK)).any():
        raise ValueError(
            f"{claim.what} was certified for losses from 0 to {claim.worst:g}; clip them"
        )
    return shares
