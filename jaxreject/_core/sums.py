"""Sums of stretches of an array that keep their digits in float32, on the host or traced."""

import numpy as np

from jaxreject._core import checks
from jaxreject._core.logs import Values

_WHOLE_BITS = 30  # so that no running total of whole units overflows int32


def between(values: Values, first: Values, stop: Values) -> Values:
    """The sum of `values[first:stop]`, for each pair of positions. The values must be finite."""
    if values.dtype == np.float64:
        return _by_running_total(values, first, stop)
    # A float32 running total loses a digit for each tenfold in the rows. Integers lose none, so
    # each value is split into whole units, and a remainder that is too small for that to matter.
    xp = checks.namespace(values, first, stop)
    _, exponent = xp.frexp(abs(values).sum())
    unit = xp.ldexp(np.float32(1), xp.maximum(exponent, -_WHOLE_BITS) - _WHOLE_BITS)
    whole = xp.round(values / unit)
    remainder = values - whole * unit
    units = _by_running_total(whole.astype(np.int32), first, stop)
    return units.astype(values.dtype) * unit + _by_running_total(remainder, first, stop)


def running(values: Values) -> Values:
    """The sums of the first 0, 1, ..., n values."""
    stop = checks.namespace(values).arange(values.size + 1)
    return between(values, stop[:1], stop)


def total(values: Values) -> Values:
    """The sum of them all."""
    return between(values, np.array(0), np.array(values.size))


def _by_running_total(values: Values, first: Values, stop: Values) -> Values:
    xp = checks.namespace(values, first, stop)
    total = xp.pad(xp.cumsum(values), (1, 0))
    return total[stop] - total[first]
