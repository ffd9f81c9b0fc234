"""Intervals between systems that have their own losses, and intervals that hold all at once."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from jaxreject import metrics

KEY = jax.random.key(0)
COVERAGES = np.linspace(0.2, 1, 9)


def systems(key, rows, count=2):
    """Each has a score and an error. They share most of their difficulty and their luck."""
    shared, own, luck = jax.random.split(key, 3)
    score = jax.random.normal(shared, (rows,)) + 0.4 * jax.random.normal(own, (count, rows))
    errors = 1.0 * (jax.random.uniform(luck, (rows,)) < jax.nn.sigmoid(score - 1.2))
    return dict(enumerate(score)), dict(enumerate(errors))


def named(by_number):
    return {f"system {number}": x for number, x in by_number.items()}


def risks(score, loss):
    return jnp.interp(COVERAGES, *metrics.risk_coverage(score, loss))


def deferring(score, loss, expert_loss):
    return jnp.interp(0.3, *metrics.deferral_curve(score, loss, expert_loss))


@pytest.mark.parametrize("metric", [metrics.aurc, lambda *x: metrics.aurc(*x)])
def test_separate_losses_agree_with_scipys_paired_bootstrap(metric):
    scores, errors = map(named, systems(KEY, 1500))
    found = metrics.bootstrap(metric, scores, errors, key=KEY, baseline="system 0")

    def gap(*columns):
        areas = [
            np.mean(loss[np.argsort(score)].cumsum() / np.arange(1, 1501))
            for score, loss in zip(columns[:2], columns[2:], strict=True)
        ]
        return areas[1] - areas[0]

    columns = [np.asarray(x) for x in (*scores.values(), *errors.values())]
    low, high = stats.bootstrap(
        columns, gap, paired=True, n_resamples=1000, method="percentile", rng=0
    ).confidence_interval
    assert_allclose(found["system 1"], [gap(*columns), low, high], atol=0.12 * (high - low))
    assert_allclose(found["system 0"], 0)


@pytest.mark.parametrize("metric", [metrics.aurc, lambda score, loss: loss.mean()])
def test_systems_that_happen_to_err_alike_are_not_known_to_be_equal(metric):
    score, loss = np.arange(100.0), np.arange(100) % 10 == 9
    losses = {"a": loss, "b": loss.copy()}
    found = metrics.bootstrap(metric, {"a": score, "b": score}, losses, key=KEY, baseline="a")
    assert found["b"].low < -0.01 and found["b"].high > 0.01


def test_a_tuple_of_losses_is_resampled_row_by_row():
    scores, errors = systems(KEY, 400)

    def gap(score, one, other):
        return (one - other).mean()

    found = metrics.bootstrap(gap, {"a": scores[0]}, (errors[0], errors[1]), key=KEY)["a"]
    differences = np.asarray(errors[0] - errors[1])
    assert found.value == pytest.approx(differences.mean())
    assert found.high - found.low == pytest.approx(3.92 * stats.sem(differences), rel=0.15)
    # A tuple of numbers is still the rows of one loss.
    assert metrics.bootstrap(metrics.aurc, {"a": (1, 2)}, (0, 1), key=KEY)["a"].value == 0.25


def test_simultaneous_intervals_of_independent_means_are_sidaks():
    values = np.random.default_rng(0).standard_normal((1000, 20))
    options = {"key": KEY, "resamples": 2000, "simultaneous": True}
    found = metrics.bootstrap(lambda score, _: score.mean(0), {"a": values}, values, **options)["a"]
    sidak = stats.norm.isf((1 - 0.95 ** (1 / 20)) / 2)
    assert np.mean((found.high - found.low) / stats.sem(values)) == pytest.approx(2 * sidak, 0.06)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        ({"a": [0, 1]}, "one for each score"),
        ({"a": [0, 1], "b": [0, 1, 1]}, "the same rows"),
        (([0, 1], [0, 1, 1]), r"loss\[1\]"),
    ],
)
def test_refusals(loss, message):
    with pytest.raises(ValueError, match=message):
        metrics.bootstrap(deferring, {"a": [1, 2], "b": [1, 2, 3]}, loss, key=KEY)


def share_that_held(intervals, truth, draws=400):
    """Of the draws in which every interval holds its true value."""

    def held(key):
        found = intervals(*jax.random.split(key)).values()
        return jnp.array([(x.low <= truth) & (truth <= x.high) for x in found]).all()

    return float(jax.jit(lambda keys: jax.lax.map(held, keys))(jax.random.split(KEY, draws)).mean())


# At a level of 0.9, a share of 400 draws is above this 99% of the time.
HELD = stats.binom.ppf(0.01, 400, 0.9) / 400


@pytest.mark.slow
@pytest.mark.optimised
def test_paired_intervals_between_deferring_systems_hold_their_level():
    def intervals(rows_key, key):
        scores, errors = map(named, systems(rows_key, 200))
        expert = 1.0 * (jax.random.uniform(jax.random.fold_in(rows_key, 9), (200,)) < 0.1)
        losses = {name: (error, expert) for name, error in errors.items()}
        options = {"baseline": "system 0", "level": 0.9, "resamples": 200}
        return metrics.bootstrap(deferring, scores, losses, key=key, **options)

    assert HELD <= share_that_held(intervals, 0) < 0.99  # the two have one distribution


@pytest.mark.slow
@pytest.mark.parametrize("clusters", [None, np.arange(400) // 2])
def test_simultaneous_intervals_between_six_systems_hold_their_level(clusters):
    held = {True: 0, False: 0}
    for key in jax.random.split(KEY, 400):
        scores, errors = map(named, systems(key, 400, count=6))
        for simultaneous in held:
            options = {"level": 0.9, "resamples": 200, "simultaneous": simultaneous}
            found = metrics.bootstrap(
                metrics.aurc,
                scores,
                errors,
                key=key,
                baseline="system 0",
                clusters=clusters,
                **options,
            )
            held[simultaneous] += all(x.low <= 0 <= x.high for x in found.values()) / 400
    assert held[False] < HELD <= held[True] < 0.99


@pytest.mark.slow
@pytest.mark.optimised
def test_a_simultaneous_band_holds_the_whole_curve():
    def intervals(rows_key, key):
        scores, errors = map(named, systems(rows_key, 300, count=1))
        options = {"level": 0.9, "resamples": 200, "simultaneous": True}
        return metrics.bootstrap(risks, scores, errors, key=key, **options)

    # The scores are normal, and a score's chance of an error is known.
    quantiles = (np.arange(100_000) + 0.5) / 100_000
    chances = stats.logistic.cdf(stats.norm.ppf(quantiles, scale=np.hypot(1, 0.4)) - 1.2)
    truth = np.array([chances[quantiles < x].mean() for x in COVERAGES])
    assert HELD <= share_that_held(intervals, truth) < 0.99


def test_a_curves_start_without_errors_is_not_taken_to_be_sure():
    rng = np.random.default_rng(0)
    scores = {"a": rng.random(600), "b": rng.random(600)}
    loss = (rng.random(600) < 0.2) & (np.minimum(*scores.values()) > 0.1)
    options = {"key": jax.random.key(0), "resamples": 200}
    curve = metrics.bootstrap(metrics.risk_coverage, scores, loss, **options)["a"]
    rows = np.arange(1, 21)
    exact = 1 - 0.025 ** (1 / rows)  # the upper end of Clopper and Pearson, with no error
    assert (curve.high[1, :20] > 0.5 * exact).all()

    gaps = metrics.bootstrap(metrics.risk_coverage, scores, loss, baseline="a", **options)
    assert gaps["b"].high[1, 0] > 0.5 and not gaps["a"].high.any()


def test_several_losses_may_be_a_list():
    score, one, other = np.random.default_rng(0).random((3, 50))

    def total(score, one, other):
        return (one + other).mean()

    found = metrics.bootstrap(total, {"a": score}, [one, other], key=jax.random.key(0), resamples=5)
    assert found["a"].value == pytest.approx((one + other).mean())
