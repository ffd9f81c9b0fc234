"""Figures, drawn without pyplot so that no window opens and no global state changes."""

import math
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.ticker import PercentFormatter

from jaxreject._policy.catalogue import CATALOGUE
from jaxreject.workflow._formats.writing import atomic
from jaxreject.workflow._present import cascades, tables
from jaxreject.workflow._results import Comparison
from jaxreject.workflow._router import Router, schema_of

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#000000", "#E69F00", "#56B4E9", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#999999")
_MARKERS = ("", "o", "s", "^", "D", "v", "P", "X")  # one for each round of the colours


def save(figure: Figure, path: Path) -> None:
    with atomic(path) as file:
        figure.savefig(file, format="png", dpi=130)


def comparison(result: Comparison) -> Figure:
    panels = 2 if result.cascades else 1
    legend_rows = math.ceil(len(result.scores) / (1 + panels))
    figure = Figure(figsize=(2 + 5 * panels, 4.6 + 0.22 * legend_rows), layout="constrained")
    risk = figure.add_subplot(1, panels, 1)
    _draw(risk, result, result.curves, percent=result.loss == "zero_one")
    words = tables.loss_words(result.loss, result.judged_by)
    risk.set(xlabel="Coverage (rows accepted)", title="Abstaining (lower is better)")
    risk.set_ylabel(f"{words[0].upper()}{words[1:]} among accepted rows")
    # The first few accepted rows are mostly noise, and would set the scale.
    settled = np.concatenate([y[x >= 0.05] for x, y in result.curves.values()])
    low, span = min(0, settled.min()), max(0, settled.max()) - min(0, settled.min()) or 0.01
    risk.set_ylim(low - 0.02 * span, low + 1.1 * span)
    if result.cascades:
        cascade, words = figure.add_subplot(1, 2, 2), tables.cascade_words(result)
        share = not words.startswith("mean")
        _draw(cascade, result, result.cascades, percent=share)
        cascade.set(xlabel="Rows deferred to the reference", ylabel=f"The cascade's {words}")
        cascade.set_title(f"Handing over ({'higher' if share else 'lower'} is better)")
    _add_legend(figure, result, columns=1 + panels)
    return figure


def frontier(router: Router) -> Figure:
    fitted, words = router.fitted, cascades.measure(router.fitted)
    height = "accuracy" if "accuracy" in fitted else "loss"
    models = {
        x.name: fitted["stages"][x.name] for x in schema_of(router).stages if x.kind != "abstain"
    }
    figure = Figure(figsize=(9, 5), layout="constrained")
    axes = figure.add_subplot()
    curve = [[x[key] for x in fitted["frontier"]] for key in ("price", height)]
    axes.plot(*curve, ".-", color=COLOURS[0], linewidth=1.2)
    axes.plot(fitted["price"], fitted[height], "*", color=COLOURS[4], markersize=17, zorder=3)
    others = [x for x in COLOURS[1:] if x != COLOURS[4]]
    for i, x in enumerate(models.values()):
        marker = _MARKERS[1 + i % (len(_MARKERS) - 1)]
        axes.plot(x["price"], x[height], marker, color=others[i % len(others)], markersize=8)
    better = "higher" if height == "accuracy" else "lower"
    axes.set(xlabel="Mean price a row", ylabel=f"{words.capitalize()} ({better} is better)")
    if height == "accuracy":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    names = ["Cascades, on held-out rows", "The chosen router", *(f"{x:.40} alone" for x in models)]
    _name(figure.legend(axes.lines, ["name"] * len(names), loc="outside right upper"), names)
    return figure


def _name(legend: Legend, names: list[str]) -> None:
    """Afterwards, since Matplotlib hides a name that starts with _ and parses one with $."""
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=tables.printable(name), parse_math=False)


def _add_legend(figure: Figure, result: Comparison, columns: int) -> None:
    lines = figure.axes[0].lines
    meanings = {"--": "Dashed: needs the reference on every row.", ":": "Dotted: learned."}
    note = " ".join(meanings[x] for x in meanings if any(y.get_linestyle() == x for y in lines))
    legend = figure.legend(
        lines, ["name"] * len(lines), loc="outside lower center", ncols=columns, title=note or None
    )
    _name(legend, [f"{x} (AURC {result.scores[x].aurc:.4f})" for x in _in_order(result)])


def _in_order(result: Comparison) -> list[str]:
    """Scores that rank like another come last, so that the plain colours go to the others."""
    return sorted(result.scores, key=lambda name: name in (result.alike or {}))


def _draw(axes: Axes, result: Comparison, curves: dict[str, np.ndarray], percent: bool) -> None:
    for i, name in enumerate(_in_order(result)):
        learned = name in CATALOGUE and CATALOGUE[name].fit
        alike = name in (result.alike or {})
        turn, colour = divmod(i, len(COLOURS))
        axes.plot(
            *curves[name],
            linestyle="--" if result.scores[name].needs_reference else ":" if learned else "-",
            color=COLOURS[colour],
            marker=_MARKERS[turn % len(_MARKERS)],
            markevery=(0.02 * colour, 0.15),
            markersize=4,
            linewidth=0.7 if alike else 1.5,
            zorder=1.9 if alike else 2,
        )
    axes.set_xlim(0, 1)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    if percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
