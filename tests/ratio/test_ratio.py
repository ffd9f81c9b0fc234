import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen
from numpy.testing import assert_allclose
from scipy import integrate, optimize

from jaxreject import ratio

KEY = jax.random.key(0)


def step(r):
    return jnp.where((r > 0.7) & (r < 1.3), 5.0, 0.5) / (1 + r)


LOSSES = [
    *(ratio.LOGISTIC, ratio.EXPONENTIAL, ratio.SQUARE, ratio.KLIEP, ratio.LSIF),
    *(ratio.power(0.5), ratio.p_classification(3), ratio.from_weight(step)),
]
each_loss = pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: loss.name)
TEST = np.random.default_rng(9).standard_normal((500, 2))
TRUE = 0.5 * TEST[:, 0] - 0.125


def gaussians(rows, other=None, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal([0.5, 0], 1, (rows, 2)), rng.standard_normal((other or rows, 2))


def error(estimate, x=TEST):
    return np.sqrt(np.mean((estimate.log_ratio(x) - TRUE) ** 2))


@each_loss
def test_the_link_minimises_the_risk_and_extreme_scores_are_no_nan(loss, x64):
    low, high = loss.link(np.array([0.01, 0.99])).tolist()
    best = optimize.minimize_scalar(
        lambda v: float(0.3 * loss.positive(v) + 0.7 * loss.negative(v)), bounds=(low, high)
    )
    assert_allclose(loss.inverse_link(best.x), 0.3, atol=1e-4)
    v = loss.score(np.float32([-1e4, -80, 80, 1e4]))
    assert not np.isnan([loss.positive(v), loss.negative(v)]).any()
    assert_allclose(loss.inverse_link(v), [0, 0, 1, 1], atol=1e-30)


def test_from_weight_integrates_across_jumps(x64):
    loss = LOSSES[-1]
    for v in (1e-3, 0.69, 0.71, 1.0, 1.31, 50.0):
        true = [
            integrate.quad(lambda t, k=k: t**k * float(step(t)), 1, v, points=(0.7, 1.3))[0]
            for k in (0, 1)
        ]
        assert_allclose([-loss.positive(v), loss.negative(v)], true, rtol=1e-8)
        assert_allclose(jax.grad(loss.negative)(v), v * step(v), rtol=1e-12)
    with pytest.raises(ValueError, match="at least 0"):
        ratio.from_weight(lambda r: 1 - r)


def test_the_ends_of_the_link():
    assert ratio.from_probability([0, 1], 0.2).tolist() == [0, np.inf]
    assert ratio.to_probability([0, np.inf], 0.2).tolist() == [0, 1]
    assert_allclose(ratio.regret(ratio.LOGISTIC, [0, 1], 0.5), np.log(2), rtol=1e-6)


@pytest.mark.optimised
def test_weighted_logistic_fit_matches_scipy():
    p, q = gaussians(200, 800)
    w = np.random.default_rng(1).random(200)
    found = ratio.fit(p, q, key=KEY, numerator_weights=7 * w, ridge=0.0)

    def log_loss(x):
        on_p, on_q = (np.logaddexp(0, z) for z in (-p @ x[:2] - x[2], q @ x[:2] + x[2]))
        return np.average(on_p, weights=w) + on_q.mean()

    best = optimize.minimize(log_loss, np.zeros(3), tol=1e-9).x
    assert_allclose(found.log_ratio(TEST), TEST @ best[:2] + best[2], atol=2e-3)


@pytest.mark.parametrize(
    "options",
    [
        lambda: {"model": "mlp"},
        lambda: {"model": linen.Dense(1), "optimizer": optax.sgd(0.1)},
        lambda: {"batch_size": 512, "validation": 0.3},
    ],
)
def test_other_models_and_optimizers_stop_early(options):
    found = ratio.fit(*gaussians(4000), key=KEY, **options())
    assert found.converged and found.steps < 3000 and error(found) < 0.12


def test_an_nnx_model_with_dropout_stops_early(nnx):
    layers = nnx.Linear(2, 1, rngs=nnx.Rngs(0)), nnx.Dropout(0.5, rngs=nnx.Rngs(1))
    test_other_models_and_optimizers_stop_early(lambda: {"model": nnx.Sequential(*layers)})


@pytest.mark.slow
def test_fits_work_under_jit_and_vmap_and_report_a_short_run():
    p, q = np.float32(gaussians(300))
    for estimator in (ratio.fit, ratio.ulsif):
        both = jax.jit(jax.vmap(lambda a, b, f=estimator: f(a, b, key=KEY)))(
            np.stack([q, p]), np.stack([p, q])
        )
        assert error(jax.tree.map(lambda x: x[1], both)) < 0.35
    assert not ratio.fit(p, q, key=KEY, max_steps=2).converged


def test_known_kernel_values():
    def ulsif(p, q, ridge, at):
        return ratio.ulsif(p, q, key=KEY, sigma=1, ridge=ridge).ratio(at)

    assert_allclose(
        ulsif([0, 1, 2], [0, 2, 4], 0.1, [0, 1, 2]), [1.429463, 2.089783, 1.421561], rtol=1e-5
    )
    assert_allclose(ulsif([0, 1], [1, 2], 0.01, 2), 1.6976, atol=1e-4)
    assert_allclose([ulsif([0, 0], [0, 0], r, 0) for r in (0.1, 0.0)], [0.952381, 1], rtol=1e-5)
    assert_allclose(
        ratio.kliep([0, 1, 2], [0, 1, 2], key=KEY).ratio([0, 1, 2]).mean(), 1, rtol=1e-5
    )


def test_kliep_reaches_the_constrained_optimum():
    p, q = (x[:, 0] for x in gaussians(8, 30))
    on_p, on_q = (np.exp(-((x[:, None] - p) ** 2) / 2) for x in (p, q))
    best = optimize.minimize(
        lambda t: on_q.mean(0) @ t - np.log(on_p @ t).mean(), np.ones(8), bounds=[(1e-12, None)] * 8
    )
    found = ratio.kliep(p, q, key=KEY, sigma=1.0)
    assert found.converged
    assert_allclose(found.log_ratio(p).mean(), 1 - best.fun, atol=1e-3)


def test_ulsif_sums_every_block():
    p, q = gaussians(9000, 5000)
    found = ratio.ulsif(p, q, key=KEY, sigma=1.5, ridge=0.1, centers=10)
    centers = np.asarray(found.centers + found.scaler.origin + found.scaler.mean)
    on_p, on_q = (np.exp(-((x[:, None] - centers) ** 2).sum(-1) / 4.5) for x in (p, q))
    theta = np.linalg.solve(on_q.T @ on_q / 5000 + 0.1 * np.eye(10), on_p.mean(0))
    assert_allclose(found.ratio(p), on_p @ np.maximum(theta, 0), rtol=1e-3)


ESTIMATORS = {
    "fit": lambda p, q: ratio.fit(p, q, key=KEY),
    "ulsif": lambda p, q: ratio.ulsif(p, q, key=KEY),
    "kliep": lambda p, q: ratio.kliep(p, q, key=KEY),
    "linear_lsif": ratio.linear_lsif,
}


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.slow
def test_sizes_scales_and_constant_columns_do_not_leak_in(name):
    def padded(x):
        return np.c_[x, np.zeros(len(x))]

    def awkward(x):
        return padded(x) * [1e6, 1e-3, 1] + [0, 1e4, 0.1]

    p, q = gaussians(200, 800)
    same = ESTIMATORS[name](padded(p - [0.5, 0]), padded(q)).ratio(padded(TEST))
    assert abs(np.median(same) - 1) < 0.15
    p, q = gaussians(2000)
    plain = ESTIMATORS[name](padded(p), padded(q)).ratio(padded(TEST))
    assert np.corrcoef(plain, np.exp(TRUE))[0, 1] > 0.7
    assert_allclose(
        ESTIMATORS[name](awkward(p), awkward(q)).ratio(awkward(TEST)), plain, rtol=0.02, atol=0.01
    )


@pytest.mark.parametrize("name", ESTIMATORS)
def test_bad_samples_are_named(name):
    p, q = gaussians(20)
    for a, b, message in [
        (p[:0], q, "non-empty"),
        (p, q[:, :1], "features"),
        (p, q * np.nan, "denominator must be finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            ESTIMATORS[name](a, b)
