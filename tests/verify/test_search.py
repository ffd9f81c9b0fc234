import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from jaxreject import divergences, ideal, losses, scores, verify

KEY = jax.random.key(0)


def lemma_2(domain, lam):
    return scores.kl(*domain[1:3]) / lam - scores.bhattacharyya(*domain[1:3], lam)


def ratios(domain, lam, marginal=ideal.marginal_log_ratio, joint=ideal.joint_log_ratio):
    given = domain.reference, losses.log_loss(domain.logits), lam
    return [f(*given, log_weights=domain.log_weights) for f in (marginal, joint)]


def joint_rejects_less_at_equal_tau(domain, lam):
    marginal, joint = ratios(domain, lam)
    return joint - marginal


def lemma_1(domain, lam):
    b, joint_b = ratios(domain, lam, ideal.marginal_normalizer, ideal.joint_normalizer)
    return joint_rejects_less_at_equal_tau(domain, lam) + (b - joint_b) / lam


def normalisers(domain, lam):
    return jnp.subtract(*ratios(domain, lam, ideal.marginal_normalizer, ideal.joint_normalizer))


def eq_23(domain, lam):
    return divergences.kl(*domain[1:3]) - divergences.renyi(*domain[1:3], 1 - 1 / lam)


def log_loss_is_bounded(domain, lam):
    """It fails only where a probability is below 1e-6, and is not 0."""
    return jnp.where(jnp.isinf(domain.logits), 0, domain.logits - np.log(1e-6))


TRUE = [lemma_1, normalisers, lemma_2, eq_23]


@pytest.mark.slow
def test_lemma_2_reversed_falls_to_two_round_distributions():
    refuted, domain, lam, margin = verify.search(lambda *x: -lemma_2(*x), key=KEY)
    (p,), (q,) = np.exp(domain.reference), np.exp(domain.logits)
    expected = (
        -np.log((p ** (1 - 1 / lam) * q ** (1 / lam)).sum()) - special.rel_entr(p, q).sum() / lam
    )
    assert (
        refuted and lam == pytest.approx(2) and margin == pytest.approx(expected) and margin < -1e-4
    )
    assert p.size == 2 and [float(f"{x.min():.2g}") for x in (p, q)] == pytest.approx(
        [p.min(), q.min()]
    )


@pytest.mark.slow
def test_joint_may_reject_more_than_marginal_at_equal_tau():
    refuted, domain, lam, margin = verify.search(joint_rejects_less_at_equal_tau, key=KEY)
    weights, p = np.exp(domain.log_weights), np.exp(domain.reference)
    both = np.exp((p * domain.logits).sum(-1) / lam), (p * np.exp(domain.logits / lam)).sum(-1)
    marginal, joint = (x / (weights @ x) for x in both)
    assert refuted and weights.size == 2 and margin == pytest.approx(np.log(joint / marginal).min())


@pytest.mark.parametrize("bound", [log_loss_is_bounded, lambda x, _: jnp.exp(x.logits) - 1e-9])
def test_a_bound_that_fails_only_for_tiny_probabilities(bound):
    result = verify.search(bound, key=KEY)
    assert result.refuted and result.domain.logits.min() < np.log(1e-6)


def test_a_claim_that_fails_only_at_an_exact_zero_or_at_one_end_of_lam():
    result = verify.search(lambda x, _: -1.0 * jnp.isinf(scores.kl(*x[1:3])), key=KEY)
    assert result.refuted and np.isinf(result.domain.logits).any()
    assert verify.search(lambda _, lam: 900 - lam, key=KEY).lam > 900
    assert not verify.search(lambda _, lam: 900 - lam, key=KEY, lams=(1, 10)).refuted


def test_descent_finds_a_narrow_failure_in_a_statement_of_one_shape():
    def statement(domain, lam):
        return jnp.square(jnp.exp(domain.reference[0]) - jnp.array([0.2, 0.3, 0.5])).sum() - 1e-6

    result = verify.search(statement, key=KEY)
    assert result.refuted and np.exp(result.domain.reference[0]) == pytest.approx(
        [0.2, 0.3, 0.5], abs=1e-3
    )


@pytest.mark.parametrize(
    "statement",
    [lemma_1, lemma_2, lambda x, lam: 1e20 * (jnp.exp(x.logits / lam) ** lam - jnp.exp(x.logits))],
)
def test_what_is_true_but_for_rounding_is_not_refuted(statement):
    assert not verify.search(statement, key=KEY).refuted


