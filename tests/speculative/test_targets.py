import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from scipy import special

from jaxreject import divergences, speculative


def pair(zeros, rows=6, seed=0):
    rng = np.random.default_rng(seed)
    p, q = 1.5 * rng.standard_normal((2, rows, 6))
    if "p" in zeros:
        p[:, :2] = -np.inf
    if "q" in zeros:
        q[:, 1:3] = -np.inf
    return special.log_softmax(p, -1), special.log_softmax(q, -1)


each_zeros = pytest.mark.parametrize("zeros", ["", "p", "q", "pq"])


@pytest.mark.parametrize("words", [2, 50, 2000])
@pytest.mark.parametrize("spread", [0.3, 3, 8])
def test_total_variation_keeps_its_digits_in_float32(words, spread):
    rng = np.random.default_rng(0)
    p = np.float32(spread * rng.standard_normal((8, words)) + 2)
    q = np.float32(p + np.logspace(-6, 1, 8)[:, None] * rng.standard_normal(p.shape))
    q[::2] += np.float32(7)
    with mp.workdps(40):
        pairs = (
            zip(oracles.probs(x), oracles.probs(y), strict=True) for x, y in zip(p, q, strict=True)
        )
        expected = [float(mp.fsum(abs(a - b) for a, b in x) / 2) for x in pairs]
    assert_allclose(divergences.total_variation(p, q), expected, rtol=1e-4, atol=1e-30)
    assert min(expected) < 2e-6


def test_total_variation_at_zeros_masks_and_rows_that_are_no_distribution():
    p = np.float32([[0, -np.inf, -np.inf], [0, 0, -np.inf], [1, 2, 3], [np.nan, 0, 0]])
    q = np.float32([[-np.inf, 0, 0], [0, -np.inf, 0], [1, 2, 3], [0, 0, 0]])
    assert_allclose(divergences.total_variation(p, q), [1, 0.5, 0, np.nan], rtol=1e-6)
    assert_allclose(
        divergences.total_variation(p.T, q.T, axis=0, where=np.c_[[True, True, False]])[1], 0.5
    )
    slopes = jax.grad(lambda *x: jnp.nansum(divergences.total_variation(*x)), (0, 1))(p, q)
    assert np.isfinite(slopes).all() and not np.any(np.array(slopes)[:, 2:])


@each_zeros
@pytest.mark.parametrize("price", [0.1, 1.0, 3.0, 50.0])
def test_the_ideal_target_is_cvxpys(zeros, price):
    cp = pytest.importorskip("cvxpy")
    log_p, log_q = pair(zeros)
    for p, q, own in zip(
        *np.exp([log_p, log_q, speculative.ideal(log_p, log_q, price)]), strict=True
    ):
        target = cp.Variable(6, nonneg=True)
        objective = -p[p > 0] @ cp.log(target[p > 0]) + price / 2 * cp.norm1(target - q)
        least = cp.Problem(cp.Minimize(objective), [cp.sum(target) == 1]).solve(cp.CLARABEL)
        assert_allclose(own[p > 0], target.value[p > 0], atol=2e-4)
        target.value = own
        assert objective.value == pytest.approx(least, abs=1e-5) and own.sum() == pytest.approx(1)


@each_zeros
@pytest.mark.parametrize("price", [0.3, 3.0, 1e4])
def test_its_gradients_match_finite_differences(zeros, price, x64):
    log_p, log_q = pair(zeros)
    moves = np.random.default_rng(1).standard_normal((3, *log_p.shape))

    def along(step):
        moved = log_p + step * moves[0], log_q + step * moves[1], price + step
        return (jnp.exp(speculative.ideal(*moved)) * moves[2]).sum()

    assert_allclose(jax.grad(along)(0.0), (along(1e-6) - along(-1e-6)) / 2e-6, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("words, price", [(2, 1.0), (6, 1.0), (2, 0.3), (6, 3.0)])
def test_where_the_target_is_the_draft_so_is_its_gradient(words, price):
    p, noise, slope = np.float32(np.random.default_rng(0).standard_normal((3, 2000, words)))
    q = p + 0.01 * noise
    own = jax.grad(lambda *x: (slope * speculative.ideal(*x)).sum(), (0, 1, 2))(p, q, price)
    expected = slope - special.softmax(q, -1) * slope.sum(-1, keepdims=True)
    assert_allclose(own[1], expected, atol=1e-5)
    assert not own[0].any() and own[2] == 0


def test_the_gradient_is_finite_when_hardly_any_mass_moves():
    p, q = jnp.array([[-jnp.inf, 34, 143, 12, 49], [76, 34, 143, 12, 49]])
    slope = jax.grad(lambda q: jnp.exp(speculative.ideal(p, q, 1.0)) @ jnp.arange(5.0))(q)
    assert_allclose(slope, 0, atol=1e-20)


@each_zeros
def test_price_zero_gives_the_reference_and_an_endless_one_the_draft(zeros):
    log_p, log_q = (np.float32(special.log_softmax(30 * x, -1)) for x in pair(zeros))
    assert_allclose(speculative.ideal(log_p, log_q, 0.0), log_p, rtol=1e-6, atol=1e-6)
    assert_allclose(speculative.ideal(log_p, log_q, np.inf), log_q, rtol=1e-6, atol=1e-6)
    assert np.isnan(speculative.ideal([np.nan, 0], [0, 0], 1.0)).all()


@pytest.mark.parametrize("mask", [-90, -200, -1e4, -1e9, np.finfo(np.float32).min])
def test_a_very_low_logit_is_as_good_as_a_zero(mask):
    log_p, log_q = pair("p")
    expected = np.exp(speculative.ideal(log_p, log_q, 4.0))
    masked = np.exp(speculative.ideal(np.where(log_p > -np.inf, log_p, mask), log_q, 4.0))
    assert_allclose(masked[:, 2:], expected[:, 2:], atol=1e-5)
    assert expected[:, :2].max() > 0.05


@each_zeros
def test_the_price_for_a_rate_gives_that_rate(zeros):
    (log_p, log_q), weights = pair(zeros, 40), np.arange(40) % 3

    def rate(target):
        return np.average(abs(np.exp(target) - np.exp(log_q)).sum(-1) / 2, weights=weights)

    padded, wanted = np.where(weights[:, None], log_p, np.nan), np.array([0.01, 0.2, 0.4, 0.99])
    prices = jax.vmap(lambda x: speculative.price_for_rate(padded, log_q, x, weights=weights))(
        wanted
    )
    reached = [rate(speculative.ideal(log_p, log_q, x)) for x in prices]
    assert_allclose(reached, np.minimum(wanted, rate(log_p)), rtol=1e-4)
    assert prices[-1] == 0


@each_zeros
def test_the_baselines_follow_their_published_rules(zeros):
    log_p, log_q = pair(zeros, 60)
    p, q = np.exp([log_p, log_q])
    distance = np.maximum(q - p, 0).sum(-1)
    for score, margin in ((speculative.diff, 0.1), (speculative.opt, 0.1 * distance)):
        small = q.max(-1) >= p.max(-1) - margin
        target = speculative.defer(log_p + 3, log_q, score(log_p, log_q), 0.1)
        assert_allclose(np.exp(target), np.where(small[:, None], q, p), rtol=1e-5)
    for share in (0.0, 0.3, 1.0):
        mixed = speculative.mixture(log_p + 3, log_q, share)
        assert_allclose(np.exp(mixed), share * p + (1 - share) * q, rtol=1e-5)
    assert speculative.opt(log_p, log_p).tolist() == [0] * 60
