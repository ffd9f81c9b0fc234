"""What a policy keeps of its fit, and the functions that check it on new rows."""

import dataclasses
import json

import jax
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from jaxreject import monitoring, policies

KEY, ROWS = jax.random.key(0), 2000
MODEL, LABELS, REFERENCE = oracles.outputs(ROWS)
DOUBT = 1 - special.softmax(np.float64(MODEL), -1).max(-1)
ERROR = MODEL.argmax(-1) != LABELS
WORDS = np.array(["north", "south", "tiny"])[np.where(np.arange(ROWS) < 9, 2, np.arange(ROWS) % 2)]


def fit(**options):
    return policies.fit(MODEL, LABELS, key=KEY, **options)


def test_the_bound_is_the_exact_upper_limit_of_the_accepted_rows():
    certificate = fit(risk=0.2).certificate
    accepted = float(certificate.threshold) > DOUBT
    errors, count = ERROR[accepted].sum(), accepted.sum()
    # Two of the three starts lie among the accepted rows, and each brings a third of delta.
    assert 0.5 < accepted.mean() < 0.8
    limit = stats.beta.ppf(1 - 2 * 0.05 / 3, errors + 1, count - errors)
    assert certificate.feasible and certificate.coverage == accepted.mean()
    assert certificate.bound == pytest.approx(limit, rel=1e-6)


def test_each_group_has_its_entry_and_one_too_small_has_no_bound():
    policy = fit(risk=0.2, groups=WORDS)
    certificate, accepted = policy.certificate, ~policy.decide(MODEL, group=WORDS).rejected
    names = list(policy.thresholds)
    assert certificate.feasible.tolist() == [name != "tiny" for name in names]
    assert_array_equal(np.isnan(certificate.bound), ~certificate.feasible)
    assert_allclose(certificate.coverage, [accepted[name == WORDS].mean() for name in names])


def test_a_target_without_a_guarantee_certifies_nothing_and_tests_nothing():
    policy = fit(coverage=0.5)
    assert np.isnan(policy.certificate.bound) and not policy.certificate.feasible
    assert policies.evaluate(policy, MODEL, LABELS).contradicted is None
    with pytest.raises(ValueError, match="needs a certificate"):
        policies.evaluate(policy, MODEL, LABELS, history=monitoring.History())


@pytest.mark.parametrize(
    "change",
    [
        {"threshold": 0.9},
        {"temperature": 0.2},
        {"lam": 5.0},
        {"score": "entropy"},
        {"costs": 1 - np.eye(4)},
        {"loss": "brier"},
    ],
)
def test_a_changed_policy_has_no_certificate_to_show_or_to_save(change):
    changed = dataclasses.replace(fit(risk=0.2), **change)
    for policy in changed, policies.Policy.from_dict(changed.to_dict()):
        assert not policy.certificate.feasible and policy.target == {}
        assert policies.evaluate(policy, MODEL, LABELS).contradicted is None


def test_the_certificate_survives_jit_and_json():
    policy = fit(risk=0.3, delta=0.1, calibrate=True, groups=WORDS, lam=1.1)
    traced = jax.jit(lambda policy: policy)(policy)
    again = policies.Policy.from_dict(json.loads(json.dumps(traced.to_dict(), allow_nan=False)))
    assert again.target == {"risk": 0.3, "delta": 0.1}
    assert again.thresholds == policy.thresholds
    assert_allclose(again.certificate.bound, policy.certificate.bound, rtol=1e-6)


def test_the_profile_holds_the_shares_of_the_fitted_rows():
    profile = fit(coverage=0.7).profile
    assert profile.coverage == 0.7 and len(profile.deciles) == 9
    for edge, share in profile.deciles:
        assert share == (edge > DOUBT).mean()
    assert profile.predicted == {str(k): (MODEL.argmax(-1) == k).mean() for k in range(4)}


def test_drift_is_tested_against_the_profile():
    policy = fit(coverage=0.7)
    assert not monitoring.drift(policy.profile, policy.decide(MODEL[::3])).drifted
    assert monitoring.drift(policy.profile, policy.decide(MODEL / 3)).drifted
    assert "have drifted" in policies.apply(policy, MODEL / 3).warnings[0]
    with pytest.raises(ValueError, match="made by hand"):
        monitoring.drift(policies.Policy("entropy").profile, DOUBT)


