import jax
import mpmath as mp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import jaxreject as jr
from jaxreject import divergences, ideal, losses, rejectors, scores

inf = np.inf
SCORES = {
    "kl": scores.kl,
    "gini": lambda _, q: scores.gini(q),
    "error_log_odds": lambda _, q: scores.error_log_odds(q),
    "bhattacharyya": lambda p, q: scores.bhattacharyya(p, q, 3.0),
    "marginal": lambda p, q: scores.marginal(p, losses.log_loss(q)),
    "joint": lambda p, q: scores.joint(p, losses.brier(q), 0.5),
    "expected_error": scores.expected_error,
    "least_confidence": lambda _, q: scores.least_confidence(q),
    "entropy": lambda _, q: scores.entropy(q),
    "margin": lambda _, q: scores.margin(q),
    "max_logit_pnorm": lambda _, q: scores.max_logit_pnorm(q, 3),
}


def test_known_values():
    assert_allclose(scores.entropy([1, 1, 1, -inf]), np.log(3), rtol=1e-6)
    assert scores.entropy(np.float16([6e4, -6e4])) == 0
    assert_allclose(scores.least_confidence([[30, 0], [20, 0]]), [9.36e-14, 2.06e-9], rtol=1e-3)
    at_most_one = [np.exp(-scores.bhattacharyya([0, -inf], [0, 0], lam)) for lam in (1, 0.5)]
    assert_allclose(at_most_one, [0.5, 0.25], rtol=1e-6)
    assert jr.logits_from_probs(np.array([1e-60, 1.0]))[0] == np.float32(np.log(1e-60))


@pytest.mark.parametrize("gap", [1.0, 20.0, 60.0, 5000.0])
def test_confident_rows_keep_their_digits(gap):
    logits = np.float32([gap, 0, -1, -inf])
    top, *rest = oracles.probs(logits)
    assert_allclose(scores.error_log_odds(logits), float(mp.log(sum(rest) / top)), rtol=1e-6)
    assert_allclose(scores.gini(logits), float(1 - top**2 - sum(x**2 for x in rest)), rtol=1e-6)


def test_certain_and_broken_rows_have_no_gradient():
    logits = np.float32([[0, -inf], [np.nan, 0], [inf, 0], [-inf, -inf]])
    assert_array_equal(scores.error_log_odds(logits), [-inf, *[np.nan] * 3])
    assert_array_equal(scores.energy(logits), [0, *[np.nan] * 3])
    assert_array_equal(jax.grad(lambda x: scores.error_log_odds(x).sum())(logits), 0)
    assert_array_equal(jax.grad(lambda x: scores.energy(x).sum())(logits)[1:], 0)


def test_scores_and_losses_match_their_definitions():
    q, labels, p = oracles.outputs(50, 5)
    a, b = special.softmax(np.float64(p), -1), special.softmax(np.float64(q), -1)
    top, z = np.sort(b), q - q.mean(-1, keepdims=True)
    brier = ((b[:, None] - np.eye(5)) ** 2).sum(-1)
    expected = {
        "marginal": -(a * np.log(b)).sum(-1),
        "joint": -0.5 * np.log((a * np.exp(-brier / 0.5)).sum(-1)),
        "expected_error": 1 - a[np.arange(50), q.argmax(-1)],
        "kl": special.rel_entr(a, b).sum(-1),
        "gini": 1 - (b**2).sum(-1),
        "error_log_odds": special.logit(1 - top[:, -1]),
        "least_confidence": 1 - top[:, -1],
        "entropy": special.entr(b).sum(-1),
        "margin": 1 - top[:, -1] + top[:, -2],
        "max_logit_pnorm": -z.max(-1) / np.linalg.norm(z, 3, axis=-1),
    }
    for name, value in expected.items():
        assert_allclose(SCORES[name](p, q), value, rtol=1e-5, err_msg=name)
    assert_allclose(scores.energy(q), -special.logsumexp(np.float64(q), -1), rtol=1e-6)
    costs = np.arange(25.0).reshape(5, 5)
    assert_array_equal(
        losses.at_labels(losses.cost_sensitive(q, costs), labels), costs[labels, q.argmax(-1)]
    )
    assert_array_equal(losses.at_labels(losses.zero_one(q), labels), labels != q.argmax(-1))
    assert_allclose(losses.relative_log_loss(p, q), np.log(a / b), atol=1e-5)


