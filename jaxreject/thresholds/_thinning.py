"""From importance weights to a sample of the target, by keeping each row with some chance."""

import math

import numpy as np
from jax.typing import ArrayLike

from jaxreject._core import checks, ordering, seeding, tracing, weighting
from jaxreject._core.logs import Values
from jaxreject._core.seeding import Seed

_CLIPPED = 1 - 1e-6  # weights that were clipped in float32 may pass their maximum by its rounding


def chances(
    weights: ArrayLike | None, max_weight: ArrayLike | None, rows: tuple[int, ...]
) -> Values | None:
    """Each row's chance of being kept, on one axis. It is NaN where a traced weight is wrong."""
    if weights is None:
        if max_weight is not None:
            raise ValueError("max_weight goes with weights; give both")
        return None
    weighting.checked(weights, rows)
    flat = checks.as_floats(weights).ravel()
    if max_weight is None:
        is_mask = (flat == 0) | (flat == 1)
        return checks.where(
            is_mask, flat, lambda: "weights need a max_weight, known before these rows were seen"
        )
    most = checks.scalar("max_weight", checks.as_floats(max_weight))
    is_bounded = (flat >= 0) & (flat * _CLIPPED <= most) & (most < math.inf)
    bounded = checks.where(
        is_bounded,
        flat,
        lambda: f"max_weight must be finite, and at least every weight ({flat.max():g})",
    )
    return checks.namespace(bounded).minimum(bounded / most, 1)


def kept(chance: Values | None, score: Values, loss: Values, seed: Seed) -> Values:
    """Which rows are, by draws that no order of the rows can affect. No score is NaN."""
    return np.ones(score.size, bool) if chance is None else _drawn(chance, score, loss, seed)


@tracing.compiled_if_traced
def _drawn(chance: Values, score: Values, loss: Values, seed: Seed) -> Values:
    xp = checks.namespace(chance)
    chance = chance.astype(np.float32)
    order = ordering.by(chance == 0, score, loss, chance)
    chance = chance[order]
    seed = seeding.with_ranked(seed, score[order], loss[order], chance > 0)
    seed = seeding.with_rows(seed, seeding.coarse(chance), chance > 0)
    uniform = seeding.draws(seed, xp.arange(order.size)).astype(np.float32) * np.float32(2.0**-32)
    return ordering.undone(order, (chance > 0) & (uniform <= chance))
