"""Names beat positions, meaning does not depend on the rows, and what was written is kept."""

import csv
import gzip
import uuid
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyarrow import parquet
from scipy import sparse

from jaxreject import cascades, workflow


def world(rows, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    probs = rng.dirichlet(np.ones(classes), rows)
    return probs, (probs.cumsum(-1) < rng.random((rows, 1))).sum(-1).clip(0, classes - 1)


def column(path, title):
    with open(path, newline="", encoding="utf-8") as file:
        return [row[title] for row in csv.DictReader(file)]


@pytest.mark.parametrize(("title", "base"), [("prob_{}", 0), ("{}", 0), ("V{}", 1)])
def test_numbered_titles_say_which_class_a_column_is(title, base):
    probs, labels = world(300, 12)
    frame = pd.DataFrame(probs, columns=[title.format(i + base) for i in range(12)])
    frame = frame[sorted(frame.columns)]
    for fitted, new in ((probs, frame), (frame, probs)):
        rejector = workflow.fit(fitted, labels, coverage=0.8)
        assert_array_equal(workflow.apply(rejector, new).prediction, probs.argmax(-1))
    assert workflow.compare(probs, reference=frame, learn=False, resamples=2).accuracy == 1


def test_classes_do_not_overwrite_a_header_of_the_same_names(write):
    records = write("m.jsonl", {"P_Dog": 0.9, "P_Cat": 0.1}, {"P_Dog": 0.2, "P_Cat": 0.8})
    assert workflow.compare(records, [1, 0], classes="cat,dog").accuracy == 1


def test_classes_with_other_names_than_were_fitted_are_refused():
    rejector = workflow.fit(pd.DataFrame({"cat": [0.9], "dog": [0.1]}), coverage=1.0)
    with pytest.raises(ValueError, match="differ in these class names"):
        workflow.apply(rejector, pd.DataFrame({"hund": [0.9], "katze": [0.1]}))


@pytest.mark.parametrize("index", [["dog", "cat"], [1, 0]])
def test_a_series_is_not_decided_by_position(index):
    rejector = workflow.fit(pd.DataFrame({"cat": [0.9], "dog": [0.1]}), coverage=1.0)
    with pytest.raises(ValueError, match="reads tables by name"):
        rejector.decide(pd.Series([0.9, 0.1], index))
    assert rejector.decide(pd.Series({"cat": 0.1, "dog": 0.9}))[0] == 1


@pytest.mark.parametrize("field", [None, "p"])
@pytest.mark.parametrize("rows", [1, 2])
def test_mappings_that_are_ranked_do_not_number_the_classes(write, field, rows):
    ranked = [{"B": -0.1, "A": -2.4}, {"A": -0.1, "B": -2.4}][:rows]
    model = write("m.jsonl", *({field: x} if field else x for x in ranked))
    with pytest.raises(ValueError, match="--classes"):
        workflow.compare(model, [1, 0][:rows])
    assert workflow.compare(model, [1, 0][:rows], classes="A,B").accuracy == 1


@pytest.mark.parametrize("rows", [2, 8, 40])
@pytest.mark.parametrize("answers", ["10", ("spam", "ham")])
def test_a_confidence_beside_a_prediction_is_a_log_at_every_size(write, rows, answers):
    lines = [f"{answers[0]},.9,{answers[0]}", f"{answers[1]},.2,{answers[0]}"] * (rows // 2)
    model = write("m.csv", "prediction,confidence,label", *lines)
    rejector = workflow.fit(model, model, coverage=0.5)
    assert (rejector.kind, rejector.fitted["risk"]) == ("log", 0)


@pytest.mark.parametrize(
    ("header", "lines", "cure"),
    [
        ("prediction,score,label", ["1,.3,1", "1,.8,1", "0,.1,0", "0,.05,0"], "score"),
        ("y_pred,p0,p1,label", ["1,.7,.3,1", "1,.2,.8,1", "0,.9,.1,0", "0,.95,.05,0"], "p1"),
    ],
)
def test_predictions_by_a_tuned_cut_off_are_not_made_again(write, header, lines, cure):
    model, said = write("m.csv", header, *lines * 5), header.partition(",")[0]
    with pytest.raises(ValueError, match=f"prediction={said}"):
        workflow.compare(model, model)
    assert workflow.compare(f"{model}:confidence={cure},prediction={said}", model).accuracy == 1


@pytest.mark.parametrize(
    ("said", "labels", "accuracy"),
    [
        ("0071 1E3 K12 0450", "71 1000 K12 0450", 0.5),
        ("250.0 1.10 V12 V9", "250.00 1.1 V12 v9", 0.5),
        ("007 7 08 8", "7 7 08 8", 0.75),
        ("7.0 8 1e3 2", "7 8.0 1000 3", 0.75),
        ("7.0 unsure 1E3 2", "7.0 8 1000 2", 0.5),
    ],
)
def test_a_column_that_holds_text_is_text(write, said, labels, accuracy):
    rows = zip(said.split(), labels.split(), strict=True)
    model = write("m.csv", "prediction,label,confidence", *(f"{x},{y},.9" for x, y in rows))
    assert workflow.compare(model, model).accuracy == accuracy


FINE = np.random.default_rng(0).permutation(np.logspace(-12, -6, 2000))


@pytest.mark.parametrize(
    ("role", "values"),
    [
        ("confidence", 1 - FINE),
        ("score", 1e9 + FINE * 1e6),
        ("score", FINE**20),
        ("score", FINE**-9),
    ],
)
def test_a_float64_keeps_its_order(run, role, values):
    doubt = -values if role == "confidence" else values
    expected = doubt > np.median(doubt)
    log = {role: values, "correct": ~expected}
    fitted = workflow.fit(log, coverage=0.5, out="r.json").fitted
    assert (fitted["coverage"], fitted["risk"]) == (
        pytest.approx(0.5, abs=0.002),
        pytest.approx(0, abs=0.004),
    )
    rejector, decisions = workflow.Rejector.load("r.json"), workflow.apply("r.json", log)
    assert (decisions.rejected != expected).sum() <= 4 and not decisions.warnings
    for decide in (rejector.decide, rejector.policy.decide):
        assert_array_equal(decide(values)[2], decisions.rejected)
    assert workflow.evaluate("r.json", log).coverage == fitted["coverage"]
    assert workflow.compare(log, resamples=2).scores[role].risk["0.5"] < 0.004
    with np.errstate(over="ignore"):  # float32 may reject a whole tie, but accepts no more
        assert (jax.jit(rejector.decide)(np.float32(values))[2] >= decisions.rejected).all()


def test_a_float64_keeps_its_order_in_each_group():
    log, groups = {"confidence": 1 - FINE}, np.arange(2000) % 2
    rejector = workflow.fit(log, coverage=0.5, groups=groups)
    rejected = workflow.apply(rejector, log, groups=groups).rejected
    assert [rejected[groups == x].sum() for x in (0, 1)] == [500, 500]
    assert_array_equal(rejector.decide(log, group=groups)[2], rejected)


@pytest.fixture
def router():
    sure = np.linspace(0, 1, 200)
    small = {"confidence": sure, "prediction": np.where(sure > 0.5, "a", "b")}
    return workflow.cascade([("s", 1, small), ("l", 9, {"prediction": ["a"] * 200})], budget=6)


@pytest.mark.parametrize("seed", range(5))
def test_ids_that_are_written_are_read(run, router, seed):
    rng = np.random.default_rng(seed)
    starts = ["-", "=", "+", "@", "'", "'=", " ", "\t", "0", "#", '"', "a,", "é", "NA", "-0.", ""]
    ids = ["-Nx3", *(f"{x}{i}{rng.choice(['', 'x', ' y'])}" for i, x in enumerate(starts * 2))]
    sure = np.r_[0, rng.random(len(ids) - 1)]
    small = {"id": ids, "confidence": sure, "prediction": ["b"] * len(ids)}
    workflow.route(router, {"s": small}, out="routes.csv")
    routes = pd.read_csv("routes.csv", dtype=str, keep_default_na=False)
    assert not routes.id.str.match(r"\s*[=@]|-N").any()
    answers = routes.assign(prediction=[f"answer{i}" for i in range(len(ids))])
    answers[routes.next == "l"][["id", "prediction"]][::-1].to_csv("l.csv", index=False)
    said = workflow.route(router, {"s": small, "l": "l.csv"}).prediction
    assert_array_equal(said, np.where(routes.next == "l", answers.prediction, "b"))


@pytest.mark.parametrize("said", [[-0.5, 2.0], ["-1e-3", "=x"]])
def test_a_number_is_written_as_a_number(run, said):
    log = {"confidence": [0.9, 0.2], "prediction": said}
    workflow.apply(workflow.fit(log, coverage=0.5), log, out="d.csv")
    assert column("d.csv", "prediction") == [str(x).replace("=", "'=") for x in said]


@pytest.mark.parametrize("typed", [True, False])
def test_a_uuid_is_written_as_text(run, typed):
    ids = [uuid.UUID(int=2**127 + i) for i in range(2)]
    stored = pa.array([x.bytes for x in ids], pa.binary(16))
    stored = pa.ExtensionArray.from_storage(pa.uuid(), stored) if typed else stored
    parquet.write_table(pa.table({"id": stored, "p": [0.9, 0.4]}), "m.parquet")
    workflow.apply(workflow.fit("m.parquet", coverage=0.5), "m.parquet", out="d.csv")
    assert column("d.csv", "id") == list(map(str, ids))


def test_a_report_overwrites_no_input(run, write):
    probs, labels = world(20)
    np.save("m.npy", probs)
    workflow.fit(probs, coverage=0.5, out="res/evaluation.json")
    write("res/comparison.json", labels.tolist())
    write("res/figures.json", labels.tolist())
    before = {x: x.read_bytes() for x in Path("res").iterdir()}
    for command in (
        "evaluate res/evaluation.json m.npy --out res",
        "compare m.npy --labels res/comparison.json --out res",
        "cascade --stage a 1 m.npy --stage b 2 m.npy --labels res/figures.json --report res",
    ):
        assert "would be overwritten" in run.refusal(*command.split())
    assert before == {x: x.read_bytes() for x in Path("res").iterdir()}


@pytest.mark.parametrize(
    ("lines", "rejected"),
    [
        (["confidence", ".99", "", ".2"], [0, 1, 1]),
        (["confidence", "", ".99", ".9", "", "", ".8"], [1, 0, 0, 1, 1, 0]),
        ([".99", "", ".2", ""], [0, 1, 1]),
        (["confidence", "", ".99", "", ".2", "", ".9"], [0, 1, 0]),
    ],
)
def test_an_empty_line_in_one_column_is_a_missing_value(write, lines, rejected):
    rejector = workflow.fit({"confidence": [0.1, 0.9]}, coverage=0.5)
    assert workflow.apply(rejector, write("m.csv", *lines)).rejected.tolist() == rejected


@pytest.mark.parametrize("missing", [{"p": None}, {"p": []}, {}])
def test_a_missing_vector_is_rejected(write, missing):
    rejector = workflow.fit([[0.9, 0.1], [0.5, 0.5]], coverage=0.5)
    model = write("m.jsonl", {"p": [0.9, 0.1]}, missing)
    assert workflow.apply(rejector, model).rejected.tolist() == [False, True]


@pytest.mark.parametrize("as_log", [False, True])
def test_any_answer_to_a_label_that_is_out_of_scope_is_an_error(write, as_log):
    model = write("m.csv", "cat,dog", ".9,.1", ".2,.8", ".6,.4", ".3,.7")
    labels = ["cat", "dog", "other", "Other"]
    if as_log:
        model = {"confidence": [0.9, 0.8, 0.6, 0.7], "prediction": ["cat", "dog", "other", "dog"]}
    else:
        with pytest.raises(ValueError, match="--other-label"):
            workflow.compare(model, labels)
    result = workflow.compare(model, labels, other_label="other")
    assert (result.rows, result.accuracy) == (4, 0.5)


def test_rows_out_of_scope_have_the_worst_loss_and_do_not_move_the_temperature():
    probs, labels = world(300)
    options = {"coverage": 1.0, "calibrate": True, "loss": "brier"}
    marked = workflow.fit(probs, np.r_[labels[:200], [9] * 100], other_label=9, **options)
    alone = workflow.fit(probs[:200], labels[:200], **options)
    assert marked.temperature == pytest.approx(alone.temperature, rel=1e-4)
    assert marked.fitted["risk"] == pytest.approx((2 * alone.fitted["risk"] + 2) / 3, rel=1e-4)


@pytest.mark.parametrize("name", ["M.CSV.GZ", "m.JSONL.Gz"])
def test_a_suffix_may_be_in_capitals(run, name):
    text = "a,b\n.9,.1\n.2,.8\n" if "CSV" in name else "[0.9, 0.1]\n[0.2, 0.8]\n"
    Path(name).write_bytes(gzip.compress(text.encode()))
    assert workflow.compare(name, [0, 1]).accuracy == 1


class Tensor:
    """What is used of PyTorch's, which NumPy cannot convert in bfloat16."""

    def __init__(self, values, dtype="torch.bfloat16"):
        self.values, self.dtype = values, dtype

    def detach(self):
        return self

    cpu = detach

    def float(self):
        return Tensor(self.values, "torch.float32")

    def numpy(self):
        assert self.dtype == "torch.float32"
        return np.float32(self.values)


@pytest.mark.parametrize(
    "form",
    [
        lambda x: pl.DataFrame(x, schema=["a", "b"]).lazy(),
        sparse.csr_matrix,
        sparse.coo_array,
        lambda x: [Tensor(row) for row in x],
        lambda x: list(jnp.asarray(x, jnp.bfloat16)),
    ],
)
def test_lazy_frames_sparse_matrices_and_lists_of_tensors_are_read(form):
    probs = np.array([[0.75, 0.25], [0, 1], [0.375, 0.625]])
    decisions = workflow.apply(workflow.fit(probs, coverage=0.5), form(probs))
    assert_allclose(decisions.score, [0.25, 0, 0.375], atol=1e-6)


def test_sparse_features_are_read_as_dense_ones():
    (probs, labels), features = world(60), sparse.random(60, 4, 0.3, random_state=0)
    rejectors = [
        workflow.fit(probs, labels, coverage=0.5, features=x)
        for x in (features, features.toarray())
    ]
    assert rejectors[0].stack == rejectors[1].stack and rejectors[0].stack


def forms(seed, rows):
    """The same rows as tables and as logs, each with ids and labels."""
    probs, labels = world(rows, seed=seed)
    words, ids = np.array(["cat", "dog", "eel"]), {"id": [f"r{i}" for i in range(rows)]}
    said, top = probs.argmax(-1), probs.max(-1)
    tables = {
        "named": dict(zip(words, probs.T, strict=True)) | {"label": words[labels]},
        "numbered": {f"prob_{i}": probs[:, i] for i in range(3)} | {"label": labels},
        "logits": {f"logit_{i}": np.log(probs[:, i]) - 0.3 for i in range(3)} | {"label": labels},
        "lone": {"p_cat": probs[:, 0], "label": np.int32(labels == 0)},
        "log": {"prediction": words[said], "confidence": top, "label": words[labels]},
        "binary log": {"prediction": np.int32(top > 0.5), "confidence": top, "label": labels % 2},
    }
    return {name: pd.DataFrame(ids | x) for name, x in tables.items()}


def saved(frame, suffix, stem="m"):
    if suffix == "jsonl":
        frame.to_json(f"{stem}.jsonl", orient="records", lines=True, double_precision=15)
    else:
        getattr(frame, f"to_{suffix}")(f"{stem}.{suffix}", index=False)
    return f"{stem}.{suffix}"


@pytest.mark.parametrize("form", forms(0, 1))
@pytest.mark.parametrize(("seed", "suffix"), [(0, "csv"), (1, "jsonl"), (2, "parquet")])
def test_permuting_named_columns_or_rows_with_ids_changes_no_decision(run, form, seed, suffix):
    frame, rng = forms(seed, 80)[form], np.random.default_rng(seed)
    model = saved(frame, suffix)
    rejector = workflow.fit(model, model, coverage=0.7)
    expected = workflow.apply(rejector, model)
    for _ in range(3):
        order = rng.permutation(80)
        moved = saved(frame.iloc[order, rng.permutation(frame.shape[1])], suffix, "moved")
        decisions = workflow.apply(rejector, moved)
        assert_array_equal(decisions.rejected, expected.rejected[order])
        assert_array_equal(decisions.prediction, expected.prediction[order])
        assert workflow.evaluate(rejector, moved, model).risk == pytest.approx(
            rejector.fitted["risk"]
        )
        assert workflow.fit(moved, moved, coverage=0.7).fitted["risk"] == pytest.approx(
            rejector.fitted["risk"]
        )


@pytest.mark.parametrize("form", forms(0, 1))
@pytest.mark.parametrize(("seed", "suffix"), [(0, "csv"), (1, "jsonl"), (2, "parquet")])
def test_five_rows_are_read_as_five_thousand_are(run, form, seed, suffix):
    frame = forms(seed, 5000)[form]
    few, many = saved(frame[:5], suffix, "few"), saved(frame, suffix)
    small, large = (workflow.fit(x, x, coverage=1.0) for x in (few, many))
    assert (small.kind, small.class_names) == (large.kind, large.class_names)
    alone, among = workflow.apply(small, few), workflow.apply(large, many)
    assert_array_equal(alone.score, among.score[:5])
    assert_array_equal(alone.prediction, among.prediction[:5])


def test_an_index_without_a_header_is_no_class_in_a_short_file(run):
    probs = world(5)[0]
    pd.DataFrame(probs).to_csv("m.csv", header=False)
    assert workflow.compare("m.csv", probs.argmax(-1)).classes == 3


@pytest.mark.parametrize(
    "rows",
    [lambda x: [x.iloc[0]], lambda x: list(x.itertuples(index=False)), lambda x: x.iloc[0]],
)
def test_a_frames_rows_are_read_by_name(rows):
    rejector = workflow.fit(pd.DataFrame({"cat": [0.9], "dog": [0.1]}), coverage=1.0)
    new = rows(pd.DataFrame({"dog": [0.9], "cat": [0.1]}))
    assert workflow.apply(rejector, new).prediction.tolist() == [1]
    with pytest.raises(ValueError, match="reads tables by name"):
        rejector.decide(new)


def test_one_row_of_a_log_is_one_decision():
    rejector = workflow.fit({"confidence": [0.1, 0.9]}, coverage=0.5)
    row = pd.Series({"confidence": 0.2, "correct": 1})
    assert workflow.apply(rejector, row).rejected.tolist() == [True]
    with pytest.raises(ValueError, match="reads tables by name"):
        rejector.decide(row)


@pytest.mark.parametrize(("fitted", "new"), [("score", "confidence"), ("p_spam", "p_ham")])
def test_decide_refuses_a_series_of_another_name(fitted, new):
    values = {fitted: [0.1, 0.9]}
    rejector = workflow.fit(values if fitted == "score" else pd.DataFrame(values), coverage=1.0)
    with pytest.raises(ValueError, match="reads tables by name"):
        rejector.decide(pd.Series([0.9], name=new))
    assert not rejector.decide(pd.Series([0.9], name=fitted))[2].any()


@pytest.mark.parametrize("title", ["cat_prob", "cat probability", "catProb", "prob_is_cat"])
@pytest.mark.parametrize("negated", [False, True])
def test_a_lone_column_may_name_its_class_anywhere_in_its_title(title, negated):
    frame = pd.DataFrame({f"not {title}" if negated else title: [0.9, 0.2]})
    fitted = workflow.fit(frame, ["cat", "dog"], coverage=1.0, classes="cat,dog").fitted
    assert fitted["accuracy"] == (0 if negated else 1)


@pytest.mark.parametrize("title", ["class_0_prob", "y_prob_0", "pred_proba_0"])
def test_a_lone_column_may_number_its_class_anywhere_in_its_title(title):
    assert workflow.fit(pd.DataFrame({title: [0.9, 0.2]}), [0, 1], coverage=1.0).fitted["risk"] == 0


def test_a_row_of_empty_cells_is_blank_where_rows_have_ids(write):
    model = write("m.csv", "id,cat,dog", "a,.9,.1", ",,", "b,.2,.8", ",,")
    assert workflow.apply(workflow.fit(model, coverage=1.0), model).prediction.tolist() == [0, 1]


@pytest.mark.parametrize("titles", ["rater1,rater2", "Annotator_A,Annotator_B"])
def test_raters_answers_are_not_votes_for_classes(write, titles):
    reference = write("r.csv", titles, "0,1", "1,1")
    with pytest.raises(ValueError, match="a column for each rater"):
        workflow.compare([[0.9, 0.1], [0.2, 0.8]], reference=reference)


@pytest.mark.parametrize("form", [dict, pd.DataFrame])
def test_a_fraction_in_float32_equals_its_label(form):
    log = form({"confidence": [0.9, 0.8], "prediction": np.float32([0.1, 0.3])})
    assert workflow.compare(log, [0.1, 0.4]).accuracy == 0.5


@pytest.mark.parametrize("row", [[0.9, 0.1], {"p": [0.9, 0.1]}, {"a": 0.9, "b": 0.1}])
def test_none_in_a_list_of_rows_is_a_missing_row(row):
    rejector = workflow.fit([row], coverage=1.0)
    assert workflow.apply(rejector, [None, row, None]).rejected.tolist() == [True, False, True]
    assert workflow.apply(rejector, [None]).rejected.tolist() == [True]


def test_none_among_a_references_answers_is_no_answer():
    log = {"confidence": [0.9, 0.8], "prediction": ["a", "b"]}
    assert workflow.compare(log, ["a", "b"], ["a", None], learn=False).reference_accuracy == 0.5


@pytest.mark.parametrize(
    ("role", "values"), [("confidence", 1 - FINE), ("score", 1e9 + FINE * 1e6)]
)
def test_a_cascade_keeps_a_float64s_order(run, role, values):
    wrong = np.quantile(FINE, 0.8 if role == "score" else 0.3) < FINE
    small, large = {role: values, "correct": ~wrong}, {"correct": np.ones(2000)}
    budget = 1.2 + 10 * wrong.mean()
    workflow.cascade([("s", 1, small), ("l", 10, large)], budget=budget, out="c.json")
    router = workflow.Router.load("c.json")
    deferred = workflow.route(router, {"s": small, "l": large}).answered_by == "l"
    assert (deferred != wrong).mean() < 0.03
    score = np.c_[values if role == "score" else -values, np.zeros(2000)]
    assert_array_equal(router.cascade.route(cascades.Stages(score, [1, 10])).answered_by, deferred)


def test_an_empty_column_of_labels_is_named(write):
    with pytest.raises(ValueError, match="no row has a label"):
        workflow.compare(write("m.csv", "a,b,label", ".9,.1,", ".2,.8,"), "m.csv")
