"""Paired bootstrap intervals for any metric."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreject._core import checks, weighting
from jaxreject._core.numerics import promote

_PROBES = 128  # rows tried as an error that the sample lacks


class Interval(NamedTuple):
    """A figure on the rows as they are, and the ends of its interval."""

    value: Array
    low: Array
    high: Array


class Spread(NamedTuple):
    """A figure, less the baseline's if any, and how far each resample moves it."""

    value: Any
    deviations: Any


@runtime_checkable
class SelfResampling(Protocol):
    """A metric that knows a quicker way to its resamples than being called on each."""

    def spreads(
        self,
        scores: Mapping[str, Any],
        loss: Any,
        weights: Any,
        baseline: str | None,
        resamples: int,
        key: Array,
    ) -> dict[str, Spread]: ...


def bootstrap(
    metric: Callable[..., ArrayLike] | SelfResampling,
    scores: Mapping[str, ArrayLike],
    loss: ArrayLike,
    *,
    key: Array,
    baseline: str | None = None,
    resamples: int = 1000,
    level: float = 0.95,
    weights: ArrayLike | None = None,
) -> dict[str, Interval]:
    """For each named score, a metric with a percentile interval.

    The first axis is resampled, so the tokens of [texts, tokens] stay with their text. A resample
    holds only the errors that were seen, and is too sure where those are few. So each is moved by
    one more error of random weight, which can carry an end past the metric's range. Resamples on
    which the metric is NaN are left out.

    Args:
        metric: A JAX function of (score, loss) that gives a number or an array, and that takes
            `weights` if they are given.
        scores: By name, each `[rows, ...]`.
        loss: `[rows, ...]`.
        key: A JAX random key.
        baseline: The name of a score. Each figure is then the difference from its, on the same
            resamples.
        resamples: How many.
        level: The share of them that the interval holds.
        weights: Not negative, `[rows, ...]`.

    Returns:
        For each name, the `value`, `low` and `high`, in the shape of the metric's result.

    Examples:
        >>> from jaxreject import metrics
        >>> loss = jnp.arange(200) % 2
        >>> scores = {"oracle": loss, "blind": 0 * loss}
        >>> found = bootstrap(metrics.aurc, scores, loss, key=jax.random.key(0), baseline="blind")
        >>> print(f"{found['oracle'].value:.2f}", found["oracle"].high < 0)
        -0.35 True
    """
    if not isinstance(scores, Mapping) or not scores:
        raise ValueError("scores must be a dict of at least one score, by name")
    if baseline is not None and not (isinstance(baseline, str) and baseline in scores):
        raise ValueError(f"baseline must be the name of a score, one of {list(scores)}")
    checks.count("resamples", resamples)
    checks.scalar("level", checks.open_share("level", level))
    if isinstance(metric, SelfResampling):
        spreads = metric.spreads(scores, loss, weights, baseline, resamples, key)
    else:
        spreads = _spreads(metric, scores, loss, weights, baseline, resamples, key)
    return {name: _percentiles(x, level) for name, x in spreads.items()}


def _percentiles(spread: Spread, level: float) -> Interval:
    value, deviations = spread
    xp = np if isinstance(deviations, np.ndarray) else jnp
    shares = xp.asarray([(1 - level) / 2, (1 + level) / 2], deviations.dtype)
    low, high = xp.nanquantile(deviations, shares, axis=0)
    return Interval(value, value + low, value + high)


class _Trials(NamedTuple):
    """A metric's value; and its changes on each resample, and with each probed row an error."""

    value: Array
    resampled: Array
    probed: Array


def _spreads(
    metric: Callable[..., Any],
    scores: Mapping[str, ArrayLike],
    loss: ArrayLike,
    weights: ArrayLike | None,
    baseline: str | None,
    resamples: int,
    key: Array,
) -> dict[str, Spread]:
    rows_key, unseen_key = jax.random.split(key)
    trials: dict[str, _Trials] = {}
    for name, score in scores.items():
        arrays = weighting.with_arrays(weights, **{f"the score {name!r}": score, "loss": loss})
        if arrays[0].ndim == 0:
            raise ValueError("loss is one number; give one for each row")
        if not trials:  # inside the loops, its own checks could give only NaN
            _call(metric, *arrays)
        trials[name] = _try(metric, *arrays, rows_key, resamples)
    if baseline is not None:
        trials = {
            name: jax.tree.map(jnp.subtract, x, trials[baseline]) for name, x in trials.items()
        }
    return {name: _with_an_unseen_error(x, unseen_key) for name, x in trials.items()}


def _call(metric: Callable[..., Any], score: Array, loss: Array, weights: Array | None) -> Array:
    found = metric(score, loss) if weights is None else metric(score, loss, weights=weights)
    return promote(jnp.asarray(found))[0]


@functools.partial(jax.jit, static_argnames=("metric", "resamples"))
def _try(
    metric: Callable[..., Any],
    score: Array,
    loss: Array,
    weights: Array | None,
    key: Array,
    resamples: int,
) -> _Trials:
    size, value = loss.shape[0], _call(metric, score, loss, weights)
    present = jnp.ones(size, bool) if weights is None else weights.reshape(size, -1).any(-1)
    candidates, count = jnp.argsort(~present), present.sum()
    # Where no loss has been seen at all, an error is taken to cost 1.
    worst = jnp.where(loss.any(), loss.max(), jnp.ones((), loss.dtype))

    def resampled(key: Array) -> Array:
        drawn = candidates[jax.random.randint(key, (size,), 0, count)]
        # Absent rows keep their places, so that a resample has as many rows as are present.
        rows = jnp.where(present, drawn, jnp.arange(size))
        return _call(metric, score[rows], loss[rows], None if weights is None else weights[rows])

    def probed(key: Array) -> Array:
        row = candidates[jax.random.randint(key, (), 0, count)]
        return _call(metric, score, loss.at[row].set(worst), weights)

    keys = jax.random.split(key, resamples + _PROBES)
    return _Trials(
        value,
        lax.map(lambda key: resampled(key) - value, keys[:resamples]),
        lax.map(lambda key: probed(key) - value, keys[resamples:]),
    )


@jax.jit
def _with_an_unseen_error(trials: _Trials, key: Array) -> Spread:
    """Its reach is the typical change among the probed rows that make one."""
    value, resampled, probed = trials
    total = jnp.nansum(jnp.abs(probed), 0)
    reach = jnp.nansum(probed**2, 0) / jnp.where(total == 0, 1, total)
    weight = jax.random.laplace(key, resampled.shape[:1], value.dtype)
    return Spread(value, resampled + jax.vmap(lambda x: x * reach)(weight))
