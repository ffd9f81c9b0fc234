"""Every public function of the pure core, under each transformation and dtype."""

import functools
import inspect
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreject as jr
from jaxreject import (
    calibration,
    cascades,
    deferral,
    divergences,
    ideal,
    losses,
    metrics,
    ratio,
    rejectors,
    scores,
    speculative,
    surrogates,
    thresholds,
)
from jaxreject._core import library

# Each takes two [6, 3] tables and a number between 0 and 1.
CALLS = {
    jr.logits_from_probs: lambda f, p, q, t: f(abs(p)),
    divergences.kl: lambda f, p, q, t: f(p, q),
    divergences.bhattacharyya: lambda f, p, q, t: f(p, q, t),
    divergences.bhattacharyya_coefficient: lambda f, p, q, t: f(p, q, t),
    divergences.renyi: lambda f, p, q, t: f(p, q, 3 * t),
    divergences.chernoff: lambda f, p, q, t: f(p, q),
    divergences.total_variation: lambda f, p, q, t: f(p, q),
    divergences.jensen_shannon: lambda f, p, q, t: f(p, q),
    divergences.normal_kl: lambda f, p, q, t: f(p, 1 + q**2, q, t + p**2),
    divergences.normal_bhattacharyya: lambda f, p, q, t: f(p, 1 + q**2, q, 1 + p**2, t),
    surrogates.softmax: lambda f, p, q, t: f(p, jnp.arange(p.shape[0]) % 2, abs(q[:, 0]) / 8),
    surrogates.one_vs_all: lambda f, p, q, t: f(p, jnp.arange(p.shape[0]) % 2, t),
    surrogates.gambler: lambda f, p, q, t: f(p, jnp.arange(p.shape[0]) % 2, 1 + t),
    surrogates.two_stage: lambda f, p, q, t: f(p, abs(q) / 8, abs(p) / 8),
    surrogates.selective_net: lambda f, p, q, t: f(p, q, t),
    losses.zero_one: lambda f, p, q, t: f(p),
    losses.soft_zero_one: lambda f, p, q, t: f(p),
    losses.log_loss: lambda f, p, q, t: f(p),
    losses.brier: lambda f, p, q, t: f(p),
    losses.cost_sensitive: lambda f, p, q, t: f(p, q[0][:, None] * q[1][None]),
    losses.relative_log_loss: lambda f, p, q, t: f(p, q),
    losses.at_labels: lambda f, p, q, t: f(p, jnp.arange(p.shape[0]) % 3),
    scores.marginal: lambda f, p, q, t: f(p, q),
    scores.joint: lambda f, p, q, t: f(p, q, t),
    scores.bhattacharyya: lambda f, p, q, t: f(p, q, 1 + t),
    scores.kl_and_bhattacharyya: lambda f, p, q, t: f(p, q, 1 + t),
    scores.expected_error: lambda f, p, q, t: f(p, q),
    scores.least_confidence: lambda f, p, q, t: f(p),
    scores.kl: lambda f, p, q, t: f(p, q),
    scores.error_log_odds: lambda f, p, q, t: f(p),
    scores.gini: lambda f, p, q, t: f(p),
    scores.energy: lambda f, p, q, t: f(p),
    scores.entropy: lambda f, p, q, t: f(p),
    scores.margin: lambda f, p, q, t: f(p),
    scores.logit_margin: lambda f, p, q, t: f(p),
    scores.nearest: lambda f, p, q, t: (f(p, q, 1), f(p, q, 1, metric="euclidean")),
    ratio.neighbours: lambda f, p, q, t: f(
        jnp.outer(p[0], p[1]), jnp.outer(q[0], q[1]) + q[2][None], k=2
    ).log_ratio(p + q),
    scores.max_logit_pnorm: lambda f, p, q, t: f(p, 2 + t),
    scores.mutual_information: lambda f, p, q, t: f(jnp.stack([p, q], 1)),
    scores.from_hidden: lambda f, p, q, t: f(
        scores.kl, (p, jnp.outer(q[0], q[1])), (q[:, :2], jnp.outer(p[0, :2], p[1]))
    ),
    scores.of_sequence: lambda f, p, q, t: (f(p, t, where=q > -1), f(p), f(q, "max")),
    speculative.ideal: lambda f, p, q, t: f(p, q, t),
    speculative.price_for_rate: lambda f, p, q, t: f(p, q, t / 4),
    speculative.diff: lambda f, p, q, t: f(p, q),
    speculative.opt: lambda f, p, q, t: f(p, q),
    speculative.defer: lambda f, p, q, t: f(p, q, p[:, 0], t),
    speculative.mixture: lambda f, p, q, t: f(p, q, t),
    speculative.accept: lambda f, p, q, t: f(
        jnp.stack([p, q], 1), q[:, None], q.argmax(-1)[:, None], key=jax.random.key(0)
    ),
    rejectors.reject: lambda f, p, q, t: f(p, t),
    rejectors.chow: lambda f, p, q, t: f(p, q, t),
    rejectors.density_ratio: lambda f, p, q, t: f(p, t),
    rejectors.kl: lambda f, p, q, t: f(p, q, t),
    rejectors.bhattacharyya: lambda f, p, q, t: f(p, q, 2.0, t / 8),
    rejectors.predict: lambda f, p, q, t: f(p, q[:, 0] > 0),
    thresholds.for_coverage: lambda f, p, q, t: f(p, t),
    thresholds.for_cost: lambda f, p, q, t: f(p, abs(q) / 4, t),
    thresholds.soft_for_coverage: lambda f, p, q, t: f(p, t, t / 2),
    rejectors.soft: lambda f, p, q, t: f(p, q, t),
    calibration.fit_temperature: lambda f, p, q, t: f(p, jnp.exp(p + q / 4)),
    calibration.apply_temperature: lambda f, p, q, t: f(p, t),
    calibration.calibration_error: lambda f, p, q, t: f(p, jnp.arange(p.shape[0]) % 3),
    cascades.soft_route: lambda f, p, q, t: f(p, q[0, :2], t),
    deferral.features: lambda f, p, q, t: f(p),
    ratio.from_probability: lambda f, p, q, t: f(abs(p) / 8, t),
    ratio.to_probability: lambda f, p, q, t: f(abs(p), t),
    ratio.bregman: lambda f, p, q, t: f(jnp.exp, p, q),
    ratio.regret: lambda f, p, q, t: f(ratio.LOGISTIC, abs(p) / 8, t),
    ratio.ratio_regret: lambda f, p, q, t: f(ratio.KLIEP, abs(p), abs(q), t),
    ratio.linear_lsif: lambda f, p, q, t: f(p, q, ridge=t).ratio(q),
    metrics.risk_coverage: lambda f, p, q, t: f(p, q),
    ratio.objective: lambda f, p, q, t: f(ratio.KLIEP, p, t * q[:, 0]),
    metrics.failure_auroc: lambda f, p, q, t: f(p, abs(q) / 8),
    metrics.bootstrap: lambda f, p, q, t: f(
        metrics.aurc, {"a": p, "b": -p}, t * q, key=jax.random.key(0), baseline="a", resamples=20
    ),
    metrics.aurc: lambda f, p, q, t: f(p, q),
    metrics.augrc: lambda f, p, q, t: f(p, q),
    metrics.excess_aurc: lambda f, p, q, t: f(p, q),
    metrics.selective_risk: lambda f, p, q, t: f(abs(p) / 8, q),
    metrics.soft_selective_risk: lambda f, p, q, t: f(p, q, t, t / 2),
    metrics.soft_aurc: lambda f, p, q, t: f(p, q, t),
    metrics.soft_deferral_risk: lambda f, p, q, t: f(p, q, p * q, t, t / 2),
    metrics.rejection_risk: lambda f, p, q, t: f(abs(p) / 8, q, t),
    metrics.deferral_curve: lambda f, p, q, t: f(p, q, -q),
    ideal.log_ratio: lambda f, p, q, t: f(p, q, t, divergence=ideal.alpha_divergence(t + 0.37)),
    ideal.marginal_log_ratio: lambda f, p, q, t: f(p, q, t),
    ideal.joint_log_ratio: lambda f, p, q, t: f(p, q, t),
    ideal.marginal_normalizer: lambda f, p, q, t: f(p, q, t),
    ideal.joint_normalizer: lambda f, p, q, t: f(p, q, t),
    ideal.objective: lambda f, p, q, t: f(p + q, p, q, t, divergence=ideal.alpha_divergence(t)),
    ideal.descend: lambda f, p, q, t: f(p, q, t)[:2],
    ideal.bisect: lambda f, p, q, t: f(p, q, t, divergence=ideal.alpha_divergence(3 * t))[:2],
    ideal.newton: lambda f, p, q, t: f(
        p,
        q,
        1 + t,
        divergence=ideal.alpha_divergence(1 + t / 4),
        constraints=(jnp.eye(3, 1, dtype=p.dtype)[None], jnp.asarray(t / 2)[None]),
    )[:2],
    ideal.lam_for_radius: lambda f, p, q, t: f(p, q, t),
    ideal.tau_from_cost: lambda f, p, q, t: f(p, 1 + t, q[0]),
    ideal.cost_from_tau: lambda f, p, q, t: f(abs(p), t, q[0]),
    ideal.kappa_from_tau: lambda f, p, q, t: f(abs(p), t, q[0], joint=True),
    ideal.tau_from_kappa: lambda f, p, q, t: f(p, 1 + t, q[0], joint=True),
    ideal.matched_tau: lambda f, p, q, t: f(abs(p), 1 + t, q[0], q[1]),
}
WEIGHTED = [f for f in CALLS if "weights" in inspect.signature(f).parameters]


