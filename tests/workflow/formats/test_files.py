"""Files as people save them give the clean file's result; bad ones get one line."""

import csv
import io
import json
import os
import pickle
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import oracles
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import save_file
from scipy import special

from jaxreject import workflow
from jaxreject.workflow._formats import arrays, decoding
from jaxreject.workflow._inputs import loading

LOGITS, LABELS, REFERENCE = oracles.outputs(40)
PROBS = special.softmax(np.float64(LOGITS), -1)
NAMES = np.array(["cat", "Dog", "café au lait", "sea lion"])
IDS = [f"img {i:02}" for i in range(40)]
FRAME = pd.DataFrame(PROBS, columns=NAMES)
CSV = FRAME.to_csv(index=False)
LINES = CSV.splitlines(keepends=True)
WIDE = FRAME.assign(id=IDS, truth=NAMES[LABELS])


@pytest.fixture(autouse=True)
def folder(run):
    np.save("y.npy", LABELS)
    np.save("m.npy", PROBS)


def write(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def saved(array, **options):
    stream = io.BytesIO()
    np.savetxt(stream, array, **options)
    return stream.getvalue()


def load(model, labels="y.npy", reference=None, **options):
    """The probabilities and labels that the commands would go on to use."""
    data = loading.infer_and_read(
        {"model": model, "labels": labels, "reference": reference}, options
    )
    logits = data.models.get("reference", data.models["model"]).logits[:]
    return special.softmax(np.float64(logits), -1), data.labels


def assert_clean(found, probs=PROBS, labels=LABELS):
    assert_allclose(found[0], probs, rtol=1e-5)
    assert labels is None or found[1].tolist() == list(labels)


MODEL_FORMS = {
    "header.csv": CSV,
    "no header.csv": FRAME.to_csv(index=False, header=False),
    "index.csv": FRAME.to_csv(),
    "index without header.csv": FRAME.to_csv(header=False),
    "index saved twice.csv": FRAME.reset_index(names="Unnamed: 0").to_csv(),
    "numbered.csv": pd.DataFrame(PROBS).to_csv(index=False),
    "index and numbered.csv": pd.DataFrame(PROBS).to_csv(),
    "row names from R.txt": FRAME.to_csv(sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC),
    "tabs.tsv": FRAME.to_csv(sep="\t", index=False),
    "spaces.txt": saved(PROBS, fmt="%24.15e", header="a b c d"),
    "spaces and commas.txt": saved(PROBS).replace(b".", b","),
    "comma and space.csv": saved(PROBS, delimiter=", "),
    "semicolons.csv": FRAME.to_csv(sep=";", decimal=","),
    "quoted commas.csv": FRAME.to_csv(index=False, decimal=","),
    "mark.csv": CSV.encode("utf-8-sig"),
    "excel unicode.txt": FRAME.to_csv(sep="\t").encode("utf-16"),
    "windows.csv": CSV.replace("\n", "\r\n").encode("cp1252"),
    "old mac.csv": CSV.replace("\n", "\r"),
    "titles.csv": "Model outputs, run 3\n\nExported 2024,,,\n" + CSV,
    "title without header.csv": "Model outputs,,,\n" + "".join(LINES[1:]),
    "blank lines.csv": "\n" + "\n".join(LINES) + "\n\n",
    "blank cells.csv": "".join([*LINES[:9], ",,,\n", *LINES[9:], ",,,\n"]),
    "trailing commas.csv": CSV.replace("\n", ",\n"),
    "percent signs.csv": (100 * FRAME).map("{} %".format).to_csv(index=False),
    "percentages.csv": (100 * FRAME).to_csv(index=False),
    "with labels.csv": FRAME.assign(id=range(40), label=LABELS, note="n/a yet").to_csv(),
    "vectors.jsonl": pd.DataFrame({"p": list(PROBS), "loss": 0.5}).to_json(
        orient="records", lines=True, double_precision=15
    ),
    "lists.jsonl": "\n".join(map(json.dumps, PROBS.tolist())),
    "mappings.jsonl": "\n".join(json.dumps({"p": x}) for x in FRAME.to_dict("records")),
    "list.json": json.dumps(PROBS.tolist(), indent=1),
    "columns.parquet": FRAME.set_axis(range(100, 20, -2)).rename(lambda x: x * x).to_parquet(),
    "vectors.parquet": pd.DataFrame({"p": list(PROBS), "text": IDS}).to_parquet(),
}


@pytest.mark.parametrize("name", MODEL_FORMS)
def test_forms_of_outputs(name):
    assert_clean(load(write(name, MODEL_FORMS[name])))
    if name != "blank cells.csv":  # without labels to count, its empty rows are kept, as NaN
        assert_clean(load(name, None), labels=None)


LABEL_FORMS = {
    "plain.txt": saved(LABELS, fmt="%d"),
    "floats.txt": saved(LABELS),
    "decimal commas.csv": pd.DataFrame({"label": LABELS * 1.0}).to_csv(
        index=False, sep=";", decimal=","
    ),
    "series.csv": pd.Series(LABELS).to_csv(),
    "numbered header.csv": pd.Series(LABELS).to_csv(index=False),
    "one-hot.csv": saved(np.eye(4)[LABELS], fmt="%d", delimiter=","),
    "dummies.csv": pd.get_dummies(NAMES[LABELS], dtype=int).to_csv(index=False),
    "true and false.csv": pd.get_dummies(NAMES[LABELS]).to_csv(index=False),
    "names with index.csv": pd.DataFrame({"animal": NAMES[LABELS]}).to_csv(),
    "names.txt": "\n".join(NAMES[LABELS]).upper(),
    "names with header.csv": "Animal\n" + "\n".join(NAMES[LABELS]).lower(),
    "names with title.csv": "The answers\n\nLabel\n" + "\n".join(NAMES[LABELS]),
    "among others.csv": WIDE.to_csv(),
    "records.jsonl": "\n".join(json.dumps({"text": "x", "label": x}) for x in NAMES[LABELS]),
    "categories.parquet": pd.DataFrame({"kind": pd.Categorical(NAMES[LABELS])}).to_parquet(),
}


@pytest.mark.parametrize("name", LABEL_FORMS)
def test_forms_of_labels(name):
    assert_clean(
        load(write("m.csv", FRAME.add_prefix("prob_").to_csv()), write(name, LABEL_FORMS[name]))
    )


def test_one_file_through_the_command(run):
    write("all.csv", WIDE.assign(answer=LABELS).to_csv(sep=";", decimal=",") + ";;;;;;;\n")
    found = run.json("compare", "all.csv", "--labels", "all.csv:answer", "--resamples", 5)
    assert (
        found["scores"]
        == run.json("compare", "m.npy", "--labels", "y.npy", "--resamples", 5)["scores"]
    )
    assert "'answer'" in found["inputs"]["model"]["notes"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"header": False},
        {"sep": ";", "decimal": ","},
        {"sep": ";", "decimal": ",", "header": False},
    ],
)
def test_a_single_column_is_two_classes(options):
    write("m.csv", pd.DataFrame({"spam": PROBS[:, 0]}).to_csv(index=False, **options))
    labels = LABELS == 0
    given = labels if "header" in options else np.where(labels, "Spam", "ham")
    assert_clean(load("m.csv", given), np.c_[1 - PROBS[:, 0], PROBS[:, 0]], labels)


