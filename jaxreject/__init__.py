"""Learning to reject via density ratios, in JAX.

Data flows one way: logits -> loss table -> score -> threshold -> decision -> metric.
"""

from jaxreject import (
    calibration,
    divergences,
    ideal,
    losses,
    metrics,
    rejectors,
    scores,
    thresholds,
    verify,
    workflow,
)
from jaxreject._probabilities import logits_from_probs

__version__ = "0.1.0"

__all__ = [
    "calibration",
    "divergences",
    "ideal",
    "logits_from_probs",
    "losses",
    "metrics",
    "rejectors",
    "scores",
    "thresholds",
    "verify",
    "workflow",
]
