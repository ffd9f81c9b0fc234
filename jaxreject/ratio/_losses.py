"""Proper composite losses."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import logit
from jax.typing import ArrayLike

from jaxreject._core import checks
from jaxreject._core.numerics import promote

Elementwise = Callable[[ArrayLike], Array]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class ProperLoss:
    """A proper composite loss, as elementwise functions.

    `positive(v)` and `negative(v)` are the partial losses at the score v. `score(z)` is the best
    score at log-odds z, and `log_odds` its inverse. `weight(c)` and `ratio_weight(r)` say at which
    probabilities and ratios the loss spends its accuracy.

    >>> print(LSIF.link(0.5), LSIF.negative(2.0))
    1.0 2.0
    """

    name: str
    positive: Elementwise = dataclasses.field(repr=False)
    negative: Elementwise = dataclasses.field(repr=False)
    score: Elementwise = dataclasses.field(repr=False)
    log_odds: Elementwise = dataclasses.field(repr=False)
    weight: Elementwise = dataclasses.field(repr=False)
    ratio_weight: Elementwise = dataclasses.field(repr=False)

    def link(self, eta: ArrayLike) -> Array:
        """The score that minimises the risk.

        Args:
            eta: The positive class's probability, in any shape.

        Returns:
            Scores of that shape.
        """
        return self.score(logit(*promote(checks.share("eta", eta))))

    def inverse_link(self, v: ArrayLike) -> Array:
        """The probability that a score stands for.

        Args:
            v: Scores, in any shape.

        Returns:
            Probabilities of that shape; scores out of range give 0 or 1.
        """
        return jax.nn.sigmoid(self.log_odds(v))


def build(name: str, **functions: Callable[[Array], Array]) -> ProperLoss:
    def accept_any_array(fn: Callable[[Array], Array]) -> Elementwise:
        compiled = jax.jit(lambda x: fn(*promote(x)))
        return lambda x: compiled(checks.array("the argument", x))

    return ProperLoss(name, **{key: accept_any_array(fn) for key, fn in functions.items()})


def on_ratios(name: str, **functions: Callable[[Array], Array]) -> ProperLoss:
    """A loss whose score is the ratio itself."""
    return build(name, score=jnp.exp, log_odds=lambda v: jnp.log(jnp.maximum(v, 0)), **functions)


LOGISTIC = build(
    "logistic",
    positive=lambda v: jax.nn.softplus(-v),
    negative=jax.nn.softplus,
    score=lambda z: z,
    log_odds=lambda v: v,
    weight=lambda c: 1 / (c * (1 - c)),
    ratio_weight=lambda r: 1 / (r * (1 + r)),
)
r"""$\ell_\pm(v) = \log(1 + e^{\mp v})$, whose score is the log-odds."""
EXPONENTIAL = build(
    "exponential",
    positive=lambda v: jnp.exp(-v),
    negative=jnp.exp,
    score=lambda z: z / 2,
    log_odds=lambda v: 2 * v,
    weight=lambda c: (c * (1 - c)) ** -1.5 / 2,
    ratio_weight=lambda r: r**-1.5 / 2,
)
r"""$\ell_\pm(v) = e^{\mp v}$, whose score is half the log-odds."""
SQUARE = build(
    "square",
    positive=lambda v: (1 - v) ** 2,
    negative=lambda v: (1 + v) ** 2,
    score=lambda z: jnp.tanh(z / 2),
    log_odds=lambda v: 2 * jnp.arctanh(jnp.clip(v, -1, 1)),
    weight=lambda c: jnp.full_like(c, 8),
    ratio_weight=lambda r: 8 / (1 + r) ** 3,
)
r"""$\ell_\pm(v) = (1 \mp v)^2$, whose score is $2 \eta - 1$."""
KLIEP = on_ratios(
    "KLIEP",
    positive=lambda v: -jnp.log(v),
    negative=lambda v: v,
    weight=lambda c: 1 / (c * (1 - c) ** 2),
    ratio_weight=lambda r: 1 / r,
)
r"""$\ell_+(v) = -\log v$ and $\ell_-(v) = v$, whose score is the ratio."""
LSIF = on_ratios(
    "LSIF",
    positive=lambda v: -v,
    negative=lambda v: v**2 / 2,
    weight=lambda c: (1 - c) ** -3.0,
    ratio_weight=jnp.ones_like,
)
r"""$\ell_+(v) = -v$ and $\ell_-(v) = v^2 / 2$, whose score is the ratio."""


def power(alpha: float) -> ProperLoss:
    r"""The loss with ratio weight r^(alpha - 1).

    $$
    \ell_+(v) = \frac{1 - v^\alpha}{\alpha}, \quad \ell_-(v) = \frac{v^{1 + \alpha} - 1}{1 + \alpha}
    $$

    Args:
        alpha: One number. Up to constants, 0 gives KLIEP and 1 LSIF.

    Returns:
        A `ProperLoss`.

    Examples:
        >>> print(power(2.0).ratio_weight(3.0))
        3.0
    """
    return _power(_setting("alpha", alpha, checks.finite))


def p_classification(p: float) -> ProperLoss:
    r"""A loss that stresses the top of a ranking.

    $$
    \ell_+(v) = e^{-v}, \quad \ell_-(v) = e^{p v} / p
    $$

    Args:
        p: One positive number; the larger, the more stress.

    Returns:
        A `ProperLoss`.

    Examples:
        >>> print(p_classification(4.0).negative(0.0))
        0.25
    """
    return _p_classification(_setting("p", p, checks.positive))


def _setting(name: str, x: float, check: Callable[[str, float], Array]) -> float:
    if checks.is_traced(x):
        raise ValueError(f"{name} is compiled into the loss; give a Python number")
    checks.scalar(name, check(name, x))
    return float(x)


def _box_cox(v: Array, exponent: float) -> Array:
    return jnp.expm1(exponent * jnp.log(v)) / exponent if exponent else jnp.log(v)


# Equal settings give the same object, so that a fit with it is compiled only once.
@functools.lru_cache
def _power(alpha: float) -> ProperLoss:
    return on_ratios(
        f"power({alpha:g})",
        positive=lambda v: -_box_cox(v, alpha),
        negative=lambda v: _box_cox(v, 1 + alpha),
        weight=lambda c: c ** (alpha - 1) * (1 - c) ** (-2 - alpha),
        ratio_weight=lambda r: r ** (alpha - 1),
    )


@functools.lru_cache
def _p_classification(p: float) -> ProperLoss:
    a = 1 / (p + 1)
    return build(
        f"p_classification({p:g})",
        positive=lambda v: jnp.exp(-v),
        negative=lambda v: jnp.exp(p * v) / p,
        score=lambda z: a * z,
        log_odds=lambda v: v / a,
        weight=lambda c: a * c ** (-1 - a) * (1 - c) ** (a - 2),
        ratio_weight=lambda r: a * r ** (-1 - a),
    )