def test_classes_with_numbers_or_names_of_their_own():
    own = np.array([8, 3, 5, -1])
    write("m.csv", pd.DataFrame(PROBS, columns=own).to_csv(index=False))
    assert_clean(load("m.csv", own[LABELS]))
    assert_clean(load("m.npy", NAMES[LABELS], classes=NAMES))
    assert_clean(load("m.npy", LABELS + 1, label_base=1))


def test_rows_and_classes_are_aligned_by_name():
    other = pd.DataFrame(REFERENCE, columns=np.char.upper(NAMES)).assign(id=IDS)
    write("r.parquet", other.sample(frac=1, random_state=0).iloc[:, ::-1].to_parquet())
    write("y.csv", WIDE[["id", "truth"]][::-1].to_csv(index=False))
    assert_clean(
        load(write("m.csv", WIDE.to_csv()), "y.csv", "r.parquet"), special.softmax(REFERENCE, -1)
    )


def test_a_shuffled_index_is_never_guessed_at():
    shuffled = pd.Series(LABELS).sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match="--align"):
        load(FRAME, shuffled)
    assert_clean(load(FRAME, shuffled, align="id"))
    assert_clean(load(FRAME, shuffled, align="position"), labels=shuffled)
    assert_clean(load(FRAME, pd.Series(LABELS, index=range(900, 940))))


def test_rows_named_by_another_column_are_not_paired_by_position():
    for name in ("filename", "imageId"):
        frame = WIDE.rename(columns={"id": name})
        assert_clean(load(frame, frame[[name, "truth"]][::-1]))
    frame = WIDE.rename(columns={"id": "photo"})
    with pytest.raises(ValueError, match="--align"):
        load(frame, frame[["photo", "truth"]][::-1].reset_index(drop=True))


