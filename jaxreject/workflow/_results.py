"""What a comparison returns."""

from typing import Any, NamedTuple

import numpy as np


class ScoreFigures(NamedTuple):
    """One score's figures for 0-1 error; lower is better.

    `risk` maps a coverage to the selective risk there. `versus_baseline` maps "aurc", "augrc" and
    "risk@COVERAGE" to the `difference` from least_confidence and its 95% interval, `low` to `high`.
    Given a reference, `cascade_accuracy` maps a share deferred to it to the accuracy of the pair.
    """

    aurc: float
    augrc: float
    risk: dict[str, float]
    versus_baseline: dict[str, dict[str, float]]
    needs_reference: bool
    cascade_accuracy: dict[str, float]


class Comparison(NamedTuple):
    """The result of `compare`.

    For each score, `curves` holds (coverage, risk) and `cascades` (share deferred, accuracy), as
    arrays of shape [2, points].
    """

    rows: int
    ignored_rows: int
    classes: int
    accuracy: float
    reference_accuracy: float | None
    lam: float
    inputs: dict[str, dict[str, str]]
    scores: dict[str, ScoreFigures]
    warnings: list[str]
    curves: dict[str, np.ndarray]
    cascades: dict[str, np.ndarray]

    def to_dict(self) -> dict[str, Any]:
        """The figures, without the curves, as `--json` prints them."""
        figures = self._asdict() | {"scores": {k: v._asdict() for k, v in self.scores.items()}}
        del figures["curves"], figures["cascades"]
        return figures
