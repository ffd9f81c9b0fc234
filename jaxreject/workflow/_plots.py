"""Figures, drawn without pyplot so that no window opens and no global state changes."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from jaxreject.workflow._learned import NAMES
from jaxreject.workflow._results import Comparison
from jaxreject.workflow._write import atomic

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#000000", "#E69F00", "#56B4E9", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#999999")


def save(figure: Figure, path: Path) -> None:
    with atomic(path) as file:
        figure.savefig(file, format="png", dpi=130)


def comparison(result: Comparison) -> Figure:
    panels = 2 if result.cascades else 1
    figure = Figure(figsize=(1 + 5.5 * panels, 5.4), layout="constrained")
    risk = figure.add_subplot(1, panels, 1)
    _draw(risk, result, result.curves)
    risk.set(xlabel="Coverage (rows accepted)", ylabel="Error among accepted rows")
    risk.set_title("Abstaining (lower is better)")
    # The first few accepted rows are mostly noise, and would set the scale.
    top = max(y[x >= 0.05].max() for x, y in result.curves.values()) or 0.01
    risk.set_ylim(-0.02 * top, 1.1 * top)
    if result.cascades:
        cascade = figure.add_subplot(1, 2, 2)
        _draw(cascade, result, result.cascades)
        cascade.set(xlabel="Rows deferred to the reference", ylabel="Accuracy of the cascade")
        cascade.set_title("Handing over (higher is better)")
    note = "Dashed: needs the reference on every row. Dotted: learned." if result.cascades else None
    figure.legend(handles=risk.lines, loc="outside lower center", ncols=2 * panels, title=note)
    return figure


def _draw(axes: Axes, result: Comparison, curves: dict[str, np.ndarray]) -> None:
    for (name, score), colour in zip(result.scores.items(), COLOURS, strict=False):
        style = "--" if score.needs_reference else ":" if name in NAMES else "-"
        axes.plot(*curves[name], style, color=colour, label=f"{name} (AURC {score.aurc:.4f})")
    axes.set_xlim(0, 1)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
