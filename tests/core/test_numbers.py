"""Numbers that are easy to get wrong without any sign of it."""

import functools

import by_hand
import jax
import jax.numpy as jnp
import numpy as np
import optax
import oracles
import pytest
from flax import linen
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import jaxreject as jr
from jaxreject import deferral, ideal, metrics, ratio, scores, workflow
from jaxreject.ideal import _problem

KEY = jax.random.key(0)
P, Q = np.random.default_rng(0).normal([[[0.7]], [[0.0]]], 1, (2, 1000, 1))
GRID = np.linspace(-1.5, 2, 30)[:, None]


def test_large_integers_do_not_wrap():
    for big in (np.array([2**31 + 5]), [2**40], np.array([2**63 + 5], np.uint64)):
        assert jr.rejectors.reject(big, 10.0).all()
    assert not jr.rejectors.reject(10.0, 2**32 + 5)
    assert metrics.aurc(np.array([1, 2**31 + 5]), [0, 1]) == 0.25


def test_descend_says_that_it_cannot_reach_a_ratio_of_zero():
    log_p, loss, chi_square = (
        np.log([0.8, 0.1, 0.1]),
        np.array([0.0, 1, 3]),
        ideal.alpha_divergence(2.0),
    )
    # The ratio is 1 + (0.4 - loss) / lam while that is positive; at lam 1 the last is clipped.
    smooth, clipped = (ideal.descend(log_p, loss, x, divergence=chi_square) for x in (8.0, 1.0))
    assert smooth.converged and not clipped.converged
    assert_allclose(np.exp(smooth.log_ratio), 1 + (0.4 - loss) / 8, atol=1e-3)


def test_an_answer_that_is_no_distribution_has_not_converged():
    log_p, loss, lam = jnp.zeros(2), jnp.zeros(2), jnp.float32(1)
    problem = _problem.pose(log_p, loss, lam, ideal.KL)
    for u, right in ((0.0, True), (0.01, False)):
        found = _problem.solution(problem, log_p, loss, jnp.full(2, u), 0 * lam, 1, 1e-3)
        assert found.converged == right


@pytest.mark.parametrize("alpha", [None, 0.5, 2.0])
@pytest.mark.parametrize("lam", [1e-7, 1e-12])
def test_a_tiny_lam_leaves_a_distribution(lam, alpha):
    options = {"divergence": ideal.alpha_divergence(alpha) if alpha else ideal.KL}
    assert_allclose(np.exp(ideal.log_ratio([0.0, 0], [1.0, 2], lam, **options)), [2, 0], atol=1e-5)
    reference = np.log(np.float32([[0.9, 0.1], [0.3, 0.7]]))
    joint = ideal.joint_log_ratio(reference, [1.0, 2], lam, **options)
    assert_allclose(np.exp(joint), [1.5, 0.5], rtol=1e-5)
    marginal = ideal.marginal_log_ratio(reference, [1.0, 2], lam, **options)
    assert_allclose(np.exp(marginal), [2, 0], atol=1e-5)


@pytest.mark.parametrize("lam", [1e6, 1e12, 1e25, 1e38])
def test_a_huge_lam_gives_the_marginal_score(lam):
    assert_allclose(scores.joint([0.0, 0], [0.0, 1], lam), 0.5, rtol=1e-6)
    logits, _, loss = oracles.outputs(50, 5)
    probs = special.softmax(np.float64(logits), -1)
    mean = (probs * loss).sum(-1)
    assert_allclose(scores.joint(logits, loss, lam), mean, atol=1e-4)
    slope = jax.grad(lambda x: scores.joint(x, loss, lam).sum())(logits)
    assert_allclose(slope, probs * (loss - mean[:, None]), atol=1e-4)
    assert_allclose(ideal.joint_normalizer(logits, loss, lam), mean.mean(), atol=1e-4)
    if lam < 1e30:
        found = ideal.marginal_normalizer(logits, loss, lam, divergence=ideal.alpha_divergence(2.0))
        assert_allclose(found, mean.mean(), atol=1e-4)
    assert_allclose(scores.joint([0.0, 0], [0, np.inf], lam), lam * np.log(2), rtol=1e-5)