def test_booleans_are_refused():
    with pytest.raises(ValueError, match="return b - a"):
        verify.search(lambda x, _: jnp.exp(x.reference).sum(-1) <= 1, key=KEY)


def test_a_counterexample_keeps_the_classes_that_the_statement_reads():
    result = verify.search(lambda x, _: 0.9 - jnp.exp(x.reference[:, 2]), key=KEY)
    assert result.refuted and np.exp(result.domain.reference[0, 2]) > 0.9


def test_a_statement_that_never_applies_is_refused():
    with pytest.raises(ValueError, match="NaN on every case"):
        verify.search(lambda _, lam: jnp.log(-lam), key=KEY)


@pytest.mark.slow
@pytest.mark.parametrize("statement", TRUE)
def test_no_seed_refutes_the_paper(statement):
    assert not [x for x in range(20) if verify.search(statement, key=jax.random.key(x)).refuted]


def tv(x):
    return divergences.total_variation(x.reference, x.logits)


def kl(x):
    return divergences.kl(x.reference, x.logits)


def overlap(x):
    return divergences.bhattacharyya_coefficient(x.reference, x.logits)


def log_of_the_rest(x):
    """log(1 - p) for the first class, from the others."""
    return jax.nn.logsumexp(x.reference[:, 1:], -1)


def in_a_loop(x, lam):
    def step(total, row):
        return total + jax.lax.cond(lam > 0, lambda: jnp.log1p(-row), lambda: row), None

    return kl(x).sum() + jax.lax.scan(step, 0.0, tv(x) ** 2)[0]


SATURATING = {
    "Bretagnolle-Huber": lambda x, _: kl(x) + jnp.log1p(-(tv(x) ** 2)),
    "Tsybakov": lambda x, _: kl(x) + jnp.log(2 * (1 - tv(x))),
    "Vajda": lambda x, _: kl(x) - 2 * jnp.arctanh(tv(x)) + 2 * tv(x) / (1 + tv(x)),
    "Le Cam": lambda x, _: jnp.log1p(-(tv(x) ** 2)) - 2 * jnp.log(overlap(x)),
    "Le Cam, by a root": lambda x, _: jnp.sqrt(1 - tv(x) ** 2) - overlap(x),
    "Le Cam, by a ratio": lambda x, _: 2 * (1 - tv(x)) / overlap(x) ** 2 - 1,
    "a complement": lambda x, _: jnp.log1p(-jnp.exp(x.reference[:, 0])) - log_of_the_rest(x),
    "a top logit of 0": lambda x, _: jnp.log(-x.reference[:, 0]) - log_of_the_rest(x),
    "tanh": lambda _, lam: jnp.log1p(-jnp.tanh(lam)) + 2 * lam,
    "underflow": lambda x, lam: jnp.log(jnp.exp(lam * x.logits)) - lam * x.logits + 1,
    "overflow": lambda x, lam: 1 - lam * x.logits - jnp.log1p(jnp.exp(-lam * x.logits)),
    "a step": lambda x, _: jnp.where(jnp.isfinite(kl(x)) & (tv(x) >= 1), -1.0, 0.0),
    "float32": lambda x, _: kl(x) + jnp.log1p(-(tv(x).astype(jnp.float32) ** 2)),
    "a loop": in_a_loop,
}
QUICK = ("Bretagnolle-Huber", "tanh", "underflow")


@pytest.mark.parametrize(
    "name", [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in SATURATING]
)
def test_what_is_true_but_saturates_is_not_refuted(name):
    result = verify.search(SATURATING[name], key=KEY)
    assert not result.refuted and result.margin > -1e-6


@pytest.mark.slow
def test_what_saturates_and_is_false_is_refuted_where_it_does_not():
    result = verify.search(lambda x, _: kl(x) + 2 * jnp.log1p(-(tv(x) ** 2)), key=KEY)
    (p,), (q,) = np.exp(result.domain.reference), np.exp(result.domain.logits)
    expected = special.rel_entr(p, q).sum() + 2 * np.log1p(-((np.abs(p - q).sum() / 2) ** 2))
    assert result.refuted and -np.inf < expected < 0 and result.margin == pytest.approx(expected)


