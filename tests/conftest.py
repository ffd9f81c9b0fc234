import gc
import json
import os
from pathlib import Path

import jax
import jaxlib
import pytest

from jaxreject import cli

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
MAPS = Path("/proc/self/maps")
os.environ["JAXREJECT_CACHE"] = "off"  # for the commands that tests run in new processes
UNOPTIMISED = "jax_disable_most_optimizations"


def pytest_addoption(parser):
    parser.addoption("--optimised", action="store_true", help="compile as a user's program does")


def pytest_configure(config):
    """Most tests run tiny arrays, so their time goes to tracing and compiling."""
    gc.set_threshold(100_000, 50, 100)
    if config.getoption("optimised"):
        return
    flags = ["--xla_cpu_parallel_codegen_split_count=1", "--xla_cpu_use_fusion_emitters=false"]
    if jaxlib.__version__.startswith("0.10."):  # others may abort on a flag that they lack
        os.environ.setdefault("XLA_FLAGS", " ".join(flags))
    for name, value in ((UNOPTIMISED, True), ("jax_traceback_in_locations_limit", 0)):
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


@pytest.fixture(autouse=True)
def optimised_if_marked(request):
    before = jax.config.values[UNOPTIMISED]
    jax.config.update(UNOPTIMISED, before and not request.node.get_closest_marker("optimised"))
    yield
    jax.config.update(UNOPTIMISED, before)


def pytest_runtest_makereport(call):
    """Compiled code holds memory mappings, and XLA crashes at Linux's limit of 65,530."""
    if call.duration > 0.2 and MAPS.exists() and MAPS.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def data():
    if not DATA.is_dir():
        pytest.skip("the real model outputs are not beside this checkout")
    return DATA


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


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
