"""Testing a risk batch after batch, and following its drift. docs/proofs.md gives the proof."""

import dataclasses
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreject._core import betting, checks, labelling, weighting
from jaxreject._core import clusters as clustering
from jaxreject._core.aliases import Values
from jaxreject._core.labelling import Labelling
from jaxreject._core.numerics import promote

STAKES = np.array([0.01, 0.03, 0.1, 0.3])
_LEAST_RISK = 0.1  # below it, larger bets would suit only rises to many times the risk


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class State:
    """A monitor after so many `batches`, from `start` and `update`. It is a pytree.

    `alarm` is true from the batch in which the `evidence` first reached 1 / `delta`, or was NaN.
    `log_wealth` is what each of its bets holds, and `length` the most rows that a batch has had
    along its later axes.
    """

    risk: Array
    delta: Array
    batches: Array
    log_wealth: Array
    alarm: Array
    length: Array

    @property
    def log_evidence(self) -> Array:
        """The logarithm of `evidence`, which does not overflow."""
        return log_evidence(self.log_wealth, self.batches.astype(self.log_wealth.dtype), jnp)

    @property
    def evidence(self) -> Array:
        """Against the claim that the risk holds. It starts at 1, and then tends to fall if so."""
        return jnp.exp(self.log_evidence)


def start(risk: ArrayLike, delta: ArrayLike = 0.05) -> State:
    """A monitor of the claim that the selective risk is at most `risk` in every batch.

    Args:
        risk: One number above 0 and below 1.
        delta: The chance of ever raising a false alarm, however many batches follow.

    Returns:
        The `State` before any batch.

    Examples:
        >>> state = update(start(0.1), loss=jnp.arange(100) % 2, rejected=jnp.zeros(100, bool))
        >>> print(state.alarm)
        True
    """
    risk = checks.scalar("risk", checks.open_share("risk", risk))
    delta = checks.scalar("delta", checks.open_share("delta", delta))
    risk, delta = promote(risk, delta)
    zero = jnp.zeros_like(risk, jnp.int32)
    return State(
        risk=risk,
        delta=delta,
        batches=zero,
        log_wealth=jnp.full_like(risk, -jnp.inf, shape=STAKES.shape),  # nothing is staked yet
        alarm=jnp.isnan(risk + delta),
        length=zero,
    )


def update(
    state: State,
    loss: ArrayLike,
    rejected: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    max_weight: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    labelled: ArrayLike | None = None,
    label_chance: ArrayLike | None = None,
) -> State:
    r"""The monitor after one more batch: pure, for `jit`, `scan` and `vmap`.

    $$
    W_t = \left( W_{t-1} + \frac{1}{t (t + 1)} \right) \prod_i (1 + b (\ell_i - \text{risk}))
    $$

    The product is over the accepted rows, for four bets b. Each batch starts new bets, so a long
    good past does not hide a change. No row or cluster may be given twice.

    Args:
        state: From `start` or `update`.
        loss: In [0, 1], `[...]`. It is not read where the row is rejected, or has no label.
        rejected: A mask, `[...]`.
        weights: Not negative, `[...]`, for the risk as the weights describe it. Give padding 0.
        max_weight: The most that any row could weigh. Weights of 0 and 1 need none.
        clusters: As for `thresholds.certify`, and they may be traced. By default the first of
            several axes is the cluster.
        labelled: A mask of the rows whose loss is known, `[...]`; by default all.
        label_chance: Each row's chance of getting a label, `[...]`, fixed before that was seen.
            Without it, the labels must have fallen at random among the accepted rows.

    Returns:
        The next `State`.
    """
    if state.risk.ndim:
        raise ValueError("state holds several monitors; update them under jax.vmap")
    shape = checks.same_shape(loss=loss, rejected=rejected)[0].shape
    absent: Any = (
        False if weights is None else checks.same_shape(loss=loss, weights=weights)[1] == 0
    )
    partly = labelling.checked(labelled, label_chance, shape, _shaped_as(shape), absent)
    if partly is not None:
        loss = jnp.where(partly.labelled, checks.array("loss", loss), 0)
    excess, _ = _excess(loss, rejected, state.risk, weights)
    if partly is not None:
        is_read = (checks.array("rejected", rejected) == 0) & ~jnp.asarray(absent)
        excess = excess * _share_of_least_chance(partly, is_read).astype(excess.dtype)
    present = jnp.ones_like(excess)
    if weights is not None:
        share = _share_of_max_weight(weights, max_weight)
        excess = excess * share.astype(excess.dtype)
        present = (share != 0).astype(excess.dtype)
    elif max_weight is not None:
        raise ValueError("max_weight goes with weights; give both")

    # A bet is placed on each independent draw: a row, or a whole cluster.
    if clusters is None and excess.ndim > 1:
        # By the longest so far, or a batch of short texts would count for more.
        length = jnp.maximum(state.length, math.prod(excess.shape[1:]))
        state = dataclasses.replace(state, length=length)
        later_axes = tuple(range(1, excess.ndim))
        draws = excess.sum(later_axes) / length.astype(excess.dtype)
    elif clusters is None or clusters is False:
        draws = excess.ravel()
    else:
        draws = _cluster_means(excess.ravel(), present.ravel(), _members(clusters, excess.shape))
    return _advance(state, draws)


