"""Colours, markers and names."""

from typing import Any

from jaxreject._core.text import printable

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#000000", "#E69F00", "#56B4E9", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#999999")
_MARKERS = ("", "o", "s", "^", "D", "v", "P", "X")  # one for each round of the colours
CHOSEN: dict[str, Any] = {
    "marker": "*",
    "color": COLOURS[4],
    "markersize": 17,
    "zorder": 3,
    "linestyle": "",
}


def curve(index: int) -> dict[str, Any]:
    turn, colour = divmod(index, len(COLOURS))
    return {
        "color": COLOURS[colour],
        "marker": _MARKERS[turn % len(_MARKERS)],
        "markevery": (0.02 * colour, 0.15),
        "markersize": 4,
        "linewidth": 1.5,
    }


def point(index: int) -> dict[str, Any]:
    colours = [x for x in COLOURS[1:] if x != CHOSEN["color"]]
    marker = _MARKERS[1 + index % (len(_MARKERS) - 1)]
    return {
        "marker": marker,
        "color": colours[index % len(colours)],
        "markersize": 8,
        "linestyle": "",
    }


def label(name: object) -> str:
    """Matplotlib hides a name that starts with _, and parses one with $."""
    text = printable(str(name)).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text
