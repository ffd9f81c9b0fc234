"""`policies.fit` and `Policy`, on arrays alone."""

import dataclasses
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

from jaxreject import policies, thresholds

KEY, ROWS = jax.random.key(0), 2000
MODEL, LABELS, REFERENCE = oracles.outputs(ROWS)
PROBS, SAID = special.softmax(np.float64(MODEL), -1), MODEL.argmax(-1)
DOUBT, ERROR = 1 - PROBS.max(-1), SAID != LABELS
RNG = np.random.default_rng(1)
GROUPS, WEIGHTS = RNG.integers(3, size=ROWS), RNG.integers(3, size=ROWS)
FEATURES = np.float32(RNG.standard_normal((ROWS, 2)) + ERROR[:, None] * [3, 0])
COSTS = np.array([[0.0, 1, 2, 1], [9, 0, 5, 4], [3, 1, 0, 1], [1, 1, 1, 0]])
LOG = {"confidence": np.float32(1 - DOUBT), "prediction": SAID}


def fit(*inputs, **options):
    return policies.fit(*inputs, key=KEY, **options)


def stacked(each):
    return jax.tree.map(lambda *x: jnp.stack(x), *each)


def least_accepted(score, coverage):
    return score <= np.sort(score)[int(np.ceil(coverage * score.size - 1e-9)) - 1]


def test_policies_of_several_coverages_stack_under_vmap_and_pass_into_jit():
    coverages = (0.0, 0.3, 0.8, 1.0)
    each = [fit(MODEL, coverage=x) for x in coverages]
    together = jax.jit(jax.vmap(lambda policy: policy.decide(MODEL)))(stacked(each))
    for rejected, coverage in zip(together.rejected, coverages, strict=True):
        assert_array_equal(~rejected, least_accepted(DOUBT, coverage) & (coverage > 0))
    alone = jax.jit(policies.Policy.decide)(each[2], MODEL[7])
    assert (alone.prediction, alone.rejected) == (SAID[7], together.rejected[2, 7])
    assert_allclose(alone.score, DOUBT[7], rtol=1e-5)
    with pytest.raises(ValueError, match=r"under jax\.vmap"):
        stacked(each).decide(MODEL)


@pytest.mark.parametrize("options", [{}, {"groups": GROUPS}, {"calibrate": True}])
def test_the_target_leaves_the_tree_as_it_is(options):
    targets = {"coverage": 0.5}, {"cost": 0.3}, {"risk": 0.2}, {"miss_rate": {1: 0.2}}
    each = [fit(MODEL, LABELS, **x, **options) for x in targets]
    assert len({jax.tree.structure(x) for x in each}) == 1
    assert np.unique(stacked(each).threshold.reshape(4, -1)[:, 0]).size == 4


def test_the_score_has_gradients_in_the_parameters(x64):
    model, reference = np.float64(MODEL[:20]), np.float64(REFERENCE[:20])
    policy = fit(model, LABELS[:20], reference, coverage=0.5, calibrate=True, lam=3.0)
    slope = jax.grad(lambda x: x.decide(model, reference).score.sum())(policy)

    def total(point):
        temperature, lam = point
        rows = zip(reference, model, strict=True)
        scaled = ((p, [x / temperature for x in oracles.exact(q)]) for p, q in rows)
        return sum(oracles.bhattacharyya(p, q, 1 - 1 / lam) for p, q in scaled)

    point = [policy.temperature, 3.0]
    expected = [float(oracles.derivative(total, point, i)) for i in range(2)]
    assert_allclose([slope.temperature, slope.lam], expected, rtol=1e-9)
    assert slope.threshold == 0 and policy.threshold.dtype == np.float64


def test_a_learned_score_finds_the_feature_and_has_gradients_in_its_arrays():
    policy = fit(MODEL, LABELS, features=FEATURES, coverage=0.7)

    def total(policy):
        return policy.decide(MODEL, features=FEATURES).score.sum()

    score = policy.decide(MODEL, features=FEATURES).score
    assert oracles.aurc(score, ERROR) < oracles.aurc(DOUBT, ERROR) / 2
    assert jax.grad(total)(policy).learned.levels.sum() == pytest.approx(ROWS)


