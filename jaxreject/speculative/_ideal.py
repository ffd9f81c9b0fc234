"""The best target at a price for each rejected draft."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreject import divergences
from jaxreject._core import blocks, checks, peaks, roots, sharding, weighting
from jaxreject._core.numerics import finite_or_zero
from jaxreject.speculative import _clip


def ideal(reference: ArrayLike, logits: ArrayLike, price: ArrayLike) -> Array:
    r"""The target nearest to the reference, when each rejection has a price.

    $$
    \text{argmin}_\pi \; \text{KL}(p \| \pi) + \text{price} \cdot \text{TV}(\pi, q)
    = \text{clip}\left( q, \frac{p}{m + \text{price}}, \frac{p}{m} \right)
    $$

    m makes it sum to 1, and is differentiated implicitly. If q has much mass where p has none, m is
    0 and those tokens keep what is left over, in q's proportions. Tran-Thien's mentored decoding
    has the same form, with a bound on the KL in place of a price.

    Args:
        reference: The large model's logits, `[..., V]`.
        logits: The small model's, `[..., V]`.
        price: At least 0; one number, or `[...]`. At 0 the target is the reference, and as it
            grows the target becomes the small model.

    Returns:
        The target's log-probabilities, `[..., V]`. A row that is no distribution gives NaN.

    Examples:
        >>> p, q = jnp.log(jnp.array([[0.8, 0.2], [0.2, 0.8]]))
        >>> print(*(f"{jnp.exp(ideal(p, q, price))[0]:.2f}" for price in (0.0, 1.2, 9.0)))
        0.80 0.50 0.20
    """
    reference, logits = checks.tables(reference=reference, logits=logits)
    rows = checks.leading_shape(reference, logits)
    return _clip.target(
        reference, logits, checks.per_row("price", checks.non_negative("price", price), rows)
    )


def price_for_rate(
    reference: ArrayLike, logits: ArrayLike, rate: ArrayLike, *, weights: ArrayLike | None = None
) -> Array:
    r"""The least price at which `ideal` rejects at most a given share of the drafts on these rows.

    $$
    \frac{1}{n} \sum_i \text{TV}(\pi_i, q_i) = \text{rate}
    $$

    It sorts each row once, and is differentiated implicitly. Sharded rows are gathered.

    Args:
        reference: The large model's logits, `[..., V]`.
        logits: The small model's, `[..., V]`.
        rate: One number from 0 to 1.
        weights: Not negative, `[...]`. A row of weight 0, such as padding, is absent.

    Returns:
        One price. It is 0 if the reference itself rejects no more than that.

    Examples:
        >>> p, q = jnp.log(jnp.array([[0.8, 0.2], [0.2, 0.8]]))
        >>> print(f"{price_for_rate(p, q, 0.3):.2f}")
        1.20
    """
    reference, logits = checks.tables(reference=reference, logits=logits)
    weights = weighting.checked(weights, checks.leading_shape(reference, logits))
    return _price(reference, logits, checks.scalar("rate", checks.share("rate", rate)), weights)


@jax.jit
def _price(reference: Array, logits: Array, rate: Array, weights: Array | None) -> Array:
    reference, logits, weights = jax.tree.map(sharding.replicated, (reference, logits, weights))
    reference, logits = (x.reshape(-1, x.shape[-1]) for x in blocks.align((reference, logits), ()))
    share = jnp.ones_like(logits[:, 0]) if weights is None else weights.astype(logits.dtype).ravel()
    reference, logits = (jnp.where(share[:, None] == 0, 0, x) for x in (reference, logits))
    share, rate = share / share.sum(), rate.astype(logits.dtype)

    # In order of p / q, what a bound moves is a difference of two running totals.
    log_p, log_q = (peaks.softmax(lax.stop_gradient(x)).log_probs for x in (reference, logits))
    ratio = jnp.where(log_p == -jnp.inf, 0, jnp.exp(log_p - log_q))
    ratio, p, q = lax.sort((ratio, jnp.exp(log_p), jnp.exp(log_q)), num_keys=1)
    below = jnp.pad(jnp.stack([p, q], -1).cumsum(1), ((0, 0), (1, 0), (0, 0)))
    above = jnp.pad(lax.cumsum(jnp.stack([p, q], -1), 1, reverse=True), ((0, 0), (0, 1), (0, 0)))

    @jax.vmap
    def moved(totals: Array, ratio: Array, divisor: Array) -> Array:
        mass_p, mass_q = totals[jnp.searchsorted(ratio, divisor)]
        return mass_p / divisor - mass_q

    def is_enough(price: Array) -> Array:
        one = jnp.ones_like(ratio[:, 0])
        _, m = roots.bracket(
            lambda m: moved(below, ratio, m) + moved(above, ratio, m + price) <= 0,
            one * jnp.finfo(one.dtype).tiny,
            one,
        )
        return (lax.stop_gradient(share) * moved(above, ratio, m + price)).sum() <= rate

    def excess(price: Array) -> Array:
        rejected = divergences.total_variation(_clip.target(reference, logits, price), logits)
        return (share * rejected).sum() - rate

    lossless = (share * divergences.total_variation(reference, logits)).sum()
    zero = jnp.zeros_like(lossless)
    root = roots.bracket(is_enough, zero, zero + jnp.inf)[1]
    price = jnp.where(jnp.isinf(root), root, roots.implicit(excess, finite_or_zero(root)))
    return jnp.where(jnp.isnan(lossless + rate), jnp.nan, jnp.where(lossless <= rate, 0, price))
