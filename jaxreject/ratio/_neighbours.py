"""A ratio from the distances to each sample's nearest rows, with nothing to train."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject._core import checks
from jaxreject._core.neighbours import squared_distances
from jaxreject._core.numerics import is_above, promote
from jaxreject.ratio import _samples

_PROBES = 2000  # rows of each sample, around which the dimension is measured
_PROBED = 10  # neighbours of each


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class NeighbourEstimate:
    """Both samples, and the `dimension` of the space that they fill near a row. It is a pytree."""

    numerator: Array
    denominator: Array
    dimension: Array
    k: int = dataclasses.field(metadata={"static": True})

    def log_ratio(self, x: ArrayLike) -> Array:
        """The estimate of log(p / q).

        Args:
            x: Rows like those that were fitted, `[..., width]`.

        Returns:
            One for each row, `[...]`.
        """
        rows = _samples.new_rows(checks.array("x", x), width=self.numerator.shape[-1])
        return _log_ratio(self, rows)

    def ratio(self, x: ArrayLike) -> Array:
        """The estimate of p / q.

        Args:
            x: Rows like those that were fitted, `[..., width]`.

        Returns:
            One for each row, `[...]`.
        """
        return jnp.exp(self.log_ratio(x))


def neighbours(numerator: ArrayLike, denominator: ArrayLike, *, k: int = 5) -> NeighbourEstimate:
    r"""The ratio from how far a row must reach for k neighbours in each sample.

    $$
    \log r(x) = D \log \frac{d_q(x)}{d_p(x)} + \log \frac{n_q}{n_p}
    $$

    Here d is the Euclidean distance to the kth nearest of a sample's n rows, in the features' own
    units; scale rows to length 1 to go by cosine. D is Levina and Bickel's estimate of the samples'
    dimension, which for embeddings is far below their width. Larger samples remove the bias, but a
    row's log-ratio keeps a noise of about the root of 2 / k, so raise k with them.

    A row is not its own neighbour: one exact copy of x is passed over in each sample. With over k
    copies in the numerator the ratio is inf, in the denominator 0, and in both NaN. A row of zeros
    is a point like any other. A sample's row that is not finite is left out, and such an x has NaN.

    Args:
        numerator: Rows drawn from p, `[n, width]`, or `[n]` for one feature.
        denominator: Rows drawn from q, `[m, width]`, or `[m]`.
        k: How many neighbours; it cannot be traced.

    Returns:
        A `NeighbourEstimate`.

    Examples:
        >>> estimate = neighbours(jnp.linspace(0, 1, 1000), jnp.linspace(0, 2, 1000), k=20)
        >>> print(f"{estimate.ratio(0.5):.0f}")
        2
    """
    k = checks.count("k", k)
    p, q = promote(_sample("numerator", numerator, k), _sample("denominator", denominator, k))
    _samples.check_same_features(p, q)
    return NeighbourEstimate(numerator=p, denominator=q, dimension=_dimension(p, q), k=k)


def _sample(name: str, given: ArrayLike, k: int) -> Array:
    sample = _samples.as_table(name, checks.array(name, given))
    if not is_above(sample.shape[0], k):
        raise ValueError(f"{name} has {sample.shape[0]} rows, but needs more than k, which is {k}")
    return sample


@jax.jit
def _dimension(p: Array, q: Array) -> Array:
    """In D dimensions, the log of the farthest neighbour's distance over another's averages 1/D."""
    count = total = jnp.zeros((), p.dtype)
    for sample in (p, q):
        probes = sample[:: math.ceil(len(sample) / _PROBES)]
        squares = squared_distances(probes, sample, min(_PROBED + 1, len(sample)))
        # The row itself, and any copies of it, tell nothing.
        is_telling = (squares[:, :-1] > 0) & (squares[:, -1:] < jnp.inf)
        farthest, other = (jnp.where(is_telling, x, 1) for x in (squares[:, -1:], squares[:, :-1]))
        count += is_telling.sum().astype(p.dtype)
        total += jnp.log(farthest / other).sum() / 2
    estimate = count / jnp.where(total > 0, total, 1)
    return jnp.where(total > 0, estimate, p.shape[1]).clip(1, p.shape[1])


@jax.jit
def _log_ratio(estimate: NeighbourEstimate, x: Array) -> Array:
    x, p, q = promote(x, estimate.numerator, estimate.denominator)
    rows = x.reshape(math.prod(x.shape[:-1]), p.shape[1])
    log_density = functools.partial(_log_density, rows, estimate.k, estimate.dimension)
    return (log_density(p) - log_density(q)).reshape(x.shape[:-1])


def _log_density(rows: Array, k: int, dimension: Array, sample: Array) -> Array:
    """Up to a constant."""
    squares = squared_distances(rows, sample, k + 1)
    has_copy = squares[:, 0] == 0
    reach = jnp.where(has_copy, squares[:, k], squares[:, k - 1])
    count = jnp.isfinite(sample).all(-1).sum().astype(rows.dtype) - has_copy.astype(rows.dtype)

    is_inside = (reach > 0) & (reach < jnp.inf)
    log_volume = dimension.astype(rows.dtype) / 2 * jnp.log(jnp.where(is_inside, reach, 1))
    at_edge = -jnp.log(jax.lax.stop_gradient(reach))
    return jnp.where(is_inside, -log_volume - jnp.log(count), at_edge)
