"""Results as tables and sentences of plain text, for any medium."""

import decimal
from typing import Any, NamedTuple

from jaxreject.verify import Report
from jaxreject.workflow._judging.figures import verdict
from jaxreject.workflow._rejector import Rejector
from jaxreject.workflow._results import Comparison, ScoreFigures

_COVERAGE, _DEFERRED = "0.8", "0.3"  # the one of each that is shown
_LOSSES = {"log_loss": "log-loss", "brier": "Brier loss", "logged": "loss", "costs": "cost"}


class Table(NamedTuple):
    """The first `left` columns are text, and the others numbers."""

    header: list[str]
    rows: list[list[str]]
    left: int = 1


def loss_words(loss: str, judged_by: str | None) -> str:
    if judged_by == "reference":
        return f"{_LOSSES[loss]} against the reference" if loss in _LOSSES else "disagreement"
    return _LOSSES.get(loss, "error")


def inputs(read: dict[str, dict[str, str]]) -> list[str]:
    lines = []
    for role, x in read.items():
        name = "" if x["name"] == role else f"{x['name']}, "
        notes = f" ({x['notes']})" if x["notes"] else ""
        lines.append(f"{role[0].upper()}{role[1:]}: {name}read as {x['kind']}{notes}")
    return lines


def summary(result: Comparison) -> list[str]:
    size = f"{result.rows} rows"
    size += f" ({result.ignored_rows} more ignored)" if result.ignored_rows else ""
    size += f", {result.classes} classes" if result.classes else ""
    parts = [size]
    if result.accuracy is not None:
        word = "agreement" if result.judged_by == "reference" else "accuracy"
        second = result.reference_accuracy
        other = "" if second is None else f", reference {second:.2%}"
        parts.append(f"{word} {result.accuracy:.2%}{other}")
    if result.weighted:
        parts.append("every figure is weighted")
    if result.loss != "zero_one":
        parts.append(f"mean {_LOSSES[result.loss]} {result.mean_loss:#.4g}")
    if any(x.needs_reference for x in result.scores.values()):
        parts.append(f"lam {result.lam:g}")
    return ["; ".join(parts), *_about_truth(result.judged_by)]


def scores_heading(result: Comparison) -> str:
    words = loss_words(result.loss, result.judged_by)
    return f"{words[0].upper()}{words[1:]} among accepted rows; lower is better"


def one_threshold(result: Comparison) -> str:
    return f"With one threshold on {result.recommended} that accepts 80% of all rows"


def distinct(result: Comparison) -> dict[str, ScoreFigures]:
    return {name: x for name, x in result.scores.items() if name not in (result.alike or {})}


def scores(result: Comparison) -> Table:
    """The scores from best to worst, without those that rank like another."""
    baseline = next(iter(result.scores))
    shown = distinct(result)
    table = Table(["Score", "Verdict", "AURC", "Difference", "AUGRC", "At 80%"], [], left=2)
    for name, x in sorted(shown.items(), key=lambda item: item[1].aurc):
        versus = x.versus_baseline["aurc"]
        interval = f"[{versus['low']:+.5f}, {versus['high']:+.5f}]"
        row = [
            f"{name} *" if x.needs_reference else name,
            "baseline" if name == baseline else verdict(versus),
            f"{x.aurc:.5f}",
            "" if name == baseline else interval,
            f"{x.augrc:.5f}",
            amount(x.risk[_COVERAGE], result.loss),
        ]
        table.rows.append([*row, _cascade(result, name)] if result.cascades else row)
    return table._replace(header=[*table.header, "Cascade"]) if result.cascades else table


def score_notes(result: Comparison) -> list[str]:
    baseline = next(iter(result.scores))
    words = loss_words(result.loss, result.judged_by)
    notes = [f"At 80%: the {words} among the 80% of rows that are accepted first."]
    if len(result.scores) > 1:
        notes.insert(0, f"Difference: in AURC from {baseline}, as a 95% paired bootstrap interval.")
    if result.cascades:
        notes.append(f"Cascade: the {cascade_words(result)} with 30% handed to the reference.")
    if any(x.needs_reference for x in result.scores.values()):
        notes.append("* Needs the reference on every row, so it saves a cascade nothing.")
    alike = result.alike or {}
    groups = [
        f"{', '.join(x for x in alike if alike[x] == twin)} like {twin}"
        for twin in dict.fromkeys(alike.values())
    ]
    return [*notes, f"Left out, as they rank alike: {'; '.join(groups)}."] if groups else notes


def cascade_words(result: Comparison) -> str:
    if result.loss == "zero_one" and any(x.cascade_accuracy for x in result.scores.values()):
        return "agreement" if result.judged_by == "reference" else "accuracy"
    return f"mean {_LOSSES.get(result.loss, 'loss')}"


