"""The results' charts: PNG files, and pictures for the reports that suit a narrow screen.

They are drawn without pyplot, so no window opens and no global state changes.
"""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from jaxreject import metrics, plots
from jaxreject._core import inference
from jaxreject._core.palette import BLACK, BLUE, CHOSEN, GREY, Style, label
from jaxreject._core.text import shortened
from jaxreject.monitoring import Evaluation
from jaxreject.policies import Comparison
from jaxreject.workflow._formats.writing import atomic
from jaxreject.workflow._reports import cascades, comparisons, words
from jaxreject.workflow._reports.pictures import (
    BARS,
    LEGEND_ROW,
    LONGEST_NAME,
    Estimate,
    Picture,
    captioned,
    intervals,
    move_legend,
    new_axes,
    with_legend,
)
from jaxreject.workflow._reports.tables import Breakdown
from jaxreject.workflow._saved.records import RouterRecord
from jaxreject.workflow._saved.rejector import Rejector
from jaxreject.workflow._saved.router import Router

_MOST_BARS = 15
_SETTLED = 0.05  # the coverage below which a risk is mostly noise, and must not set the scale
_CHOSEN_BARS = BARS | {"color": CHOSEN["color"]}
_LINE_MEANINGS = {"--": "Dashed: needs the reference on every row.", ":": "Dotted: learned."}


def save(figure: Figure, path: Path) -> None:
    with atomic(path) as file:
        figure.savefig(file, format="png", dpi=130)


# A comparison of scores.


def risk_coverage(result: Comparison) -> Figure:
    """Every score's curve, and beside them the cascades' if there is a reference."""
    panels = 2 if result.cascades else 1
    legend_columns = 1 + panels
    legend_rows = math.ceil(len(result.scores) / legend_columns)
    figure = Figure(figsize=(2 + 5 * panels, 4.6 + LEGEND_ROW * legend_rows), layout="constrained")
    labels = {name: f"{name} (AURC {result.scores[name].aurc:.4f})" for name in _in_order(result)}
    _draw_abstaining(figure.add_subplot(1, panels, 1), result, labels)
    if result.cascades:
        _draw_deferring(figure.add_subplot(1, panels, 2), result, labels)
    move_legend(figure, "outside lower center", legend_columns, _line_meanings(figure.axes[0], " "))
    return figure


def comparison(result: Comparison) -> list[Picture]:
    """For the report, without the scores that rank like another."""
    result = dataclasses.replace(result, scores=comparisons.distinct(result))
    labels = {name: name for name in result.scores}
    pictures = []
    if len(result.scores) > 1:
        pictures.append(_differences(result))

    axes = new_axes()
    _draw_abstaining(axes, result, labels)
    short_name = shortened(result.scores, LONGEST_NAME)[result.recommended]
    risk = result.scores[result.recommended].risk[comparisons.COVERAGE]
    axes.plot(float(comparisons.COVERAGE), risk, label=label(f"{short_name} at 80%"), **CHOSEN)
    caption = "The most confident rows are accepted first. The star is the recommended score."
    pictures.append(with_legend(axes, caption, title=_line_meanings(axes, "\n")))

    if result.cascades:
        axes = new_axes()
        _draw_deferring(axes, result, labels)
        caption = "The most uncertain rows are answered by the reference."
        pictures.append(with_legend(axes, caption, title=_line_meanings(axes, "\n")))
    return pictures


def _in_order(result: Comparison) -> list[str]:
    """Scores that rank like another come last, so that the plain colours go to the others."""
    return sorted(result.scores, key=lambda name: name in result.alike)


def _draw_abstaining(axes: Axes, result: Comparison, labels: dict[str, str]) -> None:
    """`labels` has each score's entry in the legend, in the order of drawing."""
    curves = {text: metrics.RiskCoverage(*result.curves[name]) for name, text in labels.items()}
    plots.risk_coverage(curves, ax=axes)
    _style_lines(axes, result, list(labels))
    if result.loss == "zero_one":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    loss = words.loss_words(result.loss, result.judged_by)
    axes.set_title("Abstaining (lower is better)")
    axes.set_ylabel(f"{words.capitalised(loss)} among accepted rows")


def _draw_deferring(axes: Axes, result: Comparison, labels: dict[str, str]) -> None:
    curves = {text: metrics.DeferralCurve(*result.cascades[name]) for name, text in labels.items()}
    plots.deferral(curves, ax=axes)
    _style_lines(axes, result, list(labels))
    axes.set_xlabel("Rows deferred to the reference")
    axes.set_ylabel(f"The cascade's {comparisons.cascade_words(result)}")
    if comparisons.cascades_show_accuracy(result):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set_title("Deferring (higher is better)")
    else:
        axes.set_title("Deferring (lower is better)")


