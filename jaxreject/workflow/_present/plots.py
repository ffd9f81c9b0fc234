"""Figures, drawn without pyplot so that no window opens and no global state changes."""

import math
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from jaxreject import metrics, plots
from jaxreject._core.text import shortened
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
    abstaining(figure.add_subplot(1, panels, 1), result, areas=True)
    if result.cascades:
        handing_over(figure.add_subplot(1, 2, 2), result, areas=True)
    title = meanings(figure.axes[0], " ")
    move_legend(figure, loc="outside lower center", ncols=1 + panels, title=title)
    return figure


def abstaining(axes: Axes, result: Comparison, areas: bool) -> None:
    plots.risk_coverage(_labelled(result, result.curves, metrics.RiskCoverage, areas), ax=axes)
    _restyle(axes, result, percent=result.loss == "zero_one")
    words = tables.loss_words(result.loss, result.judged_by)
    axes.set_title("Abstaining (lower is better)")
    axes.set_ylabel(f"{words[0].upper()}{words[1:]} among accepted rows")
    # The first few accepted rows are mostly noise, and would set the scale.
    settled = np.concatenate([y[x >= 0.05] for x, y in result.curves.values()])
    low, span = min(0, settled.min()), max(0, settled.max()) - min(0, settled.min()) or 0.01
    axes.set_ylim(low - 0.02 * span, low + 1.1 * span)


def handing_over(axes: Axes, result: Comparison, areas: bool) -> None:
    words = tables.cascade_words(result)
    share = not words.startswith("mean")
    plots.deferral(_labelled(result, result.cascades, metrics.DeferralCurve, areas), ax=axes)
    _restyle(axes, result, percent=share)
    axes.set(xlabel="Rows deferred to the reference", ylabel=f"The cascade's {words}")
    axes.set_title(f"Handing over ({'higher' if share else 'lower'} is better)")


def frontier(router: Router) -> Figure:
    figure = Figure(figsize=(9, 5), layout="constrained")
    priced(figure.add_subplot(), router)
    move_legend(figure, loc="outside right upper")
    return figure


def priced(axes: Axes, router: Router) -> None:
    fitted, words = router.fitted, cascades.measure(router.fitted)
    height = "accuracy" if "accuracy" in fitted else "loss"
    models = {
        x.name: fitted["stages"][x.name] for x in schema_of(router).stages if x.kind != "abstain"
    }
    short = shortened(models, 40)
    curve = [[x[key] for x in fitted["frontier"]] for key in ("price", height)]
    plots.frontier(
        {"Cascades, on held-out rows": curve},
        ax=axes,
        models={short[name]: (x["price"], x[height]) for name, x in models.items()},
        chosen=(fitted["price"], fitted[height]),
    )
    better = "higher" if height == "accuracy" else "lower"
    axes.set_ylabel(f"{words.capitalize()} ({better} is better)")
    if height == "accuracy":
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def move_legend(figure: Figure, **options: Any) -> None:
    """One for the whole figure, in place of each panel's."""
    for axes in figure.axes:
        if legend := axes.get_legend():
            legend.remove()
    figure.legend(*figure.axes[0].get_legend_handles_labels(), **options)


def meanings(axes: Axes, between: str) -> str | None:
    styles = {"--": "Dashed: needs the reference on every row.", ":": "Dotted: learned."}
    used = {line.get_linestyle() for line in axes.lines}
    return between.join(words for style, words in styles.items() if style in used) or None


def _in_order(result: Comparison) -> list[str]:
    """Scores that rank like another come last, so that the plain colours go to the others."""
    return sorted(result.scores, key=lambda name: name in (result.alike or {}))


def _labelled(
    result: Comparison, curves: dict[str, np.ndarray], kind: type[T], areas: bool
) -> dict[str, T]:
    def named(x: str) -> str:
        return f"{x} (AURC {result.scores[x].aurc:.4f})" if areas else x

    return {named(x): kind(*curves[x]) for x in _in_order(result)}


def _restyle(axes: Axes, result: Comparison, percent: bool) -> None:
    for line, name in zip(axes.lines, _in_order(result), strict=True):
        learned = name in CATALOGUE and CATALOGUE[name].fit
        line.set_linestyle("--" if result.scores[name].needs_reference else ":" if learned else "-")
        if name in (result.alike or {}):
            line.set(linewidth=0.7, zorder=1.9)
    if percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
