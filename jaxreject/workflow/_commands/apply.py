"""A rejector's decisions on new rows."""

import os
from typing import Any, Unpack

import numpy as np

from jaxreject._policy.catalogue import CATALOGUE
from jaxreject.workflow._formats.lazy import NoRows
from jaxreject.workflow._formats.writing import check_file, write_csv
from jaxreject.workflow._inputs import loading, names, read
from jaxreject.workflow._inputs.dataset import Dataset
from jaxreject.workflow._inputs.options import Expected, ReadOptions
from jaxreject.workflow._inputs.source import Source
from jaxreject.workflow._judging import diagnostics
from jaxreject.workflow._rejector import Rejector, log_role, policy_of
from jaxreject.workflow._results import Decisions
from jaxreject.workflow._scoring.chunked import over_rows


def apply(
    rejector: Rejector | str | os.PathLike[str],
    model: Any,
    reference: Any = None,
    *,
    out: str | os.PathLike[str] | None = None,
    features: Any = None,
    **options: Unpack[ReadOptions],
) -> Decisions:
    """Decide on each row, and write the decisions to the CSV file `out` if given.

    Outputs are read as the kind that the rejector was fitted on, unless `kind` says otherwise.
    A log needs only its confidence or score. Give `features` if the rejector learned from some.

    >>> rejector = Rejector("least_confidence", threshold=0.2, classes=2, kind="logits")
    >>> print(apply(rejector, [[3.0, -1.0], [0.2, -0.1]]).rejected)
    [False  True]
    """
    check_file(out, rejector, model, reference, features)
    if not isinstance(rejector, Rejector):
        rejector = Rejector.load(rejector)
    given, unread = _used(rejector, {"reference": reference, "features": features})
    try:
        data = loading.load({"model": model, **given}, options, _expected(rejector))
    except NoRows as error:
        return _no_decisions(rejector, {"model": model, **given}, options, out, error)
    columns = _decided(rejector, data)
    warnings = data.warnings + diagnostics.about_missing({rejector.score: columns["score"]})
    if data.model.is_log:
        warnings += diagnostics.about_range(columns["score"], rejector.fitted.get("score_range"))
    if out is not None:
        write_csv(out, _with_names(columns, data.model.source, rejector))
    prediction, score, rejected = (x.reshape(data.model.source.leading) for x in columns.values())
    return Decisions(prediction, score, rejected, data.inputs(), warnings + unread)


def _used(rejector: Rejector, others: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The inputs that the rejector uses, and a warning for each of the rest."""
    needed = {"reference": rejector.needs_reference, "features": rejector.features is not None}
    for name, given in others.items():
        if needed[name] and given is None:
            raise ValueError(f"this rejector's {rejector.score} score needs --{name}")
    unread = [name for name, given in others.items() if given is not None and not needed[name]]
    return {name: x for name, x in others.items() if needed[name]}, [
        f"--{name} was not read: the {rejector.score} score does not use it" for name in unread
    ]


def _no_decisions(
    rejector: Rejector, given: dict[str, Any], options: ReadOptions, out: Any, error: NoRows
) -> Decisions:
    """An empty batch is no fault, so long as every input is empty."""
    if not all(read.is_empty(name, x, options, _expected(rejector)) for name, x in given.items()):
        raise error
    empty = Decisions(np.empty(0, np.int32), np.empty(0, np.float32), np.empty(0, bool), {}, [])
    if out is not None:
        write_csv(out, dict(zip(("prediction", "score", "rejected"), empty[:3], strict=True)))
    return empty


def _expected(rejector: Rejector) -> Expected:
    role = log_role(rejector)
    return Expected(
        classes=rejector.classes,
        titles=rejector.class_names,
        kind=rejector.kind,
        reference_kind=rejector.reference_kind,
        column_class=rejector.column_class,
        log_columns=rejector.log_columns or ({role: None} if role else None),
        features=rejector.features,
        feature_names=rejector.feature_names,
        columns=rejector.fitted.get("columns"),
        insisted=rejector.fitted.get("insisted") or (),
    )


def _decided(rejector: Rejector, data: Dataset) -> dict[str, np.ndarray]:
    if reason := CATALOGUE[rejector.score].lacks(data.at_hand, fitting=False):
        raise ValueError(reason)
    policy, log = policy_of(rejector), data.model.source.log
    prediction, score, rejected = over_rows(lambda batch, _: policy.decide(batch), data, None)
    if log:
        prediction = log.values.get("prediction", prediction)
    return {"prediction": prediction, "score": score, "rejected": rejected}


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