def _style_lines(axes: Axes, result: Comparison, names: Sequence[str]) -> None:
    for line, name in zip(axes.lines, names, strict=True):
        if result.scores[name].needs_reference:
            line.set_linestyle("--")
        elif name in result.learned:
            line.set_linestyle(":")
        if name in result.alike:
            line.set(linewidth=0.7, zorder=1.9)  # thin, and behind its twin


def _line_meanings(axes: Axes, between: str) -> str | None:
    """A title for the legend, on the styles of line that were drawn."""
    used = {line.get_linestyle() for line in axes.lines}
    meanings = [meaning for style, meaning in _LINE_MEANINGS.items() if style in used]
    return between.join(meanings) if meanings else None


def _differences(result: Comparison) -> Picture:
    best_first = sorted(result.scores, key=lambda name: result.scores[name].aurc)
    estimates = {}
    for name in best_first:
        versus = result.scores[name].versus_baseline["aurc"]
        estimate = Estimate(value=versus["difference"], interval=(versus["low"], versus["high"]))
        estimates[comparisons.starred(result, name)] = estimate
    axes = intervals(estimates, "Difference in AURC (lower is better)", "Score", percent=False)
    axes.axvline(0, color=BLACK, linewidth=1)
    recommended = estimates[comparisons.starred(result, result.recommended)]
    axes.plot(recommended.value, best_first.index(result.recommended), **CHOSEN)

    caption = (
        f"Each score against {comparisons.baseline(result)}, with 95% intervals. The star is the "
        "recommended one."
    )
    if comparisons.any_needs_reference(result):
        caption += " An asterisk: it needs the reference."
    return captioned(axes, caption)


# A fitted cascade.


def frontier(router: Router) -> Figure:
    figure = Figure(figsize=(9, 5), layout="constrained")
    _draw_frontier(figure.add_subplot(), router)
    move_legend(figure, "outside right upper")
    return figure


def cascade(router: Router) -> list[Picture]:
    fitted = router._record
    axes = new_axes()
    _draw_frontier(axes, router)
    caption = "What each budget buys. The bars on the chosen router are 95% intervals"
    if fitted.loss_name == "zero_one":
        height = _accuracy_with_band(axes, fitted)
        caption += ", as is the band"
    else:
        height = Estimate(value=fitted.loss)
    _draw_cross(axes, Estimate(value=fitted.price, interval=fitted.price_interval), height)
    return [with_legend(axes, f"{caption}.")]


def _draw_frontier(axes: Axes, router: Router) -> None:
    fitted = router._record
    height = "accuracy" if fitted.loss_name == "zero_one" else "loss"
    prices = [point.price for point in fitted.frontier]
    heights = [getattr(point, height) for point in fitted.frontier]
    models = {}
    for name, short_name in shortened(router._models, 40).items():
        alone = fitted.stages[name]
        models[short_name] = (alone.price, getattr(alone, height))
    plots.frontier(
        {"Cascades, on held-out rows": (prices, heights)},
        ax=axes,
        models=models,
        chosen=(fitted.price, getattr(fitted, height)),
    )
    measure = cascades.measure(fitted).capitalize()
    if height == "accuracy":
        axes.set_ylabel(f"{measure} (higher is better)")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    else:
        axes.set_ylabel(f"{measure} (lower is better)")


def _accuracy_with_band(axes: Axes, fitted: RouterRecord) -> Estimate:
    """Shades an interval around the frontier, and returns the chosen router's accuracy."""
    independent = fitted.clusters if fitted.clusters else fitted.rows
    prices, accuracies = axes.lines[0].get_data()
    band = _accuracy_interval(np.asarray(accuracies), independent)
    axes.fill_between(prices, *band, color=GREY, alpha=0.2)

    accuracy = 1 - fitted.loss
    measured = fitted.measured_rows * independent / fitted.rows
    low, high = _accuracy_interval(np.asarray(accuracy), measured)
    return Estimate(value=accuracy, interval=(float(low), float(high)))


def _accuracy_interval(accuracy: np.ndarray, rows: float) -> tuple[np.ndarray, np.ndarray]:
    """A normal one. Grades between 0 and 1 vary less than this takes them to."""
    variance = np.maximum(accuracy * (1 - accuracy), 1 / rows)
    return inference.normal_interval(accuracy, np.sqrt(variance / rows))


def _draw_cross(axes: Axes, x: Estimate, y: Estimate) -> None:
    axes.errorbar(x.value, y.value, yerr=y.error_bar, xerr=x.error_bar, **_CHOSEN_BARS)


# An evaluation on new rows.