def weighted(f):
    """The call with weights that vary with the tables, a third of them 0."""

    def call(g, p, q, t):
        weights = jnp.where(jnp.arange(p.shape[0])[:, None] % 3 == 1, 0, 1 + q**2)
        weights = (
            weights[:, 0]
            if f.__module__.split(".")[1] in ("calibration", "speculative")
            else weights
        )
        return CALLS[f](functools.partial(f, weights=weights), p, q, t)

    named = functools.update_wrapper(functools.partial(f), f)
    named.__name__ += "_weighted"
    return named, call


def power(t, alpha):
    alpha = jnp.asarray(alpha, t.dtype)
    return t**alpha - 1 - alpha * (t - 1)


def solved_log_ratio(p, q, t):
    return ideal.joint_log_ratio(p, q, 1 + t, divergence=ideal.f_divergence(power, 1 + t))


solved_log_ratio.__module__ = ideal.__name__
CALLS |= dict(map(weighted, WEIGHTED)) | {solved_log_ratio: lambda f, p, q, t: f(p, q, t)}
# These build or train objects, run on the host or have a surrogate gradient. The transforms of
# `thresholds.certify` are tested in thresholds/test_traced.py.
NOT_ARRAY_FUNCTIONS = {
    cascades.certify,
    cascades.choose,
    cascades.evaluate,
    cascades.fit,
    cascades.for_budget,
    cascades.frontier,
    deferral.fit_to_expert,
    deferral.fit_to_reference,
    ratio.fit,
    ratio.from_weight,
    ratio.kliep,
    ratio.p_classification,
    ratio.power,
    ratio.ulsif,
    ideal.alpha_divergence,
    ideal.f_divergence,
    ideal.half_secant,
    rejectors.straight_through,
    thresholds.audit,
    thresholds.certify,
    thresholds.rows_needed,
}
# These give no float, but a mask or classes of this kind of dtype.
DECISIONS = {
    rejectors.bhattacharyya: "b",
    rejectors.chow: "b",
    rejectors.density_ratio: "b",
    rejectors.kl: "b",
    rejectors.reject: "b",
    rejectors.predict: "i",
    speculative.accept: "i",
}
P, Q = np.random.default_rng(1).standard_normal((2, 6, 3))
DIRECTION = np.random.default_rng(2).standard_normal((2, 6, 3))


