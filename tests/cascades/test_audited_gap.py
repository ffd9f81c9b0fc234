"""A certificate against the baseline, tested on the rows that an audit sent to it."""

import jax
import numpy as np
import pytest

from jaxreject import cascades, monitoring

WITHIN, AUDIT = 0.1, 0.2


@pytest.fixture(scope="module")
def certificate():
    rng = np.random.default_rng(0)
    score = np.c_[rng.random(20_000), np.zeros(20_000)]
    loss = np.c_[rng.random(20_000) < 0.2 + 0.5 * score[:, 0], np.zeros(20_000)]
    return cascades.certify(cascades.Stages(score, [1, 10]), loss, WITHIN, key=jax.random.key(0))


def is_kept(certificate, score):
    return np.asarray(certificate.cascade.route(cascades.Stages(score, [1, 10])).answered_by) == 0


def day(certificate, seed, gap, rows=2000, lost=0.0):
    """The large model is never wrong, so the true gap is the small one's share of kept errors."""
    rng = np.random.default_rng(seed)
    score = np.c_[rng.random(rows), np.zeros(rows)]
    is_lost = rng.random(rows) < lost
    score[is_lost] = np.nan
    kept_share = is_kept(certificate, np.c_[np.linspace(0, 1, 20_000), np.zeros(20_000)]).mean()
    is_wrong = rng.random(rows) < gap / kept_share / (1 - lost)
    is_passed_on = ~is_kept(certificate, score)
    audited = rng.random(rows) < AUDIT
    given = {
        "stages": cascades.Stages(score, [1, 10]),
        "loss": np.c_[is_wrong, np.zeros(rows)],
        "known": np.c_[np.ones(rows, bool), audited | is_passed_on],
        "audited": audited,
    }
    return given, is_passed_on


def labelling(rule, audited, is_passed_on):
    if rule == "the audit":
        return {"labelled": audited}
    return {"labelled": audited | is_passed_on, "label_chance": np.where(is_passed_on, 1, AUDIT)}


@pytest.mark.parametrize("lost", [0, 0.4])
@pytest.mark.parametrize("rule", ["the audit", "and what was passed on"])
def test_a_gap_at_the_boundary_raises_no_alarm_and_one_beyond_does(certificate, rule, lost):
    def alarms(gap):
        history, found = monitoring.History(), None
        for seed in range(25):
            given, is_passed_on = day(certificate, seed, gap, lost=lost)
            labels = labelling(rule, given["audited"], is_passed_on)
            found = cascades.evaluate(
                certificate, **given, **labels, history=history, new_rows=True
            )
        return found.contradicted

    assert [alarms(gap) for gap in (WITHIN, 1.3 * WITHIN)] == [False, True]


def test_the_gap_is_the_plain_mean_over_the_audited_rows(certificate):
    given, is_passed_on = day(certificate, 0, gap=0.2, rows=5000, lost=0.2)
    audited = given["audited"]
    labels = labelling("and what was passed on", audited, is_passed_on)
    (sentence,) = cascades.evaluate(certificate, **given, **labels).contradictions
    assert f"is {(given['loss'][:, 0] * ~is_passed_on)[audited].mean():.4g}," in sentence


def test_unequal_chances_test_nothing_until_every_audited_row_has_its_label(certificate):
    given, is_passed_on = day(certificate, 0, gap=0.2)
    chance = np.where(is_passed_on, 1, 0.5)
    labelled = np.random.default_rng(1).random(chance.size) < chance
    found = cascades.evaluate(certificate, **given, labelled=labelled, label_chance=chance)
    assert found.contradicted is None and "unequal chances" in found.warnings[-1]


def test_each_cluster_counts_equally_however_likely_it_is_to_be_audited(certificate):
    """Of 50 rows, nearly every cluster has an audited one. Of 2 rows, a third have."""
    sizes = np.tile([2, 2, 2, 50], 100)
    member, is_large = np.arange(sizes.size).repeat(sizes), sizes.repeat(sizes) > 2

    def alarms(small_gap, large_gap):
        history = monitoring.History()
        for seed in range(25):
            given, _ = day(certificate, seed, np.where(is_large, large_gap, small_gap), member.size)
            found = cascades.evaluate(
                certificate, **given, clusters=member, history=history, new_rows=True
            )
        return found.contradicted

    assert not alarms(small_gap=0.2 / 3, large_gap=0.2)  # a mean of 0.1 over clusters
    assert alarms(small_gap=0.15, large_gap=0.15)


def test_a_small_audit_of_large_clusters_sees_a_doubled_gap(certificate):
    given, _ = day(certificate, 0, gap=2 * WITHIN, rows=20_000)
    assert cascades.evaluate(certificate, **given, clusters=np.arange(20_000) // 50).contradicted
