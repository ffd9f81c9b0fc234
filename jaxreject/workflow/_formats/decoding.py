"""A file's bytes as text."""

import json
from pathlib import Path

import pyarrow as pa
from bs4 import UnicodeDammit

MAX_TEXT_BYTES = 2 * 2**30


def read(path: Path) -> str:
    """The text, unpacked if the file's name says so, with every line ending in a line feed."""
    data = _bytes(path)
    encodings = [json.detect_encoding(data), "windows-1252"]
    text = UnicodeDammit(data, user_encodings=encodings).unicode_markup or ""
    if "\0" in text or data.startswith((b"\x80", b"\x93NUMPY")):
        raise ValueError(f"{path} is binary, cut short or in an unknown encoding; save it as UTF-8")
    del data
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text if text.endswith("\n") else text + "\n"


def _bytes(path: Path) -> bytes:
    parts, size = [], path.stat().st_size
    try:
        with pa.input_stream(path) as stream:
            while size <= MAX_TEXT_BYTES and (part := stream.read(max(size, 2**24))):
                parts.append(part)
                size = max(size, sum(map(len, parts)))
    except (OSError, pa.ArrowException) as error:
        raise ValueError(f"{path} is cut short or cannot be read ({error})") from error
    if size > MAX_TEXT_BYTES:
        raise ValueError(
            f"{path} is over the {MAX_TEXT_BYTES >> 30} GiB limit for text; save it as .npy, "
            "which is read in chunks"
        )
    return b"".join(parts)
