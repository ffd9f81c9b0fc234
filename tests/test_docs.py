"""The examples in the README and the manual print what they show, and the notebooks run."""

import importlib.metadata
import os
import re
import shlex
import sys
import tomllib
from pathlib import Path

import matplotlib
import nbformat
import numpy as np
import oracles
import pytest
from safetensors.numpy import save_file

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def examples(page):
    """Each Python block, and the text block right after it, if there is one."""
    pattern = r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?"
    return re.findall(pattern, page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_python_examples_print_what_they_show(page, run, capsys):
    namespace = {}
    for code, shown in examples(page):
        exec(code, namespace)
        assert capsys.readouterr().out == shown
    assert len(blocks(page, "text")) == sum(bool(shown) for _, shown in examples(page))


def test_the_manual_stays_short():
    words = [len(page.read_text("utf-8").split()) for page in PAGES]
    assert words[0] < 900 and sum(words) <= 22_000


def test_examples_need_only_what_is_installed_with_the_library():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    installed = {project["name"], *(x.partition(">")[0] for x in project["dependencies"])}
    code = "".join(x for page in PAGES for x in blocks(page, "python"))
    imported = set(re.findall(r"^(?:import|from) (\w+)", code, re.M))
    providers = importlib.metadata.packages_distributions()
    needed = {providers[x][0] for x in imported - sys.stdlib_module_names}
    assert needed and needed <= installed


@pytest.mark.parametrize("page", [*PAGES, *ROOT.glob("C*.md")], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        path = page.parent / (file or page.name)
        assert path.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [x.lower().replace(" ", "-") for x in headings], f"{file}#{anchor}"


def test_the_demo_and_the_commands_on_what_it_leaves(run):
    found = run.json("demo", "--out", "out/demo")
    os.chdir("out/demo")
    assert 0.7 < found["accuracy"] < found["reference_accuracy"]
    assert found["scores"]["bhattacharyya"]["versus_baseline"]["aurc"]["high"] < 0
    learned, confidence = (found["scores"][x] for x in ("learned", "least_confidence"))
    assert learned["cascade_accuracy"]["0.3"] > confidence["cascade_accuracy"]["0.3"] - 0.03
    again = run.json(
        "compare", "model.npy", "--labels", "labels.npy", "--reference", "reference.npy"
    )
    assert again["scores"] == found["scores"]
    lines = [x for page in PAGES for block in blocks(page, "sh") for x in block.splitlines()]
    commands = [
        shlex.split(x, comments=True)[1:]
        for x in dict.fromkeys(lines)
        if x.startswith("jaxreject ")
    ]
    assert len(commands) >= 6
    for command in commands:
        assert run(*command)[0] == 0, command


def test_the_command_for_a_language_models_tokens(run):
    logits, labels, reference = oracles.outputs()
    labels = np.where(np.arange(400) % 50 < 45, labels, -100)
    arrays = {"model": logits, "labels": labels, "reference": reference, "hidden": logits[:, :2]}
    batch = {name: x.reshape(8, 50, *x.shape[1:]).copy() for name, x in arrays.items()}
    save_file(batch, "batch.safetensors")
    (block,) = blocks(ROOT / "experiments/README.md", "console")
    found = run.json(*shlex.split(block.splitlines()[-1])[1:])
    assert (found["rows"], found["loss"]) == (360, "log_loss") and "learned" in found["scores"]


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda x: x.stem)
@pytest.mark.slow
def test_notebooks_run_as_saved_and_label_their_pictures(path, monkeypatch, capsys):
    matplotlib.use("agg")
    from matplotlib import pyplot as plt

    shown = []

    def show():
        axes = plt.gca()
        shown.append(axes.get_xlabel() and axes.get_ylabel() and axes.get_legend())
        plt.close()

    monkeypatch.setattr(plt, "show", show)
    notebook, namespace = nbformat.read(path, 4), {}
    nbformat.validate(notebook)
    with matplotlib.rc_context():
        for cell in notebook.cells:
            if cell.cell_type == "code":
                before = len(shown)
                exec(cell.source, namespace)
                # A router's split is seeded by its scores' last bits, which vary by machine. So
                # the cells assert their own figures, and here only the kind of output is held.
                assert bool(capsys.readouterr().out) == any("text" in x for x in cell.outputs)
                assert len(shown) - before == sum("data" in x for x in cell.outputs)
    assert shown and all(shown) and path.stat().st_size < 300_000
