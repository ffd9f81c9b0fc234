"""The pictures of `jaxreject verify`."""

import os
from pathlib import Path

from jaxreject.workflow._formats.writing import check_folder


def draw_theorems(out: str | os.PathLike[str]) -> None:
    """Write convergence.png, solver_and_closed_form.png and regions.png.

    Args:
        out: A folder for them.
    """
    from jaxreject.plots._style import COLOURS
    from jaxreject.verify._pictures import pictures
    from jaxreject.workflow._reports import charts

    check_folder(out)
    for name, figure in pictures(COLOURS).items():
        charts.save(figure, Path(out) / f"{name}.png")
