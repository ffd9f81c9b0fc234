"""What a user says of each row besides its label: its weight and its group."""

import dataclasses

import numpy as np

from jaxreject.workflow._formats.arrays import in_memory, positions
from jaxreject.workflow._inputs import grouping, labels
from jaxreject.workflow._inputs.grouping import MOST_GROUPS, Groups
from jaxreject.workflow._inputs.source import Source


def weights(source: Source, model: Source) -> np.ndarray:
    labels.check_one_a_row(source, model)
    if not source.is_real:
        raise ValueError(f"{source.name} must hold numbers, not {source.dtype}")
    values = source.whole().ravel().astype(np.float64)
    if not (fits := np.isfinite(values) & (values >= 0)).all():
        row = int(fits.argmin())
        found = "missing" if np.isnan(values[row]) else f"{values[row]:g}"
        raise ValueError(
            f"{source.place(row)}: weight is {found}, but must be finite and 0 or more"
        )
    if not values.any():
        raise ValueError(f"every weight in {source.name} is 0")
    return values


def groups(source: Source, model: Source) -> Groups:
    labels.check_one_a_row(source, model)
    found = grouping.named(source.whole().ravel())
    if len(found.names) > MOST_GROUPS:
        raise ValueError(
            f"{source.name} has {len(found.names)} groups, past the limit of {MOST_GROUPS}; is it "
            "the right column?"
        )
    return found


def filled(source: Source, present: np.ndarray) -> Source:
    """Labels or a log, with a present row's answer in the absent rows, whatever they held."""
    stand_in = np.where(present, np.arange(present.size), present.argmax())
    if source.log:
        values = source.log.values
        said = {role: x[stand_in] for role, x in values.items() if role == "prediction"}
        return dataclasses.replace(source, log=source.log._replace(values=values | said))
    if source.rows == present.size:
        return dataclasses.replace(source, take=lambda x: source.take(stand_in[positions(x)]))
    if source.rows * source.width != present.size:
        return source
    flat = in_memory(source.name, source.whole().ravel()[stand_in].reshape(source.shape))
    return dataclasses.replace(source, take=flat.take)
