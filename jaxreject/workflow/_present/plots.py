"""Figures, drawn without pyplot so that no window opens and no global state changes."""

import math
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from jaxreject import metrics, plots
from jaxreject._policy.catalogue import CATALOGUE
from jaxreject.workflow._formats.writing import atomic
from jaxreject.workflow._present import cascades, tables
from jaxreject.workflow._results import Comparison
from jaxreject.workflow._router import Router, schema_of

T = TypeVar("T")


def save(figure: Figure, path: Path) -> None:
    with atomic(path) as file:
        figure.savefig(file, format="png", dpi=130)


def comparison(result: Comparison) -> Figure:
    panels = 2 if result.cascades else 1
    legend_rows = math.ceil(len(result.scores) / (1 + panels))
    figure = Figure(figsize=(2 + 5 * panels, 4.6 + 0.22 * legend_rows), layout="constrained")
    risk = figure.add_subplot(1, panels, 1)
    plots.risk_coverage(_labelled(result, result.curves, metrics.RiskCoverage), ax=risk)
    _restyle(risk, result, percent=result.loss == "zero_one")
    words = tables.loss_words(result.loss, result.judged_by)
    risk.set_title("Abstaining (lower is better)")
    risk.set_ylabel(f"{words[0].upper()}{words[1:]} among accepted rows")
    # The first few accepted rows are mostly noise, and would set the scale.
    settled = np.concatenate([y[x >= 0.05] for x, y in result.curves.values()])
    low, span = min(0, settled.min()), max(0, settled.max()) - min(0, settled.min()) or 0.01
    risk.set_ylim(low - 0.02 * span, low + 1.1 * span)
    if result.cascades:
        cascade, words = figure.add_subplot(1, 2, 2), tables.cascade_words(result)
        share = not words.startswith("mean")
        plots.deferral(_labelled(result, result.cascades, metrics.DeferralCurve), ax=cascade)
        _restyle(cascade, result, percent=share)
        cascade.set(xlabel="Rows deferred to the reference", ylabel=f"The cascade's {words}")
        cascade.set_title(f"Handing over ({'higher' if share else 'lower'} is better)")
    _move_legend(figure, loc="outside lower center", ncols=1 + panels, title=_meanings(risk))
    return figure


def frontier(router: Router) -> Figure:
    fitted, words = router.fitted, cascades.measure(router.fitted)
    height = "accuracy" if "accuracy" in fitted else "loss"
    models = {
        x.name: fitted["stages"][x.name] for x in schema_of(router).stages if x.kind != "abstain"
    }
    figure = Figure(figsize=(9, 5), layout="constrained")
    axes = figure.add_subplot()
    plots.frontier(
        {
            "Cascades, on held-out rows": [
                [x[key] for x in fitted["frontier"]] for key in ("price", height)
            ]
        },
        ax=axes,
        models={f"{name:.40}": (x["price"], x[height]) for name, x in models.items()},
        chosen=(fitted["price"], fitted[height]),
    )
    better = "higher" if height == "accuracy" else "lower"
    axes.set_ylabel(f"{words.capitalize()} ({better} is better)")
    if height == "accuracy":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    _move_legend(figure, loc="outside right upper")
    return figure


def _move_legend(figure: Figure, **options: Any) -> None:
    """One for the whole figure, in place of each panel's."""
    for axes in figure.axes:
        if legend := axes.get_legend():
            legend.remove()
    figure.legend(handles=figure.axes[0].lines, **options)


def _meanings(axes: Axes) -> str | None:
    meanings = {"--": "Dashed: needs the reference on every row.", ":": "Dotted: learned."}
    used = {line.get_linestyle() for line in axes.lines}
    return " ".join(words for style, words in meanings.items() if style in used) or None


def _in_order(result: Comparison) -> list[str]:
    """Scores that rank like another come last, so that the plain colours go to the others."""
    return sorted(result.scores, key=lambda name: name in (result.alike or {}))


def _labelled(result: Comparison, curves: dict[str, np.ndarray], kind: type[T]) -> dict[str, T]:
    return {f"{x} (AURC {result.scores[x].aurc:.4f})": kind(*curves[x]) for x in _in_order(result)}


def _restyle(axes: Axes, result: Comparison, percent: bool) -> None:
    for line, name in zip(axes.lines, _in_order(result), strict=True):
        learned = name in CATALOGUE and CATALOGUE[name].fit
        line.set_linestyle("--" if result.scores[name].needs_reference else ":" if learned else "-")
        if name in (result.alike or {}):
            line.set(linewidth=0.7, zorder=1.9)
    if percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
