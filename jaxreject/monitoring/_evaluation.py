"""From what a policy or a cascade did on new rows to figures, and a verdict on its certificate."""

import copy
import dataclasses
import hashlib
import json
from typing import Any, NamedTuple

import numpy as np

from jaxreject._core.clusters import Clusters
from jaxreject._core.groups import Figures, Groups
from jaxreject._core.outputs import PYTHON, Frontend
from jaxreject.metrics._breakdown import Decided
from jaxreject.monitoring import _claims
from jaxreject.monitoring._batches import History
from jaxreject.monitoring._claims import Claim, Verdict
from jaxreject.thresholds._thinning import chances

Curve = list[list[float | None]]  # [x values, y values]


class Evaluation(NamedTuple):
    """The result of `evaluate`. Intervals are of 95%, and what the rows cannot tell is None.

    A rejector's `risk` is the mean `loss` among accepted rows; a cascade's is that of all rows, and
    only it has a `price`. `drift` says that the rows are distributed otherwise than at fit, as the
    `drifts` tell. `contradicted` says that they refute the certificate for the fitted `target`, as
    the `contradictions` tell. Each is None if it was not tested. `by_class` is by true class. Given
    labels, `curves` holds a rejector's "risk_coverage" on these rows, as [coverages, risks]; a
    router's holds its "fitted_frontier", as [prices, losses]. `inputs` says what the command took
    each of its inputs to be.

    The certificate is contradicted when the `evidence` against it reaches 100. With a `history`,
    that is over so many `batches`, and stays so. The curve "evidence" has it by batch, or else by
    row. `clusters` is how many there were, or None for independent rows.
    """

    rows: int
    coverage: float
    coverage_interval: list[float]
    risk: float | None
    risk_interval: list[float] | None
    price: float | None
    price_interval: list[float] | None
    loss: str
    judged_by: str | None
    target: dict[str, Any]
    drift: bool | None
    drifts: list[str]
    contradicted: bool | None
    contradictions: list[str]
    by_class: dict[str, Figures] | None
    by_group: dict[str, Figures] | None
    inputs: dict[str, Any]
    warnings: list[str]
    curves: dict[str, Curve] | None = None
    clusters: int | None = None
    evidence: float | None = None
    batches: int | None = None
    history: History | None = None

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {name: value for name, value in self._asdict().items() if name != "history"}


class Outcomes(NamedTuple):
    """What a policy or a cascade did on each row."""

    decided: Decided
    score: np.ndarray  # by which rows that were seen before are known again
    ids: np.ndarray | None
    loss_name: str
    judged_by: str | None
    classes: Groups | None  # the true ones, under the user's names
    groups: Groups | None
    drifts: list[str] | None  # None if there was nothing to test the rows against
    warnings: list[str]
    curves: dict[str, Curve]
    price: np.ndarray | None = None


class Terms(NamedTuple):
    """What was certified, and the `claims` of it that these rows can test, which may be none."""

    target: dict[str, Any]  # as a saved file has it
    claims: list[Claim]
    groups: Groups | None = None  # in each of which the claims hold too
    tests: int = 1  # that any rows could ever be put to, and which share the level
    per: str | None = None  # what counts equally, if the fitted rows were in clusters
    length: int = 1  # the most rows of a cluster that a certificate per row is for
    rule: object = None  # what decides, as plain data, by which a history knows its owner


