import json
from pathlib import Path

import jax
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import jaxreject as jr
from jaxreject import deferral, workflow
from jaxreject._policy import catalogue
from jaxreject._policy.batch import Settings
from jaxreject.workflow._inputs import loading
from jaxreject.workflow._scoring import training

KEY = jax.random.key(0)


def test_learning_beats_confidence_only_where_the_expert_is_uneven(data):
    weak, dense, labels = (
        np.load(data / f"cifar10h/{x}.npy") for x in ("weak_probs", "densenet_probs", "labels")
    )
    logits, error = jr.logits_from_probs(weak), weak.argmax(-1) != labels
    x, rng = deferral.features(logits), np.random.default_rng(0)
    train, test = np.split(rng.permutation(10_000), 2)

    def accuracy(score, expert):
        return 1 - jr.metrics.deferral_curve(score[test], error[test], expert[test]).risk[1500]

    def to_expert(expert):
        return deferral.fit_to_expert(x[train], error[train], expert[train], 2.0, key=KEY).score(x)

    plain = dense.argmax(-1) != labels
    specialist = np.where(labels < 5, plain, rng.integers(10, size=10_000) != labels)
    confidence = jr.scores.least_confidence(logits)
    learned = deferral.fit_to_reference(x[train], np.log(dense[train]), logits[train], 2.0, key=KEY)
    assert accuracy(to_expert(specialist), specialist) > accuracy(confidence, specialist) + 0.03
    for score in (to_expert(plain), learned.score(x)):
        assert accuracy(score, plain) > accuracy(confidence, plain) - 0.003


def test_nan_rows_are_left_out_and_rejected():
    logits, _, reference = oracles.outputs()
    logits[3] = np.nan
    x = deferral.features(logits)
    score = deferral.fit_to_reference(x, reference, logits, 2.0, key=KEY, model="linear").score(x)
    assert np.flatnonzero(np.isnan(score)).tolist() == [3]
    with pytest.raises(ValueError, match="one row for each"):
        deferral.fit_to_expert(x[1:], np.zeros(400), np.zeros(400), 1.0, key=KEY)


def test_no_row_is_judged_by_a_model_that_saw_it(monkeypatch):
    def remember(examples, *_):
        return examples.inputs[:, -1]

    def recall(batch, settings):
        return 1.0 * jax.numpy.isin(batch.features[:, 0], settings.network)

    entry = catalogue.CATALOGUE["learned"]._replace(name="memory", fit=remember, compute=recall)
    monkeypatch.setitem(catalogue.CATALOGUE, "memory", entry)
    model, labels, _ = oracles.outputs(103)
    data = loading.load({"model": model, "labels": labels, "features": np.arange(1, 104)}, {})
    for most in (20_000, 60):
        monkeypatch.setattr(training, "MOST_ROWS", most)
        assert_array_equal(
            training.cross_fitted(data, [entry], Settings(), 0)[0].scores["memory"], 0
        )


def test_a_saved_learned_rejector_needs_no_reference(run):
    model, labels, reference = oracles.outputs(2000)
    np.savez("all.npz", m=model, y=labels, r=reference)
    fit = "fit all.npz:m --labels all.npz:y --reference all.npz:r --score learned --out r.json"
    saved = run.json(*fit.split(), "--coverage", 0.7)
    assert saved["fitted"]["separate_rows"] == 1000
    assert abs(run.json("apply", "r.json", "all.npz:m", "--out", "d.csv")["coverage"] - 0.7) < 0.03
    assert_array_equal(
        workflow.apply("r.json", model[5:6]).score, workflow.apply("r.json", model).score[5]
    )
    saved["network"]["hidden"].pop()
    Path("r.json").write_text(json.dumps(saved))
    assert "damaged" in run.refusal("apply", "r.json", "all.npz:m", "--out", "d.csv")


def test_a_version_1_learned_file_means_what_the_manual_says():
    path = Path(__file__).parent / "fixtures" / "learned_v1.json"
    net = {k: np.array(x) for k, x in json.loads(path.read_text())["network"].items()}
    logits = oracles.outputs(20)[0]
    probs = special.softmax(np.float64(logits), -1)
    doubt = np.log(1e-9 + 1 - probs.max(-1))
    x = np.c_[special.entr(probs).sum(-1), doubt, -np.sort(-probs), np.eye(4)[probs.argmax(-1)]]
    hidden = (x - net["origin"] - net["mean"]) * net["factor"] @ net["hidden"] + net["hidden_bias"]
    expected = -(hidden * special.expit(hidden) @ net["output"] + net["output_bias"])[:, 0]
    assert_allclose(workflow.apply(path, logits).score, expected, atol=1e-5)
