"""Training losses for a model that may defer or abstain: the usual baselines.

Where there are logits, they have shape [..., classes + 1], and the last one is for deferring.
Defer where it is the largest. To defer a fixed share of rows, rank by the chances that each
function's minimum gives, and not by a difference of logits. `expert_correct` says whether the
expert is right on a row, or how likely it is. `softmax` and `one_vs_all` also take several experts,
with a logit for each after the classes.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreject import losses, metrics
from jaxreject._core import blocks, checks
from jaxreject._core.numerics import logsumexp, promote, unmasked

__all__ = ["gambler", "one_vs_all", "selective_net", "softmax", "two_stage"]


def softmax(logits: ArrayLike, labels: ArrayLike, expert_correct: ArrayLike) -> Array:
    r"""The softmax loss of Mozannar and Sontag.

    $$
    -\log \eta_y - \sum_j m_j \log \eta_{\text{expert } j}
    $$

    At its minimum the probabilities are in proportion to the posterior and each expert's chance of
    being right. The form for several experts is that of Verma, Barrejón and Nalisnick.

    Args:
        logits: `[..., classes + experts]`, with the experts last.
        labels: Class indices from 0, `[...]`.
        expert_correct: m, in [0, 1], `[..., experts]`. For one expert it may be one number, or
            `[...]`.

    Returns:
        A loss for each row, `[...]`.

    Examples:
        >>> print(f"{softmax([0.0, 0.0, 0.0], 1, True):.4f}")
        2.1972
    """
    return _softmax(*_with_experts(logits, labels, expert_correct))


def one_vs_all(logits: ArrayLike, labels: ArrayLike, expert_correct: ArrayLike) -> Array:
    r"""The sum of each logit's own logistic loss, after Verma and Nalisnick.

    $$
    -\sum_k \left( m_k \log \sigma(z_k) + (1 - m_k) \log \sigma(-z_k) \right)
    $$

    For a class, $m_k = [k = y]$; for an expert it is `expert_correct`. At the minimum the sigmoids
    are the posterior and each expert's chance of being right.

    Args:
        logits: `[..., classes + experts]`, with the experts last.
        labels: Class indices from 0, `[...]`.
        expert_correct: In [0, 1], `[..., experts]`. For one expert it may be one number, or
            `[...]`.

    Returns:
        A loss for each row, `[...]`.

    Examples:
        >>> print(f"{one_vs_all([0.0, 0.0, 0.0], 1, True):.4f}")
        2.0794
    """
    return _one_vs_all(*_with_experts(logits, labels, expert_correct))


def two_stage(score: ArrayLike, loss: ArrayLike, expert_loss: ArrayLike) -> Array:
    r"""A loss that trains a score for a fixed model, after Mao and others.

    $$
    -(1 - \ell) \log \sigma(-s) - (1 - \ell^{\text{expert}}) \log \sigma(s)
    $$

    At its minimum the score is positive where the expert is expected to do better.

    Args:
        score: Higher where a row should be handed over, `[...]`.
        loss: The model's, in [0, 1], `[...]`.
        expert_loss: The expert's, in [0, 1], `[...]`.

    Returns:
        A loss for each row, `[...]`.

    Examples:
        >>> print(f"{two_stage(0.0, 1.0, 0.0):.4f}")
        0.6931
    """
    loss, expert_loss = checks.share("loss", loss), checks.share("expert_loss", expert_loss)
    return _two_stage(*checks.same_shape(score=score, loss=loss, expert_loss=expert_loss))


def gambler(logits: ArrayLike, labels: ArrayLike, payoff: ArrayLike) -> Array:
    r"""The gambler's loss of Liu and others.

    $$
    -\log\left( \eta_y + \frac{\eta_{\text{abstain}}}{\text{payoff}} \right)
    $$

    At its minimum it bets on a class only if the largest posterior is above 1 / payoff.

    Args:
        logits: `[..., classes + 1]`, with deferral last.
        labels: Class indices from 0, `[...]`.
        payoff: Useful between 1, where it always abstains, and the number of classes, where it
            never does; one number, or `[...]`.

    Returns:
        A loss for each row, `[...]`.

    Examples:
        >>> print(f"{gambler([0.0, 0.0, 0.0], 1, 2.0):.4f}")
        0.6931
    """
    logits, labels = _labelled(logits, labels)
    payoff = checks.per_row("payoff", checks.positive("payoff", payoff), labels.shape)
    return _gambler(logits, labels, payoff)


def selective_net(
    score: ArrayLike, loss: ArrayLike, coverage: ArrayLike, *, penalty: ArrayLike = 32.0
) -> Array:
    r"""The soft selective risk with a penalty for low coverage, after Geifman and El-Yaniv.

    $$
    \frac{\sum_i a_i \, \ell_i}{\sum_i a_i} + \text{penalty} \cdot \max(0, \text{coverage} -
    \bar{a})^2
    $$

    A row is accepted with weight $a_i = \sigma(-s_i)$. Their network also has a second head,
    trained on every row; add that head's loss yourself.

    Args:
        score: Higher where a row should be handed over, `[...]`.
        loss: The model's, `[...]`.
        coverage: The share to accept, one number.
        penalty: One number.

    Returns:
        One number for the whole batch.

    Examples:
        >>> print(selective_net([0.0, 0.0], [0.0, 1.0], 0.75))
        2.5
    """
    score, loss = checks.same_shape(score=score, loss=loss)
    coverage = checks.scalar("coverage", checks.share("coverage", coverage))
    penalty = checks.scalar("penalty", checks.finite_non_negative("penalty", penalty))
    return _selective_net(score, loss, coverage, penalty)


def _labelled(logits: ArrayLike, labels: ArrayLike, experts: int = 1) -> tuple[Array, Array]:
    (logits,) = checks.tables(logits=logits)
    if logits.shape[-1] <= experts or not experts:
        raise ValueError("logits needs one column for each class, and then one for each expert")
    return logits, checks.labels(labels, logits.shape[:-1], logits.shape[-1] - experts)


def _with_experts(
    logits: ArrayLike, labels: ArrayLike, expert_correct: ArrayLike
) -> tuple[Array, Array, Array]:
    """With `expert_correct` as [..., experts]. It has that axis if it has as many as logits."""
    (logits,), shares = checks.tables(logits=logits), checks.share("expert_correct", expert_correct)
    shares = shares if shares.ndim == logits.ndim else shares[..., None]
    logits, labels = _labelled(logits, labels, shares.shape[-1])
    shape = (*labels.shape, shares.shape[-1])
    return logits, labels, jnp.broadcast_to(checks.per_row("expert_correct", shares, shape), shape)


def _like(x: Array, rows: Array) -> Array:
    return jnp.broadcast_to(x.astype(rows.dtype), rows.shape)


def _times(weight: Array, loss: Array) -> Array:
    """The product, which is 0 for an infinite loss of no weight."""
    return weight * jnp.where((weight == 0) & jnp.isinf(loss), 0, loss)


def _logistic(logits: Array, positive: Array, negative: Array) -> Array:
    return _times(positive, jax.nn.softplus(-logits)) + _times(negative, jax.nn.softplus(logits))


@jax.jit
def _softmax(logits: Array, labels: Array, expert_correct: Array) -> Array:
    table = losses.log_loss(logits)
    deferring = table[..., -expert_correct.shape[-1] :]
    own = losses.at_labels(table, labels)
    return own + _times(expert_correct.astype(table.dtype), deferring).sum(-1)


@blocks.rowwise
def _of_classes(logits: Array, label: Array, classes: Array, axis: int) -> Array:
    """The logistic losses of the first `classes` logits, of which only the label's is positive."""
    position = lax.broadcasted_iota(logits.dtype, logits.shape, axis % logits.ndim)
    logits = unmasked(logits)
    each = jax.nn.softplus(jnp.where(position == label, -logits, logits))
    return jnp.where(position < classes, each, 0).sum(axis, keepdims=True)


