"""Which columns play which role in a log, from the user's key or from their titles."""

import fnmatch
import re
from collections.abc import Mapping, Sequence

from jaxreject.workflow._inputs import names

SCORES = ("confidence", "score")
OUTCOMES = ("prediction", "correct", "loss")
ROLES = (*SCORES, *OUTCOMES, "price")
_BY_TITLE = ("confidence", "prediction", "correct")


def stated(key: str | None, titles: Sequence[str], name: str) -> dict[str, str] | None:
    """The columns of a key such as confidence=A,correct=B, by role."""
    if key is None or key in titles:
        return None
    parts = [part.partition("=") for part in key.split(",")]
    if not any(equals and (role.strip() in ROLES or x in titles) for role, equals, x in parts):
        return None
    found = {role.strip(): x if equals else role for role, equals, x in parts}
    if len(found) < len(parts):
        raise ValueError(f"{name}:{key} gives one role twice")
    check(found, name)
    return found


def check(found: Mapping[str, object], name: str) -> None:
    if unknown := [x for x in found if x not in ROLES]:
        raise ValueError(f"{name}: {unknown[0]!r} is no role; the roles are {', '.join(ROLES)}")
    for one, other in (SCORES, ("correct", "loss")):
        if one in found and other in found:
            raise ValueError(f"{name}: give the role {one} or {other}, not both")
    if not found.keys() - {"price"}:
        raise ValueError(f"{name} needs one of the roles {', '.join(ROLES[:-1])}")


def titled(key: str | None, titles: Sequence[str]) -> dict[str, str]:
    """The columns titled as roles, among those that the key picks and after its prefix."""
    prefix = ""
    if key is not None:
        parts = [key] if key in titles else key.split(",")
        titles = [x for x in titles if any(x == y or fnmatch.fnmatchcase(x, y) for y in parts)]
        prefix = key[:-1] if key.endswith("*") else names.shared_prefix(titles)
    bare = [re.sub(r"^[\W_]+", "", names.folded(x.removeprefix(prefix))) for x in titles]
    return {role: titles[bare.index(role)] for role in _BY_TITLE if bare.count(role) == 1}


def in_key(key: str | None) -> set[str]:
    """Every title that the key could name."""
    parts = (key or "").split(",")
    return {key or "", *parts, *(x.partition("=")[2] for x in parts)} - {""}
