"""One pass over a dataset in chunks, keeping only per-row results."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreject import rejectors, scores
from jaxreject.workflow import _kinds, _labels
from jaxreject.workflow._dataset import Dataset, Outputs
from jaxreject.workflow._progress import track
from jaxreject.workflow._source import chunks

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


def score_rows(data: Dataset, names: Sequence[str], lam: float) -> Rows:
    """The named scores, `prediction` and, given a reference, `reference_prediction`."""
    pieces = list(chunks(data.keep.size, data.classes))

    def logits(outputs: Outputs | None, rows: slice) -> np.ndarray | None:
        if outputs is None:
            return None
        values = _kinds.to_logits(outputs.source, outputs.kind, rows, data.keep)
        # Padding the last chunk to the size of the first saves compiling again.
        missing = pieces[0].stop - len(values)
        return np.pad(values, ((0, missing), (0, 0))) if missing else values

    result: Rows = {}
    done = 0
    for rows in track(pieces, "Scoring"):
        found = _score(logits(data.model, rows), logits(data.reference, rows), lam, tuple(names))
        kept = np.flatnonzero(data.keep[rows])
        for name, values in found.items():
            if name not in result:
                result[name] = np.empty((data.keep.sum(), *values.shape[1:]), values.dtype)
            result[name][done : done + kept.size] = np.asarray(values)[kept]
        done += kept.size
    if data.labels is not None and data.options.get("label_base") is None:
        _labels.check_base(data.labels_name, data.labels, result["prediction"])
    return result


@functools.partial(jax.jit, static_argnames="names")
def _score(
    logits: Array, reference: Array | None, lam: Array, names: tuple[str, ...]
) -> dict[str, Array]:
    result = {name: getattr(scores, name)(logits) for name in MODEL_SCORES}
    extra = {"prediction": rejectors.predict(logits, False).astype(jnp.int32)}
    if reference is not None:
        result["kl"], result["bhattacharyya"] = scores.kl_and_bhattacharyya(reference, logits, lam)
        result["expected_error"] = scores.expected_error(reference, logits)
        extra["reference_prediction"] = rejectors.predict(reference, False).astype(jnp.int32)
    return {name: result[name] for name in names} | extra
