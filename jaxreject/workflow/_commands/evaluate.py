"""How a saved rejector or cascade does on new rows."""

import os
from pathlib import Path
from typing import Any, Unpack

from jaxreject.workflow._commands import evaluate_cascade, evaluate_rejector
from jaxreject.workflow._formats.writing import check_folder, write_json
from jaxreject.workflow._inputs.options import ReadOptions
from jaxreject.workflow._rejector import Rejector
from jaxreject.workflow._results import Evaluation
from jaxreject.workflow._router import Router
from jaxreject.workflow._saved import files


def evaluate(
    rejector: Rejector | Router | str | os.PathLike[str],
    model: Any = None,
    labels: Any = None,
    reference: Any = None,
    *,
    stage: Any = None,
    features: Any = None,
    weights: Any = None,
    groups: Any = None,
    out: str | os.PathLike[str] | None = None,
    **options: Unpack[ReadOptions],
) -> Evaluation:
    """Check new rows against a rejector, given its `model`, or a cascade, given each `stage`.

    It says whether the rows have drifted from those at fit. With labels, or a log's own grades, it
    gives the risk, by true class too, and says whether the rows contradict the certificate. Each
    alarm is false at most 1% of the time.

    Args:
        rejector: A `Rejector` or a `Router`, or the path of its file.
        model: Its outputs, `[..., classes]`, or its log, as a path, an array, a frame or a dict by
            role.
        labels: The true classes, `[...]`.
        reference: A stronger model's outputs or people's votes, `[..., classes]`, or their log.
        stage: As for `route`.
        features: `[..., width]`, if it was fitted with them.
        weights: Not negative, `[...]`.
        groups: Each row's, `[...]`, for the figures of each group.
        out: A folder for evaluation.html and evaluation.json.
        **options: Any of `ReadOptions`.

    Returns:
        The `Evaluation`.

    Examples:
        >>> rejector = Rejector("least_confidence", threshold=0.2, classes=2, kind="logits")
        >>> found = evaluate(rejector, [[3.0, -1.0], [0.2, -0.1]], [0, 1])
        >>> found.coverage, found.risk
        (0.5, 0.0)
    """
    check_folder(out)
    saved = rejector
    if not isinstance(saved, Rejector | Router):
        is_cascade = files.content_of(saved, None).get("type") == "cascade"
        saved = Router.load(saved) if is_cascade else Rejector.load(saved)
    given = {"labels": labels, "features": features, "weights": weights, "groups": groups}
    if isinstance(saved, Router):
        if model is not None or reference is not None:
            raise ValueError("a cascade takes its models' outputs as --stage NAME SOURCE")
        result = evaluate_cascade.evaluated(saved, stage or (), given, options)
    elif model is None or stage:
        raise ValueError("a rejector takes one model's outputs, and no --stage")
    else:
        result = evaluate_rejector.evaluated(
            saved, given | {"model": model, "reference": reference}, options
        )
    if out is not None:
        _save(result, saved, Path(out))
    return result


def _save(result: Evaluation, saved: Rejector | Router, folder: Path) -> None:
    from jaxreject.workflow._present import html, pages

    write_json(folder / "evaluation.json", result.to_dict())
    html.save(pages.evaluation(result, saved), folder / "evaluation.html")
