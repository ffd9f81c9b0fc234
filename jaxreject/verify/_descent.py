"""Descending on a claim's margin from many random points at once."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxreject.verify._claim import REACH, SPAN, Claim, Point

_STARTS = 512
_STEPS = 150
_SCALES = (0.3, 1.0, 3.0, 10.0, 30.0)  # of the logits at the start
_ZERO_SHARES = (0, 0, 0.4)  # of a start's cells: two starts in three have no zeros
_NEAR_SHARE = 0.2  # of the starts, whose model is near the reference
CLEAR_FAILURE = -1e-3  # a margin that is surely no rounding
# Where a probability is tiny so is the gradient, and only its direction is of use.
_ADAM = optax.scale_by_adam(b1=0.7, b2=0.9, eps=1e-150)


class _Path(NamedTuple):
    point: Point
    adam: optax.OptState
    lowest: Point
    least_margin: Array | float


def lowest_points(
    claim: Claim, rng: np.random.Generator, inputs: int, classes: int
) -> tuple[Point, np.ndarray]:
    """The lowest point on each path, along a first axis, and its margin."""
    scales = rng.choice(_SCALES, _STARTS)
    starts = _starts(rng, scales, inputs, classes, claim)
    rates = 0.1 * np.sqrt(scales)
    follow_all = jax.jit(jax.vmap(functools.partial(_follow, claim)))
    return jax.device_get(follow_all(starts, rates))


def _starts(
    rng: np.random.Generator,
    scales: np.ndarray,
    inputs: int,
    classes: int,
    claim: Claim,
) -> Point:
    reference = _random_logits(rng, scales, (inputs, classes))
    unrelated = _random_logits(rng, scales, (inputs, classes))
    noise = rng.standard_normal(reference.shape)
    noise_scales = 10 ** rng.uniform(-3, 0, (_STARTS, 1, 1))
    is_near = rng.random((_STARTS, 1, 1)) < _NEAR_SHARE
    logits = np.where(is_near, reference + noise * noise_scales, unrelated)
    log_lam = rng.uniform(math.log(claim.lams[0]), math.log(claim.lams[1]), _STARTS)
    log_weights = _random_logits(rng, scales, (inputs,))
    # Many statements fail only at the end of a range, so a sixth of the starts lie on each.
    places = SPAN * rng.uniform(-0.25, 1.25, (_STARTS, len(claim.ranges))).clip(0, 1)
    return Point(
        log_weights=log_weights, reference=reference, logits=logits, log_lam=log_lam, places=places
    )


def _random_logits(
    rng: np.random.Generator, scales: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    """As [starts, *shape], with some exact zeros. A zero stays one, as -inf does not move."""
    starts_last = (*shape[::-1], _STARTS)  # so that each start's own settings broadcast
    logits = (scales * rng.standard_normal(starts_last)).T.clip(-REACH, REACH)
    zero_shares = rng.choice(_ZERO_SHARES, _STARTS)
    is_drawn = (rng.random(starts_last) < zero_shares).T
    is_largest = logits == logits.max(-1, keepdims=True)  # a distribution must keep some mass
    return np.where(is_drawn & ~is_largest, -np.inf, logits)


def _follow(claim: Claim, start: Point, rate: Array) -> tuple[Point, Array]:
    def step(index: Array, path: _Path) -> _Path:
        margin, gradient = jax.value_and_grad(claim.margin)(path.point)
        is_lower = (margin < path.least_margin) | jnp.isnan(path.least_margin)
        # A path that has failed clearly is not followed to where overflow would hide it.
        is_lower &= jnp.logical_not(path.least_margin < CLEAR_FAILURE)

        direction, adam = _ADAM.update(jax.tree.map(_tamed, gradient), path.adam)
        step_size = rate * (1 - index / _STEPS)
        moved = optax.tree.add_scale(path.point, -step_size, direction)
        return _Path(
            point=_within_reach(moved, claim.lams),
            adam=adam,
            lowest=optax.tree.where(is_lower, path.point, path.lowest),
            least_margin=jnp.where(is_lower, margin, path.least_margin),
        )

    first = _Path(point=start, adam=_ADAM.init(start), lowest=start, least_margin=jnp.nan)
    last = lax.fori_loop(0, _STEPS, step, first)
    return last.lowest, last.least_margin


def _tamed(gradient: Array) -> Array:
    """Finite, and small enough for Adam to square."""
    return jnp.where(jnp.isfinite(gradient), gradient, 0).clip(-1e100, 1e100)


def _within_reach(point: Point, lams: tuple[float, float]) -> Point:
    def clipped(logits: Array) -> Array:
        return jnp.where(jnp.isinf(logits), logits, logits.clip(-REACH, REACH))

    log_lam = point.log_lam.clip(*np.log(lams))
    places = point.places.clip(0, SPAN)
    return jax.tree.map(clipped, point)._replace(log_lam=log_lam, places=places)
