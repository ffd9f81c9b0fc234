"""Files of every released format open whole and decide as they did; damaged ones are refused."""

import json
from pathlib import Path

import jax
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from jaxreject import workflow

FIXTURES = Path(__file__).parents[2] / "fixtures"
MODEL, LABELS, REFERENCE = oracles.outputs(1500)
FEATURES = np.random.default_rng(1).standard_normal((1500, 3)).astype(np.float32)
LOG = {"confidence": special.softmax(MODEL, -1).max(-1), "prediction": MODEL.argmax(-1)}


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.json")), ids=lambda x: x.stem)
def test_a_saved_file_opens_whole_and_is_saved_as_it_was(path):
    saved = workflow.Router if path.name.startswith("cascade") else workflow.Rejector
    content, again = json.loads(path.read_text()), saved.load(path).to_dict()
    if content["format_version"] == 1:
        content |= {"format_version": 2, "type": "rejector", "loss": "zero_one", "column_class": 1}
        content["threshold"] = pytest.approx(content["threshold"], rel=6e-6)
    if content["format_version"] < 3:
        content |= {"reading": {"renormalise": True, "answers_by_value": True}}
    content |= {"format_version": 4}
    # The record of the fit gains whatever a newer format spells out.
    assert again.pop("fitted").items() >= content.pop("fitted").items()
    assert again == content


def test_a_version_1_learned_file_means_what_the_manual_says():
    path = FIXTURES / "learned_v1.json"
    net = {k: np.array(x) for k, x in json.loads(path.read_text())["network"].items()}
    logits = oracles.outputs(20)[0]
    probs = special.softmax(np.float64(logits), -1)
    doubt = np.log(1e-9 + 1 - probs.max(-1))
    x = np.c_[special.entr(probs).sum(-1), doubt, -np.sort(-probs), np.eye(4)[probs.argmax(-1)]]
    hidden = (x - net["origin"] - net["mean"]) * net["factor"] @ net["hidden"] + net["hidden_bias"]
    expected = -(hidden * special.expit(hidden) @ net["output"] + net["output_bias"])[:, 0]
    assert_allclose(workflow.apply(path, logits).score, expected, atol=1e-5)


def test_a_version_2_file_means_what_the_manual_says():
    content = json.loads((FIXTURES / "rejector_v2.json").read_text())
    q = special.softmax(np.float64(MODEL) / content["temperature"], -1)
    brier = ((q[:, None] - np.eye(4)) ** 2).sum(-1)
    expected = -3 * np.log((special.softmax(REFERENCE, -1) * np.exp(-brier / 3)).sum(-1))
    found = workflow.apply(FIXTURES / "rejector_v2.json", MODEL, REFERENCE)
    assert_allclose(found.score, expected, atol=1e-5)
    assert_array_equal(found.rejected, expected >= content["threshold"])


def test_a_version_3_learned_file_means_what_the_manual_says():
    path = FIXTURES / "learned_log_v3.json"
    stack = {k: np.array(x) for k, x in json.loads(path.read_text())["stack"].items()}
    ranks = range(stack["knots"].size)
    x = np.c_[np.interp(-LOG["confidence"], stack["knots"], ranks), FEATURES]
    expected = np.interp(x[:, 0], ranks, stack["levels"])
    expected += (x.clip(stack["low"], stack["high"]) - stack["low"]) @ stack["slopes"]
    for splits, cuts, leaves in zip(stack["splits"], stack["cuts"], stack["leaves"], strict=True):
        node = np.zeros(len(x), int)
        while node.max() < 15:
            node = 2 * node + 1 + (x[range(len(x)), splits[node].astype(int)] > cuts[node])
        expected += leaves[node - 15]
    assert stack["leaves"].any() and stack["slopes"].any() and not stack["fallback"]
    assert_allclose(workflow.apply(path, LOG, features=FEATURES).score, expected, atol=1e-5)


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


def test_a_version_1_file_means_what_the_manual_says():
    path = FIXTURES / "rejector_v1.json"
    rejector, content = workflow.Rejector.load(path), json.loads(path.read_text())
    model, reference = np.array([[2.0, 0, -1, 0], [0, 3, 0, 0]]), np.array([[3.0, 0, 0, 0]] * 2)
    scaled = model / content["temperature"]
    true = [
        float(oracles.bhattacharyya(a, b, 2 / 3)) for a, b in zip(reference, scaled, strict=True)
    ]
    found = workflow.apply(rejector, model, reference)
    assert_allclose(found.score, true, rtol=1e-5)
    assert found.rejected.tolist() == [False, True]


