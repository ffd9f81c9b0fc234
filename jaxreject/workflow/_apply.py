"""A rejector's decisions on new rows."""

import os
from typing import Any, NamedTuple, Unpack

import numpy as np

from jaxreject import rejectors
from jaxreject.workflow import _diagnostics, _learned, _scoring
from jaxreject.workflow._inputs import dataset, names
from jaxreject.workflow._inputs.options import ReadOptions
from jaxreject.workflow._inputs.source import Source
from jaxreject.workflow._rejector import Rejector
from jaxreject.workflow._write import check_not_an_input, write_csv


class Decisions(NamedTuple):
    """One entry a row, in the leading shape of the model's outputs.

    `prediction` is the model's class, from 0, whether or not the row is rejected; it is -1 for a
    row that is no distribution.
    """

    prediction: np.ndarray
    score: np.ndarray
    rejected: np.ndarray
    inputs: dict[str, dict[str, str]]
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        """The summary that `--json` prints."""
        return {
            "rows": self.rejected.size,
            "rejected": int(self.rejected.sum()),
            "coverage": float((~self.rejected).mean()),
            "inputs": self.inputs,
            "warnings": self.warnings,
        }


def apply(
    rejector: Rejector | str | os.PathLike[str],
    model: Any,
    reference: Any = None,
    *,
    out: str | os.PathLike[str] | None = None,
    **options: Unpack[ReadOptions],
) -> Decisions:
    """Decide on each row, and write the decisions to the CSV file `out` if given.

    Outputs are read as the kind that the rejector was fitted on, unless `kind` says otherwise.

    >>> rejector = Rejector("least_confidence", threshold=0.2, classes=2, kind="logits")
    >>> print(apply(rejector, [[3.0, -1.0], [0.2, -0.1]]).rejected)
    [False  True]
    """
    check_not_an_input(out, rejector, model, reference)
    if not isinstance(rejector, Rejector):
        rejector = Rejector.load(rejector)
    if rejector.needs_reference and reference is None:
        raise ValueError(f"this rejector's {rejector.score} score needs --reference")
    unused = reference is not None and not rejector.needs_reference
    expected = dataset.Expected(
        rejector.classes, rejector.class_names, rejector.kind, rejector.reference_kind
    )
    data = dataset.load(model, None, None if unused else reference, options, expected)
    name = "features" if rejector.network else rejector.score
    rows = _scoring.score_rows(data, (name,), rejector.lam, rejector.temperature)
    score = rows[name]
    if rejector.network:
        learned = _learned.from_plain(rejector.network, rejector.classes)
        score = _learned.score(learned, rows, rejector.classes, np.arange(len(score)))
    rejected = np.asarray(rejectors.reject(score, rejector.threshold))
    warnings = data.warnings + _diagnostics.about_missing(rejector.score, score)
    if unused:
        warnings.append(f"the reference was not read: the {rejector.score} score does not use it")
    columns = {"prediction": rows["prediction"], "score": score, "rejected": rejected}
    if out is not None:
        write_csv(out, _with_names(columns, data.model.source, rejector))
    prediction, score, rejected = (x.reshape(data.model.source.leading) for x in columns.values())
    return Decisions(prediction, score, rejected, data.inputs(), warnings)


def _with_names(
    columns: dict[str, np.ndarray], model: Source, rejector: Rejector
) -> dict[str, np.ndarray]:
    """The columns, with each row's id and the name of its class where those are known."""
    if model.ids is not None:
        columns = {"id": model.ids, **columns}
    titles = max(rejector.class_names or (), model.titles or (), key=len)
    if len(titles) == rejector.classes and names.numbers(titles) != list(range(len(titles))):
        known = np.array([*names.classes(titles), ""], object)
        columns = {**columns, "class": known[columns["prediction"]]}
    return columns
