"""The ideal density ratio under a generator, which has no closed form.

Newton's method finds the ratio of the best cell. That of any other loss, in a cell with mass or
without, is where the objective's gradient is the same.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxreject._core import roots
from jaxreject._core.numerics import logsumexp
from jaxreject.ideal import _problem
from jaxreject.ideal._anchor import Anchor
from jaxreject.ideal._divergence import Divergence, penalty_gradient
from jaxreject.ideal._newton import newton


def fit(log_p: Array, loss: Array, lam: Array, divergence: Divergence) -> Anchor:
    """NaN unless the ratio has mean 1, which the curve can have at the optimum alone."""
    cell = loss.argmin()
    top = newton(log_p, loss, lam, divergence=divergence).log_ratio[cell]
    rise = penalty_gradient(divergence, top) - penalty_gradient(divergence, jnp.zeros_like(top))
    anchor = Anchor(loss[cell], top, loss[cell] + lam * rise, cell)
    log_mass = logsumexp(log_p + curve(anchor, loss, lam, divergence)) - logsumexp(log_p)
    right = jnp.abs(log_mass) <= _problem.default_tol(loss.dtype, 1e-8, 1e-3)
    return anchor._replace(
        log_ratio=jnp.where(right, top, jnp.nan),
        normalizer=jnp.where(right, anchor.normalizer, jnp.nan),
    )


def curve(anchor: Anchor, loss: Array, lam: Array, divergence: Divergence) -> Array:
    gap = anchor.gap(loss, lam)
    wanted = penalty_gradient(divergence, anchor.log_ratio) - gap

    def surplus(u: Array) -> Array:
        return penalty_gradient(divergence, u) - wanted

    def reached(u: Array) -> Array:
        excess = lax.stop_gradient(surplus(u))
        return jnp.where(jnp.isfinite(excess), excess >= 0, u > 0)

    reach = _problem.reach(divergence, loss.dtype) * jnp.ones_like(gap)
    clipped, past_the_pole = reached(-reach), ~reached(reach) & (gap < 0)
    root = jnp.where(gap == 0, anchor.log_ratio, roots.bracket(reached, -reach, reach)[1])
    u = roots.implicit(surplus, jnp.where(clipped | past_the_pole, 0, root))
    u = jnp.where(clipped, -jnp.inf, jnp.where(past_the_pole, jnp.inf, u))
    u = jnp.where(anchor.is_own(loss), anchor.log_ratio, u)
    return jnp.where(jnp.isnan(wanted), jnp.nan, jnp.where(jnp.isfinite(loss), u, -loss))