@pytest.mark.parametrize("name", ["risk", "coverage", "cost"])
def test_a_format_1_file_that_was_fitted_on_tied_rows_keeps_its_tie_on_one_side(run, name):
    """The table holds the votes that it was fitted on, and the decisions that it gave then."""
    table = np.genfromtxt(FIXTURES / "tied_v1.csv", delimiter=",", names=True)
    model, reference = (np.transpose([table[f"{x}{i}"] for i in range(4)]) for x in "mr")
    path = FIXTURES / f"tied_{name}_v1.json"
    rejector, edge = workflow.Rejector.load(path), json.loads(path.read_text())["threshold"]
    inputs = model / 7, reference / 9 if rejector.needs_reference else None
    decisions = workflow.apply(rejector, *inputs)
    assert (abs(decisions.score / edge - 1) < 1e-5).sum() > 1
    for rejected in (decisions.rejected, jax.jit(rejector.decide)(*inputs)[2]):
        assert_array_equal(rejected, table[name])
    for last_bits in (-2e-6, 2e-6):
        assert_array_equal(decisions.score * (1 + last_bits) >= rejector.threshold, table[name])
    rejector.save("again.json")
    assert workflow.Rejector.load("again.json") == rejector


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("rejector_v1", {"coverage": "most"}),
        ("rejector_v2", {"profile": "flat"}),
        ("rejector_v2", {"target": {"risk": "low"}}),
        ("grouped_costs_v2", {"by_group": {"a": {"rows": "many"}}}),
        ("cascade_chain_v2", {"stages": []}),
        ("cascade_chain_v2", {"baseline": "nobody"}),
    ],
)
def test_a_record_of_the_wrong_type_is_refused(run, write, name, change):
    content = json.loads((FIXTURES / f"{name}.json").read_text())
    write("saved.json", content | {"fitted": content["fitted"] | change})
    assert "saved.json is damaged: fitted" in run.refusal("evaluate", "saved.json")


def test_version_3_files_read_new_rows_as_they_were_fitted(write):
    """Both were fitted with --id-column ticket and --classes A,B, on top log-probabilities."""
    tops = {"t1": {"A": -0.05, "B": -3.5}, "t2": {"The": -0.1, "B": -2.5}}
    model = write("m.jsonl", *({"ticket": x, "top_logprobs": y} for x, y in tops.items()))
    labels = write("y.csv", "ticket,label", "t2,B", "t1,A")
    decisions = workflow.apply(FIXTURES / "rejector_v3.json", model)
    expected = [(1 - np.exp(-0.05) + np.exp(-3.5)) / 2, (1 - np.exp(-2.5)) / 2]
    assert_allclose(decisions.score, expected, rtol=1e-5)
    assert decisions.rejected.tolist() == [False, True]
    assert workflow.evaluate(FIXTURES / "rejector_v3.json", model, labels).risk == 0
    routes = workflow.route(FIXTURES / "cascade_v3.json", {"model": model})
    assert (routes.id.tolist(), routes.next.tolist()) == (["t1", "t2"], ["", "person"])


GROUPS = np.array(["north", "south"])[np.arange(1500) % 2]


def test_a_format_4_file_holds_each_groups_certificate():
    path = FIXTURES / "grouped_risk_v4.json"
    content, policy = json.loads(path.read_text()), workflow.Rejector.load(path).policy
    doubt = 1 - special.softmax(np.float64(MODEL), -1).max(-1)
    rejected = doubt >= np.array([content["thresholds"][name] for name in GROUPS])
    assert_array_equal(policy.decide(MODEL, group=GROUPS).rejected, rejected)
    certificate = policy.certificate
    assert certificate.bound.tolist() == list(content["fitted"]["certificate"]["bound"].values())
    assert_allclose(certificate.coverage, [1 - rejected[0::2].mean(), 1 - rejected[1::2].mean()])
    assert (certificate.clusters, certificate.per) == (750, "cluster")


def test_a_format_4_cascade_routes_by_its_written_threshold():
    path = FIXTURES / "cascade_v4.json"
    threshold = json.loads(path.read_text())["rule"]["thresholds"][0]
    routes = workflow.route(path, {"small": MODEL})
    top = special.softmax(np.float64(MODEL), -1).max(-1)
    log_odds = np.log((1 - top) / top)
    is_clear = abs(log_odds - threshold) > 1e-5  # of float32's rounding
    assert_array_equal((routes.next == "large")[is_clear], (log_odds >= threshold)[is_clear])
    assert is_clear.mean() > 0.99 and 0.2 < (routes.next == "large").mean() < 0.4


def test_a_format_3_file_is_certified_at_its_target_and_keeps_its_state(run):
    """The state holds one batch of wrong labels, which raised the alarm."""
    rejector = workflow.Rejector.load(FIXTURES / "grouped_risk_v3.json")
    assert rejector.policy.certificate.bound.tolist() == [0.25, 0.25]
    rejector.save("again.json")
    Path("state").write_bytes((FIXTURES / "grouped_risk_v3.state").read_bytes())
    new = slice(300, None)
    result = workflow.evaluate(
        "again.json", MODEL[new], LABELS[new], groups=GROUPS[new], state="state", new_rows=True
    )
    assert (result.batches, result.contradicted) == (2, True)
