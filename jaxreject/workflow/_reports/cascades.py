"""A router and its routes as tables and sentences of plain text."""

import math

import numpy as np

from jaxreject.workflow._reports.tables import Table
from jaxreject.workflow._reports.words import averaged, confidence, counted, exact, four_digits
from jaxreject.workflow._results import Routes
from jaxreject.workflow._saved.records import RouterRecord
from jaxreject.workflow._saved.router import Router

_POINTS = 8  # of the frontier
FRONTIER = "What a budget buys, on held-out rows"


def measure(fitted: RouterRecord) -> str:
    if fitted.loss_name != "zero_one":
        return "mean loss"
    return "agreement" if fitted.judged_by == "baseline" else "accuracy"


def about(router: Router) -> list[str]:
    fitted = router._record
    lines = [counted(fitted.rows, fitted.clusters)]
    if fitted.judged_by == "baseline":
        name = fitted.baseline
        lines.append(f"No labels: the loss is disagreement with {name}, which may itself be wrong")
    if router._abstains:
        lines.append("In every figure, a row on which it abstains counts as no error")
    return lines


def stages(router: Router) -> Table:
    fitted = router._record
    header = ["Stage", measure(fitted).capitalize(), "Price", "Rows sent to it", "Answers kept"]
    rows = [
        [
            name,
            _figure(fitted, x.loss) if name in router._models else "",
            _price(x.price),
            _share(x.called),
            _share(x.answered),
        ]
        for name, x in fitted.stages.items()
    ]
    return Table(header, rows)


def stage_notes(fitted: RouterRecord) -> list[str]:
    if fitted.measured_rows == fitted.rows:
        return []
    return [
        f"Each model's {measure(fitted)} and price are measured on all rows. How often it is "
        f"called is from the {fitted.measured_rows} rows that tested the router, as is the summary."
    ]


def frontier(fitted: RouterRecord) -> Table:
    points = fitted.frontier
    shown = np.unique(np.linspace(0, len(points) - 1, _POINTS).round().astype(int))
    rows = [
        [_price(x.budget), _price(x.price), _figure(fitted, x.loss)]
        for x in (points[i] for i in shown)
    ]
    return Table(["Budget", "Price", measure(fitted).capitalize()], rows, left=0)


def recommendation(router: Router) -> str:
    fitted, baseline = router._record, router._record.baseline
    called = {name: x.called for name, x in fitted.stages.items() if x.called}
    used = sorted(called, key=lambda name: -called[name])  # a chain's own order
    if used == [baseline]:
        return f"Use {baseline} alone: nothing cheaper was found that meets the target."
    who = f"{used[0]} alone" if len(used) == 1 else f"the cascade of {', '.join(used)}"
    own, theirs = _figure(fitted, fitted.loss), _figure(fitted, fitted.baseline_loss)
    return (
        f"Use {who}: its {measure(fitted)} is {own} at a price of {_price(fitted.price)} a row, "
        f"against {theirs} at {_price(fitted.baseline_price)} for {baseline}."
    )


def plan(router: Router) -> list[str]:
    """Who is asked, and what that saves."""
    fitted, rule = router._record, router.cascade.to_dict()["rule"]
    if rule["type"] == "chain":
        lines = _chain(router, rule["order"], [float(x) for x in rule["thresholds"]])
    else:
        lines = [_learned(router)]
    if router._abstains:
        share = _share(fitted.stages[router.names[-1]].answered)
        lines.append(f"It abstains on {share} of the rows.")
    return [*lines, _saving(fitted), _against_baseline(fitted)]


def routes(result: Routes) -> list[str]:
    summary = result.to_dict()
    if not summary["rows"]:
        return ["No rows"]
    answered, waiting = summary["answered_by"], summary["next"]
    line = f"Finished {sum(answered.values())} of {summary['rows']} rows"
    if answered:
        line += f" ({', '.join(f'{name} {count}' for name, count in answered.items())})"
    line += f"; mean price {_price(summary['price'])}"
    if waiting:
        line += " so far"
    return [line, *(f"Next: run {name} on {count} rows" for name, count in waiting.items())]


def guarantee(router: Router) -> str:
    fitted = router._record
    if fitted.target.budget is not None:
        return "Nothing is guaranteed: these are estimates. --within or --risk gives a certificate."
    if not fitted.certified:
        return (
            f"No cheaper cascade could be certified, so the router is {fitted.baseline} alone. "
            "More rows, or a larger --within, may find one."
        )
    sure = confidence(fitted.target.delta or 0.0)
    average = averaged(fitted.clusters, fitted.per, fitted.cluster_column, router._length)
    certified = (
        f"Certified: on new rows from the same source, {_claim(fitted)}{average}, with {sure} "
        "confidence."
    )
    if fitted.clusters:
        return f"{certified} That rests on {fitted.clusters} clusters."
    return certified