def test_a_rejector_knows_its_columns_again():
    spam = PROBS[:, 0]
    rejector = workflow.fit(pd.DataFrame({"spam": spam}), spam > 0.5, coverage=0.5)
    both = pd.DataFrame({"spam": spam, "ham": 1 - spam})
    assert_array_equal(workflow.apply(rejector, both).prediction, spam > 0.5)
    on_both = workflow.fit(both, spam < 0.5, coverage=0.5)
    assert_array_equal(workflow.apply(on_both, both[["spam"]]).prediction, spam < 0.5)
    write("m.csv", FRAME.assign(Species=LABELS).to_csv())
    rejector = workflow.fit("m.csv", "m.csv:Species", coverage=0.5)
    assert_array_equal(workflow.apply(rejector, "m.csv").prediction, PROBS.argmax(-1))


def test_python_objects():
    assert_clean(load(PROBS.tolist(), LABELS.tolist()))
    assert_clean(load(jnp.asarray(LOGITS), jnp.asarray(LABELS)))
    assert_clean(load(FRAME, pd.Series(NAMES[LABELS], dtype="category")))
    with pytest.raises(ValueError, match="ragged"):
        load([[1, 2], [3]])


def test_pytorch_tensors():
    torch = pytest.importorskip("torch")
    assert_clean(load(torch.tensor(LOGITS, requires_grad=True), torch.tensor(LABELS)))
    assert_clean(load(torch.tensor(LOGITS).bfloat16()), load(LOGITS.astype(jnp.bfloat16))[0])


@pytest.mark.parametrize("seed", range(150))
def test_generated_tables_round_trip(seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    rows, classes = pick(10, 33, 300), pick(2, 3, 12)
    logits, labels = rng.normal(0, 3, (rows, classes)), rng.integers(classes, size=rows)
    votes = rng.integers(1, 60, logits.shape)
    values, probs = pick(
        (logits, special.softmax(logits, -1)),
        (special.softmax(logits, -1),) * 2,
        (votes, votes / votes.sum(-1, keepdims=True)),
    )
    frame = pd.DataFrame(values, columns=pick(None, [f"é{chr(97 + i)}" for i in range(classes)]))
    separator = pick(",", ";", "\t", "|")
    text = frame.to_csv(
        sep=separator,
        decimal=pick(".", ","),
        index=pick(True, False),
        header=pick(True, False),
        quoting=pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL),
        lineterminator=pick("\n", "\r\n", "\n\n"),
    )
    text = pick("", "Outputs of the model\n", "# a comment\n\n") + text
    model = write("m.csv", text.encode(pick("utf-8", "utf-8-sig", "utf-16", "cp1252")))
    # A few random labels may lack a 0, and by chance fit better as counted from 1.
    assert_clean(load(model, labels, label_base=0), probs, labels)


@pytest.mark.parametrize(
    ("content", "flag", "option", "rows"),
    [
        ("0,1,2\n5,0,1\n0,7,2\n", "--header", {"header": True}, [[5, 0, 1], [0, 7, 2]]),
        ("0,1,2\n5,0,1\n", "--no-header", {"header": False}, [[0, 1, 2], [5, 0, 1]]),
        ("0,25\n0,5\n", "--decimal comma", {"decimal": "comma"}, [[3, 1], [1, 1]]),
        ("a;b\n1,200;400\n3;1\n", "--decimal point", {"decimal": "point"}, [[3, 1], [3, 1]]),
    ],
)
def test_what_is_ambiguous_names_its_option(content, flag, option, rows):
    with pytest.raises(ValueError, match=flag):
        load(write("m.csv", content), None)
    assert_clean(load("m.csv", None, **option), rows / np.sum(rows, -1, keepdims=True), None)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


