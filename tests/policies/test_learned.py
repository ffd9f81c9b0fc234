"""The learned scores: their training, and the folds that judge them."""

import dataclasses

import jax
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxreject import deferral, policies
from jaxreject.policies import _catalogue, _learned
from jaxreject.policies._rows import Model, Rows
from jaxreject.ratio import _samples

KEY = jax.random.key(0)


def test_a_policy_scales_and_learns_as_fit_to_expert_does():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((8000, 3), np.float32) * np.float32([1, 100, 0]) + 5
    chance = 1 / (1 + np.exp(2 - 2 * (x[:, 0] - 5) ** 2))
    loss = np.float32(rng.random(8000) < chance)
    x[0, 1] = -1e9
    scalers = _samples.prepare_on_host(x)[0], _samples.prepare(x, x)[0]
    for on_host, expected in zip(*scalers, strict=True):
        assert_allclose(on_host, expected, rtol=1e-4, atol=1e-5)
    log = {"score": rng.random(8000), "loss": loss}
    policy = policies.fit(log, features=x, coverage=0.5, key=KEY)
    direct = deferral.fit_to_expert(x[:4000], loss[:4000], np.zeros(4000), 2.0, key=KEY)
    weight = 1 - chance + chance * np.exp(-1 / 2)
    for score in (policy.decide(log, features=x).score, direct.score(x)):
        assert np.abs(score + np.log(weight / weight.mean()))[1:].mean() < 0.04


@pytest.mark.parametrize("most", [20_000, 60])
def test_no_row_is_judged_by_a_model_that_saw_it(monkeypatch, most):
    def remember(policy, name, seen, key):
        return dataclasses.replace(policy, score=name, network=seen.inputs[:, -1])

    def recall(features, network):
        return 1.0 * jax.numpy.isin(features[:, 0], network)

    entry = _catalogue.Entry("policies._learned:recall", ("features", "network"), (), "anything")
    monkeypatch.setitem(_catalogue.CATALOGUE, "memory", entry)
    for name, value in (("recall", recall), ("trained", remember), ("MOST_ROWS", most)):
        monkeypatch.setattr(_learned, name, value, raising=False)
    logits, labels, _ = oracles.outputs(103)
    rows = Rows(103, Model("model", str, logits), None, np.arange(1.0, 104)[:, None], labels)
    assert_array_equal(
        _learned.cross_fitted(rows, ["memory"], rows.policy(), KEY).scores["memory"], 0
    )


def test_the_two_learned_scores_and_nearby_sizes_share_their_compiled_code(caplog):
    model, labels, reference = oracles.outputs(150, classes=13)
    with jax.log_compiles():
        for name, rows in (("learned", 150), ("learned_reference", 150), ("learned", 140)):
            inputs = model[:rows], labels[:rows], reference[:rows]
            policies.fit(*inputs, score=name, coverage=0.5, key=KEY)
    assert caplog.text.count("Finished XLA compilation of jit(_train_on_batches)") == 1
    # The baseline and the learned score, for each of the two sizes.
    assert caplog.text.count("Finished XLA compilation of jit(_score)") == 4
