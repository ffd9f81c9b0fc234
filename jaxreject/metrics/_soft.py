"""Smooth stand-ins for the figures of a ranking, to train a score or a model through them."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreject._core import checks, ranking, sharding, weighting
from jaxreject._core.numerics import finite_or_zero, promote
from jaxreject.metrics import _soft_system

_WIDTH, _LEAST_TEMPERATURE = 5.0, 0.05  # docs/experiments.md has the trials behind these
_SHIFT = 6  # terms of a harmonic sum that are added one by one, before its series is accurate


def soft_deferral_risk(
    score: ArrayLike,
    loss: ArrayLike,
    expert_loss: ArrayLike,
    coverage: ArrayLike,
    temperature: ArrayLike | None = None,
    *,
    weights: ArrayLike | None = None,
) -> Array:
    r"""The mean loss of model and expert together, when the model keeps a given share of the rows.

    $$
    \frac{1}{n} \sum_i \left( (1 - r_i) \, \ell_i + r_i \, \ell^{\text{expert}}_i \right), \quad
    r_i = \sigma\left( \frac{\tilde{s}_i - t}{T} \right)
    $$

    The scores are standardised, and t is solved for the coverage. The gradient passes through both
    steps, so it trades one row's place against another's. As the temperature falls, the result
    tends to `deferral_curve` at that coverage. One extreme finite score sets the standard
    deviation, and so ties all the others: clip it, or make it infinite.

    Args:
        score: One for each row, `[...]`. NaN is handed to the expert.
        loss: The model's, `[...]`, such as `losses.soft_zero_one` at the labels.
        expert_loss: The expert's, `[...]`.
        coverage: The share of the rows, or of their weight, that the model keeps; one number.
        temperature: One positive number, in standard deviations of the score. By default it is
            5 over the number of rows that are present, and at least 0.05.
        weights: Not negative, `[...]`.

    Returns:
        One number.

    Examples:
        >>> print(f"{soft_deferral_risk([1, 2, 3, 4], [0, 0, 1, 1], [1, 1, 1, 0], 0.5, 0.01):.3f}")
        0.250
    """
    score, loss, expert_loss, weights = weighting.with_arrays(
        weights, score=score, loss=loss, expert_loss=expert_loss
    )
    coverage = checks.scalar("coverage", checks.share("coverage", coverage))
    temperature = _temperature(temperature, score, weights)
    return _soft_deferral_risk(score, loss, expert_loss, coverage, temperature, weights)


def soft_aurc(
    score: ArrayLike,
    loss: ArrayLike,
    temperature: ArrayLike | None = None,
    *,
    weights: ArrayLike | None = None,
) -> Array:
    r"""`aurc` with rows of near scores partly tied, so that it has a gradient in the score.

    $$
    \text{row } j \text{ is tied with row } i \text{ by the share }
    \exp\left( -\frac{|\tilde{s}_i - \tilde{s}_j|}{T} \right)
    $$

    The scores are standardised, and the rest of row j lies on its own side of row i. Each row's
    risk is averaged over its tie, as in `aurc`, to which the result tends as the temperature
    falls. It costs one sort. At an exact tie the gradient is that from one side. One extreme finite
    score ties all the others, as in `soft_deferral_risk`.

    Args:
        score: One for each row, `[...]`. NaN and infinite scores get no gradient.
        loss: Finite, `[...]`.
        temperature: One positive number, in standard deviations of the score. By default it is
            5 over the number of rows that are present, and at least 0.05.
        weights: Not negative, `[...]`.

    Returns:
        One number.

    Examples:
        >>> print(f"{soft_aurc([1, 2, 3, 4], [0, 1, 0, 1], 0.01):.4f}")
        0.3333
    """
    score, loss, weights = weighting.with_arrays(weights, score=score, loss=loss)
    temperature = _temperature(temperature, score, weights)
    return _soft_aurc(score, checks.finite("loss", loss), temperature, weights)


def _temperature(given: ArrayLike | None, score: Array, weights: Array | None) -> Array:
    if given is not None:
        return checks.scalar("temperature", checks.positive("temperature", given))
    return _default_temperature(score, weights)


@jax.jit
def _default_temperature(score: Array, weights: Array | None) -> Array:
    """Wide enough that several rows get a gradient. If only two do, a step follows their noise."""
    rows = jnp.maximum(_is_placed(score, weights).sum(), 1)
    return jnp.maximum(_WIDTH / rows, _LEAST_TEMPERATURE)


def _is_placed(score: Array, weights: Array | None) -> Array:
    """The rows that are present, and whose score a gradient could move."""
    is_finite = jnp.isfinite(score)
    return is_finite if weights is None else is_finite & (weights > 0)


def _rescaled(score: Array, weights: Array | None) -> tuple[Array, Array]:
    """The finite scores about their mean and within a range of 1; and their deviation, or else 1.

    No metric here depends on the origin or the unit, so neither of those needs a gradient.
    """
    counts = _is_placed(score, weights)
    (mass,) = weighting.totals([counts], weights, score.dtype)

    def mean(x: Array) -> Array:
        return weighting.times(weights, x).sum() / jnp.where(mass > 0, mass, 1)

    origin = finite_or_zero(jnp.where(counts, lax.stop_gradient(score), -jnp.inf).max())
    values = jnp.where(counts, finite_or_zero(score) / 2 - origin / 2, 0)
    span = -lax.stop_gradient(values).min()
    values /= jnp.where(span > 0, span, 1)
    values = jnp.where(counts, values - lax.stop_gradient(mean(values)), 0)
    variance = mean(values**2) - mean(values) ** 2
    deviation = jnp.sqrt(jnp.where(variance > 0, variance, 1))
    return jnp.where(jnp.isfinite(score), values, score), deviation


def _in_units(temperature: Array, deviation: Array) -> Array:
    """Those of the rescaled scores. Below the floor, its derivative's square would overflow."""
    floor = jnp.finfo(deviation.dtype).tiny ** 0.5
    return jnp.maximum(temperature.astype(deviation.dtype) * deviation, floor)