def each_of(functions):
    return pytest.mark.parametrize(
        "f", functions, ids=lambda f: f"{f.__module__.split('.')[1]}.{f.__name__}"
    )


each = each_of(CALLS)
each_decision = each_of(DECISIONS)
each_continuous = each_of([f for f in CALLS if f not in DECISIONS])


def floats(result):
    leaves = [x for x in jax.tree.leaves(result) if jnp.issubdtype(x.dtype, jnp.floating)]
    assert leaves, "a function that gives no float belongs in DECISIONS"
    return leaves


def assert_same(found, expected):
    """A NaN matches nothing, since a call that gave only NaN would otherwise always pass."""
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        assert_allclose(a, b, rtol=1e-5, atol=1e-5, equal_nan=False)


def moved(f, h):
    """The call, with the tables and the setting a step of h along one direction."""
    return CALLS[f](f, P + h * DIRECTION[0], Q + h * DIRECTION[1], 0.63 + h)


def test_no_public_function_is_left_out():
    modules = (
        calibration,
        cascades,
        deferral,
        ratio,
        divergences,
        ideal,
        losses,
        metrics,
        rejectors,
        scores,
        speculative,
        surrogates,
        thresholds,
    )
    public = {getattr(m, name) for m in modules for name in m.__all__}
    functions = {f for f in public if type(f).__name__ == "function"}
    assert functions - set(CALLS) == NOT_ARRAY_FUNCTIONS