@pytest.mark.parametrize(
    "divergence",
    [
        lambda a: ideal.f_divergence(lambda t: a * (t - 1) ** 2 / 2),
        lambda a: ideal.f_divergence(lambda t, x: x["a"] * (t - 1) ** 2 / 2, {"a": a}),
    ],
)
def test_gradients_reach_a_generators_parameters(divergence):
    def last_ratio(a):
        found = ideal.bisect(np.log([0.5, 0.3, 0.2]), [0, 0.5, 1], 2.0, divergence=divergence(a))
        return jnp.exp(found.log_ratio[-1])

    assert_allclose(jax.grad(last_ratio)(1.0), 0.325, rtol=1e-4)
    assert_allclose(jax.jit(jax.vmap(last_ratio))(jnp.array([1.0, 2])), [0.675, 0.8375], rtol=1e-4)


def test_soft_selective_risk_survives_when_every_row_is_rejected():
    score, loss = np.float32([0.2, 0.3, 0.4, np.nan]), np.float32([1, 0, 1, np.nan])
    for temperature in (0.1, 0.01, 0.001):
        weights = special.softmax(special.log_expit(-np.float64(score[:3]) / temperature))
        value, slope = jax.value_and_grad(metrics.soft_selective_risk)(
            score, loss, 0.0, temperature
        )
        assert_allclose(value, weights @ loss[:3], rtol=1e-5)
        assert np.isfinite(slope).all()
    assert_allclose(metrics.soft_selective_risk(score, loss, 0.0, 0.01), 0.99995, atol=1e-5)

    def plain(score):
        return metrics.selective_risk(jr.rejectors.soft(score, 0.0, 0.01), loss)

    assert_array_equal(jax.grad(plain)(score), 0)
    assert_array_equal(jax.grad(metrics.soft_selective_risk)(score, loss, -np.inf, 0.01), 0)


MASKED = {
    "pnorm": lambda p, q: scores.max_logit_pnorm(q),
    "energy": lambda p, q: scores.energy(q),
    "odds": lambda p, q: scores.error_log_odds(q),
    "kl": scores.kl,
    "ends": lambda p, q: jr.divergences.bhattacharyya(p, q, 1.0),
    "log_loss": lambda p, q: jr.losses.log_loss(q),
    "cooled": lambda p, q: scores.max_logit_pnorm(jr.calibration.apply_temperature(q, 3.0)),
    "slope": lambda p, q: jax.grad(lambda x: scores.kl(x, q).sum())(jnp.asarray(p)),
    "apply": lambda p, q: (
        workflow.apply(by_hand.rejector("max_logit_pnorm", 0, 4, "logits"), q).score
    ),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16, jnp.bfloat16])
@pytest.mark.parametrize("name", MASKED)
def test_the_least_float_is_a_mask(name, dtype):
    def tables(m):
        q = [[5, 0, 0, m], [5, 0, m, m], [5, m, m, m], [m, m, m, m]]
        return np.array([[1, 0, 2, m]] * 4, dtype), np.array(q, dtype)

    found = MASKED[name](*tables(jnp.finfo(dtype).min))
    assert_array_equal(np.float32(found), np.float32(MASKED[name](*tables(-np.inf))))
    if name in ("pnorm", "apply"):
        assert_allclose(found[0], -0.8165, atol=1e-4)


def test_an_unnormalised_domain_has_a_normalised_joint():
    domain = jr.verify.Domain([0, 0], [[0, 0], [5, 5]], np.zeros((2, 2)))
    assert_allclose(domain.log_joint, np.log(np.full((2, 2), 0.25)))
    found = ideal.bisect(domain.log_joint, jr.losses.log_loss(domain.logits), 2.0)
    joint = special.logsumexp(special.log_softmax(domain.reference, -1) + found.log_ratio, -1)
    assert_allclose(joint, [0, 0], atol=1e-5)


def test_an_optimizer_that_does_not_reach_the_minimum_has_not_converged():
    best = ratio.fit(P, Q, key=KEY)
    assert best.converged and ratio.fit(P, P, key=KEY).converged
    for rate, right in ((30.0, False), (5.0, False), (1e-9, False), (0.5, True)):
        found = ratio.fit(P, Q, key=KEY, optimizer=optax.sgd(rate))
        assert found.converged == right
        assert np.allclose(found.log_ratio(GRID), best.log_ratio(GRID), atol=0.02) == right


