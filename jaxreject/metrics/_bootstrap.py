"""Paired bootstrap intervals for any metric."""

from collections.abc import Mapping
from typing import NamedTuple, TypeVar, cast

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreject._core import checks
from jaxreject._core import clusters as clustering
from jaxreject._core.clusters import Clusters
from jaxreject._core.numerics import working_dtype
from jaxreject.metrics import _resampling, _risks, _summary, _trials
from jaxreject.metrics._intervals import Interval, intervals
from jaxreject.metrics._sample import GivenLoss, Sample
from jaxreject.metrics._trials import Metric

_Changes = TypeVar("_Changes", _resampling.Moves, _trials.Trials)


class _Figures(NamedTuple):
    """What to ask of `_resampling` for a metric."""

    coverages: tuple[float, ...]
    wanted: int | slice  # among [AURC, AUGRC, the risk at each coverage]


_RANKED: dict[Metric, _Figures] = {
    _risks.aurc: _Figures(coverages=(), wanted=0),
    _risks.augrc: _Figures(coverages=(), wanted=1),
    _summary.areas_and_risks: _Figures(coverages=_summary.COVERAGES, wanted=slice(None)),
}


def bootstrap(
    metric: Metric,
    scores: Mapping[str, ArrayLike],
    loss: GivenLoss | Mapping[str, GivenLoss],
    *,
    key: Array,
    baseline: str | None = None,
    resamples: int = 1000,
    level: float = 0.95,
    simultaneous: bool = False,
    weights: ArrayLike | None = None,
    clusters: ArrayLike | Clusters | None = None,
) -> dict[str, Interval]:
    """For each named score, a metric with a percentile interval.

    The first axis is resampled, so the tokens of [texts, tokens] stay with their text. A resample
    holds only the errors that were seen, and is too sure where those are few. So each is moved by
    one more error of random weight, which can carry an end past the metric's range. Resamples on
    which the metric is NaN are left out.

    For `aurc` and `augrc` on concrete vectors, each score is sorted once on the host and a resample
    only reweights its rows, which is many times as fast. Above 20,000 rows, their first-order
    effects are then summed into 20,000 random bundles, and those are resampled. Under `jit` the
    metric is called on each resample, so the same key gives other draws.

    Args:
        metric: A JAX function of (score, loss) that gives a number, an array or a curve, and that
            takes `weights` if they are given. A curve's two arrays are stacked.
        scores: By name, each `[rows, ...]`.
        loss: `[rows, ...]`; or a tuple of such arrays, each of which is an argument of the metric.
            To compare systems that err differently, give a dict with one for each score.
        key: A JAX random key.
        baseline: The name of a score. Each figure is then the difference from its, on the same
            resamples.
        resamples: How many.
        level: The share of them that the interval holds.
        simultaneous: Whether the level holds for all the intervals at once: those of every score,
            and of every entry of an array. They are then all stretched by one factor.
        weights: Not negative, `[rows, ...]`.
        clusters: An id for each row, `[rows]`, which cannot be traced. Whole clusters are then
            resampled, and the interval is widened for their number, as by Student's t. With only
            one it is infinite. The figure itself counts each row equally.

    Returns:
        For each name, the `value`, `low` and `high`, in the shape of the metric's result.

    Examples:
        >>> from jaxreject import metrics
        >>> loss = np.arange(200) % 2
        >>> scores = {"oracle": loss, "blind": 0 * loss}
        >>> gaps = bootstrap(metrics.aurc, scores, loss, key=jax.random.key(0), baseline="blind")
        >>> print(f"{gaps['oracle'].value:.2f}", gaps["oracle"].high < 0)
        -0.35 True
    """
    _check_names(scores, baseline)
    checks.count("resamples", resamples)
    checks.scalar("level", checks.open_share("level", level))
    sample = Sample(scores, loss, weights)

    # This comes first because inside the loops the metric's own checks could give only NaN.
    values = {name: _value(metric, sample, name) for name in scores}
    if baseline is not None:
        values = {name: x - values[baseline] for name, x in values.items()}
    clustered = _checked_clusters(clusters, sample, level)

    is_concrete = checks.is_readable([jax.random.key_data(key), level, *values.values()])
    deviations: Mapping[str, np.ndarray | Array]
    if metric in _RANKED and is_concrete and sample.has_finite_vectors():
        moves = _sorted_once(_RANKED[metric], sample, clustered, baseline, key, resamples)
        deviations = {name: x.astype(values[name].dtype) for name, x in moves.items()}
    else:
        deviations = _called_on_each(metric, sample, clustered, baseline, key, resamples)

    count = None if clustered is None else sample.count_present(clustered)
    return intervals(values, deviations, level, simultaneous, count)