def adapt(
    threshold: ArrayLike,
    loss: ArrayLike,
    rejected: ArrayLike,
    risk: ArrayLike,
    step: ArrayLike,
    *,
    weights: ArrayLike | None = None,
) -> Array:
    r"""Step a threshold so that the long-run selective risk is `risk`, however the data drift.

    $$
    t \leftarrow t - \text{step} \sum_{i \text{ accepted}} (\ell_i - \text{risk})
    $$

    Give the threshold as a coverage, which `thresholds.for_coverage` turns into a score. Real
    scores crowd near 0, where any one step in their own units either sticks or overshoots. Clip
    the coverage to [0.1, 1], since one that rejects every row stops moving. While it is not
    clipped, the risk over all batches is off by its net change over step times the accepted rows.

    Args:
        threshold: The one that made these decisions, on any scale on which more accepts more.
        loss: In [0, 1], `[...]`. It is not read where the row is rejected.
        rejected: A mask, `[...]`.
        risk: One number above 0 and below 1.
        step: One positive number, on that scale. For a coverage, 1 over a batch's labelled rows.
        weights: Not negative, `[...]`. They multiply the rows' terms.

    Returns:
        The threshold for the next batch.

    Examples:
        >>> print(adapt(1.0, loss=[1, 0, 1], rejected=[False, False, True], risk=0.25, step=0.5))
        0.75
    """
    risk = checks.scalar("risk", checks.open_share("risk", risk))
    step = checks.scalar("step", checks.positive("step", step))
    (threshold,) = promote(checks.scalar("threshold", checks.finite("threshold", threshold)))
    excess, weight = _excess(loss, rejected, risk.astype(threshold.dtype), weights)
    return threshold - step.astype(threshold.dtype) * weighting.times(weight, excess).sum()


def bets(worst_loss: Values | float, xp: ModuleType) -> Values:
    """For gains that are at least -`worst_loss`."""
    assumed_loss: Values = xp.maximum(worst_loss, _LEAST_RISK)
    stakes: Values = xp.asarray(STAKES)
    return betting.bet_staking(stakes, assumed_loss)


def restarted(log_wealth: Values, batch: Values | int, xp: ModuleType) -> Values:
    """With the new stake of this batch, counted from 1. All the stakes sum to 1."""
    log_stake = -xp.log(batch) - xp.log1p(batch)
    log_total: Values = xp.logaddexp(log_wealth, log_stake)
    return log_total


