"""A progress bar on standard error, shown only on a terminal."""

import sys
from collections.abc import Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")


def track(items: Sequence[T], description: str) -> Iterable[T]:
    if len(items) < 2 or not sys.stderr.isatty():
        return items
    from rich import console, markup, progress

    shown = "".join(filter(str.isprintable, description))
    screen = console.Console(stderr=True)
    return progress.track(items, markup.escape(shown), console=screen, transient=True)
