"""The native kernels against their pure JAX definitions in float64, and the choice between them."""

import functools
import os
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from jaxreject import divergences, losses, metrics, rejectors, scores, speculative
from jaxreject._core import library, ranking, relaxing, softening

SETS = library.load().sets
REQUIRED = os.environ.get(library.VARIABLE) == "native"
needs_native = pytest.mark.skipif(not SETS and not REQUIRED, reason="it was not built")
# `make test-kernels` puts each instruction set in use in turn.
set_in_use = pytest.mark.parametrize("chosen", [x for x in SETS if x == library.choose()[0]])
ROWS = 77
PLAIN = ("least_confidence", "entropy", "margin", "gini", "error_log_odds", "energy")


def sample(classes):
    """Near and far pairs, with zeros, masks, ties, saturation, and NaN."""
    rng = np.random.default_rng(classes)
    scale = rng.choice([0.1, 1, 3, 10, 60], (ROWS, 1))
    gap = rng.choice([0, 1e-3, 0.1, 1, 30], (ROWS, 1))
    p = scale * rng.standard_normal((ROWS, classes))
    q = p + rng.choice([0, 5], (ROWS, 1)) + gap * rng.standard_normal(p.shape)
    p[:9], q[:9] = p[:9].round(), q[:9].round()
    zero = rng.random(p.shape) < 0.4
    p[10:30][zero[10:30]], q[20:30][zero[20:30]], q[30:35][zero[30:35]] = (-np.inf,) * 3
    p[35:38][zero[35:38]] = np.finfo(np.float32).min
    p[40, -1], q[41, 0], p[42, 0], q[43, -1] = np.nan, np.nan, np.inf, np.inf
    p[44], q[45] = -np.inf, -np.inf
    loss = rng.random(p.shape) * np.where(rng.random(p.shape) < 0.1 / classes, np.inf, 1)
    skew = rng.choice([0.001, 0.3, 0.5, 0.9, 0.999], ROWS)
    lam = rng.choice([0.5, 1.5, 2, 30, 1e6], ROWS)
    return [np.float32(x) for x in (p, q, loss, skew, lam)]


def everything(p, q, loss, skew, lam):
    def total(p, q):
        return (divergences.kl(p, q) + 3 * divergences.bhattacharyya(p, q, skew)).sum()

    return {
        "kl": divergences.kl(p, q),
        "skewed": divergences.bhattacharyya(p, q, skew),
        "bhattacharyya": scores.bhattacharyya(p, q, lam),
        "marginal": scores.marginal(p, loss),
        "joint": scores.joint(p, loss, lam),
        "logit_margin": scores.logit_margin(p),
        "log_loss": losses.log_loss(p)[:, 0],
        "prediction": rejectors.predict(p, False),
        "softened": softening.moments(p, lam)[0],
        "expected_error": scores.expected_error(p, q),
        "pnorm": jnp.stack([scores.max_logit_pnorm(q, x) for x in (0.5, 2.0, 40.0)], -1),
        "gradient": jnp.stack(jax.grad(total, (0, 1))(p, q), 1),
    } | {name: getattr(scores, name)(p) for name in PLAIN}


def compiled(chosen, fn=everything):
    def call(*arrays):
        with library.override(chosen):
            return jax.jit(fn)(*arrays)

    return call


@functools.cache
def defined(classes):
    """Classes of probability zero change nothing, so that a few widths serve for all."""
    p, q, loss, skew, lam = map(np.float64, sample(classes))
    p[p == np.finfo(np.float32).min] = -np.inf
    padding = (0, 0), (0, (70 if classes <= 70 else 4099) - classes)
    tables = (np.pad(x, padding, constant_values=-np.inf) for x in (p, q, loss))
    with jax.enable_x64(True):
        found = jax.device_get(compiled("jax")(*tables, skew, lam))
    return found | {"gradient": found["gradient"][..., :classes]}


@pytest.mark.parametrize("chosen", [*set_in_use.args[1], library.STREAMED])
@pytest.mark.slow
def test_every_width_matches_the_definition(chosen):
    for classes in (
        (*range(1, 71), 127, 128, 129, 1001, 4099) if chosen in SETS else (1, 2, 9, 1001)
    ):
        found = compiled(chosen)(*sample(classes))
        for name, expected in defined(classes).items():
            # The divergences keep their relative digits; the others can pass through zero.
            atol = {"gradient": 3e-5, "energy": 1e-6, "error_log_odds": 1e-6}.get(name, 1e-12)
            assert_allclose(found[name], expected, 1e-4, atol, err_msg=f"{name}, {classes} classes")


