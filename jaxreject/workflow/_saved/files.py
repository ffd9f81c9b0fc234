"""Reading and writing a saved file, and bringing one of an earlier format up to the current one."""

import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from jaxreject.workflow._formats.writing import write_json
from jaxreject.workflow._saved.schemas import VERSION, SavedRejector

T = TypeVar("T")
_MAX_BYTES = 2**26
_DATABASE = b"SQLite format 3"
_COMMANDS = {"rejector": "jaxreject apply", "cascade": "jaxreject route", "monitor": "--state"}
_IMPLIED_IN_1: dict[str, Any] = {"type": "rejector", "loss": "zero_one", "column_class": 1}
_LAST_BITS = 5e-6  # relative; what another kernel or batch size can do to a score


def write(path: str | os.PathLike[str], content: dict[str, Any]) -> None:
    if len(json.dumps(content, indent=2)) >= _MAX_BYTES:
        raise ValueError(f"{path} would be over {_MAX_BYTES >> 20} MiB; use fewer features")
    write_json(path, content)


def read(path: str | os.PathLike[str], kind: str | None) -> dict[str, Any]:
    """The content of a "rejector", a "cascade" or a "monitor"; or of either of the first two."""
    wanted = kind or "rejector or cascade"
    if not os.path.isfile(path):
        raise ValueError(f"{path}: no such file")
    if os.path.getsize(path) > _MAX_BYTES:
        raise ValueError(f"{path} is too large to be a {wanted}; the {wanted} comes first")
    held_bytes = Path(path).read_bytes()
    try:
        content = json.loads(held_bytes)
    except (ValueError, RecursionError) as error:
        if held_bytes.startswith(_DATABASE):
            raise ValueError(f"{path} is a monitor, not a {wanted}; give it to --state") from error
        raise ValueError(f"{path} is damaged, or is not a {wanted}: it is not JSON") from error
    version = content.get("format_version") if isinstance(content, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError(f"{path} is not a {wanted}: it has no valid format_version")
    if version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, newer than this jaxreject reads ({VERSION}); "
            "upgrade jaxreject"
        )
    held = content["type"] if content.get("type") in tuple(_COMMANDS) else "rejector"
    if held not in wanted:
        raise ValueError(f"{path} is a {held}, not a {wanted}; give it to {_COMMANDS[held]}")
    return dict(content)


def load(path: str | os.PathLike[str], kind: str, build: Callable[[dict[str, Any]], T]) -> T:
    content = read(path, kind)
    try:
        return build(migrated(content))
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def migrated(content: dict[str, Any]) -> dict[str, Any]:
    """A rejector or a cascade in the current format, one step after another."""
    if content.get("type") == "monitor":  # which `state` turns into a database
        return content
    is_first = content.get("format_version") == 1
    if content.get("format_version") in (1, 2):
        content = _from_format_2(content)
    if content.get("format_version") == 3:
        content = _from_format_3(content)
    if is_first:
        content = _from_format_1(content)
    return content


def _from_format_2(content: dict[str, Any]) -> dict[str, Any]:
    later = content.keys() & {"reading", "stack"}
    if later:
        raise ValueError(f"format {content['format_version']} has no field {min(later)}")
    return content | {"format_version": 3, "reading": {"rules": 2}}


def _from_format_3(content: dict[str, Any]) -> dict[str, Any]:
    """Format 3 names the rules of an earlier format by its number, and format 4 spells them out."""
    content = content | {"format_version": 4}
    reading = content.get("reading")
    if not isinstance(reading, dict):
        return content
    if content.get("type") == "rejector" and _had_padding(content.get("fitted"), reading):
        content["fitted"] = content["fitted"] | {"padded": True}
    if reading.get("rules") not in (2, 3):
        return content
    content["reading"] = {name: value for name, value in reading.items() if name != "rules"}
    if reading["rules"] == 2:
        content["reading"] |= {"renormalise": True, "answers_by_value": True}
    if "belongs to the first class" in _reference_notes(content):
        content["reading"]["reference_class"] = 0
    return content


def _had_padding(fitted: object, reading: dict[str, Any]) -> bool:
    """Whether a fit of format 3 had several axes of rows, and a way to mark some as absent."""
    if not isinstance(fitted, dict) or reading.get("length", 1) == 1:
        return False
    return bool(fitted.get("weighted")) or reading.get("ignore_label") is not None


def _reference_notes(content: dict[str, Any]) -> str:
    """How the reference was read, which a file before format 4 says only in words."""
    try:
        return str(content["fitted"]["inputs"]["reference"]["notes"])
    except (KeyError, TypeError):
        return ""


def checked(content: dict[str, Any], schema: type[T]) -> T:
    try:
        return msgspec.convert(content, schema)
    except msgspec.ValidationError as error:
        what, _, where = str(error).partition(" - at ")
        if where:
            raise ValueError(f"{where.strip('`$.')} cannot be as it is: {what}") from None
        raise ValueError(f"a field is missing or unknown: {what}") from None


def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """A format 1 file that records its rows but not its inputs has its threshold on a tie's edge.

    For a risk that is the least rejected score; otherwise it is the float after the last accepted
    one. A score's last bit would then move the whole tie, so the threshold steps into the gap.
    """
    if later := content.keys() & _IMPLIED_IN_1:
        raise ValueError(f"format 1 has no field {min(later)}")
    content = content | _IMPLIED_IN_1
    saved = checked(content, SavedRejector)
    on_edge = "separate_rows" in content["fitted"] and "inputs" not in content["fitted"]
    if on_edge and math.isfinite(edge := float(saved.threshold)):
        step = _LAST_BITS * abs(edge)
        content["threshold"] = edge + step if saved.fitted.target.risk is None else edge - step
    return content
