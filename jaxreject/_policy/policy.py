"""A score, its settings and a threshold: all that decides."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject import calibration, rejectors
from jaxreject._policy.batch import Batch, Settings
from jaxreject._policy.catalogue import CATALOGUE


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Policy:
    name: str = dataclasses.field(metadata={"static": True})
    settings: Settings
    threshold: float = math.inf

    def decide(self, batch: Batch) -> tuple[Array, Array, Array]:
        """Each row's prediction, its score, and whether it is rejected."""
        score = self.score(batch)
        return predict(batch), score, self.rejects(score)

    def score(self, batch: Batch) -> Array:
        # Compiled apart from the rest, so that fitting and deciding get the same bits.
        return _score(self.name, self.settings, batch._replace(prediction=None))

    def rejects(self, score: ArrayLike) -> Array:
        return rejectors.reject(score, self.threshold)


def predict(batch: Batch) -> Array:
    """The most probable class, or a log's own prediction; -1 where there is none."""
    if batch.logits is not None:
        return rejectors.predict(batch.logits, False).astype(jnp.int32)
    if batch.prediction is None:
        return jnp.full(batch.logged.shape, -1, jnp.int32)
    return batch.prediction


def calibrated(batch: Batch, settings: Settings) -> Batch:
    if settings.temperature is None:
        return batch
    return batch._replace(logits=calibration.apply_temperature(batch.logits, settings.temperature))


@functools.partial(jax.jit, static_argnames="name")
def _score(name: str, settings: Settings, batch: Batch) -> Array:
    return CATALOGUE[name].compute(calibrated(batch, settings), settings).astype(jnp.float32)
