"""From a model's outputs to a rejector."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

import jax

from jaxreject import policies
from jaxreject._core.text import listed
from jaxreject.workflow._commands import arguments
from jaxreject.workflow._formats.writing import check_file
from jaxreject.workflow._inputs import loading
from jaxreject.workflow._inputs.dataset import Dataset
from jaxreject.workflow._inputs.spec import ReadOptions
from jaxreject.workflow._saved.rejector import UNSAVEABLE, Rejector


def fit(
    model: Any,
    labels: Any = None,
    reference: Any = None,
    *,
    score: str | Callable[[jax.Array], Any] | None = None,
    coverage: float | None = None,
    cost: float | None = None,
    risk: float | None = None,
    delta: float | None = None,
    calibrate: bool = False,
    lam: float = 2.0,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    loss: str = "zero_one",
    features: Any = None,
    weights: Any = None,
    max_weight: float | None = None,
    groups: Any = None,
    per_class: bool = False,
    costs: Any = None,
    miss_rate: Any = None,
    clusters: Any = None,
    max_loss: float | None = None,
    per: str | None = None,
    label_chance: Any = None,
    **options: Unpack[ReadOptions],
) -> Rejector:
    """Choose a threshold for one of `coverage`, `cost`, `risk` and `miss_rate`.

    This is `policies.fit` on files and tables of any kind, with a record of how the rejector does.
    Raises UnreachableTarget if the target cannot be met.

    Args:
        model: Its outputs, `[..., classes]`, or its log, as a path, an array, a frame or a dict by
            role.
        labels: The true classes, `[...]`. A row whose label is blank or absent has none.
        reference: A stronger model's outputs or people's votes, `[..., classes]`, or their log.
        score: A name, or a function of the model's logits, which cannot be saved. By default it is
            "learned" with `features`, "bhattacharyya" with labels and a reference's distribution,
            and else the model's confidence. "auto" takes the lowest AURC. A learned score is
            trained on a separate half of the rows, and needs no reference once fitted.
        coverage: The share of rows to accept.
        cost: Of rejecting a row, in units of the loss.
        risk: Certify a mean loss of at most this among accepted rows.
        delta: The chance that the certificate is wrong; by default 0.05.
        calibrate: Whether to fit a temperature first. Before a certificate, this and "auto" use a
            separate 30% of the rows.
        lam: Sets the Bhattacharyya skew; above 1.
        seed: For splitting the rows.
        out: A file for the rejector.
        loss: "zero_one", "log_loss" or "brier".
        features: To learn a score from, `[..., width]`.
        weights: `[...]`. A certificate with weights is for the shifted rows.
        max_weight: The most that any row could weigh, which a certificate needs unless the
            weights are 0 and 1.
        groups: Each row's, `[...]`. Each group gets its own threshold, under one guarantee.
        per_class: Whether to group the rows by their predicted class.
        costs: `[classes, classes]`, as `costs[true, predicted]`. They set the prediction, the
            baseline score and the loss.
        miss_rate: As {class: rate}. Certify the share of a true class that is accepted and wrong.
        clusters: Each row's, `[...]`, equal for rows that depend on one another. By default a
            repeated id is a cluster, and so is the first of several axes. False declares all rows
            independent.
        max_loss: The most that a log's own loss could be, for a `risk`; by default 1.
        per: "row" or "cluster", to say which counts equally in a certificate on clusters.
        label_chance: Each row's chance of getting a label, `[...]`. Without it, the labels must
            have fallen at random.
        **options: Any of `ReadOptions`.

    Returns:
        The `Rejector`. Warnings are in its `fitted["warnings"]`.

    Examples:
        >>> fit([[3.0, -1.0], [0.2, -0.1]], [0, 1], coverage=0.5).fitted["risk"]
        0.0
    """
    rates = None if miss_rate is None else _miss_rates(miss_rate)
    if (callable(score) or callable(loss)) and out is not None:
        raise ValueError(UNSAVEABLE)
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
    }
    check_file(out, *given.values())
    data = loading.infer_and_read(given, options)

    policy, figures = policies.fit_and_report(
        **arguments.to_judge(data),
        **arguments.labelling(data),
        costs=data.costs,
        key=jax.random.key(seed),
        coverage=coverage,
        cost=cost,
        risk=risk,
        miss_rate=None if rates is None else _by_class_name(rates, data),
        delta=delta,
        max_weight=max_weight,
        max_loss=max_loss,
        per=per,
        score=score,
        calibrate=calibrate,
        lam=lam,
        loss=loss,
        per_class=per_class,
    )
    if data.clusters is not None and data.clusters.column is not None:
        figures["cluster_column"] = data.clusters.column
    figures["inputs"] = data.inputs(named=False)
    figures["warnings"] = data.warnings + figures["warnings"]
    rejector = Rejector(policy, data.spec, figures)
    if out is not None:
        rejector.save(out)
    return rejector


def _miss_rates(given: Mapping[Any, float] | Sequence[str] | str) -> dict[str, float]:
    """By class, from a dict or from flags."""
    pairs: list[tuple[str, Any]]
    if isinstance(given, Mapping):
        pairs = [(str(name), rate) for name, rate in given.items()]
    else:
        flags = given if isinstance(given, list | tuple) else [given]
        pairs = [str(flag).rpartition("=")[::2] for flag in flags]
    try:
        rates = {name.strip(): float(rate) for name, rate in pairs}
    except (TypeError, ValueError):
        rates = {}
    if not rates or len(rates) < len(pairs) or "" in rates:
        raise ValueError("give a miss rate once for a class, as CLASS=R")
    return rates


def _by_class_name(rates: dict[str, float], data: Dataset) -> dict[str, float]:
    """Under the classes' own names. The user may have given a number, or a column's title."""
    if data.labels is None and "reference" not in data.models:
        return rates  # which the fit refuses, as nothing gives the true classes
    names = data.vocabulary.names()
    named = {}
    for given, rate in rates.items():
        number = data.vocabulary.number(given)
        if number is None:
            known = listed(list(names.values()))
            raise ValueError(f"--miss-rate: {given!r} is not a class; the classes are {known}")
        if names[number] in named:
            raise ValueError("give a miss rate once for a class, as CLASS=R")
        named[names[number]] = rate
    return named