def evaluation(
    outcomes: Outcomes,
    terms: Terms,
    *,
    max_weight: float | None,
    history: History | None,
    frontend: Frontend = PYTHON,
) -> Evaluation:
    """The `history` stays as it is, and the result holds the next one."""
    decided = outcomes.decided
    if outcomes.ids is not None and history is None:
        raise ValueError("ids go with a history; give both")
    if history is not None:
        if "delta" not in terms.target:
            raise ValueError(frontend.worded("`history` needs a certificate to monitor"))
        history = _continued(history, terms)  # the verdict adds this batch to the copy
    verdict, notes = _verdict(outcomes, terms, max_weight, history, frontend)

    curves = dict(outcomes.curves)
    evidence = None
    if verdict is not None and verdict.evidence:
        curves["evidence"] = [verdict.steps, verdict.evidence]
        evidence = verdict.evidence[-1]

    price, price_interval = _mean_price(outcomes)
    overall = decided.overall()
    return Evaluation(
        rows=overall["rows"],
        coverage=overall["coverage"],
        coverage_interval=overall["coverage_interval"] or [],
        risk=overall.get("risk"),
        risk_interval=overall.get("risk_interval"),
        price=price,
        price_interval=price_interval,
        loss=outcomes.loss_name,
        judged_by=outcomes.judged_by,
        target=terms.target,
        drift=None if outcomes.drifts is None else bool(outcomes.drifts),
        drifts=outcomes.drifts or [],
        contradicted=None if verdict is None else bool(verdict.contradictions),
        contradictions=[] if verdict is None else verdict.contradictions,
        by_class=decided.by_class(outcomes.classes),
        by_group=None if outcomes.groups is None else decided.by_group(outcomes.groups),
        inputs={},
        warnings=outcomes.warnings + notes,
        curves=curves,
        clusters=None if decided.clusters is None else decided.clusters.count,
        evidence=evidence,
        batches=None if history is None else len(history.batches),
        history=history,
    )


def _continued(history: History, terms: Terms) -> History:
    """A copy to add to. Evidence against one certificate says nothing of another."""
    written = json.dumps([terms.target, terms.rule], sort_keys=True)
    owner = hashlib.sha256(written.encode()).hexdigest()
    if history.owner not in (None, owner):
        raise ValueError("this history belongs to another policy or cascade; start a new one")
    return dataclasses.replace(copy.deepcopy(history), owner=owner)


def about_another_loss(cure: str = "the labels or grades that it was fitted with") -> str:
    return f"the certificate is about another loss, so it was not tested; give {cure}"


def _mean_price(outcomes: Outcomes) -> tuple[float | None, list[float] | None]:
    """With its interval."""
    if outcomes.price is None:
        return None, None
    decided, everyone = outcomes.decided, Groups.one(outcomes.price.size)
    means = everyone.means(outcomes.price, True, decided.weights, decided.clusters)
    means = means._replace(binary=False)  # prices of 0 and 1 are still no shares
    return means.listed()[0], means.intervals()[0]


def _verdict(
    outcomes: Outcomes,
    terms: Terms,
    max_weight: float | None,
    history: History | None,
    frontend: Frontend,
) -> tuple[Verdict | None, list[str]]:
    """On these rows and any earlier ones, with warnings. It is None if nothing was tested."""
    weights, count = outcomes.decided.weights, outcomes.score.size
    # A wrong max_weight of the caller's own is an error, whether or not anything is tested.
    chance = None if max_weight is None else chances(weights, max_weight, (count,))
    if not terms.claims:
        return _earlier_alarm(history), []
    if not any(np.any(claim.rows & claim.counted) for claim in terms.claims):
        warning = "no row with a known loss was accepted, so nothing was tested"
        return _earlier_alarm(history), [warning]
    if max_weight is None and weights is not None:
        try:
            chance = chances(weights, terms.target.get("max_weight"), (count,))
        except ValueError:
            warning = frontend.worded(
                "the certificate was not tested, as these weights need `max_weight`: the most that "
                "any row could weigh"
            )
            return _earlier_alarm(history), [warning]

    clusters = _claims.counted_as(outcomes.decided.clusters, terms.per, terms.length, history)
    sample = _claims.Sample(
        chance=chance, groups=terms.groups, clusters=clusters, tests=terms.tests
    )
    warnings = _about_longer(outcomes.decided.clusters, terms)
    if history is None:
        return _claims.on_one_file(terms.claims, sample), warnings

    old = history._admit(outcomes.score, terms.claims[0].values, outcomes.ids)
    if old:
        warnings.append(f"{old} of these {count} rows were counted before, and not again")
    if old < count:
        _claims.on_next_batch(terms.claims, sample, history, old)
    return _claims.so_far(history), warnings


def _about_longer(clusters: Clusters | None, terms: Terms) -> list[str]:
    if clusters is None or terms.per != "row" or clusters.longest <= terms.length:
        return []
    return [
        f"a cluster has {clusters.longest} rows, but the certificate covers only those of up to "
        f"{terms.length}; its target was tested on all of them"
    ]


def _earlier_alarm(history: History | None) -> Verdict | None:
    """An alarm stays on, even through a batch that tests nothing."""
    if history is None or not history.contradictions:
        return None
    return _claims.so_far(history)