def _claim(fitted: RouterRecord) -> str:
    target, name = fitted.target, fitted.baseline
    counts_errors = fitted.loss_name == "zero_one"
    value = target.within if target.risk is None else target.risk
    bound = exact(value or 0.0, percent=counts_errors)
    if fitted.judged_by == "baseline":
        return f"it disagrees with {name} on at most {bound} of the rows that {name} answers"
    if target.risk is not None:
        return f"its {'error' if counts_errors else 'mean loss'} is at most {bound}"
    if name in fitted.stages and fitted.stages[name].failed:
        name += f" ({_share(fitted.stages[name].failed)} of whose calls fail, and are sent on)"
    if not counts_errors:
        return f"its mean loss is at most {bound} above that of {name}"
    points = "point" if bound == "1%" else "points"
    return f"its accuracy is at most {bound[:-1]} {points} below that of {name}"


def _chain(router: Router, order: list[int], thresholds: list[float]) -> list[str]:
    steps = []
    for stage in order:
        name = router.names[stage]
        steps.append(f"ask {name}" if name in router._models else "abstain")
    first = steps[0][0].upper() + steps[0][1:]
    if len(steps) == 1:
        return [f"{first} on every row."]
    starts = [f"{first} first", *(f"Otherwise {step}" for step in steps[1:])]
    lines = [
        f"{start}, and keep its answer if {_condition(router, stage, threshold)}."
        for start, stage, threshold in zip(starts[:-1], order, thresholds, strict=False)
    ]
    return [*lines, f"{starts[-1]}."]


def _condition(router: Router, stage: int, threshold: float) -> str:
    """In the units of the stage's own outputs."""
    if threshold == math.inf:
        return "it gives one"
    origin = router.cascade.origin
    cut = threshold if origin is None else threshold + float(origin[stage])
    digits = 7
    if threshold != 0 and cut != 0:  # enough to show four of the cut's distance from the origin
        digits = int(np.clip(4 + math.ceil(math.log10(abs(cut / threshold))), 7, 16))
    model = router._spec.models.get(router._stages[stage].key)
    role = None if model is None else model.score_role
    if role == "confidence":
        return f"its confidence is above {0 - cut:.{digits}g}"
    if role == "score":
        return f"its score is below {cut:.{digits}g}"
    return f"its own chance of error is below {np.exp(-np.logaddexp(0, -cut)):.4g}"


def _learned(router: Router) -> str:
    firsts = {name: x.first for name, x in router._record.stages.items() if x.first}
    who = list(firsts)
    if len(firsts) > 1:
        who = [f"{name} ({_share(share)})" for name, share in firsts.items()]
    seen = ["scores"]
    if router.cascade.needs_prediction:
        seen.append("answers")
    if router.cascade.features is not None:
        seen.append("features")
    return (
        f"Ask {' or '.join(who)} first. From the {' and '.join(seen)} seen so far, a learned rule "
        "then keeps one of the answers, or asks another model."
    )


def _saving(fitted: RouterRecord) -> str:
    line = f"A row costs {_price(fitted.price)}"
    low, high = map(_price, fitted.price_interval)
    if low != high:
        line += f" (95% interval {low} to {high})"
    line += f", against {_price(fitted.baseline_price)} for {fitted.baseline} alone"
    change = fitted.price / fitted.baseline_price - 1 if fitted.baseline_price else 0
    if abs(change) >= 0.005:
        line += f": {abs(change):.0%} {'less' if change < 0 else 'more'}"
    return f"{line}."


def _against_baseline(fitted: RouterRecord) -> str:
    rows = f"the {fitted.measured_rows} rows that tested it"
    if fitted.target.budget is not None:
        rows = "held-out rows"
    own, theirs = _figure(fitted, fitted.loss), _figure(fitted, fitted.baseline_loss)
    return f"On {rows}, its {measure(fitted)} is {own}, against {theirs}."


def _figure(fitted: RouterRecord, loss: float) -> str:
    return f"{1 - loss:.2%}" if fitted.loss_name == "zero_one" else four_digits(loss)


def _price(value: float) -> str:
    return f"{value:.4g}" if value < 1e4 else f"{value:,.0f}"


def _share(value: float) -> str:
    return "<0.1%" if 0 < value < 0.001 else f"{value:.1%}"