@pytest.mark.parametrize("name", SCORES)
def test_shifts_and_permutations_change_nothing(name):
    q, _, p = (np.round(x * 4096) / 4096 for x in oracles.outputs(50, 5))
    order = [3, 0, 4, 1, 2]
    expected = SCORES[name](p, q)
    assert_allclose(SCORES[name](p + 512, q - 64), expected, rtol=1e-6)
    assert_allclose(SCORES[name](p[:, order], q[:, order]), expected, rtol=1e-5)


@pytest.mark.parametrize("name", SCORES)
@pytest.mark.parametrize("rows", [50, 20_000])
def test_a_bad_row_is_rejected_and_touches_no_other(name, rows):
    q, _, p = oracles.outputs(rows, 5)
    clean = SCORES[name](p, q)
    q[0, 2], q[1, 0], q[2] = np.nan, inf, -inf
    found = SCORES[name](p, q)
    assert rejectors.reject(found, inf)[:3].all() and np.isnan(found[:3]).all()
    assert_array_equal(found[3:], clean[3:])
    assert_array_equal(rejectors.predict(q, False)[:3], -1)
    if rows == 50:
        assert np.isfinite(
            jax.grad(lambda x: SCORES[name](p, q + x)[3:].sum())(np.zeros((1, 5)))
        ).all()


@pytest.mark.parametrize("lam", [1.1, 2.0, 50.0])
@pytest.mark.parametrize("seed", range(3))
def test_the_papers_inequalities(lam, seed, x64):
    q, _, p = map(np.float64, oracles.outputs(200, 6, seed))
    loss = losses.relative_log_loss(p, q)
    kl, b = scores.kl_and_bhattacharyya(p, q, lam)
    assert (b > 0).all() and (lam * b <= kl).all()
    assert_allclose(scores.marginal(p, loss), kl, rtol=1e-7)
    assert_allclose(scores.joint(p, loss, lam), lam * b, rtol=1e-7)
    assert (divergences.renyi(p, q, 1 / lam) <= divergences.renyi(p, q, lam)).all()
    marginal, joint = ideal.marginal_normalizer(p, loss, lam), ideal.joint_normalizer(p, loss, lam)
    assert joint <= marginal
    tau = ideal.tau_from_cost(0.05, lam, marginal)
    by_marginal = rejectors.density_ratio(ideal.marginal_log_ratio(p, loss, lam), tau)
    matched = ideal.matched_tau(tau, lam, marginal, joint)
    by_joint = rejectors.density_ratio(ideal.joint_log_ratio(p, loss, lam), matched)
    assert by_joint.any() and (by_joint <= by_marginal).all()


def test_every_threshold_conversion_gives_the_same_decisions():
    q, _, p = oracles.outputs(200, 6)
    loss, lam = losses.relative_log_loss(p, q), 3.0
    b, joint_b = ideal.marginal_normalizer(p, loss, lam), ideal.joint_normalizer(p, loss, lam)
    tau = ideal.tau_from_cost(0.4, lam, b)
    chow = rejectors.chow(p, loss, 0.4)
    assert 0 < chow.mean() < 1
    assert_array_equal(rejectors.density_ratio(ideal.marginal_log_ratio(p, loss, lam), tau), chow)
    assert_array_equal(rejectors.kl(p, q, ideal.kappa_from_tau(tau, lam, b, joint=False)), chow)
    kappa = ideal.kappa_from_tau(tau, lam, joint_b, joint=True)
    by_ratio = rejectors.density_ratio(ideal.joint_log_ratio(p, loss, lam), tau)
    assert_array_equal(rejectors.bhattacharyya(p, q, lam, kappa), by_ratio)
    assert_allclose(ideal.tau_from_kappa(kappa, lam, joint_b, joint=True), tau, rtol=1e-6)
    assert_allclose(ideal.cost_from_tau(tau, lam, b), 0.4, rtol=1e-5)


