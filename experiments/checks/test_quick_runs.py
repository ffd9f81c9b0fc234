"""Every experiment runs on data of its own making, and prints whole tables."""

import re
import runpy
import sys
from pathlib import Path

import language
import numpy as np
import oracles
import pytest
import speculative_cascades
import token_certificates
import token_deferral
from matplotlib.image import imread

FOLDER = Path(__file__).resolve().parents[1]
SCRIPTS = sorted(x.stem for x in FOLDER.glob("*.py") if "__main__" in x.read_text("utf-8"))
NEED_MODELS = ("speculative_cascades", "token_certificates", "token_deferral")
DRAWING = ("learned_deferral", "marginal_and_joint", "unknown_classes")


def assert_whole_tables(out):
    tables = re.findall(r"^\|.*\n\|---.*\n(?:\|.*\n)+", out, re.M)
    assert tables, out
    for lines in map(str.splitlines, tables):
        assert len({x.count("|") for x in lines}) == 1, out
        assert not [x for x in lines if re.search(r"\b(nan|inf)\b", x) and "cvxpy" not in x], out


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(x, marks=[pytest.mark.optimised] * (x == "marginal_and_joint"))
        for x in SCRIPTS
        if x not in NEED_MODELS
    ],
)
def test_a_quick_run(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name, "--quick"])
    runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__")
    assert_whole_tables(out := capsys.readouterr().out)
    if name in DRAWING:
        assert Path(f"out/experiments/{name}.md").read_text("utf-8") == out
        assert imread(f"out/experiments/{name}.png").std() > 0


def test_token_deferral_on_simulated_language_models(monkeypatch, capsys):
    def score_text(paragraphs, save):
        assert len(paragraphs) == 24
        batches = []
        for seed in range(3):
            logits, labels, reference = oracles.outputs(400, 20, seed)
            found = token_deferral.summarise(logits, reference, labels)
            batches.append(found | {"hidden state": np.c_[found["probabilities"], logits]})
        return batches

    monkeypatch.setattr(token_deferral, "score_text", score_text)
    token_deferral.main(None, 900, None, quick=True)
    assert_whole_tables(out := capsys.readouterr().out)
    assert float(re.search(r"^\| kl \|.*\| (.*) \|$", out, re.M)[1]) > 0.6


def test_token_certificates_on_a_simulated_language_model(monkeypatch, capsys):
    def outputs(paragraphs, with_reference):
        logits, labels, _ = oracles.outputs(len(paragraphs) * 10, 5)
        labels = np.where(np.arange(labels.size) % 20 == 19, language.IGNORED, labels)
        yield {"model": logits.reshape(-1, 10, 5), "labels": labels.reshape(-1, 10)}

    monkeypatch.setattr(language, "outputs", outputs)
    token_certificates.main(None, 900, quick=True)
    assert_whole_tables(out := capsys.readouterr().out)
    assert "24 paragraphs, 228 tokens" in out


def test_speculative_cascades_on_simulated_language_models(monkeypatch, capsys, tmp_path):
    model, labels, reference = oracles.outputs(400, 20)
    tables = {"model": model, "reference": reference}

    class Decoder:
        """Its logits depend on the last token alone."""

        def __init__(self, role, texts, length):
            self.feed, self.keep = tables[role].__getitem__, lambda kept: None
            self.pending = np.zeros((len(texts), 1), int)

    monkeypatch.setattr(language, "outputs", lambda texts: [tables | {"labels": labels}])
    monkeypatch.setattr(language, "Decoder", Decoder)
    speculative_cascades.main(None, 96, tmp_path, quick=True)
    assert_whole_tables(out := capsys.readouterr().out)
    removed = [float(x) for x in re.findall(r"^\| [^|]+ \| [\d.]+ \| ([\d.]+) \|", out, re.M)]
    assert len(removed) == 6 and removed[-1] == max(removed)
    assert imread(tmp_path / "speculative_cascades.png").std() > 0