@pytest.mark.parametrize(
    ("inputs", "options"),
    [
        ({"model": MODEL}, {"per_class": True, "costs": COSTS}),
        ({"model": MODEL, "reference": REFERENCE}, {"calibrate": True}),
        ({"model": LOG, "features": FEATURES}, {}),
        ({"model": MODEL, "group": GROUPS}, {"score": lambda z: -jnp.ptp(z, -1)}),
    ],
)
def test_decide_is_exported_for_any_number_of_rows(inputs, options):
    given = {"groups" if name == "group" else name: x for name, x in inputs.items()}
    policy = fit(labels=LABELS, coverage=0.7, **given, **options)
    (rows,) = jax.export.symbolic_shape("rows")
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((rows, *x.shape[1:]), x.dtype), jax.device_put(inputs)
    )
    blob = jax.export.export(jax.jit(lambda x: policy.decide(**x)))(shapes).serialize()
    exported, plain = jax.export.deserialize(blob).call(inputs), policy.decide(**inputs)
    assert_array_equal(exported.prediction, plain.prediction)
    assert_array_equal(exported.rejected, plain.rejected)
    assert plain.rejected.mean() == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": WEIGHTS, "calibrate": True, "loss": "brier"},
        {"per_class": True, "costs": COSTS},
        {"reference": REFERENCE, "labels": None, "score": "entropy", "costs": COSTS},
        {"model": LOG, "weights": WEIGHTS > 0, "labels": np.where(WEIGHTS, LABELS, -100)},
        {"model": {"score": DOUBT, "correct": ~ERROR}, "labels": None, "groups": GROUPS},
        {"model": np.log(RNG.multinomial(5, PROBS) + 0.5), "score": "entropy"},
    ],
)
@pytest.mark.parametrize("target", ["coverage", "cost"])
def test_fit_under_jit_and_vmap_gives_the_policy_of_a_plain_call(options, target):
    options = {"model": MODEL, "labels": LABELS} | options
    arrays = {
        x: options.pop(x) for x in ("model", "labels", "reference", "weights") if x in options
    }

    def traced(arrays, value):
        return fit(**arrays, **options, **{target: value})

    values = np.float32([0.25, 0.75])
    together = jax.jit(jax.vmap(traced, (None, 0)))(arrays, values)
    expected = stacked([traced(arrays, float(x)) for x in values])
    assert jax.tree.structure(together) == jax.tree.structure(expected)
    for one, other in zip(jax.tree.leaves(together), jax.tree.leaves(expected), strict=True):
        assert_allclose(one, other, rtol=1e-5)


@pytest.mark.slow
def test_fit_on_arrays_that_are_closed_over_or_mapped():
    expected = [fit(x, LABELS, cost=0.3, groups=GROUPS).threshold for x in (MODEL, REFERENCE)]
    mapped = jax.vmap(lambda x: fit(x, LABELS, cost=0.3, groups=GROUPS))
    assert_allclose(mapped(np.stack([MODEL, REFERENCE])).threshold, expected, rtol=1e-5)
    closed = jax.jit(lambda: fit(MODEL, LABELS, cost=0.3, groups=GROUPS))
    assert_allclose(closed().threshold, expected[0], rtol=1e-5)
    swept = jax.vmap(lambda cost: fit(MODEL, LABELS, cost=cost, groups=GROUPS))
    assert_allclose(swept(np.float32([0.3])).threshold[0], expected[0], rtol=1e-5)
    assert np.isnan(jax.jit(lambda y: fit(MODEL, y, cost=0.3))(LABELS + 1).threshold)
    assert np.isnan(jax.jit(lambda x: fit(MODEL, coverage=x))(1.5).threshold)
    for options in ({"risk": 0.2}, {"cost": 0.3, "score": "auto"}):
        closed = jax.jit(lambda options=options: fit(MODEL, LABELS, **options))
        assert_allclose(closed().threshold, fit(MODEL, LABELS, **options).threshold, rtol=1e-5)
    with pytest.raises(ValueError, match="groups cannot be traced"):
        jax.jit(lambda x: fit(MODEL, coverage=0.5, groups=x))(GROUPS)


