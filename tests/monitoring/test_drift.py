import jax
import numpy as np
import pytest
from scipy import stats

from jaxreject import cascades, monitoring, policies
from jaxreject.policies import Decision


def decided(rows, seed, shift=0.0, classes=(0.5, 0.3, 0.2)):
    rng = np.random.default_rng(seed)
    score = rng.normal(shift, 1, rows)
    return Decision(rng.choice(3, rows, p=classes), score, score > 1)


def routed(sent, rows):
    called = np.c_[np.ones(rows, bool), np.arange(rows) < sent]
    return cascades.Route(called[:, 1] * 1, called, called @ [1.0, 5.0])


def test_each_topic_that_changed_is_named_with_its_shares():
    fitted, shifted = decided(2000, 0), decided(500, 1, shift=1)
    changes = {x.topic: x for x in monitoring.drift(fitted, shifted).changes}
    assert set(changes) == {"coverage", "scores"}
    assert changes["coverage"][2:] == ((fitted.score <= 1).mean(), (shifted.score <= 1).mean())
    other = decided(500, 1, classes=(0.45, 0.15, 0.4))
    (change,) = monitoring.drift(fitted, other).changes
    assert change.what == "predicted as 2" and change.now == (other.prediction == 2).mean()


def test_false_alarms_are_rare_and_small_changes_do_not_matter():
    fitted = decided(300, 0)
    alarms = [monitoring.drift(decided(300, x), decided(60, 1000 + x)).drifted for x in range(200)]
    assert sum(alarms) <= stats.binom.ppf(0.99, 200, 0.01)
    assert not monitoring.drift(decided(100_000, 0), decided(100_000, 1, shift=0.1)).drifted
    assert not monitoring.drift(fitted, decided(1, 1, shift=9)).drifted


def test_a_route_drifts_where_fishers_test_says_so():
    for sent in range(14, 30):
        chance = 2 * stats.fisher_exact([[sent, 50 - sent], [40, 160]], "greater").pvalue
        assert monitoring.drift(routed(40, 200), routed(sent, 50)).drifted == (chance <= 0.01 / 2)


def test_rows_of_weight_zero_are_absent():
    fitted, new = decided(1000, 0).score, decided(1000, 1).score
    assert monitoring.drift(fitted, new, weights=new > 0) == monitoring.drift(fitted, new[new > 0])
    assert not monitoring.drift(fitted, new, fitted_weights=fitted > 0, weights=new > 0).drifted


def test_what_cannot_be_compared_is_refused():
    fitted = decided(100, 0)
    with pytest.raises(ValueError, match="both"):
        monitoring.drift(fitted, fitted.score)
    with pytest.raises(ValueError, match="on the host"):
        jax.jit(monitoring.drift)(fitted, fitted)


def test_a_decision_may_be_the_plain_tuple_of_an_exported_rejector():
    score = np.linspace(0, 1, 1000)
    before, now = ((np.zeros(1000, int), x, x >= 0.8) for x in (score, score + 0.3))
    (change,) = (x for x in monitoring.drift(before, now).changes if x.topic == "coverage")
    assert (change.before, change.now) == (0.8, 0.5)


def test_copies_of_a_few_rows_are_no_drift():
    fitted, few = decided(1000, 0).score, np.array([0.3, 0.5, 1.0])[:, None].repeat(100, 1)
    assert monitoring.drift(fitted, few, clusters=False).drifted
    assert not monitoring.drift(fitted, few).drifted
    assert not monitoring.drift(fitted, few.ravel(), clusters=few.ravel()).drifted


@pytest.mark.parametrize(
    ("fitted", "new"),
    [
        (np.full(400, 0.25), np.full(400, 0.05)),
        (
            np.r_[np.full(360, 0.25), np.linspace(0.3, 1, 40)],
            np.r_[np.full(360, 0.1), np.linspace(0.3, 1, 40)],
        ),
        (np.r_[np.linspace(0, 0.2, 20), np.full(380, 0.5)], np.full(400, 0.3)),
    ],
)
def test_a_fall_from_a_tie_is_drift(fitted, new):
    assert monitoring.drift(fitted, new).drifted
    assert not monitoring.drift(fitted, fitted[::2]).drifted


@pytest.mark.parametrize("names", [np.arange(3), np.array(["cat", "dog", "owl"])])
def test_a_log_that_leaves_out_its_answers_has_not_drifted(names):
    rng = np.random.default_rng(0)
    scores, answers = {"confidence": rng.random(3000)}, names[rng.integers(3, size=3000)]
    policy = policies.fit(scores | {"prediction": answers}, key=jax.random.key(0), coverage=0.5)
    assert not policies.apply(policy, scores).warnings
    assert policies.evaluate(policy, scores | {"correct": np.ones(3000)}).drift is False
    assert policies.evaluate(policy, scores | {"prediction": names[[0] * 3000]}).drift
