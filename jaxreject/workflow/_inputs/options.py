"""The settings for reading inputs."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, TypedDict

from jaxreject._core.choices import CHOICES


class ReadOptions(TypedDict, total=False):
    """Keyword arguments that settle how inputs are read; each is also a flag of the command.

    - `kind`, `reference_kind`: "logits", "log-probabilities", "probabilities", "percentages" or
      "counts"; found from the values by default.
    - `classes`: names for the model's columns, such as a scikit-learn model's `classes_`.
    - `label_base`: the number of the first class, 0 or 1.
    - `ignore_label`: rows with this label, such as padding, are left out.
    - `header`: whether a first row that could be data is a header.
    - `decimal`: "point" or "comma", where a number could be read either way.
    - `id_column`: the column that names the rows, if it is not called id.
    - `align`: "id" matches rows by a pandas index too; "position" ignores ids; "shared" keeps
      only the rows whose ids every input has, and counts the rest.
    - `reference_classes`: names for the reference's columns, if they are in another order.
    """

    kind: str | None
    reference_kind: str | None
    classes: Sequence[Any] | None
    label_base: int | None
    ignore_label: int | None
    header: bool | None
    decimal: str | None
    id_column: str | None
    align: str | None
    reference_classes: Sequence[Any] | None


class Expected(NamedTuple):
    """What a saved rejector was fitted on."""

    classes: int | None = None
    titles: Sequence[str] | None = None
    kind: str | None = None
    reference_kind: str | None = None
    column_class: int = 1
    log_columns: dict[str, str | None] | None = None
    features: int | None = None
    feature_names: Sequence[str] | None = None
    columns: int | None = None  # of the model's outputs
    insisted: Collection[str] = ()  # the inputs whose kind was given against the look of them
    words: bool = False  # whether a log's predictions were text
    grades: dict[str, str | None] | None = None  # their fitted titles, if a log's are wanted
    beside: Collection[str] = ()  # the titles of the weights and groups that were fitted
    masked: bool = False  # whether weights may excuse a blank label


def class_names(given: Sequence[Any] | None) -> tuple[str, ...] | None:
    if given is None:
        return None
    titles = tuple(str(x).strip() for x in (given.split(",") if isinstance(given, str) else given))
    if len(set(titles)) != len(titles):
        raise ValueError(f"classes must be {len(titles)} different names")
    return titles


def check(options: ReadOptions) -> None:
    for name, value in options.items():
        if name not in ReadOptions.__annotations__:
            raise TypeError(f"unexpected keyword argument {name!r}")
        if name in CHOICES and value not in (None, *CHOICES[name]):
            raise ValueError(f"{name} must be one of {CHOICES[name]}, not {value!r}")
