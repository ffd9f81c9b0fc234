"""A rejector: a policy, and the spec by which its inputs are read."""

import copy
import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from jax import Array
from jax.typing import ArrayLike

from jaxreject import policies
from jaxreject.policies import Policy
from jaxreject.workflow._inputs import loading
from jaxreject.workflow._inputs.read import arrays, records
from jaxreject.workflow._inputs.spec import LOG, ModelSpec, Reading, Spec, listed
from jaxreject.workflow._saved import files, rejector_file, schemas

UNSAVEABLE = (
    "a score or a loss that is your own function cannot be saved, as a file holds no code; keep "
    "the policy in your program, or fit on their values as a log, {'score': values, ...}"
)
_FILE_FIELDS = frozenset(schemas.SavedRejector.__struct_fields__)


@dataclasses.dataclass(frozen=True, eq=False)
class Rejector:
    """All that is needed to decide on new rows: a `policy`, and a `spec` of how to read them.

    Get one from `fit`, `load` or `from_policy`. The policy takes logits, whatever kind of outputs
    was fitted. `figures` says how it did at fit.

    Each field of its file can be read as an attribute. `fitted` records how it was chosen, and
    `stack` or `network` holds a learned score, which may take `features` numbers a row. For a log,
    `kind` is "log", `classes` is None, and `log_columns` maps each role to its column's title. A
    single column belongs to `column_class`. If it is `grouped_by` "group" or by predicted "class",
    `thresholds` has each one's, and any other is rejected. `costs[true][predicted]` set the
    prediction. `reading` holds the fit's `ReadOptions`.
    """

    policy: Policy
    spec: Spec = dataclasses.field(repr=False)
    figures: Mapping[str, Any] = dataclasses.field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.policy, Policy) or not isinstance(self.spec, Spec):
            raise TypeError("make a rejector with Rejector.from_policy(policy, kind)")
        rejector_file.check_together(self.policy, self.spec)

    @classmethod
    def from_policy(
        cls,
        policy: Policy,
        kind: str | None = None,
        class_names: Sequence[object] | None = None,
        reference_kind: str | None = None,
    ) -> "Rejector":
        """A policy from `policies.fit`, to be saved or given to the commands.

        Args:
            policy: It keeps its certificate and its profile, so `evaluate` tests both.
            kind: Of the outputs that it will be given, such as "probabilities". By default they
                are logits, or a log if that is what the policy takes.
            class_names: In the order of the policy's classes.
            reference_kind: Of the reference's outputs, if it needs them; by default "logits".

        Returns:
            The rejector.

        Examples:
            >>> policy = Policy("least_confidence", threshold=0.2, classes=2)
            >>> Rejector.from_policy(policy, "probabilities", ["cat", "dog"]).class_names
            ['cat', 'dog']
        """
        if policy.score == "auto":  # a traced fit's, whose plain form names the score that won
            policy = Policy.from_dict(policy.to_dict())
        names = list(listed(class_names)) or None
        if policy.role is None:
            models = {"model": ModelSpec(kind or "logits", titles=names)}
        else:
            models = {"model": ModelSpec(kind or LOG, roles={policy.role: None})}
        if reference_kind is None and policy.needs_reference:
            reference_kind = "logits"
        models["reference"] = ModelSpec(reference_kind, titles=models["model"].titles)

        reading = Reading(other_label=list(policy.other_label) or None)
        if policy.clusters is not None:  # so new rows must say which they are in
            # Averages by row come from clusters that an axis of the array showed, as it will again.
            shown = "shown" if policy.per == "row" else "given"
            reading = msgspec.structs.replace(reading, clusters=shown)
        spec = Spec(
            models,
            classes=policy.classes or len(names or ()) or None,
            class_names=names,
            features=policy.features,
            reading=reading,
        )
        rejector = cls(policy, spec)
        if not _holds_code(policy):
            # A policy that was made by hand is checked as its file would be on loading.
            rejector_file.parts(rejector._content)
        return rejector

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Rejector":
        """Read a file that `save` wrote. A damaged or newer one raises ValueError.

        Args:
            path: The file.

        Returns:
            The rejector.
        """
        return files.load(path, "rejector", lambda content: cls(*rejector_file.parts(content)))

    @property
    def needs_reference(self) -> bool:
        """Whether `apply` must be given the reference."""
        return self.policy.needs_reference

    @property
    def score(self) -> Any:
        """The score's name, or your own function."""
        return self.policy.score

    @property
    def threshold(self) -> float:
        """Rows at or above it are rejected. It is -inf if there are `thresholds`."""
        return float(self._content["threshold"])

    @property
    def thresholds(self) -> dict[str, float] | None:
        """That of each group or predicted class, by its name."""
        return self.policy.thresholds

    def decide(
        self,
        model: ArrayLike | Mapping[str, ArrayLike] | object,
        reference: ArrayLike | object | None = None,
        *,
        features: ArrayLike | None = None,
        group: ArrayLike | Sequence[str] | None = None,
    ) -> tuple[Array, Array, Array]:
        """Decide on outputs of the fitted kind: pure, for `jit`, `vmap` and `export`.

        Args:
            model: `[..., classes]`, of the kind and in the order that were fitted. A log is its
                confidence or score, `[...]`, or a dict by role, whose "prediction" is handed back.
                A pipeline's record, a completion or a list of them is read as by `apply`, on the
                host and so not under `jit`.
            reference: `[..., classes]`, in its own order at fit, if the score needs one.
            features: `[..., width]`, if it was fitted with them.
            group: Each row's, `[...]`, if it was fitted with groups. Under `jit`, give groups that
                have names by their positions in `thresholds`.

        Returns:
            (prediction, score, rejected), each `[...]`.

        Examples:
            >>> policy = Policy("least_confidence", threshold=0.2, classes=2)
            >>> print(*Rejector.from_policy(policy, "probabilities").decide([0.3, 0.7])[::2])
            1 True
        """
        form = records.form(self.spec, model, reference)
        if form is not None:
            inputs = {"model": model, "reference": reference, "features": features, "groups": group}
            return self._decide_on_records(inputs, is_one=form == "one")
        arrays.check_unnamed(self.spec, model=model, reference=reference, features=features)
        outputs: dict[str, Any] = {"model": model, "reference": reference}
        if self.policy.role is None:
            outputs["model"] = arrays.outputs_of(self.spec, "model", outputs["model"])
        if reference is not None and self.needs_reference:
            outputs["reference"] = arrays.outputs_of(self.spec, "reference", outputs["reference"])
        prediction, score, rejected = self.policy.decide(**outputs, features=features, group=group)
        return prediction, score, rejected  # a plain tuple, so that an export needs nothing but JAX

    def _decide_on_records(self, inputs: dict[str, Any], is_one: bool) -> tuple[Any, Any, Any]:
        """On the host, by the reading that `apply` gives a list of them."""
        data = loading.read_by(self.spec, records.as_rows(inputs, is_one), {})
        decisions = policies.apply(
            self.policy,
            data.models["model"],
            data.models.get("reference"),
            features=data.features,
            groups=data.groups,
        )
        shape = () if is_one else data.anchor.leading
        return (
            decisions.prediction.reshape(shape),
            decisions.score.reshape(shape),
            decisions.rejected.reshape(shape),
        )

    def to_dict(self) -> dict[str, Any]:
        """The content of the file."""
        if _holds_code(self.policy):
            raise ValueError(UNSAVEABLE)
        return copy.deepcopy(self._content)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one JSON file. If that fails, a file already there stays whole.

        Args:
            path: The file.
        """
        files.write(path, self.to_dict())

    def __getattr__(self, name: str) -> Any:
        if name not in _FILE_FIELDS:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return self._content.get(name)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Rejector):
            return NotImplemented
        return self.policy.score == other.policy.score and self._content == other._content

    @functools.cached_property
    def _content(self) -> dict[str, Any]:
        return rejector_file.content(self.policy, self.spec, self.figures)

    @functools.cached_property
    def _record(self) -> schemas.RejectorFitted:
        """`fitted`, with a default for whatever a file lacks."""
        return msgspec.convert(self._content["fitted"], schemas.RejectorFitted)


def _holds_code(policy: policies.Policy) -> bool:
    return callable(policy.score) or callable(policy.loss)
