"""The three curves: abstaining, handing over, and paying for models."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jax.typing import ArrayLike

from jaxreject import metrics
from jaxreject.plots import _style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def risk_coverage(
    scores: Mapping[str, ArrayLike | metrics.RiskCoverage],
    loss: ArrayLike | None = None,
    *,
    ax: "Axes | None" = None,
    weights: ArrayLike | None = None,
) -> "Axes":
    """Selective risk against coverage, for each named score.

    Args:
        scores: By name, each `[rows]` or a ready `metrics.RiskCoverage`, such as a mean over seeds.
        loss: The model's, `[rows]`.
        ax: The axes to draw on.
        weights: Not negative, `[rows]`.

    Returns:
        The axes.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> ax = risk_coverage({"mine": [1, 2, 3]}, [0, 0, 1], ax=Figure().subplots())
        >>> print(ax.get_xlabel())
        Coverage (rows accepted)
    """

    def curve(score: Any) -> metrics.RiskCoverage:
        if isinstance(score, metrics.RiskCoverage):
            return score
        return metrics.risk_coverage(score, _given("loss", loss), weights=weights)

    ax = _draw_shares(ax, {name: curve(x) for name, x in _named("scores", scores).items()})
    return _finish(ax, "Coverage (rows accepted)", "Mean loss among accepted rows")


def deferral(
    scores: Mapping[str, ArrayLike | metrics.DeferralCurve],
    loss: ArrayLike | None = None,
    expert_loss: ArrayLike | None = None,
    *,
    ax: "Axes | None" = None,
    weights: ArrayLike | None = None,
) -> "Axes":
    """The mean loss of a model and an expert against the share deferred, for each named score.

    Args:
        scores: By name, each `[rows]` or a ready `metrics.DeferralCurve`.
        loss: The model's, `[rows]`.
        expert_loss: The expert's, `[rows]`.
        ax: The axes to draw on.
        weights: Not negative, `[rows]`.

    Returns:
        The axes.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> ax = deferral({"mine": [1, 2]}, [0, 1], [1, 0], ax=Figure().subplots())
        >>> print(ax.lines[0].get_ydata())
        [0.5 0.  0.5]
    """

    def curve(score: Any) -> metrics.DeferralCurve:
        if isinstance(score, metrics.DeferralCurve):
            return score
        both = _given("loss", loss), _given("expert_loss", expert_loss)
        return metrics.deferral_curve(score, *both, weights=weights)

    ax = _draw_shares(ax, {name: curve(x) for name, x in _named("scores", scores).items()})
    return _finish(ax, "Rows deferred", "The cascade's mean loss")


def frontier(
    frontiers: Mapping[str, Sequence[Any]] | Sequence[Any],
    *,
    ax: "Axes | None" = None,
    models: Mapping[str, tuple[float, float]] | None = None,
    chosen: tuple[float, float] | None = None,
) -> "Axes":
    """Loss against price.

    Args:
        frontiers: A result of `cascades.frontier`, or any (prices, losses), each `[points]`.
            Several go in a dict, by name.
        ax: The axes to draw on.
        models: Single models to mark, by name, each as (price, loss).
        chosen: A (price, loss) to mark with a star.

    Returns:
        The axes.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> ax = frontier(([1, 5], [0.2, 0.1]), models={"large": (9, 0.1)}, ax=Figure().subplots())
        >>> print([line.get_label() for line in ax.lines])
        ['Cascades', 'large alone']
    """
    named = _named(
        "frontiers", frontiers if isinstance(frontiers, Mapping) else {"Cascades": frontiers}
    )
    curves = {name: _priced(x) for name, x in named.items()}
    ax = _axes(ax)
    for name, curve in curves.items():
        style = _style.curve(len(ax.lines))
        style |= {"marker": style["marker"] or "o", "markevery": None}
        ax.plot(*curve, label=_style.label(name), **style)
    if chosen is not None:
        ax.plot(*_priced(chosen), label="The chosen router", **_style.CHOSEN)
    for index, (name, point) in enumerate((models or {}).items()):
        ax.plot(*_priced(point), label=_style.label(f"{name} alone"), **_style.point(index))
    return _finish(ax, "Mean price a row", "Mean loss")


def _named(argument: str, given: Any) -> Mapping[str, Any]:
    if not isinstance(given, Mapping) or not given:
        raise ValueError(f"{argument} must be a dict with at least one entry, by name")
    return given


def _given(name: str, x: ArrayLike | None) -> ArrayLike:
    if x is None:
        raise ValueError(f"give {name}: only ready curves can do without it")
    return x


def _priced(pair: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """In order of price."""
    arrays = [np.atleast_1d(np.asarray(x)) for x in pair[:2]]
    if len(arrays) != 2 or arrays[0].ndim != 1 or arrays[0].shape != arrays[1].shape:
        raise ValueError("a frontier or a point must be (prices, losses), with as many of each")
    order = np.argsort(arrays[0], kind="stable")
    return arrays[0][order], arrays[1][order]


def _axes(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def _draw_shares(ax: "Axes | None", curves: Mapping[str, tuple[Any, Any]]) -> "Axes":
    from matplotlib.ticker import PercentFormatter

    ax = _axes(ax)
    for name, curve in curves.items():
        ax.plot(*map(np.asarray, curve), label=_style.label(name), **_style.curve(len(ax.lines)))
    ax.set_xlim(0, 1)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return ax


def _finish(ax: "Axes", xlabel: str, ylabel: str) -> "Axes":
    ax.set(xlabel=ax.get_xlabel() or xlabel, ylabel=ax.get_ylabel() or ylabel)
    ax.grid(alpha=0.3)
    ax.legend()
    return ax
