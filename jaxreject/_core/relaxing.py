"""A sigmoid in place of the step at a threshold, and the threshold at which it meets a coverage."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreject._core import blocks, native, roots, sharding, weighting
from jaxreject._core.numerics import finite_or_zero, is_above, promote

_RUN = 4096  # rows that are summed together, so that many rows can be shared among threads
_SAMPLED = 128  # rows of each run, whose own threshold is where the search starts
_FARTHEST = 1e30  # in temperatures


class _Tails(NamedTuple):
    """Whole rows and sigmoid tails are summed apart, and the tails are scaled by exp(nearest).

    So the root and its gradient survive in a gap where every sigmoid has rounded to 0 or 1.
    """

    nearest: Array  # the least distance from a score to the cut, in temperatures
    below: Array  # the weight of the finite scores below the cut
    tails: Array  # what the sigmoids accept beyond that, which may be negative
    density: Array  # their slope in the cut, times the temperature

    def surplus(self, wanted: Array, temperature: Array) -> roots.Probe:
        """The weight that is accepted beyond what is wanted, on the scale of the tails."""
        whole = (self.below - wanted) * jnp.exp(jnp.minimum(self.nearest, 30))
        tolerance = jnp.finfo(whole.dtype).eps ** 0.5 * self.density
        slope = self.density / temperature
        return roots.Probe(value=whole + self.tails, slope=slope, tolerance=tolerance)


@jax.jit
def rejected(score: Array, threshold: Array, temperature: Array) -> Array:
    (score,) = promote(score)
    threshold, coldness = (
        jnp.broadcast_to(x, score.shape)
        for x in (threshold.astype(score.dtype), 1 / temperature.astype(score.dtype))
    )
    relaxed = jax.nn.sigmoid((finite_or_zero(score) - finite_or_zero(threshold)) * coldness)
    hard = (~(score < threshold)).astype(score.dtype)
    return jnp.where(jnp.isfinite(score) & jnp.isfinite(threshold), relaxed, hard)


@jax.jit
def threshold(score: Array, coverage: Array, temperature: Array, weights: Array | None) -> Array:
    (score,) = promote(score)
    dtype = score.dtype
    temperature = temperature.astype(dtype)
    mass = jnp.ones_like(score) if weights is None else weights.astype(dtype)
    masks = jnp.ones_like(score, bool), score == -jnp.inf, jnp.isfinite(score)
    whole, always_accepted, finite = weighting.totals(masks, weights, dtype)
    wanted = coverage.astype(dtype) * whole - always_accepted
    is_none, is_every = wanted <= 0, wanted >= finite

    sought = jnp.where(is_none | is_every, jnp.nan, wanted)  # which ends a search at once
    if is_above(score.size, 4 * _RUN) and sharding.is_local(score):
        root = _root_by_runs(*lax.stop_gradient((score, weights, sought, finite, temperature)))
    else:
        root = _root(*lax.stop_gradient((score, mass, sought, temperature)))

    def surplus(cut: Array) -> Array:
        return _tails(score, mass, cut, temperature).surplus(wanted, temperature).value

    root = roots.implicit(surplus, root)
    root = jnp.where(is_none, -jnp.inf, jnp.where(is_every, jnp.inf, root))
    return jnp.where(jnp.isnan(wanted + temperature) | weighting.is_broken(weights), jnp.nan, root)


def mean_at_the_margin(
    values: Array, score: Array, threshold: Array, temperature: Array, weights: Array | None
) -> Array:
    """With each row weighed by its sigmoid's slope. It is 0 where the threshold is not finite."""
    mass = jnp.ones_like(score) if weights is None else weights.astype(score.dtype)
    *_, density = _scaled_tails(score, mass, finite_or_zero(threshold), temperature, axis=None)
    total = density.sum()
    is_defined = jnp.isfinite(threshold) & (total > 0)
    return jnp.where(is_defined, (density * values).sum() / jnp.where(is_defined, total, 1), 0)


def _tails(
    score: Array, mass: Array, cut: Array, temperature: Array, axis: int | None = None
) -> _Tails:
    """Over all the rows; or along an axis, which is kept."""
    total = functools.partial(jnp.sum, axis=axis, keepdims=axis is not None)
    nearest, tail, density = _scaled_tails(score, mass, cut, temperature, axis)
    is_below = jnp.isfinite(score) & (score < cut)
    return _Tails(
        nearest=nearest,
        below=total(jnp.where(is_below, mass, 0)),
        tails=total(jnp.where(is_below, -tail, tail)),
        density=total(density),
    )


def _scaled_tails(
    score: Array, mass: Array, cut: Array, temperature: Array, axis: int | None
) -> tuple[Array, Array, Array]:
    """The nearest distance; and times its exponential, each row's weighted tail and density."""
    counts, gap = jnp.isfinite(score) & (mass > 0), finite_or_zero(score) - cut
    distance = jnp.minimum(jnp.where(gap < 0, -gap, gap) / temperature, _FARTHEST)
    distance = jnp.where(counts, distance, _FARTHEST)
    nearest = lax.stop_gradient(distance).min(axis, keepdims=axis is not None)
    decay = jnp.exp(nearest - distance)
    sigmoid = 1 / (1 + decay * jnp.exp(-nearest))
    tail = jnp.where(counts, mass, 0) * decay * sigmoid
    return nearest, tail, tail * sigmoid


def _root(score: Array, mass: Array, wanted: Array, temperature: Array) -> Array:
    counted = jnp.where(jnp.isfinite(score), mass, 0)
    mean = finite_or_zero((counted / counted.sum() * finite_or_zero(score)).sum())
    info = jnp.finfo(score.dtype)

    def probe(cut: Array) -> roots.Probe:
        return _tails(score, mass, cut, temperature).surplus(wanted, temperature)

    return roots.newton(probe, mean, info.min, info.max)


def _root_by_runs(
    score: Array, weights: Array | None, wanted: Array, finite: Array, temperature: Array
) -> Array:
    """`finite` is the weight of the finite scores."""
    score = _in_runs(score, fill=jnp.nan)
    mass = jnp.ones_like(score[:1]) if weights is None else _in_runs(weights.astype(score.dtype), 0)
    few_scores, few_masses = jnp.broadcast_arrays(score[:, :_SAMPLED], mass[:, :_SAMPLED])
    few_wanted = wanted / finite * jnp.where(jnp.isfinite(few_scores), few_masses, 0).sum()
    start = _root(
        few_scores, few_masses, jnp.where(few_wanted > 0, few_wanted, jnp.nan), temperature
    )
    info = jnp.finfo(score.dtype)

    def probe(cut: Array) -> roots.Probe:
        tables, settings = (score, mass), (cut, temperature)
        runs = _Tails(*native.rowwise("sigmoid_tails", _tails_by_run, tables, settings, results=4))
        return _joined(runs).surplus(wanted, temperature)

    return roots.newton(probe, start, info.min, info.max)


def _in_runs(values: Array, fill: float) -> Array:
    return jnp.pad(values.ravel(), (0, -values.size % _RUN), constant_values=fill).reshape(-1, _RUN)


def _tails_by_run(score: Array, mass: Array, cut: Array, temperature: Array) -> _Tails:
    return blocks.whole_rows(_tails, (score, mass), (cut, temperature))


def _joined(runs: _Tails) -> _Tails:
    nearest = runs.nearest.min()
    scale = jnp.exp(nearest - runs.nearest)
    return _Tails(
        nearest=nearest,
        below=runs.below.sum(),
        tails=(scale * runs.tails).sum(),
        density=(scale * runs.density).sum(),
    )
