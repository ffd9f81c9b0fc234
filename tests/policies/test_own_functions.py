"""A score of (reference, logits), and a loss from logits to a table."""

import functools

import jax
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from scipy.spatial import distance

from jaxreject import divergences, losses, policies, scores, workflow

KEY = jax.random.key(0)
LOGITS, LABELS, REFERENCE = oracles.outputs(3000)
PROBS = special.softmax(np.float64(LOGITS), -1)
JS = distance.jensenshannon(special.softmax(np.float64(REFERENCE), -1), PROBS, axis=-1) ** 2
MISSED = 3 * (1 - PROBS[np.arange(3000), LABELS])


def missed(logits):
    return 3 * (1 - jax.nn.softmax(logits))


def test_a_divergence_of_ones_own_sets_the_threshold_and_decides():
    policy = policies.fit(
        LOGITS, LABELS, REFERENCE, key=KEY, coverage=0.7, score=divergences.jensen_shannon
    )
    assert policy.needs_reference and policy.name == "jensen_shannon"
    decision = jax.jit(policy.decide)(LOGITS, REFERENCE)
    assert_array_equal(decision.rejected, np.quantile(JS, 0.7) < JS)
    assert policies.evaluate(policy, LOGITS, LABELS, REFERENCE).coverage == pytest.approx(0.7)
    assert policies.apply(policy, LOGITS, REFERENCE).rejected.mean() == pytest.approx(0.3)
    with pytest.raises(ValueError, match="needs the reference"):
        policy.decide(LOGITS)


@pytest.mark.parametrize(
    ("own", "name"),
    [(scores.kl, "kl"), (functools.partial(scores.bhattacharyya, lam=2.0), "bhattacharyya")],
)
def test_the_reference_comes_first_and_is_not_calibrated(own, name):
    fit = functools.partial(policies.fit, LOGITS, LABELS, REFERENCE, key=KEY, calibrate=True)
    assert_allclose(*(fit(coverage=0.6, score=x).threshold for x in (own, name)), rtol=1e-5)


def test_a_loss_of_ones_own_is_certified_and_evaluated_as_its_values_are():
    target = {"key": KEY, "risk": 0.8, "max_loss": 3}
    policy = policies.fit(LOGITS, LABELS, loss=missed, **target)
    score, rejected = policy.decide(LOGITS)[1:]
    as_log = policies.fit({"score": score, "loss": MISSED}, **target)
    assert 0.1 < rejected.mean() < 0.9
    assert_array_equal(rejected, as_log.decide(score).rejected)

    result = policies.evaluate(policy, LOGITS, LABELS)
    assert result.risk == pytest.approx(MISSED[~rejected].mean(), rel=1e-5)
    assert (result.loss, result.contradicted) == ("own", False)
    assert policies.evaluate(policy, LOGITS, np.roll(LABELS, 1)).contradicted


def test_both_work_under_vmap():
    def threshold(risk):
        options = {"score": scores.kl, "loss": missed, "max_loss": 3}
        return policies.fit(LOGITS, LABELS, REFERENCE, key=KEY, risk=risk, **options).threshold

    risks = np.float32([1.8, 2.0])
    assert_allclose(jax.jit(jax.vmap(threshold))(risks), [threshold(x) for x in risks], rtol=1e-6)


def test_a_row_in_no_class_loses_the_most():
    labels = np.where(np.arange(3000) % 20, LABELS, -1)
    options = {"loss": missed, "max_loss": 3, "other_label": -1}
    policy = policies.fit(LOGITS, labels, key=KEY, risk=1.5, **options)
    expected = np.where(labels < 0, 3, MISSED)[~policy.decide(LOGITS).rejected].mean()
    assert policies.evaluate(policy, LOGITS, labels).risk == pytest.approx(expected, rel=1e-5)


def test_a_score_that_takes_the_loss_gets_ones_own():
    policy = policies.fit(LOGITS, key=KEY, coverage=0.5, score="marginal", loss=missed)
    assert_allclose(policy.decide(LOGITS).score, 3 * (1 - (PROBS**2).sum(-1)), atol=1e-5)


def test_an_audit_takes_both():
    options = {"reference": REFERENCE, "score": scores.expected_error, "loss": missed}
    policy, _ = policies.audit(
        LOGITS, LABELS, np.ones(3000, bool), risk=1.5, key=KEY, max_loss=3, **options
    )
    assert policy.certificate.feasible
    assert MISSED[~policy.decide(LOGITS, REFERENCE).rejected].mean() < 1.5


def test_compare_ranks_by_both():
    result = policies.compare(
        LOGITS,
        LABELS,
        REFERENCE,
        key=KEY,
        learn=False,
        resamples=50,
        score=divergences.jensen_shannon,
        loss=missed,
        extra={"flatness": lambda logits: -logits.std(-1)},
    )
    own, flatness = result.scores["jensen_shannon"], result.scores["flatness"]
    assert own.aurc == pytest.approx(oracles.aurc(JS, MISSED), rel=1e-4)
    assert flatness.aurc == pytest.approx(oracles.aurc(-LOGITS.std(-1), MISSED), rel=1e-4)
    assert (own.needs_reference, flatness.needs_reference, result.loss) == (True, False, "own")
    again = policies.compare(LOGITS, LABELS, REFERENCE, key=KEY, learn=False, score=scores.kl)
    assert again.scores["own"].aurc == pytest.approx(again.scores["kl"].aurc)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"score": scores.kl}, "kl score needs a reference"),
        ({"score": scores.bhattacharyya}, r"takes \(reference, logits, lam\).*partial"),
        ({"loss": missed}, "needs `?max_loss"),
        ({"loss": missed, "max_loss": 1}, "loss"),
        ({"loss": lambda x: missed(x) - 1, "max_loss": 3}, "loss"),
        ({"loss": scores.entropy, "max_loss": 3}, "table in the shape of the logits"),
        ({"score": np.ones(3000)}, "as a log"),
        ({"loss": lambda logits, labels: logits}, "from logits alone"),
        ({"loss": np.ones((4, 4))}, "or a function from logits"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        policies.fit(LOGITS, LABELS, key=KEY, risk=0.9, **options)


def test_a_loss_that_is_code_decides_but_is_not_saved(tmp_path):
    path = tmp_path / "rejector.json"
    options = {"risk": 0.5, "loss": losses.brier, "max_loss": 2}
    rejector = workflow.fit(LOGITS, LABELS, **options)
    named = workflow.fit(LOGITS, LABELS, risk=0.5, loss="brier")
    assert rejector.threshold == named.threshold
    assert workflow.evaluate(rejector, LOGITS, LABELS).contradicted is False
    for save in (rejector.save, lambda x: workflow.fit(LOGITS, LABELS, out=x, **options)):
        with pytest.raises(ValueError, match="holds no code"):
            save(path)
    assert not path.exists()
