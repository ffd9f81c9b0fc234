"""`choose` against the fits that it wraps, and `evaluate` against NumPy."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxreject import cascades, monitoring
from jaxreject.cascades import Stages

KEY, PRICE = jax.random.key(0), np.array([1.0, 10.0])


def world(rows, seed=0, skill=1.0, failing=0.0):
    """The stages, their errors and the labels. Stage 0 errs where it doubts, and 1 seldom does."""
    rng = np.random.default_rng(seed)
    labels, doubt = rng.integers(3, size=rows), rng.random((rows, 2))
    wrong = rng.random((rows, 2)) < np.c_[1 - skill + doubt[:, 0] ** 3, np.full(rows, 0.05)]
    score = np.where(rng.random((rows, 2)) < failing, np.nan, doubt)
    return Stages(score, PRICE, (labels[:, None] + wrong) % 3), wrong, labels


@pytest.fixture(scope="module")
def certificate():
    found = cascades.certify(*world(1500)[:2], 0.05, key=KEY)
    assert found.feasible
    return found


def test_choose_gives_the_cascade_of_certify(certificate):
    stages, _, labels = world(1500)
    choice = cascades.choose(stages, labels=labels, within=0.05, key=KEY)
    assert choice.cascade.to_dict() == certificate.cascade.to_dict()
    assert choice.certified and choice.baseline == certificate.baseline == 1
    assert (choice.loss, choice.price) == (certificate.loss, certificate.price)


@pytest.mark.parametrize("unit", [0.7, 40])
def test_choose_gives_the_cascade_of_for_budget(unit):
    stages, wrong, _ = world(90, failing=0.2)
    choice = cascades.choose(stages, unit * wrong, budget=6, key=KEY)
    alone = cascades.for_budget(stages, unit * wrong, 6, key=KEY)
    assert choice.cascade.to_dict() == alone.to_dict()
    assert choice.feasible and not choice.certified


def test_a_budget_that_buys_nothing_is_not_feasible():
    choice = cascades.choose(*world(90)[:2], budget=0.5, key=KEY)
    assert (choice.feasible, choice.price, choice.frontier.price.size) == (False, 1, 0)


def test_the_figures_are_those_of_the_routes():
    certificate = cascades.certify(*world(1500, failing=0.2)[:2], 0.05, key=KEY)
    stages, wrong, labels = world(500, seed=1, failing=0.2)
    answered_by, _, price = map(np.asarray, certificate.cascade.route(stages))
    loss = np.where(answered_by < 0, 1, wrong[np.arange(500), answered_by])
    weights, groups = np.arange(500) % 3, np.arange(500) % 2
    for given in ({"loss": wrong}, {"labels": labels}):
        found = cascades.evaluate(certificate, stages, weights=weights, groups=groups, **given)
        assert found.rows == np.count_nonzero(weights)
        assert found.coverage == pytest.approx(np.average(answered_by >= 0, weights=weights))
        assert found.risk == pytest.approx(np.average(loss, weights=weights))
        assert found.price == pytest.approx(np.average(price, weights=weights))
        odd = np.average(loss, weights=weights * groups)
        assert found.by_group["1"]["risk"] == pytest.approx(odd)
        assert found.contradicted is None and "max_weight" in found.warnings[-1]


def test_a_certificate_is_tested_and_a_bare_cascade_is_not(certificate):
    alike, worse = world(1000, seed=1), world(1000, seed=1, skill=0.7)
    assert cascades.evaluate(certificate, *alike[:2]).contradicted is False
    assert cascades.evaluate(certificate, *worse[:2]).contradicted is True
    assert cascades.evaluate(certificate, worse[0]).contradicted is None
    bare = cascades.evaluate(certificate.cascade, *worse[:2])
    assert (bare.contradicted, bare.drift) == (None, None) and bare.risk > 0.15


def test_drift_needs_no_losses(certificate):
    stages, _, _ = world(1000, seed=1)
    assert cascades.evaluate(certificate, stages).drift is False
    shifted = cascades.evaluate(certificate, stages._replace(score=stages.score**0.3))
    assert shifted.drift and "sent to stage 1" in " ".join(shifted.drifts)


def test_the_baseline_is_needed_on_every_row_only_for_the_certificate(certificate):
    stages, wrong, _ = world(300, seed=1)
    called = np.asarray(certificate.cascade.route(stages).called)
    partial = cascades.evaluate(certificate, stages, np.where(called, wrong, np.nan), known=called)
    assert partial.risk == cascades.evaluate(certificate, stages, wrong).risk
    assert partial.contradicted is None and "on every row" in partial.warnings[0]
    with pytest.raises(ValueError, match=f"{called[:, 1].sum()} rows still need stage 1"):
        cascades.evaluate(certificate, stages, wrong, known=called & [True, False])


def test_a_history_carries_the_evidence_and_counts_no_row_twice(certificate):
    history, found = monitoring.History(), []
    for seed, skill in [(1, 1), (1, 1), (2, 0.6), (3, 1)]:
        ids = 600 * seed + np.arange(600)
        result = cascades.evaluate(
            certificate, *world(600, seed, skill)[:2], history=history, ids=ids
        )
        found.append((result.batches, result.contradicted))
    assert found == [(1, False), (1, False), (2, True), (3, True)]


def test_a_row_without_an_answer_loses_the_same_at_fit_and_afterwards():
    rng = np.random.default_rng(0)
    loss, unanswered = rng.uniform(10, 50, 90), rng.random(90) < 0.2
    score = np.where(unanswered, np.nan, rng.random(90))
    stages, losses = Stages(np.c_[score, score], PRICE), np.c_[loss, loss]
    expected = np.where(unanswered, loss[~unanswered].max(), loss)
    choice = cascades.choose(stages, losses, budget=8, key=KEY)
    assert choice.loss == pytest.approx(expected.mean())
    few = slice(20)  # whose own largest loss is another
    assert loss[few].max() < expected.max() and unanswered[few].any()
    found = cascades.evaluate(choice.cascade, Stages(stages.score[few], PRICE), losses[few])
    assert found.risk == pytest.approx(expected[few].mean())


def test_without_labels_the_loss_is_disagreement_with_the_dearest():
    stages, _, _ = world(90, failing=0.1)
    choice = cascades.choose(stages, budget=5, names=["small", "large"], key=KEY)
    answered = ~np.isnan(stages.score[:, 1])
    assert (choice.baseline, choice.rows) == (1, answered.sum())
    kept = stages.prediction[np.arange(90), choice.follow(stages).walk.answered_by]
    differs = kept != stages.prediction[:, 1]
    assert cascades.evaluate(choice, stages).risk == pytest.approx(differs[answered].mean())


def test_a_certificate_on_clusters_is_not_tested_on_rows_that_may_depend():
    stages, wrong, _ = world(90)
    found = cascades.certify(stages, wrong, 0.3, key=KEY, clusters=np.arange(90) // 2)
    with pytest.raises(ValueError, match="fitted with clusters"):
        cascades.evaluate(found, stages, wrong)
    assert cascades.evaluate(found, stages, wrong, clusters=np.arange(90) // 3).clusters == 30


def test_rows_on_several_axes_are_walked_and_evaluated_as_a_table(certificate):
    flat, wrong, _ = world(300, seed=1)
    nested = Stages(flat.score.reshape(30, 10, 2), PRICE, flat.prediction.reshape(30, 10, 2))
    walk = certificate.cascade.walk(nested)
    assert_array_equal(walk.turn, certificate.cascade.walk(flat).turn.reshape(30, 10, 2))
    found = cascades.evaluate(certificate, nested, wrong.reshape(30, 10, 2))
    assert (found.clusters, found.risk) == (30, cascades.evaluate(certificate, flat, wrong).risk)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"budget": 1, "risk": 0.1}, "at most one"),
        ({"budget": 1, "delta": 0.1}, "delta goes with"),
        ({"names": ["a", "a"]}, "2 different names"),
        ({"logs": ["a"]}, "'a' is not a stage"),
        ({"labels": np.zeros(8)}, "labels has shape"),
        ({"labels": ["a"] * 9}, "whole numbers"),
        ({"loss": np.full((9, 2), 3)}, "bound as max_loss"),
        ({}, "nothing says when"),
    ],
)
def test_bad_arguments_are_named(keywords, words):
    with pytest.raises(ValueError, match=words):
        cascades.choose(Stages(np.zeros((9, 2)), PRICE), key=KEY, **keywords)


def blanked(stages, blank):
    score, prediction = (np.where(blank, np.nan, x) for x in (stages.score, stages.prediction))
    return stages._replace(score=score, prediction=prediction)


@pytest.mark.parametrize("rows", [6, 1000])
@pytest.mark.parametrize("part", ["score", "prediction"])
def test_a_baseline_that_is_blank_where_it_was_not_called_tests_nothing(certificate, rows, part):
    stages, _, labels = world(rows, seed=1, skill=0.6)
    skipped = ~np.asarray(certificate.cascade.route(stages).called)
    log = stages._replace(**{part: np.where(skipped, np.nan, getattr(stages, part))})
    found = cascades.evaluate(certificate, log, labels=labels)
    assert found.contradicted is None and "stage 1's output on every row" in found.warnings[-1]
    assert found.risk == cascades.evaluate(certificate, stages, labels=labels).risk


def test_blanks_are_failed_calls_only_at_about_the_fitted_rate():
    certificate = cascades.certify(*world(1500, failing=0.2)[:2], 0.05, key=KEY)
    for skill, contradicted in [(1, False), (0.6, True)]:
        stages, _, labels = world(1000, seed=1, skill=skill, failing=0.2)
        assert cascades.evaluate(certificate, stages, labels=labels).contradicted is contradicted
    skipped = ~np.asarray(certificate.cascade.route(stages).called)
    half_run = blanked(stages, skipped & (np.arange(1000) % 2 == 0)[:, None])
    assert cascades.evaluate(certificate, half_run, labels=labels).contradicted is None


def test_agreement_is_not_measured_on_the_rows_that_reached_the_baseline_alone():
    choice = cascades.choose(world(900)[0], within=0.2, key=KEY)
    stages, _, _ = world(500, seed=1, skill=0.6)
    assert cascades.evaluate(choice, stages).contradicted is True
    found = cascades.evaluate(choice, blanked(stages, choice.follow(stages).walk.turn == 0))
    assert (found.contradicted, found.risk) == (None, None)
    assert "on every row" in found.warnings[-1]


def test_a_certificate_is_tested_only_on_the_loss_that_it_is_about(certificate):
    stages, wrong, labels = world(1500)
    scaled = cascades.certify(stages, 0.2 * wrong, 0.06, key=KEY, baseline=None)
    assert cascades.evaluate(scaled, stages, 0.2 * wrong, labels=labels).contradicted is False
    for fitted, given, name in [
        (scaled, {"labels": labels}, "zero_one"),
        (scaled, {"errors": wrong}, "zero_one"),
        (certificate, {"loss": 0.2 * wrong}, "logged"),
    ]:
        found = cascades.evaluate(fitted, stages, **given)
        assert (found.contradicted, found.loss) == (None, name)
        assert "about another loss" in found.warnings[-1]


def test_ids_need_a_history(certificate):
    with pytest.raises(ValueError, match="ids go with a history"):
        cascades.evaluate(certificate, *world(9)[:2], ids=np.arange(9))
