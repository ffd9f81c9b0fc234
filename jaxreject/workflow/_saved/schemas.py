"""The formats of a saved rejector or cascade. A released one never changes its meaning.

Each format is the one before with further fields, so `files.migrated` only adds some. `type` tells
a rejector from a cascade. Unknown fields are refused, so a reader that cannot honour one stops.
"""

import sys
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field

from jaxreject._core.choices import Kind
from jaxreject.workflow._inputs.spec import Reading
from jaxreject.workflow._saved.records import RejectorRecord, RouterRecord

VERSION = 4  # the one that is written
_LARGEST = sys.float_info.max
_Weight = Annotated[float, Meta(ge=-3.5e38, le=3.5e38)]
_Threshold = Annotated[float, Meta(ge=-_LARGEST, le=_LARGEST)] | Literal["inf", "-inf"]
_Classes = Annotated[int, Meta(ge=2)]
_Lam = Annotated[float, Meta(gt=1, le=_LARGEST)]
_Temperature = Annotated[float, Meta(gt=0, le=_LARGEST)]


class Network(Struct, forbid_unknown_fields=True):
    origin: list[_Weight]
    mean: list[_Weight]
    factor: list[_Weight]
    hidden: list[list[_Weight]]
    hidden_bias: list[_Weight]
    output: list[list[_Weight]]
    output_bias: list[_Weight]
    knots: Annotated[list[_Weight], Meta(min_length=2)] | None = None


class Stack(Struct, forbid_unknown_fields=True):
    fallback: _Weight
    knots: list[_Weight]
    levels: list[_Weight]
    low: list[_Weight]
    high: list[_Weight]
    slopes: list[_Weight]
    splits: list[list[_Weight]]
    cuts: list[list[_Weight]]
    leaves: list[list[_Weight]]


class Novelty(Struct, forbid_unknown_fields=True):
    centre: list[_Weight]
    known: str
    fitted: str
    blend: Stack


class SavedReading(Reading, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A file keeps three facts of its policy or cascade beside the options of reading."""

    length: int = 1  # that the clusters on a first axis were padded to
    float64: bool = False  # whether float32 would tie a rejector's logged scores
    origins: dict[str, float] = field(default_factory=dict)  # from which a stage is measured


class RejectorFitted(RejectorRecord):
    """Some of the `Spec` stands beside the record."""

    label_base: Literal[0, 1] = 0
    beside: list[str] = field(default_factory=list)
    insisted: list[str] = field(default_factory=list)
    columns: Annotated[int, Meta(ge=1)] | UnsetType = UNSET
    classes: list[str] | UnsetType = UNSET  # the names of a log's
    grades: dict[str, str | None] | UnsetType = UNSET


class RouterFitted(RouterRecord):
    grades: dict[str, dict[str, str | None]] = field(default_factory=dict)


class SavedRejector(Struct, forbid_unknown_fields=True):
    format_version: Literal[4]
    type: Literal["rejector"]
    score: str
    threshold: _Threshold
    classes: _Classes | None
    kind: Literal[Kind, "log"]
    reference_kind: Kind | None
    lam: _Lam
    temperature: _Temperature
    fitted: RejectorFitted
    loss: str
    column_class: Literal[0, 1]
    reading: SavedReading = SavedReading()
    class_names: list[str] | None = None
    log_columns: dict[Literal["confidence", "score", "prediction"], str | None] | None = None
    features: Annotated[int, Meta(ge=1)] | None = None
    feature_names: list[str] | None = None
    grouped_by: Literal["group", "class"] | None = None
    thresholds: Annotated[dict[str, _Threshold], Meta(min_length=1)] | None = None
    costs: list[list[Annotated[float, Meta(ge=0, le=1e30)]]] | None = None
    network: Network | None = None
    stack: Stack | None = None
    novelty: Novelty | None = None


MOST_STAGES = 16
_Finite = Annotated[float, Meta(ge=-_LARGEST, le=_LARGEST)]
_Index = Annotated[int, Meta(ge=0)]
_Role = Literal["confidence", "score", "prediction", "correct", "loss", "price"]
_Answer = Annotated[int, Meta(ge=0, le=2**24)]


class Stage(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One stage of a cascade, and how its new outputs are read."""

    name: Annotated[str, Meta(pattern=r"^[^+]+$")]
    price: Annotated[float, Meta(ge=0, le=1e30)]
    kind: Literal[Kind, "log", "abstain"]
    log_columns: dict[_Role, str | None] = {}
    words: bool = False
    titles: list[str] | None = None
    columns: Annotated[int, Meta(ge=1)] | None = None
    column_class: Literal[0, 1] = 1
    insisted: bool = False
    label_base: Literal[0, 1] | None = None
    mean_price: Annotated[float, Meta(ge=0, le=_LARGEST)] | None = None
    least_score: _Finite | None = None  # a lower one is a failed call


class Chain(Struct, tag="chain", forbid_unknown_fields=True):
    order: Annotated[list[_Index], Meta(min_length=1)]
    thresholds: list[_Weight | Literal["inf"]]


class Hints(Struct, forbid_unknown_fields=True):
    mean: Annotated[list[_Weight], Meta(min_length=1)]
    factor: list[_Weight]
    weights: list[list[_Weight]]


class Node(Struct, forbid_unknown_fields=True):
    """For each option, a weight for each column that is known once these stages are `seen`."""

    seen: list[_Index]
    options: Annotated[list[_Index], Meta(min_length=1)]
    weights: list[list[_Weight]]


class Learned(Struct, tag="learned", forbid_unknown_fields=True):
    stages: Annotated[list[_Index], Meta(min_length=1)]
    edges: list[Annotated[list[_Weight], Meta(max_length=1000)]]
    place: list[list[_Weight]]
    classes: Annotated[list[_Answer], Meta(max_length=100)] | None
    hints: Hints | None
    nodes: Annotated[list[Node], Meta(min_length=1, max_length=1000)]


class SavedCascade(Struct, forbid_unknown_fields=True):
    format_version: Literal[4]
    type: Literal["cascade"]
    stages: Annotated[list[Stage], Meta(min_length=2, max_length=MOST_STAGES)]
    classes: _Classes | None
    class_names: list[str] | None
    label_base: Literal[0, 1]
    answers: dict[str, _Answer]
    feature_names: list[str] | None
    fitted: RouterFitted
    fallback: list[_Index]
    rule: Chain | Learned
    reading: SavedReading
    worst_loss: _Finite | None = None  # of a row without an answer, if not max_loss or 1
