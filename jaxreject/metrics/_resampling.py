"""The bootstrap's resamples of figures that are sums along a ranking, which is sorted only once.

The figures are [AURC, AUGRC, the risk at each of some coverages]. All of this runs on the host.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from jaxreject.metrics import _worths
from jaxreject.metrics._influence import Influence
from jaxreject.metrics._reweighting import Reweighting

MAX_ROWS = 20_000  # that are resampled exactly; more go into this many random bundles


class Moves(NamedTuple):
    """How resampling moves one score's figures, and what an error that the sample lacks would."""

    resampled: np.ndarray  # [resamples, figures]
    worths: np.ndarray  # of a loss of 1 in each of some rows, [figures, rows]
    unseen: np.ndarray  # that error's weighted loss over the number of rows, [resamples, 1]

    def less(self, other: "Moves", is_loss_shared: bool) -> "Moves":
        resampled = self.resampled - other.resampled
        if is_loss_shared:
            return Moves(resampled=resampled, worths=self.worths - other.worths, unseen=self.unseen)
        # Either system may err where the other does not.
        worths = np.concatenate([self.worths, other.worths], -1)
        larger = max(self.unseen, other.unseen, key=lambda x: np.abs(x).max())
        return Moves(resampled=resampled, worths=worths, unseen=larger)

    def with_an_unseen_error(self) -> np.ndarray:
        return np.asarray(self.resampled + self.unseen * _reach(self.worths))


def moves(
    scores: Iterable[tuple[str, np.ndarray]],
    loss: np.ndarray,
    weights: np.ndarray | None,
    member: np.ndarray | None,
    coverages: tuple[float, ...],
    resamples: int,
    rng: np.random.Generator,
) -> dict[str, Moves]:
    """Of each score that ranks this loss. Generators in the same state draw the same resamples.

    The scores are visited once, so they need not all be in memory. `member` numbers each row's
    cluster, whose first-order effects stay in one bundle.
    """
    if weights is not None:
        weights = weights / weights.mean()
    independent = loss.size if member is None else int(member.max()) + 1
    method: Reweighting | Influence
    if member is None and loss.size <= MAX_ROWS:
        method = Reweighting(loss, weights, coverages)
    else:
        bundle = _bundles(independent, member, rng)
        method = Influence(loss, weights, coverages, bundle, units=min(independent, MAX_ROWS))

    worths = {}
    stride = max(1, loss.size // MAX_ROWS)  # a sample of the rows shows what an error is worth
    for name, score in scores:
        worths[name] = _worths.by_row(score[::stride], None, coverages)
        method.add(score)
    resampled = method.moves(_draws(method.units, resamples, rng))
    unseen = _unseen_errors(loss, weights, resamples, rng) / independent
    return {
        name: Moves(resampled=own, worths=worths[name], unseen=unseen)
        for name, own in zip(worths, resampled, strict=True)
    }


def _bundles(independent: int, member: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """Each row's. So many `independent` rows or clusters have one each, if there are few enough."""
    if independent <= MAX_ROWS:
        bundle = np.arange(independent, dtype=np.int16)
    else:
        bundle = rng.integers(MAX_ROWS, size=independent, dtype=np.int32).astype(np.int16)
    return bundle if member is None else bundle[member]


def _draws(units: int, resamples: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """For each resample, how many copies it has of each unit."""
    for _ in range(resamples):
        drawn = rng.integers(units, size=units)
        yield np.bincount(drawn, minlength=units).astype(np.float64)


def _unseen_errors(
    loss: np.ndarray, weights: np.ndarray | None, resamples: int, rng: np.random.Generator
) -> np.ndarray:
    """For each resample, the weighted loss of an error that the sample lacks: [resamples, 1]."""
    cost = float(np.ptp(loss))
    if cost == 0:  # no error has been seen at all
        cost = 1
    errors = rng.laplace(size=(resamples, 1)) * cost
    if weights is not None:
        errors *= np.sqrt(np.mean(weights**2))
    return errors


def _reach(worths: np.ndarray) -> np.ndarray:
    """What one more error is worth: in an area as a rule, and in a risk at most."""
    typical = np.sqrt(np.mean(worths[: _worths.AREAS] ** 2, -1))
    most = np.abs(worths[_worths.AREAS :]).max(-1)
    return np.concatenate([typical, most])
