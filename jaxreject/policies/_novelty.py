"""A learned score that also sees how far a row is from the known rows, and from the fitted ones.

Inputs of unknown classes are far from the known rows. Those that recur are also close to other new
rows, which the ratio of the two distances shows. A harmless change of style shows there too, so the
labels decide how much each counts. docs/unknown.md has the method.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreject._core.aliases import Values
from jaxreject._core.neighbours import direction, squared_distances
from jaxreject.policies import _boosted_score
from jaxreject.policies._boosted_score import Floats, Stack

NEIGHBOURS = 5
DISTANCES = 2  # inputs that they add
_STEPS = 127  # to a row's largest value, so that each fits in a byte
_LEAST_DISTANCE = 1e-6


class Landmarks(NamedTuple):
    """Rows less the `centre`, each in whole steps of its own size. Only directions count.

    Rows of zeros are filler.
    """

    centre: Floats  # [width]
    known: Floats  # [rows, width]
    fitted: Floats  # [rows, width]


class Novelty(NamedTuple):
    """The `blend` of the plain score and the distances takes the plain one's place in `stack`."""

    landmarks: Landmarks
    blend: Stack
    stack: Stack

    def fits(self, width: int, features: int) -> bool:
        """Whether these arrays go together, for so many inputs without the distances."""
        centre, known, fitted = self.landmarks
        rows = min(np.any(known, -1).sum(), np.any(fitted, -1).sum())
        has_enough = bool(rows > NEIGHBOURS) and centre.shape == (features,)
        return has_enough and self.blend.fits(1 + DISTANCES) and self.stack.fits(width + DISTANCES)


def in_steps(rows: Values) -> Values:
    xp = rows.__array_namespace__()
    largest = abs(rows).max(-1, keepdims=True)
    steps: Values = xp.round(rows / xp.where(largest > 0, largest, 1) * _STEPS)
    return steps


def distances(features: Array, landmarks: Landmarks) -> Array:
    """[..., 2]: the log of the mean cosine distance to the known rows, and of that over the fitted.

    A row is not its own neighbour among the fitted ones. One without a direction has NaN.
    """
    centre, known, fitted = (jnp.asarray(x, features.dtype) for x in landmarks)
    rows = features.reshape(-1, centre.size) - centre[None]
    to_known = squared_distances(rows, known, NEIGHBOURS, by_direction=True) / 2
    to_fitted = squared_distances(rows, fitted, NEIGHBOURS + 1, by_direction=True) / 2

    # A row that was kept is only as far from itself as its rounding moved it.
    rounding = _rounding_distance(rows)
    is_kept = to_fitted[:, :1] <= 2 * rounding
    to_fitted = jnp.where(is_kept, to_fitted[:, 1:], to_fitted[:, :-1])

    log_known, log_fitted = (
        jnp.log(jnp.maximum(x.mean(-1, keepdims=True), rounding)) for x in (to_known, to_fitted)
    )
    both = jnp.concatenate([log_known, log_known - log_fitted], -1)
    return both.reshape(*features.shape[:-1], DISTANCES)


def with_distances(inputs: Array, distances: Array, blend: Stack) -> Array:
    """The stack's inputs, from those of a score that knows no distances."""
    blended = _boosted_score.score(jnp.concatenate([inputs[..., :1], distances], -1), blend)
    return jnp.concatenate([blended[..., None], inputs[..., 1:], distances], -1)


def score(inputs: Array, novelty: Novelty) -> Array:
    """The features are the last of the `inputs`."""
    features = inputs[..., -np.size(novelty.landmarks.centre) :]
    own = distances(features, novelty.landmarks)
    return _boosted_score.score(with_distances(inputs, own, novelty.blend), novelty.stack)


def _rounding_distance(rows: Array) -> Array:
    rows = jax.lax.stop_gradient(rows)
    moved = ((direction(rows) - direction(in_steps(rows))) ** 2).sum(-1, keepdims=True) / 2
    return jnp.maximum(moved, _LEAST_DISTANCE)
