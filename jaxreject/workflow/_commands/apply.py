"""A rejector's decisions on new rows."""

import os
from typing import Any, Unpack

import numpy as np

from jaxreject.workflow import _deciding
from jaxreject.workflow._formats.arrays import NoRows
from jaxreject.workflow._formats.writing import check_file, write_csv
from jaxreject.workflow._inputs import loading, names, read
from jaxreject.workflow._inputs.dataset import Dataset
from jaxreject.workflow._inputs.options import ReadOptions
from jaxreject.workflow._inputs.source import Source
from jaxreject.workflow._rejector import Rejector, policy_of
from jaxreject.workflow._results import Decisions
from jaxreject.workflow._scoring.chunked import batch_rows, over_rows


def apply(
    rejector: Rejector | str | os.PathLike[str],
    model: Any,
    reference: Any = None,
    *,
    out: str | os.PathLike[str] | None = None,
    features: Any = None,
    groups: Any = None,
    max_rejected: int | None = None,
    **options: Unpack[ReadOptions],
) -> Decisions:
    """Decide on each row. Rows that have drifted from those at fit draw a warning.

    Outputs are read as the kind that the rejector was fitted on, unless `kind` says otherwise. A
    log needs only its confidence or score.

    Args:
        rejector: A `Rejector`, or the path of its file.
        model: Its outputs, `[..., classes]`, or its log, as a path, an array, a frame or a dict by
            role.
        reference: `[..., classes]`, if the score needs one.
        out: A CSV file for the decisions.
        features: `[..., width]`, if it was fitted with them.
        groups: Each row's, `[...]`, if it was fitted with them.
        max_rejected: Reject only so many of the most doubtful rows.
        **options: Any of `ReadOptions`.

    Returns:
        The `Decisions`.

    Examples:
        >>> rejector = Rejector("least_confidence", threshold=0.2, classes=2, kind="logits")
        >>> print(apply(rejector, [[3.0, -1.0], [0.2, -0.1]]).rejected)
        [False  True]
    """
    check_file(out, rejector, model, reference, features, groups)
    if max_rejected is not None and (
        not isinstance(max_rejected, int | np.integer) or max_rejected < 0
    ):
        raise ValueError(f"max_rejected must be a whole number, 0 or more, not {max_rejected}")
    if not isinstance(rejector, Rejector):
        rejector = Rejector.load(rejector)
    given, unread = _deciding.used(
        rejector, {"reference": reference, "features": features, "groups": groups}
    )
    try:
        data = loading.load({"model": model, **given}, options, _deciding.expected(rejector))
    except NoRows as error:
        return _no_decisions(rejector, {"model": model, **given}, options, out, error)
    columns, warnings = _decided(rejector, data, max_rejected)
    if out is not None:
        write_csv(out, _with_names(columns, data.model.source, rejector))
    prediction, score, rejected = (x.reshape(data.model.source.leading) for x in columns.values())
    return Decisions(prediction, score, rejected, data.inputs(), data.warnings + warnings + unread)


def _capped(
    rejector: Rejector, score: np.ndarray, rejected: np.ndarray, most: int | None
) -> tuple[np.ndarray, list[str]]:
    """Only the most doubtful stay rejected; of equal ones, the first. NaN is never accepted."""
    if most is None or rejected.sum() <= most:
        return rejected, []
    missing, kept = np.isnan(score), np.zeros_like(rejected)
    rows = np.flatnonzero(rejected & ~missing)
    kept[rows[np.argsort(-score[rows], kind="stable")[: max(most - missing.sum(), 0)]]] = True
    kept |= missing
    certified = {"risk", "miss_rate"} & set(rejector.fitted.get("target") or ())
    warnings = []
    if released := int((rejected & ~kept).sum()):
        void = ", which voids its guarantee" if certified else ""
        warnings.append(f"--max-rejected accepts {released} rows that the rejector would not{void}")
    if missing.sum() > most:
        warnings.append(
            f"{missing.sum()} rows have no score, and stay rejected despite --max-rejected"
        )
    return kept, warnings


def _no_decisions(
    rejector: Rejector, given: dict[str, Any], options: ReadOptions, out: Any, error: NoRows
) -> Decisions:
    """An empty batch is no fault, so long as every input is empty."""
    if not all(
        read.is_empty(name, x, options, _deciding.expected(rejector)) for name, x in given.items()
    ):
        raise error
    empty = Decisions(np.empty(0, np.int32), np.empty(0, np.float32), np.empty(0, bool), {}, [])
    if out is not None:
        write_csv(out, dict(zip(("prediction", "score", "rejected"), empty[:3], strict=True)))
    return empty


def _decided(
    rejector: Rejector, data: Dataset, most: int | None
) -> tuple[dict[str, np.ndarray], list[str]]:
    _deciding.check_score(rejector, data)
    policy, log = policy_of(rejector), data.model.source.log
    size = batch_rows(data, policy)
    prediction, score = over_rows(lambda batch, _: policy.decide(batch)[:2], data, None, size)
    found = _deciding.verdicts(rejector, data, prediction, score)
    rejected, capped = _capped(rejector, score, found.rejected, most)
    if log:
        prediction = log.values.get("prediction", prediction)
    return {"prediction": prediction, "score": score, "rejected": rejected}, found.warnings + capped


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
