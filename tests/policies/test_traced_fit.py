"""A certified `fit` under JAX's transforms gives what it gives on the host."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from jaxreject import policies, workflow
from jaxreject.workflow._reports import rejectors

ROWS, SEEDS = 2400, 3
KEYS = jax.random.split(jax.random.key(5), SEEDS)
GROUPS = np.random.default_rng(0).choice(["north", "south", "tiny"], ROWS, p=[0.5, 0.495, 0.005])
IDS = np.arange(ROWS) // 3
COSTS = np.array([[0, 1, 2], [1, 0, 1], [3, 1, 0]])


def drawn(seed):
    rng = np.random.default_rng(seed)
    truth = 3 * rng.standard_normal((ROWS, 3))
    labels = (truth + rng.gumbel(size=truth.shape)).argmax(-1)
    logits = np.float32(2 * truth + rng.standard_normal(truth.shape))
    log = {"confidence": special.softmax(logits, -1).max(-1), "prediction": logits.argmax(-1)}
    return {
        "model": logits,
        "labels": labels,
        "reference": np.float32(truth),
        "log": log,
        "mask": rng.random(ROWS) < 0.8,
        "weights": rng.choice(np.float32([0, 2, 3]), ROWS),
        "risk": 0.12 + seed / 50,
    }


def fit(own, key, *, takes=(), shape=(ROWS,), **options):
    arrays = {name: own[name] for name in ("model", "labels", *takes)}
    arrays = jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), arrays)
    if "log" in takes:
        arrays["model"] = arrays.pop("log")
    if "mask" in takes:
        arrays["weights"] = arrays.pop("mask")
    target = {"risk": own["risk"]}
    if options.pop("by_misses", False):
        target = {"miss_rate": {0: own["risk"], 2: 0.1}}
    return policies.fit(**arrays, key=key, **target, **options)


FORMS = {
    "calibrated, with a mask": {"calibrate": True, "takes": ["mask"]},
    "groups, with weights": {"groups": GROUPS, "takes": ["weights"], "max_weight": 3.0},
    "per class, calibrated": {"per_class": True, "calibrate": True},
    "auto, on clusters": {"score": "auto", "clusters": IDS, "per": "cluster"},
    "auto, with a reference": {"score": "auto", "takes": ["reference", "mask"]},
    "costs, on the first axis": {"costs": COSTS, "shape": (800, 3), "takes": ["mask"]},
    "misses, in groups": {"by_misses": True, "groups": GROUPS, "takes": ["mask"]},
    "misses, on clusters": {"by_misses": True, "clusters": IDS, "per": "row"},
    "misses, from a log": {"by_misses": True, "takes": ["log", "weights"], "max_weight": 3.0},
}


def stacked(trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def rejected(policy, own):
    return policy.decide(
        own["model"] if policy.role is None else own["log"],
        own["reference"] if policy.needs_reference else None,
        group=GROUPS if policy.grouped_by == "group" else None,
    ).rejected


def certified(policy):
    """Its coverage, bound and feasibility, with the groups in the order of their names."""
    figures = np.array(policy.certificate[1:4])
    return figures if policy.groups is None else figures[:, np.argsort(policy.groups)]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.slow
def test_a_vmap_over_rows_targets_and_keys_gives_the_plain_fits(form):
    fitting = functools.partial(fit, **FORMS[form])
    samples = [drawn(seed) for seed in range(SEEDS)]
    traced = jax.jit(jax.vmap(fitting))(stacked(samples), KEYS)
    for seed, own in enumerate(samples):
        expected = fitting(own, KEYS[seed])
        found = jax.tree.map(lambda leaf, seed=seed: leaf[seed], traced)
        assert found.name == expected.name
        assert_allclose(found.temperature, expected.temperature, rtol=1e-5)
        assert_array_equal(rejected(found, own), rejected(expected, own))
        assert 0 < rejected(found, own).mean() < 1
        assert_allclose(certified(found), certified(expected), rtol=1e-4)
        assert found.certificate[4:] == expected.certificate[4:]
        assert found.profile.rows == expected.profile.rows
        assert found.profile.weighted == expected.profile.weighted


@pytest.mark.parametrize("by_misses", [False, True])
def test_a_traced_target_out_of_reach_rejects_every_row_and_claims_nothing(by_misses):
    own = drawn(0) | {"risk": 1e-4}
    fitting = functools.partial(fit, by_misses=by_misses)
    with pytest.raises(policies.UnreachableTarget):
        fitting(own, KEYS[0])
    policy = jax.jit(fitting)(own, KEYS[0])
    assert rejected(policy, own).all()
    assert not policy.certificate.feasible and np.isnan(policy.certificate.bound)
    assert not rejectors.guarantee(workflow.Rejector.from_policy(policy))
    feasible = jax.jit(fitting)(drawn(0), KEYS[0])
    assert "Certified" in rejectors.guarantee(workflow.Rejector.from_policy(feasible))[0]


@pytest.mark.slow
def test_a_traced_choice_decides_under_jit_and_is_saved_by_its_name(tmp_path):
    own = drawn(0)
    fitting = functools.partial(fit, score="auto", takes=["reference"])
    expected, policy = fitting(own, KEYS[0]), jax.jit(fitting)(own, KEYS[0])
    assert (policy.score, policy.name) == ("auto", expected.name)
    assert_array_equal(jax.jit(rejected)(policy, own), rejected(expected, own))

    workflow.Rejector.from_policy(policy).save(tmp_path / "rejector.json")
    loaded = workflow.Rejector.load(tmp_path / "rejector.json").policy
    assert loaded.score == expected.score and loaded.certificate.feasible
    assert_array_equal(rejected(loaded, own), rejected(expected, own))
    judged = policies.evaluate(policy, own["model"], own["labels"], own["reference"])
    assert judged.coverage == pytest.approx(1 - rejected(expected, own).mean())

    other = dataclasses.replace(policy.learned, place=0.0)
    changed = dataclasses.replace(policy, learned=other)
    assert changed.name == "least_confidence" != policy.name
    assert not changed.certificate.feasible
    assert not policies.Policy.from_dict(changed.to_dict()).certificate.feasible


def test_a_traced_fit_of_a_float64_log_certifies_the_scores_that_it_compares():
    log = {"score": 1 + np.arange(2000) * 1e-10, "correct": np.arange(2000) < 1500}

    def fitting(risk):
        return policies.fit(log, key=KEYS[0], risk=risk)

    policy = jax.jit(fitting)(0.05)
    accepted = ~policy.decide(log).rejected
    assert not policy.float64 and policy.certificate.feasible
    assert accepted.mean() == pytest.approx(policy.certificate.coverage)
    assert log["correct"][accepted].all()


def test_a_learned_score_stays_on_the_host():
    with pytest.raises(ValueError, match="learned score is fitted on the host"):
        jax.jit(functools.partial(fit, score="learned", takes=["reference"]))(drawn(0), KEYS[0])


def test_a_policy_of_an_empty_mask_can_be_checked_and_saved(tmp_path):
    rng = np.random.default_rng(0)
    log, key = {"score": rng.random(200), "correct": np.ones(200)}, jax.random.key(0)
    policy = jax.jit(lambda mask: policies.fit(log, key=key, risk=0.2, weights=mask))(np.zeros(200))
    found = policies.evaluate(policy, log)
    assert (found.coverage, found.drift) == (0, None)
    workflow.Rejector.from_policy(policy).save(tmp_path / "r.json")
    assert workflow.apply(tmp_path / "r.json", log).rejected.all()


def test_named_groups_have_one_order_whether_or_not_the_mask_is_traced():
    rng = np.random.default_rng(0)
    log, groups = {"score": rng.random(60)}, np.array(["a", "b", "c"] * 20)

    def fit(mask):
        return policies.fit(log, key=jax.random.key(0), coverage=0.5, groups=groups, weights=mask)

    mask = 1.0 * (np.arange(60) > 0)
    assert fit(mask).groups == jax.jit(fit)(mask).groups == ("a", "b", "c")
