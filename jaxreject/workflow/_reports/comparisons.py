"""A comparison of scores as a table and sentences of plain text, for any medium."""

from jaxreject.policies import Comparison, ScoreFigures
from jaxreject.workflow._reports import words
from jaxreject.workflow._reports.tables import Table

COVERAGE = "0.8"  # the one at which the risk is shown
_DEFERRED = "0.3"  # the share at which a cascade is shown


def baseline(result: Comparison) -> str:
    return next(iter(result.scores))


def distinct(result: Comparison) -> dict[str, ScoreFigures]:
    """The scores, without those that rank like another."""
    return {name: figures for name, figures in result.scores.items() if name not in result.alike}


def any_needs_reference(result: Comparison) -> bool:
    return any(figures.needs_reference for figures in result.scores.values())


def starred(result: Comparison, name: str) -> str:
    """A score's name, with an asterisk if it needs the reference."""
    return f"{name} *" if result.scores[name].needs_reference else name


def summary(result: Comparison) -> list[str]:
    parts = [_size(result)]
    if result.accuracy is not None:
        accuracy = f"{words.accuracy_words(result.judged_by)} {result.accuracy:.2%}"
        if result.reference_accuracy is not None:
            accuracy += f", reference {result.reference_accuracy:.2%}"
        parts.append(accuracy)
    if result.weighted:
        parts.append("every figure is weighted")
    if result.loss != "zero_one":
        parts.append(f"{words.mean_loss_words(result.loss)} {words.four_digits(result.mean_loss)}")
    if any_needs_reference(result):
        parts.append(f"lam {result.lam:g}")
    return ["; ".join(parts), *words.about_truth(result.judged_by)]


def _size(result: Comparison) -> str:
    size = words.counted(result.rows, result.clusters)
    if result.ignored_rows:
        size += f" ({result.ignored_rows} more ignored)"
    if result.classes:
        size += f", {result.classes} classes"
    return size


def scores_heading(result: Comparison) -> str:
    loss = words.loss_words(result.loss, result.judged_by)
    return f"{words.capitalised(loss)} among accepted rows; lower is better"


def one_threshold(result: Comparison) -> str:
    return f"With one threshold on {result.recommended} that accepts 80% of all rows"


def scores(result: Comparison) -> Table:
    """The scores from best to worst, without those that rank like another."""
    header = ["Score", "Verdict", "AURC", "Difference", "AUGRC", "At 80%"]
    if result.cascades:
        header.append("Cascade")
    best_first = sorted(distinct(result), key=lambda name: result.scores[name].aurc)
    return Table(header=header, rows=[_score_row(result, name) for name in best_first], left=2)


def _score_row(result: Comparison, name: str) -> list[str]:
    figures = result.scores[name]
    if name == baseline(result):
        standing, difference = "baseline", ""
    else:
        versus = figures.versus_baseline["aurc"]
        standing = result.scores[name].verdict()
        difference = f"[{versus['low']:+.5f}, {versus['high']:+.5f}]"
    row = [
        starred(result, name),
        standing,
        f"{figures.aurc:.5f}",
        difference,
        f"{figures.augrc:.5f}",
        words.amount(figures.risk[COVERAGE], percent=result.loss == "zero_one"),
    ]
    if result.cascades:
        row.append(_cascade_cell(result, name))
    return row


def _cascade_cell(result: Comparison, name: str) -> str:
    accuracy = result.scores[name].cascade_accuracy
    if result.loss == "zero_one" and accuracy:
        return f"{accuracy[_DEFERRED]:.2%}"
    return words.four_digits(result.cascade_loss[name][_DEFERRED])


def score_notes(result: Comparison) -> list[str]:
    notes = []
    if len(result.scores) > 1:
        notes.append(
            f"Difference: in AURC from {baseline(result)}, as a 95% paired bootstrap interval."
        )
    loss = words.loss_words(result.loss, result.judged_by)
    notes.append(f"At 80%: the {loss} among the 80% of rows that are accepted first.")
    if result.cascades:
        notes.append(f"Cascade: the {cascade_words(result)} with 30% handed to the reference.")
    if any_needs_reference(result):
        notes.append("* Needs the reference on every row, so it saves a cascade nothing.")
    if result.alike:
        notes.append(f"Left out, as they rank alike: {_twins(result.alike)}.")
    return notes


def _twins(alike: dict[str, str]) -> str:
    by_twin: dict[str, list[str]] = {}
    for name, twin in alike.items():
        by_twin.setdefault(twin, []).append(name)
    return "; ".join(f"{', '.join(names)} like {twin}" for twin, names in by_twin.items())


def cascades_show_accuracy(result: Comparison) -> bool:
    """Otherwise they show the mean loss."""
    has_accuracy = any(figures.cascade_accuracy for figures in result.scores.values())
    return result.loss == "zero_one" and has_accuracy


def cascade_words(result: Comparison) -> str:
    if cascades_show_accuracy(result):
        return words.accuracy_words(result.judged_by)
    return words.mean_loss_words(result.loss)
