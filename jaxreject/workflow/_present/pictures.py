"""The reports' figures, each small enough to be read on a narrow screen."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from jaxreject._core.text import shortened
from jaxreject.plots._style import CHOSEN, COLOURS, label
from jaxreject.workflow._present import plots, tables
from jaxreject.workflow._rejector import Rejector
from jaxreject.workflow._results import Comparison, Evaluation
from jaxreject.workflow._router import Router

_WIDTH = 5.4  # inches
_MOST_BARS = 15
_LONGEST_NAME = 24
_LETTER = 0.08  # inches
_BARS: dict[str, Any] = {"color": COLOURS[3], "capsize": 3, "linestyle": ""}


class Picture(NamedTuple):
    figure: Figure
    caption: str


def comparison(result: Comparison) -> list[Picture]:
    shown = tables.distinct(result)
    result = result._replace(scores=shown)
    chosen = result.recommended or next(iter(shown))
    found = [_differences(result, chosen)] if len(shown) > 1 else []

    axes = _axes()
    plots.abstaining(axes, result, areas=False)
    star = label(f"{shortened(shown, _LONGEST_NAME)[chosen]} at 80%")
    axes.plot(0.8, shown[chosen].risk["0.8"], label=star, **CHOSEN)
    caption = "The least doubtful rows are accepted first. The star is the recommended score."
    found.append(_with_legend(axes, caption, title=plots.meanings(axes, "\n")))
    if result.cascades:
        axes = _axes()
        plots.handing_over(axes, result, areas=False)
        caption = "The most doubtful rows are answered by the reference."
        found.append(_with_legend(axes, caption, title=plots.meanings(axes, "\n")))
    return found


def cascade(router: Router) -> list[Picture]:
    fitted, axes = router.fitted, _axes()
    plots.priced(axes, router)
    caption = "What each budget buys. The bars on the chosen router are 95% intervals"
    height, reach = fitted["loss"], None
    if "accuracy" in fitted:
        price, accuracy = axes.lines[0].get_data()
        band = _reach(np.asarray(accuracy), fitted["rows"])
        axes.fill_between(price, accuracy - band, accuracy + band, color=COLOURS[7], alpha=0.2)
        height, caption = fitted["accuracy"], f"{caption}, as is the band"
        reach = _reach(height, fitted["measured_rows"])
    across = _errors(fitted["price"], fitted["price_interval"])
    axes.errorbar(fitted["price"], height, reach, across, **_BARS | {"color": CHOSEN["color"]})
    return [_with_legend(axes, f"{caption}.")]


def evaluation(result: Evaluation, saved: Rejector | Router) -> list[Picture]:
    words = tables.loss_words(result.loss, result.judged_by).capitalize()
    found = [_coverages(result, saved.fitted)]
    if result.risk is not None:
        found.insert(0, _operating_point(result, result.risk, words))
    for kind, figures, key, title, percent in (
        ("true class", result.by_class, "error", "Error if accepted", True),
        ("group", result.by_group, "risk", words, result.loss == "zero_one"),
    ):
        known = {
            name: (x[key], x[f"{key}_interval"])
            for name, x in (figures or {}).items()
            if x.get(key) is not None
        }
        if known:
            highest = dict(sorted(known.items(), key=lambda x: -x[1][0])[:_MOST_BARS])
            axes = _intervals(highest, title, kind.capitalize(), percent)
            some = "" if highest == known else f", for the {len(highest)} highest of {len(known)}"
            found.append(_picture(axes, f"By {kind}, with 95% intervals{some}."))
    return found


def _differences(result: Comparison, chosen: str) -> Picture:
    def named(name: str) -> str:
        return f"{name} *" if result.scores[name].needs_reference else name

    order = sorted(result.scores, key=lambda name: result.scores[name].aurc)
    versus = {named(name): result.scores[name].versus_baseline["aurc"] for name in order}
    figures = {name: (x["difference"], (x["low"], x["high"])) for name, x in versus.items()}
    axes = _intervals(figures, "Difference in AURC (lower is better)", "Score", percent=False)
    axes.axvline(0, color=COLOURS[0], linewidth=1)
    axes.plot(figures[named(chosen)][0], order.index(chosen), **CHOSEN)
    caption = (
        f"Each score against {next(iter(result.scores))}, with 95% intervals. The star is the "
        "recommended one."
    )
    starred = any(x.needs_reference for x in result.scores.values())
    return _picture(axes, f"{caption} An asterisk: it needs the reference." if starred else caption)


def _operating_point(result: Evaluation, risk: float, words: str) -> Picture:
    axes, curves, is_cascade = _axes(), result.curves or {}, result.price is not None
    if result.price is not None:
        place, interval = result.price, result.price_interval
        axes.set(xlabel="Mean price a row", ylabel=f"{words} over all rows")
    else:
        place, interval = result.coverage, result.coverage_interval
        axes.set(xlabel="Coverage (rows accepted)", ylabel=f"{words} among accepted rows")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    if curve := curves.get("fitted_frontier" if is_cascade else "risk_coverage"):
        x, y = np.array(curve, float)
        settled = x >= (-np.inf if is_cascade else 0.05)  # the first few rows are mostly noise
        name = "Cascades, at fit" if is_cascade else "Any one threshold"
        axes.plot(x[settled], y[settled], color=COLOURS[0], label=name)
    if "risk" in result.target:
        axes.axhline(
            result.target["risk"], color=COLOURS[3], linestyle="--", label="Certified bound"
        )
    errors = _errors(risk, result.risk_interval), _errors(place, interval)
    axes.errorbar(place, risk, *errors, **_BARS | {"color": CHOSEN["color"]})
    axes.plot(place, risk, label="As saved, on these rows", **CHOSEN)[0].set_markersize(12)
    if result.loss == "zero_one":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    return _with_legend(axes, "Where it stands on these rows, with 95% intervals.")


def _coverages(result: Evaluation, fitted: dict[str, Any]) -> Picture:
    """Or a cascade's prices. Either can be had without labels."""
    key = "coverage" if result.price is None else "price"
    now = {"These rows": (getattr(result, key), getattr(result, f"{key}_interval"))}
    then = {} if fitted.get(key) is None else {"At fit": (fitted[key], None)}
    title = "Coverage (rows accepted)" if key == "coverage" else "Mean price a row"
    axes = _intervals(then | now, title, "Rows", percent=key == "coverage")
    axes.plot(now["These rows"][0], len(then), **CHOSEN)
    return _picture(axes, f"The {key}, with a 95% interval on these rows.")


