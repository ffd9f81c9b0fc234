import itertools

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

from jaxreject import divergences as dv
from jaxreject import logits_from_probs as log
from jaxreject import scores

inf = np.inf


def test_kl_and_its_gradients_at_a_shared_zero():
    p, q = jnp.array([0, 0, -inf]), jnp.array([0, np.log(3), -inf])
    value, (by_p, by_q) = jax.value_and_grad(dv.kl, (0, 1))(p, q)
    assert_allclose(value, 0.143841, atol=1e-6)
    assert_allclose(by_p, [0.274653, -0.274653, 0], atol=1e-6)
    assert_allclose(by_q, [-0.25, 0.25, 0], atol=1e-6)


def test_known_values():
    assert_allclose(dv.kl(log([1.0, 0.0]), log([0.5, 0.5])), np.log(2), rtol=1e-6)
    assert dv.kl(log([0.5, 0.5]), log([1.0, 0.0])) == inf
    assert dv.kl([0, -200.0], [0, -inf]) == inf
    assert_allclose(dv.kl([0, 2.0], [0, 2.0001]), 5.24e-10, rtol=1e-3)
    assert_allclose(dv.kl([0, 0], [0, -200]), 99.3069, rtol=1e-6)
    assert_allclose(dv.bhattacharyya([0, -400], [-400, 0]), 199.3069, rtol=1e-6)
    assert dv.bhattacharyya(log([1.0, 0.0]), log([0.0, 1.0])) == inf
    assert dv.bhattacharyya_coefficient(log([1.0, 0.0]), log([0.0, 1.0])) == 0
    renyi = [dv.renyi(log([0.5, 0.5]), log([0.25, 0.75]), a) for a in (0.5, 1 - 1e-6, 1.0)]
    assert_allclose(renyi, [0.0693365, 0.143841, 0.143841], atol=1e-6)
    assert_allclose(
        dv.chernoff(log([0.9, 0.09, 0.01]), log([0.2, 0.3, 0.5]))[0], 0.42524, atol=1e-5
    )


def worst_errors(classes, shift, repeats, tiles=1):
    rng = np.random.default_rng(classes)
    grid = list(itertools.product((1, 3, 10), (1e-4, 1e-3, 1e-2, 0.1, 0.5, 1, 5, 30))) * repeats
    scale, gap = np.array(grid).T[..., None]
    p = (scale * rng.standard_normal((len(grid), classes))).astype(np.float32)
    q = (p + shift + gap * rng.standard_normal(p.shape)).astype(np.float32)
    true_kl = np.array([float(oracles.kl(a, b)) for a, b in zip(p, q, strict=True)])
    worst = 0
    for lam in (1.0009765625, 1.1, 2, 30, 1e6):
        skew = 1 - 1 / mp.mpf(lam)
        true_b = [float(oracles.bhattacharyya(a, b, skew)) for a, b in zip(p, q, strict=True)]
        found = scores.kl_and_bhattacharyya(np.tile(p, (tiles, 1)), np.tile(q, (tiles, 1)), lam)
        found = np.reshape(found, (2, tiles, -1)).swapaxes(0, 1)
        assert (found >= 0).all()
        large = true_kl >= 1e-10
        worst = max(worst, abs(found[..., large] / np.array([true_kl, true_b])[:, large] - 1).max())
    return worst


@pytest.mark.parametrize("shift", [0, 7.3])
@pytest.mark.parametrize(
    ("classes", "repeats", "tiles"), [(2, 20, 1), (10, 8, 1), (10, 8, 301), (300, 1, 97)]
)
def test_float32_agrees_with_mpmath(classes, repeats, tiles, shift):
    assert worst_errors(classes, shift, repeats, tiles) < 5e-4


def test_float64_agrees_with_mpmath(x64):
    rng = np.random.default_rng(0)
    for gap in (1e-7, 0.3, 20):
        p = 3 * rng.standard_normal(6)
        q = p + gap * rng.standard_normal(6)
        for order in (1e-9, 0.3, 1, 1 + 1e-9, 4):
            true = oracles.renyi(p, q, mp.mpf(order))
            assert_allclose(dv.renyi(p, q, order), float(true), rtol=1e-12)


