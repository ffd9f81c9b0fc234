"""The learned scores: what their network is given, and what it is trained towards."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreject import deferral, ratio, scores
from jaxreject._policy import network
from jaxreject._policy.batch import Batch, Network, Settings
from jaxreject.ratio import _models, _samples

_KNOTS = 33


class Examples(NamedTuple):
    """Rows to learn from: what `describe` gives, and how each model did."""

    inputs: Any
    distance: Any
    loss: Any
    reference_loss: Any
    disagreement: Any
    weights: Any = None


def describe(batch: Batch, settings: Settings) -> tuple[Array, Array | None]:
    """Each row's inputs, and its Bhattacharyya divergence if both models give distributions."""
    if batch.logits is None or batch.reference is None:
        return _inputs(batch), None
    return _inputs(batch), scores.bhattacharyya(batch.reference, batch.logits, settings.lam)


def width(classes: int | None, features: int) -> int:
    """How many inputs the network of a model with these classes has; a log has None."""
    if classes is None:
        return 1 + features
    logits = jax.ShapeDtypeStruct((classes,), np.float32)
    return int(jax.eval_shape(deferral.features, logits).size) + features


def score(batch: Batch, settings: Settings) -> Array:
    fitted = settings.network
    assert fitted is not None
    scaler = _samples.Scaler(fitted.origin, fitted.mean, fitted.factor)
    layers = [(fitted.hidden, fitted.hidden_bias), (fitted.output, fitted.output_bias)]
    estimate = ratio.Estimate(scaler, layers, None, jnp.int32(0), jnp.bool_(True), _models.dense)
    inputs = _ranked(_inputs(batch), fitted.knots)
    found = deferral.LearnedRejector(estimate).score(inputs.reshape(-1, inputs.shape[-1]))
    return found.reshape(inputs.shape[:-1])


def fit_to_losses(examples: Examples, settings: Settings, logged: bool, key: Array) -> Network:
    """Where the reference has the lower loss; without one, where the model's loss is high."""
    other = examples.reference_loss
    other = np.zeros_like(examples.loss) if other is None else other
    # Costs have any unit, and exp(-cost / lam) must not underflow.
    unit = 1 if settings.costs is None else np.max(settings.costs) or 1
    return _fit(examples, examples.loss / unit, other / unit, settings.lam, logged, key)


def fit_to_reference(examples: Examples, settings: Settings, logged: bool, key: Array) -> Network:
    """The joint ratio, with the weights of `deferral.fit_to_reference`; for logs, disagreement."""
    distance = examples.distance
    loss = examples.disagreement if distance is None else settings.lam * distance
    return _fit(examples, loss, np.zeros_like(loss), settings.lam, logged, key)


def _inputs(batch: Batch) -> Array:
    own = batch.logged[..., None] if batch.logits is None else deferral.features(batch.logits)
    if batch.features is None:
        return own
    usable = jnp.where(jnp.isfinite(batch.features), batch.features, jnp.nan)
    return jnp.concatenate([own, usable], -1)


def _ranked(inputs: Array, knots: Array | None) -> Array:
    if knots is None:
        return inputs
    rank = jnp.interp(inputs[..., :1], knots, jnp.arange(knots.size, dtype=knots.dtype))
    return jnp.concatenate([rank, inputs[..., 1:]], -1)


def _knots(logged: np.ndarray) -> Array:
    finite = logged[np.isfinite(logged)]
    levels = np.linspace(0, 1, _KNOTS)
    knots = np.unique(np.quantile(finite, levels, method="nearest")) if finite.size else finite
    return jnp.asarray(knots if knots.size > 1 else [0, 1], np.float32)


def _fit(
    examples: Examples, loss: Any, other: Any, lam: float, logged: bool, key: Array
) -> Network:
    """With the rows weighted as by `deferral.fit_to_expert`."""
    knots = _knots(examples.inputs[:, 0]) if logged else None
    inputs = np.asarray(_ranked(examples.inputs, knots), np.float32)
    logs = -np.array([loss, other], np.float64) / lam
    usable = ~(np.isnan(inputs).any(-1) | np.isnan(logs).any(0))
    if not (logs[:, usable] > -np.inf).any(-1).all():
        raise ValueError("no row can be learned from: each has a NaN, or an infinite loss")
    inputs, logs = inputs[usable], logs[:, usable]
    shares = np.exp(logs - logs.max(-1, keepdims=True))
    shares *= 1 if examples.weights is None else examples.weights[usable]
    scaler, x = _samples.prepare_on_host(inputs)
    sample = network.Sample(x, *(shares / shares.mean(-1, keepdims=True)).astype(np.float32))
    layers = network.train(sample, np.random.default_rng(np.asarray(jax.random.key_data(key))))
    return Network(*scaler, *jax.device_put(layers), knots)  # type: ignore[call-arg]
