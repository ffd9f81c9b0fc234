"""The command: arguments in, exit code out. 0: done; 1: a check or target failed; 2: bad input."""

import argparse
import contextlib
import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from jaxreject import __version__, verify, workflow
from jaxreject._policy.batch import LOSSES
from jaxreject.workflow._commands import demo
from jaxreject.workflow._formats.writing import is_standard_output
from jaxreject.workflow._inputs.options import CHOICES, KINDS
from jaxreject.workflow._judging.tuning import score_names
from jaxreject.workflow._present import terminal

_MODEL = (
    "the model's outputs, as FILE, FILE:KEY or FILE:A,B; or its log, as FILE:ROLE=COLUMN,... with "
    "the roles confidence or score, and prediction, correct or loss"
)
_LABELS = "the true classes, as FILE, FILE:KEY or FILE:COLUMN"
_WEIGHTS = "a weight for each row; 0 leaves it out"
_GROUPS = "the group of each row"
_OUT = "the file to write, or - for standard output"


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    try:
        arguments = vars(_parser().parse_args(argv))
        as_json = arguments.pop("json")
        with _unwinding_on_sigterm():
            return int(arguments.pop("run")(as_json, **arguments))
    except workflow.UnreachableTarget as error:
        _tell(f"jaxreject: {error}")
        if as_json:
            _print_json({"feasible": False, **error.figures})
        return 1
    except BrokenPipeError:  # the reader, such as head, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, OSError) as error:
        _tell(" ".join(["jaxreject: error:", *str(error).split()]))
        return 2
    except KeyboardInterrupt:
        return 130


