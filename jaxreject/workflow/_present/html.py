"""A page as one HTML file that needs nothing else. Whatever a user's text holds, it stays text."""

import base64
import io
import warnings
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from jaxreject._core.text import printable
from jaxreject.workflow._formats.writing import atomic
from jaxreject.workflow._present.pages import Page


def save(page: Page, path: Path) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
    )
    environment.filters["svg"] = _svg
    text = environment.get_template("report.html").render(page=page)
    with atomic(path) as file:
        file.write(text.encode())


def _shown(value: Any) -> str:
    return printable(str(value))


def _svg(figure: Figure) -> str:
    """Its words are left to the browser, which has fonts for more scripts than Matplotlib."""
    file, style = io.BytesIO(), {"svg.fonttype": "none", "svg.hashsalt": "jaxreject"}
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(file, format="svg", metadata={"Date": None})
    return base64.b64encode(file.getvalue()).decode()
