from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from scipy import special

from jaxreject import divergences, ideal, losses, ratio, rejectors, scores, speculative, verify

DOMAIN = verify.gaussian_mixture()


def scaled(fn):
    return lambda *args, **options: 1.01 * fn(*args, **options)


def one_tail_cell(sign):
    """The ratio is 1% off in the first cell, where P is below 1e-30."""

    def spoil(fn):
        def spoiled(*args, **options):
            u = jnp.asarray(fn(*args, **options))
            return u.at[(0,) * u.ndim].add(sign * np.log(1.01))

        return spoiled

    return spoil


def last_argument(fn):
    return lambda *args: fn(*args[:-1], 1.01 * args[-1])


FAULTS = [
    ("Theorem 2.1", rejectors, "chow", last_argument),
    ("Example 1", scores, "entropy", scaled),
    ("Theorem 2.2", ideal, "marginal_log_ratio", one_tail_cell(1)),
    ("Theorem 2.3", ideal, "tau_from_cost", scaled),
    ("Theorem 2.3", ideal, "marginal_log_ratio", one_tail_cell(1)),
    ("Theorem 3.1", ideal, "joint_log_ratio", one_tail_cell(1)),
    ("Theorem 3.1", ideal, "log_ratio", one_tail_cell(1)),
    ("Lemma 1", ideal, "joint_log_ratio", one_tail_cell(-1)),
    ("Lemma 1", ideal, "matched_tau", scaled),
    ("Remark 1", losses, "relative_log_loss", scaled),
    ("Theorem 4.1", scores, "bhattacharyya", one_tail_cell(1)),
    ("Corollary 1", ideal, "kappa_from_tau", scaled),
    ("Lemma 2", scores, "bhattacharyya", scaled),
    ("Eq. 23", divergences, "renyi", scaled),
    ("Normal: joint", divergences, "normal_bhattacharyya", one_tail_cell(1)),
    ("Normal: joint", divergences, "normal_bhattacharyya", last_argument),
    ("Normal: marginal", divergences, "normal_kl", one_tail_cell(1)),
    ("Speculative", speculative, "ideal", last_argument),
    ("Poster: link", ratio, "from_probability", scaled),
    ("Poster: proper", ratio, "KLIEP", lambda x: replace(x, negative=scaled(x.negative))),
    ("Poster: Bregman", ratio, "bregman", last_argument),
    ("Poster: regret", ratio, "ratio_regret", scaled),
    ("Poster: weights", ratio, "LSIF", lambda x: replace(x, weight=scaled(x.weight))),
]


@pytest.mark.parametrize(("name", "module", "function", "spoil"), FAULTS)
def test_each_check_sees_a_one_percent_error(monkeypatch, name, module, function, spoil):
    assert verify.run(DOMAIN, lams=[2.0], names=[name]).passed
    monkeypatch.setattr(module, function, spoil(getattr(module, function)))
    assert not verify.run(DOMAIN, lams=[2.0], names=[name]).passed


def test_the_domains_are_hard():
    for domain in (DOMAIN, verify.gaussian_mixture(2)):
        assert domain.log_weights[1] < np.log(1e-30) + domain.log_weights.max()
        assert np.isinf(domain.reference).any()


def test_a_users_own_grid():
    logits, _, reference = oracles.outputs(575, 3)
    square = verify.Domain(
        *(x.reshape(23, 25, *x.shape[1:]) for x in (reference[:, 0], reference, logits))
    )
    assert verify.run(square, lams=[3.0]).passed
    joint = special.softmax(np.float64(reference), -1) * special.softmax(
        np.float64(reference[:, :1])
    )
    assert_allclose(np.exp(square.log_joint), joint.reshape(23, 25, 3))
    with pytest.raises(ValueError, match="log_weights"):
        verify.run(verify.Domain(np.zeros(2), reference, logits))


@pytest.mark.slow
def test_the_command(run, monkeypatch):
    report = run.json("verify", "--out", "pictures")
    assert report["passed"] and len(list(Path("pictures").glob("*.png"))) == 3
    misprints = [check for check in report["checks"] if check["printed_error"] is not None]
    assert all(check["printed_error"] > 0.1 for check in misprints)
    assert {c["name"] for c in report["checks"] if c not in misprints} == {f[0] for f in FAULTS}
    monkeypatch.setattr(scores, "entropy", scaled(scores.entropy))
    code, out, _ = run("verify")
    assert code == 1 and "FAIL" in out
