"""Builds the native kernel where a compiler allows it. All else is in pyproject.toml."""

import importlib.util
import os
import sysconfig
from pathlib import Path

from setuptools import Extension, setup

STRICT = os.environ.get("JAXREJECT_STRICT_BUILD") == "1"


def xla_headers() -> list[str]:
    """Found without importing jaxlib, which a cross build could not do."""
    spec = importlib.util.find_spec("jaxlib")
    return ["-isystem", str(Path(spec.origin).parent / "include")] if spec and spec.origin else []


kernel = Extension(
    "jaxreject._core._native",
    sources=["native/module.cc"],
    depends=sorted(x.as_posix() for x in Path("native").iterdir()),
    extra_compile_args=[
        *("-std=c++17", "-O2", "-g0", "-ffp-contract=fast", "-fvisibility=hidden"),
        *(("-Wall", "-Wextra", "-Werror") if STRICT else ()),
        *xla_headers(),
    ],
    py_limited_api=True,
    optional=not STRICT,
)

if sysconfig.get_config_var("Py_GIL_DISABLED"):  # it has no limited API, so it gets the pure kernel
    setup()
else:
    setup(ext_modules=[kernel], options={"bdist_wheel": {"py_limited_api": "cp311"}})
