"""A certificate that chooses which rows to label. docs/proofs.md gives the proof."""

import math

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreject._core import betting, checks, logs, seeding
from jaxreject._core.numerics import as_compared, working_dtype
from jaxreject.thresholds import _gaps
from jaxreject.thresholds._certificate import Certificate
from jaxreject.thresholds._certify import risk_share

_ASIDE = 10  # one row in so many sets the candidates
_STRETCH = 512  # rows that are read at once, since few of a large pool are ever needed
_COVERAGES = np.arange(20, 101) / 100
_STAKES = np.array([1, 0.75, 0.5, 0.3])  # each suits a true risk of 1 less that times the target


def audit(
    score: ArrayLike,
    loss: ArrayLike,
    risk: float,
    delta: float = 0.05,
    *,
    key: Array,
    count: int = 10,
    max_loss: float = 1.0,
) -> tuple[Certificate, np.ndarray]:
    r"""The certificate that the labels so far give, and the rows to label next.

    $$
    P\left( \text{ever } E[\ell \mid s < t] > \text{risk} \right) \le \delta
    $$

    It keeps no state: call it again with the same scores and key, and the new losses filled in.
    You may stop at any time, for any reason. The guarantee is for new rows from the same source,
    of which these must be independent draws. It runs on the host.

    Args:
        score: Of every row that could be labelled, `[rows]`.
        loss: From 0 to `max_loss`, or NaN where a row has no label yet, `[rows]`. A label that
            was not asked for counts only once it would have been.
        risk: The most that the accepted rows' mean loss may be.
        delta: The chance that any certificate along the way is wrong.
        key: A JAX random key, for the order of the rows.
        count: The most rows to ask for.
        max_loss: The most that any row could lose.

    Returns:
        The `Certificate`, whose `bound` is the risk, or NaN until it is `feasible`; and the
        positions to label next, of which there are none once more labels cannot help.

    Examples:
        >>> score, loss = np.linspace(0, 1, 2000), np.full(2000, np.nan)
        >>> for _ in range(20):
        ...     certificate, wanted = audit(score, loss, 0.1, key=jax.random.key(0))
        ...     loss[wanted] = score[wanted] > 0.8
        >>> print(certificate.feasible, 0.7 < certificate.coverage < 0.9)
        True True
    """
    if not checks.is_readable([score, loss, risk, delta, max_loss, jax.random.key_data(key)]):
        raise ValueError("audit runs on the host: call it outside jit, vmap and grad")
    most = checks.max_loss(max_loss)
    target, delta = risk_share(risk, most), checks.share_setting("delta", delta)
    count = checks.count("count", count)
    scores, losses = _rows(score, loss, most)

    order = seeding.shuffled(_seed(key, scores), scores.size)
    aside, tested = np.split(order, [math.ceil(order.size / _ASIDE)])
    threshold, wanted = _climb(
        scores[tested], losses[tested], _candidates(scores[aside]), target, delta, count
    )

    is_feasible = threshold > -math.inf
    certificate = Certificate(
        threshold=threshold,
        coverage=float((scores < threshold).mean()),
        bound=float(risk) if is_feasible else math.nan,
        feasible=is_feasible,
    )
    return certificate, tested[wanted]


def _climb(
    scores: np.ndarray,
    losses: np.ndarray,
    candidates: np.ndarray,
    risk: float,
    delta: float,
    count: int,
) -> tuple[float, list[int]]:
    """The last candidate that has passed, and the rows that the next ones need first.

    Those are the rows that they would read even if none of them were an error.
    """
    is_missing, at_best = np.isnan(losses), np.nan_to_num(losses)
    threshold = -math.inf
    wanted: list[int] = []
    for candidate in candidates.tolist():
        accepted = np.flatnonzero(scores < candidate)
        read = _rows_to_pass(at_best[accepted], risk, delta)
        if read is None or len(wanted) >= count:
            break
        needed = accepted[:read][is_missing[accepted[:read]]]
        is_missing[needed] = False
        wanted += needed.tolist()
        if not wanted:
            threshold = candidate
    return threshold, wanted[:count]


def _rows(score: ArrayLike, loss: ArrayLike, most: float) -> tuple[np.ndarray, np.ndarray]:
    """The scores as a rejector will compare them, and the losses as shares of the most."""
    shaped, _ = checks.same_shape(score=score, loss=loss)
    if shaped.ndim != 1:
        raise ValueError(
            f"score has shape {shaped.shape}, but an audit takes independent rows on one axis"
        )
    scores, losses = checks.as_floats(score), checks.as_floats(loss)
    dtype = np.dtype(np.float64) if logs.needs_float64(scores) else working_dtype(shaped)
    shares = checks.loss_shares(np.nan_to_num(losses, posinf=np.inf, neginf=-np.inf), most)
    return as_compared(scores, dtype), np.where(np.isnan(losses), np.nan, shares)


def _seed(key: Array, scores: np.ndarray) -> seeding.Seed:
    """Of the sample too, but so coarsely that scores computed anew keep the order of the rows."""
    ranked = np.sort(scores[np.isfinite(scores)])
    if not ranked.size:
        return seeding.seed(key)
    quartiles = ranked[[ranked.size // 4, ranked.size // 2, 3 * ranked.size // 4]]
    summary = [float(f"{x:.2e}") for x in (*quartiles, ranked.mean(dtype=np.float64))]
    return seeding.with_rows(seeding.seed(key), np.array(summary))


def _candidates(aside: np.ndarray) -> np.ndarray:
    """Rising thresholds in the gaps above these scores' quantiles. The last accepts all it can."""
    aside = aside[aside < np.inf]
    if not aside.size:
        return aside
    even = _gaps.without_rounding(aside) if aside.dtype == np.float32 else aside
    quantiles = np.unique(np.quantile(even, _COVERAGES, method="inverted_cdf"))
    inner = [_gaps.between(aside, even <= quantile) for quantile in quantiles[:-1]]
    return np.array([*inner, np.inf], aside.dtype)


def _rows_to_pass(losses: np.ndarray, risk: float, delta: float) -> int | None:
    """After how many of these the evidence first reaches 1 / delta; None if it never does."""
    # An error must not take more than all, as it would if the largest bet were rounded up.
    bets = betting.bet_staking(_STAKES * (1 - 1e-12), worst_loss=np.array(1 - risk))
    log_wealth = np.zeros((bets.size, 1))
    for start in range(0, losses.size, _STRETCH):
        factors = betting.log_factors(bets, risk - losses[start : start + _STRETCH])
        log_wealth = log_wealth[:, -1:] + factors.cumsum(-1)
        passes = betting.log_evidence(log_wealth.T) >= betting.log_needed(delta)
        if passes.any():
            return start + int(passes.argmax()) + 1
    return None