@jax.jit
def _soft_deferral_risk(
    score: Array,
    loss: Array,
    expert_loss: Array,
    coverage: Array,
    temperature: Array,
    weights: Array | None,
) -> Array:
    score, loss, expert_loss = promote(score, loss, expert_loss)
    score, deviation = _rescaled(score, weights)
    system = _soft_system.System(
        score=score,
        loss=loss,
        expert_loss=expert_loss,
        coverage=coverage.astype(score.dtype),
        temperature=_in_units(temperature, deviation),
        weights=weights,
    )
    return _soft_system.risk(system)


@jax.jit
def _soft_aurc(score: Array, loss: Array, temperature: Array, weights: Array | None) -> Array:
    score, loss = (sharding.replicated(x).ravel() for x in promote(score, loss))
    if weights is not None:
        weights = weighting.like(sharding.replicated(weights), loss)
    ranked = ranking.rank(score, weights)
    mass = jnp.ones_like(loss) if weights is None else ranking.in_order(ranked, weights)
    score, deviation = _rescaled(score, weights)
    score = ranking.in_order(ranked, score)
    present = (mass != 0).astype(mass.dtype)
    own = jnp.stack([present, mass, mass * ranking.in_order(ranked, loss)], -1)

    # Each row's tie is what reaches it from either side, and both sides count the row itself.
    link = _links(score, mass != 0, ranked, _in_units(temperature, deviation))
    earlier = _decayed(link, own)
    later = _decayed(jnp.roll(link, -1)[::-1], own[::-1])[::-1]
    count, tied_mass, tied_loss = jnp.where(mass[:, None] == 0, 1, earlier + later - own).T
    _, mass_before, loss_before = (own.cumsum(0) - earlier).T

    # The mean of (loss_before + k tied_loss / count) / (mass_before + k step), for k = 1 to count.
    step = tied_mass / count
    places = jnp.maximum(mass_before, 0) / step
    harmonic = _harmonic(places, count) / count
    risk = loss_before / step * harmonic + tied_loss / tied_mass * (1 - places * harmonic)
    step = jnp.where(mass == 0, 0, step)
    # Running totals keep their digits under vmap, where a plain sum can run in sequence.
    return (step * risk).cumsum()[-1] / step.cumsum()[-1]


def _links(score: Array, present: Array, ranked: ranking.Ranking, temperature: Array) -> Array:
    """How far each ranked row is tied with the one before it, from 0 to 1."""
    finite = jnp.isfinite(score) & present
    values = finite_or_zero(score)
    both_finite = finite & jnp.roll(finite, 1)
    gap = jnp.where(both_finite, values - jnp.roll(values, 1), 0).at[0].set(0)
    soft_link = jnp.exp(-gap / temperature.astype(gap.dtype))
    # A score that is not finite is tied only with its equals.
    hard_link = (ranked.start < jnp.arange(score.size, dtype=jnp.int32)).astype(score.dtype)
    return jnp.where(both_finite, soft_link, hard_link).at[0].set(0)


def _decayed(link: Array, values: Array) -> Array:
    """Running totals, [rows, columns], that are multiplied by each row's link as they reach it."""

    def add_row(total: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        own_link, own_values = row
        total = own_link * total + own_values
        return total, total

    if jax.export.is_symbolic_dim(link.size):  # which an associative scan cannot take
        _, totals = lax.scan(add_row, 0 * values[0], (link, values))
        return totals

    def join(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
        return first[0] * second[0], first[1] * second[0] + second[1]

    return lax.associative_scan(join, (link[:, None], values))[1]


def _harmonic(start: Array, count: Array) -> Array:
    """The sum of 1 / (start + k) for k = 1 to count. A difference of digammas would cancel."""
    first = sum(count / (start + k) / (start + count + k) for k in range(1, _SHIFT + 1))
    low = start + _SHIFT + 0.5

    def rest(x: Array) -> Array:
        square = 1 / x / x
        return square * (1 / 24 - square * (7 / 960 - square * (31 / 8064 - square * 127 / 30720)))

    return first + jnp.log1p(count / low) + rest(low + count) - rest(low)
