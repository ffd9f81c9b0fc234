"""The constrained form of the objective: KL(Q || P) at most a radius."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject._core import checks, roots, tilt
from jaxreject._core.numerics import excess, finite_or_zero, logsumexp, promote
from jaxreject.ideal import _objective


def lam_for_radius(log_p: ArrayLike, loss: ArrayLike, radius: ArrayLike) -> Array:
    r"""The lam at which the KL-ideal Q lies at a given distance from P.

    $$
    \text{KL}(Q_\lambda \| P) = \text{radius}
    $$

    Args:
        log_p: The logarithm of P in each cell, in any shape. It need not be normalised.
        loss: The loss in each cell, in that shape.
        radius: One number, below -log P(loss is least) and above -log P(loss is finite).

    Returns:
        One number.

    Examples:
        >>> print(f"{lam_for_radius([0.0, 0.0], [0.0, 1.0], 0.1109):.2f}")
        1.00
    """
    radius = checks.scalar("radius", checks.positive("radius", radius))
    lam, least, most = _solve(*_objective.cells(log_p, loss), radius)
    if checks.is_readable(lam) and jnp.isnan(lam):
        raise ValueError(
            f"radius must lie between {abs(least):.6g} and {abs(most):.6g} here, not {radius}"
        )
    return lam


@jax.jit
def _solve(log_p: Array, loss: Array, radius: Array) -> tuple[Array, Array, Array]:
    log_p, loss = (x.ravel() for x in promote(log_p, loss))
    log_p, radius = log_p - logsumexp(log_p), radius.astype(loss.dtype)
    live = (log_p != -jnp.inf) & (loss != jnp.inf)
    gap = loss - jnp.where(live, loss, jnp.inf).min()

    def slack(lam: Array) -> Array:
        scaled = jnp.where(live, finite_or_zero(gap) / lam, jnp.inf)
        u = tilt.tilted_mean(log_p, scaled, jnp.ones_like(lam)) - scaled
        return radius - excess(jnp.exp(log_p + u), jnp.exp(log_p), -u).sum()

    least, most = (-logsumexp(jnp.where(x, log_p, -jnp.inf)) for x in (live, live & (gap == 0)))
    least = jnp.where((live | (log_p == -jnp.inf)).all(), 0, least)
    info = jnp.finfo(loss.dtype)
    lam = roots.increasing_root(
        slack, jnp.ones_like(radius), jnp.asarray(info.tiny), jnp.asarray(info.max)
    )
    valid = (least < radius) & (radius < most) & ~jnp.isnan(jnp.where(live, gap, 0)).any()
    return jnp.where(valid, lam, jnp.nan), least, most
