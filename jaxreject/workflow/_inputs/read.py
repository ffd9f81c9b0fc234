"""Opening every input of a command, with each file read once."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from jaxreject._policy.outputs import LOG
from jaxreject.workflow._formats import opening
from jaxreject.workflow._formats.arrays import Archive, Lazy, NoRows
from jaxreject.workflow._inputs import align, logs, names, roles
from jaxreject.workflow._inputs.options import Expected, ReadOptions
from jaxreject.workflow._inputs.source import Source

_NO_LOGS = ("labels", "features", "weights", "groups")


class _Request(NamedTuple):
    """An input. Its `name` is its purpose, or "extra" or "stage" and a name of the user's."""

    name: str
    given: Any
    located: opening.Located | None

    @property
    def purpose(self) -> str:
        return self.name.partition(" ")[0]

    @property
    def key(self) -> str | None:
        return self.located.key if self.located else None

    def shares_file(self, other: "_Request") -> bool:
        own, theirs = self.located, other.located
        return bool(own and theirs and own.paths[0].samefile(theirs.paths[0]))


def read_all(given: dict[str, Any], options: ReadOptions, expected: Expected) -> dict[str, Source]:
    """Each input by name, the model first, read so that their rows agree where they can."""
    requests = [
        _Request(name, x, opening.locate(x) if opening.is_path(x) else None)
        for name, x in given.items()
    ]
    hints = _hints(requests, options, expected)
    from_files = functools.cache(lambda name, paths: opening.from_files(name, paths, hints))
    readings, titles = [], set[str]()
    for request in requests:
        if isinstance(request.given, Mapping):
            readings.append(iter([_from_mapping(request)]))
            continue
        name, held, located = request
        if name == "groups" and hasattr(held, "iloc"):  # intervals and periods go by their text
            held = held.astype(str).where(held.notna())
        opened = from_files(*located[:2]) if located else opening.from_memory(held, name, hints)
        if isinstance(opened, list):
            titles |= {x for table in opened for x in table.names or ()}
        elif isinstance(opened, Archive):
            titles |= set(opened.keys)
        others = {x.name: x.key for x in requests if x is not request and x.shares_file(request)}
        readings.append(_readings(opened, request, others, options, expected))
    model, *rest = align.agree(readings)
    if (id_column := options.get("id_column")) and id_column not in titles:
        model = model.warning(f"no input has a column {id_column!r}, so --id-column was not used")
    return dict(zip(given, (model, *rest), strict=True))


def is_empty(name: str, given: Any, options: ReadOptions, expected: Expected) -> bool:
    try:
        read_all({name: given}, options, expected)
    except NoRows:
        return True
    return False


def _hints(requests: list[_Request], options: ReadOptions, expected: Expected) -> opening.Hints:
    picked = {title for request in requests for title in roles.in_key(request.key)}
    picked |= {x or role for role, x in (expected.log_columns or {}).items()}
    picked |= {options.get("id_column") or "id"}
    picked |= {
        y for x in requests if x.name in ("weights", "groups") for y in (x.name, x.name[:-1])
    }
    return opening.Hints(
        lambda cell: names.is_label(cell) or names.is_id(cell) or cell in picked,
        expected.titles or (),
        options.get("header"),
        options.get("decimal"),
    )


def _from_mapping(request: _Request) -> Source:
    if request.purpose in _NO_LOGS:
        raise ValueError(f"{request.name} must be an array or a frame, not a dict")
    return logs.from_mapping(request.given, request.name)


def _readings(
    opened: opening.Opened,
    request: _Request,
    others: dict[str, str | None],
    options: ReadOptions,
    expected: Expected,
) -> Iterator[Source]:
    if isinstance(opened, Lazy | Archive):
        found = _from_arrays(opened, request, expected)
        if isinstance(opened, Archive) and (found.log or request.purpose == "stage"):
            found = _with_ids(found, opened, options.get("id_column") or "id")
        fitted = [x for x in roles.SCORES if x in (expected.log_columns or ())]
        bare = request.purpose == "model" and expected.kind == LOG and not found.log
        yield logs.from_column(found, fitted[0]) if bare and found.width == 1 else found
        return
    from jaxreject.workflow._inputs import tables

    errors = []
    for table in opened:
        try:
            how = request.purpose, request.key, others, options.get("id_column"), expected
            yield tables.read(table, *how)
        except ValueError as error:
            errors.append(error)
    if len(errors) == len(opened):
        raise errors[0]


def _from_arrays(opened: Lazy | Archive, request: _Request, expected: Expected) -> Source:
    key = request.key
    if isinstance(opened, Lazy):
        if key is not None:
            raise ValueError(f"{opened.name} holds a single array; leave out ':{key}'")
        return Source.of(opened, called=request.located.paths[0].stem if request.located else "")
    found = _roles_in(opened, request, expected)
    if not found:
        return Source.of(opened.pick(key), called=key or "")
    arrays = {role: opened.pick(x).whole() for role, x in found.items()}
    return logs.source(f"{opened.name}:{key}" if key else opened.name, arrays, found)


def _with_ids(source: Source, archive: Archive, key: str) -> Source:
    if key not in archive.keys:
        return source
    ids = archive.pick(key).whole().ravel()
    if ids.size != source.rows:
        raise ValueError(f"{archive.name} needs one {key} for each of its {source.rows} rows")
    return dataclasses.replace(source, ids=ids.astype(str).astype(object))


def _roles_in(archive: Archive, request: _Request, expected: Expected) -> dict[str, str] | None:
    if request.purpose in _NO_LOGS:
        return None
    if stated := roles.stated(request.key, archive.keys, archive.name):
        return stated
    titles = (expected.log_columns or {}) | (expected.grades or {})
    fitted = {r: x for r, x in titles.items() if x and x in archive.keys}
    if request.key is None and fitted.keys() & set(roles.SCORES):
        return fitted
    titled = roles.titled(request.key, archive.keys)
    return titled if "confidence" in titled and len(titled) > 1 else None
