"""Answering one input with a saved cascade, apart from how its models are called."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreject import cascades
from jaxreject.workflow._formats.opening import as_array
from jaxreject.workflow._inputs import router_log, stages
from jaxreject.workflow._inputs.read.replies import Reply, ReplyReader, as_record
from jaxreject.workflow._inputs.router_log import ANSWERED, FAILED, Call
from jaxreject.workflow._inputs.spec import LOG, Spec
from jaxreject.workflow._inputs.stages import Stage

Models = Mapping[str, Callable[..., object]]

# One input is a table with a row for each stage. These are its columns.
_SCORE, _PREDICTION, _KNOWN = range(3)
_LOGITS = slice(3, None)  # of a stage that gives every class, which is scored as it is walked
_LARGEST = float(np.finfo(np.float32).max)
_NO_SCORE = "its outputs hold NaN, or give no class any probability"


class Answer(NamedTuple):
    """The result of `Router.run` for one input.

    `prediction` is the answer of the stage that it was `answered_by`, or None if that gave none, as
    abstaining does. `called` names the stages in the order of their calls, and `price` is their
    total. `errors` holds the exception of each call that failed. If all did, `answered_by` is None.
    An audit's calls are among those, but change no answer. `record` is a flat dict to log, which
    `evaluate` reads back once you have added an "id".
    """

    prediction: Any
    answered_by: str | None
    called: tuple[str, ...]
    price: float
    errors: dict[str, Exception]
    record: router_log.Record


class _Position(NamedTuple):
    """Where one input's walk stands. A stage is given by its position, and none by -1."""

    wanted: int
    answered_by: int
    score: list[float]  # of each stage, from its origin; NaN if its call failed


class Server:
    """It is never changed once made, so any number of threads and tasks may share it."""

    def __init__(self, cascade: cascades.Cascade, spec: Spec, saved: Sequence[Stage]) -> None:
        self.spec = spec
        self.stages = saved
        self.readers = {
            stage.name: ReplyReader(spec, stage.key, cascade.needs_prediction)
            for stage in saved
            if stage.key in spec.models
        }
        # A score is measured from its origin on the host, as `jit` would round it first.
        self.origin = [0.0] * len(saved) if cascade.origin is None else cascade.origin.tolist()
        gives_logits = np.array([_gives_logits(stage, spec) for stage in saved])
        # With the cascade as a constant, the walk takes half the time.
        walk = functools.partial(_walk_one, cascade._replace(origin=None), gives_logits)
        self._walk = jax.jit(walk)

        classes = spec.classes if spec.classes and gives_logits.any() else 0
        self._blank = np.zeros((len(saved), _LOGITS.start + classes), np.float32)
        self._blank[:, _PREDICTION] = np.nan
        self._blank[:, _KNOWN] = [stage.name not in self.readers for stage in saved]  # abstaining
        self._start = None
        if cascade.features is None:  # nothing tells inputs apart before the first call
            self._start = self.position(self._blank, None)

    def start(self, models: Models, features: object, audit: Sequence[int] = ()) -> "Request":
        """An `audit` goes down these stages, once there is an answer, until one has answered."""
        if not isinstance(models, Mapping) or models.keys() != self.readers.keys():
            given = ", ".join(map(str, models)) if isinstance(models, Mapping) else "no dict"
            raise ValueError(
                f"models must be a dict with the keys {', '.join(self.readers)}; got {given}"
            )
        if not all(map(callable, models.values())):
            raise ValueError("each of the models must be a function that calls that stage")
        table, values = self._blank.copy(), _features(features, self.spec)
        position = self.position(table, values) if self._start is None else self._start
        return Request(self, table, values, position, audit)

    def position(self, table: np.ndarray, features: np.ndarray | None) -> _Position:
        wanted, answered_by, *score = np.asarray(self._walk(table, features)).tolist()
        return _Position(wanted=int(wanted), answered_by=int(answered_by), score=score)