def test_a_history_belongs_to_one_policy():
    watch = {"history": monitoring.History(), "new_rows": True}
    policies.evaluate(fit(risk=0.2), MODEL, LABELS, **watch)
    with pytest.raises(ValueError, match="monitors another"):
        policies.evaluate(fit(risk=0.3), MODEL[:500], LABELS[:500], **watch)


def test_each_policy_of_a_stack_has_its_own_certificate():
    each = [fit(risk=0.2, groups=WORDS), fit(risk=0.3, groups=WORDS)]
    each[1] = dataclasses.replace(each[1], lam=3.0)
    stack = jax.tree.map(lambda *leaves: np.stack(leaves), *each)
    assert stack.certificate.feasible.sum(-1).tolist() == [2, 0]


@pytest.mark.parametrize("rows", [1, 9, 500])
def test_percentages_in_place_of_shares_are_refused(rows):
    policy = policies.fit({"confidence": 1 - DOUBT}, key=KEY, coverage=0.5)
    for check in policies.apply, policies.evaluate:
        with pytest.raises(ValueError, match="another scale"):
            check(policy, {"confidence": 100 * (1 - DOUBT[:rows])})


def test_a_few_percentages_among_shares_are_refused():
    policy = policies.fit({"confidence": 1 - DOUBT}, key=KEY, coverage=0.5)
    mixed = np.r_[1 - DOUBT[:97], 87, 55, np.inf]
    with pytest.raises(ValueError, match="in 3 of 100 rows, as if on another scale"):
        policies.apply(policy, {"confidence": mixed})


def test_a_few_very_confident_rows_on_a_scale_without_an_end_are_accepted():
    policy = policies.fit({"confidence": 5 - 8 * DOUBT}, key=KEY, coverage=0.5)
    decisions = policies.apply(policy, {"confidence": np.r_[5 - 8 * DOUBT[:99], 500]})
    assert not decisions.rejected[-1]


def test_new_rows_must_say_which_clusters_they_are_in():
    policy = fit(risk=0.3, clusters=np.arange(ROWS) // 4)
    with pytest.raises(ValueError, match="give clusters, or clusters=False"):
        policies.evaluate(policy, MODEL, LABELS)
    assert policies.evaluate(policy, MODEL, LABELS, clusters=False).contradicted is False


def test_apply_keeps_the_shape_and_rejects_at_most_so_many():
    policy = fit(coverage=0.5)
    decisions = policies.apply(policy, MODEL.reshape(20, 100, 4), max_rejected=30)
    assert_array_equal(decisions.rejected, (np.sort(DOUBT)[-30] <= DOUBT).reshape(20, 100))
    assert decisions.warnings == ["max_rejected accepts 970 rows that the rejector would not"]


def test_the_report_is_of_the_rows_that_set_the_threshold():
    options = {"key": KEY, "coverage": 0.6, "score": "entropy", "class_names": list("abcd")}
    policy, figures = policies.fit_and_report(MODEL, LABELS, REFERENCE, **options)
    accepted = ~np.asarray(policy.decide(MODEL).rejected)
    together = np.where(accepted, ERROR, REFERENCE.argmax(-1) != LABELS)
    assert figures["risk"] == pytest.approx(ERROR[accepted].mean())
    assert figures["cascade_accuracy"] == pytest.approx(1 - together.mean())
    assert figures["by_class"]["c"]["rows"] == (LABELS == 2).sum()


@pytest.mark.parametrize(
    "call",
    [
        lambda x: policies.apply(policies.Policy("entropy"), x),
        lambda x: policies.evaluate(policies.Policy("entropy"), x, LABELS),
        lambda x: policies.compare(x, LABELS, key=KEY),
        lambda x: policies.fit_and_report(x, key=KEY, coverage=0.5),
    ],
)
def test_what_runs_on_the_host_says_so_under_jit(call):
    with pytest.raises(ValueError, match="runs on the host"):
        jax.jit(call)(MODEL)