@set_in_use
@pytest.mark.parametrize("classes", [3, 17, 129])
def test_a_row_has_the_same_bits_among_any_others(chosen, classes):
    rows = np.random.default_rng(0).integers(ROWS, size=6001)
    alone = compiled(chosen)(*sample(classes))
    together = compiled(chosen)(*(x[rows] for x in sample(classes)))
    for name in alone:
        assert_array_equal(together[name], np.asarray(alone[name])[rows], err_msg=name)


@set_in_use
@pytest.mark.parametrize("classes", [2, 17, 1001])
def test_the_clip_matches_its_definition(chosen, classes):
    p, q, *_ = sample(classes)
    price = np.float32(np.random.default_rng(0).choice([0, 0.01, 0.5, 1, 30, np.inf], ROWS))
    found, expected = (compiled(x, speculative.ideal)(p, q, price) for x in (chosen, "jax"))
    assert_allclose(np.exp(found), np.exp(expected), rtol=1e-4, atol=1e-7)


@set_in_use
@pytest.mark.parametrize("temperature", [1e-6, 0.1])
def test_the_soft_threshold_matches_its_definition(chosen, temperature):
    rng = np.random.default_rng(0)
    score = np.float32(rng.choice([-np.inf, np.inf, np.nan, *rng.normal(size=30)], 20_001))
    given = (
        score,
        np.float32(0.4),
        np.float32(temperature),
        np.float32(rng.integers(3, size=20_001)),
    )
    found, expected = (compiled(x, relaxing.threshold)(*given) for x in (chosen, "jax"))
    assert_allclose(found, expected, rtol=1e-5)


@set_in_use
@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
@pytest.mark.parametrize("classes", [2, 256])
def test_every_half_precision_value_is_read_as_it_is(chosen, dtype, classes):
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    halves = np.zeros((2**16, classes), dtype)
    halves[:, -1] = every
    with np.errstate(invalid="ignore"):
        widened = np.where(halves == jnp.finfo(dtype).min, -np.inf, np.float32(halves))

    def results(logits):
        return scores.logit_margin(logits), divergences.kl(jnp.zeros(classes, dtype), logits)

    assert_array_equal(*(compiled(chosen, results)(x) for x in (halves, np.float32(widened))))


@set_in_use
def test_a_half_precision_gradient_is_the_rounded_float32_one(chosen):
    p, q = (jnp.asarray(x, jnp.bfloat16) for x in sample(17)[:2])
    p, q = p[50:], q[50:]
    found = compiled(chosen, jax.grad(both, (0, 1)))(p, q)
    expected = compiled(chosen, jax.grad(both, (0, 1)))(jnp.float32(p), jnp.float32(q))
    assert_array_equal(jnp.stack(found), jnp.stack(expected).astype(jnp.bfloat16))


@set_in_use
@pytest.mark.parametrize("classes", [130, 5000])
@pytest.mark.parametrize("lam", [1.06, 2, 19])
def test_rows_on_either_side_of_needing_the_series_keep_their_digits(chosen, classes, lam):
    rng = np.random.default_rng(classes)
    scale, gap = rng.choice([0.1, 3, 10], (300, 1)), rng.uniform(0.2, 2.5, (300, 1))
    p = np.float32(scale * rng.standard_normal((300, classes)))
    q = np.float32(p + 37.5 + gap * rng.standard_normal(p.shape))
    log_p, log_q = (special.log_softmax(np.float64(x), -1) for x in (p, q))
    kl = (np.exp(log_p) * (log_p - log_q)).sum(-1)
    distance = -special.logsumexp(log_p + (log_q - log_p) / lam, -1)
    assert (distance < 0.04).any() and (distance > 0.08).any()
    found = compiled(chosen, scores.kl_and_bhattacharyya)(p, q, lam)
    assert_allclose(found, [kl, distance], rtol=1e-5, atol=1e-13)