def test_a_cost_and_a_temperature_are_the_best_by_brute_force():
    policy = fit(MODEL, LABELS, cost=0.5, costs=COSTS, calibrate=True, weights=WEIGHTS)

    def log_loss(temperature):
        log_probs = special.log_softmax(np.float64(MODEL) / temperature, -1)
        return -WEIGHTS @ log_probs[range(ROWS), LABELS]

    best = optimize.minimize_scalar(log_loss, bounds=(0.1, 10), options={"xatol": 1e-8}).x
    assert_allclose(policy.temperature, best, rtol=1e-4)
    expected = special.softmax(np.float64(MODEL) / best, -1) @ COSTS
    paid, decision = COSTS[LABELS, expected.argmin(-1)], policy.decide(MODEL)
    assert_array_equal(decision.prediction, expected.argmin(-1))
    risks = [WEIGHTS @ np.where(expected.min(-1) >= x, 0.5, paid) for x in expected.min(-1)]
    assert WEIGHTS @ np.where(decision.rejected, 0.5, paid) == min(risks)


def test_each_group_is_certified_at_its_share_of_delta():
    groups = np.where(np.arange(ROWS) < 9, 4, GROUPS)  # 3 has no rows, and 4 too few
    policy, expected = fit(LOG, LABELS, risk=0.2, groups=groups), np.ones(ROWS, bool)
    for own in (groups == x for x in range(3)):
        score = -LOG["confidence"][own]
        expected[own] = score >= thresholds.certify(score, ERROR[own], 0.2, 0.05 / 4).threshold
    assert 0.2 < expected.mean() < 0.8
    assert_array_equal(policy.decide(LOG, group=groups).rejected, expected)
    sure = policy.decide(np.ones(7), group=[0, 2, 3, 4, 5, -1, 0.5])
    assert sure.rejected.tolist() == [False, False, *[True] * 5]


def test_a_miss_rate_affords_the_errors_of_the_exact_test():
    rejected = fit(MODEL, LABELS, miss_rate={2: 0.1}).decide(MODEL).rejected
    missed, count = (~rejected & ERROR)[LABELS == 2].sum(), (LABELS == 2).sum()
    assert stats.binom.cdf(missed, count, 0.1) <= 0.05 < stats.binom.cdf(missed + 1, count, 0.1)
    with pytest.raises(policies.UnreachableTarget, match="2995 rows of the class"):
        fit(MODEL, LABELS, miss_rate={2: 0.001})


def test_a_score_of_ones_own_sees_the_calibrated_logits():
    policy = fit(MODEL, LABELS, score=lambda z: -jnp.ptp(z, -1), calibrate=True, coverage=0.5)
    decision = jax.jit(policies.Policy.decide)(policy, MODEL)
    assert_allclose(decision.score * policy.temperature, -np.ptp(MODEL, axis=-1), rtol=1e-5)
    assert_array_equal(~decision.rejected, least_accepted(-np.ptp(MODEL, axis=-1), 0.5))

    def threshold(scale):
        return fit(MODEL, score=lambda z: scale * z[..., 0], coverage=0.5).threshold

    assert_allclose(jax.grad(threshold)(2.0), np.median(MODEL[:, 0]), rtol=1e-5)


def test_padded_rows_on_several_axes_are_absent():
    kept = WEIGHTS > 0
    model = np.where(kept[:, None], MODEL, np.nan).reshape(20, 100, 4)
    labels, mask = np.where(kept, LABELS, -100).reshape(20, 100), kept.reshape(20, 100)
    padded = fit(model, labels, weights=mask, cost=0.3)
    assert padded.threshold == fit(MODEL[kept], LABELS[kept], cost=0.3).threshold
    assert padded.decide(model).rejected[~mask].all()


