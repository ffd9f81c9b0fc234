"""From several priced models' outputs to a router."""

import os
from pathlib import Path
from typing import Any, Unpack

import msgspec
import numpy as np

from jaxreject.cascades import Cascade
from jaxreject.cascades._cascade import feature_width, needs_prediction
from jaxreject.workflow._formats.writing import check_file, check_folder, write_json
from jaxreject.workflow._inputs import grouping, offers, panel
from jaxreject.workflow._inputs.dataset import Dataset
from jaxreject.workflow._inputs.offers import ABSTAIN, Offer
from jaxreject.workflow._inputs.options import ReadOptions
from jaxreject.workflow._inputs.panel import Panel
from jaxreject.workflow._judging import drift, records, routing, stage_warnings
from jaxreject.workflow._router import Router
from jaxreject.workflow._saved import rules, schemas
from jaxreject.workflow._scoring import stages
from jaxreject.workflow._scoring.stages import Column


def cascade(
    stage: Any,
    labels: Any = None,
    *,
    budget: float | None = None,
    within: float | None = None,
    risk: float | None = None,
    baseline: str | None = None,
    delta: float | None = None,
    abstain: float | None = None,
    features: Any = None,
    out: str | os.PathLike[str] | None = None,
    report: str | os.PathLike[str] | None = None,
    seed: int = 0,
    **options: Unpack[ReadOptions],
) -> Router:
    """Choose how to route rows among priced models, for one of `budget`, `within` and `risk`.

    Raises UnreachableTarget if a budget or risk cannot be met.

    Args:
        stage: A list of (name, price, source), or a dict of (price, source) by name. A source is a
            model's outputs, `[rows, classes]`, its log, or a person's answers, `[rows]`.
        labels: `[rows]`. Without labels or grades, the loss is disagreement with the baseline.
        budget: The mean price a row.
        within: Certify a loss this near the baseline's. With no target it is 0.01.
        risk: Certify a loss of at most this.
        baseline: A stage's name; by default the best model, or without labels or grades the
            dearest.
        delta: The chance that the certificate is wrong; by default 0.05.
        abstain: The price of giving no answer, which counts as no error.
        features: Known before any call, `[rows, width]`.
        out: A file for the router.
        report: A folder for cascade.html, frontier.png and figures.json.
        seed: For splitting the rows.
        **options: Any of `ReadOptions`.

    Returns:
        The `Router`. Warnings are in its `fitted["warnings"]`.

    Examples:
        >>> sure = np.linspace(0, 1, 1000)
        >>> small, large = {"confidence": sure, "correct": sure > 0.2}, {"correct": sure >= 0}
        >>> router = cascade([("small", 1, small), ("large", 10, large)], budget=4)
        >>> print(round(router.fitted["stages"]["large"]["called"], 1))
        0.2
    """
    target = routing.one_of(budget, within, risk, delta)
    offered = offers.priced(stage, abstain is not None)
    abstain = None if abstain is None else offers.price("--abstain", abstain)
    if baseline is not None and baseline not in (names := [x.name for x in offered]):
        raise ValueError(f"the baseline {baseline!r} is no stage; they are {', '.join(names)}")
    offers.check_options(options)
    check_file(out, labels, features, *(x.given for x in offered))
    check_folder(report)
    read = panel.load({x.name: x.given for x in offered}, labels, features, options)
    router = _fit(read, offered, abstain, target, baseline, seed)
    if out is not None:
        router.save(out)
    if report is not None:
        _report(router, Path(report))
    return router


def _fit(
    read: Panel,
    offered: list[Offer],
    abstain: float | None,
    target: routing.Target,
    baseline: str | None,
    seed: int,
) -> Router:
    columns = {x.name: stages.column(read.datasets[x.name], x.price) for x in offered}
    features, rows, left_out = read.first.features, np.ones(read.first.rows, bool), []
    if unlabelled := all(x.loss is None for x in columns.values()):
        baseline = baseline or max(reversed(columns), key=lambda x: columns[x].price.mean())
        rows = ~np.isnan(columns[baseline].score)
        left_out = stage_warnings.about_baseline(baseline, rows)
        columns = stages.judged_by({name: x.at(rows) for name, x in columns.items()}, baseline)
    warnings = _warnings(read, columns) + left_out
    saved = [_stage(x, read, columns[x.name]) for x in offered]
    if abstain is not None:
        columns[ABSTAIN] = stages.abstaining(int(rows.sum()), abstain)
        saved.append(schemas.Stage(ABSTAIN, abstain, "abstain"))

    values = features.take(read.first.kept[rows]) if features else None
    given = stages.side_by_side(list(columns.values()), values)
    names, loss = list(columns), np.array([x.loss for x in columns.values()], float).T
    problem = routing.problem(given, loss, target, abstain is not None, seed)
    choice = routing.choose(problem, target, None if baseline is None else names.index(baseline))

    if features and not feature_width(choice.cascade):
        warnings.append("the features did not help, so the router does not take them")
    record = {"target": target.record(), **_about_losses(read, unlabelled)}
    record |= routing.record(choice, problem, names) | _about_inputs(read, columns)
    record["profile"] = _profile(read, columns, record["stages"], rows)
    return _router(choice.cascade, saved, read, _with_accuracy(record) | {"warnings": warnings})


