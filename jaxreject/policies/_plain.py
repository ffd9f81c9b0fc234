"""A policy as plain numbers, text and lists, and back. docs/saved.md describes the fields."""

import base64
import math
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
from jax.typing import ArrayLike

from jaxreject._core.choices import LOSSES
from jaxreject._core.groups import are_small_numbers
from jaxreject.monitoring import Profile
from jaxreject.monitoring._profile import has_rows
from jaxreject.policies import _catalogue, _learned
from jaxreject.policies._boosted_score import Stack
from jaxreject.policies._guarantee import Guarantee, Target, as_written
from jaxreject.policies._network import Network
from jaxreject.policies._novelty import Landmarks, Novelty
from jaxreject.policies._policy import Policy
from jaxreject.policies._scoring import COSTS, loss_name

Content = Mapping[str, Any]
_ALL = "all"  # the name of the one group of a policy that has no others


def to_dict(policy: Policy) -> dict[str, Any]:
    if np.ndim(policy.threshold) != bool(policy.grouped_by):
        raise ValueError("this is a stack of policies; take one of them with jax.tree.map")
    policy = policy._settled()
    thresholds = policy.thresholds
    has_loss = "loss" in _catalogue.entry_of(policy.score).takes
    content = {
        "score": policy.name,
        "threshold": _threshold_written(-math.inf if thresholds else policy.threshold),
        "classes": policy.classes,
        "lam": as_written(policy.lam),
        "temperature": float(policy.temperature),
        # That of the score; the fit's is in `fitted`.
        "loss": loss_name(policy.loss) if has_loss else "zero_one",
        "role": policy.role,
        "needs_reference": policy.needs_reference,
        "float64": policy.float64,
        "length": 1 if policy.guarantee is None else int(np.asarray(policy.guarantee.length)),
        "features": policy.features,
        "grouped_by": policy.grouped_by,
        "fitted": _guarantee_written(policy) | _profile_written(policy.profile),
    }
    if thresholds:
        content["thresholds"] = {name: _threshold_written(x) for name, x in thresholds.items()}
    if policy.costs is not None:
        content["costs"] = np.asarray(policy.costs).tolist()
    if isinstance(policy.learned, Novelty):
        content["stack"] = _arrays_written(policy.learned.stack)
        content["novelty"] = _novelty_written(policy.learned)
    elif isinstance(policy.learned, Stack | Network):
        field = "network" if isinstance(policy.learned, Network) else "stack"
        content[field] = _arrays_written(policy.learned)
    return content


def from_dict(content: Content) -> Policy:
    fitted = content["fitted"]
    _check_score(content)
    _check_settings(content)
    has_loss = "loss" in _catalogue.entry_of(content["score"]).takes
    names = _group_names(content)
    threshold: ArrayLike = float(content["threshold"])
    seen = None
    if names is not None:
        threshold = _by_group(content["thresholds"], names, -math.inf)
        seen = _by_group(dict.fromkeys(content["thresholds"], 1), names, 0)
    costs = content.get("costs")
    policy = Policy(
        score=content["score"],
        threshold=threshold,
        temperature=float(content["temperature"]),
        lam=float(content["lam"]),
        costs=None if costs is None else np.array(costs, np.float32),
        learned=_learned_read(content),
        loss=content["loss"] if has_loss else fitted.get("loss", content["loss"]),
        classes=content["classes"],
        role=content["role"],
        needs_reference=_catalogue.entry_of(content["score"]).uses_reference(
            content["needs_reference"]
        ),
        features=content.get("features"),
        grouped_by=content.get("grouped_by"),
        float64=content["float64"] and not _catalogue.learns(content["score"]),
        clusters=float(fitted["clusters"]) if fitted.get("clusters") else None,
        per=fitted.get("per", "row"),
        groups=None if names is None or are_small_numbers(names) else names,
        seen=seen,
        guarantee=_guarantee_read(content, names, threshold),
        profile=_profile_read(fitted),
        other_label=tuple(fitted.get("other_label", ())),
    )
    return policy._sealed()


def _arrays_written(learned: Stack | Network) -> dict[str, Any]:
    return {name: np.asarray(x).tolist() for name, x in learned._asdict().items() if x is not None}


