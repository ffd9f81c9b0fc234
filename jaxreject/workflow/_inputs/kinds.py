"""What a file of outputs holds, decided once for the whole file, and its conversion to logits."""

import numpy as np

from jaxreject._policy import outputs
from jaxreject._policy.outputs import LOGARITHMIC, ROUNDING
from jaxreject.workflow._formats.lazy import Picked, chunks, positions
from jaxreject.workflow._inputs.source import Source
from jaxreject.workflow._progress import track

SUM_SLACK = 0.03  # rows rounded to two decimals still count as probabilities
_GLANCE = 32  # rows


def find(
    source: Source, keep: np.ndarray, before: str | None, option: str, warnings: list[str]
) -> str:
    """The kind of the kept rows, or the kind a rejector was fitted on `before`.

    `option` is the flag that overrides it.
    """
    if source.listing and source.listing.kind:
        return source.listing.kind
    if before is None:
        return _detect(source, keep, option, warnings)
    if before in LOGARITHMIC and source.width > 1:
        # The reverse mistake shows up as negative probabilities; this one would pass unseen.
        head = source.take(slice(0, min(source.rows, _GLANCE))).astype(np.float64)
        if (head >= 0).all() and (np.abs(head.sum(-1) - 1) <= SUM_SLACK).all():
            message = (
                f"{source.name} looks like probabilities, but the rejector was fitted on "
                f"{before}; say which it is with {option}"
            )
            if source.rows >= 3:
                raise ValueError(message)
            warnings.append(message)
    return before


def _detect(source: Source, keep: np.ndarray, option: str, warnings: list[str]) -> str:
    index, low, high, total, whole, log_total = _summarise(source, keep)
    if source.width == 1:
        return _detect_column(source, low.min(), high.max(), bool(whole.all()), option, warnings)
    # A row of zeros is padding, or an item without votes, and says nothing of the kind.
    filled = (low != 0) | (high != 0)
    if not filled.any():
        raise ValueError(f"{source.name} holds only zeros")
    index, low, high, total, whole = (x[filled] for x in (index, low, high, total, whole))
    signless = low >= -ROUNDING
    unit = signless & (np.abs(total - 1) <= SUM_SLACK)
    if unit.all():
        return "probabilities"
    if signless.all() and whole.all():
        return "counts"
    hundred = signless & (np.abs(total - 100) <= 100 * SUM_SLACK)
    if hundred.all():
        return "percentages"
    if (np.abs(log_total[filled]) <= SUM_SLACK).all():
        return "log-probabilities"
    fits = unit if unit.sum() >= hundred.sum() else hundred
    if fits.mean() > 0.5 or (signless.all() and high.max() <= 1 + ROUNDING):
        odd = np.argmin(fits)
        raise ValueError(
            f"{source.place(index[odd])}: the file looks like probabilities, but this row sums "
            f"to {total[odd]:.4g} with least value {low[odd]:.4g}; check that classes are "
            f"columns, or give {option} probabilities to renormalise, or {option} logits"
        )
    if signless.all():
        warnings.append(
            f"{source.name} was read as logits, though no value is negative; if it holds "
            f"weights or votes, give {option} counts"
        )
    return "logits"


def to_logits(source: Source, kind: str, picked: Picked) -> np.ndarray:
    """The picked rows as float32 logits."""
    try:
        logits, wrong = outputs.to_logits(source.take(picked), kind, source.column_class)
    except ValueError as error:
        raise ValueError(f"{source.name}: {error}") from error
    if wrong.any():
        row = int(positions(picked)[wrong.argmax()])
        raise ValueError(f"{source.place(row)}: a value is out of range for {kind}")
    return logits


def _summarise(source: Source, keep: np.ndarray) -> list[np.ndarray]:
    """For each kept row without NaN: its index, least, largest, sum, wholeness and log-sum-exp."""
    parts = []
    for span in track(list(chunks(source.rows, source.width)), f"Checking {source.name}"):
        x = source.take(span)
        with np.errstate(all="ignore"):
            x = x.astype(np.float32, copy=False)
            low, high, total = x.min(-1), x.max(-1), x.sum(-1)
            use = keep[span] & ~np.isnan(low) & ((high > -np.inf) | (source.width == 1))
            signed = (low[use] < -ROUNDING).any()
            whole = np.zeros_like(use) if signed else (x == np.round(x)).all(-1)
            log_total = high if (high[use] > SUM_SLACK).all() else np.log(np.exp(x).sum(-1))
        index = positions(span)
        parts.append([y[use] for y in (index, low, high, total, whole, log_total)])
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    if columns[0].size == 0:
        raise ValueError(f"{source.name} has no row without NaN")
    return columns


def _detect_column(
    source: Source, low: float, high: float, whole: bool, option: str, warnings: list[str]
) -> str:
    if low >= -ROUNDING and high <= 1 + ROUNDING:
        return "probabilities"
    if low < 0 < high:
        return "logits"
    if whole:
        raise ValueError(
            f"{source.name} is one column of whole numbers, which look like class labels; give "
            f"one column for each class, or for two classes {option} logits or percentages"
        )
    other = "log-probabilities" if high <= 0 else "percentages"
    warnings.append(
        f"{source.name} was read as logits of class 1, though all have one sign; if it holds "
        f"{other}, give {option} {other}"
    )
    return "logits"
