"""A threshold with a guarantee on its selective risk. docs/proofs.md gives the argument."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreject._core import binomial, checks, logs, seeding
from jaxreject._core import clusters as clustering
from jaxreject._core.clusters import Clusters
from jaxreject._core.logs import Values
from jaxreject._core.numerics import as_compared, is_above, working_dtype
from jaxreject._core.outputs import PYTHON
from jaxreject.thresholds import _clustered, _independent, _runs, _thinning
from jaxreject.thresholds._betting import Members
from jaxreject.thresholds._certificate import Certificate


class Sample(NamedTuple):
    """The rows of a certificate, on one axis. Those of weight 0 are gone, unless that is traced."""

    given: Values  # the scores
    score: Values  # the same as a rejector will compare them, with inf for NaN
    loss: Values  # as a share of the most
    chance: Values | None  # the weight as a share of the most
    clusters: Clusters | None

    @property
    def mass(self) -> Values:
        return np.ones(self.score.size) if self.chance is None else self.chance

    @property
    def is_broken(self) -> Values:
        """Whether a traced loss or weight was wrong."""
        xp = checks.namespace(self.loss, self.chance)
        return xp.isnan(self.loss).any() | ~(self.mass.sum() > 0)


def certify(
    score: ArrayLike,
    loss: ArrayLike,
    risk: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    key: Array | None = None,
    weights: ArrayLike | None = None,
    max_weight: ArrayLike | None = None,
    clusters: clustering.ClusterIds = None,
    max_loss: ArrayLike = 1.0,
    per: str | None = None,
) -> Certificate:
    r"""A threshold whose selective risk on new rows is at most `risk`, with probability 1 - delta.

    $$
    P\left( E[\ell \mid s < t] \le \text{risk} \right) \ge 1 - \delta
    $$

    The rows, or their clusters, must be independent draws from the same source as the new ones, and
    unused in choosing the score. Independent losses of 0 and 1 get exact binomial tests, others the
    Hoeffding-Bentkus bound, and clusters a test by betting.

    It works under `jit`, `vmap` and `scan`, where all but `clusters` and `per` may be traced. A
    traced test rounds only towards refusing, and takes at most 2^24 rows unless float64 is enabled.
    Outside them nothing is compiled, and float64 scores keep their order.

    Args:
        score: One for each row, `[...]`.
        loss: From 0 to `max_loss`, `[...]`.
        risk: The most that the accepted rows' mean loss may be.
        delta: The chance that the certificate is wrong.
        key: With a hash of the rows, it seeds every draw, such as the order within a tie.
        weights: Importance weights under covariate shift, `[...]`. Each row is kept with
            probability weight / max_weight, and the guarantee is for the target, as far as the
            weights are true.
        max_weight: The most that any row could have. Weights of 0 and 1 need none.
        clusters: An id for each row, `[...]`, equal for rows that depend on one another. Each
            cluster then counts equally. By default the first of several axes is the cluster, as in
            `[documents, tokens]`, and each row counts equally. False declares all independent.
        max_loss: The most that any row could lose, known before these rows were seen.
        per: "row" or "cluster", to say which counts equally. With ids, "row" is for clusters no
            larger than the largest here. It must be given if the accepted rows' plain mean loss
            passes `risk`.

    Returns:
        The `threshold`, and whether it is `feasible`, in a `Certificate`. Where a traced argument
        is wrong, it is not feasible and its figures are NaN.

    Examples:
        >>> certificate = certify(np.arange(1000.0), np.arange(1000) >= 900, risk=0.05)
        >>> print(certificate.feasible, certificate.coverage)
        True 0.935
    """
    most = checks.max_loss(max_loss)
    delta = checks.share_setting("delta", delta)
    target = risk_share(risk, most)
    seed = seeding.seed(key)
    rows = _sample(score, loss, weights, max_weight, most, clusters, per, (target, delta, seed))

    settings = checks.as_floats(target), checks.as_floats(delta), seed
    if rows.clusters is None:
        kept = _thinning.kept(rows.chance, rows.score, rows.loss, seed)
        found = _independent.search(rows.score, rows.loss, kept, *settings)
    else:
        members = Members.of(rows.clusters)
        found = _clustered.search(rows.score, rows.loss, rows.mass, members, *settings)

    xp = checks.namespace(found, rows, settings)
    accepted = xp.where(rows.score < found.edge, rows.mass, 0)
    plain = most * mean(rows.loss, accepted)
    is_broken = clustering.check_average(rows.clusters, "the risk", plain, risk, PYTHON.worded)
    is_broken |= rows.is_broken | xp.isnan(target * delta)
    certificate = Certificate(
        threshold=xp.where(is_broken, np.nan, _threshold(rows, found.edge)),
        coverage=xp.where(is_broken, np.nan, accepted.sum() / rows.mass.sum()),
        bound=xp.where(is_broken, np.nan, most * found.bound),
        feasible=(found.edge > -np.inf) & ~is_broken,
    )
    if xp is np:
        certificate = jax.tree.map(lambda figure: figure.item(), certificate)
    if rows.clusters is None:
        return certificate
    return certificate._replace(
        clusters=rows.clusters.count, per=rows.clusters.per, length=rows.clusters.limit
    )


def _sample(
    score: ArrayLike,
    loss: ArrayLike,
    weights: ArrayLike | None,
    max_weight: ArrayLike | None,
    most: Any,
    clusters: clustering.ClusterIds,
    per: str | None,
    settings: tuple[ArrayLike, ...],
) -> Sample:
    """The checked rows. If they or the `settings` are traced, the scores have JAX's precision."""
    shaped, _ = checks.same_shape(score=score, loss=loss)
    chance = _thinning.chances(weights, max_weight, shaped.shape)
    given = checks.as_floats(score).ravel()
    losses = checks.as_floats(loss).ravel()

    present: Values | slice = slice(None)
    if chance is not None and checks.is_readable(chance):
        present = np.flatnonzero(chance)
        given, losses, chance = given[present], losses[present], chance[present]
    elif chance is not None:
        present = chance > 0
        losses = checks.namespace(present).where(present, losses, 0)

    dtype = working_dtype(shaped)
    if not checks.is_readable([given, losses, chance, *settings]):
        _check_countable(given.size)
        given = checks.array("score", given).astype(dtype)
    elif logs.needs_float64(given):
        dtype = np.dtype(np.float64)
    compared = as_compared(given, dtype)
    return Sample(
        given=given,
        score=checks.namespace(compared).where(compared < np.inf, compared, np.inf),
        loss=checks.loss_shares(losses, most),
        chance=chance,
        clusters=clustering.of(clusters, shaped.shape, present, per),
    )


