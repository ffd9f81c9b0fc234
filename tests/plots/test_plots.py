import io

import jax
import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from jaxreject import cascades, metrics, plots


def names(ax):
    return [x.get_text() for x in ax.get_legend().get_texts()]


def test_curves_join_what_is_on_a_users_axes():
    ax = Figure().subplots()
    ax.axhline(0.5, label="target")
    ax.set_ylabel("Error")
    assert plots.risk_coverage({"a": [3, 1, 2]}, [1, 0, 1], ax=ax) is ax
    plots.risk_coverage({"b": [3, 1, 2]}, [1, 0, 1], ax=ax, weights=[1, 2, 1])
    plots.risk_coverage({"c": metrics.RiskCoverage([0.5, 1], [0.1, 0.2])}, ax=ax)
    assert_allclose(ax.lines[1].get_data(), [[1 / 3, 2 / 3, 1], [0, 1 / 2, 2 / 3]])
    assert_allclose(ax.lines[2].get_data(), [[1 / 2, 3 / 4, 1], [0, 1 / 3, 1 / 2]])
    assert names(ax) == ["target", "a", "b", "c"] and ax.get_ylabel() == "Error"
    assert len({x.get_color() for x in ax.lines}) == 4


def test_without_axes_there_is_a_new_figure():
    matplotlib.use("agg")
    from matplotlib import pyplot

    ax = plots.deferral({"a": [1, 2]}, [0, 1], [1, 0])
    assert ax is pyplot.gca()
    assert_allclose(ax.lines[0].get_data(), [[0, 0.5, 1], [0.5, 0, 0.5]])
    pyplot.close()


def test_names_are_drawn_as_text():
    given = ["_hidden", r"$\nonsense{$", r"a\$b", "bell\a"]
    ax = plots.risk_coverage(dict.fromkeys(given, (1, 2)), [0, 1], ax=Figure().subplots())
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(drawn := io.StringIO(), format="svg")
    assert all(f"{x}</text>" in drawn.getvalue() for x in [*given[:3], r"bell\x07"])


def test_a_frontier_with_its_models_and_a_choice():
    rng = np.random.default_rng(0)
    score = rng.random((200, 2)) * [1, 0.2]
    stages = cascades.Stages(score, np.array([1.0, 10.0]))
    found = cascades.frontier(stages, 1.0 * (rng.random((200, 2)) < score), key=jax.random.key(0))
    ax = plots.frontier(found, ax=Figure().subplots(), models={"big": (10, 0.1)}, chosen=(4, 0.2))
    assert names(ax) == ["Cascades", "The chosen router", "big alone"]
    assert_allclose(sorted(ax.lines[0].get_xydata().tolist()), sorted(zip(*found[:2], strict=True)))
    assert ax.lines[2].get_xydata().tolist() == [[10, 0.1]]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plots.risk_coverage([1, 2], [0, 1]), "must be a dict"),
        (lambda: plots.risk_coverage({"a": [1, 2]}), "give loss"),
        (lambda: plots.deferral({"a": [1, 2]}, [0, 1]), "give expert_loss"),
        (lambda: plots.frontier(([1, 2], [0])), "as many"),
    ],
)
def test_bad_arguments_are_named(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
