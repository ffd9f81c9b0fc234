"""Bands, and what a panel of one column's width looks like."""

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from jaxreject import metrics, plots

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
DOUBT = RNG.random(400)
ERROR = 1.0 * (RNG.random(400) < 0.3 * DOUBT)
ERROR[DOUBT.argmin()] = 1  # the most confident row is wrong
EXPERT = 1.0 * (RNG.random(400) < 0.1)


def column(layout="constrained"):
    return Figure(figsize=(3.3, 2.4), layout=layout).subplots()


def scores(count):
    noise = np.random.default_rng(1).standard_normal((count, 400))
    return {f"Method number {i}": DOUBT + 0.3 * i * noise[i] for i in range(count)}


def edges(band, x):
    across, upward = band.get_paths()[0].vertices.T
    return upward[across == x].min(), upward[across == x].max()


def assert_legend_covers_nothing(ax):
    ax.figure.draw_without_rendering()
    box = ax.get_legend().get_window_extent()
    paths = [line.get_path() for line in ax.lines] + [x.get_paths()[0] for x in ax.collections]
    if box.overlaps(ax.get_window_extent()):
        for path in paths:
            assert not ax.transData.transform_path(path).intersects_bbox(box, filled=False)
    assert ax.figure.bbox.contains(*box.min) and ax.figure.bbox.contains(*box.max)


@pytest.mark.parametrize(
    ("plot", "curve", "loss"),
    [
        (plots.risk_coverage, metrics.risk_coverage, ERROR),
        (plots.deferral, metrics.deferral_curve, (ERROR, EXPERT)),
    ],
)
def test_a_bootstrapped_curve_is_drawn_with_its_band(plot, curve, loss):
    found = metrics.bootstrap(curve, scores(2), loss, key=KEY, resamples=50)
    ax = plot(found, ax=column())
    for line, band, interval in zip(ax.lines, ax.collections, found.values(), strict=True):
        assert_allclose(line.get_xydata().T, interval.value)
        assert_allclose(edges(band, 1), [interval.low[1, -1], interval.high[1, -1]])
    assert_legend_covers_nothing(ax)


def test_an_interval_needs_its_coverages():
    interval = metrics.Interval(*np.array([[0.2, 0.3], [0.1, 0.25], [0.4, 0.35]]))
    ax = plots.risk_coverage({"a": metrics.RiskCoverage([0.5, 1], interval)}, ax=column())
    assert edges(ax.collections[0], 0.5) == (0.1, 0.4) and ax.get_ylim()[1] > 0.4
    with pytest.raises(ValueError, match=r"metrics.DeferralCurve\(shares, interval\)"):
        plots.deferral({"a": interval}, ax=column())


@pytest.mark.parametrize("count", [1, 2, 3, 4, 6])
@pytest.mark.parametrize("title", ["", "A title"])
def test_the_legend_covers_no_curve(count, title):
    for ax in (
        plots.risk_coverage(scores(count), ERROR, ax=column()),
        plots.deferral(scores(count), ERROR, EXPERT, ax=column()),
    ):
        ax.set_title(title)
        assert_legend_covers_nothing(ax)


def test_one_confident_error_does_not_set_the_axis():
    ax = plots.risk_coverage(scores(1), ERROR, ax=column())
    assert ax.lines[0].get_ydata()[0] == 1
    assert ERROR.mean() < ax.get_ylim()[1] < 1.5 * ERROR.mean()
    ax.plot(0.8, 0.1, "*")
    assert ERROR.mean() < ax.get_ylim()[1] < 1.5 * ERROR.mean()


def test_a_users_limits_are_kept_and_shared_ones_span_both_panels():
    ax = column()
    ax.set_ylim(0, 0.1)
    assert plots.risk_coverage(scores(3), ERROR, ax=ax).get_ylim() == (0, 0.1)
    assert_legend_covers_nothing(ax)

    left, right = Figure(figsize=(6.6, 2.4), layout="constrained").subplots(1, 2, sharey=True)
    plots.risk_coverage(scores(2), 5 * ERROR, ax=left)
    plots.risk_coverage(scores(2), ERROR, ax=right)
    assert left.get_ylim()[1] > 5 * ERROR.mean()
    assert_legend_covers_nothing(left)
