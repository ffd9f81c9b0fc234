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
    r"""The tau at which the ratio rejects where the score reaches the cost (Theorem 2.3).

    $$
    \tau = \exp\left( \frac{b - c}{\lambda} \right)
    $$

    It underflows to 0 when cost - b is above 87 lam in float32; threshold the score then.

    Args:
        cost: Of rejecting, in any shape.
        lam: Positive.
        normalizer: b, from `marginal_normalizer` or `joint_normalizer`.

    Returns:
        Tau, in the shape that the arguments broadcast to.

    Examples:
        >>> print(f"{tau_from_cost(1.0, 1.0, 0.0):.4f}")
        0.3679
    """
    cost, lam, b = _aligned(checks.number("cost", cost), lam, normalizer)
    return jnp.exp((b - cost) / lam)


def cost_from_tau(tau: ArrayLike, lam: ArrayLike, normalizer: ArrayLike) -> Array:
    r"""The inverse of `tau_from_cost`.

    $$
    c = b - \lambda \log \tau
    $$

    Args:
        tau: The threshold on the ratio, in any shape.
        lam: Positive.
        normalizer: b, from `marginal_normalizer` or `joint_normalizer`.

    Returns:
        The cost, in the shape that the arguments broadcast to; inf at tau = 0.

    Examples:
        >>> print(cost_from_tau(1.0, 2.0, 0.5))
        0.5
    """
    tau, lam, b = _aligned(checks.non_negative("tau", tau), lam, normalizer)
    return b - lam * jnp.log(tau)


def kappa_from_tau(tau: ArrayLike, lam: ArrayLike, normalizer: ArrayLike, *, joint: bool) -> Array:
    r"""The threshold on a divergence that matches tau, under the relative log-loss.

    $$
    \kappa_j = -\log(Z_j \tau), \quad \kappa = -\lambda \log(Z \tau)
    $$

    The first is for Bhattacharyya (Theorem 4.1), and the second for KL (Corollary 1).

    Args:
        tau: The threshold on the ratio, in any shape.
        lam: Positive.
        normalizer: b, from `marginal_normalizer` or `joint_normalizer`.
        joint: Whether the rejector is the joint one.

    Returns:
        Kappa, in the shape that the arguments broadcast to; inf at tau = 0.

    Examples:
        >>> print(kappa_from_tau(1.0, 2.0, 0.5, joint=True))
        0.25
    """
    cost, lam, _ = _aligned(cost_from_tau(tau, lam, normalizer), lam, normalizer)
    return cost / lam if joint else cost


def tau_from_kappa(
    kappa: ArrayLike, lam: ArrayLike, normalizer: ArrayLike, *, joint: bool
) -> Array:
    r"""The inverse of `kappa_from_tau`.

    $$
    \tau_j = \exp(-\kappa) / Z_j, \quad \tau = \exp(-\kappa / \lambda) / Z
    $$

    Args:
        kappa: The threshold on the divergence, in any shape.
        lam: Positive.
        normalizer: b, from `marginal_normalizer` or `joint_normalizer`.
        joint: Whether the rejector is the joint one.

    Returns:
        Tau, in the shape that the arguments broadcast to.

    Examples:
        >>> print(tau_from_kappa(0.25, 2.0, 0.5, joint=True))
        1.0
    """
    kappa, lam, b = _aligned(checks.number("kappa", kappa), lam, normalizer)
    return jnp.exp(b / lam - kappa if joint else (b - kappa) / lam)


def matched_tau(
    tau: ArrayLike, lam: ArrayLike, marginal_normalizer: ArrayLike, joint_normalizer: ArrayLike
) -> Array:
    r"""What the joint rejector rejects at this threshold, the marginal rejects at tau (Lemma 1).

    $$
    \tau' = \tau Z / Z_j
    $$

    Args:
        tau: The threshold on the ratio, in any shape.
        lam: Positive.
        marginal_normalizer: From the function of that name.
        joint_normalizer: From the function of that name.

    Returns:
        The joint rejector's threshold, in the shape that the arguments broadcast to.

    Examples:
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
