"""Learning to reject via density ratios, in JAX.

Data flows one way: logits -> loss table -> score -> threshold -> decision -> metric.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxreject import (
        calibration,
        cascades,
        deferral,
        divergences,
        ideal,
        losses,
        metrics,
        monitoring,
        plots,
        policies,
        ratio,
        rejectors,
        scores,
        speculative,
        surrogates,
        thresholds,
        verify,
        workflow,
    )
    from jaxreject import estimators as estimators
    from jaxreject._core.probabilities import logits_from_probs

__version__ = "0.4.0"

__all__ = [
    "calibration",
    "cascades",
    "deferral",
    "divergences",
    "ideal",
    "logits_from_probs",
    "losses",
    "metrics",
    "monitoring",
    "plots",
    "policies",
    "ratio",
    "rejectors",
    "scores",
    "speculative",
    "surrogates",
    "thresholds",
    "verify",
    "workflow",
]


def __getattr__(name: str) -> Any:
    """Modules are imported on first use, so that the command's help need not wait for JAX."""
    if name not in __all__ and name != "estimators":  # which * leaves out, as it loads scikit-learn
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "logits_from_probs":
        return importlib.import_module("jaxreject._core.probabilities").logits_from_probs
    return importlib.import_module(f"jaxreject.{name}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
