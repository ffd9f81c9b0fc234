"""Checking and standardising the two samples."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreject._core import checks
from jaxreject._core.numerics import promote, working_dtype


class Scaler(NamedTuple):
    """(x - origin - mean) * factor. The origin comes off first, in float64 if x is NumPy's."""

    origin: Array
    mean: Array
    factor: Array

    def __call__(self, x: ArrayLike) -> Array:
        """New rows as [..., features]. With one feature, a vector is so many rows."""
        x, width = _keep_wide("x", x), self.origin.shape[-1]
        if width == 1 and x.ndim <= 1:
            x = x[..., None]
        if x.ndim == 0 or x.shape[-1] != width:
            raise ValueError(f"x has shape {x.shape}, but the fit had {width} features a row")
        return _scale(_centred(x, self.origin), self.mean, self.factor)


def prepare(
    numerator: ArrayLike, denominator: ArrayLike, rescale: bool = True
) -> tuple[Scaler, Array, Array]:
    """Both samples as [rows, features], centred and, with `rescale`, of unit variance."""
    p, q = _sample("numerator", numerator), _sample("denominator", denominator)
    if p.shape[1] != q.shape[1]:
        raise ValueError(
            f"numerator has {p.shape[1]} features and denominator {q.shape[1]}; give the same ones"
        )
    dtype = working_dtype(p, q)
    origin = jnp.asarray(
        p.astype(np.float64 if isinstance(p, np.ndarray) else dtype).mean(0), dtype
    )
    p, q = _centred(p, origin), _centred(q, origin)
    mean, factor = _moments(p, q)
    factor = factor if rescale else jnp.ones_like(factor)
    return Scaler(origin, mean, factor), _scale(p, mean, factor), _scale(q, mean, factor)


def weights(name: str, given: ArrayLike | None, sample: Array) -> Array:
    """Weights of mean 1, so that neither their scale nor a sample's size enters the ratio."""
    if given is None:
        return jnp.ones(len(sample), sample.dtype)
    w = checks.finite_non_negative(name, given)
    if w.shape != sample.shape[:1]:
        raise ValueError(f"{name} has shape {w.shape}; give one for each of {len(sample)} rows")
    if checks.is_readable(given) and not np.any(given):
        raise ValueError(f"{name} are all zero")
    w = w.astype(sample.dtype) / w.max().astype(sample.dtype)
    return w / w.mean()


def _keep_wide(name: str, x: Any) -> Any:
    wide = isinstance(x, np.ndarray) and x.dtype in (np.float64, np.int64)
    return x if wide else checks.array(name, x)


def _sample(name: str, x: ArrayLike) -> Any:
    if checks.is_readable(x):
        checks.finite(name, x)
    sample = _keep_wide(name, x)
    if sample.ndim not in (1, 2) or sample.size == 0:
        raise ValueError(f"{name} must be a non-empty [rows, features], not shape {sample.shape}")
    return sample.reshape(sample.shape[0], -1)


def _centred(x: Any, origin: Array) -> Array:
    if isinstance(x, np.ndarray) and checks.is_readable(origin):
        return jnp.asarray(x - np.asarray(origin, np.float64), origin.dtype)
    return jnp.subtract(*jnp.broadcast_arrays(*promote(x, origin)))


@jax.jit
def _scale(x: Array, mean: Array, factor: Array) -> Array:
    return (x - jnp.broadcast_to(mean, x.shape)) * jnp.broadcast_to(factor, x.shape)


@jax.jit
def _moments(p: Array, q: Array) -> tuple[Array, Array]:
    both = jnp.concatenate([p, q])
    span = jnp.ptp(both, axis=0)
    # Dividing by the span first keeps the squares in range. A constant column is switched off.
    spread = span * (both / jnp.where(span > 0, span, 1)[None]).std(0)
    return both.mean(0), jnp.where(span == 0, 0, 1 / jnp.where(span == 0, 1, spread))
