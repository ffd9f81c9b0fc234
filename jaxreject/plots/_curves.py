"""The three curves: abstaining, handing over, and paying for models."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jax.typing import ArrayLike

from jaxreject import metrics
from jaxreject._core.palette import CHOSEN, label
from jaxreject.plots import _legend, _style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_Pair = Sequence[ArrayLike | Sequence[float]]  # the values across, and then those upward
_SETTLED = 0.1  # the coverage from which risks set the axis; before it, one error moves them far


class _Curve(NamedTuple):
    across: np.ndarray
    upward: np.ndarray
    band: tuple[np.ndarray, np.ndarray] | None = None  # its low and high edges


def risk_coverage(
    scores: Mapping[str, ArrayLike | metrics.RiskCoverage | metrics.Interval],
    loss: ArrayLike | None = None,
    *,
    ax: "Axes | None" = None,
    weights: ArrayLike | None = None,
) -> "Axes":
    """Selective risk against coverage, for each named score.

    The axis spans the risks from a coverage of 10% up, so that a confident error cannot set it.

    Args:
        scores: By name, each `[rows]` or a ready `metrics.RiskCoverage`, such as a mean over seeds.
            If its risk is a `metrics.Interval`, that is drawn as a band. So is what
            `metrics.bootstrap` gives for `metrics.risk_coverage` itself.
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
    _check_named("scores", scores)

    def curve(score: ArrayLike | metrics.RiskCoverage | metrics.Interval) -> _Curve:
        if isinstance(score, metrics.RiskCoverage | metrics.Interval):
            return _ready(score, metrics.RiskCoverage)
        found = metrics.risk_coverage(score, _given("loss", loss), weights=weights)
        return _ready(found, metrics.RiskCoverage)

    ax = _draw_shares(ax, {name: curve(score) for name, score in scores.items()})
    _span_settled(ax)
    return _finish(ax, "Coverage (rows accepted)", "Selective risk")


def deferral(
    scores: Mapping[str, ArrayLike | metrics.DeferralCurve | metrics.Interval],
    loss: ArrayLike | None = None,
    expert_loss: ArrayLike | None = None,
    *,
    ax: "Axes | None" = None,
    weights: ArrayLike | None = None,
) -> "Axes":
    """The mean loss of a model and an expert against the share deferred, for each named score.

    Args:
        scores: By name, each `[rows]` or a ready `metrics.DeferralCurve`. Intervals are drawn as
            bands, as by `risk_coverage`.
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
    _check_named("scores", scores)

    def curve(score: ArrayLike | metrics.DeferralCurve | metrics.Interval) -> _Curve:
        if isinstance(score, metrics.DeferralCurve | metrics.Interval):
            return _ready(score, metrics.DeferralCurve)
        found = metrics.deferral_curve(
            score, _given("loss", loss), _given("expert_loss", expert_loss), weights=weights
        )
        return _ready(found, metrics.DeferralCurve)

    ax = _draw_shares(ax, {name: curve(score) for name, score in scores.items()})
    return _finish(ax, "Rows deferred", "The cascade's mean loss")


def frontier(
    frontiers: Mapping[str, _Pair] | _Pair,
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
    if not isinstance(frontiers, Mapping):
        frontiers = {"Cascades": frontiers}
    _check_named("frontiers", frontiers)
    curves = {name: _priced(pair) for name, pair in frontiers.items()}
    ax = _axes(ax)
    for name, curve in curves.items():
        ax.plot(*curve, label=label(name), **_style.curve_with_points(len(ax.lines)))
    if chosen is not None:
        ax.plot(*_priced(chosen), label="The chosen router", **CHOSEN)
    for index, (name, point) in enumerate((models or {}).items()):
        ax.plot(*_priced(point), label=label(f"{name} alone"), **_style.point(index))
    return _finish(ax, "Mean price a row", "Mean loss")


def _check_named(argument: str, given: object) -> None:
    if not isinstance(given, Mapping) or not given:
        raise ValueError(f"{argument} must be a dict with at least one entry, by name")


def _given(name: str, x: ArrayLike | None) -> ArrayLike:
    if x is None:
        raise ValueError(f"give {name}: only ready curves can do without it")
    return x


def _ready(
    given: metrics.RiskCoverage | metrics.DeferralCurve | metrics.Interval, kind: type
) -> _Curve:
    if isinstance(given, metrics.Interval):
        value, low, high = map(np.asarray, given)
        if value.ndim != 2 or len(value) != 2:
            raise ValueError(
                f"an interval of shape {value.shape} does not say at which shares of the rows it "
                f"lies; give metrics.{kind.__name__}(shares, interval)"
            )
        return _Curve(across=value[0], upward=value[1], band=(low[1], high[1]))
    across, upward = given
    if isinstance(upward, metrics.Interval):
        value, low, high = map(np.asarray, upward)
        return _Curve(across=np.asarray(across), upward=value, band=(low, high))
    return _Curve(across=np.asarray(across), upward=np.asarray(upward))


def _priced(pair: _Pair) -> tuple[np.ndarray, np.ndarray]:
    """In order of price."""
    arrays = [np.atleast_1d(np.asarray(values)) for values in pair[:2]]
    if len(arrays) != 2 or arrays[0].ndim != 1 or arrays[0].shape != arrays[1].shape:
        raise ValueError("a frontier or a point must be (prices, losses), with as many of each")
    prices, losses = arrays
    order = np.argsort(prices, kind="stable")
    return prices[order], losses[order]


def _axes(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def _draw_shares(ax: "Axes | None", curves: Mapping[str, _Curve]) -> "Axes":
    from matplotlib.ticker import PercentFormatter

    ax = _axes(ax)
    for name, curve in curves.items():
        style = _style.curve(len(ax.lines))
        ax.plot(curve.across, curve.upward, label=label(name), **style)
        if curve.band is not None:
            ax.fill_between(curve.across, *curve.band, color=style["color"], alpha=0.2, linewidth=0)
    ax.set_xlim(0, 1)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return ax


def _span_settled(ax: "Axes") -> None:
    """Limits that the user has set are kept."""
    if not ax.get_autoscaley_on() or ax.get_yscale() != "linear":
        return
    panels = ax.get_shared_y_axes().get_siblings(ax)
    drawn = [np.asarray(line.get_xydata()) for panel in panels for line in panel.lines]
    for panel in panels:
        paths = [path for band in panel.collections for path in band.get_paths()]
        drawn += [np.asarray(path.vertices) for path in paths]
    coverage, risk = np.concatenate(drawn).T
    settled = risk[(coverage >= _SETTLED) & np.isfinite(risk)]
    if not settled.size:
        return
    low, high = min(settled.min(), 0), max(settled.max(), 0)
    span = high - low if high > low else 0.01
    # As the limits of the data, they hold when the user draws more, which scales the axis again.
    for panel in panels:
        panel.dataLim.intervaly = low, low + span
    ax.autoscale_view(scalex=False)


def _finish(ax: "Axes", xlabel: str, ylabel: str) -> "Axes":
    """Labels that the user has set are kept."""
    if not ax.get_xlabel():
        ax.set_xlabel(xlabel)
    if not ax.get_ylabel():
        ax.set_ylabel(ylabel)
    ax.grid(alpha=0.3)
    # Drawing here may have moved the limits of the panels that share them.
    for panel in ax.get_shared_y_axes().get_siblings(ax):
        if panel is ax or panel.get_legend() is not None:
            _legend.place(panel)
    return ax