@pytest.mark.parametrize("kind", ["marginal", "joint"])
def test_ratios_have_mean_one_and_apply_to_new_rows(kind):
    log_ratio, normalizer = (getattr(ideal, f"{kind}_{x}") for x in ("log_ratio", "normalizer"))
    q, _, p = oracles.outputs(50, 5)
    q[0, 0] += 120
    q[1, 1] = np.nan
    loss, weights = losses.relative_log_loss(p, q), np.arange(1.0, 51)
    found = log_ratio(p, loss, 0.5, log_weights=np.log(weights))
    others = np.arange(50) != 1
    assert np.isfinite(found[others]).all() and rejectors.density_ratio(found, 0.0)[1]
    assert_allclose(np.average(np.exp(found[others]), weights=weights[others]), 1, rtol=1e-5)
    b = normalizer(p, loss, 0.5, log_weights=np.log(weights))
    assert_allclose(log_ratio(p[5:9], loss[5:9], 0.5, normalizer=b), found[5:9], atol=1e-5)


def test_joint_score_keeps_its_digits_at_any_lam():
    loss, _, p = oracles.outputs(8, 5)
    for lam in (1e-4, 1.0, 1e4, 1e9):
        true = [float(oracles.joint(a, b, lam)) for a, b in zip(p, loss, strict=True)]
        assert_allclose(scores.joint(p, loss, lam), true, rtol=1e-5)
    assert scores.joint([0, 0, -inf], [inf, inf, 0], 1.0) == inf
    assert scores.marginal([0, -200], [0, inf]) == inf


def test_labels_never_broadcast_or_wrap():
    loss = np.arange(9.0).reshape(3, 3)
    assert_array_equal(losses.at_labels(loss, np.array([[0], [2], [1]])), [0, 5, 7])
    for label in (3, -1, 0.5):
        with pytest.raises(ValueError, match=f"labels .* got {label}"):
            losses.at_labels(loss, [0, label, 1])
        assert np.isnan(jax.jit(losses.at_labels)(loss, np.array([0, label, 1]))[1])


@pytest.mark.parametrize("spread", [1e-3, 1.0, 50.0])
def test_mutual_information_is_the_gap_between_entropies(spread):
    rng = np.random.default_rng(0)
    logits = np.float32(rng.standard_normal((8, 1, 5)) + spread * rng.standard_normal((8, 3, 5)))
    logits[0, :, 2] = logits[1, 0, 1] = -np.inf

    def entropy(p):
        return -mp.fsum(x * mp.log(x) for x in p if x)

    def information(members):
        p = np.array([oracles.probs(x) for x in members])
        return float(entropy(p.mean(0)) - np.mean([entropy(x) for x in p]))

    assert_allclose(scores.mutual_information(logits), [information(x) for x in logits], rtol=1e-4)
    assert np.isfinite(jax.grad(lambda x: scores.mutual_information(x).sum())(logits)).all()
    logits[2, 1, 0] = np.nan
    assert np.flatnonzero(np.isnan(scores.mutual_information(logits))).tolist() == [2]
    with pytest.raises(ValueError, match="members"):
        scores.mutual_information([0.0, 1.0])


def test_the_logit_margin_is_the_gap_between_the_two_largest():
    logits = np.float32(300 * np.random.default_rng(0).standard_normal((40_000, 7)))
    second, top = np.sort(logits)[:, -2:].T
    np.testing.assert_array_equal(scores.logit_margin(logits), second - top)
    odd = [[1, 1, 0], [2, -np.inf, -np.inf], [np.nan, 0, 1], [-np.inf] * 3]
    np.testing.assert_array_equal(scores.logit_margin(odd), [0, -np.inf, np.nan, np.nan])
