"""What each command's report says. Its tables and most of its sentences are the terminal's."""

from collections.abc import Sequence
from typing import NamedTuple

from jaxreject.workflow._present import breakdowns, cascades, pictures, tables
from jaxreject.workflow._present.pictures import Picture
from jaxreject.workflow._present.tables import Table
from jaxreject.workflow._rejector import Rejector
from jaxreject.workflow._results import Comparison, Evaluation
from jaxreject.workflow._router import Router

_INDEPENDENT = "the rows are independent of one another, as the tokens of one text are not"
_SAME_SOURCE = "new rows come from the same source as those that it was fitted on"
_ONE_TRY = "the target and the seed were not chosen by trying several on the same rows"
_AREAS = (
    "AURC: the loss among accepted rows, averaged over every share that could be accepted. "
    "AUGRC: the same for their total loss, as a share of all rows."
)


class Section(NamedTuple):
    heading: str
    table: Table
    notes: Sequence[str] = ()


class Page(NamedTuple):
    title: str
    recommendation: str
    summary: list[str]
    pictures: list[Picture]
    tables: list[Section]
    guarantee: list[str]
    assumptions: list[str]
    warnings: list[str]
    inputs: list[str]


def comparison(result: Comparison) -> Page:
    scores = Section(
        tables.scores_heading(result), tables.scores(result), [_AREAS, *tables.score_notes(result)]
    )
    groups = breakdowns.both(None, result.by_group, result.loss, result.judged_by)
    return Page(
        title="Which score to reject by",
        recommendation=result.recommendation or "",
        summary=tables.summary(result),
        pictures=pictures.comparison(result),
        tables=[scores, *(Section(*x, [f"{tables.one_threshold(result)}."]) for x in groups)],
        guarantee=[
            "Nothing: these are estimates. For a certificate, run jaxreject fit --risk on rows "
            "that had no part in this comparison.",
            "Each interval holds its difference about 95% of the time. None is corrected for "
            "comparing several scores, or includes the chance in training a learned one.",
        ],
        assumptions=[_INDEPENDENT, "new rows come from the same source as these"],
        warnings=result.warnings,
        inputs=tables.inputs(result.inputs),
    )


def cascade(router: Router) -> Page:
    fitted = router.fitted
    return Page(
        title="How to route rows among priced models",
        recommendation=cascades.recommendation(router),
        summary=[*cascades.about(router), " ".join(cascades.plan(router))],
        pictures=pictures.cascade(router),
        tables=[
            Section(
                "Each model alone, and its part in the router",
                cascades.stages(router),
                cascades.stage_notes(fitted),
            ),
            Section(cascades.FRONTIER, cascades.frontier(fitted)),
        ],
        guarantee=[cascades.guarantee(fitted), "The price is an estimate, and is never certified."],
        assumptions=[_INDEPENDENT, _SAME_SOURCE, _ONE_TRY],
        warnings=fitted["warnings"],
        inputs=tables.inputs(fitted["inputs"]),
    )


def evaluation(result: Evaluation, saved: Rejector | Router) -> Page:
    kind = "cascade" if isinstance(saved, Router) else "rejector"
    parts = breakdowns.both(result.by_class, result.by_group, result.loss, result.judged_by)
    return Page(
        title=f"The {kind} on new rows",
        recommendation=breakdowns.recommendation(result, kind),
        summary=[*breakdowns.summary(result), *breakdowns.verdict(result)],
        pictures=pictures.evaluation(result, saved),
        tables=[Section(*x) for x in parts],
        guarantee=[
            *(_certificate(saved) or [f"This {kind} has no certificate."]),
            "This check gives no new one. Each of its alarms, for drift and for a contradiction, "
            "is false at most 1% of the time.",
        ],
        assumptions=[_INDEPENDENT, _SAME_SOURCE, _ONE_TRY],
        warnings=result.warnings,
        inputs=tables.inputs(result.inputs),
    )


def _certificate(saved: Rejector | Router) -> list[str]:
    if isinstance(saved, Router):
        return [cascades.guarantee(saved.fitted)] if saved.fitted.get("certified") else []
    return [f"{x}." for x in tables.guarantee(saved)]
