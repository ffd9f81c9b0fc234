"""How inputs are read: the user's options, and the `Spec` that a fit infers and saves."""

from collections.abc import Sequence
from typing import Any, Literal, TypedDict, cast

import numpy as np
from msgspec import Struct

from jaxreject._core.logs import score_role

MARKS = ("weights", "groups", "clusters", "label_chance")  # the inputs that say how a row counts
LOG = "log"  # the kind of a model that gives one score a row, and no distribution


class ReadOptions(TypedDict, total=False):
    """Keyword arguments that settle how inputs are read; each is also a flag of the command.

    - `kind`, `reference_kind`: "logits", "log-probabilities", "probabilities", "percentages" or
      "counts"; found from the values by default.
    - `classes`: names for the model's columns, such as a scikit-learn model's `classes_`.
    - `label_base`: the number of the first class, 0 or 1.
    - `ignore_label`: rows with this label, such as padding, are left out.
    - `other_label`: one or more labels that are out of scope, so that any answer is an error.
    - `na`: "answer" or "blank", for words such as NA and None among a log's answers or the labels.
    - `header`: whether a first row that could be data is a header.
    - `decimal`: "point" or "comma", where a number could be read either way.
    - `id_column`: the column that names the rows, if it is not called id.
    - `align`: "id" matches rows by a pandas index too; "position" ignores ids; "shared" keeps
      only the rows whose ids every input has, and counts the rest. The labels may lack any ids.
    - `reference_classes`: names for the reference's columns, if they are in another order.

    A saved rejector or cascade remembers them all.
    """

    kind: str | None
    reference_kind: str | None
    classes: Sequence[Any] | None
    label_base: int | None
    ignore_label: int | None
    other_label: Any
    na: str | None
    header: bool | None
    decimal: str | None
    id_column: str | None
    align: str | None
    reference_classes: Sequence[Any] | None


class ModelSpec(Struct, frozen=True):
    """How one model's outputs are read. The `kind` is None if the fit saw no such outputs."""

    kind: str | None
    titles: list[str] | None = None  # of a distribution's columns, in order
    columns: int | None = None  # how many there were
    column_class: int = 1  # the class that a single column belongs to
    insisted: bool = False  # whether the kind was given against the look of the values
    roles: dict[str, str | None] = {}  # the title of each column of a log that deciding reads
    grades: dict[str, str | None] = {}  # that of the column which says how the model did
    words: bool = False  # whether a log's predictions were text
    label_base: int | None = None  # what they were counted from, if that had to be said

    @property
    def score_role(self) -> str | None:
        return score_role(self.roles)

    @property
    def is_unscored(self) -> bool:
        """Whether it is a log with no confidence, such as a person's answers."""
        return self.kind == LOG and self.score_role is None