@each
def test_jit_and_vmap_match_a_plain_call_and_trace_once(f):
    p, q = np.float32([P, Q]), np.float32([Q, P])
    chex.clear_trace_counter()
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        mapped = jax.jit(jax.vmap(chex.assert_max_traces(lambda *x: CALLS[f](f, *x), n=1)))
        mapped(p, q, np.float32([0.1, 0.2]))
        found = jax.tree.map(lambda x: x[1], mapped(p, q, np.float32([0.3, 0.6])))
        expected = CALLS[f](f, p[1], q[1], 0.6)
    assert_same(found, expected)


@each
def test_inside_shard_map(f):
    def call(p, q):
        return [x[None] for x in jax.tree.leaves(CALLS[f](f, p, q, 0.6))]

    mesh = jax.make_mesh((1,), ("rows",), axis_types=(jax.sharding.AxisType.Auto,))
    mapped = jax.shard_map(call, mesh=mesh, in_specs=jax.P("rows"), out_specs=jax.P("rows"))
    # This process has one device; test_sharding.py runs on several.
    p, q = np.float32([Q, P])
    assert_same(jax.jit(mapped)(p, q), call(p, q))


@pytest.mark.parametrize("score", [jr.scores.kl, lambda p, q: jr.scores.bhattacharyya(p, q, 2.0)])
@pytest.mark.parametrize("replicated", [0, 1])
def test_the_pure_kernel_has_a_gradient_in_a_table_that_all_shards_share(score, replicated):
    mesh = jax.make_mesh((1,), ("rows",), axis_types=(jax.sharding.AxisType.Auto,))
    specs = tuple(jax.P() if i == replicated else jax.P("rows") for i in range(2))
    mapped = jax.shard_map(score, mesh=mesh, in_specs=specs, out_specs=jax.P("rows"))
    tables = np.float32([[[0, 1, 2], [1, 0, 0]], [[2, 0, 1], [0, 0, 3]]])
    with library.override("jax"):
        sharded, plain = (
            jax.grad(lambda p, q, fn=fn: fn(p, q).sum(), replicated)(*tables)
            for fn in (mapped, score)
        )
    assert_allclose(sharded, plain, rtol=1e-6)


