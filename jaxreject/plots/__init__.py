"""Curves on your own Matplotlib axes, or by default on those of a new pyplot figure.

Each function returns the axes, with labels and a legend. Names are shown as they are written, and
the colours are ones that colour-blind readers can tell apart.
"""

from jaxreject.plots._curves import deferral, frontier, risk_coverage

__all__ = ["deferral", "frontier", "risk_coverage"]
