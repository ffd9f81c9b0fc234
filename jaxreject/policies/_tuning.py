"""Choosing a policy's temperature and its score, on rows that test no certificate."""

import dataclasses
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxreject import calibration, metrics
from jaxreject._core import checks, ordering, padding
from jaxreject._core.logs import Values
from jaxreject.metrics import _alike, _summary
from jaxreject.policies import _catalogue, _learned, _novelty_fit
from jaxreject.policies._catalogue import CATALOGUE, Score, learns
from jaxreject.policies._choice import AUTO, Choice
from jaxreject.policies._judging import score_rows
from jaxreject.policies._policy import Policy
from jaxreject.policies._rows import Part, Rows

_TUNING_SHARE = Fraction(3, 10)
_LEARNING_SHARE = Fraction(1, 2)
_MAX_CALIBRATION_VALUES = 2**24


class Tuned(NamedTuple):
    policy: Policy  # with no threshold yet
    remaining: Part  # the rows that may set the threshold
    converged: Values | bool  # false if a temperature was wanted, and none minimises the log-loss


class _Drawn(NamedTuple):
    """The rows that may be tuned on."""

    order: Values  # of all the rows, at random
    is_tuning: Values
    is_spare: Values | None = None  # for a score to keep, whether or not they have labels

    def first(self, most: int) -> Values:
        """Which of them a step takes that needs no more than so many."""
        place = ordering.undone(self.order, self.is_tuning[self.order].cumsum())
        return self.is_tuning & (place <= most)


def candidates(rows: Rows, score: Score | None) -> list[Score]:
    """The score that was asked for, or those that "auto" chooses among."""
    if score is None:
        score = _default_score(rows)
    if not isinstance(score, str) and not callable(score):
        raise ValueError(
            "score must be a name or a function; give scores that you have computed as a log, "
            "{'score': values, 'correct': is_right}, in place of the logits"
        )
    name = _catalogue.name_of(score)
    if score == AUTO:
        rows.require("the auto score", "losses")
        choices = _plain_scores(rows)
    else:
        check_available(rows, score)
        choices = [score]
    if rows.features is not None and not learns(score):
        raise ValueError(f"only a learned score uses features, and {name} is not one")
    return choices


def tune(
    rows: Rows, start: Policy, choices: list[Score], calibrate: bool, certified: bool, key: Array
) -> Tuned:
    """Any choice that looks at the losses takes its own rows, if a certificate is to follow."""
    is_learned = learns(choices[0])
    share = Fraction(0)
    if is_learned:
        _check_can_learn(rows)
        share = _LEARNING_SHARE
    elif certified and (calibrate or len(choices) > 1):
        share = _TUNING_SHARE
    drawn = _drawn(rows, share, key) if share else None
    remaining = Part(rows) if drawn is None else rows.part(~drawn.is_tuning)

    policy = dataclasses.replace(start, score=choices[0])
    converged: Values | bool = True
    if looks_at_losses(choices, calibrate):
        policy, converged = _tuned(
            rows, start, choices, calibrate, _labelled(rows, drawn, key), key
        )

    has_reference = "reference" in rows.at_hand
    policy = dataclasses.replace(
        policy,
        needs_reference=any(entry.uses_reference(has_reference) for entry in policy._entries),
        float64=policy.float64 and not is_learned,
        features=None if rows.features is None else rows.features.shape[-1],
    )
    return Tuned(policy=policy, remaining=remaining, converged=converged)


def looks_at_losses(choices: list[Score], calibrate: bool) -> bool:
    return calibrate or len(choices) > 1 or learns(choices[0])


def _check_can_learn(rows: Rows) -> None:
    count = rows.count if rows.labelling is None else int(rows.labelling.labelled.sum())
    if count < _learned.LEAST_ROWS:
        unit = "rows" if rows.labelling is None else "rows with labels"
        raise ValueError(f"a learned score needs {_learned.LEAST_ROWS} {unit}, not {count}")


def _labelled(rows: Rows, drawn: _Drawn | None, key: Array) -> _Drawn | None:
    """Only those of the drawn rows that have labels."""
    if rows.labelling is None:
        return drawn
    if drawn is None:
        drawn = _Drawn(order=rows.shuffled(key).order, is_tuning=np.ones(rows.count, bool))
    is_tuning = drawn.is_tuning & rows.labelling.labelled
    if checks.is_readable(is_tuning) and not is_tuning.any():
        raise ValueError("too few rows have labels to tune on; label more")
    return drawn._replace(is_tuning=is_tuning, is_spare=drawn.is_tuning | ~_near_a_label(rows))


def _near_a_label(rows: Rows) -> Values:
    """Those that have one, or depend on a row that has. No other can test a certificate."""
    assert rows.labelling is not None
    if rows.clusters is None:
        return rows.labelling.labelled
    return rows.clusters.share_that(rows.labelling.labelled) > 0


def _tuned(
    rows: Rows,
    start: Policy,
    choices: list[Score],
    calibrate: bool,
    drawn: _Drawn | None,
    key: Array,
) -> tuple[Policy, Values | bool]:
    """With its temperature and its score; and whether the temperature converged."""
    rows = rows.by_chance()
    policy, converged = _calibrated(rows, start, drawn, key) if calibrate else (start, True)
    if learns(choices[0]) and drawn is not None:
        seen = _learned.examples(rows, policy, np.flatnonzero(drawn.first(_learned.MOST_ROWS)))
        return _trained(rows, policy, str(choices[0]), seen, drawn, key), converged
    tuning = Part(rows) if drawn is None else rows.part(drawn.is_tuning)
    return _with_best(policy, choices, tuning), converged


