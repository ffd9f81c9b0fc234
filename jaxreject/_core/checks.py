"""Argument checks. Wrong shapes and wrong concrete values raise; wrong traced values become NaN."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, cast

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreject._core.numerics import unmasked_if_half

# From values to a mask of those that are right. It is given traced values too, so it uses only
# operators.
Condition = Callable[[np.ndarray], np.ndarray]


def is_traced(x: object) -> bool:
    return isinstance(x, jax.core.Tracer)


def is_readable(x: object) -> bool:
    """Whether this process can look at the values of x."""
    if isinstance(x, list | tuple):
        return all(map(is_readable, x))
    return not is_traced(x) and getattr(x, "is_fully_addressable", True)


def on_host(x: object) -> Any:
    """x as a NumPy array, unless its values cannot be looked at."""
    return np.asarray(x) if is_readable(x) else x


def namespace(*arrays: object) -> ModuleType:
    """NumPy, which has nothing to compile, if the arrays are concrete; otherwise `jax.numpy`."""
    return np if is_readable(arrays) else jnp


def array(name: str, x: object) -> Array:
    """x as a JAX array of real numbers."""
    try:
        converted = _on_device(x)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers") from error
    if jnp.issubdtype(converted.dtype, jnp.complexfloating):
        raise ValueError(f"{name} must be real, not {converted.dtype}")
    return converted


def _on_device(x: object) -> Array:
    if isinstance(x, Array):
        return x
    if type(x) is np.ndarray and x.dtype.kind in "biuf":
        return jax.device_put(_without_wrapping(x))  # jnp.asarray would compile for each new shape
    return jnp.asarray(_without_wrapping(x))


def _without_wrapping(x: object) -> object:
    """Integers that are too large for JAX's own type become floats."""
    if isinstance(x, float) or not is_readable(x):
        return x
    host = np.asarray(x)
    if host.dtype.kind not in "iu" or host.size == 0:
        return x
    bounds = np.iinfo(jax.dtypes.canonicalize_dtype(host.dtype))
    if bounds.min <= host.min() and host.max() <= bounds.max:
        return x
    return host.astype(np.float64)


