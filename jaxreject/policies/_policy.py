"""A score, its parameters and its thresholds, with all that its fit learned of the rows."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreject import thresholds
from jaxreject._core import checks, chunks, logs, outputs
from jaxreject._core.chunks import LazyRows
from jaxreject._core.logs import Values
from jaxreject._core.outputs import Model, Outputs
from jaxreject.monitoring import Profile
from jaxreject.policies import _catalogue, _grouping, _scoring
from jaxreject.policies._boosted_score import Stack
from jaxreject.policies._catalogue import Entry, Score
from jaxreject.policies._choice import AUTO, Choice
from jaxreject.policies._grouping import GroupIds
from jaxreject.policies._guarantee import Guarantee
from jaxreject.policies._network import Network
from jaxreject.policies._novelty import Novelty
from jaxreject.policies._scoring import Batch, Loss, Parameters

_STATIC = {"static": True}


class Decision(NamedTuple):
    """For each row: the model's answer, its score, and whether it is rejected.

    `prediction` is a class from 0, even where the row is rejected, or -1 for a row that is no
    distribution. A log's predictions come back as they were given, or as -1 if it has none.
    """

    prediction: Any
    score: Any
    rejected: Any


jax.export.register_namedtuple_serialization(Decision, serialized_name="jaxreject.Decision")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Policy:
    """A fitted rejector, from `fit`. It is a pytree whose leaves are all floats.

    It decides by the `threshold`, which is one number or one for each group; the `temperature` that
    divides the model's logits; `lam`; the `costs`, if any; and a `learned` score's arrays. Change
    one with `dataclasses.replace`. Any such change voids the `certificate`.

    The `guarantee` holds the fit's target and the certificate's figures, and the `profile` what
    drift is tested against. If the fitted rows were dependent, they were in so many `clusters`. A
    certificate is then `per` "row", or `per` "cluster" if it is about a random row of a random
    cluster. `seen` is 1 for each group that the fit had rows of.

    The other fields are static. `score` and the `loss` that was fitted are each a name or a
    function. The model gives logits over so many `classes`, or else a log with the `role`
    "confidence" or "score". `needs_reference`, `features` (their width) and `grouped_by` ("group"
    or "class") say what else `decide` takes. `groups` names the thresholds, unless the groups are
    whole numbers from 0 to 9,999. With `float64`, a log that is not traced keeps that precision
    even if JAX does not. After a traced fit of "auto", `score` stays "auto", `learned` says which
    won, and `decide` needs the reference if any of the candidates did. `other_label` has the
    labels that were in no class, which `evaluate` takes so too.
    """

    score: Score = dataclasses.field(metadata=_STATIC)
    threshold: Any = math.inf
    temperature: Any = 1.0
    lam: Any = 2.0
    costs: Any = None
    learned: Stack | Network | Novelty | Choice | None = dataclasses.field(default=None, repr=False)
    loss: Loss = dataclasses.field(default="zero_one", metadata=_STATIC)
    classes: int | None = dataclasses.field(default=None, metadata=_STATIC)
    role: str | None = dataclasses.field(default=None, metadata=_STATIC)
    needs_reference: bool = dataclasses.field(default=False, metadata=_STATIC)
    features: int | None = dataclasses.field(default=None, metadata=_STATIC)
    grouped_by: str | None = dataclasses.field(default=None, metadata=_STATIC)
    float64: bool = dataclasses.field(default=False, metadata=_STATIC)
    clusters: Any = None
    per: Literal["row", "cluster"] = dataclasses.field(default="row", metadata=_STATIC)
    groups: tuple[str, ...] | None = dataclasses.field(default=None, repr=False, metadata=_STATIC)
    seen: Values | None = dataclasses.field(default=None, repr=False)
    guarantee: Guarantee | None = dataclasses.field(default=None, repr=False)
    profile: Profile | None = dataclasses.field(default=None, repr=False)
    other_label: tuple[str, ...] = dataclasses.field(default=(), repr=False, metadata=_STATIC)

    @property
    def name(self) -> str:
        """That of the score. After a traced fit of "auto", it is that of the score that won."""
        if self._choice is not None:
            return self._choice.name
        return _catalogue.name_of(self.score)

    @property
    def needs_raw_logits(self) -> bool:
        """Whether the score needs the model's own logits, and not the logs of its probabilities."""
        return any("raw logits" in entry.needs for entry in self._entries)

    @property
    def certificate(self) -> thresholds.Certificate:
        """What was certified, with an entry for each group. Where nothing was, `bound` is NaN.

        The bound is on the risk, or on the largest of the miss rates. `coverage` is that of the
        rows that set the threshold.
        """
        xp = checks.namespace(jax.tree.leaves(self))
        bound = coverage = xp.full(np.shape(self.threshold), np.nan)
        if self.guarantee is not None:
            bound = xp.where(self._is_as_fitted(), self.guarantee.bound, np.nan)
            coverage = xp.where(self._is_as_fitted(), self.guarantee.coverage, np.nan)
        length: Any = None
        if self.guarantee is not None and self.clusters is not None and self.per == "row":
            length = self.guarantee.length
        return thresholds.Certificate(
            threshold=self.threshold,
            coverage=coverage[()],
            bound=bound[()],
            feasible=~xp.isnan(bound),
            clusters=self.clusters,
            per=self.per,
            length=length,
        )

    @property
    def target(self) -> dict[str, Any]:
        """What it was fitted for, by the keywords of `fit`; empty if it has been changed since."""
        if self.guarantee is None or not np.all(self._is_as_fitted()):
            return {}
        return self.guarantee.target.to_dict()

    @property
    def thresholds(self) -> dict[str, float] | None:
        """By name, that of each group or predicted class that the fit saw; None if there is one."""
        if self.grouped_by is None:
            return None
        values = np.asarray(self.threshold).tolist()
        # Words are all listed, since under `jit` they are given by their positions here.
        is_each_listed = self.seen is None or self.groups is not None
        seen = np.ones(len(values)) if is_each_listed else np.asarray(self.seen)
        return {name: values[i] for i, name in enumerate(self._group_names) if seen[i]}

    def decide(
        self,
        model: Model,
        reference: Model | None = None,
        *,
        features: ArrayLike | LazyRows | None = None,
        group: GroupIds | None = None,
    ) -> Decision:
        """Decide on rows: pure, for `jit`, `vmap`, `grad` and `export`.

        Args:
            model: Logits, `[..., classes]`. A log is its confidence or score, `[...]`, or a dict by
                role, whose "prediction" is handed back.
            reference: Logits, `[..., classes]`, if the score needs them.
            features: `[..., width]`, if the policy was fitted with them.
            group: Each row's, `[...]`, if the policy was fitted with groups. A row of any other
                group is rejected. Under `jit`, give words by their positions in `thresholds`.

        Returns:
            The `Decision`, whose arrays are `[...]`.

        Examples:
            >>> print(*Policy("least_confidence", threshold=0.2).decide([0.0, 1.0])[::2])
            1 True
        """
        self._check_given(reference is not None, features is not None, group is not None)
        if self.role is None:
            prediction, score = self._on_logits(model, reference, features)
        else:
            log = self._log(model)
            if self.grouped_by == "class" and log.answer is None and group is None:
                raise ValueError(
                    "this rejector has a threshold for each class; give the role prediction"
                )
            score = self._on_log(log, features, in_parts=isinstance(model, Outputs))
            no_answer = checks.namespace(score).full(score.shape, -1, np.int32)
            prediction = no_answer if log.answer is None else log.answer

        position = None
        if group is not None:
            position = _grouping.positions(group, self._group_names, are_answers=False)
        elif self.grouped_by == "class" and self.role is None:
            position = prediction
        elif self.grouped_by == "class":
            position = _grouping.positions(prediction, self._group_names, are_answers=True)
        rejected = _grouping.rejects(score, self.threshold, position, exact=self.float64)
        return Decision(prediction=prediction, score=score, rejected=rejected)

    def to_dict(self) -> dict[str, Any]:
        """The whole policy as plain numbers, text and lists, under the names of a saved file."""
        from jaxreject.policies import _plain

        return _plain.to_dict(self)

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "Policy":
        """Undo `to_dict`. Fields that do not go together raise ValueError.

        Args:
            content: What `to_dict` gave.

        Returns:
            The policy.
        """
        from jaxreject.policies import _plain

        return _plain.from_dict(content)

    @property
    def _choice(self) -> Choice | None:
        return self.learned if isinstance(self.learned, Choice) and self.score == AUTO else None

    @property
    def _entries(self) -> list[Entry]:
        """Of the score; or of each that a traced fit chose among."""
        scores = (self.score,) if self._choice is None else self._choice.names
        return [_catalogue.entry_of(score) for score in scores]

    def _settled(self) -> "Policy":
        """With a traced choice's score by its own name, as a fit on the host gives it."""
        if self._choice is None:
            return self
        settled = dataclasses.replace(
            self,
            score=self.name,
            learned=None,
            needs_reference=_catalogue.entry_of(self.name).uses_reference(self.needs_reference),
        )
        return settled._sealed() if np.all(self._is_as_fitted()) else settled

    @property
    def _parameters(self) -> Parameters:
        is_plain = checks.is_readable(self.temperature) and float(self.temperature) == 1
        return self._arrays._replace(temperature=None) if is_plain else self._arrays

    @property
    def _group_names(self) -> tuple[str, ...]:
        return self.groups or tuple(map(str, range(np.size(self.threshold))))

    @property
    def _arrays(self) -> Parameters:
        return Parameters(self.temperature, self.lam, self.costs, self.learned)

    def _sealed(self) -> "Policy":
        """With a guarantee that is about this policy as it stands."""
        assert self.guarantee is not None
        guarantee = dataclasses.replace(
            self.guarantee,
            threshold=self.threshold,
            parameters=self._arrays,
            score=self.score,
            loss=self.loss,
        )
        return dataclasses.replace(self, guarantee=guarantee)

    def _is_as_fitted(self) -> Values | bool:
        """Whether it is still what its guarantee is about. A stack has an answer for each."""
        fitted = self.guarantee
        if fitted is None or (fitted.score, fitted.loss) != (self.score, self.loss):
            return False
        now = jax.tree.leaves((self.threshold, self._arrays))
        then = jax.tree.leaves((fitted.threshold, fitted.parameters))
        if list(map(np.shape, now)) != list(map(np.shape, then)):
            return False
        xp = checks.namespace(now, then)
        stacked = np.ndim(self.temperature)
        is_same = xp.asarray(True)
        for one, other in zip(now, then, strict=True):
            are_equal = xp.asarray(one) == xp.asarray(other)
            is_same = is_same & are_equal.all(tuple(range(stacked, are_equal.ndim)))
        return is_same[..., None] if self.grouped_by else is_same

    def _check_given(self, has_reference: bool, has_features: bool, has_group: bool) -> None:
        """Nothing that the decision needs may be missing, and nothing may be ignored."""
        if self.needs_reference and not has_reference:
            raise ValueError(f"this rejector's {self.name} score needs the reference")
        if has_reference and not self.needs_reference:
            raise ValueError(f"this rejector's {self.name} score takes no reference")
        if has_features != (self.features is not None):
            raise ValueError(f"this rejector takes {'no ' if has_features else ''}features")
        self._check_group(has_group)

    def _check_group(self, has_group: bool) -> None:
        if self.grouped_by == "group" and not has_group:
            raise ValueError("this rejector has a threshold for each group; give group")
        if has_group and self.grouped_by is None:
            raise ValueError("this rejector has one threshold for all rows; leave out group")
        # A log's answers that are words cannot be traced, so their positions may stand for them.
        if has_group and self.grouped_by == "class" and self.groups is None:
            raise ValueError("this rejector has a threshold for each class; leave out group")
        if np.ndim(self.threshold) != bool(self.grouped_by):
            raise ValueError(
                f"threshold has shape {np.shape(self.threshold)}; decide with stacked policies "
                "under jax.vmap"
            )

    def _on_logits(
        self, model: Model, reference: Model | None, features: ArrayLike | LazyRows | None
    ) -> tuple[Values, Values]:
        """Each row's prediction and score."""
        logits = self._logits("model", model)
        tables = Batch(
            logits=logits,
            reference=None if reference is None else self._logits("reference", reference),
            features=self._features(features, logits.shape[:-1]),
        )
        parameters = self._parameters

        def measure(batch: Batch) -> tuple[Array | None, Array]:
            prediction = _scoring.predict(parameters, batch.logits)
            return prediction, _scoring.score_of(self.score, self.loss, parameters, batch)

        frontend = model.frontend if isinstance(model, Outputs) else outputs.PYTHON
        prediction, score = chunks.map_rows(measure, tables, track=frontend.track)
        return prediction, score

    def _on_log(
        self, log: Outputs, features: ArrayLike | LazyRows | None, in_parts: bool
    ) -> Values:
        """Each row's score."""
        assert log.score is not None
        if self.score in logs.SCORES:
            return logs.in_precision(log.score, self.float64)
        tables = Batch(
            features=self._features(features, log.score.shape), logged=logs.narrowed(log.score)
        )
        parameters = self._parameters

        def measure(batch: Batch) -> Array:
            return _scoring.score_of(self.score, self.loss, parameters, batch)

        return chunks.map_rows(measure, tables, in_parts=in_parts, track=log.frontend.track)

    def _logits(self, name: str, given: Model) -> chunks.Table | Array:
        if isinstance(given, Mapping) or (isinstance(given, Outputs) and given.is_log):
            raise ValueError(f"{name} must be logits, as it was at fit, and not a prediction log")
        logits: Any = given
        if isinstance(given, Outputs):
            logits = given.logits
            if name == "model" and self.needs_raw_logits and not given.raw:
                raise ValueError(f"the {self.name} score needs {_catalogue.NEEDS['raw logits']}")
        if not isinstance(logits, LazyRows):
            (logits,) = checks.tables(**{name: logits})
        if self.classes not in (None, logits.shape[-1]):
            raise ValueError(f"{name} has shape {logits.shape}; give [..., {self.classes}]")
        return logits

    def _log(self, given: Model) -> Outputs:
        """With the score and the answer alone, since deciding needs no grades."""
        assert self.role is not None
        if not isinstance(given, Outputs):
            log = given if isinstance(given, Mapping) else {self.role: given}
            used = {role: log[role] for role in (self.role, "prediction") if role in log}
            given = outputs.from_log("model", logs.as_arrays("model", used))
        if given.role != self.role:
            raise ValueError(f"model needs the key {self.role!r}, which was fitted")
        return given

    def _features(
        self, given: ArrayLike | LazyRows | None, rows: tuple[int, ...]
    ) -> Array | LazyRows | None:
        if given is None:
            return None
        features = given if isinstance(given, LazyRows) else checks.array("features", given)
        if features.shape != (*rows, self.features):
            raise ValueError(f"features has shape {features.shape}; give {(*rows, self.features)}")
        return features
