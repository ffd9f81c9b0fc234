"""How the tests, the doctests and the experiments' checks are compiled."""

import functools
import gc
import os
import time
from pathlib import Path

import jax
import jaxlib
import pytest

MAPS = Path("/proc/self/maps")
UNOPTIMISED = "jax_disable_most_optimizations"


def pytest_addoption(parser):
    parser.addoption("--optimised", action="store_true", help="compile as a user's program does")
    parser.addoption("--compiled", metavar="FOLDER", help="share compiled programs there")


def pytest_configure(config):
    """Most tests run tiny arrays, so their time goes to tracing and compiling."""
    gc.set_threshold(100_000, 50, 100)
    if config.getoption("compiled"):
        share_compiled_programs(config.getoption("compiled"))
    if config.getoption("optimised"):
        return
    flags = ["--xla_cpu_parallel_codegen_split_count=1", "--xla_cpu_use_fusion_emitters=false"]
    if jaxlib.__version__.startswith("0.10."):  # others may abort on a flag that they lack
        os.environ.setdefault("XLA_FLAGS", " ".join(flags))
    for name, value in ((UNOPTIMISED, True), ("jax_traceback_in_locations_limit", 0)):
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


def share_compiled_programs(folder):
    """Between workers and runs. Every test still runs, but the same program is compiled once."""
    jax.config.update("jax_compilation_cache_dir", str(Path(folder).absolute()))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    # JAX locks the folder only if it has a limit. Otherwise a worker could read half an entry.
    jax.config.update("jax_compilation_cache_max_size", 2**31)


@pytest.fixture(autouse=True)
def optimised_if_marked(request):
    before = jax.config.values[UNOPTIMISED]
    jax.config.update(UNOPTIMISED, before and not request.node.get_closest_marker("optimised"))
    yield
    jax.config.update(UNOPTIMISED, before)


def pytest_runtest_setup():
    """Compiled code holds memory mappings, and XLA crashes at Linux's limit of 65,530."""
    make_room(int(time.monotonic() / 5))


@functools.cache  # counting them is slow, so it is done once in each period
def make_room(period):
    if MAPS.exists() and MAPS.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
