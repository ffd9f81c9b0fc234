"""From a model's outputs, of any kind, to float32 logits or a log's score."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxreject._core.numerics import promote

LOGARITHMIC = ("logits", "log-probabilities")
LOG = "log"  # the kind of a model that gives one score a row, and no distribution
ROUNDING = 1e-4  # how far outside [0, 1] a stored probability may stray


def to_logits(values: Any, kind: str, column_class: int = 1) -> tuple[Any, Any]:
    """Logits for values of shape [..., columns], and which rows are out of range for the kind.

    Those rows are NaN. A lone column belongs to class `column_class` of two. NumPy input is
    converted in float64, so a probability too small for float32 is not mistaken for zero.
    """
    xp: Any = np if isinstance(values, np.ndarray) else jnp
    lone = values.shape[-1] == 1
    with np.errstate(all="ignore"):
        if kind in LOGARITHMIC and not lone:
            return _widened(values, xp), xp.zeros(values.shape[:-1], bool)
        values = values.astype(np.float64) if xp is np else promote(values)[0]
        if lone:
            pair = _both_classes(values, kind, xp)
            values = xp.concatenate(pair if column_class else pair[::-1], -1)
        if kind == "logits":
            return values.astype(np.float32), xp.zeros(values.shape[:-1], bool)
        wrong = (values < -ROUNDING).any(-1)
        logits = xp.where(wrong[..., None], np.nan, xp.log(xp.maximum(values, 0)))
        return logits.astype(np.float32), wrong


def logged(log: Mapping[str, Any], role: str) -> Any:
    """A log's score, or minus its confidence, in float32. It is NaN where the answer is blank."""
    on_host = all(isinstance(x, np.ndarray) for x in log.values())
    xp: Any = np if on_host else jnp
    with np.errstate(over="ignore"):
        score = log[role].astype(np.float32)
    score = 0 - score if role == "confidence" else score
    return xp.where(is_blank(log["prediction"]), np.nan, score) if "prediction" in log else score


def with_blanks(cells: np.ndarray) -> np.ndarray:
    """An array of objects as text or numbers, where None and pandas' missing values are blank."""
    held = [None if is_missing(x) else x for x in cells.flat]
    if any(isinstance(x, str) for x in held):
        return np.array(["" if x is None else str(x) for x in held], object).reshape(cells.shape)
    return np.array([np.nan if x is None else x for x in held]).reshape(cells.shape)


def is_blank(answers: Any) -> Any:
    return answers == "" if answers.dtype.kind in "OUT" else answers != answers


def is_missing(cell: Any) -> bool:
    # pandas' NA is neither equal nor unequal to itself, so it is known by its type's name.
    return (
        cell is None
        or type(cell).__name__ == "NAType"
        or (isinstance(cell, float) and cell != cell)
    )


def _widened(logits: Any, xp: Any) -> Any:
    """In float32, where the value with which half precision masks a class must still be a mask."""
    wide = logits.astype(np.float32, copy=False)
    if logits.dtype not in (jnp.float16, jnp.bfloat16):
        return wide
    return xp.where(wide == float(jnp.finfo(logits.dtype).min), -np.inf, wide)


def _both_classes(column: Any, kind: str, xp: Any) -> list[Any]:
    """The other class and the column's own: as logits if it holds those, else as probabilities."""
    if kind == "counts":
        raise ValueError("one column cannot hold counts, which need one for each class")
    if kind == "logits":
        return [xp.minimum(-column, 0), xp.minimum(column, 0)]
    if kind == "log-probabilities":
        return [-xp.expm1(xp.minimum(column, 1)), xp.exp(xp.minimum(column, 1))]
    share = column / 100 if kind == "percentages" else column
    return [1 - share, share]