def _check_names(scores: object, baseline: object) -> None:
    if not isinstance(scores, Mapping) or not scores:
        raise ValueError("scores must be a dict of at least one score, by name")
    if baseline is not None and not (isinstance(baseline, str) and baseline in scores):
        raise ValueError(f"baseline must be the name of a score, one of {list(scores)}")


def _value(metric: Metric, sample: Sample, name: str) -> Array:
    score, losses, weights = sample.system(name)
    if metric not in _RANKED:
        return _trials.measure(metric, score, losses, weights)
    # Whole weights may count rows, and a result on the host keeps its float64.
    return cast(Array, _trials.call(metric, score, losses, sample.given_weights))


def _checked_clusters(
    clusters: ArrayLike | Clusters | None, sample: Sample, level: float
) -> Clusters | None:
    if clusters is None:
        return None
    if len(sample.shape) > 1 and np.ndim(cast(ArrayLike, clusters)) != 1:
        raise ValueError(
            "the first axis is what is resampled; for other clusters, flatten the rows"
        )
    clustered = clustering.of(clusters, sample.shape[:1])
    if clustered is not None and not checks.is_readable(level):
        raise ValueError("with clusters, level cannot be traced")
    return clustered


def _sorted_once(
    figures: _Figures,
    sample: Sample,
    clusters: Clusters | None,
    baseline: str | None,
    key: Array,
    resamples: int,
) -> dict[str, np.ndarray]:
    """Each score's deviations, on the host, from the rows that are present."""
    present: slice | np.ndarray = slice(None)
    weights = None
    if sample.given_weights is not None:
        weights = np.asarray(sample.given_weights, np.float64)
        present = weights > 0
        weights = weights[present]

    def on_host(x: Array) -> np.ndarray:
        # Converting in two steps keeps JAX from compiling a cast for this number of rows.
        return np.asarray(np.asarray(x), working_dtype(x))[present]

    seed = np.asarray(jax.random.key_data(key))
    moves: dict[str, _resampling.Moves] = {}
    for names in sample.names_by_loss():
        (loss,) = sample.system(names[0]).losses
        moves |= _resampling.moves(
            scores=((name, on_host(sample.system(name).score)) for name in names),
            loss=on_host(loss),
            weights=weights,
            member=None if clusters is None else clusters.at(present).member,
            coverages=figures.coverages,
            resamples=resamples,
            rng=np.random.default_rng(seed[::-1]),  # anew, which pairs each loss's resamples
        )
    moves = _less_baseline(moves, sample, baseline)
    return {name: moves[name].with_an_unseen_error()[:, figures.wanted] for name in sample.names}


def _called_on_each(
    metric: Metric,
    sample: Sample,
    clusters: Clusters | None,
    baseline: str | None,
    key: Array,
    resamples: int,
) -> dict[str, Array]:
    """Each score's deviations, in JAX. All get the same keys, which pairs their resamples."""
    rows_key, unseen_key = jax.random.split(key)
    member = None if clusters is None else clusters.member
    trials = {
        name: _trials.run(metric, *sample.system(name), member, rows_key, resamples)
        for name in sample.names
    }
    trials = _less_baseline(trials, sample, baseline)
    return {name: _trials.with_an_unseen_error(x, unseen_key) for name, x in trials.items()}


def _less_baseline(
    changes: dict[str, _Changes], sample: Sample, baseline: str | None
) -> dict[str, _Changes]:
    if baseline is None:
        return changes
    return {
        name: own.less(changes[baseline], sample.have_one_loss(name, baseline))
        for name, own in changes.items()
    }
