"""From several priced models' outputs to a router."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Unpack

import jax
import msgspec

from jaxreject import cascades
from jaxreject._core import clusters as clustering
from jaxreject._core.outputs import check_judged
from jaxreject._core.unreachable import UnreachableTarget
from jaxreject.workflow._commands import arguments
from jaxreject.workflow._formats.writing import check_file, check_folder, write_json
from jaxreject.workflow._frontend import COMMANDS
from jaxreject.workflow._inputs import loading, stages
from jaxreject.workflow._inputs.dataset import Dataset
from jaxreject.workflow._inputs.spec import ReadOptions
from jaxreject.workflow._inputs.stages import ABSTAIN, Column, Stage
from jaxreject.workflow._saved import choices, schemas
from jaxreject.workflow._saved.router import Router, assemble

_REPORT = ["figures.json", "frontier.png", "cascade.html"]


def cascade(
    stage: stages.Entries,
    labels: object = None,
    *,
    budget: float | None = None,
    within: float | None = None,
    risk: float | None = None,
    baseline: str | None = None,
    delta: float | None = None,
    abstain: float | None = None,
    features: object = None,
    out: str | os.PathLike[str] | None = None,
    report: str | os.PathLike[str] | None = None,
    seed: int = 0,
    clusters: object = None,
    max_loss: float | None = None,
    per: str | None = None,
    **options: Unpack[ReadOptions],
) -> Router:
    """Choose how to route rows among priced models, for one of `budget`, `within` and `risk`.

    Raises UnreachableTarget if a budget or risk cannot be met.

    Args:
        stage: A list of (name, price, source), or a dict of (price, source) by name. A source is a
            model's outputs, `[rows, classes]`, its log, or a person's answers, `[rows]`.
        labels: `[rows]`. Without labels or grades, the loss is disagreement with the baseline.
        budget: The mean price a row.
        within: Certify a loss this near the baseline's. With no target it is 0.01 of `max_loss`.
        risk: Certify a loss of at most this.
        baseline: A stage's name; by default the best model, or without labels or grades the
            most expensive.
        delta: The chance that the certificate is wrong; by default 0.05.
        abstain: The price of giving no answer, which counts as no error.
        features: Known before any call, `[rows, width]`.
        out: A file for the router.
        report: A folder for cascade.html, frontier.png and figures.json.
        seed: For splitting the rows.
        clusters: Each row's, `[rows]`, equal for rows that depend on one another. By default a
            repeated id is a cluster, and so is the first of several axes. False declares all rows
            independent.
        max_loss: The most that the logs' own losses could be, for a certificate; by default 1.
        per: "row" or "cluster", to say which counts equally in a certificate on clusters.
        **options: Any of `ReadOptions`.

    Returns:
        The `Router`. Warnings are in its `fitted["warnings"]`.

    Examples:
        >>> import numpy as np
        >>> sure = np.linspace(0, 1, 1000)
        >>> small, large = {"confidence": sure, "correct": sure > 0.2}, {"correct": sure >= 0}
        >>> router = cascade([("small", 1, small), ("large", 10, large)], budget=4)
        >>> print(round(router.fitted["stages"]["large"]["called"], 1))
        0.2
    """
    offered = stages.entries(stage, "NAME PRICE SOURCE")
    priced = _priced({name: price for name, (price, _) in offered.items()}, abstain)
    position = _position(baseline, list(offered))
    if labels is None and options.get("ignore_label") is not None:
        raise ValueError("--ignore-label needs --labels; without them, leave such rows out")
    given = {stages.key(name): source for name, (_, source) in offered.items()}
    given |= {"labels": labels, "features": features, "clusters": clusters}
    check_file(out, *given.values())
    check_folder(report, _REPORT, *given.values())
    data = loading.infer_and_read(given, options, only_labelled=True)
    _check_losses(data, max_loss)

    columns = [stages.column(data, stage) for stage in priced]
    key = jax.random.key(seed)
    with jax.enable_x64(False):  # a file holds float32, so that it routes alike everywhere
        choice = cascades.choose(
            stages.side_by_side(data, columns),
            stages.grades(data, columns),
            key=key,
            budget=budget,
            within=within,
            risk=risk,
            baseline=position,
            delta=delta,
            max_loss=max_loss,
            labels=data.labels,
            clusters=arguments.clusters(data),
            per=per,
            abstains=abstain is not None,
            quoted=False,  # a price in a model's log is not known until the model is called
            names=[stage.name for stage in priced],
            logs=_scored_logs(data, offered),
            answers=stages.written_answers(data, priced),
            frontend=COMMANDS,
        )
    _check_reached(choice, data)

    router = _router(choice, data, priced, columns)
    if out is not None:
        router.save(out)
    if report is not None:
        _write_report(router, Path(report))
    return router


def _priced(prices: dict[str, str | float], abstain: float | None) -> list[Stage]:
    """The models, and then abstaining."""
    priced = [Stage(name, stages.price(f"the price of {name}", x)) for name, x in prices.items()]
    if abstain is not None:
        if ABSTAIN in prices:
            raise ValueError(f"with --abstain, no stage can be named {ABSTAIN}; rename it")
        priced.append(Stage(ABSTAIN, stages.price("--abstain", abstain)))
    if len(priced) > schemas.MOST_STAGES:
        raise ValueError(
            f"{len(priced)} stages are more than the limit of {schemas.MOST_STAGES}; leave some out"
        )
    if len(priced) < 2:
        raise ValueError("a cascade needs two stages, or one and --abstain; give --stage again")
    return priced


def _position(baseline: str | None, models: list[str]) -> int | None:
    if baseline is None:
        return None
    if baseline not in models:
        raise ValueError(
            f"the baseline {baseline!r} is not a stage; the stages are {', '.join(models)}"
        )
    return models.index(baseline)


def _check_losses(data: Dataset, max_loss: float | None) -> None:
    """Each model must be graded, unless none is and all can be set against the baseline."""
    models = list(data.models.values())
    if max_loss is not None and all(model.loss is None for model in models):
        raise ValueError("--max-loss bounds a column of losses; give FILE:score=A,loss=B")
    can_only_agree = all(model.predicts and not model.is_graded for model in models)
    check_judged(models, data.labels, graded=data.labels is not None or not can_only_agree)


def _scored_logs(data: Dataset, models: Collection[str]) -> list[str]:
    return [name for name in models if data.models[stages.key(name)].role is not None]


def _check_reached(choice: cascades.Choice, data: Dataset) -> None:
    """The baseline alone is always within any gap of itself, so only other targets can fail."""
    target = choice.target
    if choice.feasible:
        return
    if "budget" in target:
        raise UnreachableTarget(
            f"budget {target['budget']:g} is below the least price of any cascade, "
            f"{choice.price:g}",
            least_price=choice.price,
        )
    if "risk" in target:
        message = (
            f"risk {target['risk']:g} cannot be certified at delta {target['delta']:g}: the best "
            f"cascade loses {choice.loss:.4g} on the {choice.measured_rows} rows kept for testing; "
            "raise --risk, or give more rows or --abstain"
        )
        causes = clustering.about_padding(data.clusters) if choice.per == "row" else []
        raise UnreachableTarget(". Also, ".join([message, *causes]), least_loss=choice.loss)


def _router(
    choice: cascades.Choice, data: Dataset, priced: Sequence[Stage], columns: Sequence[Column]
) -> Router:
    warnings = data.warnings + choice.warnings
    if data.features is not None and choice.cascade.features is None:
        warnings.append("the features did not help, so the router does not take them")
    has_losses = any(model.loss is not None for model in data.models.values())
    record = choices.to_record(choice, has_losses, data.inputs(named=False), warnings)
    if data.clusters is not None and data.clusters.column is not None:
        record = msgspec.structs.replace(record, cluster_column=data.clusters.column)

    spec, fitted = data.spec, []
    for stage, column in zip(priced, columns, strict=True):
        model = spec.models.get(stage.key)
        if model is not None and "price" in model.roles:
            stage = stage._replace(mean_price=float(column.price.mean()))
        if model is not None and model.score_role is not None:
            stage = stage._replace(least_score=stages.least_score(column.score, model.score_role))
        fitted.append(stage)
    return assemble(choice.cascade, spec, fitted, record, choice.length)


def _write_report(router: Router, folder: Path) -> None:
    from jaxreject.workflow._reports import charts, html

    write_json(folder / "figures.json", router.fitted)
    charts.save(charts.frontier(router), folder / "frontier.png")
    html.save(html.cascade(router), folder / "cascade.html")
