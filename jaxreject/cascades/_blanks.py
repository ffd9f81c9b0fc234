"""Which blank outputs are failed calls, and which only show that a model was not run."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxreject._core import inference
from jaxreject.cascades._batch import Batch
from jaxreject.cascades._cascade import Cascade, Walk

_LEVEL = 0.02  # of a two-sided test, of which one side counts


class Failures(NamedTuple):
    """The `share` of each stage's calls that failed, on so many `rows` at fit."""

    share: Sequence[float]
    rows: int


def not_run(cascade: Cascade, rows: Batch, walk: Walk, fitted: Failures) -> np.ndarray:
    """[rows, stages]: the blanks that are not to be taken for failed calls.

    A service's log is blank wherever the cascade did not call a model. A model that was run on
    every row is blank there only about as often as it failed at fit.
    """
    is_spare = (walk.turn == 0) & rows.known
    is_blank = _blank(cascade, rows) & is_spare
    counts = zip(is_blank.sum(0).tolist(), is_spare.sum(0).tolist(), fitted.share, strict=True)
    are_too_many = [
        _are_too_many(blank, spare, share, fitted.rows) for blank, spare, share in counts
    ]
    return np.asarray(is_blank & are_too_many)


def where_called(cascade: Cascade, rows: Batch, walk: Walk, stage: int) -> Failures:
    """For a fit that left out the rows on which this stage failed, and so kept no such share.

    New ones can be left out too, as long as that favours no route.
    """
    blank = _blank(cascade, rows)[walk.turn[:, stage] > 0, stage]
    share = np.ones(len(cascade.fallback))  # no other stage is needed where it was not called
    if blank.size:
        share[stage] = blank.mean()
    return Failures(share=share.tolist(), rows=blank.size)


def failed_calls(cascade: Cascade, rows: Batch, walk: Walk) -> np.ndarray:
    """[rows, stages]: the calls that should have given a score, and gave none."""
    return np.asarray(_scored_calls(cascade, walk) & np.isnan(rows.stages.score))


def about_failures(
    cascade: Cascade, rows: Batch, walk: Walk, fitted: Failures, names: Sequence[str]
) -> list[str]:
    """For a router's own log: the models that fail clearly more often than they did at fit."""
    is_called = _scored_calls(cascade, walk)
    has_failed = failed_calls(cascade, rows, walk)
    warnings = []
    for stage, name in enumerate(names):
        failed, calls = int(has_failed[:, stage].sum()), int(is_called[:, stage].sum())
        if _exceeds(failed, calls, fitted.share[stage], fitted.rows):
            warnings.append(
                f"{name} failed in {failed} of its {calls} calls, against "
                f"{fitted.share[stage]:.1%} at fit; a certificate covers only the fitted rate"
            )
    return warnings


def _scored_calls(cascade: Cascade, walk: Walk) -> np.ndarray:
    return np.asarray((walk.turn > 0) & ~cascade.scoreless)


def _blank(cascade: Cascade, rows: Batch) -> np.ndarray:
    """Without a score; or without a prediction, where nothing else grades the answer."""
    blank = np.isnan(rows.stages.score) & ~cascade.scoreless
    if rows.stages.prediction is None:
        return np.asarray(blank)
    unjudged = np.isnan(rows.stages.prediction)
    unjudged &= ~unjudged.all(0)  # a stage may give no predictions at all
    for grades in (rows.loss, rows.errors):
        if grades is not None:
            unjudged &= np.isnan(grades)
    return np.asarray(blank | unjudged)


def _are_too_many(blank: int, spare: int, fitted_share: float, fitted_rows: int) -> bool:
    # If all are blank, however few they are, nothing shows that the model was run on any.
    return blank == spare or _exceeds(blank, spare, fitted_share, fitted_rows)


def _exceeds(count: int, rows: int, fitted_share: float, fitted_rows: int) -> bool:
    """Whether so many of these rows are clearly more than the fitted share."""
    if count <= fitted_share * rows:
        return False
    if not fitted_rows:
        return True
    return inference.fisher_test(fitted_share, fitted_rows, count / rows, rows) < _LEVEL
