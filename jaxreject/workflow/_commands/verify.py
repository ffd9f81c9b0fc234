"""The pictures of `jaxreject verify`."""

import os
from pathlib import Path

import jax

from jaxreject.workflow._formats.writing import check_folder


def draw_theorems(out: str | os.PathLike[str]) -> None:
    """Write convergence.png, solver_and_closed_form.png and regions.png.

    Args:
        out: A folder for them.
    """
    from jaxreject.workflow._present import plots, theorem_plots

    check_folder(out)
    with jax.enable_x64(True):
        for draw in (
            theorem_plots.convergence,
            theorem_plots.solver_and_closed_form,
            theorem_plots.regions,
        ):
            plots.save(draw(), Path(out) / f"{draw.__name__}.png")
