"""Arrays as a source: a single one, some of an archive's, or a dict of them by role."""

import dataclasses
from collections.abc import Mapping

from jaxreject._core.logs import score_role
from jaxreject.workflow._formats.arrays import Archive, Lazy
from jaxreject.workflow._inputs import logs, names
from jaxreject.workflow._inputs.opened import Arrays, Input
from jaxreject.workflow._inputs.source import Source
from jaxreject.workflow._inputs.spec import MARKS

_NEVER_LOGS = ("labels", "features", *MARKS)


def source(
    entry: Input,
    arrays: Arrays,
    saved_key: str | None = None,
    saved_roles: Mapping[str, str | None] | None = None,
) -> Source:
    """What the input's key picks; or else what was picked at fit, if the archive has it."""
    if isinstance(arrays, Source):  # a stage of a router's log, whose columns are picked already
        return arrays
    if isinstance(arrays, Lazy):
        if entry.key is not None:
            raise ValueError(f"{arrays.name} holds a single array; leave out ':{entry.key}'")
        return Source.of(arrays, called=entry.stem)
    if isinstance(arrays, Archive):
        key = saved_key if saved_key in arrays.keys else entry.key
        return _with_ids(_from_archive(entry, arrays, key, saved_roles or {}), entry, arrays)
    if entry.purpose in _NEVER_LOGS:
        raise ValueError(f"{entry.name} must be an array or a frame, not a dict")
    return entry.memo.get("log", lambda: logs.from_mapping(arrays, entry.name, entry.id_column))


def _from_archive(
    entry: Input, archive: Archive, key: str | None, saved_roles: Mapping[str, str | None]
) -> Source:
    roles = {} if entry.purpose in _NEVER_LOGS else _roles(archive, entry.key, saved_roles)
    if not roles:
        return Source.of(archive.pick(key), called=key or "")
    arrays = {role: archive.pick(title).whole() for role, title in roles.items()}
    name = f"{archive.name}:{key}" if key else archive.name
    return logs.from_arrays(name, arrays, roles)


def _roles(
    archive: Archive, key: str | None, saved_roles: Mapping[str, str | None]
) -> dict[str, str]:
    """The array for each role; none if the archive is no log."""
    stated = names.stated_roles(key, archive.keys, archive.name)
    if stated:
        return stated
    remembered = {role: x for role, x in saved_roles.items() if x and x in archive.keys}
    if key is None and score_role(remembered):
        return remembered
    titled = names.titled_roles(key, archive.keys)
    return titled if logs.are_enough(titled) else {}


def _with_ids(picked: Source, entry: Input, archive: Archive) -> Source:
    id_key = entry.id_column if entry.id_column in archive.keys else "id"
    if id_key not in archive.keys:
        return picked
    ids = archive.pick(id_key).whole().ravel()
    if ids.size == picked.rows:
        return dataclasses.replace(picked, ids=ids.astype(str).astype(object), id_title=id_key)
    # Beside a distribution, an array that is merely called id may be anything, such as a text's.
    if picked.log or entry.purpose == "stage" or id_key != "id":
        raise ValueError(f"{archive.name} needs one {id_key} for each of its {picked.rows} rows")
    return picked
