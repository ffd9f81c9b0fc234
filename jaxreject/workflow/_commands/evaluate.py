"""How a saved rejector or cascade does on new rows."""

import dataclasses
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from jaxreject import policies
from jaxreject.monitoring import Evaluation
from jaxreject.policies import Policy
from jaxreject.workflow._commands import apply, arguments, evaluate_router, route
from jaxreject.workflow._formats.writing import (
    check_file,
    check_folder,
    is_standard_output,
    write_json,
)
from jaxreject.workflow._inputs import costs, loading, router_log
from jaxreject.workflow._inputs.dataset import Dataset
from jaxreject.workflow._inputs.spec import ReadOptions, Spec
from jaxreject.workflow._saved import files
from jaxreject.workflow._saved import state as states
from jaxreject.workflow._saved.rejector import Rejector
from jaxreject.workflow._saved.router import Router

PathLike = str | os.PathLike[str]
_WRITTEN = ["evaluation.json", "evaluation.html"]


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
    clusters: Any = None,
    max_weight: float | None = None,
    state: str | os.PathLike[str] | None = None,
    label_chance: Any = None,
    new_rows: bool = False,
    replace: int | None = None,
    **options: Unpack[ReadOptions],
) -> Evaluation:
    """Check new rows against a rejector, given its `model`, or a cascade, given each `stage`.

    It says whether the rows have drifted from those at fit. With labels, or a log's own grades, it
    gives the risk, by true class too, and says whether the rows contradict the certificate. The
    chance of ever being contradicted falsely is at most 1%, however often a file that grows is
    checked, or however many batches share a `state`. Drift is false at most 1% of the time.

    Args:
        rejector: A `Rejector` or a `Router`, or the path of its file.
        model: Its outputs, `[..., classes]`, or its log, as a path, an array, a frame or a dict by
            role. For a router, a log of its answers' records.
        labels: The true classes, `[...]`. A row whose label is blank or absent has none.
        reference: A stronger model's outputs or people's votes, `[..., classes]`, or their log.
        stage: As for `route`.
        features: `[..., width]`, if it was fitted with them.
        weights: Not negative, `[...]`.
        groups: Each row's, `[...]`, for the figures of each group.
        out: A folder for evaluation.html and evaluation.json.
        clusters: Each row's, `[...]`, equal for rows that depend on one another. By default a
            repeated id is a cluster, and so is the first of several axes. False declares all rows
            independent.
        max_weight: The most that any row could weigh; by default the fit's. Without it, unequal
            weights test no certificate.
        state: A file that carries the evidence from batch to batch, and is made if there is none.
            It knows the rows by their ids, and counts each once, when its label first arrives.
        label_chance: Each row's chance of getting a label, `[...]`. Without it, the labels must
            have fallen at random among the accepted rows.
        new_rows: It declares that the state has counted none of these rows, whatever their ids.
        replace: The number of a batch of the state, whose place these corrected rows take.
        **options: Any of `ReadOptions`.

    Returns:
        The `Evaluation`.

    Examples:
        >>> rejector = Rejector.from_policy(Policy("least_confidence", threshold=0.2, classes=2))
        >>> result = evaluate(rejector, [[3.0, -1.0], [0.2, -0.1]], [0, 1])
        >>> result.coverage, result.risk
        (0.5, 0.0)
    """
    saved = _opened(rejector)
    beside = {
        "labels": labels,
        "weights": weights,
        "groups": groups,
        "clusters": clusters,
        "label_chance": label_chance,
    }
    evaluated: Callable[..., Evaluation]
    if isinstance(saved, Router):
        content = saved.to_dict()
        spec, given, unread, log = _router_inputs(saved, model, reference, stage, features, options)
        evaluated = functools.partial(evaluate_router.evaluated, saved, log)
    else:
        if model is None or stage:
            raise ValueError("a rejector takes one model's outputs, and no --stage")
        content, spec = saved._content, saved.spec
        given, unread = _inputs(saved, model, labels, reference, features, groups)
        evaluated = functools.partial(_evaluated, saved.policy)
    _check_outputs(out, state, rejector, model, *given.values(), *beside.values())
    data = loading.read_by(spec, given | beside, options, graded=True)

    ids = None if state is None or new_rows else data.ids
    with states.opened(state, content) as history:
        watch = {"history": history, "ids": ids, "new_rows": new_rows, "replace": replace}
        result = evaluated(data, max_weight=max_weight, **watch)
    warnings = data.warnings + unread + result.warnings
    result = result._replace(inputs=data.inputs(), warnings=warnings, history=None)
    if out is not None:
        from jaxreject.workflow._reports import html

        write_json(Path(out) / "evaluation.json", result.to_dict())
        html.save(html.evaluation(result, saved), Path(out) / "evaluation.html")
    return result


