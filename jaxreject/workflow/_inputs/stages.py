"""The stages that a user names, and their outputs as the arrays that a cascade takes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxreject import cascades, rejectors, scores
from jaxreject._core import chunks
from jaxreject._core.logs import SCALE_ROUNDING, end_of_scale
from jaxreject._core.outputs import Outputs
from jaxreject.workflow._inputs import logs
from jaxreject.workflow._inputs.dataset import Dataset

ABSTAIN = "abstain"
_DEAREST = 1e30  # sums of prices must fit in float32

Entries = Sequence[Sequence[object]] | Mapping[str, object]  # the argument `stage` of a command


class Stage(NamedTuple):
    """A stage of a router. If the spec has no model for it, it stands for abstaining."""

    name: str
    price: float  # of a call; or of a token, if its log has a price that counts them
    mean_price: float | None = None  # of the fitted calls, if their log had a price
    least_score: float = -math.inf  # a lower one is a fault, and no sign of confidence

    @property
    def key(self) -> str:
        return key(self.name)

    @property
    def usual_price(self) -> float:
        """Of a call that does not say what it cost."""
        return self.price if self.mean_price is None else self.mean_price


class Column(NamedTuple):
    """One stage on each row, with stand-ins where its output is not `known`."""

    known: np.ndarray
    score: np.ndarray  # NaN where the call failed
    price: np.ndarray
    prediction: np.ndarray | None = None  # -1 where there is none
    loss: np.ndarray | None = None  # as its log gives it
    error: np.ndarray | None = None  # likewise
    too_sure: int = 0  # how many of the calls failed by that


def key(name: str) -> str:
    """What a stage's input is called."""
    return f"stage {name}"


def entries(given: Entries, form: str) -> dict[str, list[Any]]:
    """By name, what follows it in the `form` "NAME SOURCE" or "NAME PRICE SOURCE"."""
    parts = form.lower().split()
    if isinstance(given, Mapping):
        given = [_entry(name, value, len(parts)) for name, value in given.items()]
    if not _is_list(given) or not all(_is_list(x) and len(x) == len(parts) for x in given):
        raise ValueError(f"give the stages as a list of ({', '.join(parts)})")
    by_name: dict[str, list[Any]] = {}
    for name, *rest in given:
        if not isinstance(name, str) or not name.strip() or "+" in name:
            raise ValueError(f"a stage's name must be text, without a +, not {name!r:.40}")
        if name in by_name:
            raise ValueError(f"two stages are named {name!r}; give each a name of its own")
        by_name[name] = rest
    return by_name


def price(what: str, given: str | float) -> float:
    try:
        value = float(given)
    except (TypeError, ValueError):
        value = math.nan
    if not 0 <= value <= _DEAREST:
        raise ValueError(f"{what} must be a plain number from 0 to {_DEAREST:g}, not {given!r:.40}")
    return value


def least_score(score: np.ndarray, role: str) -> float:
    """The end of a log's scale, or else half the range of its fitted scores below them.

    A lower score is likelier on another scale than truly so sure, and its answer would always be
    kept. One that is far too high does no such harm, as the row is passed on.
    """
    score = score[score < np.inf]
    if score.size == 0 or score.min() == -np.inf:
        return -math.inf
    low, high = float(score.min()), float(score.max())
    if low == high:  # one value says nothing of the scale
        return -math.inf
    end = end_of_scale(role, low, high)
    if end > -math.inf:
        return end - SCALE_ROUNDING
    if low >= 0 and high <= 1:  # such as chances of error, which may use little of that range
        low, high = 0.0, 1.0
    return low - (high - low) / 2


def score_of(logits: Array) -> Array:
    """That of a stage that gives every class."""
    return scores.error_log_odds(logits)


