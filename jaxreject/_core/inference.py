"""Statistical tests and intervals, on the host in float64. SciPy is imported when it is needed."""

import statistics
from types import ModuleType
from typing import TypeVar

import numpy as np

Numbers = np.ndarray | float  # one number, or one for each of several samples
End = TypeVar("End", float, np.ndarray)

CLEAR = 2.5  # standard errors
TAIL = 0.025  # on each side of a 95% interval
_GLANCE = 200_000  # rows that are enough for a correlation
_LEAST_KAPPA = 0.05  # Cohen's kappa below this is agreement by chance
_MOST_TIES = 0.01  # the chance that two rows share a score
_ENOUGH_ROWS, _LEAST_CORRELATION = 200, 0.15


def binomial_tail(errors: Numbers, count: Numbers, rate: float) -> np.ndarray:
    """The chance of at most so many errors in `count` rows that each err at this rate."""
    from scipy import special

    return np.where(errors < count, special.betaincc(errors + 1, count - errors, rate), 1.0)


def binomial_interval(
    mean: Numbers, count: Numbers, tail: float = TAIL
) -> tuple[np.ndarray, np.ndarray]:
    """Clopper and Pearson's. It is exact for values of 0 and 1, and cautious for those between."""
    from scipy import special

    total = np.clip(mean, 0, 1) * count
    low = special.betaincinv(total, count - total + 1, tail)
    high = special.betaincinv(total + 1, count - total, 1 - tail)
    return np.where(total > 0, low, 0), np.where(total < count, high, 1)


def normal_interval(mean: End, standard_error: End, tail: float = TAIL) -> tuple[End, End]:
    reach = statistics.NormalDist().inv_cdf(1 - tail) * standard_error
    return mean - reach, mean + reach


def widening(count: Numbers, tail: float = TAIL) -> np.ndarray:
    """Student's quantile over the normal one, for a spread that so many draws estimate."""
    from scipy import special

    return special.stdtrit(np.maximum(count - 1, 1), 1 - tail) / special.ndtri(1 - tail)


def fisher_test(share: float, rows: int, other_share: float, other_rows: int) -> float:
    """The two-sided p-value of Fisher's exact test that two samples have one share."""
    from scipy.stats import hypergeom

    seen = round(other_share * other_rows)
    law = hypergeom(rows + other_rows, round(share * rows) + seen, other_rows)
    return float(2 * min(law.cdf(seen), law.sf(seen - 1)))


def centred_ranks(
    values: np.ndarray, present: np.ndarray | bool = True, xp: ModuleType = np
) -> np.ndarray:
    """With mean 0, and one rank for each tie. NaN ties with inf, and an absent row has 0."""
    values = xp.where(present & (values < np.inf), values, np.inf)
    count = xp.broadcast_to(present, values.shape).sum()
    ranked = xp.sort(values)
    below = xp.searchsorted(ranked, values, "left")
    through = xp.minimum(xp.searchsorted(ranked, values, "right"), count)
    ranks: np.ndarray = xp.where(present, (below + through - count) / 2, 0)
    return ranks


def association(score: np.ndarray, loss: np.ndarray) -> float:
    """How far higher scores go with higher losses, in standard errors of their rank correlation."""
    step = max(1, score.size // _GLANCE)
    ranks, loss = centred_ranks(score[::step]), loss[::step].astype(np.float64)
    if np.ptp(ranks) == 0 or np.ptp(loss) == 0:
        return 0.0
    return float(np.corrcoef(ranks, loss)[0, 1] * np.sqrt(ranks.size))


def agree_by_chance(
    prediction: np.ndarray | None, truth: np.ndarray | None, score: np.ndarray
) -> bool:
    """Whether two sets of classes, from 0 and with -1 for none, look unrelated."""
    if prediction is None or truth is None:
        return False
    size = max(prediction.max(), truth.max()) + 2
    own, other = (np.bincount(x.clip(-1) + 1, None, size) / x.size for x in (prediction, truth))
    chance = float(own @ other)
    # Allow for sampling noise, but not so much that a small, well-matched file is flagged.
    noise = min(2 * np.sqrt(chance / max(1 - chance, 1e-9) / truth.size), 0.25)
    if (prediction == truth).mean() - chance >= max(_LEAST_KAPPA, noise) * (1 - chance):
        return False
    # A good model of a rare class seldom predicts it, but is less sure where it occurs.
    usual = prediction == own.argmax() - 1
    return association(score[usual], (prediction != truth)[usual]) < CLEAR


def largest_tie(score: np.ndarray) -> tuple[float, float] | None:
    """Its value and its share of the rows, if ties are heavy."""
    values, counts = np.unique(score[score < np.inf], return_counts=True)
    if (counts * (counts - 1.0)).sum() <= _MOST_TIES * score.size * (score.size - 1):
        return None
    return float(values[counts.argmax()]), counts.max() / score.size


def are_uncorrelated(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether there are rows enough to show that two models' losses are unrelated."""
    if one.size < _ENOUGH_ROWS or np.ptp(one) == 0 or np.ptp(other) == 0:
        return False
    correlation, error = np.corrcoef(one, other)[0, 1], one.size**-0.5
    return bool(abs(correlation) < min(3 * error, _LEAST_CORRELATION - 2 * error))
