"""A caller's arguments, checked and laid out as `Rows`."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxreject._core import checks, labelling, logs, outputs, spelling, weighting
from jaxreject._core import clusters as clustering
from jaxreject._core.chunks import LazyRows
from jaxreject._core.clusters import ClusterIds
from jaxreject._core.groups import MOST_GROUPS, Groups
from jaxreject._core.labelling import Labelling
from jaxreject._core.logs import Values
from jaxreject._core.numerics import promote
from jaxreject._core.outputs import Model, Outputs
from jaxreject.policies import _numbering
from jaxreject.policies._grouping import GroupIds
from jaxreject.policies._numbering import AS_A_LOG, Labels, OtherLabels
from jaxreject.policies._rows import Rows

ClassNames = Sequence[str] | Mapping[int, str]  # in order, or by number


class Arguments(NamedTuple):
    """What the public functions take about the rows."""

    model: Model
    labels: Labels | None = None
    reference: Model | None = None
    features: ArrayLike | LazyRows | None = None
    weights: ArrayLike | None = None
    costs: ArrayLike | None = None
    groups: GroupIds | None = None
    clusters: ClusterIds = None
    per: str | None = None
    class_names: ClassNames | None = None
    labelled: ArrayLike | None = None
    label_chance: ArrayLike | None = None
    other_label: OtherLabels = None
    known: ArrayLike | None = None


class Layout(NamedTuple):
    """Where the rows that are present stand in the caller's arrays."""

    shape: tuple[int, ...]
    kept: np.ndarray | None = None  # their positions, if some of weight 0 were dropped
    absent: Values | bool = False  # the rows of weight 0, if those are traced and so must stay

    @property
    def present(self) -> Values | slice:
        """Their positions, or a traced mask."""
        if self.kept is not None:
            return self.kept
        return slice(None) if isinstance(self.absent, bool) else ~self.absent

    def flat(self, name: str, values: Values, *last: int) -> Values:
        """On one axis, and then one of size `last` if there is one."""
        if values.shape != (*self.shape, *last):
            raise ValueError(f"{name} has shape {values.shape}; give {(*self.shape, *last)}")
        values = values.reshape(-1, *last)
        return values if self.kept is None else values[self.kept]

    def place(self, row: int) -> str:
        return outputs.numbered_row(row if self.kept is None else self.kept[row])


class LaidOut(NamedTuple):
    rows: Rows
    layout: Layout
    is_broken: Values | bool = False  # whether a traced label or answer is wrong


def lay_out(given: Arguments) -> LaidOut:
    """The rows, whether they come from arrays or were read as `Outputs` already."""
    laid_out = _as_read(given) if isinstance(given.model, Outputs) else _from_arrays(given)
    rows, layout = laid_out.rows, laid_out.layout
    rows = dataclasses.replace(
        rows,
        clusters=clustering.of(given.clusters, layout.shape, layout.present, given.per),
        lacks_clusters=given.clusters is None and len(layout.shape) < 2,
        groups=_groups(given.groups, layout),
        class_names=_class_names(given.class_names, rows),
        known=_known(given.known, rows.features),
    )
    return laid_out._replace(rows=rows)


def on_host(function: str, given: Arguments, *more: object) -> tuple[Rows, Layout]:
    """Checked rows for a function that cannot be traced, in them or in its `more` arguments."""
    rows, layout, _ = lay_out(given)
    if not rows.is_concrete(*more):
        raise ValueError(f"{function} runs on the host: call it outside jit, vmap and grad")
    rows.check()
    return rows, layout


def in_parts(rows: Rows) -> Rows:
    """Rows on the host, visited as a file's are: they get its bits, and compile as little."""

    def lazy(table: Any) -> Any:
        return LazyRows.of(table) if isinstance(table, np.ndarray) else table

    model = rows.model._replace(logits=lazy(rows.model.logits))
    reference = rows.reference
    if reference is not None:
        reference = reference._replace(logits=lazy(reference.logits))
    return dataclasses.replace(
        rows, model=model, reference=reference, features=lazy(rows.features), in_parts=True
    )


def narrowed(rows: Rows) -> Rows:
    """For a traced fit, whose threshold cannot have more digits than JAX has."""
    if rows.model.score is None:
        return rows
    return dataclasses.replace(
        rows, model=rows.model._replace(score=logs.narrowed(rows.model.score))
    )


def _as_read(given: Any) -> LaidOut:
    """A reader has checked and numbered these rows, and dropped those that are absent."""
    layout = Layout(shape=(given.model.count,))
    rows = Rows(
        model=given.model,
        reference=given.reference,
        features=given.features,
        labels=given.labels,
        weights=given.weights,
        costs=given.costs,
        labelling=_labelling(given, layout),
    )
    return LaidOut(rows=rows, layout=layout)