@contextlib.contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """By default that signal ends the process at once, and would leave a half-written file."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before or signal.SIG_DFL)


def _tell(*lines: str) -> None:
    terminal.say(*lines, stream=sys.stderr)


def _warn(warnings: Sequence[str]) -> None:
    _tell(*(f"warning: {warning}" for warning in warnings))


def _print_json(figures: dict[str, Any]) -> None:
    print(json.dumps(figures, indent=2, allow_nan=False))


def _show(
    result: Any, as_json: bool, printer: Callable[[Any], None], out: str | None = None
) -> None:
    """If the file `out` is standard output, it has that to itself."""
    _warn(getattr(result, "warnings", ()))
    with contextlib.redirect_stdout(sys.stderr if is_standard_output(out) else sys.stdout):
        if as_json:
            figures = result.fitted if isinstance(result, workflow.Router) else result.to_dict()
            _print_json(figures)
        else:
            printer(result)


def _wrote(out: str | None, what: str) -> None:
    if out is not None and not is_standard_output(out):
        _tell(f"Wrote {what} to {out}")


def _demo(as_json: bool, out: str | None) -> int:
    comparison, router = demo.both(out)
    _warn([*comparison.warnings, *router.fitted["warnings"]])
    if as_json:
        _print_json(comparison.to_dict() | {"cascade": router.fitted})
    else:
        print("Digits: the model sees the top half of each image, the reference all of it.")
        workflow.print_comparison(comparison)
        print("\nA cascade of those two and one between, priced in multiplications an image.")
        workflow.print_cascade(router)
    _wrote(out, "risk_coverage.png, frontier.png, their figures and the models' outputs")
    return 0


def _compare(as_json: bool, **arguments: Any) -> int:
    _show(workflow.compare(**arguments), as_json, workflow.print_comparison)
    _wrote(arguments["out"], "risk_coverage.png and comparison.json")
    return 0


def _verify(as_json: bool, out: str | None) -> int:
    report = verify.run()
    if out is not None:
        workflow.draw_theorems(out)
    _show(report, as_json, workflow.print_checks)
    _wrote(out, "three pictures")
    return 0 if report.passed else 1


def _fit(as_json: bool, **arguments: Any) -> int:
    rejector = workflow.fit(**arguments)
    _warn(rejector.fitted["warnings"])
    _show(rejector, as_json, terminal.print_rejector, arguments["out"])
    _wrote(arguments["out"], "the rejector")
    return 0


def _apply(as_json: bool, **arguments: Any) -> int:
    _show(workflow.apply(**arguments), as_json, terminal.print_decisions, arguments["out"])
    _wrote(arguments["out"], "the decisions")
    return 0


def _cascade(as_json: bool, **arguments: Any) -> int:
    router = workflow.cascade(**arguments)
    _warn(router.fitted["warnings"])
    _show(router, as_json, workflow.print_cascade, arguments["out"])
    _wrote(arguments["out"], "the router")
    _wrote(arguments["report"], "frontier.png and figures.json")
    return 0


def _route(as_json: bool, **arguments: Any) -> int:
    _show(workflow.route(**arguments), as_json, terminal.print_routes, arguments["out"])
    _wrote(arguments["out"], "the routes")
    return 0


def _evaluate(as_json: bool, **arguments: Any) -> int:
    result = workflow.evaluate(**arguments)
    _show(result, as_json, terminal.print_evaluation)
    _wrote(arguments["out"], "evaluation.json")
    return 1 if result.contradicted else 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


class _Once(argparse.Action):
    """A file that a second one must not silently replace."""

    def __call__(self, parser: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        if getattr(namespace, self.dest) not in (None, values):
            parser.error(f"{flag} was given twice, but takes one file")
        setattr(namespace, self.dest, values)


def _parser() -> argparse.ArgumentParser:
    # Abbreviated flags would stop working as soon as a similar flag was added.
    parser = _Parser(
        prog="jaxreject", description="When should a model abstain?", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"jaxreject {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[..., int], summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.add_argument("--json", action="store_true", help="print JSON, for programs")
        sub.set_defaults(run=run)
        return sub

    digits = command("demo", _demo, "train small models on digits; compare scores, fit a cascade")
    digits.add_argument("--out", metavar="DIR", help="folder for the plots, figures and outputs")

    compare = command("compare", _compare, "find which score ranks a model's errors best")
    _add_inputs(compare)
    _add_labels(compare)
    compare.add_argument("--out", metavar="DIR", help="folder for the plot and figures")
    compare.add_argument(
        "--no-learn", dest="learn", action="store_false", help="skip the learned scores"
    )
    compare.add_argument("--resamples", type=int, default=1000, help="bootstrap size (1000)")
    compare.add_argument(
        "--extra",
        action="extend",
        nargs="+",
        metavar="NAME=FILE:COLUMN",
        help="your own scores, higher where more doubtful",
    )

    check = command("verify", _verify, "check each statement of the papers numerically")
    check.add_argument("--out", metavar="DIR", help="folder for the pictures")

    fit = command("fit", _fit, "choose a threshold and save a rejector")
    _add_inputs(fit)
    _add_labels(fit)
    fit.add_argument(
        "--score",
        choices=score_names(),
        metavar="NAME",
        help=f"{', '.join(score_names())} (learned with features; bhattacharyya with labels and a "
        "reference; else the model's confidence)",
    )
    fit.add_argument("--calibrate", action="store_true", help="fit a temperature first")
    target = fit.add_mutually_exclusive_group(required=True).add_argument
    target("--coverage", type=float, metavar="C", help="accept this share of the rows")
    target("--cost", type=float, metavar="C", help="the cost of rejecting; an error costs 1")
    target("--risk", type=float, metavar="R", help="certify this error among accepted rows")
    target(
        "--miss-rate",
        action="append",
        metavar="CLASS=R",
        help="certify this share of a true class accepted and wrong",
    )
    fit.add_argument(
        "--delta", type=float, metavar="D", help="chance that a certificate fails (0.05)"
    )
    fit.add_argument(
        "--max-weight",
        type=float,
        metavar="W",
        help="the most that a weight can be, for a certificate",
    )
    fit.add_argument("--out", metavar="REJECTOR", required=True, help="the JSON file to write")

    apply = command("apply", _apply, "decide on new rows with a saved rejector")
    apply.add_argument("rejector", metavar="REJECTOR", help="a file from jaxreject fit")
    _add_inputs(apply)
    apply.add_argument("--groups", action=_Once, metavar="FILE", help=_GROUPS)
    apply.add_argument(
        "--max-rejected", type=int, metavar="N", help="reject only the N most doubtful rows"
    )
    apply.add_argument("--out", metavar="DECISIONS.csv", required=True, help=_OUT)
    _add_cascade(command("cascade", _cascade, "choose how to route rows among priced models"))
    _add_route(command("route", _route, "route new rows with a saved cascade"))
    _add_evaluate(command("evaluate", _evaluate, "check a saved rejector or cascade on new rows"))
    return parser


def _add_evaluate(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("rejector", metavar="SAVED", help="a file from jaxreject fit or cascade")
    _add_inputs(command, optional=True)
    add(
        "--stage",
        action="append",
        nargs=2,
        metavar=("NAME", "SOURCE"),
        help="for a cascade, in place of MODEL: once for each of its models",
    )
    add("--labels", action=_Once, metavar="FILE", help=_LABELS)
    add("--weights", action=_Once, metavar="FILE", help=_WEIGHTS)
    add("--groups", action=_Once, metavar="FILE", help=_GROUPS)
    add("--out", metavar="DIR", help="folder for the figures")
    _add_numbering(command)


def _add_cascade(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--stage",
        action="append",
        nargs=3,
        required=True,
        metavar=("NAME", "PRICE", "SOURCE"),
        help="once for each model: its name, the price of a call, and its outputs, log or answers",
    )
    add("--labels", action=_Once, metavar="FILE", help=_LABELS)
    add("--abstain", metavar="PRICE", help="the price of giving no answer, which is no error")
    target = command.add_mutually_exclusive_group().add_argument
    target("--budget", type=float, metavar="B", help="the mean price that a row may cost")
    target(
        "--within", type=float, metavar="GAP", help="certify this loss over the baseline's (0.01)"
    )
    target("--risk", type=float, metavar="R", help="certify this mean loss")
    add(
        "--baseline",
        metavar="NAME",
        help="the stage to match (the best; without labels, the dearest)",
    )
    add("--delta", type=float, metavar="D", help="chance that the certificate fails (0.05)")
    add("--out", metavar="CASCADE.json", help="the router's file")
    add("--report", metavar="DIR", help="folder for the plot and figures")
    add("--seed", type=int, default=0, help="for splitting rows (0)")
    _add_numbering(command)
    _add_stage_reading(command)


def _add_route(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("router", metavar="CASCADE.json", help="a file from jaxreject cascade")
    add(
        "--stage",
        action="append",
        nargs=2,
        default=[],
        metavar=("NAME", "SOURCE"),
        help="once for each model that has been run, on all rows or on the ids sent to it",
    )
    add("--out", metavar="ROUTES.csv", required=True, help=_OUT)
    _add_stage_reading(command)


def _add_stage_reading(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--features", action=_Once, metavar="FILE", help="numbers a row, known before any call")
    add("--kind", choices=KINDS, metavar="KIND", help=f"what outputs hold: {', '.join(KINDS)}")
    add("--classes", metavar="A,B,...", help="names for the classes, in order")
    _add_table_reading(command)


def _add_inputs(command: argparse.ArgumentParser, optional: bool = False) -> None:
    add = command.add_argument
    add("model", metavar="MODEL", nargs="?" if optional else None, help=_MODEL)
    add(
        "--reference",
        action=_Once,
        metavar="FILE",
        help="a stronger model's outputs or log, human votes, or a person's answers",
    )
    add("--features", action=_Once, metavar="FILE", help="numbers a row, for a learned score")
    add("--kind", choices=KINDS, metavar="KIND", help=f"what MODEL holds: {', '.join(KINDS)}")
    add("--reference-kind", choices=KINDS, metavar="KIND", help="what the reference holds")
    add("--classes", metavar="A,B,...", help="names for the model's columns")
    add("--reference-classes", metavar="A,B,...", help="names for the reference's columns")
    _add_table_reading(command)


def _add_table_reading(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--header", action=argparse.BooleanOptionalAction, help="settle a doubtful first row")
    add("--decimal", choices=CHOICES["decimal"], help="settle a doubtful decimal mark")
    add("--id-column", metavar="NAME", help="the column that names the rows (id)")
    add("--align", choices=CHOICES["align"], help="how rows of different files are matched")


def _add_labels(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--labels", action=_Once, metavar="FILE", help=_LABELS)
    add("--loss", choices=list(LOSSES), default="zero_one", help="what a row costs (zero_one)")
    _add_numbering(command)
    add("--lam", type=float, default=2.0, help="the Bhattacharyya skew is 1 - 1/LAM (2)")
    add("--seed", type=int, default=0, help="for resampling and splitting rows (0)")
    add("--costs", action=_Once, metavar="FILE", help="a matrix: rows true, columns predicted")
    add("--weights", action=_Once, metavar="FILE", help=_WEIGHTS)
    apart = command.add_mutually_exclusive_group().add_argument
    apart("--groups", action=_Once, metavar="FILE", help=_GROUPS)
    apart("--per-class", action="store_true", help="take each predicted class as a group")


def _add_numbering(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--label-base", type=int, choices=(0, 1), help="the number of the first class (0)")
    add("--ignore-label", type=int, metavar="N", help="leave out rows with this label")
