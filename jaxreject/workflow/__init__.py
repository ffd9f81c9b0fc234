"""Saved model outputs in; comparisons, rejectors and decisions out."""

from jaxreject.workflow._apply import Decisions, apply
from jaxreject.workflow._compare import compare
from jaxreject.workflow._demo import demo
from jaxreject.workflow._fit import UnreachableTarget, fit
from jaxreject.workflow._inputs.options import ReadOptions
from jaxreject.workflow._rejector import Rejector
from jaxreject.workflow._report import print_comparison
from jaxreject.workflow._results import Comparison, ScoreFigures
from jaxreject.workflow._verification import draw_theorems, print_checks

__all__ = [
    "Comparison",
    "Decisions",
    "ReadOptions",
    "Rejector",
    "ScoreFigures",
    "UnreachableTarget",
    "apply",
    "compare",
    "demo",
    "draw_theorems",
    "fit",
    "print_checks",
    "print_comparison",
]
