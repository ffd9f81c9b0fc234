"""Between the cost c, the ratio threshold tau and the divergence threshold kappa, under KL.

`normalizer` is b = -lam log Z, from `marginal_normalizer` or `joint_normalizer`. Arguments
broadcast.
"""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject._core import checks
from jaxreject._core.numerics import promote


def tau_from_cost(cost: ArrayLike, lam: ArrayLike, normalizer: ArrayLike) -> Array:
    """tau = exp(-cost / lam) / Z, at which the ratio rejects where score >= cost (Theorem 2.3).

    It underflows to 0 when cost - b is above 87 lam in float32; threshold the score then.

    >>> print(f"{tau_from_cost(1.0, 1.0, 0.0):.4f}")
    0.3679
    """
    cost, lam, b = _aligned(checks.number("cost", cost), lam, normalizer)
    return jnp.exp((b - cost) / lam)


def cost_from_tau(tau: ArrayLike, lam: ArrayLike, normalizer: ArrayLike) -> Array:
    """c = -lam log(Z tau), the inverse of `tau_from_cost`; inf at tau = 0.

    >>> print(cost_from_tau(1.0, 2.0, 0.5))
    0.5
    """
    tau, lam, b = _aligned(checks.non_negative("tau", tau), lam, normalizer)
    return b - lam * jnp.log(tau)


def kappa_from_tau(tau: ArrayLike, lam: ArrayLike, normalizer: ArrayLike, *, joint: bool) -> Array:
    """The divergence threshold that matches tau under the relative log-loss; inf at tau = 0.

    With `joint` it is -log(Z_j tau), for Bhattacharyya (Theorem 4.1); without, -lam log(Z tau),
    for KL (Corollary 1).

    >>> print(kappa_from_tau(1.0, 2.0, 0.5, joint=True))
    0.25
    """
    cost, lam, _ = _aligned(cost_from_tau(tau, lam, normalizer), lam, normalizer)
    return cost / lam if joint else cost


def tau_from_kappa(
    kappa: ArrayLike, lam: ArrayLike, normalizer: ArrayLike, *, joint: bool
) -> Array:
    """The inverse of `kappa_from_tau`.

    >>> print(tau_from_kappa(0.25, 2.0, 0.5, joint=True))
    1.0
    """
    kappa, lam, b = _aligned(checks.number("kappa", kappa), lam, normalizer)
    return jnp.exp(b / lam - kappa if joint else (b - kappa) / lam)


def matched_tau(
    tau: ArrayLike, lam: ArrayLike, marginal_normalizer: ArrayLike, joint_normalizer: ArrayLike
) -> Array:
    """tau' = tau Z / Z_j: what joint rejects at tau', marginal rejects at tau (Lemma 1).

    >>> print(f"{matched_tau(1.0, 1.0, 0.5, 0.25):.4f}")
    0.7788
    """
    tau, lam, b, joint_b = _aligned(
        checks.non_negative("tau", tau), lam, marginal_normalizer, joint_normalizer
    )
    return tau * jnp.exp((joint_b - b) / lam)


def _aligned(threshold: Array, lam: ArrayLike, *normalizers: ArrayLike) -> list[Array]:
    others = (checks.finite("normalizer", b) for b in normalizers)
    return jnp.broadcast_arrays(*promote(threshold, checks.positive("lam", lam), *others))