def log_evidence(log_wealth: Values, batches: Values | int, xp: ModuleType) -> Values:
    """The mean over the bets, on the last axis, and what is kept for later batches."""
    log_kept = -xp.log1p(batches)
    log_total: Values = xp.logaddexp(betting.log_evidence(log_wealth, xp), log_kept)
    return log_total


def _excess(
    loss: ArrayLike, rejected: ArrayLike, risk: Array, weights: ArrayLike | None
) -> tuple[Array, Array | None]:
    """Each row's loss less the risk, or 0 if it is rejected or absent; and the weights as given."""
    loss, rejected = checks.same_shape(loss=loss, rejected=rejected)
    rejected = checks.values("rejected", rejected, lambda v: (v == 0) | (v == 1), "true or false")
    unread = rejected == 1
    if weights is not None:
        _, weights = checks.same_shape(loss=loss, weights=weights)
        weights = checks.finite_non_negative("weights", weights)
        unread |= weights == 0
    loss = checks.share("loss", jnp.where(unread, 0, loss.astype(risk.dtype)))
    excess = jnp.where(unread, 0, loss - risk)
    # A traced mask that was neither true nor false has become NaN.
    return jnp.where(jnp.isnan(rejected), jnp.nan, excess), weights


def _share_of_max_weight(weights: ArrayLike, max_weight: ArrayLike | None) -> Array:
    """From 0 to 1, so that a weighted row can lose a bet no more than a plain one."""
    if max_weight is None:
        wanted = "0 or 1, unless you give a max_weight that was known beforehand"
        return checks.values("weights", weights, lambda v: (v == 0) | (v == 1), wanted)
    max_weight = checks.scalar("max_weight", checks.positive("max_weight", max_weight))
    return checks.share("weights / max_weight", checks.array("weights", weights) / max_weight)


def _shaped_as(shape: tuple[int, ...]) -> Callable[[str, Values], Values]:
    def checked(name: str, values: Values) -> Values:
        if values.shape != shape:
            raise ValueError(f"{name} has shape {values.shape}; give {shape}, as the loss has")
        return values

    return checked


def _share_of_least_chance(partly: Labelling, is_read: Array) -> Array:
    """From 0 to 1, likewise. Labels on rejected rows are not read, and so cost nothing."""
    least = jnp.where(is_read, partly.chances, 1).min()
    least = checks.where(
        least > 0, least, lambda: "label_chance must be above 0 for every accepted row"
    )
    return jnp.where(is_read, least * partly.inverse, 0)


def _members(clusters: ArrayLike, shape: tuple[int, ...]) -> np.ndarray | Array:
    """Each row's cluster as a number from 0, in one flat array."""
    rows = math.prod(shape)
    if checks.is_readable(clusters):
        known = clustering.of(clusters, shape)
        return np.arange(rows) if known is None else known.member
    ids = checks.array("clusters", clusters)
    clustering.check_shape(ids, shape)
    _, member = jnp.unique(ids.ravel(), return_inverse=True, size=ids.size)
    return member.repeat(rows // ids.size)


def _cluster_means(excess: Array, present: Array, member: np.ndarray | Array) -> Array:
    """Over the rows that are present. Padded to one for each row with zeros, which move no bet."""
    total = jax.ops.segment_sum(excess, member, excess.size)
    size = jax.ops.segment_sum(present, member, excess.size)
    return total / jnp.maximum(size, 1)


@jax.jit
def _advance(state: State, excess: Array) -> State:
    dtype = state.log_wealth.dtype
    batches = state.batches + 1
    log_factors = betting.log_factors(bets(state.risk, jnp).astype(dtype), excess, jnp)
    log_wealth = restarted(state.log_wealth, batches.astype(dtype), jnp) + log_factors.sum(-1)
    state = dataclasses.replace(state, batches=batches, log_wealth=log_wealth)
    # Negated, so that NaN evidence raises the alarm too.
    refuted = ~(state.log_evidence < -jnp.log(state.delta))
    return dataclasses.replace(state, alarm=state.alarm | refuted)
