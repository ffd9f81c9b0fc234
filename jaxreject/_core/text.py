"""Users' text, made safe to show."""


def printable(text: str) -> str:
    """With escapes for control characters."""
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in text)
