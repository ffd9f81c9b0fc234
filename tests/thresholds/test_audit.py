"""`audit` asks for the rows that its tests read, and certifies what they show."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxreject import policies, thresholds, workflow

KEY, ROWS = jax.random.key(0), 4000
SCORE = np.random.default_rng(0).random(ROWS)
ERROR = np.random.default_rng(1).random(ROWS) < 0.3 * SCORE**2


def run(budget, count=10, score=SCORE, error=ERROR, risk=0.08, **options):
    """The last certificate, and the rows that were labelled, in their order."""
    loss, asked = np.full(score.size, np.nan), []
    while True:
        found, wanted = thresholds.audit(score, loss, risk, key=KEY, count=count, **options)
        assert np.isnan(loss[wanted]).all() and np.unique(wanted).size == wanted.size <= count
        if len(asked) >= budget or not wanted.size:
            return found, asked
        loss[wanted] = error[wanted]
        asked += wanted.tolist()


def test_the_first_certificate_comes_when_the_likelihood_ratio_says():
    def ratio(errors):
        rates = 0.08 * np.array([[0], [0.25], [0.5], [0.7]])
        return np.where(errors, rates / 0.08, (1 - rates) / 0.92).prod(-1).mean()

    error = np.arange(ROWS) % 40 == 0
    _, asked = run(400, count=1, error=error)
    needed = next(n for n in range(1, 400) if ratio(error[asked[:n]]) >= 20)
    assert error[asked[:needed]].any()
    assert not run(needed - 1, count=1, error=error)[0].feasible
    first = run(needed, count=1, error=error)[0]
    assert first.feasible and first.bound == 0.08 and first.coverage == pytest.approx(0.2, abs=0.05)
    assert SCORE[asked[:needed]].max() < first.threshold


def test_asking_for_more_at_once_wastes_few_labels():
    one_by_one, at_once = (run(300, count)[0].coverage for count in (1, 30))
    assert at_once >= one_by_one - 0.02 > 0.5


def test_labels_that_the_order_has_not_reached_do_not_count():
    _, first = thresholds.audit(SCORE, np.full(ROWS, np.nan), 0.08, key=KEY, count=1)
    loss = np.zeros(ROWS)
    loss[first] = np.nan
    found, wanted = thresholds.audit(SCORE, loss, 0.08, key=KEY)
    assert not found.feasible and found.threshold == -np.inf and np.isnan(found.bound)
    assert_array_equal(wanted, first)


def test_it_stops_asking_when_all_is_accepted_or_nothing_can_pass():
    found, asked = run(ROWS, error=np.zeros(ROWS))
    assert found.coverage == 1 and len(asked) < 300
    found, asked = run(ROWS, error=np.ones(ROWS))
    assert not found.feasible and len(asked) < 100
    assert not run(10, score=np.full(5, np.nan), error=np.zeros(5))[1]


def test_ties_nan_units_and_last_bits():
    score = np.where(np.arange(ROWS) % 10, np.round(SCORE, 1), np.nan)
    found, asked = run(300, score=score)
    assert found.feasible and not np.isnan(score[asked]).any()
    assert np.nanmin(abs(score - found.threshold)) > 0.04
    assert run(300, score=score, error=7 * ERROR, risk=7 * 0.08, max_loss=7)[1] == asked
    assert run(300, score=np.float32(SCORE) * np.float32(1 + 1e-7))[1] == run(300)[1]


def test_a_policy_is_audited_saved_and_checked(tmp_path):
    logits = np.c_[1 / (SCORE + 0.1), np.zeros(ROWS)]
    labels, labelled = np.full(ROWS, np.nan), np.zeros(ROWS, bool)
    for _ in range(30):
        policy, wanted = policies.audit(logits, labels, labelled, risk=0.08, key=KEY)
        assert policy.decide(logits).rejected.all() != policy.certificate.feasible
        labels[wanted], labelled[wanted] = ERROR[wanted], True
    accepted = ~np.asarray(policy.decide(logits).rejected)
    assert accepted.mean() == pytest.approx(policy.certificate.coverage) and accepted.mean() > 0.5
    assert ERROR[accepted].mean() < 0.08 and policy.profile.rows == ROWS

    workflow.Rejector.from_policy(policy).save(tmp_path / "r.json")
    results = [workflow.evaluate(tmp_path / "r.json", logits, 1 * x) for x in (ERROR, ~ERROR)]
    assert [(x.drift, x.contradicted) for x in results] == [(False, False), (False, True)]


def test_a_log_with_its_own_grades_asks_for_the_same_rows_as_its_scores():
    _, asked = run(50)
    labelled = np.isin(np.arange(ROWS), asked)
    log = {"score": SCORE, "correct": np.where(labelled, ~ERROR, np.nan)}
    _, wanted = policies.audit(log, None, labelled, risk=0.08, key=KEY)
    assert wanted.tolist() == run(60)[1][50:]


def test_what_an_audit_cannot_take():
    none = np.zeros(ROWS, bool)
    logits = np.c_[SCORE, -SCORE]
    for call, message in [
        (lambda: thresholds.audit(SCORE.reshape(2, -1), none.reshape(2, -1), 0.1, key=KEY), "axis"),
        (lambda: thresholds.audit(SCORE, 2 + none, 0.1, key=KEY), "between 0 and 1"),
        (lambda: jax.jit(thresholds.audit)(SCORE, none, 0.1, key=KEY), "on the host"),
        (lambda: policies.audit(logits, none, none, risk=0.1, key=KEY, score="auto"), "beforehand"),
        (lambda: policies.audit(logits, none, none, risk=0.1, key=KEY, loss="log_loss"), "bounded"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