@pytest.mark.slow
def test_learning_nothing_is_said():
    rng = np.random.default_rng(0)
    x, error = rng.standard_normal((4000, 5), np.float32), rng.random(4000) < 0.2
    expert, constant = error ^ (np.arange(4000) < 3), []
    for seed in range(4):
        found = deferral.fit_to_expert(x, error, expert, 2.0, key=jax.random.key(seed))
        if np.ptp(found.score(x)) == 0:
            constant.append(bool(found.estimate.converged))
    assert constant and not any(constant)
    logits, labels, _ = oracles.outputs()
    rejector = workflow.fit(logits, labels, logits, score="learned", coverage=0.7)
    assert any("does not beat least_confidence" in x for x in rejector.fitted["warnings"])


@pytest.mark.optimised
@pytest.mark.parametrize("estimator", [ratio.fit, ratio.ulsif, ratio.kliep])
def test_a_gross_outlier_does_not_flatten_the_ratio(estimator):
    clean = estimator(P, Q, key=KEY).ratio(GRID)
    for value, count in ((-9999, 1), (1e30, 5)):
        spoiled = np.where(np.arange(1000)[:, None] < count, value, Q)
        assert np.abs(estimator(P, spoiled, key=KEY).ratio(GRID) / clean - 1).mean() < 0.1
    spoiled = np.where(np.arange(1000)[:, None] < 1, -9999, P)
    assert np.abs(estimator(spoiled, Q, key=KEY).ratio(GRID) / clean - 1).mean() < 0.1


def test_a_rare_indicator_is_no_outlier():
    p, q = (np.arange(2000) < count for count in (15, 5))
    assert_allclose(ratio.fit(p, q, key=KEY, ridge=0).ratio(1.0), 3, rtol=0.02)


@pytest.mark.slow
def test_the_options_of_a_learned_rejector_are_honoured():
    x, zeros, options = np.float32([[0], [1]]), np.zeros(2), {"key": KEY, "model": "linear"}
    found = deferral.fit_to_expert(x, zeros, zeros, 1.0, numerator_weights=[3, 1], **options)
    assert_allclose(np.exp(-found.score(x)), [1.5, 0.5], rtol=1e-3)
    rng = np.random.default_rng(0)
    arguments = rng.random((50, 1)), *rng.normal(0, 3, (2, 50, 3)), 2.0
    named, logistic, default = (
        deferral.fit_to_reference(*arguments, **options, **loss).score(x)
        for loss in ({"proper_loss": ratio.LSIF}, {"proper_loss": ratio.LOGISTIC}, {})
    )
    assert_array_equal(logistic, default)
    assert not np.array_equal(named, default)
    with pytest.raises(ValueError, match="as proper_loss"):
        deferral.fit_to_reference(*arguments, **options, loss=ratio.LSIF)


class Convolutional(linen.Module):
    @linen.compact
    def __call__(self, x, train):
        x = linen.BatchNorm(use_running_average=not train)(linen.Conv(2, (3, 3))(x))
        return linen.Dense(1)(linen.Dropout(0.5, deterministic=not train)(x).mean((1, 2)))


def test_an_nnx_module_is_called_as_in_evaluation(nnx):
    class Flagged(nnx.Module):
        def __init__(self):
            self.layer = nnx.Linear(1, 1, rngs=nnx.Rngs(0))

        def __call__(self, x, *, training):
            return jnp.nan * x if training else self.layer(x)

    test_ordinary_modules_train(Flagged(), (1,))


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (linen.Sequential([linen.Dense(4), linen.tanh, linen.Dense(1)]), (1,)),
        (Convolutional(), (4, 4, 1)),
        ("linear", (2, 2, 1)),
    ],
)
@pytest.mark.slow
def test_ordinary_modules_train(model, shape):
    def rows(x):
        return x.reshape(-1, *[1] * len(shape)) * np.ones(shape)

    found = ratio.fit(rows(P), rows(Q), key=KEY, model=model).log_ratio(rows(GRID))
    assert np.abs(found - (0.7 * GRID[:, 0] - 0.245)).mean() < 0.2


def test_training_runs_inside_shard_map():
    network = functools.partial(ratio.fit, model="mlp")

    def fits(p, q):
        return jnp.stack([f(p, q, key=KEY).ratio(q) for f in (network, ratio.ulsif, ratio.kliep)])

    mesh = jax.make_mesh((1,), ("rows",), axis_types=(jax.sharding.AxisType.Auto,))
    mapped = jax.shard_map(fits, mesh=mesh, in_specs=jax.P("rows"), out_specs=jax.P("rows"))
    assert jax.eval_shape(mapped, np.float32(P), np.float32(Q)).shape == (3, 1000)
