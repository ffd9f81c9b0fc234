"""Writes docs/api.md from the docstrings."""

import dataclasses
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jaxreject


def entries() -> Iterator[tuple[str, Any]]:
    """Each module, public name, and public method, with its dotted name."""
    for name in sorted(jaxreject.__all__, key=lambda x: inspect.ismodule(getattr(jaxreject, x))):
        module = getattr(jaxreject, name)
        yield name, module
        for member in getattr(module, "__all__", ()):
            thing = getattr(module, member)
            yield f"{name}.{member}", thing
            for key in sorted(vars(thing)) if inspect.isclass(thing) else ():
                value = inspect.getattr_static(thing, key)
                own = inspect.isfunction(value) or isinstance(value, property | classmethod)
                if own and not key.startswith("_"):
                    yield f"{name}.{member}.{key}", getattr(thing, key)


def signature(name: str, thing: Any) -> str:
    """The call without annotations, which print differently from one version to the next."""
    if inspect.isclass(thing) and issubclass(thing, dict):
        return f"{name}({', '.join(thing.__annotations__)})"
    if not (inspect.isroutine(thing) or inspect.isclass(thing)):
        return name
    parameters = inspect.signature(thing).parameters.values()
    bare = [x.replace(annotation=x.empty) for x in parameters if x.name != "self"]
    text = str(inspect.Signature(bare))
    return name + text.replace(repr(jaxreject.ideal.KL), "KL").replace(
        repr(jaxreject.ratio.LOGISTIC), "LOGISTIC"
    ).replace(repr(jaxreject.verify.NAMES), "NAMES")


def render() -> str:
    parts = ["# API\n\nGenerated from the docstrings by `python docs/make_api.py`."]
    for name, thing in entries():
        if inspect.ismodule(thing):
            parts += [f"## {name}", inspect.getdoc(thing)]
        elif dataclasses.is_dataclass(type(thing)):
            parts += [f"### {name}", f"A ready-made `{type(thing).__name__}`."]
        elif isinstance(thing, tuple):
            parts += [f"### {name}", "; ".join(thing) + "."]
        else:
            text = re.sub(
                r"^>>> .*",
                r"```pycon\n\g<0>\n```",
                inspect.getdoc(thing),
                count=1,
                flags=re.M | re.S,
            )
            parts += [f"### {name}", f"`{signature(name, thing)}`", text]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(render(), "utf-8")