@needs_native
@pytest.mark.parametrize("size", [1, 2, 1000, 70_001, 1_100_000])
def test_the_ranking_is_numpys_stable_sort(size):
    rng = np.random.default_rng(size)
    values = np.float32([*rng.standard_cauchy(1 + size // 2), 0, -0.0, np.inf, -np.inf, np.nan])
    score = np.where(
        rng.random(size) < 0.3, rng.choice(values[-5:], size), rng.choice(values, size)
    )
    with library.override("native"):
        order, start, stop = jax.jit(ranking.rank)(score)
    assert_array_equal(order, np.argsort(score, kind="stable"))
    for found, side in ((start, "left"), (stop, "right")):
        assert_array_equal(found, np.searchsorted(np.sort(score), np.sort(score), side))


def both(p, q, lam=2.0):
    return sum(scores.kl_and_bhattacharyya(p, q, lam)).sum()


@pytest.mark.parametrize(
    ("fn", "passes"),
    [
        (divergences.kl, 2),
        (functools.partial(scores.kl_and_bhattacharyya, lam=3.0), 2),
        (jax.grad(both, (0, 1)), 2),
        *((lambda p, _, name=name: getattr(scores, name)(p), 1) for name in PLAIN),
    ],
)
def test_a_gpu_sums_over_the_classes_only_so_many_times(fn, passes):
    table = jax.ShapeDtypeStruct((64, 5000), jnp.bfloat16)
    program = jax.export.export(jax.jit(fn), platforms=["cuda"])(table, table).mlir_module()
    assert len(re.findall(r"stablehlo.reduce\(.*: \(tensor<64x5000x", program)) == passes


@needs_native
def test_one_cpu_reaches_it_and_an_export_never_does():
    table = np.ones((8, 5), np.float32)
    for fn, target in (
        (both, '"divergences"'),
        (jax.grad(both), '"divergences_backward"'),
        (metrics.aurc, library.RANK),
    ):
        with library.override("native"):
            assert target in jax.jit(fn).lower(table, table).as_text()
            assert "custom_call" not in jax.export.export(jax.jit(fn))(table, table).mlir_module()
        with library.override("jax"):
            assert target not in jax.jit(fn).lower(table, table).as_text()


TRANSFORMS = {
    "sweep": lambda p, q: jax.vmap(jax.grad(both, (0, 1)), (None, None, 0))(
        p, q, jnp.arange(2.0, 5)
    ),
    "broadcast": lambda p, q: jax.grad(both, (0, 1))(p[0], q),
    "by lam": lambda p, q: jax.grad(both, (1, 2))(p, q, 3.0),
    "forward": lambda p, q: jax.jvp(both, (p, q), (q, p)),
    "hessian": lambda p, q: jax.hessian(both)(p[:2], q[:2]),
    "reverse twice": lambda p, q: jax.grad(lambda p: (jax.grad(both)(p, q) ** 2).sum())(p),
    "checkpoint": lambda p, q: jax.grad(jax.checkpoint(both))(p, q),
}


@needs_native
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_agree_on_both_kernels(name):
    p, q = np.random.default_rng(0).standard_normal((2, 6, 5), np.float32)
    found, expected = (
        jax.tree.leaves(compiled(x, TRANSFORMS[name])(p, q)) for x in ("native", "jax")
    )
    for a, b in zip(found, expected, strict=True):
        assert_allclose(a, b, rtol=1e-4, atol=1e-5)


@needs_native
def test_without_jit_and_without_rows():
    with library.override("native"), jax.disable_jit():
        assert_allclose(scores.bhattacharyya([0.0, 0], [0, -np.inf], 2.0), np.log(2) / 2, 1e-6)
        assert scores.entropy(np.ones((0, 3))).shape == (0,)


def test_the_version_names_the_kernel(run, monkeypatch, capsys):
    def version(asked):
        monkeypatch.setenv(library.VARIABLE, asked)
        with pytest.raises(SystemExit):
            run("--version")
        return capsys.readouterr().out

    assert "pure JAX kernel: JAXREJECT_KERNEL is jax" in version("jax")
    assert (f"native kernel, {SETS[-1]}" if SETS else "pure JAX") in version("")
    monkeypatch.setattr(library, "load", lambda: library.Library((), "it is missing"))
    assert "pure JAX kernel: it is missing" in version("")
    for asked, reason in (("native", "it is missing"), ("fast", "must be one of")):
        monkeypatch.setenv(library.VARIABLE, asked)
        assert reason in run.refusal("--version")


@needs_native
def test_a_library_that_cannot_register_is_done_without(monkeypatch):
    def refuse(*_):
        raise RuntimeError("the handler is newer\nthan XLA")

    monkeypatch.setattr(jax.ffi, "register_ffi_target", refuse)
    sets, reason = library.load.__wrapped__()
    assert not sets and reason.endswith("the handler is newer than XLA")
