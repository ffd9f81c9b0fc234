"""The bootstrap's resamples of any metric, which is called on each of them in one compiled loop."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreject._core.numerics import promote

Metric = Callable[..., ArrayLike | tuple[ArrayLike, ...]]
Losses = tuple[Array, ...]  # the arguments of a metric that follow the score

_PROBES = 128  # rows tried as an error that the sample lacks


class Trials(NamedTuple):
    """A metric's changes on each resample, and with each probed row an error.

    The probes are random, and so miss a figure that rests on a few rows, as a curve's start does.
    Such a figure is `unreached`, and has there its change with the surest row an error; else 0.
    """

    resampled: Array
    probed: Array
    unreached: Array

    def less(self, other: "Trials", is_loss_shared: bool) -> "Trials":
        if is_loss_shared:
            probed = self.probed - other.probed
        else:  # either system may err where the other does not
            probed = jnp.concatenate([self.probed, other.probed])
        if other is self:
            unreached = jnp.zeros_like(self.unreached)
        else:
            unreached = jnp.maximum(self.unreached, other.unreached)
        return Trials(
            resampled=self.resampled - other.resampled, probed=probed, unreached=unreached
        )


def call(
    metric: Metric, score: Array, losses: Losses, weights: ArrayLike | None
) -> ArrayLike | tuple[ArrayLike, ...]:
    """A metric need not take `weights` unless there are some."""
    if weights is None:
        return metric(score, *losses)
    return metric(score, *losses, weights=weights)


def measure(metric: Metric, score: Array, losses: Losses, weights: Array | None) -> Array:
    """The metric's value as floats, whatever it returns."""
    (value,) = promote(jnp.asarray(call(metric, score, losses, weights)))
    return value


@functools.partial(jax.jit, static_argnames=("metric", "resamples"))
def run(
    metric: Metric,
    score: Array,
    losses: Losses,
    weights: Array | None,
    member: Array | None,
    key: Array,
    resamples: int,
) -> Trials:
    """`member` numbers each row's cluster."""
    size = score.shape[0]
    value = measure(metric, score, losses, weights)
    present = jnp.ones(size, bool) if weights is None else weights.reshape(size, -1).any(-1)
    present_first = jnp.argsort(~present)
    count = present.sum()

    def resampled(key: Array) -> Array:
        if member is None:
            drawn = present_first[jax.random.randint(key, (size,), 0, count)]
        else:
            drawn = _whole_clusters(key, member, present)
        # Absent rows keep their places, so that a resample has as many rows as are present.
        rows = jnp.where(present, drawn, jnp.arange(size))
        drawn_weights = None if weights is None else weights[rows]
        drawn_losses = tuple(loss[rows] for loss in losses)
        return measure(metric, score[rows], drawn_losses, drawn_weights) - value

    def random_row(key: Array) -> Array:
        return present_first[jax.random.randint(key, (), 0, count)]

    def probed(wrong: Array, erring: Array) -> Array:
        """With that row an error in the loss at the position `erring`."""
        if member is not None:  # its whole cluster errs with it
            wrong = jnp.where(member == member[wrong], jnp.arange(size), wrong)
        changed = tuple(
            jnp.where(erring == position, loss.at[wrong].set(_worst(loss)), loss)
            for position, loss in enumerate(losses)
        )
        return measure(metric, score, changed, weights) - value

    keys = jax.random.split(key, resamples + _PROBES)
    least_score = jnp.where(jnp.isnan(score), jnp.inf, score).reshape(size, -1).min(-1)
    surest = jnp.where(present, least_score, jnp.inf).argmin()
    rows = jnp.append(surest, jax.vmap(random_row)(keys[resamples:]))
    erring = jnp.append(0, jnp.arange(_PROBES) % len(losses))
    changes = lax.map(lambda probe: probed(*probe), (rows, erring))
    is_reached = jnp.nansum(jnp.abs(changes[1:]), 0) > 0
    return Trials(
        resampled=lax.map(resampled, keys[:resamples]),
        probed=changes[1:],
        unreached=jnp.where(is_reached, 0, jnp.abs(jnp.nan_to_num(changes[0]))),
    )


def _worst(loss: Array) -> Array:
    """Where no loss has been seen at all, an error is taken to cost 1."""
    return jnp.where(loss.any(), loss.max(), jnp.ones((), loss.dtype))


@jax.jit
def with_an_unseen_error(trials: Trials, key: Array) -> Array:
    """Its reach is the typical change among the probed rows that make one."""
    resampled, probed, unreached = trials
    total = jnp.nansum(jnp.abs(probed), 0)
    reach = jnp.nansum(probed**2, 0) / jnp.where(total == 0, 1, total)
    reach = jnp.maximum(reach, unreached)
    weight = jax.random.laplace(key, resampled.shape[:1], resampled.dtype)
    return resampled + jax.vmap(lambda x: x * reach)(weight)


def _whole_clusters(key: Array, member: Array, present: Array) -> Array:
    """A row for each place. Clusters are drawn until those are full, so the last may be cut."""
    size = member.shape[0]
    sizes = jnp.zeros(size, int).at[member].add(present)
    rows_by_cluster = jnp.argsort(jnp.where(present, member, size))
    cluster_starts = sizes.cumsum() - sizes

    filled_first = jnp.argsort(sizes == 0)
    picks = filled_first[jax.random.randint(key, (size,), 0, (sizes > 0).sum())]
    # Sums that stop at the rows' number cannot overflow.
    ends = lax.associative_scan(lambda a, b: jnp.minimum(a + b, size), sizes[picks])

    place = present.cumsum() - 1
    pick = jnp.searchsorted(ends, place, "right")
    within = place - jnp.where(pick > 0, ends[pick - 1], 0)
    return rows_by_cluster[cluster_starts[picks[pick]] + within]
