"""The record of a fit: its target, its figures, and what new rows are checked against.

Every field has a default, for files that were saved without it.
"""

from typing import Annotated, Literal, NotRequired, TypedDict

from msgspec import UNSET, Meta, Struct, UnsetType, field

from jaxreject._core.groups import Figures

_Count = Annotated[int, Meta(ge=0)]
_Per = Literal["row", "cluster"]  # what counts equally in a certificate on clusters
_Pair = Annotated[list[float], Meta(min_length=2, max_length=2)]


class Input(TypedDict):
    """What an input was taken to be."""

    name: str
    kind: str
    notes: str


class Profile(TypedDict):
    """Of the fitted rows: the shares below their scores' deciles, and by prediction."""

    rows: float
    edges: list[float]
    below: list[float]
    predicted: dict[str, float]
    stage: NotRequired[str]  # of a cascade, whose outputs these are


class Certified(TypedDict):
    """By group, or for "all": the bound where there is one, and the share that was accepted."""

    bound: dict[str, float]
    coverage: dict[str, float]


class Target(Struct, frozen=True, omit_defaults=True):
    """One of the first six, with the settings of its certificate if it has one."""

    coverage: float | None = None
    cost: float | None = None
    budget: float | None = None
    within: float | None = None
    risk: float | None = None
    miss_rate: dict[str, float] | None = None
    delta: float | None = None
    max_weight: float | None = None
    max_loss: Annotated[float, Meta(gt=0)] | None = None

    @property
    def is_certified(self) -> bool:
        return bool(self.delta or self.risk or self.miss_rate)


class RejectorRecord(Struct):
    """The figures are over the `rows` that set the threshold. Tuning took the `separate_rows`."""

    target: Target = Target()
    rows: _Count = 0
    separate_rows: _Count = 0
    labelled: _Count | UnsetType = UNSET  # of the `rows`
    loss: Literal["zero_one", "log_loss", "brier", "costs", "logged"] = "zero_one"
    judged_by: Literal["labels", "log", "reference"] | None = None
    weighted: bool = False
    padded: bool | UnsetType = UNSET  # whether padding was left out of several axes of rows
    clusters: _Count | UnsetType = UNSET  # among all the rows, unless those were independent
    per: _Per | UnsetType = UNSET
    cluster_column: str | UnsetType = UNSET  # the title of their ids
    other_label: list[str] | UnsetType = UNSET  # of a policy that was fitted on arrays
    missed: dict[str, int] | UnsetType = UNSET  # the number of each class that has a miss rate
    inputs: dict[str, Input] = {}
    score_range: _Pair | UnsetType = UNSET  # of a log
    coverage: float | None = None
    risk: float | None = None
    accuracy: float | None = None
    reference_accuracy: float | UnsetType = UNSET
    cascade_accuracy: float | UnsetType = UNSET
    cascade_loss: float | UnsetType = UNSET
    by_class: dict[str, Figures] | None = None
    by_group: dict[str, Figures] | None = None
    warnings: list[str] = []
    profile: Profile | None = None
    certificate: Certified | UnsetType = UNSET


class StageFigures(Struct):
    """A stage alone; and the shares of the rows that it saw first, was called on, and answered."""

    price: float
    loss: float
    failed: float
    first: float
    called: float
    answered: float
    accuracy: float | UnsetType = UNSET


class FrontierPoint(Struct):
    price: float
    loss: float
    budget: float
    accuracy: float | UnsetType = UNSET


class RouterRecord(Struct):
    """The router's figures are over the `measured_rows`, but a budget's `loss` is held out."""

    target: Target = Target()
    judged_by: Literal["labels", "log", "baseline"] = "labels"
    loss_name: Literal["zero_one", "logged"] = "zero_one"
    rows: _Count = 0
    measured_rows: _Count = 0
    clusters: _Count | UnsetType = UNSET
    per: _Per | UnsetType = UNSET
    cluster_column: str | UnsetType = UNSET  # the title of their ids
    certified: bool = False
    loss: float = 0.0
    price: float = 0.0
    price_interval: _Pair = field(default_factory=lambda: [0.0, 0.0])
    baseline: str = ""
    baseline_loss: float = 0.0
    baseline_price: float = 0.0
    stages: dict[str, StageFigures] = {}
    frontier: list[FrontierPoint] = []
    inputs: dict[str, Input] = {}
    score_ranges: dict[str, _Pair] = {}  # of the logs
    profile: Profile | None = None  # of the stage that sees every row, if there is one
    accuracy: float | UnsetType = UNSET
    warnings: list[str] = []
