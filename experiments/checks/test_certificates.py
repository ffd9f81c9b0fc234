"""In simulation, certificates break and intervals miss no more often than they say."""

import audits
import cascade_certificates
import clustered_rows
import daily_checks
import in_use
import intervals
import jax
import numpy as np
import pytest
import row_orders
import unknown_classes
from scipy import stats

from jaxreject import metrics, thresholds

KEY, DRAWS = jax.random.key(0), 5000
certify_each = jax.jit(jax.vmap(thresholds.certify, (0, 0, None, None)))
# The chance of an error at each of 1000 equally likely levels, and the score of each level.
LEVELS = np.arange(1000)
WORLDS = {
    "distinct": (0.4 * LEVELS / 1000, None),
    "tied": (np.array([0.02, 0.1, 0.185, 0.1, 0.5])[LEVELS // 200], LEVELS // 200),
    "uninformative": (np.full(1000, 0.101), None),
    "wavy": (0.1 + 0.09 * np.sin(LEVELS / 20), LEVELS // 50),
}


def allowed(draws, delta):
    """The share of draws that a valid guarantee breaks in, at most, but one time in a thousand."""
    return stats.binom.isf(1e-3, draws, delta) / draws


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize("graded", [False, True])
@pytest.mark.optimised
def test_the_certificate_is_broken_no_more_often_than_delta(world, graded):
    chance, tied = WORLDS[world]
    rng = np.random.default_rng(0)
    level = rng.integers(1000, size=(DRAWS, 600))
    score = level + rng.random(level.shape) if tied is None else tied[level]
    scale = 0.9 if graded else 1
    loss = scale * (rng.random(level.shape) < chance[level] / scale)
    found = certify_each(np.float32(score), loss, 0.1, 0.1)
    threshold = np.asarray(found.threshold)[:, None]
    accepted = np.clip(threshold - LEVELS, 0, 1) if tied is None else tied < threshold
    assert (accepted @ (chance - 0.1) > 0).mean() <= 0.1
    assert found.feasible.mean() > 0.5 or world in ("uninformative", "wavy")


@pytest.mark.parametrize(
    ("world", "rows", "choice"),
    [
        ("flat", 100, "plain"),
        ("flat", 150, "both"),
        ("flat", 100, "groups"),
        ("flat", 100, "clusters"),
        ("tied", 400, "plain"),
        ("tied", 400, "calibrate"),
    ],
)
@pytest.mark.optimised
def test_the_certificate_holds_in_any_order_of_rows(world, rows, choice):
    shares = row_orders.broken(world, rows, choice, DRAWS)
    assert 0 < shares.max() <= row_orders.DELTA


@pytest.mark.parametrize("name", cascade_certificates.CASES)
def test_a_cascades_certificate_breaks_no_more_often_than_delta(name):
    case = cascade_certificates.CASES[name]
    case, draws = case._replace(rows=min(case.rows, 240)), 25
    _, broken, _ = cascade_certificates.trial(case, draws)
    assert broken * draws <= stats.binom.ppf(0.99, draws, cascade_certificates.DELTA)


@pytest.mark.parametrize("kind", ["shift", "groups", "miss rate"])
@pytest.mark.optimised
def test_certificates_in_use_break_no_more_often_than_delta(kind):
    broken, coverage = in_use.simulated(kind, 500)
    assert broken <= allowed(500, in_use.DELTA) and coverage > 0.2


@pytest.mark.optimised
def test_intervals_hold_when_errors_are_rare():
    assert intervals.coverage(100_000, 0.001, 60, resamples=200).min() >= 1 - allowed(60, 0.05)


def test_intervals_keep_their_level_when_errors_are_rare():
    rng = np.random.default_rng(0)
    score = rng.random((200, 200))
    error = rng.random(score.shape) < 0.02 * score  # two errors a sample, and an AUGRC of 1 / 300

    def interval(score, error, key):
        return metrics.bootstrap(metrics.augrc, {"a": score}, error, key=key, resamples=200)["a"]

    samples = score, error, jax.random.split(KEY, 200)
    sorted_once = np.transpose([interval(*x) for x in zip(*samples, strict=True)])
    for _, low, high in (jax.vmap(interval)(*samples), sorted_once):
        assert ((low <= 1 / 300) & (high >= 1 / 300)).mean() >= 0.92


@pytest.mark.parametrize("name", [x for x, y in clustered_rows.CASES.items() if y[2] == 250])
@pytest.mark.optimised
def test_certificates_on_clusters_break_no_more_often_than_delta(name):
    draws = 20 if name.startswith("Cascade") else 200
    coverage, broken = clustered_rows.trial(name, draws)
    assert broken <= (clustered_rows.DELTA if draws == 200 else allowed(draws, 0.1))
    assert coverage >= 0.7 if name == "Equal sizes" else coverage > 0


@pytest.mark.optimised
def test_the_same_rows_break_a_certificate_that_takes_them_as_independent():
    assert clustered_rows.trial("Equal sizes", 100, by_cluster=False)[1] > 2 * clustered_rows.DELTA


def test_the_monitor_is_seldom_false_and_soon_sees_a_change():
    steady, rising = (daily_checks.alarms(*x, 400) for x in ((0.1, 0.1), (0.08, 0.15)))
    assert steady["The monitor"][:, -1].mean() <= daily_checks.DELTA
    assert daily_checks.median_delay(rising["The monitor"]) <= 8


@pytest.mark.parametrize("drift", daily_checks.DRIFTS)
def test_an_adapted_threshold_holds_the_risk_and_a_fixed_one_does_not(drift):
    adapted, fixed = (daily_checks.adapted(drift, x, 200)[:, 0] for x in (daily_checks.STEP, 0.0))
    assert (
        np.abs(adapted / daily_checks.RISK - 1).max() <= 0.1 < fixed.min() / daily_checks.RISK - 1
    )


def test_the_alarms_of_evaluate_keep_their_level():
    assert daily_checks.falsely_contradicted("weights", 200) <= allowed(200, 0.01)
    assert daily_checks.falsely_drifted(1000, 100, 10_000, 200) <= allowed(200, 0.01)


def test_an_audit_breaks_within_delta_however_it_is_stopped():
    assert 0 < audits.audit_ever_breaks(2000) <= audits.DELTA


@pytest.mark.parametrize("with_chances", [False, True])
def test_a_check_by_an_audit_keeps_its_levels(with_chances):
    found = audits.checking(200, with_chances, rows=4000)
    assert found.pop("Coverage is exact") == 1
    assert found.pop("A refit is broken") <= audits.DELTA
    for name, share in found.items():
        assert (
            share >= 1 - allowed(200, 0.05) if "interval" in name else share <= allowed(200, 0.01)
        )


@pytest.mark.parametrize("target", ["risk", "miss rate"])
def test_late_labels_in_a_sliding_export_raise_no_false_alarm(target):
    assert audits.falsely_alarmed_by_late_labels(target, 40, days=12) <= allowed(40, 0.01)


def test_a_router_is_contradicted_by_its_own_log_only_if_it_got_worse():
    assert [audits.router_contradicted(worse, 20) for worse in (0, 0.3)] == [0, 1]


def test_a_certificate_with_known_rows_breaks_no_more_often_than_delta():
    own = unknown_classes.task("Recurring", *unknown_classes.intents(None))
    coverage, broken = unknown_classes.certificates(own, 30)
    assert broken <= allowed(30, unknown_classes.DELTA) and coverage > 0.1
