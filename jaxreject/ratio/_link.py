"""The link between ratios and class probabilities, and regret in terms of each."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject._core import checks
from jaxreject._core.numerics import finite_or_zero, promote, slope
from jaxreject.ratio._losses import ProperLoss


def from_probability(eta: ArrayLike, prior: ArrayLike = 0.5) -> Array:
    r"""The ratio that a class probability stands for.

    $$
    r = \frac{1 - \pi}{\pi} \cdot \frac{\eta}{1 - \eta}
    $$

    Args:
        eta: The positive class's probability, `[...]`.
        prior: The share of positives, between 0 and 1.

    Returns:
        Ratios, `[...]`: 0 at eta = 0 and inf at eta = 1.

    Examples:
        >>> print(from_probability(0.75))
        3.0
    """
    eta, prior = _with_prior(prior, checks.share("eta", eta))
    return (1 - prior) * eta / (prior * (1 - eta))


def to_probability(r: ArrayLike, prior: ArrayLike = 0.5) -> Array:
    r"""The inverse of `from_probability`.

    $$
    \eta = \frac{\pi r}{\pi r + 1 - \pi}
    $$

    Args:
        r: Ratios, `[...]`.
        prior: The share of positives, between 0 and 1.

    Returns:
        Probabilities, `[...]`; 1 at r = inf.

    Examples:
        >>> print(to_probability(3.0))
        0.75
    """
    r, prior = _with_prior(prior, checks.non_negative("r", r))
    positive = prior * jnp.where(r == jnp.inf, 0, r)
    return jnp.where(r == jnp.inf, 1, positive / (positive + (1 - prior)))


def bregman(f: Callable[[Array], Array], x: ArrayLike, y: ArrayLike) -> Array:
    """The Bregman divergence.

    $$
    B_f(x, y) = f(x) - f(y) - f'(y) (x - y)
    $$

    Args:
        f: A convex, elementwise JAX function.
        x: `[...]`.
        y: `[...]`.

    Returns:
        A divergence for each element, `[...]`.

    Examples:
        >>> print(bregman(jnp.square, 3.0, 1.0))
        4.0
    """
    x, y = jnp.broadcast_arrays(*promote(checks.array("x", x), checks.array("y", y)))
    return f(x) - f(y) - slope(f, y) * (x - y)


def regret(loss: ProperLoss, eta: ArrayLike, estimate: ArrayLike) -> Array:
    r"""The excess risk at one input of predicting a wrong probability.

    $$
    B_f(\eta, \hat{\eta})
    $$

    Here f is minus the loss's Bayes risk. A class of probability zero adds nothing.

    Args:
        loss: A `ProperLoss`, such as `LOGISTIC`, `KLIEP` or `LSIF`.
        eta: The true probability, `[...]`.
        estimate: The predicted one, `[...]`.

    Returns:
        A regret for each element, `[...]`.

    Examples:
        >>> from jaxreject.ratio import SQUARE
        >>> print(f"{regret(SQUARE, 0.5, 0.75):.2f}")
        0.25
    """
    checked = checks.share("eta", eta), checks.share("estimate", estimate)
    eta, estimate = jnp.broadcast_arrays(*promote(*checked))
    return _excess(loss, eta, 1 - eta, loss.link(eta), loss.link(estimate))


def ratio_regret(
    loss: ProperLoss, r: ArrayLike, estimate: ArrayLike, prior: ArrayLike = 0.5
) -> Array:
    r"""`regret` in terms of ratios: its mean over the denominator distribution is the regret.

    $$
    (1 - \pi) \, B_g(\omega r, \omega \hat{r}), \quad \omega = \frac{\pi}{1 - \pi}
    $$

    Here $g(r) = (1 + r) f(r / (1 + r))$ for the f of `regret`. Menon and Ong state the case prior =
    1/2.

    Args:
        loss: A `ProperLoss`, such as `LOGISTIC`, `KLIEP` or `LSIF`.
        r: The true ratio, `[...]`.
        estimate: The estimated one, `[...]`.
        prior: The share of positives, between 0 and 1.

    Returns:
        A regret for each element, `[...]`.

    Examples:
        >>> from jaxreject.ratio import LSIF
        >>> print(f"{ratio_regret(LSIF, 1.0, 2.0, prior=0.2):.3f}")
        0.025
    """
    r, estimate, prior = _with_prior(
        prior, checks.non_negative("r", r), checks.non_negative("estimate", estimate)
    )
    best, given = (loss.score(jnp.log(prior / (1 - prior) * x)) for x in (r, estimate))
    return _excess(loss, prior * r, 1 - prior, best, given)


def _with_prior(prior: ArrayLike, *arrays: Array) -> list[Array]:
    arrays = promote(*arrays)
    return jnp.broadcast_arrays(*arrays, checks.open_share("prior", prior).astype(arrays[0].dtype))


def _excess(
    loss: ProperLoss, positives: Array, negatives: Array, best: Array, given: Array
) -> Array:
    total = jnp.zeros_like(best)
    for weight, partial in ((positives, loss.positive), (negatives, loss.negative)):
        gap = partial(given) - partial(best)
        total += weight * jnp.where(weight == 0, finite_or_zero(gap), gap)
    return jnp.where(total < 0, 0, total)