def _trained(
    rows: Rows, policy: Policy, name: str, seen: _learned.Examples, drawn: _Drawn, key: Array
) -> Policy:
    if rows.known is None:
        return _learned.trained(policy, name, seen, key)
    if drawn.is_spare is not None:
        drawn = drawn._replace(is_tuning=drawn.is_spare)
    at = np.flatnonzero(drawn.first(_novelty_fit.most_rows(rows.known.shape[1])))
    spare = _learned.examples(rows, policy, at).inputs
    return _learned.trained_with_known(policy, name, seen, spare, rows.known, key)


def _default_score(rows: Rows) -> str:
    if rows.features is not None:
        return "learned"
    has_two_distributions = {"logits", "reference"} <= rows.at_hand
    if has_two_distributions and rows.judged_by == "labels" and rows.costs is None:
        return "bhattacharyya"
    return next(iter(_catalogue.available(rows.at_hand)))


def _plain_scores(rows: Rows) -> list[Score]:
    """All that apply, and learn nothing."""
    has_reference = "reference" in rows.at_hand
    # Where the reference's answer is the truth, a score that reads it has the answer.
    is_truth = rows.judged_by == "reference"
    return [
        name
        for name, entry in _catalogue.available(rows.at_hand).items()
        if not learns(name) and not (is_truth and entry.uses_reference(has_reference))
    ]


def check_available(rows: Rows, score: Score) -> None:
    if not callable(score) and score not in CATALOGUE:
        names = ", ".join(_catalogue.score_names())
        raise ValueError(f"score must be a function or one of {names}, not {score!r}")
    lacking = _catalogue.entry_of(score).lacks(rows.at_hand)
    if lacking:
        raise ValueError(f"the {_catalogue.name_of(score)} score needs {rows.worded(lacking)}")


def _drawn(rows: Rows, share: Fraction, key: Array) -> _Drawn:
    """This share of the rows or clusters, rounded up."""
    order, rank = rows.shuffled(key)
    xp = checks.namespace(rank)
    is_present = np.ones(rows.count, bool) if rows.present is None else rows.present
    count = xp.where(is_present, rank, 0).max() + 1
    if xp is np and count == 1:
        unit = "cluster" if rows.clusters else "row"
        raise ValueError(f"one {unit} cannot be split between tuning and the threshold; give more")
    is_in_share = rank * share.denominator < count * share.numerator
    return _Drawn(order=order, is_tuning=is_present & is_in_share)


def _calibrated(
    rows: Rows, policy: Policy, drawn: _Drawn | None, key: Array
) -> tuple[Policy, Values]:
    """With the temperature of least log-loss, or 1 if there is none; and whether there is."""
    rows.require("a temperature", "logits")
    rows.require("a temperature", "losses")
    assert rows.model.logits is not None
    most = max(1, _MAX_CALIBRATION_VALUES // rows.width)
    if drawn is None and rows.count > most and rows.in_parts:
        drawn = _Drawn(order=rows.shuffled(key).order, is_tuning=np.ones(rows.count, bool))
    tuning = Part(rows) if drawn is None else rows.part(drawn.first(most))
    at = np.arange(rows.count) if tuning.at is None else tuning.at
    if rows.labels is None:
        truth = checks.on_host(score_rows(rows, {}, Policy(policy.score), at).truth)
    else:
        truth = rows.labels[at]

    logits = rows.model.logits[at]
    xp = checks.namespace(logits, truth)
    logits = xp.where(truth[:, None] < 0, np.nan, logits)  # a row in no class tells nothing
    weights = np.ones(at.size) if tuning.rows.weights is None else tuning.rows.weights[at]
    logits, truth, weights = padding.padded((logits, 0), (xp.maximum(truth, 0), 0), (weights, 0))
    fitted = calibration.fit_temperature(logits, truth, weights=weights)
    temperature, converged = map(checks.on_host, fitted)
    temperature = checks.namespace(temperature).where(converged, temperature, 1)
    return dataclasses.replace(policy, temperature=temperature), converged


def _with_best(policy: Policy, choices: list[Score], tuning: Part) -> Policy:
    """The lowest AURC. Of scores that rank alike only the first stands, so rounding picks none."""
    if len(choices) == 1:
        return dataclasses.replace(policy, score=choices[0])
    names = tuple(map(str, choices))
    policies = {name: dataclasses.replace(policy, score=name) for name in names}
    scored = score_rows(tuning.rows, policies, policy, tuning.at)
    aurc = {name: _aurc(scored.scores[name], scored.model.loss, scored.weights) for name in names}
    present = None if scored.weights is None else scored.weights > 0
    first_alike = _alike.first_alike(scored.scores, aurc, present)

    xp = checks.namespace(first_alike)
    stands = first_alike == np.arange(len(names))
    best = xp.where(stands, xp.asarray(list(aurc.values())), np.inf).argmin()
    if xp is np:
        return dataclasses.replace(policy, score=names[best])
    return dataclasses.replace(policy, score=AUTO, learned=Choice(place=1.0 * best, names=names))


def _aurc(score: Values, loss: Values, weights: Values | None) -> Values | Array:
    if checks.is_readable([score, loss, weights]):  # with nothing to compile
        return _summary.areas_and_risks(score, loss, weights=weights)[0]
    return metrics.aurc(score, loss, weights=weights)
