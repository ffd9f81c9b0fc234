"""Between a rejector's fields and its file, in the oldest format that can hold them."""

import json
import math
import os
from pathlib import Path
from typing import Any

import msgspec

from jaxreject.workflow._formats.writing import write_json
from jaxreject.workflow._saved.schemas import FORMATS, Format1, Format2

_MAX_BYTES = 2**26
# What format 1 leaves unsaid: its migration to format 2.
_IMPLIED = {"loss": "zero_one", "column_class": 1}
_COMMANDS = {"rejector": "jaxreject apply", "cascade": "jaxreject route"}
_OPTIONAL = {x.name for x in msgspec.structs.fields(Format2) if not x.required}


def to_content(fields: dict[str, Any]) -> dict[str, Any]:
    """The file's content. Fields that no format can hold raise ValueError."""
    content = {
        name: _plain(x) for name, x in fields.items() if name not in _OPTIONAL or x is not None
    }
    content["threshold"] = _written(content["threshold"])
    if isinstance(content.get("thresholds"), dict):
        content["thresholds"] = {name: _written(x) for name, x in content["thresholds"].items()}
    newer = {"format_version": 2, "type": "rejector", **content}
    if problem := fault(newer, Format2):
        raise ValueError(problem)
    said = {name: x for name, x in content.items() if (name, x) not in _IMPLIED.items()}
    older = {"format_version": 1, **said}
    return newer if fault(older, Format1) else older


def write(path: str | os.PathLike[str], content: dict[str, Any]) -> None:
    if len(json.dumps(content, indent=2)) >= _MAX_BYTES:
        raise ValueError(f"{path} would be over {_MAX_BYTES >> 20} MiB; use fewer features")
    write_json(path, content)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The fields of the rejector in a file of any format."""
    content = content_of(path, "rejector")
    if problem := fault(content, FORMATS[content["format_version"]]):
        raise ValueError(f"{path} is damaged: {problem}")
    fields = {name: x for name, x in content.items() if name not in ("format_version", "type")}
    if fields.get("thresholds"):
        fields["thresholds"] = {name: float(x) for name, x in fields["thresholds"].items()}
    return _IMPLIED | fields | {"threshold": float(content["threshold"])}


def content_of(path: str | os.PathLike[str], kind: str | None) -> dict[str, Any]:
    """The JSON of a "rejector" or a "cascade", or of either, in a format that is known."""
    wanted = kind or "rejector or cascade"
    if not os.path.isfile(path):
        raise ValueError(f"{path}: no such file")
    if os.path.getsize(path) > _MAX_BYTES:
        raise ValueError(f"{path} is too large to be a {wanted}; the {wanted} comes first")
    try:
        content = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged, or is not a {wanted}: it is not JSON") from error
    version = content.get("format_version") if isinstance(content, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError(f"{path} is not a {wanted}: it has no valid format_version")
    if version not in FORMATS:
        raise ValueError(
            f"{path} has format version {version}, newer than this jaxreject reads "
            f"({max(FORMATS)}); upgrade jaxreject"
        )
    found = "cascade" if content.get("type") == "cascade" else "rejector"
    if kind not in (found, None):
        raise ValueError(f"{path} is a {found}, not a {wanted}; give it to {_COMMANDS[found]}")
    return dict(content)


def _written(threshold: Any) -> Any:
    """JSON has no infinity."""
    return str(threshold) if threshold in (math.inf, -math.inf) else threshold


def _plain(value: Any) -> Any:
    """NumPy's scalars and arrays as Python's, which is all that the schema knows."""
    if isinstance(value, dict):
        return {name: _plain(x) for name, x in value.items()}
    return value.tolist() if hasattr(value, "tolist") else value


def fault(content: dict[str, Any], schema: type) -> str | None:
    try:
        msgspec.convert(content, schema)
    except msgspec.ValidationError as error:
        what, _, where = str(error).partition(" - at ")
        if where:
            return f"{where.strip('`$.')} cannot be as it is: {what}"
        return f"a field is missing or unknown: {what}"
    return None
