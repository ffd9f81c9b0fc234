"""The formats of a saved rejector or cascade. A released one never changes its meaning.

Format 2 is format 1 with further fields, so a program that reads `score` or `threshold` reads
both. Its `type` tells a rejector from a cascade. A field that changes decisions is
added as an optional one: unknown fields are refused, so a reader that cannot honour it stops.
"""

import sys
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

_LARGEST = sys.float_info.max
_Weight = Annotated[float, Meta(ge=-3.5e38, le=3.5e38)]
_Kind = Literal["logits", "log-probabilities", "probabilities", "percentages", "counts"]
_Threshold = Annotated[float, Meta(ge=-_LARGEST, le=_LARGEST)] | Literal["inf", "-inf"]
_Classes = Annotated[int, Meta(ge=2)]
_Lam = Annotated[float, Meta(gt=1, le=_LARGEST)]
_Temperature = Annotated[float, Meta(gt=0, le=_LARGEST)]


class Network1(Struct, forbid_unknown_fields=True):
    origin: list[_Weight]
    mean: list[_Weight]
    factor: list[_Weight]
    hidden: list[list[_Weight]]
    hidden_bias: list[_Weight]
    output: list[list[_Weight]]
    output_bias: list[_Weight]


class Network2(Network1):
    knots: Annotated[list[_Weight], Meta(min_length=2)] | None = None


class Format1(Struct, forbid_unknown_fields=True):
    format_version: Literal[1]
    score: Literal[
        "least_confidence",
        "entropy",
        "margin",
        "kl",
        "bhattacharyya",
        "expected_error",
        "learned",
        "learned_reference",
    ]
    threshold: _Threshold
    classes: _Classes
    kind: _Kind
    reference_kind: _Kind | None
    lam: _Lam
    temperature: _Temperature
    fitted: dict[Any, Any]
    network: Network1 | None = None
    class_names: list[str] | None = None


class Format2(Struct, forbid_unknown_fields=True):
    format_version: Literal[2]
    type: Literal["rejector"]
    score: str
    threshold: _Threshold
    classes: _Classes | None
    kind: Literal[_Kind, "log"]
    reference_kind: _Kind | None
    lam: _Lam
    temperature: _Temperature
    fitted: dict[Any, Any]
    loss: str
    column_class: Literal[0, 1]
    network: Network2 | None = None
    class_names: list[str] | None = None
    log_columns: dict[Literal["confidence", "score", "prediction"], str | None] | None = None
    features: Annotated[int, Meta(ge=1)] | None = None
    feature_names: list[str] | None = None
    grouped_by: Literal["group", "class"] | None = None
    thresholds: Annotated[dict[str, _Threshold], Meta(min_length=1)] | None = None
    costs: list[list[Annotated[float, Meta(ge=0, le=1e30)]]] | None = None


FORMATS = {1: Format1, 2: Format2}


_Index = Annotated[int, Meta(ge=0)]
_Role = Literal["confidence", "score", "prediction", "correct", "loss", "price"]
_Answer = Annotated[int, Meta(ge=0, le=2**24)]


class Stage(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One stage of a cascade, and how its new outputs are read."""

    name: Annotated[str, Meta(pattern=r"^[^+]+$")]
    price: Annotated[float, Meta(ge=0, le=1e30)]
    kind: Literal[_Kind, "log", "abstain"]
    log_columns: dict[_Role, str | None] = {}
    words: bool = False
    titles: list[str] | None = None
    columns: Annotated[int, Meta(ge=1)] | None = None
    column_class: Literal[0, 1] = 1
    insisted: bool = False
    label_base: Literal[0, 1] | None = None
    mean_price: Annotated[float, Meta(ge=0, le=_LARGEST)] | None = None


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


class Cascade2(Struct, forbid_unknown_fields=True):
    format_version: Literal[2]
    type: Literal["cascade"]
    stages: Annotated[list[Stage], Meta(min_length=2, max_length=16)]
    classes: _Classes | None
    class_names: list[str] | None
    label_base: Literal[0, 1]
    answers: dict[str, _Answer]
    feature_names: list[str] | None
    fitted: dict[Any, Any]
    fallback: list[_Index]
    rule: Chain | Learned