def evaluation(result: Evaluation, saved: Rejector | Router) -> list[Picture]:
    loss = words.loss_words(result.loss, result.judged_by).capitalize()
    pictures = []
    evidence = _curve(result, "evidence")
    if evidence is not None:
        pictures.append(_evidence(evidence, by_batch=bool(result.batches)))
    if result.risk is not None:
        risk = Estimate(value=result.risk, interval=result.risk_interval)
        pictures.append(_operating_point(result, risk, loss))
    pictures.append(_against_fit(result, saved))

    errors = _estimates(result.by_class, "error")
    if errors:
        pictures.append(_highest(errors, "true class", "Error if accepted", percent=True))
    risks = _estimates(result.by_group, "risk")
    if risks:
        pictures.append(_highest(risks, "group", loss, percent=result.loss == "zero_one"))
    return pictures


def _curve(result: Evaluation, name: str) -> np.ndarray | None:
    """As [2, points], with NaN for what is not finite."""
    curve = (result.curves or {}).get(name)
    return np.array(curve, float) if curve else None


def _evidence(curve: np.ndarray, by_batch: bool) -> Picture:
    if by_batch:
        marker, steps, remark = "o", "Batch", "An alarm stays raised."
    else:
        marker, steps, remark = "", "Rows", "Only its last value decides."
    axes = new_axes()
    # The limits are set first, since one point on a log scale gives none.
    axes.set(yscale="log", ylim=(min(curve[1].min(), 1) / 2, 2 * max(curve[1].max(), 100)))
    axes.plot(*curve, marker=marker, markersize=3, color=BLACK, label="Evidence")
    axes.axhline(100, color=BLUE, linestyle="--", label="Alarm")
    axes.set(xlabel=steps, ylabel="Evidence against the certificate")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.grid(alpha=0.3)
    return with_legend(axes, f"The evidence over time. {remark}")


def _operating_point(result: Evaluation, risk: Estimate, loss: str) -> Picture:
    axes = new_axes()
    if result.price is None:
        across = Estimate(value=result.coverage, interval=result.coverage_interval)
        _draw_thresholds(axes, _curve(result, "risk_coverage"), loss)
    else:
        across = Estimate(value=result.price, interval=result.price_interval)
        _draw_fitted_frontier(axes, _curve(result, "fitted_frontier"), loss)
    if "risk" in result.target:
        axes.axhline(result.target["risk"], color=BLUE, linestyle="--", label="Certified bound")
    _draw_cross(axes, across, risk)
    small_star: Style = CHOSEN | {"markersize": 12}  # so that the bars show
    axes.plot(across.value, risk.value, label="As saved, on these rows", **small_star)
    if result.loss == "zero_one":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    return with_legend(axes, "Where it stands on these rows, with 95% intervals.")


def _draw_thresholds(axes: Axes, curve: np.ndarray | None, loss: str) -> None:
    axes.set(xlabel="Coverage (rows accepted)", ylabel=f"{loss} among accepted rows")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    if curve is not None:
        coverage, risk = curve
        settled = coverage >= _SETTLED
        axes.plot(coverage[settled], risk[settled], color=BLACK, label="Any one threshold")


def _draw_fitted_frontier(axes: Axes, curve: np.ndarray | None, loss: str) -> None:
    axes.set(xlabel="Mean price a row", ylabel=f"{loss} over all rows")
    if curve is not None:
        axes.plot(*curve, color=BLACK, label="Cascades, at fit")


def _against_fit(result: Evaluation, saved: Rejector | Router) -> Picture:
    """A rejector's coverage or a cascade's price. Either can be had without labels."""
    if result.price is None:
        figure, title = "coverage", "Coverage (rows accepted)"
        here = Estimate(value=result.coverage, interval=result.coverage_interval)
    else:
        figure, title = "price", "Mean price a row"
        here = Estimate(value=result.price, interval=result.price_interval)
    estimates = {}
    at_fit = saved.fitted.get(figure)
    if at_fit is not None:
        estimates["At fit"] = Estimate(value=at_fit)
    estimates["These rows"] = here
    axes = intervals(estimates, title, "Rows", percent=result.price is None)
    axes.plot(here.value, len(estimates) - 1, **CHOSEN)
    return captioned(axes, f"The {figure}, with a 95% interval on these rows.")


def _estimates(breakdown: Breakdown | None, figure: str) -> dict[str, Estimate]:
    """For each class or group that has this figure."""
    estimates = {}
    for name, figures in (breakdown or {}).items():
        if figures.get(figure) is not None:
            interval = figures[f"{figure}_interval"]
            estimates[name] = Estimate(value=figures[figure], interval=interval)
    return estimates


def _highest(estimates: dict[str, Estimate], kind: str, title: str, percent: bool) -> Picture:
    names = sorted(estimates, key=lambda name: -estimates[name].value)[:_MOST_BARS]
    axes = intervals({name: estimates[name] for name in names}, title, kind.capitalize(), percent)
    caption = f"By {kind}, with 95% intervals"
    if len(names) < len(estimates):
        caption += f", for the {len(names)} highest of {len(estimates)}"
    return captioned(axes, f"{caption}.")