class Request:
    """One input on its way through the cascade: a table that is filled in as the replies come."""

    def __init__(
        self,
        server: Server,
        table: np.ndarray,
        features: np.ndarray | None,
        position: _Position,
        audit: Sequence[int],
    ) -> None:
        self._server = server
        self._table = table
        self._features = features
        self._position = position
        self._audit = audit
        self._prices = [stage.usual_price for stage in server.stages]
        self._calls: dict[int, Call] = {}  # by stage, in the order that they were made
        self._errors: dict[str, Exception] = {}
        self._new_words: dict[Hashable, int] = {}
        self._before_audit = 0  # how many calls the answer itself took

    @property
    def wanted(self) -> str | None:
        """The model to call next, or None once there is an `answer`."""
        return self._name(self._next())

    def receive(self, output: object) -> None:
        """Take what the wanted model returned, or the exception that it raised."""
        called = self._next()
        self._before_audit += self._position.wanted >= 0
        stage = self._server.stages[called]
        row = self._table[called]
        score = prediction = None
        try:
            reply = self._read(called, output)
            if reply.outputs.logits is None:
                score = _logged_score(stage, reply)
                row[_SCORE] = min(max(score - self._server.origin[called], -_LARGEST), _LARGEST)
            else:
                row[_LOGITS] = reply.outputs.logits
        except Exception as error:
            row[_SCORE] = math.nan
            self._errors[stage.name] = error
        else:
            prediction = reply.prediction
            row[_PREDICTION] = self._number(reply.answer)
        row[_KNOWN] = True
        self._position = self._server.position(self._table, self._features)

        price = self._prices[called]
        if math.isnan(self._position.score[called]):
            self._errors.setdefault(stage.name, ValueError(_NO_SCORE))
            self._calls[called] = Call(FAILED, price=price)
        else:
            score = self._position.score[called] if score is None else score
            self._calls[called] = Call(ANSWERED, score, prediction, price)

    def answer(self) -> Answer:
        stages, answered_by = self._server.stages, self._position.answered_by
        called = list(self._calls)
        if answered_by >= 0 and answered_by not in called:  # abstaining
            called.insert(self._before_audit, answered_by)
        prediction = self._calls.get(answered_by, Call()).prediction
        price = float(sum(self._prices[stage] for stage in called))
        by_model = {
            stage.name: self._calls.get(place, Call())
            for place, stage in enumerate(stages)
            if stage.name in self._server.readers
        }
        summary = {"answer": prediction, "answered_by": self._name(answered_by), "price": price}
        return Answer(
            prediction=prediction,
            answered_by=self._name(answered_by),
            called=tuple(stages[stage].name for stage in called),
            price=price,
            errors=self._errors,
            record=summary | router_log.record(by_model, bool(self._audit), self._features),
        )

    def _next(self) -> int:
        """The stage that the answer needs, or else the audit; or -1."""
        if self._position.wanted >= 0:
            return self._position.wanted
        for stage in self._audit:
            if not self._table[stage, _KNOWN]:
                return stage
            if not math.isnan(self._position.score[stage]):
                break
        return -1

    def _name(self, stage: int) -> str | None:
        return None if stage < 0 else self._server.stages[stage].name

    def _read(self, called: int, output: object) -> Reply:
        """It sets the call's price too, since a reply that cannot be read may still give one."""
        stage = self._server.stages[called]
        reader = self._server.readers[stage.name]
        if stage.mean_price is not None:  # prices go by the row, and a failed call has none
            self._prices[called] = 0.0
        if isinstance(output, Exception):
            raise output
        multiple = reader.price_multiple(output)
        if multiple is not None:
            self._prices[called] = stage.price * multiple
        reply = reader.read(output)
        if multiple is None:
            self._prices[called] = stage.usual_price
        return reply

    def _number(self, answer: Hashable) -> float:
        """A word that the cascade never saw is numbered past the others, as it is in a file."""
        if answer is None:
            return math.nan
        if isinstance(answer, int | np.integer):
            return float(answer)
        first_new = max(self._server.spec.answers.values(), default=-1) + 1
        return self._new_words.setdefault(answer, first_new + len(self._new_words))


def _gives_logits(stage: Stage, spec: Spec) -> bool:
    return stage.key in spec.models and spec.models[stage.key].kind != LOG


def _walk_one(
    cascade: cascades.Cascade, gives_logits: np.ndarray, table: Array, features: Array | None
) -> Array:
    """The fields of a `_Position`. One array goes in and one out, as each costs a transfer."""
    score = table[:, _SCORE]
    if gives_logits.any():
        # Their column of scores holds 0, or NaN if the call failed.
        score += jnp.where(gives_logits, stages.score_of(table[:, _LOGITS]), 0)
    no_prices = jnp.zeros_like(score)  # a router learns a price only from the call itself
    said = cascades.Stages(score, no_prices, table[:, _PREDICTION], features)
    walk = cascade.walk(said, known=table[:, _KNOWN] > 0)
    return jnp.hstack([walk.wanted, walk.answered_by, score])


def _logged_score(stage: Stage, reply: Reply) -> float:
    """Whatever `route` takes as a failed call raises ValueError."""
    score = float(stages.scored(reply.outputs, rows=1)[0][0])
    if math.isnan(score):
        raise ValueError(_NO_SCORE)
    if score < stage.least_score:
        role = reply.outputs.role
        given = -score if role == "confidence" else score
        raise ValueError(
            f"its {role} of {given:g} lies far outside the fitted range; is it on the same scale?"
        )
    return score


def _features(given: object, spec: Spec) -> np.ndarray | None:
    if not spec.features:
        return None
    if given is None:
        raise ValueError("this cascade learned from features; give features=")
    if spec.feature_names:
        given = as_record(given)
    if isinstance(given, Mapping):
        given = _in_fitted_order(given, spec)
    values = as_array(given, "features").ravel()
    if values.size != spec.features:
        raise ValueError(
            f"features has {values.size} numbers, but the cascade takes {spec.features}"
        )
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def _in_fitted_order(features: Mapping[object, object], spec: Spec) -> np.ndarray:
    named, titles = {str(key): value for key, value in features.items()}, spec.feature_names
    if not titles or not set(titles) <= set(named):
        raise ValueError(f"features must be {spec.features} numbers, or have the keys {titles}")
    return np.hstack([np.asarray(named[title], float) for title in titles])
