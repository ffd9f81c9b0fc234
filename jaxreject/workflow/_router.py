"""A fitted cascade, with all that is needed to read its models' new outputs."""

import os
from typing import Any

import msgspec
import numpy as np

from jaxreject.cascades import Cascade
from jaxreject.workflow._saved import files, rules, schemas


class Router:
    """The result of `cascade`, from the `content` of its file.

    `names` and `prices` are the stages', in order. `cascade` is the pure `cascades.Cascade`, for a
    service; it takes words as their numbers in `answers`. `fitted` records how it was chosen, and
    is what `--json` prints.
    """

    def __init__(self, content: dict[str, Any]) -> None:
        if problem := files.fault(content, schemas.Cascade2):
            raise ValueError(problem)
        saved = self._saved = msgspec.convert(content, schemas.Cascade2)
        _check_stages(saved)
        count = len(saved.stages)
        self.names = [x.name for x in saved.stages]
        self.prices = [x.price for x in saved.stages]
        self.answers, self.fitted = saved.answers, saved.fitted
        rule, fallback = rules.from_schema(saved.rule, count), np.array(saved.fallback, np.int32)
        self.cascade = Cascade(rule, fallback, np.zeros(count, bool))

    def __repr__(self) -> str:
        return f"<Router of {', '.join(self.names)}>"

    def to_dict(self) -> dict[str, Any]:
        """The content of the file."""
        return dict(msgspec.to_builtins(self._saved))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one JSON file. If that fails, a file already there stays whole.

        Args:
            path: The file.
        """
        files.write(path, self.to_dict())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Router":
        """Read a file that `save` wrote. A damaged or newer one raises ValueError.

        Args:
            path: The file.

        Returns:
            The router.
        """
        content = files.content_of(path, "cascade")
        try:
            return cls(content)
        except ValueError as error:
            raise ValueError(f"{path} is damaged: {error}") from error


def schema_of(router: Router) -> schemas.Cascade2:
    return router._saved


def _check_stages(saved: schemas.Cascade2) -> None:
    count = len(saved.stages)
    if len({x.name for x in saved.stages}) < count:
        raise ValueError("two stages share a name")
    if sorted(saved.fallback) != list(range(count)):
        raise ValueError("fallback must list every stage once")
    if saved.class_names and max(len(saved.class_names), 2) != saved.classes:
        raise ValueError("class_names must have one name a class")
    for stage in saved.stages:
        if stage.kind not in ("log", "abstain") and saved.classes is None:
            raise ValueError(f"{stage.name} gives {stage.kind}, so classes cannot be null")
        if ("price" in stage.log_columns) != (stage.mean_price is not None):
            raise ValueError(f"{stage.name} needs a mean_price just if its log has a price")
