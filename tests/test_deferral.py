import jax
import numpy as np
import oracles
import pytest

import jaxreject as jr
from jaxreject import deferral

KEY = jax.random.key(0)


@pytest.mark.slow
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
