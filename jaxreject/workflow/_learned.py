"""Learned scores for the commands: training, cross-fitting, and their place in a saved file."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreject import deferral, ratio
from jaxreject.ratio import _models, _samples
from jaxreject.workflow._scoring import Rows

NAMES = ("learned", "learned_reference")  # to the reference's errors, and to the joint ratio
LEAST_ROWS = 50
_MOST_ROWS = 20_000
_FOLDS = 5
_BLOCK = 4096


def needs(name: str) -> tuple[str, ...]:
    """What `score_rows` must provide to train this score."""
    return ("features",) if name == "learned" else ("features", "bhattacharyya")


def train(
    name: str, rows: Rows, labels: np.ndarray, classes: int, use: np.ndarray, lam: float, seed: int
) -> deferral.LearnedRejector:
    use = use[:_MOST_ROWS]
    if name == "learned":
        loss, other = (rows[x][use] != labels[use] for x in ("prediction", "reference_prediction"))
    else:
        # These weights are those of `fit_to_reference`, from scores that are already computed.
        loss, other = lam * rows["bhattacharyya"][use], np.zeros(use.size, np.float32)
    features = _features(rows, classes, use)
    return deferral.fit_to_expert(features, loss, other, lam, key=jax.random.key(seed))


def score(
    learned: deferral.LearnedRejector, rows: Rows, classes: int, use: np.ndarray
) -> np.ndarray:
    """Scored in blocks of one shape, for the same reasons as the other scores."""
    blocks = (np.resize(use[i : i + _BLOCK], _BLOCK) for i in range(0, use.size, _BLOCK))
    found = [np.asarray(learned.score(_features(rows, classes, x)), np.float32) for x in blocks]
    return np.concatenate(found)[: use.size]


def cross_fit(
    name: str, rows: Rows, labels: np.ndarray, classes: int, lam: float, seed: int
) -> np.ndarray:
    """Each row's score from a model that never saw it."""
    order = np.random.default_rng(seed).permutation(labels.size)
    fold = np.arange(labels.size) % _FOLDS
    size = int((fold != 0).sum())  # one size for every fold, so training compiles once
    result = np.empty(labels.size, np.float32)
    for held in range(_FOLDS):
        learned = train(name, rows, labels, classes, order[fold != held][:size], lam, seed)
        result[order[fold == held]] = score(learned, rows, classes, order[fold == held])
    return result


def to_plain(learned: deferral.LearnedRejector) -> dict[str, Any]:
    (hidden, hidden_bias), (output, output_bias) = learned.estimate.params
    arrays = learned.estimate.scaler._asdict() | {
        "hidden": hidden,
        "hidden_bias": hidden_bias,
        "output": output,
        "output_bias": output_bias,
    }
    return {name: np.asarray(x).tolist() for name, x in arrays.items()}


def from_plain(plain: Any, classes: int) -> deferral.LearnedRejector:
    width = _width(classes)
    try:
        x = {name: np.asarray(value, np.float32) for name, value in plain.items()}
        units = len(x["hidden_bias"])
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError("network is not a set of weight arrays") from error
    shapes = dict.fromkeys(_samples.Scaler._fields, (width,)) | {
        "hidden": (width, units),
        "hidden_bias": (units,),
        "output": (units, 1),
        "output_bias": (1,),
    }
    if {k: v.shape for k, v in x.items()} != shapes or not all(
        np.isfinite(v).all() for v in x.values()
    ):
        raise ValueError(f"network does not hold finite weights for {classes} classes")
    scaler = _samples.Scaler(*(jnp.asarray(x[name]) for name in _samples.Scaler._fields))
    layers = [(x["hidden"], x["hidden_bias"]), (x["output"], x["output_bias"])]
    estimate = ratio.Estimate(scaler, layers, None, jnp.int32(0), jnp.bool_(True), _models.dense)
    return deferral.LearnedRejector(estimate)


@functools.cache
def _width(classes: int) -> int:
    return int(jax.eval_shape(deferral.features, jax.ShapeDtypeStruct((classes,), np.float32)).size)


def _features(rows: Rows, classes: int, use: np.ndarray) -> np.ndarray:
    """`deferral.features`, whose one-hot part is too large to keep for every row."""
    kept = rows["features"][use]
    one_hot = rows["prediction"][use, None] == np.arange(_width(classes) - kept.shape[1])
    return np.hstack([kept, one_hot], dtype=np.float32)