def _intervals(
    figures: Mapping[str, tuple[Any, Any]], title: str, kind: str, percent: bool
) -> Axes:
    names = [label(x) for x in shortened(figures, _LONGEST_NAME).values()]
    width = _WIDTH + _LETTER * max(0, max(map(len, names)) - _LONGEST_NAME)
    axes = Figure(figsize=(width, 1.2 + 0.3 * len(figures)), layout="constrained").add_subplot()
    for place, (value, interval) in enumerate(figures.values()):
        axes.errorbar(value, place, xerr=_errors(value, interval), marker="o", **_BARS)
    axes.set_yticks(range(len(figures)), names)
    axes.set(xlabel=title, ylabel=kind, ylim=(len(figures) - 0.5, -0.5))
    axes.xaxis.set_major_locator(MaxNLocator(5))
    if percent:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    return axes


def _errors(value: Any, interval: Any) -> list[list[float]] | None:
    return interval and [[max(value - interval[0], 0)], [max(interval[1] - value, 0)]]


def _reach(accuracy: Any, rows: int) -> Any:
    """Of a normal interval. Grades between 0 and 1 vary less than this takes them to."""
    return 1.96 * np.sqrt(np.maximum(accuracy * (1 - accuracy), 1 / rows) / rows)


def _axes() -> Axes:
    return Figure(layout="constrained").add_subplot()


def _picture(axes: Axes, caption: str) -> Picture:
    assert isinstance(axes.figure, Figure)
    return Picture(axes.figure, caption)


def _with_legend(axes: Axes, caption: str, title: str | None = None) -> Picture:
    """The figure is sized to hold its legend."""
    found, names = _picture(axes, caption), axes.get_legend_handles_labels()[1]
    entry = 0.7 + _LETTER * max(map(len, names))
    columns = 2 if 2 * entry < _WIDTH else 1
    rows = math.ceil(len(names) / columns) + len((title or "").splitlines())
    found.figure.set_size_inches(max(_WIDTH, entry), 3.9 + 0.22 * rows)
    plots.move_legend(found.figure, loc="outside lower center", ncols=columns, title=title)
    return found
