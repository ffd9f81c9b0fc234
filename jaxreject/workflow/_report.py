"""Results as text for a person."""

from collections.abc import Iterable, Sequence

from jaxreject.workflow._apply import Decisions
from jaxreject.workflow._rejector import Rejector
from jaxreject.workflow._results import Comparison
from jaxreject.workflow._scoring import BASELINE


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
    """A table whose first `left` columns are text. It is never cut to fit a narrow screen."""
    from rich import box, console, table

    grid = table.Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
    for i, title in enumerate(header):
        grid.add_column(title, justify="left" if i < left else "right")
    for row in rows:
        grid.add_row(*row)
    console.Console(width=200, markup=False, highlight=False, force_jupyter=False).print(grid)


def print_inputs(inputs: dict[str, dict[str, str]]) -> None:
    for role, read in inputs.items():
        name = "" if read["name"] == role else f"{read['name']}, "
        notes = f" ({read['notes']})" if read["notes"] else ""
        print(f"{role.capitalize()}: {name}read as {read['kind']}{notes}")


def print_comparison(result: Comparison) -> None:
    """Print the tables that `jaxreject compare` shows. Warnings stay in `result.warnings`."""
    print_inputs(result.inputs)
    ignored = f" ({result.ignored_rows} more ignored)" if result.ignored_rows else ""
    second = result.reference_accuracy
    print(
        f"{result.rows} rows{ignored}, {result.classes} classes; accuracy {result.accuracy:.2%}"
        + ("" if second is None else f", reference {second:.2%}; lam {result.lam:g}")
        + "\n\nError among accepted rows; lower is better:\n"
    )
    marked = {name + " *" * s.needs_reference: s for name, s in result.scores.items()}
    print_table(
        ["Score", "AURC", "AUGRC", *(f"Risk at {float(c):.0%}" for c in marked[BASELINE].risk)],
        (
            [name, f"{s.aurc:.5f}", f"{s.augrc:.5f}", *(f"{r:.2%}" for r in s.risk.values())]
            for name, s in marked.items()
        ),
    )
    print(f"\nDifference from {BASELINE}, with 95% paired bootstrap intervals:\n")
    print_table(
        ["Score", "By AURC", "AURC", "AUGRC"],
        (
            [name, _verdict(s.versus_baseline["aurc"])]
            + [_interval(s.versus_baseline[key]) for key in ("aurc", "augrc")]
            for name, s in marked.items()
            if name != BASELINE
        ),
        left=2,
    )
    if second is None:
        return
    print("\nAccuracy when the highest scores are deferred to the reference:\n")
    print_table(
        ["Score", *(f"{float(x):.0%} deferred" for x in marked[BASELINE].cascade_accuracy)],
        ([name, *(f"{x:.2%}" for x in s.cascade_accuracy.values())] for name, s in marked.items()),
    )
    print("\n* Needs the reference at test time, on every row, so it saves a cascade nothing.")


def _interval(x: dict[str, float]) -> str:
    return f"[{x['low']:+.5f}, {x['high']:+.5f}]"


def _verdict(x: dict[str, float]) -> str:
    return "better" if x["high"] < 0 else "worse" if x["low"] > 0 else "unclear"


def print_rejector(rejector: Rejector) -> None:
    fitted = rejector.fitted
    target = ", ".join(f"{name} {value:g}" for name, value in fitted["target"].items())
    second = f", and the reference as {rejector.reference_kind}" if rejector.reference_kind else ""
    print(f"Read the model as {rejector.kind}{second}")
    print(f"Reject when {rejector.score} >= {rejector.threshold:.6g} (target: {target})")
    if rejector.temperature != 1:
        print(f"Temperature {rejector.temperature:.4g}")
    if fitted["separate_rows"]:
        print(f"Tuned on {fitted['separate_rows']} separate rows")
    risk = "" if fitted["risk"] is None else f", with {fitted['risk']:.2%} errors"
    print(f"It accepts {fitted['coverage']:.2%} of the {fitted['rows']} rows that set it{risk}")
    if "risk" in fitted["target"]:
        print(
            f"Certified: on new rows from the same source, at most {fitted['target']['risk']:.2%} "
            f"of accepted rows are errors, with {1 - fitted['target']['delta']:.1%} confidence"
        )
    print(f"Applying it needs {'the' if rejector.needs_reference else 'no'} reference")


def print_decisions(decisions: Decisions) -> None:
    print_inputs(decisions.inputs)
    print(
        "Rejected {rejected} of {rows} rows; coverage {coverage:.2%}".format(**decisions.to_dict())
    )