def _from_arrays(given: Arguments) -> LaidOut:
    models = {"model": _logits_or_log("model", given.model)}
    if given.reference is not None:
        models["reference"] = _logits_or_log("reference", given.reference)
    tables = {name: x for name, x in models.items() if not isinstance(x, dict)}
    shape = _shape_of_rows(models["model"])
    checks.tables(**tables)
    classes = next((table.shape[-1] for table in tables.values()), None)
    costs = _costs(given.costs, classes)
    if costs is not None:
        classes = len(costs)
    layout, weights = _weighted(given.weights, shape)

    flat_logs = {
        name: {role: layout.flat(f"{name}'s {role}", values) for role, values in log.items()}
        for name, log in models.items()
        if isinstance(log, dict)
    }
    said = {name: log["prediction"] for name, log in flat_logs.items() if "prediction" in log}
    partly = _labelling(given, layout)
    is_unlabelled = False if partly is None else ~partly.labelled
    labels = None if given.labels is None else _labels(given.labels, layout, classes)
    other_label = _numbering.other_labels(given.other_label, labels, classes)
    answers = _numbering.with_labels(
        labels, is_unlabelled, other_label, said, classes, layout.absent
    )

    built = {name: _from_logits(name, table, layout) for name, table in tables.items()}
    for name, log in flat_logs.items():
        built[name] = outputs.from_log(
            name,
            log,
            prediction=answers.numbers.get(name),
            excused=layout.absent | is_unlabelled,
            place=layout.place,
        )
    rows = Rows(
        model=built["model"]._replace(shape=layout.shape),
        reference=built.get("reference"),
        features=_features(given.features, layout),
        labels=answers.numbers.get("labels"),
        weights=weights,
        costs=costs,
        class_names=answers.names,
        labelling=partly,
        other_label=other_label,
    )
    return LaidOut(rows=rows, layout=layout, is_broken=answers.is_broken)


def _logits_or_log(name: str, given: Model) -> Any:
    if not isinstance(given, Mapping):
        return promote(*checks.tables(**{name: given}))[0]
    logs.check_roles(given, name)
    if "price" in given:
        raise ValueError(f"{name}: only a cascade takes the role price")
    return {role: checks.on_host(x) for role, x in logs.as_arrays(name, given).items()}


def _shape_of_rows(model: Values | dict[str, Values]) -> tuple[int, ...]:
    shape = next(iter(model.values())).shape if isinstance(model, dict) else model.shape[:-1]
    if not math.prod(shape):
        raise ValueError("model is empty; give at least one row")
    return shape


def _from_logits(name: str, logits: Values, layout: Layout) -> Outputs:
    shape = checks.broadcast_shape(**{name: logits.shape}, rows=(*layout.shape, 1))
    logits = checks.on_host(logits)
    logits = checks.namespace(logits).broadcast_to(logits, shape)
    return outputs.from_logits(name, layout.flat(name, logits, shape[-1]), place=layout.place)


def _costs(given: ArrayLike | None, classes: int | None) -> Values | None:
    if given is None:
        return None
    costs = checks.on_host(*promote(checks.finite_non_negative("costs", given)))
    if classes is None:
        classes = len(costs) if costs.ndim else 1
    if costs.shape != (classes, classes):
        raise ValueError(f"costs has shape {costs.shape}; give {(classes, classes)}")
    return costs


def _weighted(given: ArrayLike | None, shape: tuple[int, ...]) -> tuple[Layout, Values | None]:
    """Which rows are present, and their weights."""
    if weighting.checked(given, shape) is None:
        return Layout(shape=shape), None
    if not checks.is_readable(given):
        # They keep their scale, which a certificate's max_weight is on.
        traced = checks.as_floats(checks.finite_non_negative("weights", given)).ravel()
        return Layout(shape=shape, absent=traced == 0), traced
    weights = np.asarray(given, np.float64).ravel()
    kept = np.flatnonzero(weights)
    return Layout(shape=shape, kept=kept), weights[kept]


def _labelling(given: Arguments, layout: Layout) -> Labelling | None:
    return labelling.checked(
        given.labelled, given.label_chance, layout.shape, layout.flat, layout.absent
    )


def _labels(given: Labels, layout: Layout, classes: int | None) -> Values:
    labels = checks.on_host(logs.as_answers(given))
    if labels.shape == (*layout.shape, classes):
        raise ValueError(f"labels has shape {labels.shape}; give {layout.shape} ({AS_A_LOG})")
    return layout.flat("labels", labels)


def _features(given: ArrayLike | LazyRows | None, layout: Layout) -> Values | None:
    if given is None:
        return None
    features = checks.on_host(*promote(checks.array("features", given)))
    has_width = features.ndim > len(layout.shape)
    return layout.flat("features", features, features.shape[-1] if has_width else 1)


def _known(given: ArrayLike | None, features: Values | LazyRows | None) -> np.ndarray | None:
    """It is not copied, since only some of its rows may be wanted."""
    if given is None:
        return None
    if features is None:
        raise ValueError("known goes with features; give both")
    if not checks.is_readable(given):
        raise ValueError("a learned score is fitted on the host: known cannot be traced")
    known, width = np.asarray(given), features.shape[-1]
    if known.shape[1:] != (width,) or not jnp.issubdtype(known.dtype, jnp.number):
        raise ValueError(f"known holds {known.dtype} {known.shape}; give numbers, [rows, {width}]")
    return known


def _groups(given: GroupIds | None, layout: Layout) -> Groups | None:
    if given is None or isinstance(given, Groups):
        return given
    if not checks.is_readable(given):
        raise ValueError("groups cannot be traced, as they set the policy's shape")
    # Absent rows count for the names' order, as they must where the weights are traced.
    groups = spelling.groups_by_text(Layout(layout.shape).flat("groups", np.asarray(given)))
    if layout.kept is not None:
        groups = groups.at(layout.kept).present()
    if len(groups.names) > MOST_GROUPS:
        raise ValueError(f"there are {len(groups.names)} groups, past the limit of {MOST_GROUPS}")
    return groups


def _class_names(given: ClassNames | None, rows: Rows) -> Mapping[int, str]:
    if given is None:
        return rows.class_names
    if isinstance(given, Mapping):
        return given
    names = [str(name) for name in given]
    if rows.model.classes not in (None, len(names)) or len(set(names)) < len(names):
        raise ValueError(f"class_names must be a different name for each class, not {names!r:.60}")
    return dict(enumerate(names))
