"""Figures by class and by group, and an evaluation, as tables and sentences of plain text."""

from typing import Any

from jaxreject._core.text import shortened
from jaxreject.workflow._present import tables
from jaxreject.workflow._present.tables import Table
from jaxreject.workflow._results import Evaluation

_SHOWN = 10
Figures = dict[str, dict[str, Any]]


def both(
    classes: Figures | None, groups: Figures | None, loss: str, judged_by: str | None
) -> list[tuple[str, Table]]:
    """A heading and a table for each that there is."""
    found = [_by_class(classes)] if classes else []
    return [*found, _by_group(groups, loss, judged_by)] if groups else found


def _by_class(figures: Figures) -> tuple[str, Table]:
    def cells(x: dict[str, Any]) -> list[str]:
        return [_with_interval(x, "error", "zero_one"), f"{x['miss_rate']:.2%}"]

    return _table(
        figures, "true class", "error", ["Error if accepted", "Accepted and wrong"], cells
    )


def _by_group(figures: Figures, loss: str, judged_by: str | None) -> tuple[str, Table]:
    if "risk" not in next(iter(figures.values())):
        return _table(figures, "group", "rows", [], lambda _: [])
    words = tables.loss_words(loss, judged_by).capitalize()
    return _table(figures, "group", "risk", [words], lambda x: [_with_interval(x, "risk", loss)])


def summary(result: Evaluation) -> list[str]:
    figures, words = result._asdict(), tables.loss_words(result.loss, result.judged_by)
    lines = [
        f"{result.rows} rows, with 95% intervals",
        f"Coverage: {_with_interval(figures, 'coverage', 'zero_one')}",
    ]
    if result.risk is not None:
        rows = "among accepted rows" if result.price is None else "over all rows"
        lines.append(
            f"{words[0].upper()}{words[1:]} {rows}: {_with_interval(figures, 'risk', result.loss)}"
        )
    if result.price is not None:
        lines.append(f"Price a row: {_with_interval(figures, 'price', 'price')}")
    return lines


def recommendation(result: Evaluation, kind: str) -> str:
    if result.contradicted:
        return f"Fit this {kind} again: these rows contradict its certificate."
    if result.drift:
        return f"Fit this {kind} again, or keep watching it: these rows differ from those at fit."
    if result.risk is None:
        return f"No drift was found, but these rows cannot show this {kind}'s risk."
    if result.contradicted is False and "delta" in result.target:
        return f"Keep this {kind}: no drift was found, and its certificate is not contradicted."
    return f"No drift was found: keep this {kind} if the figures below meet your needs."


def verdict(result: Evaluation) -> list[str]:
    lines = [f"Drifted: {x}" for x in result.drifts] or ["No drift was found in the outputs."]
    lines += [f"Contradicted: {x}" for x in result.contradictions[:_SHOWN]]
    if result.judged_by is None:
        lines.append("Without labels the risk is unknown, and can change with no drift to see.")
    elif result.contradicted is False and "delta" in result.target:
        lines.append("These rows do not contradict the certificate.")
    return lines


def _table(
    figures: Figures, kind: str, by: str, titles: list[str], cells: Any
) -> tuple[str, Table]:
    """A heading, and the rows from the highest figure down."""
    names = sorted(figures, key=lambda x: 1 if figures[x][by] is None else -figures[x][by])[:_SHOWN]
    some = f"; the {_SHOWN} highest of {len(figures)}" if len(figures) > _SHOWN else ""
    rows = [
        [short, str(figures[x]["rows"]), f"{figures[x]['coverage']:.2%}", *cells(figures[x])]
        for x, short in shortened(names, 40).items()
    ]
    return f"By {kind}{some}", Table([kind.capitalize(), "Rows", "Coverage", *titles], rows)


def _with_interval(figures: dict[str, Any], key: str, loss: str) -> str:
    if figures[key] is None:
        return ""
    ends = [tables.amount(x, loss) for x in figures[f"{key}_interval"] or ()]
    return tables.amount(figures[key], loss) + (f" [{', '.join(ends)}]" if ends else "")
