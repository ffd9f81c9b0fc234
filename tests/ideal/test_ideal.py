import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import optax
import oracles
import pytest
from numpy.testing import assert_allclose
from oracles import grid
from scipy import special

from jaxreject import ideal

LAMS = np.array([0.05, 0.5, 2, 100])
JENSEN_SHANNON = ideal.f_divergence(lambda t: t * jnp.log(t) - (1 + t) * jnp.log((1 + t) / 2))
pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize("solver", ["descend", "bisect"])
@pytest.mark.optimised
def test_solvers_reach_the_kl_ratio_in_every_cell(solver):
    log_p, loss = grid()
    start = {"init": 5 * np.random.default_rng(1).standard_normal(loss.shape)}
    solve = getattr(ideal, solver)
    found = jax.vmap(lambda lam: solve(log_p, loss, lam, **(start if solver == "descend" else {})))(
        LAMS
    )
    assert found.converged.all()
    for lam, u, value in zip(LAMS, found.log_ratio, found.objective, strict=True):
        log_z = special.logsumexp(log_p - loss / lam)
        expected = np.where(log_p > -np.inf, -loss / lam - log_z, -np.inf)
        assert_allclose(u, expected, atol=1e-9, rtol=0)
        assert_allclose(ideal.log_ratio(log_p, loss, lam), expected, atol=1e-9, rtol=0)
        assert_allclose(value, -lam * log_z, rtol=1e-9)


def test_bisect_reaches_the_jensen_shannon_ratio():
    log_p, loss = grid(256)
    for lam in LAMS:
        found = ideal.bisect(log_p, loss, lam, divergence=JENSEN_SHANNON)
        expected = oracles.jensen_shannon_log_ratio(log_p, loss, lam)
        assert_allclose(found.log_ratio, expected, atol=1e-6, rtol=0)
        assert found.converged


@pytest.mark.parametrize("alpha", [0, 0.5, 1, 2])
def test_small_problems_agree_with_cvxpy(alpha):
    cp = pytest.importorskip("cvxpy")
    log_p, loss = (x.ravel() for x in grid(4, 1.0))
    log_p, loss = log_p[log_p > -np.inf], loss[log_p > -np.inf]
    p, q = np.exp(log_p), cp.Variable(loss.size, nonneg=True)
    distance = {
        0: cp.sum(cp.rel_entr(p, q)),
        0.5: 4 * (1 - np.sqrt(p) @ cp.sqrt(q)),
        1: -cp.sum(cp.entr(q)) - q @ log_p,
        2: cp.sum(cp.square(q - p) / p) / 2,
    }[alpha]
    best = cp.Problem(cp.Minimize(q @ loss + 2 * distance), [cp.sum(q) == 1]).solve(cp.CLARABEL)
    found = ideal.bisect(log_p, loss, 2.0, divergence=ideal.alpha_divergence(alpha))
    assert_allclose(found.objective, best, rtol=1e-6)
    assert_allclose(np.exp(log_p + found.log_ratio), q.value, atol=1e-4)


def test_closed_forms_are_continuous_in_alpha_and_clip_each_cell():
    loss, _, reference = map(np.float64, oracles.outputs(20, 3))

    def joint(alpha, rows=slice(None), **options):
        divergence = ideal.alpha_divergence(alpha)
        return ideal.joint_log_ratio(
            reference[rows], loss[rows], 2.0, divergence=divergence, **options
        )

    assert_allclose(joint(1 + 1e-10), ideal.joint_log_ratio(reference, loss, 2.0), atol=1e-8)
    assert_allclose(joint(-1e-10), joint(1e-10), atol=1e-8)
    b = ideal.joint_normalizer(reference, loss, 2.0, divergence=ideal.alpha_divergence(1.5))
    cells = np.maximum(1 + 0.5 * (b - loss) / 2, 0) ** 2
    assert (cells == 0).any()
    assert_allclose(
        np.exp(joint(1.5)), (special.softmax(reference, -1) * cells).sum(-1), atol=1e-12
    )
    assert_allclose(np.exp(joint(1.5)).mean(), 1)
    assert_allclose(joint(1.5, slice(3), normalizer=b), joint(1.5)[:3])


