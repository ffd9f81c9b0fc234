"""A cascade as a file: its rule, how each stage's outputs are read, and the record of its fit."""

import copy
import functools
import math
import os
import random
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from jaxreject import cascades
from jaxreject._core import checks
from jaxreject.workflow._inputs.spec import LOG, ModelSpec, Reading, Spec
from jaxreject.workflow._inputs.stages import ABSTAIN, Stage
from jaxreject.workflow._saved import awaiting, choices, files, schemas
from jaxreject.workflow._saved.records import RouterRecord
from jaxreject.workflow._saved.serving import Answer, Models, Server

Content = dict[str, Any]  # a JSON object


class Router:
    """A cascade that knows how to read each model's outputs. Get one from `cascade` or `load`.

    `names` and `prices` are the stages', in order. `run` answers one input. `cascade` is the pure
    `cascades.Cascade`, which takes words as their numbers in `answers`. `fitted` records how it was
    chosen, and is what `--json` prints.
    """

    def __init__(
        self,
        cascade: cascades.Cascade,
        spec: Spec,
        stages: Sequence[Stage],
        fitted: Content,
        length: int = 1,
    ) -> None:
        self.cascade = cascade
        self.fitted = fitted
        self._spec = spec
        self._stages = stages
        self._length = length  # the most rows of a cluster that a certificate per row is for
        self._audited_share = 0.0
        self._coin: random.Random | None = None  # None draws from the system

    @property
    def names(self) -> list[str]:
        """Of the stages, in order."""
        return [stage.name for stage in self._stages]

    @property
    def prices(self) -> list[float]:
        """Of the stages, in order."""
        return [stage.price for stage in self._stages]

    @property
    def answers(self) -> dict[str, int]:
        """The number by which the cascade knows each of the commonest words."""
        return self._spec.answers

    def __repr__(self) -> str:
        return f"<Router of {', '.join(self.names)}>"

    def with_audit(self, share: float, seed: int | None = None) -> "Router":
        """The same router, which also calls its baseline for a random share of the requests.

        That changes no answer. It lets `evaluate` test a gap to the baseline from the answers'
        records. The share is not saved in the router's file.

        Args:
            share: The chance that a request is audited.
            seed: For the draws. By default it is new, so that short-lived processes differ.

        Returns:
            The router.
        """
        if not self._record.baseline:
            raise ValueError("this router's file names no baseline to audit")
        router = copy.copy(self)
        router._audited_share = float(checks.scalar("share", checks.share("share", share)))
        router._coin = None if seed is None else random.Random(seed)
        return router

    def run(
        self, models: Models, /, *args: object, features: object = None, **kwargs: object
    ) -> Answer:
        """Answer one input, by calling the models that the cascade wants for it.

        A call fails if it raises an exception, such as a timeout, or returns what cannot be read.
        The input then goes on to the other stages. Threads may share one router.

        Args:
            models: A function for each stage, by its name. It returns what one row of that stage's
                file held at fit, in the same units: a dict by role or by column, the values for
                every class, or a single score or answer.
            *args: Given to each function.
            features: This input's, `[width]` or by name, if the cascade learned from some. The
                functions are not given them.
            **kwargs: Given to each function.

        Returns:
            The `Answer`.
        """
        request = self._server.start(models, features, self._audit())
        while request.wanted is not None:
            try:
                output = models[request.wanted](*args, **kwargs)
            except Exception as error:
                output = error
            awaiting.check_ready(request.wanted, output)
            request.receive(output)
        return request.answer()

    async def run_async(
        self, models: Models, /, *args: object, features: object = None, **kwargs: object
    ) -> Answer:
        """As `run`, and it awaits what a function returns. Cancelling it cancels the call at hand.

        No other model is called after that, whatever the cancelled call raises or returns.

        Args:
            models: A function for each stage, by its name. A plain one blocks the event loop while
                it runs.
            *args: Given to each function.
            features: This input's, if the cascade learned from some.
            **kwargs: Given to each function.

        Returns:
            The `Answer`.
        """
        request = self._server.start(models, features, self._audit())
        while request.wanted is not None:
            try:
                output = models[request.wanted](*args, **kwargs)
            except Exception as error:
                output = error
            request.receive(await awaiting.outcome(output))
        return request.answer()

    def to_dict(self) -> Content:
        """The content of the file."""
        spec, plain = self._spec, self.cascade.to_dict()
        content = {
            "format_version": schemas.VERSION,
            "type": "cascade",
            "stages": [_saved_stage(stage, spec) for stage in self._stages],
            "classes": spec.classes,
            "class_names": spec.class_names,
            "label_base": spec.label_base,
            "answers": spec.answers,
            "feature_names": spec.feature_names,
            "fitted": self.fitted,
            "fallback": plain["fallback"],
            "rule": plain["rule"],
            "reading": self._saved_reading(),
        }
        if plain["worst_loss"] != _implied_worst_loss(self._record):
            content["worst_loss"] = plain["worst_loss"]
        return dict(msgspec.to_builtins(content))

    @classmethod
    def from_dict(cls, content: Content) -> "Router":
        """The router that a file of any format holds. A damaged one raises ValueError.

        Args:
            content: As from `to_dict`.

        Returns:
            The router.
        """
        content = files.migrated(content)
        saved = files.checked(content, schemas.SavedCascade)
        _check_stages(saved)
        _check_record(saved)
        stages = [_stage(stage) for stage in saved.stages]
        cascade = _cascade(saved, stages)
        spec = _spec(saved, stages, cascade.features)
        return cls(cascade, spec, stages, copy.deepcopy(content["fitted"]), saved.reading.length)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one JSON file. If that fails, a file already there stays whole.

        Args:
            path: The file.
        """
        files.write(path, self.to_dict())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Router":
        """Read a file that `save` wrote. A damaged or newer one raises ValueError.

        Args:
            path: The file.

        Returns:
            The router.
        """
        return files.load(path, "cascade", cls.from_dict)

    def __reduce__(self) -> tuple[Callable[[Content], "Router"], tuple[Content], Content]:
        audit = {"_audited_share": self._audited_share, "_coin": self._coin}
        return Router.from_dict, (self.to_dict(),), audit

    def _audit(self) -> list[int]:
        """The stages that the baseline alone would ask in turn, if this request is drawn."""
        if not self._audited_share:
            return []
        if (self._coin or random.SystemRandom()).random() >= self._audited_share:
            return []
        return [self.names.index(self._record.baseline), *self.cascade.fallback.tolist()]

    def _saved_reading(self) -> schemas.SavedReading:
        origins = {}
        if self.cascade.origin is not None:
            by_stage = zip(self._stages, self.cascade.origin.tolist(), strict=True)
            origins = {stage.key: origin for stage, origin in by_stage if origin != 0}
        reading = msgspec.structs.asdict(self._spec.reading)
        return schemas.SavedReading(**reading, origins=origins, length=self._length)

    @property
    def _models(self) -> list[str]:
        """The names of the stages that are called: all but abstaining."""
        return [stage.name for stage in self._stages if stage.key in self._spec.models]

    @property
    def _abstains(self) -> bool:
        return self._stages[-1].key not in self._spec.models

    @functools.cached_property
    def _record(self) -> RouterRecord:
        return files.checked(self.fitted, RouterRecord)

    @functools.cached_property
    def _choice(self) -> cascades.Choice:
        models = {stage.name: self._spec.models.get(stage.key) for stage in self._stages}
        return choices.from_record(self._record, self.cascade, models, self._length)

    @functools.cached_property
    def _server(self) -> Server:
        return Server(self.cascade, self._spec, self._stages)


def assemble(
    cascade: cascades.Cascade,
    spec: Spec,
    stages: Sequence[Stage],
    record: RouterRecord,
    length: int,
) -> Router:
    """A router that was just fitted, with only what its file will hold."""
    # Only the commonest answers are kept, since the rest may be any text of the user's.
    common = cascade.to_dict()["rule"].get("classes") or ()
    kept_spec = msgspec.structs.replace(
        spec,
        answers={word: number for word, number in spec.answers.items() if number in common},
        feature_names=None if cascade.features is None else spec.feature_names,
    )
    grades = {x.name: spec.models[x.key].grades for x in stages if x.key in spec.models}
    fitted = msgspec.to_builtins(record) | {"grades": grades}
    return Router.from_dict(Router(cascade, kept_spec, stages, fitted, length).to_dict())


def _implied_worst_loss(record: RouterRecord) -> float:
    """What a row without an answer loses, unless the file says."""
    return 1.0 if record.target.max_loss is None else record.target.max_loss


def _saved_stage(stage: Stage, spec: Spec) -> schemas.Stage:
    if stage.key not in spec.models:
        return schemas.Stage(name=stage.name, price=stage.price, kind="abstain")
    model = msgspec.structs.asdict(spec.models[stage.key])
    del model["grades"]  # which stand in the record
    model["log_columns"] = model.pop("roles")
    return schemas.Stage(
        name=stage.name,
        price=stage.price,
        mean_price=stage.mean_price,
        least_score=stage.least_score if math.isfinite(stage.least_score) else None,
        **model,
    )


def _stage(saved: schemas.Stage) -> Stage:
    return Stage(
        name=saved.name,
        price=saved.price,
        mean_price=saved.mean_price,
        least_score=-math.inf if saved.least_score is None else saved.least_score,
    )


def _cascade(saved: schemas.SavedCascade, stages: Sequence[Stage]) -> cascades.Cascade:
    plain = {
        "rule": msgspec.to_builtins(saved.rule),
        "fallback": saved.fallback,
        "worst_loss": saved.worst_loss,
    }
    if saved.worst_loss is None:
        plain["worst_loss"] = _implied_worst_loss(saved.fitted)
    if saved.reading.origins:
        plain["origin"] = [saved.reading.origins.get(stage.key, 0.0) for stage in stages]
    return cascades.Cascade.from_dict(plain)


def _spec(saved: schemas.SavedCascade, stages: Sequence[Stage], features: int | None) -> Spec:
    models = {
        stage.key: _model(saved_stage, saved.fitted.grades.get(stage.name, {}))
        for stage, saved_stage in zip(stages, saved.stages, strict=True)
        if saved_stage.kind != ABSTAIN
    }
    return Spec(
        models,
        classes=saved.classes,
        class_names=saved.class_names,
        label_base=saved.label_base,
        answers=saved.answers,
        features=features,
        feature_names=saved.feature_names,
        reading=Reading(**{x: getattr(saved.reading, x) for x in Reading.__struct_fields__}),
    )


def _model(saved: schemas.Stage, grades: dict[str, str | None]) -> ModelSpec:
    return ModelSpec(
        saved.kind,
        titles=saved.titles,
        columns=saved.columns,
        column_class=saved.column_class,
        insisted=saved.insisted,
        roles={str(role): title for role, title in saved.log_columns.items()},
        grades=grades,
        words=saved.words,
        label_base=saved.label_base,
    )


def _check_stages(saved: schemas.SavedCascade) -> None:
    count = len(saved.stages)
    if len({stage.name for stage in saved.stages}) < count:
        raise ValueError("two stages share a name")
    if len(saved.fallback) != count:
        raise ValueError("fallback must list every stage once")
    if any(stage.kind == ABSTAIN for stage in saved.stages[:-1]):
        raise ValueError("only the last stage can be to abstain")
    for stage in saved.stages:
        if stage.kind not in (LOG, ABSTAIN) and saved.classes is None:
            raise ValueError(f"{stage.name} gives {stage.kind}, so classes cannot be null")
        if ("price" in stage.log_columns) != (stage.mean_price is not None):
            raise ValueError(f"{stage.name} needs a mean_price just if its log has a price")
    # A single column may name only one of its two classes.
    if saved.class_names and max(len(saved.class_names), 2) != saved.classes:
        raise ValueError("class_names must have one name a class")


def _check_record(saved: schemas.SavedCascade) -> None:
    names, record = [stage.name for stage in saved.stages], saved.fitted
    watched = "" if record.profile is None else record.profile.get("stage", "")
    names_others = not {record.baseline, watched} <= {"", *names}
    if names_others or list(record.stages) not in ([], names):
        raise ValueError("fitted names other stages than the cascade has")
