"""A rejector decides by one pure function, and learns from a user's features."""

import dataclasses
import json
from pathlib import Path

import jax
import numpy as np
import oracles
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from jaxreject import workflow

FIXTURES = Path(__file__).parent / "fixtures"
MODEL, LABELS, REFERENCE = oracles.outputs(1500)
PROBS, ERROR = special.softmax(MODEL, -1), MODEL.argmax(-1) != LABELS
NOISE = np.random.default_rng(1).standard_normal((1500, 3)).astype(np.float32)
FEATURES = NOISE + np.float32(ERROR[:, None] * [3, 0, 0])  # the first one tells of errors
LOG = {"confidence": PROBS.max(-1), "prediction": MODEL.argmax(-1)}
CASES = {
    "logits": ({"model": MODEL}, {"calibrate": True}),
    "percentages": ({"model": 100 * PROBS}, {"score": "gini"}),
    "one column": ({"model": PROBS[:, :1]}, {}),
    "reference": ({"model": PROBS, "reference": REFERENCE}, {"score": "joint", "loss": "brier"}),
    "log": ({"model": LOG}, {}),
    "features": ({"model": MODEL, "features": FEATURES}, {}),
    "log and features": ({"model": LOG, "features": FEATURES}, {}),
}


@pytest.mark.parametrize("name", CASES)
def test_decide_agrees_with_apply_under_every_transformation(run, name):
    inputs, options = CASES[name]
    labels = LABELS == 0 if name == "one column" else LABELS
    workflow.fit(labels=labels, coverage=0.7, out="r.json", **inputs, **options)
    rejector = workflow.Rejector.load("r.json")
    expected = workflow.apply(rejector, **inputs)

    def decide(arrays):
        return rejector.decide(**arrays)

    (rows,) = jax.export.symbolic_shape("rows")
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((rows, *x.shape[1:]), x.dtype), jax.device_put(inputs)
    )
    exported = jax.export.deserialize(jax.export.export(jax.jit(decide))(shapes).serialize())
    for fn, part in (
        (decide, slice(None)),
        (jax.jit(decide), 7),
        (jax.vmap(decide), slice(None)),
        (exported.call, slice(3, 4)),
        (exported.call, slice(None)),
    ):
        prediction, score, rejected = fn(
            jax.tree.map(lambda x, part=part: np.asarray(x[part]), inputs)
        )
        assert_array_equal(prediction, expected.prediction[part])
        assert_array_equal(rejected, expected.rejected[part])
        assert_allclose(score, expected.score[part], rtol=1e-4, atol=1e-5)


def test_decide_refuses_what_it_would_misread_or_ignore():
    rejector = workflow.Rejector("entropy", 0.9, 4, "probabilities")
    for arguments, message in (
        ({"model": MODEL}, "out of range for probabilities"),
        ({"model": PROBS[:, :3]}, r"give \[..., 4\]"),
        ({"model": pd.DataFrame(PROBS)}, "workflow.apply"),
        ({"model": PROBS, "reference": PROBS}, "takes no reference"),
        ({"model": PROBS, "features": PROBS}, "takes no features"),
        ({"model": PROBS, "group": LABELS}, "leave out group"),
    ):
        with pytest.raises(ValueError, match=message):
            rejector.decide(**arguments)
    prediction, score, rejected = jax.jit(rejector.decide)(np.float32([-1, 2, 0, 0]))
    assert prediction == -1 and np.isnan(score) and rejected


@pytest.mark.parametrize("model", [MODEL, LOG])
def test_features_that_tell_of_errors_win_and_noise_is_said_not_to(model):
    found = workflow.compare(model, LABELS, features=FEATURES, resamples=100)
    assert found.recommended == "learned" and found.warnings == []
    assert found.scores["learned"].aurc < oracles.aurc(-PROBS.max(-1), ERROR) / 2
    for warnings in (
        workflow.compare(model, LABELS, features=NOISE, resamples=100).warnings,
        workflow.fit(model, LABELS, features=NOISE, coverage=0.5).fitted["warnings"],
    ):
        assert any("learned does not beat" in x for x in warnings)


