"""A chain of thresholds with soft decisions, for gradients."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject import rejectors
from jaxreject._core import checks


def soft_route(score: ArrayLike, thresholds: ArrayLike, temperature: ArrayLike) -> Array:
    """Each stage's share of each row, [..., stages], in a chain that asks the stages in order.

    Stage k passes on r_k = sigmoid((score_k - threshold_k) / temperature) of what reaches it, so
    its share is r_0 ... r_(k-1) (1 - r_k), and the last keeps the rest. `thresholds` is
    [stages - 1], and `temperature` one number or one for each threshold. `score` is [..., stages];
    the last stage's is not read, and may be left out. A NaN score passes the whole row on.

    >>> print(soft_route([[0.5, 0.2, 0.0]], [0.5, 0.2], 0.1))
    [[0.5  0.25 0.25]]
    """
    score, thresholds = checks.array("score", score), checks.number("thresholds", thresholds)
    thresholds, temperature = (
        jnp.atleast_1d(thresholds),
        checks.positive("temperature", temperature),
    )
    cuts = thresholds.shape[-1]
    if score.ndim == 0 or score.shape[-1] not in (cuts, cuts + 1):
        raise ValueError(
            f"score has shape {score.shape} and thresholds {thresholds.shape}; give one threshold "
            "for each stage but the last"
        )
    score = score[..., :cuts]
    passed = rejectors.soft(score, thresholds, temperature)
    finite = jnp.isfinite(score - jnp.broadcast_to(thresholds, score.shape))
    # 1 - passed would lose a small share to rounding.
    kept = jnp.where(finite, rejectors.soft(-score, -thresholds, temperature), 1 - passed)
    reaching, shares = jnp.ones(score.shape[:-1], passed.dtype), []
    for k in range(cuts):
        shares.append(reaching * kept[..., k])
        reaching = reaching * passed[..., k]
    return jnp.stack([*shares, reaching], -1)
