"""Which score ranks a model's errors best."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import jax

from jaxreject import policies
from jaxreject.policies import Comparison
from jaxreject.workflow._commands import arguments
from jaxreject.workflow._formats.writing import check_folder, write_json
from jaxreject.workflow._inputs import loading
from jaxreject.workflow._inputs.spec import ReadOptions


def compare(
    model: Any,
    labels: Any = None,
    reference: Any = None,
    *,
    lam: float = 2.0,
    out: str | os.PathLike[str] | None = None,
    learn: bool = True,
    resamples: int = 1000,
    seed: int = 0,
    loss: str = "zero_one",
    features: Any = None,
    extra: Mapping[str, Any] | Sequence[str] | None = None,
    weights: Any = None,
    groups: Any = None,
    per_class: bool = False,
    costs: Any = None,
    clusters: Any = None,
    label_chance: Any = None,
    **options: Unpack[ReadOptions],
) -> Comparison:
    """Rank the model's errors by every score that applies, against its own confidence.

    This is `policies.compare` on files and tables of any kind. A log in a file is
    "FILE:ROLE=COLUMN,...". Bad input raises ValueError.

    Args:
        model: Its outputs, `[..., classes]`, or its log, as a path, an array, a frame or a dict by
            role.
        labels: `[...]`. Without labels or a log's own grades, an error is disagreement with the
            reference.
        reference: A stronger model's outputs or people's votes, `[..., classes]`, or their log.
        lam: Sets the Bhattacharyya skew; above 1.
        out: A folder for comparison.html, comparison.json and risk_coverage.png.
        learn: Whether learned scores join in, given a reference or features. They are cross-fitted
            over five folds.
        resamples: For the intervals.
        seed: For splitting the rows.
        loss: "zero_one", "log_loss" or "brier".
        features: To learn a score from, `[..., width]`.
        extra: Your own scores by name, each `[...]`, higher where more uncertain.
        weights: `[...]`. They weigh the rows in every figure, and 0 leaves one out.
        groups: Each row's, `[...]`, to report how one threshold treats each group.
        per_class: Whether to group the rows by their predicted class.
        costs: `[classes, classes]`, as `costs[true, predicted]`. They set the prediction, the
            baseline score and the loss.
        clusters: Each row's, `[...]`, equal for rows that depend on one another. By default a
            repeated id is a cluster, and so is the first of several axes. False declares all rows
            independent.
        label_chance: Each row's chance of getting a label, `[...]`. Without it, the labels must
            have fallen at random. Only the labelled rows are compared.
        **options: Any of `ReadOptions`.

    Returns:
        The `Comparison`.

    Examples:
        >>> result = compare([[3.0, -1.0], [0.2, -0.1], [-2.0, 2.5]], [0, 1, 1])
        >>> print(f"{result.scores['least_confidence'].aurc:.4f}")
        0.1111
    """
    given = {
        "model": model,
        "labels": labels,
        "reference": reference,
        "features": features,
        "weights": weights,
        "groups": groups,
        "costs": costs,
        "clusters": clusters,
        "label_chance": label_chance,
        **_extra_inputs(extra),
    }
    check_folder(out, ["comparison.json", "comparison.html", "risk_coverage.png"], *given.values())
    data = loading.infer_and_read(given, options, only_labelled=True)

    result = policies.compare(
        **arguments.to_judge(data),
        costs=data.costs,
        key=jax.random.key(seed),
        lam=lam,
        learn=learn,
        resamples=resamples,
        loss=loss,
        extra=data.extra,
        per_class=per_class,
    )
    result = dataclasses.replace(
        result,
        classes=data.vocabulary.classes,
        inputs=data.inputs(),
        warnings=data.warnings + result.warnings,
    )
    if out is not None:
        from jaxreject.workflow._reports import charts, html

        write_json(Path(out) / "comparison.json", result.to_dict())
        charts.save(charts.risk_coverage(result), Path(out) / "risk_coverage.png")
        html.save(html.comparison(result), Path(out) / "comparison.html")
    return result


def _extra_inputs(extra: Mapping[str, Any] | Sequence[str] | None) -> dict[str, Any]:
    """By their inputs' names, from a dict or from flags."""
    pairs: list[tuple[str, Any]]
    if isinstance(extra, Mapping):
        pairs = [(str(name), source) for name, source in extra.items()]
    else:
        flags = [extra] if isinstance(extra, str) else extra or ()
        pairs = [str(flag).partition("=")[::2] for flag in flags]
    inputs = {}
    for name, source in pairs:
        is_blank = source is None or (isinstance(source, str) and not source)
        if not name or is_blank:
            raise ValueError("give each extra score a name, as NAME=FILE or NAME=FILE:COLUMN")
        if f"extra {name}" in inputs:
            raise ValueError(f"two extra scores are named {name!r}; give each a name of its own")
        inputs[f"extra {name}"] = source
    return inputs
