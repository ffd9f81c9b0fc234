"""The objective of Eqs. 3 and 7."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreject import divergences
from jaxreject._core import checks
from jaxreject._core.numerics import expm1_over, finite_or_zero, logsumexp, promote
from jaxreject.ideal import _divergence
from jaxreject.ideal._divergence import KL, Divergence


def objective(
    log_q: ArrayLike,
    log_p: ArrayLike,
    loss: ArrayLike,
    lam: ArrayLike,
    *,
    divergence: Divergence = KL,
) -> Array:
    r"""What the ideal distribution minimises (Eqs. 3 and 7).

    $$
    E_Q[\ell] + \lambda D(Q \| P)
    $$

    Args:
        log_q: The logarithm of Q in each cell, in any shape. It need not be normalised.
        log_p: The same for P.
        loss: The loss in each cell, in that shape.
        lam: One positive number.
        divergence: `KL`, or one from `alpha_divergence` or `f_divergence`.

    Returns:
        One number, which is inf if Q has mass outside the support of P.

    Examples:
        >>> print(objective([0.0, 0.0], [0.0, 0.0], [0.0, 1.0], 2.0))
        0.5
    """
    log_q, _ = checks.same_shape(log_q=log_q, log_p=log_p)
    return evaluate(log_q, *cells(log_p, loss), check_lam(lam), _divergence.check(divergence))


def check_lam(lam: ArrayLike) -> Array:
    return checks.scalar("lam", checks.positive("lam", lam))


def cells(log_p: ArrayLike, loss: ArrayLike) -> tuple[Array, Array]:
    """log_p and loss, checked."""
    _, loss = checks.same_shape(log_p=log_p, loss=loss)
    return checks.log_masses("log_p", log_p), loss


@jax.jit
def evaluate(log_q: Array, log_p: Array, loss: Array, lam: Array, divergence: Divergence) -> Array:
    log_q, log_p, loss = (x.ravel() for x in promote(log_q, log_p, loss))
    held = log_q > -jnp.inf
    loss = jnp.where(held, loss, 0)
    terms = jnp.where(jnp.isfinite(loss), jax.nn.softmax(log_q) * finite_or_zero(loss), loss)
    value = terms.sum() + lam.astype(loss.dtype) * _distance(log_q, log_p, divergence)
    return jnp.where((held & (log_p == -jnp.inf)).any(), jnp.inf, value)


def _distance(log_q: Array, log_p: Array, divergence: Divergence) -> Array:
    if divergence.generator is not None:
        log_q, log_p = log_q - logsumexp(log_q), log_p - logsumexp(log_p)
        support = log_p != -jnp.inf
        # f(0) is a limit, which t log t and its like cannot evaluate.
        least = np.log(jnp.finfo(log_p.dtype).tiny) + 1
        u = jnp.maximum(jnp.where(support, log_q - finite_or_zero(log_p), 0), float(least))
        return (jnp.exp(log_p) * jax.vmap(_divergence.generator_of(divergence))(jnp.exp(u))).sum()
    if divergence.alpha is None:
        return divergences.kl(log_q, log_p)
    # D_alpha(Q || P) = D_(1-alpha)(P || Q), and each is a function of a Renyi divergence.
    alpha = jnp.asarray(divergence.alpha, log_p.dtype)
    upper = alpha >= 0.5
    order = jnp.where(upper, alpha, 1 - alpha)
    first, second = jnp.where(upper, log_q, log_p), jnp.where(upper, log_p, log_q)
    renyi = divergences.renyi(first, second, order)
    return jnp.where(
        jnp.isfinite(renyi), expm1_over(order - 1, finite_or_zero(renyi)) / order, renyi
    )