def _broadcast(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    if len(set(shapes)) == 1:
        return shapes[0]
    return jnp.broadcast_shapes(*shapes)


def broadcast_shape(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return _broadcast(*shapes.values())
    except ValueError:
        listed = " and ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(f"the rows of {listed} do not broadcast; give the same rows") from None


def tables(**named: object) -> tuple[Array, ...]:
    """Arrays of shape [..., classes] with the same classes and leading axes that broadcast."""
    arrays = zip(named, tables_as_given(**named), strict=True)
    return tuple(x if name == "loss" else unmasked_if_half(x) for name, x in arrays)


def tables_as_given(**named: object) -> tuple[Array, ...]:
    """As `tables`, with no copy, for a kernel that looks for half-precision masks as it reads."""
    arrays = {name: array(name, x) for name, x in named.items()}
    for name, x in arrays.items():
        if x.ndim == 0 or x.shape[-1] == 0:
            raise ValueError(f"{name} needs classes on its last axis, but has shape {x.shape}")
    if len({x.shape[-1] for x in arrays.values()}) > 1:
        listed = " and ".join(f"{name} has {x.shape[-1]}" for name, x in arrays.items())
        raise ValueError(f"the numbers of classes must be equal, but {listed}")
    broadcast_shape(**{name: x.shape[:-1] for name, x in arrays.items()})
    return tuple(arrays.values())


def same_shape(**named: object) -> tuple[Array, ...]:
    """Non-empty arrays of one shape. Nothing broadcasts, so (N, 1) never meets (N,) as N x N."""
    arrays = {name: array(name, x) for name, x in named.items()}
    try:
        chex.assert_equal_shape([*arrays.values()] * 2)
    except AssertionError:
        listed = " and ".join(f"{name} has shape {x.shape}" for name, x in arrays.items())
        raise ValueError(f"{listed}; give them the same shape, or use jax.vmap") from None
    for name, x in arrays.items():
        if x.size == 0:
            raise ValueError(f"{name} is empty; give at least one row")
    return tuple(arrays.values())


def values(name: str, x: object, holds: Condition, wanted: str) -> Array:
    """x, if `holds(x)` everywhere; `wanted` says in words what that means."""
    result = array(name, x)
    if not is_readable(x):
        if not jnp.issubdtype(result.dtype, jnp.floating):
            result = result.astype(float)  # so that it can hold NaN
        return jnp.where(holds(cast(np.ndarray, result)), result, jnp.nan)
    host = np.asarray(x)
    wrong = ~np.asarray(holds(host))
    if wrong.any():
        raise ValueError(f"{name} must be {wanted}, but got {host[wrong].flat[0]}")
    return result


def as_floats(x: object) -> Any:
    """In float64 on the host; or if traced, in JAX's own precision."""
    if is_readable(x):
        return np.asarray(x, np.float64)
    return jnp.asarray(x, float)


def where(holds: Any, x: Any, refusal: Callable[[], str]) -> Any:
    """x, of which something `holds` everywhere; or if that is traced, with NaN elsewhere."""
    if not is_readable(holds):
        return jnp.where(holds, x, jnp.nan)
    if not np.all(holds):
        raise ValueError(refusal())
    return x


def each_row(
    what: str, x: np.ndarray, fits: np.ndarray, wanted: str, place: Callable[[int], str]
) -> None:
    """On the host: name the first row that does not fit, by its `place`."""
    if not fits.all():
        row = int(fits.argmin())
        held = "missing" if np.isnan(x.flat[row]) else f"{x.flat[row]:g}"
        raise ValueError(f"{place(row)}: {what} is {held}, but must be {wanted}")


def scalar(name: str, x: Array) -> Array:
    if x.ndim:
        raise ValueError(f"{name} must be one number, not shape {x.shape}; sweep it with jax.vmap")
    return x


def setting(name: str, x: object, holds: Condition, wanted: str) -> Any:
    """One number of which `holds` is true: as a float, unless it is traced."""
    checked = scalar(name, values(name, x, holds, wanted))
    if not is_readable(x):
        return checked
    return float(np.asarray(x))  # and not `checked`, which may be rounded to float32


def share_setting(name: str, x: object) -> Any:
    return setting(name, x, lambda v: (v > 0) & (v < 1), "strictly between 0 and 1")


def positive(name: str, x: object) -> Array:
    return values(name, x, lambda v: (v > 0) & (v < np.inf), "positive and finite")


def finite(name: str, x: object) -> Array:
    return values(name, x, lambda v: abs(v) < np.inf, "finite")


def number(name: str, x: object) -> Array:
    return values(name, x, lambda v: v == v, "a number")


def non_negative(name: str, x: object) -> Array:
    return values(name, x, lambda v: v >= 0, "at least 0")


def finite_non_negative(name: str, x: object, wanted: str = "finite and at least 0") -> Array:
    return values(name, x, lambda v: (v >= 0) & (v < np.inf), wanted)


def log_masses(name: str, x: object) -> Array:
    """Unnormalised log-probabilities, some of them above -inf."""
    if is_readable(x) and (np.asarray(x) == -np.inf).all():
        raise ValueError(f"{name} has an empty support; give at least one value above -inf")
    return values(name, x, lambda v: v < np.inf, "finite or -inf")


def share(name: str, x: object) -> Array:
    return values(name, x, lambda v: (v >= 0) & (v <= 1), "between 0 and 1")


def max_loss(x: object) -> Any:
    return setting("max_loss", x, lambda v: (v > 0) & (v < np.inf), "positive and finite")


def loss_shares(loss: np.ndarray, most: float) -> np.ndarray:
    """Losses as shares of the `most` that one can be. Float32 may have rounded that either way."""
    shares = namespace(loss, most).where(abs(loss / most - 1) < 1e-6, 1, loss / most)
    is_bounded = (shares >= 0) & (shares <= 1)

    def refusal() -> str:
        return (
            f"loss must be between 0 and {most:g}, but got {loss[~is_bounded][0]:g}; give as "
            "max_loss the most that it could ever be, or clip it"
        )

    return where(is_bounded, shares, refusal)


def open_share(name: str, x: object) -> Array:
    return values(name, x, lambda v: (v > 0) & (v < 1), "above 0 and below 1")


def count(name: str, x: object) -> int:
    if not isinstance(x, int | np.integer) or x < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, not {x}")
    return int(x)


def per_row(name: str, x: Array, rows: tuple[int, ...]) -> Array:
    """A setting that is one number, or one for each row; it never adds rows."""
    if broadcast_shape(**{name: x.shape, "the input": rows}) != rows:
        raise ValueError(
            f"{name} of shape {x.shape} would multiply rows of shape {rows}; "
            "give one number or one for each row, or sweep it with jax.vmap"
        )
    return x


def leading_shape(*arrays: Array) -> tuple[int, ...]:
    return _broadcast(*(x.shape[:-1] for x in arrays))


def labels(x: object, rows: tuple[int, ...], classes: int) -> Array:
    """Class indices of shape `rows`. A traced label that is no class becomes NaN."""
    # Multiplying by 1 makes numbers of booleans.
    checked = values(
        "labels",
        x,
        lambda v: (v * 1 >= 0) & (v * 1 <= classes - 1) & (v % 1 == 0),
        f"whole numbers from 0 to {classes - 1}",
    )
    if checked.shape == (*rows, 1):
        return checked[..., 0]
    if checked.shape != rows:
        raise ValueError(f"labels has shape {checked.shape}; give one label a row, shape {rows}")
    return checked
