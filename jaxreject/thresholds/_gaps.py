"""Placing a threshold so that the same rows, in another precision, get the same decisions.

Concrete scores stay on the host, where nothing has to be compiled; traced ones work too.
"""

from typing import Any

import numpy as np

from jaxreject._core import checks

_ROUNDING = 1e-5  # relative; what storing outputs in float32 can do to a score
_MARGIN = 2.0**-10  # relative; the gap that is assumed beyond the last score


def without_rounding(score: Any) -> Any:
    """The scores, with each tie that rounding has spread over neighbouring floats made whole.

    Such a tie is a run of values that is narrower than rounding, stands apart from the other
    values by more than that, and has some value twice. Scores that vary smoothly have none.
    """
    xp = checks.namespace(score)
    order = xp.argsort(score)
    values = score[order]
    with np.errstate(invalid="ignore", over="ignore"):
        near = (xp.diff(values) <= _ROUNDING * abs(values[1:])) & xp.isfinite(values[1:])
        run = xp.pad(~near, (1, 0)).cumsum()
        repeats = xp.pad(values[1:] == values[:-1], (1, 0)).cumsum()
        first, last = xp.searchsorted(run, run, "left"), xp.searchsorted(run, run, "right") - 1
        narrow = values[last] - values[first] <= _ROUNDING * abs(values[last])
    joined = xp.where(narrow & (repeats[last] > repeats[first]), values[last], values)
    return joined[xp.argsort(order)]


def between(score: Any, accepted: Any) -> Any:
    """The float half way from the last accepted score to the first rejected one."""
    xp = checks.namespace(score, accepted)
    low = xp.where(accepted, score, -np.inf).max()
    high = xp.where(~accepted & (score < np.inf), score, np.inf).min()
    with np.errstate(invalid="ignore", over="ignore"):
        above, below = (_MARGIN * xp.where(x == 0, _MARGIN, abs(x)) for x in (low, high))
        middle = xp.where(xp.isinf(low), high - below / 2, low / 2 + high / 2)
        middle = xp.where(xp.isinf(high), low + above / 2, middle)
        # Subnormal floats compare as zero on the CPU.
        usable = (middle > low) & ((middle == 0) | (abs(middle) >= np.finfo(score.dtype).tiny))
        inside = xp.where(usable, middle, xp.where(xp.isinf(high), low + above, high))
    return xp.where(xp.isinf(low) & xp.isinf(high), xp.where(accepted.any(), high, low), inside)