def _warnings(read: Panel, columns: dict[str, Column]) -> list[str]:
    logs = {name: x for name, x in columns.items() if read.datasets[name].model.is_log}
    return [
        *read.warnings,
        *stage_warnings.about_failures(columns),
        *stage_warnings.about_alignment(columns, read.first.labels),
        *stage_warnings.about_direction(logs),
    ]


def _about_losses(read: Panel, unlabelled: bool) -> dict[str, str]:
    logged = any(x.model.loss is not None for x in read.datasets.values())
    truth = "log" if read.first.labels is None else "labels"
    return {
        "judged_by": "baseline" if unlabelled else truth,
        "loss_name": "logged" if logged else "zero_one",
    }


def _with_accuracy(record: dict[str, Any]) -> dict[str, Any]:
    if record["loss_name"] == "zero_one":
        for figures in (record, *record["stages"].values(), *record["frontier"]):
            figures["accuracy"] = 1 - figures["loss"]
    return record


def _about_inputs(read: Panel, columns: dict[str, Column]) -> dict[str, Any]:
    """What new rows are checked against. The files' names are no business of whoever gets it."""
    logs = [name for name, x in read.datasets.items() if x.model.score_role]
    finite = {name: columns[name].score[np.isfinite(columns[name].score)] for name in logs}
    return {
        "inputs": {role: x | {"name": role} for role, x in read.inputs().items()},
        "grades": {name: records.grades(x) for name, x in read.datasets.items()},
        "score_ranges": {
            name: [float(x.min()), float(x.max())] for name, x in finite.items() if x.size
        },
    }


def _profile(read: Panel, columns: dict[str, Column], figures: Any, rows: np.ndarray) -> Any:
    """Of the stage that sees every row, if there is one. The others see only what it passes on."""
    name = next((x for x in read.datasets if figures[x]["first"] == 1), None)
    if name is None:
        return None
    data, own = read.datasets[name], columns[name]
    if data.model.is_log:
        predicted = (every := data.predicted(None)) and every.at(rows)
    else:
        predicted = grouping.numbered(np.asarray(own.prediction))
    return {"stage": name, **drift.profile(own.score, predicted, None)}


def _stage(offer: Offer, read: Panel, column: Column) -> schemas.Stage:
    data: Dataset = read.datasets[offer.name]
    source, base = data.model.source, read.bases[offer.name]
    own: dict[str, Any] = {"name": offer.name, "price": offer.price, "kind": data.model.kind}
    if source.log:
        # A grade is read from new rows only where nothing else shows that the call was made.
        told = source.log.titles.keys() - {"correct", "loss", "price"}
        titles = {r: x for r, x in source.log.titles.items() if r in {*told, "price"} or not told}
        words = source.log.values.get("prediction", np.empty(0)).dtype == object
        mean = float(column.price.mean()) if "price" in titles else None
        own |= {"log_columns": titles, "words": bool(words), "label_base": base, "mean_price": mean}
    else:
        own |= {"titles": list(source.titles or ()) or None, "columns": source.width}
        own |= {"column_class": source.column_class, "insisted": bool(data.insisted())}
    return schemas.Stage(**own)


def _router(
    found: Cascade, saved: list[schemas.Stage], read: Panel, record: dict[str, Any]
) -> Router:
    rule, features = rules.to_schema(found.rule), read.first.features
    known = read.first.vocabulary
    # Only the commonest answers are kept, since the rest may be any text of the user's.
    common = getattr(rule, "classes", ()) if needs_prediction(found) else ()
    content = schemas.Cascade2(
        format_version=2,
        type="cascade",
        stages=saved,
        classes=read.first.classes,
        class_names=list(known.titles) or None,
        label_base=1 if known.base else 0,
        answers={word: x for word, x in (known.words or {}).items() if x in common},
        feature_names=list(features.titles or ()) or None
        if features and feature_width(found)
        else None,
        fitted=record,
        fallback=found.fallback.tolist(),
        rule=rule,
    )
    return Router(msgspec.to_builtins(content))


def _report(router: Router, folder: Path) -> None:
    from jaxreject.workflow._present import html, pages, plots

    write_json(folder / "figures.json", router.fitted)
    plots.save(plots.frontier(router), folder / "frontier.png")
    html.save(pages.cascade(router), folder / "cascade.html")
