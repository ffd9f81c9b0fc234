"""Watching a fitted rejector or cascade on new rows."""

from jaxreject.monitoring._drift import Change, Drift, drift
from jaxreject.monitoring._evaluation import Evaluation
from jaxreject.monitoring._history import History
from jaxreject.monitoring._monitor import State, adapt, start, update
from jaxreject.monitoring._profile import Profile

__all__ = [
    "Change",
    "Drift",
    "Evaluation",
    "History",
    "Profile",
    "State",
    "adapt",
    "drift",
    "start",
    "update",
]
