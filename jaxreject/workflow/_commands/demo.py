"""An offline demonstration on scikit-learn's digits."""

import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

from jaxreject.workflow._commands.cascade import cascade
from jaxreject.workflow._commands.compare import compare
from jaxreject.workflow._formats.writing import atomic, check_folder
from jaxreject.workflow._results import Comparison
from jaxreject.workflow._router import Router

_TRAINING_ROWS = 800
# Each model's name, file, pixels seen and hidden units.
_MODELS = (
    ("small", "model", 32, 16),
    ("medium", "medium", 48, 32),
    ("large", "reference", 64, 128),
)


def demo(out: str | os.PathLike[str] | None = None) -> Comparison:
    """Compare scores for a small model that sees the top half of each digit, on held-out rows.

    Its reference is a wider model that sees the whole image. `out` receives what `compare` writes;
    model.npy, medium.npy, reference.npy and labels.npy to try the other commands on; and a cascade
    of those three models, as cascade.json and frontier.png.
    """
    return both(out)[0]


def both(out: str | os.PathLike[str] | None) -> tuple[Comparison, Router]:
    from sklearn.datasets import load_digits

    check_folder(out)
    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    images, labels = (images[order] / 16).astype(np.float32), labels[order]
    arrays, stages = {"labels": labels[_TRAINING_ROWS:]}, []
    for name, file, pixels, hidden in _MODELS:
        arrays[file] = _held_out_logits(images[:, :pixels], labels, hidden)
        stages.append((name, (pixels + 10) * hidden, arrays[file]))  # multiplications an image
    if out is not None:
        for name, array in arrays.items():
            with atomic(Path(out) / f"{name}.npy") as stream:
                np.save(stream, array)
    saved = None if out is None else Path(out) / "cascade.json"
    router = cascade(stages, arrays["labels"], within=0.02, out=saved, report=out)
    return compare(arrays["model"], arrays["labels"], arrays["reference"], out=out), router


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