def _opened(given: Rejector | Router | PathLike) -> Rejector | Router:
    if isinstance(given, Rejector | Router):
        return given
    if files.read(given, None).get("type") == "cascade":
        return Router.load(given)
    return Rejector.load(given)


def _router_inputs(
    router: Router,
    log: object,
    reference: object,
    stage: Any,
    features: object,
    options: ReadOptions,
) -> tuple[Spec, dict[str, object], list[str], router_log.Logged | None]:
    """What is to be read and by which spec, a warning for what is not, and its own log if given."""
    if reference is not None or (log is not None and stage):
        raise ValueError(router_log.WHAT_IS_TAKEN)
    if log is None:
        return router._spec, *route.inputs(router, stage or (), features), None
    logged = router_log.read(log, router._spec, router._stages, options)
    unread = [] if features is None else ["--features was not read: the log has all that is needed"]
    return logged.spec, logged.given, unread, logged


def _inputs(
    rejector: Rejector, model: Any, labels: Any, reference: Any, features: Any, groups: Any
) -> tuple[dict[str, Any], list[str]]:
    """What is to be read for a rejector, and a warning for what is not."""
    policy = rejector.policy
    # A reference and groups are of use here even where the policy needs none.
    apply.used(policy, {"reference": reference, "groups": groups})
    given, unread = apply.used(policy, {"features": features})
    given = {"model": model, "reference": reference, **given}
    is_judged = labels is not None or reference is not None
    if policy.role is not None and policy.costs is not None and is_judged:
        # A log does not list its classes, so the costs' own order must number its answers.
        given["costs"] = costs.Matrix(
            "the costs", np.array(policy.costs), rejector.spec.class_names
        )
    return given, unread


def _check_outputs(out: PathLike | None, state: PathLike | None, *inputs: object) -> None:
    """Nothing that is written may replace an input, or another output."""
    check_folder(out, _WRITTEN, *inputs)
    if state is None:
        return
    if is_standard_output(state):
        raise ValueError("--state needs a file's name")
    if out and Path(state).resolve() in [Path(out, name).resolve() for name in _WRITTEN]:
        raise ValueError(f"{state} would be overwritten by the report; change --state or --out")
    check_file(state, *inputs)


def _with_costs_reordered(policy: Policy, costs: np.ndarray) -> Policy:
    """The same costs, in the order in which a log's answers were numbered, keep the certificate."""
    guarantee = policy.guarantee
    if guarantee is not None and guarantee.parameters is not None and policy.target:
        parameters = guarantee.parameters._replace(costs=costs)
        guarantee = dataclasses.replace(guarantee, parameters=parameters)
    return dataclasses.replace(policy, costs=costs, guarantee=guarantee)


def _evaluated(policy: Policy, data: Dataset, **watch: Any) -> Evaluation:
    if data.costs is not None:
        policy = _with_costs_reordered(policy, data.costs)
    return policies.evaluate(
        policy, **arguments.to_judge(data), **arguments.labelling(data), **watch
    )
