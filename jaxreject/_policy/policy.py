"""A score, its settings and a threshold: all that decides."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject import calibration, rejectors
from jaxreject._policy import edges
from jaxreject._policy.batch import Batch, Settings, expected_costs
from jaxreject._policy.catalogue import CATALOGUE


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Policy:
    name: str = dataclasses.field(metadata={"static": True})
    settings: Settings
    threshold: float = math.inf
    thresholds: Any = None  # by group, where `threshold` is for a row in none
    on_edge: bool = dataclasses.field(default=False, metadata={"static": True})  # see `edges`

    def decide(self, batch: Batch) -> tuple[Array, Array, Array]:
        """Each row's prediction, its score, and whether it is rejected."""
        score = self.score(batch)
        return predict(batch, self.settings), score, self.rejects(score)

    def score(self, batch: Batch) -> Array:
        # Compiled apart from the rest, so that fitting and deciding get the same bits.
        score = functools.partial(_score, CATALOGUE[self.name].compute, self.settings)
        batch = batch._replace(prediction=None)
        return edges.as_fitted(score, batch) if self.on_edge else score(batch)

    def rejects(self, score: ArrayLike, group: Any = None) -> Array:
        """`group` is each row's position among the thresholds, or -1."""
        if group is None:
            return rejectors.reject(score, self.threshold)
        return rejectors.reject(score, jnp.append(self.thresholds, self.threshold)[group])


def predict(batch: Batch, settings: Settings) -> Array:
    """The most probable or least costly class, or a log's own; -1 where there is none."""
    if batch.logits is not None and settings.costs is not None:
        return _cheapest(Batch(batch.logits), settings)
    if batch.logits is not None:
        return rejectors.predict(batch.logits, False).astype(jnp.int32)
    if batch.prediction is None:
        return jnp.full(batch.logged.shape, -1, jnp.int32)
    return batch.prediction


def calibrated(batch: Batch, settings: Settings) -> Batch:
    if settings.temperature is None:
        return batch
    return batch._replace(logits=calibration.apply_temperature(batch.logits, settings.temperature))


@jax.jit
def _cheapest(batch: Batch, settings: Settings) -> Array:
    expected = expected_costs(calibrated(batch, settings).logits, settings.costs)
    return jnp.where(jnp.isnan(expected[..., 0]), -1, expected.argmin(-1)).astype(jnp.int32)


@functools.partial(jax.jit, static_argnames="compute")
def _score(compute: Callable[[Batch, Settings], Array], settings: Settings, batch: Batch) -> Array:
    return compute(calibrated(batch, settings), settings).astype(jnp.float32)
