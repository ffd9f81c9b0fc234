"""Checking and standardising the two samples."""

from typing import NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreject._core import checks, weighting
from jaxreject._core.numerics import promote, working_dtype

_Rows = TypeVar("_Rows", bound=np.ndarray | Array)
_GAP = 10  # times the range of the other values
_LEAST_TO_TRIM = 40  # rows


class Scaler(NamedTuple):
    """(x - origin - mean) * factor. The origin comes off first, in float64 if x is NumPy's."""

    origin: Array
    mean: Array
    factor: Array

    def __call__(self, x: ArrayLike) -> Array:
        rows = new_rows(_keep_wide("x", x), width=self.origin.shape[-1])
        return _scale(_centred(rows, self.origin), self.mean, self.factor)


def new_rows(x: _Rows, width: int) -> _Rows:
    """As [..., width]. With one feature, a vector is so many rows."""
    if width == 1 and x.ndim <= 1:
        return cast(_Rows, x[..., None])
    if x.shape[-1:] != (width,):
        raise ValueError(f"x has shape {x.shape}, but the fit had {width} features a row")
    return x


def as_table(name: str, sample: _Rows) -> _Rows:
    """As [rows, features]."""
    if sample.ndim not in (1, 2) or sample.size == 0:
        raise ValueError(f"{name} must be a non-empty [rows, features], not shape {sample.shape}")
    return cast(_Rows, sample.reshape(sample.shape[0], -1))


def check_same_features(p: np.ndarray | Array, q: np.ndarray | Array) -> None:
    if p.shape[1] != q.shape[1]:
        raise ValueError(
            f"numerator has {p.shape[1]} features and denominator {q.shape[1]}; give the same ones"
        )


def prepare(
    numerator: ArrayLike, denominator: ArrayLike, rescale: bool = True, trim: bool = True
) -> tuple[Scaler, Array, Array]:
    """Both samples as [rows, features]: centred; with `rescale`, of unit variance; and with `trim`,
    free of gross outliers."""
    p, q = _sample("numerator", numerator), _sample("denominator", denominator)
    check_same_features(p, q)
    origin = _middle(p, working_dtype(p, q), robust=trim)
    p, q = _centred(p, origin), _centred(q, origin)
    if trim:
        p, q = _trimmed(p, q)
    mean, factor = _moments(p, q)
    if not rescale:
        factor = jnp.ones_like(factor)
    return Scaler(origin, mean, factor), _scale(p, mean, factor), _scale(q, mean, factor)


def as_rows(
    numerator: ArrayLike, denominator: ArrayLike
) -> tuple[ArrayLike, ArrayLike, tuple[int, ...]]:
    """Samples of images or the like with one pixel a row, and the shape that a row had, if any."""
    p, q = _keep_wide("numerator", numerator), _keep_wide("denominator", denominator)
    if p.ndim <= 2 and q.ndim <= 2:
        return numerator, denominator, ()
    if p.shape[1:] != q.shape[1:] or 0 in p.shape:
        raise ValueError(f"numerator has shape {p.shape} and denominator {q.shape}; give like rows")
    return p.reshape(-1, p.shape[-1]), q.reshape(-1, q.shape[-1]), p.shape[1:]


def weights(name: str, given: ArrayLike | None, sample: Array) -> Array:
    """Weights of mean 1, so that neither their scale nor a sample's size enters the ratio."""
    scaled = weighting.checked(given, sample.shape[:1], name)
    if scaled is None:
        return jnp.ones(len(sample), sample.dtype)
    return scaled.astype(sample.dtype) / scaled.astype(sample.dtype).mean()


def _keep_wide(name: str, x: ArrayLike) -> np.ndarray | Array:
    if isinstance(x, np.ndarray) and x.dtype in (np.float64, np.int64):
        return x
    return checks.array(name, x)


def _sample(name: str, x: ArrayLike) -> np.ndarray | Array:
    if checks.is_readable(x):
        checks.finite(name, x)
    return as_table(name, _keep_wide(name, x))


def _middle(x: np.ndarray | Array, dtype: np.dtype, robust: bool) -> Array:
    """Each feature's mean or, if `robust`, its median in about a hundred rows."""
    xp, precise = (np, np.dtype(np.float64)) if isinstance(x, np.ndarray) else (jnp, dtype)
    if not robust:
        return jnp.asarray(x.astype(precise).mean(0), dtype)
    some = x[:: 1 + len(x) // 101]
    return jnp.asarray(xp.median(some.astype(precise), 0), dtype)


def _centred(x: np.ndarray | Array, origin: Array) -> Array:
    if isinstance(x, np.ndarray) and checks.is_readable(origin):
        return jnp.asarray(x - np.asarray(origin, np.float64), origin.dtype)
    return jnp.subtract(*jnp.broadcast_arrays(*promote(x, origin)))


@jax.jit
def _scale(x: Array, mean: Array, factor: Array) -> Array:
    return (x - jnp.broadcast_to(mean, x.shape)) * jnp.broadcast_to(factor, x.shape)


@jax.jit
def _trimmed(p: Array, q: Array) -> tuple[Array, Array]:
    """With gross outliers, such as -9999 for a missing value, moved to the edge of the rest.

    They are at most 1% of a feature's values on either side, and lie beyond a gap that is many
    times the range of the others. One would set the feature's scale, and flatten the ratio.
    """
    both = lax.stop_gradient(jnp.concatenate([p, q]).T)
    low, high = _edges(both)
    p, q = (jnp.where(x < low, low, jnp.where(x > high, high, x)) for x in (p, q))
    return p, q


def _edges(features: Array) -> tuple[Array | float, Array | float]:
    if features.shape[1] < _LEAST_TO_TRIM:
        return -np.inf, np.inf
    most = max(2, features.shape[1] // 100)
    highest, lowest = (lax.top_k(x, most + 1)[0] for x in (features, -features))

    def edge(own: Array, other: Array) -> Array:
        """From the most extreme values on this side, and the negated ones on the other."""
        rest = own[:, 1:] + other[:, -1:]
        apart = (rest > 0) & (own[:, :-1] - own[:, 1:] > _GAP * rest)
        return jnp.where(apart, own[:, 1:], np.inf).min(-1)[None]

    return -edge(lowest, highest), edge(highest, lowest)


@jax.jit
def _moments(p: Array, q: Array) -> tuple[Array, Array]:
    x = jnp.concatenate([p, q])
    span = jnp.ptp(x, axis=0)
    # Dividing by the span first keeps the squares in range. A constant column is switched off.
    variance = (x / jnp.where(span > 0, span, 1)[None]).var(0)
    spread = span * jnp.sqrt(jnp.where(span == 0, 1, variance))
    return x.mean(0), jnp.where(span == 0, 0, 1 / jnp.where(span == 0, 1, spread))