BAD_FILES = {
    "empty.csv": ("", "is empty"),
    "blank.csv": ("\n\n", "no rows"),
    "header only.csv": (LINES[0], "no row"),
    "cut.csv": (CSV[:-30], "line 41"),
    "ragged.csv": ("".join([*LINES[:5], "0.5," + LINES[5], *LINES[6:]]), "line 6"),
    "ragged first.csv": ("0.5,0.5\n" + "".join(LINES[2:]), "line 1"),
    "word.csv": ("".join([*LINES[:7], "0.1,oops,0.2,0.7\n", *LINES[8:]]), "line 8, column 'Dog'"),
    "formula error.csv": ("".join([*LINES[:7], "#DIV/0!,0,0,x\n", *LINES[8:]]), "line 8"),
    "word first.csv": ("0.1,oops,0.2,0.7\n" + "".join(LINES[2:]), "line 1"),
    "transposed.csv": (saved(PROBS.T, delimiter=","), "transposed"),
    "short.csv": ("".join(LINES[:-1]), "39 rows"),
    "extra column.csv": (pd.DataFrame(LOGITS).assign(fold=LABELS).to_csv(), "'fold' holds whole"),
    "loss.csv": (pd.DataFrame(LOGITS, columns=NAMES).assign(loss=0.3).to_csv(), "'loss' is named"),
    "prefix.csv": (pd.DataFrame(LOGITS).add_prefix("logit_").assign(t=0.3).to_csv(), "'t' is"),
    "surplus.csv": (FRAME.assign(best=PROBS.max(-1)).to_csv(), "'best' stands beside"),
    "columns.json": (FRAME.to_json(), "orient='records'"),
    "pickle.csv": (pickle.dumps(Trap()), "binary"),
    "pickle.pkl": (pickle.dumps(Trap()), "never loaded"),
    "pickle.npy": (pickle.dumps(Trap()), "no valid .npy header"),
    "objects.npy": (npy(np.array([Trap()])), "pickled"),
    "cut.npy": (npy(PROBS)[:-8], "truncated"),
    "boastful.npy": (
        npy(PROBS).replace(b"(40, 4), }" + b" " * 11, b"(4000000000000, 4), }"),
        "promises",
    ),
    "two arrays.npy": (npy(PROBS) * 2, "after its array"),
    "cut.npz": (b"PK\x03\x04" + bytes(40), "truncated"),
    "boastful.safetensors": ((2**40).to_bytes(8, "little") + b"{}", "truncated"),
    "cut.parquet": (FRAME.to_parquet()[:-20], "truncated"),
    "cut.jsonl": (MODEL_FORMS["lists.jsonl"][:-9], "line 40"),
    "ragged.jsonl": ("[0.5, 0.5]\n" + MODEL_FORMS["lists.jsonl"], "line 1"),
    "word.jsonl": (MODEL_FORMS["lists.jsonl"] + '\n[1, 2, "x", 4]', "line 41"),
    "book.xlsx": (b"PK", "no known format"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_gets_one_line_that_names_it(run, name):
    content, message = BAD_FILES[name]
    line = run.refusal("compare", write(name, content), "--labels", "y.npy")
    assert name in line and message in line and not os.path.exists("unpickled")


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (WIDE.assign(id=[*IDS[1:], "stray"]), "id 'stray' is not in"),
        (pd.concat([WIDE, WIDE[:1]]), "occurs 2 times"),
        (WIDE.assign(truth="cow"), "line 2: label 'cow'"),
        (WIDE.assign(truth=None), "no row has a label"),
    ],
)
def test_rows_that_do_not_match(run, labels, message):
    write("m.csv", WIDE.to_csv(index=False)), write("y.csv", labels.to_csv(index=False))
    assert message in run.refusal("compare", "m.csv", "--labels", "y.csv:truth")


def test_size_limits(run, monkeypatch):
    monkeypatch.setattr(arrays, "MAX_LOADED_BYTES", 1000)
    monkeypatch.setattr(decoding, "MAX_TEXT_BYTES", 1000)
    np.savez_compressed("m.npz", PROBS)
    for name in ("m.npz", write("m.csv", CSV), write("m.parquet", FRAME.to_parquet())):
        assert "limit" in run.refusal("compare", name, "--labels", "y.npy")
    save_file({"p": PROBS}, "m.safetensors")
    assert_clean(load("m.safetensors"))


def test_decisions_keep_ids_and_names_as_text_and_follow_the_fitted_classes():
    frame = FRAME.set_axis(["=1+1", "@b", "$x^2$", "-d"], axis=1).assign(
        id=["=cmd()", "-7", "007", *IDS[3:]]
    )
    workflow.fit(frame, LABELS, coverage=0.5, out="r.json")
    found = workflow.apply("r.json", write("new.csv", frame.iloc[:, ::-1].to_csv()), out="d.csv")
    assert_array_equal(found.prediction, PROBS.argmax(-1))
    written = pd.read_csv("d.csv", dtype=str)
    assert written["id"][:3].tolist() == ["'=cmd()", "-7", "007"]
    assert_array_equal(
        written["class"], np.array(["'=1+1", "'@b", "$x^2$", "'-d"])[found.prediction]
    )