def test_a_statement_that_is_truly_infinite_is_refuted():
    result = verify.search(lambda x, _: 1000 + x.logits, key=KEY)
    assert result.refuted and result.margin == -np.inf


def test_a_constant_that_was_rounded_to_float32_refutes_nothing():
    third = jnp.float32(1 / 3)
    result = verify.search(lambda x, _: jnp.exp(x.logits).max(-1) - third, key=KEY)
    assert (
        not result.refuted and not verify.search(lambda _, lam: lam / 3 - lam * third, key=KEY)[0]
    )


@pytest.mark.parametrize("alpha", [0.3, np.float64(1.7)])
def test_a_divergence_keeps_its_alpha_for_float64(alpha):
    outside = ideal.alpha_divergence(alpha)
    given = np.log([[0.2, 0.8], [0.6, 0.4]]), np.array([[0.0, 1.0], [0.7, 0.1]]), 2.0
    with jax.enable_x64(True):
        inside = ideal.alpha_divergence(jnp.float64(alpha))
        found, expected = (
            ideal.marginal_log_ratio(*given, divergence=x) for x in (outside, inside)
        )
        assert float(outside.alpha) == alpha and (found == expected).all()


@pytest.mark.slow
def test_theorem_2_2_holds_for_a_divergence_made_outside_the_statement():
    divergence = ideal.alpha_divergence(0.3)

    def statement(x, lam):  # rho^(alpha - 1) is affine in the risk
        risk = jnp.exp(x.reference[:, 0])
        table = jnp.zeros_like(x.reference).at[:, 0].set(1)
        log_ratio = ideal.marginal_log_ratio(x.reference, table, lam, divergence=divergence)
        level = jnp.expm1(-0.7 * log_ratio) / -0.7 + risk / lam
        return level.min() - level.max()

    assert not verify.search(statement, key=KEY, lams=(1, 10)).refuted


def renyi_is_at_most_kl(domain, lam, alpha):
    return divergences.kl(*domain[1:3]) - divergences.renyi(*domain[1:3], alpha)


@pytest.mark.parametrize("highest", [0.99, 1.05])
def test_further_parameters_are_searched_within_their_ranges(highest):
    result = verify.search(renyi_is_at_most_kl, key=KEY, params={"alpha": (0.1, highest)})
    alpha = result.params["alpha"]
    assert result.refuted == (highest > 1) and 0.1 <= alpha <= highest
    if result.refuted:
        p, q = np.exp(result.domain[1:3])
        renyi = np.log((p**alpha * q ** (1 - alpha)).sum()) / (alpha - 1)
        assert result.margin == pytest.approx(special.rel_entr(p, q).sum() - renyi, rel=1e-6)


def test_a_narrow_failure_in_two_parameters_is_found_and_rounded():
    def statement(domain, lam, a, b, fixed):
        return (a + 30) ** 2 + 1e4 * (b - 0.2) ** 2 - fixed

    ranges = {"a": (-100, 100), "b": (0, 1), "fixed": (0.5, 0.5)}
    result = verify.search(statement, key=KEY, params=ranges)
    assert result.refuted and result.params == pytest.approx({"a": -30, "b": 0.2, "fixed": 0.5})


def test_a_failure_that_needs_an_input_of_weight_zero_is_found():
    def all_inputs_count(domain, lam):
        return jnp.isfinite(domain.log_weights).mean() - 1

    refuted, domain, _, margin = verify.search(all_inputs_count, key=KEY)
    assert refuted and sorted(domain.log_weights) == [-np.inf, 0] and margin == -0.5


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"alpha": (2, 1)}, "the least first"),
        ({"alpha": 1}, "two finite numbers"),
        ({"alpha": (0, np.inf)}, "two finite numbers"),
        ({"beta": (0, 1)}, r"function of \(domain, lam, beta\)"),
        (None, "missing a required argument: 'alpha'"),
    ],
)
def test_wrong_parameters_are_refused(params, message):
    with pytest.raises(ValueError, match=message):
        verify.search(renyi_is_at_most_kl, key=KEY, params=params)


def test_lam_is_no_parameter_of_ones_own():
    with pytest.raises(ValueError, match="give its range as lams"):
        verify.search(lambda domain, lam: lam, key=jax.random.key(0), params={"lam": (1, 2)})