def scored(outputs: Outputs, rows: int) -> tuple[np.ndarray, np.ndarray | None]:
    """A stage's score and its prediction, for a file or for one reply."""
    if outputs.logits is not None:
        track = outputs.frontend.track
        score, prediction = chunks.map_rows(_score_and_class, outputs.logits, track=track)
        return np.asarray(score), np.asarray(prediction)
    if outputs.score is None:  # such as a person's answers
        return np.zeros(rows, np.float32), outputs.prediction
    return outputs.score, outputs.prediction


def column(data: Dataset, stage: Stage) -> Column:
    """A log's prices multiply the stage's."""
    count = data.kept.size
    prices = np.full(count, stage.usual_price)
    if stage.key not in data.models:
        return Column(known=np.zeros(count, bool), score=np.zeros(count, np.float32), price=prices)

    outputs, source, known = data.models[stage.key], data.sources[stage.key], data.known[stage.key]
    in_source = data.kept[known]
    score, prediction = scored(outputs, in_source.size)
    is_too_sure = score < stage.least_score
    failed = np.isnan(score) | is_too_sure
    if outputs.is_log:
        failed |= logs.unanswered(source)[in_source]
    multiples = logs.price_multiples(source)
    if multiples is not None:
        prices[known] = stage.price * multiples[in_source]

    def on_all_rows(values: np.ndarray, stand_in: float) -> np.ndarray:
        every = np.full(count, stand_in, np.result_type(values, stand_in))
        every[known] = values
        return every

    def as_grades(values: np.ndarray | None) -> np.ndarray | None:
        if values is None:
            return None
        is_unknown = logs.is_ungraded(source.roles)[in_source] & ~failed
        return on_all_rows(np.where(is_unknown, np.nan, values), np.nan)

    return Column(
        known=known,
        score=on_all_rows(np.where(failed, np.nan, score), 0.0),
        price=prices,
        prediction=None
        if prediction is None
        else on_all_rows(np.where(failed, -1, prediction), -1),
        loss=as_grades(outputs.loss),
        error=as_grades(outputs.error),
        too_sure=int(is_too_sure.sum()),
    )


def side_by_side(data: Dataset, columns: Sequence[Column]) -> cascades.Stages:
    numbers = _stacked([column.prediction for column in columns], data.kept.size)
    return cascades.Stages(
        score=np.stack([column.score for column in columns], -1),
        price=np.stack([column.price for column in columns], -1),
        prediction=None if numbers is None else np.where(numbers == -1, np.nan, numbers),
        features=None if data.features is None else data.features[:],
    )


def losses(data: Dataset, columns: Sequence[Column]) -> np.ndarray | None:
    """[rows, stages], and NaN for a stage whose log has none."""
    return _stacked([column.loss for column in columns], data.kept.size)


def errors(data: Dataset, columns: Sequence[Column]) -> np.ndarray | None:
    """Likewise."""
    return _stacked([column.error for column in columns], data.kept.size)


def grades(data: Dataset, columns: Sequence[Column]) -> np.ndarray | None:
    """Each log's losses, or else its errors."""
    return _stacked([x.error if x.loss is None else x.loss for x in columns], data.kept.size)


def written_answers(data: Dataset, stages: Sequence[Stage]) -> dict[str, np.ndarray]:
    """By name, those of each log that has every row."""
    written = {}
    for stage in stages:
        outputs = data.models.get(stage.key)
        if outputs is not None and outputs.answer is not None and data.known[stage.key].all():
            written[stage.name] = outputs.answer
    return written


@jax.jit
def _score_and_class(logits: Array) -> tuple[Array, Array]:
    return score_of(logits), rejectors.predict(logits, False)


def _stacked(columns: list[np.ndarray | None], rows: int) -> np.ndarray | None:
    """With NaN for a missing column; or None, if all are."""
    if all(column is None for column in columns):
        return None
    return np.stack([np.full(rows, np.nan) if x is None else x for x in columns], -1, dtype=float)


def _entry(name: str, value: object, size: int) -> tuple[object, ...]:
    """A dict holds a source, which may itself be a list; or else a price and a source."""
    if size > 2 and isinstance(value, list | tuple):
        return (name, *value)
    return name, value


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple)
