"""Every score by name, under every loss, and the user's own beside them."""

import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import oracles
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import jaxreject as jr
from jaxreject import workflow
from jaxreject.policies import _catalogue
from jaxreject.workflow._reports import charts

MODEL, LABELS, REFERENCE = oracles.outputs(600)
P, Q = special.softmax(np.float64(REFERENCE), -1), special.softmax(np.float64(MODEL), -1)
TABLES = {
    "zero_one": 1.0 - np.eye(4)[Q.argmax(-1)],
    "log_loss": -np.log(Q),
    "brier": ((Q[:, None] - np.eye(4)) ** 2).sum(-1),
}
ERROR = Q.argmax(-1) != LABELS


def definitions(table, belief):
    top, z = np.sort(Q), MODEL - MODEL.mean(-1, keepdims=True)
    return {
        "least_confidence": 1 - top[:, -1],
        "entropy": special.entr(Q).sum(-1),
        "margin": 1 - top[:, -1] + top[:, -2],
        "gini": 1 - (Q**2).sum(-1),
        "error_log_odds": special.logit(1 - top[:, -1]),
        "logit_margin": np.log(top[:, -2] / top[:, -1]),
        "energy": -special.logsumexp(MODEL, -1),
        "max_logit_pnorm": -z.max(-1) / np.linalg.norm(z, axis=-1),
        "kl": special.rel_entr(P, Q).sum(-1),
        "bhattacharyya": -np.log(np.sqrt(P * Q).sum(-1)),
        "expected_error": (P * TABLES["zero_one"]).sum(-1),
        "marginal": (belief * table).sum(-1),
        "joint": -2 * np.log((belief * np.exp(-table / 2)).sum(-1)),
    }


def compare(*inputs, **options):
    return workflow.compare(*inputs, **{"resamples": 50, "learn": False, **options})


def test_the_catalogue_holds_every_score_of_the_library():
    a_pair, needs_an_ensemble = "kl_and_bhattacharyya", "mutual_information"
    needs_known_rows = "nearest"
    take_a_score = "from_hidden", "of_sequence"
    assert set(jr.scores.__all__) - set(_catalogue.CATALOGUE) == {
        a_pair,
        needs_an_ensemble,
        needs_known_rows,
        *take_a_score,
    }


@pytest.mark.parametrize("reference", [REFERENCE, None])
@pytest.mark.parametrize("loss", TABLES)
def test_compare_matches_the_definitions(loss, reference):
    found = compare(MODEL, LABELS, reference, loss=loss)
    realised = TABLES[loss][np.arange(600), LABELS]
    expected = definitions(TABLES[loss], Q if reference is None else P)
    assert len(found.scores) == (10 if reference is None else 13)
    for name, figures in found.scores.items():
        assert_allclose(
            figures.aurc, oracles.aurc(expected[name], realised), rtol=1e-4, err_msg=name
        )
    assert found.scores["joint"].needs_reference == (reference is not None)
    assert_allclose(
        [found.accuracy, found.mean_loss], [1 - ERROR.mean(), realised.mean()], rtol=1e-6
    )
    if (loss, reference is None) == ("log_loss", False):
        handed = np.argsort(np.argsort(-expected["entropy"])) < 180
        together = np.where(handed, -np.log(P[np.arange(600), LABELS]), realised).mean()
        assert_allclose(found.cascade_loss["entropy"]["0.3"], together, rtol=1e-5)


@pytest.mark.parametrize("name", definitions(TABLES["brier"], P))
def test_each_is_fitted_saved_and_applied(run, name):
    np.savez("a.npz", m=MODEL, y=LABELS, r=REFERENCE)
    flags = "a.npz:m --labels a.npz:y --reference a.npz:r --loss brier --coverage 0.5 --out r.json"
    saved = run.json("fit", *flags.split(), "--score", name)
    assert (saved["format_version"], saved["score"]) == (4, name)
    expected, found = (
        definitions(TABLES["brier"], P)[name],
        workflow.apply("r.json", MODEL, REFERENCE),
    )
    assert_allclose(found.score, expected, rtol=1e-4, atol=1e-6)
    assert_array_equal(found.rejected, expected > np.median(expected))