@each
@pytest.mark.slow
def test_export_with_a_symbolic_number_of_rows(f):
    def call(p, q):
        return jax.tree.leaves(CALLS[f](f, p, q, 0.6))

    table = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 3"), np.float32)
    exported = jax.export.deserialize(jax.export.export(jax.jit(call))(table, table).serialize())
    p, q = np.float32([P, Q])
    assert_same(jax.jit(exported.call)(p, q), call(p, q))


@each_continuous
@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.slow
def test_dtypes(f, wide):
    with jax.enable_x64(wide):
        for dtype in (jnp.float16, jnp.bfloat16, jnp.float32, *([jnp.float64] * wide)):
            table = jax.ShapeDtypeStruct((6, 3), dtype)
            result = jax.eval_shape(lambda p, q: CALLS[f](f, p, q, 0.6), table, table)
            assert {x.dtype for x in floats(result)} == {jnp.promote_types(dtype, jnp.float32)}


@each_decision
@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.slow
def test_half_precision_is_decided_in_float32(f, wide):
    # Among so many rows, some lie within a half-precision rounding of the threshold.
    tables = np.random.default_rng(3).standard_normal((2, 20_000, 3))
    with jax.enable_x64(wide):
        decide = jax.jit(lambda p, q: jax.tree.leaves(CALLS[f](f, p, q, 0.63)))
        for dtype in (jnp.float16, jnp.bfloat16):
            half = tables.astype(dtype)
            for found, expected in zip(decide(*half), decide(*np.float32(half)), strict=True):
                assert found.dtype.kind == DECISIONS[f] and np.unique(found).size > 1
                assert_array_equal(found, expected, strict=True)


@each_continuous
@pytest.mark.slow
def test_derivatives_match_finite_differences(f, x64):
    def along(h):
        # A log-ratio of -inf is an exact zero, whose sine would make every derivative NaN.
        return sum(jnp.sin(jnp.where(x == -jnp.inf, 0, x)).sum() for x in floats(moved(f, h)))

    @jax.jit
    def derive(h):
        (value, slope), (forward, bend) = jax.jvp(jax.value_and_grad(along), (h,), (1.0,))
        return jnp.array([value, slope, forward, bend])

    _, slope, forward, bend = derive(0.0)
    numeric = (derive(1e-6) - derive(-1e-6)) / 2e-6
    expected = [numeric[0], *numeric[:2]]
    assert_allclose([slope, forward, bend], expected, rtol=1e-5, atol=1e-6, equal_nan=False)


@each_decision
@pytest.mark.slow
def test_a_decision_is_a_constant_inside_a_derivative(f, x64):
    def scaled(h):
        return [jnp.exp(h) * x for x in jax.tree.leaves(moved(f, h))]

    decisions = jax.tree.leaves(moved(f, 0.0))
    assert all(np.unique(x).size > 1 for x in decisions)
    # The slope of e^h times a constant, at 0, is that constant.
    for derivative in (jax.jacfwd, jax.jacrev):
        assert_same(jax.jit(derivative(scaled))(0.0), [np.float64(x) for x in decisions])


def test_importing_has_no_side_effects():
    code = """
import sys, jax
before = dict(jax.config.values)
import jaxreject
assert all(getattr(jaxreject, name) for name in jaxreject.__all__)
from jax._src import xla_bridge
assert all(jax.config.values[k] == v for k, v in before.items())
assert not xla_bridge.backends_are_initialized()
assert not {"flax", "matplotlib", "sklearn", "pandas", "pyarrow"} & set(sys.modules)
assert jaxreject.workflow.compare and jaxreject.ideal.log_ratio
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
