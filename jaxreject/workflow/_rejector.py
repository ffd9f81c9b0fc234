"""A fitted rejector, and its file."""

import dataclasses
import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxreject.workflow import _learned
from jaxreject.workflow._inputs.options import KINDS
from jaxreject.workflow._scoring import MODEL_SCORES, REFERENCE_SCORES
from jaxreject.workflow._write import atomic

FORMAT_VERSION = 1
SCORES = MODEL_SCORES + REFERENCE_SCORES + _learned.NAMES
_OPTIONAL = {"network", "class_names"}
_MAX_BYTES = 2**26


@dataclasses.dataclass(frozen=True)
class Rejector:
    """All that is needed to decide on new rows.

    `fitted` records how it was chosen, and `network` holds the weights of a learned score.
    """

    score: str
    threshold: float
    classes: int
    kind: str
    reference_kind: str | None = None
    lam: float = 2.0
    temperature: float = 1.0
    fitted: dict[str, Any] = dataclasses.field(default_factory=dict)
    network: dict[str, Any] | None = dataclasses.field(default=None, repr=False)
    class_names: list[str] | None = None

    def __post_init__(self) -> None:
        rules: dict[str, Callable[[Any], bool]] = {
            "score": lambda x: x in SCORES,
            "threshold": lambda x: _is_number(x) and not math.isnan(x),
            "classes": lambda x: isinstance(x, int) and x >= 2,
            "kind": lambda x: x in KINDS,
            "reference_kind": lambda x: x in KINDS or (x is None and not self.needs_reference),
            "lam": lambda x: _is_number(x) and 1 < x < math.inf,
            "temperature": lambda x: _is_number(x) and 0 < x < math.inf,
            "fitted": lambda x: isinstance(x, dict),
            "class_names": lambda x: x is None or _are_names(x, self.classes),
            "network": lambda x: (x is not None) == (self.score in _learned.NAMES),
        }
        for name, holds in rules.items():
            if not holds(getattr(self, name)):
                raise ValueError(f"{name} cannot be {getattr(self, name)!r:.60}")

        if self.network is not None:
            _learned.from_plain(self.network, self.classes)

    @property
    def needs_reference(self) -> bool:
        """Whether `apply` must be given the reference."""
        return self.score in REFERENCE_SCORES

    def to_dict(self) -> dict[str, Any]:
        """The content of the file. JSON has no infinity, so such a threshold is a string."""
        threshold = self.threshold if math.isfinite(self.threshold) else str(self.threshold)
        content = {k: x for k, x in dataclasses.asdict(self).items() if k not in _OPTIONAL or x}
        return {"format_version": FORMAT_VERSION, **content, "threshold": threshold}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one JSON file. If that fails, a file already there stays whole."""
        with atomic(path) as file:
            file.write(json.dumps(self.to_dict(), indent=2, allow_nan=False).encode() + b"\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Rejector":
        """Read a file that `save` wrote. A damaged or newer one raises ValueError."""
        if not os.path.isfile(path):
            raise ValueError(f"{path}: no such file")
        if os.path.getsize(path) > _MAX_BYTES:
            raise ValueError(f"{path} is too large to be a rejector; the rejector comes first")
        try:
            content = json.loads(Path(path).read_bytes())
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path} is damaged, or is not a rejector: it is not JSON") from error
        version = content.pop("format_version", None) if isinstance(content, dict) else None
        if type(version) is not int or version < 1:
            raise ValueError(f"{path} is not a rejector: it has no valid format_version")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"{path} has format version {version}, newer than this jaxreject reads "
                f"({FORMAT_VERSION}); upgrade jaxreject"
            )
        # No default may stand in for a lost field, and no unknown field may be passed over.
        if odd := (content.keys() ^ {field.name for field in dataclasses.fields(cls)}) - _OPTIONAL:
            raise ValueError(f"{path} is damaged: missing or unknown {', '.join(sorted(odd))}")
        if content["threshold"] in ("inf", "-inf"):
            content["threshold"] = float(content["threshold"])
        try:
            return cls(**content)
        except (ValueError, OverflowError) as error:
            raise ValueError(f"{path} is damaged: {error}") from error


def _are_names(x: Any, count: int) -> bool:
    """One title a class, or that of the lone column that stands for two."""
    texts = isinstance(x, list) and all(isinstance(y, str) for y in x)
    return texts and len({*x}) == len(x) > 0 and max(len(x), 2) == count


def _is_number(x: Any) -> bool:
    return isinstance(x, int | float) and not isinstance(x, bool)
