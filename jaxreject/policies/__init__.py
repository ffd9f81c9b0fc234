"""A whole rejector as a pytree: fit one to a target, and decide with it under any transformation.

Its names are imported on first use, so that the command's help can list the scores without JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxreject._core.unreachable import UnreachableTarget
    from jaxreject.policies._apply import Decisions, apply
    from jaxreject.policies._audit import audit
    from jaxreject.policies._catalogue import score_names
    from jaxreject.policies._compare import compare
    from jaxreject.policies._comparison import Comparison, ScoreFigures
    from jaxreject.policies._evaluate import evaluate
    from jaxreject.policies._fit import fit, fit_and_report
    from jaxreject.policies._policy import Decision, Policy

__all__ = [
    "Comparison",
    "Decision",
    "Decisions",
    "Policy",
    "ScoreFigures",
    "UnreachableTarget",
    "apply",
    "audit",
    "compare",
    "evaluate",
    "fit",
    "fit_and_report",
    "score_names",
]
_HOMES = {
    "Comparison": "_comparison",
    "Decision": "_policy",
    "Decisions": "_apply",
    "Policy": "_policy",
    "ScoreFigures": "_comparison",
    "UnreachableTarget": "_targets",
    "apply": "_apply",
    "audit": "_audit",
    "compare": "_compare",
    "evaluate": "_evaluate",
    "fit": "_fit",
    "fit_and_report": "_fit",
    "score_names": "_catalogue",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
