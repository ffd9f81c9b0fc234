"""The commands' arguments. Nothing here may import JAX."""

import argparse
from typing import NoReturn

import jaxreject
from jaxreject._core.choices import CHOICES, KINDS, LOSSES
from jaxreject.policies import score_names

_MODEL = (
    "the model's logits or probabilities, as FILE, FILE:KEY or FILE:A,B. If you logged only its "
    "confidence, name the columns, as in FILE:confidence=A,prediction=B or "
    "FILE:confidence=A,correct=B"
)
_LABELS = "the true classes, as FILE, FILE:KEY or FILE:COLUMN; a blank means not labelled"
_LABEL_CHANCE = "each row's chance of getting a label, unless the labels fell at random"
_WEIGHTS = "a weight for each row; a row of weight 0 is ignored"
_GROUPS = "the group of each row"
_DELTA = "the probability that the certificate is false (default: 0.05)"
_MAX_LOSS = "the largest possible value of a loss column, for a certificate (default: 1)"
_OUT = "the file to write, or - for standard output"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


class _Once(argparse.Action):
    """A file that a second one must not silently replace."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        flag: str | None = None,
    ) -> None:
        if getattr(namespace, self.dest) not in (None, values):
            parser.error(f"{flag} was given twice, but takes one file")
        setattr(namespace, self.dest, values)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:  # type: ignore[override]
        from jaxreject._core import library

        print(f"jaxreject {jaxreject.__version__} ({library.describe()})")
        parser.exit()


def parser() -> argparse.ArgumentParser:
    # Abbreviated flags would stop working as soon as a similar flag was added.
    top = _Parser(
        prog="jaxreject",
        description="Decide when a model should abstain, or defer to a stronger one.",
        allow_abbrev=False,
    )
    top.add_argument(
        "--version",
        action=_Version,
        nargs=0,
        default=argparse.SUPPRESS,
        help="show the version, and which kernel is in use",
    )
    commands = top.add_subparsers(required=True, metavar="COMMAND")
    for name, summary, add_arguments in _COMMANDS:
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.add_argument("--json", action="store_true", help="print the results as JSON")
        command.set_defaults(command=name)
        add_arguments(command)
    return top


def _add_demo(command: argparse.ArgumentParser) -> None:
    command.add_argument("--out", metavar="DIR", help="folder for the reports and outputs")


def _add_compare(command: argparse.ArgumentParser) -> None:
    _add_inputs(command)
    _add_labels(command)
    command.add_argument(
        "--out", metavar="DIR", help="folder for an HTML report, its plot and JSON"
    )
    command.add_argument(
        "--no-learn", dest="learn", action="store_false", help="skip the learned scores"
    )
    command.add_argument(
        "--resamples",
        type=int,
        default=1000,
        help="the number of bootstrap resamples (default: 1000)",
    )
    command.add_argument(
        "--extra",
        action="extend",
        nargs="+",
        metavar="NAME=FILE:COLUMN",
        help="your own scores, where higher means more uncertain",
    )


def _add_verify(command: argparse.ArgumentParser) -> None:
    command.add_argument("--out", metavar="DIR", help="folder for the pictures")


def _add_fit(command: argparse.ArgumentParser) -> None:
    _add_inputs(command)
    _add_labels(command)
    command.add_argument(
        "--score",
        choices=score_names(),
        metavar="NAME",
        help=f"{', '.join(score_names())} (default: learned if you give features, bhattacharyya "
        "if you give labels and a reference, and otherwise the model's confidence). The "
        "manual's page 'Choose a score' explains them; confidence and score mean your own column",
    )
    command.add_argument("--calibrate", action="store_true", help="apply temperature scaling first")
    target = command.add_mutually_exclusive_group(required=True).add_argument
    target("--coverage", type=float, metavar="C", help="accept this share of the rows")
    target(
        "--cost", type=float, metavar="C", help="the cost of a rejection, where an error costs 1"
    )
    target(
        "--risk",
        type=float,
        metavar="R",
        help="certify that the error among accepted rows is at most R",
    )
    target(
        "--miss-rate",
        action="append",
        metavar="CLASS=R",
        help="certify that at most the share R of this true class is accepted and misclassified",
    )
    command.add_argument("--delta", type=float, metavar="D", help=_DELTA)
    command.add_argument(
        "--max-weight",
        type=float,
        metavar="W",
        help="the largest possible weight, which a certificate with weights needs",
    )
    command.add_argument("--max-loss", type=float, metavar="L", help=_MAX_LOSS)
    _add_per(command)
    command.add_argument("--out", metavar="REJECTOR", required=True, help="the JSON file to write")


def _add_apply(command: argparse.ArgumentParser) -> None:
    command.add_argument("rejector", metavar="REJECTOR", help="a file from jaxreject fit")
    _add_inputs(command)
    command.add_argument("--groups", action=_Once, metavar="FILE", help=_GROUPS)
    command.add_argument("--weights", action=_Once, metavar="FILE", help=_WEIGHTS)
    command.add_argument(
        "--max-rejected", type=int, metavar="N", help="reject only the N most uncertain rows"
    )
    command.add_argument("--out", metavar="DECISIONS.csv", required=True, help=_OUT)


def _add_evaluate(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("rejector", metavar="SAVED", help="a file from jaxreject fit or cascade")
    _add_inputs(command, optional=True)
    add(
        "--stage",
        action="append",
        nargs=2,
        metavar=("NAME", "SOURCE"),
        help="for a cascade, each model's name and file; or give the router's own log as MODEL",
    )
    add("--labels", action=_Once, metavar="FILE", help=_LABELS)
    add("--label-chance", action=_Once, metavar="FILE", help=_LABEL_CHANCE)
    add("--weights", action=_Once, metavar="FILE", help=_WEIGHTS)
    add("--groups", action=_Once, metavar="FILE", help=_GROUPS)
    add(
        "--max-weight",
        type=float,
        metavar="W",
        help="the largest possible weight (default: the one given to fit)",
    )
    _add_clusters(command)
    add(
        "--state",
        metavar="FILE",
        help="a file that accumulates evidence across batches; it is created if missing",
    )
    add(
        "--new-rows",
        action="store_true",
        help="declare that the state has counted none of these rows; without ids you must",
    )
    add(
        "--replace",
        type=int,
        metavar="N",
        help="let these corrected rows take the place of the state's batch N",
    )
    add("--out", metavar="DIR", help="folder for an HTML report and JSON")
    _add_numbering(command)


def _add_cascade(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--stage",
        action="append",
        nargs=3,
        required=True,
        metavar=("NAME", "PRICE", "SOURCE"),
        help="a model's name, the price of one call, and its file; repeat for each model",
    )
    add("--labels", action=_Once, metavar="FILE", help=_LABELS)
    add(
        "--abstain",
        metavar="PRICE",
        help="allow giving no answer at this price; that does not count as an error",
    )
    target = command.add_mutually_exclusive_group().add_argument
    target("--budget", type=float, metavar="B", help="the highest allowed mean price for a row")
    target(
        "--within",
        type=float,
        metavar="GAP",
        help="certify a mean loss of at most GAP above the baseline's (default: 0.01)",
    )
    target("--risk", type=float, metavar="R", help="certify that the mean loss is at most R")
    add(
        "--baseline",
        metavar="NAME",
        help="the model to match (default: the best, or without labels the most expensive)",
    )
    add("--delta", type=float, metavar="D", help=_DELTA)
    add("--max-loss", type=float, metavar="L", help=_MAX_LOSS)
    _add_per(command)
    add("--out", metavar="CASCADE.json", help="the JSON file to write")
    add("--report", metavar="DIR", help="folder for an HTML report, its plot and JSON")
    add("--seed", type=int, default=0, help="the seed for splitting rows (default: 0)")
    _add_clusters(command)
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
        help="a model's name and its outputs so far; repeat for each model that has been run",
    )
    add("--out", metavar="ROUTES.csv", required=True, help=_OUT)
    _add_stage_reading(command)


def _add_stage_reading(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--features",
        action=_Once,
        metavar="FILE",
        help="features of each row that are known before any model is called",
    )
    add(
        "--kind", choices=KINDS, metavar="KIND", help=f"the type of the outputs: {', '.join(KINDS)}"
    )
    add("--classes", metavar="A,B,...", help="names for the classes, in order")
    _add_table_reading(command)


def _add_inputs(command: argparse.ArgumentParser, optional: bool = False) -> None:
    add = command.add_argument
    add("model", metavar="MODEL", nargs="?" if optional else None, help=_MODEL)
    add(
        "--reference",
        action=_Once,
        metavar="FILE",
        help="a stronger model's outputs, people's votes, or one person's answers",
    )
    add(
        "--features",
        action=_Once,
        metavar="FILE",
        help="features of each row, such as embeddings, for a learned score",
    )
    add(
        "--kind",
        choices=KINDS,
        metavar="KIND",
        help=f"the type of the model's outputs: {', '.join(KINDS)}",
    )
    add(
        "--reference-kind",
        choices=KINDS,
        metavar="KIND",
        help="the type of the reference's outputs",
    )
    add("--classes", metavar="A,B,...", help="names for the model's columns")
    add("--reference-classes", metavar="A,B,...", help="names for the reference's columns")
    _add_table_reading(command)


def _add_table_reading(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="say whether the first line of a table is a header",
    )
    add("--decimal", choices=CHOICES["decimal"], help="say which decimal mark a table uses")
    add("--na", choices=CHOICES["na"], help="say what NA or None means among answers and labels")
    add("--id-column", metavar="NAME", help="the column that identifies rows (default: id)")
    add(
        "--align",
        choices=CHOICES["align"],
        help="match rows of different files by id or by position, or keep only the shared ids",
    )


def _add_labels(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--labels", action=_Once, metavar="FILE", help=_LABELS)
    add("--label-chance", action=_Once, metavar="FILE", help=_LABEL_CHANCE)
    add(
        "--loss", choices=LOSSES, default="zero_one", help="the loss to measure (default: zero_one)"
    )
    _add_numbering(command)
    add(
        "--lam",
        type=float,
        default=2.0,
        help="the Bhattacharyya score's parameter, above 1; larger is more like KL (default: 2)",
    )
    add(
        "--seed",
        type=int,
        default=0,
        help="the seed for resampling and splitting rows (default: 0)",
    )
    add(
        "--costs",
        action=_Once,
        metavar="FILE",
        help="the cost of each error, with true classes as rows and predicted ones as columns",
    )
    add("--weights", action=_Once, metavar="FILE", help=_WEIGHTS)
    apart = command.add_mutually_exclusive_group().add_argument
    apart("--groups", action=_Once, metavar="FILE", help=_GROUPS)
    apart("--per-class", action="store_true", help="treat each predicted class as a group")
    _add_clusters(command)


def _add_per(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--per",
        choices=("row", "cluster"),
        help="what counts equally in a certificate on clusters (default: the cluster, given ids)",
    )


def _add_clusters(command: argparse.ArgumentParser) -> None:
    add = command.add_mutually_exclusive_group().add_argument
    add(
        "--clusters",
        action=_Once,
        metavar="FILE",
        help="an id for each row, shared by rows that depend on each other, such as one patient's",
    )
    add(
        "--no-clusters",
        dest="clusters",
        action="store_const",
        const=False,
        help="treat all rows as independent, even if ids repeat",
    )


def _add_numbering(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--label-base", type=int, choices=(0, 1), help="the number of the first class (default: 0)")
    add("--ignore-label", type=int, metavar="N", help="leave out rows with this label")
    add(
        "--other-label",
        metavar="A,B,...",
        help="labels that are out of scope, so that any answer is an error",
    )


# Each command's name, its summary, and what adds its arguments.
_COMMANDS = (
    ("demo", "train small models on digits, compare scores and fit a cascade", _add_demo),
    ("compare", "find which score ranks a model's errors best", _add_compare),
    ("verify", "check each statement of the papers numerically", _add_verify),
    ("fit", "choose a threshold and save a rejector", _add_fit),
    ("apply", "decide on new rows with a saved rejector", _add_apply),
    (
        "cascade",
        "find the cheapest way to combine several models, and save it as a router",
        _add_cascade,
    ),
    ("route", "say which model each new row needs, using a saved router", _add_route),
    ("evaluate", "check a saved rejector or cascade on new rows", _add_evaluate),
)