def test_a_brier_risk_is_certified_on_its_range_of_two():
    rejector = workflow.fit(MODEL, LABELS, loss="brier", risk=0.45)
    loss = TABLES["brier"][np.arange(600), LABELS]
    found = jr.thresholds.certify(1 - Q.max(-1), loss / 2, 0.225)
    assert found.feasible and rejector.fitted["coverage"] == found.coverage


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (Q, {"score": "energy"}, "own logits"),
        (MODEL, {"score": "confidence"}, "needs a prediction log"),
        (MODEL, {"score": "learned"}, "--reference or --features"),
        (MODEL, {"score": "entropy", "features": MODEL}, "only a learned score"),
        (MODEL, {"loss": "log_loss", "coverage": None, "risk": 0.5}, "bounded loss"),
        (Q.round(1), {"loss": "log_loss", "kind": "probabilities"}, "loss is infinite"),
        ({"score": Q[:, 0], "prediction": LABELS}, {"score": "entropy"}, "a prediction log lacks"),
        ({"score": Q[:, 0], "prediction": LABELS}, {"loss": "brier"}, "a prediction log lacks"),
        ({"score": Q[:, 0], "prediction": LABELS}, {"calibrate": True}, "a prediction log lacks"),
    ],
)
def test_a_score_says_what_it_lacks(model, options, message):
    with pytest.raises(ValueError, match=message):
        workflow.fit(model, LABELS, **{"coverage": 0.5, **options})


def test_a_new_score_is_one_function_and_one_entry(run, monkeypatch):
    monkeypatch.setattr(jr.scores, "spread", lambda z: -jnp.ptp(z, -1), raising=False)
    entry = _catalogue.Entry("scores:spread", takes=("logits",), needs=("logits",))
    monkeypatch.setitem(_catalogue.CATALOGUE, "spread", entry)
    np.savez("a.npz", m=MODEL, y=LABELS)
    inputs, spread = ("a.npz:m", "--labels", "a.npz:y"), -np.ptp(MODEL, axis=-1)
    code, out, _ = run("compare", *inputs, "--resamples", 5, "--out", ".")
    assert code == 0 and f"{oracles.aurc(spread, ERROR):.5f}" in out
    run.json("fit", *inputs, "--score", "spread", "--coverage", 0.5, "--out", "r.json")
    assert_array_equal(workflow.apply("r.json", MODEL).rejected, spread > np.median(spread))


def test_sure_rows_are_told_apart_by_error_log_odds():
    found = compare([110, 145, 180, -130], [0, 1, 1, 0])
    assert found.scores["error_log_odds"].aurc == 0.0625
    assert any("heavily tied" in x and "error_log_odds" in x for x in found.warnings)
    naive = special.softmax(np.c_[[0, 0, 0, 0], [110.0, 145, 180, -130]], -1)
    assert compare(naive, [0, 1, 1, 0]).scores["error_log_odds"].aurc == 0.0625


def test_extra_scores_join_the_table_the_intervals_and_the_plot(run):
    ids, mine = [f"r{i}" for i in range(600)], 1e9 + (P * TABLES["zero_one"]).sum(-1)
    pd.DataFrame(MODEL).assign(id=ids).to_csv("m.csv", index=False)
    pd.DataFrame({"id": ids, "mine": mine, "sure": -mine})[::-1].to_parquet("s.parquet")
    np.save("y.npy", LABELS)
    flags = [
        "--extra",
        "[b]$a_$=s.parquet:mine",
        "--extra",
        "b=s.parquet:confidence=sure",
        "c=s.parquet:sure",
    ]
    code, out, err = run(
        "compare", "m.csv", "--labels", "y.npy", *flags, "--resamples", 50, "--out", "."
    )
    scores = json.loads(Path("comparison.json").read_text())["scores"]
    assert code == 0 and out.splitlines()[-1].startswith("Use [b]$a_$: it beats least_confidence")
    assert_allclose(
        [scores[x]["aurc"] for x in ("[b]$a_$", "b")], oracles.aurc(mine, ERROR), rtol=1e-5
    )
    assert scores["b"]["versus_baseline"]["aurc"]["high"] < 0 and "c ranks errors worse" in err
    assert "already a score" in run.refusal(
        "compare", "m.csv", "--labels", "y.npy", "--extra", "entropy=y.npy"
    )


def test_every_curve_is_drawn_in_a_style_of_its_own():
    noise = np.random.default_rng(0).random((20, 600))
    found = compare(MODEL, LABELS, REFERENCE, extra={f"_{i}": x for i, x in enumerate(noise)})
    figure = charts.risk_coverage(found)
    for axes in figure.axes:
        assert len({(to_hex(x.get_color()), x.get_marker()) for x in axes.lines}) == 33
    assert {x.get_text().split()[0] for x in figure.legends[0].get_texts()} == set(found.scores)


def test_the_table_is_short_and_the_advice_names_its_price(capsys):
    found = compare(MODEL, LABELS, REFERENCE)
    assert found.alike["error_log_odds"] == "least_confidence"
    assert found.alike["marginal"] == found.alike["joint"] == "expected_error"
    workflow.print_comparison(found)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) < 26 and not any(x.startswith(("joint", "error_log_odds")) for x in lines)
    assert not found.scores[found.recommended].needs_reference
    assert "expected_error is better" in lines[-1] and "needs the reference" in lines[-1]