@jax.jit
def _one_vs_all(logits: Array, labels: Array, expert_correct: Array) -> Array:
    (logits,) = promote(logits)
    classes = logits.shape[-1] - expert_correct.shape[-1]
    correct = expert_correct.astype(logits.dtype)
    of_experts = _logistic(unmasked(logits[..., classes:]), correct, 1 - correct).sum(-1)
    settings = labels.astype(logits.dtype), jnp.asarray(classes, logits.dtype)
    loss = _of_classes(logits, settings=settings) + of_experts
    return jnp.where(jnp.isnan(labels), jnp.nan, loss)


@jax.jit
def _two_stage(score: Array, loss: Array, expert_loss: Array) -> Array:
    (score,) = promote(score)
    return _logistic(score, 1 - _like(expert_loss, score), 1 - _like(loss, score))


@jax.jit
def _gambler(logits: Array, labels: Array, payoff: Array) -> Array:
    table = losses.log_loss(logits)
    reserve = table[..., -1] + jnp.log(_like(payoff, table[..., -1]))
    return -logsumexp(-jnp.stack([losses.at_labels(table, labels), reserve]), 0)


@jax.jit
def _selective_net(score: Array, loss: Array, coverage: Array, penalty: Array) -> Array:
    score, loss = promote(score, loss)
    risk = metrics.soft_selective_risk(score, loss, 0.0, 1.0)
    accepted = jax.nn.sigmoid(-jnp.where(jnp.isnan(score), jnp.inf, score)).mean()
    return risk + _like(penalty, risk) * jnp.maximum(_like(coverage, risk) - accepted, 0) ** 2
