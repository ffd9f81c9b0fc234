"""A whole rejector as a pytree: fit one to a target, and decide with it under any transformation.

Its names are imported on first use, so that the command's help can list the scores without JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxreject.policies._fit import fit
    from jaxreject.policies._policy import Decision, Policy
    from jaxreject.policies._targets import UnreachableTarget

__all__ = ["Decision", "Policy", "UnreachableTarget", "fit"]
_HOMES = dict(zip(__all__, ("_policy", "_policy", "_targets", "_fit"), strict=True))


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
