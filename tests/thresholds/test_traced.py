"""`certify` under JAX's transforms gives what it gives on the host."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from jaxreject import thresholds

SEEDS = 8
FORMS = (
    "plain",
    "ties",
    "nan",
    "mask",
    "weights",
    "max_loss",
    "first axis",
    "first axis with a mask",
    "first axis per cluster",
    "ids",
    "ids per row with weights",
)


def drawn(form, seed):
    """The arguments that are traced."""
    rng = np.random.default_rng(seed)
    shape = (300, 6) if "first axis" in form else (1800,)
    score = np.float32(rng.standard_normal(shape))
    loss = np.float32(rng.random(shape) < special.expit(2 * score - 2.5))
    given = {"risk": rng.choice([0.002, 0.08, 0.12, 0.3]), "delta": rng.choice([0.05, 0.2])}
    if form in ("ties", "weights", "ids"):
        score = np.round(4 * score)
    if form == "nan":
        score[:300] = rng.choice([np.nan, np.inf, -np.inf], 300)
    if "mask" in form:
        given["weights"] = rng.random(shape) < 0.8
        loss[~given["weights"]] = np.nan
    if "weights" in form:
        given |= {"weights": rng.choice(np.float32([0, 0.7, 2, 3]), shape), "max_weight": 3.0}
    if form == "max_loss":
        loss *= np.float32(rng.uniform(3, 7, shape))
        given |= {"max_loss": 7.0, "risk": 5 * given["risk"]}
    return given | {"score": score, "loss": loss}


def certifying(form):
    """With the arguments that cannot be traced."""
    static = {}
    if "ids" in form:
        static["clusters"] = np.random.default_rng(0).integers(500, size=1800).astype(str)
        static["per"] = "cluster"
    if "per" in form:
        static["per"] = "row" if "per row" in form else "cluster"
    return functools.partial(thresholds.certify, **static)


def stacked(trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def assert_same(found, expected):
    assert found.per == expected.per
    assert_array_equal(found.threshold, expected.threshold)
    assert_array_equal(found.feasible, expected.feasible)
    assert_array_equal(found.clusters, expected.clusters)
    assert_array_equal(found.length, expected.length)
    assert_allclose(found.coverage, expected.coverage, rtol=1e-5)
    assert_allclose(found.bound, expected.bound, rtol=1e-4)


@pytest.mark.parametrize("form", FORMS)
def test_a_vmap_over_rows_targets_and_keys_gives_the_plain_calls(form):
    certify = certifying(form)
    samples = [drawn(form, seed) for seed in range(SEEDS)]
    keys = jax.random.split(jax.random.key(3), SEEDS)
    expected = stacked([certify(**own, key=key) for own, key in zip(samples, keys, strict=True)])
    assert 0 < expected.feasible.sum() < SEEDS
    assert_same(jax.jit(jax.vmap(certify))(**stacked(samples), key=keys), expected)


@pytest.mark.parametrize("form", ["weights", "first axis with a mask"])
def test_scan_and_export(form):
    certify = certifying(form)
    samples = [drawn(form, seed) for seed in range(3)]
    expected = stacked([certify(**own) for own in samples])

    @jax.jit
    def scanned(given):
        return jax.lax.scan(lambda _, own: (None, certify(**own)), None, given)[1]

    saved = jax.export.export(scanned)(stacked(samples)).serialize()
    assert_same(jax.export.deserialize(saved).call(stacked(samples)), expected)


@pytest.mark.slow
def test_only_the_target_need_be_traced():
    given = drawn("ties", 0)
    risks = np.array([0.001, 0.05, 0.1])

    def certify(risk):
        return thresholds.certify(given["score"], given["loss"], risk)

    assert_same(jax.vmap(certify)(risks), stacked(list(map(certify, risks))))


def test_in_float64(x64):
    score, loss = 1 + np.arange(1000) * 1e-12, np.arange(1000) >= 900
    assert_same(
        jax.jit(thresholds.certify)(score, loss, 0.05), thresholds.certify(score, loss, 0.05)
    )


def test_a_certificate_passes_through_jit():
    given = drawn("first axis per cluster", 1) | {"risk": 0.2}
    certificate = certifying("first axis per cluster")(**given)
    assert certificate.per == "cluster" and certificate.feasible
    assert_same(jax.jit(lambda own: own)(certificate), certificate)


def test_a_training_loss_may_hold_a_certificate():
    given = drawn("plain", 0)

    def above(scale):
        threshold = thresholds.certify(scale * given["score"], given["loss"], 0.1).threshold
        return scale * (scale * given["score"] >= threshold).mean()

    expected = 1 - thresholds.certify(given["score"], given["loss"], 0.1).coverage
    assert_allclose(jax.grad(above)(1.0), expected, rtol=1e-6)


def test_a_wrong_traced_value_certifies_nothing():
    right = {"loss": np.zeros(200), "risk": 0.5, "delta": 0.1, "weights": np.ones(200)}
    wrong = [
        {"loss": np.r_[2, np.zeros(199)]},
        {"loss": np.r_[np.nan, np.zeros(199)]},
        {"risk": 1.5},
        {"delta": 0.0},
        {"weights": np.r_[0.5, np.ones(199)]},
        {"weights": np.zeros(200)},
    ]
    certify = jax.jit(functools.partial(thresholds.certify, np.arange(200.0)))
    assert certify(**right).feasible
    for change in wrong:
        found = certify(**right | change)
        assert not found.feasible and np.isnan(found[:3]).all(), change


def test_more_rows_than_float32_can_count_are_refused():
    rows = jax.ShapeDtypeStruct((2**24 + 1,), np.float32)
    with pytest.raises(ValueError, match="enable float64"):
        jax.eval_shape(thresholds.certify, rows, rows, 0.1)