PAIRS = {
    "ordinary": ([0.3, -1, 2], [1, 0.5, -0.2]),
    "equal": ([0.5, 0.5, -1], [0.5, 0.5, -1]),
    "zero in p": ([0.3, 1, -inf], [1, 0.5, -0.2]),
    "zero in q": ([0.3, 1, 0.1], [1, 0.5, -inf]),
    "zero in both": ([0.3, 1, -inf], [1, 0.5, -inf]),
}
FUNCTIONS = {
    "kl": (lambda p, q, _: dv.kl(p, q), lambda p, q, _: oracles.kl(p, q), [1]),
    "bhattacharyya": (dv.bhattacharyya, oracles.bhattacharyya, [0, 0.3, 0.5, 1]),
    "renyi": (dv.renyi, oracles.renyi, [0.2, 1, 1 + 1e-7, 3]),
    "score": (
        scores.bhattacharyya,
        lambda p, q, lam: oracles.bhattacharyya(p, q, 1 - 1 / lam),
        [1.1, 2, 1e3],
    ),
    "joint": (scores.joint, oracles.joint, [0.1, 2, 1e3]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.slow
def test_first_and_second_derivatives_agree_with_mpmath(name, x64):
    ours, oracle, settings = FUNCTIONS[name]

    def fn(x):
        return ours(x[:3], x[3:6], x[6])

    def true(x):
        return oracle(x[:3], x[3:6], x[6])

    derive = jax.jit(
        lambda x: (fn(x), jax.grad(fn)(x), jax.jacfwd(jax.grad(fn))(x), jax.jacrev(jax.grad(fn))(x))
    )
    for (pair, (p, q)), setting in itertools.product(PAIRS.items(), settings):
        x = np.array([*p, *(np.negative(q) if name == "joint" else q), setting])
        value, gradient, forward, reverse = derive(x)
        if np.isinf(value):
            assert pair == "zero in q"
            assert not np.any(gradient) and not np.any(forward) and not np.any(reverse)
            continue
        first = [float(oracles.derivative(true, x, i)) for i in range(7)]
        second = [[float(oracles.derivative(true, x, i, j)) for j in range(7)] for i in range(7)]
        assert_allclose(gradient, first, rtol=1e-9, atol=1e-12, err_msg=f"{pair} {setting}")
        assert_allclose(forward, second, rtol=1e-8, atol=1e-11, err_msg=f"{pair} {setting}")
        assert_allclose(reverse, second, rtol=1e-8, atol=1e-11, err_msg=f"{pair} {setting}")


@pytest.mark.parametrize(("name", "setting"), [("score", 1e6), ("renyi", 1.0), ("joint", 1e6)])
@pytest.mark.parametrize("gap", [1e-3, 1.0])
def test_float32_slope_in_the_setting_does_not_cancel(name, setting, gap):
    ours, oracle, _ = FUNCTIONS[name]
    p = np.float32([0.3, -1, 2])
    q = p + np.float32(gap) * np.float32([1, -0.5, 0.2])
    true = oracles.derivative(lambda x: oracle(p, q, x[0]), [setting], 0)
    assert_allclose(jax.grad(ours, 2)(p, q, setting), float(true), rtol=1e-3)


@pytest.mark.parametrize("shape", [(3, 20011, 7), (1201, 517), (2, 600_001)])
def test_blocks_cover_any_number_of_rows(shape):
    rng = np.random.default_rng(0)
    p, q = rng.standard_normal((2, *shape), dtype=np.float32)
    skew = rng.uniform(0.1, 0.9, shape[:-1])
    a, b = special.softmax(np.float64(p), -1), special.softmax(np.float64(q), -1)
    assert_allclose(dv.kl(p, q), special.rel_entr(a, b).sum(-1), rtol=2e-5)
    coefficient = (a ** skew[..., None] * b ** (1 - skew[..., None])).sum(-1)
    assert_allclose(dv.bhattacharyya(p, q, skew), -np.log(coefficient), rtol=2e-5)
    assert_allclose(jax.grad(lambda x: dv.kl(p, x).sum())(q), b - a, atol=1e-6)
    assert_allclose(scores.entropy(p), special.entr(a).sum(-1), rtol=2e-5)


def test_axis_where_and_broadcasting():
    p, _, q = oracles.outputs(5, 4)
    mask = np.array([True, False, True, True])
    expected = [float(oracles.kl(row[mask], q[0, mask])) for row in p]
    p[:, 1] = np.nan
    assert_allclose(dv.kl(p, q[0], where=mask), expected, rtol=1e-5)
    assert_allclose(dv.kl(p.T, q[:1].T, axis=0, where=mask[:, None]), expected, rtol=1e-5)
    assert dv.kl(np.zeros((0, 3)), np.zeros(3)).shape == (0,)


def test_the_least_float_masks_a_class():
    least = np.finfo(np.float32).min
    p, q = np.float32([0.3, 1, least]), np.float32([1, 0.5, -0.2])
    for fn in (dv.kl, dv.bhattacharyya):
        found = jax.value_and_grad(fn)(p, q)
        expected = jax.value_and_grad(fn)(np.float32([0.3, 1, -inf]), q)
        assert_allclose(np.hstack(found), np.hstack(expected), atol=1e-6)


def test_chernoff_is_the_maximum_over_skews():
    p, _, q = oracles.outputs(6, 5)
    found = dv.chernoff(p, q)
    for a, b, information, skew in zip(p, q, *found, strict=True):
        best = optimize.minimize_scalar(
            lambda s, a=a, b=b: -float(oracles.bhattacharyya(a, b, s)), bounds=(0, 1)
        )
        assert_allclose([information, skew], [-best.fun, best.x], rtol=1e-4)
    assert_allclose(dv.chernoff([0, -inf], [0, 0]), [np.log(2), 0], rtol=1e-6)
    assert dv.chernoff([0, 1], [0, 1]) == (0, 0.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dv.kl(np.zeros(3), np.zeros(1)), "numbers of classes"),
        (lambda: dv.kl(np.zeros((2, 3)), np.zeros((4, 3))), "do not broadcast"),
        (lambda: dv.kl(1.0, 2.0), "classes on its last axis"),
        (lambda: dv.bhattacharyya([0, 1], [0, 1], 1.5), "skew must be between"),
        (lambda: dv.bhattacharyya([0, 1], [0, 1], [0.2, 0.3]), "vmap"),
        (lambda: dv.renyi([0, 1], [0, 1], -1), "order"),
        (lambda: scores.bhattacharyya([0, 1], [0, 1], 0), "lam must be positive"),
        (lambda: log([-0.5, 1.5]), "are these logits"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_wrong_traced_values_give_nan():
    p, q = jnp.array([0, 1.0]), jnp.array([1, 0.0])
    for fn in (dv.bhattacharyya, dv.renyi, scores.bhattacharyya, scores.joint):
        assert np.isnan(jax.jit(fn)(p, q, -1.0))


@pytest.mark.parametrize("gap", [1e-4, 1e-2, 1, 40])
def test_chernoffs_skew_keeps_its_digits_at_any_distance(gap):
    rng = np.random.default_rng(0)
    p = np.float32(2 * rng.standard_normal((4, 6)))
    q = np.float32(p + 3 + gap * rng.standard_normal(p.shape))
    for one, other, information, skew in zip(p, q, *dv.chernoff(p, q), strict=True):
        pairs = list(zip(oracles.probs(one), oracles.probs(other), strict=True))

        def slope(x, pairs=pairs):
            terms = [(a**x * b ** (1 - x), mp.log(a / b)) for a, b in pairs]
            return mp.fsum(g * d for g, d in terms) / mp.fsum(g for g, _ in terms)

        best = mp.findroot(slope, (0, 1), solver="illinois", maxsteps=200)
        assert skew == pytest.approx(float(best), abs=2e-6)
        assert information == pytest.approx(float(oracles.bhattacharyya(one, other, best)), 2e-5)