class Reading(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The options of a fit, and by input how its columns were picked and named."""

    label_base: Literal[0, 1] | None = None
    ignore_label: int | None = None
    other_label: list[str] | None = None
    na: Literal["answer", "blank"] | None = None
    na_answers: list[str] = []  # the words such as None that the labels showed to be answers
    header: bool | None = None
    decimal: Literal["point", "comma"] | None = None
    id_column: str | None = None
    align: Literal["id", "position", "shared"] | None = None
    clusters: Literal["given", "shown", "none"] | None = None  # "shown" by ids or by an axis
    keys: dict[str, str] = {}  # what followed the colon
    aliases: dict[str, dict[str, str]] = {}  # the class of each column's title or position
    top_few: list[str] = []  # the models whose rows may list names that are no classes
    complete: list[str] = []  # those among them whose rows all listed just the classes
    bases: dict[str, Literal[0, 1]] = {}  # what each side counted from, under --label-base 1
    words: list[str] = []  # the labels and the logs whose answers were text
    pair: list[str] = []  # the two labels, if one column was titled after one of them
    label_title: str | None = None  # if it is that of a grade, though the column held classes
    lone_titles: dict[str, str] = {}  # of each single column whose two classes were named
    reference_class: Literal[0, 1] | None = None  # that of its single column, if that had a name
    renormalise: bool = False  # whether what a row lists is scaled to 1, and the rest is no doubt
    answers_by_value: bool = False  # whether text that looks like a number matches by its value


_UNSEEN = ModelSpec(kind=None)


class Spec(Struct, frozen=True):
    """What a fit learned of its inputs, by which new ones are read.

    The `models` are "model" and "reference", or "stage NAME" for each stage of a cascade. Answers
    are numbered by the `classes` if any input had a list of them; if none had, a cascade keeps the
    numbers of its commonest `answers`.
    """

    models: dict[str, ModelSpec]
    classes: int | None = None
    class_names: list[str] | None = None
    label_base: int = 0
    answers: dict[str, int] = {}
    features: int | None = None
    feature_names: list[str] | None = None
    beside: list[str] = []  # the titles of the weights, groups and clusters
    reading: Reading = Reading()

    def options(self, given: ReadOptions) -> ReadOptions:
        """Those that are given now, and otherwise the fit's."""
        reading = self.reading
        label_base = self.label_base or None
        if label_base is None and not self.is_cascade:  # whose stages keep their own
            label_base = reading.label_base
        saved = ReadOptions(
            label_base=label_base,
            ignore_label=reading.ignore_label,
            other_label=reading.other_label,
            na=reading.na,
            decimal=reading.decimal,
            id_column=reading.id_column,
            align=reading.align,
        )
        return saved | cast(ReadOptions, {name: x for name, x in given.items() if x is not None})

    def expected(self, name: str) -> ModelSpec:
        """What is known of this input as a model; nothing, if the fit saw no such model.

        A reference may be a log one day and a distribution the next. Only its kind as a
        distribution is kept, and its classes are the model's.
        """
        fitted = self.models.get(name, _UNSEEN)
        if name != "reference":
            return fitted
        if fitted.kind == LOG:
            return _UNSEEN
        titles = self.models.get("model", _UNSEEN).titles
        return ModelSpec(kind=fitted.kind, titles=titles, insisted=fitted.insisted)

    def has_doubt(self, name: str, is_listing: bool) -> bool:
        """Whether the probability that this model's rows leave out is spread over the classes."""
        return (is_listing or name in self.reading.top_few) and not self.reading.renormalise

    def is_closed(self, name: str) -> bool:
        """Whether each of this model's rows at fit gave every class, and nothing else."""
        reading = self.reading
        saw_rows = any(model.columns for model in self.models.values())
        if reading.renormalise or not saw_rows or not self.expected(name).kind:  # it is not known
            return False
        return name in reading.complete or name not in reading.top_few

    def column_class(self, name: str) -> int:
        """The class that a single column without a title belongs to, in a rejector's input."""
        if name == "reference" and self.reading.reference_class is not None:
            return self.reading.reference_class
        return self.models["model"].column_class

    @property
    def is_cascade(self) -> bool:
        return "model" not in self.models

    @property
    def owner(self) -> str:
        return "the cascade" if self.is_cascade else "the rejector"


def purpose(name: str) -> str:
    """Of an input. Its name is its flag's; or "extra" or "stage", and a name of the user's."""
    return name.partition(" ")[0]


def is_model(name: str) -> bool:
    return purpose(name) in ("model", "reference", "stage")


def listed(given: Any) -> tuple[str, ...]:
    """The names in an option, which may be one text with commas."""
    if given is None:
        return ()
    parts = str(given).split(",") if np.isscalar(given) else given
    titles = tuple(str(part).strip() for part in parts)
    if len(set(titles)) != len(titles):
        raise ValueError(f"classes must be {len(titles)} different names")
    return titles


def told_kind(name: str, options: ReadOptions) -> str | None:
    return options.get("reference_kind") if name == "reference" else options.get("kind")


def kind_flag(name: str) -> str:
    return "--reference-kind" if name == "reference" else "--kind"
