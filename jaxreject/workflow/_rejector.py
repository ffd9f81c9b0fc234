"""A fitted rejector."""

import dataclasses
import math
import os
import re
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreject._core import checks
from jaxreject._core.choices import LOSSES
from jaxreject._policy import catalogue, learned, requests
from jaxreject._policy.batch import COSTS, Batch, Settings
from jaxreject._policy.catalogue import CATALOGUE
from jaxreject._policy.outputs import LOG
from jaxreject._policy.policy import Policy
from jaxreject.workflow._inputs import grouping
from jaxreject.workflow._saved import files, networks


@dataclasses.dataclass(frozen=True)
class Rejector:
    """All that is needed to decide on new rows.

    `fitted` records how it was chosen, and `network` holds the weights of a learned score, which
    may take `features` numbers a row. For a log, `kind` is "log", `classes` is None, and
    `log_columns` maps each role to its column's title. A lone column belongs to `column_class`.
    If it is `grouped_by` "group" or by predicted "class", `thresholds` has each one's, and any
    other is rejected. `costs[true][predicted]` set the prediction.
    """

    score: str
    threshold: float
    classes: int | None
    kind: str
    reference_kind: str | None = None
    lam: float = 2.0
    temperature: float = 1.0
    fitted: dict[str, Any] = dataclasses.field(default_factory=dict)
    network: dict[str, Any] | None = dataclasses.field(default=None, repr=False)
    class_names: list[str] | None = None
    loss: str = "zero_one"
    column_class: int = 1
    log_columns: dict[str, str | None] | None = None
    features: int | None = None
    feature_names: list[str] | None = dataclasses.field(default=None, repr=False)
    grouped_by: str | None = None
    thresholds: dict[str, float] | None = dataclasses.field(default=None, repr=False)
    costs: list[list[float]] | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        self.to_dict()  # the schema checks each field by itself
        if name := _field_at_odds(self):
            raise ValueError(f"{name} cannot be {getattr(self, name)!r:.60}")

    @property
    def needs_reference(self) -> bool:
        """Whether `apply` must be given the reference."""
        return CATALOGUE[self.score].uses_reference(self.reference_kind is not None)

    def decide(
        self, model: Any, reference: Any = None, *, features: Any = None, group: Any = None
    ) -> tuple[Array, Array, Array]:
        """Decide on rows: pure, for `jit`, `vmap` and `export`.

        Args:
            model: `[..., classes]`, of the kind and in the order that were fitted. A log is its
                confidence or score, `[...]`, or a dict by role, whose "prediction" is handed back.
            reference: `[..., classes]`, if the score needs one.
            features: `[..., width]`, if it was fitted with them.
            group: Each row's, `[...]`, if it was fitted with groups. Under `jit`, give groups that
                have names by their positions in `thresholds`.

        Returns:
            (prediction, score, rejected), each `[...]`.

        Examples:
            >>> rejector = Rejector("least_confidence", 0.2, classes=2, kind="probabilities")
            >>> print(*rejector.decide([0.3, 0.7])[::2])
            1 True
        """
        if group is None and self.grouped_by == "group":
            raise ValueError("this rejector has a threshold for each group; give group")
        if group is not None and self.grouped_by != "group":
            has = "a threshold for each class" if self.grouped_by else "one threshold for all rows"
            raise ValueError(f"this rejector has {has}; leave out group")
        if (reference is not None) != self.needs_reference:
            wanted = "needs the" if self.needs_reference else "takes no"
            raise ValueError(f"this rejector's {self.score} score {wanted} reference")
        batch = requests.with_features(_batch(self, model, reference), features, self.features)
        policy = policy_of(self)
        prediction, score, rejected = policy.decide(batch)
        if self.thresholds:
            if group is None and self.kind == LOG and batch.prediction is None:
                raise ValueError(
                    "this rejector has a threshold for each class; give the prediction"
                )
            given = prediction if group is None else group
            member = _position(list(self.thresholds), given, self.grouped_by == "class")
            rejected = policy.rejects(score, checks.per_row("group", member, score.shape))
        return prediction, score, rejected

    def to_dict(self) -> dict[str, Any]:
        """The content of the file: in format 1 if that can hold it, and otherwise in format 2."""
        return files.to_content(dataclasses.asdict(self))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one JSON file. If that fails, a file already there stays whole.

        Args:
            path: The file.
        """
        files.write(path, self.to_dict())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Rejector":
        """Read a file that `save` wrote. A damaged or newer one raises ValueError.

        Args:
            path: The file.

        Returns:
            The rejector.
        """
        fields = files.read(path)
        try:
            return cls(**fields)
        except ValueError as error:
            raise ValueError(f"{path} is damaged: {error}") from error


def policy_of(rejector: Rejector) -> Policy:
    settings = Settings(
        float(rejector.lam),
        None if rejector.temperature == 1 else float(rejector.temperature),
        networks.from_plain(rejector.network) if rejector.network else None,
        rejector.loss,
        None if rejector.costs is None else np.array(rejector.costs, np.float32),
    )
    each = np.array([*rejector.thresholds.values()], np.float32) if rejector.thresholds else None
    # Only the release that cut at a score itself kept no record of its inputs.
    on_edge = "separate_rows" in rejector.fitted and "inputs" not in rejector.fitted
    return Policy(rejector.score, settings, float(rejector.threshold), each, on_edge)


def _position(names: list[str], given: Any, answers: bool) -> Array:
    """Of each row's group among the names, or -1. Groups that are all words go by position too."""
    flags = [{"False": "0", "True": "1"}.get(x, x) for x in names]
    numbers = [float(x) for x in flags if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", x)]
    if checks.is_readable(given):
        values = np.asarray(given)
        if answers or numbers or values.dtype.kind not in "iu":
            found = (grouping.answered if answers else grouping.named)(values.ravel())
            return jnp.asarray(found.among(names).reshape(values.shape))
    known = np.array(numbers if numbers or answers else range(len(names)))
    given = checks.array("group", given) * 1
    if known.size < len(names) or (known.astype(given.dtype) != known).any():
        raise ValueError(
            f"under jit, groups must all be words, or all numbers that {given.dtype} holds exactly"
        )
    matches = given[..., None] == known.astype(given.dtype).reshape((1,) * given.ndim + (-1,))
    return jnp.where(matches.any(-1), matches.argmax(-1), -1)


def log_role(rejector: Rejector) -> str | None:
    """Whether the rejector reads a log's "confidence" or its "score", if either."""
    roles = [x for x in rejector.log_columns or [rejector.score] if x in ("confidence", "score")]
    return roles[0] if rejector.kind == LOG and len(roles) == 1 else None


def _batch(rejector: Rejector, model: Any, reference: Any) -> Batch:
    if rejector.classes is None:
        return requests.log(model, log_role(rejector) or "")
    logits = requests.logits("model", model, rejector.kind, rejector.classes, rejector.column_class)
    if logits.shape[-1] == 2:
        offered = catalogue.offered_by(rejector.kind, 2, requests.columns(model))
        if reason := CATALOGUE[rejector.score].lacks(
            offered | {"reference", "costs"}, fitting=False
        ):
            raise ValueError(reason)
    if reference is not None:
        kind = rejector.reference_kind or ""
        reference = requests.logits(
            "reference", reference, kind, rejector.classes, rejector.column_class
        )
    return Batch(logits, reference)


def _field_at_odds(rejector: Rejector) -> str | None:
    """A field that does not go with the others."""
    entry, classes, logged = CATALOGUE.get(rejector.score), rejector.classes, rejector.kind == LOG
    if (classes is None) != logged:
        return "classes"
    role = log_role(rejector) or ""
    offered = {role} if classes is None else catalogue.offered_by(rejector.kind, classes, classes)
    costs, each = rejector.costs, rejector.thresholds
    if entry is None or entry.lacks(offered | {"reference", *(["costs"] if costs else [])}, False):
        return "score"
    holds = {
        "reference_kind": rejector.reference_kind is not None or "reference" not in entry.needs,
        "loss": rejector.loss in LOSSES or (rejector.loss == COSTS and costs is not None),
        "costs": costs is None or {len(costs), *map(len, costs)} == {classes or len(costs) or 2},
        "grouped_by": (rejector.grouped_by is None) == (each is None),
        "threshold": each is None or rejector.threshold == -math.inf,
        "temperature": not logged or rejector.temperature == 1,
        "class_names": rejector.class_names is None or _are_titles(rejector.class_names, classes),
        "log_columns": bool(role) if logged else rejector.log_columns is None,
        "features": rejector.features is None or entry.fit is not None,
        "network": _has_network(rejector) if entry.fit else rejector.network is None,
    }
    return next((name for name, held in holds.items() if not held), None)


def _are_titles(titles: list[str], classes: int | None) -> bool:
    """One title a class, or that of the lone column that stands for two."""
    return len({*titles}) == len(titles) > 0 and max(len(titles), 2) == classes


def _has_network(rejector: Rejector) -> bool:
    width = learned.width(rejector.classes, rejector.features or 0)
    network = rejector.network
    return network is not None and networks.fits(network, width, rejector.kind == LOG)
