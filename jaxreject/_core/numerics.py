"""Log-space helpers that keep their relative accuracy, and their derivatives, at zeros."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreject._core.aliases import Values

# Below this magnitude e^x - 1 - x comes from its series; above it the subtraction is harmless.
NEAR = 0.5


def working_dtype(*arrays: ArrayLike) -> np.dtype:
    """float64 if an array asks for it and it is enabled, otherwise float32."""
    types = [jax.typeof(x) for x in arrays]
    floats = [t for t in types if jnp.issubdtype(t.dtype, jnp.floating) and not t.weak_type]
    wide = not floats or any(t.dtype == np.float64 for t in floats)
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64 if wide else np.float32))


def promote(*arrays: ArrayLike) -> tuple[Array, ...]:
    """The arrays in their common working dtype."""
    dtype = working_dtype(*arrays)
    return tuple(jnp.asarray(x, dtype) for x in arrays)


def as_compared(x: ArrayLike, dtype: np.dtype) -> np.ndarray:
    """In this dtype, with 0 for a subnormal number as XLA compares it; on the host if it can."""
    xp: Any = jnp if isinstance(x, jax.core.Tracer) else np
    with np.errstate(over="ignore"):
        x = xp.asarray(x, dtype)
    return xp.where(xp.abs(x) < np.finfo(dtype).tiny, 0, x)


def is_above(size: int, limit: int) -> bool:
    """Whether a size is known to pass the limit. Under `jax.export` it may be a symbol."""
    return not jax.export.is_symbolic_dim(size) and bool(size > limit)


def finite_or_zero(x: Array) -> Array:
    return jnp.where(jnp.isfinite(x), x, 0)


def matmul(a: Array, b: Array) -> Array:
    # Accelerators round the factors of a product to a few digits unless told not to.
    return jnp.matmul(a, b, precision="highest")


def unmasked(logits: Array) -> Array:
    """With -inf for the least finite value of the dtype, which is how many models mask a class."""
    return jnp.where(logits == jnp.finfo(logits.dtype).min, -jnp.inf, logits)


def is_half(x: Array | jax.core.ShapedArray) -> bool:
    return x.dtype in (jnp.float16, jnp.bfloat16)


def unmasked_if_half(logits: Array) -> Array:
    """Once a half-precision mask is widened it is the least value of no type."""
    return unmasked(logits) if is_half(logits) else logits


def curvature(x: Array) -> Array:
    """(e^x - 1 - x) / x^2, to working precision for |x| < NEAR."""
    last = 16 if x.dtype == np.float64 else 7
    total = x / math.factorial(last) + 1 / math.factorial(last - 1)
    for k in range(last - 2, 1, -1):
        total = total * x + 1 / math.factorial(k)
    return total


def split_near(x: Array) -> tuple[Array, Array]:
    """Where the series applies, and x made safe to put through it."""
    near = jnp.abs(x) < NEAR
    return near, jnp.where(near, x, 0)


def growth(base: Array, other: Array, x: Array) -> Array:
    """other - base without cancellation, given other = base e^x."""
    near, small = split_near(x)
    return jnp.where(near, base * small * (1 + small * curvature(small)), other - base)


def excess(base: Array, other: Array, x: Array) -> Array:
    """base (e^x - 1 - x), given other = base e^x. An infinite x drops the term base x."""
    near, small = split_near(x)
    far = other - base - base * finite_or_zero(x)
    return jnp.where(near, base * small * small * curvature(small), far)


def expm1_over(rate: Array, x: Array) -> Array:
    """(e^(rate x) - 1) / rate, which is x at rate 0 and smooth there."""
    near, small = split_near(rate * x)
    far = jnp.expm1(jnp.where(near, 0, rate * x)) / jnp.where(near, 1, rate)
    return jnp.where(near, jnp.where(near, x, 0) * (1 + small * curvature(small)), far)


def log1p_over(rate: Array, x: Array) -> Array:
    """log(1 + rate x) / rate for rate x > -1, the inverse of `expm1_over`."""
    z = rate * x
    near = jnp.abs(z) < (1e-2 if z.dtype == np.float64 else 1e-1)
    small, series = jnp.where(near, z, 0), jnp.zeros_like(z)
    for k in range(10, 0, -1):
        series = 1 / k - small * series
    far = jnp.log1p(jnp.where(near, 0, z)) / jnp.where(near, 1, rate)
    return jnp.where(near, x * series, far)


def slope(fn: Callable[[Array], Array], x: Array) -> Array:
    """The derivative of an elementwise function at every entry of x."""
    return jax.jvp(fn, (x,), (jnp.ones_like(x),))[1]


def two_difference(a: Array, b: Array) -> tuple[Array, Array]:
    """a - b as its rounded value and its rounding error (Knuth's two-sum)."""
    rounded = a - b
    part = rounded - a
    return rounded, lax.stop_gradient((a - (rounded - part)) - (b + part))


def logsumexp(x: Array, axis: int | None = None, keepdims: bool = False) -> Array:
    """`jax.nn.logsumexp`, with a zero gradient in place of NaN where every term is -inf."""
    empty = jnp.all(x == -jnp.inf, axis, keepdims=True)
    total = jax.nn.logsumexp(jnp.where(empty, 0, x), axis, keepdims=True)
    total = jnp.where(empty, -jnp.inf, total)
    return total if keepdims else total.squeeze(axis)


class Softmax(NamedTuple):
    """A softmax held as its top class and the rest, so that 1 - max probability keeps its digits.

    Rows that are no distribution (NaN, +inf, all -inf) are made uniform and marked in `valid`.
    """

    valid: Array
    is_top: Array
    gaps: Array  # logits less the top one
    rest: Array  # exp(gaps), with 0 at the top class
    tail: Array  # the sum of rest

    @property
    def log_probs(self) -> Array:
        return self.gaps - jnp.log1p(self.tail)

    def or_nan(self, x: Array) -> Array:
        return jnp.where(self.valid, x, jnp.nan)


def softmax_parts(logits: Array, axis: int = -1) -> Softmax:
    logits = unmasked(*promote(logits))
    axis %= logits.ndim
    fixed = lax.stop_gradient(logits)
    peak = jnp.where(jnp.isnan(fixed), jnp.inf, fixed).max(axis, keepdims=True)
    valid = jnp.isfinite(peak)
    # A float minimum vectorises on the CPU, where argmax does not.
    index = lax.broadcasted_iota(logits.dtype, logits.shape, axis)
    first = jnp.where(fixed == peak, index, jnp.inf).min(axis, keepdims=True)
    is_top = (index == first) & (fixed == peak)
    logits = jnp.where(valid, logits, 0)
    gaps = logits - jnp.where(is_top, logits, 0).sum(axis, keepdims=True)
    rest = jnp.where(is_top, 0, jnp.exp(gaps))
    return Softmax(valid, is_top, gaps, rest, rest.sum(axis, keepdims=True))


def to_ordinal(x: Values) -> Values:
    """Integers in the order of the floats x, one apart for neighbouring floats."""
    integer = np.dtype(f"int{8 * x.dtype.itemsize}")
    bits = x.view(integer)
    ordinal: Values = x.__array_namespace__().where(bits < 0, -(bits & np.iinfo(integer).max), bits)
    return ordinal


def from_ordinal(k: Array) -> Array:
    magnitude = lax.bitcast_convert_type(jnp.abs(k), np.dtype(f"float{8 * k.dtype.itemsize}"))
    return jnp.where(k < 0, -magnitude, magnitude)
