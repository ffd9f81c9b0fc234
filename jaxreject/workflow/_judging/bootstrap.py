"""Paired bootstrap intervals for the difference between two scores' figures."""

import math

import numpy as np

LEVEL = 0.95
# Above this many rows, resamples have this size and their spread is scaled to the full size
# (the m-out-of-n bootstrap), so the cost of an interval stops growing with the data.
MAX_ROWS = 50_000


def accepted_rows(coverage: float, rows: int) -> int:
    return max(1, math.ceil(round(coverage * rows, 6)))


def deviations(
    scores: dict[str, np.ndarray],
    loss: np.ndarray,
    coverages: tuple[float, ...],
    resamples: int,
    seed: int,
) -> dict[str, np.ndarray]:
    """For each score, how far each resample moves [AURC, AUGRC, risk at each coverage].

    All scores see the same resamples. Each is sorted once: a resample only reweights its ties.
    """
    rng = np.random.default_rng(seed)
    size = min(loss.size, MAX_ROWS)
    scale = math.sqrt(size / loss.size)
    subset = rng.choice(loss.size, size, replace=False) if size < loss.size else slice(None)
    loss = loss[subset].astype(np.float64)
    groups = {name: np.unique(x[subset], return_inverse=True)[1] for name, x in scores.items()}
    accepted = np.arange(1.0, size + 1)
    at = [accepted_rows(coverage, size) - 1 for coverage in coverages]

    def figures(group: np.ndarray, weight: np.ndarray) -> np.ndarray:
        count, total = np.bincount(group, weight), np.bincount(group, weight * loss)
        running = np.cumsum(np.repeat(total / np.maximum(count, 1), count.astype(np.intp)))
        risk = running / accepted
        return np.array([risk.mean(), (running.sum() - running[-1] / 2) / size**2, *risk[at]])

    drawn: dict[str, list[np.ndarray]] = {name: [] for name in scores}
    for _ in range(resamples):
        weight = np.bincount(rng.integers(size, size=size), minlength=size).astype(np.float64)
        for name, group in groups.items():
            drawn[name].append(figures(group, weight))
    return {
        name: scale * (np.array(drawn[name]) - figures(group, np.ones(size)))
        for name, group in groups.items()
    }


def verdict(interval: dict[str, float]) -> str:
    return "better" if interval["high"] < 0 else "worse" if interval["low"] > 0 else "unclear"


def interval(difference: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """Percentile intervals as [figure, (low, high)]."""
    return (difference + np.quantile(deviation, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0)).T
