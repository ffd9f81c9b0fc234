"""Figures, drawn without pyplot so that no window opens and no global state changes."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from jaxreject.workflow._results import Comparison
from jaxreject.workflow._write import atomic

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#000000", "#E69F00", "#56B4E9", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#999999")


def save(figure: Figure, path: Path) -> None:
    with atomic(path) as file:
        figure.savefig(file, format="png", dpi=130)


def comparison(result: Comparison) -> Figure:
    figure = Figure(figsize=(7, 4.6), layout="constrained")
    axes = figure.subplots()
    for (name, score), colour in zip(result.scores.items(), COLOURS, strict=False):
        style = "--" if score.needs_reference else "-"
        label = f"{name} (AURC {score.aurc:.4f})"
        axes.plot(*result.curves[name], style, color=colour, label=label)
    axes.set(xlabel="Coverage (rows accepted)", ylabel="Error among accepted rows", xlim=(0, 1))
    # The first few accepted rows are mostly noise, and would set the scale.
    top = max(risk[coverage >= 0.05].max() for coverage, risk in result.curves.values()) or 0.01
    axes.set_ylim(-0.02 * top, 1.1 * top)
    axes.set_title("Risk against coverage (lower is better)")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    axes.legend(title="Dashed: needs the reference" if "kl" in result.scores else None)
    return figure
