"""Watching a fitted rejector or cascade on new rows."""

from jaxreject.monitoring._drift import Change, Drift, drift

__all__ = ["Change", "Drift", "drift"]
