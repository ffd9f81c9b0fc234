"""The examples in the README and the manual run as written."""

import os
import re
import shlex
from pathlib import Path

import make_api
import matplotlib
import nbformat
import pytest

from jaxreject import cli

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def test_the_readme_example_lowers_the_risk(capsys):
    exec(blocks(PAGES[0], "python")[0], {})
    before, after = map(float, capsys.readouterr().out.split())
    assert after < 0.8 * before


@pytest.mark.parametrize("page", PAGES[1:], ids=lambda page: page.name)
def test_python_examples_run_and_links_lead_somewhere(page, run):
    namespace = {}
    for block in blocks(page, "python"):
        exec(block, namespace)
    assert_links_resolve(page)


def assert_links_resolve(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        text = (page.parent / (file or page.name)).read_text("utf-8")
        headings = [x.lower().replace(" ", "-") for x in re.findall(r"^#+ (.*)", text, re.M)]
        assert not anchor or anchor in headings, f"{page.name}: {file}#{anchor}"


def test_the_demo_and_the_commands_on_what_it_leaves(run):
    assert_links_resolve(PAGES[0])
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
    commands = [shlex.split(x, comments=True)[1:] for x in lines if x.startswith("jaxreject ")]
    assert len(commands) >= 6
    for command in commands:
        assert run(*command)[0] == 0, command


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda x: x.stem)
def test_notebooks_run_and_label_their_pictures(path, monkeypatch):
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
                exec(cell.source, namespace)
    assert shown and all(shown)


def test_the_api_page_is_current():
    assert make_api.render() == (ROOT / "docs/api.md").read_text("utf-8"), "run docs/make_api.py"


def public_api():
    lines = [make_api.signature(*entry) for entry in make_api.entries()]
    for name, command in cli._flags.parser()._actions[-1].choices.items():
        lines += [
            f"jaxreject {name} {x}"
            for a in command._actions
            for x in a.option_strings or [a.metavar]
        ]
    return lines


def test_public_names_signatures_and_flags_are_kept():
    assert public_api() == (ROOT / "tests/fixtures/public_api.txt").read_text().splitlines()
