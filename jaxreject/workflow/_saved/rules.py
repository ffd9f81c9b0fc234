"""Between a cascade's rule and its schema, which leaves out the arrays' padding."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxreject.cascades import _basis, _rules
from jaxreject.cascades._basis import Basis, Hints
from jaxreject.workflow._saved import schemas


def to_schema(rule: _rules.Chain | _rules.Learned) -> schemas.Chain | schemas.Learned:
    if isinstance(rule, _rules.Chain):
        calls = int(np.isinf(rule.thresholds).argmax()) + 1
        while calls < len(rule.order) and rule.order[calls] != rule.order[calls - 1]:
            calls += 1  # a stage that keeps every answer still passes on its failed calls
        cuts: list[Any] = ["inf" if np.isinf(x) else x for x in rule.thresholds[:calls].tolist()]
        return schemas.Chain(rule.order[:calls].tolist(), cuts)
    basis = rule.basis
    edges = [x[np.isfinite(x)].tolist() for x in basis.edges]
    nodes = [
        schemas.Node(
            np.flatnonzero(seen).tolist(),
            np.flatnonzero(allowed).tolist(),
            weights[np.ix_(_basis.known_columns(basis, seen), allowed)].T.tolist(),
        )
        for seen, allowed, weights in zip(rule.seen, rule.allowed, rule.weights, strict=True)
    ]
    return schemas.Learned(
        rule.stages.tolist(),
        edges,
        [x[: len(own) + 1].tolist() for x, own in zip(basis.place, edges, strict=True)],
        None if basis.classes is None else basis.classes.astype(int).tolist(),
        basis.hints and schemas.Hints(*(x.tolist() for x in basis.hints)),
        nodes,
    )


def from_schema(
    saved: schemas.Chain | schemas.Learned, count: int
) -> _rules.Chain | _rules.Learned:
    """For `count` stages. Parts that do not go together raise ValueError."""
    if isinstance(saved, schemas.Chain):
        cuts = _array("thresholds", list(map(float, saved.thresholds)), (len(saved.order),))
        return _rules.Chain(_indices("order", saved.order, count), cuts)
    used, basis = len(saved.stages), _to_basis(saved)
    if len(set(saved.stages)) < used or saved.nodes[0].seen:
        raise ValueError("rule repeats a stage, or has no start")
    seen, allowed = np.zeros((2, len(saved.nodes), used), bool)
    columns = _basis.known_columns(basis, seen[0]).size
    weights = np.zeros((len(saved.nodes), columns, used), np.float32)
    for i, node in enumerate(saved.nodes):
        seen[i, _indices("seen", node.seen, used)] = True
        allowed[i, _indices("options", node.options, used)] = True
        known = _basis.known_columns(basis, seen[i])
        found = _array("weights", node.weights, (allowed[i].sum(), known.sum()))
        weights[i][np.ix_(known, allowed[i])] = found.T
    _check_linked(saved.nodes)
    stages = _indices("stages", saved.stages, count)
    return _rules.Learned(stages, basis, seen, allowed, weights, np.zeros((), np.float32))


def _to_basis(saved: schemas.Learned) -> Basis:
    used = len(saved.stages)
    if len(saved.edges) != used or [len(x) + 1 for x in saved.edges] != list(map(len, saved.place)):
        raise ValueError("rule needs edges for each stage, and one more place than edges")
    bins = max(map(len, saved.place))
    edges = [x + [np.inf] * (bins - 1 - len(x)) for x in saved.edges]
    place = [x + [1.0] * (bins - len(x)) for x in saved.place]
    classes = None if saved.classes is None else np.array(saved.classes, np.float32)
    hints = _to_hints(saved.hints, used) if saved.hints else None
    return Basis(np.array(edges, np.float32), np.array(place, np.float32), classes, hints)


def _to_hints(saved: schemas.Hints, used: int) -> Hints:
    width = len(saved.mean)
    return Hints(
        _array("mean", saved.mean, (width,)),
        _array("factor", saved.factor, (width,)),
        _array("weights", saved.weights, (width, used)),
    )


def _check_linked(nodes: Sequence[schemas.Node]) -> None:
    """Each call must lead to a later node, or its rows would quietly take the fallback."""
    position = {frozenset(x.seen): i for i, x in enumerate(nodes)}
    for i, node in enumerate(nodes):
        calls = set(node.options) - set(node.seen)
        if any(position.get(frozenset([*node.seen, x]), i) <= i for x in calls):
            raise ValueError(f"rule's node {i} calls a stage after which no node follows")


def _indices(name: str, values: list[int], count: int) -> np.ndarray:
    if max(values, default=0) >= count:
        raise ValueError(f"rule's {name} must be below {count}")
    return np.array(values, np.int32)


def _array(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    if len(values) != shape[0] or (len(shape) > 1 and any(len(x) != shape[1] for x in values)):
        raise ValueError(f"rule's {name} must have the shape {tuple(map(int, shape))}")
    return np.array(values, np.float32)
