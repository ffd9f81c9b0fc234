"""Scores: one number a row, and the higher it is, the more reason to reject.

The reference (true posterior, human votes, a stronger model) comes first, as logits. A row that
is no distribution scores NaN, which every rejector rejects.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreject import divergences
from jaxreject._core import checks, hidden, kernel, neighbours, peaks, plain_scores, tilt
from jaxreject._core.aliases import PyTree
from jaxreject._core.numerics import (
    finite_or_zero,
    is_above,
    promote,
    working_dtype,
)

__all__ = [
    "bhattacharyya",
    "energy",
    "entropy",
    "error_log_odds",
    "expected_error",
    "from_hidden",
    "gini",
    "joint",
    "kl",
    "kl_and_bhattacharyya",
    "least_confidence",
    "logit_margin",
    "margin",
    "marginal",
    "max_logit_pnorm",
    "mutual_information",
    "nearest",
    "of_sequence",
]


def marginal(reference: ArrayLike, loss: ArrayLike) -> Array:
    r"""The conditional risk under the reference: Chow's score (Theorems 2.1 and 2.2).

    $$
    s = \sum_y \eta^*_y \, \ell_y
    $$

    The loss at a zero of the reference is ignored, even when it is infinite.

    Args:
        reference: Logits of the reference, `[..., classes]`.
        loss: The loss table, `[..., classes]`.

    Returns:
        A score for each row, `[...]`.

    Examples:
        >>> print(marginal([0.0, 0.0, -jnp.inf], [0.0, 1.0, jnp.inf]))
        0.5
    """
    return plain_scores.marginal(*checks.tables(reference=reference, loss=loss))


def joint(reference: ArrayLike, loss: ArrayLike, lam: ArrayLike) -> Array:
    r"""The score of the joint ideal distribution (Theorem 3.1).

    $$
    s = -\lambda \log \sum_y \eta^*_y \exp(-\ell_y / \lambda)
    $$

    It rises from the least loss on the reference's support, as lam -> 0, to the marginal score. It
    is inf only when the loss is inf on all of that support.

    Args:
        reference: Logits of the reference, `[..., classes]`.
        loss: The loss table, `[..., classes]`.
        lam: Positive; one number, or `[...]`.

    Returns:
        A score for each row, `[...]`.

    Examples:
        >>> print(f"{joint([0.0, 0.0], [0.0, 1.0], 1.0):.4f}")
        0.3799
    """
    reference, loss = checks.tables(reference=reference, loss=loss)
    return _joint(reference, loss, _lam(lam, reference, loss))


def bhattacharyya(reference: ArrayLike, logits: ArrayLike, lam: ArrayLike) -> Array:
    r"""B(reference || model) at skew 1 - 1/lam (Theorem 4.1), accurate for huge lam too.

    $$
    s = -\log \sum_y (\eta^*_y)^{1 - 1/\lambda} \, \eta_y^{1/\lambda}
    $$

    It is the joint score of the relative log-loss, over lam, and is inf only for disjoint supports.
    Use lam > 1. Otherwise the sum runs over the reference's support: with no zeros the score is
    then 0 at lam = 1, and below 1 it is negative and can prefer the worse model.

    Args:
        reference: Logits of the reference, `[..., classes]`.
        logits: The model's, `[..., classes]`.
        lam: Positive; one number, or `[...]`.

    Returns:
        A score for each row, `[...]`.

    Examples:
        >>> print(f"{bhattacharyya([0.0, 0.0], [0.0, -jnp.inf], 2.0):.4f}")
        0.3466
    """
    reference, logits = checks.tables_as_given(reference=reference, logits=logits)
    return _bhattacharyya(reference, logits, _lam(lam, reference, logits))


def kl(reference: ArrayLike, logits: ArrayLike) -> Array:
    r"""KL(reference || model), the marginal score of the relative log-loss (Corollary 1).

    $$
    s = \sum_y \eta^*_y \log \frac{\eta^*_y}{\eta_y}
    $$

    A zero of the model where the reference has mass makes it inf.

    Args:
        reference: Logits of the reference, `[..., classes]`.
        logits: The model's, `[..., classes]`.

    Returns:
        A score for each row, `[...]`.

    Examples:
        >>> print(f"{kl([0.0, 0.0], [0.0, 1.0]):.4f}")
        0.1201
    """
    return divergences.kl(*checks.tables_as_given(reference=reference, logits=logits))


def kl_and_bhattacharyya(
    reference: ArrayLike, logits: ArrayLike, lam: ArrayLike
) -> tuple[Array, Array]:
    r"""`kl` and `bhattacharyya`, from one pass over the input.

    $$
    \text{KL}(\eta^* \| \eta), \quad B_{1 - 1/\lambda}(\eta^* \| \eta)
    $$

    Args:
        reference: Logits of the reference, `[..., classes]`.
        logits: The model's, `[..., classes]`.
        lam: Positive; one number, or `[...]`.

    Returns:
        The two scores, each `[...]`.

    Examples:
        >>> kl, b = kl_and_bhattacharyya([0.0, 0.0], [0.0, 1.0], 2.0)
        >>> print(f"{kl:.4f} {b:.4f}")
        0.1201 0.0291
    """
    reference, logits = checks.tables_as_given(reference=reference, logits=logits)
    return _kl_and_bhattacharyya(reference, logits, _lam(lam, reference, logits))


def expected_error(reference: ArrayLike, logits: ArrayLike) -> Array:
    r"""Chow's score for 0-1 error, summed from the other classes so that it keeps its digits.

    $$
    s = 1 - \eta^*_{\hat{y}}
    $$

    Args:
        reference: Logits of the reference, `[..., classes]`.
        logits: The model's, `[..., classes]`.

    Returns:
        A score for each row, `[...]`.

    Examples:
        >>> print(f"{expected_error([0.0, 1.0], [5.0, 0.0]):.4f}")
        0.7311
    """
    return plain_scores.expected_error(*checks.tables(reference=reference, logits=logits))


def least_confidence(logits: ArrayLike) -> Array:
    r"""The model's own chance of error, summed from the tail so that sure rows do not tie at 0.

    $$
    s = 1 - \max_y \eta_y
    $$

    Args:
        logits: The model's, `[..., classes]`.

    Returns:
        A score for each row, `[...]`.

    Examples:
        >>> print(f"{least_confidence([30.0, 0.0]):.2e}")
        9.36e-14
    """
    return plain_scores.least_confidence(*checks.tables_as_given(logits=logits))


def error_log_odds(logits: ArrayLike) -> Array:
    r"""The order of `least_confidence`, without underflow.

    $$
    s = \log \frac{1 - \max_y \eta_y}{\max_y \eta_y}
    $$

    It tells apart rows whose logits differ by hundreds. A single possible class scores -inf.

    Args:
        logits: The model's, `[..., classes]`.

    Returns:
        A score for each row, `[...]`.

    Examples:
        >>> print(error_log_odds([200.0, 0.0]))
        -200.0
    """
    return plain_scores.error_log_odds(*checks.tables_as_given(logits=logits))


def gini(logits: ArrayLike) -> Array:
    r"""The Brier loss that the model itself expects. Confident rows keep their digits.

    $$
    s = 1 - \sum_y \eta_y^2
    $$

    Args:
        logits: The model's, `[..., classes]`.

    Returns:
        A score for each row, `[...]`.

    Examples:
        >>> print(gini([0.0, 0.0]))
        0.5
    """
    return plain_scores.gini(*checks.tables_as_given(logits=logits))


def energy(logits: ArrayLike) -> Array:
    r"""The free energy. It needs the model's own logits: for log-probabilities it is 0.

    $$
    s = -\log \sum_y \exp z_y
    $$

    Args:
        logits: The model's, `[..., classes]`.

    Returns:
        A score for each row, `[...]`.

    Examples:
        >>> print(f"{energy([1.0, 1.0]):.4f}")
        -1.6931
    """
    return plain_scores.energy(*checks.tables_as_given(logits=logits))


def entropy(logits: ArrayLike) -> Array:
    r"""The entropy in nats; a zero adds nothing.

    $$
    s = -\sum_y \eta_y \log \eta_y
    $$

    Args:
        logits: The model's, `[..., classes]`.

    Returns:
        A score for each row, `[...]`.

    Examples:
        >>> print(f"{entropy([1.0, 1.0, 1.0, -jnp.inf]):.4f}")
        1.0986
    """
    return plain_scores.entropy(*checks.tables_as_given(logits=logits))


def margin(logits: ArrayLike) -> Array:
    r"""One less the gap between the two largest probabilities: 1 at a tie, 0 when certain.

    $$
    s = 1 - (\eta_{\hat{y}} - \max_{y \ne \hat{y}} \eta_y)
    $$

    Args:
        logits: The model's, `[..., classes]`.

    Returns:
        A score for each row, `[...]`.

    Examples:
        >>> print(f"{margin(jnp.log(jnp.array([0.6, 0.3, 0.1]))):.4f}")
        0.7000
    """
    return plain_scores.margin(*checks.tables_as_given(logits=logits))


def logit_margin(logits: ArrayLike) -> Array:
    r"""The second largest logit less the largest: 0 at a tie, and lower when more certain.

    $$
    s = \max_{y \ne \hat{y}} z_y - z_{\hat{y}}
    $$

    No temperature changes its ranking. A single possible class scores -inf.

    Args:
        logits: The model's, `[..., classes]`.

    Returns:
        A score for each row, `[...]`.

    Examples:
        >>> print(logit_margin([3.0, 0.5, 1.0]))
        -2.0
    """
    return plain_scores.logit_margin(*checks.tables_as_given(logits=logits))


def max_logit_pnorm(logits: ArrayLike, p: ArrayLike = 2.0) -> Array:
    r"""Minus the largest centred logit over their norm, which no temperature changes.

    $$
    s = -\frac{\max_y z_y - \bar{z}}{\| z - \bar{z} \|_p}
    $$

    Classes at -inf are left out. Equal logits score 0, and a single possible class -1.

    Args:
        logits: The model's, `[..., classes]`.
        p: The norm's order, one positive number.

    Returns:
        A score for each row, `[...]`.

    Examples:
        >>> print(f"{max_logit_pnorm([2.0, 0.0]):.4f}")
        -0.7071
    """
    return plain_scores.max_logit_pnorm(
        *checks.tables(logits=logits), checks.scalar("p", checks.positive("p", p))
    )


def mutual_information(logits: ArrayLike) -> Array:
    r"""The disagreement of an ensemble: each member's mean KL from the mean prediction.

    $$
    s = \frac{1}{M} \sum_m \text{KL}(\eta^m \| \bar{\eta})
    $$

    That equals the entropy of the mean less the mean entropy, but close members keep their digits.

    Args:
        logits: Each member's, `[..., members, classes]`.

    Returns:
        A score for each row, `[...]`.

    Examples:
        >>> print(f"{mutual_information([[0.0, -jnp.inf], [-jnp.inf, 0.0]]):.4f}")
        0.6931
    """
    (logits,) = checks.tables(logits=logits)
    if logits.ndim < 2 or logits.shape[-2] == 0:
        raise ValueError(f"logits must have shape [..., members, classes], not {logits.shape}")
    return _mutual_information(logits)


def nearest(features: ArrayLike, known: ArrayLike, k: int = 5, *, metric: str = "cosine") -> Array:
    r"""The mean distance to the k nearest known rows, which is high for what is unlike them all.

    $$
    s = \frac{1}{k} \sum_{j \le k} d(x, x_{(j)}), \qquad d(x, y) = 1 - \cos(x, y)
    $$

    The search is exact, and goes in blocks, so its memory is about one copy of `known`. A copy of a
    known row is at distance 0 from it, up to rounding by cosine. A row that is not finite scores
    NaN, and so by cosine does a row of zeros. Such known rows are no neighbours, and if fewer than
    k are left the score is inf. Under `jit`, a `known` that is closed over compiles slowly.

    Args:
        features: Such as embeddings, `[..., width]`.
        known: Those of rows that are all in the classes, such as the training set, `[rows, width]`.
        k: How many neighbours; it cannot be traced.
        metric: "cosine" or "euclidean".

    Returns:
        A score for each row, `[...]`.

    Examples:
        >>> print(nearest([[2.0, 0.0], [0.0, -3.0]], [[1.0, 0.0], [0.0, 1.0]], k=1))
        [0. 1.]
    """
    if metric not in ("cosine", "euclidean"):
        raise ValueError(f"metric must be 'cosine' or 'euclidean', not {metric!r}")
    features, known = promote(checks.array("features", features), checks.array("known", known))
    if known.ndim != 2 or features.shape[-1:] != known.shape[1:] or not known.shape[1]:
        raise ValueError(
            f"features has shape {features.shape} and known {known.shape}; give [..., width] and "
            "[rows, width]"
        )
    if is_above(checks.count("k", k), known.shape[0]):
        raise ValueError(f"k is {k}, but known has only {known.shape[0]} rows")
    return _nearest(features, known, k, by_direction=metric == "cosine")


def from_hidden(score: Callable[..., PyTree], *models: tuple[ArrayLike, ArrayLike]) -> PyTree:
    r"""Any score of the logits `hidden @ head`, without ever holding them for all tokens.

    $$
    s = \text{score}(h^{\text{reference}} W^{\text{reference}}, \; h W)
    $$

    Tokens go in chunks of about 16 million logits, which a gradient computes again, so its memory
    does not grow with the tokens. Half-precision inputs give float32 logits. Rows that are sharded
    over devices stay there. Call it under `jit`, or it compiles each time.

    Args:
        score: From each model's logits, `[tokens, V]`, to a value for each token, or a pytree of
            them. For a bias or a soft cap, give a function of your own that applies it.
        *models: A pair for each argument of `score`, with the reference first: the hidden states,
            `[..., width]`, and the output head, `[width, V]`. Their widths may differ.

    Returns:
        The score of each token, `[...]`, with gradients in the states and the heads. It is NaN,
        with a zero gradient, where any model's state is not finite.

    Examples:
        >>> print(f"{from_hidden(entropy, (jnp.ones((3, 2)), jnp.ones((2, 4))))[0]:.4f}")
        1.3863
    """
    if not models or not all(isinstance(x, tuple | list) and len(x) == 2 for x in models):
        raise ValueError("give each model as a pair (hidden, head)")
    states = [checks.array("hidden", x) for x, _ in models]
    heads = [checks.array("head", x) for _, x in models]
    for x, head in zip(states, heads, strict=True):
        if head.ndim != 2 or x.shape[-1:] != head.shape[:1] or x.shape[:-1] != states[0].shape[:-1]:
            raise ValueError(
                f"hidden has shape {x.shape} and head {head.shape}; give [..., width] and "
                "[width, V], with the same tokens for each model"
            )
    return hidden.map_rows(score, states, heads)


def of_sequence(
    score: ArrayLike, summary: str | ArrayLike = "mean", *, where: ArrayLike | None = None
) -> Array:
    r"""One score for each sequence, from those of its tokens.

    $$
    s = \text{summary}(s_1, \ldots, s_T)
    $$

    Args:
        score: For each token, `[..., tokens]`.
        summary: "mean", "max", or a number from 0 to 1 for that quantile, interpolated linearly.
        where: A mask of the tokens that count, which broadcasts to `score`. The others may hold
            anything.

    Returns:
        `[...]`. It is NaN for a sequence with no token, or with a NaN among those that count.

    Examples:
        >>> print(of_sequence([1.0, 2.0, 6.0, jnp.nan], 0.5, where=[1, 1, 1, 0]))
        2.0
    """
    score = checks.array("score", score)
    if not score.ndim or score.shape[-1] == 0:
        raise ValueError(f"score needs tokens on its last axis, but has shape {score.shape}")
    mask = checks.values(
        "where", 1.0 if where is None else where, lambda v: (v == 0) | (v == 1), "a mask"
    )
    mask = checks.per_row("where", mask, score.shape)
    if isinstance(summary, str):
        if summary not in ("mean", "max"):
            raise ValueError(f"summary must be 'mean', 'max' or a quantile, not {summary!r}")
        return _of_sequence(score, mask, None if summary == "mean" else 1.0)
    return _of_sequence(score, mask, checks.scalar("summary", checks.share("summary", summary)))


@jax.jit
def _of_sequence(score: Array, mask: Array, quantile: ArrayLike | None) -> Array:
    (score,) = promote(score)
    counted = jnp.broadcast_to(mask.astype(bool), score.shape)
    count = counted.sum(-1).astype(score.dtype)
    broken = (count == 0) | (
        counted & (jnp.isnan(score) | jnp.broadcast_to(mask != mask, score.shape))
    ).any(-1)
    counted &= ~broken[..., None]
    if quantile is None:
        value = jnp.where(counted, score, 0).sum(-1) / jnp.maximum(count, 1)
    else:
        score = jnp.where(counted, score, jnp.inf)
        place = jnp.asarray(quantile, score.dtype) * jnp.maximum(count - 1, 0)
        slack = 2 * jnp.finfo(place.dtype).eps * place  # rounding must not reach the next token
        ends = jnp.stack([jnp.floor(place + slack), jnp.ceil(place - slack)], -1)
        tokens = jnp.take_along_axis(
            jnp.argsort(jax.lax.stop_gradient(score), -1), ends.astype(jnp.int32), -1
        )
        low, high = jnp.moveaxis(jnp.take_along_axis(score, tokens, -1), -1, 0)
        between = finite_or_zero(low) + (place - ends[..., 0]) * finite_or_zero(high - low)
        value = jnp.where(jnp.isinf(low) | jnp.isinf(high), low + high, between)
    return jnp.where(broken, jnp.nan, value)


def _lam(lam: ArrayLike, *tables: Array) -> ArrayLike:
    if isinstance(lam, float) and 0 < lam < jnp.inf:
        return lam  # to make an array of it takes longer than to score a small batch
    return checks.per_row("lam", checks.positive("lam", lam), checks.leading_shape(*tables))


@functools.partial(jax.jit, static_argnames=("k", "by_direction"))
def _nearest(features: Array, known: Array, k: int, by_direction: bool) -> Array:
    rows = features.reshape(math.prod(features.shape[:-1]), known.shape[1])
    squares = neighbours.squared_distances(rows, known, k, by_direction)
    # Between rows of length 1, half the squared distance is 1 less the cosine.
    distances = squares / 2 if by_direction else neighbours.root(squares)
    return distances.mean(-1).reshape(features.shape[:-1])


@jax.jit
def _joint(reference: Array, loss: Array, lam: ArrayLike) -> Array:
    return tilt.tilted_mean(reference, loss, jnp.asarray(lam, working_dtype(reference, loss)))


@jax.jit
def _kl_and_bhattacharyya(reference: Array, logits: Array, lam: ArrayLike) -> tuple[Array, Array]:
    lam = jnp.asarray(lam, working_dtype(reference, logits))
    skew = jnp.where(lam < 2, (lam - 1) / lam, 1 - 1 / lam)
    kl, distance = kernel.divergences(reference, logits, skew, 1 / lam)
    return kl, distance


@jax.jit
def _bhattacharyya(reference: Array, logits: Array, lam: ArrayLike) -> Array:
    return _kl_and_bhattacharyya(reference, logits, lam)[1]


@jax.jit
def _mutual_information(logits: Array) -> Array:
    members = peaks.of(logits)

    def log_probs(member: Array | int) -> Array:
        own_logits, own = jax.tree.map(lambda x: x[..., member, :], (logits, members))
        return own.log_probs(own_logits)

    # One member at a time, so that no table of all the members' probabilities is stored.
    def raised(member: Array, top: Array) -> Array:
        return jnp.maximum(top, lax.stop_gradient(log_probs(member)))

    count = logits.shape[-2]
    top = lax.fori_loop(1, count, raised, lax.stop_gradient(log_probs(0)), unroll=8)
    is_absent = top == -jnp.inf
    top = jnp.where(is_absent, 0, top)

    def added(member: Array, total: Array) -> Array:
        return total + jnp.exp(log_probs(member) - top)

    total = lax.fori_loop(1, count, added, jnp.exp(log_probs(0) - top), unroll=8)
    mixture = jnp.where(is_absent, -jnp.inf, top + jnp.log(jnp.where(is_absent, 1, total)))
    return divergences.kl(logits, mixture[..., None, :]).mean(-1)
