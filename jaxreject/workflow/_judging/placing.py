"""From a target and scored rows to a policy with its thresholds."""

import dataclasses

import numpy as np

from jaxreject._policy import catalogue
from jaxreject._policy.policy import Policy
from jaxreject.workflow._inputs.dataset import Dataset
from jaxreject.workflow._inputs.grouping import Groups
from jaxreject.workflow._judging import cutting, records, tallies
from jaxreject.workflow._judging.targets import Target
from jaxreject.workflow._scoring.scored import ScoredRows, worst


def checked(data: Dataset, target: Target, most: float) -> tuple[Target, list[str]]:
    """With the largest weight, and a warning, if a certificate needs it and it was not given."""
    if target.name != "coverage" and data.judged_by is None:
        raise ValueError(f"a {target.name.replace('_', ' ')} needs {catalogue.NEEDS['losses']}")
    if target.name == "risk" and not 0 < target.value < most:
        raise ValueError(f"risk must be above 0 and below {most:g}, but got {target.value:g}")
    if not target.is_certified or data.weights is None or target.max_weight is not None:
        return target, []
    largest = float(data.weights.max())
    assumed = f"the guarantee holds only if no weight can pass {largest:g}; else give --max-weight"
    return target._replace(max_weight=largest), [assumed] if np.ptp(data.weights) else []


def cut(
    policy: Policy,
    data: Dataset,
    scored: ScoredRows,
    groups: Groups | None,
    target: Target,
    seed: int,
) -> tuple[Policy, dict[str, float] | None, np.ndarray]:
    """The policy with its threshold, each group's, and the rows that are accepted."""
    score, truth = scored.scores[policy.name], records.truth(data, scored)
    rows = cutting.Sample(score, scored.model.loss, scored.model.error, truth, scored.weights)
    classes = _classes(data, target, truth) if target.name == "miss_rate" else {}
    context = cutting.Context(float(worst(policy.settings)), not data.model.is_log, seed, classes)
    if groups is None:
        policy = dataclasses.replace(policy, threshold=cutting.threshold(target, rows, context))
        return policy, None, ~np.asarray(policy.rejects(score))
    each = cutting.by_group(target, rows, groups, context)
    policy = dataclasses.replace(
        policy, threshold=-np.inf, thresholds=np.array([*each.values()], np.float32)
    )
    return policy, each, ~np.asarray(policy.rejects(score, groups.among(list(each))))


def _classes(data: Dataset, target: Target, truth: np.ndarray | None) -> dict[str, int]:
    if truth is None:
        raise ValueError("a miss rate needs each row's true class; give --labels")
    found = {}
    for name in target.value:
        if (number := data.vocabulary.number(name)) is None:
            known = tallies.listed(list(data.vocabulary.names().values()))
            raise ValueError(f"--miss-rate: {name!r} is no class; they are {known}")
        found[name] = number
    return found


def about_groups(
    each: dict[str, float] | None, groups: Groups | None, names: dict[str, str], target: Target
) -> list[str]:
    if each is None or groups is None:
        return []
    shut = [names.get(x, x) for x in groups.names if each.get(x, -np.inf) == -np.inf]
    told = f"{len(shut)} of {len(groups.names)} groups are rejected whole"
    told += ", with too few rows or too many errors to certify" if target.is_certified else ""
    found = [f"{told}: {tallies.listed(shut)}"] if shut else []
    blank = int((groups.member < 0).sum())
    return [*found, f"{blank} rows have no group, and are rejected"] if blank else found