def rejector(saved: Rejector) -> list[str]:
    fitted = saved.fitted
    target = ", ".join(_setting(*x) for x in fitted["target"].items())
    rule = f"{saved.score} >= {saved.threshold:.6g}"
    if saved.score == "confidence":
        rule = f"confidence <= {0 - saved.threshold:.9g}"
    if saved.thresholds:
        kind = "predicted class" if saved.grouped_by == "class" else "group"
        rule = f"{saved.score} is past the threshold of the row's {kind}"
    lines = [*inputs(fitted["inputs"]), *_about_truth(fitted["judged_by"])]
    lines.append(f"Reject when {rule} (target: {target})")
    if saved.temperature != 1:
        lines.append(f"Temperature {saved.temperature:#.4g}")
    if fitted["separate_rows"]:
        lines.append(f"Tuned on {fitted['separate_rows']} separate rows")
    lines += _how_it_does(fitted) + guarantee(saved)
    more = {"features": saved.features, "groups": saved.grouped_by == "group"}
    needs = [f"{'the' if saved.needs_reference else 'no'} reference"]
    needs = [*(f"the {name}" for name in more if more[name]), *needs]
    return [*lines, f"Applying it needs {' and '.join(needs)}"]


def _setting(name: str, value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"miss rate of {x} {rate:g}" for x, rate in value.items())
    return f"{name.replace('_', ' ')} {value:g}"


def checks(report: Report) -> Table:
    rows = [
        [
            check.name,
            check.statement,
            f"{check.error:.1e}",
            f"{check.tolerance:.0e}",
            "" if check.printed_error is None else f"{check.printed_error:.2g}",
            "pass" if check.passed else "FAIL",
        ]
        for check in report.checks
    ]
    return Table(["Where", "Statement", "Error", "Tolerance", "As printed", "Verdict"], rows, 2)


def _how_it_does(fitted: dict[str, Any]) -> list[str]:
    loss, words = fitted["loss"], loss_words(fitted["loss"], fitted["judged_by"])
    rows = "weighted rows" if fitted.get("weighted") else "rows"
    risk = "" if fitted["risk"] is None else f", with {words} {amount(fitted['risk'], loss)}"
    lines = [
        f"It accepts {fitted['coverage']:.2%} of the {fitted['rows']} {rows} that set it{risk}"
    ]
    if "cascade_accuracy" in fitted:
        word = "agreement" if fitted["judged_by"] == "reference" else "accuracy"
        lines.append(
            f"With the rest handed to the reference, {word} is {fitted['cascade_accuracy']:.2%} "
            f"(model alone {fitted['accuracy']:.2%}, reference {fitted['reference_accuracy']:.2%})"
        )
    if "cascade_loss" in fitted and (loss != "zero_one" or "cascade_accuracy" not in fitted):
        lines.append(f"Together, their mean loss is {fitted['cascade_loss']:#.4g}")
    return lines


def guarantee(saved: Rejector) -> list[str]:
    fitted = saved.fitted
    target, loss = fitted.get("target") or {}, fitted.get("loss", "zero_one")
    claims = [
        f"at most {exact(rate, percent=True)} of class {name} is accepted and wrong"
        for name, rate in target.get("miss_rate", {}).items()
    ]
    if "risk" in target:
        words, bound = (
            loss_words(loss, fitted.get("judged_by")),
            exact(target["risk"], loss == "zero_one"),
        )
        claims.append(f"the {words} among accepted rows is at most {bound}")
    if not claims or "delta" not in target:
        return []
    source = "as the weights describe them" if fitted.get("weighted") else "from the same source"
    each = {"group": " in every group", "class": " for every predicted class"}.get(
        saved.grouped_by or "", ""
    )
    return [
        f"Certified: on new rows {source}, {' and '.join(claims)}{each}, with "
        f"{confidence(target['delta'])} confidence"
    ]


def exact(bound: float, percent: bool) -> str:
    """In exact decimals, since rounding could promise more than was certified."""
    digits = decimal.Decimal(repr(bound))
    return _percent(digits) if percent else f"{digits:f}"


def confidence(delta: float) -> str:
    with decimal.localcontext(prec=400):
        return _percent(1 - decimal.Decimal(repr(delta)))


def _percent(share: decimal.Decimal) -> str:
    return f"{(share * 100).normalize():f}%"


def amount(value: float, loss: str) -> str:
    return f"{value:.2%}" if loss == "zero_one" else f"{value:#.4g}"


def _cascade(result: Comparison, name: str) -> str:
    accuracy = result.scores[name].cascade_accuracy
    if result.loss == "zero_one" and accuracy:
        return f"{accuracy[_DEFERRED]:.2%}"
    return f"{(result.cascade_loss or {})[name][_DEFERRED]:#.4g}"


def _about_truth(judged_by: str | None) -> list[str]:
    if judged_by == "reference":
        return ["No labels: the loss is disagreement with the reference, which may itself be wrong"]
    return ["No labels: the loss is unknown"] if judged_by is None else []
