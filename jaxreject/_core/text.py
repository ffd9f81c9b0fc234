"""Users' text, made safe to show."""

import sys
from typing import TextIO


def printable(text: str) -> str:
    """With escapes for control characters."""
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in text)


def as_text(text: str, stream: TextIO | None = None) -> str:
    """With escapes for control characters, and for those that the stream cannot encode."""
    encoding = getattr(stream or sys.stdout, "encoding", None) or "utf-8"
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)


def say(*lines: str, stream: TextIO | None = None) -> None:
    for line in lines:
        print(as_text(line, stream), file=stream)
