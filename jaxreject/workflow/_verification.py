"""The output of `jaxreject verify`."""

import os
from pathlib import Path

import jax

from jaxreject.verify import Report
from jaxreject.workflow._report import print_table


def print_checks(report: Report) -> None:
    """Print the table that `jaxreject verify` shows."""
    print_table(
        ["Where", "Statement", "Error", "Tolerance", "As printed", "Verdict"],
        (
            [
                check.name,
                check.statement,
                f"{check.error:.1e}",
                f"{check.tolerance:.0e}",
                "" if check.printed_error is None else f"{check.printed_error:.2g}",
                "pass" if check.passed else "FAIL",
            ]
            for check in report.checks
        ),
        left=2,
    )
    print("\nAs printed: the error of a misprinted form, which must fail where ours holds.")
    print(f"{sum(check.passed for check in report.checks)} of {len(report.checks)} checks pass.")


def draw_theorems(out: str | os.PathLike[str]) -> None:
    """Write convergence.png, solver_and_closed_form.png and regions.png to the folder `out`."""
    from jaxreject.workflow import _plots, _verify_plots

    with jax.enable_x64(True):
        for draw in (
            _verify_plots.convergence,
            _verify_plots.solver_and_closed_form,
            _verify_plots.regions,
        ):
            _plots.save(draw(), Path(out) / f"{draw.__name__}.png")