def test_features_are_saved_by_name_and_never_hold_the_labels(run):
    frame = pd.DataFrame(FEATURES, columns=list("abc")).assign(
        id=range(1500), label=LABELS, text="x"
    )
    frame.to_parquet("f.parquet"), np.save("m.npy", MODEL), np.save("two.npy", FEATURES[:, :2])
    flags = "m.npy --labels f.parquet:label --features f.parquet --risk 0.05 --out r.json"
    saved = run.json("fit", *flags.split())
    assert (saved["score"], saved["feature_names"]) == ("learned", list("abc"))
    assert saved["fitted"]["coverage"] > 0.5 and saved["fitted"]["warnings"] == []
    expected = workflow.apply("r.json", MODEL, features=FEATURES).score
    assert_array_equal(
        workflow.apply("r.json", MODEL, features=frame.iloc[:, ::-1]).score, expected
    )
    apply = ("apply", "r.json", "m.npy", "--out", "d.csv")
    assert "needs --features" in run.refusal(*apply)
    assert "fitted on 3" in run.refusal(*apply, "--features", "two.npy")
    broken = np.where(np.arange(1500)[:, None] == 5, np.inf, FEATURES)
    assert np.isnan(workflow.apply("r.json", MODEL, features=broken).score[5])


def test_learned_reference_needs_no_labels():
    rejector = workflow.fit(MODEL, None, REFERENCE, score="learned_reference", coverage=0.7)
    assert rejector.to_dict()["format_version"] == 1
    differs = MODEL.argmax(-1) != REFERENCE.argmax(-1)
    rejected = workflow.apply(rejector, MODEL).rejected
    assert differs[rejected].mean() > 1.5 * differs[~rejected].mean()


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.json")), ids=lambda x: x.stem)
def test_a_saved_file_opens_whole_and_is_saved_as_it_was(path):
    saved = workflow.Router if path.name.startswith("cascade") else workflow.Rejector
    assert saved.load(path).to_dict() == json.loads(path.read_text())


def test_a_version_2_file_means_what_the_manual_says():
    content = json.loads((FIXTURES / "rejector_v2.json").read_text())
    q = special.softmax(np.float64(MODEL) / content["temperature"], -1)
    brier = ((q[:, None] - np.eye(4)) ** 2).sum(-1)
    expected = -3 * np.log((special.softmax(REFERENCE, -1) * np.exp(-brier / 3)).sum(-1))
    found = workflow.apply(FIXTURES / "rejector_v2.json", MODEL, REFERENCE)
    assert_allclose(found.score, expected, atol=1e-5)
    assert_array_equal(found.rejected, expected >= content["threshold"])


def test_a_version_2_learned_log_means_what_the_manual_says():
    path = FIXTURES / "learned_log_v2.json"
    net = {k: np.array(x) for k, x in json.loads(path.read_text())["network"].items()}
    x = np.c_[np.interp(-LOG["confidence"], net["knots"], range(net["knots"].size)), FEATURES]
    hidden = (x - net["origin"] - net["mean"]) * net["factor"] @ net["hidden"] + net["hidden_bias"]
    expected = -(hidden * special.expit(hidden) @ net["output"] + net["output_bias"])[:, 0]
    assert_allclose(workflow.apply(path, LOG, features=FEATURES).score, expected, atol=1e-4)


@pytest.mark.parametrize(
    "change",
    [
        {"type": "other"},
        {"quota": 3},
        {"score": "entropy"},
        {"features": 2},
        {"classes": 4},
        {"lam": "2"},
        {"loss": "hinge"},
        {"log_columns": {"prediction": None}},
        {"network": None},
        {"format_version": 1},
    ],
)
def test_a_damaged_version_2_file_is_refused(write, change):
    content = json.loads((FIXTURES / "learned_log_v2.json").read_text())
    with pytest.raises(ValueError, match=r"r.json is damaged"):
        workflow.Rejector.load(write("r.json", content | change))


def test_a_rejector_made_by_hand_takes_numpy_numbers():
    rejector = workflow.Rejector("entropy", np.float64(0.5), 4, "logits", lam=3)
    assert dataclasses.replace(rejector, threshold=-np.inf).to_dict()["threshold"] == "-inf"
    assert workflow.Rejector("confidence", -0.5, None, "log").decide([0.4, 0.6])[2].tolist() == [
        True,
        False,
    ]
