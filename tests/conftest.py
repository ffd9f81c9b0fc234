import json
import os
from pathlib import Path

import pytest

from jaxreject import cli

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
os.environ["JAXREJECT_CACHE"] = "off"  # for the commands that tests run in new processes


@pytest.fixture
def data():
    if not DATA.is_dir():
        pytest.skip("the real model outputs are not beside this checkout")
    return DATA


@pytest.fixture
def nnx():
    """The newest flax's nnx does not always import with the newest JAX."""
    try:
        from flax import nnx
    except ImportError as error:
        pytest.skip(f"flax.nnx: {error}")
    return nnx


class Command:
    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, *arguments):
        code = cli.main([str(x) for x in arguments])
        return code, *self.capsys.readouterr()

    def json(self, *arguments):
        code, out, err = self(*arguments, "--json")
        assert code == 0, err
        return json.loads(out)

    def refusal(self, *arguments):
        """The one line with which bad input is refused."""
        code, out, err = self(*arguments)
        assert (code, out, err.count("\n")) == (2, "", 1), err
        return err


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """The command, run in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return Command(capsys)


@pytest.fixture
def write(run):
    """Writes a file in the command's folder: text as it is, and records as JSON Lines."""

    def write(name, *lines):
        text = "".join((x if isinstance(x, str) else json.dumps(x)) + "\n" for x in lines)
        Path(name).write_text(text, "utf-8")
        return name

    return write