@pytest.mark.parametrize("names", [np.array(["b", "a", "d", "c"]), np.array([-1, 1, 7.5, 0])])
def test_a_logs_answers_may_be_anything_that_can_be_equal(names):
    log = LOG | {"prediction": names[SAID]}
    policy = fit(log, names[LABELS], cost=0.3)
    assert policy.threshold == fit({"confidence": 1 - DOUBT, "correct": ~ERROR}, cost=0.3).threshold
    assert_array_equal(policy.decide(log).prediction, names[SAID])
    by_name = fit(log, names[LABELS], cost=0.3, per_class=True).decide(log)
    by_number = fit(LOG, LABELS, cost=0.3, per_class=True).decide(LOG)
    assert_array_equal(by_name.rejected, by_number.rejected)
    by_name = fit(log, names[LABELS], miss_rate={names[2].item(): 0.1})
    assert by_name.threshold == fit(LOG, LABELS, miss_rate={2: 0.1}).threshold


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"risk": 0.1}, "exactly one"),
        ({"coverage": 80}, "between 0 and 1"),
        ({"delta": 0.1}, "delta goes with"),
        ({"labels": LABELS + 1}, "from 0 to 3"),
        ({"labels": LABELS[1:]}, "labels has shape"),
        ({"labels": None, "calibrate": True}, "give labels or reference"),
        ({"reference": MODEL[:, :3]}, "numbers of classes"),
        ({"reference": MODEL[1:]}, "do not broadcast"),
        ({"score": "kl"}, "give reference"),
        ({"score": "best"}, "one of"),
        ({"score": jnp.exp}, "one number a row"),
        ({"score": "entropy", "features": FEATURES}, "only a learned score"),
        ({"model": {"confidence": DOUBT}}, "no prediction to set against labels"),
        ({"model": {"sureness": DOUBT}}, "is not a role"),
        ({"model": {"score": DOUBT, "correct": 2 * ERROR}, "labels": None}, "correct is 2"),
        ({"model": LOG, "score": jnp.ptp}, "a prediction log lacks"),
        ({"model": MODEL[:0], "labels": None}, "empty"),
        ({"costs": COSTS[:3]}, "costs has shape"),
        ({"groups": GROUPS[1:]}, "groups has shape"),
        ({"groups": GROUPS, "per_class": True}, "not both"),
        ({"weights": -WEIGHTS}, "weight is -"),
        ({"coverage": None, "risk": 0.2, "weights": WEIGHTS}, "needs max_weight"),
        ({"coverage": None, "miss_rate": {4: 0.1}}, "classes from 0"),
    ],
)
def test_bad_arguments_of_fit_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        fit(**{"model": MODEL, "labels": LABELS, "coverage": 0.5} | options)


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        ({}, {"model": MODEL[:, :3]}, r"give \[..., 4\]"),
        ({}, {"model": LOG}, "not a prediction log"),
        ({}, {"reference": MODEL}, "takes no reference"),
        ({}, {"features": FEATURES}, "takes no features"),
        ({}, {"group": GROUPS}, "leave out group"),
        ({"grouped_by": "group"}, {}, "give group"),
    ],
)
def test_decide_refuses_what_it_would_misread_or_ignore(change, arguments, message):
    policy = dataclasses.replace(fit(MODEL, coverage=0.5), **change)
    with pytest.raises(ValueError, match=message):
        policy.decide(**{"model": MODEL} | arguments)


def test_the_library_needs_nothing_of_the_commands():
    code = """
import sys, jax, numpy as np
from jaxreject import monitoring, policies
key, logits = jax.random.key(0), np.random.default_rng(0).normal(0, 3, (400, 3))
fit = lambda **options: policies.fit(logits, logits.argmax(-1), key=key, **options)
fit(risk=0.2, groups=np.arange(400) % 2), fit(miss_rate={0: 0.2})
swept = jax.vmap(lambda x: fit(coverage=x))(np.float32([0.2, 0.8]))
jax.jit(jax.vmap(jax.grad(lambda x: x.decide(logits).score.sum())))(swept)
jax.export.export(jax.jit(fit(cost=0.1).decide))(logits).serialize()
assert monitoring.drift(logits, logits + 9).drifted
assert not {"jaxreject.workflow", "pyarrow", "matplotlib", "flax", "sklearn"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
