"""Placing a threshold so that the same rows, in another precision, get the same decisions."""

import numpy as np

_ROUNDING = 1e-5  # relative; what storing outputs in float32 can do to a score
_MARGIN = 2.0**-10  # relative; the gap that is assumed beyond the last score


def without_rounding(score: np.ndarray) -> np.ndarray:
    """The scores, with each tie that rounding has spread over neighbouring floats made whole.

    Such a tie is a run of values that is narrower than rounding, stands apart from the other
    values by more than that, and has some value twice. Scores that vary smoothly have none.
    """
    values, tie, counts = np.unique(score, return_inverse=True, return_counts=True)
    with np.errstate(invalid="ignore", over="ignore"):
        near = np.diff(values) <= _ROUNDING * np.abs(values[1:])
        starts = np.flatnonzero(np.r_[True, ~(near & np.isfinite(values[1:]))])
        lengths = np.diff(starts, append=values.size)
        top = values[starts + lengths - 1]
        narrow = top - values[starts] <= _ROUNDING * np.abs(top)
    joined = narrow & (np.add.reduceat(counts, starts) > lengths)
    return np.where(np.repeat(joined, lengths), np.repeat(top, lengths), values)[tie]


def between(score: np.ndarray, accepted: np.ndarray) -> float:
    """The float32 half way from the last accepted score to the first rejected one."""
    low = float(score[accepted].max(initial=-np.inf))
    high = float(score[~accepted & (score < np.inf)].min(initial=np.inf))
    if np.isinf(low) and np.isinf(high):
        return high if accepted.any() else low
    if np.isinf(high):
        high = low + _MARGIN * (abs(low) or _MARGIN)
    start = high - _MARGIN * (abs(high) or _MARGIN) if np.isinf(low) else low
    with np.errstate(over="ignore"):
        middle = np.float32((start + high) / 2)
        # Subnormal floats compare as zero on the CPU.
        usable = middle > low and (middle == 0 or abs(middle) >= np.finfo(np.float32).tiny)
        return float(middle if usable else np.float32(high))
