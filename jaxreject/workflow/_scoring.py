"""One pass over a dataset in chunks, keeping only per-row results."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreject import calibration, deferral, rejectors, scores
from jaxreject.workflow._inputs import kinds, labels
from jaxreject.workflow._inputs.dataset import Dataset, Outputs
from jaxreject.workflow._inputs.source import chunk_rows, chunks
from jaxreject.workflow._progress import track

BASELINE = "least_confidence"
MODEL_SCORES = (BASELINE, "entropy", "margin")
REFERENCE_SCORES = ("kl", "bhattacharyya", "expected_error")

Rows = dict[str, np.ndarray]


def check_lam(lam: float) -> None:
    if not 1 < lam < math.inf:
        raise ValueError(
            f"lam must be finite and above 1 for the Bhattacharyya score, not {lam:g}: at 1 it "
            "cannot tell models apart, and below 1 it can prefer the worse one"
        )


def available(data: Dataset) -> tuple[str, ...]:
    return MODEL_SCORES + (REFERENCE_SCORES if data.reference else ())


def score_rows(data: Dataset, names: Sequence[str], lam: float, temperature: float = 1.0) -> Rows:
    """The named scores, `prediction` and, given a reference, `reference_prediction`."""
    result: Rows = {}
    done, total = 0, int(data.keep.sum())
    for rows in track(list(chunks(data.keep.size, data.classes)), "Scoring"):
        model = _padded(data, data.model, rows)
        reference = _padded(data, data.reference, rows) if data.reference else None
        found = _score(model, reference, float(lam), float(temperature), tuple(names))
        kept = np.flatnonzero(data.keep[rows])
        for name, values in found.items():
            if name not in result:
                result[name] = np.empty((total, *values.shape[1:]), values.dtype)
            result[name][done : done + kept.size] = np.asarray(values)[kept]
        done += kept.size
    if data.unsure_base:
        labels.check_base(data.unsure_base, data.true_labels(), result["prediction"])
    return result


def gather(data: Dataset, wanted: np.ndarray) -> np.ndarray:
    """The model's logits at some of the kept rows, in the file's order."""
    mask = np.zeros_like(data.keep)
    mask[np.flatnonzero(data.keep)[wanted]] = True
    pieces = (rows for rows in chunks(mask.size, data.classes) if mask[rows].any())
    return np.concatenate([kinds.to_logits(*data.model, rows, mask)[mask[rows]] for rows in pieces])


def _padded(data: Dataset, outputs: Outputs, rows: slice) -> np.ndarray:
    """Every chunk has one shape, so the scores compile once, and a row's score has the same bits
    whichever file it arrives in."""
    values = kinds.to_logits(*outputs, rows, data.keep)
    missing = chunk_rows(data.classes) - len(values)
    return np.pad(values, ((0, missing), (0, 0))) if missing else values


@functools.partial(jax.jit, static_argnames="names")
def _score(
    logits: Array, reference: Array | None, lam: Array, temperature: Array, names: tuple[str, ...]
) -> dict[str, Array]:
    extra = {"prediction": rejectors.predict(logits, False).astype(jnp.int32)}
    logits = calibration.apply_temperature(logits, temperature)
    result = {name: getattr(scores, name)(logits) for name in MODEL_SCORES}
    result["features"] = deferral.features(logits, predicted_class=False)
    if reference is not None:
        result["kl"], result["bhattacharyya"] = scores.kl_and_bhattacharyya(reference, logits, lam)
        result["expected_error"] = scores.expected_error(reference, logits)
        extra["reference_prediction"] = rejectors.predict(reference, False).astype(jnp.int32)
    return {name: result[name] for name in names} | extra
