"""An offline demonstration on scikit-learn's digits."""

import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

from jaxreject.workflow._commands.compare import compare
from jaxreject.workflow._formats.writing import atomic, check_folder
from jaxreject.workflow._results import Comparison

_TRAINING_ROWS = 800


def demo(out: str | os.PathLike[str] | None = None) -> Comparison:
    """Compare scores for a small model that sees the top half of each digit, on held-out rows.

    Its reference is a wider model that sees the whole image. `out` receives what `compare` writes,
    and model.npy, reference.npy and labels.npy to try the other commands on.
    """
    from sklearn.datasets import load_digits

    check_folder(out)
    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    images, labels = (images[order] / 16).astype(np.float32), labels[order]
    arrays = {
        "model": _held_out_logits(images[:, :32], labels, hidden=16),
        "labels": labels[_TRAINING_ROWS:],
        "reference": _held_out_logits(images, labels, hidden=128),
    }
    if out is not None:
        for name, array in arrays.items():
            with atomic(Path(out) / f"{name}.npy") as file:
                np.save(file, array)
    return compare(arrays["model"], arrays["labels"], arrays["reference"], out=out)


def _held_out_logits(x: np.ndarray, labels: np.ndarray, hidden: int) -> np.ndarray:
    from flax import linen

    network = linen.Sequential([linen.Dense(hidden), linen.relu, linen.Dense(10)])
    params = network.init(jax.random.key(0), x[:1])
    optimizer = optax.adamw(1e-2, weight_decay=0.1)

    def loss(params: Any) -> jax.Array:
        logits = network.apply(params, x[:_TRAINING_ROWS])
        return optax.softmax_cross_entropy_with_integer_labels(
            logits, labels[:_TRAINING_ROWS]
        ).mean()

    def step(_: int, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        params, state = carry
        updates, state = optimizer.update(jax.grad(loss)(params), state, params)
        return optax.apply_updates(params, updates), state

    params, _ = jax.lax.fori_loop(0, 300, step, (params, optimizer.init(params)))
    return np.asarray(network.apply(params, x[_TRAINING_ROWS:]))
