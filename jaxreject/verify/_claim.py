"""A user's statement as a function of the points that a search moves."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreject.verify import _rounding
from jaxreject.verify._domains import Domain

REACH = 30.0  # of a logit. Over the least lam, a loss then still has a float64 exponential
ROUNDING = 1e-11  # no margin above minus this counts
_COPIES = 8  # of a point that is nudged, with the point itself
_NUDGE = 1e-12
_ROUNDINGS = 64  # of a point. About half of them move a saturated value off its bound
_STEADY = 1e-3  # the share of a margin by which a nudge or a rounding may change it

SPAN = 4.0  # of a parameter's coordinate, so that a step moves it about as far as it moves log lam

Statement = Callable[..., ArrayLike]  # of a domain, lam, and any parameters by keyword
Range = tuple[float, float]


class Point(NamedTuple):
    """Logits, which need not be normalised; the logarithm of lam; and the other parameters."""

    log_weights: np.ndarray
    reference: np.ndarray
    logits: np.ndarray
    log_lam: np.ndarray
    places: np.ndarray  # of each parameter in its range, from 0 to SPAN


TABLES = ("log_weights", "reference", "logits")  # the fields whose last axis is a distribution


class Claim:
    """That a statement is at least 0 at every point. Use it with float64 enabled."""

    def __init__(
        self,
        statement: Statement,
        lams: Range,
        ranges: Mapping[str, Range],
        rng: np.random.Generator,
    ) -> None:
        self.lams = lams
        self.ranges = ranges
        self._statement = statement
        self._rng = rng
        self._margins = jax.jit(jax.vmap(self.margin))

    def case(self, point: Point) -> tuple[Domain, Array]:
        """What the statement is given."""
        domain = Domain(
            log_weights=jax.nn.log_softmax(point.log_weights),
            reference=jax.nn.log_softmax(point.reference),
            logits=jax.nn.log_softmax(point.logits),
        )
        return domain, jnp.exp(point.log_lam).clip(*self.lams)

    def parameters(self, point: Point) -> dict[str, Array]:
        """What the statement is given by keyword."""
        values = {}
        for (name, (low, high)), place in zip(self.ranges.items(), point.places, strict=True):
            share = place / SPAN
            values[name] = jnp.clip((1 - share) * low + share * high, low, high)
        return values

    def margin(self, point: Point) -> Array:
        """The statement's least value, where it applies."""
        values = jnp.asarray(self._statement(*self.case(point), **self.parameters(point)))
        if values.dtype == bool:  # which cannot tell a failure from rounding
            raise ValueError("statement must give numbers; for a <= b, return b - a")
        return jnp.nanmin(values.astype(float))

    def compiled_margin(self, point: Point) -> float:
        """By the program that confirms failures, so that it rounds as that does."""
        return float(self._margins(_copies(point, _COPIES))[0])

    def fails(self, point: Point, most: float = -ROUNDING) -> bool:
        """Whether the margin is at `most` this, and stays as it is when nudged and rounded anew."""
        nudged = np.asarray(self._margins(Point(*map(self._nudged, point))))
        margin = nudged[0]
        if not (margin <= most and _is_steady(nudged, margin)):
            return False
        rounded = _rounding.perturbed(self._margins, _copies(point, _ROUNDINGS), self._rng)
        return _is_steady(rounded, margin)

    def _nudged(self, leaf: np.ndarray) -> np.ndarray:
        """Copies along a new first axis, of which the first is not moved."""
        sizes = _NUDGE * (np.arange(_COPIES) > 0)
        noise = self._rng.standard_normal((*np.shape(leaf)[::-1], _COPIES))
        return leaf + (sizes * noise).T

    def is_defined(self, point: Point) -> bool:
        """JAX clamps an index that is out of range, where the NumPy that is returned raises."""
        domain, lam = self.case(point)
        try:
            self._statement(on_host(domain), lam, **self.parameters(point))
        except IndexError:
            return False
        except AttributeError:  # it needs JAX's arrays, so NumPy cannot tell
            return True
        return True


def _copies(point: Point, count: int) -> Point:
    return Point(*(np.stack([leaf] * count) for leaf in point))


def _is_steady(margins: np.ndarray, margin: float) -> bool:
    return np.allclose(margins, margin, rtol=_STEADY, atol=0)


def on_host(domain: Domain) -> Domain:
    return jax.tree.map(np.asarray, domain)
