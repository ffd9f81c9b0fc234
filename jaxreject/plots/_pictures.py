"""Captioned figures that suit a narrow screen, drawn without pyplot."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from jaxreject._core.text import shortened
from jaxreject.plots._style import COLOURS, label

_WIDTH = 5.4  # inches
LONGEST_NAME = 24
_LETTER = 0.08  # inches
BARS: dict[str, Any] = {"color": COLOURS[3], "capsize": 3, "linestyle": ""}


class Picture(NamedTuple):
    figure: Figure
    caption: str


def new_axes() -> Axes:
    return Figure(layout="constrained").add_subplot()


def captioned(axes: Axes, caption: str) -> Picture:
    assert isinstance(axes.figure, Figure)
    return Picture(axes.figure, caption)


def with_legend(axes: Axes, caption: str, title: str | None = None) -> Picture:
    """The figure is sized to hold its legend."""
    picture, names = captioned(axes, caption), axes.get_legend_handles_labels()[1]
    entry = 0.7 + _LETTER * max(map(len, names))
    columns = 2 if 2 * entry < _WIDTH else 1
    rows = math.ceil(len(names) / columns) + len((title or "").splitlines())
    picture.figure.set_size_inches(max(_WIDTH, entry), 3.9 + 0.22 * rows)
    move_legend(picture.figure, loc="outside lower center", ncols=columns, title=title)
    return picture


def move_legend(figure: Figure, **options: Any) -> None:
    """One for the whole figure, in place of each panel's."""
    for axes in figure.axes:
        if legend := axes.get_legend():
            legend.remove()
    figure.legend(*figure.axes[0].get_legend_handles_labels(), **options)


def intervals(figures: Mapping[str, tuple[Any, Any]], title: str, kind: str, percent: bool) -> Axes:
    names = [label(x) for x in shortened(figures, LONGEST_NAME).values()]
    width = _WIDTH + _LETTER * max(0, max(map(len, names)) - LONGEST_NAME)
    axes = Figure(figsize=(width, 1.2 + 0.3 * len(figures)), layout="constrained").add_subplot()
    for place, (value, interval) in enumerate(figures.values()):
        axes.errorbar(value, place, xerr=error_bar(value, interval), marker="o", **BARS)
    axes.set_yticks(range(len(figures)), names)
    axes.set(xlabel=title, ylabel=kind, ylim=(len(figures) - 0.5, -0.5))
    axes.xaxis.set_major_locator(MaxNLocator(5))
    if percent:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    return axes


def error_bar(value: Any, interval: Any) -> list[list[float]] | None:
    return interval and [[max(value - interval[0], 0)], [max(interval[1] - value, 0)]]
