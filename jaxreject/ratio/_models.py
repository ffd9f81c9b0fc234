"""The models that `fit` trains. Each maps standardised rows to log-ratios."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxreject.ratio._linear import matmul

# (trained parameters, fixed state, rows) -> one output a row
Apply = Callable[[Any, Any, Array], Array]
_HIDDEN = 32


def dense(layers: list[tuple[Array, Array]], _: None, x: Array) -> Array:
    """The built-in models. They are plain arrays, so a saved rejector needs no library's layout."""
    for index, (weights, bias) in enumerate(layers):
        x = matmul(jax.nn.silu(x) if index else x, weights) + bias[None]
    return x


@dataclasses.dataclass(frozen=True)
class _Nnx:
    graph: Any

    def __call__(self, params: Any, state: Any, x: Array) -> Array:
        from flax import nnx

        return nnx.merge(self.graph, params, *state, copy=True)(x)


@dataclasses.dataclass(frozen=True)
class _Linen:
    module: Any

    def __call__(self, params: Any, state: Any, x: Array) -> Array:
        return self.module.apply({"params": params, **state}, x)


def is_linear(model: Any) -> bool:
    return model is None or (isinstance(model, str) and model == "linear")


def start(model: Any, key: Array, x: Array) -> tuple[Apply, Any, Any]:
    """A model's function, its first parameters and its fixed state."""
    width = x.shape[1]
    if is_linear(model):
        return dense, [(jnp.zeros((width, 1), x.dtype), jnp.zeros(1, x.dtype))], None
    if isinstance(model, str) and model == "mlp":
        # Random biases spread the units' bends over the data; at zero, training starts out linear.
        drawn = 2 * jax.random.normal(key, (width + 1, _HIDDEN), x.dtype)
        last = jnp.zeros((_HIDDEN, 1), x.dtype), jnp.zeros(1, x.dtype)
        return dense, [(drawn[1:] / width**0.5, drawn[0]), last], None
    from flax import linen, nnx

    if isinstance(model, nnx.Module):
        model = nnx.clone(model)
        model.eval()
        graph, params, *state = nnx.split(model, nnx.Param, ...)
        return _Nnx(graph), params, state
    if isinstance(model, linen.Module):
        variables = dict(model.init(key, x[:1]))
        return _Linen(model), variables.pop("params"), variables
    raise ValueError(f"model must be 'linear', 'mlp' or a flax module, not {model!r}")


def outputs(apply: Apply, params: Any, state: Any, x: Array) -> Array:
    rows = x.reshape(-1, x.shape[-1])
    z = apply(params, state, rows)
    if z.shape not in ((rows.shape[0],), (rows.shape[0], 1)):
        raise ValueError(f"model must give one number a row, but gave shape {z.shape}")
    return z.reshape(x.shape[:-1])