def _novelty_written(novelty: Novelty) -> dict[str, Any]:
    """The rows as one signed byte a value, in base64."""
    centre, known, fitted = map(np.asarray, novelty.landmarks)
    return {
        "centre": centre.tolist(),
        "known": base64.b64encode(known.astype(np.int8).tobytes()).decode(),
        "fitted": base64.b64encode(fitted.astype(np.int8).tobytes()).decode(),
        "blend": _arrays_written(novelty.blend),
    }


def _threshold_written(threshold: ArrayLike) -> float | str:
    """JSON has no infinite number."""
    value = float(np.asarray(threshold))
    return str(value) if math.isinf(value) else value


def _guarantee_written(policy: Policy) -> dict[str, Any]:
    fitted: dict[str, Any] = {"target": policy.target, "loss": loss_name(policy.loss)}
    if policy.other_label:
        fitted["other_label"] = list(policy.other_label)
    if policy.clusters is not None:
        fitted |= {"clusters": int(policy.clusters), "per": policy.per}
    if policy.guarantee is None:
        return fitted
    fitted["judged_by"] = policy.guarantee.judged_by
    if not policy.target:
        return fitted

    missed = {x.name: x.number for x in policy.guarantee.target.by_class if x.number is not None}
    if missed:
        fitted["missed"] = missed
    names = policy._group_names if policy.grouped_by else (_ALL,)
    certificate = policy.certificate

    def by_name(values: ArrayLike) -> dict[str, float]:
        pairs = zip(names, np.atleast_1d(values).tolist(), strict=True)
        return {name: value for name, value in pairs if not math.isnan(value)}

    fitted["certificate"] = {
        "bound": by_name(certificate.bound),
        "coverage": by_name(certificate.coverage),
    }
    return fitted


def _guarantee_read(
    content: Content, names: tuple[str, ...] | None, threshold: ArrayLike
) -> Guarantee:
    fitted = content["fitted"]
    target = fitted.get("target", {})
    certificate = fitted.get("certificate") or _implied_certificate(content)
    shape = np.shape(threshold)
    return Guarantee(
        target=Target.of(target, fitted.get("missed", {})),
        bound=_by_group(certificate["bound"], names or (_ALL,), math.nan).reshape(shape),
        coverage=_by_group(certificate["coverage"], names or (_ALL,), math.nan).reshape(shape),
        length=float(content["length"]),
        judged_by=fitted.get("judged_by"),
    )


def _implied_certificate(content: Content) -> dict[str, dict[str, float]]:
    """Before format 4, a file has only its target, which bounds each group that accepts a row."""
    fitted = content["fitted"]
    target = fitted.get("target", {})
    rates = (target.get("miss_rate") or {}).values()
    bound = target.get("risk") or max(rates, default=math.nan)
    thresholds = content.get("thresholds") or {_ALL: content["threshold"]}
    accepting = [name for name, value in thresholds.items() if float(value) > -math.inf]
    coverage = {}
    if not content.get("thresholds") and fitted.get("coverage") is not None:
        coverage[_ALL] = fitted["coverage"]
    return {"bound": dict.fromkeys(accepting, bound), "coverage": coverage}


def _profile_written(profile: Profile | None) -> dict[str, Any]:
    if not has_rows(profile):
        return {}
    fitted: dict[str, Any] = {
        "rows": int(np.asarray(profile.rows)),
        "weighted": profile.weighted,
        "coverage": float(np.asarray(profile.coverage)),
        "profile": profile.to_dict(),
    }
    if np.asarray(profile.padded):
        fitted["padded"] = True
    if profile.score_range is not None:
        fitted["score_range"] = profile.score_range
    return fitted


def _profile_read(fitted: Content) -> Profile | None:
    if fitted.get("coverage") is None or not fitted.get("rows"):
        return None
    low, high = fitted.get("score_range") or (math.nan, math.nan)
    profile = Profile(
        rows=float(fitted["rows"]),
        independent_rows=float(fitted["rows"]),
        coverage=float(fitted["coverage"]),
        low=float(low),
        high=float(high),
        weighted=fitted.get("weighted", False),
        padded=float(fitted.get("padded", False)),
        clustered=bool(fitted.get("clusters")),
    )
    return profile.with_dict(fitted.get("profile"))


def _group_names(content: Content) -> tuple[str, ...] | None:
    """Of the thresholds, in order. Groups that are small numbers stand at those positions."""
    if content.get("thresholds") is None:
        return None
    names = tuple(content["thresholds"])
    if not are_small_numbers(names) and not (
        content["grouped_by"] == "class" and content["classes"]
    ):
        return names
    count = max(map(int, names)) + 1
    if content["grouped_by"] == "class":
        count = max(count, content["classes"] or 0)
    return tuple(map(str, range(count)))


