"""A place for the legend in which it covers nothing that was drawn."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.legend import Legend

# Sizes are shares of the panel's width and height.
_GAP = 0.02
_SLACK = np.array([1.1, 1.25])  # since laying out the labels may yet shrink the panel
_LEAST_ROOM = 0.4  # of the height, that the curves keep
_BELOW = 1.35  # the width that a legend below may take, as it may reach under the labels
_PLACES = 13  # that are tried along the top


def place(ax: "Axes") -> None:
    """Along the top, which is raised if need be. A legend that is too large goes below."""
    legend = _compact(ax, columns=1)
    width, height = _SLACK * legend.get_window_extent().size / ax.get_window_extent().size
    free_below = 1 - height - 2 * _GAP

    lefts = np.linspace(_GAP, 1 - _GAP - width, _PLACES)
    outlines = _outlines(ax)
    peaks = np.array([_peak(outlines, left - _GAP, left + width + _GAP) for left in lefts])
    best = int(np.maximum(peaks, free_below).argmin())  # the leftmost, of those that are free

    fits = width <= 1 - 2 * _GAP and free_below >= _LEAST_ROOM * max(peaks[best], 1)
    needs_room = peaks[best] > free_below
    if not fits or (needs_room and not ax.get_autoscaley_on()):
        _place_below(ax, columns=max(1, int(_BELOW / width)))
        return
    if needs_room:
        _raise_top(ax, peaks[best] / free_below)
    legend.set_loc("upper left")
    legend.set_bbox_to_anchor((lefts[best], 1 - _GAP))


def _compact(ax: "Axes", columns: int) -> "Legend":
    return ax.legend(
        ncols=columns,
        fontsize="small",
        handlelength=1.5,
        labelspacing=0.3,
        columnspacing=1,
        borderaxespad=0,
    )


def _outlines(ax: "Axes") -> list[np.ndarray]:
    """Of each curve and band, as [points, 2]."""
    ax.get_ylim()  # which brings the limits up to date
    to_panel = ax.transAxes.inverted()
    outlines = [(x.get_transform() + to_panel).transform(x.get_xydata()) for x in ax.lines]
    for band in ax.collections:
        transform = band.get_transform() + to_panel
        outlines += [transform.transform(path.vertices) for path in band.get_paths()]
    return outlines


def _peak(outlines: list[np.ndarray], left: float, right: float) -> float:
    """The highest that anything reaches between the two."""
    heights = [np.zeros(1)]
    for outline in outlines:
        x, y = outline[np.isfinite(outline).all(-1)].T
        heights.append(y[(left <= x) & (x <= right)])
        for edge in (left, right):
            before = np.flatnonzero((x[:-1] < edge) != (x[1:] < edge))
            along = (edge - x[before]) / (x[before + 1] - x[before])
            heights.append(y[before] + along * (y[before + 1] - y[before]))
    return float(np.concatenate(heights).max())


def _raise_top(ax: "Axes", factor: float) -> None:
    to_data = ax.transAxes + ax.transData.inverted()
    _, top = to_data.transform((0, factor))
    ax.set_ylim(top=top, auto=None)


def _place_below(ax: "Axes", columns: int) -> None:
    from matplotlib.transforms import ScaledTranslation

    legend = _compact(ax, columns)
    labels_inches = 4 * ax.xaxis.label.get_fontproperties().get_size_in_points() / 72
    under_labels = ax.transAxes + ScaledTranslation(0, -labels_inches, ax.figure.dpi_scale_trans)
    legend.set_loc("upper right")
    legend.set_bbox_to_anchor((1, 0), under_labels)
