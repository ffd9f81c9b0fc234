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
from jaxreject.workflow._saved.router import Router

_TRAINING_ROWS = 800
_PIXELS, _HIDDEN = 64, 128
# Each model's name, file, pixels seen and hidden units.
_MODELS = (
    ("small", "model", 32, 16),
    ("medium", "medium", 48, 32),
    ("large", "reference", _PIXELS, _HIDDEN),
)


def demo(out: str | os.PathLike[str] | None = None) -> Comparison:
    """Compare scores for a small model that sees the top half of each digit, on held-out rows.

    Its reference is a wider model that sees the whole image.

    Args:
        out: A folder for what `compare` writes; for model.npy, medium.npy, reference.npy and
            labels.npy, to try the other commands on; and for a cascade of those three models, as
            cascade.json, cascade.html and frontier.png.

    Returns:
        The `Comparison`.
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
        arrays[file] = _held_out_logits(images, labels, pixels, hidden)
        stages.append((name, (pixels + 10) * hidden, arrays[file]))  # multiplications an image
    if out is not None:
        for name, array in arrays.items():
            with atomic(Path(out) / f"{name}.npy") as stream:
                np.save(stream, array)
    saved = None if out is None else Path(out) / "cascade.json"
    router = cascade(stages, arrays["labels"], within=0.02, out=saved, report=out)
    return compare(arrays["model"], arrays["labels"], arrays["reference"], out=out), router


def _held_out_logits(images: np.ndarray, labels: np.ndarray, pixels: int, hidden: int) -> Any:
    """Each model is the largest with blank pixels and dead units, so one compilation serves."""
    x = images * (np.arange(_PIXELS) < pixels)
    rng, alive = np.random.default_rng(0), np.arange(_HIDDEN) < hidden
    first = rng.standard_normal((_PIXELS, _HIDDEN)) * alive / pixels**0.5
    second = rng.standard_normal((_HIDDEN, 10)) * alive[:, None] / hidden**0.5
    params = [np.float32(x) for x in (first, np.zeros((1, _HIDDEN)), second, np.zeros((1, 10)))]
    targets = np.eye(10, dtype=np.float32)[labels[:_TRAINING_ROWS]]
    return np.asarray(_train_and_predict(params, x[:_TRAINING_ROWS], targets, x[_TRAINING_ROWS:]))


@jax.jit
def _train_and_predict(params: Any, x: jax.Array, targets: jax.Array, new: jax.Array) -> jax.Array:
    optimizer = optax.adamw(1e-2, weight_decay=0.1)

    def logits(params: Any, x: jax.Array) -> jax.Array:
        first, first_bias, second, second_bias = params
        return jax.nn.relu(x @ first + first_bias) @ second + second_bias

    def loss(params: Any) -> jax.Array:
        return optax.softmax_cross_entropy(logits(params, x), targets).mean()

    def step(_: int, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        params, state = carry
        updates, state = optimizer.update(jax.grad(loss)(params), state, params)
        return optax.apply_updates(params, updates), state

    return logits(jax.lax.fori_loop(0, 300, step, (params, optimizer.init(params)))[0], new)
