"""Saved model outputs in; comparisons, rejectors and decisions out."""

from jaxreject.workflow._commands.apply import apply
from jaxreject.workflow._commands.compare import compare
from jaxreject.workflow._commands.demo import demo
from jaxreject.workflow._commands.fit import fit
from jaxreject.workflow._commands.verify import draw_theorems
from jaxreject.workflow._inputs.options import ReadOptions
from jaxreject.workflow._judging.targets import UnreachableTarget
from jaxreject.workflow._present.terminal import print_checks, print_comparison
from jaxreject.workflow._rejector import Rejector
from jaxreject.workflow._results import Comparison, Decisions, ScoreFigures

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
