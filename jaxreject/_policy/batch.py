"""What a score is computed from: some rows, and settings."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreject import losses
from jaxreject._core.choices import LOSSES
from jaxreject._core.numerics import matmul, softmax_parts

COSTS = "costs"  # the name of the loss that a matrix of costs gives


class Batch(NamedTuple):
    """What is known of some rows when they are decided. A model gives `logits`, or else a log."""

    logits: Any = None  # [..., classes]
    reference: Any = None  # [..., classes]
    features: Any = None  # [..., width]
    logged: Any = None  # [...]: a log's score, or minus its confidence
    prediction: Any = None  # [...]: a log's own


class Network(NamedTuple):
    """A learned score's weights. `knots` are quantiles of a log's score, which has any scale."""

    origin: Array
    mean: Array
    factor: Array
    hidden: Array
    hidden_bias: Array
    output: Array
    output_bias: Array
    knots: Array | None = None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Settings:
    lam: float = 2.0
    temperature: float | None = None
    network: Network | None = None
    loss: str = dataclasses.field(default="zero_one", metadata={"static": True})
    costs: Any = None  # [true, predicted]


def expected_costs(logits: Array, costs: Array) -> Array:
    """Of each prediction, [..., classes], by the model's own probabilities."""
    parts = softmax_parts(logits)
    return parts.or_nan(matmul(jnp.exp(parts.log_probs), costs))


def loss_table(logits: Array, settings: Settings) -> Array:
    """The loss if each class were the true one."""
    if settings.loss != COSTS:
        return getattr(losses, settings.loss)(logits)
    expected = expected_costs(logits, settings.costs)
    table = jnp.asarray(settings.costs).T[expected.argmin(-1)]
    return jnp.where(jnp.isnan(expected), jnp.nan, table)


def checked(lam: float, loss: str) -> Settings:
    if not 1 < lam < math.inf:
        raise ValueError(
            f"lam must be finite and above 1 for the Bhattacharyya score, not {lam:g}: at 1 it "
            "cannot tell models apart, and below 1 it can prefer the worse one"
        )
    if loss not in LOSSES:
        raise ValueError(f"loss must be one of {', '.join(LOSSES)}, not {loss!r}")
    return Settings(float(lam), loss=loss)