def mean(values: Values, mass: Values) -> Values:
    """By this mass; 0 if there is none."""
    xp = checks.namespace(values, mass)
    total = mass.sum()
    return xp.where(mass > 0, values * mass, 0).sum() / xp.where(total > 0, total, 1)


def risk_share(risk: ArrayLike, most: Any) -> Any:
    """The risk as a share of the most that a loss can be."""
    risk = checks.setting("risk", risk, lambda v: v == v, "a number")
    is_inside = (risk > 0) & (risk < most)
    risk = checks.where(
        is_inside, risk, lambda: f"risk must be strictly between 0 and {most:g}, but got {risk}"
    )
    is_exact = checks.is_readable([risk, most]) or (checks.is_readable(most) and most == 1)
    return risk / most * (1 if is_exact else 1 - 2.0**-22)  # float32 must not round it up


def _check_countable(rows: int) -> None:
    is_float32 = jax.dtypes.canonicalize_dtype(float) == np.float32
    if is_float32 and is_above(rows, binomial.MOST_IN_FLOAT32):
        raise ValueError(
            f"float32 cannot count {rows} rows, so a traced certificate takes at most "
            f"{binomial.MOST_IN_FLOAT32}; enable float64, or certify outside jit and vmap"
        )


def _threshold(rows: Sample, edge: Values) -> Values:
    """The least rejected score, as it was given: that cuts alike in float32 and in float64."""
    xp = checks.namespace(rows.given, edge)
    is_rejected = (rows.score >= edge) & (rows.given < np.inf) & (rows.mass > 0)
    return xp.where(edge == -np.inf, edge, xp.where(is_rejected, rows.given, np.inf).min())


def rows_needed(risk: float, delta: float = 0.05) -> int:
    r"""The fewest accepted rows, all without error, that can certify `risk`.

    $$
    \left\lceil \frac{\log \delta}{\log(1 - \text{risk})} \right\rceil
    $$

    Args:
        risk: The most that the accepted rows' mean loss may be.
        delta: The chance that the certificate is wrong.

    Returns:
        A Python integer.

    Examples:
        >>> rows_needed(0.01, 0.05)
        299
    """
    return int(
        _runs.fewest_rows(checks.share_setting("risk", risk), checks.share_setting("delta", delta))
    )
