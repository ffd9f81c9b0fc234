"""What a score is computed from: some rows, and settings."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
from jax import Array

from jaxreject import losses

LOSSES = {"zero_one": losses.zero_one, "log_loss": losses.log_loss, "brier": losses.brier}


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


def checked(lam: float, loss: str) -> Settings:
    if not 1 < lam < math.inf:
        raise ValueError(
            f"lam must be finite and above 1 for the Bhattacharyya score, not {lam:g}: at 1 it "
            "cannot tell models apart, and below 1 it can prefer the worse one"
        )
    if loss not in LOSSES:
        raise ValueError(f"loss must be one of {', '.join(LOSSES)}, not {loss!r}")
    return Settings(float(lam), loss=loss)
