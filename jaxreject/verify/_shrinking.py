"""Cutting a counterexample down to few inputs and classes, and to round numbers."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from jaxreject.verify._claim import REACH, ROUNDING, SPAN, TABLES, Claim, Point
from jaxreject.verify._descent import CLEAR_FAILURE

_MOST_TRIALS = 500  # for one simplification
_ROUNDS = 2  # since rounding one number may let an earlier one be rounded further
_SHRINKAGES = (0, 0.1, 0.25, 0.5, 0.75)  # of logits, towards the uniform distribution


def shrunk(claim: Claim, point: Point) -> Point:
    """Each simplification is kept if the statement still fails, and not by much less."""
    needed_margin = np.clip(claim.compiled_margin(point) / 10, CLEAR_FAILURE, -ROUNDING)

    def simplest(current: Point, trials: Iterator[Point]) -> Point:
        for trial in itertools.islice(filter(_holds_distributions, trials), _MOST_TRIALS):
            if _still_fails(claim, trial, current, needed_margin):
                return trial
        return current

    point = simplest(point, _with_fewer_inputs(point))
    point = simplest(point, _with_fewer_classes(point))
    for _ in range(_ROUNDS):
        point = simplest(point, _with_rounder_lam(point, claim.lams))
        for name in claim.ranges:
            point = simplest(point, _with_rounder_parameter(point, name, claim))
        for name in TABLES:
            for row in np.ndindex(getattr(point, name).shape[:-1]):
                point = simplest(point, _with_simpler_row(point, name, row))
    return point


def _holds_distributions(point: Point) -> bool:
    return all(np.isfinite(getattr(point, name).max(-1)).all() for name in TABLES)


def _still_fails(claim: Claim, trial: Point, current: Point, needed_margin: float) -> bool:
    try:
        if not claim.fails(trial, needed_margin):
            return False
        return trial.logits.shape == current.logits.shape or claim.is_defined(trial)
    except (TypeError, ValueError, IndexError):  # the statement is written for one shape
        return False


def _with_fewer_inputs(point: Point) -> Iterator[Point]:
    for kept in _subsets(len(point.logits), least=1):
        yield point._replace(
            log_weights=point.log_weights[kept],
            reference=point.reference[kept],
            logits=point.logits[kept],
        )


def _with_fewer_classes(point: Point) -> Iterator[Point]:
    for kept in _subsets(point.logits.shape[-1], least=2):
        yield point._replace(reference=point.reference[:, kept], logits=point.logits[:, kept])


def _subsets(size: int, least: int) -> Iterator[list[int]]:
    """All but the whole, the smallest first."""
    for count in range(least, size):
        yield from map(list, itertools.combinations(range(size), count))


def _with_rounder_lam(point: Point, lams: tuple[float, float]) -> Iterator[Point]:
    lam = math.exp(point.log_lam)
    for rounder in (2, _rounded(lam, digits=1), _rounded(lam, digits=2)):
        if lams[0] <= rounder <= lams[1]:
            yield point._replace(log_lam=np.log(rounder))


def _with_rounder_parameter(point: Point, name: str, claim: Claim) -> Iterator[Point]:
    value = float(claim.parameters(point)[name])
    low, high = claim.ranges[name]
    for digits in (1, 2, 3):
        rounder = _rounded(value, digits)
        if low <= rounder <= high and low < high:
            places = point.places.copy()
            places[list(claim.ranges).index(name)] = SPAN * (rounder - low) / (high - low)
            yield point._replace(places=places)


def _with_simpler_row(point: Point, name: str, row: tuple[int, ...]) -> Iterator[Point]:
    """With one distribution nearer to uniform, or rounded; the simplest first."""
    table = getattr(point, name)
    logits = table[row] - table[row].max()
    finite = np.maximum(logits, -2 * REACH)
    nearer_to_uniform = [finite * shrinkage for shrinkage in _SHRINKAGES]
    for digits in (1, 2, 3):
        for candidate in (*nearer_to_uniform, logits):
            simpler = table.copy()
            simpler[row] = _with_round_probabilities(candidate, digits)
            yield point._replace(**{name: simpler})


def _with_round_probabilities(logits: np.ndarray, digits: int) -> np.ndarray:
    """The largest takes up what rounding leaves. A uniform distribution stays exactly so."""
    if not logits.any():
        return np.zeros_like(logits)
    exact = np.exp(logits) / np.exp(logits).sum()
    shares = np.array([_rounded(share, digits) for share in exact])
    largest = logits.argmax()
    shares[largest] = 0
    shares[largest] = 1 - shares.sum()
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(shares)


def _rounded(value: float, digits: int) -> float:
    """To significant digits."""
    return float(f"{value:.{digits}g}")
