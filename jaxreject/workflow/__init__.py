"""Saved model outputs in; comparisons and plots out. Each command is one function here."""

from jaxreject.workflow._compare import compare
from jaxreject.workflow._dataset import ReadOptions
from jaxreject.workflow._demo import demo
from jaxreject.workflow._report import print_comparison
from jaxreject.workflow._results import Comparison, ScoreFigures

__all__ = ["Comparison", "ReadOptions", "ScoreFigures", "compare", "demo", "print_comparison"]