@pytest.mark.parametrize(
    ("solve", "divergence"),
    [
        (ideal.descend, ideal.KL),
        (ideal.bisect, JENSEN_SHANNON),
        (ideal.bisect, ideal.alpha_divergence(2)),
        (ideal.bisect, ideal.alpha_divergence(-1)),
        (ideal.newton, JENSEN_SHANNON),
        (ideal.newton, ideal.alpha_divergence(2)),
        (ideal.log_ratio, JENSEN_SHANNON),
        (ideal.log_ratio, ideal.alpha_divergence(2)),
        (ideal.log_ratio, ideal.alpha_divergence(-1)),
    ],
)
@pytest.mark.slow
def test_implicit_gradients_with_zeros_clips_and_poles(solve, divergence):
    log_p, loss = grid(8, 8.0)
    loss[0, np.argmax(log_p[0])] = -3  # the least loss, in a cell with almost no mass
    rng = np.random.default_rng(2)
    weights = rng.standard_normal(loss.shape)

    @jax.jit
    @jax.value_and_grad
    def summary(x):
        found = solve(x[0], x[1], x[2], divergence=divergence)
        u = getattr(found, "log_ratio", found)
        return (jnp.where(u > -jnp.inf, u, 0) * weights).sum()

    point = [log_p, loss, np.float64(1.5)]
    for i, gradient in enumerate(summary(point)[1]):
        step = 1e-5 * rng.standard_normal(np.shape(point[i]))
        up, down = (summary([*point[:i], point[i] + s, *point[i + 1 :]])[0] for s in (step, -step))
        assert_allclose((gradient * step).sum(), (up - down) / 2, rtol=1e-5)


def test_gradient_memory_does_not_grow_with_steps():
    log_p, loss = grid(64)

    def scratch(steps):
        fn = jax.grad(lambda x: ideal.descend(log_p, x, 2.0, max_steps=steps).objective)
        return jax.jit(fn).lower(loss).compile().memory_analysis().temp_size_in_bytes

    assert scratch(100_000) == scratch(10)


def test_converged_sees_one_tail_cell_and_a_short_run():
    log_p, loss = grid(256)
    assert not ideal.descend(log_p, loss, 2.0, max_steps=5).converged
    exact = np.array(ideal.log_ratio(log_p, loss, 2.0))
    assert ideal.descend(log_p, loss, 2.0, init=exact, max_steps=0).converged
    exact[0, np.argmax(log_p[0])] += 1e-6
    found = ideal.descend(log_p, loss, 2.0, init=exact, max_steps=0)
    assert not found.converged
    assert_allclose(found.residual, 1e-6, rtol=1e-3)


def test_other_optimizers_and_infinite_losses():
    log_p, loss = grid(16)
    loss[3, 4] = np.inf
    exact = ideal.log_ratio(log_p, loss, 2.0)
    for optimizer in (
        optax.sgd(0.1, momentum=0.5),
        optax.adam(optax.exponential_decay(1.0, 50, 0.5)),
    ):
        found = ideal.descend(log_p, loss, 2.0, optimizer=optimizer, max_steps=2000, tol=1e-6)
        assert found.converged
        assert_allclose(found.log_ratio, exact, atol=2e-6)
    loss[8, np.argmax(log_p[8])] = np.nan
    assert not ideal.descend(log_p, loss, 2.0).converged
    assert not ideal.bisect(log_p, loss, 2.0).converged
    assert not ideal.newton(log_p, loss, 2.0).converged


@pytest.mark.parametrize("radius", [1e-12, 0.1, 2.0])
def test_lam_for_radius(radius):
    log_p, loss = (x.ravel() for x in grid(4, 1.0))
    lam = mp.mpf(float(ideal.lam_for_radius(log_p, loss, radius)))
    tilted = [a - b / lam for a, b in zip(oracles.exact(log_p), oracles.exact(loss), strict=True)]
    assert_allclose(float(oracles.kl(tilted, log_p)), radius, rtol=1e-8)


@pytest.mark.parametrize("solve", [ideal.descend, ideal.bisect, ideal.newton, ideal.log_ratio])
def test_bad_problems_are_named(solve):
    for arguments, message in [
        (([0, 0], [0, 1], 0.0), "lam must be positive"),
        (([-np.inf] * 2, [0, 1], 1.0), "empty support"),
        (([0, 0], [[0], [1]], 1.0), "same shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            solve(*arguments)


def test_bad_divergences_and_radii_are_named():
    with pytest.raises(ValueError, match="convex"):
        ideal.f_divergence(jnp.log)
    with pytest.raises(ValueError, match="divergence must be"):
        ideal.log_ratio([0, 0], [0, 1], 1.0, divergence=jnp.log)
    with pytest.raises(ValueError, match=r"between 0 and 0\.693"):
        ideal.lam_for_radius([0, 0], [0, 1], 0.7)
