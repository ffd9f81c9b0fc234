"""The loss that every model of the log-ratio is trained on."""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject._core import weighting
from jaxreject._core.numerics import promote
from jaxreject.ratio._losses import Elementwise, ProperLoss


def objective(
    loss: ProperLoss,
    numerator_log_ratio: ArrayLike,
    denominator_log_ratio: ArrayLike,
    *,
    numerator_weights: ArrayLike | None = None,
    denominator_weights: ArrayLike | None = None,
) -> Array:
    r"""What `fit` minimises, for a training loop of your own.

    $$
    E_p[\ell_+] + E_q[\ell_-]
    $$

    Whatever the loss and the samples' sizes, its minimiser is log(p / q). Nothing is clipped: a
    loss on the ratio itself, such as LSIF, overflows float32 once a log-ratio passes about 40.

    Args:
        loss: A `ProperLoss`, such as `LOGISTIC`, `KLIEP` or `LSIF`.
        numerator_log_ratio: The model's output on the rows from p, `[n]`.
        denominator_log_ratio: Its output on those from q, `[m]`.
        numerator_weights: Not negative, `[n]`. A row of weight 0 is absent.
        denominator_weights: The same, `[m]`.

    Returns:
        One number.

    Examples:
        >>> from jaxreject import ratio
        >>> print(objective(ratio.LSIF, [0.0, 0.0], [0.0]))
        -0.5
    """
    on_p, p_weights = weighting.with_arrays(
        numerator_weights, numerator_log_ratio=numerator_log_ratio
    )
    on_q, q_weights = weighting.with_arrays(
        denominator_weights, denominator_log_ratio=denominator_log_ratio
    )
    return _of_samples(check_loss(loss), on_p, on_q, p_weights, q_weights)


def check_loss(loss: ProperLoss) -> ProperLoss:
    if not isinstance(loss, ProperLoss):
        raise ValueError(f"loss must be a ProperLoss such as ratio.LOGISTIC, not {loss!r}")
    return loss


def evaluate(
    loss: ProperLoss, on_p: Array, on_q: Array, p_weights: Array, q_weights: Array
) -> Array:
    """A minibatch without weight adds nothing."""

    def mean(partial: Elementwise, z: Array, weights: Array) -> Array:
        return (weights * partial(loss.score(z))).sum() / jnp.where(weights.any(), weights.sum(), 1)

    return mean(loss.positive, on_p, p_weights) + mean(loss.negative, on_q, q_weights)


@functools.partial(jax.jit, static_argnames="loss")
def _of_samples(
    loss: ProperLoss, on_p: Array, on_q: Array, p_weights: Array | None, q_weights: Array | None
) -> Array:
    on_p, on_q = promote(on_p, on_q)
    weights = (
        jnp.ones_like(z) if w is None else w.astype(z.dtype)
        for z, w in ((on_p, p_weights), (on_q, q_weights))
    )
    broken = weighting.is_broken(p_weights) | weighting.is_broken(q_weights)
    return jnp.where(broken, jnp.nan, evaluate(loss, on_p, on_q, *weights))