def _by_group(values: Content, names: tuple[str, ...], missing: float) -> np.ndarray:
    return np.array([float(values.get(name, missing)) for name in names])


def _learned_field(content: Content) -> str | None:
    """The one field that holds a learned score's arrays, if the score learns."""
    field = "stack" if content.get("stack") else "network"
    is_given = bool(content.get(field))
    if is_given != _catalogue.learns(content["score"]):
        _refuse(content, field)
    if content.get("novelty") and field != "stack":
        _refuse(content, "novelty")
    if field == "stack" and content.get("network"):
        _refuse(content, field)
    return field if is_given else None


def _arrays_read(content: Content, field: str) -> Stack | Network:
    given = content[field]
    try:
        arrays = {name: np.asarray(x, np.float32) for name, x in given.items() if x is not None}
    except ValueError:  # its lists are ragged
        _refuse(content, field)
    if field == "stack":
        return Stack.of(arrays)
    network = Network(**arrays)
    # A network takes a log's score by its place among the knots, and has none for logits.
    is_log = content["classes"] is None
    if is_log != (network.knots is not None):
        _refuse(content, field)
    return network


def _learned_read(content: Content) -> Stack | Network | Novelty | None:
    field = _learned_field(content)
    if field is None:
        return None
    learned = _arrays_read(content, field)
    features = content.get("features") or 0
    width = _learned.width(content["classes"], features)
    if isinstance(learned, Stack) and content.get("novelty"):
        novelty = _novelty_read(content, learned)
        if not novelty.fits(width, features):
            _refuse(content, "novelty")
        return novelty
    if not learned.fits(width):
        _refuse(content, field)
    return learned


def _novelty_read(content: Content, stack: Stack) -> Novelty:
    given = content["novelty"]
    centre = np.array(given["centre"], np.float32)

    def rows(text: str) -> np.ndarray:
        steps = np.frombuffer(base64.b64decode(text, validate=True), np.int8)
        return steps.reshape(-1, centre.size).astype(np.float32)

    try:
        landmarks = Landmarks(
            centre=centre, known=rows(given["known"]), fitted=rows(given["fitted"])
        )
        blend = Stack.of({name: np.asarray(x, np.float32) for name, x in given["blend"].items()})
    except ValueError:
        _refuse(content, "novelty")
    return Novelty(landmarks=landmarks, blend=blend, stack=stack)


def _check_score(content: Content) -> None:
    """The score must be one that the model's outputs allow."""
    score, classes = content["score"], content["classes"]
    if score not in _catalogue.CATALOGUE:
        _refuse(content, "score")
    at_hand = {"reference"}
    if classes is None:
        at_hand.add(content["role"])
    else:
        at_hand |= _catalogue.offered_by(classes, raw=True)
    if content.get("costs"):
        at_hand.add("costs")
    if _catalogue.CATALOGUE[score].lacks(at_hand, fitting=False):
        _refuse(content, "score")
    if content.get("features") is not None and not _catalogue.learns(score):
        _refuse(content, "features")


def _check_settings(content: Content) -> None:
    losses = LOSSES if content.get("costs") is None else (*LOSSES, COSTS)
    if content["loss"] not in losses:
        _refuse(content, "loss")
    _check_costs(content)
    is_grouped = content.get("thresholds") is not None
    if is_grouped != (content.get("grouped_by") is not None):
        _refuse(content, "grouped_by")
    if is_grouped and float(content["threshold"]) != -math.inf:
        _refuse(content, "threshold")
    is_log = content["classes"] is None
    if is_log and content["temperature"] != 1:
        _refuse(content, "temperature")


def _check_costs(content: Content) -> None:
    costs = content.get("costs")
    if costs is None:
        if content["fitted"].get("loss") == COSTS:  # the loss that was fitted needs them
            _refuse(content, "costs")
        return
    # A log has no number of classes, so its costs need only be a square.
    side = content["classes"] or len(costs)
    is_square = len(costs) == side and all(len(row) == side for row in costs)
    if not is_square or side == 0:
        _refuse(content, "costs")


def _refuse(content: Content, field: str) -> NoReturn:
    raise ValueError(f"{field} cannot be {content.get(field)!r:.60}")
