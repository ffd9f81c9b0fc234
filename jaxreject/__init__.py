"""Learning to reject via density ratios, in JAX.

Data flows one way: logits -> loss table -> score -> threshold -> decision -> metric.
"""

from jaxreject import (
    calibration,
    cascades,
    deferral,
    divergences,
    ideal,
    losses,
    metrics,
    plots,
    ratio,
    rejectors,
    scores,
    surrogates,
    thresholds,
    verify,
    workflow,
)
from jaxreject._core.probabilities import logits_from_probs

__version__ = "0.1.0"

__all__ = [
    "calibration",
    "cascades",
    "deferral",
    "divergences",
    "ideal",
    "logits_from_probs",
    "losses",
    "metrics",
    "plots",
    "ratio",
    "rejectors",
    "scores",
    "surrogates",
    "thresholds",
    "verify",
    "workflow",
]
