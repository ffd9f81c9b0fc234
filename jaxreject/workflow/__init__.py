"""Saved model outputs in; comparisons and plots out. Each command is one function here."""

from jaxreject.workflow._compare import compare
from jaxreject.workflow._dataset import ReadOptions
from jaxreject.workflow._demo import demo
from jaxreject.workflow._report import print_comparison
from jaxreject.workflow._results import Comparison, ScoreFigures
from jaxreject.workflow._verification import draw_theorems, print_checks

__all__ = [
    "Comparison",
    "ReadOptions",
    "ScoreFigures",
    "compare",
    "demo",
    "draw_theorems",
    "print_checks",
    "print_comparison",
]
