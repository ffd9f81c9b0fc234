"""Which score ranks a model's errors best."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from jaxreject import thresholds
from jaxreject._core import checks
from jaxreject._policy import batch, catalogue
from jaxreject._policy.batch import Settings
from jaxreject.workflow import _deciding
from jaxreject.workflow._formats.writing import check_folder, write_json
from jaxreject.workflow._inputs import loading
from jaxreject.workflow._inputs.dataset import Dataset
from jaxreject.workflow._inputs.options import ReadOptions
from jaxreject.workflow._judging import comparing, records, tallies
from jaxreject.workflow._results import Comparison
from jaxreject.workflow._scoring import training
from jaxreject.workflow._scoring.scored import ScoredRows, loss_name, with_loss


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
    **options: Unpack[ReadOptions],
) -> Comparison:
    """Rank the model's errors by every score that applies, against its own confidence.

    Each input is a path or an array. A log in a file is "FILE:ROLE=COLUMN,...". Bad input raises
    ValueError.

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
        extra: Your own scores by name, each `[...]`, higher where more doubtful.
        weights: `[...]`. They weigh the rows in every figure, and 0 leaves one out.
        groups: Each row's, `[...]`, to report how one threshold treats each group.
        per_class: Whether to group the rows by their predicted class.
        costs: `[classes, classes]`, as `costs[true, predicted]`. They set the prediction, the
            baseline score and the loss.
        **options: Any of `ReadOptions`.

    Returns:
        The `Comparison`.

    Examples:
        >>> found = compare([[3.0, -1.0], [0.2, -0.1], [-2.0, 2.5]], [0, 1, 1])
        >>> print(f"{found.scores['least_confidence'].aurc:.4f}")
        0.1111
    """
    settings = batch.checked(lam, loss)
    checks.count("resamples", resamples)
    check_folder(out)
    if features is not None and not learn:
        raise ValueError("only a learned score uses features; leave out --features or --no-learn")
    given = {"model": model, "labels": labels, "reference": reference, "features": features}
    if per_class and groups is not None:
        raise ValueError("give --groups or --per-class, not both")
    given |= {"weights": weights, "groups": groups, "costs": costs}
    data = loading.load(given | _extra_inputs(extra), options)
    result = _compare(data, with_loss(data, settings), learn, per_class, resamples, seed)
    if out is not None:
        _save(result, Path(out))
    return result


def _extra_inputs(extra: Mapping[str, Any] | Sequence[str] | None) -> dict[str, Any]:
    if isinstance(extra, Mapping):
        pairs = [(str(name), x) for name, x in extra.items()]
    else:
        flags = [extra] if isinstance(extra, str) else extra or ()
        pairs = [str(x).partition("=")[::2] for x in flags]
    taken = set(catalogue.CATALOGUE)
    for name, given in pairs:
        if not name or given is None or (isinstance(given, str) and not given):
            raise ValueError("give each extra score a name, as NAME=FILE or NAME=FILE:COLUMN")
        if name in taken:
            raise ValueError(
                f"there is already a score named {name!r}; give the extra another name"
            )
        taken.add(name)
    return {f"extra {name}": x for name, x in pairs}


def _compare(
    data: Dataset, settings: Settings, learn: bool, per_class: bool, resamples: int, seed: int
) -> Comparison:
    if data.judged_by is None:
        raise ValueError(
            "compare needs to know when the model is wrong; give --labels, --reference, or a log "
            "with the role correct or loss, as FILE:confidence=A,correct=B"
        )
    entries = [x for x in catalogue.available(data.at_hand) if learn or not x.fit]
    scored, warnings = training.cross_fitted(data, entries, settings, seed)
    scored = scored._replace(scores=scored.scores | data.extra)
    about = comparing.About(
        with_reference=[x.name for x in entries if x.uses_reference("reference" in data.at_hand)],
        trained=[x.name for x in entries if x.fit and x.name in scored.scores],
        given=[*([entries[0].name] if data.model.is_log else []), *data.extra],
        loss=loss_name(data, settings),
        judged_by=data.judged_by,
    )
    found = comparing.compare(scored, about, resamples, seed)
    return found._replace(
        ignored_rows=data.model.source.rows - data.rows,
        classes=data.classes,
        lam=settings.lam,
        inputs=data.inputs(),
        warnings=data.warnings + warnings + found.warnings,
        weighted=data.weights is not None,
        by_group=_by_group(data, scored, found.recommended or "", per_class),
    )


def _by_group(data: Dataset, scored: ScoredRows, name: str, per_class: bool) -> Any:
    """With the one threshold that accepts 80% of all the rows."""
    groups = data.predicted(scored.model.prediction) if per_class else data.groups
    if groups is None:
        if per_class:
            raise ValueError("--per-class needs the log's predictions; add the role prediction")
        return None
    score = scored.scores[name]
    accepted = score < np.asarray(thresholds.for_coverage(score, 0.8, weights=scored.weights))
    groups = groups.renamed(_deciding.class_names(data) if per_class else {})
    return tallies.by_group(records.decided(scored, accepted), groups)


def _save(result: Comparison, folder: Path) -> None:
    from jaxreject.workflow._present import html, pages, plots

    write_json(folder / "comparison.json", result.to_dict())
    plots.save(plots.comparison(result), folder / "risk_coverage.png")
    html.save(pages.comparison(result), folder / "comparison.html")
